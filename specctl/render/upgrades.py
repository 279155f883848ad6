"""The page of an upgrade: each version that was tried, and what to do."""

import json
from collections.abc import Sequence

from specctl.analysis.across_runs.upgrade import Step, Upgrade
from specctl.render.comparisons import checks_page
from specctl.render.page import Page


def upgrade_page(upgrade: Upgrade, targets: Sequence[str]) -> Page:
    page = Page()
    steps = sorted(upgrade.steps, key=lambda step: targets.index(step.to))
    page.line("A is the original engine, measured again, and B is the new one.")
    for step in steps:
        about = ", ".join(filter(None, [step.vllm and f"vLLM {step.vllm}", _where(step)]))
        page.heading(f"{step.to} ({about}): {_verdict(step)}")
        page.blocks += checks_page(step.checks).blocks
        for cause in step.causes:
            page.line(f"Likely cause: {cause}.")
    page.heading(f"Upgrade of {upgrade.setting}, from run {upgrade.original}: {upgrade.verdict}")
    if len(targets) > 1:
        verdicts = {step.to: _verdict(step) for step in steps}
        page.table(["version", "verdict"], [[to, verdicts.get(to, "not tried")] for to in targets])
    if upgrade.first_bad and len(targets) > 1:
        page.line(f"The first bad version is {upgrade.first_bad}.")
    elif upgrade.suspects:
        page.line(f"The first bad version is one of {', '.join(upgrade.suspects)}.")
    elif upgrade.verdict == "inconclusive":
        searched = ", so nothing was bisected" if len(targets) > 1 else ""
        page.line(f"{targets[-1]} is not shown to be either safe or worse{searched}.")
        if any(check.rounds for check in steps[-1].checks):
            page.line("To settle it, run the upgrade again with more --rounds or a wider --margin.")
    if safe := [step for step in steps if step.verdict == "safe"]:
        _what_to_change(page, safe[-1])
    return page


def _what_to_change(page: Page, step: Step) -> None:
    if not step.changes:
        page.line(f"{step.to} is what the recipe has already.")
        return
    page.line(f"To move to {step.to}, make these changes, then run `specctl lock RECIPE`:")
    for change in step.changes:
        line = f"{change.path}: {json.dumps(change.b, ensure_ascii=False)}"
        page.line(f"  {line}" if change.b is not None else f"  remove {change.path}")


def _where(step: Step) -> str:
    return f"run {step.id}" if step.id else "nothing was started"


def _verdict(step: Step) -> str:
    return step.verdict if step.started else "does not start"
