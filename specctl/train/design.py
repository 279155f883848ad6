"""What is to be trained: the recipe's choices, completed from the target's config."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from specctl.common.errors import InputError
from specctl.experiment.request import hash_requests
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.lock.model import Lock, LockedCandidate
from specctl.lock.resolved import Resolved, ResolvedVariant
from specctl.methods.flags import whole_number
from specctl.planning.settings import setting_for
from specctl.planning.workloads import workloads_of
from specctl.recipe.model import Recipe
from specctl.recipe.train import Train
from specctl.train import stages
from specctl.train.stages import Stage

SPECULATORS_VERSION = "0.9.0"  # as in containers/train/requirements.txt
METHODS = ("eagle3", "dflash", "dspark")

_DRAFT_VOCABULARY = 32_000
_DATASET_KEYS = {"name", "column", "template", "sha256"}
_SAMPLING = {"max_tokens", "temperature", "top_p", "seed", "ignore_eos", "chat_template_kwargs"}


def require_trainable(recipe: Recipe) -> None:
    candidate, *others = recipe.all_candidates()
    if recipe.train is None:
        raise InputError("The recipe has no `train` section.", "Add one. `train: {}` is enough.")
    if isinstance(recipe.load.chat_template_kwargs, list):
        fix = "Give load.chat_template_kwargs as one mapping."
        raise InputError("A draft is trained on answers under one set of template arguments.", fix)
    if others:
        raise InputError("A training recipe trains one draft.", "Keep one of the `candidates`.")
    if candidate.draft:
        raise InputError("A training recipe makes its own draft.", "Remove `draft`.")
    if candidate.method not in METHODS:
        method = (
            f"The method `{candidate.method}`" if candidate.method else "A recipe without `method`"
        )
        raise InputError(
            f"{method} cannot be trained.", f"Set `method` to one of {', '.join(METHODS)}."
        )


@dataclass
class Design:
    resolved: Resolved
    root: Path  # holds a folder for each stage

    @property
    def variant(self) -> ResolvedVariant:
        """A training recipe has no `vary`."""
        return self.resolved.under(None)

    @property
    def lock(self) -> Lock:
        return self.resolved.lock

    @property
    def train(self) -> Train:
        return self.lock.train or Train()

    @property
    def candidate(self) -> LockedCandidate:
        return self.lock.candidates[0]

    @property
    def id(self) -> str:
        """Names the training, on every machine."""
        return self.stages[stages.TRAIN].key

    @property
    def recipe_file(self) -> Path:
        return self.stages[stages.PACKAGE].folder / "recipe.yaml"

    @cached_property
    def plain(self) -> Setting:
        """The target as serving will run it, less speculation."""
        return setting_for(self.lock, self.candidate, None).without_speculation()

    @property
    def workloads(self) -> list[Workload]:
        """One for each temperature."""
        return list({w.temperature: w for w in workloads_of(self.lock)}.values())

    @property
    def extractor(self) -> str:
        on_cpu = self.variant.engine.platform == "cpu"
        return self.train.extractor or ("transformers" if on_cpu else "vllm")

    @property
    def stored_share(self) -> float:
        return {"offline": 1.0, "online": 0.0}.get(self.train.hidden_states, self.train.stored)

    @property
    def extracts_while_training(self) -> bool:
        return self.stored_share < 1 and self.train.epochs > 0

    @cached_property
    def layers(self) -> list[int | str]:
        """Those that the draft reads, then the last, whose output it learns to predict."""
        depth = self.resolved.target.layers if self.resolved.target else None
        asked = sorted(set(self.train.layers or ()))
        if self.resolved.target is None:  # only in a dry run, offline
            return [*asked, "LAYERS"] if asked else [2, "LAYERS/2", "LAYERS-3", "LAYERS"]
        if depth is None:
            raise InputError("The target's config has no `num_hidden_layers`.", "Check `model`.")
        usual = [2, depth // 2, depth - 3] if depth > 6 else [depth // 4, depth // 2, depth - 1]
        chosen = asked or sorted(set(usual))
        if chosen[-1] >= depth:
            message = f"train.layers names layer {chosen[-1]}, but the target has {depth} layers."
            raise InputError(message, f"Choose from 0 to {depth - 1}.")
        return [*chosen, depth]

    @property
    def longest(self) -> int:
        """Tokens kept of a conversation. vLLM needs room for one more to extract its states."""
        target = self.resolved.target
        context = whole_number(self.plain.serve, "max_model_len") or (target and target.context)
        return min(self.train.max_length, context - 1) if context else self.train.max_length

    @property
    def bytes_per_token(self) -> int | None:
        target = self.resolved.target
        is_wide = self.extractor == "vllm" and self.plain.serve.get("dtype") in ("float32", "float")
        width = target.hidden_size if target else None
        return width and width * len(self.layers) * (4 if is_wide else 2)

    @cached_property
    def trainer_flags(self) -> dict[str, Any]:
        """Those that decide the result. The trainer takes the draft's sizes from the target."""
        train, method, most = self.train, self.candidate.method, max(self.candidate.n or [1])
        flags = {
            "speculator_type": method,
            "target_layer_ids": self.layers[:-1],
            "draft_vocab_size": self._draft_vocabulary(),
            "total_seq_len": train.max_length,
            # A DFlash block starts with the target's own token.
            "block_size": {"dflash": most + 1, "dspark": most}.get(str(method)),
            "seed": self.lock.load.seed,
            **({"epochs": train.epochs, "lr": train.learning_rate} if train.epochs else {}),
            "dry_run": None if train.epochs else True,
            "trust_remote_code": self.plain.serve.get("trust_remote_code") or None,
            **train.options,
        }
        return {name: value for name, value in flags.items() if value is not None}

    def chosen(self, section: str, values: dict[str, Any]) -> dict[str, Any]:
        """Without what the lock derived, which depends on the machine and on N."""
        derived = {found.key for found in self.resolved.pins.derived}
        return {key: value for key, value in values.items() if f"{section}.{key}" not in derived}

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """Each stage's inputs include those of the stages before it."""
        lock, train, plain = self.lock, self.train, self.plain
        own: dict[str, dict[str, Any]] = {
            stages.PROMPTS: {
                "datasets": [
                    d.model_dump(include=_DATASET_KEYS) | d.read_with for d in lock.dataset
                ],
                # References are not trained on, so they are no reason to train again.
                "held_out": {
                    name: hash_requests(replace(prompt, reference=None) for prompt in prompts)
                    for name, prompts in self.resolved.prompts.items()
                },
                "prompts": train.prompts,
                "seed": lock.load.seed,
            },
            stages.RESPONSES: {
                "model": plain.target.pin,
                "engine": self._engine_name(),
                "serve": self.chosen("serve", plain.measured_flags),
                "env": self.chosen(f"{self.candidate.name}.env", plain.env),
                **lock.load.model_dump(include=_SAMPLING),
            },
            stages.HIDDEN_STATES: {
                "speculators": SPECULATORS_VERSION,
                "extractor": self.extractor,
                "layers": self.layers,
                "longest": self.longest,
                "stored": self.stored_share,
            },
            stages.TRAIN: {"trainer": self.trainer_flags, "gpus": train.gpus},
            stages.PACKAGE: {"n": self.candidate.n},
            stages.MEASURE: {},
        }
        found: dict[str, Stage] = {}
        inputs: dict[str, Any] = {}
        for name in stages.NAMES:
            inputs = inputs | own[name]
            found[name] = Stage(name, inputs, self.root)
        return found

    def _draft_vocabulary(self) -> int | None:
        """None for the target's whole vocabulary."""
        asked, target = self.train.draft_vocab_size, self.resolved.target
        whole = target.number("vocab_size") if target else None
        if asked and whole and asked > whole:
            message = f"train.draft_vocab_size is {asked}, but the target has {whole} tokens."
            raise InputError(message, "Lower it, or leave it out.")
        size = asked or _DRAFT_VOCABULARY
        return None if whole and size >= whole else size

    def _engine_name(self) -> str:
        """As the recipe has it: a machine that only trains may know no digest or version."""
        image = self.lock.image or ""
        tagged = image.partition("@")[0]
        return tagged if ":" in Path(tagged).name else image or Path(str(self.lock.engine)).name
