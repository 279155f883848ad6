"""Why a setting may do worse on another engine: what the two servers and their figures show."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from specctl.analysis.across_runs.gate.verdicts import Check
from specctl.analysis.compare import compare
from specctl.analysis.metrics import SPEED
from specctl.analysis.results import Assessed
from specctl.common.changes import changes, shown

_READ_BACK = {
    "runner": "the model runner",
    "attention": "the attention backend",
    "async_scheduling": "async scheduling",
    "dtype": "the dtype",
    "quantization": "the quantization",
    "kv_cache_dtype": "the KV cache's dtype",
    "method": "the method in use",
    "n": "the N in use",
}
_CONFIG_LINE = re.compile(r"Initializing a V1 LLM engine.*|Chunked prefill is enabled with.*")
# Numbers, switches and names. Paths differ between versions for no reason.
_OPTION = re.compile(r"\b(\w+)(?:=|': )[<'\[]?([\w.-]+)'?(?=[,:)}\]\s]|$)")
_MOST_DEFAULTS = 6
_FALLS_TO = 0.9  # of a position's acceptance


def likely_causes(
    old: Assessed,
    new: Assessed,
    baselines: Sequence[Assessed],
    checks: Sequence[Check],
    logs: Sequence[str],
) -> list[str]:
    """The most specific first. `baselines` and `logs` are the old one's, then the new one's."""
    worse = {check.aspect for check in checks if check.verdict == "regressed"}
    figures = {check.field for check in checks if check.verdict == "regressed"}
    found = [*_server_changes(old, new), *_default_changes(*logs)]
    if "acceptance" in worse:
        found = [*_fallen_position(old, new), *found]
    if "kv_cache_tokens" in figures:
        sizes = (old.result.kv_cache_tokens, new.result.kv_cache_tokens)
        found.insert(0, "the KV cache went from {:,} to {:,} tokens".format(*sizes))
    if figures & {"tokens_per_s", "max_rate"} and "acceptance" not in worse and len(baselines) == 2:
        found += _slower_part(*baselines)
    elif figures == {"ttft_ms"}:
        found.append("only the first token is later, which points to prefill or scheduling")
    return found


def _server_changes(old: Assessed, new: Assessed) -> Iterator[str]:
    before, after = (trial.boots[0].boot for trial in (old, new))
    for key, name in _READ_BACK.items():
        a, b = (getattr(boot.readback, key) for boot in (before, after))
        # A log that no longer names a thing has not changed it, but unnamed means unquantized.
        if a != b and (key == "quantization" or not {shown(a), shown(b)} & {"(none)", "[]"}):
            a, b = (" and ".join(x) if isinstance(x, list) else shown(x) for x in (a, b))
            yield f"{name} changed from {a} to {b}"
    sections = {"serve", "env", "speculative"}
    flags = [boot.setting.model_dump(include=sections) for boot in (before, after)]
    for change in changes(flags[0], flags[1]):
        yield f"specctl derives another setting for it ({change})"


def _default_changes(old: str, new: str) -> Iterator[str]:
    before, after = (dict(_OPTION.findall(" ".join(_CONFIG_LINE.findall(x)))) for x in (old, new))
    names = [name for name in before if name in after and name not in _READ_BACK]
    moved = [f"{n}: {before[n]} -> {after[n]}" for n in names if before[n] != after[n]]
    if moved:
        more = ", ..." if len(moved) > _MOST_DEFAULTS else ""
        yield f"vLLM's defaults changed ({', '.join(moved[:_MOST_DEFAULTS])}{more})"


def _fallen_position(old: Assessed, new: Assessed) -> Iterator[str]:
    before, after = old.result.per_position or [], new.result.per_position or []
    kept = [1.0, *(b / a for a, b in zip(before, after, strict=False) if a)]
    # A position is reached only through those before it, so each is judged by what it adds.
    own = [now / earlier for earlier, now in pairwise(kept) if earlier]
    if own and min(own) < _FALLS_TO:
        at = own.index(min(own))
        yield f"acceptance falls most at position {at + 1} ({before[at]:.0%} -> {after[at]:.0%})"
    else:
        yield "it drafts less often, or a little worse at each position"


def _slower_part(old: Assessed, new: Assessed) -> Iterator[str]:
    if "failed" in (old.result.status, new.result.status):
        return
    if (found := compare(old, new, SPEED)) is None:
        return
    if found.verdict == "worse":
        yield f"the baseline is slower too ({found.gain:+.0%}), so the draft is not the cause"
    else:
        baseline = f"the baseline is not shown to be slower ({found.gain:+.0%})"
        yield f"{baseline}, so look at the time that drafting or verifying takes"
