"""A plan, as JSON and as a page."""

import shlex
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

from pydantic import Field

from specctl.common.changes import shown
from specctl.common.findings import Finding
from specctl.common.model import Model
from specctl.common.progress import count, duration
from specctl.experiment.workload import Workload
from specctl.recipe.pins import Derived
from specctl.render.figures import loads_label, short
from specctl.render.page import Page


class PlannedBoot(Model):
    candidate: str
    draft: str | None
    reused: bool
    reused_from: str | None
    method: str
    n: int | None
    variant: str | None = Field(None, exclude_if=lambda name: name is None)
    round: int
    scan: list[int] = Field([], exclude_if=lambda values: not values)  # its values of N
    awaits_scan: bool = Field(False, exclude_if=lambda is_so: not is_so)  # which chooses its N
    gpus: int
    argv: list[str]
    env: dict[str, str]
    inputs: dict[str, str]  # a path in `argv`, and the lock's name for what is there
    trials: list[dict[str, Any]]


class PlannedVariant(Model):
    name: str
    engine: str
    derived: list[Derived]


class PlannedTurns(Model):
    """In each round, every running server gets each load for one block."""

    servers: dict[str, str]
    rounds: int
    loads: list[str]


class Estimate(Model):
    """Of the boots that are not reused, without downloads."""

    seconds: float
    gpu_hours: float
    at_once: int = 1  # the most boots that run side by side
    basis: list[str]  # what it rests on
    is_guess: bool  # some of that is not a measurement of this model and load on this machine


class Plan(Model):
    name: str
    engine: str
    variants: list[PlannedVariant] = Field([], exclude_if=lambda variants: not variants)
    boots: list[PlannedBoot]
    turns: PlannedTurns | None = Field(None, exclude_if=lambda turns: turns is None)
    estimate: Estimate
    further_boots: int = 0  # the most that further rounds may add
    derived: list[Derived]
    unpinned: list[str]
    findings: list[Finding]


def plan_page(plan: Plan) -> Page:
    if plan.turns:
        return _turns_page(plan, plan.turns)
    page = Page()
    fresh = [boot for boot in plan.boots if not boot.reused]
    reused = f", {len(plan.boots) - len(fresh)} reused" if len(fresh) < len(plan.boots) else ""
    page.heading(f"{plan.name}: {count(len(fresh), 'boot')}{reused}, on {short(plan.engine)}")
    if fresh:
        page.line(_estimate_text(plan.estimate))
        page.line(_loads_text(fresh))
        if plan.further_boots:
            page.line(
                f"While the verdict is open, further rounds add up to {plan.further_boots} boots. "
                "More follow if no single N suits every load. For one round, set load.rounds=1."
            )
    for place, name in {k: v for boot in plan.boots for k, v in boot.inputs.items()}.items():
        page.line(f"./{place} is {short(name)}")
    page.blocks += map(_derived_text, plan.derived)
    for variant in plan.variants:
        page.line(f"Variant {variant.name} runs on {short(variant.engine)}")
        page.blocks += (f"  {_derived_text(derived)}" for derived in variant.derived)
    if plan.unpinned:
        page.line(f"These could not be pinned, so they may change: {'; '.join(plan.unpinned)}.")
    variables, flags = _shared(fresh)
    if fresh:
        page.heading("Every boot runs")
        page.line(" ".join([*variables, *flags]))
        page.heading("Each boot, and what it adds")
    for number, boot in enumerate(plan.boots, 1):
        label = boot.candidate + (f" N={boot.n}" if boot.n else "")
        if boot.scan:
            label = f"{boot.candidate}, a scan of N={', '.join(map(str, boot.scan))}"
        elif boot.awaits_scan:
            label = f"{boot.candidate} at the N that its scan chooses, such as {boot.n}"
        label += f" under {boot.variant}" if boot.variant else ""
        label += f", round {boot.round}" if boot.round > 1 else ""
        reuse = f", reused from run {boot.reused_from}" if boot.reused else ""
        trials = count(len(boot.trials) * (len(boot.scan) or 1), "trial")
        page.line(f"{number}. {label}: {trials}{reuse}")
        own = [part for part in chain(*_parts(boot)) if part not in (*variables, *flags)]
        if own and not boot.reused:
            page.line(f"   {' '.join(own)}")
    return page


def _loads_text(boots: Sequence[PlannedBoot]) -> str:
    workloads = [Workload.model_validate(trial) for boot in boots for trial in boot.trials]
    text = f"The run measures at {loads_label(workloads)}."
    if any(workload.curve for workload in workloads):
        text += " It skips the higher loads once the baseline is saturated or misses an `slo`."
    return text


def _parts(boot: PlannedBoot) -> tuple[list[str], list[str]]:
    """Its variables, and its command cut before each flag."""
    starts = [0, *(at for at, word in enumerate(boot.argv) if word.startswith("--")), None]
    return (
        [f"{name}={shlex.quote(value)}" for name, value in boot.env.items()],
        [shlex.join(boot.argv[start:end]) for start, end in pairwise(starts)],
    )


def _shared(boots: Sequence[PlannedBoot]) -> tuple[list[str], list[str]]:
    each = [_parts(boot) for boot in boots] or [([], [])]
    variables, flags = (
        [part for part in lists[0] if all(part in other for other in lists)]
        for lists in zip(*each, strict=True)
    )
    return variables, flags


def _turns_page(plan: Plan, turns: PlannedTurns) -> Page:
    page = Page()
    page.heading(f"{plan.name}: {count(turns.rounds, 'round')} on running servers, and no boots")
    page.table(["server", "URL"], list(turns.servers.items()))
    page.line(f"In each round, they take turns at each load: {'; '.join(turns.loads)}.")
    page.line(
        f"That takes up to about {duration(plan.estimate.seconds)}. Nothing was sent to them."
    )
    page.line(f"These could not be pinned, so they may change: {'; '.join(plan.unpinned)}.")
    return page


def _derived_text(derived: Derived) -> str:
    return f"The lock sets {derived.key} to {shown(derived.value)}: {derived.why}."


def _estimate_text(estimate: Estimate) -> str:
    hours = estimate.gpu_hours
    cost = f" and {hours:.{1 if hours >= 1 else 2}f} GPU-hours" if hours else ""
    time = f"{'A rough guess' if estimate.is_guess else 'Estimate'}: {duration(estimate.seconds)}"
    pace = f"up to {estimate.at_once} boots" if estimate.at_once > 1 else "one boot"
    return f"{time}{cost}, {pace} at a time. It is based on {'; '.join(estimate.basis)}."
