"""The survey: one untimed batch of many prompts, at a concurrency that gets through them quickly.

It gives each prompt's answer, its length and its steps. These hardly depend on the load, so all
trials of one boot on the same text, and at the same N, share it as their first pass.
"""

from collections.abc import Sequence

from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.workload import Workload
from specctl.loads.base import Context

_PROMPTS, _FEWEST = 1024, 256  # A kind of answer that is 2% of all is in 99% of samples of 256.
_SHARE_OF_TIME = 1 / 6  # of `max_seconds`, once it has the fewest
_OVERTIME = 2  # times `max_seconds`, for a slow candidate to finish its baseline's prompts


def survey_slots(workload: Workload, context: Context) -> int:
    """A setting that changes its N with the batch is surveyed where it drafts as under the load."""
    usual, largest = workload.survey or 1, context.drafts_alike_up_to
    return max(workload.at_once, int(min(usual, largest))) if largest else usual


def survey_plan(workload: Workload, context: Context, prompts: Sequence[Request]) -> PassPlan:
    """For such a setting the batch is kept full, since a draining one would get another N."""
    slots, drain = survey_slots(workload, context), not context.drafts_alike_up_to
    batch = {"rate": None, "concurrency": slots, "drain": drain, "survey": None}
    asked = prompts if workload.every_prompt else prompts[:_PROMPTS]
    return PassPlan(workload.model_copy(update=batch), asked, is_survey=True)


def survey_goes_on(workload: Workload, context: Context, sent: int) -> bool:
    """A candidate takes the same prompts as its baseline, unless it has fewer slots for them.

    A scan takes the first half. Its values of N all get the same, so their ratios need fewer.
    """
    used, baseline = context.seconds() / workload.time_limit, context.baseline()
    prompts = len(baseline[0].tokens if baseline else context.prompts)
    is_halved = context.is_scan and not workload.every_prompt
    if sent >= (min(prompts, max(_FEWEST, prompts // 2)) if is_halved else prompts):
        return False
    if baseline and survey_slots(workload, context) >= (workload.survey or 1):
        return used < _OVERTIME
    return used < (1 if sent < _FEWEST or workload.every_prompt else _SHARE_OF_TIME)
