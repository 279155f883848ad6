"""Did a reproduction get the original's inputs, outputs, acceptance and speed-up?"""

from collections.abc import Sequence
from typing import Literal

from specctl.analysis.across_runs.changes import recipe_changes
from specctl.analysis.across_runs.matching import changed_answers, match_trials
from specctl.analysis.compare import MARGIN, Comparison, compare
from specctl.analysis.metrics import ACCEPTANCE, SPEEDUP
from specctl.analysis.quality.fidelity import judge_comparisons
from specctl.analysis.recorded import Recorded
from specctl.analysis.results import Assessed
from specctl.common.model import Model
from specctl.lock.model import Lock
from specctl.record.results import Result
from specctl.record.run import Run

Verdict = Literal["reproduced", "differs", "inconclusive"]
AspectVerdict = Literal[Verdict, "not judged"]

SPEEDUP_MARGIN = 2 * MARGIN  # A speed-up rests on two boots, so it is noisier than a throughput.

_WORST_FIRST: tuple[AspectVerdict, ...] = ("differs", "inconclusive", "reproduced", "not judged")


class Aspect(Model):
    verdict: AspectVerdict
    reason: str


class Reproduction(Model):
    id: str
    run_id: str | None
    original: str
    verdict: Verdict
    inputs: Aspect
    outputs: Aspect
    acceptance: Aspect
    speedup: Aspect
    boots: int
    results: list[Result]

    @property
    def aspects(self) -> dict[str, Aspect]:
        return {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "acceptance": self.acceptance,
            "speed-up": self.speedup,
        }


def judge_reproduction(first: Recorded, second: Recorded) -> Reproduction:
    original, again = first.run, second.run
    matched, missing, _ = match_trials(first.trials, second.trials)
    pairs = [(a, b) for a, b in matched if a.result.status == b.result.status == "ok"]
    lost = [t.result for t in (*missing, *(a for a, b in matched if b.result.status != "ok"))]
    failed = [_aspect("differs", r, "it did not succeed again") for r in lost if r.status == "ok"]
    speculative = [(a, b) for a, b in pairs if not a.setting.is_baseline]
    hardware = [run.machine.hardware if run.machine else "unknown" for run in (original, again)]
    if hardware[0] == hardware[1]:
        speedup = _worst([_speedup(a, b) for a, b in speculative], "no trial has a speed-up")
    else:
        reason = f"the original ran on {hardware[0]}, and this on {hardware[1]}"
        speedup = Aspect(verdict="not judged", reason=reason)
    outputs = [_outputs(a.result, b) for a, b in pairs if a.result.can_repeat]
    aspects = {
        "inputs": _from_the_host(original, again) or _inputs(first.lock, second.lock),
        "outputs": _worst([*failed, *outputs], "answers repeat only at temperature 0"),
        "acceptance": _worst([_acceptance(a, b) for a, b in speculative], "nothing was drafted"),
        "speedup": speedup,
    }
    verdicts = {aspect.verdict for aspect in aspects.values()}
    is_open = "inconclusive" in verdicts or not pairs
    return Reproduction(
        id=again.id,
        run_id=again.run_id,
        original=original.id,
        verdict="differs" if "differs" in verdicts else "inconclusive" if is_open else "reproduced",
        boots=again.boots,
        results=again.results,
        **aspects,
    )


def _from_the_host(original: Run, again: Run) -> Aspect | None:
    """Equal locks can name a variable or a file whose content differs."""
    if not (original.machine and again.machine):
        return None
    a, b = (one.environment | one.files for one in (original.machine, again.machine))
    taken = {value for result in original.results for value in result.setting.env.values()}
    found = [
        f"{name}: {a[name][:40]} -> {b[name][:40]}"
        for name in sorted(a.keys() & b.keys())
        if a[name] != b[name] and (name.startswith("/") or f"${{{name}}}" in taken)
    ]
    return Aspect(verdict="differs", reason="; ".join(found)) if found else None


def _inputs(a: Lock, b: Lock) -> Aspect:
    # An engine's path belongs to its machine; its version is compared.
    engines = {"engine", *(f"vary.{variant.name}.engine" for variant in a.vary or ())}
    if found := [change for change in recipe_changes(a, b) if change.path not in engines]:
        return Aspect(verdict="differs", reason="; ".join(map(str, found)))
    if loose := a.pins.unpinned_except("local_image"):
        return Aspect(verdict="inconclusive", reason=f"the original did not pin {', '.join(loose)}")
    return Aspect(verdict="reproduced", reason="the same model, draft, engine, flags and dataset")


def _outputs(a: Result, again: Assessed) -> Aspect:
    b = again.result
    changed = changed_answers(a, b)
    if changed == 0:
        return _aspect("reproduced", b, "every answer has the original's tokens")
    scored = [found for measured in again.boots if (found := measured.outcome.against_original)]
    if changed is None or not any(comparison.differing for comparison in scored):
        return _aspect("inconclusive", b, "answers differ, and the original's tokens are not kept")
    judged = judge_comparisons(scored, [], again.server, b.workload.is_batched)
    verdicts: dict[str | None, AspectVerdict] = {"ties": "reproduced", "mismatch": "differs"}
    return _aspect(verdicts.get(judged.verdict, "inconclusive"), b, judged.detail)


def _acceptance(first: Assessed, again: Assessed) -> Aspect:
    before, after = first.result.mean_accepted_length, again.result.mean_accepted_length
    if not (before and after):
        verdict: AspectVerdict = "not judged" if before == after else "differs"
        return _aspect(verdict, again.result, "nothing was drafted in one run or both")
    found = compare(first, again, ACCEPTANCE, MARGIN)
    return _compared(
        found, again.result, f"acceptance length {before:.2f} in the original, {after:.2f} now"
    )


def _speedup(first: Assessed, again: Assessed) -> Aspect:
    a, b = first.result, again.result
    if a.slo_met and not b.copes:
        return _aspect("inconclusive", b, "the original met the slo, and this run does not")
    if not (a.speedup and b.speedup):
        return _aspect("not judged", b, "one of the runs has no speed-up figure")
    found = (
        compare(first, again, SPEEDUP, SPEEDUP_MARGIN) if a.speedup_ci and b.speedup_ci else None
    )
    return _compared(found, b, f"{a.speedup:.2f}x in the original, {b.speedup:.2f}x now")


def _compared(found: Comparison | None, result: Result, figures: str) -> Aspect:
    if not (found and found.interval):
        return _aspect("inconclusive", result, f"{figures}, but there is no interval")
    if abs(found.gain) <= found.margin:  # The claim is that two measurements agree.
        return _aspect("reproduced", result, f"{figures}: within {found.margin:.0%}")
    if found.verdict == "unknown":
        spread = "{:.2f} to {:.2f}".format(*found.interval)
        return _aspect("inconclusive", result, f"{figures}; their ratio may be {spread}")
    return _aspect("differs", result, f"{figures}: beyond {found.margin:.0%}")


def _aspect(verdict: AspectVerdict, result: Result, reason: str) -> Aspect:
    return Aspect(verdict=verdict, reason=f"{result.label} on {result.workload_label}: {reason}")


def _worst(aspects: Sequence[Aspect], if_none: str) -> Aspect:
    if not aspects:
        return Aspect(verdict="not judged", reason=if_none)
    worst = min(aspects, key=lambda aspect: _WORST_FIRST.index(aspect.verdict))
    alike = sum(aspect.verdict == worst.verdict for aspect in aspects)
    count = f"{alike} of {len(aspects)} trials, such as " if len(aspects) > 1 else ""
    return Aspect(verdict=worst.verdict, reason=count + worst.reason)
