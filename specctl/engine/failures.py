"""What a failed boot's log says about the same server at another N."""

import re
from collections.abc import Collection
from typing import Literal

from specctl.common.model import Model
from specctl.engine.logs import Raised, exceptions

Kind = Literal["any N", "this N", "token budget", "memory", "unknown", "silent"]

_TOKEN_BUDGET = re.compile(r"does not allow any tokens to be scheduled|not have enough slots")
_MEMORY = re.compile(
    r"out of memory|OutOfMemory|MemoryError|[Ff]ree memory|[Aa]vailable (KV cache|Mamba|memory)"
    r"|KV cache is (needed|too small)|not enough (GPU )?memory|allocate memory"
)
# Some of these want a smaller N, some a larger one, and some one exact value.
_ABOUT_N = re.compile(
    r"num_spec|speculative[ _](token|step)|MTP step|drafts at most|n_predict|synthetic_acceptance"
)
_SIZED_BY_N = re.compile(
    r"block[ _]size|query[ _](len|width)|q(seq)?len|cuda ?graph", re.IGNORECASE
)
_ANY_N = re.compile(
    r"^(ModuleNotFound|Import|FileNotFound)Error|SafetensorError|validation errors? for \w+"
    r"|: error: |cannot run vllm|Model architecture|trust_remote_code|Unsupported speculative"
    r"|Cannot find any model weights|weights were not initialized|no module or parameter named"
    r"|Attempted to load weight|size mismatch for|backend .* is not valid|No valid \w+ backend"
    r"|must be divisible by (the )?tensor.parallel"
    r"|HF_HUB_OFFLINE|name resolution|No (HIP|CUDA) GPUs are available"
)
# A number in it could be a shape that follows from N.
_UNSUPPORTED = re.compile(r"(?!.*\b\d+\b).*not (yet )?support")
# The steps of a boot that are the same at every N.
_SAME_AT_EVERY_N = re.compile(r", in (load_model|load_weights)$", re.MULTILINE)
_LAST_FRAME = 6  # lines of a traceback; an assertion has no message, but its source is there


class Failure(Model):
    kind: Kind
    cause: str


def failure_in(log: str, ending: str, harmless: Collection[str] = ()) -> Failure:
    """`harmless` are the exceptions that a healthy server logged too."""
    # Each worker logs its own copy, and their tracebacks run into one another.
    fullest = sorted(exceptions(log), key=lambda one: len(one.traceback))
    raised = list({one.text: one for one in fullest if one.text not in harmless}.values())
    if not raised:
        return Failure(kind="silent", cause=f"the server {ending}")
    kinds = [_kind(one) for one in raised]
    # A log may hold several, and the one that says least about other N decides.
    for kind in ("this N", "memory", "unknown", "token budget"):
        if kind in kinds:
            return Failure(kind=kind, cause=raised[kinds.index(kind)].text)
    return Failure(kind="any N", cause=raised[0].text)


def _kind(raised: Raised) -> Kind:
    if _TOKEN_BUDGET.search(raised.text):
        return "token budget"
    is_loading = _SAME_AT_EVERY_N.search("\n".join(raised.traceback))
    if _MEMORY.search(raised.text):
        return "any N" if is_loading else "memory"
    # A refused backend is listed with every setting, whichever of them it objects to.
    text = re.sub(r"with AttentionSelectorConfig\(.*?\)", "", raised.text)
    where = "\n".join([*raised.traceback[-_LAST_FRAME:], text])
    if _ABOUT_N.search(where):
        return "this N"
    is_shared = is_loading or _ANY_N.search(text) or _UNSUPPORTED.match(text)
    return "any N" if is_shared and not _SIZED_BY_N.search(where) else "unknown"
