"""A setting as something to deploy: a shell command, `docker run`, Compose or Kubernetes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.experiment.setting import Setting, Weights
from specctl.lock.hub import split_revision
from specctl.methods.flags import to_arguments
from specctl.methods.hardware import Platform
from specctl.plan.command import speculative_config
from specctl.recipe.source import placeholder
from specctl.render.templates import render

_NO_GPU = "This asks for no GPU, as the image's platform is unknown: set `hardware` in the recipe."


@dataclass(frozen=True)
class Deployment:
    name: str
    setting: Setting
    files: dict[str, Path]  # by their spelling under `serve`
    env: dict[str, str]
    executable: str
    image: str | None
    platform: Platform | None
    remarks: list[str]


def export(deployment: Deployment, form: str) -> str:
    in_container = form != "shell"
    if in_container and not deployment.image:
        raise InputError(f"`{form}` needs a Docker image, and this has none", "Add --image IMAGE.")
    # A run folder is someone's plain JSON, and a shell cannot quote a variable's name.
    if odd := [name for name in deployment.env if not re.fullmatch(r"(?a)[A-Za-z_]\w*", name)]:
        raise InputError(f"`{odd[0]}` cannot be the name of a variable", "The run is damaged.")
    mounts: dict[str, str] = {}

    def place(source: object, inside: str) -> str:
        if in_container:
            mounts[inside] = str(source)
        return inside if in_container else str(source)

    def located(weights: Weights, role: str) -> tuple[str, dict[str, str]]:
        if paths.is_local(weights.name):
            return place(weights.name, f"/models/{role}"), {}
        repository, revision = split_revision(weights.name)
        return repository, {"revision": revision} if "@" in weights.name else {}

    setting = deployment.setting
    model, revision = located(setting.target, "target")
    files = {
        flag: place(deployment.files[setting.serve[flag]], f"/files/{setting.file_name(flag)}")
        for flag in setting.files
    }
    named = {"served_model_name": deployment.name} if model in mounts else {}
    flags = [
        to_arguments({k: v}) for k, v in {**revision, **named, **setting.serve, **files}.items()
    ]
    if not setting.is_baseline:
        # A draft does not inherit --revision, not even one inside the target.
        inside_target = revision if setting.method in ("mtp", "dspark", "dfly") else {}
        draft, pinned = located(setting.draft, "draft") if setting.draft else (None, inside_target)
        config = json.dumps({**speculative_config(setting, draft), **pinned})
        flags.append(["--speculative-config", config])
    from_host = [name for name, value in deployment.env.items() if value == placeholder(name)]
    remarks = [
        *deployment.remarks,
        *([_NO_GPU] if in_container and not deployment.platform else []),
    ]
    return render(
        f"export.{form}.j2",
        deployment=deployment,
        remarks=remarks,
        quoted=_yaml_text,
        name=re.sub(r"[^a-z0-9]+", "-", f"vllm-{deployment.name.lower()}")[:63].strip("-"),
        model=model,
        flags=[flag for flag in flags if flag],
        env={name: value for name, value in deployment.env.items() if name not in from_host},
        from_host=list(dict.fromkeys([*from_host, *(["HF_TOKEN"] if in_container else [])])),
        mounts=mounts,
    )


def _yaml_text(text: str) -> str:
    """JSON's string, but YAML also needs characters such as DEL and U+2028 escaped."""
    quoted = json.dumps(text, ensure_ascii=False).replace("{{", "{\\x7b")  # not Helm's to fill
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)
