"""A fixed concurrency at which only steps are timed. The survey gives lengths and acceptance.

Each point of the default curve is one, so a point takes seconds, and still stands for the whole
dataset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import mul

import numpy as np

from specctl.common.findings import Finding, note, warning
from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request, conversation_ranges
from specctl.experiment.samples import LAGGING, Answer, Pass, Samples
from specctl.experiment.setting import Setting
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload
from specctl.loads import full_cache, sampling
from specctl.loads.base import Boots, Context, Paced, Rule, Traffic
from specctl.loads.concurrency import FixedConcurrency
from specctl.loads.projection import Projection, charged_by_context, mean_context, slowdown
from specctl.loads.sampling import GOLDEN
from specctl.loads.survey import MOST_PROMPTS, at_full_load, survey_goes_on, survey_plan
from specctl.loads.window import Window, under_way

_REQUESTS, _IN_A_SCAN, _PER_SLOT, _FEWEST = 12, 4, 4, 3
_LEAST_TIME, MOST_TIME = 1 / 30, 1 / 4  # of `max_seconds`
_WHOLE_ANSWERS = 0.9  # Alone, the longest tenth are cut short: they add time, and no information.
_TOO_LIGHT = 1.25  # times the assumed step of the batch that was timed
_MOST_WINDOWS, _TOLERATED = 3, 0.1  # on one boot; the `unfairness` that calls for another
_SATURATED = 1.25  # times the last point's throughput, for four times its concurrency


@dataclass(frozen=True)
class SurveyedConcurrency(FixedConcurrency):
    def rule(self, context: Context) -> Rule:
        return SurveyThenSteps(self.workload, context)

    async def pace(self, traffic: Traffic) -> Paced:
        return await Window(traffic, len(traffic.under_way))()

    def standing(self, boots: Boots) -> Samples:
        return super().standing([self.comparable(boot) for boot in boots])

    def comparable(self, samples: Samples) -> Samples:
        return self._projected(samples)[0]

    def times_timed(self, samples: Samples) -> int:
        times_survey = _may_time(samples.passes[0], self.workload)
        return len(_timed_passes(samples.passes, self.workload.at_once, times_survey)) or 1

    def speed(self, boots: Boots) -> Estimate | None:
        return sampling.throughput(self._timed(boots), None, 1) * self._timing_error(boots)

    def speed_ratio(self, ours: Boots, theirs: Boots) -> Estimate | None:
        ratio = sampling.throughput(self._timed(ours), self._timed(theirs), 1)
        return ratio * self._timing_error(ours) * self._timing_error(theirs)

    def findings(self, boots: Boots, setting: Setting, slo: Slo | None) -> Iterator[Finding]:
        yield from super().findings(boots, setting, slo)
        slots, passes = self.workload.at_once, boots[0].passes
        if len(passes) > 1 and not full_cache.has_filled(passes[1:]):
            usual, timed = mean_context(passes[:1]), mean_context(passes[1:])
            if slowdown(usual, slots) > _TOO_LIGHT * slowdown(timed, slots):
                message = (
                    f"The timed requests held {timed:.0f} tokens of context on average, and in "
                    f"service they would hold {usual:.0f}. The throughput may be too high."
                )
                hint = "Check that the server allows /v1/completions and return_token_ids."
                yield warning("short-contexts", message, hint)

    def precision_findings(self, ratio: Estimate, boots: Boots) -> Iterator[Finding]:
        if message := self._shortfall(ratio, boots):
            # Fewer than a survey can take are drawn only from a dataset that has no more.
            is_used_up = self.standing(boots).prompts == self.workload.prompts < MOST_PROMPTS
            if is_used_up and not self.workload.every_prompt:
                yield note("imprecise", message, "Add rows to the dataset, as all were used.")
            else:
                yield note("imprecise", message, "Raise load.prompts and load.max_seconds.")

    def _timed(self, boots: Boots) -> sampling.Rounds:
        slots, rounds = self.workload.at_once, (self.comparable(boot).passes for boot in boots)
        return [[charged_by_context(one, slots) for one in passes] for passes in rounds]

    def _projected(self, samples: Samples) -> tuple[Samples, Estimate]:
        times_survey = _may_time(samples.passes[0], self.workload)
        return _project(samples, self.workload.at_once, times_survey)

    def _timing_error(self, boots: Boots) -> Estimate:
        return reduce(mul, (self._projected(boot)[1] for boot in boots)) ** (1 / len(boots))


@lru_cache(maxsize=256)  # A verdict compares the same samples hundreds of times.
def _project(samples: Samples, slots: int, times_survey: bool) -> tuple[Samples, Estimate]:
    """The survey with the times that it would have at this concurrency, and their error."""
    survey = samples.passes[0]
    if not (timed := survey.is_survey and _timed_passes(samples.passes, slots, times_survey)):
        return samples, Estimate(1)
    if full_cache.has_filled(timed):
        projected, error = full_cache.queued(survey, timed, slots)
    else:
        projection = Projection.of(timed, slots)
        projected, error = projection.onto(survey), projection.error
    return replace(samples, passes=[projected]), error


def _may_time(survey: Pass, workload: Workload) -> bool:
    """Only at its own concurrency, and only if it is greedy, since its seeds can slow sampling."""
    is_sampled = survey.sampled if workload.replay else workload.temperature
    return workload.survey == workload.at_once and not is_sampled


def _timed_passes(passes: Sequence[Pass], slots: int, times_survey: bool) -> list[Pass]:
    survey, *timed = passes
    if timed and not full_cache.stands_for(timed[0], slots):
        del timed[0]
    middle = times_survey and at_full_load(survey, slots)
    return [*timed, middle] if middle else timed


def is_saturated(below: float, tokens_per_s: float) -> bool:
    """By the throughput at a point of the curve, and at the one below it."""
    return tokens_per_s < _SATURATED * below


def ends_curve(workload: Workload, below: Samples, point: Samples) -> bool:
    """Whether a higher concurrency is of no use: it is saturated, or has broken the limits.

    Both are a baseline's standing samples. Limits that it misses at every load end nothing, since
    a draft may meet them.
    """
    load = FixedConcurrency(workload)
    was_met, is_met = (load.service([one], None).slo_met for one in (below, point))
    return is_saturated(below.tokens_per_s, point.tokens_per_s) or bool(was_met and not is_met)


@dataclass
class SurveyThenSteps:
    workload: Workload
    context: Context
    passes: list[Pass] = field(default_factory=list)
    _slots: int = 0  # of the window that is being timed
    _began: float = 0

    def wants_pass(self) -> bool:
        if not self.passes:
            return True
        survey, workload = self.passes[0], self.workload
        if not (timed := _timed_passes(self.passes, workload.at_once, _may_time(survey, workload))):
            return True
        if len(timed) >= _MOST_WINDOWS or self.context.is_scan:
            return False
        # Behind a lagging API server, requests go in waves, at the changing speed of one core.
        lags = timed[0].steps_per_chunk > LAGGING * survey.steps_per_chunk
        return lags or full_cache.unfairness(survey, timed) > _TOLERATED

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        if not self.passes:
            return survey_plan(self.workload, self.context, prompts)
        survey, *windows = self.passes
        self._slots, self._began = self._slots_after(survey, windows), 0
        earlier = _MOST_WINDOWS * (self.context.round - 1) + len(windows)
        slots, order = self._slots, _spanning(prompts[: len(survey.tokens)], earlier)
        most_chunks = int(np.quantile(survey.chunks, _WHOLE_ANSWERS))
        return PassPlan(
            self.workload,
            [prompts[place] for place in order],
            under_way=under_way(survey, slots, order),
            most_chunks=most_chunks if slots == 1 else None,
        )

    def _slots_after(self, survey: Pass, windows: Sequence[Pass]) -> int:
        concurrency = self.workload.at_once
        had_too_few = windows and not full_cache.stands_for(windows[0], concurrency)
        if self.workload.every_slot or had_too_few:
            return concurrency
        return full_cache.slots_to_time(survey, concurrency, self.context.kv_cache_tokens)

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        if not self.passes:
            return survey_goes_on(self.workload, self.context, sent, answers)
        slots, now = self._slots, self.context.seconds()
        self._began = self._began or now
        used = (now - self._began) / self.workload.time_limit
        if sent < max(_IN_A_SCAN if self.context.is_scan else _REQUESTS, _PER_SLOT * slots):
            return sent < _FEWEST or used < MOST_TIME
        return used < _LEAST_TIME and not self.context.is_scan


def _spanning(prompts: Sequence[Request], earlier: int) -> list[int]:
    """The longest conversation, then the others so that any first few span the prompts' lengths.

    After `earlier` windows it starts with other ones, so that their errors average out.
    """
    conversations = sorted(conversation_ranges(prompts), key=lambda at: -prompts[at[-1]].characters)
    ranks = np.argsort(np.argsort(np.arange(len(conversations)) * GOLDEN % 1))
    ranks[1:] = np.roll(ranks[1:], int(earlier * GOLDEN % 1 * len(ranks)))
    return [place for rank in ranks for place in conversations[rank]]
