"""What holds in which vLLM release, as read from each release's source.

A release newer than those in vllm_options.json, or a development build, counts as unknown,
and no rule blocks a recipe on an unknown version.
"""

import re
from dataclasses import dataclass
from functools import cache

from packaging.version import InvalidVersion, Version

# The release that `init`, the built-in recipes and the manual name. Tests hold them to it.
SHIPPED = "0.36.0"
SHIPPED_IMAGES = {
    "rocm": f"vllm/vllm-openai-rocm:v{SHIPPED}",
    "cuda": f"vllm/vllm-openai:v{SHIPPED}",
}
_parsed = cache(Version)


@dataclass(frozen=True)
class Releases:
    """The releases from `since` up to, but not including, `before`."""

    since: str = "0"
    before: str | None = None

    def __contains__(self, version: Version | None) -> bool:
        if version is None or version < _parsed(self.since):
            return False
        return self.before is None or version < _parsed(self.before)


NEVER = Releases(before="0")

# The token budget must exceed the draft's slots times max_num_seqs; later, the slots alone.
BUDGET_PER_SEQUENCE = Releases(before="0.28")
# VLLM_USE_V2_MODEL_RUNNER chooses between two runners.
TWO_RUNNERS = Releases("0.23", "0.34")
# On a CPU, `_expand_kernel_impl` loses the temperature as drafts are verified. Seen on 0.32.
CPU_SAMPLES_WRONGLY = Releases("0.23", "0.34")
# An EAGLE draft's position table is not widened to the target's, and overruns assert.
DRAFT_POSITIONS_ASSERT = Releases(before="0.27")
# The draft inherits pipeline parallelism, which only a few draft architectures implement.
DRAFT_INHERITS_PIPELINE = Releases(before="0.30")
# A drafter inside the target refuses an N below its block size.
DSPARK_NEEDS_WHOLE_BLOCK = Releases("0.26", "0.28")
# A Gemma4DSparkModel's block is taken for MTP layers, so a larger N must be a multiple of it.
GEMMA4_DSPARK_REPEATS_BLOCK = Releases("0.26", "0.31")
# DeepSeek-V4's own DSpark drafter is bound by the rule for its MTP layers.
BUILT_IN_DSPARK_REPEATS_LAYERS = Releases(before="0.31")
# A DFlash draft that mixes sliding and full attention is first run as if all its layers were full,
# then refused, then run on the V2 runner.
MIXED_DFLASH_REFUSED = Releases("0.25", "0.26")
MIXED_DFLASH_NEEDS_V2 = Releases("0.26")
SUFFIX_NEEDS_ARCTIC = Releases(before="0.34")
# No ROCM_* backend serves a target whose image tokens see each other, nor its draft. Run on 0.36.
ROCM_LACKS_IMAGE_SPANS = Releases("0.36")
JIT_MONITOR = Releases("0.24")
DYNAMIC_N = Releases("0.24")
GEMMA4_ASSISTANT = Releases("0.21.0")
DFLASH2 = Releases("0.28.0")
# GPUs of 160 GiB or more get twice the token budget.
LARGER_DEFAULT_BUDGET = Releases("0.28")
# hf_overrides of the rotary embedding also reach a drafter inside the target.
DRAFT_GETS_ROPE_OVERRIDES = Releases("0.35")

# Which targets get the V2 runner unasked, beside those that runners.py names.
V2_NOT_FOR_QUANTIZED = Releases(before="0.24")
V2_FOR_DENSE = Releases("0.25")
V2_FOR_ALL = Releases("0.29")
ONLY_V2_RUNNER = Releases("0.34")

# The V2 runner does not read speculative.attention_backend: for DFlash; EAGLE and MTP; a model.
V2_IGNORES_BLOCK_BACKEND = Releases(before="0.25")
V2_IGNORES_HEAD_BACKEND = Releases(before="0.30")
V2_IGNORES_MODEL_BACKEND = Releases(before="0.34")
DSPARK_INHERITS_BACKEND = Releases("0.28", "0.29")
# Later, a block draft whose layers all slide is causal too, and then `is_causal` beats both.
CAUSAL_ONLY_IF_STATED = Releases(before="0.26")
IS_CAUSAL_UNREAD = Releases(before="0.28")

# _restride_blocks_first_kv_cache_to_kv_first_storage asserts a shape that no backend has any more.
V2_CANNOT_MIX_LAYOUTS = Releases("0.26", "0.29")
# _reshape_kv_cache does not align ROCM_ATTN's pages with those of recurrent layers.
V2_OVERWRITES_RECURRENT_STATE = Releases("0.27", "0.28")
# For some head counts and block sizes, a kernel verifies drafts on a shuffled KV cache.
SHUFFLE_MAY_VERIFY = Releases("0.31", "0.32")
NO_DRAFT_KV_DTYPE = Releases(before="0.26")
DRAFT_KV_DTYPE_BY_MODEL = Releases("0.34")

GRAPHS_END_AT_512 = Releases(before="0.28")
BLACKWELL_GRAPHS_END_AT_1024 = Releases("0.28", "0.35")
# The default graph sizes depend on N, and are in the compile cache's key. Stating their limit makes
# them equal. Later releases deprecate that flag, which also switches the platform's own sizes off.
STATED_GRAPHS_SHARE_CODE = Releases("0.29", "0.35")
DEFAULT_GRAPHS_FOLLOW_N = Releases("0.29")  # and each N of a schedule
# The V2 runner offers a batch only the graphs of the next captured size, which may be another N's.
SCHEDULE_MISSES_GRAPHS = Releases("0.25", "0.34")
PIECEWISE_HIDES_FULL = Releases(before="0.29")  # That size may also have only a piecewise graph.
SCHEDULE_NEEDS_V1 = Releases("0.24", "0.25")
# CudaGraphManager._init_candidates applies the schedule to the draft's graphs too.
SCHEDULE_SHRINKS_DRAFT = Releases("0.25", "0.32")
# The private interfaces that containers/scan uses were read in these, where V2 obeys a schedule.
SCANNED = Releases("0.32", "0.37")
DRAFT_MODEL_OBEYS_SCHEDULE = Releases("0.34")
MTP_MODULES_IN_ONE_STEP = Releases("0.28")


@cache
def release(text: str | None) -> Version | None:
    """The release that a version string names; None for a development build or no version."""
    try:
        version = Version(text or "")
    except InvalidVersion:
        return None
    if version.is_devrelease or version.is_prerelease:
        return None
    return Version(version.base_version)


def version_in_tag(image: str) -> str | None:
    """The vLLM version that an image's tag states, as in `vllm/vllm-openai-rocm:v0.27.1`."""
    repository, _, tag = image.partition("@")[0].rpartition(":")
    if "vllm" not in repository or "/" in tag or re.search(r"rc\d|dev|nightly", tag):
        return None
    stated = re.search(r"(?:^v?|vllm[_-]?v?)(0\.\d+\.\d+)(?![.\d])", tag)
    return stated[1] if stated else None
