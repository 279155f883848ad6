"""Kubernetes objects whose command an operator builds or completes."""

from typing import Any

from specctl.common.errors import InputError

IMPORT_THE_POD = (
    "Import the running pod instead: `kubectl get pod NAME -o yaml | specctl import -`."
)
# These run their containers as they are written.
_WORKLOADS = (
    *("Pod", "PodTemplate", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"),
    *("CronJob", "ReplicationController", "DeploymentConfig", "Rollout", "JobSet"),
    *("LeaderWorkerSet", "Service"),  # the last is Knative's
)
# Another object adds to the arguments of these, even where they have a command.
_TEMPLATES = ("ServingRuntime", "ClusterServingRuntime", "LLMInferenceServiceConfig")
_SERVING_WORDS = ("inference", "model", "llm", "serving", "ray", "dynamo", "workspace")


def is_workload(item: dict[str, Any]) -> bool:
    """False for a custom resource, whose API group has a dot, unless it is known to be one."""
    is_custom = "." in str(item.get("apiVersion")).partition("/")[0]
    return not (is_custom and isinstance(item.get("kind"), str)) or item["kind"] in _WORKLOADS


def builds_command(item: dict[str, Any], container: dict[str, Any]) -> bool:
    return not is_workload(item) and (item["kind"] in _TEMPLATES or not container.get("command"))


def may_start_a_server(item: dict[str, Any]) -> bool:
    """Whether it is a custom resource for serving, as opposed to one for routing or monitoring."""
    if is_workload(item) or "spec" not in item:
        return False
    has_image = "vllm-openai" in str(item["spec"])
    return has_image or any(word in item["kind"].lower() for word in _SERVING_WORDS)


def refusal(what: str) -> InputError:
    message = f"An operator builds the command of {what}, so the file does not show all of it."
    return InputError(message, IMPORT_THE_POD)
