"""Where a trial ran: the machine, its GPUs, and what its server said of itself."""

from typing import Any, Literal

from pydantic import Field

from specctl.common.model import Model
from specctl.methods.hardware import Card, card_named, partition_label


class Gpu(Model):
    index: int  # among the GPUs that this process may open
    platform: Literal["rocm", "cuda"]
    name: str
    memory: int
    uuid: str | None = None
    gfx: str | None = None
    render_node: str | None = None
    ordinal: int | None = None  # its number in HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES
    pci_address: str | None = None  # its card's, which partitions share
    compute_partition: str | None = None  # SPX for a whole card; DPX, TPX, QPX or CPX
    memory_partition: str | None = None  # NPS1, NPS2, ...

    @property
    def card(self) -> Card:
        known = card_named(self.name)
        return Card(known.name if known else self.name, self.platform, self.memory)

    @property
    def is_partition(self) -> bool:
        """Its memory tells too, in a record that has no mode."""
        return self.card.is_partition or self.compute_partition in ("DPX", "TPX", "QPX", "CPX")

    @property
    def hardware(self) -> str:
        return partition_label(self.card.name, self.memory) if self.is_partition else self.name


class Machine(Model):
    host: str
    system: str
    cpu: str
    cores: int
    memory: int
    gpus: list[Gpu] = []
    driver: str | None = None
    rocm: str | None = None
    environment: dict[str, str] = {}
    # Those that flags and variables name on this machine, with their hashes.
    files: dict[str, str] = Field({}, exclude_if=lambda files: not files)

    @property
    def hardware(self) -> str:
        """What decides speed: two machines with the same text here are compared as equals."""
        cores = f", {self.cores} cores" if self.cores else ""
        return self.gpus[0].hardware if self.gpus else f"{self.cpu}{cores}"

    @property
    def summary(self) -> str:
        return f"{len(self.gpus)} x {self.hardware}" if self.gpus else self.hardware

    def identity(self) -> dict[str, Any]:
        """What measurements are reused by. A GPU's id and memory already tell it from another."""
        implied = {"__all__": {"pci_address", "compute_partition", "memory_partition"}}
        return self.model_dump(mode="json", exclude={"memory": True, "gpus": implied})


class Readback(Model):
    """What the server says that it runs with. None where its log does not say."""

    vllm: str | None = None
    method: str | None = None
    n: int | None = None
    device: str | None = None
    runner: str | None = None
    attention: list[str] = []  # the target's first, then any other
    async_scheduling: bool | None = None
    dtype: str | None = None
    quantization: str | None = None
    kv_cache_dtype: str | None = None
    weights_bytes: int | None = None  # on one GPU, draft included
    kv_cache_tokens: int | None = None

    @property
    def is_slowed_by_seeds(self) -> bool:
        return self.runner == "V1" and self.device != "cpu"
