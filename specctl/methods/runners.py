"""The model runner that vLLM gives a target when nothing forces one."""

from collections.abc import Mapping
from typing import Any, Literal

from packaging.version import Version

from specctl.methods import versions
from specctl.methods.attention import read_attention
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.hardware import Platform
from specctl.methods.versions import Releases

Runner = Literal["V1", "V2"]
RUNNER_VARIABLE = "VLLM_USE_V2_MODEL_RUNNER"

_V2_BY_NAME = {
    **dict.fromkeys(("LlamaForCausalLM", "MistralForCausalLM", "Qwen3ForCausalLM"), "0.23"),
    **dict.fromkeys(("DeepseekV2ForCausalLM", "Qwen2MoeForCausalLM"), "0.24"),
    "GraniteMoeForCausalLM": "0.24",
    **dict.fromkeys(("InklingForCausalLM", "InklingForConditionalGeneration"), "0.26"),
    "LongcatFlashNgramForCausalLM": "0.26",
    "KimiK3ForConditionalGeneration": "0.27",
    "DeepseekV4ForCausalLM": "0.28",
}
_V1_ON_ROCM = {
    "KimiK3ForConditionalGeneration": Releases("0.27", "0.28"),
    "DeepseekV4ForCausalLM": Releases("0.28", "0.32"),
    "DeepseekV32ForCausalLM": Releases("0.29", "0.32"),
    "GlmMoeDsaForCausalLM": Releases("0.30", "0.32"),
}
# With any of these, some releases fall back to V1.
_MAY_NEED_V1 = {
    "enable_dbo",
    "enable_elastic_ep",
    "enable_prompt_embeds",
    "enable_return_routed_experts",
    "kv_sharing_fast_prefill",
    "logits_processors",
    "mamba_cache_mode",
}


def default_runner(
    target: Checkpoint | None,
    serve: Mapping[str, Any],
    platform: Platform | None,
    version: Version | None,
) -> Runner | None:
    if target is None or version is None or platform == "cpu":
        return None
    if not _prefers_v2(target, platform, version):
        return "V1"
    return None if any(serve.get(flag) for flag in _MAY_NEED_V1) else "V2"


def _prefers_v2(target: Checkpoint, platform: Platform | None, version: Version) -> bool:
    name = next(iter(target.architectures), "")
    if platform == "rocm" and version in _V1_ON_ROCM.get(name, versions.NEVER):
        return False
    if version in versions.V2_FOR_ALL:
        return True
    if version in versions.V2_NOT_FOR_QUANTIZED and target.quantization:
        return False
    is_dense = not (target.experts or "recurrent" in read_attention(target).caches)
    is_listed = name in _V2_BY_NAME and version in Releases(_V2_BY_NAME[name])
    return is_listed or (is_dense and version in versions.V2_FOR_DENSE)
