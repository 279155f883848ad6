"""What a trial keeps about the quality of its answers. It holds no text."""

from typing import Literal

from specctl.common.model import Model

Mark = Literal["finished", "calls_tools", "valid_tool_calls", "valid_json", "accuracy"]


class Grades(Model):
    """Each pass's marks, in the prompts' order. None where an answer was not judged."""

    passes: list[dict[str, list[bool | None]]] = []
    repeats: dict[int, int] = {}  # a prompt's index, and that of the first prompt equal to it


class Scored(Model):
    """One sampled answer against the target's own probabilities: sums over its tokens."""

    prompt: int  # counted from 0
    tokens: int = 0
    unlikely: int = 0  # tokens that were not among the likeliest, and are in no sum
    excess: float = 0  # log-probability above what exact sampling has on average
    variance: float = 0  # of that excess, under exact sampling
    squares: float = 0  # of each token's excess


class SamplingTest(Model):
    answers: list[Scored] = []
    problem: str | None = None  # what ended it early
