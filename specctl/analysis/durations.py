"""How long boots will take, going by the most alike that this machine has carried out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, inf
from statistics import fmean, median
from typing import TypeVar

from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.loads.arrival_rate import requests_for
from specctl.loads.surveyed import MOST_TIME
from specctl.planning.boots import Boot
from specctl.record.folder import Measurement

T = TypeVar("T")

_LATEST = 5  # Caches fill and drivers change, so older ones say less.
# Where there is nothing to go by. An 8B model on an H200 starts in 160 to 200 s.
_GPU_START, _CPU_START = 180.0, 60.0
_GPU_TOKEN, _CPU_TOKEN = 0.01, 0.03
_ANSWER_TOKENS = 256
_SEARCH_SECONDS = 600.0  # for `rate: max`, where the lock sets no limit
_TIMED_REQUESTS, _TIMED_TURNOVERS, _SURVEY_TURNOVERS = 12, 6, 16
_USUAL_PROMPTS, _USUAL_PER_SLOT = 64, 8  # that the default precision takes


@dataclass(frozen=True)
class Earlier:
    measurement: Measurement
    same_engine: bool

    @property
    def seconds(self) -> float:
        """An older record has only its passes, without the warm-up and the checks."""
        timed = sum(one.wall_seconds or one.seconds for one in self.measurement.passes)
        return self.measurement.outcome.seconds or timed

    def likeness(self, setting: Setting) -> tuple[bool, ...]:
        own = self.measurement.boot.setting
        same_model = own.target.pin == setting.target.pin
        same_engine = self.same_engine and own.engine == setting.engine
        return same_model, same_engine, own.method == setting.method, own.key == setting.key


@dataclass(frozen=True)
class Duration:
    seconds: float
    basis: str
    is_guess: bool = False


@dataclass(frozen=True)
class Timings:
    earlier: Sequence[Earlier]  # newest first
    on_cpu: bool

    def parts(self, boot: Boot) -> list[Duration]:
        settings = [boot.setting.model_copy(update={"n": n}) for n in boot.scan] or [boot.setting]
        trials = [self._trial(one, workload) for one in settings for workload in boot.workloads]
        return [self._start(boot.setting), *trials]

    def seconds(self, boot: Boot) -> float:
        return sum(part.seconds for part in self.parts(boot))

    def _start(self, setting: Setting) -> Duration:
        boots = {e.measurement.boot.id: e for e in self.earlier if e.measurement.boot.boot_seconds}
        alike = _most_alike(list(boots.values()), lambda one: one.likeness(setting))
        if not alike:
            seconds = _CPU_START if self.on_cpu else _GPU_START
            return Duration(seconds, f"an assumed {seconds:.0f} s for each boot", is_guess=True)
        seconds = median(one.measurement.boot.boot_seconds or 0 for one in alike)
        same_model, same_engine, *_ = alike[0].likeness(setting)
        whose = "this model" if same_model else "other models"
        basis = f"earlier boots of {whose} here{'' if same_engine else ', in another set-up'}"
        return Duration(seconds, basis, is_guess=not same_model)

    def _trial(self, setting: Setting, workload: Workload) -> Duration:
        def likeness(one: Earlier) -> tuple[bool, ...]:
            load, (_, same_engine, *rest) = one.measurement.outcome.workload, one.likeness(setting)
            same_text = load.dataset == workload.dataset
            nearness = load.key == workload.key, same_text, load.concurrency == workload.concurrency
            return same_engine, *nearness, *rest

        whole = [e for e in self.earlier if e.measurement.outcome.ok and e.measurement.passes]
        alike = _most_alike([one for one in whole if one.likeness(setting)[0]], likeness)
        if alike and alike[0].measurement.outcome.workload.key == workload.key:
            return Duration(median(one.seconds for one in alike), "earlier trials of this load")
        if workload.rate:
            return Duration(_open_loop_seconds(workload), "load.rate and load.max_seconds", True)
        if alike := [one for one in alike if not one.measurement.outcome.workload.rate]:
            seconds = median(_scaled(one, workload) for one in alike)
            return Duration(seconds, "trials of other loads, scaled", is_guess=True)
        token = _CPU_TOKEN if self.on_cpu else _GPU_TOKEN
        seconds = _trial_seconds(workload, _ANSWER_TOKENS, token)
        return Duration(seconds, f"an assumed {token * 1000:.0f} ms per token", is_guess=True)


def _most_alike(items: Sequence[T], likeness: Callable[[T], tuple[bool, ...]]) -> list[T]:
    best = max(map(likeness, items), default=None)
    return [item for item in items if likeness(item) == best][:_LATEST]


def _scaled(earlier: Earlier, workload: Workload) -> float:
    passes, load = earlier.measurement.passes, earlier.measurement.outcome.workload
    tokens = [count for one in passes for count in one.tokens]
    waited = sum(filter(None, (seconds for one in passes for seconds in one.latency)))
    # Answers that were cut off say only that they are at least so long.
    was_cut = median(tokens) >= (load.max_tokens or inf)
    length = max(fmean(tokens), _ANSWER_TOKENS) if was_cut else fmean(tokens)
    return _trial_seconds(workload, length, waited / sum(tokens))


def _open_loop_seconds(workload: Workload) -> float:
    limit = workload.max_seconds or _SEARCH_SECONDS
    if not isinstance(workload.rate, float):
        return limit
    if workload.repeats or workload.every_prompt:
        return workload.prompts * (workload.repeats or 1) / workload.rate
    return min(requests_for(workload) / workload.rate, limit)


def _trial_seconds(workload: Workload, length: float, token_seconds: float) -> float:
    slots = workload.at_once
    answer = token_seconds * min(
        inf if workload.ignore_eos else length, workload.max_tokens or length
    )
    requests = max(_USUAL_PROMPTS, _USUAL_PER_SLOT * slots)
    if workload.survey:  # The survey is spread over the five points of a curve.
        window = answer * max(_TIMED_REQUESTS / slots, _TIMED_TURNOVERS)
        survey = min(answer * _SURVEY_TURNOVERS, workload.time_limit)
        return min(window, MOST_TIME * workload.time_limit + 2 * answer) + survey / 5
    if workload.repeats or workload.every_prompt:
        requests = workload.prompts * (workload.repeats or 1)
    timed = min(answer * ceil(requests / slots), workload.max_seconds or inf)
    return timed + answer * ceil(max(workload.warmup, 1) / slots)
