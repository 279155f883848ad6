"""What `tune` should boot next, given the results so far."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import log, sqrt

from specctl.analysis.ranking import (
    TIE,
    compare_settings,
    ranking,
)
from specctl.analysis.results import Assessed, by_workload
from specctl.analysis.tune.observations import is_measured, observations
from specctl.analysis.tune.search import USUAL_BOOTS, Sweeps, next_n, predict
from specctl.analysis.tune.step_model import expected_excess
from specctl.experiment.setting import Setting
from specctl.methods.catalog import METHODS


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
