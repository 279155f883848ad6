"""Charts as inline SVG, drawn by Matplotlib."""

import io
import warnings
from collections.abc import Callable, Sequence
from itertools import groupby, zip_longest
from math import ceil

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from specctl.common.text import printable
from specctl.record.results import Result

_COLOURS = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#ca8a04", "#0891b2", "#4b5563")
MUTED = "#6b7280"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "specctl",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#d1d5db",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(_COLOURS)})",
    "grid.color": "#eef0f3",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "lines.marker": "o",
    "lines.markersize": 4.5,
}


def speedup_by_n(results: Sequence[Result]) -> str | None:
    def family(result: Result) -> str:
        return f"{result.candidate} under {result.variant}" if result.variant else result.candidate

    known = [result for result in results if result.n]  # A running server may hide its N.
    return _speedups(known, family, lambda r: r.n or 0, "proposal length N")


def speedup_by_concurrency(results: Sequence[Result]) -> str | None:
    results = [result for result in results if result.concurrency]
    return _speedups(results, lambda r: r.label, lambda r: r.workload.at_once, "concurrency", True)


def acceptance_by_position(results: Sequence[Result], sides: Sequence[str] = ()) -> str | None:
    """`sides` name the run that each result is from."""
    names = [
        ": ".join(filter(None, pair)) for pair in zip_longest(sides, (r.label for r in results))
    ]
    curves = {n: r.per_position for n, r in zip(names, results, strict=True) if r.per_position}

    def draw(axes: Axes) -> list[str]:
        for shares in curves.values():
            axes.plot(range(1, len(shares) + 1), shares)
        axes.set(xlabel="position in the draft", ylim=(0, 1.04))
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return list(curves)

    return chart(draw) if any(len(shares) > 1 for shares in curves.values()) else None


def time_per_token(results: Sequence[Result]) -> str | None:
    timed = [(result, result.tpot_ms) for result in results if result.tpot_ms]

    def draw(axes: Axes) -> list[str]:
        medians = [latency.p50 for _, latency in timed]
        colours = ["#9ca3af" if result.is_baseline else _COLOURS[0] for result, _ in timed]
        axes.barh(range(len(timed)), medians, 0.6, color=colours)
        axes.hlines(range(len(timed)), medians, [latency.p99 for _, latency in timed], MUTED)
        _name_bars(axes, [result.label for result, _ in timed], "ms: median, with a line to p99")
        return []

    return chart(draw) if len(timed) > 1 else None


def parts_of_a_step(results: Sequence[Result]) -> str | None:
    timed = [(result.label, result.step_ms) for result in results if result.step_ms]

    def draw(axes: Axes) -> list[str]:
        ends = [0.0] * len(timed)
        for part in ("draft", "verify", "sample", "host"):
            widths = [getattr(step, part) for _, step in timed]
            axes.barh(range(len(timed)), widths, 0.6, left=ends, label=part)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
        _name_bars(axes, [label for label, _ in timed], "ms")
        axes.legend(fontsize=8, ncols=4, loc="lower center", bbox_to_anchor=(0.4, 1))
        return []

    return chart(draw) if timed else None


def acceptance_by_category(results: Sequence[Result]) -> str | None:
    """Of the fastest setting."""
    split = [result for result in results if result.n and result.by_category]
    fastest = max(split, key=lambda result: result.speedup or 0, default=None)
    kinds = [kind for kind in (fastest and fastest.by_category) or () if kind.mean_accepted_length]

    def draw(axes: Axes) -> list[str]:
        name = _label(fastest.label if fastest else "")
        axes.barh(range(len(kinds)), [kind.mean_accepted_length or 0 for kind in kinds], 0.6)
        _name_bars(axes, [kind.name for kind in kinds], f"tokens per step, with {name}")
        return []

    return chart(draw) if len(kinds) > 1 else None


def _name_bars(axes: Axes, names: Sequence[str], x_label: str) -> None:
    axes.set_yticks(range(len(names)), [_label(name) for name in names])
    axes.set_xlabel(x_label)
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)


def _speedups(
    results: Sequence[Result],
    series: Callable[[Result], str],
    x: Callable[[Result], int],
    x_label: str,
    is_logarithmic: bool = False,
) -> str | None:
    order = list(dict.fromkeys(series(result) for result in results if result.speedup))
    points = sorted((r for r in results if r.speedup), key=lambda r: (order.index(series(r)), x(r)))

    def draw(axes: Axes) -> list[str]:
        for _, group in groupby(points, series):
            line = list(group)
            (drawn,) = axes.plot([x(r) for r in line], [r.speedup or 0 for r in line])
            for result in line:
                if result.speedup_ci:
                    axes.vlines(x(result), *result.speedup_ci, color=drawn.get_color(), alpha=0.5)
        ratios = [result.speedup or 1 for result in points]
        low, high = axes.get_ylim()  # One very wide interval must not flatten the rest.
        axes.set_ylim(
            max(min(low, 0.95), 0.5 * min(ratios)), min(max(high, 1.05), 1.5 * max(1, *ratios))
        )
        axes.axhline(1, color=MUTED, linewidth=0.8, linestyle="--", marker="")
        ticks = sorted({x(result) for result in points})
        if ticks[-1] > 32 * ticks[0] or is_logarithmic:
            axes.set_xscale("log")
            axes.minorticks_off()
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xlabel(x_label)
        return order

    return chart(draw) if len({x(result) for result in points}) > 1 else None


def chart(draw: Callable[[Axes], list[str]]) -> str:
    """`draw` returns the names of its lines."""
    out = io.StringIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.simplefilter("ignore")  # about glyphs, which the browser supplies
        figure = Figure(figsize=(3.9, 2.7), layout="constrained")
        axes = figure.subplots()
        if names := draw(axes):
            legend = [_label(name) for name in names]
            across = max(1, 48 // (max(map(len, legend)) + 5))  # as many as fit in a line
            figure.set_figheight(2.6 + 0.2 * ceil(len(names) / across))
            lines = axes.lines[: len(names)]
            figure.legend(lines, legend, fontsize=8, ncols=across, loc="outside lower center")
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(out, format="svg", metadata=blank)
    return out.getvalue()[out.getvalue().index("<svg") :]


def _label(text: str) -> str:
    return printable(text if len(text) <= 28 else f"{text[:20]}…{text[-7:]}")
