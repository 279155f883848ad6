"""A fixed concurrency, measured until the speed-up is as precise as was asked, or time is up.

A baseline is measured first, on as many prompts as an even draft needs. Each candidate then takes
the same prompts, and goes further down the list only if its speed varies more than that. One that
has clearly lost is stopped short.

Stopping must not favour a result. So the interval's place counts only far below 1, where it can
change no verdict; only the answers before the first open request count, since short ones end
sooner; and every request that was sent runs to its end.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import exp, inf

from specctl.common.findings import Finding, note
from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request, turn_numbers
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import SHORT_ANSWER, Workload
from specctl.loads.base import Boots, Context, Load, Paced, Rule, Traffic, Turns
from specctl.loads.batch import FixedPasses
from specctl.loads.closed_loop import Steady
from specctl.loads.sampling import (
    Totals,
    by_conversation,
    by_prompt,
    drawn,
    effective_prompts,
    prompt_error,
    sampling_error,
)

# The part of the precision that goes to prompts and noise. The rest is left for drift.
_SAMPLING_SHARE = 2 / 3
_LEAST_SPREAD = 0.065  # of a draft's speed-up, from prompt to prompt
_FEWEST, _FEWEST_PER_SLOT = 32, 6
_LOOK_AGAIN_AFTER = 1.15  # times as many answers
_FEWEST_PASSES, _WORTH_ANOTHER_PASS = 3, 0.95
_SHOWS_ITS_NOISE = 256  # prompts; the blocks of so long a pass tell as much as another would
_OVERTIME = 2  # times max_seconds, for a slow candidate to finish its baseline's prompts
_CLEAR_LOSS = 0.8  # a speed-up that neither drift nor further prompts will turn into a gain
_FOR_MANY_LOOKS = 2  # times the interval


@dataclass(frozen=True)
class FixedConcurrency(Load):
    def rule(self, context: Context) -> Rule:
        """A reproduction measures as many prompts as its original did."""
        workload = self.workload
        sizes = [workload.prompts] * (workload.repeats or 0)
        if sizes := sizes or [len(one.tokens) for one in context.original]:
            return FixedPasses(workload, sizes)
        turns = turn_numbers(context.prompts)
        return StoppingRule(workload, context.baseline(), context.seconds, turns)

    async def pace(self, traffic: Traffic) -> Paced:
        bodies, slots = traffic.bodies, self.workload.at_once
        opening = bodies.most_tokens or SHORT_ANSWER

        def turns(conversation: int) -> Turns:
            """The very first requests end one after another, or equal answers would go in waves."""
            indices = bodies.turns_of(conversation)
            if -slots <= conversation < 0:
                length = max(1, opening * -conversation // slots)
                return [partial(bodies, indices[0], length)]
            return [partial(bodies, index) for index in indices]

        loop = Steady(turns, slots, traffic.wanted, traffic.at_edge)
        answers = await loop(traffic.send)
        return Paced(answers, loop.slot_seconds / slots, loop.unmeasured, loop.unmeasured_errors)

    def precision_findings(self, ratio: Estimate, boots: Boots) -> Iterator[Finding]:
        if not (message := self._shortfall(ratio, boots)):
            return
        if self.standing(boots).prompts == self.workload.prompts:
            yield note("imprecise", message, "Add prompts to the dataset, or raise load.prompts.")
        elif not self.workload.every_prompt and _is_clear_loss(ratio.value, ratio.half_width()):
            message = f"It was stopped early, because it is clearly slower. {message}"
            yield note("clear-loss", message, "To measure it in full, set load.prompts.")
        else:
            yield note("imprecise", message, "Raise load.max_seconds.")


def _is_clear_loss(speedup: float, reach: float) -> bool:
    return speedup * exp(reach) < _CLEAR_LOSS


@dataclass
class StoppingRule:
    workload: Workload
    baseline: Sequence[Pass]  # empty for a baseline itself
    seconds: Callable[[], float]  # since the trial's first pass began
    turns: Sequence[int] = ()  # of all the prompts, where they are conversations
    passes: list[Pass] = field(default_factory=list)
    _prompts: float = inf
    _looked_at: int = 0
    _is_precise: bool = False
    _has_lost: bool = False

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        """Whether to measure another prompt in this pass."""
        workload, limit = self.workload, self.workload.max_seconds or inf
        if sent >= self._prompts:
            return False
        begun = self.turns[:sent].count(1) or sent
        if begun < max(2, workload.at_once):
            # The pass may have been begun again.
            self._looked_at, self._is_precise, self._has_lost = 0, False, False
            return True
        shared = len(self.baseline[0].tokens) if self.baseline and not self.passes else 0
        may_stop = not (self.passes or workload.every_prompt or begun < self._fewest)
        is_due = sent == shared or len(answers) >= self._looked_at * _LOOK_AGAIN_AFTER
        if may_stop and is_due and len(answers) >= self._fewest / 2:
            self._look(sent, answers)
        if self._has_lost:
            return False
        if sent < shared:
            return self.seconds() < _OVERTIME * limit
        return self.seconds() < limit and not self._is_precise

    def wants_pass(self) -> bool:
        """Whether to go over the prompts again. That narrows noise, not the choice of prompts."""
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
        self._prompts = len(prompts)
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
        return error.half_width() if error else inf

    def _look(self, sent: int, answers: Sequence[Answer]) -> None:
        self._looked_at = len(answers)
        ours = by_conversation(by_prompt([], answers), self.turns)
        theirs = drawn(self.baseline) if self.baseline else None
        error, tokens = prompt_error(ours, theirs, self.workload.at_once), ours[:, 0]
        if error is None or not tokens.all():
            self._is_precise = not tokens.all()  # An empty answer has failed the pass.
            return
        reach = error.half_width()
        if theirs is None:
            reach = max(reach, _LEAST_SPREAD / effective_prompts(tokens) ** 0.5)
        else:
            speedup = _speed(ours) / _speed(theirs[: len(ours)])
            self._has_lost = _is_clear_loss(speedup, _FOR_MANY_LOOKS * reach)
        self._is_precise = bool(reach * (len(answers) / sent) ** 0.5 <= self._target)


def _speed(totals: Totals) -> float:
    tokens, seconds = totals.sum(axis=0)
    return float(tokens / seconds)
