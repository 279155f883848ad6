"""The survey: one batch of many prompts, at a concurrency that gets through them quickly.

It gives each prompt's answer, its length and its steps. These hardly depend on the load, so all
trials of one boot on the same text, and at the same N, share it as their first pass.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload
from specctl.loads.base import Context
from specctl.loads.projection import PER_REQUEST
from specctl.loads.sampling import effective_prompts

MOST_PROMPTS = 1024
_FEWEST = 256  # A kind of answer that is 2% of all is in 99% of samples of 256.
_SHARE_OF_TIME = 1 / 6  # of `max_seconds`, once it has the fewest
_OVERTIME = 2  # times `max_seconds`, for a slow candidate to finish its baseline's prompts
_USUAL_SPREAD = 0.3  # of a draft's speed from prompt to prompt, as a standard deviation
_LONG = 4  # times the mean length
_FULL_FROM, _FULL_UNTIL, _ENOUGH_TO_TIME = 1, 1.5, 6  # in requests for each slot
_MOST_WHILE_DRAINING = 0.02  # of the timed steps
_ALIKE, _MOST_ALIKE = 0.1, 0.6  # how near the median length, and the share of answers


def survey_slots(workload: Workload, context: Context) -> int:
    """A setting that changes its N with the batch is surveyed where it drafts as under the load."""
    usual, largest = workload.survey or 1, context.drafts_alike_up_to
    return max(workload.at_once, int(min(usual, largest))) if largest else usual


def survey_plan(workload: Workload, context: Context, prompts: Sequence[Request]) -> PassPlan:
    """For such a setting the batch is kept full, since a draining one would get another N."""
    slots, drain = survey_slots(workload, context), not context.drafts_alike_up_to
    batch = {"rate": None, "concurrency": slots, "drain": drain, "survey": None}
    asked = prompts if workload.every_prompt else prompts[:MOST_PROMPTS]
    return PassPlan(workload.model_copy(update=batch), asked, is_survey=True)


def survey_goes_on(
    workload: Workload, context: Context, sent: int, answers: Sequence[Answer]
) -> bool:
    """A candidate takes the same prompts as its baseline, unless it has fewer slots for them.

    A scan takes the first half. Its values of N all get the same, so their ratios need fewer.
    """
    used, baseline = context.seconds() / workload.time_limit, context.baseline()
    prompts = len(baseline[0].tokens if baseline else context.prompts)
    if context.is_scan and not workload.every_prompt:
        prompts = min(prompts, max(_FEWEST, _ENOUGH_TO_TIME * (workload.survey or 1), prompts // 2))
    if sent >= prompts:
        return False
    if baseline and survey_slots(workload, context) >= (workload.survey or 1):
        return used < _OVERTIME
    if sent < _FEWEST or workload.every_prompt:
        return used < 1
    return used < _SHARE_OF_TIME and not _is_precise(workload, context.prompts, answers)


def _is_precise(workload: Workload, prompts: Sequence[Request], answers: Sequence[Answer]) -> bool:
    """The answers so far can show that only where `max_tokens` rules out a rare long one.

    Sampled answers never do, since the checks on their quality need as many as there is time for.
    """
    tokens = np.array([answer.tokens for answer in answers], float)
    if not (workload.precision and tokens.any()):
        return False
    if 2 * _USUAL_SPREAD / effective_prompts(tokens) ** 0.5 > workload.precision:
        return False
    longest, asked = _LONG * tokens.mean(), map(workload.sampling_of, prompts)
    return all((one["max_tokens"] or inf) <= longest and not one["temperature"] for one in asked)


def at_full_load(survey: Pass, slots: int) -> Pass | None:
    """The requests after its opening burst and before it drains, if they can serve as a timed pass.

    They cannot if it was short or disturbed, filled the KV cache, or had long answers that lasted
    into the drain. Nor can answers of one length, which go on in waves as they began together.
    """
    count, steps = len(survey.tokens), np.array(survey.chunks)
    is_disturbed = survey.compiled or survey.starved_share or survey.other_gpu_percent
    if count < _ENOUGH_TO_TIME * slots or survey.turns or is_disturbed or not steps.any():
        return None
    if survey.counters.preemptions:
        return None
    if np.isclose(steps, np.median(steps), rtol=_ALIKE).mean() > _MOST_ALIKE:
        return None
    middle = slice(_FULL_FROM * slots, count - int(_FULL_UNTIL * slots))
    until_the_last_is_sent = (count - np.arange(count)) * steps.mean() / slots
    while_draining = np.maximum(steps - until_the_last_is_sent, 0)
    if while_draining[middle].sum() > _MOST_WHILE_DRAINING * steps[middle].sum():
        return None
    return survey.model_copy(update={name: getattr(survey, name)[middle] for name in PER_REQUEST})
