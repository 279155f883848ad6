"""Migrations of stored data. They are applied on reading, to plain data, before it is validated.

Format 1 is specctl 0.1, and format 2 is 0.2. No other package asks for a format's version. To
change what is stored, add a step to `recipes`, `runs` or `registries`:

    @OUTCOME.step(to=3)
    def _rename_traces(outcome: Data) -> None:
        outcome["profiles"] = outcome.pop("traces")
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from specctl.common.errors import InputError
from specctl.common.findings import Finding
from specctl.common.model import Model

FORMAT = 3

Data = dict[str, Any]
# It changes the data in place, and may return a note that tells the user what has changed.
Step = Callable[[Data], Finding | None]


class Stored(Model):
    """The top level of a file, which states its format."""

    version: int = FORMAT


class LaterFormat(InputError):
    """A later specctl wrote it."""


class Migrations:
    """The steps for one kind of file. Those to the same format run in the order written."""

    def __init__(self) -> None:
        self._steps: list[tuple[int, Step]] = []

    def step(self, to: int) -> Callable[[Step], Step]:
        def add(step: Step) -> Step:
            self._steps.append((to, step))
            return step

        return add

    def apply(self, data: Any, where: object) -> list[Finding]:
        """Bring `data` to today's format in place, and return what the steps have to say.

        Data with no `version` takes every step. Data of the wrong shape is left for validation,
        which can say what is wrong with it.
        """
        version = data.get("version", 1) if isinstance(data, dict) else None
        if type(version) is not int or version < 1:
            return []
        if version > FORMAT:
            message = (
                f"{where} has format {version}, but this specctl reads only formats 1 to {FORMAT}."
            )
            raise LaterFormat(message, "Upgrade specctl to the version that wrote it.")
        notes = []
        for to, step in sorted(self._steps, key=lambda pair: pair[0]):
            with suppress(KeyError, TypeError, AttributeError):
                if to > version and (note := step(data)):
                    notes.append(note)
        data["version"] = FORMAT
        return notes
