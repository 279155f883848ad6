"""Choosing the setting to deploy, from a run or a recipe."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specctl.analysis.choose import Choice
from specctl.common.errors import InputError, SpecctlError
from specctl.common.progress import log
from specctl.experiment.setting import Setting
from specctl.lock.build import Purpose
from specctl.lock.model import Lock
from specctl.lock.resolved import Resolved, ResolvedVariant
from specctl.planning.settings import settings_of
from specctl.recipe.model import Candidate
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.store import LATEST
from specctl.registry.consent import requests_of
from specctl.registry.evidence import has_run
from specctl.registry.sources import RecipeLike, open_source
from specctl.render.exports import Deployment
from specctl.runner.export.deployment import deployment_of, left_out, stated_setting
from specctl.runner.export.into import UserFile
from specctl.runner.export.measured import measured_deployment, setting_to_deploy
from specctl.runner.preflight import check, require_no_errors
from specctl.runner.runs.lookup import find_run
from specctl.runner.runs.original import stored_lock
from specctl.runner.runs.results import read_run, read_shareable


def recipe_or_run(reference: RecipeLike, overrides: Sequence[str]) -> Source | RunFolder:
    """A published version is its run, where it has one, unless --set asks for its recipe."""
    if isinstance(reference, str) and not overrides and has_run(reference):
        return find_run(reference)
    try:
        return open_source(reference, overrides)
    except InputError as no_recipe:
        if not isinstance(reference, str | os.PathLike):
            raise
        reference = os.fspath(reference)
        try:
            folder = find_run(reference)
        except InputError as no_run:
            is_id = LATEST.fullmatch(reference) or re.fullmatch("[0-9a-f]+", reference)
            raise (no_run if is_id else no_recipe) from None
    if overrides:
        raise InputError(
            "--set cannot change a run, which is used as it was measured.",
            "Leave --set out, or name the recipe.",
        )
    return folder


def deployment(
    reference: RecipeLike,
    overrides: Sequence[str],
    choice: Choice,
    image: str | None,
    offline: bool,
) -> Deployment:
    source = recipe_or_run(reference, overrides)
    if isinstance(source, RunFolder):
        return _from_run(source, choice, image)
    if source.recipe.servers:
        raise _not_exportable("`specctl apply` says which of them to keep.")
    if choice.dataset or choice.concurrency:
        raise InputError(
            "--dataset and --concurrency choose among results, and a recipe has none.",
            "Name a run instead of a recipe.",
        )
    # Without consent, nothing that someone else's recipe names is run.
    checked = check(source, Purpose(offline, metadata_only=source.origin is not None))
    require_no_errors(checked)
    resolved = _chosen_variant(checked.resolved, choice.variant)
    setting = stated_setting(resolved, replace(choice, variant=None))
    setting, lock = setting.model_copy(update={"variant": choice.variant}), resolved.lock
    remarks = [f"{setting.label}, from the recipe {lock.name}. It was not measured."]
    remarks += _requests(source, setting) + left_out(source.findings, setting)
    return deployment_of(lock, setting, checked.resolved.files, image, remarks)


def export_into(
    file: Path,
    server: str | None,
    reference: RecipeLike,
    overrides: Sequence[str],
    choice: Choice,
    image: str | None,
    offline: bool,
) -> str:
    """The user's manifest or Compose file with the setting in it. Remarks are logged."""
    theirs = UserFile(file, server)
    chosen = deployment(reference, overrides, choice, image, offline)
    if not chosen.image:  # It was measured outside Docker, so the file keeps its own image.
        if not theirs.image:
            raise InputError(
                f"Neither the setting nor {file} names an image.", "Add --image IMAGE."
            )
        chosen = deployment(reference, overrides, choice, theirs.image, offline)
    text, remarks = theirs.with_setting(chosen)
    for remark in remarks:
        log.warning("%s", remark)
    return text


def _from_run(folder: RunFolder, choice: Choice, image: str | None) -> Deployment:
    run, whole_lock = read_run(folder), folder.lock()
    if whole_lock.servers:
        raise _not_exportable(" ".join(run.decision[:1]) or "This run is not finished.")
    is_unfinished = run.status not in ("finished", "failed")
    if is_unfinished and not _names_one_setting(choice, whole_lock):
        resume = f"`specctl wait {run.id}`" if run.status == "submitted" else "the same command"
        raise SpecctlError(
            f"Run {run.id} is not finished ({run.status}), so it has no verdict yet.",
            f"Finish it with {resume}, or choose a measured setting with --candidate and -n.",
        )
    setting, remarks = setting_to_deploy(read_shareable(folder), choice)
    if is_unfinished:
        remarks.append("The run is not finished, so another setting may be better.")
    measured = measured_deployment(run, setting, choice, image, remarks)
    measured.remarks.extend(_requests(stored_lock(run, ()), measured.setting))
    return measured


def _not_exportable(instead: str) -> InputError:
    message = "There is nothing to export, because running servers do not report their flags."
    return InputError(message, instead)


def _names_one_setting(choice: Choice, lock: Lock) -> bool:
    """Whether the user has chosen, and leaves nothing for the run's results to decide."""
    return bool(choice.candidate or choice.n) and sum(map(choice.admits, settings_of(lock))) <= 1


def _chosen_variant(resolved: Resolved, name: str | None) -> ResolvedVariant:
    if any(variant.name == name for variant in resolved.variants):
        return resolved.under(name)
    if not resolved.lock.vary:
        raise InputError(
            "The recipe has no variants, since it has no `vary`.", "Leave --variant out."
        )
    problem = f"no variant `{name}`" if name else "variants, and only a run can say which is best"
    names = ", ".join(variant.name for variant in resolved.lock.vary)
    raise InputError(f"The recipe has {problem}.", f"Use --variant to choose from: {names}.")


def _requests(source: Source, setting: Setting) -> list[str]:
    """What would need consent. The setting counts too, as a run's need not match its lock."""
    if not source.origin:
        return []
    candidate = Candidate.model_construct(
        draft=setting.draft.name if setting.draft else None,
        speculative=setting.speculative,
        serve=setting.serve,
        env=setting.env,
    )
    keys: dict[str, object] = {
        "model": setting.target.name,
        "candidates": [candidate],
        "serve": {},
        "env": {},
    }
    recipe = source.recipe.under(setting.variant)
    exported = replace(source, recipe=recipe.model_copy(update=keys))
    return [
        f"The setting comes from {source.origin}, which asks to {request}."
        for request in requests_of(source, exported)
    ]
