"""From marks, the sampling test and the tokens to one verdict on a trial's answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scipy.special import ndtri

from specctl.analysis.quality.marks import LEAST_PROMPTS, MARGIN, Paired, pair_marks, shares
from specctl.analysis.quality.sampling import Tilt, pair_unlikely
from specctl.common.codes import Fidelity
from specctl.experiment.evidence import Grades, Mark, SamplingTest, Scored
from specctl.record.quality import Check, Quality, QualityVerdict

# A run's false alarms are shared among its candidates' trials, and in each between Z and the rest.
FALSE_ALARMS, _MOST_FOR_Z = 0.01, 0.001
LABELS: dict[Mark, str] = {
    "calls_tools": "answers that call a tool",
    "valid_tool_calls": "valid tool calls",
    "valid_json": "valid JSON",
    "accuracy": "correct answers",
    "finished": "answers that end within max_tokens",
}
_SHARES = ("valid_tool_calls", "valid_json", "accuracy")


@dataclass(frozen=True)
class Side:
    """What one setting left, round by round."""

    grades: Sequence[Grades]
    tests: Sequence[SamplingTest] = ()
    name: str = "the baseline"  # as the other side's reference

    @property
    def scored(self) -> list[Scored]:
        return [answer for test in self.tests for answer in test.answers]

    @property
    def tokens(self) -> int:
        return sum(answer.tokens for answer in self.scored)


def own_quality(ours: Side) -> Quality:
    """The figures of a setting by itself."""
    alone = [(grades, grades) for grades in ours.grades]
    return Quality(
        **{name: shares(name, alone)[0] for name in _SHARES},
        sampling_z=Tilt.of(ours.scored).z if ours.tokens else None,
        sampling_tokens=ours.tokens if ours.tests else None,
    )


def compare_quality(
    ours: Side, theirs: Side, fidelity: Fidelity | None, trials: int = 1
) -> Quality:
    """`trials` is the number of candidates' trials in the run, any of which could fail it."""
    rounds = list(zip(ours.grades, theirs.grades, strict=True))
    paired = {name: pair_marks(name, rounds) for name in LABELS}
    unlikely = pair_unlikely(ours.scored, theirs.scored)
    allowed = FALSE_ALARMS / 2 / trials
    # A check on which no prompt differs cannot raise an alarm, so it takes no share.
    each = allowed / max(1, sum(bool(one.lost + one.won) for one in (*paired.values(), unlikely)))
    is_identical = fidelity == "identical" and not ours.tests
    checks = [
        *_token_check(fidelity),
        *_mark_checks(paired, rounds, each, is_identical, theirs.name),
    ]
    quality = Quality(**{name: shares(name, rounds)[0] for name in _SHARES})
    if ours.tests:
        quality.sampling_tokens = ours.tokens
        quality.sampling_z, check = _sampling_check(ours, theirs, min(allowed, _MOST_FOR_Z))
        checks.append(check)
    if unlikely.chance <= each:
        detail = (
            f"it chose more tokens outside the 20 likeliest than {theirs.name} in {unlikely.lost} "
            f"sampled answers, and fewer in {unlikely.won}"
        )
        checks.append(Check(name="unlikely_tokens", verdict="worse", detail=detail))
    verdicts = {check.verdict for check in checks}
    quality.checks = checks
    quality.verdict = _verdict("worse" in verdicts, verdicts == {"same"})
    return quality


def _verdict(is_worse: bool, is_same: bool) -> QualityVerdict:
    return "worse" if is_worse else "same" if is_same else "inconclusive"


def _token_check(fidelity: Fidelity | None) -> Iterator[Check]:
    if fidelity:
        verdict = _verdict(False, fidelity in ("identical", "ties"))
        yield Check(name="tokens", verdict=verdict, detail=f"greedy tokens: {fidelity}")


def _mark_checks(
    paired: dict[Mark, Paired],
    rounds: Sequence[tuple[Grades, Grades]],
    allowed: float,
    is_identical: bool,
    reference: str,
) -> Iterator[Check]:
    both = {name: shares(name, rounds) for name in paired}
    judged = [name for name in paired if both[name] != [None, None]]
    for name in judged:
        pairs, is_worse = paired[name], paired[name].chance <= allowed
        ours, theirs = ("not known" if one is None else f"{one:.0%}" for one in both[name])
        cases = len(pairs.differences)
        detail = (
            f"the share of {LABELS[name]} is {ours}, and {reference}'s is {theirs}. "
            f"It is worse on {pairs.lost} and better on {pairs.won} of {cases} prompts"
        )
        # Equal tokens can still be parsed differently, as speculation sends several at once.
        is_unchanged = is_identical and not pairs.lost
        # Where the reference gets nothing right, no loss could show.
        is_blind = name in _SHARES and not any(both[name])
        is_same = (is_unchanged and cases > 0) or (pairs.rules_out_a_loss and not is_blind)
        if name == "finished" and not is_worse:
            if judged == ["finished"] and not is_identical:
                detail = "no answer could be graded, because max_tokens cut them all off"
                yield Check(name=name, verdict="inconclusive", detail=detail)
            continue
        if not (is_worse or is_same or cases):
            detail = f"{LABELS[name]} could not be checked: no prompt was graded on both sides"
        elif not (is_worse or is_same) and is_blind:
            detail = f"{LABELS[name]} could not be checked: there are none on either side"
        elif not (is_worse or is_same):
            few = f", which needs {LEAST_PROMPTS} prompts" if cases < LEAST_PROMPTS else ""
            detail += f". That does not rule out a loss of {100 * MARGIN:.0f} points{few}"
        yield Check(name=name, verdict=_verdict(is_worse, is_same), detail=detail)


def _sampling_check(ours: Side, theirs: Side, allowed: float) -> tuple[float | None, Check]:
    problem = next((test.problem for test in (*ours.tests, *theirs.tests) if test.problem), None)
    if not (ours.tokens and theirs.tokens):
        detail = f"sampling was not tested: {problem or 'no answer went past its first token'}"
        return None, Check(name="sampling", verdict="inconclusive", detail=detail)
    own, plain = Tilt.of(ours.scored), Tilt.of(theirs.scored)
    apart, limit = own - plain, -float(ndtri(allowed / 2))
    detail = f"Z = {apart.z:+.1f} on {ours.tokens:,} tokens, against {theirs.tokens:,} from "
    detail += theirs.name
    differs = abs(apart.z) > limit
    is_worse = differs and abs(own.z) > abs(plain.z)
    is_same = not differs and apart.is_within_margin
    if is_worse:
        fault = "is too greedy" if apart.z > 0 else "gives too many unlikely tokens"
        detail = f"sampling {fault} ({detail}; the limit is {limit:.1f})"
    elif differs:
        detail = (
            f"sampling differs ({detail}), but it is {theirs.name} that is further from exact "
            f"sampling (Z = {plain.z:+.1f})"
        )
    elif is_same:
        detail = f"sampling matches that of {theirs.name} ({detail})"
    else:
        detail = (
            f"the sampling test found no difference ({detail}), but it had too few tokens to rule "
            "out an error as large as a 10% change in temperature"
        )
        detail += f"; the test ended early: {problem}" if problem else ""
    return apart.z, Check(name="sampling", verdict=_verdict(is_worse, is_same), detail=detail)
