"""A training in MLflow: one run with the curves, and a child for each stage.

The stages' folders are the record. MLflow catches up with them whenever it can be reached.
"""

from typing import TYPE_CHECKING

from specctl.common.errors import ObstacleError
from specctl.common.progress import log as progress
from specctl.common.text import sentence
from specctl.lock.files import lock_text
from specctl.tracking.connection import mlflow_client
from specctl.tracking.entries import PARENT_TAG, ROLE_TAG, texts
from specctl.tracking.experiments import experiment_id
from specctl.tracking.upload import log, search
from specctl.train import commands, stages
from specctl.train.curves import read_curves
from specctl.train.design import Design
from specctl.train.stages import Stage, StageRecord

if TYPE_CHECKING:
    from mlflow import MlflowClient

TRAINING_TAG, STAGE_TAG, RECORD_TAG = "specctl.training", "specctl.stage", "specctl.stage_id"


class Logbook:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._has_warned = False
        self.run_id: str | None = None

    def catch_up(self, status: str = "RUNNING") -> None:
        """`status` is MLflow's word for the training's."""
        try:
            with mlflow_client() as client:
                self._catch_up(client, status)
        except ObstacleError as failure:
            if not self._has_warned:
                again = "Nothing is lost: the next `specctl train` on this folder uploads it."
                progress.warning(
                    "The training was not uploaded. %s %s", sentence(failure.message), again
                )
            self._has_warned = True

    def _catch_up(self, client: "MlflowClient", status: str) -> None:
        design = self._design
        experiment = experiment_id(client, str(design.lock.name))
        runs = list(search(client, [experiment], f"tags.`{TRAINING_TAG}` = '{design.id}'"))
        parent = next((r for r in runs if r.data.tags.get(ROLE_TAG) == "training"), None)
        if parent is None:
            tags = {ROLE_TAG: "training", TRAINING_TAG: design.id}
            parent = client.create_run(experiment, None, tags, f"training {design.id}")
        self.run_id = run_id = str(parent.info.run_id)
        if not parent.data.params:
            client.log_text(run_id, lock_text(design.lock), "lock.yaml")
            log(client, run_id, texts(**{"model": design.plain.target.pin, **design.trainer_flags}))
        self._extend_curves(client, run_id)
        uploaded = {r.data.tags.get(RECORD_TAG) for r in runs if r.info.status == "FINISHED"}
        for stage in design.stages.values():
            if (record := stage.record) and record.id not in uploaded:
                self._add_stage(client, experiment, stage, record)
        if status == "RUNNING":
            client.update_run(run_id, status)
        else:
            client.set_terminated(run_id, status)

    def _extend_curves(self, client: "MlflowClient", run_id: str) -> None:
        file = self._design.stages[stages.TRAIN].folder / commands.METRICS
        new = {}
        for name, points in read_curves(file).items():
            known = {(point.step, point.value) for point in client.get_metric_history(run_id, name)}
            new[name] = dict(sorted(points.items() - known))
        log(client, run_id, curves=new)

    def _add_stage(
        self, client: "MlflowClient", experiment: str, stage: Stage, record: StageRecord
    ) -> None:
        tags = {ROLE_TAG: "stage", TRAINING_TAG: self._design.id, PARENT_TAG: str(self.run_id)}
        tags |= {STAGE_TAG: stage.name, RECORD_TAG: record.id, "specctl.machine": record.machine}
        child = client.create_run(experiment, int(record.started * 1000), tags, stage.name)
        run_id = child.info.run_id
        facts = {name: value for name, value in record.facts.items() if value is not None}
        numbers = {name: value for name, value in facts.items() if isinstance(value, int | float)}
        words = texts(**{name: value for name, value in facts.items() if name not in numbers})
        inputs = texts(**record.inputs)
        log(client, run_id, inputs, numbers | {"seconds": record.seconds}, words)
        # The trainer's logs quote a prompt.
        patterns = [
            stages.RECORD,
            "recipe.yaml",
            *([] if self._design.lock.withheld else ["*.log"]),
        ]
        for file in (file for pattern in patterns for file in stage.folder.glob(pattern)):
            client.log_artifact(run_id, str(file))
        client.set_terminated(run_id, "FINISHED", int((record.started + record.seconds) * 1000))
