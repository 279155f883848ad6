"""What this machine gives the stages: weights, an engine, a trainer and GPUs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from specctl.common.errors import ObstacleError
from specctl.common.progress import count
from specctl.engine.claims import claim, usable_gpus
from specctl.engine.gpus import KFD
from specctl.engine.launch import Engine
from specctl.engine.machine import read_machine
from specctl.engine.ready import make_ready
from specctl.experiment.machine import Gpu, Machine
from specctl.planning.command import inputs_of, server_env
from specctl.runner.boot.kit import environment, fetch_inputs, with_secrets
from specctl.runner.options import RunOptions
from specctl.train import commands, stages
from specctl.train.design import Design
from specctl.train.processes import Program, Running, served
from specctl.train.relay import relayed
from specctl.train.trainer import Trainer, find_trainer, scripts_folder

_TRAINER_ENV = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_CACHE": "./datasets",  # so that no copy of the responses is left behind
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
    "PYTHONUNBUFFERED": "1",
    "TYPER_STANDARD_TRACEBACK": "1",
    "COLUMNS": "200",
}


@dataclass(frozen=True)
class Extractor:
    running: Running
    endpoint: str


@dataclass
class Resources:
    """The weights, engine, trainer and GPUs of one training, each fetched when first needed."""

    design: Design
    options: RunOptions
    python: str | None = None

    @cached_property
    def machine(self) -> Machine:
        return read_machine()

    @cached_property
    def gpus(self) -> list[Gpu]:
        return usable_gpus(self.machine, None, self.options.gpus, 0, self.design.plain.env)

    @cached_property
    def trainer(self) -> Trainer:
        return find_trainer(self.python, self.options.offline)

    @cached_property
    def inputs(self) -> dict[str, Path]:
        fetched = fetch_inputs(self.design.resolved, self.options.offline)
        return {place: fetched[name] for place, name in inputs_of(self.design.plain).items()}

    @property
    def engine_gpus(self) -> int:
        return 0 if self.design.variant.engine.platform == "cpu" else self.design.plain.gpus

    def gpus_needed(self, stage: str) -> int:
        design, platform = self.design, self.design.variant.engine.platform
        extracting = design.plain.gpus if design.extractor == "vllm" else 0
        if stage in (stages.RESPONSES, stages.MEASURE):
            return design.plain.gpus if platform in ("rocm", "cuda") else 0
        if stage == stages.HIDDEN_STATES:
            return extracting if design.stored_share else 0
        if stage == stages.TRAIN and design.train.epochs:
            return design.train.gpus + (extracting if design.extracts_while_training else 0)
        return 0

    def require_able(self, to_run: Sequence[str]) -> None:
        """Before any work, so that a missing GPU is not found hours in."""
        design = self.design
        on_cpu = design.variant.engine.platform == "cpu"
        extracts = (stages.HIDDEN_STATES in to_run and design.stored_share) or (
            stages.TRAIN in to_run and design.extracts_while_training
        )
        if extracts and design.extractor == "vllm" and on_cpu:
            message = "A CPU build of vLLM cannot extract hidden states, which needs a GPU."
            raise ObstacleError(message, "Set `train.extractor: transformers`, or use a GPU build.")
        for stage in to_run:
            if (needed := self.gpus_needed(stage)) and needed > (
                there := self._accelerators(stage)
            ):
                raise self._too_few(stage, needed, there, is_first=stage == to_run[0])
        if {stages.HIDDEN_STATES, stages.TRAIN} & set(to_run):
            trainer = self.trainer
            if stages.TRAIN in to_run and design.train.epochs and not trainer.accelerators:
                message = f"In {trainer.python}, torch {trainer.torch} finds no accelerator."
                fix = "Give --python an environment with speculators and a torch for this GPU."
                raise ObstacleError(message, fix)

    @contextmanager
    def claimed(self, wanted: int) -> Iterator[list[Gpu]]:
        """Empty where no GPU can be listed."""
        wanted = min(wanted, len(self.gpus))
        with claim(self.gpus, wanted, wanted) as ours:
            yield ours

    def vllm(self, label: str, argv: list[str], log: Path, gpus: Sequence[Gpu]) -> Program:
        resolved, private = self.design.variant, self.design.lock.private
        engine = make_ready(resolved, self.options.offline, self.options.runtime)
        env = environment(self.design.plain, engine.is_cpu_build, engine.network)
        env = with_secrets(env, resolved.source.secrets)
        return Program(label, engine, argv, env, self.inputs, log, private, gpus)

    def speculators(
        self,
        label: str,
        argv: list[str],
        log: Path,
        gpus: Sequence[Gpu] = (),
        extractor: Extractor | None = None,
    ) -> Program:
        """A program in the trainer's environment."""
        design = self.design
        engine = Engine(kind="process", location=str(self.trainer.python))
        inputs = self.inputs | {commands.WORK: design.root, commands.SCRIPTS: scripts_folder()}
        if extractor:
            inputs[commands.EXCHANGE] = extractor.running.folder / commands.EXCHANGE
        quiet = server_env(design.plain.model_copy(update={"env": {}}), design.lock.network)
        env = quiet | _TRAINER_ENV
        return Program(label, engine, argv, env, inputs, log, design.lock.private, gpus)

    @contextmanager
    def extracting(self, folder: Path, gpus: Sequence[Gpu]) -> Iterator[Extractor]:
        design = self.design
        start = self.vllm if design.extractor == "vllm" else self.speculators
        label, log = f"The extractor ({design.extractor})", folder / "extractor.log"
        program = start(label, commands.extractor(design), log, gpus)
        with (
            served(program, self.options.timeouts.boot) as running,
            relayed(running.socket) as port,
        ):
            yield Extractor(running, commands.ANY_ENDPOINT.replace("PORT", str(port)))

    def _accelerators(self, stage: str) -> int:
        if self.gpus:
            return len(self.gpus)
        if self.python and stage == stages.TRAIN:  # Its torch may know a kind that we do not.
            return self.trainer.accelerators
        return self.gpus_needed(stage) if KFD.exists() else 0  # AMD GPUs that cannot be listed

    def _too_few(self, stage: str, needed: int, there: int, is_first: bool) -> ObstacleError:
        before = stages.NAMES[stages.NAMES.index(stage) - 1]
        here = "Copy" if is_first else f"Run `--until {before}` here, copy"
        fix = f"{here} {self.design.root} to a machine with GPUs, and run `--from {stage}` there."
        if stage == stages.TRAIN:
            fix += " `--set train.epochs=0` makes an untrained draft with no GPU."
        message = (
            f"The stage `{stage}` needs {count(needed, 'GPU')} or other accelerator, "
            f"and {there or 'none'} can be used here."
        )
        return ObstacleError(message, f"{fix} Finished stages are kept.")
