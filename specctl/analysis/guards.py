"""Signs that a trial's figures do not mean what they seem to."""

from specctl.analysis.drift import cpu_speed_change
from specctl.analysis.metrics import cache_hit_rate
from specctl.analysis.trials import Trial
from specctl.common.findings import Finding, Findings, Severity, error, finding, note, warning
from specctl.experiment.samples import Counters
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.methods.catalog import METHODS, UNFAITHFUL_SAMPLERS
from specctl.record.results import Figures, Speedup

# A trained draft gets 75% and more of its first tokens accepted.
_COLLAPSED = 0.1
_SCANT_RATE, _SCANT_PER_DRAFT = 0.05, 0.5
_ENOUGH_DRAFTS, _DRAFTS_TO_STOP, _PROMPTS_TO_STOP = 20, 100, 4
_LOW_OCCUPANCY = 0.85
_CACHE_HITS_LOST = 0.1  # of all prompt tokens
_LAST_BLOCK = 16  # tokens of a cached prefix, which vLLM prefills again for a draft such as EAGLE
# A step that drafts and verifies is no cheaper than a plain one, give or take noise.
_CHEAPER_STEP = 1.05


def setup_guards(trial: Trial) -> Findings:
    """Where the server is not what was asked for, or not like its baseline."""
    setting, ours = trial.setting, trial.server
    sampler = str(setting.speculative.get("rejection_sample_method"))
    if sampler in UNFAITHFUL_SAMPLERS:
        yield warning("unfaithful-sampler", f"`{sampler}` {UNFAITHFUL_SAMPLERS[sampler]}.")
    if ours.method and (ours.method != setting.method or ours.n not in (None, setting.n)):
        message = f"vLLM runs {ours.method} at N={ours.n}, not {setting.method} at N={setting.n}."
        yield error("method-differs", message, "Check the method and N in the draft's config.json.")
    asked = str(setting.serve.get("attention_backend") or "").upper()
    if asked and ours.attention and asked not in ours.attention:
        message = f"vLLM uses {ours.attention[0]}, and the recipe asks for {asked}."
        yield warning("backend-differs", message, "See the server's log for the reason.")
    workload = trial.workload
    if ours.is_slowed_by_seeds and workload.temperature and workload.seeded and workload.has_seeds:
        message = "Every request has a seed, so the V1 model runner samples them one by one."
        fix = "Traffic without seeds may be faster. To time it, set `load.survey: true`."
        yield note("seeded-sampling", message, fix)
    if trial.baseline is None:
        return
    theirs = trial.baseline.server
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
            message = f"Its {what} is {mine}, and its baseline's is {other}."
            why = "The speed-up includes the effect of that difference."
            yield warning("baseline-differs", message, f"{why} {fix}")
    if ours.async_scheduling is False and theirs.async_scheduling is not False:
        message = (
            f"vLLM turned async scheduling off for {setting.method}, but not for the baseline."
        )
        fix = "Set `async_scheduling: false` under `serve` to measure speculation alone."
        yield note("baseline-differs", message, fix)


def figure_guards(trial: Trial, figures: Figures, speedup: Speedup) -> Findings:
    yield from _acceptance_guards(trial)
    yield from _occupancy_guard(trial.workload, figures.occupancy)
    yield from _cache_guard(trial)
    yield from _host_guard(trial)
    if not trial.workload.rate:  # A queue multiplies a gain.
        yield from _unexplained_gain(speedup, figures.mean_accepted_length)


def has_lost_cache_hits(before: float | None, after: float | None) -> bool:
    return before is not None and after is not None and before - after > _CACHE_HITS_LOST


def _cache_guard(trial: Trial) -> Findings:
    before = cache_hit_rate(trial.paired_baseline) if trial.paired_baseline else None
    after, lengths = cache_hit_rate(trial), trial.boots[0].passes[0].prompt_tokens
    usual = _LAST_BLOCK * len(lengths) / (sum(lengths) or 1)
    if after is not None and has_lost_cache_hits(before, after + usual):
        message = (
            f"Its prefix cache hit rate is {after:.0%}, and its baseline's is {before:.0%}, so "
            "speculation makes the server prefill more of each prompt."
        )
        fix = "The speed-up includes that cost. Try another method or a later vLLM."
        yield warning("cache-hits-lost", message, fix)


def _host_guard(trial: Trial) -> Findings:
    if trial.paired_baseline and (change := cpu_speed_change(trial.paired_baseline, trial)):
        message = (
            f"The host's CPU ran at {change:.1f} times the speed that it had for the baseline, "
            "so the speed-up has a wider interval."
        )
        fix = "Measure on a host whose cores are not shared or throttled, or raise load.rounds."
        yield warning("cpu-speed-changed", message, fix)


def _acceptance_guards(trial: Trial) -> Findings:
    method, counters = (
        METHODS.get(trial.setting.method),
        trial.load.standing(trial.samples).counters,
    )
    if trial.setting.is_baseline or method is None:
        return
    if trial.setting.url and counters.drafts is None:
        return  # Its own findings say why.
    if trial.setting.is_scheduled and not counters.drafts:
        return  # It may have N=0 at this batch size.
    from_text, is_watched = method.draft == "never", can_collapse(trial.setting, trial.workload)
    if not counters.drafts:
        if from_text and counters.drafts == 0:
            message = f"{trial.setting.method} found nothing to draft in these prompts."
            yield warning("no-speculation", message, "It helps only where answers repeat text.")
        else:
            message = "The server reports no drafts, so acceptance is not measured."
            yield warning("no-speculation", message, "See the server's log.")
    elif counters.drafts >= _ENOUGH_DRAFTS and is_watched and is_collapsed(counters):
        yield collapse(counters, "warning")


def can_collapse(setting: Setting, workload: Workload) -> bool:
    """Whether low acceptance would show a broken draft.

    ngram may just find nothing in these prompts. Under load, adaptive verification drops draft
    tokens on purpose, and vLLM counts them as rejected.
    """
    method = METHODS.get(setting.method)
    is_trimmed = setting.is_adaptive and workload.concurrency != 1
    return method is not None and method.draft != "never" and not is_trimmed


def is_collapsed(counters: Counters) -> bool:
    drafts, accepted = counters.drafts or 0, counters.accepted or 0
    first = counters.per_position[0] if counters.per_position else accepted
    is_scant = accepted < min(_SCANT_RATE * (counters.drafted or 0), _SCANT_PER_DRAFT * drafts)
    return first < _COLLAPSED * drafts or is_scant


def has_collapsed(counters: Counters, concurrency: int) -> bool | None:
    """Whether to stop measuring. None while one odd prompt could still explain it."""
    drafts, prompts = counters.drafts or 0, (counters.requests or 0) + concurrency
    if drafts < _DRAFTS_TO_STOP or (prompts < _PROMPTS_TO_STOP and drafts < 10 * _DRAFTS_TO_STOP):
        return None
    return is_collapsed(counters)


def collapse(counters: Counters, severity: Severity) -> Finding:
    rate = (counters.accepted or 0) / (counters.drafted or 1)
    return finding(
        severity,
        "acceptance-collapse",
        f"Only {rate:.1%} of drafted tokens are accepted.",
        "Check that the draft was trained for this target, revision, chat template and thinking "
        "mode. MTP weights that were lost or quantized, or the draft's attention backend, can also "
        "cause this.",
    )


def _occupancy_guard(workload: Workload, occupancy: float | None) -> Findings:
    if (workload.concurrency or 1) > 1 and occupancy and occupancy < _LOW_OCCUPANCY:
        message = (
            f"On average, only {occupancy:.0%} of the concurrency was in use, "
            "so the figures describe a lighter load."
        )
        fix = (
            "A pass waits for its slowest answer. Set `load.drain: false` to keep the load steady."
            if workload.drain
            else "The load client did not send requests in time. Lower the concurrency."
        )
        yield warning("low-occupancy", message, fix)


def _unexplained_gain(found: Speedup, length: float | None) -> Findings:
    speedup = found.speedup if found.speedup_verdict == "faster" else None
    if speedup and length and speedup > _CHEAPER_STEP * length:
        message = (
            f"An acceptance length of {length:.2f} cannot explain a speed-up of {speedup:.2f}."
        )
        fix = "The baseline's boot was probably slow. Measure again with load.rounds at 3 or more."
        yield warning("unexplained-speedup", message, fix)
