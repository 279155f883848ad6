# Drafts that no built-in recipe uses. The AMD study names these without measuring them:
# https://vllm.ai/blog/2026-08-23-speculative-decoding-amd-gpus
drafts:
  - {model: Qwen/Qwen3-8B, method: eagle3, draft: deepseek-ai/eagle3_qwen3_8b_ttt7}
  - {model: Qwen/Qwen3-8B, method: dflash, draft: deepseek-ai/dflash_qwen3_8b_block7}
  - {model: moonshotai/Kimi-K3, method: dspark, draft: Inferact/Kimi-K3-DSpark}
  # From its own config, which names this verifier.
  - {model: moonshotai/Kimi-K3, method: dspark, draft: RedHatAI/Kimi-K3-speculator.dspark}
