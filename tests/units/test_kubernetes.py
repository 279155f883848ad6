"""Kubernetes without a cluster: the Job, pod templates, causes, transfers and the follower."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import kubernetes_validate
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from specctl.common.errors import InputError
from specctl.planning.scans import PLUGIN
from specctl.recipe import tree
from specctl.record.folder import RunFolder
from specctl.runner.doctor.kubernetes import cluster_checks
from specctl.runner.options import Timeouts
from specctl.runner.places.cluster import Refused
from specctl.runner.places.k8s import agent, follower, place, wheels
from specctl.runner.places.k8s.api import Unanswered
from specctl.runner.places.k8s.causes import cause_of
from specctl.runner.places.k8s.manifest import PodNeeds, Turn
from specctl.runner.places.k8s.staged import Staged
from specctl.runner.places.k8s.template import PodTemplate, read_template
from specctl.runner.places.k8s.transfer import store_results

ROCM = "vllm/vllm-openai-rocm:v0.27.1"
TEMPLATE = """
apiVersion: v1
kind: Pod
metadata: {labels: {kueue.x-k8s.io/queue-name: gpus}}
spec:
  nodeSelector: {amd.com/gpu.product-name: MI300X}
  tolerations: [{key: amd.com/gpu, operator: Exists}]
  containers:
    - env: [{name: HF_HOME, value: /weights}]
      resources: {limits: {memory: 64Gi}}
      volumeMounts: [{name: weights, mountPath: /weights}]
  volumes: [{name: weights, persistentVolumeClaim: {claimName: weights}}]
"""


@pytest.fixture
def dry_run(cli, scripted, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    def run(template="spec: {}", **keys):
        (tmp_path / "pod.yaml").write_text(template)
        flags = ("--on", "k8s", "--dry-run", "--offline", "--pod-template", tmp_path / "pod.yaml")
        return cli("apply", scripted(**{"engine": None, "image": ROCM} | keys), *flags)

    return run


def pod_in(outcome):
    assert outcome.status == 0, outcome.err
    return tree.parse(outcome.out).plain()["spec"]["template"]["spec"]


def test_a_dry_run_prints_a_valid_job_with_the_template_s_parts(dry_run, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "canary-4f9a2c7e1b")
    env, serve = {"GATEWAY_TOKEN": "${GATEWAY_TOKEN}"}, {"tensor_parallel_size": 2}
    outcome = dry_run(TEMPLATE, env=env, serve=serve)
    pod, job = pod_in(outcome), tree.parse(outcome.out).plain()
    (container,) = pod["containers"]

    kubernetes_validate.validate(job, "1.34", strict=True)
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"
    assert pod["tolerations"] == [{"key": "amd.com/gpu", "operator": "Exists"}]
    assert pod["nodeSelector"] == {"amd.com/gpu.product-name": "MI300X"}
    assert container["image"] == ROCM
    assert container["resources"] == {"limits": {"memory": "64Gi", "amd.com/gpu": 2}}
    assert [m["mountPath"] for m in container["volumeMounts"]] == [
        "/weights",
        "/specctl",
        "/dev/shm",
    ]
    assert container["env"][-1]["valueFrom"]["secretKeyRef"]["key"] == "GATEWAY_TOKEN"
    assert "canary" not in outcome.out and "Prompt number" not in outcome.out


@pytest.mark.parametrize(
    ("image", "limits", "expected"),
    [
        ("vllm/vllm-openai:v0.27.1", {}, {"nvidia.com/gpu": 1}),
        ("vllm/vllm-openai-cpu:v0.27.1", {}, {}),
        (ROCM, {"amd.com/cpx_nps4": 1}, {"amd.com/cpx_nps4": 1}),
    ],
)
def test_the_gpus_follow_the_image_unless_the_template_names_them(dry_run, image, limits, expected):
    template = json.dumps({"spec": {"containers": [{"resources": {"limits": limits}}]}})

    assert (
        pod_in(dry_run(template, image=image))["containers"][0]["resources"]["limits"] == expected
    )


def test_two_images_take_turns_in_one_pod(dry_run):
    other = "vllm/vllm-openai-rocm:v0.28.0"
    pod = pod_in(dry_run(n=2, vary=[{"name": "a"}, {"name": "b", "image": other}]))
    containers = [*pod["initContainers"], *pod["containers"]]

    assert [(one["name"], one["image"]) for one in containers] == [
        ("receive-1", ROCM),
        ("receive-2", other),
        ("measure-1", ROCM),
        ("measure-2", other),
        ("measure-3", ROCM),
    ]
    assert all(one["resources"]["limits"] == {"amd.com/gpu": 1} for one in containers)


def test_a_recipe_without_an_image_is_refused(dry_run):
    outcome = dry_run(engine="./vllm", image=None)

    assert (outcome.status, "A pod runs a container image" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no pod template"),
        ("spec: [", "pod.yaml:1"),
        ("kind: Deployment", "holds a Deployment"),
        ("tolerations: []", "tolerations: Extra inputs"),
        ("spec: {containers: [{}, {}]}", "spec.containers"),
        ("spec: {containers: [{env: [{name: HF_TOKEN, value: abcdef123456}]}]}", "could read"),
        ("spec: {containers: [{env: [{name: VLLM_ROCM_USE_AITER, value: '1'}]}]}", "not be record"),
    ],
)
def test_a_bad_template_is_explained(tmp_path, text, said):
    (tmp_path / "pod.yaml").write_text(text)

    with pytest.raises(InputError, match=said):
        read_template(tmp_path / "pod.yaml")


@pytest.mark.parametrize("text", [None, "", "a: [", "- a", "current-context: gone"])
def test_an_unusable_kubeconfig_is_explained(cli, tmp_path, monkeypatch, text):
    if text is not None:
        (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    outcome = cli("doctor", "--on", "k8s", "--context", "none", "--offline", "--json")

    assert outcome.status == 3
    assert "cannot be used" in outcome.json["checks"][0]["detail"]


def job(failed=False, **spec):
    conditions = [{"type": "Failed", "status": "True"}] * failed
    return {
        "metadata": {"name": "j", "uid": "j"},
        "spec": spec,
        "status": {"conditions": conditions},
    }


def pod(state=None, **status):
    containers = [{"name": "measure-1", "image": "vllm:1", "state": state}] if state else []
    meta = {"name": "p", "uid": "p", "creationTimestamp": "", "ownerReferences": [{"uid": "j"}]}
    return {"metadata": meta, "status": {"containerStatuses": containers, **status}}


def ended(reason, status):
    return pod({"terminated": {"reason": reason, "exitCode": status}}, phase="Failed")


def waiting(reason, message=""):
    return pod({"waiting": {"reason": reason, "message": message}})


UNSCHEDULED = pod(conditions=[{"type": "PodScheduled", "status": "False", "message": "no GPU"}])
PREEMPTED = ended("Error", 137)
PREEMPTED["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]


@pytest.mark.parametrize(
    ("its_job", "its_pod", "event", "kind", "said"),
    [
        (job(), None, "FailedCreate", "fatal", "cannot be created: as the event says"),
        (job(suspend=True), None, "FailedCreate", "queued", "queue"),
        (job(), UNSCHEDULED, None, "blocked", "cannot be scheduled: no GPU"),
        (job(), waiting("PodInitializing"), "FailedMount", "blocked", "as the event says"),
        (
            job(),
            waiting("ErrImagePull", "denied"),
            None,
            "fatal",
            "vllm:1 cannot be pulled: denied",
        ),
        (job(), waiting("CreateContainerConfigError", "no secret"), None, "fatal", "no secret"),
        (job(True), ended("OOMKilled", 137), None, "fatal", "ran out of memory"),
        (job(True), ended("Error", 2), None, "fatal", "ended with status 2"),
        (job(True), ended("Error", 75), None, "lost", "released its GPUs"),
        (job(True), pod(reason="Evicted", message="low on disk"), None, "lost", "low on disk"),
        (job(True), PREEMPTED, None, "lost", "was stopped"),
        (job(True), None, "FailedCreate", "lost", "was deleted"),
    ],
)
def test_a_pod_s_trouble_has_a_cause(its_job, its_pod, event, kind, said):
    cause = cause_of(its_job, its_pod, [{"reason": event, "message": "as the event says"}])

    assert (cause.kind, said in cause.message) == (kind, True), cause


def test_trouble_that_has_passed_is_no_cause():
    events = [
        {"reason": reason, "message": "earlier"} for reason in ("FailedMount", "FailedCreate")
    ]

    assert cause_of(job(), pod({"running": {}}), events) is None


class ScriptedNamespace:
    """Every Job that is created meets the same fate."""

    name = "test"

    def __init__(self, fate, failures=0):
        self.fate, self.failures, self.created, self.exists = fate, failures, 0, False

    def items(self, resource, **_):
        if (failures := self.failures) > 0:
            self.failures = failures - 1
            raise Unanswered("The network is down.")
        found = dict(zip(("jobs", "pods"), self.fate, strict=True)).get(resource)
        return [found] if found and self.exists else []

    def create(self, *_):
        self.created, self.exists = self.created + 1, True

    def delete_job(self, _):
        self.exists = False


@pytest.mark.parametrize(
    ("fate", "failures", "raised", "said", "created"),
    [
        ((job(True), ended("OOMKilled", 137)), 0, Refused, "out of memory", 1),
        ((job(True), None), 0, Refused, "4 pods were lost", 4),
        ((job(), UNSCHEDULED), 10, Refused, "no GPU", 1),
        ((job(), None), 1000, Unanswered, "network is down", 0),
    ],
)
def test_following_ends_and_leaves_no_job(
    tmp_path, monkeypatch, fate, failures, raised, said, created
):
    clock = SimpleNamespace(now=1.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(follower, "time", clock)
    staged = SimpleNamespace(
        run=RunFolder(tmp_path),
        is_done=False,
        secret_values=dict,
        plan_turns=lambda: None,
        turns=[Turn(engine=None)],
        pod_template=PodTemplate(),
        needs=PodNeeds(images={"": ROCM}, gpus={}),
        task=SimpleNamespace(kit=SimpleNamespace(timeouts=Timeouts(boot=60))),
    )
    namespace = ScriptedNamespace(fate, failures)

    with pytest.raises(raised, match=said):
        follower.Follower(namespace, staged, {}).follow(detach=False)
    assert (namespace.created, namespace.exists) == (created, False)


def test_a_pod_s_specctl_finds_the_scan_s_plugin(cli, scripted, tmp_path, monkeypatch):
    def deliver(self, run, held):
        for name, source in Staged.of(run).delivery().items():
            (pod / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, pod / name)
        raise Refused("This cluster starts no pod.")

    pod = tmp_path / "pod"
    namespace = SimpleNamespace(context=None, server="none", name="n", lacking=lambda rights: [])
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    monkeypatch.setattr(place.Kubernetes, "namespace", namespace)
    monkeypatch.setattr(place, "jobs_of", lambda *_: [])
    monkeypatch.setattr(place.Kubernetes, "follow", deliver)
    monkeypatch.setattr(place.Kubernetes, "cancel", lambda *_: None)
    path = scripted(engine=None, image=f"{ROCM}@sha256:{'0' * 64}")
    assert "starts no pod" in cli("apply", path, "--on", "k8s", "--offline").err

    code = "from specctl.common.paths import bundled; print(bundled('containers'), end='')"
    folder = subprocess.check_output(
        [sys.executable, "-E", "-c", code], cwd=pod / agent.SOURCE, text=True
    )
    assert folder.startswith(str(pod))
    assert "class Worker" in Path(folder, PLUGIN).read_text()


def test_a_pod_sends_only_what_is_new_and_an_outcome_after_its_samples(tmp_path):
    names = ["run/boots/a/w/pass-1.json", "run/boots/a/w/outcome.json", "ended"]
    for name in (*names, "run/boots/sent/boot.json", "run/boots/a/.1.partial", "task.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    os.utime(tmp_path / "run/boots/sent/boot.json", (0, 0))
    known = dict(agent.changes(tmp_path, {}))
    (tmp_path / names[0]).write_text("longer")

    assert list(known) == names
    assert list(dict(agent.changes(tmp_path, known))) == names[:1]


def test_a_pod_s_files_land_only_among_the_results(tmp_path):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name in ("run/boots/a/boot.json", "run/lock.yaml", "run/boots/../../x", "other"):
            archive.addfile(tarfile.TarInfo(name))
        link = tarfile.TarInfo("run/boots/link")
        link.type, link.linkname = tarfile.SYMTYPE, "a"
        archive.addfile(link)
    stream.seek(0)
    store_results(stream, {}, tmp_path / "run", tmp_path / "staging")

    files = [file for file in tmp_path.rglob("*") if file.is_symlink() or file.is_file()]
    assert files == [tmp_path / "run/boots/a/boot.json"]


def test_wheels_are_chosen_for_the_pod_s_python(monkeypatch):
    asked = []
    monkeypatch.setattr(wheels, "_download", lambda arguments, *_: asked.extend(arguments))
    wheels.wheels_for("3.13-aarch64-2.28", offline=False)

    assert {"--python-version=3.13", "--platform=manylinux_2_28_aarch64"} <= set(asked)
    assert "--platform=manylinux_2_29_aarch64" not in asked
    with pytest.raises(Refused, match=r"has Python 3\.10"):
        wheels.wheels_for("3.10-x86_64-2.35", offline=False)


def test_the_client_imports_nothing_that_stays_here():
    requirements = {canonicalize_name(Requirement(r).name) for r in metadata.requires("specctl")}
    absent = [name.replace("-", "_") for name in (*wheels.STAYS_HERE, "kubernetes")]
    script = f"import sys; sys.modules |= dict.fromkeys({absent})\n"
    script += "import specctl.cli, specctl.runner.places.k8s.in_pod"

    assert {"matplotlib", "mlflow"} <= wheels.STAYS_HERE & requirements
    subprocess.run([sys.executable, "-c", script], check=True)


def test_doctor_reads_quota_and_gpus():
    quota = {"hard": {"requests.amd.com/gpu": "8"}, "used": {"requests.amd.com/gpu": "8"}}
    nodes = [{"status": {"allocatable": {"amd.com/gpu": n}}} for n in ("8", "4")]
    answers = {"version": {}, "resourcequotas": {"items": [{"status": quota}]}}
    answers["nodes"] = {"items": nodes}
    namespace = SimpleNamespace(name="test", server="test", lacking=lambda _: [])
    namespace.get = lambda path: answers[path.rpartition("/")[2]]
    *_, used, gpus = cluster_checks(SimpleNamespace(namespace=namespace, template=PodTemplate()))

    assert (used.status, used.detail) == ("warning", "requests.amd.com/gpu: 8 of 8 used")
    assert (gpus.status, gpus.detail) == ("ok", "12 amd.com/gpu, at most 8 on one node")
