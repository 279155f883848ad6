"""Pulling recipes from a registry, and publishing to one."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specctl.api.recipes import (
    Trust,
    check,
    open_source,
    require_consent,
    require_no_errors,
    require_resolved,
)
from specctl.api.runs import find_run
from specctl.common import paths
from specctl.common.errors import InputError
from specctl.common.progress import log
from specctl.lock.build import Purpose
from specctl.recipe.source import LOCK_SUFFIX, read_source
from specctl.record.folder import LOCK, RECIPE
from specctl.registry import find, registries
from specctl.registry.manifest import summarize
from specctl.registry.publish import publish as publish_bundle
from specctl.runner.finishing import read_run
from specctl.runner.job import store_inputs


def pull(reference: str, folder: Path, trust: Trust) -> Path:
    """Consent is asked now, for recipe and lock alike: afterwards the files count as one's own."""
    found = find.find(reference)
    if found.registry.name != registries.BUILTIN:
        source = replace(read_source(found.recipe), origin=found.reference)
        locks = [read_source(source.lock_path)] if source.lock_path.is_file() else []
        require_consent(source, trust, *locks)
    return find.copy_out(found, folder)


def publish(
    reference: str, target: str, overrides: Sequence[str], offline: bool, trust: Trust
) -> str:
    """`reference` is a recipe or a run; `target` is REGISTRY[/NAME[@VERSION]]."""
    registry_name, _, rest = target.partition("/")
    registry = registries.registry_named(registry_name)
    name, _, version = rest.partition("@")
    with tempfile.TemporaryDirectory() as scratch:
        bundle, run = Path(scratch), None
        try:
            source = open_source(reference, overrides)
        except InputError:
            folder = find_run(reference)
            run, lock = read_run(folder), folder.lock()
            _copy_inputs(folder.path, bundle)
        else:
            require_consent(source, trust)
            checked = check(source, Purpose(offline))
            require_no_errors(checked)
            require_resolved(checked.resolved, offline)
            store_inputs(bundle, checked.resolved)
            lock = checked.resolved.lock
        name = registries.require_name(name or str(lock.name), "recipe")
        if version:
            registries.require_name(version, "version")
        (bundle / LOCK).rename(bundle / f"{name}{LOCK_SUFFIX}")
        (bundle / RECIPE).rename(bundle / f"{name}.yaml")
        for weights in filter(None, (lock.model, *(c.draft for c in lock.all_candidates()))):
            if paths.is_local(weights):
                log.warning(
                    "%s is a local folder: others need a copy with the same content.", weights
                )
        version = publish_bundle(registry, name, version or None, bundle, summarize(lock, run))
    return f"{registry.name}/{name}@{version}"


def _copy_inputs(run: Path, bundle: Path) -> None:
    """Not the answers or the logs."""
    for name in (RECIPE, LOCK):
        shutil.copyfile(run / name, bundle / name)
    for name in ("files", "prompts"):
        if (run / name).is_dir():
            shutil.copytree(run / name, bundle / name, ignore=shutil.ignore_patterns(".*"))
