# ngram N=2, from run 8c8c579ba89c of quickstart.
# Measured on the dataset edits at temperature 0, at concurrency 1.
# edits, concurrency 1: 1.15x (0.73 to 1.83)
# The run does not advise this setting.
# Undecided: ngram N=2 may be faster, but that is not shown yet.
# Its best speed-up is 1.15x (0.73 to 1.83) at concurrency 1, which may be chance.
# More rounds may settle it: measure again with `--set load.rounds=3`.
# These variables are left out, as they suit this machine's CPU: OMP_NUM_THREADS, VLLM_CPU_OMP_THREADS_BIND, VLLM_CPU_KVCACHE_SPACE, TORCH_COMPILE_DISABLE.
# These keys are left out, as they suit another engine: dtype, enforce_eager.
# The recipe is locked to vLLM 0.32.0, not to this image.
# Requests must name the model HuggingFaceTB/SmolLM2-135M-Instruct. If your clients use another name, give it to --served-model-name.
vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  --max-model-len 1024 \
  --speculative-config '{"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_min": 2, "prompt_lookup_max": 4}'
