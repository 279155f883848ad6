"""Why a Job's pod is not running, from what the cluster says of both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from specctl.runner.places.k8s.api import Object
from specctl.runner.places.k8s.manifest import NOTHING_RECEIVED

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_SETUP_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


@dataclass(frozen=True)
class Cause:
    """`queued` and `blocked` may pass; a `lost` pod is replaced; `fatal` would only recur."""

    kind: Literal["queued", "blocked", "lost", "fatal"]
    message: str
    fix: str | None = None


def statuses(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def cause_of(job: Object, pod: Object | None, events: Sequence[Object]) -> Cause | None:
    """None while all is well. `events` are the pod's, or without a pod the Job's."""
    ending = next(_conditions(job, "True", "Failed", "Complete"), None)
    if job["spec"].get("suspend"):
        return Cause("queued", "The Job is waiting in its queue.")
    if pod and not pod["metadata"].get("deletionTimestamp") and (cause := _of_pod(pod, events)):
        return cause
    if ending:
        return Cause("lost", "The pod was deleted.")
    if not pod and (refusal := _latest(events, "FailedCreate")):
        fix = "Change the --pod-template, or ask for more quota. See `specctl doctor --on k8s`."
        return Cause("fatal", f"The pod cannot be created: {refusal}", fix)
    return None


def _of_pod(pod: Object, events: Sequence[Object]) -> Cause | None:
    status = pod.get("status", {})
    said = status.get("message", "")
    if status.get("reason") == "DeadlineExceeded":
        return Cause("fatal", "The pod reached its activeDeadlineSeconds.", "Run it again.")
    if status.get("reason") == "Evicted":
        fix = "Request enough memory and ephemeral-storage in the --pod-template."
        return Cause("lost", f"The pod was evicted: {said}", fix)
    for disruption in _conditions(pod, "True", "DisruptionTarget"):
        if status.get("phase") == "Failed":
            return Cause("lost", f"The pod was stopped: {disruption.get('message')}")
        return None  # Its trials can still be fetched.
    for container in statuses(pod):
        if cause := _of_container(container):
            return cause
    if status.get("phase") == "Failed":
        return Cause("lost", f"The node stopped the pod: {status.get('reason')}. {said}")
    for condition in _conditions(pod, "False", "PodScheduled"):
        if condition.get("reason") == "SchedulingGated":
            return Cause("queued", "The pod is waiting in its queue.")
        fix = "Check its GPUs, and the tolerations and node selector of the --pod-template."
        return Cause("blocked", f"The pod cannot be scheduled: {condition.get('message')}", fix)
    has_begun = any("waiting" not in one["state"] for one in statuses(pod))
    if not has_begun and (problem := _latest(events, *_SETUP_FAILURES)):
        fix = "Check the volumes of the --pod-template."
        return Cause("blocked", f"The pod cannot be set up: {problem}", fix)
    return None


def _of_container(container: Object) -> Cause | None:
    state = container["state"].get("waiting") or container["state"].get("terminated") or {}
    reason, said, status = state.get("reason"), state.get("message", ""), state.get("exitCode")
    if reason in _PULL_FAILURES:
        fix = "Check its name, and imagePullSecrets in the --pod-template."
        return Cause("fatal", f"The image {container['image']} cannot be pulled: {said}", fix)
    if reason == "OOMKilled" and status:
        fix = "Raise resources.limits.memory in the --pod-template. /dev/shm counts towards it."
        return Cause("fatal", "The pod ran out of memory.", fix)
    if reason in (*_START_FAILURES, "StartError"):
        fix = "Check the secrets of the --pod-template, and that the image has python3 on its PATH."
        return Cause("fatal", f"The pod cannot start: {said}", fix)
    if status == NOTHING_RECEIVED:
        return Cause(
            "lost", "The pod started while specctl was not connected, so it released its GPUs."
        )
    if status and reason != "ContainerStatusUnknown":
        last = said.strip().rpartition("\n")[2]
        return Cause(
            "fatal", f"The container {container['name']} ended with status {status}. {last}"
        )
    return None


def _conditions(of: Object, status: str, *types: str) -> Iterator[Object]:
    conditions = of.get("status", {}).get("conditions", ())
    return (one for one in conditions if one["type"] in types and one["status"] == status)


def _latest(events: Sequence[Object], *reasons: str) -> str | None:
    found = [event for event in events if event.get("reason") in reasons]
    latest = max(found, key=lambda event: event.get("lastTimestamp") or "", default={})
    return latest.get("message")
