"""All that it takes to give a run another pod, kept on disk for whichever command waits."""

from collections.abc import Mapping
from pathlib import Path

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.common.files import hash_data, write_json
from specctl.common.model import Model
from specctl.lock.model import Lock
from specctl.planning.scans import PLUGIN
from specctl.record.folder import RunFolder
from specctl.record.store import new_id
from specctl.runner.boot.kit import weights_of, with_secrets
from specctl.runner.given import from_shell, given_to
from specctl.runner.places.cluster import staging
from specctl.runner.places.job import Task
from specctl.runner.places.k8s import agent
from specctl.runner.places.k8s.in_pod import PodTask
from specctl.runner.places.k8s.manifest import PodNeeds, Turn
from specctl.runner.places.k8s.template import PodTemplate
from specctl.runner.places.k8s.transfer import under
from specctl.runner.runs import reuse

_FILE = "kubernetes.json"
_HUB_TOKEN = "HF_TOKEN"


class Staged(Model):
    context: str | None
    server: str
    namespace: str
    template: dict[str, object]  # as it was written
    needs: PodNeeds
    task: Task
    offline: bool
    shell: str  # see `shell_fingerprint`
    is_done: bool
    turns: list[Turn] = []  # those of the latest Job

    @classmethod
    def of(cls, run: RunFolder) -> "Staged | None":
        file = staging(run.path.name) / _FILE
        return cls.model_validate_json(file.read_bytes()) if file.is_file() else None

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.task.run)

    @property
    def folder(self) -> Path:
        return staging(self.task.run.name)

    @property
    def pod_template(self) -> PodTemplate:
        return PodTemplate.model_validate(self.template)

    def save(self) -> None:
        write_json(self.folder / _FILE, self.to_json())

    def plan_turns(self) -> None:
        self.turns = self.needs.turns(reuse.boots_left(self.task.matrix(), self.run))
        self.is_done = not self.turns
        self.save()

    def secret_values(self, held: Mapping[str, str]) -> dict[str, str]:
        """What the pod takes from this shell. All of it goes into a Secret."""
        lock = self.run.lock()
        values = with_secrets(from_shell(self.task.settings), held)
        if shell_fingerprint(lock, held) != self.shell:
            message = "The run needs a new pod, but this shell's variables differ from the run's."
            fix = f"Run `specctl wait {self.task.run.name}` in a shell that has the same values."
            raise InputError(message, fix)
        return hub_token(lock, self.pod_template, self.offline) | values

    def delivery(self) -> dict[str, Path]:
        """The files that a pod is sent, by their places under its folder."""
        task, template = self.task.model_copy(deep=True), self.pod_template
        files = under(f"{agent.SOURCE}/specctl", Path(paths.__file__).parents[1])
        files[f"{agent.SOURCE}/specctl/data/containers/{PLUGIN}"] = (
            paths.bundled("containers") / PLUGIN
        )

        def sent(place: str, source: Path) -> Path:
            files.update(under(place, source))
            return agent.ROOT / place

        task.run = sent(agent.RUN, self.task.run)
        is_in_run = self.task.prompts == self.task.run
        task.prompts = task.run if is_in_run else sent("staging", self.task.prompts)
        task.original = task.original and sent("original", task.original)
        for number, (name, source) in enumerate(self.task.kit.inputs.items()):
            if not (source.is_dir() and template.mounts(source)):
                task.kit.inputs[name] = sent(f"inputs/{number}/{source.name}", source)
        order = PodTask(task=task, turns=self.turns, invocation=new_id(), offline=self.offline)
        write_json(self.folder / agent.TASK, order.to_json())
        return files | {agent.TASK: self.folder / agent.TASK}


def hub_token(lock: Lock, template: PodTemplate, offline: bool) -> dict[str, str]:
    """The user's own, where the pod downloads weights and the template brings no token."""
    from huggingface_hub import get_token

    own, names = template.container, weights_of(lock)
    has_one = own.envFrom or any(variable.name == _HUB_TOKEN for variable in own.env)
    token = None if offline or has_one or all(map(paths.is_local, names)) else get_token()
    return {_HUB_TOKEN: token} if token else {}


def shell_fingerprint(lock: Lock, held: Mapping[str, str]) -> str:
    return hash_data(given_to(lock, held).variables)
