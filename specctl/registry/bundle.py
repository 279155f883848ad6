"""The inputs of a version: recipe, lock, templates and public prompts. Never a secret."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from specctl.common import outlet, paths
from specctl.common.errors import InputError, SpecctlError
from specctl.common.files import files_under, hash_file, write_text
from specctl.common.progress import count, log
from specctl.datasets.builtin import BUILTINS
from specctl.datasets.stored import stored_name, stored_prompts
from specctl.lock.files import lock_text
from specctl.lock.kept import note_sampling
from specctl.lock.model import Lock
from specctl.recipe import tree
from specctl.recipe.source import LOCK_SUFFIX, Source, parse_source, read_source
from specctl.record.folder import LOCK, RECIPE, RunFolder
from specctl.registry.registries import RUN


def write_bundle(bundle: Path, name: str, source: Source, lock: Lock, inputs: Path) -> None:
    """`inputs` is laid out like a run folder. Only what the lock pins is taken from it."""
    write_text(bundle / f"{name}.yaml", _recipe_text(source))
    write_text(bundle / f"{name}{LOCK_SUFFIX}", lock_text(_portable(lock)))
    pins = lock.pins
    for spelling, sha256 in pins.files.items():
        file = inputs / "files" / sha256
        _copy(
            file, bundle / "files" / sha256, file.is_file() and hash_file(file) == sha256, spelling
        )
    for dataset in lock.dataset:
        if dataset.name not in lock.withheld and (pin := pins.prompts.get(dataset.name)):
            stored = stored_name(pin.sha256)
            is_intact = stored_prompts(inputs, pin.sha256) is not None
            _copy(inputs / stored, bundle / stored, is_intact, f"the prompts of {dataset.name}")
            note_sampling(bundle, pin.sha256, dataset)
    _require_no_secrets(bundle, lock)
    _announce_prompts(lock)
    _warn_of_loose_ends(lock)


def _recipe_text(source: Source) -> str:
    """As its author wrote it, unless --set changed it."""
    document = source.document
    with suppress(SpecctlError):
        if parse_source(document.text, document.path).recipe == source.recipe:
            return document.text
    return tree.dump(document.root.plain())


def _portable(lock: Lock) -> Lock:
    """Where the prompts come along, the place of their file is of no use to anyone else."""
    lock = lock.model_copy(deep=True)
    for dataset in lock.dataset:
        if dataset.name not in lock.withheld and dataset.source.startswith("/"):
            dataset.source = f"./{Path(dataset.source).name}"
    return lock


def _copy(file: Path, target: Path, is_intact: bool, what: str) -> None:
    if not is_intact:
        fix = "Apply the recipe again. If the file holds a secret, remove that first."
        raise InputError(f"The stored copy of {what} is missing or changed.", fix)
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(file, target)


def refuse_secret(place: str) -> NoReturn:
    fix = "Remove the secret, and publish again."
    raise SpecctlError(f"{place} holds a secret, so nothing was published.", fix)


def _require_no_secrets(bundle: Path, lock: Lock) -> None:
    """A run may have been stored by an earlier specctl, or before its secret was known."""
    builtin = {dataset.name for dataset in lock.dataset if dataset.source in BUILTINS}
    prompts = lock.pins.prompts
    public = {bundle / stored_name(pin.sha256) for name, pin in prompts.items() if name in builtin}
    masked = files_under(bundle / RUN)
    for file in sorted(set(files_under(bundle)) - public - set(masked)):
        if line := outlet.secret_line(file):
            refuse_secret(f"{file.relative_to(bundle)}, line {line}")


def _announce_prompts(lock: Lock) -> None:
    for dataset in lock.dataset:
        if dataset.name in lock.withheld:
            log.warning(
                "The prompts of `%s` are not published, so others need their own copy of its file."
                "%s",
                dataset.name,
                "" if lock.private else " To share them, set `public: true` under `dataset`.",
            )
        elif dataset.source not in BUILTINS and (pin := lock.pins.prompts.get(dataset.name)):
            log.warning(
                "Sharing %s of the public dataset `%s` (%s). A published version never changes.",
                count(pin.count, "prompt"),
                dataset.name,
                dataset.source,
            )


def recipe_of(run: RunFolder) -> Source:
    try:
        return read_source(run.path / RECIPE)
    except SpecctlError:  # It may be whole only with the run's --set, which the lock has.
        return read_source(run.path / LOCK)


def _warn_of_loose_ends(lock: Lock) -> None:
    for weights in dict.fromkeys((lock.model, *(c.draft for c in lock.candidates))):
        if weights and paths.is_local(weights) and not lock.servers:
            log.warning(
                "%s is a local folder, so others need a copy with the same content.", weights
            )
    if unpinned := lock.pins.unpinned:
        log.warning("These could not be pinned, so they may change: %s.", "; ".join(unpinned))
