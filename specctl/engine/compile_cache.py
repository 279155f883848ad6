"""What boots share of vLLM's compiled code: every kernel, but not every graph."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from specctl.engine.supervise import CACHE_OF_N, CACHE_ROOT
from specctl.experiment.setting import Setting
from specctl.methods.catalog import METHODS

KERNELS = "TRITON_CACHE_DIR"

# DFlash2, DSpine, LiLiCorr, DFly and several DSparks build N into their layers. These do not.
_SAME_AT_EVERY_N = (["DFlashDraftModel"], ["Qwen3DSparkModel"])


def cache_folder(setting: Setting, draft: Path | None) -> str | None:
    """vLLM's key leaves N out. A folder for this N alone, or None where every N can share one."""
    method = METHODS.get(setting.method)
    if not (method and method.parallel):
        return None
    subfolder = str(setting.speculative.get("subfolder") or "")
    return None if draft and _is_plain(draft / subfolder) else f"{CACHE_OF_N}{setting.n}"


def cache_env(root: str, folder: str | None) -> dict[str, str]:
    return {CACHE_ROOT: f"{root}/{folder}"} if folder else {}


def host_cache_env(env: Mapping[str, str], folder: str | None) -> dict[str, str]:
    """For an installed vLLM, which would build Triton's kernels afresh for each configuration.

    Triton keys a kernel by its source, constants and GPU, so all can share them.
    """
    caches = env.get("XDG_CACHE_HOME", "~/.cache")
    # Path.expanduser would raise for a pod's user who has no home.
    root = os.path.expanduser(env.get(CACHE_ROOT, f"{caches}/vllm"))  # noqa: PTH111
    return {KERNELS: env.get(KERNELS, f"{root}/specctl-kernels"), **cache_env(root, folder)}


def _is_plain(draft: Path) -> bool:
    try:
        config = json.loads((draft / "config.json").read_bytes())
        declared = config.get("speculators_model_type")
    except (OSError, ValueError, AttributeError):
        return False
    return config.get("architectures") in _SAME_AT_EVERY_N and declared in (
        None,
        "dflash",
        "dspark",
    )
