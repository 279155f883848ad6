"""A run's Job and its Secret. Nothing here needs a cluster."""

from collections.abc import Mapping, Sequence, Set
from itertools import groupby
from pathlib import Path

from specctl.common.errors import InputError
from specctl.common.model import Model
from specctl.common.progress import count, log
from specctl.lock.image_file import image_file
from specctl.lock.resolved import Resolved
from specctl.planning.boots import Boot
from specctl.render.exports import GPU_RESOURCES
from specctl.runner.places.k8s import agent
from specctl.runner.places.k8s.api import Object
from specctl.runner.places.k8s.template import PodTemplate

RUN_LABEL = "specctl.dev/run"
RECEIVE, MEASURE = "receive", "measure"  # Containers are named by these and a number.
AGENT = str(agent.ROOT / agent.SOURCE / f"{agent.__name__.replace('.', '/')}.py")
NOTHING_RECEIVED = 75  # the exit status of a container that nobody sent anything to

_PATIENCE = 900  # seconds for which such a container holds its GPUs
_GRACE = 120  # seconds in which a deleted pod stops its server, and its last trials are fetched
_KEPT = 7 * 86400  # seconds for which a failed Job can tell its cause
_AWAIT_DELIVERY = f"""\
import os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
started = time.time()
while not os.path.exists(sys.argv[1]):
    if time.time() > max(started, os.stat("{agent.ROOT}").st_mtime) + {_PATIENCE}:
        sys.exit({NOTHING_RECEIVED})
    time.sleep(0.5)
"""


class Turn(Model):
    """One container's share of a pod's work."""

    engine: str | None  # as in `Setting.engine`
    boots: list[Boot] | None = None  # None where it does all the work


class PodNeeds(Model):
    """What a run asks of a pod."""

    images: dict[str, str]  # by `Setting.engine`, with "" for None
    gpus: dict[str, int]  # resource limits beyond the template's

    @classmethod
    def of(cls, resolved: Resolved, gpus: int, template: PodTemplate) -> "PodNeeds":
        images = {}
        for variant in resolved.variants:
            image = variant.lock.image
            if not image or image_file(image, resolved.source.folder):
                message = "A pod runs a container image, and this recipe names none."
                raise InputError(message, "Add `--set engine= --set image=NAME:TAG`.")
            if variant.engine.image_id:
                message = f"The image {image} exists only on this machine, so no node can pull it."
                raise InputError(message, "Push it to a registry.")
            images[variant.own_engine or ""] = image
        platforms = {variant.engine.platform for variant in resolved.variants}
        return cls(images=images, gpus=_gpu_limits(platforms, gpus, template))

    def turns(self, boots: Sequence[Boot]) -> list[Turn]:
        """Containers cannot share a GPU at once, but init containers get the same ones in turn.

        So where images differ, each stretch of boots on one image is a container.
        """
        if len(self.images) == 1:
            return [Turn(engine=next(iter(self.images)) or None)]
        stretches = groupby(boots, lambda boot: boot.setting.engine)
        return [Turn(engine=engine, boots=list(own)) for engine, own in stretches]


def gpus_in(template: PodTemplate) -> dict[str, int]:
    """The template's own GPU limits, which may name partitions, such as amd.com/cpx_nps4."""
    vendors = tuple(f"{name.partition('/')[0]}/" for name in GPU_RESOURCES.values())
    limits = template.container.resources.limits
    own = {name: str(number) for name, number in limits.items() if name.startswith(vendors)}
    return {name: int(number) if number.isdigit() else 0 for name, number in own.items()}


def _gpu_limits(platforms: Set[str | None], needed: int, template: PodTemplate) -> dict[str, int]:
    if own := gpus_in(template):
        if sum(own.values()) < needed:
            message = f"The recipe needs {count(needed, 'GPU')}, and the pod template has fewer."
            raise InputError(message, f"Raise {', '.join(own)} under resources.limits.")
        return {}
    resources = {GPU_RESOURCES[name] for name in platforms if name in GPU_RESOURCES}
    if len(resources) > 1:
        raise InputError("One pod cannot hold both AMD and NVIDIA GPUs.", "Run each image alone.")
    if platforms == {None}:
        log.warning(
            "specctl cannot tell which GPUs the image is built for, so the pod asks for none. "
            "Set `hardware` in the recipe, or resources.limits in a --pod-template."
        )
    return dict.fromkeys(resources, needed)


def job(
    name: str,
    run_id: str,
    template: PodTemplate,
    needs: PodNeeds,
    turns: Sequence[Turn],
    secret_names: Sequence[str],
) -> Object:
    """A lost pod is not replaced by its Job, since a new one can do nothing without specctl."""
    volumes: list[Object] = [{"name": "specctl", "emptyDir": {}}]
    mounts = [{"name": "specctl", "mountPath": str(agent.ROOT)}]
    if not template.mounts(Path("/dev/shm")):
        volumes.append({"name": "specctl-shm", "emptyDir": {"medium": "Memory"}})
        mounts.append({"name": "specctl-shm", "mountPath": "/dev/shm"})
    variables = [
        {"name": "SPECCTL_POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "SPECCTL_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        *(
            {"name": key, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}
            for key in secret_names
        ),
    ]

    def container(role: str, number: int, image: str, *arguments: str) -> Object:
        own = template.container.as_written()
        resources = own.get("resources", {})
        return own | {
            "name": f"{role}-{number}",
            "image": image,
            "command": ["python3", "-I", *arguments],
            "env": [*own.get("env", ()), *variables],
            "resources": resources | {"limits": resources.get("limits", {}) | needs.gpus},
            "volumeMounts": [*own.get("volumeMounts", ()), *mounts],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    images = [needs.images[turn.engine or ""] for turn in turns]
    # Each image is met once before any turn, since its Python decides which client it is sent.
    receiving = [
        container(RECEIVE, n, image, "-c", _AWAIT_DELIVERY, f"{agent.ROOT}/{RECEIVE}-{n}")
        for n, image in enumerate(dict.fromkeys(images), 1)
    ]
    *earlier, last = (
        container(MEASURE, n, image, AGENT, "measure", str(n), str(len(turns)))
        for n, image in enumerate(images, 1)
    )
    own = template.spec.as_written()
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # A service named vllm would set VLLM_PORT, which vLLM reads.
        "terminationGracePeriodSeconds": _GRACE,
        **own,
        "restartPolicy": "Never",
        "initContainers": [*own.get("initContainers", ()), *receiving, *earlier],
        "containers": [last],
        "volumes": [*own.get("volumes", ()), *volumes],
    }
    labels = template.metadata.labels | {"app.kubernetes.io/name": "specctl", RUN_LABEL: run_id}
    # An autoscaler that moved the pod would waste the boot that is under way.
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},  # Kueue reads its queue from the Job's.
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": _KEPT,
            "template": {
                "metadata": {
                    "labels": labels,
                    "annotations": annotations | template.metadata.annotations,
                },
                "spec": spec,
            },
        },
    }


def secret(owner: Object, values: Mapping[str, str]) -> Object:
    """It belongs to the Job, so that the cluster deletes it with the Job."""
    name, uid, labels = (owner["metadata"][key] for key in ("name", "uid", "labels"))
    reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": name,
            "labels": {RUN_LABEL: labels[RUN_LABEL]},
            "ownerReferences": [reference],
        },
        "stringData": dict(values),
    }
