"""What holds in which vLLM release, as read from each release's source.

A release newer than those in vllm_options.json, or a development build, counts as unknown,
and no rule blocks a recipe on an unknown version.
"""

import re
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version


@dataclass(frozen=True)
class Releases:
    """The releases from `since` up to, but not including, `before`."""

    since: str = "0"
    before: str | None = None

    def __contains__(self, version: Version | None) -> bool:
        if version is None or version < Version(self.since):
            return False
        return self.before is None or version < Version(self.before)


NEVER = Releases(before="0")

# The token budget must exceed the draft's slots times max_num_seqs; later, the slots alone.
BUDGET_PER_SEQUENCE = Releases(before="0.28")
# VLLM_USE_V2_MODEL_RUNNER chooses between two runners.
TWO_RUNNERS = Releases("0.23", "0.34")
# An EAGLE draft's position table is not widened to the target's, and overruns assert.
DRAFT_POSITIONS_ASSERT = Releases(before="0.27")
# The draft inherits pipeline parallelism, which only a few draft architectures implement.
DRAFT_INHERITS_PIPELINE = Releases(before="0.30")
# A drafter inside the target refuses an N below its block size.
DSPARK_NEEDS_WHOLE_BLOCK = Releases("0.26", "0.28")
# A Gemma4DSparkModel's block is taken for MTP layers, so a larger N must be a multiple of it.
GEMMA4_DSPARK_REPEATS_BLOCK = Releases("0.26", "0.31")
# A DFlash draft that mixes sliding and full attention is first run as if all its layers were full,
# then refused, then run on the V2 runner.
MIXED_DFLASH_REFUSED = Releases("0.25", "0.26")
MIXED_DFLASH_NEEDS_V2 = Releases("0.26")
SUFFIX_NEEDS_ARCTIC = Releases(before="0.34")
DYNAMIC_N = Releases("0.24")
GEMMA4_ASSISTANT = Releases("0.21.0")
DFLASH2 = Releases("0.28.0")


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
