"""From a run's measurements to trials, each with the baseline of its own invocation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from specctl.common.files import hash_data
from specctl.plan.boots import Unit
from specctl.record.folder import Measurement


@dataclass(frozen=True)
class Pair:
    measured: Measurement
    baseline: Measurement | None  # None for a baseline itself

    @property
    def has_figures(self) -> bool:
        return self.measured.outcome.ok

    @property
    def is_whole(self) -> bool:
        has_baseline = self.baseline is not None and self.baseline.outcome.ok
        return self.has_figures and (has_baseline or self.measured.boot.setting.is_baseline)


def pairs_by_unit(measurements: Iterable[Measurement]) -> dict[Unit, Pair]:
    """Where a unit was measured again, the latest of its most complete attempts counts."""
    ordered = sorted(measurements, key=lambda one: (one.outcome.ok, one.boot.started))
    by_invocation = {(one.boot.invocation, one.unit): one for one in ordered}
    pairs = []
    for one in ordered:
        setting = one.boot.setting
        plain = (setting.without_speculation().key, *one.unit[1:])
        baseline = None if setting.is_baseline else by_invocation.get((one.boot.invocation, plain))
        pairs.append(Pair(one, baseline))
    return {pair.measured.unit: pair for pair in sorted(pairs, key=lambda pair: pair.is_whole)}


def trials_of(measurements: Iterable[Measurement]) -> list[list[Pair]]:
    """Each trial's rounds. A baseline is one trial for each set of its boots in use."""
    rounds: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for unit, pair in sorted(pairs_by_unit(measurements).items()):
        rounds[unit[:2]].append(pair)
    candidates = [trial for trial in rounds.values() if not _is_baseline(trial)]
    baselines = {
        trial_id(used): [Pair(one, None) for one in used]
        for trial in candidates
        if (used := baselines_in(trial))
    }
    compared = {trial[0].measured.unit[:2] for trial in baselines.values()}
    alone = [t for key, t in rounds.items() if _is_baseline(t) and key not in compared]
    return [*baselines.values(), *alone, *candidates]


def baselines_in(trial: Sequence[Pair]) -> list[Measurement]:
    return [pair.baseline for pair in trial if pair.baseline]


def trial_id(measurements: Sequence[Measurement]) -> str:
    return hash_data([[one.boot.id, one.outcome.workload.key] for one in measurements])[:12]


def _is_baseline(trial: Sequence[Pair]) -> bool:
    return trial[0].measured.boot.setting.is_baseline
