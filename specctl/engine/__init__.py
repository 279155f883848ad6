"""Start and stop vLLM, in a container or as a process, and read the machine."""
