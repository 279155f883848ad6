"""Which stages are left to run, and running them."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from specctl.common.errors import InputError, SpecctlError
from specctl.common.progress import duration, log
from specctl.common.version import __version__
from specctl.record.run import Run
from specctl.record.store import new_id
from specctl.train import commands, fitting, hidden_states, package, prompts, responses, stages
from specctl.train.logbook import Logbook
from specctl.train.outcome import StageOutcome, Status, Training
from specctl.train.resources import Resources
from specctl.train.stages import NAMES, Facts, Stage, StageRecord

_PREPARING = {
    stages.PROMPTS: prompts.run,
    stages.RESPONSES: responses.run,
    stages.HIDDEN_STATES: hidden_states.run,
}


@dataclass(frozen=True)
class Uses:
    """`validate` and `apply` for the packaged recipe. Both raise if it cannot be run."""

    validate: Callable[[Path], object]
    apply: Callable[[Path], Run]


class Pipeline:
    def __init__(self, resources: Resources, first: str, last: str) -> None:
        if NAMES.index(first) > NAMES.index(last):
            fix = f"The order is {', '.join(NAMES)}."
            raise InputError(f"--from {first} comes after --until {last}.", fix)
        self._resources, self._design = resources, resources.design
        self._asked = NAMES[NAMES.index(first) : NAMES.index(last) + 1]
        self._logbook = Logbook(resources.design)
        self._measured: Run | None = None

    def plan(self) -> Training:
        planned = self._outcome(dict.fromkeys(self._left(), "to run"))
        planned.hidden_state_bytes = hidden_states.bytes_needed(self._design)
        return planned

    def run(self, uses: Uses) -> Training:
        left = self._left()
        if left and left[0] != NAMES[0]:
            self._require_earlier_work(left[0])
        self._resources.require_able(left)
        done: dict[str, Status] = {}
        ending = "KILLED"
        try:
            for name in left:
                self._logbook.catch_up()
                done[name] = self._run_stage(self._design.stages[name], uses)
            ending = "FAILED" if self._measured and not self._measured.ok else "FINISHED"
        except (SpecctlError, OSError):
            ending = "FAILED"
            raise
        finally:
            self._logbook.catch_up(ending)
        return self._outcome(done)

    def _left(self) -> Sequence[str]:
        """Those after the last finished one: what is finished needs nothing before it."""
        finished = [
            place
            for place, name in enumerate(self._asked)
            # The last two see for themselves whether anything has changed.
            if name not in (stages.PACKAGE, stages.MEASURE) and self._design.stages[name].record
        ]
        fresh = self._resources.options.fresh
        return self._asked if fresh or not finished else self._asked[finished[-1] + 1 :]

    def _require_earlier_work(self, name: str) -> None:
        earlier = self._design.stages[NAMES[NAMES.index(name) - 1]]
        if not earlier.record:
            message = f"`{name}` needs the finished stage `{earlier.name}`, in {earlier.folder}."
            if difference := earlier.how_others_differ():
                message += f" The copy beside it was made from other inputs: {difference}."
            fix = "Copy that folder from the machine that made it, or leave --from out."
            raise InputError(message, fix)

    def _run_stage(self, stage: Stage, uses: Uses) -> Status:
        fresh, earlier = self._resources.options.fresh, stage.record
        may_stay = stage.name == stages.PACKAGE and earlier and not fresh
        if may_stay and package.is_current(self._design, self._logbook.run_id):
            return "cached"
        log.info("Stage %d of %d: %s", NAMES.index(stage.name) + 1, len(NAMES), stage.name)
        with stage.held():
            if fresh:
                shutil.rmtree(stage.folder, ignore_errors=True)
            (stage.folder / stages.RECORD).unlink(missing_ok=True)
            stage.folder.mkdir(exist_ok=True)
            started = time.time()
            facts = self._work(stage.name, uses)
            if stage.name == stages.MEASURE and earlier and earlier.facts == facts:
                stage.finish(earlier)
                return "cached"
            record = StageRecord(
                id=new_id(),
                stage=stage.name,
                inputs=stage.inputs,
                facts=facts,
                commands=commands.planned(self._design, stage.name),
                started=started,
                seconds=time.time() - started,
                machine=self._resources.machine.summary,
                specctl=__version__,
            )
            stage.finish(record)
        log.info("  %s: done in %s", stage.name, duration(record.seconds))
        return "done"

    def _work(self, name: str, uses: Uses) -> Facts:
        if name == stages.TRAIN:
            return fitting.run(self._resources, self._logbook.catch_up)
        if name == stages.PACKAGE:
            facts = package.run(self._design, self._logbook.run_id)
            uses.validate(self._design.recipe_file)
            return facts
        if name == stages.MEASURE:
            self._measured = uses.apply(self._design.recipe_file)
            return _figures(self._measured)
        return _PREPARING[name](self._resources)

    def _outcome(self, statuses: dict[str, Status]) -> Training:
        design = self._design
        outcomes = []
        for name, stage in design.stages.items():
            record = stage.record
            outcomes.append(
                StageOutcome(
                    name=name,
                    status=statuses.get(name, "cached" if record else "skipped"),
                    folder=stage.folder,
                    gpus=self._resources.gpus_needed(name),
                    commands=commands.planned(design, name),
                    facts=record.facts if record else {},
                    seconds=record.seconds if record else None,
                )
            )
        return Training(
            id=design.id,
            run_id=self._logbook.run_id,
            name=str(design.lock.name),
            folder=design.root,
            stages=outcomes,
            hidden_state_bytes_per_token=design.bytes_per_token,
            unpinned=design.resolved.pins.unpinned,
            recipe=design.recipe_file if design.stages[stages.PACKAGE].record else None,
            run=self._measured,
        )


def _figures(run: Run) -> Facts:
    """Those of the setting that the verdict is about, at its lightest load."""
    best = next((result for result in run.contender_results if result.is_trusted), None)
    names = {"n", "speedup", "mean_accepted_length", "acceptance_rate"}
    figures = best.model_dump(include=names) if best else {}
    return {
        "run": run.id,
        "run_id": run.run_id,
        "status": run.status,
        "verdict": run.verdict,
        **figures,
    }
