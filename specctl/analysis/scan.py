"""What a scan shows: whether it can be believed, and which N deserve an ordinary boot.

A scan decides nothing else. The verdict is drawn from the ordinary boots alone.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from statistics import fmean

from specctl.analysis.choose import Contender, choose, losers
from specctl.analysis.drift import cpu_speed_change
from specctl.analysis.ranking import gives_up_speed
from specctl.analysis.recorded import trials_under
from specctl.analysis.results import Assessed, assess, by_workload, settled_units
from specctl.experiment.samples import Counters, Pass, Samples, Steps
from specctl.experiment.setting import Setting
from specctl.experiment.workload import Workload
from specctl.loads import load_of
from specctl.loads.full_cache import requests_that_fit
from specctl.lock.model import Lock
from specctl.methods.graphs import SMALLEST_DEFAULT, largest_stated_graph
from specctl.methods.schedules import tier_at
from specctl.planning.boots import Unit
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import Family, scannable, values_of
from specctl.record.folder import Measurement, settled_by
from specctl.record.model import BootRecord

_FULL_CACHE = 0.9  # the share of the KV cache from which requests may have had to wait for it
# In the logarithm of the speed-up: three standard deviations of the drift between two boots.
_DISAGREEMENT = 0.25
# Two short passes in a batch differed by up to about 5% on an H200, and a loss of 2% is a tie.
_CLOSE = 0.03
_UNEVEN_CPU = 1.5  # times the speed
_TIMES = ("ttft", "latency", "gaps")  # the lists of seconds in a pass


@dataclass(frozen=True)
class Scan:
    """One candidate's scan. With a `doubt`, nothing of it is used."""

    family: Family
    doubt: str | None = None
    trials: Sequence[Assessed] = ()  # with those of its baseline
    chosen: Sequence[Setting] = ()  # for ordinary boots
    at_best: Sequence[Assessed] = ()  # the trials, as fast as their own boots could be

    @property
    def results(self) -> list[Assessed]:
        """The trials to show. Those with a full KV cache or an uneven CPU only help to choose."""
        uneven = self.on_an_uneven_cpu
        steady = (trial for trial in self.trials if trial.setting.n and trial not in uneven)
        return [trial for trial in steady if not _lacks_cache(trial.boots[0])]

    @property
    def on_an_uneven_cpu(self) -> list[Assessed]:
        gains = _cpu_gains(self.trials)
        return [trial for trial in self.trials if trial.boots[0].unit in gains]

    @property
    def spared(self) -> set[str]:
        """The keys of the settings that need no ordinary boot, unless they are `overlooked`."""
        return set() if self.doubt else _keys(self.family) - _keys(self.chosen)


def has_drafted(n: int, counters: Counters) -> bool:
    """Whether vLLM's counters prove this N: no draft was longer, and some were as long.

    A draft can be shorter, as where ngram finds a short match, or an answer is about to end.
    """
    drafts, drafted, accepted = counters.drafts or 0, counters.drafted or 0, counters.per_position
    is_never_longer = drafted <= n * drafts and not any(accepted[n:])
    return is_never_longer and (drafted > (n - 1) * drafts or any(accepted[n - 1 : n]))


def unlike_a_boot(boot: BootRecord, timed: Pass) -> str | None:
    """Why a scan's pass may differ from an ordinary boot's. Such a pass ends the scan."""
    n, counters, steps = boot.setting.n or 0, timed.counters, timed.steps
    if not has_drafted(n, counters):
        counted = f"{counters.drafted or 0} tokens in {counters.drafts or 0} drafts"
        return f"vLLM was asked for N={n}, but counted {counted}"
    if boot.readback.device == "cpu":
        return None
    if boot.readback.runner == "V1":
        return "vLLM chose the V1 model runner, which loses its full graphs in a scan"
    if not steps:
        return f"the plugin timed no step at N={n}"
    largest = largest_stated_graph(boot.setting.serve) or SMALLEST_DEFAULT
    if steps.in_graph is False and steps.tokens <= largest:
        return f"N={n} lacked a full graph that an ordinary boot may have"
    return None


def among_the_fastest(workload: Workload, passes: Mapping[int, Sequence[Pass]]) -> set[int]:
    load = load_of(workload)
    speeds = {
        n: load.standing([Samples(own, True, workload.concurrency)]).tokens_per_s
        for n, own in passes.items()
    }
    return {n for n, speed in speeds.items() if speed >= (1 - _CLOSE) * max(speeds.values())}


def too_close_to_call(workload: Workload, fastest: set[int], so_far: set[int]) -> set[int]:
    """The values of N for which another timed pass could change what is booted.

    `so_far` were among the fastest at every earlier load. If one alone still is, it has won.
    A single request's steps repeat within 0.5%. A load with no survey has its own stopping rule.
    """
    rivals = fastest & so_far or fastest
    return rivals if workload.survey and workload.at_once > 1 and len(rivals) > 1 else set()


def read_scans(matrix: TrialMatrix, measurements: Sequence[Measurement]) -> list[Scan]:
    """Those that have ended, well or badly. `measurements` are of both scans and ordinary boots."""
    families = scannable(matrix.lock, matrix.settings)
    return [scan for family in families if (scan := _read(family, matrix, measurements))]


def scans_due(matrix: TrialMatrix, measurements: Sequence[Measurement]) -> list[Family]:
    """An interrupted scan starts again, since its values of N compare only on one server."""
    if not (families := scannable(matrix.lock, matrix.settings)):
        return []
    ended = {scan.family[0].key for scan in read_scans(matrix, measurements)}
    booted = settled_units((m for m in measurements if not m.boot.scan), matrix.lock.waive)
    lacking = {key for key, _, _ in matrix.units - booted}
    return [f for f in families if f[0].key not in ended and len(lacking & _keys(f)) > 1]


def spared(matrix: TrialMatrix, measurements: Sequence[Measurement]) -> set[str]:
    """The keys of the settings that need no ordinary boot, or no further one."""
    if not (scans := read_scans(matrix, measurements)):
        return set()
    wanted = overlooked(scans, trials_under(matrix.lock, measurements)).values()
    return {key for scan in scans for key in scan.spared} - {trial.setting.key for trial in wanted}


def overlooked(scans: Sequence[Scan], booted: Sequence[Assessed]) -> dict[str, Assessed]:
    """By workload, a scanned N with no ordinary boot that beats the best setting that has one.

    Until it is booted, nothing may be advised for that workload alone.
    """
    failed = {trial.setting.key for trial in booted if trial.result.status == "failed"}
    found = {}
    for key, group in by_workload(booted).items() if scans else ():
        best, tried = choose(group).best, failed | {trial.setting.key for trial in group}
        offered = best.trials[0] if best else None
        rivals = (rival for scan in scans for rival in _rivals(scan, key, offered, tried))
        if rival := max(rivals, key=lambda trial: trial.result.tokens_per_s or 0, default=None):
            found[key] = rival
    return found


def _rivals(
    scan: Scan, workload: str, offered: Assessed | None, tried: Collection[str]
) -> list[Assessed]:
    """The untried N that do not lose on this workload, and are shown to beat the offer."""
    trials = [trial for trial in scan.trials if trial.workload.key == workload]
    lost = losers(trials)
    untried = (c for c in choose(trials).candidates if c.setting.key not in tried)
    sound = [c for c in untried if c.is_usable and c.trials[0] not in lost]
    if offered is None or offered.setting.is_baseline:
        return [contender.trials[0] for contender in sound if contender.wins]
    # Where the scan has measured the offer's N too, no drift between boots blurs the comparison.
    setting, likes = offered.setting, [offered]
    if setting.lineage & _keys(scan.family) and not setting.is_adaptive:
        n, *_ = tier_at(setting.speculative, offered.workload.at_once) or [setting.n]
        likes += (t for t in scan.at_best if (t.workload.key, t.setting.n) == (workload, n))
    return [c.trials[0] for c in sound if any(gives_up_speed(t, c.trials[0]) for t in likes)]


def steps_of(measured: Measurement) -> Steps | None:
    return measured.passes[-1].steps if measured.passes else None


def _read(family: Family, matrix: TrialMatrix, measurements: Sequence[Measurement]) -> Scan | None:
    lock, keys, plain = matrix.lock, _keys(family), family[0].without_speculation().key
    own = [m for m in measurements if m.boot.setting.key in keys]
    scanned = [m for m in own if m.boot.scan == values_of(family)]
    baselines = [m for m in measurements if m.boot.setting.key == plain]
    if failed := next((m for m in scanned if not m.outcome.ok), None):
        return Scan(family, failed.outcome.findings[0].message)
    ended = settled_by(scanned)
    if any((key, workload.key, 1) not in ended for key in keys for workload in matrix.workloads):
        return None
    trials = _assess([*baselines, *scanned], lock)
    if doubt := next((doubt for trial in trials for doubt in _doubts(trial)), None):
        return Scan(family, doubt)
    freed = [_at_best(measured, scanned, baselines) for measured in scanned]
    at_best = _assess([*baselines, *freed], lock)
    booted = _assess([*baselines, *(m for m in own if not m.boot.scan)], lock)
    if doubt := _disagreement(booted, trials, at_best):
        return Scan(family, doubt)
    readings = [trials, at_best]
    if gains := _cpu_gains(trials):
        evened = (_faster(m, gains.get(m.unit, 1)) for m in freed)
        readings.append(_assess([*baselines, *evened], lock))
    contenders = choose(booted).candidates
    chosen = {key for reading in readings for key in _leaders(reading, contenders)}
    return Scan(family, None, trials, [one for one in family if one.key in chosen], at_best)


def _leaders(trials: Sequence[Assessed], booted: Sequence[Contender]) -> list[str]:
    """The scan's best N. If its ordinary boot rules it out, also the next that still may win.

    If it only seems to lose there, the next is one that does not.
    """
    ruled_out = {c.setting.key for c in booted if c.is_ruled_out}
    uncleared = {c.setting.key for c in booted if c.seems_to_lose}
    keys: list[str] = []
    while leader := choose([t for t in trials if t.setting.key not in keys]).most_promising:
        if keys and leader.is_ruled_out:
            break
        keys.append(key := leader.setting.key)
        if key in ruled_out:
            continue
        if key not in uncleared:
            break
        alike = {c.setting.key for c in choose(trials).candidates if c.seems_to_lose}
        trials = [trial for trial in trials if trial.setting.key not in alike]
    return keys


def _doubts(trial: Assessed) -> Iterator[str]:
    if trial.setting.is_baseline:
        return
    where = f"at N={trial.result.n} and {trial.load.label}"
    yield from (f"{where} it had the finding `{found.code}`" for found in trial.result.doubts)
    if not trial.result.speedup:
        yield f"{where} it has no speed-up"


def _at_best(
    measured: Measurement, scanned: Sequence[Measurement], baselines: Sequence[Measurement]
) -> Measurement:
    """As fast as an ordinary boot could be, without what the largest N costs a smaller one."""
    return _faster(measured, _cache_gain(measured, baselines) / _needed_time(measured, scanned))


def _faster(measured: Measurement, gain: float) -> Measurement:
    passes = []
    for timed in measured.passes:
        times = {name: [t and t / gain for t in getattr(timed, name)] for name in _TIMES}
        passes.append(timed.model_copy(update={**times, "seconds": timed.seconds / gain}))
    return replace(measured, passes=passes)


def _cpu_gains(trials: Sequence[Assessed]) -> dict[Unit, float]:
    """At each load where the host's CPU was uneven, the most that its best speed would give each N.

    Booting every N would be no remedy, since those boots would meet the same host.
    """
    gains: dict[Unit, float] = {}
    for group in by_workload(trial for trial in trials if trial.setting.n).values():
        own = {t.boots[0].unit: max(cpu_speed_change(t, u) or 1 for u in group) for t in group}
        if max(own.values()) > _UNEVEN_CPU:
            gains |= own
    return gains


def _needed_time(measured: Measurement, scanned: Sequence[Measurement]) -> float:
    """The least share of a step's time that an ordinary boot would need.

    DFlash, DSpark and some others draft the largest N and then cut it. On a boot at a smaller N,
    drafting would take no less than its share of the block's tokens.
    """
    n, largest = measured.boot.setting.n or 0, measured.boot.scan[-1]
    same_load = (m for m in reversed(scanned) if m.unit[1] == measured.unit[1])
    whole = next((steps_of(m) for m in same_load if m.boot.setting.n == largest), None)
    if not ((steps := steps_of(measured)) and whole):
        return 1
    return 1 - max(0, steps.ms.draft - whole.ms.draft * (n + 1) / (largest + 1)) / steps.ms.total


def _cache_gain(measured: Measurement, baselines: Sequence[Measurement]) -> float:
    """The most that an ordinary boot could gain from its own KV cache, where the scan's was full.

    That cache is at most on the line from the baseline's, at N=0, to the scan's. Throughput grows
    no faster than the cache.
    """
    own = measured.boot.readback.kv_cache_tokens
    plain = max((m.boot.readback.kv_cache_tokens or 0 for m in baselines), default=0)
    if not (own and plain > own and _lacks_cache(measured)):
        return 1
    return 1 + (plain / own - 1) * (1 - (measured.boot.setting.n or 0) / measured.boot.scan[-1])


def _lacks_cache(measured: Measurement) -> bool:
    """Whether it filled a KV cache that was sized for a larger N."""
    timed, room = measured.passes[-1], measured.boot.readback.kv_cache_tokens
    slots = measured.outcome.workload.at_once
    is_full = room and slots > _FULL_CACHE * requests_that_fit(timed, room)
    is_largest = measured.boot.setting.n == measured.boot.scan[-1]
    return bool(is_full or timed.counters.preemptions) and not is_largest


def _disagreement(
    booted: Sequence[Assessed], trials: Sequence[Assessed], at_best: Sequence[Assessed]
) -> str | None:
    """An ordinary boot checks the scan that chose it."""
    low, high = ({t.boots[0].unit: t.result.speedup or 1 for t in own} for own in (trials, at_best))
    gaps: dict[int | None, list[float]] = {}
    for trial in booted:
        unit, speedup = trial.boots[0].unit, trial.result.speedup
        if speedup and trial.result.is_trusted and unit in low:
            expected = min(max(speedup, low[unit]), high[unit])
            gaps.setdefault(trial.setting.n, []).append(log(speedup / expected))
    for n, own in gaps.items():
        if abs(fmean(own)) > _DISAGREEMENT:
            return f"N={n} was much {'faster' if fmean(own) > 0 else 'slower'} on an ordinary boot"
    return None


def _assess(measurements: Sequence[Measurement], lock: Lock) -> list[Assessed]:
    return assess(measurements, lock.waive, lock.slo, lock.cost)


def _keys(settings: Sequence[Setting]) -> set[str]:
    return {setting.key for setting in settings}
