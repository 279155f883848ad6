"""A recipe with `vary` as one plain recipe for each variant, which all other code understands."""

from typing import Any, TypeVar

from specctl.common.findings import KeyPath
from specctl.recipe.model import Derived, Recipe, Variant, VariantPins

R = TypeVar("R", bound=Recipe)


def each_variant(recipe: R) -> list[R]:
    """Without `vary`, the recipe itself."""
    return [under(recipe, variant) for variant in recipe.vary or ()] or [recipe]


def variant_named(recipe: R, name: str | None) -> R:
    """The recipe under that variant, or itself if it has no such variant."""
    return next((under(recipe, one) for one in recipe.vary or () if one.name == name), recipe)


def under(recipe: R, variant: Variant) -> R:
    """A copy with the variant laid over its top-level keys, and in a lock over its pins."""
    plain = without_derived(recipe.model_copy(update={"vary": None}))
    for section, laid in ((plain.serve, variant.serve), (plain.env, variant.env)):
        taken_away = {key for key in section if laid.get(key, True) is None}
        section.update(laid)  # type: ignore[arg-type]
        for key in taken_away:
            del section[key]
    plain.env = {name: value for name, value in plain.env.items() if value is not None}
    if variant.own_engine:
        plain.image, plain.engine = variant.image, variant.engine
    if plain.pins:
        pins = variant.pins or _unlocked(variant, plain.pins.derived)
        sections = sections_of(plain)
        # One that has no place here is dropped, as consent has not seen it.
        placed = [derived for derived in pins.derived if derived.section in sections]
        own = dict(pins) if variant.own_engine else {}
        plain.pins = plain.pins.model_copy(update={**own, "derived": placed})
        for derived in placed:
            if sections[derived.section].get(derived.name) is None:
                sections[derived.section][derived.name] = derived.value
    return plain


def without_derived(recipe: R) -> R:
    """A copy of a lock with only the flags and variables that its recipe had."""
    written = recipe.model_copy(deep=True)
    sections = sections_of(written)
    for derived in written.pins.derived if written.pins else ():
        if sections.get(derived.section, {}).get(derived.name, ...) == derived.value:
            del sections[derived.section][derived.name]
    return written


def sections_of(recipe: Recipe) -> dict[str, dict[str, Any]]:
    """Where a lock puts what it derives, by the start of `Derived.key`."""
    sections: dict[str, dict[str, Any]] = {"serve": recipe.serve}
    for candidate in recipe.candidates or ():
        for name in ("serve", "env", "speculative"):
            sections[f"{candidate.name}.{name}"] = getattr(candidate, name)
    return sections


def key_in_variant(recipe: Recipe, variant: Variant, at: KeyPath) -> KeyPath | None:
    """Where the variant states what a plain recipe would have at `at`. None if it does not."""
    if at in (("image",), ("engine",)):
        return at if variant.own_engine else None
    candidate = None
    if at[:1] == ("candidates",) and len(at) > 2:
        candidate, at = recipe.all_candidates()[int(at[1])], at[2:]
    if len(at) < 2 or at[0] not in ("serve", "env"):
        return None
    is_candidates = candidate and at[1] in getattr(candidate, str(at[0]))
    return at if at[1] in getattr(variant, str(at[0])) and not is_candidates else None


def _unlocked(variant: Variant, derived: list[Derived]) -> VariantPins:
    """For a variant added to a lock. What that lock derived holds for its own engine only."""
    stated = {*variant.serve, *variant.env}
    kept = [one for one in derived if one.name not in stated and not variant.own_engine]
    return VariantPins(derived=kept)
