"""What a gate concludes: one check for each figure of each trial, and the worst of them."""

from collections.abc import Iterable
from typing import Literal, get_args

from specctl.common.model import Model

Verdict = Literal["safe", "regressed", "inconclusive"]
Aspect = Literal["run", "throughput", "latency", "acceptance", "capacity", "output", "quality"]

ASPECTS: tuple[Aspect, ...] = get_args(Aspect)
_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "inconclusive", "safe")


class Check(Model):
    aspect: Aspect  # `run`: whether there is anything sound to compare
    verdict: Verdict
    detail: str
    fix: str | None = None  # what would settle it
    trial: str | None = None  # a setting and its workload
    figure: str | None = None
    change: float | None = None  # a fraction of A's figure
    change_ci: tuple[float, float] | None = None

    @property
    def reason(self) -> str:
        text = ": ".join(filter(None, [self.trial, self.detail]))
        return " ".join(filter(None, [f"{text.rstrip('.')}.", self.fix]))


class Gate(Model):
    verdict: Verdict
    reasons: list[str]  # why it is not safe, the worst first
    checks: list[Check]

    @classmethod
    def of(cls, checks: Iterable[Check]) -> "Gate":
        found = list(checks) or [unproved("run", "there is no trial to compare")]
        ranked = _worst_first(found)
        reasons = dict.fromkeys(check.reason for check in ranked if check.verdict != "safe")
        return cls(verdict=ranked[0].verdict, reasons=list(reasons), checks=found)

    @property
    def by_trial(self) -> dict[str, dict[Aspect, Verdict]]:
        rows: dict[str | None, dict[Aspect, Verdict]] = {check.trial: {} for check in self.checks}
        for check in _worst_first(self.checks):
            rows[check.trial].setdefault(check.aspect, check.verdict)
        return {trial: row for trial, row in rows.items() if trial}


def unproved(aspect: Aspect, detail: str, fix: str | None = None) -> Check:
    return Check(aspect=aspect, verdict="inconclusive", detail=detail, fix=fix)


def _worst_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: _WORST_FIRST.index(check.verdict))
