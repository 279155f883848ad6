"""Which boots must not share vLLM's compile cache, whose key leaves N out."""

import json
from collections.abc import Mapping
from pathlib import Path

from specctl.experiment.setting import Setting
from specctl.methods.catalog import METHODS

CACHE_ROOT = "VLLM_CACHE_ROOT"

# DFlash2, DSpine, LiLiCorr, DFly and several DSparks build N into their layers. These do not.
_SAME_AT_EVERY_N = (["DFlashDraftModel"], ["Qwen3DSparkModel"])


def cache_folder(setting: Setting, draft: Path | None) -> str | None:
    """A folder within the cache for this N alone, or None where every N can share it."""
    method = METHODS.get(setting.method)
    if not (method and method.parallel):
        return None
    subfolder = str(setting.speculative.get("subfolder") or "")
    return None if draft and _is_plain(draft / subfolder) else f"specctl-n{setting.n}"


def cache_env(root: str, folder: str | None) -> dict[str, str]:
    return {CACHE_ROOT: f"{root}/{folder}"} if folder else {}


def host_root(env: Mapping[str, str]) -> str:
    """Where an installed vLLM keeps its cache."""
    caches = env.get("XDG_CACHE_HOME", "~/.cache")  # vLLM expands the `~`
    return env.get(CACHE_ROOT, f"{caches}/vllm")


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
