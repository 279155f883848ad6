"""Choosing the setting to deploy, from a run or a recipe."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from pathlib import Path
from statistics import fmean
from typing import Any

from specctl.analysis.advice import TIE, by_workload, ranking, speedup_text
from specctl.api.recipes import check, open_source, require_no_errors
from specctl.api.runs import find_run
from specctl.common.errors import InputError
from specctl.engine import environments
from specctl.engine.identify import platform_in_name
from specctl.lock.build import Purpose
from specctl.lock.resolved import Resolved
from specctl.methods.budget import Budget, slots_per_sequence
from specctl.methods.catalog import METHODS
from specctl.plan.settings import Setting, baselines_of, settings_of
from specctl.recipe.flags import whole_number
from specctl.recipe.model import Pins, Recipe
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.results import Result
from specctl.record.store import LATEST
from specctl.registry.consent import requests_of
from specctl.render.exports import Deployment
from specctl.runner.finishing import read_run

_BUDGET_FLAGS = ("max_num_seqs", "max_num_batched_tokens")
_LARGE_GPU_DEFAULTS = Budget(8192, 1024)


@dataclass(frozen=True)
class Choice:
    """What the user has narrowed it down to."""

    candidate: str | None = None
    n: int | None = None
    dataset: str | None = None
    concurrency: int | None = None

    def admits(self, setting: Setting) -> bool:
        return self.candidate in (None, setting.candidate) and self.n in (None, setting.n)

    def covers(self, result: Result) -> bool:
        return self.dataset in (None, result.dataset) and self.concurrency in (
            None,
            result.concurrency,
        )


def recipe_or_run(reference: str, overrides: Sequence[str]) -> Source | RunFolder:
    try:
        return open_source(reference, overrides)
    except InputError as no_recipe:
        try:
            folder = find_run(reference)
        except InputError as no_run:
            is_id = LATEST.fullmatch(reference) or re.fullmatch("[0-9a-f]+", reference)
            raise (no_run if is_id else no_recipe) from None
    if overrides:
        raise InputError("a run is taken as it was measured", "Leave --set out.")
    return folder


def deployment(
    reference: str, overrides: Sequence[str], choice: Choice, image: str | None, offline: bool
) -> Deployment:
    source = recipe_or_run(reference, overrides)
    if isinstance(source, RunFolder):
        setting, remarks = _winner(source, choice)
        stored = source.path / "files"
        files = {setting.serve[flag]: stored / sha256 for flag, sha256 in setting.files.items()}
        return _deployment(source.lock(), setting, files, image, remarks)
    if choice.dataset or choice.concurrency:
        raise InputError("--dataset and --concurrency pick a run's winner", "Export a run.")
    # Without consent, nothing that someone else's recipe names is run.
    checked = check(source, Purpose(offline, metadata_only=source.origin is not None))
    require_no_errors(checked)
    lock = checked.resolved.lock
    setting = _stated(checked.resolved, choice)
    remarks = [f"{setting.label}, from the recipe {lock.name}; not measured."]
    if source.origin:
        remarks += [f"{source.origin} asks to {request}." for request in requests_of(source)]
    return _deployment(lock, setting, checked.resolved.files, image, remarks)


def _deployment(
    lock: Recipe, setting: Setting, files: dict[str, Path], image: str | None, remarks: list[str]
) -> Deployment:
    pins = lock.pins or Pins()
    env, executable = setting.env, "vllm" if lock.engine in (None, "system") else str(lock.engine)
    if lock.engine == "cpu" and not image:
        executable = str(environments.environment_folder("cpu") / "bin" / "vllm")
        env = environments.cpu_env(bool(setting.serve.get("enforce_eager"))) | env
        if not environments.is_installed("cpu"):
            remarks.append("The CPU engine is not installed yet: `specctl apply` installs it.")
    if pins.vllm:
        remarks.append(f"Locked to vLLM {pins.vllm}{', not to this image' if image else ''}.")
    irrelevant = ("the prompts", "the image") if image else ("the prompts",)
    if loose := [name for name in pins.unpinned if not name.startswith(irrelevant)]:
        remarks.append(f"Not pinned: {', '.join(loose)}.")
    platform = (platform_in_name(image) if image else None) or pins.platform
    name = lock.model.partition("@")[0].rpartition("/")[2]
    return Deployment(name, setting, files, env, executable, image or lock.image, platform, remarks)


def _winner(folder: RunFolder, choice: Choice) -> tuple[Setting, list[str]]:
    """The setting that gives up least against each workload's best."""
    run, limits = read_run(folder), folder.info().limits
    workloads = by_workload([result for result in run.results if choice.covers(result)])
    if run.results and not workloads:
        measured = "; ".join(dict.fromkeys(result.workload_label for result in run.results))
        raise InputError(f"run {run.id} has no such workload", f"It measured: {measured}.")
    shares: dict[str, dict[str, tuple[float, Result]]] = {}
    for key, results in workloads.items():
        for score, result in ranking(results, limits):
            if choice.admits(result.setting):
                shares.setdefault(result.setting.key, {})[key] = (log(score), result)
    whole = [list(found.values()) for found in shares.values() if len(found) == len(workloads)]
    if not whole:
        labels = (
            ", ".join(dict.fromkeys(r.label for r in run.results if r.status == "ok")) or "none"
        )
        message = f"run {run.id} has no such setting that succeeded on every chosen workload"
        raise InputError(message, f"Settings that succeeded: {labels}.")
    scored = [(fmean(score for score, _ in trials), [r for _, r in trials]) for trials in whole]
    top = max(score for score, _ in scored)
    tied = [(score, results) for score, results in scored if score >= top - TIE]
    _, best = min(tied, key=lambda pair: (pair[1][0].n or 0, -pair[0]))
    remarks = [f"{best[0].label}, from run {run.id} of {run.name}."]
    remarks += [f"{result.workload_label}: {speedup_text(result)}" for result in best if result.n]
    if best[0].is_baseline and any(results[0].n for _, results in scored):
        remarks.append("No speculation: nothing measured beats the plain server.")
    if any(result.fidelity == "mismatch" for result in best):
        remarks.append(f"Its output differed from the baseline's: see `specctl show {run.id}`.")
    return best[0].setting, remarks


def _stated(resolved: Resolved, choice: Choice) -> Setting:
    """A lock is exported as it stands. For a recipe, what the lock adds only for the sake of
    measuring is left out: a lone server keeps vLLM's defaults."""
    derived = {} if resolved.source.recipe.pins else {d.key: d.value for d in resolved.pins.derived}
    settings = [_as_written(setting, derived) for setting in settings_of(resolved.lock)]
    if choice.candidate and choice.candidate.startswith("baseline"):
        plain = baselines_of([setting for setting in settings if not setting.is_baseline])
        taken = {setting.candidate for setting in settings}
        settings += [setting for setting in plain.values() if setting.candidate not in taken]
    chosen = [setting for setting in settings if choice.admits(setting)]
    if len(chosen) != 1:
        labels = ", ".join(setting.label for setting in chosen or settings)
        problem = "several settings, and no run to pick the winner" if chosen else "no such setting"
        raise InputError(
            f"the recipe has {problem}", f"Use --candidate and -n to choose from: {labels}."
        )
    return _with_default_budget(chosen[0], derived)


def _as_written(setting: Setting, derived: dict[str, Any]) -> Setting:
    def written(section: str, keys: dict[str, Any]) -> dict[str, Any]:
        return {
            k: v for k, v in keys.items() if f"{setting.candidate}.{section}.{k}" not in derived
        }

    sections = {"env": setting.env, "speculative": setting.speculative}
    return setting.model_copy(update={name: written(name, keys) for name, keys in sections.items()})


def _with_default_budget(setting: Setting, derived: dict[str, Any]) -> Setting:
    """Unless the server would not start with it."""
    budget = [
        flag for flag in _BUDGET_FLAGS if derived.get(f"serve.{flag}") == setting.serve.get(flag)
    ]
    serve = {flag: value for flag, value in setting.serve.items() if flag not in budget}
    tokens = whole_number(serve, "max_num_batched_tokens") or _LARGE_GPU_DEFAULTS.tokens
    sequences = whole_number(serve, "max_num_seqs") or _LARGE_GPU_DEFAULTS.sequences
    slots = slots_per_sequence(
        setting.method if setting.method in METHODS else None, setting.n or 1, setting.speculative
    )
    return setting.model_copy(update={"serve": serve}) if tokens > sequences * slots else setting
