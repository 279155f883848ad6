"""Figures as text. One that was not measured is a dash."""

import re
from collections.abc import Sequence

from specctl.common import limits
from specctl.common.findings import Finding
from specctl.record.results import Percentiles, Result, Run


def number(value: float | None, digits: int = 2, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{digits}f}{unit}"


def percent(value: float | None, signed: bool = False) -> str:
    return "-" if value is None else f"{value:+.1%}" if signed else f"{value:.0%}"


def interval(result: Result) -> str:
    if result.speedup_ci:
        return "{:.2f} to {:.2f}".format(*result.speedup_ci)
    return "inconclusive" if result.speedup else "-"


def positions(shares: Sequence[float] | None) -> str:
    return " ".join(f"{100 * share:.0f}" for share in shares) if shares else "-"


def median(latency: Percentiles | None, digits: int = 1) -> str:
    return number(latency.p50 if latency else None, digits)


def size(count: int | None) -> str:
    return limits.size(count) if count else "-"


def short(text: str) -> str:
    """Commits and digests cut to twelve digits."""
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", text)


def labels(results: Sequence[Result]) -> dict[str, str]:
    """By trial. A baseline measured in several invocations says whose it is."""
    named = {result.trial: result.label for result in results}
    for result in results:
        if sum(other.label == result.label for other in results) > 1:
            users = [other.label for other in results if other.baseline == result.trial]
            named[result.trial] += f" (for {', '.join(users)})" if users else ""
    return named


def interval_scope(run: Run) -> str | None:
    covered = {result.speedup_ci_covers for result in run.results} - {None}
    if covered == {"boots"}:
        return "Intervals (95%) cover noise within and between boots, on these prompts."
    if covered:
        which = "Intervals (95%)" if len(covered) == 1 else "Where there was one boot, intervals"
        return (
            f"{which} cover noise between passes on these prompts, not drift between boots: "
            "set load.rounds to 3 for that."
        )
    return None


def findings_of(results: Sequence[Result]) -> list[Finding]:
    """Each message once, after the trials that it is on."""
    carriers: dict[tuple[str, str], list[str]] = {}
    first: dict[tuple[str, str], Finding] = {}
    for result in results:
        for found in result.findings:
            first.setdefault((found.code, found.message), found)
            carriers.setdefault((found.code, found.message), []).append(result.label)
    return [
        found.model_copy(update={"message": f"{', '.join(carriers[key])}: {found.message}"})
        for key, found in first.items()
    ]


def setting_of(run: Run) -> str:
    where = run.machine.summary if run.machine else "no machine yet"
    return f"{short(run.model)}, vLLM {run.vllm or 'of unknown version'}, {where}"
