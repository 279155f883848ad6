"""Progress goes through `logging`, so that a program using the API chooses what to show."""

import logging

log = logging.getLogger("specctl")

# Below INFO: a line that the next one overwrites, shown only on a terminal.
STATUS = 15


def status(text: str) -> None:
    log.log(STATUS, text)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else plural}"
