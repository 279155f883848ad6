# An example; we have not run it on AMD hardware.
# Before vLLM 0.34, the image needs the package arctic-inference.
model: Qwen/Qwen3-8B
method: suffix
n: [8, 16, 24]
image: vllm/vllm-openai-rocm:v0.35.0
dataset: humaneval
hardware: MI300X
