"""A setting as something to deploy: a shell command, `docker run`, Compose or Kubernetes."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.experiment.setting import Setting, Weights
from specctl.lock.hub import split_revision
from specctl.methods.flags import to_arguments
from specctl.methods.hardware import Platform
from specctl.planning.command import speculative_config
from specctl.recipe.secrets import placeholder
from specctl.render.templates import render

GPU_RESOURCES = {"rocm": "amd.com/gpu", "cuda": "nvidia.com/gpu"}  # in Kubernetes

_NO_GPU = (
    "No GPU is requested, since the image's platform is unknown. Set `hardware` in the recipe."
)
_GPU_NUMBERS = re.compile(r"\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_FILES_FOLDER = "vllm-files"  # where a script writes the files that it carries


@dataclass(frozen=True)
class ServerFile:
    """A file that a flag names, such as a chat template."""

    name: str  # made from its hash
    spelling: str  # as the recipe has it
    path: Path | None  # None for a run's copy, which must not be needed once the run is deleted
    text: str | None  # None if it is missing, large or binary, or holds a secret

    @property
    def resource(self) -> str:
        """Its name in Kubernetes or Compose."""
        return f"vllm-file-{self.name[:12]}"


@dataclass(frozen=True)
class Deployment:
    name: str
    setting: Setting
    files: dict[str, ServerFile]  # by flag
    env: dict[str, str]
    executable: str
    image: str | None
    platform: Platform | None
    remarks: list[str]
    replicas: int | None = None  # None unless the run counted them

    @property
    def local_weights(self) -> dict[str, str]:
        """The folders on this machine, by role: `target` and `draft`."""
        weights = {"target": self.setting.target, "draft": self.setting.draft}
        return {role: w.name for role, w in weights.items() if w and paths.is_local(w.name)}


def export(deployment: Deployment, form: str) -> str:
    in_container = form != "shell"
    if in_container and not deployment.image:
        raise InputError(
            f"The format `{form}` needs a Docker image, and this setting has none.",
            "Add --image IMAGE, or put the setting in your own manifest with --into FILE.",
        )
    name = re.sub(r"[^a-z0-9]+", "-", f"vllm-{deployment.name.lower()}")[:63].strip("-")
    allots_gpus = form == "k8s" or (form, deployment.platform) == ("compose", "cuda")
    env, from_host, remarks = variables(deployment, allots_gpus)
    weights, files = deployment.local_weights, deployment.files
    if in_container:
        places = {role: f"/models/{role}" for role in weights}
        file_places = {flag: f"/files/{file.name}" for flag, file in files.items()}
    else:
        places, file_places = weights, {flag: _on_host(file) for flag, file in files.items()}
    model, flags = server_flags(deployment.setting, places, file_places)
    if in_container and "target" in weights:
        flags = {"served_model_name": deployment.name, **flags}
    if "served_model_name" not in deployment.setting.serve:
        remarks.append(
            f"Requests must name the model {flags.get('served_model_name', model)}. "
            "If your clients use another name, give it to --served-model-name."
        )
    distinct = list({file.name: file for file in files.values()}.values())
    carried = [file for file in distinct if file.text is not None and not file.path]
    return render(
        f"export.{form}.j2",
        deployment=deployment,
        remarks=[*deployment.remarks, *remarks, *_steps_left(deployment, form, name)],
        name=name,
        model=model,
        flags=[words for flag, value in flags.items() if (words := to_arguments({flag: value}))],
        env=env,
        from_host=list(dict.fromkeys([*from_host, *(["HF_TOKEN"] if in_container else [])])),
        weights=weights,
        downloads=len(weights) < 1 + bool(deployment.setting.draft),
        mounts={places[role]: source for role, source in weights.items()}
        | {f"/files/{file.name}": str(file.path) for file in distinct if file.path},
        files=distinct,
        carried=carried,
        folder=_FILES_FOLDER,
        gpu_resource=GPU_RESOURCES.get(str(deployment.platform)),
    )


def server_flags(
    setting: Setting, weights: Mapping[str, str], files: Mapping[str, str]
) -> tuple[str, dict[str, Any]]:
    """The model argument and the flags, given where the server finds local weights and files."""

    def located(source: Weights, role: str) -> tuple[str, dict[str, str]]:
        if role in weights:
            return weights[role], {}
        repository, revision = split_revision(source.name)
        return repository, {"revision": revision} if "@" in source.name else {}

    model, revision = located(setting.target, "target")
    flags = {**revision, **setting.serve, **files}
    if not setting.is_baseline:
        # A draft does not inherit --revision, not even one inside the target.
        inside_target = revision if setting.method in ("mtp", "dspark", "dfly") else {}
        draft, pinned = located(setting.draft, "draft") if setting.draft else (None, inside_target)
        flags["speculative_config"] = json.dumps({**speculative_config(setting, draft), **pinned})
    return model, flags


def variables(
    deployment: Deployment, allots_gpus: bool
) -> tuple[dict[str, str], list[str], list[str]]:
    """The variables to set, the names of those that the user supplies, and remarks."""
    # A run folder is someone's plain JSON, and a shell cannot quote a variable's name.
    if odd := [name for name in deployment.env if not re.fullmatch(r"(?a)[A-Za-z_]\w*", name)]:
        raise InputError(
            f"`{odd[0]}` cannot be the name of a variable.",
            "The run's record is damaged or was edited. Apply the recipe again.",
        )
    dropped = [name for name in deployment.env if allots_gpus and _GPU_NUMBERS.fullmatch(name)]
    env = {name: value for name, value in deployment.env.items() if name not in dropped}
    from_host = [name for name, value in env.items() if value == placeholder(name)]
    remark = (
        "These variables are left out, because GPU numbers are valid only on the measured "
        f"machine: {', '.join(dropped)}."
    )
    return {n: env[n] for n in env if n not in from_host}, from_host, [remark] if dropped else []


def _on_host(file: ServerFile) -> str:
    return str(file.path or f"./{_FILES_FOLDER}/{file.name}")


def _steps_left(deployment: Deployment, form: str, name: str) -> Iterator[str]:
    """What the user must supply before this starts, or before it carries the whole load."""
    if form != "shell" and not deployment.platform:
        yield _NO_GPU
    if form != "k8s" and (deployment.replicas or 1) > 1:
        yield f"The load needs {deployment.replicas} replicas of this server, and this starts one."
    for role, source in deployment.local_weights.items() if form == "k8s" else ():
        yield f"First copy {source} to the folder `{role}` of a volume claim named {name}-models."
    for file in deployment.files.values():
        if file.text is None and form == "k8s":
            source = shlex.quote(f"--from-file={file.name}={file.path or file.spelling}")
            yield f"First run: kubectl create secret generic {file.resource} {source}"
        elif file.text is None and not file.path:
            yield f"First copy {file.spelling} to {_on_host(file)}."
