"""Signs that a boot's passes were broken or disturbed."""

from specctl.common.findings import Finding, Findings, error, note, warning
from specctl.experiment.samples import LAGGING, Pass
from specctl.record.folder import Measurement

_SATURATED = 0.8  # of one core
_CACHE_HITS_WORTH_A_NOTE = 0.1
_CACHE_HITS_GROWTH = 0.2
_ENDLESS = 10**9  # tokens, for an answer with no limit
_STARVED = 0.2  # of a pass's time


def pass_guards(measured: Measurement) -> Findings:
    for timed in measured.passes:
        if timed.miscounted:
            yield _miscounted(timed)
        if fault := counter_fault(timed, measured.outcome.workload.max_tokens):
            yield fault
    yield from disturbances(measured.passes)
    yield from _strained(measured)


def _miscounted(timed: Pass) -> Finding:
    message = (
        f"In {timed.miscounted} answers, `usage` is not the number of tokens that arrived, "
        "so throughput and TPOT cannot be trusted."
    )
    return error("token-count-mismatch", message, "Try another vLLM version or output parser.")


def counter_fault(timed: Pass, max_tokens: int | None = None) -> Finding | None:
    """The server's account of the pass contradicts ours, or itself."""
    counters, answered, see_log = timed.counters, len(timed.tokens), "See the server's log."
    if timed.counters_error:
        message = f"The server's /metrics could not be read: {timed.counters_error}"
        return error("counters-unreadable", message, see_log)
    spans = filter(None, (counters, timed.window))
    fell = any(n < 0 for span in spans for n in (*span.counts.values(), *span.per_position))
    if fell or 0 < (counters.requests or 0) < answered - timed.unanswered - len(timed.aborted):
        message = (
            "The server's counters decreased during a pass, as they do when a worker restarts, "
            "so acceptance cannot be measured."
        )
        return error("counter-reset", message, see_log)
    accepted, drafted, drafts = counters.accepted or 0, counters.drafted or 0, counters.drafts or 0
    if accepted > drafted or max(counters.per_position, default=0) > drafts:
        message = (
            f"The server counted {accepted} accepted tokens of {drafted} in {drafts} drafts. "
            "Its counters contradict each other, so acceptance cannot be measured."
        )
        return error("impossible-acceptance", message, "Try another vLLM version.")
    sent = answered + timed.unmeasured_requests
    unseen = timed.unmeasured_requests + timed.unanswered
    longest = timed.most_tokens or max_tokens or _ENDLESS
    most_tokens = 1.1 * (sum(timed.tokens) + unseen * longest) + 8 * sent
    if (
        (counters.requests or 0) > sent
        or counters.running
        or (counters.generated or 0) > most_tokens
    ):
        message = (
            "The server counted requests or tokens that specctl did not send, "
            "so the figures include other traffic."
        )
        return error("foreign-traffic", message, "Find what else uses the server's socket.")
    return None


def disturbances(passes: list[Pass]) -> Findings:
    passes = [timed for timed in passes if not timed.is_survey]
    again = "That distorts the timing. Stop the other process, and apply again."
    if (share := max((timed.starved_share for timed in passes), default=0)) > _STARVED:
        message = f"Other work left no CPU core free for {share:.0%} of a pass."
        yield warning("other-work", message, again)
    if percent := max((timed.other_gpu_percent for timed in passes), default=0):
        message = f"Other work kept a GPU {percent}% busy while the server was idle."
        yield warning("other-work", message, again)
    if kernels := dict.fromkeys(name for timed in passes for name in timed.compiled):
        message = f"vLLM compiled {', '.join(kernels)} inside a timed pass, which slowed it."
        yield warning("kernel-compiled", message, "Raise load.warmup, and apply again.")


def _api_server_lags(measured: Measurement, passes: list[Pass]) -> bool:
    """A `stream_interval` merges steps too, and that of a running server is not known."""
    boot = measured.boot
    is_merged = any(timed.steps_per_chunk > LAGGING for timed in passes)
    return is_merged and bool(boot.argv) and boot.setting.serve.get("stream_interval", 1) == 1


def _strained(measured: Measurement) -> Findings:
    """The figures hold, but for a client, cache or machine that a deployment may not have."""
    passes = [timed for timed in measured.samples.timed if not timed.is_overloaded]
    busiest = max((t.client_cpu_seconds / (t.wall_seconds or t.seconds) for t in passes), default=0)
    if busiest > _SATURATED:
        message = f"The load client used over {_SATURATED:.0%} of a core, and may limit the speed."
        yield warning("client-saturated", message, "Lower the load, or use a faster CPU.")
    elif _api_server_lags(measured, passes):
        message = (
            "vLLM's API server fell behind its engine, so this figure depends on the host's CPU."
        )
        fix = "Raise `api_server_count` under `serve`, and apply again."
        yield warning("api-server-saturated", message, fix)
    if any(timed.counters.preemptions for timed in passes):
        message = (
            "The KV cache ran out, so vLLM preempted requests and recomputed them. At this load, "
            "the percentiles of TTFT and TPOT are only rough estimates."
        )
        yield warning("preempted", message, "Lower the load, or raise gpu_memory_utilization.")
    spans = (timed.window or timed.counters for timed in passes)
    rates = [rate for span in spans if (rate := span.cache_hit_rate) is not None]
    if rates and max(rates) - rates[0] > _CACHE_HITS_GROWTH:
        message = (
            f"Prefix cache hits rose from {rates[0]:.0%} to {max(rates):.0%} between passes, "
            "so repeated prompts made the later passes faster."
        )
        yield warning("cache-hits", message, "Set `enable_prefix_caching: false` under `serve`.")
    elif rates and max(rates) > _CACHE_HITS_WORTH_A_NOTE:
        message = f"{max(rates):.0%} of prompt tokens came from the prefix cache within a pass."
        yield note("cache-hits", message, "That is expected where prompts share their start.")
    if beside := measured.boot.beside:
        message = f"It ran at the same time as {', '.join(beside[:8])}, which can disturb timing."
        yield note("neighbours", message)
