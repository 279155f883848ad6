"""Answers run to their end, but a few that never end must not stall a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from specctl.common.findings import Finding, warning
from specctl.experiment.samples import Answer, Pass, Samples

SHORTEST_RUNAWAY = 8192  # tokens
_TIMES_THE_LONGEST = 4
_NEARLY_ALL = 0.9


@dataclass
class Runaways:
    """Tells a runaway from a long answer: nearly all others have ended, each far sooner."""

    longest: int = 0  # of the answers that ended by themselves
    is_known: bool = False  # An earlier pass has shown how long answers are.
    begun: int = 0
    ended: int = 0

    @classmethod
    def after(cls, passes: Sequence[Pass]) -> "Runaways":
        lengths = [n for one in passes for at, n in enumerate(one.tokens) if at not in one.aborted]
        return cls(max(lengths, default=0), any(lengths))

    def is_one(self, answer: Answer) -> bool:
        length = len(answer.token_ids)
        return (
            length >= SHORTEST_RUNAWAY
            and length >= _TIMES_THE_LONGEST * self.longest
            and (self.is_known or self.ended >= _NEARLY_ALL * self.begun)
        )

    def note(self, answer: Answer) -> None:
        self.ended += 1
        if answer.is_aborted:
            del answer.token_ids[SHORTEST_RUNAWAY:]  # So that equal runaways compare as equal.
        else:
            self.longest = max(self.longest, answer.tokens)


def speed_of_runaways(boots: Sequence[Samples]) -> float | None:
    """Their tokens per second each. Where there are none, the longest answers stand in."""
    passes = [one for samples in boots for one in samples.passes if one.tokens]
    cut = [(one, place) for one in passes for place in one.aborted]
    cut = cut or [(one, one.tokens.index(max(one.tokens))) for one in passes]
    timed = [(one.tokens[at], seconds) for one, at in cut if (seconds := one.latency[at])]
    return sum(n for n, _ in timed) / sum(seconds for _, seconds in timed) if timed else None


def runaway_findings(samples: Samples) -> Iterator[Finding]:
    if samples.runaways:
        message = (
            f"{samples.runaways} of {len(samples.requests)} answers did not end, and specctl cut "
            "them short. A deployment would spend more time on them, so no GPU count is given."
        )
        yield warning("runaway-answers", message, "Set load.max_tokens to your service's limit.")
