"""Reading a server's log: what vLLM chose, and why it died."""

import re

from specctl.common.limits import GIB
from specctl.experiment.machine import Readback

_PREFIX = re.compile(r"^(\x1b\[[\d;]*m|\([\w-]+ pid=\d+\) ?|[A-Z]+ [\d-]+ [\d:]+ \[\S+\] )+")
_EXCEPTION = re.compile(r"(?:[\w.]*(?:Error|Exception)(?:: .*)?|.*: error: .+|malloc\(\).*)$")
# These only say that something went wrong in another process.
_ECHOES = re.compile(r"See root cause|See stack trace|EngineDead|failed to start|KeyboardInterrupt")
_HINTS = (
    (
        r"HF_HUB_OFFLINE|[Oo]ffline ?[Mm]ode|name resolution|is unreachable|ConnectionError",
        "It tried to download something. Add `network: true` to the recipe.",
    ),
    (
        r"out of memory|OutOfMemory|KV cache|[Ff]ree memory",
        "Lower max_model_len or gpu_memory_utilization, or raise tensor_parallel_size.",
    ),
    (r"trust_remote_code", "Add `trust_remote_code: true` under `serve` if you trust the model."),
    (r"chat template", "Give one under `serve`, as in `chat_template: ./template.jinja`."),
)


def read_back(log: str) -> Readback:
    def find(pattern: str) -> str | None:
        found = re.search(pattern, log)
        return found[1] if found and found[1] != "None" else None

    config = r"Initializing a V1 LLM engine.*?"
    backends = re.findall(
        r"(?:Using|Overriding with) (?:AttentionBackendEnum\.)?([A-Z][A-Z_]+) "
        r"(?:attention backend|backend(?: out of| \(selected|\.)|out of potential)",
        log,
    )
    n, weights = find(r"num_spec_tokens=(\d+)"), find(r"Model loading took ([\d.]+) ?GiB")
    cache = find(r"KV cache size: ([\d,]+) tokens")
    runner = "V2" if "Using V2 Model Runner" in log else "V1" if re.search(config, log) else None
    # On a CPU, vLLM turns it off without a word.
    turned_off = re.search(r"Async(hronous)? scheduling .*disabled| device_config=cpu", log)
    return Readback(
        method=find(r"SpeculativeConfig\(method='(\w+)'"),
        n=int(n) if n else None,
        device=find(config + r" device_config=(\w+)"),
        runner=runner,
        attention=list(dict.fromkeys(backends)),
        async_scheduling=False if turned_off else ("scheduling is enabled" in log) or None,
        dtype=find(config + r" dtype=torch\.(\w+)"),
        quantization=find(config + r" quantization=([\w-]+)"),
        kv_cache_dtype=find(config + r" kv_cache_dtype=(\w+)"),
        weights_bytes=int(float(weights) * GIB) if weights else None,
        kv_cache_tokens=int(cache.replace(",", "")) if cache else None,
    )


def root_cause(log: str) -> str | None:
    """The first exception that is not an echo of another, or else the last line."""
    raw = [line for line in log.splitlines() if "WARNING" not in line[:80]]
    lines = [text for line in raw if (text := _PREFIX.sub("", line).rstrip())]
    for index, line in enumerate(lines):
        is_chained = any("above exception" in later for later in lines[index + 1 : index + 2])
        if _EXCEPTION.match(line) and not _ECHOES.search(line) and not is_chained:
            details = lines[index + 1 : index + 3] if "validation error" in line else []
            return " ".join(map(str.strip, [line, *details])).partition(" [type=")[0][:600]
    return lines[-1][:600] if lines else None


def hint_for(cause: str) -> str | None:
    return next((hint for pattern, hint in _HINTS if re.search(pattern, cause)), None)


def compiled_kernels(log: str) -> list[str]:
    """Those that vLLM's JIT monitor reports."""
    return re.findall(r"JIT compilation during inference: ([\w.]*\w)", log)
