"""How long to measure: until the speed-up is as precise as was asked, or time is up.

A baseline is measured first, on as many prompts as a typical draft needs. Each candidate then takes
the same prompts, and goes further down the list only if its speed varies more than that.

Stopping must not favour a result. So only the interval's width is looked at, never its place; only
the answers before the first open request count, since short ones end sooner; and every request that
was sent runs to its end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf

from specctl.analysis.uncertainty import (
    by_conversation,
    by_prompt,
    drawn,
    prompt_error,
    sampling_error,
)
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload

# The part of the precision that goes to prompts and noise. The rest is left for drift.
_SAMPLING_SHARE = 2 / 3
_TYPICAL_SPREAD = 0.08  # of a draft's speed-up, from prompt to prompt
_FEWEST, _FEWEST_PER_SLOT = 32, 6
_LOOK_AGAIN_AFTER = 1.15  # times as many answers
_FEWEST_PASSES, _WORTH_ANOTHER_PASS = 3, 0.95
_SHOWS_ITS_NOISE = 256  # prompts; the blocks of so long a pass tell as much as another would
_OVERTIME = 2  # times max_seconds, for a slow candidate to finish its baseline's prompts


@dataclass
class StoppingRule:
    workload: Workload
    baseline: Sequence[Pass]  # empty for a baseline itself
    seconds: Callable[[], float]  # since the trial's first pass began
    sizes: Sequence[int] = ()  # the prompts of each pass, where they are fixed beforehand
    turns: Sequence[int] = ()  # of all the prompts, where they are conversations
    passes: list[Pass] = field(default_factory=list)
    _looked_at: int = 0
    _is_precise: bool = False

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        """Whether to measure another prompt in this pass."""
        if self.sizes:
            return sent < self.sizes[len(self.passes)]
        workload, limit = self.workload, self.workload.max_seconds or inf
        begun = self.turns[:sent].count(1) or sent
        if begun < max(2, workload.at_once):
            self._looked_at, self._is_precise = 0, False  # The pass may have been begun again.
            return True
        if self.baseline and not self.passes and sent < len(self.baseline[0].tokens):
            return self.seconds() < _OVERTIME * limit
        if self.seconds() >= limit:
            return False
        if self.passes or workload.every_prompt or begun < self._fewest:
            return True
        if len(answers) >= max(self._fewest / 2, self._looked_at * _LOOK_AGAIN_AFTER):
            self._looked_at, self._is_precise = len(answers), self._will_do(sent, answers)
        return not self._is_precise

    def wants_pass(self) -> bool:
        """Whether to go over the prompts again. That narrows noise, not the choice of prompts."""
        if self.sizes:
            return len(self.passes) < len(self.sizes)
        if not self.passes:
            return True
        is_cut = len(self.passes[-1].tokens) < self.workload.prompts
        if is_cut or self.seconds() >= (self.workload.max_seconds or inf):
            return False
        if self.workload.prompts >= max(_SHOWS_ITS_NOISE, self._fewest):
            return False
        now, before = self._reach(self.passes), self._reach(self.passes[:-1])
        if now <= self._target and len(self.passes) * self.workload.prompts >= self._fewest:
            return False
        return (
            len(self.passes) < _FEWEST_PASSES or self._target < now < _WORTH_ANOTHER_PASS * before
        )

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        return PassPlan(self.workload, prompts)

    @property
    def _fewest(self) -> int:
        return max(_FEWEST, _FEWEST_PER_SLOT * self.workload.at_once)

    @property
    def _target(self) -> float:
        """A baseline leaves most of it to its candidates."""
        target = _SAMPLING_SHARE * (self.workload.precision or 0)
        return target if self.baseline else target / 2

    def _reach(self, passes: Sequence[Pass]) -> float:
        error = sampling_error(passes, self.baseline, self.workload.at_once) if passes else None
        return error.reach if error else inf

    def _will_do(self, sent: int, answers: Sequence[Answer]) -> bool:
        ours = by_conversation(by_prompt([], answers), self.turns)
        theirs = drawn(self.baseline) if self.baseline else None
        error, tokens = prompt_error(ours, theirs, self.workload.at_once), ours[:, 0]
        if error is None or not tokens.all():
            return not tokens.all()  # An empty answer has failed the pass.
        reach = error.reach
        if not self.baseline:  # Long answers weigh more, so the prompts count as fewer.
            equal_prompts = tokens.sum() ** 2 / (tokens**2).sum()
            reach = max(reach, _TYPICAL_SPREAD / equal_prompts**0.5)
        return bool(reach * (len(answers) / sent) ** 0.5 <= self._target)
