"""Checking a Kubernetes namespace: access, quota and GPUs."""

from collections.abc import Iterator

from specctl.common.errors import ObstacleError, SpecctlError
from specctl.render.exports import GPU_RESOURCES
from specctl.runner.doctor.diagnosis import Check
from specctl.runner.places.k8s.api import RIGHTS, SECRET_RIGHT, Namespace, Object, Unanswered
from specctl.runner.places.k8s.manifest import gpus_in
from specctl.runner.places.k8s.place import Kubernetes


def cluster_checks(place: Kubernetes) -> Iterator[Check]:
    try:
        namespace = place.namespace
        detail = f"{namespace.get('/version').get('gitVersion')} at {namespace.server}"
        yield Check(name="Kubernetes", status="ok", detail=detail)
        yield _access(namespace)
        resources = list(gpus_in(place.template) or GPU_RESOURCES.values())
        yield _quota(namespace, resources)
        yield _gpus(namespace, resources)
    except SpecctlError as failure:
        yield Check(name="Kubernetes", status="error", detail=failure.message, fix=failure.fix)


def _access(namespace: Namespace) -> Check:
    where, fix = f"in {namespace.name}", "Name another --namespace, or ask for its `edit` role."
    if lacking := namespace.lacking(RIGHTS):
        detail = f"{where}, you lack permission to {', '.join(lacking)}"
        return Check(name="Access", status="error", detail=detail, fix=fix)
    if namespace.lacking([SECRET_RIGHT]):
        detail = f"{where}, you cannot create Secrets, so no token can be passed on"
        return Check(name="Access", status="warning", detail=detail, fix=fix)
    return Check(name="Access", status="ok", detail=f"you can run Jobs {where}")


def _quota(namespace: Namespace, gpu_resources: list[str]) -> Check:
    from kubernetes.utils.quantity import parse_quantity

    quotas = _readable(namespace, f"/api/v1/namespaces/{namespace.name}/resourcequotas")
    if not quotas:
        detail = (
            "you lack permission to list quotas" if quotas is None else "the namespace has none"
        )
        return Check(name="Quota", status="absent" if quotas is None else "ok", detail=detail)
    rows = [
        (name, quota["status"].get("used", {}).get(name, "0"), hard)
        for quota in quotas
        for name, hard in quota.get("status", {}).get("hard", {}).items()
    ]
    full = {name for name, used, hard in rows if parse_quantity(used) >= parse_quantity(hard)}
    needed = {"pods", "count/pods", "count/jobs.batch", "cpu", "memory", *gpu_resources}
    full = {
        name for name in full if name.removeprefix("requests.").removeprefix("limits.") in needed
    }
    detail = ", ".join(f"{name}: {used} of {hard} used" for name, used, hard in rows)
    fix = f"Free some of {', '.join(sorted(full))}, or ask for more." if full else None
    return Check(name="Quota", status="warning" if full else "ok", detail=detail, fix=fix)


def _gpus(namespace: Namespace, resources: list[str]) -> Check:
    if (nodes := _readable(namespace, "/api/v1/nodes")) is None:
        detail = "you lack permission to list nodes, so GPUs are checked when a pod starts"
        return Check(name="Cluster GPUs", status="absent", detail=detail)
    found = []
    for resource in resources:
        counts = [int(node["status"].get("allocatable", {}).get(resource, 0)) for node in nodes]
        if any(counts):
            found.append(f"{sum(counts)} {resource}, at most {max(counts)} on one node")
    if found:
        return Check(name="Cluster GPUs", status="ok", detail="; ".join(found))
    detail, fix = f"no node offers {' or '.join(resources)}", "Check the GPU device plugin."
    return Check(name="Cluster GPUs", status="warning", detail=detail, fix=fix)


def _readable(namespace: Namespace, path: str) -> list[Object] | None:
    """None where the user may not list them."""
    try:
        return list(namespace.get(path).get("items") or ())
    except Unanswered:
        raise
    except ObstacleError:
        return None
