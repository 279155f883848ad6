"""Choosing the setting to deploy, from a run or a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from pathlib import Path
from statistics import fmean

from specctl.analysis.advice import TIE, by_workload, ranking, speedup_text
from specctl.api.recipes import check, open_source, require_no_errors
from specctl.api.runs import find_run
from specctl.common.errors import InputError
from specctl.engine import environments
from specctl.engine.identify import platform_in_name
from specctl.lock.build import Purpose
from specctl.lock.resolved import Resolved
from specctl.methods.budget import Budget, slots_per_sequence
from specctl.plan.settings import Setting, settings_of
from specctl.recipe.flags import whole_number
from specctl.recipe.model import Pins, Recipe
from specctl.record.folder import RunFolder
from specctl.record.results import Result
from specctl.render.exports import Deployment
from specctl.runner.finishing import read_run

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


def deployment(
    reference: str, overrides: Sequence[str], choice: Choice, image: str | None, offline: bool
) -> Deployment:
    try:
        source = open_source(reference, overrides)
    except InputError as no_recipe:
        try:
            folder = find_run(reference)
        except InputError as no_run:
            raise (no_recipe if "." in reference or "/" in reference else no_run) from None
        if overrides:
            raise InputError("a run is exported as it was measured", "Leave --set out.") from None
        lock = folder.lock()
        files = {
            name: folder.path / "files" / sha for name, sha in (lock.pins or Pins()).files.items()
        }
        setting, remarks = _winner(folder, choice)
    else:
        checked = check(source, Purpose(offline, metadata_only=source.origin is not None))
        require_no_errors(checked)
        lock, files = checked.resolved.lock, checked.resolved.files
        setting, remarks = _stated(checked.resolved, choice), [f"From {lock.name}; not measured."]
    return _deployment(lock, setting, files, image, remarks)


def _deployment(
    lock: Recipe, setting: Setting, files: dict[str, Path], image: str | None, remarks: list[str]
) -> Deployment:
    pins = lock.pins or Pins()
    env, executable = setting.env, "vllm" if lock.engine in (None, "system") else str(lock.engine)
    if lock.engine == "cpu":
        executable = str(environments.environment_folder("cpu") / "bin" / "vllm")
        env = environments.cpu_env(bool(setting.serve.get("enforce_eager"))) | env
    if loose := [name for name in pins.unpinned if not name.startswith("the prompts")]:
        remarks.append(f"Not pinned: {', '.join(loose)}.")
    platform = (platform_in_name(image) if image else None) or pins.platform
    name = lock.model.partition("@")[0].rpartition("/")[2]
    return Deployment(name, setting, files, env, executable, image or lock.image, platform, remarks)


def _winner(folder: RunFolder, choice: Choice) -> tuple[Setting, list[str]]:
    """The setting that gives up least against each workload's best."""
    run, limits = read_run(folder), folder.info().limits
    workloads = by_workload([result for result in run.results if choice.covers(result)])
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
    scores = [fmean(score for score, _ in trials) for trials in whole]
    tied = [
        trials for score, trials in zip(scores, whole, strict=True) if score >= max(scores) - TIE
    ]
    best = [result for _, result in min(tied, key=lambda trials: trials[0][1].n or 0)]
    remarks = [f"{best[0].label}, from run {run.id} of {run.name}."]
    remarks += [f"{result.workload_label}: {speedup_text(result)}" for result in best if result.n]
    return best[0].setting, remarks


def _stated(resolved: Resolved, choice: Choice) -> Setting:
    settings = settings_of(resolved.lock)
    if choice.candidate == "baseline" and not any(s.candidate == "baseline" for s in settings):
        settings = [settings[0].without_speculation()]
    chosen = [setting for setting in settings if choice.admits(setting)]
    if len(chosen) != 1:
        labels = ", ".join(setting.label for setting in chosen or settings)
        problem = "several settings, and no run to pick the winner" if chosen else "no such setting"
        raise InputError(
            f"the recipe has {problem}", f"Use --candidate and -n to choose from: {labels}."
        )
    return chosen[0] if resolved.source.recipe.pins else _without_needless_pins(chosen[0], resolved)


def _without_needless_pins(setting: Setting, resolved: Resolved) -> Setting:
    """The lock caps sequences and picks a runner for the sake of a sweep and its baseline.
    A lone server keeps vLLM's defaults, unless it would not start with them."""
    derived = {entry.key.rpartition(".")[2] for entry in resolved.pins.derived}
    budget = derived & {"max_num_seqs", "max_num_batched_tokens"}
    serve = {flag: value for flag, value in setting.serve.items() if flag not in budget}
    tokens = whole_number(serve, "max_num_batched_tokens") or _LARGE_GPU_DEFAULTS.tokens
    sequences = whole_number(serve, "max_num_seqs") or _LARGE_GPU_DEFAULTS.sequences
    starts = tokens > sequences * slots_per_sequence(
        setting.method, setting.n or 1, setting.speculative
    )
    env = {name: value for name, value in setting.env.items() if name not in derived}
    return setting.model_copy(update={"serve": serve if starts else setting.serve, "env": env})
