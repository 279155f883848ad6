"""What a recipe's `image` or `engine` stands for."""

import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from specctl.common import paths
from specctl.common.errors import ObstacleError, closest
from specctl.common.findings import error, note, warning
from specctl.engine import environments, installed
from specctl.lock.folders import hash_content
from specctl.lock.image_file import image_file, split_digest
from specctl.lock.model import Lock
from specctl.lock.resolved import EngineFacts, ResolvedVariant
from specctl.methods.hardware import Platform
from specctl.methods.versions import version_in_tag
from specctl.recipe.source import Source

if TYPE_CHECKING:
    from specctl.engine.images import LocalImage

# containers/cpu and containers/rocm set these.
_VERSION_LABEL = "dev.specctl.vllm-version"
_CPU_BUILD_LABEL = "dev.specctl.cpu-engine"


def identify(
    source: Source, earlier: Lock | None, *, quick: bool, offline: bool, update: bool = False
) -> EngineFacts:
    """With `quick`, nothing is run and no registry is asked."""
    recipe = source.recipe
    if recipe.servers:
        return EngineFacts()
    if file := image_file(recipe.image, source.folder):
        return _file_facts(file, split_digest(str(recipe.image))[1], quick)
    if recipe.image:
        locked = earlier.image or "" if earlier else ""
        image = locked if locked.startswith(f"{recipe.image}@") else recipe.image
        return _image_facts(image, quick, ask_registry=not (quick or offline), update=update)
    if recipe.engine == "cpu":
        return EngineFacts(environments.CPU_VERSION, "cpu", is_cpu_build=True)
    return _executable_facts(str(recipe.engine), source.folder, quick)


def identity(resolved: ResolvedVariant) -> str:
    """Equal only for the very same engine."""
    lock = resolved.lock
    if lock.image:
        return resolved.engine.digest or resolved.engine.image_id or lock.image
    if lock.engine == "cpu":
        return environments.environment_folder("cpu").name
    executable = find_executable(str(lock.engine), resolved.source.folder)
    return f"{resolved.engine.version} {executable and installed.fingerprint(executable)}"


def is_opaque_wrapper(resolved: ResolvedVariant) -> bool:
    """Whether the engine could have changed without changing its `identity`."""
    if resolved.lock.engine in (None, "cpu"):
        return False
    executable = find_executable(str(resolved.lock.engine), resolved.source.folder)
    return executable is not None and not installed.can_fingerprint(executable)


def require_pinned(facts: EngineFacts, was_pinned: bool) -> None:
    """For `lock`, which must not trade a digest for a bare tag, nor pass over a refusal."""
    for found in facts.findings:
        if found.code == "unchecked" and (was_pinned or found.severity != "note"):
            raise ObstacleError(found.message, found.fix)


def name_says_all(image: str) -> bool:
    """Whether the image itself has nothing to add. vLLM's own carry no labels of ours."""
    return bool(platform_in_name(image) and (version_in_tag(image) or image.startswith("vllm/")))


def _image_facts(image: str, quick: bool, ask_registry: bool, update: bool) -> EngineFacts:
    digest = image.partition("@")[2] or None
    named = EngineFacts(version_in_tag(image), platform_in_name(image), digest)
    if quick and named.version and named.platform:
        return named
    from specctl.engine import images

    local = images.local_image(image)
    # As with `docker run`, an image on this machine wins over the registry's.
    if not digest and ask_registry and (update or not local):
        try:
            digest = images.registry_digest(image)
        except ObstacleError as failure:
            if not local or local.digest:  # One that was never pushed is pinned by its id.
                kind = note if isinstance(failure, images.NoRegistry) else warning
                doubt = kind("unchecked", failure.message, failure.fix, ("image",))
                named = replace(named, findings=(doubt,))
        if digest:
            image = f"{image}@{digest}"
            local = images.local_image(image)
    if local:
        digest = digest or local.digest
        return _with(local, replace(named, digest=digest, image_id=None if digest else local.id))
    is_worth_asking = digest and ask_registry and not name_says_all(image)
    remote = images.registry_image(image) if is_worth_asking else None
    return _with(remote, replace(named, digest=digest))


def _file_facts(file: Path, pinned: str | None, quick: bool) -> EngineFacts:
    """An Apptainer file is pinned by its hash, which stands where a digest would."""
    named = EngineFacts(platform=platform_in_name(file.name), digest=pinned)
    if not file.is_file():
        fix = (
            "Name a .sif file, relative to the recipe. To convert a sandbox, use `apptainer build`."
        )
        missing = error("engine-missing", f"There is no image file {file}.", fix, ("image",))
        return replace(named, findings=(missing,))
    if quick:
        return named
    from specctl.engine.image_files import described

    digest = f"sha256:{hash_content(file)}"
    if pinned and pinned != digest:
        message = f"The lock pins {file} to {pinned}, but the file is now {digest}."
        drift = error("lock-drift", message, "Restore it, or lock the recipe again.", ("image",))
        return replace(named, findings=(drift,))
    return _with(described(file), replace(named, digest=digest))


def _with(image: "LocalImage | None", named: EngineFacts) -> EngineFacts:
    """What the name says, and what the image adds to that."""
    if image is None:
        return named
    return replace(
        named,
        version=image.labels.get(_VERSION_LABEL) or named.version,
        platform=named.platform or platform_in_variables(image.variables),
        is_cpu_build=_CPU_BUILD_LABEL in image.labels,
    )


def platform_in_name(image: str) -> Platform | None:
    words = set(re.split(r"[^a-z]+", image.partition("@")[0].lower()))
    if "rocm" in words:
        return "rocm"
    if "cpu" in words:
        return "cpu"
    return "cuda" if "cuda" in words or re.search(r"vllm/vllm-openai(:|@|$)", image) else None


def platform_in_variables(variables: frozenset[str]) -> Platform | None:
    if variables & {"ROCM_PATH", "PYTORCH_ROCM_ARCH"}:
        return "rocm"
    if "CUDA_VERSION" in variables:
        return "cuda"
    return "cpu" if any(name.startswith("VLLM_CPU") for name in variables) else None


def _executable_facts(name: str, folder: Path, quick: bool) -> EngineFacts:
    executable = find_executable(name, folder)
    if executable is None and name == "system":
        fix = "`apply` needs one. Ignore this if the recipe is for another machine."
        absent = note("engine-missing", "There is no `vllm` on PATH here.", fix, ("engine",))
        return EngineFacts(findings=(absent,))
    if executable is None:
        meant = closest(name.lower(), ("cpu", "system"))
        fix = f"Did you mean `{meant}`?" if meant else "Give cpu, system, or the path of `vllm`."
        message = f"There is no executable {paths.absolute(name, folder)}."
        return EngineFacts(findings=(error("engine-missing", message, fix, ("engine",)),))
    if found := installed.installation_of(executable):
        return EngineFacts(
            found.version,
            found.platform,
            options=installed.options_in(found.package),
            packages=found.packages,
        )
    return EngineFacts(None if quick else _reported_version(executable))


def find_executable(name: str, folder: Path) -> Path | None:
    path = shutil.which("vllm") if name == "system" else paths.absolute(name, folder)
    is_program = path and Path(path).is_file() and os.access(path, os.X_OK)
    return Path(path).absolute() if path and is_program else None


def _reported_version(executable: Path) -> str | None:
    try:
        command = [str(executable), "--version"]
        said = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=90)
    except (OSError, subprocess.TimeoutExpired):
        return None
    versions = re.findall(rb"^(?:vllm )?v?(\d+\.\d+[\w.+-]*)\s*$", said.stdout, re.MULTILINE)
    return str(versions[-1].decode()) if versions else None
