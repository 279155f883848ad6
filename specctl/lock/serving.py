"""Pinning what may differ between the variants of a lock: the engine, and files that flags name."""

from dataclasses import replace
from pathlib import Path

from specctl.common import paths
from specctl.common.unresolved import Unresolved
from specctl.lock.folders import hash_content
from specctl.lock.image_file import image_file
from specctl.lock.model import Lock
from specctl.lock.resolved import EngineFacts, Resolved
from specctl.methods.flags import local_files
from specctl.methods.hardware import card_named
from specctl.recipe.model import Pins, Recipe


def as_far_as_known(engine: EngineFacts, recipe: Recipe) -> EngineFacts:
    """What the engine does not tell is taken from a lock's pins, or from `hardware`."""
    given, card = recipe.pins or Pins(), card_named(recipe.hardware)
    platform = engine.platform or given.platform or (card.platform if card else None)
    return replace(engine, version=engine.version or given.vllm, platform=platform)


def pin_engine(resolved: Resolved, earlier: Lock | None) -> None:
    lock, engine, pins = resolved.lock, resolved.engine, resolved.pins
    pins.vllm, pins.platform, pins.image_id = engine.version, engine.platform, engine.image_id
    resolved.findings += engine.findings
    locked = earlier.image or "" if earlier else ""
    resolved.image_was_locked = locked.startswith(f"{lock.image}@")
    if file := image_file(lock.image, resolved.source.folder):
        lock.image = f"{file}@{engine.digest}" if engine.digest else str(file)
    elif lock.image and engine.digest:
        lock.image = f"{lock.image.partition('@')[0]}@{engine.digest}"
    elif lock.image:
        pinned_by = " (by its id alone: push it to share it)" if engine.image_id else ""
        pins.unpinned.append(f"the image {lock.image}{pinned_by}")
    elif engine.version is None:
        pins.unpinned.append("the vLLM version")
    if lock.engine and lock.engine not in ("cpu", "system"):
        lock.engine = str(paths.absolute(lock.engine, resolved.source.folder))


def pin_files(resolved: Resolved, known: Pins) -> None:
    for index, candidate in enumerate(resolved.lock.candidates):
        for flag, spelling in local_files(resolved.lock.serve_for(candidate)).items():
            with resolved.pinning(spelling, ("candidates", index, "serve", flag)):
                file = _find_file(resolved, spelling, known)
                resolved.files[spelling] = file
                resolved.pins.files[spelling] = hash_content(file)


def _find_file(resolved: Resolved, spelling: str, known: Pins) -> Path:
    folder, given = resolved.source.folder, resolved.source.recipe.pins or Pins()
    stored = folder / "files" / known.files.get(spelling, "")
    file = paths.absolute(spelling, folder)
    if stored.is_file() and (given.files or not file.is_file()):
        file = stored
    if not file.is_file():
        fix = "A ./ file is relative to the recipe; an absolute path is the engine's own."
        raise Unresolved("file-missing", f"there is no file {file}", fix)
    return file
