# Written by specctl. It is accepted wherever a recipe is; `specctl lock` renews it.
version: 2
name: gateway-log
description: A gateway's log, with tools, JSON answers and conversations. Needs no GPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
candidates:
  - name: ngram
    method: ngram
    n: [4]
    speculative: {}
    serve: {}
    env: {}
engine: cpu
serve:
  enable_auto_tool_choice: true
  tool_call_parser: hermes
  chat_template: ./gateway-log.jinja
  dtype: float32
  enforce_eager: true
env: {}
dataset:
  - source: /data/gateway-log.jsonl
    name: gateway-log
    column: request
    template: '{text}'
    sha256: "18182ea2a8b8edf9a1ddf1481a2a19951e7864e5c9251949c76e80e716b8a51f"
    replay: true
    group_by: session
load:
  max_tokens: 64
  concurrency: [1]
  temperature: [0.0]
  top_p: 1.0
  seed: 0
  ignore_eos: false
  chat_template_kwargs: {}
  warmup: 2
  drain: false
  repeats: 1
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
  files:
    ./gateway-log.jinja: cd7aa2a30a506ea2af9cbf43b36ac1ce90f8f53cca75aa05e1910bd4382f5667
  prompts:
    gateway-log:
      sha256: ee7fc84f856a2d78c555f03143a5a2081a0754011d3ac9b696a75b6259939275
      count: 16
      seed: 0
      read_with:
        replay: true
        group_by: session
  derived:
    - key: serve.dtype
      value: float32
      why: most CPUs emulate bfloat16 slowly
    - key: serve.enforce_eager
      value: true
      why: compiling on a CPU takes longer than measuring
  unpinned: []
