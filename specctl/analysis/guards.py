"""Signs that a trial's figures do not mean what they seem to."""

from collections.abc import Iterator, Sequence

from specctl.common.findings import Finding, error, note, warning
from specctl.experiment.samples import Counters
from specctl.methods.catalog import METHODS, UNFAITHFUL_SAMPLERS
from specctl.record.folder import Measurement
from specctl.record.results import Result

Findings = Iterator[Finding]

_SATURATED = 0.8  # of one core
_CACHE_HITS_WORTH_A_NOTE = 0.1
_CACHE_HITS_GROWTH = 0.2
# A trained draft gets 75% and more of its first tokens accepted.
_COLLAPSED = 0.1
_ENOUGH_DRAFTS = 20
# A step that drafts and verifies is no cheaper than a plain one, give or take noise.
_CHEAPER_STEP = 1.05


def load_guards(measured: Measurement) -> Findings:
    """What disturbed one boot's passes."""
    passes = measured.passes
    for timed in passes:
        counters, sent, received = timed.counters, len(timed.tokens), sum(timed.tokens)
        more_tokens = (counters.generated or 0) > 1.1 * received + 8 * sent
        if (counters.requests or 0) > sent or counters.running or more_tokens:
            message = "the server counted requests or tokens that were not ours"
            yield error("foreign-traffic", message, "Find what else uses the server's socket.")
    busiest = max((timed.client_cpu_seconds / timed.seconds for timed in passes), default=0)
    if busiest > _SATURATED:
        message = f"the load client used over {_SATURATED:.0%} of a core, and may be the limit"
        yield warning("client-saturated", message, "Lower the concurrency, or use a faster CPU.")
    if any(timed.counters.preemptions for timed in passes):
        message = "the KV cache ran out, so requests were paused and recomputed"
        yield warning("preempted", message, "Lower the concurrency, or give vLLM more memory.")
    rates = [rate for timed in passes if (rate := timed.counters.cache_hit_rate) is not None]
    if rates and max(rates) - rates[0] > _CACHE_HITS_GROWTH:
        message = f"prefix cache hits rose from {rates[0]:.0%} to {max(rates):.0%} between passes"
        yield warning("cache-hits", message, "Set `enable_prefix_caching: false` under `serve`.")
    elif rates and max(rates) > _CACHE_HITS_WORTH_A_NOTE:
        message = f"{max(rates):.0%} of prompt tokens came from the prefix cache within a pass"
        yield note("cache-hits", message, "That is expected where prompts share their start.")
    if beside := measured.boot.beside:
        message = f"it ran beside {', '.join(beside[:8])}, and neighbours disturb timing"
        yield note("neighbours", message)


def setup_guards(measured: Measurement, baseline: Measurement | None) -> Findings:
    """Where the server is not what was asked for, or not like its baseline."""
    setting, ours = measured.boot.setting, measured.boot.readback
    sampler = str(setting.speculative.get("rejection_sample_method"))
    if sampler in UNFAITHFUL_SAMPLERS:
        yield warning("unfaithful-sampler", f"`{sampler}` {UNFAITHFUL_SAMPLERS[sampler]}")
    if ours.method and (ours.method != setting.method or ours.n not in (None, setting.n)):
        message = f"vLLM runs {ours.method} at N={ours.n}, not {setting.method} at N={setting.n}"
        yield error("method-differs", message, "Check what the checkpoint's config declares.")
    asked = str(setting.serve.get("attention_backend") or "").upper()
    if asked and ours.attention and asked not in ours.attention:
        message = f"vLLM uses {ours.attention[0]}, and the recipe asks for {asked}"
        yield warning("backend-differs", message, "See the server's log for the reason.")
    if baseline is None:
        return
    theirs = baseline.boot.readback
    for what, mine, other, fix in (
        ("model runner", ours.runner, theirs.runner, "Set VLLM_USE_V2_MODEL_RUNNER under `env`."),
        (
            "attention backend",
            next(iter(ours.attention), None),
            next(iter(theirs.attention), None),
            "Set attention_backend under `serve`.",
        ),
    ):
        if mine and other and mine != other:
            message = f"its {what} is {mine}, and its baseline's is {other}"
            yield warning("baseline-differs", message, fix)
    if ours.async_scheduling is False and theirs.async_scheduling is not False:
        message = f"vLLM turned async scheduling off for {setting.method}, but not for its baseline"
        fix = "Set `async_scheduling: false` under `serve` to measure speculation alone."
        yield note("baseline-differs", message, fix)


def acceptance_guards(result: Result, counters: Counters) -> Findings:
    method = METHODS.get(result.method)
    if result.is_baseline or method is None:
        return
    from_text = method.draft == "never"
    if not counters.drafts:
        if from_text and counters.drafts == 0:
            message = f"{result.method} found nothing to draft in these prompts"
            yield warning("no-speculation", message, "It helps only where answers repeat text.")
        else:
            message = "the server reports no drafts, so acceptance is not measured"
            yield warning("no-speculation", message, "See the server's log.")
    elif counters.drafts >= _ENOUGH_DRAFTS and not from_text:
        first = result.per_position[0] if result.per_position else result.acceptance_rate or 0
        if first < _COLLAPSED:
            yield warning(
                "acceptance-collapse",
                f"only {first:.1%} of first drafted tokens are accepted",
                "Likely causes: a draft for another target or revision; MTP weights lost or "
                "quantized; the draft's attention backend; another chat template or thinking "
                "mode than it was trained with.",
            )


def speed_guards(results: Sequence[Result]) -> None:
    """Adds findings where speculation loses, or wins by more than it can."""
    for result in results:
        if result.speedup_verdict == "slower":
            result.findings.append(_loss(result, results))
        elif result.speedup_verdict == "faster":
            result.findings += _unexplained_gain(result)


def _loss(result: Result, results: Sequence[Result]) -> Finding:
    wins = [
        other.concurrency
        for other in results
        if (other.label, other.dataset, other.temperature)
        == (result.label, result.dataset, result.temperature)
        and other.concurrency < result.concurrency
        and (other.speedup or 0) > 1
    ]
    if not wins:
        return note("slower-than-baseline", "it is slower than no speculation")
    message = f"it wins at concurrency {max(wins)} and loses at {result.concurrency}"
    return warning("crossover", message, "`specctl tune` finds an N for each concurrency.")


def _unexplained_gain(result: Result) -> Findings:
    speedup, length = result.speedup, result.mean_accepted_length
    if speedup and length and speedup > _CHEAPER_STEP * length:
        message = f"an accepted length of {length:.2f} cannot explain a speed-up of {speedup:.2f}"
        fix = "The baseline's boot was probably slow. Measure again with load.rounds at 3 or more."
        yield warning("unexplained-speedup", message, fix)
