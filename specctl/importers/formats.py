"""Which format a text is in, and the code in a Markdown page."""

import re
from pathlib import Path
from typing import Literal

from specctl.common.errors import InputError

Format = Literal["yaml", "markdown", "shell"]

_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".yaml", ".yml", ".json"), "yaml"),
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".sh", ".bash", ".sbatch", ".slurm"), "shell"),
}
# Parts of these can pass for shell, but their variables would be lost.
_NOT_READ = {
    **dict.fromkeys((".service", ".container"), "a systemd unit"),
    **dict.fromkeys((".conf", ".ini", ".toml"), "a settings file of another program"),
    **dict.fromkeys(("dockerfile", "containerfile", ".dockerfile"), "a Dockerfile"),
    **dict.fromkeys(("makefile", "gnumakefile", ".mk", "justfile"), "a build file"),
    **dict.fromkeys((".hcl", ".nomad", ".tf"), "a Nomad or Terraform file"),
    **dict.fromkeys((".ps1", ".bat", ".cmd"), "a Windows script"),
    **dict.fromkeys((".py", ".ipynb"), "a Python program"),
}
_UNIT = re.compile(r"\[[A-Za-z][\w:. -]*\]\s*$|(Exec(Start|StartPre)|Environment(File)?)=")
_YAML = re.compile(r"""---|\{\s*($|"|\{)|["']?[\w.-]+["']?:(\s|$)""")
_FENCE = re.compile(r"(?m)^ *(```|~~~)")


def format_of(text: str, file: Path | None) -> Format:
    """By the file's name. Where that does not tell, as on standard input, by the first line."""
    suffix, stem = (file.suffix.lower(), file.stem.lower()) if file else ("", "")
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if re.match(r"#!.*sh\b", text):
        return "shell"
    if other := _NOT_READ.get(suffix) or _NOT_READ.get(stem):
        raise _not_read(f"{file} is {other}")
    lines = (line.strip() for line in text.split("\n"))
    first = next((line for line in lines if line and line[0] not in "#;"), "")
    if _UNIT.match(first):
        raise _not_read(f"{file or 'the text'} is a systemd unit or a file like one")
    if _YAML.match(first) and not re.search("(?m)^```", text):
        return "yaml"
    return "markdown" if _FENCE.search(text) else "shell"


def code_blocks(page: str) -> list[tuple[str, int, str]]:
    """The language, the number of lines before it, and the code of each fenced block."""
    from markdown_it import MarkdownIt

    # Without the rule for indented code, a fence counts at any depth, as in MkDocs' boxes.
    tokens = MarkdownIt("zero").enable(["fence", "list", "blockquote"]).parse(page)
    return [
        (re.split(r"\W", token.info.strip().lower())[0], token.map[0] + 1, token.content)
        for token in tokens
        if token.type == "fence" and token.map
    ]


def _not_read(what: str) -> InputError:
    fix = "Paste the command that it starts, with its variables: `NAME=VALUE vllm serve ...`."
    return InputError(f"It seems that {what}, which `specctl import` does not read.", fix)
