"""Checks on the recipe as a whole."""

from specctl.common.codes import CODES
from specctl.common.errors import suggest
from specctl.common.findings import Findings, note, warning
from specctl.common.progress import count
from specctl.lock.image_file import image_file
from specctl.lock.resolved import ResolvedVariant
from specctl.methods.hardware import CARDS, card_named
from specctl.methods.options import releases_read, was_read

# The checks that say nothing about a release that the tables lack.
NEED_THE_TABLES = ("beyond-graphs", "unknown-variable")


def engine(resolved: ResolvedVariant) -> Findings:
    image = resolved.source.recipe.image
    is_file = image_file(image, resolved.source.folder)
    if image and "@" not in image and not (resolved.image_was_locked or is_file):
        tag = image.rpartition("/")[2].partition(":")[2] or "latest"
        if "latest" in tag or "nightly" in tag:
            message = f"The image tag `{tag}` changes often, so this run may not be reproducible."
            fix = "Use a release tag, or run `specctl lock RECIPE` to pin its digest."
            yield warning("floating-image", message, fix, ("image",))
    if not was_read(resolved.version):
        fix = "Run `specctl validate --engine RECIPE` to ask this vLLM itself."
        at = ("image" if image else "engine",)
        yield note("version-unknown", _what_is_unchecked(resolved), fix, at)


def _what_is_unchecked(resolved: ResolvedVariant) -> str:
    which = f"vLLM {resolved.engine.version}" if resolved.engine.version else "This vLLM"
    oldest, *_, newest = releases_read()
    off = " and ".join(f"`{code}`" for code in NEED_THE_TABLES)
    if resolved.version is None:
        off += ", and those for the faults of particular releases,"
    return (
        f"{which} is not in specctl's tables, which cover {oldest} to {newest}. The checks {off} "
        "are off, and a setting that other releases refuse gets a warning instead of an error."
    )


def hardware(resolved: ResolvedVariant) -> Findings:
    named, at = resolved.lock.hardware, ("hardware",)
    if not named or named.lower() == "cpu":
        return
    card, platform, gpu = card_named(named), resolved.engine.platform, resolved.engine.gpu
    if card is None:
        message = f"specctl does not know the GPU `{named}`, so memory use was not estimated."
        yield note("unchecked", message, suggest(named.upper(), CARDS), at)
    elif platform and platform != card.platform:
        message = (
            f"{card.name} needs a {card.platform} build of vLLM, but the recipe uses a {platform} "
            "build."
        )
        yield warning("hardware-differs", message, "Change `hardware` or the engine.", at)
    elif gpu and gpu.label != card.label:
        has = f"a {gpu.label}" if gpu.is_partition else gpu.label
        message = (
            f"The recipe is meant for {card.label}, but this machine has {has}, so the results "
            "will differ."
        )
        yield warning("hardware-differs", message, "Change `hardware`, or run on that GPU.", at)


def enough_prompts(resolved: ResolvedVariant) -> Findings:
    concurrency = resolved.lock.load.most_concurrent
    for name, prompts in resolved.prompts.items():
        if len(prompts) < concurrency and not resolved.lock.load.curve:
            has = count(len(prompts), "prompt")
            message = f"`{name}` has only {has}, which is too few for concurrency {concurrency}."
            fix = "Use more prompts. About four times the concurrency keeps the server loaded."
            yield warning("concurrency-capped", message, fix, ("load", "concurrency"))


def empty_flags(resolved: ResolvedVariant) -> Findings:
    for flag in (flag for flag, value in resolved.lock.serve.items() if value is None):
        fix = f"Write `{flag}: true` to turn it on, give it a value, or remove it."
        yield warning(
            "empty-flag", f"`{flag}` has no value, so it is left out.", fix, ("serve", flag)
        )


def references(resolved: ResolvedVariant) -> Findings:
    lock = resolved.lock
    for index, code in enumerate(lock.waive):
        if code not in CODES:
            message = f"`waive` names `{code}`, which is not a finding code."
            yield warning("unknown-name", message, suggest(code, CODES), ("waive", index))
    names = {candidate.name for candidate in lock.candidates}
    for index, expected in enumerate(lock.expect):
        if expected.candidate and expected.candidate not in names:
            message = f"`expect` names `{expected.candidate}`, which is not one of the candidates."
            fix = suggest(expected.candidate, names)
            yield warning("unknown-name", message, fix, ("expect", index, "candidate"))


def idle_keys(resolved: ResolvedVariant) -> Findings:
    load, cost = resolved.source.recipe.load, resolved.lock.cost
    if cost and cost.requests_per_s and not resolved.lock.load.finds_capacity:
        message = (
            "The number of GPUs for this traffic cannot be calculated, because the recipe does "
            "not measure capacity."
        )
        fix = "Add an `slo`, and add `max` to `load.rate`. Or remove `requests_per_s`."
        yield warning("no-effect", message, fix, ("cost", "requests_per_s"))
    has_no_use = {
        "drain": load.drain,
        "repeats": load.repeats and load.finds_capacity and len(load.rates) == 1,
    }
    for key in (key for key, is_idle in has_no_use.items() if is_idle and not load.concurrency):
        message = f"`load.{key}` has no effect with this `load.rate`."
        yield note("no-effect", message, "Remove it.", ("load", key))


CHECKS = (engine, hardware, enough_prompts, empty_flags, references, idle_keys)
FOR_RUNNING_SERVERS = (enough_prompts, references, idle_keys)
