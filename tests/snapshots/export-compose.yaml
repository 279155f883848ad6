# draft_model N=3, from the recipe sweep. It was not measured.
# The recipe is locked to vLLM 0.32.0.
# Requests must name the model target. If your clients use another name, give it to --served-model-name.
services:
  vllm-target:
    image: "vllm/vllm-openai-rocm:v0.32.0@sha256:abababababababababababababababababababababababababababababababab"
    entrypoint: ["vllm", "serve"]
    command:
      - "/models/target"
      - "--served-model-name"
      - "target"
      - "--max-num-seqs"
      - "64"
      - "--speculative-config"
      - "{\"method\": \"draft_model\", \"model\": \"/models/draft\", \"num_speculative_tokens\": 3}"
    environment:
      "HF_TOKEN":
      "A": "b"
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - "~/.cache/huggingface:/root/.cache/huggingface"
      - {type: bind, source: "DESK/target", target: "/models/target", read_only: true}
      - {type: bind, source: "DESK/draft", target: "/models/draft", read_only: true}
    devices: ["/dev/kfd:/dev/kfd", "/dev/dri:/dev/dri"]
    group_add: [video]
    cap_add: [SYS_PTRACE]
    security_opt: ["seccomp=unconfined"]
    ipc: host
