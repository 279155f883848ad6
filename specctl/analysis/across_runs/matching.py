"""Which trial of one set answers to which of another, and whether the two had the same load."""

from collections.abc import Callable, Hashable, Sequence

from specctl.analysis.ranking import speed_of
from specctl.analysis.results import Assessed
from specctl.common.changes import changes
from specctl.record.results import Result

_NO_EFFECT_ON_FIGURES = (
    "curve",
    "dataset",
    "warmup",
    "repeats",
    "precision",
    "max_seconds",
    "every_prompt",
    "every_slot",
)


def match_trials(
    a: Sequence[Assessed], b: Sequence[Assessed]
) -> tuple[list[tuple[Assessed, Assessed]], list[Assessed], list[Assessed]]:
    """The pairs, and the trials that are left over on each side.

    Like is matched with like first. A workload that is then left without a speculative pair gets
    its fastest setting on each side: that is the choice which the user faces. A variant that both
    sides have is matched only with itself.
    """
    left, right = _one_per_setting(a), _one_per_setting(b)
    one_dataset_each = all(len({t.workload.dataset for t in side}) == 1 for side in (a, b))
    compares_arguments = any(len({t.workload.template_label for t in side}) > 1 for side in (a, b))
    shared = {trial.setting.variant for trial in a} & {trial.setting.variant for trial in b}
    pairs: list[tuple[Assessed, Assessed]] = []

    def workload(trial: Assessed) -> Hashable:
        load, variant = trial.workload, trial.setting.variant
        arguments = load.template_label if compares_arguments else None
        shape = (load.concurrency, load.rate, load.temperature, arguments)
        return (one_dataset_each or load.dataset, *shape, variant if variant in shared else None)

    def pair_by(key: Callable[[Assessed], Hashable]) -> None:
        for first in sorted(left, key=_slowness):
            partners = [t for t in right if (workload(t), key(t)) == (workload(first), key(first))]
            if partners and key(first) is not None:
                second = min(partners, key=_slowness)
                pairs.append((first, second))
                left.remove(first)
                right.remove(second)

    def unless_paired(trial: Assessed) -> Hashable:
        paired = any(workload(x) == workload(trial) and not x.setting.is_baseline for x, _ in pairs)
        return None if paired or trial.setting.is_baseline else True

    pair_by(lambda trial: trial.setting.key)
    pair_by(lambda trial: (trial.setting.candidate, trial.setting.method, trial.setting.n))
    pair_by(lambda trial: (trial.setting.method, trial.setting.n))
    pair_by(unless_paired)
    return sorted(pairs, key=lambda pair: b.index(pair[1])), left, right


def other_load(a: Result, b: Result) -> str | None:
    """Why their figures say nothing of each other."""
    found = changes(a.workload.to_json(), b.workload.to_json(), skip=_NO_EFFECT_ON_FIGURES)
    names = dict.fromkeys(change.path.removesuffix("_sha256") for change in found)
    if "drain" in names:
        return "not comparable: one timed whole passes (load.drain), the other steady state"
    return f"not comparable: {', '.join(names)} changed" if names else None


def changed_answers(a: Result, b: Result) -> int | None:
    """None where answers cannot be expected to repeat."""
    pairs = [pair for pair in zip(a.answer_hashes, b.answer_hashes, strict=False) if all(pair)]
    if not (a.can_repeat and pairs) or other_load(a, b):
        return None
    return sum(x != y for x, y in pairs)


def _one_per_setting(trials: Sequence[Assessed]) -> list[Assessed]:
    """A resumed or extended run has several trials of a baseline: keep that with most boots."""
    chosen: dict[tuple[str, str], Assessed] = {}
    for trial in trials:
        key = (trial.setting.key, trial.workload.key)
        chosen[key] = max(chosen.get(key, trial), trial, key=lambda t: len(t.boots))
    return list(chosen.values())


def _slowness(trial: Assessed) -> float:
    return -(speed_of(trial) or 0)
