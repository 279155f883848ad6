# Written by specctl. It is accepted wherever a recipe is; `specctl lock` renews it.
version: 2
name: rates
model: HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac
candidates:
  - name: none
    method: none
    speculative: {}
    serve: {}
    env: {}
engine: cpu
serve: {}
env: {}
vary:
  - name: today
    serve: {}
    env: {}
    pins:
      derived:
        - key: serve.dtype
          value: float32
          why: most CPUs emulate bfloat16 slowly
        - key: serve.enforce_eager
          value: true
          why: compiling on a CPU takes longer than measuring
  - name: two-slots
    serve:
      max_num_seqs: 2
    env: {}
    pins:
      derived:
        - key: serve.dtype
          value: float32
          why: most CPUs emulate bfloat16 slowly
        - key: serve.enforce_eager
          value: true
          why: compiling on a CPU takes longer than measuring
dataset:
  - source: edits
    name: edits
    column: prompt
    template: '{text}'
    sha256: "09d758f31f7b65be13c69ab5d9d077dc737dbc9313352d7ba56b833ab67ab371"
load:
  max_tokens: 8
  rate:
    - 0.5
    - 6.0
    - max
  temperature: [0.0]
  top_p: 1.0
  seed: 0
  ignore_eos: false
  chat_template_kwargs: {}
  warmup: 2
  drain: false
  precision: 0.03
  max_seconds: 20.0
  rounds: 1
slo:
  latency_ms: 4000.0
  percentile: 90.0
cost:
  gpu_hour: 0.1
  requests_per_s: 10.0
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
      sha256: b1ce72e828a9273a34988a5451579f5e6791951896f4d59a3f2bade132f4cd58
      count: 12
      seed: 0
  derived: []
  unpinned: []
