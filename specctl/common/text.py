"""Making untrusted text safe to print."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text in which nothing can drive a terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def sentence(clause: str) -> str:
    """For a clause that begins with an ordinary word, and so not with a user's own name."""
    start = clause[:1] if clause.startswith(("vLLM", "specctl")) else clause[:1].upper()
    return f"{start}{clause[1:].removesuffix('.')}."
