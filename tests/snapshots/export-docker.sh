# draft_model N=3, from the recipe sweep. It was not measured.
# The recipe is locked to vLLM 0.32.0.
# Requests must name the model target. If your clients use another name, give it to --served-model-name.
docker run --rm \
  --device /dev/kfd --device /dev/dri --group-add video \
  --cap-add SYS_PTRACE --security-opt seccomp=unconfined --ipc host \
  -p 127.0.0.1:8000:8000 \
  -v "$HOME/.cache/huggingface:/root/.cache/huggingface" \
  -v DESK/target:/models/target:ro \
  -v DESK/draft:/models/draft:ro \
  -e HF_TOKEN \
  -e A=b \
  --entrypoint vllm \
  vllm/vllm-openai-rocm:v0.32.0@sha256:abababababababababababababababababababababababababababababababab \
  serve /models/target \
  --served-model-name target \
  --max-num-seqs 64 \
  --speculative-config '{"method": "draft_model", "model": "/models/draft", "num_speculative_tokens": 3}'
