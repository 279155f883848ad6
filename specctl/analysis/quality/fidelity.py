"""Is the output the baseline's, but for rounding?"""

from collections.abc import Sequence
from math import inf
from statistics import median_low
from typing import NamedTuple

from specctl.analysis.trials import Trial
from specctl.common.codes import Fidelity
from specctl.experiment.machine import Readback
from specctl.experiment.samples import Continuation, Divergence, TokenComparison

# The gap in log-probability up to which two tokens count as tied. Errors add up over the layers, to
# a few steps between logits. Those from 16 to 32 are 0.125 apart in bfloat16 and 0.016 in float16.
MARGINS = {"float32": 0.01, "float16": 0.1, "bfloat16": 0.5, "quantized": 1.0}
# Batching and quantization round in ways that one baseline may not happen to show.
_DOUBT = 4
# The share of answers, or of an answer's tokens, that may stray by rounding alone, as where a
# mixture of experts routes a token differently. It is a judgement, and has not been measured.
_STRAYED_BY_CHANCE = 0.125
# The share of batched answers whose first gap may exceed the margin a little. The largest of many
# gaps does: on an H200, 3 of a sound draft's 1,024 answers had 1.5 times the margin.
_BEYOND_BY_CHANCE = 0.01
# Larger logits are further apart, and the margin grows with them, up to those of 128.
_STEPS_IN_MARGIN, _WIDEST_SPACING = (
    4,
    {"float32": 0, "float16": 1 / 16, "bfloat16": 1 / 2, "quantized": 1 / 2},
)


class Judgement(NamedTuple):
    verdict: Fidelity | None
    detail: str
    divergence: Divergence | None = None


def judge(trial: Trial) -> Judgement:
    ours = _against_baseline(trial)
    answers, differing = sum(c.answers for c in ours), sum(c.differing for c in ours)
    if not answers and (trial.workload.temperature or trial.boots[0].outcome.sampling):
        return Judgement(None, "not checked above temperature 0")
    if trial.setting.is_baseline:
        detail = f"{differing} of {answers} repeated answers differ from its own first pass"
        return Judgement(None, detail if answers else "one pass, so not compared with itself")
    if not answers and trial.setting.url and trial.paired_baseline:
        return _judge_text(trial, trial.paired_baseline)
    control = _against_baseline(trial.baseline) if trial.baseline else []
    # A running server's dtype and other traffic are not known, so it gets the wider doubt.
    is_batched = trial.workload.is_batched or bool(trial.setting.url)
    return judge_comparisons(ours, control, trial.server, is_batched)


def _judge_text(trial: Trial, baseline: Trial) -> Judgement:
    """Without token ids, a difference cannot be scored, so only equal text shows anything."""
    equal = [
        a == b
        for ours, theirs in zip(trial.boots, baseline.boots, strict=True)
        for a, b in zip(ours.passes[0].answer_hashes, theirs.passes[0].answer_hashes, strict=False)
        if a and b
    ]
    if not equal:
        return Judgement(None, "not checked: there are no answers to compare")
    if all(equal):
        return Judgement("identical", f"all {len(equal)} answers have the same text")
    differing = f"{equal.count(False)} of {len(equal)} answers differ in their text"
    return Judgement("inconclusive", f"{differing}, and rounding may or may not explain that")


def _against_baseline(trial: Trial) -> list[TokenComparison]:
    return [found for measured in trial.boots if (found := measured.outcome.against_baseline)]


def judge_comparisons(
    ours: Sequence[TokenComparison],
    control: Sequence[TokenComparison],
    server: Readback,
    is_batched: bool,
) -> Judgement:
    """`control` is how the reference's own server differs from it."""
    answers, differing = sum(c.answers for c in ours), sum(c.differing for c in ours)
    if not answers:
        return Judgement(None, "not checked: there are no token ids to compare with")
    if not differing:
        return Judgement("identical", f"all {answers} answers have the same tokens")
    precision = _precision(server)
    divergences = [found for comparison in ours for found in comparison.divergences]
    spacing = median_low([d.spacing for d in divergences if d.spacing] or [0])
    margin = max(MARGINS[precision], _STEPS_IN_MARGIN * min(spacing, _WIDEST_SPACING[precision]))
    worst = max(divergences, key=_gap)
    gap, own_gap = _gap(worst), max((_gap(d) for c in control for d in c.divergences), default=0)
    summary = f"{differing} of {answers} answers differ"
    is_rounded = is_batched or precision == "quantized"
    may_be_rounding = is_rounded and gap <= max(_DOUBT * MARGINS[precision], 2 * margin)
    beyond = sum(_gap(found) > margin for found in divergences)
    is_rare = beyond * differing <= _BEYOND_BY_CHANCE * answers * len(divergences)
    is_tied = not beyond or (may_be_rounding and is_rare)
    strayed = _judge_continuations(ours, control, margin)
    if strayed and (is_tied or strayed[0] == "mismatch"):
        return Judgement(strayed[0], f"{summary}, and {strayed[1]}", worst)
    unsure = [d for d in divergences if not d.cut_short and (d.gap is None or d.gap_is_lower_bound)]
    if is_tied and unsure:
        detail = f"{summary}, and the server could not score {describe(unsure[0])}"
        return Judgement("inconclusive", detail, unsure[0])
    if is_tied:
        ties = f"all{f' but {beyond}' if beyond else ''} at near-ties"
        detail = (
            f"{summary}, {ties} between logits (within {margin} for {precision}). "
            f"The largest difference is at {describe(worst)}"
        )
        return Judgement("ties", detail, worst)
    detail = (
        f"{summary}, by more than a near-tie between logits ({margin} for {precision}). "
        f"The largest difference is at {describe(worst)}"
    )
    if own_gap > margin and gap <= _DOUBT * own_gap:
        detail += f". But the baseline differs from itself too, by up to {own_gap:.2f}"
        return Judgement("inconclusive", detail, worst)
    if may_be_rounding:
        detail += ". Batching or quantization may explain that"
        return Judgement("inconclusive", detail, worst)
    return Judgement("mismatch", detail, worst)


def _judge_continuations(
    ours: Sequence[TokenComparison], control: Sequence[TokenComparison], margin: float
) -> tuple[Fidelity, str] | None:
    """None if the answers go on as the target would, or stray no more than the reference's own."""

    def strayed(comparisons: Sequence[TokenComparison]) -> tuple[int, int]:
        scored = [rest for c in comparisons for rest in c.continuations if rest.tokens]
        return sum(_has_strayed(rest, margin) for rest in scored), len(scored)

    (bad, scored), (own_bad, own_scored) = strayed(ours), strayed(control)
    excess = bad / max(scored, 1) - own_bad / max(own_scored, 1)
    if excess <= _STRAYED_BY_CHANCE:
        return None
    detail = (
        f"{bad} of {scored} that were scored continue with tokens that the target would not choose"
    )
    return "mismatch" if excess > 2 * _STRAYED_BY_CHANCE and bad > 1 else "inconclusive", detail


def _has_strayed(rest: Continuation, margin: float) -> bool:
    """Among hundreds of tokens one may exceed the margin by rounding, but not by far."""
    beyond = sum(gap > margin for gap in rest.gaps)
    is_far = max(rest.gaps, default=0) > max(_DOUBT * margin, MARGINS["bfloat16"])
    return is_far or beyond > max(1, _STRAYED_BY_CHANCE * rest.tokens)


def describe(found: Divergence) -> str:
    place = f"prompt {found.prompt}, token {found.position + 1}"
    if found.cut_short:
        return f"{place}, where one answer stops"
    if found.context is not None:
        place += f", after {found.context!r}: {found.got!r} for {found.expected!r}"
    least = "at least " if found.gap_is_lower_bound else ""
    return place if found.gap is None else f"{place} (gap {least}{found.gap:.3g})"


def _gap(found: Divergence) -> float:
    """Rounded, as float32 log-probabilities give a gap of exactly the margin as a little more."""
    return inf if found.cut_short else round(found.gap or 0, 5)


def _precision(server: Readback) -> str:
    if server.quantization or server.kv_cache_dtype not in (None, "auto", *MARGINS):
        return "quantized"
    return server.dtype if server.dtype in MARGINS else "bfloat16"
