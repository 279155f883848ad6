"""Charts of settings under several loads: what a GPU gives against what a user gets."""

from collections.abc import Iterable, Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from specctl.experiment.service import RatePoint
from specctl.experiment.slo import LIMIT_LABELS, USUAL_PERCENTILE, Slo
from specctl.record.results import Result, most_booted
from specctl.render.charts import MUTED, chart, speedup_by_concurrency
from specctl.render.figures import unit_of

Point = tuple[float, float]
_WITHOUT_LIMITS = ("ttft_ms", "tpot_ms")


def load_charts(results: Sequence[Result], slo: Slo | None) -> Iterator[tuple[str, str]]:
    """For one dataset at one temperature. Each has a title."""
    if svg := speedup_by_concurrency(results):
        yield "Speed-up against concurrency", svg
    # The baseline comes last, so that a setting keeps the colour that it has in other charts.
    settings: dict[str, list[Result]] = {}
    trusted = most_booted([result for result in results if result.is_trusted])
    for result in sorted(trusted, key=lambda r: r.is_baseline):
        settings.setdefault(result.label, []).append(result)
    lines = {label: sorted(_trade_offs(own)) for label, own in settings.items()}
    if any(len(line) > 1 for line in lines.values()):
        yield "Throughput against speed per user", _pareto(lines, unit_of(results[0]))
    curves = {
        label: sorted((point for result in own for point in result.curve), key=lambda p: p.rate)
        for label, own in settings.items()
    }
    if any(len(curve) > 1 for curve in curves.values()):
        percentile = slo.percentile if slo else USUAL_PERCENTILE
        for name in slo.limits if slo else _WITHOUT_LIMITS:
            title = f"p{percentile:g} {LIMIT_LABELS[name]} against rate"
            yield title, _latency(curves, name, getattr(slo, name, None))


def pareto_front(points: Iterable[Point]) -> list[Point]:
    """Those that no other point beats on both axes, from left to right."""
    front: list[Point] = []
    for point in sorted(points, reverse=True):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front[::-1]


def _trade_offs(results: Sequence[Result]) -> Iterator[Point]:
    for result in results:
        loads: Sequence[RatePoint | Result] = result.curve or [result]
        for load in loads:
            if load.tokens_per_user_s and load.tokens_per_s and not load.overloaded:
                yield load.tokens_per_user_s, load.tokens_per_s / result.setting.gpus


def _pareto(lines: dict[str, list[Point]], unit: str) -> str:
    def draw(axes: Axes) -> list[str]:
        drawn = {label: line for label, line in lines.items() if line}
        for line in drawn.values():
            axes.plot(*zip(*line, strict=True), linewidth=0.8)
        front = pareto_front(point for line in drawn.values() for point in line)
        axes.plot(*zip(*front, strict=True), color=MUTED, alpha=0.3, lw=6, markersize=8, zorder=1)
        axes.set(xlabel="tokens/s per user", ylabel=f"tokens/s per {unit}")
        right, top = (max(values) for values in zip(*front, strict=True))
        axes.set(xlim=(0, 1.08 * right), ylim=(0, 1.08 * top))
        return [*drawn, "Pareto front"]

    return chart(draw)


def _latency(curves: dict[str, list[RatePoint]], name: str, limit: float | None) -> str:
    def draw(axes: Axes) -> list[str]:
        colours = {}
        for label, curve in curves.items():
            timed = [p for p in curve if name in p.latencies and not p.overloaded]
            (line,) = axes.plot([p.rate for p in timed], [p.latencies[name] for p in timed])
            colours[label] = line.get_color()
        names = [*curves]
        if limit:
            axes.axhline(limit, color="#dc2626", linewidth=1, linestyle="--", marker="")
            names.append(f"limit: {limit:g} ms")
        piled = [(p.rate, colours[n]) for n, curve in curves.items() for p in curve if p.overloaded]
        # An overload has no latency, so it is marked at the top edge.
        edge = axes.get_xaxis_transform()
        for rate, colour in piled:
            axes.plot([rate], [1], "x", color=colour, markersize=7, transform=edge, clip_on=False)
        axes.set(xlabel="requests/s" + " (\u00d7 is an overload)" * bool(piled), ylabel="ms")
        axes.set(xlim=(0, None), yscale="log")
        low, high = axes.get_ylim()
        axes.set_ylim(low / 1.5, high * 1.5)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        return names

    return chart(draw)
