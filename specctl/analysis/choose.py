"""Which setting to deploy? The one rule behind every command that names a best setting."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log
from statistics import fmean

from specctl.analysis.case import against, reasons_for
from specctl.analysis.compare import MARGIN, USUAL_ROUNDS
from specctl.analysis.ranking import WORTH_LESS_MEMORY, compare_settings, scores
from specctl.analysis.results import Assessed, by_workload
from specctl.analysis.variants import judge_variants, variant_to_deploy
from specctl.experiment.setting import Setting
from specctl.record.decision import LOSSES, Reason, ReasonKind, VariantVerdict, Verdict
from specctl.record.results import Result

_FALSE_WINNERS = 0.05  # the share of runs that may advise speculation where it gains nothing
MOST_EXTRA_BOOTS = 6  # two further rounds of a baseline and two settings
_SPARE_GPUS = 0.15  # the share of a GPU count that may be owed to uncertainty

_UNUSABLE: set[ReasonKind] = {"unmeasured", "disturbed", "no_baseline", "failed"}
_GAINS: set[ReasonKind] = {"faster", "only_it_copes"}
_DOUBTS: set[ReasonKind] = {"answers_unproven", "slow_runaways"}


@dataclass(frozen=True)
class Choice:
    """What the user has narrowed the decision down to."""

    candidate: str | None = None
    n: int | None = None
    dataset: str | None = None
    concurrency: int | None = None
    variant: str | None = None

    def admits(self, setting: Setting) -> bool:
        named = self.candidate in (None, setting.candidate) and self.n in (None, setting.n)
        return named and self.variant in (None, setting.variant)

    def covers(self, result: Result) -> bool:
        on_dataset = self.dataset in (None, result.dataset)
        return on_dataset and self.concurrency in (None, result.concurrency)


def is_apparent_loss(reason: Reason) -> bool:
    """Whether it is a measured loss that matters, which is not yet shown to be real."""
    is_slower = reason.kind == "possible_loss" and (reason.ratio or 1) < 1 - MARGIN
    return is_slower or reason.kind == "possible_tail_latency"


@dataclass(frozen=True, eq=False)
class Contender:
    """One setting, over the workloads on which it is judged."""

    trials: Sequence[Assessed]
    deciding: Sequence[Assessed]  # those by which it is ranked
    score: float  # the mean logarithm of its share of each deciding workload's best speed
    reasons: Sequence[Reason]

    @property
    def setting(self) -> Setting:
        return self.trials[0].setting

    @property
    def results(self) -> list[Result]:
        return [trial.result for trial in self.trials]

    @property
    def rounds(self) -> int:
        return min(len(trial.boots) for trial in self.trials)

    @property
    def loads_met(self) -> int:
        return sum(trial.result.copes for trial in self.deciding)

    @property
    def has_succeeded(self) -> bool:
        return all(result.status == "ok" for result in self.results)

    @property
    def is_usable(self) -> bool:
        return not self.has(*_UNUSABLE) and self.loads_met > 0

    @property
    def wins(self) -> bool:
        return self.is_usable and self.has(*_GAINS) and not self.has(*LOSSES)

    @property
    def seems_to_lose(self) -> bool:
        return any(map(is_apparent_loss, self.reasons))

    @property
    def is_ruled_out(self) -> bool:
        return self.has("failed", "no_gain", *LOSSES)

    def has(self, *kinds: ReasonKind) -> bool:
        return any(reason.kind in kinds for reason in self.reasons)


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    best: Contender | None = None  # to deploy; while it is undecided, the best guess if any
    ties: Sequence[Contender] = ()  # those that are not shown to be slower than the best
    candidates: Sequence[Contender] = ()  # all that speculate, the fastest first

    @property
    def contender(self) -> Contender | None:
        """The speculative setting that the verdict is about."""
        if self.best and not self.best.setting.is_baseline:
            return self.best
        still_open = (c for c in self.candidates if not c.is_ruled_out)
        sound = (c for c in self.candidates if c.has_succeeded)
        return next(still_open, None) or next(sound, None) or next(iter(self.candidates), None)

    @property
    def most_promising(self) -> Contender | None:
        """By speed alone, among those that are not ruled out. A gain need not be shown yet."""
        still_open = [c for c in self.candidates if c.is_usable and not c.is_ruled_out]
        return _preferred(still_open) if still_open else self.contender

    @property
    def unsettled(self) -> list[Contender]:
        """The settings whose next boot could change the advice, the most promising first."""
        if self.best and (self.verdict != "undecided" or not self.candidates):
            is_loose = any(map(_has_loose_count, self.best.results))
            own = [self.best] if is_loose or self.best.has("possible_loss") else []
            ahead = (c for c in self.candidates if c.score - self.best.score > WORTH_LESS_MEMORY)
            return [*(c for c in ahead if c.wins and c.seems_to_lose), *own]
        left = (c for c in self.candidates if c.is_usable and not c.is_ruled_out)
        return [
            c for c in left if c.has("gain_unproven") or c.seems_to_lose or _needs_more_samples(c)
        ]


def choose(
    trials: Sequence[Assessed],
    variants: Sequence[VariantVerdict] = (),
    choice: Choice | None = None,
) -> Decision:
    """Speculate where a setting is shown to gain at some load, loses at none, and answers as well.

    Stay with the baseline where every setting is ruled out. All else is undecided.
    """
    contenders = _contenders(trials, variants, choice or Choice())
    candidates = [c for c in contenders if not c.setting.is_baseline]
    winners = [c for c in candidates if c.wins]
    proven = [c for c in winners if not (c.has(*_DOUBTS) or c.seems_to_lose)]
    usable = [c for c in contenders if c.is_usable]
    baselines = [c for c in usable if c.setting.is_baseline]
    verdict: Verdict = "speculate" if proven else "undecided"
    if baselines and all(candidate.is_ruled_out for candidate in candidates):
        verdict = "plain"
    if not (pool := proven or winners or baselines or usable):
        return Decision(verdict, candidates=candidates)
    best = _preferred(pool)
    ties = [c for c in usable if c is not best and _ties_with(c, best)]
    return Decision(verdict, best, ties, candidates)


def losers(trials: Sequence[Assessed], even_apparent: bool = False) -> set[Assessed]:
    """The speculative trials that have failed, or lose at their own load."""
    baselines = {trial.id: trial.result for trial in trials if trial.setting.is_baseline}
    return {
        trial
        for trial in trials
        if not trial.setting.is_baseline
        for reason in against(trial, baselines)
        if reason.kind in {"failed", *LOSSES} or (even_apparent and is_apparent_loss(reason))
    }


def next_round(trials: Sequence[Assessed]) -> tuple[int, list[Setting]] | None:
    """The number of a round that could change the verdict, and the settings that it is for."""
    names = dict.fromkeys(filter(None, (trial.setting.variant for trial in trials)))
    unsettled = choose(trials, judge_variants(list(names), trials, is_sweep=False)).unsettled
    leaders = [contender for contender in unsettled if contender.rounds < USUAL_ROUNDS][:2]
    repeated = {m.boot.id for trial in trials for m in trial.boots if m.boot.round > 1}
    if not leaders or len(repeated) >= MOST_EXTRA_BOOTS:
        return None
    fewest = min(contender.rounds for contender in leaders)
    return fewest + 1, [contender.setting for contender in leaders if contender.rounds == fewest]


def _contenders(
    trials: Sequence[Assessed], variants: Sequence[VariantVerdict], choice: Choice
) -> list[Contender]:
    """The fastest first, all under one variant."""
    covered = by_workload(t for t in _on_the_curve(trials) if choice.covers(t.result))
    # A load that no setting copes with decides nothing, and capacity decides where it was measured.
    met = {key: group for key, group in covered.items() if any(t.result.copes for t in group)}
    loads = met or covered
    deciding = {key for key, group in loads.items() if group[0].load.is_capacity} or set(loads)
    shares = {trial: share for key in deciding for trial, share in _shares(loads[key]).items()}
    by_setting: dict[str, dict[str, Assessed]] = {}
    # A baseline may have several trials of a workload. The soundest, with the most boots, counts.
    ordered = (t for group in loads.values() for t in sorted(group, key=_weight_of_evidence))
    for trial in (trial for trial in ordered if choice.admits(trial.setting)):
        by_setting.setdefault(trial.setting.key, {})[trial.workload.key] = trial
    baselines = {trial.id: trial.result for trial in trials if trial.setting.is_baseline}
    # Bonferroni's correction: every candidate could win by chance, after each of its rounds.
    tests = USUAL_ROUNDS * max(1, len({t.setting.key for t in trials if not t.setting.is_baseline}))
    confidence = 1 - 2 * _FALSE_WINNERS / tests

    def contender(own: list[Assessed]) -> Contender:
        ranked = [trial for trial in own if trial.workload.key in deciding]
        if own[0].setting.is_baseline:
            reasons = [Reason(kind="failed", trial=t.id) for t in own if not t.result.is_trusted]
        else:
            reasons = reasons_for(own, ranked, baselines, confidence)
        if len(own) < len(loads):
            reasons.append(Reason(kind="unmeasured", trial=own[0].id))
        score = fmean([shares[trial] for trial in ranked if trial in shares] or [-100])
        return Contender(own, ranked, score, reasons)

    found = [contender(list(own.values())) for own in by_setting.values()]
    standings = [verdict for verdict in variants if verdict.workload in deciding]
    variant = variant_to_deploy(standings, {c.setting.variant for c in found if c.is_usable})
    found = [c for c in found if variant in (None, c.setting.variant)]
    return sorted(found, key=lambda c: (-c.loads_met, -c.score))


def _on_the_curve(trials: Sequence[Assessed]) -> list[Assessed]:
    """Without the points beyond a curve's end that only some settings have, as after a failure."""
    beyond = {key for trial in trials for boot in trial.boots for key in boot.outcome.unneeded}
    settings = {trial.setting.key for trial in trials}
    partial = {
        key
        for key, group in by_workload(trials).items()
        if key in beyond and {trial.setting.key for trial in group} != settings
    }
    return [trial for trial in trials if trial.workload.key not in partial]


def _shares(trials: Sequence[Assessed]) -> dict[Assessed, float]:
    speeds = scores(trials)
    fastest = max(speeds.values(), default=1)
    return {trial: log(speed / fastest) for trial, speed in speeds.items()}


def _weight_of_evidence(trial: Assessed) -> tuple[bool, int]:
    return trial.result.is_trusted, len(trial.boots)


def _preferred(fastest_first: Sequence[Contender]) -> Contender:
    near = (c for c in fastest_first if _is_near(c, fastest_first[0]))
    return min(near, key=lambda c: _cost(c.setting))


def _is_near(contender: Contender, leader: Contender) -> bool:
    is_close = leader.score - contender.score <= WORTH_LESS_MEMORY
    return is_close and contender.loads_met == leader.loads_met


def _cost(setting: Setting) -> tuple[bool, bool, int, bool]:
    """A draft takes memory from the KV cache, and a larger N wastes more under load."""
    return bool(setting.n), bool(setting.draft), setting.n or 0, setting.varies_n


def _ties_with(other: Contender, best: Contender) -> bool:
    comparisons = map(compare_settings, other.deciding, best.deciding)
    is_beaten = any(found is None or found.verdict == "better" for found in comparisons)
    return not is_beaten and other.loads_met == best.loads_met and not other.has(*LOSSES)


def _has_loose_count(result: Result) -> bool:
    """Whether the capacity's interval alone would buy many spare GPUs."""
    if not (result.max_rate and result.max_rate_ci and result.gpus_needed):
        return False
    spare = result.max_rate / result.max_rate_ci[0] - 1
    return result.gpus_needed > result.setting.gpus and spare > _SPARE_GPUS


def _needs_more_samples(contender: Contender) -> bool:
    """Another round samples new tokens, but grades the same prompts again."""
    checks = [check for r in contender.results if r.quality for check in r.quality.checks]
    open_checks = {check.name for check in checks if check.verdict != "same"}
    return contender.has("answers_unproven") and open_checks == {"sampling"}
