"""The verdict in words: what to deploy, on what evidence, and what would settle a doubt."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from specctl.analysis.choose import is_apparent_loss
from specctl.analysis.ranking import WORTH_LESS_MEMORY
from specctl.common.text import sentence
from specctl.experiment.setting import Setting
from specctl.loads.surveyed import is_saturated
from specctl.lock.model import Lock
from specctl.methods.catalog import METHODS
from specctl.record.decision import LOSSES, Reason, ReasonKind
from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render.advice import RARELY_ACCEPTED
from specctl.render.causes import NOTICEABLY, slowest_requests, why
from specctl.render.figures import by_workload, loads_label, speedup_text, where
from specctl.render.savings import savings

_RULING_OUT: tuple[ReasonKind, ...] = ("failed", *LOSSES)
# What rules a setting out comes first, then what leaves the verdict open, and last a mere doubt.
_BY_WEIGHT: tuple[ReasonKind, ...] = (
    *_RULING_OUT,
    *("no_gain", "no_baseline", "disturbed", "unmeasured", "answers_unproven", "slow_runaways"),
    *("gain_unproven", "faster", "only_it_copes", "possible_tail_latency", "possible_loss"),
)
_POSSIBLE_LOSSES: set[ReasonKind] = {"possible_loss", "possible_tail_latency"}
_MORE_ROUNDS = "More rounds may settle it: measure again with `--set load.rounds={}`."


def decision_lines(
    run: Run, lock: Lock, scanned: Sequence[Result], in_scans: Sequence[Reason]
) -> list[str]:
    """The first line is the verdict. It names the setting that `export` gives.

    `scanned` are the scans' own results, including those that an ordinary boot has replaced, and
    `in_scans` is the evidence on them, which is given only if the verdict is `plain`.
    """
    if run.status in ("running", "interrupted", "submitted") or not run.results:
        return []
    if run.slo_met is False:
        kept = f"meets your limits ({lock.slo.label})" if lock.slo else "keeps up with the load"
        fix = "Try a lower load, or more GPUs for each server."
        return [f"No setting {kept}.", *_nearest(run.results), fix]
    lines = [_headline(run), *savings(run, lock), *evidence(run), *slowest_requests(run)]
    lines += [*_passed_over(run), *_best_by_load(run), *_fastest_in_scans(run, scanned)]
    lines += _lost_in_scans(run, in_scans)
    lines += [*_beyond_the_range(run), *_unserved(run), *_unsaturated(run)]
    return [*lines, measured_line(run.results)]


def export_remarks(run: Run, results: Sequence[Result]) -> list[str]:
    """`results` are those of the exported setting."""
    remarks = [f"{results[0].label}, from run {run.id} of {run.name}.", measured_line(results)]
    remarks += [f"{r.workload_label}: {speedup_text(r)}" for r in results if r.speedup]
    if results[0].trial not in run.chosen:
        remarks += ["The run does not advise this setting.", *run.decision[:1]]
    if run.verdict != "speculate":
        remarks += evidence(run)
    if any(result.fidelity == "mismatch" for result in results):
        remarks.append(f"Its output differed from the baseline's: see `specctl show {run.id}`.")
    if any(result.quality and result.quality.verdict == "worse" for result in results):
        remarks.append(f"Its answers were worse than the baseline's: see `specctl show {run.id}`.")
    return remarks


def measured_line(results: Sequence[Result]) -> str:
    """What the verdict is true of: the traffic, its temperature and its loads."""
    workloads = [result.workload for result in results]
    names = dict.fromkeys(workload.dataset for workload in workloads)
    datasets = f"the dataset{'s' * (len(names) > 1)} {' and '.join(names)}"
    temperatures = " and ".join(dict.fromkeys(f"{w.temperature:g}" for w in workloads))
    own = " (or a row's own)" if any(workload.replay for workload in workloads) else ""
    loads = loads_label(workloads)
    return f"Measured on {datasets} at temperature {temperatures}{own}, at {loads}."


def evidence(run: Run) -> Iterator[str]:
    """The gains and losses of the setting that the verdict is about. No loss is averaged away."""
    results = run.contender_results
    reasons = [reason for reason in run.reasons if reason.trial in run.contender]
    gains = [reason for reason in reasons if reason.kind == "faster"]
    is_ruled_out = run.verdict == "plain"  # Then what rules it out comes before its gains.
    if gains and not is_ruled_out:
        yield _gains(gains, run)
    said: set[ReasonKind] = {"faster"} if gains else {"faster", *_POSSIBLE_LOSSES}
    if is_ruled_out:  # whatever its answers are, and whatever further rounds would show
        said |= {"answers_unproven", "slow_runaways", "gain_unproven", "possible_tail_latency"}
    losses = {reason.trial for reason in reasons if reason.kind == "slower"}
    reasons = [one for one in reasons if not (one.kind == "no_gain" and one.trial in losses)]
    sound = {result.trial for result in results if result.status == "ok"}
    reasons.sort(key=lambda one: one.kind == "failed" and one.trial in sound)  # the cause first
    reasons.sort(key=_worst_first)
    unsettled = None
    for reason in reasons:
        if reason.kind not in said and (result := run.result(reason.trial)):
            said.add(reason.kind)
            unsettled = result if reason.kind in {"gain_unproven", *_POSSIBLE_LOSSES} else unsettled
            yield _explain(reason, result, run) + _mildest_loss(reason, reasons, run)
    if unsettled and run.verdict == "undecided":
        yield _MORE_ROUNDS.format(max(3, 2 * len(unsettled.boot_ids)))
    if gains and is_ruled_out:
        yield _gains(gains, run)
    if run.verdict != "undecided":
        yield from why(results, run)
    is_limited = gains and said & {"slower", "tail_latency"} and run.verdict != "speculate"
    if is_limited and not run.is_of_running_servers:
        loads = [r.concurrency for g in gains if (r := run.result(g.trial)) and r.concurrency]
        lost = {r.trial for r in reasons if r.kind in ("slower", "tail_latency")}
        lost |= {r.trial for r in reasons if is_apparent_loss(r)}
        first_loss = min((r.concurrency or 0 for r in results if r.trial in lost), default=0)
        if offer := _for_lighter_loads(run, [load for load in loads if load < first_loss]):
            yield offer
            if is_ruled_out and any(reason.kind == "answers_unproven" for reason in reasons):
                yield "Before you do, note that its answers are not yet shown to be as good."


def _worst_first(reason: Reason) -> tuple[int, float]:
    """A ratio with a percentile is one of latencies, and any other is one of speeds."""
    return _BY_WEIGHT.index(reason.kind), (reason.ratio or 0) * (-1 if reason.percentile else 1)


def _mildest_loss(worst: Reason, reasons: Sequence[Reason], run: Run) -> str:
    """It is usually where the loss begins. `reasons` have the worst first."""
    *_, mildest = (reason for reason in reasons if reason.kind == worst.kind)
    if worst.kind not in LOSSES or mildest is worst or not mildest.ratio:
        return ""
    result = run.result(mildest.trial)
    return f" It is {mildest.ratio:.2f}x {where(result, run)}." if result else ""


def _for_lighter_loads(run: Run, gaining: Sequence[int]) -> str | None:
    """One setting is offered for a range of loads only if it gives up no speed at any of them."""
    picks = [p for p in run.recommendations if 0 < (p.concurrency or 0) <= max(gaining, default=0)]
    withheld = {pick.concurrency for pick in picks if pick.overlooked}
    if not (loads := sorted({*gaining} - withheld)):
        return None
    command = f"specctl export {run.id}"
    lost = {r.trial for r in run.reasons if r.kind in _RULING_OUT or is_apparent_loss(r)}
    booted = (r for r in run.results if r.measured_on != "scan" and r.is_trusted)
    usable = [result for result in booted if result.trial not in lost]
    best = [result for pick in picks[::-1] if (result := run.result(pick.trial)) and result.n]

    def suits(setting: Setting, workload: str) -> bool:
        own = (r for r in usable if (r.workload.key, r.variant) == (workload, setting.variant))
        speedups = {result.setting.key: result.speedup or 1 for result in own}
        least = (1 - WORTH_LESS_MEMORY) * max(speedups.values(), default=1)
        return speedups.get(setting.key, 0) >= least

    for one in () if withheld else best:
        if all(suits(one.setting, pick.workload) for pick in picks):
            at_most = {r.setting.key for r in best if r.concurrency == loads[-1]}
            if at_most != {one.setting.key}:
                command += f" --candidate {one.candidate} -n {one.n}"
                command += f" --variant {one.variant}" if one.variant else ""
            command += f" --concurrency {loads[-1]}"
            return f"If your load stays at or below concurrency {loads[-1]}, use `{command}`."
    near = " or ".join(map(str, loads))
    which = f"{near}`" if len(loads) == 1 else "C` with that concurrency as C"
    return f"If your load stays near concurrency {near}, use `{command} --concurrency {which}."


def _headline(run: Run) -> str:
    if not (chosen := run.chosen_results):
        return f"Undecided: {_why_undecided(run)}."
    if url := chosen[0].setting.url:
        n = f", which has N={chosen[0].n}" if chosen[0].n else ""
        return f"Keep the server `{chosen[0].candidate}` at {url}{n}."
    if run.verdict == "speculate":
        return f"Deploy {chosen[0].label}."
    under = f" under {chosen[0].variant}" if chosen[0].variant else ""
    if not run.contender:
        return f"Only the baseline was measured{under and f'. Deploy it{under}'}."
    return f"Deploy the baseline{under}, without speculation."


def _why_undecided(run: Run) -> str:
    kinds = {reason.kind for reason in run.reasons if reason.trial in run.contender}
    baselines = [result for result in run.results if result.is_baseline]
    if any(result.status == "failed" for result in baselines) or "no_baseline" in kinds:
        return "the baseline could not be measured"
    if "disturbed" in kinds or any(result.is_disturbed for result in baselines):
        return "the measurement was disturbed"
    if "unmeasured" in kinds:
        return "not every load was measured"
    label = next((result.label for result in run.contender_results), "no setting")
    if "answers_unproven" in kinds:
        return f"{label} is faster, but its answers are not shown to be as good"
    if "slow_runaways" in kinds:
        return f"{label} is faster on most answers, but slower on those that do not end"
    if "gain_unproven" in kinds:
        if all((result.speedup or 0) <= 1 for result in run.contender_results):
            return f"{label} was not faster, but a gain is not ruled out yet"
        return f"{label} may be faster, but that is not shown yet"
    if "possible_tail_latency" in kinds:
        return f"{label} is faster, but seems to make the slowest requests slower"
    if "possible_loss" in kinds:
        return f"{label} is faster at some loads, but seems to lose at another"
    return "no setting can be used at every load"


def _gains(gains: Sequence[Reason], run: Run) -> str:
    results = [result for reason in gains if (result := run.result(reason.trial))]
    ends = sorted(results, key=lambda result: -(result.speedup or 0))
    shown = dict.fromkeys(f"{speedup_text(r)} {where(r, run)}" for r in (ends[0], ends[-1]))
    return f"The speed-up of {results[0].label} is {', and '.join(shown)}."


def _explain(reason: Reason, result: Result, run: Run) -> str:
    label, at = result.label, where(result, run)
    ratio = f"{reason.ratio:.2f}x" if reason.ratio else ""
    ratio += " ({:.2f} to {:.2f})".format(*reason.ratio_ci) if reason.ratio_ci else ""
    doubt = next((f" [{found.code}]" for found in result.doubts), "")
    match reason.kind:
        case "slower":
            return f"{label} is slower than the baseline {at}: {ratio}."
        case "tail_latency" | "possible_tail_latency":
            makes = "makes" if reason.kind == "tail_latency" else "seems to make"
            return (
                f"{label} {makes} the slowest requests slower {at}: p{reason.percentile} "
                f"latency is {ratio} the baseline's."
            )
        case "misses_limits":
            return f"{label} does not meet your limits {at}, and the baseline does."
        case "only_it_copes":
            return f"{label} keeps up within your limits {at}, and the baseline does not."
        case "possible_loss":
            return f"A loss {at} is not ruled out: the speed-up there is {ratio}."
        case "no_gain":
            return f"The best speed-up of {label} is {ratio} {at}, which is too small to matter."
        case "gain_unproven":
            return f"Its best speed-up is {ratio} {at}, which may be chance."
        case "answers_unproven":
            return _answers_unproven(result, run)
        case "slow_runaways":
            return (
                f"On the answers that specctl cut short, its speed {at} is {ratio} the baseline's. "
                "In service they run on, and may outweigh the rest. Set load.max_tokens to your "
                "service's limit."
            )
        case "failed":
            return f"{label} cannot be used, because it failed {at}{doubt}."
        case "disturbed":
            loads = " and ".join(where(r, run) for r in run.contender_results if r.is_disturbed)
            fix = "" if result.setting.url else " Run the same command again on a quiet machine."
            return f"The times {loads} are unreliable{doubt}.{fix}"
        case "no_baseline" if result.setting.url:
            return f"{label} has no baseline {at}."
        case "no_baseline":
            return f"{label} has no baseline {at}. `specctl logs {run.id}` shows why."
        case _:
            return f"{label} was not measured at every load. Run the same command again."


def _answers_unproven(result: Result, run: Run) -> str:
    causes = ("quality-inconclusive", "output-inconclusive", "answers-cut")
    for found in (found for code in causes for found in result.findings if found.code == code):
        return f"{sentence(found.message)} {found.fix}"
    return f"Its answers could not be compared with the baseline's {where(result, run)}."


def _passed_over(run: Run) -> Iterator[str]:
    """Why the setting that most outruns the one in the verdict is not advised."""
    named = run.contender_results if run.verdict == "undecided" else run.chosen_results
    advised = {r.workload.key: r.speedup or 1 for r in named if not r.is_baseline}
    losses = {
        result.setting.key: (reason, result)
        for reason in sorted(run.reasons, key=_worst_first, reverse=True)
        if (reason.kind in LOSSES or is_apparent_loss(reason))
        and (result := run.result(reason.trial))
    }
    leads = [
        (result.speedup / advised[result.workload.key], result)
        for result in run.results
        if result.setting.key in losses and result.workload.key in advised and result.speedup
    ]
    lead, rival = max(leads, key=lambda pair: pair[0], default=(1, None))
    if rival and lead > NOTICEABLY:
        cause = _explain(*losses[rival.setting.key], run)
        yield f"{rival.label} is faster {where(rival, run)}, but is not advised. {cause}"


def _best_by_load(run: Run) -> Iterator[str]:
    """Where the best setting changes with the concurrency."""
    picks = [p for p in run.recommendations if p.concurrency and p.trial]
    if len({result.workload.traffic for result in run.results}) > 1:
        return
    first_at: dict[str, int | None] = {}
    for pick in sorted(picks, key=lambda pick: pick.concurrency or 0):
        if (result := run.result(pick.trial)) and pick.verdict != "undecided":
            first_at.setdefault(result.label, pick.concurrency)
    if len(first_at) > 1:
        steps = (f"{label} from concurrency {first}" for label, first in first_at.items())
        yield f"The best setting changes with the load: {', '.join(steps)}."


def _fastest_in_scans(run: Run, scanned: Sequence[Result]) -> Iterator[str]:
    """Only figures from one server are compared, so that a slow boot does not change the order."""
    for name in dict.fromkeys(result.candidate for result in scanned):
        own = [result for result in scanned if result.candidate == name]
        compared = (group for group in by_workload(own) if len(group) > 1)
        fastest = [max(group, key=lambda r: r.speedup or 0) for group in compared]
        places = ", ".join(f"{result.n} {where(result, run)}" for result in fastest)
        if len(fastest) > 1 and len({result.n for result in fastest}) == 1:
            places = f"{fastest[0].n} at {loads_label([one.workload for one in fastest])}"
        found = places and f" Its fastest N was {places}."
        yield f"A scan compared the values of N for {name} on one server.{found}"


def _lost_in_scans(run: Run, reasons: Sequence[Reason]) -> Iterator[str]:
    """Why a smaller N than the rejected one, which would lose less, had no ordinary boot."""
    if not run.contender_results:
        return
    rejected = run.contender_results[0]
    losses = [
        (reason, result)
        for reason in sorted(reasons, key=_worst_first)
        if reason.kind in LOSSES and (result := run.result(reason.trial))
        if result.measured_on == "scan" and result.candidate == rejected.candidate
        if (result.n or 0) < (rejected.n or 0)
    ]
    if losses:
        reason, result = min(losses, key=lambda loss: loss[1].n or 0)
        cause = _explain(reason, result, run)
        yield f"N={result.n} had no ordinary boot, because it lost in the scan. {cause}"


def _beyond_the_range(run: Run) -> Iterator[str]:
    for result in run.chosen_results[:1] if run.verdict == "speculate" else ():
        values = {one.n or 0 for one in run.results if one.candidate == result.candidate}
        is_largest = len(values) > 1 and result.n == max(values) and not result.setting.varies_n
        if is_largest and min(result.per_position or [0]) >= RARELY_ACCEPTED:
            allowed = "" if METHODS[result.method].draft == "never" else ", if the draft allows it"
            yield f"N={result.n} is the largest that was tried. A larger N may be faster{allowed}."


def _unserved(run: Run) -> Iterator[str]:
    coped = {result.workload.key for result in run.results if result.copes}
    if missed := dict.fromkeys(where(r, run) for r in run.results if r.workload.key not in coped):
        yield f"No setting meets the limits {' or '.join(missed)}."


def _unsaturated(run: Run) -> Iterator[str]:
    """Speculation gains least in large batches, so a curve that ended early says too little."""
    plain = (run.result(r.baseline) for r in run.chosen_results if r.n and r.workload.curve)
    points = [result for result in plain if result and result.tokens_per_s]
    for below, top in pairwise(points):
        is_last = top.concurrency == max(point.concurrency or 0 for point in points)
        gains = not is_saturated(below.tokens_per_s or 0, top.tokens_per_s or 0)
        if is_last and gains and top.slo_met is not False:
            yield (
                f"The baseline was not yet saturated at concurrency {top.concurrency}. If you "
                "serve more requests at once, measure that load with `load.concurrency`."
            )
            return


def _nearest(results: Sequence[Result]) -> Iterator[str]:
    sound = [r for r in results if r.is_trusted and r.slo_attainment and not r.overloaded]
    if best := max(sound, key=lambda result: result.slo_attainment or 0, default=None):
        share = f"{best.slo_attainment:.1%} of requests met them"
        yield f"The nearest is {best.label} on {best.workload_label}, where {share}."
