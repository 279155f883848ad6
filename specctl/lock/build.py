"""Recipe to lock: pin each name, write each default out, and note what could not be pinned."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

from specctl.common import paths
from specctl.common.findings import KeyPath, warning
from specctl.common.unresolved import Offline, Problems, UnpinnedKind, Unresolved
from specctl.datasets.builtin import BUILTINS
from specctl.datasets.stored import stored_prompts
from specctl.experiment.request import Request, hash_requests
from specctl.lock import prompts as datasets
from specctl.lock import running
from specctl.lock.candidates import complete_candidates
from specctl.lock.folders import hash_folder
from specctl.lock.hub import Hub, split_revision, split_subfolder
from specctl.lock.kept import as_sampled, edited
from specctl.lock.load import complete_load, keep_locked_load, sample_size, states_its_prompts
from specctl.lock.metadata import read_folder
from specctl.lock.model import Lock, LockedDataset
from specctl.lock.resolved import (
    MODEL,
    EngineFacts,
    Resolved,
    ResolvedVariant,
    draft_role,
    merge_findings,
)
from specctl.lock.sampling import complete_sampling
from specctl.lock.serving import as_far_as_known, as_locked, gather, pin_variant
from specctl.lock.subfolders import follow_subfolder
from specctl.methods.checkpoint import Checkpoint, takes_images
from specctl.methods.drafts import Draft, read_draft
from specctl.recipe.model import Dataset
from specctl.recipe.pins import Pins, PromptsPin
from specctl.recipe.source import Source

_VALIDATE_TRUSTS_COMMITS_FOR = 24 * 3600


@dataclass(frozen=True)
class Purpose:
    offline: bool = False
    # Enough for `validate`: no weights are hashed, and no dataset is downloaded.
    metadata_only: bool = False
    searching: bool = False  # for `tune`: a missing `n` becomes the method's whole range


Identify = Callable[[Source, Lock | None], EngineFacts]


def build_lock(
    source: Source, identify: Identify, purpose: Purpose, earlier: Lock | None = None
) -> Resolved:
    """Weights and prompts are pinned once, and then each variant's server.

    `earlier` is a lock whose commits and digests are kept for the names that have not changed.
    """
    recipe = source.recipe
    engines: dict[str | None, EngineFacts] = {}  # Variants that name one image get one digest.
    for variant in recipe.variants:
        if variant.own_engine not in engines:
            plain = replace(source, recipe=recipe.with_variant(variant))
            facts = identify(plain, as_locked(earlier, variant))
            engines[variant.own_engine] = as_far_as_known(facts, plain.recipe)
    builder = _Builder(source, purpose, earlier)
    shared = builder.build(engines[recipe.variants[0].own_engine])
    problems = [Problems() for _ in recipe.variants]
    variants = [
        pin_variant(shared, variant, engines[variant.own_engine], earlier, own)
        for variant, own in zip(recipe.variants, problems, strict=True)
    ]
    if recipe.vary:
        gather(shared.lock, variants)
    unpinned = builder.problems.unpinned | _unpinned(variants, problems)
    shared.pins.unpinned = list(unpinned)
    shared.pins.unpinned_kinds = {what: kind for what, kind in unpinned.items() if kind}
    return Resolved(
        source,
        shared.lock,
        shared.target,
        shared.drafts,
        shared.prompts,
        files={spelling: file for one in variants for spelling, file in one.files.items()},
        variants=tuple(variants),
        findings=(
            *builder.problems.findings,
            *merge_findings(recipe, [own.findings for own in problems]),
        ),
        obstacles=tuple(one for own in (builder.problems, *problems) for one in own.obstacles),
        formats=builder.formats,
    )


def _unpinned(
    variants: list[ResolvedVariant], problems: list[Problems]
) -> dict[str, UnpinnedKind | None]:
    unpinned = {}
    for one, own in zip(variants, problems, strict=True):
        for what, kind in own.unpinned.items():
            is_shared = all(what in other.unpinned for other in problems)
            unpinned[what if is_shared else f"{what} under {one.name}"] = kind
    return unpinned


class _Builder:
    """Pins what all variants share."""

    def __init__(self, source: Source, purpose: Purpose, earlier: Lock | None) -> None:
        recipe = source.recipe
        self.given = recipe.pins or Pins()  # when the recipe is itself a lock
        self.known = recipe.pins or (earlier and earlier.pins) or Pins()
        self.source, self.folder = source, source.folder
        self.earlier, self.purpose = earlier, purpose
        self.hub = Hub(
            purpose.offline, _VALIDATE_TRUSTS_COMMITS_FOR if purpose.metadata_only else 0
        )
        # With `vary`, what was derived is held by each variant, and not by the top-level keys.
        self.lock = Lock.of(recipe.without_derived() if recipe.vary else recipe)
        self.lock.pins = self.pins = Pins(isolates_conversations=self.known.isolates_conversations)
        self.problems = Problems([*source.findings])
        self.prompts: dict[str, list[Request]] = {}
        self.formats: dict[str, dict[str, int]] = {}

    def build(self, engine: EngineFacts) -> ResolvedVariant:
        """The lock without any variant. `engine` decides the default values of N."""
        lock, findings = self.lock, self.problems.findings
        shared = self._running(engine) if lock.servers else self._weights(engine)
        findings += keep_locked_load(lock, self.known.kept_load)
        findings += complete_load(lock, engine.platform)
        findings += complete_sampling(shared, self.known)
        if lock.servers:
            findings += running.assumed_sampling(shared)
        self._datasets(takes_images(shared.target, lock.serve))
        return shared

    def _running(self, engine: EngineFacts) -> ResolvedVariant:
        """`model` may be any name that a server goes by, so the hub need not know it."""
        lock, target = self.lock, None
        if running.is_hub_id(lock.model):
            name, revision = split_revision(lock.model)
            with suppress(Unresolved):
                target = self.hub.checkpoint(name, self.hub.commit(name, revision, "model"))
        running.complete_blocks(lock, self.given)
        return ResolvedVariant(self.source, lock, target, {}, self.prompts, {}, engine)

    def _weights(self, engine: EngineFacts) -> ResolvedVariant:
        lock, findings, drafts = self.lock, self.problems.findings, dict[str, Draft]()
        lock.model, target = self._checkpoint(lock.model, ("model",))
        for index, candidate in enumerate(lock.candidates):
            at = follow_subfolder(lock, target, candidate, ("candidates", index), findings)
            if candidate.draft:
                candidate.draft, checkpoint = self._checkpoint(candidate.draft, at, is_draft=True)
                if checkpoint:
                    drafts[candidate.draft] = read_draft(checkpoint)
        shared = ResolvedVariant(self.source, lock, target, drafts, self.prompts, {}, engine)
        complete_candidates(shared, self.purpose.searching, findings)
        if not self.purpose.metadata_only:
            self._folders()
        return shared

    def _checkpoint(
        self, reference: str, at: KeyPath, is_draft: bool = False
    ) -> tuple[str, Checkpoint | None]:
        if paths.is_local(reference):
            folder = paths.absolute(reference, self.folder)
            with self.problems.pinning(reference, at):
                return str(folder), read_folder(folder)
            return str(folder), None
        name, _ = split_revision(reference)
        repository = split_subfolder(name)[0] if is_draft else name
        with self.problems.pinning(reference, at):
            with self._naming_folder(reference):
                commit = self._commit(repository + reference.removeprefix(name), self.hub)
            with self.problems.pinning(None, at):
                return f"{name}@{commit}", self.hub.checkpoint(name, commit)
            return f"{name}@{commit}", None
        return reference, None

    @contextmanager
    def _naming_folder(self, reference: str) -> Iterator[None]:
        try:
            yield
        except Unresolved as failure:
            if os.path.isdir(self.folder / reference):  # noqa: PTH112
                failure.fix = f"To name the folder beside the recipe, write `./{reference}`."
            raise

    def _commit(self, reference: str, hub: Hub, kind: str = "model") -> str:
        key = reference if kind == "model" else f"{kind}s/{reference}"
        kept = self.earlier.pins.revisions if self.earlier else {}
        commit = kept.get(key) or hub.commit(*split_revision(reference), kind)
        for name, known in ((key, commit), *self.given.revisions.items()):
            if known == commit and split_revision(name)[1] != commit:
                self.pins.revisions[name] = commit
        return commit

    def _folders(self) -> None:
        roles = {draft_role(candidate): candidate.draft for candidate in self.lock.candidates}
        for role, reference in {MODEL: self.lock.model, **roles}.items():
            if reference and paths.is_local(reference) and Path(reference).is_dir():
                self.pins.folders[role] = hash_folder(Path(reference))

    def _datasets(self, has_vision: bool) -> None:
        load = self.lock.load
        asked = load.prompts
        size = sample_size(self.lock)
        taken: set[str] = set()
        for index, entry in enumerate(self.lock.dataset):
            sampled = self._sample(datasets.describe(entry, self.folder), size, index, has_vision)
            name = stem = datasets.default_name(sampled.dataset)
            while name in taken:
                name = f"{stem}-{len(taken) + 1}" if name == stem else f"{name}+"
            taken.add(name)
            self.lock.dataset[index] = LockedDataset(**sampled.dataset.to_json() | {"name": name})
            self.problems.findings += sampled.findings
            self.formats[name] = sampled.formats
            if sampled.prompts is not None:
                self._pin_prompts(sampled.prompts, sampled.is_stored, asked, index)
        counts = [pin.count for pin in self.pins.prompts.values()]
        if states_its_prompts(self.lock):
            load.prompts = asked or (max(counts) if len(counts) == len(taken) else size)

    def _sample(
        self, dataset: Dataset, size: int, index: int, has_vision: bool
    ) -> datasets.Sampled:
        seed, at = self.lock.load.seed, ("dataset", index)
        stored = self._stored_prompts(dataset, size)
        if stored and (same := as_sampled(dataset, stored, self.known, self.folder, self.earlier)):
            return datasets.Sampled(same, stored, is_stored=True)
        hub = replace(self.hub, offline=True) if self.purpose.metadata_only else self.hub
        may_be_fewer = not states_its_prompts(self.lock)
        with self.problems.pinning(
            f"the prompts of {datasets.default_name(dataset)}", at, "prompts"
        ):
            if stored and not _is_at_hand(dataset):
                raise edited(dataset)
            try:
                if file := datasets.hub_file(dataset.source):
                    dataset.source = file.at(self._commit(file.reference, hub, "dataset"))
                return datasets.sample_dataset(
                    dataset, size, seed, hub, at, may_be_fewer, has_vision
                )
            except Offline as failure:
                if not self.purpose.metadata_only:
                    raise
                # A built-in dataset is known by its hash, so only a hub file is worth a note.
                if dataset.source not in BUILTINS:
                    failure.fix = "Run `specctl plan RECIPE` to download and check it."
                    raise
        return datasets.Sampled(dataset)

    def _stored_prompts(self, dataset: Dataset, size: int) -> list[Request] | None:
        """A run folder or a published recipe carries its prompts in place of the dataset."""
        pin = self.known.prompts.get(datasets.default_name(dataset))
        if not pin or (pin.seed, pin.read_with or {}) != (self.lock.load.seed, dataset.read_with):
            return None
        locked = max((pin.count for pin in self.given.prompts.values()), default=0)
        is_as_locked = size == locked or (locked and not states_its_prompts(self.lock))
        if not is_as_locked and _is_at_hand(dataset):
            return None
        stored = stored_prompts(self.folder, pin.sha256)
        return stored and stored[:size]  # A smaller sample is the start of a larger one.

    def _pin_prompts(
        self, prompts: list[Request], is_stored: bool, asked: int | None, index: int
    ) -> None:
        dataset = self.lock.dataset[index]
        name, at = dataset.name, ("dataset", index)
        self.prompts[name] = prompts
        pin = PromptsPin(
            sha256=hash_requests(prompts),
            count=len(prompts),
            seed=self.lock.load.seed,
            read_with=dataset.read_with or None,
        )
        if dataset.replay is None and any(prompt.sampling for prompt in prompts):
            own = [prompt.sampling.get("temperature") for prompt in prompts]
            pin.has_sampling, pin.temperature = True, None if None in own else mode(own)
        self.pins.prompts[name] = pin
        before = self.known.prompts.get(name)
        if before and before.by_earlier_reader and is_stored:
            pin.by_earlier_reader = True
        elif before and before.by_earlier_reader and self._is_read_anew(dataset, before, pin):
            message = (
                f"`{name}` now gives different prompts than when an earlier specctl locked it. "
                "Rows are now sent whole, with their tools, images and later turns, or left out."
            )
            fix = "Run `specctl lock RECIPE`, and do not compare new results with the old ones."
            self.problems.findings.append(warning("migrated", message, fix, at))
        given = self.given.prompts.get(name)
        if asked and pin.count < asked and (not given or given.sha256 != pin.sha256):
            message = f"`{name}` has {pin.count} prompts, but `load.prompts` asks for {asked}."
            fix = f"All {pin.count} are used. Add rows, or lower load.prompts."
            self.problems.findings.append(warning("too-few-rows", message, fix, at))

    def _is_read_anew(self, dataset: Dataset, before: PromptsPin, now: PromptsPin) -> bool:
        """Whether the prompts have changed although the file, the seed and the count have not."""
        locked = self.earlier or self.source.recipe
        is_same_file = any(one.sha256 == dataset.sha256 for one in locked.dataset)
        is_same_draw = (before.seed, before.count) == (now.seed, now.count)
        return is_same_file and is_same_draw and before.sha256 != now.sha256


def _is_at_hand(dataset: Dataset) -> bool:
    return dataset.source in BUILTINS or "://" in dataset.source or Path(dataset.source).is_file()
