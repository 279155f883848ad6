model: HuggingFaceTB/SmolLM2-135M-Instruct
method: none
engine: cpu
dataset: edits
load: {rate: [0.5, 6, max], max_tokens: 8, max_seconds: 20}
slo: {latency_ms: 4000, percentile: 90}
cost: {gpu_hour: 0.1, requests_per_s: 10}
vary:
  - name: today
  - name: two-slots
    serve: {max_num_seqs: 2}
