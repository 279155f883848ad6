"""vLLM's Prometheus counters. They cannot be reset, so a pass reads their growth."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from specctl.experiment.samples import Counters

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
