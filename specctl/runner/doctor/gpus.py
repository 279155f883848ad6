"""`doctor`'s checks on the CPU, the GPUs, their driver and their device files."""

import grp
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from specctl.common import limits
from specctl.engine import gpus as gpu_probe
from specctl.engine.claims import is_busy
from specctl.experiment.machine import Gpu, Machine
from specctl.runner.doctor.diagnosis import Check

_WHOLE_CARD = (
    "Expect a fraction of a card's speed and memory. For whole cards, stop their work and run "
    "`sudo amd-smi set --gpu all --compute-partition SPX`"
)
_ONE_MEMORY = ", after `sudo amd-smi set --gpu all --memory-partition NPS1` and a driver reload"
_IDLE = "Stop what uses it (`{tool}` lists that), or choose others with --gpus."
_PASS_DEVICES = (
    "In a container, start it with `--device /dev/kfd --device /dev/dri`; in a pod or a job, "
    "ask for a GPU."
)


def hardware_checks(machine: Machine, has_docker: bool) -> Iterator[Check]:
    detail = f"{machine.cpu}, {machine.cores} cores, {limits.size(machine.memory)}"
    yield Check(name="CPU", status="ok", detail=detail)
    yield from map(_gpu, machine.gpus)
    if not machine.gpus:
        yield _why_no_gpu()
        return
    rocm = f", ROCm {machine.rocm}" if machine.rocm else ""
    yield Check(name="Driver", status="ok", detail=f"{machine.driver or 'in the kernel'}{rocm}")
    if machine.gpus[0].platform == "rocm":
        yield _access(str(gpu_probe.KFD), [gpu_probe.KFD], has_docker)
        yield _access("Render nodes", list(map(gpu_probe.device_file, machine.gpus)), has_docker)


def closed(devices: Sequence[Path]) -> list[Path]:
    return [device for device in devices if not os.access(device, os.R_OK | os.W_OK)]


def _gpu(gpu: Gpu) -> Check:
    use, fixes = gpu_probe.use_of(gpu), []
    modes = "/".join(filter(None, (gpu.compute_partition, gpu.memory_partition)))
    size = limits.size(gpu.memory) + (" partition" if gpu.is_partition else "")
    facts = [gpu.name, gpu.gfx, gpu.pci_address, modes, size, gpu.render_node]
    if use.memory is not None:
        whose = " on its card" if gpu.is_partition else ""
        facts.append(f"{limits.size(use.memory)} in use{whose}, {use.percent or 0}% busy")
    if gpu.is_partition:
        is_split = gpu.memory_partition not in (None, "NPS1")
        fixes.append(f"{_WHOLE_CARD}{_ONE_MEMORY if is_split else ''}.")
    if is_busy(use):
        fixes.append(_IDLE.format(tool="amd-smi process" if gpu.gfx else "nvidia-smi"))
    return Check(
        name=f"GPU {gpu.index}",
        status="warning" if fixes else "ok",
        detail=", ".join(filter(None, facts)),
        fix=" ".join(fixes) or None,
    )


def _why_no_gpu() -> Check:
    if gpu_probe.all_gpus():
        names = " and ".join(name for name in gpu_probe.CHOOSING_VARIABLES if name in os.environ)
        detail = "environment variables hide every GPU"
        return Check(name="GPU", status="absent", detail=detail, fix=f"Change or unset {names}.")
    if listed := gpu_probe.amd_topology():
        detail = f"the driver has {len(listed)} x {listed[0].name}, and /dev/dri has none of them"
        return Check(name="GPU", status="warning", detail=detail, fix=_PASS_DEVICES)
    if not (cards := gpu_probe.amd_cards_on_the_bus()):
        return Check(
            name="GPU", status="absent", detail="there is none, and `engine: cpu` needs none"
        )
    if (gpu_probe.SYS / "module/amdgpu").exists():
        problem, fix = (
            "the driver shows no GPU to this process",
            f"{_PASS_DEVICES} Otherwise, see `dmesg`.",
        )
    else:
        problem = "the amdgpu driver is not loaded"
        fix = "Run `sudo modprobe amdgpu`. If there is no such module, install AMD's amdgpu-dkms."
    detail = f"there is an AMD GPU at {', '.join(cards)}, but {problem}"
    return Check(name="GPU", status="warning", detail=detail, fix=fix)


def _access(name: str, devices: Sequence[Path], has_docker: bool) -> Check:
    if not all(device.exists() for device in devices):
        return Check(name=name, status="warning", detail="it is missing", fix=_PASS_DEVICES)
    if not (denied := closed(devices)):
        return Check(name=name, status="ok", detail="this user can read and write")
    who = "only Docker can use the GPUs" if has_docker else "no engine can use the GPUs"
    detail = f"this user cannot open {', '.join(device.name for device in denied)}, so {who}"
    groups = ",".join(sorted({_group_of(device) for device in denied}))
    fix = f"Run `sudo usermod -aG {groups} $USER`, and log in again."
    if "root" in groups.split(","):
        fix = "Give the devices to the `render` group with a udev rule, and join that group."
    return Check(name=name, status="warning", detail=detail, fix=fix)


def _group_of(device: Path) -> str:
    number = device.stat().st_gid
    try:
        return grp.getgrgid(number).gr_name
    except KeyError:  # A container need not know the host's groups.
        return str(number)
