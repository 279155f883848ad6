"""Opening, resolving, validating and locking a recipe."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from specctl.checks import preflight
from specctl.checks.subject import Host
from specctl.common.errors import FindingsError, InputError, SpecctlError, closest
from specctl.common.files import write_text
from specctl.common.findings import Finding, error, finding, passes, tidy
from specctl.common.model import Model
from specctl.common.progress import log
from specctl.engine.gpus import all_gpus, granted
from specctl.engine.identify import identify
from specctl.lock.build import Purpose, build_lock
from specctl.lock.files import broken_pins, drift, lock_beside, lock_text
from specctl.lock.hub import offline_by_environment
from specctl.lock.resolved import Resolved
from specctl.methods.hardware import Card, card_named
from specctl.recipe.model import Recipe
from specctl.recipe.source import InvalidRecipe, Source, read_source

RecipeLike = str | os.PathLike[str] | Recipe
# True, False, or a function that is shown a recipe's origin and what it asks for.
Trust = bool | Callable[[str, list[str]], bool]


class Validation(Model):
    ok: bool
    findings: list[Finding]
    exit_code: int = Field(0, exclude=True)


@dataclass(frozen=True)
class Checked:
    resolved: Resolved
    findings: list[Finding]


def load_recipe(recipe: str | os.PathLike[str], *, set: Sequence[str] = ()) -> Recipe:
    """Read a recipe or lock from a path, a built-in name, or `registry/name[@version]`.

    `set` holds `key.path=value` overrides. Raises SpecctlError if it is not a valid recipe.
    """
    source = open_source(recipe, set)
    loaded = source.recipe.model_copy(deep=True)
    loaded._source = source
    return loaded


def validate(
    recipe: RecipeLike, *, set: Sequence[str] = (), offline: bool = False, strict: bool = False
) -> Validation:
    """Find what would fail or mislead, with no GPU and no weights. `strict` fails on warnings."""
    try:
        purpose = Purpose(offline, metadata_only=True)
        findings = check(open_source(recipe, set), purpose).findings
    except FindingsError as failure:
        exit_code = 1 if isinstance(failure, InvalidRecipe) else failure.exit_code
        return Validation(ok=False, findings=failure.findings, exit_code=exit_code)
    ok = passes(findings, strict)
    return Validation(ok=ok, findings=findings, exit_code=0 if ok else 1)


def write_lock(
    source: Source, output: Path | None, *, update: bool, offline: bool, trust: Trust
) -> tuple[Path, Resolved]:
    if update and source.recipe.pins:
        raise InputError("a lock holds only exact pins", "Run `lock --update` on its recipe.")
    require_consent(source, trust)
    resolved = check(source, Purpose(offline), update=update).resolved
    require_resolved(resolved, offline)
    require_no_errors(Checked(resolved, source.locate(tidy(resolved.findings))))
    is_own = source.origin is None and not is_builtin(source)
    path = output or (source.lock_path if is_own else Path(source.lock_path.name))
    write_text(path, lock_text(resolved.lock, path.absolute().parent))
    return path, resolved


def open_source(recipe: RecipeLike, overrides: Sequence[str] = ()) -> Source:
    if isinstance(recipe, Recipe):
        if overrides or not recipe._source:
            raise InputError("pass a recipe from `load_recipe`, and give `set` to that function")
        checked = Recipe.model_validate(recipe.model_dump())
        source: Source = replace(recipe._source, recipe=checked)
        return source
    reference = os.fspath(recipe)
    path = Path(os.path.expanduser(reference))  # noqa: PTH111  (`~nobody` must not raise)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110
        return read_source(path, overrides)
    from specctl.registry import find, registries

    builtin = find.builtin_recipes()
    if reference in builtin:
        return read_source(builtin[reference], overrides)
    if reference.count("/") == 1 and reference.partition("/")[0] in registries.registries():
        found = find.find(reference)
        origin = None if found.registry.name == registries.BUILTIN else found.reference
        return replace(read_source(found.to_apply, overrides), origin=origin)
    nearby = [str(file) for file in path.parent.glob("*.y*ml")] if len(reference) < 250 else []
    meant = closest(reference, [*builtin, *nearby])
    fix = "Give a file, a built-in name or REGISTRY/NAME; `specctl registry search` lists them."
    raise InputError(
        f"there is no recipe `{reference}`", f"Did you mean `{meant}`?" if meant else fix
    )


def is_builtin(source: Source) -> bool:
    from specctl.registry.find import builtin_recipes

    return source.document.path in builtin_recipes().values()


def require_consent(source: Source, trust: Trust, *companions: Source) -> None:
    if source.origin is None or trust is True:
        return
    from specctl.registry.consent import requests_of

    requests = requests_of(source, *companions)
    if requests and not (trust and trust(source.origin, requests)):
        listed = "".join(f"\n  - {request}" for request in requests)
        fix = "Read it first. If you trust it, add --trust."
        raise SpecctlError(f"{source.origin} needs your consent to:{listed}", fix)


def check(
    source: Source, purpose: Purpose, *, update: bool = False, locked: bool = False
) -> Checked:
    """Lock the recipe, keeping the pins of a lock beside it, and run every check."""
    purpose = replace(purpose, offline=purpose.offline or offline_by_environment())
    earlier = None if update else lock_beside(source)
    engine = identify(
        source, earlier, quick=purpose.metadata_only, offline=purpose.offline, update=update
    )
    resolved = build_lock(source, engine, purpose, earlier)
    if not purpose.metadata_only:
        resolved.findings += _drift_findings(resolved, earlier, locked)
    return Checked(resolved, preflight(resolved, _host()))


def ready_to_run(
    source: Source, purpose: Purpose, trust: Trust, locked: bool, strict: bool
) -> Checked:
    require_consent(source, trust)
    checked = check(source, purpose, locked=locked)
    if passes(found for found in checked.findings if found.code != "lock-drift"):
        require_resolved(checked.resolved)
    require_no_errors(checked, strict)
    for found in checked.findings:
        if found.severity == "warning" or found.code == "lock-drift":
            log.warning("%s [%s] %s", found.severity, found.code, found.message)
    if checked.resolved.pins.unpinned:
        log.warning("Not pinned: %s.", "; ".join(checked.resolved.pins.unpinned))
    # A waiver cannot stand in for a model or for prompts.
    unwaived = [found for found in checked.resolved.findings if found.code != "lock-drift"]
    require_no_errors(Checked(checked.resolved, source.locate(tidy(unwaived))))
    return checked


def require_resolved(resolved: Resolved, offline: bool = False) -> None:
    """With `offline`, what is not in the cache may stay unpinned."""
    if resolved.obstacles and not offline:
        raise resolved.obstacles[0]


def require_no_errors(checked: Checked, strict: bool = False) -> None:
    if not passes(checked.findings, strict):
        raise FindingsError([found for found in checked.findings if found.severity != "note"])


def _drift_findings(resolved: Resolved, earlier: Recipe | None, locked: bool) -> list[Finding]:
    source = resolved.source
    fix = "Restore it, or lock the recipe again. To go on without a pin: --set pins.NAME="
    found = [
        error("lock-drift", f"the lock pins {change.path} to {change.a}, and it is {change.b}", fix)
        for change in broken_pins(source.recipe, resolved.lock)
    ]
    if (
        earlier
        and not resolved.obstacles
        and (moved := drift(earlier, resolved.lock, source.folder))
    ):
        message = f"{source.lock_path.name} is out of date: {'; '.join(map(str, moved[:6]))}"
        found.append(
            finding("error" if locked else "note", "lock-drift", message, "Run `specctl lock`.")
        )
    elif locked and not (earlier or source.recipe.pins):
        found.append(error("lock-drift", f"there is no {source.lock_path}", "Run `specctl lock`."))
    return found


def _host() -> Host:
    gpus = granted(all_gpus(), os.environ)
    if not gpus:
        return Host()
    card = card_named(gpus[0].name)
    return Host(Card(card.name if card else gpus[0].name, gpus[0].platform, gpus[0].memory))
