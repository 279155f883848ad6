"""Opening, resolving, validating and locking a recipe."""

from pathlib import Path

from pydantic import Field

from specctl.api.overrides import Overrides, assignments
from specctl.common.codes import Runtime
from specctl.common.errors import FindingsError, InputError
from specctl.common.files import write_text
from specctl.common.findings import Finding, passes, tidy
from specctl.common.model import Model
from specctl.engine.identify import require_pinned
from specctl.lock.build import Purpose
from specctl.lock.files import lock_text
from specctl.lock.hub import offline_by_environment
from specctl.lock.resolved import Resolved
from specctl.recipe.model import Recipe
from specctl.recipe.source import InvalidRecipe, Source
from specctl.registry.consent import Trust, require_consent
from specctl.registry.sources import RecipeLike, is_builtin, open_source
from specctl.render.datasets import DatasetPreview, previews_of
from specctl.runner.preflight import Checked, check, require_no_errors, require_resolved


class Validation(Model):
    ok: bool
    findings: list[Finding]
    datasets: list[DatasetPreview] = Field(default_factory=list)
    exit_code: int = Field(0, exclude=True)


def load_recipe(recipe: RecipeLike, *, set: Overrides = ()) -> Recipe:
    """Read a recipe or lock from a path, a built-in name, or `registry/name[@version]`.

    `set` maps dotted keys to new values. Raises SpecctlError if it is not a valid recipe.
    """
    source = open_source(recipe, assignments(set))
    loaded = source.recipe.model_copy(deep=True)
    loaded._source = source
    return loaded


def validate(
    recipe: RecipeLike,
    *,
    set: Overrides = (),
    offline: bool = False,
    strict: bool = False,
    engine: bool = False,
    trust: Trust = False,
    runtime: Runtime = "docker",
) -> Validation:
    """Find what would fail or mislead, with no GPU and no weights. `strict` fails on warnings.

    With `engine`, the recipe's own vLLM also builds every setting's config. That runs code, so
    someone else's recipe may need `trust`. `runtime` is what runs an image.
    """
    try:
        source = open_source(recipe, assignments(set))
        if engine:
            require_consent(source, trust)
        checked = check(source, Purpose(offline, metadata_only=True))
        findings = checked.findings
        if engine:
            from specctl.runner.engine_check.asking import with_answers

            findings = with_answers(checked, offline, runtime)
    except FindingsError as failure:
        exit_code = 1 if isinstance(failure, InvalidRecipe) else failure.exit_code
        return Validation(ok=False, findings=failure.findings, exit_code=exit_code)
    ok = passes(findings, strict)
    previews = list(previews_of(checked.resolved))
    return Validation(ok=ok, findings=findings, datasets=previews, exit_code=0 if ok else 1)


def write_lock(
    source: Source, output: Path | None, *, update: bool, offline: bool, trust: Trust
) -> tuple[Path, Resolved]:
    if update and source.recipe.pins:
        raise InputError(
            "A lock cannot be updated by itself, because it holds only exact pins.",
            "Run `specctl lock RECIPE --update` on its recipe.",
        )
    require_consent(source, trust)
    resolved = check(source, Purpose(offline), update=update).resolved
    require_resolved(resolved, offline or offline_by_environment())
    require_no_errors(Checked(resolved, source.locate(tidy(resolved.findings))))
    is_own = source.origin is None and not is_builtin(source)
    path = output or (source.lock_path if is_own else Path(source.lock_path.name))
    was_pinned = path.is_file() and b"@sha256:" in path.read_bytes()
    for part in resolved.variants:
        require_pinned(part.engine, was_pinned)
    write_text(path, lock_text(resolved.lock, path.absolute().parent))
    return path, resolved


def look_at(source: Source, offline: bool, trust: Trust) -> Checked:
    """Check a recipe for a plan, leaving unpinned what cannot be resolved."""
    require_consent(source, trust)
    checked = check(source, Purpose(offline))
    if any(found.code == "limit-exceeded" and not found.waived for found in checked.findings):
        require_no_errors(checked)
    return checked
