"""An offline batch: whole passes over a fixed list of prompts, ramp and drain included."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from math import inf

from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload
from specctl.loads.base import Boots, Context, Load, Paced, Rule, Traffic
from specctl.loads.closed_loop import drain


@dataclass(frozen=True)
class Batch(Load):
    def rule(self, context: Context) -> Rule:
        return FixedPasses(self.workload, [self.workload.prompts] * (self.workload.repeats or 1))

    async def pace(self, traffic: Traffic) -> Paced:
        bodies = [traffic.bodies(index) for index in range(traffic.prompts)]
        clock, slots = asyncio.get_running_loop().time, self.workload.at_once
        began, ended = clock(), list[Answer]()

        async def send(body: bytes) -> Answer:
            ended.append(answer := await traffic.send(body))
            return answer

        conversations = takewhile(
            lambda turns: not turns.start or traffic.wanted(turns.start, ended),
            traffic.bodies.conversations,
        )
        answers = await drain(send, bodies, slots, conversations)
        return Paced(answers, clock() - began)

    def speed(self, boots: Boots) -> Estimate | None:
        return _unless_lone(super().speed(boots), boots)

    def speed_ratio(self, ours: Boots, theirs: Boots) -> Estimate | None:
        return _unless_lone(super().speed_ratio(ours, theirs), ours, theirs)


def _unless_lone(estimate: Estimate | None, *sides: Boots) -> Estimate | None:
    """A batch's time is one sample, so a single pass shows no noise."""
    is_lone = any(sum(len(boot.passes) for boot in side) < 2 for side in sides)
    return replace(estimate, variance=inf) if estimate and is_lone else estimate


@dataclass
class FixedPasses:
    """The stopping rule where the recipe, or the run being reproduced, has fixed the passes."""

    workload: Workload
    sizes: Sequence[int]  # the prompts of each pass
    passes: list[Pass] = field(default_factory=list)

    def wants_pass(self) -> bool:
        return len(self.passes) < len(self.sizes)

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        self.sizes = [min(size, len(prompts)) for size in self.sizes]
        return PassPlan(self.workload, prompts)

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        return sent < self.sizes[len(self.passes)]
