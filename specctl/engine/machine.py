"""The machine that a boot runs on."""

import os
import platform
import re
from pathlib import Path

from specctl.common import secrets
from specctl.engine.gpus import all_gpus, driver_version, granted
from specctl.experiment.machine import Machine
from specctl.methods.hardware import Platform

# Variables that an installed vLLM inherits, and that can change its speed or output.
_TUNING = re.compile(
    r"(VLLM|HIP|HSA|ROCM|AITER|MIOPEN|CUDA|NCCL|RCCL|TORCH|PYTORCH|TRITON|OMP|MKL|KMP)_"
    r"|PYTHONPATH$|LD_PRELOAD$|LD_LIBRARY_PATH$"
)


def read_machine(engine_platform: Platform | None = None, inherits_env: bool = False) -> Machine:
    gpus = [] if engine_platform == "cpu" else granted(all_gpus(), os.environ)
    rocm = Path(os.environ.get("ROCM_PATH", "/opt/rocm")) / ".info" / "version"
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Machine(
        host=platform.node(),
        system=f"{platform.system()} {platform.release()}",
        cpu=model[1] if model else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        gpus=gpus,
        driver=driver_version() if gpus else None,
        rocm=rocm.read_text().strip() if gpus and rocm.is_file() else None,
        environment={
            name: value
            for name, value in sorted(os.environ.items())
            if inherits_env and _TUNING.match(name) and not secrets.is_secret(name, value)
        },
    )
