"""Does the server fit in the memory of its GPUs?"""

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, note, warning
from specctl.common.limits import size
from specctl.methods.flags import whole_number
from specctl.methods.memory import estimate, safe_sequences, state_blocks, usable_bytes

# Weights counted from a config can be this much too high.
_COUNTING_ERROR = 0.8


def fit(view: CandidateView) -> Findings:
    card, serve = view.card, view.serve
    if card is None or view.target is None:
        return
    at = ("hardware",) if view.resolved.lock.hardware else ("model",)
    if (need := estimate(view, max(view.ns, default=0))) is None:
        message = "Memory use was not estimated, because the config does not give the model's size."
        yield note("unchecked", message, None, at)
        return
    allowed = usable_bytes(serve, card)
    has = f"the {card.name} has {size(card.memory)}"
    sizes = f"The memory estimate for {view.candidate.name} is {need}, and {has}."
    reserved = whole_number(serve, "kv_cache_memory_bytes")  # vLLM then ignores the share.
    offloads = any("offload" in flag for flag in serve)
    if need.weights * (1 if need.from_files else _COUNTING_ERROR) > card.memory and not offloads:
        message = f"The weights do not fit in the GPU's memory: {sizes}."
        fix = "Raise tensor_parallel_size, or use a quantized checkpoint."
        yield error("out-of-memory", message, fix, at)
    elif reserved and (need.kv_cache > reserved or need.weights + reserved > card.memory):
        fault = "small for one sequence" if need.kv_cache > reserved else "large beside the weights"
        message = f"A `kv_cache_memory_bytes` of {size(reserved)} may be too {fault}: {sizes}."
        yield warning("memory-tight", message, "Change it, or remove it so that vLLM chooses.", at)
    elif not reserved and need.weights + need.kv_cache > allowed:
        message = f"The server may not fit in the {size(allowed)} that vLLM can use: {sizes}."
        fix = "Raise tensor_parallel_size, lower max_model_len, or use a quantized checkpoint."
        yield warning("memory-tight", message, fix, at)
    else:
        yield note("memory-estimate", sizes, None, at)


def recurrent_state(view: CandidateView) -> Findings:
    """With full CUDA graphs, vLLM needs a block of state for each of `max_num_seqs` sequences."""
    blocks = state_blocks(view)
    sequences = whole_number(view.serve, "max_num_seqs") or view.default_budget.sequences
    if blocks and sequences > blocks:
        yield warning(
            "memory-tight",
            f"The cache has room for about {blocks} blocks of linear-attention state, and vLLM "
            f"refuses to start with fewer than `max_num_seqs`, which is {sequences}.",
            f"Set `max_num_seqs: {safe_sequences(blocks)}` under `serve`.",
            view.at("serve", "max_num_seqs"),
        )


CHECKS = (fit, recurrent_state)
