"""From what people already have to a recipe."""

import os
import re
from pathlib import Path

from specctl.common.errors import InputError
from specctl.importers.catalogue import from_catalogue
from specctl.importers.server import Server
from specctl.importers.shell import from_shell
from specctl.importers.writing import recipe_text
from specctl.recipe import tree
from specctl.recipe.source import parse_source, read_text


def import_recipe(source: str, hardware: str | None = None) -> tuple[str, list[str]]:
    """`source` is a file's path, or the text itself. Returns the recipe and what was dropped."""
    is_file = os.path.isfile(source)  # noqa: PTH113
    text = read_text(Path(source)) if is_file else source
    folder = Path(source).parent if is_file else Path()
    try:
        server = _from_yaml(text, hardware) or from_shell(_as_typed(text), folder)
    except RecursionError:
        raise InputError("the script nests too deeply", "Paste the command.") from None
    if server is None:
        fix = "Give a `vllm serve` or `docker run` line, a --config file, or a site recipe."
        raise InputError(f"`{source[:80]}` is neither a file nor a command that starts vLLM", fix)
    server.hardware = hardware
    recipe = recipe_text(server)
    parse_source(recipe, Path("the imported recipe"))
    return recipe, server.dropped


def _as_typed(text: str) -> str:
    """Undo what web pages and word processors do to a command."""
    if "\0" in text:
        raise InputError("this is not text", "Paste the command itself.")
    text = text.replace("\r\n", "\n")
    text = "".join(re.findall(r"(?ms)^ *```\w*\n(.*?)^ *```", text)) or text
    if not re.search("['\"]", text):  # Beside plain quotes, curly ones are part of a value.
        text = re.sub("[\u201c\u201d]", '"', re.sub("[\u2018\u2019]", "'", text))
        text = re.sub(r"(?<=\s)[\u2013\u2014](?=[a-z])", "--", text)
    return text


def _from_yaml(text: str, hardware: str | None) -> Server | None:
    try:
        data = tree.parse(text).plain()
    except tree.YamlError:
        return None
    if not isinstance(data, dict) or not all(re.fullmatch(r"[\w.-]+", key) for key in data):
        return None
    if "dataset" in data:
        raise InputError("this is a recipe already", "Use it as it is: `specctl validate FILE`.")
    if isinstance(data.get("model"), dict):
        return from_catalogue(data, hardware)
    server = Server()
    server.take_config(data)
    return server
