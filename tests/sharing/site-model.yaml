# Laid out like a model file of recipes.vllm.ai. The model is made up.
model:
  model_id: acme/big
  base_args: [--trust-remote-code]
features:
  reasoning:
    args: [--reasoning-parser, qwen3]
  text_only:
    args: [--language-model-only]
  spec_decoding:
    modes:
      native:
        args: [--speculative-config, '{"method":"qwen3_next_mtp","num_speculative_tokens":2}']
        hardware_overrides:
          amd:
            args: [--speculative-config, '{"method":"mtp","num_speculative_tokens":1}']
      block:
        hardware: {amd: unsupported}
        args: [-sc, '{"method":"dflash","model":"acme/block","num_speculative_tokens":7}']
      old:
        args: [-sc, '{"method":"medusa","model":"acme/heads","num_speculative_tokens":3}']
opt_in_features: [text_only, spec_decoding]
variants:
  default:
    tp: {mi300x: 2, hopper: 4}
  fp8:
    model_id: acme/big-fp8
hardware_overrides:
  amd:
    extra_args: [--block-size, 64]
    extra_env: {VLLM_ROCM_USE_AITER: true}
