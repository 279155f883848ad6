"""Figures as text. One that was not measured is a dash."""

import re
from collections.abc import Callable, Iterator, Sequence

from specctl.common.findings import Finding
from specctl.experiment.figures import FIGURES, Percentiles, Place, figures_in
from specctl.experiment.slo import USUAL_PERCENTILE, Slo
from specctl.experiment.workload import Workload
from specctl.record.results import Kind, Result
from specctl.record.run import Run

_LATENCIES = {"ttft_ms": "TTFT", "tpot_ms": "TPOT", "itl_ms": "ITL", "latency_ms": "latency"}
_NEARLY_EQUAL = 0.95


def number(value: float | None, digits: int = 2, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{digits}f}{unit}"


def percent(value: float | None, signed: bool = False) -> str:
    return "-" if value is None else f"{value:+.1%}" if signed else f"{value:.0%}"


def cell(result: Result, name: str) -> str:
    if name == "speedup_ci" and result.speedup and not result.speedup_ci:
        return "inconclusive"
    is_moot = name == "estimated_weights" and not result.gpus
    return FIGURES[name].text(None if is_moot else getattr(result, name))


def arrow(*sides: str) -> str:
    return "-" if set(sides) == {"-"} else " -> ".join(sides)


def milliseconds(result: Result, latency: str, percentile: str) -> str:
    """An overloaded server's latency only says how long it was overloaded, so it has none."""
    ms = None if result.overloaded else getattr(getattr(result, latency), percentile, None)
    return number(ms, 0 if ms and ms >= 100 else 1)


def percentile_for(slo: Slo | None) -> str:
    """The percentile that the `slo` names, or the nearest above it that results hold."""
    wanted = slo.percentile if slo else USUAL_PERCENTILE
    held = sorted(int(name[1:]) for name in Percentiles.model_fields if name != "mean")
    return f"p{next((percentile for percentile in held if percentile >= wanted), held[-1])}"


def columns(results: Sequence[Result], place: Place) -> dict[str, list[str]]:
    """The figures that belong in one table, apart from latencies: each heading, and its cells."""
    return {
        (place is Place.REPORT and figure.title) or figure.label: [
            cell(result, figure.name) for result in results
        ]
        for figure in figures_in(place)
        if figure.name not in _LATENCIES
    }


def latency_columns(results: Sequence[Result], slo: Slo | None) -> dict[str, list[str]]:
    """Each median beside the percentile of the `slo`, and the rate that met its limits."""
    cuts = dict.fromkeys(("p50", percentile_for(slo)))
    latencies = {
        f"{label} {'/'.join(cuts)}, ms": [
            " / ".join(milliseconds(result, name, cut) for cut in cuts).replace("- / -", "-")
            for result in results
        ]
        for name, label in _LATENCIES.items()
    }
    return latencies | {"goodput, requests/s": [number(result.goodput) for result in results]}


def unit_of(result: Result) -> str:
    """What a rate or a cost is divided by. A server without known GPUs counts as one."""
    return "GPU" if result.gpus or result.setting.gpus > 1 else "server"


def short(text: str) -> str:
    """Commits and digests cut to twelve digits."""
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}\b", r"\1", text)


def labels(results: Sequence[Result]) -> dict[str, str]:
    """By trial. A baseline measured in several invocations says whose it is."""
    named = {result.trial: result.label for result in results}
    for result in results:
        if sum(other.label == result.label for other in results) > 1:
            users = [other.label for other in results if other.baseline == result.trial]
            named[result.trial] += f" (for {', '.join(users)})" if users else ""
    return named


def load_of(results: Sequence[Result]) -> str:
    """How one workload was measured."""
    workload = results[0].workload
    counts = [r.measured_prompts for r in results if r.measured_prompts] or [workload.prompts]
    prompts = " to ".join(map(str, sorted({min(counts), max(counts)})))
    method = "drained passes" if workload.drain else "steady state"
    counted = f"{prompts} prompts"
    if workload.rate:
        method, counted = "random arrivals", f"{prompts} requests"
    limit = (
        "each with its own sampling"
        if workload.replay
        else f"up to {workload.max_tokens} tokens"
        if workload.max_tokens
        else "answered to their end"
    )
    compared = "capacity" if workload.is_capacity else "tokens/s per user"
    ratio = f"; the speed-up is in {compared}" if workload.rate else ""
    return f"{method}, {counted}, {limit}{ratio}"


def load_name(result: Result, results: Sequence[Result]) -> str:
    """A trial's load, with its dataset and temperature where the run has several."""
    name = "the " * result.workload.is_capacity + result.workload.load_label
    if len({other.dataset for other in results}) > 1:
        name += f" on {result.dataset}"
    if len({other.temperature for other in results}) > 1:
        name += f" and temperature {result.temperature:g}"
    if len({other.workload.template_label for other in results}) > 1:
        name += f" with {result.workload.template_label or 'no template arguments'}"
    return name


def loads_label(workloads: Sequence[Workload]) -> str:
    sizes = sorted({workload.concurrency for workload in workloads if workload.concurrency})
    loads = [f"concurrency {', '.join(map(str, sizes))}"] if sizes else []
    loads += dict.fromkeys("the " * w.is_capacity + w.load_label for w in workloads if w.rate)
    return " and ".join(loads)


def where(result: Result, run: Run) -> str:
    return f"at {load_name(result, run.results)}"


def speedup_text(result: Result | Kind) -> str:
    interval = "{:.2f} to {:.2f}".format(*result.speedup_ci) if result.speedup_ci else "no interval"
    return f"{result.speedup:.2f}x ({interval})" if result.speedup else "-"


def turning_point(result: Result) -> str | None:
    if not (tokens := result.loses_from_prompt_tokens):
        return None
    return f"{result.label} gains on short prompts, and loses from {tokens:,} prompt tokens."


def steps_without_drafts(result: Result) -> Iterator[str]:
    """Why two figures that are usually equal differ, as they do for `ngram`."""
    every_step, drafted_steps = result.tokens_per_step, result.mean_accepted_length
    if every_step and drafted_steps and every_step < _NEARLY_EQUAL * drafted_steps:
        yield (
            f"{result.label} yields {every_step:.2f} tokens per step. Its acceptance length of "
            f"{drafted_steps:.2f} counts only the steps that had a draft."
        )


def interval_scope(run: Run) -> str | None:
    if not (judged := [result for result in run.results if result.speedup_ci]):
        return None
    between = "rounds" if run.is_of_running_servers else "boots (starts of a server)"
    scope = f"The 95% intervals cover the choice of prompts, noise, and drift between {between}."
    if any(len(result.boot_ids) == 1 for result in judged):
        return f"{scope} They are wide, because one round cannot measure that drift."
    return scope


def by_workload(results: Sequence[Result]) -> list[list[Result]]:
    keys = dict.fromkeys(result.workload.key for result in results)
    return [[result for result in results if result.workload.key == key] for key in keys]


def findings_of(
    results: Sequence[Result], matters: Callable[[Finding, Result], bool] = lambda *_: True
) -> list[Finding]:
    """Each message once, after the trials that it is on."""
    carriers: dict[tuple[str, str], dict[str, None]] = {}
    first: dict[tuple[str, str], Finding] = {}
    for result in results:
        for found in (found for found in result.findings if matters(found, result)):
            first.setdefault((found.code, found.message), found)
            carriers.setdefault((found.code, found.message), {})[result.label] = None
    return [
        found.model_copy(update={"message": f"{', '.join(carriers[key])}: {found.message}"})
        for key, found in first.items()
    ]


def setting_of(run: Run) -> str:
    where = run.machine.summary if run.machine else "no machine yet"
    return f"{short(run.model)}, vLLM {run.vllm or 'of unknown version'}, {where}"
