"""Reading and pulling a registry's recipes, and publishing to one."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from specctl.api.export import recipe_or_run
from specctl.api.recipes import (
    Trust,
    check,
    require_consent,
    require_no_errors,
    require_resolved,
)
from specctl.common import paths
from specctl.common.errors import InputError, SpecctlError
from specctl.common.model import Model
from specctl.common.progress import log
from specctl.lock.build import Purpose
from specctl.recipe.model import Pins, Recipe
from specctl.recipe.source import Source, read_source
from specctl.record.folder import LOCK, RECIPE, RunFolder
from specctl.registry import find, registries
from specctl.registry.bundle import write_bundle
from specctl.registry.consent import requests_of
from specctl.registry.index import entries
from specctl.registry.manifest import Summary, read_manifest, summarize
from specctl.registry.publish import publish as publish_bundle
from specctl.registry.pull import copy_out, files_of, read_in
from specctl.runner.finishing import read_run
from specctl.runner.job import store_inputs


class Description(Model):
    reference: str
    versions: list[str]
    recipe: str
    summary: Summary
    asks_to: list[str]


def describe(reference: str) -> Description:
    found = find.find(reference)
    source = read_source(found.recipe)
    published = (
        read_manifest(found.recipe.with_name(registries.MANIFEST)) if found.version else None
    )
    return Description(
        reference=found.reference,
        versions=[
            v for e in entries(found.registry) if e["name"] == found.name and (v := e["version"])
        ],
        recipe=source.document.text,
        summary=published or summarize(source.recipe),
        asks_to=requests_of(source, read_source(found.to_apply)),
    )


def pull(reference: str, folder: Path, trust: Trust) -> list[Path]:
    """Returns the new places of the recipe and its lock.

    Consent is asked now, for both: afterwards the files count as one's own.
    """
    found = find.find(reference)
    source = replace(read_source(found.recipe), origin=found.reference)
    has_lock = source.lock_path != found.recipe and source.lock_path.is_file()
    sources = [source, *([read_source(source.lock_path)] if has_lock else [])]
    files = files_of(found, sources)
    if found.registry.name != registries.BUILTIN:
        require_consent(source, trust, *sources[1:])
        here = read_in(folder, sources, files)
        if here and not (trust is True or (trust and trust(found.reference, here))):
            fix = "Pull it into an empty folder with -o, or add --trust."
            raise SpecctlError(f"in this folder, {found.reference} would {here[0]}", fix)
    copy_out(found, files, folder)
    return [folder / one.document.path.name for one in sources]


def publish(
    reference: str, target: str, overrides: Sequence[str], offline: bool, trust: Trust
) -> str:
    """`reference` is a recipe or a run; `target` is REGISTRY[/NAME[@VERSION]]."""
    registry, name, version = _destination(target, offline)
    source = recipe_or_run(reference, overrides)
    with tempfile.TemporaryDirectory() as scratch:
        inputs, bundle, run = Path(scratch, "inputs"), Path(scratch, "bundle"), None
        if isinstance(source, Source):
            require_consent(source, trust)
            checked = check(source, Purpose(offline))
            require_no_errors(checked)
            require_resolved(checked.resolved, offline)
            store_inputs(inputs, checked.resolved)
            lock = checked.resolved.lock
        else:
            inputs, run, lock = source.path, read_run(source), source.lock()
            if not any(result.status == "ok" for result in run.results):
                raise InputError(f"run {run.id} has no trial that succeeded", "Publish its recipe.")
            source = _recipe_of(source)
        name = registries.require_name(name or str(lock.name), "recipe")
        write_bundle(bundle, name, source, lock, inputs)
        _warn_of_loose_ends(lock)
        version = publish_bundle(registry, name, version, bundle, summarize(lock, run))
    return f"{registry.name}/{name}@{version}"


def _destination(target: str, offline: bool) -> tuple[registries.Registry, str, str | None]:
    registry_name, _, rest = target.partition("/")
    registry = registries.registry_named(registry_name)
    if registry.name == registries.BUILTIN:
        raise InputError("the built-in registry is read-only", "See `specctl registry add`.")
    if offline and registry.is_remote:
        raise InputError(f"publishing to `{registry.name}` needs the network", "Drop --offline.")
    name, _, version = rest.partition("@")
    return registry, name, registries.require_name(version, "version") if version else None


def _recipe_of(run: RunFolder) -> Source:
    try:
        return read_source(run.path / RECIPE)
    except SpecctlError:  # It may be whole only with the run's --set, which the lock has.
        return read_source(run.path / LOCK)


def _warn_of_loose_ends(lock: Recipe) -> None:
    for weights in dict.fromkeys((lock.model, *(c.draft for c in lock.all_candidates()))):
        if weights and paths.is_local(weights):
            log.warning("%s is a local folder: others need a copy with the same content.", weights)
    if unpinned := (lock.pins or Pins()).unpinned:
        log.warning("Not pinned: %s.", "; ".join(unpinned))
