"""The power that GPUs draw, as their drivers report it."""

from collections.abc import Sequence
from contextlib import suppress

from specctl.engine.gpus import card_folder, nvml_library
from specctl.experiment.machine import Gpu

_AMD_SENSORS = ("power1_input", "power1_average")  # in microwatts; a card has one or both


def watts_of(gpus: Sequence[Gpu]) -> float | None:
    """Of their whole boards. None unless each reports its own, which a partition does not."""
    each = [None if gpu.is_partition else _watts(gpu) for gpu in gpus]
    return sum(filter(None, each)) if each and all(each) else None


def _watts(gpu: Gpu) -> float | None:
    if gpu.render_node:
        card = card_folder(gpu.render_node, gpu.pci_address)
        for sensor in (path for name in _AMD_SENSORS for path in card.glob(f"hwmon/*/{name}")):
            with suppress(OSError, ValueError):
                return int(sensor.read_text()) / 1e6
        return None
    with nvml_library() as nvml:
        if nvml:
            handle = nvml.nvmlDeviceGetHandleByIndex(gpu.index)
            return float(nvml.nvmlDeviceGetPowerUsage(handle)) / 1000
    return None
