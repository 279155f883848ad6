description: The sweep that is timed on a CPU beside `vllm bench sweep serve`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
method: ngram
n: [2, 5]
speculative: {prompt_lookup_min: 2, prompt_lookup_max: 4}
engine: cpu
serve: {max_model_len: 1024}
dataset: [edits, gsm8k]
load: {prompts: 6, max_tokens: 48, repeats: 2, warmup: 0, drain: true}  # as the peer measures
