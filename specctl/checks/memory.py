"""An estimate of the memory that each GPU needs."""

from collections.abc import Iterator
from dataclasses import dataclass

from specctl.checks.view import CandidateView
from specctl.common.findings import Finding, error, note, warning
from specctl.common.limits import size
from specctl.methods import memory
from specctl.methods.flags import gpus_needed, parallel_size, whole_number

# Weights counted from a config can be this much too high.
_COUNTING_ERROR = 0.8
_DEFAULT_UTILIZATION = 0.9


@dataclass(frozen=True)
class Estimate:
    """Bytes on one GPU. Activations and graphs are not counted."""

    target: float
    draft: float
    kv_cache: float  # for one sequence of the longest length allowed
    tokens: int
    gpus: int
    from_files: bool

    @property
    def weights(self) -> float:
        return self.target + self.draft

    def __str__(self) -> str:
        draft = f" + draft {size(self.draft)}" if self.draft else ""
        gpus = "one GPU" if self.gpus == 1 else f"each of {self.gpus} GPUs"
        weights, total = f"target {size(self.target)}{draft}", size(self.weights + self.kv_cache)
        if not self.tokens:
            return f"{weights} on {gpus}, without the KV cache (set max_model_len to count it)"
        cache = f"KV cache {size(self.kv_cache)} (one sequence of {self.tokens} tokens)"
        return f"{weights} + {cache} = {total} on {gpus}"


def estimate(view: CandidateView) -> Estimate | None:
    target, serve = view.target, view.serve
    weights = memory.weight_bytes(target) if target else None
    if not (target and weights):
        return None
    tensor = parallel_size(serve, "tensor")
    stages = parallel_size(serve, "pipeline")
    gpus = gpus_needed(serve) if target.experts else tensor * stages
    element = memory.dtype_bytes(serve.get("dtype"))
    if serve.get("quantization") and not target.quantization:  # quantized while loading
        weights *= (1 if "fp8" in str(serve["quantization"]) else 0.5) / 2
    elif not target.quantization:
        weights *= element / memory.dtype_bytes(target.dtype)
    kv_element = 1 if str(serve.get("kv_cache_dtype")).startswith("fp8") else element
    tokens = whole_number(serve, "max_model_len") or target.context or 0
    kv_cache = memory.kv_bytes(target, tokens, kv_element, tensor) / stages
    draft_weights = 0.0
    if draft := view.draft:
        has_embeddings = not view.method.reads_hidden_states
        draft_weights = (memory.weight_bytes(draft.checkpoint, has_embeddings) or 0) / tensor
        if draft.method != "mtp":  # An assistant reads the target's cache.
            kv_cache += memory.kv_bytes(draft.checkpoint, tokens, kv_element, tensor)
    from_files = bool(target.weight_bytes)
    return Estimate(weights / gpus, draft_weights, kv_cache, tokens, gpus, from_files)


def fit(view: CandidateView) -> Iterator[Finding]:
    card, serve = view.card, view.serve
    if card is None or view.target is None:
        return
    at = ("hardware",) if view.resolved.lock.hardware else ("model",)
    need = estimate(view)
    if need is None:
        yield note("unchecked", "the config does not give enough to estimate memory", None, at)
        return
    share = serve.get("gpu_memory_utilization")
    allowed = card.memory * (share if isinstance(share, int | float) else _DEFAULT_UTILIZATION)
    message = f"estimate for {view.candidate.name}: {need}; {card.name} has {size(card.memory)}"
    reserved = whole_number(serve, "kv_cache_memory_bytes")  # vLLM then ignores the share.
    offloads = any("offload" in flag for flag in serve)
    if need.weights * (1 if need.from_files else _COUNTING_ERROR) > card.memory and not offloads:
        fix = "Raise tensor_parallel_size, or use a quantized checkpoint."
        yield error("out-of-memory", f"the weights cannot fit; {message}", fix, at)
    elif reserved and (need.kv_cache > reserved or need.weights + reserved > card.memory):
        message = f"the {size(reserved)} of kv_cache_memory_bytes may not do; {message}"
        fix = "Make it hold one sequence and fit beside the weights, or remove it."
        yield warning("memory-tight", message, fix, at)
    elif not reserved and need.weights + need.kv_cache > allowed:
        message = f"it may not fit in the {size(allowed)} that vLLM will use; {message}"
        fix = "Raise tensor_parallel_size, lower max_model_len, or use a quantized checkpoint."
        yield warning("memory-tight", message, fix, at)
    else:
        yield note("memory-estimate", message, None, at)
