"""Which target architectures hand auxiliary hidden states to a draft (vLLM's SupportsEagle3)."""

from packaging.version import Version

from specctl.methods.versions import NEVER, Releases

_ALWAYS = """Afmoe Apertus Arcee DeepseekV2 DeepseekV3 DeepseekV32 Gemma4 Gemma4Unified Glm
GlmMoeDsa GptOss HunYuanDenseV1 HunYuanMoEV1 KimiK25 Laguna Llama Llama4 MiMo MiniCPM MiniMaxM2
Ministral3 Mistral Mistral3 MistralLarge3 NemotronH Phi3 Qwen2 Qwen2_5_VL Qwen3 Qwen3Moe Qwen3VL
Qwen3VLMoe Qwen3_5 Qwen3_5Moe SmolLM3"""
_NONE_SO_FAR = """Bloom Cohere Cohere2 Falcon FalconH1 Gemma2 Gemma3 Glm4 Glm4Moe Glm4MoeLite GPT2
InternLM2 Lfm2 LongcatFlash Mamba2 Mixtral Nemotron OPT PhiMoE Solar Zamba2"""
_SINCE_0_27 = "DeepseekV4 KimiK3 MiMoV2 MiMoV2Flash MiniMaxM3Sparse Qwen3Next"

_FAMILIES = {
    **dict.fromkeys(_ALWAYS.split(), Releases()),
    **dict.fromkeys(_NONE_SO_FAR.split(), NEVER),
    **dict.fromkeys(_SINCE_0_27.split(), Releases("0.27")),
}


def gives_hidden_states(architecture: str, version: Version | None) -> bool | None:
    """True or False where vLLM's source was read for it; None where it was not."""
    family = architecture
    for ending in ("ForCausalLM", "ForConditionalGeneration", "LMHeadModel"):
        family = family.removesuffix(ending)
    releases = _FAMILIES.get(family)
    if releases is None:
        return None
    if releases == NEVER:
        return False
    return True if version is None or version in releases else None
