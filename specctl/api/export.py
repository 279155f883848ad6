"""Choosing the setting to deploy, from a run or a recipe."""

import re
from collections.abc import Sequence

from specctl.analysis.winner import Choice, winner
from specctl.common.errors import InputError
from specctl.lock.build import Purpose
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.store import LATEST
from specctl.registry.consent import requests_of
from specctl.registry.sources import open_source
from specctl.render.exports import Deployment
from specctl.runner.deployment import deployment_of, stated_setting
from specctl.runner.lookup import find_run
from specctl.runner.preflight import check, require_no_errors
from specctl.runner.results import read_run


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
        setting, remarks = winner(read_run(source), source.info().limits, choice)
        stored = source.path / "files"
        files = {setting.serve[flag]: stored / sha256 for flag, sha256 in setting.files.items()}
        return deployment_of(source.lock(), setting, files, image, remarks)
    if choice.dataset or choice.concurrency:
        raise InputError("--dataset and --concurrency pick a run's winner", "Export a run.")
    # Without consent, nothing that someone else's recipe names is run.
    checked = check(source, Purpose(offline, metadata_only=source.origin is not None))
    require_no_errors(checked)
    lock = checked.resolved.lock
    setting = stated_setting(checked.resolved, choice)
    remarks = [f"{setting.label}, from the recipe {lock.name}; not measured."]
    if source.origin:
        remarks += [f"{source.origin} asks to {request}." for request in requests_of(source)]
    return deployment_of(lock, setting, checked.resolved.files, image, remarks)
