"""The facts about one server that a rule can name. A fact that is not known is None."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from specctl.checks.view import CandidateView
from specctl.methods import graphs, versions
from specctl.methods.catalog import BASELINE
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.flags import lookup, parallel_size, whole_number
from specctl.methods.quantization import has_unquantized_mtp_experts
from specctl.methods.schedules import SCHEDULE_KEY, malformed_schedule

# The config classes of these model types add no experts and no RoPE scaling to config.json.
PLAIN_TYPES = ("llama", "mistral", "qwen2", "qwen3", "phi3", "gemma2", "glm4", "mimo")
_UNSCALED_ROPE = (None, "default", "llama3")
_CONFIG_FLAGS = ("hf_overrides", "hf_config_path", "config_format")
_MASK_TOKEN_KEYS = ("mask_token_id", "dspark_noise_token_id", "pard_token", "ptd_token_id")
_GFX = {"MI210": "gfx90a", "MI300": "gfx942", "MI325": "gfx942", "MI35": "gfx950"}


class Facts:
    """`serve.KEY`, `speculative.KEY` and `env.NAME` come from the lock, `target.KEY` and
    `draft.KEY` from the configs, and every other name from `_DERIVED`."""

    def __init__(self, view: CandidateView) -> None:
        self.view, self.serve = view, view.serve
        self.speculates = view.method.name != BASELINE
        is_overridden = any(flag.startswith(_CONFIG_FLAGS) for flag in self.serve)
        self.unchanged_target = None if is_overridden else view.target

    def __getitem__(self, name: str) -> Any:
        section, _, key = name.partition(".")
        if section == "env":
            return self.view.is_on(key)
        if section in ("target", "draft") and key:
            draft = self.view.draft.checkpoint if self.view.draft else None
            return _config_value(self.view.target if section == "target" else draft, key)
        if section in ("serve", "speculative"):
            speculative = self.view.speculative if self.speculates else {}
            given = self.serve if section == "serve" else speculative
            value = lookup(given, key) if "." in key else given.get(key)
            return whole_number(given, key) or value if isinstance(value, str) else value
        return _DERIVED[name](self)


def _config_value(checkpoint: Checkpoint | None, key: str) -> Any:
    section, _, inner = key.partition(".")
    if checkpoint is None:
        return None
    return checkpoint.section(section).get(inner) if inner else checkpoint.get(key)


def _model_length(facts: Facts) -> int | None:
    """The longest context that vLLM derives from the target's config, where that is certain."""
    target = facts.unchanged_target
    if not target or target.get("model_max_length") or target.config.get("model_max_length"):
        return None
    ropes = [rope for key in ("rope_scaling", "rope_parameters") if (rope := target.get(key))]
    if not ropes and target.config.get("model_type") not in PLAIN_TYPES:
        return None
    for rope in ropes:
        kind = rope.get("rope_type", rope.get("type")) if isinstance(rope, dict) else "unknown"
        if kind not in _UNSCALED_ROPE or (kind != "llama3" and "factor" in json.dumps(rope)):
            return None
    return target.context


def _gpus_for_context_parallelism(facts: Facts) -> int | None:
    kv_heads = facts["target.num_key_value_heads"] if facts["model_type"] in PLAIN_TYPES else None
    size = parallel_size(facts.serve, "decode_context")
    return size * kv_heads if isinstance(kv_heads, int) else None


def _per_gpu(facts: Facts, heads: object) -> int | None:
    return max(1, heads // facts["tensor_parallel"]) if isinstance(heads, int) else None


def _aiter(facts: Facts) -> bool | None:
    """Images other than vLLM's own may turn AITER on themselves."""
    is_official = (facts.view.resolved.lock.image or "").startswith("vllm/vllm-openai-rocm")
    is_known = is_official or "VLLM_ROCM_USE_AITER" in facts.view.env
    return facts.view.is_on("VLLM_ROCM_USE_AITER") if is_known else None


def _gfx(facts: Facts) -> str | None:
    name = facts.view.card.name if facts.view.card else ""
    return next((gfx for start, gfx in _GFX.items() if name.startswith(start)), None)


def _draft_moe_backend(facts: Facts) -> Any:
    is_ignored = facts["runner"] != "V1" and facts.view.version in versions.V2_IGNORES_HEAD_BACKEND
    own = None if is_ignored else facts["speculative.moe_backend"]
    return str(own or facts["serve.moe_backend"]).lower().replace("-", "_")


def _synthetic_rates(facts: Facts) -> str | None:
    """What is wrong with them, if anything."""
    rates = facts["speculative.synthetic_acceptance_rates"]
    if not isinstance(rates, list) or not all(isinstance(one, int | float) for one in rates):
        return None
    if set(facts.view.ns) != {len(rates)}:
        return "it needs one rate for each of the N tokens"
    is_ordered = all(earlier >= later for earlier, later in pairwise([1, *rates, 0]))
    return None if is_ordered else "the rates must be between 0 and 1, and must not increase"


def _padded_compile_size(facts: Facts) -> int | None:
    ns = facts.view.ns if facts.view.rounds_graph_sizes else []
    padded = (graphs.padded_compile_size(facts.serve, n) for n in (*ns, 0))
    return next(filter(None, padded), None)


def _draft_lacks(facts: Facts, *keys: str) -> bool | None:
    draft = facts.view.draft
    return not any(key in json.dumps(draft.checkpoint.config) for key in keys) if draft else None


_DERIVED: dict[str, Callable[[Facts], Any]] = {
    "vllm": lambda f: f.view.vllm,
    "platform": lambda f: f.view.platform,
    "is_official_image": lambda f: "vllm/vllm-openai" in (f.view.resolved.lock.image or ""),
    "is_gemma4": lambda f: f.view.is_gemma4,
    "gfx": _gfx,
    "aiter": _aiter,
    "has_network": lambda f: f.view.resolved.lock.network or not f.view.resolved.lock.image,
    "has_harmony_vocabulary": lambda f: any(name.startswith("TIKTOKEN_") for name in f.view.env),
    "runner": lambda f: f.view.runner or ("V1" if f.view.resolved.engine.is_cpu_build else None),
    "method": lambda f: f.view.method.name,
    "speculates": lambda f: f.speculates,
    "smallest_n": lambda f: min(f.view.ns, default=None),
    "largest_n": lambda f: max(f.view.ns, default=None),
    "smallest_step": lambda f: min(f.view.ns) + 1 if f.view.ns else None,
    "largest_step": lambda f: max(f.view.ns) + 1 if f.view.ns else None,
    "has_draft": lambda f: bool(f.view.candidate.draft),
    "draft_architecture": lambda f: (
        f.view.draft and ", ".join(f.view.draft.checkpoint.architectures)
    ),
    "draft_lacks_mask_token": lambda f: _draft_lacks(f, *_MASK_TOKEN_KEYS),
    "draft_lacks_mrope": lambda f: _draft_lacks(f, "mrope_section"),
    "draft_algorithm": lambda f: f.view.draft and f.view.draft.algorithm,
    "draft_moe_backend": _draft_moe_backend,
    "unquantized_mtp_experts": lambda f: (
        f.view.target and has_unquantized_mtp_experts(f.view.target)
    ),
    "model_type": lambda f: f.unchanged_target and f.unchanged_target.config.get("model_type"),
    "mentions_experts": lambda f: f.view.target and "expert" in json.dumps(f.view.target.config),
    "model_length": _model_length,
    # The tokenizer's config may lower the model's length, so that is only an upper bound.
    "served_length": lambda f: whole_number(f.serve, "max_model_len") or _model_length(f),
    "attention": lambda f: f.view.attention("target").kind,
    "is_recurrent": lambda f: "recurrent" in f.view.attention("target").caches,
    "backend": lambda f: f.view.backend("target"),
    "tensor_parallel": lambda f: parallel_size(f.serve, "tensor"),
    "heads_per_gpu": lambda f: _per_gpu(f, f["target.num_attention_heads"]),
    "kv_heads_per_gpu": lambda f: _per_gpu(f, f["target.num_key_value_heads"]),
    "context_parallel_remainder": lambda f: (
        f["tensor_parallel"] % parallel_size(f.serve, "decode_context")
    ),
    "gpus_for_context_parallelism": _gpus_for_context_parallelism,
    "graph_mode": lambda f: None if f.view.platform == "cpu" else graphs.graph_mode(f.serve),
    "graph_limit": lambda f: graphs.stated_limit(f.serve),
    "graph_limit_is_listed": lambda f: graphs.limit_is_listed(f.serve),
    "largest_stated_graph": lambda f: graphs.largest_stated_graph(f.serve),
    "padded_compile_size": _padded_compile_size,
    "synthetic_rates_problem": _synthetic_rates,
    "schedule_problem": lambda f: malformed_schedule(f[f"speculative.{SCHEDULE_KEY}"]),
}
