"""What is learned, and what is assumed, while one text is read."""

from dataclasses import dataclass, field

from specctl.common.errors import InputError
from specctl.importers.launch import Launch

_MOST_WORK = 1 << 23  # in characters; variables that double each other would fill the memory
STEP = 200  # what one command counts for


@dataclass
class Reading:
    given: dict[str, str]  # the user's NAME=VALUE
    required: set[str] = field(default_factory=set)  # not given, yet no server starts without them
    launches: list[Launch] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # scripts that are called, but not at hand
    documents: list[str] = field(default_factory=list)  # texts that a script writes or passes on
    where: str = "line 1"
    # Variables and arguments that were looked for, and taken as not set:
    assumed: list[str] = field(default_factory=list)  # in order, with repeats
    sources: dict[str, set[str]] = field(default_factory=dict)  # by the variable made from them
    tested: list[set[str]] = field(default_factory=list)  # by each condition
    stop: tuple[str, set[str]] | None = None  # the last `exit`, and those that led to it
    work: int = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            message = "the script's variables or loops grow without bound"
            raise InputError(message, "Paste the command.")
