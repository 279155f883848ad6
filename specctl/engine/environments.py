"""Hash-pinned Python environments that specctl installs into its cache, such as the CPU engine."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from specctl.common import paths
from specctl.common.files import hash_data

CPU_VERSION = "0.32.0"

_MOST_THREADS = 8


def environment_folder(name: str) -> Path:
    """`name` is a folder under containers/ with an install.py and the lists that it installs."""
    lists = sorted((paths.bundled("containers") / name).glob("*.txt"))
    pinned = hash_data([sys.version_info[:2], *(file.read_text() for file in lists)])
    return paths.cache() / "engines" / f"{name}-{pinned[:12]}"


def is_installed(name: str) -> bool:
    return (environment_folder(name) / "complete").exists()


def cpu_env(serve: Mapping[str, object]) -> dict[str, str]:
    """Unbound threads, with a core left for the API server, suffer least from other work."""
    threads = min(_MOST_THREADS, max(1, len(os.sched_getaffinity(0)) - 1))
    env = {
        "OMP_NUM_THREADS": str(threads),
        # The ngram proposer sets OpenMP to this many, which its baseline would not get.
        "NUMBA_NUM_THREADS": str(threads),
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_CPU_KVCACHE_SPACE": "2",
        # Spares a lone worker its own process, and so a third of the imports at each boot.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    }
    if serve.get("kv_cache_memory_bytes"):  # vLLM would prefer the variable to it.
        del env["VLLM_CPU_KVCACHE_SPACE"]
    # Even in eager mode, the first request for log-probabilities would call a C++ compiler.
    return {**env, "TORCH_COMPILE_DISABLE": "1"} if serve.get("enforce_eager") else env
