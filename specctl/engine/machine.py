"""The machine that a boot runs on."""

import os
import platform
import re
from pathlib import Path

from specctl.engine import inherited
from specctl.engine.gpus import all_gpus, driver_version, granted
from specctl.experiment.machine import Machine
from specctl.methods.hardware import Platform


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
        environment=inherited.counted() if inherits_env else {},
    )
