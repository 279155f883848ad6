"""Kubernetes as a place."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from specctl.common.errors import InputError, ObstacleError
from specctl.common.files import hash_data
from specctl.common.progress import log
from specctl.lock.resolved import Resolved
from specctl.planning.matrix import TrialMatrix
from specctl.recipe import tree
from specctl.record.folder import RunFolder
from specctl.runner.boot.kit import ServerKit, fetch_kit
from specctl.runner.given import from_shell
from specctl.runner.options import RunOptions
from specctl.runner.places.cluster import Cluster, has_work_left, job_name
from specctl.runner.places.job import Task
from specctl.runner.places.k8s import manifest
from specctl.runner.places.k8s.api import RIGHTS, Namespace
from specctl.runner.places.k8s.follower import Follower, jobs_of
from specctl.runner.places.k8s.manifest import PodNeeds
from specctl.runner.places.k8s.staged import Staged, hub_token, shell_fingerprint
from specctl.runner.places.k8s.template import PodTemplate
from specctl.runner.places.place import Work
from specctl.runner.preflight import Checked


@dataclass
class Kubernetes(Cluster):
    """A run is one pod at a time, so a baseline and its candidates share their GPUs."""

    context: str | None = None
    namespace_name: str | None = None
    template: PodTemplate = field(default_factory=PodTemplate)
    _needs: PodNeeds = field(init=False)  # `prepare` sets these two for `stage`.
    _offline: bool = field(init=False)

    @cached_property
    def namespace(self) -> Namespace:
        return Namespace(self.context, self.namespace_name or self.template.metadata.namespace)

    def identity(self) -> dict[str, Any]:
        where = {"server": self.namespace.server, "namespace": self.namespace.name}
        return where | {"pod": hash_data(self.template.spec.as_written())}

    def jobs_as_text(self, checked: Checked, options: RunOptions, work: Work) -> list[str]:
        matrix, template = work.matrix, self.template
        needs = PodNeeds.of(checked.resolved, matrix.gpus, template)
        secrets = from_shell(matrix.settings) | hub_token(matrix.lock, template, options.offline)
        turns = needs.turns(matrix.boots())
        job = manifest.job(job_name("run"), "run", template, needs, turns, sorted(secrets))
        if namespace := self.namespace_name or template.metadata.namespace:
            job["metadata"]["namespace"] = namespace
        return [f"---\n{tree.dump(json.loads(json.dumps(job)))}"]  # so that it has no aliases

    def prepare(self, resolved: Resolved, work: Work, options: RunOptions) -> ServerKit:
        self._needs = PodNeeds.of(resolved, work.matrix.gpus, self.template)
        self._offline = options.offline
        if work.budget and len(self._needs.images) > 1:
            message = "A search cannot change images within a pod, whose containers are fixed."
            raise InputError(message, "Tune each image alone, or use `apply`.")
        if lacking := self.namespace.lacking(RIGHTS):
            message = (
                f"In the namespace {self.namespace.name}, you lack permission to "
                f"{', '.join(lacking)}."
            )
            raise ObstacleError(message, "Name another --namespace, or ask for its `edit` role.")
        return fetch_kit(resolved, options, pull=False, download=False)

    def has_jobs(self, run: RunFolder) -> bool:
        return bool(Staged.of(run) and jobs_of(self.namespace, run.path.name))

    def stage(self, run: RunFolder, task: Task, matrix: TrialMatrix) -> None:
        Staged(
            context=self.namespace.context,
            server=self.namespace.server,
            namespace=self.namespace.name,
            template=self.template.model_dump(exclude_unset=True),
            needs=self._needs,
            task=task,
            offline=self._offline,
            shell=shell_fingerprint(run.lock(), task.kit.secrets),
            is_done=not has_work_left(run, task, matrix),
        ).save()

    def follow(self, run: RunFolder, held: Mapping[str, str]) -> bool:
        if not (staged := Staged.of(run)):
            return True
        if self.namespace.server != staged.server:
            message = f"The run is on {staged.server}, and its context now names another cluster."
            raise InputError(message, "Set KUBECONFIG as it was when the run began.")
        return Follower(self.namespace, staged, held).follow(self.detach)

    def cancel(self, run: RunFolder) -> None:
        if (staged := Staged.of(run)) and (names := Follower(self.namespace, staged, {}).remove()):
            log.warning(
                "Deleted the Job %s. Use --detach to leave a Job running.", ", ".join(names)
            )
