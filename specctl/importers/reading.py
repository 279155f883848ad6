"""What is learned, and what is assumed, while one text is read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from specctl.common.errors import InputError
from specctl.importers.launch import Change, Launch, Place

SERVES = re.compile(r"vllm\W{1,6}serve\b|vllm\.entrypoints|vllm-openai")
_MOST_WORK = 1 << 23  # in characters; variables that double each other would fill the memory
STEP = 200  # what one command counts for


@dataclass
class Reading:
    given: dict[str, str]  # the user's NAME=VALUE
    required: set[str] = field(default_factory=set)  # not given, yet no server starts without them
    launches: list[Launch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the user
    unread: list[str] = field(default_factory=list)  # scripts that are called, but not at hand
    documents: list[str] = field(default_factory=list)  # texts that a script writes or passes on
    changes: list[Change] = field(default_factory=list)
    operated: list[str] = field(default_factory=list)  # objects whose command an operator builds
    failures: list[InputError] = field(default_factory=list)  # of containers without vLLM
    where: str = "line 1"
    # Variables and arguments that were looked for, and taken as not set:
    assumed: list[str] = field(default_factory=list)  # in order, with repeats
    sources: dict[str, set[str]] = field(default_factory=dict)  # by the variable made from them
    tested: list[set[str]] = field(default_factory=list)  # by each condition
    stop: tuple[str, set[str]] | None = None  # the last `exit`, and those that led to it
    work: int = 0

    def changes_in(self, place: Place) -> tuple[str, ...]:
        """What has been done so far on this host, or in this container."""
        own = (one for one in self.changes if _same_system(one.place, place))
        return tuple(dict.fromkeys(change.command for change in own))

    @contextmanager
    def container(self, keys: object) -> Iterator[None]:
        """A fault in a container that shows no sign of vLLM matters only if no other has it."""
        try:
            yield
        except InputError as failure:
            if SERVES.search(str(keys)) or self.work > _MOST_WORK:
                raise
            self.failures.append(failure)

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            message = "The script's variables or loops grow without bound."
            raise InputError(message, "Paste only the command that starts vLLM.")


def _same_system(a: Place, b: Place) -> bool:
    return (a.is_container, a.at, a.image) == (b.is_container, b.at, b.image)
