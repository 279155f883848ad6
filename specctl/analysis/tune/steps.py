"""What `tune` should boot next, given the results so far."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import log, sqrt
from statistics import fmean

from specctl.analysis.choose import choose, losers
from specctl.analysis.ranking import (
    TIE,
    WORTH_LESS_MEMORY,
    compare_settings,
    gives_up_speed,
    ranking,
)
from specctl.analysis.results import Assessed, by_workload
from specctl.analysis.scan import steps_of
from specctl.analysis.tune.observations import is_measured, observations
from specctl.analysis.tune.search import USUAL_BOOTS, Sweeps, next_n, predict
from specctl.analysis.tune.step_model import expected_excess
from specctl.experiment.setting import Setting
from specctl.methods import versions
from specctl.methods.catalog import METHODS
from specctl.methods.flags import parallel_size
from specctl.methods.schedules import ADAPTIVE_KEY, SCHEDULE_KEY, batches_without_graphs

Ranking = list[tuple[float, Assessed]]


def families(settings: Iterable[Setting]) -> list[list[Setting]]:
    """The settings that differ only in N: one candidate's, under one variant."""
    groups: dict[str, list[Setting]] = defaultdict(list)
    for setting in settings:
        if setting.n:
            groups[_any_n(setting)].append(setting)
    return list(groups.values())


def by_variant(trials: Sequence[Assessed]) -> list[list[Assessed]]:
    names = dict.fromkeys(trial.setting.variant for trial in trials)
    return [[trial for trial in trials if trial.setting.variant == name] for name in names]


def next_untried(family: Sequence[Setting], trials: Sequence[Assessed]) -> Setting | None:
    own = _relatives(family[0], trials)
    failed = {trial.setting.n for trial in own if not is_measured(trial, trials)}
    if any(found.code == "acceptance-collapse" for trial in own for found in trial.result.doubts):
        return None
    if len(failed) > 1 and len(failed) == len({trial.setting.n for trial in own}):
        return None  # It is the candidate that fails, not one N.
    sweeps: Sweeps = {
        key: observations([trial for trial in group if trial.setting.n not in failed], trials)
        for key, group in by_workload(own).items()
    }
    allowed = {setting.n: setting for setting in family if setting.n and setting.n not in failed}
    n = next_n(list(allowed), sweeps, parallel=_is_parallel(family[0]))
    return allowed[n] if n else None


def likely_to_follow(family: Sequence[Setting], begun: Iterable[Setting]) -> Sequence[Setting]:
    """As many settings as a search usually has left, for the estimate of its time."""
    keys = {setting.key for setting in begun}
    untried = [setting for setting in family if setting.key not in keys]
    return untried[: max(0, USUAL_BOOTS - (len(family) - len(untried)))]


def close_contenders(trials: Sequence[Assessed]) -> list[Setting]:
    """The two leaders of a workload, where the wrong choice is expected to cost more than a tie."""
    contenders: dict[str, Setting] = {}
    for group in (group for own in by_variant(trials) for group in by_workload(own).values()):
        leaders = [trial for _, trial in ranking(group) if not trial.setting.is_baseline][:2]
        if len(leaders) == 2 and _expected_loss(*leaders) > TIE:
            contenders |= {trial.setting.key: trial.setting for trial in leaders}
    return list(contenders.values())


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
    lost = losers(trials)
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
    for ns in (ns for most in range(len(shares)) for ns in combinations(values, most + 1)):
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


def predictions(
    best: Setting, allowed: Iterable[int], trials: Sequence[Assessed]
) -> dict[int, float]:
    """On one workload, for the values of N that the search left out."""
    own = _relatives(best, trials)
    group = [trial for trial in own if is_measured(trial, trials)]
    if not any(trial.result.speedup for trial in group):
        return {}
    seen = observations(group, trials)
    untried = sorted(set(allowed) - {trial.setting.n for trial in own})
    return {n: predict(n, seen, parallel=_is_parallel(best)) for n in untried}


def are_relatives(one: Setting, other: Setting) -> bool:
    """Whether they differ at most in N."""
    return _any_n(one) == _any_n(other)


def _any_n(setting: Setting) -> str:
    return setting.model_copy(update={"n": None}).key


def _relatives(setting: Setting, trials: Sequence[Assessed]) -> list[Assessed]:
    return [trial for trial in trials if are_relatives(trial.setting, setting)]


def _expected_loss(first: Assessed, second: Assessed) -> float:
    """From choosing the first, by the sampling error that another round would narrow."""
    codes = {found.code for trial in (first, second) for found in trial.result.findings}
    if first.workload.precision and "imprecise" not in codes:
        return 0  # They are known as well as the recipe asks.
    if not ((found := compare_settings(first, second)) and found.interval):
        return 0
    return float(expected_excess(log(found.ratio), sqrt(found.sampled.variance)))


def _is_parallel(setting: Setting) -> bool:
    return METHODS[setting.method].parallel
