# Written by specctl. It is accepted wherever a recipe is; `specctl lock` renews it.
version: 1
name: tickets
description: A sample of the registry format. The model, its commit and the figure are made up.
model: acme/small@aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
candidates:
  - name: ngram
    method: ngram
    n: [3]
    speculative: {}
    serve: {}
    env: {}
engine: cpu
serve:
  chat_template: ./chat.jinja
  dtype: float32
  enforce_eager: true
env: {}
dataset:
  - source: ./tickets.txt
    name: tickets
    template: '{text}'
    sha256: "111425e21409b467992ffdf9fe5b921a83a7787a6aab06c7caa8736427c19b38"
load:
  prompts: 2
  max_tokens: 1024
  concurrency: [1]
  temperature: [0.0]
  top_p: 1.0
  seed: 0
  ignore_eos: false
  chat_template_kwargs: {}
  warmup: 2
  repeats: 3
  rounds: 1
expect:
  - n: 3
    speedup: 1.5
    source: made up
waive: []
private: false
network: false
pins:
  vllm: "0.32.0"
  platform: cpu
  revisions: {}
  folders: {}
  files:
    ./chat.jinja: "5485580974680064005959d03bffdd721760cc6b3b252d56fe5ebd17623bc735"
  prompts:
    tickets:
      sha256: "2c2d799b1f24267da1d5f894741c8c1a8501ebf406d667628ac055a2b8ae3cf9"
      count: 2
      seed: 0
  derived:
    - key: serve.dtype
      value: float32
      why: most CPUs emulate bfloat16 slowly
    - key: serve.enforce_eager
      value: true
      why: compiling on a CPU takes longer than measuring
  unpinned: []
