"""From what people already have to a recipe."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from specctl.common import limits
from specctl.common.encoding import read_text
from specctl.common.errors import InputError
from specctl.common.progress import log
from specctl.importers import programs
from specctl.importers.server import SPECULATION
from specctl.importers.sources import Given, server_in
from specctl.importers.writing import recipe_text
from specctl.recipe.source import parse_source


def import_recipe(
    source: str, hardware: str | None = None, server: str | None = None
) -> tuple[str, list[str]]:
    """Returns the recipe, and sentences that say what was left out or assumed.

    `source` is the text itself, or a file as one would run it: `NAME=VALUE FILE ARGUMENTS`.
    `server` chooses among several, by name or number.
    """
    variables, file, arguments = _as_a_call(source)
    text = (read_text(file, limits.IMPORT_BYTES) if file else source).replace("\r\n", "\n")
    try:
        found = server_in(text, Given(file, variables, arguments, hardware, server))
    except RecursionError:
        raise InputError("The text nests too deeply.", "Paste only the command.") from None
    found.hardware = hardware
    speculates = found.speculates
    try:
        recipe = recipe_text(found)
    except InputError:
        for note in dict.fromkeys(found.notes):  # They may explain what is missing.
            log.warning("%s", note)
        raise
    parse_source(recipe, Path("the imported recipe"))
    lines = [n for n, line in enumerate(text.split("\n"), 1) if _mentions_speculation(line)]
    if lines and not speculates:
        found.notes.append(f"The speculation on line {lines[0]} does not reach this server.")
    return recipe, list(dict.fromkeys(found.notes))


def _as_a_call(source: str) -> tuple[dict[str, str], Path | None, list[str]]:
    if os.path.isfile(source):  # noqa: PTH113
        return {}, Path(source), []
    with suppress(ValueError, StopIteration):
        words = [] if "\n" in source else shlex.split(source)
        at = next(at for at, word in enumerate(words) if not re.match(r"[A-Za-z_]\w*=", word))
        if os.path.isfile(words[at]) and not programs.is_program(words[at]):  # noqa: PTH113
            return dict(w.partition("=")[::2] for w in words[:at]), Path(words[at]), words[at + 1 :]
    return {}, None, []


def _mentions_speculation(line: str) -> bool:
    return bool(SPECULATION.search(re.split(r"^\s*#|[^\\]\s#", line)[0]))
