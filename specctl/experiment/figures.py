"""The one table of figures. The terminal, JSON, CSV, report, MLflow and diff all read it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from statistics import fmean, quantiles
from typing import Any, Literal

from specctl.common.limits import size
from specctl.common.model import Model
from specctl.experiment.samples import Samples
from specctl.experiment.slices import Slice, by_context, by_request, by_turn


class Place(Flag):
    """Where a figure is shown. JSON has them all."""

    SUMMARY = auto()
    DETAIL = auto()
    REPORT = auto()
    CSV = auto()
    MLFLOW = auto()
    DIFF = auto()


SUMMARY, DETAIL, REPORT, CSV, MLFLOW, DIFF = Place
STORED = CSV | MLFLOW
HEADLINE = SUMMARY | REPORT | STORED


class Percentiles(Model):
    mean: float
    p50: float
    p90: float
    p95: float
    p99: float


@dataclass(frozen=True)
class Figure:
    name: str  # its field in a result, and its name in CSV and MLflow
    label: str  # its heading in a terminal
    unit: str
    format: Callable[[Any], str]
    places: Place
    better: Literal["higher", "lower"] | None = None
    derive: Callable[[Samples], Any] | None = None  # None: it takes a boot's record or a baseline
    title: str = ""  # its heading in the report, if not the label

    def text(self, value: Any) -> str:
        """A figure that was not measured is a dash."""
        return "-" if value is None or value == [] else self.format(value)


def money(amount: float) -> str:
    """In the user's own currency, with at least two digits that count."""
    return f"{amount:,.2f}" if amount >= 0.1 else f"{amount:.2g}"


def _slices_text(slices: Sequence[Slice]) -> str:
    spans = (f"{s.first}-{s.last}" if s.first < s.last else str(s.first) for s in slices)
    pairs = zip(spans, slices, strict=True)
    return ", ".join(f"{span}: {one.tokens_per_step:.1f}" for span, one in pairs)


def _percentiles(seconds: Sequence[float]) -> Percentiles | None:
    if not seconds:
        return None
    values = [1000 * value for value in seconds]
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else values * 99
    return Percentiles(mean=fmean(values), p50=cuts[49], p90=cuts[89], p95=cuts[94], p99=cuts[98])


# fmt: off
_TABLE = (
    Figure("tokens_per_s", "tokens/s", "tokens/s", "{:.1f}".format, HEADLINE, "higher",
           lambda s: s.tokens_per_s, title="Tokens/s"),
    Figure("speedup", "speed-up", "ratio", "{:.2f}x".format, HEADLINE | DIFF, "higher",
           title="Speed-up"),
    Figure("speedup_ci", "95% interval", "ratio", "{0[0]:.2f} to {0[1]:.2f}".format, HEADLINE),
    Figure("max_rate", "highest rate", "requests/s", "{:.3g}".format, HEADLINE | DIFF, "higher",
           title="Highest rate"),
    Figure("max_rate_ci", "its interval", "requests/s", "{0[0]:.3g} to {0[1]:.3g}".format,
           HEADLINE, title="Its interval"),
    Figure("gpus_needed", "GPUs needed", "GPUs", str, HEADLINE, "lower"),
    Figure("cost_per_million_tokens", "cost/M tokens", "money", money, HEADLINE, "lower",
           title="Cost per million tokens"),
    Figure("slo_attainment", "within limits", "fraction", "{:.1%}".format, HEADLINE, "higher",
           title="Within limits"),
    Figure("slo_met", "slo", "boolean", lambda met: "met" if met else "missed", HEADLINE,
           title="SLO"),
    Figure("mean_accepted_length", "acceptance length", "tokens", "{:.2f}".format,
           HEADLINE | DIFF, "higher", lambda s: s.counters.mean_accepted_length,
           title="Acceptance length"),
    Figure("acceptance_rate", "acceptance rate", "fraction", "{:.0%}".format, HEADLINE, "higher",
           lambda s: s.counters.acceptance_rate, title="Acceptance rate"),
    Figure("ttft_ms", "TTFT ms", "ms", "{0.p50:.0f}".format, DETAIL | REPORT | STORED, "lower",
           lambda s: _percentiles([first for _, first, _ in s.requests]), title="TTFT, ms"),
    Figure("tpot_ms", "TPOT ms", "ms", "{0.p50:.1f}".format, DETAIL | REPORT | STORED, "lower",
           lambda s: _percentiles([(b - a) / (n - 1) for n, a, b in s.requests if n > 1])),
    Figure("itl_ms", "ITL ms", "ms", "{0.p50:.1f}".format, STORED, "lower",
           lambda s: _percentiles(s.gaps)),
    Figure("latency_ms", "latency ms", "ms", "{0.p50:.0f}".format, DETAIL | REPORT | STORED,
           "lower", lambda s: _percentiles([last for *_, last in s.requests]),
           title="Latency p50 / p99, ms"),
    Figure("occupancy", "occupancy", "fraction", "{:.0%}".format, DETAIL | REPORT | STORED,
           "higher", lambda s: s.occupancy, title="Occupancy"),
    Figure("rate", "rate", "requests/s", "{:.3g}".format, DETAIL | STORED),
    Figure("requests_per_s", "requests/s", "requests/s", "{:.3g}".format, DETAIL | STORED,
           "higher", lambda s: s.requests_per_s),
    Figure("tokens_per_user_s", "tokens/s per user", "tokens/s", "{:.1f}".format, DETAIL | STORED,
           "higher", lambda s: s.tokens_per_user_s),
    Figure("probes", "probes", "probes", str, DETAIL),
    Figure("joules_per_token", "J/token", "joules", "{:.3g}".format, DETAIL | REPORT | STORED,
           "lower", lambda s: s.joules_per_token, title="Joules per token"),
    Figure("measured_prompts", "prompts", "prompts", str, DETAIL | MLFLOW,
           derive=lambda s: max(len(one.tokens) for one in s.passes)),
    Figure("per_position", "accepted by position, %", "fraction",
           lambda shares: " ".join(f"{100 * share:.0f}" for share in shares), DETAIL | CSV,
           "higher", lambda s: s.counters.shares_by_position),
    Figure("acceptance_by_turn", "tokens/step by turn", "tokens", _slices_text, DETAIL | REPORT,
           "higher", by_turn, title="Tokens per step, by turn"),
    Figure("acceptance_by_context", "by prompt tokens", "tokens", _slices_text, Place(0),
           "higher", by_context),
    Figure("mean_accepted_length_by_request", "tokens/step by request", "tokens",
           "{:.2f}".format, DETAIL | MLFLOW, "higher", by_request),
    Figure("tokens_per_step", "tokens/step", "tokens", "{:.2f}".format, Place(0), "higher",
           lambda s: s.tokens_per_step),
    Figure("steps_per_s", "steps/s", "steps/s", "{:.1f}".format, MLFLOW, "higher",
           lambda s: s.tokens_per_s / s.tokens_per_step if s.tokens_per_step else None),
    Figure("step_ms", "step ms (draft, verify, sample)", "ms",
           "{0.total:.1f} ({0.draft:.1f}, {0.verify:.1f}, {0.sample:.1f})".format, DETAIL, "lower"),
    Figure("output_tokens", "tokens", "tokens", str, MLFLOW, derive=lambda s: s.tokens),
    Figure("cut_share", "cut off", "fraction", "{:.0%}".format, DETAIL | STORED, "lower",
           lambda s: s.cut_share),
    Figure("prefix_cache_hit_rate", "cache hits", "fraction", "{:.0%}".format, DETAIL | STORED,
           derive=lambda s: s.counters.cache_hit_rate),
    Figure("gpus", "GPU index", "indices", lambda gpus: ",".join(map(str, gpus)), DETAIL),
    Figure("weights_bytes", "weights", "bytes", size, DETAIL, "lower"),
    Figure("estimated_weights", "estimated weights", "bytes", size, DETAIL),
    Figure("peak_gpu_memory", "peak memory", "bytes", size, MLFLOW, "lower"),
    Figure("kv_cache_tokens", "KV cache", "tokens", "{:,}".format, DETAIL | REPORT | STORED,
           "higher", title="KV cache, tokens"),
    Figure("kv_cache_draft_share", "KV cache lost", "fraction", "{:.0%}".format,
           DETAIL | REPORT | STORED, "lower", title="KV cache lost"),
)
# fmt: on
FIGURES = {figure.name: figure for figure in _TABLE}


def figures_in(place: Place) -> list[Figure]:
    return [figure for figure in FIGURES.values() if place in figure.places]


def flattened(holder: object, place: Place) -> dict[str, Any]:
    """A result's figures for one place, with a key for each percentile and end of an interval."""
    flat: dict[str, Any] = {}
    for figure in figures_in(place):
        name, value = figure.name, getattr(holder, figure.name)
        if figure.unit == "ms":
            flat |= {f"{name}_{cut}": getattr(value, cut, None) for cut in Percentiles.model_fields}
        elif name.endswith("_ci"):
            flat[f"{name[:-3]}_low"], flat[f"{name[:-3]}_high"] = value or (None, None)
        else:
            flat[name] = value
    return flat
