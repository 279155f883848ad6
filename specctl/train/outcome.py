"""What `specctl train` returns, and how people see it."""

import shlex
from pathlib import Path
from typing import Literal

from specctl.common import limits
from specctl.common.findings import Finding
from specctl.common.model import Model
from specctl.record.run import Run
from specctl.render.page import Page
from specctl.render.summary import summary_page
from specctl.train import stages
from specctl.train.stages import Facts

# `skipped`: outside --from and --until, or nothing that is left to do reads it.
Status = Literal["done", "cached", "to run", "skipped"]


class StageOutcome(Model):
    name: str
    status: Status
    folder: Path
    gpus: int
    commands: list[list[str]]
    facts: Facts = {}
    seconds: float | None = None


class Training(Model):
    id: str
    run_id: str | None = None  # MLflow's
    name: str
    folder: Path
    stages: list[StageOutcome]
    hidden_state_bytes_per_token: int | None = None
    hidden_state_bytes: int | None = None  # in a dry run, once the responses are there
    unpinned: list[str] = []
    findings: list[Finding] = []
    recipe: Path | None = None
    run: Run | None = None  # the measurement on the held-out prompts

    @property
    def ok(self) -> bool:
        return self.run is None or self.run.ok


def plan_page(training: Training) -> Page:
    page = Page()
    page.heading(f"{training.name}: training {training.id}")
    page.line(f"Work is kept in {training.folder}")
    page.line("Commands run in a private folder, where ./work links to that one, ./models to the")
    page.line("weights and ./scripts to specctl's own. `python` is the trainer's.")
    for number, stage in enumerate(training.stages, 1):
        gpus = f", GPUs: {stage.gpus}" if stage.gpus else ""
        page.heading(f"{number}. {stage.name} ({stage.status}{gpus})")
        if stage.name == stages.HIDDEN_STATES and training.hidden_state_bytes_per_token:
            total = training.hidden_state_bytes
            in_all = f", {limits.size(total)} in all" if total else ""
            each = limits.size(training.hidden_state_bytes_per_token)
            page.line(f"# disk: {each} for each stored token{in_all}")
        for command in stage.commands:
            page.line(shlex.join(command))
        if not stage.commands:
            page.line(f"# specctl writes {stage.folder.name} itself")
    if training.unpinned:
        page.line()
        page.line(f"These could not be pinned, so they may change: {'; '.join(training.unpinned)}.")
    page.findings([found for found in training.findings if found.severity != "note"])
    return page


def training_page(training: Training) -> Page:
    page = Page()
    page.heading(f"{training.name}: training {training.id}")
    rows = [[stage.name, stage.status, _summary(stage)] for stage in training.stages]
    page.table(["stage", "status", "result"], rows)
    page.line(f"Folder: {training.folder}")
    if training.recipe:
        page.line(f"Recipe: {training.recipe}")
    if training.run:
        page.blocks += summary_page(training.run).blocks
    return page


def _summary(stage: StageOutcome) -> str:
    facts = stage.facts
    if not facts:
        return ""
    if stage.name == stages.PROMPTS:
        return f"{facts['training']} to train on, {facts['held_out']} held out"
    if stage.name == stages.RESPONSES:
        return f"{facts['rows']} responses, {facts['response_tokens']} tokens"
    if stage.name == stages.HIDDEN_STATES:
        return f"{facts['stored_rows']} stored, {limits.size(facts['stored_bytes'])}"
    if stage.name == stages.TRAIN and facts["steps"]:
        return f"{facts['steps']} steps, loss {facts['first_loss']:.3f} to {facts['last_loss']:.3f}"
    if stage.name == stages.TRAIN:
        return "untrained"
    return (
        f"draft {facts['sha256'][:12]}" if stage.name == stages.PACKAGE else f"run {facts['run']}"
    )
