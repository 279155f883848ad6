"""Two runs, trial by trial: what moved, and whether that exceeds the noise."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal

from specctl.analysis.causes import run_changes
from specctl.analysis.stats import independent_spread
from specctl.common.changes import Change, changes
from specctl.common.model import Model
from specctl.lock.model import Lock
from specctl.record.results import Result, Run

Verdict = Literal["faster", "slower", "same", "inconclusive"]

SAME_WITHIN = 0.05
_NO_EFFECT_ON_FIGURES = ("dataset", "warmup", "repeats", "precision", "max_seconds", "every_prompt")


class TrialDiff(Model):
    """Changes are fractions of A's figure. The plain keys describe the trial in B."""

    candidate: str
    method: str
    n: int | None
    dataset: str
    concurrency: int
    temperature: float
    verdict: Verdict = "inconclusive"
    reason: str | None = None
    comparable: bool = True
    change: float | None = None
    change_ci: tuple[float, float] | None = None
    change_ci_covers: Literal["passes", "boots"] | None = None
    tokens_per_step_change: float | None = None
    steps_per_s_change: float | None = None
    answers_changed: int | None = None
    a: Result
    b: Result

    @property
    def label(self) -> str:
        return self.a.label if self.a.label == self.b.label else f"{self.a.label} -> {self.b.label}"


class Diff(Model):
    a: str
    b: str
    margin: float
    changes: list[Change]
    results: list[TrialDiff]
    only_in_a: list[Result]
    only_in_b: list[Result]

    def regressions(self, percent: float) -> list[str]:
        """Why a gate at `percent` fails. It cannot pass by comparing nothing."""
        reasons = []
        for row in self.results:
            where = f"{row.label} on {row.b.workload_label}"
            if row.a.status == "ok" and row.b.status == "failed":
                reasons.append(f"{where} now fails")
            elif row.verdict == "slower" and row.change and -100 * row.change > percent:
                reasons.append(f"{where} is {-row.change:.1%} slower")
        if not any(row.comparable and row.change is not None for row in self.results):
            reasons.append("the runs have no comparable trials")
        return reasons


def diff_runs(a: Run, b: Run, lock_a: Lock, lock_b: Lock, margin: float = SAME_WITHIN) -> Diff:
    pairs, only_in_a, only_in_b = match_trials(a.results, b.results)
    return Diff(
        a=a.id,
        b=b.id,
        margin=margin,
        changes=run_changes(a, b, lock_a, lock_b),
        results=[_compare(first, second, margin) for first, second in pairs],
        only_in_a=only_in_a,
        only_in_b=only_in_b,
    )


def match_trials(
    a: Sequence[Result], b: Sequence[Result]
) -> tuple[list[tuple[Result, Result]], list[Result], list[Result]]:
    """Like with like first. A workload that is then left without a speculative pair gets its
    fastest setting on each side: that is the choice which the user faces."""
    left, right = _one_per_setting(a), _one_per_setting(b)
    one_dataset_each = all(len({result.dataset for result in side}) == 1 for side in (a, b))
    pairs: list[tuple[Result, Result]] = []

    def workload(result: Result) -> Hashable:
        return (one_dataset_each or result.dataset, result.concurrency, result.temperature)

    def pair_by(key: Callable[[Result], Hashable]) -> None:
        for first in sorted(left, key=_slowness):
            partners = [r for r in right if (workload(r), key(r)) == (workload(first), key(first))]
            if partners and key(first) is not None:
                second = min(partners, key=_slowness)
                pairs.append((first, second))
                left.remove(first)
                right.remove(second)

    def unless_paired(result: Result) -> Hashable:
        paired = any(workload(x) == workload(result) and not x.is_baseline for x, _ in pairs)
        return None if paired or result.is_baseline else True

    pair_by(lambda result: result.setting.key)
    pair_by(lambda result: (result.candidate, result.method, result.n))
    pair_by(lambda result: (result.method, result.n))
    pair_by(unless_paired)
    order = {result.trial: place for place, result in enumerate(b)}
    return sorted(pairs, key=lambda pair: order[pair[1].trial]), left, right


def changed_answers(a: Result, b: Result) -> int | None:
    """None where answers cannot be expected to repeat."""
    pairs = [pair for pair in zip(a.answer_hashes, b.answer_hashes, strict=False) if all(pair)]
    if not (a.can_repeat and pairs) or _workload_changes(a, b):
        return None
    return sum(x != y for x, y in pairs)


def _one_per_setting(results: Sequence[Result]) -> list[Result]:
    """A resumed or extended run has several trials of a baseline: keep that with most boots."""
    chosen: dict[tuple[str, str], Result] = {}
    for result in results:
        key = (result.setting.key, result.workload.key)
        chosen[key] = max(chosen.get(key, result), result, key=lambda r: len(r.samples))
    return list(chosen.values())


def _slowness(result: Result) -> float:
    return -(result.tokens_per_s or 0)


def _workload_changes(a: Result, b: Result) -> list[Change]:
    return changes(a.workload.to_json(), b.workload.to_json(), skip=_NO_EFFECT_ON_FIGURES)


def _compare(a: Result, b: Result, margin: float) -> TrialDiff:
    described = {"candidate", "method", "n", "dataset", "concurrency", "temperature"}
    row = TrialDiff(**b.model_dump(include=described), a=a, b=b)
    row.answers_changed = changed_answers(a, b)
    if "failed" in (a.status, b.status) or not (a.tokens_per_s and b.tokens_per_s):
        row.reason = f"it failed in {'B' if b.status == 'failed' else 'A'}"
        return row
    ratio = b.tokens_per_s / a.tokens_per_s
    row.change = ratio - 1
    if a.tokens_per_step and b.tokens_per_step:
        row.tokens_per_step_change = b.tokens_per_step / a.tokens_per_step - 1
        row.steps_per_s_change = ratio / (1 + row.tokens_per_step_change) - 1
    spread = independent_spread(b.samples, a.samples)
    if differences := _workload_changes(a, b):
        names = dict.fromkeys(change.path.removesuffix("_sha256") for change in differences)
        row.comparable, row.reason = False, f"not comparable: {', '.join(names)} changed"
        if "drain" in names:
            row.reason = (
                "not comparable: one timed whole passes (load.drain), the other steady state"
            )
    elif a.trial == b.trial:
        row.verdict, row.reason = "same", "the very same measurement"
    elif spread is None:
        row.reason = "one pass gives no interval"
    else:
        low, high = (end - 1 for end in spread.around(ratio))
        row.change_ci, row.change_ci_covers = (low, high), spread.covers
        # With one boot a side, the margin also has to stand in for drift between boots.
        floor = 0 if spread.covers == "boots" else margin
        if -margin <= low and high <= margin:
            row.verdict = "same"
        elif low > floor or high < -floor:
            row.verdict = "faster" if ratio > 1 else "slower"
    return row
