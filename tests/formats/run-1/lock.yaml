# Written by specctl. It is accepted wherever a recipe is; `specctl lock` renews it.
version: 1
name: quickstart
description: A first run with no GPU. Editing prompts repeat their input, which suits ngram.
model: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
candidates:
  - name: ngram
    method: ngram
    n: [2, 6]
    speculative:
      prompt_lookup_min: 2
      prompt_lookup_max: 4
    serve: {}
    env: {}
engine: cpu
serve:
  max_model_len: 1024
  dtype: float32
  enforce_eager: true
env: {}
dataset:
  - source: edits
    name: edits
    column: prompt
    template: '{text}'
    sha256: "09d758f31f7b65be13c69ab5d9d077dc737dbc9313352d7ba56b833ab67ab371"
load:
  prompts: 4
  max_tokens: 64
  concurrency: [1]
  temperature: [0.0]
  top_p: 1.0
  seed: 0
  ignore_eos: false
  chat_template_kwargs: {}
  warmup: 2
  repeats: 3
  rounds: 1
expect: []
waive: []
private: false
network: false
pins:
  vllm: "0.32.0"
  platform: cpu
  revisions:
    HuggingFaceTB/SmolLM2-135M-Instruct: "12fd25f77366fa6b3b4b768ec3050bf629380bac"
  folders: {}
  files: {}
  prompts:
    edits:
      sha256: de95b9cf79da6b0bb724d75601ee51c1725dd283ded6f6bcb5beba0f10112c9d
      count: 4
      seed: 0
  derived:
    - key: serve.dtype
      value: float32
      why: most CPUs emulate bfloat16 slowly
    - key: serve.enforce_eager
      value: true
      why: compiling on a CPU takes longer than measuring
  unpinned: []
