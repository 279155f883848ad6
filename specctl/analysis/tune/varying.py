"""Settings that vary N with the load: when one is needed, and which to try."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean

from specctl.analysis.choose import choose, losers
from specctl.analysis.ranking import (
    WORTH_LESS_MEMORY,
    gives_up_speed,
    ranking,
)
from specctl.analysis.results import Assessed, by_workload
from specctl.analysis.scan import steps_of
from specctl.analysis.tune.steps import are_relatives
from specctl.experiment.setting import Setting
from specctl.methods import versions
from specctl.methods.flags import parallel_size
from specctl.methods.schedules import ADAPTIVE_KEY, SCHEDULE_KEY, batches_without_graphs

Ranking = list[tuple[float, Assessed]]

_MOST_VALUES = 4  # of N in one schedule, which bounds the search


def schedule_setting(trials: Sequence[Assessed], may_miss_graphs: bool = False) -> Setting | None:
    """The winning candidate's best schedule that loses at no load and misses no graph.

    A further value of N must gain more than a tie, and one value is no schedule.
    """
    fixed = [t for t in trials if t.workload.concurrency and not t.setting.is_scheduled]
    rankings = [ranked for ranked in _without_losses(fixed).values() if ranked]
    leaders = [ranked[0][1].setting for ranked in rankings]
    if not (winners := Counter(setting.candidate for setting in leaders if setting.n)):
        return None
    name = winners.most_common(1)[0][0]
    own = {t.setting.n: t for t in fixed if t.setting.candidate == name and t.result.is_trusted}
    if parallel_size(next(iter(own.values())).setting.serve, "data") > 1:
        return None  # vLLM would drop the schedule, and run a fixed N under its name.
    shares = {size: _shares(name, size, rankings) for size in {t.workload.at_once for t in fixed}}

    def has_its_graphs(plan: dict[int, int]) -> bool:
        base = own.get(n := max(plan.values()))
        if may_miss_graphs or not base or base.server.device == "cpu":
            return True
        server = base.server.runner, versions.release(base.server.vllm)
        speculative = base.setting.speculative | {SCHEDULE_KEY: batch_ranges(plan)}
        return not batches_without_graphs(speculative, n, base.setting.serve, *server)

    plans = _plans(shares)
    if not (best := next(filter(has_its_graphs, plans), None)):
        return None
    floor = {size: (1 - WORTH_LESS_MEMORY) * shares[size][n] for size, n in best.items()}
    near = (p for p in plans if all(shares[size][n] >= floor[size] for size, n in p.items()))
    plan = min(filter(has_its_graphs, near), key=lambda plan: len({*plan.values()}))
    if len({*plan.values()}) < 2:
        return None
    return own[max(plan.values())].setting.derive(SCHEDULE_KEY, batch_ranges(plan))


def _without_losses(trials: Sequence[Assessed]) -> dict[str, Ranking]:
    """A run tries only one schedule, so it must not rest on an N that seems to lose."""
    lost = losers(trials, even_apparent=True)
    return {
        key: [(score, trial) for score, trial in ranking(group) if trial not in lost]
        for key, group in by_workload(trials).items()
    }


def _shares(name: str, concurrency: int, rankings: Sequence[Ranking]) -> dict[int, float]:
    """The N that suit every workload at this concurrency, with their shares of each one's best."""
    each = []
    for ranked in (r for r in rankings if r[0][1].workload.concurrency == concurrency):
        own = [(s, t) for s, t in ranked if t.setting.candidate == name or not t.setting.n]
        shares = {trial.setting.n or 0: score / ranked[0][0] for score, trial in own}
        # vLLM runs the draft at N=0 too, and a scan has timed what that costs.
        if 0 in shares and (timed := [s.ms for _, t in own if (s := steps_of(t.boots[0]))]):
            shares[0] *= 1 - min(ms.draft / ms.total for ms in timed)
        each.append(shares)
    common = [n for n in each[0] if all(n in shares for shares in each)] if each else []
    return {n: fmean(shares[n] for shares in each) for n in common} or {0: 1}


def _plans(shares: Mapping[int, Mapping[int, float]]) -> list[dict[int, int]]:
    """For each set of values of N, the best of them at each concurrency. The fastest first."""
    values, plans = sorted({n for own in shares.values() for n in own}), []
    sizes = range(1, min(len(shares), _MOST_VALUES) + 1)
    for ns in (ns for size in sizes for ns in combinations(values, size)):
        if all(own.keys() & ns for own in shares.values()):
            plan = {size: max(ns, key=lambda n: own.get(n, 0)) for size, own in shares.items()}
            plans += [plan] if {*plan.values()} == {*ns} else []
    return sorted(plans, key=lambda plan: -sum(shares[size][n] for size, n in plan.items()))


def setting_to_adapt(settings: Sequence[Setting], trials: Sequence[Assessed]) -> Setting | None:
    """The one to try with adaptive verification: the most promising candidate, at its largest N
    that has not failed. One that states that key, or a schedule, is left as it is."""
    if not ((leader := choose(trials).contender) and leader.has_succeeded):
        return None
    if {ADAPTIVE_KEY, SCHEDULE_KEY} & leader.setting.speculative.keys():
        return None
    failed = {trial.setting.key for trial in trials if trial.result.status == "failed"}
    family = (s for s in settings if are_relatives(s, leader.setting) and s.key not in failed)
    return max(family, key=lambda setting: setting.n or 0)


def no_fixed_n_suits(trials: Sequence[Assessed]) -> bool:
    """Whether the best single setting is shown to be slower than another at some concurrency."""
    if not (best := choose(trials).best):
        return False
    rankings = _without_losses(trials)
    own = (trial for trial in best.trials if trial.workload.concurrency)
    return any(gives_up_speed(t, rival) for t in own for _, rival in rankings[t.workload.key][:1])


def batch_ranges(best: dict[int, int]) -> list[list[int]]:
    """Inclusive [first, last, N] ranges from 1, split at the geometric mean between measured
    concurrencies. vLLM carries the last N on to larger batches."""
    sizes = sorted(best)
    ranges: list[list[int]] = []
    for size, following in zip(sizes, [*sizes[1:], sizes[-1]], strict=True):
        last = int((size * following) ** 0.5)
        if ranges and ranges[-1][2] == best[size]:
            ranges[-1][1] = last
        else:
            ranges.append([ranges[-1][1] + 1 if ranges else 1, last, best[size]])
    return ranges
