"""The machine's GPUs: AMD's from the kernel's KFD topology, NVIDIA's through NVML."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from specctl.common.model import Model
from specctl.experiment.machine import Gpu
from specctl.methods.hardware import AMD_DEVICES, card_named

KFD = Path("/dev/kfd")
SYS = Path("/sys")
NVIDIA_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # the second under WSL
VISIBILITY_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
ROCR_VISIBLE = "ROCR_VISIBLE_DEVICES"
CHOOSING_VARIABLES = (ROCR_VISIBLE, *VISIBILITY_VARIABLES)

_VRAM_HEAPS = (1, 2)  # public and private frame buffer


class Use(Model):
    memory: int | None = None
    percent: int | None = None


def all_gpus() -> list[Gpu]:
    return _amd_gpus() or _nvidia_gpus()


def amd_topology() -> list[Gpu]:
    """Those that the driver shows, unnumbered, whether or not /dev has their render nodes."""
    folders = (SYS / "class/kfd/kfd/topology/nodes").glob("[0-9]*")
    nodes = {node: _properties(node) for node in sorted(folders, key=lambda path: int(path.name))}
    # Empty for a GPU that a control group keeps from us; a CPU node has no SIMDs.
    return [_amd_gpu(node, values) for node, values in nodes.items() if values.get("simd_count")]


def amd_cards_on_the_bus() -> list[str]:
    """The addresses of AMD's display controllers and accelerators, with or without a driver."""
    return [
        device.name
        for device in sorted((SYS / "bus/pci/devices").glob("*"))
        if _read(device / "vendor") == "0x1002" and _read(device / "class")[:4] in ("0x03", "0x12")
    ]


def device_file(gpu: Gpu) -> Path:
    return KFD.parent / str(gpu.render_node).removeprefix("/dev/")


def gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def granted(gpus: Sequence[Gpu], env: Mapping[str, str]) -> list[Gpu]:
    """Those that the environment or a scheduler leaves visible."""
    on_rocm = any(gpu.platform == "rocm" for gpu in gpus)
    outer = env.get(ROCR_VISIBLE) if on_rocm else None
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
        device = card_folder(gpu.render_node, gpu.pci_address)
        memory, percent = (_read(device / n) for n in ("mem_info_vram_used", "gpu_busy_percent"))
        return Use(
            memory=int(memory) if memory else None, percent=int(percent) if percent else None
        )
    use = Use()
    with nvml_library() as nvml:
        if nvml:
            handle = nvml.nvmlDeviceGetHandleByIndex(gpu.index)
            # The first version of this call counts the driver's own reserve as used.
            use.memory = nvml.nvmlDeviceGetMemoryInfo(handle, nvml.nvmlMemory_v2).used
            use.percent = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
    return use


def driver_version() -> str | None:
    with nvml_library() as nvml:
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
    present = [gpu for gpu in amd_topology() if device_file(gpu).exists()]
    return [gpu.model_copy(update={"index": index}) for index, gpu in enumerate(present)]


def _amd_gpu(node: Path, values: Mapping[str, int]) -> Gpu:
    render_node = f"/dev/dri/renderD{values.get('drm_render_minor')}"
    target = values.get("gfx_target_version", 0)
    gfx = gfx_name(target // 10000, target // 100 % 100, target % 100)
    banks = [_properties(bank) for bank in node.glob("mem_banks/*")]
    address = _pci_address(render_node, values)
    card = card_folder(render_node, address)
    return Gpu(
        index=0,
        platform="rocm",
        name=_amd_name(values.get("device_id", 0), _read(card / "product_name")) or gfx,
        memory=sum(b["size_in_bytes"] for b in banks if b.get("heap_type") in _VRAM_HEAPS),
        uuid=f"GPU-{values['unique_id']:016x}" if values.get("unique_id") else None,
        gfx=gfx,
        render_node=render_node,
        pci_address=address,
        compute_partition=_read(card / "current_compute_partition") or None,
        memory_partition=_read(card / "current_memory_partition") or None,
    )


def _amd_name(device_id: int, product: str) -> str:
    """The PCI id decides. Stored runs have the firmware's name, so that stays where it agrees."""
    by_id, by_name = AMD_DEVICES.get(device_id), card_named(product)
    return by_id if by_id and not (by_name and by_name.name == by_id) else product


def _pci_address(render_node: str, values: Mapping[str, int]) -> str | None:
    device = _drm_device(render_node).resolve().name
    if re.fullmatch(r"\w{4,}:\w\w:\w\w\.\d", device):
        return device
    if (location := values.get("location_id")) is None:
        return None
    # Later partitions are no PCI devices. KFD puts their number where the function would be.
    return f"{values.get('domain', 0):04x}:{location >> 8 & 0xFF:02x}:{location >> 3 & 0x1F:02x}.0"


def card_folder(render_node: str, address: str | None) -> Path:
    """A partition has no name, mode or counters of its own: they are its card's."""
    card = SYS / "bus/pci/devices" / str(address)
    return card if card.is_dir() else _drm_device(render_node)


def _nvidia_gpus() -> list[Gpu]:
    with nvml_library() as nvml:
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
def nvml_library() -> Iterator[Any]:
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
