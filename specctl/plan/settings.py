"""What is measured: settings of a server, and the workloads that they all get."""

from pathlib import PurePath
from typing import Any

from specctl.common.files import hash_data
from specctl.common.model import Model
from specctl.lock.resolved import MODEL, draft_role
from specctl.methods.catalog import BASELINE
from specctl.recipe.flags import gpus_needed, local_files
from specctl.recipe.model import Candidate, Pins, Recipe

SCHEDULE_KEY = "num_speculative_tokens_per_batch_size"


class Weights(Model):
    name: str  # as the lock has it
    pin: str  # the same wherever a folder is moved

    def folder_name(self, role: str) -> str:
        """Neutral, since vLLM guesses the method from a draft's path. It holds the pin, since
        vLLM's compile cache tells models apart by their path."""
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

    @property
    def key(self) -> str:
        """Equal for settings that start the same server, whatever things are called."""
        draft = self.draft.pin if self.draft else None
        serve = {**self.serve, **self.files}
        parts = [self.method, self.n, self.target.pin, draft, self.speculative, serve, self.env]
        return hash_data(parts)[:12]

    @property
    def is_baseline(self) -> bool:
        return self.method == BASELINE

    @property
    def is_scheduled(self) -> bool:
        return SCHEDULE_KEY in self.speculative

    @property
    def label(self) -> str:
        return self.candidate if self.is_baseline else f"{self.candidate} N={self.n}"

    @property
    def gpus(self) -> int:
        return gpus_needed(self.serve)

    def without_speculation(self) -> "Setting":
        plain: dict[str, Any] = {"method": BASELINE, "n": None, "draft": None, "speculative": {}}
        return self.model_copy(update={**plain, "candidate": "baseline"})

    def file_name(self, flag: str) -> str:
        return self.files[flag][:12] + PurePath(self.serve[flag]).suffix


class Workload(Model):
    """All that decides the requests of a trial."""

    dataset: str
    prompts: int
    prompts_sha256: str | None
    concurrency: int
    temperature: float
    max_tokens: int
    top_p: float
    seed: int
    ignore_eos: bool
    chat_template_kwargs: dict[str, Any]
    warmup: int
    repeats: int

    @property
    def key(self) -> str:
        return hash_data(self.to_json())[:12]

    @property
    def label(self) -> str:
        return workload_label(self.dataset, self.concurrency, self.temperature)


def workload_label(dataset: str, concurrency: int, temperature: float) -> str:
    warm = f", temperature {temperature:g}" if temperature else ""
    return f"{dataset}, concurrency {concurrency}{warm}"


def setting_for(lock: Recipe, candidate: Candidate, n: int | None) -> Setting:
    pins, serve = lock.pins or Pins(), lock.serve_for(candidate)

    def weights(name: str, role: str) -> Weights:
        return Weights(name=name, pin=pins.folders.get(role, name))

    return Setting(
        candidate=str(candidate.name),
        method=candidate.method or "unknown",
        n=n,
        target=weights(lock.model, MODEL),
        draft=weights(candidate.draft, draft_role(candidate)) if candidate.draft and n else None,
        speculative=candidate.speculative if n else {},
        serve=serve,
        env=lock.env_for(candidate),
        files={flag: pins.files.get(file, "unpinned") for flag, file in local_files(serve).items()},
    )


def settings_of(lock: Recipe) -> list[Setting]:
    """Each candidate at each N. Candidates that are the same in all but name count once."""
    settings: dict[str, Setting] = {}
    for candidate in lock.all_candidates():
        for n in candidate.n if candidate.n and candidate.method != BASELINE else [None]:
            setting = setting_for(lock, candidate, n)
            settings.setdefault(setting.key, setting)
    return list(settings.values())


def baselines_of(settings: list[Setting]) -> dict[str, Setting]:
    """The baselines that these settings need, by key, each with a name of its own."""
    baselines = {setting.key: setting for setting in settings if setting.is_baseline}
    for setting in settings:
        plain = setting.without_speculation()
        if any(other.candidate == plain.candidate for other in baselines.values()):
            plain.candidate = f"baseline of {setting.candidate}"
        baselines.setdefault(plain.key, plain)
    return baselines


def workloads_of(lock: Recipe) -> list[Workload]:
    load, pins = lock.load, (lock.pins or Pins()).prompts
    shared = load.model_dump(exclude={"prompts", "concurrency", "temperature", "rounds"})
    return [
        Workload(
            dataset=name,
            prompts=pins[name].count if name in pins else load.prompts or 0,
            prompts_sha256=pins[name].sha256 if name in pins else None,
            concurrency=concurrency,
            temperature=temperature,
            **shared,
        )
        for name in (str(dataset.name) for dataset in lock.dataset)
        for temperature in load.temperature
        for concurrency in load.concurrency
    ]
