"""Values that vLLM takes one by one, and refuses together or for this model."""

import json
from collections.abc import Iterator

from specctl.checks.view import CandidateView
from specctl.common.findings import Finding, Severity, finding
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.flags import lookup, parallel_size, whole_number
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.versions import Releases

Findings = Iterator[Finding]

# Later, only the V1 runner refuses async scheduling with some methods; then none does.
_ASYNC_BY_METHOD = Releases(before="0.33")
_ASYNC_BY_RUNNER = Releases("0.33", "0.34")
_KEYS_CHECKED_IN_CONFIG = Releases(before="0.34")

_NEEDS = {
    "enable_auto_tool_choice": "tool_call_parser",
    "enable_log_outputs": "enable_log_requests",
}
_ONLY_FOR = {
    "use_heterogeneous_vocab": "draft_model",
    "index_share_for_mtp_iteration": "mtp",
}
_SUFFIX_RANGES = {
    "suffix_decoding_max_tree_depth": (1, None),
    "suffix_decoding_max_cached_requests": (0, None),
    "suffix_decoding_max_spec_factor": (0, None),
    "suffix_decoding_min_token_prob": (0, 1),
}
_NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
# Their config classes fill in no experts and no scaling of positions that config.json lacks.
_PLAIN_TYPES = ("llama", "mistral", "qwen2", "qwen3", "phi3", "gemma2", "glm4", "mimo")
_UNSCALED_ROPE = (None, "default", "llama3")


def async_scheduling(view: CandidateView) -> Findings:
    if view.serve.get("async_scheduling") is not True or not view.ns:
        return
    name, unpadded = view.method.name, "disable_padded_drafter_batch"
    on_v1 = (
        name == "suffix"
        or view.resolved.engine.is_cpu_build
        or view.resolved.lock.env_for(view.candidate).get(RUNNER_VARIABLE) == "0"
    )
    if view.version in _ASYNC_BY_METHOD or (view.version in _ASYNC_BY_RUNNER and on_v1):
        fix = "Remove `async_scheduling`: vLLM turns it on wherever it can."
        if name in ("ngram", "suffix"):
            yield _refused(view, f"async_scheduling with `{name}`", fix, "async_scheduling")
        elif view.candidate.speculative.get(unpadded) is True:
            yield _refused(view, f"async_scheduling with {unpadded}", fix, "async_scheduling")


def companions(view: CandidateView) -> Findings:
    serve = view.serve
    for flag, needed in _NEEDS.items():
        if serve.get(flag) is True and not serve.get(needed):
            yield _refused(view, f"{flag} without {needed}", f"Remove it, or add `{needed}`.", flag)
    if serve.get("attention_backend") and lookup(serve, "attention_config.backend") not in (
        None,
        "auto",
    ):
        what = "attention_backend together with attention_config.backend"
        yield _refused(view, what, "Keep one of them.", "attention_backend")


def lengths(view: CandidateView) -> Findings:
    serve, own = view.serve, _own_length(view)
    asked = whole_number(serve, "max_model_len")
    override = view.resolved.lock.env_for(view.candidate).get("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "0")
    if asked and own and asked > own and override.lower() in ("0", "false"):
        what = f"a max_model_len of {asked} for a model with {own} positions"
        yield _refused(view, what, f"Set it to {own} or less.", "max_model_len")
    # Unless it is given, the tokenizer's config may lower the length: `own` is only an upper bound.
    length = asked or own
    budget = whole_number(serve, "max_num_batched_tokens")
    if serve.get("enable_chunked_prefill") is False and budget and asked and budget < asked:
        what = f"max_num_batched_tokens of {budget}, below max_model_len, without chunked prefill"
        yield _refused(view, what, f"Set it to {asked} or more.", "max_num_batched_tokens")
    threshold = whole_number(serve, "long_prefill_token_threshold")
    if threshold and length and threshold > length:
        what = f"a long_prefill_token_threshold of {threshold}, above the model's length"
        yield _refused(view, what, f"Set it to {length} or less.", "long_prefill_token_threshold")
    drafted = whole_number(view.candidate.speculative, "max_model_len")
    if drafted and length and drafted > length and view.method.draft != "never":
        what = f"a draft's max_model_len of {drafted}, above the target's {length}"
        yield _refused(view, what, "Remove it.", "max_model_len", "speculative")


def model_kind(view: CandidateView) -> Findings:
    target, serve = _unchanged_target(view), view.serve
    kind = target.config.get("model_type") if target else None
    if kind in _NO_FLOAT16 and serve.get("dtype") in ("float16", "half"):
        yield _refused(view, f"float16 for a {kind} model", "Use bfloat16.", "dtype")
    is_dense = target and kind in _PLAIN_TYPES and "expert" not in json.dumps(target.config)
    if serve.get("enable_expert_parallel") is True and is_dense:
        what = "expert parallelism for a model that has no experts"
        yield _refused(view, what, "Remove it.", "enable_expert_parallel")


def context_parallelism(view: CandidateView) -> Findings:
    flag, target = "decode_context_parallel_size", _unchanged_target(view)
    size, tensor = parallel_size(view.serve, "decode_context"), parallel_size(view.serve, "tensor")
    if size == 1 or parallel_size(view.serve, "prefill_context") > 1:
        return
    is_plain = target and target.config.get("model_type") in _PLAIN_TYPES
    kv_heads = target.number("num_key_value_heads") if target and is_plain else None
    if tensor % size:
        what = f"a {flag} of {size}, which does not divide the tensor parallel size, {tensor}"
        yield _refused(view, what, "Remove it.", flag)
    elif kv_heads and tensor < size * kv_heads:
        what = f"a {flag} of {size} on {tensor} GPUs for a model with {kv_heads} KV heads"
        yield _refused(view, what, f"Remove it: it needs {size * kv_heads} GPUs or more.", flag)


def method_keys(view: CandidateView) -> Findings:
    keys, name = view.candidate.speculative, view.method.name
    if not view.ns or view.version not in _KEYS_CHECKED_IN_CONFIG:
        return
    for key, method in _ONLY_FOR.items():
        if keys.get(key) is True and name != method:
            yield _refused(view, f"{key} with `{name}`", "Remove it.", key, "speculative")
    if keys.get("dspark_draft_topk") and name in ("eagle3", "dflash", "mtp", "draft_model"):
        key = "dspark_draft_topk"
        yield _refused(view, f"{key} with `{name}`", "Remove it.", key, "speculative")
    for key, (least, most) in _SUFFIX_RANGES.items() if name == "suffix" else ():
        value = keys.get(key)
        if isinstance(value, int | float) and not least <= value <= (most or value):
            fix = f"Give {least} to {most}." if most else f"Give {least} or more."
            yield _refused(view, f"a {key} of {value}", fix, key, "speculative")


def synthetic_acceptance(view: CandidateView) -> Findings:
    keys, sampler = view.candidate.speculative, "rejection_sample_method"
    rates, length = "synthetic_acceptance_rates", "synthetic_acceptance_length"
    given = [key for key in (rates, length) if keys.get(key) is not None]
    if not view.ns:
        return
    if keys.get(sampler) != "synthetic":
        for key in given:
            what = f"{key} without `{sampler}: synthetic`"
            yield _refused(view, what, "Remove it.", key, "speculative")
    elif len(given) != 1:
        what = f"the synthetic sampler without exactly one of {rates} and {length}"
        yield _refused(view, what, f"Give only `{length}`.", sampler, "speculative")
    elif isinstance(keys.get(rates), list) and set(view.ns) != {len(keys[rates])}:
        what = f"{rates} that are not one for each of the N tokens"
        yield _refused(view, what, f"Give `{length}` instead.", rates, "speculative")
    elif isinstance(keys.get(length), int | float) and not 1 <= keys[length] <= min(view.ns) + 1:
        what = f"a {length} of {keys[length]} at N={min(view.ns)}"
        yield _refused(view, what, f"Give 1 to {min(view.ns) + 1}.", length, "speculative")


def _refused(view: CandidateView, what: str, fix: str, key: str, section: str = "serve") -> Finding:
    is_certain = view.version_is_known
    message = f"vLLM {view.version if is_certain else 'as far as known'} refuses {what}"
    severity: Severity = "error" if is_certain else "warning"
    return finding(severity, "flag-conflict", message, fix, view.at(section, key))


def _unchanged_target(view: CandidateView) -> Checkpoint | None:
    changing = ("hf_overrides", "hf_config_path", "config_format")
    return None if any(flag.startswith(changing) for flag in view.serve) else view.target


def _own_length(view: CandidateView) -> int | None:
    """The most that vLLM derives from the config, where that is certain."""
    target = _unchanged_target(view)
    if not target or target.get("model_max_length") or target.config.get("model_max_length"):
        return None
    ropes = [rope for key in ("rope_scaling", "rope_parameters") if (rope := target.get(key))]
    if not ropes and target.config.get("model_type") not in _PLAIN_TYPES:
        return None
    for rope in ropes:
        kind = rope.get("rope_type", rope.get("type")) if isinstance(rope, dict) else "unknown"
        if kind not in _UNSCALED_ROPE or (kind != "llama3" and "factor" in json.dumps(rope)):
            return None
    return target.context


CHECKS = (
    async_scheduling,
    companions,
    lengths,
    model_kind,
    context_parallelism,
    method_keys,
    synthetic_acceptance,
)
