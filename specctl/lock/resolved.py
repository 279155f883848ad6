"""A lock, with all that was learned while making it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from specctl.common.findings import Finding, KeyPath
from specctl.common.unresolved import Unreachable
from specctl.experiment.request import Request
from specctl.lock.model import Lock
from specctl.methods.catalog import BASELINE, METHODS
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.drafts import Draft
from specctl.methods.hardware import Card, Platform, card_named
from specctl.methods.options import Options, known_options
from specctl.methods.server import Server
from specctl.methods.versions import JIT_MONITOR, release
from specctl.recipe.model import Candidate, Recipe, Variant
from specctl.recipe.pins import Pins
from specctl.recipe.source import Source

MODEL = "model"


def draft_role(candidate: Candidate) -> str:
    """Its key under `pins.folders`."""
    return f"draft of {candidate.name}"


@dataclass(frozen=True)
class EngineFacts:
    """What the lock is told about the image or the installed vLLM."""

    version: str | None = None
    platform: Platform | None = None
    digest: str | None = None
    image_id: str | None = None
    packages: dict[str, str] | None = None  # versions beside an installed vLLM, such as torch's
    options: Options | None = None  # its own list of flags, where one is at hand
    is_cpu_build: bool = False  # specctl's own, which has no Triton and no compiler
    gpu: Card | None = None  # the first of this machine's GPUs
    findings: tuple[Finding, ...] = ()

    @property
    def can_log_compiles(self) -> bool:
        """Whether it runs on a GPU, and surely takes --jit-monitor-verbose."""
        version = release(self.version)
        options = self.options or (known_options(version) if version in JIT_MONITOR else None)
        is_taken = options is not None and "jit_monitor_verbose" in options.serve
        return is_taken and self.platform in ("rocm", "cuda")


@dataclass(frozen=True)
class _Inputs:
    source: Source
    lock: Lock
    target: Checkpoint | None
    drafts: dict[str, Draft]  # by the lock's name for the draft
    prompts: dict[str, list[Request]]  # by dataset name
    files: dict[str, Path]  # by their spelling under `serve`

    @property
    def pins(self) -> Pins:
        return self.lock.pins

    @property
    def sent(self) -> dict[str, list[Request]]:
        """The prompts, with only those of their own sampling values that are used."""

        def used(request: Request, beaten: list[str]) -> Request:
            own = {key: value for key, value in request.sampling.items() if key not in beaten}
            return replace(request, sampling=own) if request.sampling else request

        beaten = {dataset.name: self.lock.beats_rows(dataset) for dataset in self.lock.dataset}
        return {
            name: [used(one, beaten[name]) for one in rows] for name, rows in self.prompts.items()
        }

    def sent_by_dataset(self) -> Iterator[tuple[KeyPath, str, list[Request]]]:
        """The place in the recipe, the name and the prompts of each dataset that was read."""
        sent = self.sent
        for index, dataset in enumerate(self.lock.dataset):
            if sent.get(dataset.name):
                yield ("dataset", index), dataset.name, sent[dataset.name]

    def draft_of(self, candidate: Candidate) -> Draft | None:
        return self.drafts.get(candidate.draft or "")


@dataclass(frozen=True)
class ResolvedVariant(_Inputs):
    """One variant with its engine. Its `source` and `lock` have no `vary`."""

    engine: EngineFacts
    name: str | None = None  # None where the recipe has no `vary`
    has_own_engine: bool = False
    image_was_locked: bool = False

    @property
    def own_engine(self) -> str | None:
        return (self.lock.image or self.lock.engine) if self.has_own_engine else None

    @property
    def version(self) -> Version | None:
        return release(self.engine.version)

    @property
    def card(self) -> Card | None:
        """The GPU that the recipe is meant for, or else this machine's."""
        if self.lock.hardware:
            return card_named(self.lock.hardware)
        gpu = self.engine.gpu
        return gpu if gpu and self.engine.platform in (None, gpu.platform) else None


def server_of(resolved: ResolvedVariant, candidate: Candidate) -> Server:
    """The server that vLLM would make of a candidate."""
    method, draft = METHODS[candidate.method or BASELINE], resolved.draft_of(candidate)
    drafts_for_itself = method.draft == "optional" and not candidate.draft
    return Server(
        platform=resolved.engine.platform,
        card=resolved.card,
        version=resolved.version,
        target=resolved.target,
        method=method,
        draft=draft,
        drafter=draft.checkpoint if draft else resolved.target if drafts_for_itself else None,
        serve=resolved.lock.serve_for(candidate),
        speculative=candidate.speculative,
        env=resolved.lock.env_for(candidate),
    )


@dataclass(frozen=True)
class Resolved(_Inputs):
    variants: tuple[ResolvedVariant, ...]  # at least one
    findings: tuple[Finding, ...]  # those that came up while it was locked
    obstacles: tuple[Unreachable, ...]
    formats: dict[str, dict[str, int]]  # by dataset, the rows that were read in each format

    def under(self, name: str | None) -> ResolvedVariant:
        return next(variant for variant in self.variants if variant.name == name)

    def of_each_variant(
        self, check: Callable[[ResolvedVariant], Iterable[Finding]]
    ) -> Iterator[Finding]:
        return merge_findings(self.source.recipe, [list(check(one)) for one in self.variants])


def merge_findings(recipe: Recipe, by_variant: list[list[Finding]]) -> Iterator[Finding]:
    """A finding names its variant, unless it holds for all of them."""
    for index, variant in enumerate(recipe.variants):
        for found in by_variant[index]:
            key = _key_in_variant(recipe, variant, found.at)
            if key is not None or not all(found in others for others in by_variant):
                at = ("vary", index, *(key or ()))
                message = f"Under {variant.name}: {found.message}"
                named = {"message": message, "without_variant": found.message, "at": at}
                yield found.model_copy(update=named)
            else:
                yield found


def _key_in_variant(recipe: Recipe, variant: Variant, at: KeyPath) -> KeyPath | None:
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
