"""Pinning a variant's server: its engine, the files that its flags name, and what is derived."""

from dataclasses import replace
from pathlib import Path

from specctl.common import paths
from specctl.common.unresolved import Problems, Unresolved
from specctl.lock import running
from specctl.lock.derive import derive_settings
from specctl.lock.folders import hash_content
from specctl.lock.image_file import image_file
from specctl.lock.model import Lock
from specctl.lock.resolved import EngineFacts, ResolvedVariant
from specctl.methods.flags import local_files
from specctl.methods.hardware import card_named
from specctl.recipe.model import Recipe, Variant
from specctl.recipe.pins import EnginePins, Pins, VariantPins
from specctl.recipe.source import Source


def as_far_as_known(engine: EngineFacts, recipe: Recipe) -> EngineFacts:
    """What the engine does not tell is taken from a lock's pins, or from `hardware`."""
    given, card = recipe.pins or Pins(), card_named(recipe.hardware)
    platform = engine.platform or given.platform or (card.platform if card else None)
    return replace(engine, version=engine.version or given.vllm, platform=platform)


def as_locked(earlier: Lock | None, variant: Variant) -> Lock | None:
    """What the lock beside the recipe holds for a variant, which may be new or renamed."""
    if earlier is None:
        return None
    stored = earlier.vary or []
    same_name = (one for one in stored if one.name == variant.name)
    same_image = (one for one in stored if str(one.image).startswith(f"{variant.image}@"))
    unchanged = Variant.model_construct(name=variant.name)
    return earlier.with_variant(next(same_name, None) or next(same_image, unchanged))


def pin_variant(
    shared: ResolvedVariant,
    variant: Variant,
    engine: EngineFacts,
    beside: Lock | None,
    problems: Problems,
) -> ResolvedVariant:
    source = replace(shared.source, recipe=shared.source.recipe.with_variant(variant))
    given, earlier = source.recipe.pins or Pins(), as_locked(beside, variant)
    known = source.recipe.pins or (earlier and earlier.pins) or Pins()
    kept = VariantPins(derived=given.derived)
    lock = shared.lock.with_variant(variant.model_copy(update={"pins": kept}))
    resolved = replace(
        shared,
        source=source,
        lock=lock,
        files=_pin_files(lock, source, known, problems),
        engine=engine,
        name=variant.name or None,
        has_own_engine=bool(variant.own_engine),
        image_was_locked=bool(earlier and str(earlier.image).startswith(f"{lock.image}@")),
    )
    if lock.servers:
        problems.unpinned[running.UNPINNED] = None
        return resolved
    _pin_engine(resolved, problems)
    is_locked = _is_locked(shared.source.recipe, variant)
    comparable = None if earlier and earlier.vary else earlier
    lock.pins.derived = derive_settings(resolved, given.derived, comparable, is_locked)
    return resolved


def gather(lock: Lock, variants: list[ResolvedVariant]) -> None:
    """Write what was settled for each variant under `vary`, where `with_variant` finds it."""
    lock.image = lock.engine = None
    lock.pins.platform = next(filter(None, (one.pins.platform for one in variants)), None)
    for variant, settled in zip(lock.variants, variants, strict=True):
        variant.pins = VariantPins(derived=settled.pins.derived)
        owner = variant if variant.own_engine else lock
        owner.image, owner.engine = settled.lock.image, settled.lock.engine
        for key in EnginePins.model_fields:
            setattr(owner.pins, key, getattr(settled.pins, key))
        lock.pins.files |= settled.pins.files


def _is_locked(recipe: Recipe, variant: Variant) -> bool:
    """A variant that changes nothing in a lock without variants is that lock."""
    was_plain = recipe.pins and not any(one.pins for one in recipe.variants)
    changes_nothing = not (variant.own_engine or variant.serve or variant.env)
    return bool(variant.pins or (was_plain and changes_nothing))


def _pin_engine(resolved: ResolvedVariant, problems: Problems) -> None:
    lock, engine, pins = resolved.lock, resolved.engine, resolved.pins
    pins.vllm, pins.platform, pins.image_id = engine.version, engine.platform, engine.image_id
    pins.packages = engine.packages or None
    problems.findings += engine.findings
    if file := image_file(lock.image, resolved.source.folder):
        lock.image = f"{file}@{engine.digest}" if engine.digest else str(file)
    elif lock.image and engine.digest:
        lock.image = f"{lock.image.partition('@')[0]}@{engine.digest}"
    elif lock.image:
        local = " (it has only a local id; push it to a registry to share it)"
        what = f"the image {lock.image}{local if engine.image_id else ''}"
        problems.unpinned[what] = "local_image" if engine.image_id else "image"
    elif engine.version is None:
        problems.unpinned["the vLLM version"] = None
    if lock.engine and lock.engine not in ("cpu", "system"):
        lock.engine = str(paths.absolute(lock.engine, resolved.source.folder))


def _pin_files(lock: Lock, source: Source, known: Pins, problems: Problems) -> dict[str, Path]:
    files = {}
    for index, candidate in enumerate(lock.candidates):
        for flag, spelling in local_files(lock.serve_for(candidate)).items():
            with problems.pinning(spelling, ("candidates", index, "serve", flag)):
                files[spelling] = _find_file(source, spelling, known)
                lock.pins.files[spelling] = hash_content(files[spelling])
    return files


def _find_file(source: Source, spelling: str, known: Pins) -> Path:
    folder, given = source.folder, source.recipe.pins or Pins()
    stored = folder / "files" / known.files.get(spelling, "")
    file = paths.absolute(spelling, folder)
    if stored.is_file() and (given.files or not file.is_file()):
        file = stored
    if not file.is_file():
        fix = "Give a path relative to the recipe, or an absolute path for a file in the image."
        raise Unresolved("file-missing", f"There is no file {file}.", fix)
    return file
