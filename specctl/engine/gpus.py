"""The machine's GPUs: AMD's from the kernel's KFD topology, NVIDIA's through NVML."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from specctl.common.model import Model
from specctl.experiment.machine import Gpu

KFD = Path("/dev/kfd")
SYS = Path("/sys")
NVIDIA_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL
VISIBILITY_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")

# PCI device ids, for boards whose firmware gives no product name.
_AMD_NAMES = {
    0x740F: "MI210",
    0x74A1: "MI300X",
    0x74B5: "MI300X",
    0x74A5: "MI325X",
    0x74B9: "MI325X",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
}
_VRAM_HEAPS = (1, 2)  # public and private frame buffer


class Use(Model):
    memory: int | None = None
    percent: int | None = None


def all_gpus() -> list[Gpu]:
    return _amd_gpus() or _nvidia_gpus()


def granted(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """Those that the environment or a scheduler leaves visible."""
    on_rocm = any(gpu.platform == "rocm" for gpu in gpus)
    outer = env.get("ROCR_VISIBLE_DEVICES") if on_rocm else None
    # HIP numbers the GPUs that the ROCr runtime below it has left visible.
    visible = [
        gpu.model_copy(update={"ordinal": ordinal})
        for ordinal, gpu in enumerate(_listed(gpus, outer))
    ]
    names = VISIBILITY_VARIABLES if on_rocm else ("CUDA_VISIBLE_DEVICES",)
    inner = next((env[name] for name in names if name in env), None)
    # Slurm can put the same list in both, which is one grant and not two.
    return visible if inner == outer else _listed(visible, inner)


def visibility(gpus: Sequence[Gpu]) -> dict[str, str]:
    """Only one variable: vLLM refuses to start if HIP's and CUDA's differ."""
    if not gpus:
        return {}
    ordinals = ",".join(str(gpu.ordinal) for gpu in gpus)
    if gpus[0].platform == "rocm":
        return {"HIP_VISIBLE_DEVICES": ordinals}
    return {"CUDA_VISIBLE_DEVICES": ordinals, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # NVML's order


def use_of(gpu: Gpu) -> Use:
    if gpu.render_node:
        device = _drm_device(gpu.render_node)
        memory, percent = (_read(device / n) for n in ("mem_info_vram_used", "gpu_busy_percent"))
        return Use(
            memory=int(memory) if memory else None, percent=int(percent) if percent else None
        )
    use = Use()
    with _nvml() as nvml:
        if nvml:
            handle = nvml.nvmlDeviceGetHandleByIndex(gpu.index)
            # The first version of this call counts the driver's own reserve as used.
            use.memory = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2).used
            use.percent = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return use


def driver_version() -> str | None:
    with _nvml() as nvml:
        if nvml:
            return str(nvml.nvmlSystemGetDriverVersion())
    return _read(SYS / "module/amdgpu/version") or None


def _listed(gpus: Sequence[Gpu], listing: str | None) -> list[Gpu]:
    if listing is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in map(str.strip, listing.split(",")):
        matches = [
            gpu
            for position, gpu in enumerate(gpus)
            if entry == str(position) or (entry[4:] and str(gpu.uuid).startswith(entry))
        ]
        if len(matches) != 1 or matches[0] in chosen:
            break  # Both runtimes stop at the first entry that they cannot use.
        chosen += matches
    return chosen


def _amd_gpus() -> list[Gpu]:
    gpus: list[Gpu] = []
    nodes = (SYS / "class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for node in sorted(nodes, key=lambda path: int(path.name)):
        # Empty for a GPU that a control group keeps from us; a CPU node has no SIMDs.
        values = _properties(node)
        render_node = f"/dev/dri/renderD{values.get('drm_render_minor')}"
        if not values.get("simd_count") or not (KFD.parent / render_node[5:]).exists():
            continue
        target = values.get("gfx_target_version", 0)
        gfx = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
        banks = [_properties(bank) for bank in node.glob("mem_banks/*")]
        product = _read(_drm_device(render_node) / "product_name")
        gpus.append(
            Gpu(
                index=len(gpus),
                platform="rocm",
                name=product or _AMD_NAMES.get(values.get("device_id", 0), gfx),
                memory=sum(b["size_in_bytes"] for b in banks if b.get("heap_type") in _VRAM_HEAPS),
                uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else None,
                gfx=gfx,
                render_node=render_node,
            )
        )
    return gpus


def _nvidia_gpus() -> list[Gpu]:
    with _nvml() as nvml:
        handles = (
            map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())) if nvml else ()
        )
        return [
            Gpu(
                index=index,
                platform="cuda",
                name=nvml.nvmlDeviceGetName(handle),
                memory=nvml.nvmlDeviceGetMemoryInfo(handle).total,
                uuid=nvml.nvmlDeviceGetUUID(handle),
            )
            for index, handle in enumerate(handles)
        ]
    return []


@contextmanager
def _nvml() -> Iterator[Any]:
    """The library, or None. What a GPU cannot report ends the block early."""
    if not any(map(os.path.exists, NVIDIA_DEVICES)):
        yield None
        return
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        with suppress(pynvml.NVMLError):
            yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _drm_device(render_node: str) -> Path:
    return SYS / "class/drm" / Path(render_node).name / "device"


def _properties(folder: Path) -> dict[str, int]:
    pairs = (line.split() for line in _read(folder / "properties").splitlines())
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
