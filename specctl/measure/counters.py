"""vLLM's Prometheus counters. They cannot be reset, so a pass reads their growth."""

from collections import Counter
from collections.abc import Sequence

from prometheus_client.parser import text_string_to_metric_families

from specctl.common.model import Model

_PER_POSITION = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
_NAMES = {
    "vllm:spec_decode_num_drafts_total": "drafts",
    "vllm:spec_decode_num_draft_tokens_total": "drafted",
    "vllm:spec_decode_num_accepted_tokens_total": "accepted",
    "vllm:generation_tokens_total": "generated",
    "vllm:request_success_total": "requests",
    "vllm:prefix_cache_queries_total": "cache_queries",
    "vllm:prefix_cache_hits_total": "cache_hits",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:num_requests_running": "running",
}


class Counters(Model):
    """None where the server has no such counter."""

    drafts: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    per_position: list[int] = []
    generated: int | None = None
    requests: int | None = None
    cache_queries: int | None = None
    cache_hits: int | None = None
    preemptions: int | None = None
    running: int | None = None  # a gauge: as it stood at the end

    def since(self, before: "Counters") -> "Counters":
        grown = {
            name: now - (getattr(before, name) or 0)
            for name in _NAMES.values()
            if (now := getattr(self, name)) is not None and name != "running"
        }
        positions = _add([self.per_position, [-count for count in before.per_position]])
        return Counters(**grown, per_position=positions, running=self.running)


def total(counters: Sequence[Counters]) -> Counters:
    sums = {
        name: sum(values)
        for name in _NAMES.values()
        if None not in (values := [getattr(one, name) for one in counters])
    }
    return Counters(**sums, per_position=_add([one.per_position for one in counters]))


def parse_counters(metrics: str) -> Counters:
    """Sums over labels, that is over data-parallel engines and finish reasons."""
    wanted = [line for line in metrics.splitlines() if line.startswith((*_NAMES, _PER_POSITION))]
    sums: Counter[str] = Counter()
    positions: Counter[int] = Counter()
    for family in text_string_to_metric_families("\n".join(wanted) + "\n"):
        for sample in family.samples:
            if sample.name == _PER_POSITION:
                positions[int(sample.labels["position"])] += round(sample.value)
            elif sample.name in _NAMES:
                sums[_NAMES[sample.name]] += round(sample.value)
    return Counters(**sums, per_position=[positions[index] for index in sorted(positions)])


def _add(rows: Sequence[Sequence[int]]) -> list[int]:
    longest = max(map(len, rows), default=0)
    return [sum(row[index] for row in rows if index < len(row)) for index in range(longest)]
