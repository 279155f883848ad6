"""A lock, with all that was learned while making it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from specctl.common.findings import Finding, KeyPath
from specctl.common.unresolved import Unreachable, Unresolved
from specctl.experiment.request import Request
from specctl.lock.model import Lock
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.drafts import Draft, NRule, n_rule
from specctl.methods.hardware import Platform
from specctl.methods.options import Options
from specctl.methods.versions import release
from specctl.recipe.model import Candidate, Pins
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
    options: Options | None = None  # its own list of flags, where one is at hand
    is_cpu_build: bool = False  # specctl's own, which has no Triton and no compiler
    findings: tuple[Finding, ...] = ()


@dataclass
class Resolved:
    source: Source
    lock: Lock
    engine: EngineFacts
    target: Checkpoint | None = None
    drafts: dict[str, Draft] = field(default_factory=dict)  # by the lock's name for the draft
    prompts: dict[str, list[Request]] = field(default_factory=dict)  # by dataset name
    files: dict[str, Path] = field(default_factory=dict)  # by their spelling under `serve`
    findings: list[Finding] = field(default_factory=list)
    obstacles: list[Unreachable] = field(default_factory=list)
    image_was_locked: bool = False
    variants: dict[str, "Resolved"] = field(default_factory=dict)  # each as a plain lock, by name

    @property
    def parts(self) -> list["Resolved"]:
        """Plain locks, each with one engine: one for each variant, or else this one."""
        return [*self.variants.values()] or [self]

    def under(self, variant: str | None) -> "Resolved":
        return self.variants[variant] if variant else self

    @property
    def pins(self) -> Pins:
        return self.lock.pins

    @property
    def version(self) -> Version | None:
        return release(self.engine.version)

    @contextmanager
    def pinning(self, what: str | None, at: KeyPath) -> Iterator[None]:
        """Turns a failure to pin `what` into a finding."""
        try:
            yield
        except Unresolved as failure:
            self.findings.append(failure.finding(at))
            if what:
                self.pins.unpinned.append(what)
            if isinstance(failure, Unreachable):
                self.obstacles.append(failure)

    def draft_of(self, candidate: Candidate) -> Draft | None:
        return self.drafts.get(candidate.draft or "")

    def n_rule_of(self, candidate: Candidate) -> NRule:
        draft = self.draft_of(candidate)
        drafter = draft.checkpoint if draft else None if candidate.draft else self.target
        return n_rule(candidate.method, drafter, self.version)
