"""One workload's best setting in words, and what to try next."""

from collections.abc import Iterator, Mapping, Sequence

from specctl.record.decision import Verdict
from specctl.record.results import Result
from specctl.render.figures import speedup_text

RARELY_ACCEPTED = 0.25


def summary(verdict: Verdict, best: Result | None, results: Sequence[Result]) -> str:
    if best and not best.is_baseline and best.speedup_verdict == "inconclusive":
        return f"{best.label}, whose speed-up is inconclusive"
    if best and not best.is_baseline:
        gain = speedup_text(best) if best.speedup else "since the baseline does not keep up"
        return f"{best.label}, {gain}"
    if any(result.is_disturbed for result in results):
        return "undecided, as the measurement was disturbed"
    if best is None:
        if all(result.overloaded for result in results):
            return "no setting keeps up with this rate"
        misses = not all(result.copes for result in results)
        return "no setting meets the latency limit" if misses else "no setting is usable"
    if verdict == "plain":
        return "the baseline, which no usable setting beats"
    return "undecided, as no gain over the baseline is shown"


def unbooted(faster: Result) -> str:
    return f"undecided, as {faster.setting.label} leads in the scan but has had no ordinary boot"


def advice(
    best: Result,
    tied: Sequence[Result],
    results: Sequence[Result],
    allowed: Mapping[str, Sequence[int]],
) -> Iterator[str]:
    """`allowed` holds each candidate's values of N in the lock."""
    if tied:
        names = ", ".join(dict.fromkeys(result.label for result in tied))
        subject = "The baseline" if best.is_baseline else "It"
        yield f"{subject} is not significantly different from {names}."
    if not best.n or best.setting.varies_n:
        return  # Its later positions are not always verified, and N is only its bound.
    family = (r for r in results if r.candidate == best.candidate and r.n)
    longest = max((result.per_position or [] for result in family), key=len)
    rare = next((at for at, share in enumerate(longest, 1) if share < RARELY_ACCEPTED), None)
    if rare and rare <= (best.n or 0):
        yield f"Acceptance falls below {RARELY_ACCEPTED:.0%} at position {rare}."
    values = allowed.get(best.candidate) or []
    if len(values) > 1 and best.n == max(values):
        more = "but little is accepted beyond it" if rare else "so try a larger one"
        yield f"N={best.n} is the largest in the range, {more}."
    elif len(values) > 1 and best.n == min(values) > 1 and not tied:
        yield f"N={best.n} is the smallest in the range, so try a smaller one."
    elif len(values) == 1:
        yield "Only one N was measured. `specctl tune RECIPE` looks for the best."
