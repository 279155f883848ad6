"""Checks on the key `vary`."""

from collections.abc import Iterator
from itertools import combinations

from specctl.common.findings import Findings, KeyPath, error, note, warning
from specctl.lock.resolved import Resolved, ResolvedVariant
from specctl.recipe.model import Variant


def one_platform(resolved: Resolved) -> Findings:
    """Variants take turns on the same GPUs."""
    known = [
        (index, part.name, part.engine.platform)
        for index, part in enumerate(resolved.variants)
        if part.engine.platform
    ]
    for index, name, platform in known:
        if platform != known[0][2]:
            message = (
                f"The variant {name} is a {platform} build of vLLM and {known[0][1]} is a "
                f"{known[0][2]} build, but all variants run on the same devices."
            )
            fix = "Make a separate run of each, and compare them with `specctl diff A B`."
            yield error("invalid-value", message, fix, ("vary", index))


def same_gpus(resolved: Resolved) -> Findings:
    for at, variant in _variants(resolved):
        for name in variant.env:
            if name.endswith("_VISIBLE_DEVICES") or name == "GPU_DEVICE_ORDINAL":
                message = (
                    f"The variant {variant.name} sets {name}, but all variants must run on the "
                    "same GPUs."
                )
                fix = "Move it to the top-level `env`, or use --gpus."
                yield error("invalid-value", message, fix, (*at, "env", name))


def without_effect(resolved: Resolved) -> Findings:
    recipe = resolved.source.recipe
    if (recipe.image or recipe.engine) and not (resolved.lock.image or resolved.lock.engine):
        key = "image" if recipe.image else "engine"
        message = f"Every variant has its own engine, so the top-level `{key}` is not measured."
        yield note("no-effect", message, "Remove it, or add a variant with only a `name`.", (key,))
    for at, variant in _variants(resolved):
        for name in variant.env:
            if variant.env[name] is None and name not in recipe.env:
                message = (
                    f"{name} has no value, which removes a variable, but the top-level `env` does "
                    "not set it."
                )
                yield warning("no-effect", message, "Give it a value.", (*at, "env", name))
        for candidate in resolved.lock.candidates:
            for section in ("serve", "env"):
                own, laid = getattr(candidate, section), getattr(variant, section)
                for key in (key for key in laid if own.get(key, laid[key]) != laid[key]):
                    message = (
                        f"The candidate {candidate.name} has its own `{key}`, which overrides the "
                        f"value of {variant.name}."
                    )
                    fix = "Move it from the candidate to the top level."
                    yield warning("no-effect", message, fix, (*at, section, key))


def same_server(resolved: Resolved) -> Findings:
    def servers(part: ResolvedVariant) -> list[object]:
        lock = part.lock
        flags = [(lock.serve_for(c), lock.env_for(c), c.speculative) for c in lock.candidates]
        return [part.engine.digest or part.engine.image_id or lock.image or lock.engine, flags]

    named = [(at, one.name, servers(resolved.under(one.name))) for at, one in _variants(resolved)]
    for (_, first, ours), (at, second, theirs) in combinations(named, 2):
        if ours == theirs:
            message = (
                f"The variants {first} and {second} start identical servers, and both will be "
                "measured."
            )
            fix = "Keep both to measure this machine's noise. Otherwise, change one."
            yield note("same-variant", message, fix, at)


def _variants(resolved: Resolved) -> Iterator[tuple[KeyPath, Variant]]:
    for index, variant in enumerate(resolved.source.recipe.vary or ()):
        yield ("vary", index), variant


CHECKS = (one_platform, same_gpus, without_effect, same_server)
