"""What can be learned about an installed vLLM from its files, without running it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from specctl.common.files import hash_data, hash_file
from specctl.methods.hardware import Platform
from specctl.methods.options import FLAG_SOURCES, SPECULATIVE_SOURCE, Options, parse_options


@dataclass(frozen=True)
class Installation:
    version: str
    package: Path
    distributions: list[str]

    @property
    def platform(self) -> Platform | None:
        builds = " ".join(
            name for name in self.distributions if name.startswith(("vllm", "torch-"))
        )
        return "cpu" if "cpu" in builds else "rocm" if "rocm" in builds else None


def installation_of(executable: Path) -> Installation | None:
    with executable.open("rb") as file:
        head = file.read(1024).decode(errors="replace")
    if "vllm.entrypoints" not in head:  # A wrapper, which could start any vLLM.
        return None
    interpreter = Path(head.partition("\n")[0].removeprefix("#!").strip())
    for prefix in (executable.resolve().parent.parent, interpreter.parent.parent):
        for record in sorted(prefix.glob("lib*/python3*/*-packages/vllm-*.dist-info")):
            version = record.name.removeprefix("vllm-").removesuffix(".dist-info")
            names = sorted(path.stem for path in record.parent.glob("*.dist-info"))
            return Installation(version, _editable_source(record) or record.parent / "vllm", names)
    return None


def options_in(package: Path) -> Options | None:
    """None where the source is not laid out as expected: a partial list would refuse wrongly."""
    files = [file for pattern in FLAG_SOURCES for file in package.glob(pattern)]
    speculative = package / SPECULATIVE_SOURCE
    if not speculative.is_file():
        return None
    options = parse_options((file.read_text() for file in files), speculative.read_text())
    is_whole = {"max_model_len", "chat_template", "uds"} <= options.serve
    return options if is_whole and "method" in options.speculative else None


def fingerprint(executable: Path) -> str:
    """Changes when the executable, vLLM's source, or any package beside it does."""
    parts: list[object] = [str(executable), hash_file(executable)]
    if found := installation_of(executable):
        edited = (
            Path(folder, name).stat().st_mtime_ns
            for folder, _, names in os.walk(found.package)
            for name in names
            if name.endswith((".py", ".so"))
        )
        parts += [found.distributions, max(edited, default=0)]
    return hash_data(parts)


def _editable_source(record: Path) -> Path | None:
    try:
        origin = json.loads((record / "direct_url.json").read_text())
        is_editable = origin["dir_info"]["editable"]
    except (OSError, ValueError, KeyError):
        return None
    return Path(unquote(urlsplit(origin["url"]).path)) / "vllm" if is_editable else None
