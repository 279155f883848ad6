"""A setting, with all that a server outside specctl needs for it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from specctl.analysis.choose import Choice
from specctl.common import limits, outlet
from specctl.common.errors import InputError
from specctl.common.files import hash_file
from specctl.common.findings import Finding
from specctl.common.unresolved import UnpinnedKind
from specctl.engine import environments
from specctl.engine.identify import platform_in_name
from specctl.experiment.setting import Setting
from specctl.lock.image_file import image_file
from specctl.lock.model import Lock
from specctl.lock.resolved import ResolvedVariant
from specctl.methods.budget import Budget, slots_per_sequence
from specctl.methods.catalog import METHODS
from specctl.methods.flags import whole_number
from specctl.methods.hardware import Platform
from specctl.methods.server import BACKEND_KEY
from specctl.methods.versions import version_in_tag
from specctl.planning.settings import baselines_of, settings_of
from specctl.render.exports import Deployment, ServerFile
from specctl.runner.export.subfolders import for_export

_BUDGET_FLAGS = ("max_num_seqs", "max_num_batched_tokens")
_LARGE_GPU_DEFAULTS = Budget(8192, 1024)
_LARGEST_EMBEDDED_FILE = limits.MIB  # Kubernetes' limit for a ConfigMap


def deployment_of(
    lock: Lock, setting: Setting, files: dict[str, Path], image: str | None, remarks: list[str]
) -> Deployment:
    pins = lock.pins
    setting, fetching = for_export(setting, version_in_tag(image) if image else pins.vllm)
    remarks += fetching
    setting, measuring_only = _without_measuring_keys(setting, lock)
    if measuring_only:
        remarks.append(
            f"These keys are left out, as they are only for measuring: {', '.join(measuring_only)}."
        )
    platform = pins.platform
    if image:
        platform = platform_in_name(image) or (None if lock.engine == "cpu" else platform)
        setting, foreign = _for_another_engine(setting, lock, platform)
        if foreign:
            remarks.append(
                f"These keys are left out, as they suit another engine: {', '.join(foreign)}."
            )
    env = setting.env
    executable = "vllm" if image or lock.engine in (None, "system") else str(lock.engine)
    if lock.engine == "cpu" and not image:
        executable = str(environments.environment_folder("cpu") / "bin" / "vllm")
        env = environments.cpu_env(setting.serve) | env
        if not environments.is_installed("cpu"):
            remarks.append("The CPU engine is not installed yet: `specctl apply` installs it.")
    if pins.vllm:
        remarks.append(
            f"The recipe is locked to vLLM {pins.vllm}{', not to this image' if image else ''}."
        )
    replaced: tuple[UnpinnedKind, ...] = ("image", "local_image") if image else ()
    if loose := pins.unpinned_except("prompts", *replaced):
        remarks.append(f"These are not pinned, so they may change: {', '.join(loose)}.")
    if not image and (file := image_file(lock.image, Path())):
        remarks.append(f"Run this inside the Apptainer file {file}, in which it was measured.")
    else:
        image = image or lock.image
    name = lock.model.partition("@")[0].rpartition("/")[2]
    needed = {f: _server_file(setting, f, files[setting.serve[f]]) for f in setting.files}
    return Deployment(name, setting, needed, env, executable, image, platform, remarks)


def left_out(findings: Sequence[Finding], setting: Setting) -> list[str]:
    """Flags that were taken out of the recipe when it was read. A variable keeps its name."""
    names = dict.fromkeys(found.dropped_flag for found in findings if found.dropped_flag)
    return [
        "The secret api_key is left out. Unless you set VLLM_API_KEY, anyone can use this server."
        if name == "api_key"
        else f"The flag {name} holds a secret, so it is left out. Add it yourself."
        for name in names
        if name not in setting.env
    ]


def _server_file(setting: Setting, flag: str, path: Path) -> ServerFile:
    sha256, text = setting.files[flag], None
    with suppress(OSError, UnicodeDecodeError):
        # The hash also keeps someone else's run from naming any file of this machine.
        is_small = path.is_file() and path.stat().st_size <= _LARGEST_EMBEDDED_FILE
        if is_small and hash_file(path) == sha256 and not outlet.secret_line(path):
            text = None if b"\0" in (data := path.read_bytes()) else data.decode()
    is_stored_copy = path.name == sha256  # as run folders and registries name theirs
    own_path = None if is_stored_copy else path
    return ServerFile(setting.file_name(flag), setting.serve[flag], own_path, text)


def _name_in_lock(setting: Setting, lock: Lock) -> str:
    """Its candidate's, or that of the candidate from which the run derived it."""
    for stated in settings_of(lock):
        if any(one.candidate == setting.candidate for one in stated.derived_like(setting)):
            return stated.candidate
    return setting.candidate


def _without_measuring_keys(setting: Setting, lock: Lock) -> tuple[Setting, list[str]]:
    """Drop the speculative keys that the lock set only so that passes stay independent."""
    defaults = METHODS[setting.method].defaults if setting.method in METHODS else {}
    derived = {one.key for one in lock.pins.derived}
    candidate = _name_in_lock(setting, lock)
    keys = [key for key in defaults if f"{candidate}.speculative.{key}" in derived]
    kept = {key: value for key, value in setting.speculative.items() if key not in keys}
    dropped = [key for key in keys if key in setting.speculative]
    return setting.model_copy(update={"speculative": kept}), dropped


def _for_another_engine(
    setting: Setting, lock: Lock, platform: Platform | None
) -> tuple[Setting, list[str]]:
    """Less what the lock derived for specctl's CPU build, or for another maker's GPUs."""
    candidate = _name_in_lock(setting, lock)

    def is_foreign(section: str, key: str, value: Any) -> bool:
        names = (f"{section}.{key}", f"{candidate}.{section}.{key}")
        if not any(old.key in names and old.value == value for old in lock.pins.derived):
            return False
        if key == BACKEND_KEY:
            return platform != lock.pins.platform
        return lock.engine == "cpu" and section == "serve" and key not in _BUDGET_FLAGS

    sections = {"serve": dict(setting.serve), "speculative": dict(setting.speculative)}
    foreign = [(s, k) for s, keys in sections.items() for k in keys if is_foreign(s, k, keys[k])]
    for section, key in foreign:
        del sections[section][key]
    return setting.model_copy(update=sections), list(dict.fromkeys(key for _, key in foreign))


def stated_setting(resolved: ResolvedVariant, choice: Choice) -> Setting:
    """The one setting that a recipe states.

    A lock is exported as it stands. For a recipe, what the lock adds only for measuring
    is left out: a lone server keeps vLLM's defaults.
    """
    derived = {} if resolved.source.recipe.pins else {d.key: d.value for d in resolved.pins.derived}
    settings = [_as_written(setting, derived) for setting in settings_of(resolved.lock)]
    if choice.candidate and choice.candidate.startswith("baseline"):
        plain = baselines_of([setting for setting in settings if not setting.is_baseline])
        taken = {setting.candidate for setting in settings}
        settings += [setting for setting in plain.values() if setting.candidate not in taken]
    chosen = [setting for setting in settings if choice.admits(setting)]
    if len(chosen) != 1:
        labels = ", ".join(setting.label for setting in chosen or settings)
        problem = (
            "several settings, and no run to say which is best" if chosen else "no such setting"
        )
        raise InputError(
            f"The recipe has {problem}.", f"Use --candidate and -n to choose from: {labels}."
        )
    return _with_default_budget(chosen[0], derived)


def _as_written(setting: Setting, derived: dict[str, Any]) -> Setting:
    def written(section: str, keys: dict[str, Any]) -> dict[str, Any]:
        return {
            k: v
            for k, v in keys.items()
            # Without a derived backend, the server would fail or corrupt its output.
            if k == BACKEND_KEY or f"{setting.candidate}.{section}.{k}" not in derived
        }

    sections = {"env": setting.env, "speculative": setting.speculative}
    return setting.model_copy(update={name: written(name, keys) for name, keys in sections.items()})


def _with_default_budget(setting: Setting, derived: dict[str, Any]) -> Setting:
    """Drop the token budget that the lock derived, unless the server would not start then."""
    budget = [
        flag for flag in _BUDGET_FLAGS if derived.get(f"serve.{flag}") == setting.serve.get(flag)
    ]
    serve = {flag: value for flag, value in setting.serve.items() if flag not in budget}
    tokens = whole_number(serve, "max_num_batched_tokens") or _LARGE_GPU_DEFAULTS.tokens
    sequences = whole_number(serve, "max_num_seqs") or _LARGE_GPU_DEFAULTS.sequences
    slots = slots_per_sequence(
        setting.method if setting.method in METHODS else None, setting.n or 1, setting.speculative
    )
    return setting.model_copy(update={"serve": serve}) if tokens > sequences * slots else setting
