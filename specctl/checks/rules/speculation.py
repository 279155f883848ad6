"""What vLLM refuses in its speculative config, its proposers and its speculators.

docs/findings.md lists the refusals that have no row here.
"""

from specctl.checks.rules.rule import SET, UNSET, Above, Below, Not, Rule
from specctl.methods.catalog import UNFAITHFUL_SAMPLERS
from specctl.methods.schedules import ADAPTIVE_KEY, SCHEDULE_KEY
from specctl.methods.versions import Releases

_HEADS = ("eagle", "eagle3", "mtp")
_USE_HIDDEN_STATES = (*_HEADS, "dflash", "dspark", "dfly")
_V1_EXISTS = Releases(before="0.34")
_REMOVE_KEY = "Remove the key."
_REMOVE_ASYNC = "Remove `async_scheduling`. vLLM turns it on by itself wherever it can."
_ADAPTIVE = {f"speculative.{ADAPTIVE_KEY}": True}
_NO_ADAPTIVE = "Remove one of the two."
_ARGMAX = {"speculative.use_local_argmax_reduction": True}
_SYNTHETIC = {"speculative.rejection_sample_method": "synthetic"}
_RATES, _LENGTH = "synthetic_acceptance_rates", "synthetic_acceptance_length"
_FLY = {"speculative.rejection_sample_method": "fly"}
_WATERMARK = {"serve.watermark_config": SET, "speculates": True}
_BUILT_IN_MTP = {"method": "mtp", "has_draft": False}
_QUANTIZED_ONLY = {
    "marlin": Releases(before="0.33"),
    **dict.fromkeys(("cutlass", "deep_gemm", "flashinfer_cutedsl"), Releases(before="0.35")),
}

# fmt: off
RULES = (
    # Keys that belong to one method
    *(Rule({f"speculative.{key}": SET, "method": Not(methods)},
           f"{{vllm}} refuses `{key}` with the method `{{method}}`", _REMOVE_KEY, releases)
      for key, methods, releases in (
          ("use_heterogeneous_vocab", "draft_model", Releases("0.25", "0.34")),
          ("index_share_for_mtp_iteration", "mtp", Releases("0.29")),
          ("dspark_draft_topk", ("dspark", "ngram", "ngram_gpu", "suffix"), Releases("0.28")),
          ("xpress_topc", ("dflash", "ngram", "ngram_gpu", "suffix"), Releases("0.33")),
          ("draft_lm_head_quantization", _HEADS, Releases("0.33", "0.34")),
          ("parallel_drafting", ("dflash", "dspark", "dfly"), Releases("0.34")),
          (ADAPTIVE_KEY, "dspark", Releases("0.28", "0.30")),
      )),
    Rule({"speculative.prompt_lookup_min": Above("speculative.prompt_lookup_max")},
         "`prompt_lookup_min` is {speculative.prompt_lookup_min}, which is above the "
         "`prompt_lookup_max` of {speculative.prompt_lookup_max}",
         "Swap the two values.", code="invalid-value", on_any_release=True),
    *(Rule({f"speculative.suffix_decoding_{key}": outside, "method": "suffix"},
           f"{{vllm}} refuses a `suffix_decoding_{key}` of {{speculative.suffix_decoding_{key}}}",
           f"Give {allowed}.", releases)
      for key, outside, allowed, releases in (
          ("max_tree_depth", Below(1), "1 or more", Releases()),
          ("max_cached_requests", Below(0), "0 or more", Releases()),
          ("max_spec_factor", Below(0), "0 or more", Releases(before="0.35")),
          ("min_token_prob", (Below(0), Above(1)), "0 to 1", Releases(before="0.35")),
      )),
    Rule({"speculative.max_model_len": Above("served_length"),
          "method": (*_USE_HIDDEN_STATES, "draft_model")},
         "{vllm} refuses a `max_model_len` for the draft that is above the target's "
         "{served_length}", _REMOVE_KEY),
    Rule({"speculative.dspark_draft_topk": SET, "method": "dspark",
          "draft_architecture": ("Gemma4DSparkModel", "K3DSparkModel")},
         "{vllm} supports `dspark_draft_topk` only for Qwen3 DSpark drafts",
         _REMOVE_KEY, Releases("0.28")),
    Rule({"speculative.use_heterogeneous_vocab": True,
          "speculative.draft_sample_method": "probabilistic"},
         "{vllm} supports `use_heterogeneous_vocab` only with greedy drafting",
         "Remove `draft_sample_method`.", Releases("0.25", "0.34")),
    Rule({**_ARGMAX, "speculative.use_heterogeneous_vocab": True},
         "{vllm} refuses `use_local_argmax_reduction` with `use_heterogeneous_vocab`",
         _REMOVE_KEY, Releases("0.33", "0.34")),
    Rule({"speculative.draft_temperature_scale": Above(0),
          "speculative.draft_sample_method": Not("probabilistic")},
         "{vllm} refuses `draft_temperature_scale` with greedy drafting",
         "Add `draft_sample_method: probabilistic`, or remove the key.", Releases("0.36")),
    Rule({"speculative.draft_decode_context_parallel_size":
              Above("serve.decode_context_parallel_size"), "method": _USE_HIDDEN_STATES},
         "{vllm} needs the draft's decode context parallel size to be 1 or the target's",
         _REMOVE_KEY, Releases("0.34")),
    Rule({f"speculative.{SCHEDULE_KEY}": SET, "schedule_problem": SET,
          "serve.data_parallel_size": Not(Above(1))},
         "{vllm} refuses this schedule of N, because {schedule_problem}",
         "Write it as in `[[1, 8, 3], [9, 64, 1]]`: first batch size, last batch size, and N.",
         Releases("0.24"), "boot-refused"),

    # Drafts that vLLM cannot load
    Rule({"draft_algorithm": "eagle"},
         "vLLM cannot load a first-generation EAGLE draft in the speculators format",
         "Use the checkpoint that it was converted from, or an EAGLE-3 draft.",
         code="draft-unsupported"),
    Rule({"draft_algorithm": "peagle"},
         "{vllm} cannot load a P-EAGLE draft, because support for it was removed in 0.34",
         "Use vLLM 0.33.0, or another draft.", Releases("0.34"), "draft-unsupported"),
    Rule({"serve.decode_context_parallel_size": Above(1), "draft_architecture": "K3DSparkModel"},
         "{vllm} refuses an MLA DSpark draft with decode context parallelism",
         "Use vLLM 0.29 or later, or remove decode_context_parallel_size.",
         Releases("0.27", "0.29"), "draft-parallelism"),

    # Rejection samplers
    *(Rule({"speculative.rejection_sample_method": sampler},
           f"`rejection_sample_method: {sampler}` {effect}",
           "Remove it to measure real acceptance and output.",
           code="unfaithful-sampler", severity="warning")
      for sampler, effect in UNFAITHFUL_SAMPLERS.items()),
    *(Rule({f"speculative.{key}": Not(None),
            "speculative.rejection_sample_method": Not("synthetic")},
           f"{{vllm}} refuses `{key}` without `rejection_sample_method: synthetic`", _REMOVE_KEY)
      for key in (_RATES, _LENGTH)),
    *(Rule({**_SYNTHETIC, f"speculative.{_RATES}": both, f"speculative.{_LENGTH}": both},
           f"{{vllm}} needs exactly one of `{_RATES}` and `{_LENGTH}` for the synthetic sampler",
           f"Give only `{_LENGTH}`.")
      for both in (None, Not(None))),
    Rule({f"speculative.{_RATES}": SET, **_SYNTHETIC, "synthetic_rates_problem": SET},
         f"{{vllm}} refuses `{_RATES}`, because {{synthetic_rates_problem}}",
         f"Give `{_LENGTH}` instead."),
    Rule({f"speculative.{_LENGTH}": (Below(1), Above("smallest_step")), **_SYNTHETIC},
         f"{{vllm}} refuses a `{_LENGTH}` of {{speculative.{_LENGTH}}} at N={{smallest_n}}",
         "Give 1 to {smallest_step}."),
    Rule({**_FLY, "smallest_n": 1},
         "{vllm} refuses the FLy sampler at N=1", "Use N=2 or more.", Releases("0.33")),
    Rule({"speculative.fly_window_size": Above(0), **_FLY,
          "smallest_n": Not(Above("speculative.fly_window_size"))},
         "{vllm} needs `fly_window_size` to be smaller than N", _REMOVE_KEY, Releases("0.33")),

    # Adaptive verification
    Rule({**_ADAPTIVE, "graph_mode": "none"},
         "{vllm} refuses adaptive verification without CUDA graphs",
         "Remove the key, or remove the flag that turns graphs off, such as `enforce_eager`.",
         Releases("0.28")),
    Rule({**_ADAPTIVE, "graph_mode": "piecewise"},
         "{vllm} needs full CUDA graphs for adaptive verification, and these are piecewise",
         "Remove the key, or use `cudagraph_mode: FULL_AND_PIECEWISE`.", Releases("0.30")),
    Rule({**_ADAPTIVE, "runner": "V1"},
         "{vllm} supports adaptive verification only on the V2 model runner",
         _REMOVE_KEY, Releases("0.30", "0.34")),
    Rule({**_ADAPTIVE, **_ARGMAX, "method": _HEADS},
         "{vllm} refuses adaptive verification with `use_local_argmax_reduction`",
         _NO_ADAPTIVE, Releases("0.30")),
    *(Rule({**_ADAPTIVE, f"serve.{flag}": value},
           f"{{vllm}} refuses adaptive verification with `{flag}`", _NO_ADAPTIVE, releases)
      for flag, value, releases in (
          ("enable_lora", True, Releases("0.28", "0.36")),
          ("pipeline_parallel_size", Above(1), Releases("0.28")),
          ("enable_return_routed_experts", True, Releases("0.31")),
          ("return_sampling_mask", True, Releases("0.32")),
      )),
    Rule({**_ADAPTIVE, "platform": "cpu"},
         "adaptive verification needs CUDA graphs, which a CPU does not have",
         _REMOVE_KEY, Releases("0.28")),
    *(Rule({**_ADAPTIVE, "method": methods}, "{vllm} has no adaptive verification for `{method}`",
           _REMOVE_KEY, releases, "no-effect", "warning")
      for methods, releases in (
          (("ngram", "ngram_gpu"), Releases("0.30")),
          ("suffix", Releases("0.30", "0.34")),
      )),
    # vLLM checks these as it builds the KV cache, and a model may bring a backend of its own.
    *(Rule({**_ADAPTIVE, "backend": backends},
           "{vllm} refuses adaptive verification with {backend}, whose CUDA graphs need drafts of "
           "equal length", "Remove the key, or use another attention backend.", releases,
           severity="warning")
      for backends, releases in (
          (("ROCM_AITER_FA", "ROCM_AITER_MLA_SPARSE", "TRITON_MLA"), Releases("0.28")),
          (("FLASHMLA", "FLASH_ATTN_MLA", "CUTLASS_MLA"), Releases("0.28")),
          ("ROCM_AITER_MLA", Releases("0.28", "0.33")),
          ("FLASHINFER_MLA", Releases("0.28", "0.31")),
      )),
    Rule({**_ADAPTIVE, "is_recurrent": True, "model_type": Not("kimi_k3")},
         "{vllm} refuses adaptive verification for a model with recurrent layers",
         "Remove the key, or use vLLM 0.34 or later.", Releases("0.28", "0.33"),
         severity="warning"),

    # Features of the server that do not work with speculation
    *(Rule({"serve.async_scheduling": True, **conditions},
           f"{{vllm}} refuses `async_scheduling` with {what}", _REMOVE_ASYNC, releases)
      for what, conditions, releases in (
          ("`suffix`", {"method": "suffix"}, _V1_EXISTS),
          ("`ngram`", {"method": "ngram"}, Releases(before="0.33")),
          ("`ngram`", {"method": "ngram", "runner": "V1"}, Releases("0.33", "0.34")),
          ("an unpadded drafter batch", {"speculative.disable_padded_drafter_batch": True},
           Releases(before="0.33")),
          ("an unpadded drafter batch",
           {"speculative.disable_padded_drafter_batch": True, "runner": "V1"},
           Releases("0.33", "0.34")),
      )),
    Rule({"serve.kv_sharing_fast_prefill": True, "method": _USE_HIDDEN_STATES},
         "{vllm} refuses `kv_sharing_fast_prefill` with `{method}`, which needs the target's "
         "hidden states for every prompt token",
         "Remove the flag."),
    *(Rule({f"serve.{flag}": True, "speculates": True},
           f"{{vllm}} refuses `{flag}` together with speculative decoding",
           f"Remove the flag, or use vLLM {releases.before} or later.", releases)
      for flag, releases in (
          ("use_replayssm", Releases("0.27", "0.29")),
          ("return_sampling_mask", Releases("0.28", "0.32")),
      )),
    *(Rule({"serve.logits_processors": SET, "speculates": True, **conditions},
           "{vllm} refuses custom logits processors together with speculative decoding",
           "Remove the flag, or use vLLM 0.34 or later.", releases, "boot-refused")
      for conditions, releases in (
          ({}, Releases(before="0.31")), ({"runner": "V1"}, Releases("0.31", "0.34")))),
    Rule({**_WATERMARK, "speculative.draft_sample_method": Not("probabilistic")},
         "{vllm} refuses watermarking with greedy drafting",
         "Add `draft_sample_method: probabilistic` under `speculative`.", Releases("0.30")),
    Rule({**_WATERMARK, "speculative.rejection_sample_method": Not((None, "standard"))},
         "{vllm} supports watermarking only with the standard rejection sampler",
         "Remove `rejection_sample_method`.", Releases("0.30")),
    Rule({**_WATERMARK, "method": ("ngram", "ngram_gpu", "suffix", "draft_model")},
         "{vllm} refuses watermarking with `{method}`",
         "Use `eagle3`, `mtp` or `dspark`, or remove the flag.", Releases("0.30", "0.34")),
    Rule({"serve.override_generation_config.min_p": Above(0), "speculates": True},
         "the server gives requests a default `min_p`, which {vllm} refuses with speculative "
         "decoding, so it would reject every sampled request that does not set `min_p: 0`",
         "Remove `min_p` from `override_generation_config`, or use vLLM 0.35 or later.",
         Releases(before="0.35"), "sampling-unsupported", "warning"),

    # Refusals that come only as the worker builds the drafter
    Rule({"speculative.disable_padded_drafter_batch": True, "runner": "V1",
          "method": ("draft_model", "dflash")},
         "{vllm} refuses `disable_padded_drafter_batch` with `{method}`",
         _REMOVE_KEY, _V1_EXISTS, "boot-refused"),
    Rule({"draft.model_type": SET, "draft_lacks_mrope": False, "draft_algorithm": UNSET,
          "runner": "V1", "method": ("draft_model", "dflash")},
         "the draft uses M-RoPE, which {vllm} refuses for `{method}` on the V1 model runner",
         "Use a text-only draft, or another method.", _V1_EXISTS, "boot-refused"),
    Rule({"speculative.parallel_drafting": True, "draft_lacks_mask_token": True,
          "draft_algorithm": UNSET, "method": ("eagle", "eagle3", "draft_model")},
         "{vllm} needs a mask token for `parallel_drafting`, and the draft's config has none",
         "Remove the key, or use a draft that was trained for parallel drafting.",
         _V1_EXISTS, "boot-refused"),
    *(Rule({f"draft.{key}": True, "draft_algorithm": algorithm, "method": "dflash", "runner": "V2"},
           "{vllm} refuses a DFlash draft that was trained with `sample_from_anchor`",
           "Use vLLM 0.35 or later, or a draft that was trained without it.",
           Releases("0.27", "0.35"), "boot-refused")
      for key, algorithm in (
          ("dflash_config.sample_from_anchor", UNSET), ("sample_from_anchor", "dflash"))),
    Rule({**_ARGMAX, **_BUILT_IN_MTP,
          "model_type": ("deepseek_v3", "glm4_moe", "glm4_moe_lite", "mimo", "ernie4_5_moe")},
         "{vllm} stops after it loads the weights, because the MTP drafter of a {model_type} model "
         "does not implement `use_local_argmax_reduction`",
         _REMOVE_KEY, Releases("0.25"), "boot-refused"),
    Rule({**_ARGMAX, "speculative.draft_sample_method": "probabilistic", "runner": "V2",
          "method": (*_HEADS, "dflash")},
         "{vllm} refuses `use_local_argmax_reduction` with probabilistic drafting",
         _REMOVE_KEY, Releases("0.25"), "boot-refused"),
    *(Rule({"serve.moe_backend": SET, "draft_moe_backend": backend, **_BUILT_IN_MTP,
            "unquantized_mtp_experts": True, "speculative.quantization": UNSET},
           "the experts of the MTP layers are not quantized, and {vllm} refuses to run them on the "
           "MoE backend `{draft_moe_backend}`, which needs quantized weights",
           "Remove `moe_backend`, or set `speculative: {moe_backend: triton}`. The V2 model runner "
           "reads that key only from vLLM 0.30.", releases, "boot-refused")
      for backend, releases in _QUANTIZED_ONLY.items()),
    Rule({"largest_n": Above(1), **_BUILT_IN_MTP,
          "model_type": ("inkling_mm_model", "inkling_model")},
         "{vllm} supports only N=1 for Inkling's MTP drafter",
         "Use N=1, or vLLM 0.28 or later.", Releases("0.26", "0.28"), "method-unsupported"),

    # DFly
    *(Rule({f"speculative.{key}": Not((None, *accepted)), "method": "dfly"},
           f"`dfly` does not support `{key}: {{speculative.{key}}}`",
           _REMOVE_KEY, code="method-unsupported")
      for key, accepted in (
          ("attention_backend", ()),
          (ADAPTIVE_KEY, (False,)),
          ("rejection_sample_method", ("standard", "synthetic")),
          ("kv_cache_dtype", ("auto", "bfloat16", "fp8_ds_mla")),
      )),
    *(Rule({f"serve.{kind}_parallel_size": Above(1), "method": "dfly", "model_type": "hy_v4"},
           f"`dfly` needs a `{kind}_parallel_size` of 1",
           "Remove the flag.", code="method-unsupported")
      for kind in ("pipeline", "prefill_context", "decode_context")),
    Rule({"largest_n": Above(16), "method": "dfly"},
         "`dfly` supports an N of at most 16", "Use N=16 or less.", code="method-unsupported"),
    Rule({"serve.dtype": ("float16", "half", "float32", "float"), "method": "dfly"},
         "`dfly` runs only in bfloat16", "Use `dtype: bfloat16`.", code="method-unsupported"),
    Rule({"method": "dfly", "gfx": ("gfx90a", "gfx942")},
         "on ROCm, `dfly` needs a gfx950 GPU, and this one is {gfx}",
         "Use an MI350X or MI355X, or another method.", code="method-unsupported"),
)
# fmt: on
