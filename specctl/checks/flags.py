"""Are the names under `serve`, `speculative` and `env` real, and in the right place?"""

from collections.abc import Mapping
from typing import Any

from specctl.checks.view import CandidateView
from specctl.common.errors import closest
from specctl.common.findings import Findings, error, finding, warning
from specctl.methods.flags import MANAGED_FLAGS, flags_starting, replaced_flags
from specctl.methods.options import Kind, known, known_options

_MANAGED_KEYS = {
    "method": "Use the candidate's `method`.",
    "model": "Use the candidate's `draft`.",
    "revision": "Write `draft: NAME@REVISION`.",
    "num_speculative_tokens": "Use the candidate's `n`.",
    "tensor_parallel_size": "vLLM calls it `draft_tensor_parallel_size`.",
}
_ON_ALREADY = "Remove it. This is now vLLM's default behavior."
# Flags that vLLM dropped before the oldest release read, and that published commands still carry.
_REMOVED = {
    "disable_log_requests": "Remove it. vLLM logs no requests unless it is asked to.",
    "use_v2_block_manager": _ON_ALREADY,
    "num_scheduler_steps": "Remove it. vLLM no longer has multi-step scheduling.",
    "swap_space": "Remove it. vLLM no longer swaps to the CPU.",
    "max_seq_len_to_capture": "Remove it. CUDA graphs no longer depend on the sequence length.",
    "enable_reasoning": "Remove it. `reasoning_parser` is enough.",
    "rope_scaling": "Write it under `hf_overrides`, as `rope_parameters`.",
    "guided_decoding_backend": "Use `structured_outputs_config.backend`.",
    "task": "Remove it. vLLM reads the task from the model.",
}
# Variables that became flags, or went, before the oldest release read.
_REPLACED = {
    "VLLM_ATTENTION_BACKEND": "Write `serve: {{attention_backend: {value}}}` instead.",
    "VLLM_ALL2ALL_BACKEND": "Write `serve: {{all2all_backend: {value}}}` instead.",
    "VLLM_FLASH_ATTN_VERSION": "Use `attention_config.flash_attn_version` under `serve` instead.",
    "VLLM_TORCH_PROFILER_DIR": "Remove it, and use `specctl apply RECIPE --profile`.",
    "VLLM_V1_USE_PREFILL_DECODE_ATTENTION": "Remove it, and set `serve.attention_backend`.",
    "VLLM_USE_TRITON_FLASH_ATTN": "Remove it, and set `serve.attention_backend`.",
    "VLLM_USE_V1": "Remove it. vLLM now has only the V1 engine.",
}
# Read by compiled code, which the tables do not cover.
_COMPILED = ("VLLM_CUSTOM_ALLREDUCE_ALGO",)
_OPPOSITES = {"enable": "disable", "disable": "enable"}


def names(view: CandidateView) -> Findings:
    own = view.resolved.engine.options
    options = own or known_options(view.version)
    is_certain = own is not None or view.version_is_known
    engine = f"vLLM {view.resolved.engine.version}" if is_certain else "any vLLM that specctl knows"
    sections: tuple[tuple[Kind, Mapping[str, Any], dict[str, str], frozenset[str]], ...] = (
        ("serve", view.serve, MANAGED_FLAGS, options.serve),
        ("speculative", view.speculative, _MANAGED_KEYS, options.speculative),
    )
    for section, given, managed, real in sections:
        for key, value in given.items():
            name, at = key.partition(".")[0], view.at(section, key)
            is_start = section == "serve" and len(flags_starting(name, real)) == 1
            if name in managed and value is not False:
                message = f"`{key}` cannot be set under `{section}`."
                yield error("misplaced-key", message, managed[name], at)
            elif name not in real and not is_start:
                yield finding(
                    "error" if is_certain else "warning",
                    "unknown-flag" if section == "serve" else "unknown-speculative-key",
                    f"`{name}` is not an option of `{section}` in {engine}.",
                    _instead(view, section, name, value, real - set(managed), managed),
                    at,
                )


def _instead(
    view: CandidateView,
    section: Kind,
    name: str,
    value: Any,
    real: frozenset[str],
    managed: dict[str, str],
) -> str:
    if advice := view.release_advice(section, name):
        return advice
    if section == "serve" and name in _REMOVED:
        return _REMOVED[name]
    if section == "serve" and len(starting := flags_starting(name, real)) > 1:
        more = ", ..." if starting[6:] else ""
        return f"Write the full name, one of: {', '.join(starting[:6])}{more}."
    # A flag that does the opposite is spelled nearly alike, and must not be taken for a typo.
    verb, _, rest = name.partition("_")
    verb = closest(verb, _OPPOSITES) or ""
    opposite = f"{_OPPOSITES[verb]}_" if verb else None
    others = {other for other in real if opposite and other.startswith(opposite)}
    meant = closest(name, real | set(managed))
    if meant in managed:
        return managed[meant]
    if meant in others or f"{opposite}{rest}" in others:
        subjects = {other.partition("_")[2]: other for other in others}
        if rest in subjects and isinstance(value, bool):
            return f"Write `{subjects[rest]}: {str(not value).lower()}`, or remove it."
        meant = None
    return f"Did you mean `{meant}`?" if meant else "Remove it, or check vLLM's documentation."


def variables(view: CandidateView) -> Findings:
    """vLLM ignores a VLLM_ variable that it does not know, with only a line in its log."""
    real, recipe = known("variables", view.version), view.resolved.source.recipe
    # What the lock derives is not the user's to fix.
    for name, value in recipe.env_for(recipe.all_candidates()[view.index]).items():
        is_unread = name.startswith("VLLM_") and name not in (*real, *_COMPILED)
        if is_unread and (view.version_is_known or name in _REPLACED):
            message = f"{view.vllm} does not read {name}, so the variable has no effect."
            fix = _instead_of_variable(view, name, value)
            yield warning("unknown-variable", message, fix, view.at("env", name))


def _instead_of_variable(view: CandidateView, name: str, value: str) -> str:
    backends = known("backends", view.version)
    if name == "VLLM_ATTENTION_BACKEND" and value.upper() not in backends:
        meant = closest(value.upper(), backends)
        nearest = f"; the nearest is `serve: {{attention_backend: {meant}}}`" if meant else ""
        return f"Remove it. vLLM has no attention backend `{value}`{nearest}."
    if name in _REPLACED:
        return _REPLACED[name].format(value=value)
    if advice := view.release_advice("variables", name):
        return advice
    real = (one.removeprefix("VLLM_") for one in known("variables", view.version))
    meant = closest(name.removeprefix("VLLM_"), real)
    return f"Did you mean `VLLM_{meant}`?" if meant else "Remove it, unless a plugin reads it."


def dotted_keys(view: CandidateView) -> Findings:
    for name, dotted in replaced_flags(view.serve).items():
        message = f"vLLM ignores everything under `{name}`, because `{dotted}` replaces it."
        fix = "Write all its keys in one mapping, or all of them dotted."
        yield warning("flag-ignored", message, fix, view.at("serve", name))


CHECKS = (names, variables, dotted_keys)
