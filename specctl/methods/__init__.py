"""Facts about draft methods, checkpoint layouts, vLLM versions and GPUs."""
