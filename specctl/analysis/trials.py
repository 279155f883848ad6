"""From a run's measurements to trials, each with the baseline of its own invocation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from specctl.common.files import hash_data
from specctl.experiment.machine import Readback
from specctl.experiment.samples import Samples
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.loads import Load, load_of
from specctl.planning.boots import Unit
from specctl.record.folder import Measurement


@dataclass(frozen=True)
class Pair:
    """One round of a trial."""

    measured: Measurement
    baseline: Measurement | None  # None for a baseline itself

    @property
    def has_figures(self) -> bool:
        return self.measured.outcome.ok

    @property
    def is_whole(self) -> bool:
        has_baseline = self.baseline is not None and self.baseline.outcome.ok
        return self.has_figures and (has_baseline or self.measured.boot.setting.is_baseline)


@dataclass(frozen=True, eq=False)
class Trial:
    """A setting under a load, and the samples of each of its boots."""

    boots: Sequence[Measurement]  # one for each round
    baseline: "Trial | None" = None  # the baseline's boots of the same invocations and rounds

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Trial":
        baselines = [pair.baseline for pair in pairs if pair.baseline]
        return cls([pair.measured for pair in pairs], cls(baselines) if baselines else None)

    @cached_property
    def id(self) -> str:
        return hash_data([[boot.boot.id, boot.outcome.workload.key] for boot in self.boots])[:12]

    @property
    def setting(self) -> Setting:
        return self.boots[-1].boot.setting

    @property
    def workload(self) -> Workload:
        return self.boots[-1].outcome.workload

    @property
    def server(self) -> Readback:
        return self.boots[-1].boot.readback

    @cached_property
    def load(self) -> Load:
        return load_of(self.workload)

    @property
    def samples(self) -> list[Samples]:
        return [boot.samples for boot in self.boots]

    @property
    def comparable(self) -> list[Samples]:
        """Each boot's passes over the prompts that other trials of this workload were sent too."""
        return [self.load.comparable(samples) for samples in self.samples]

    @property
    def is_measured(self) -> bool:
        return all(boot.outcome.ok for boot in self.boots)

    @property
    def paired_baseline(self) -> "Trial | None":
        """The baseline, if it was measured in every round of this trial."""
        baseline = self.baseline
        is_paired = baseline and baseline.is_measured and len(baseline.boots) == len(self.boots)
        return baseline if is_paired else None

    def each_round(self) -> "list[Trial]":
        baseline = self.paired_baseline
        return [
            Trial([boot], baseline and Trial([baseline.boots[index]]))
            for index, boot in enumerate(self.boots)
        ]

    def extends(self, other: "Trial") -> bool:
        """Whether it is that trial with further rounds."""
        first = Trial(self.boots[: len(other.boots)])
        return len(self.boots) > len(other.boots) and first.id == other.id

    def shares_a_scan_with(self, other: "Trial") -> bool:
        ours, theirs = self.boots[0].boot, other.boots[0].boot
        is_one_start = (ours.invocation, ours.started) == (theirs.invocation, theirs.started)
        return bool(ours.scan and theirs.scan) and is_one_start

    def took_turns_with(self, other: "Trial") -> bool:
        """Whether the two were booted alternately, on the same GPUs, in every round."""
        ours, theirs = (
            [(m.boot.invocation, m.boot.round, m.boot.gpus[:1]) for m in trial.boots]
            for trial in (self, other)
        )
        return ours == theirs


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


def trials_of(measurements: Iterable[Measurement]) -> list[Trial]:
    """Baselines first. A baseline is one trial for each set of its boots that a candidate uses.

    Where it went on alone, all its boots are one more trial.
    """
    rounds: dict[tuple[str, str], list[Pair]] = defaultdict(list)
    for unit, pair in sorted(pairs_by_unit(measurements).items()):
        rounds[unit[:2]].append(pair)
    trials = [Trial.of(pairs) for pairs in rounds.values()]
    baselines = {trial.baseline.id: trial.baseline for trial in trials if trial.baseline}
    paired = {boot.unit for trial in baselines.values() for boot in trial.boots}
    own = [trial for trial in trials if not all(boot.unit in paired for boot in trial.boots)]
    return [*baselines.values(), *sorted(own, key=lambda trial: not trial.setting.is_baseline)]
