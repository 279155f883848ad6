"""Which servers to start, in which order."""

from collections.abc import Collection, Mapping, Sequence

from specctl.common.model import Model
from specctl.plan.settings import Setting, Workload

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
    rounds: Sequence[int],
    done: Collection[Unit] = (),
) -> list[Boot]:
    """The boots that measure what is not `done`.

    A baseline is booted again for any candidate that is, since a speed-up is formed only within
    one invocation. It comes first, so that its answers are there to compare with. Candidates
    take turns in coming first, so that slow drift favours none of them.
    """
    boots: list[Boot] = []
    for number in rounds:
        for key, baseline in baselines.items():
            group = [s for s in settings if s.without_speculation().key == key]
            pending = [
                Boot(setting=setting, round=number, workloads=left)
                for setting in (group if number % 2 else reversed(group))
                if (left := [w for w in workloads if (setting.key, w.key, number) not in done])
            ]
            needed = [w for w in workloads if any(w in boot.workloads for boot in pending)]
            if needed:
                boots.append(Boot(setting=baseline, round=number, workloads=needed))
                boots += [boot for boot in pending if not boot.setting.is_baseline]
    return boots


def with_their_baselines(boots: Sequence[Boot], most: int | None = None) -> list[list[Boot]]:
    """Split a schedule into groups that can run on different machines: each has its baselines.

    With `most`, a group has at most that many speculative settings.
    """
    groups: list[list[Boot]] = []
    for key in dict.fromkeys(boot.setting.key for boot in boots if boot.setting.is_baseline):
        family = [boot for boot in boots if boot.setting.without_speculation().key == key]
        keys = list(dict.fromkeys(b.setting.key for b in family if not b.setting.is_baseline))
        step = most or len(keys) or 1
        for start in range(0, len(keys) or 1, step):
            chosen = [boot for boot in family if boot.setting.key in keys[start : start + step]]
            rounds = {boot.round for boot in chosen or family}
            groups.append(
                [b for b in family if b in chosen or (b.setting.is_baseline and b.round in rounds)]
            )
    return groups
