"""One server to measure: its weights, speculation, flags and engine."""

from pathlib import PurePath
from typing import Any

from pydantic import Field

from specctl.common.files import hash_data
from specctl.common.model import Model
from specctl.methods.catalog import BASELINE
from specctl.methods.flags import gpus_needed
from specctl.methods.schedules import ADAPTIVE_KEY, SCHEDULE_KEY

SERVED_NAME = "model"
# The speculative keys that a run may add to a candidate, and the suffix that its name then gets.
_DERIVING = {SCHEDULE_KEY: "schedule", ADAPTIVE_KEY: "adaptive"}


class Weights(Model):
    name: str  # as the lock has it
    pin: str  # the same wherever a folder is moved

    def folder_name(self, role: str) -> str:
        """The folder in which a server finds these weights.

        It hides their name, from which vLLM would guess a method, and holds their pin, as vLLM's
        compile cache tells models apart by path.
        """
        return f"{role}-{hash_data(self.pin)[:12]}"


class Setting(Model):
    """All that one server is started with."""

    candidate: str
    method: str
    n: int | None = None
    target: Weights
    draft: Weights | None = None
    speculative: dict[str, Any] = {}
    serve: dict[str, Any] = {}
    env: dict[str, str] = {}
    files: dict[str, str] = {}  # a flag that names a local file, and that file's hash
    # An image or executable in place of the lock's own, so that one run can hold several.
    engine: str | None = Field(None, exclude_if=lambda engine: engine is None)
    variant: str | None = Field(None, exclude_if=lambda name: name is None)  # its name in `vary`
    # An earlier variant starts the same server, and this one is to be booted all the same.
    is_twin: bool = Field(False, exclude_if=lambda is_twin: not is_twin)
    # For a server that is already running: its URL, and that of its baseline.
    url: str | None = Field(None, exclude_if=lambda url: url is None)
    baseline_url: str | None = Field(None, exclude_if=lambda url: url is None)

    @property
    def key(self) -> str:
        """Equal for settings that start the same server, whatever things are called."""
        draft = self.draft.pin if self.draft else None
        serve = self.measured_flags
        parts = [self.method, self.n, self.target.pin, draft, self.speculative, serve, self.env]
        twin = self.is_twin and {"variant": self.variant}
        return hash_data([*parts, *filter(None, [self.engine, twin, self.url])])[:12]

    @property
    def measured_flags(self) -> dict[str, Any]:
        """With each file's hash, and without the served name, which only an export uses."""
        flags = {**self.serve, **self.files}
        return {name: value for name, value in flags.items() if name != "served_model_name"}

    @property
    def is_baseline(self) -> bool:
        return self.method == BASELINE

    @property
    def is_scheduled(self) -> bool:
        return SCHEDULE_KEY in self.speculative

    @property
    def is_adaptive(self) -> bool:
        return bool(self.speculative.get(ADAPTIVE_KEY))

    @property
    def varies_n(self) -> bool:
        """Whether N is only an upper bound on the tokens that a step verifies."""
        return self.is_scheduled or self.is_adaptive

    @property
    def lineage(self) -> set[str]:
        """Its key, and those of the settings from which a run may have derived it."""
        return {self.key, *(self.without(key).key for key in _DERIVING if key in self.speculative)}

    @property
    def label(self) -> str:
        label = f"{self.candidate} N={self.n}" if self.n else self.candidate
        return f"{label} under {self.variant}" if self.variant else label

    @property
    def gpus(self) -> int:
        return gpus_needed(self.serve)

    def without_speculation(self) -> "Setting":
        plain: dict[str, Any] = {"method": BASELINE, "n": None, "draft": None, "speculative": {}}
        return self.model_copy(update={**plain, "candidate": "baseline", "url": self.baseline_url})

    def without(self, key: str) -> "Setting":
        speculative = {name: value for name, value in self.speculative.items() if name != key}
        return self.model_copy(update={"speculative": speculative})

    def derive(self, key: str, value: Any) -> "Setting":
        """With a schedule or with adaptive verification, under a name of its own."""
        name, speculative = f"{self.candidate}-{_DERIVING[key]}", {**self.speculative, key: value}
        return self.model_copy(update={"candidate": name, "speculative": speculative})

    def derived_like(self, other: "Setting") -> "list[Setting]":
        """What it becomes with each key that a run may have added to `other`."""
        added = other.speculative
        return [self.derive(key, added[key]) for key in _DERIVING if key in added]

    def without_variant(self) -> "Setting":
        """As a plain lock with its variant's keys would have it."""
        return self.model_copy(update={"variant": None, "engine": None, "is_twin": False})

    def file_name(self, flag: str) -> str:
        return self.files[flag][:12] + PurePath(self.serve[flag]).suffix
