"""Which servers to start, in which order."""

from collections.abc import Collection, Mapping, Sequence

from specctl.common.model import Model
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload

# A setting's key, a workload's key and a round: one boot's share of a trial.
Unit = tuple[str, str, int]


class Boot(Model):
    setting: Setting
    round: int
    workloads: list[Workload]


def schedule(
    settings: Sequence[Setting],
    baselines: Mapping[str, Setting],
    workloads: Sequence[Workload],
    number: int,
    done: Collection[Unit] = (),
) -> list[Boot]:
    """The boots of round `number` that measure what is not `done`.

    A baseline is booted again for any candidate that is, since a speed-up is formed only within
    one invocation. It comes first, so that its answers are there to compare with. Candidates
    take turns in coming first, so that slow drift favours none of them.
    """
    boots: list[Boot] = []
    for key, baseline in baselines.items():
        group = [setting for setting in settings if setting.without_speculation().key == key]
        pending = [
            Boot(setting=setting, round=number, workloads=left)
            for setting in (group if number % 2 else reversed(group))
            if (left := [w for w in workloads if (setting.key, w.key, number) not in done])
        ]
        if needed := [w for w in workloads if any(w in boot.workloads for boot in pending)]:
            boots.append(Boot(setting=baseline, round=number, workloads=needed))
            boots += [boot for boot in pending if not boot.setting.is_baseline]
    return boots
