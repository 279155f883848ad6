"""Where a trial ran: the machine, its GPUs, and what its server said of itself."""

from typing import Literal

from specctl.common.model import Model


class Gpu(Model):
    index: int  # among the GPUs that this process may open
    platform: Literal["rocm", "cuda"]
    name: str
    memory: int
    uuid: str | None = None
    gfx: str | None = None
    render_node: str | None = None
    ordinal: int | None = None  # its number in HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES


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

    @property
    def hardware(self) -> str:
        """What decides speed: two machines with the same text here are compared as equals."""
        return self.gpus[0].name if self.gpus else f"{self.cpu}, {self.cores} cores"

    @property
    def summary(self) -> str:
        return f"{len(self.gpus)} x {self.hardware}" if self.gpus else self.hardware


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
