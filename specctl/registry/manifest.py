"""manifest.json: what a published version is, and what was measured with it."""

import json
from pathlib import Path
from typing import Any, Literal

from specctl.common import limits
from specctl.common.files import files_under, hash_data, hash_file
from specctl.common.model import Model
from specctl.recipe.model import Recipe
from specctl.record.results import Fidelity, Result, Run
from specctl.registry.registries import MANIFEST

MANIFEST_VERSION = 2


class Figure(Model):
    kind: Literal["measured", "published elsewhere"]
    speedup: float
    speedup_ci: tuple[float, float] | None = None
    drain: bool = True  # as every figure of format 1 was measured
    method: str | None = None
    n: int | None = None
    dataset: str | None = None
    concurrency: int | None = None
    temperature: float | None = None
    hardware: str | None = None
    fidelity: Fidelity | None = None
    findings: list[str] = []
    run: str | None = None
    run_id: str | None = None
    source: str | None = None

    @property
    def is_headline(self) -> bool:
        """Whether it may stand for its recipe: not if it is invented, or inconclusive."""
        ends = self.speedup_ci
        is_open = self.kind == "measured" and (not ends or ends[0] <= 1 <= ends[1])
        return not is_open and "unfaithful-sampler" not in self.findings


class KnownDraft(Model):
    method: str | None
    draft: str | None  # None for a drafter inside the target


class Summary(Model):
    model: str
    description: str | None
    hardware: str | None
    drafts: list[KnownDraft]
    figures: list[Figure]


class Manifest(Summary):
    version: int = MANIFEST_VERSION
    published: str
    sha256: str = ""


def summarize(recipe: Recipe, run: Run | None = None) -> Summary:
    candidates = recipe.all_candidates()
    methods = {candidate.name or candidate.method: candidate.method for candidate in candidates}
    only = candidates[0].method if len(candidates) == 1 else None
    elsewhere = [
        Figure(
            kind="published elsewhere",
            method=methods.get(expected.candidate, only),
            **expected.model_dump(include=set(Figure.model_fields)),
        )
        for expected in recipe.expect
        if expected.speedup
    ]
    return Summary(
        model=recipe.model.partition("@")[0],
        description=recipe.description,
        hardware=run.machine.hardware if run and run.machine else recipe.hardware,
        drafts=[
            KnownDraft(method=c.method, draft=c.draft and c.draft.partition("@")[0])
            for c in candidates
        ],
        figures=[*(_measured(run) if run else ()), *elsewhere],
    )


def read_manifest(path: Path) -> Manifest:
    if path.stat().st_size > limits.CONFIG_BYTES:
        raise ValueError("it is too large")
    return Manifest.model_validate_json(path.read_bytes())


def content_hash(folder: Path) -> str:
    """Over every file and the manifest's own keys, so that no figure can change unseen.

    The keys are taken as stored, so one that a later specctl adds does not break the hash.
    """
    files = [file for file in files_under(folder) if file != folder / MANIFEST]
    hashes = {file.relative_to(folder).as_posix(): hash_file(file) for file in files}
    stored: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    keys = {key: value for key, value in stored.items() if key not in ("sha256", "published")}
    return hash_data([hashes, keys])


def _measured(run: Run) -> list[Figure]:
    shared = {"speedup", "speedup_ci", "method", "n", "fidelity"}
    shared |= {"dataset", "concurrency", "temperature"}
    return [
        Figure(
            kind="measured",
            drain=result.workload.drain,
            hardware=run.machine.hardware if run.machine else None,
            findings=[found.code for found in result.findings if found.severity != "note"],
            run=run.id,
            run_id=run.run_id,
            **result.model_dump(include=shared),
        )
        for result in run.results
        if result.speedup and result.status == "ok" and not _is_barred(result)
    ]


def _is_barred(result: Result) -> bool:
    """Invented figures are published with their label, which no waiver takes off."""
    return any(found.code != "unfaithful-sampler" for found in result.doubts)
