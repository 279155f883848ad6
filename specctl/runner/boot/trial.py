"""One workload on one live server: warm-up, timed passes, then the untimed checks."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Protocol

from specctl.analysis.guards import can_collapse, collapse, has_collapsed
from specctl.analysis.pass_guards import disturbances
from specctl.common.errors import InputError
from specctl.common.files import link_or_copy
from specctl.common.findings import Finding, error, note, warning
from specctl.common.progress import log
from specctl.datasets.stored import stored_prompts
from specctl.experiment.machine import Readback
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload
from specctl.loads import load_of
from specctl.loads.base import Context, Rule
from specctl.loads.runaways import Runaways
from specctl.measure import passes, untimed
from specctl.measure.client import Client, RequestFailed
from specctl.measure.passes import Abandoned, Hopeless
from specctl.methods.flags import parallel_size
from specctl.methods.schedules import tier_at
from specctl.planning.boots import Boot
from specctl.planning.command import PROFILES
from specctl.record.folder import Measurement, RunFolder, save_pass
from specctl.record.model import Outcome
from specctl.runner.boot.curves import Curves
from specctl.runner.boot.histories import with_history
from specctl.runner.boot.kit import Session
from specctl.runner.boot.references import References
from specctl.runner.boot.trial_checks import TrialChecks

_TRIES = 3


def prompts_for(folder: Path, workload: Workload) -> list[Request]:
    prompts = stored_prompts(folder, str(workload.prompts_sha256))
    if prompts is None:
        raise InputError(
            f"The prompts in {folder} are missing or have changed.", "Apply the recipe again."
        )
    return prompts[: workload.prompts]


class Watch(Protocol):
    """Looks for what disturbs one pass."""

    compiled: list[str]  # kernels that the server has built since it began

    def look(self) -> None: ...

    def annotate(self, timed: Pass) -> None: ...


@dataclass
class Shared:
    """What the trials on one server hand on to each other."""

    curves: Curves
    # By `answers_key` and N: the survey, the folder that holds it, and what its checks found.
    surveys: dict[tuple[str, int | None], tuple[Pass, Path, Outcome]] = field(default_factory=dict)


@dataclass
class Trial:
    invocation: Session
    boot: Boot
    workload: Workload
    client: Client
    folder: Path
    server_folder: Path
    before_pass: Callable[[int], Watch]
    shared: Shared
    readback: Readback
    after_pass: Callable[[Pass], Finding | None] = lambda timed: None  # A finding ends the trial.
    _began: float = field(default_factory=time.monotonic)

    def run(self) -> Outcome:
        began, workload, original = time.monotonic(), self.workload, self._original()
        kit = self.invocation.kit
        self._outcome = outcome = Outcome(workload=workload, ok=False)
        prompts = prompts_for(self.invocation.prompts, workload)
        try:
            self._prompts = with_history(self.invocation, self.boot, workload, prompts, self.client)
        except RequestFailed as failure:
            message = f"The earlier turns were not answered: {kit.shareable(str(failure))}"
            outcome.findings.append(error("requests-failed", message, "See the baseline's log."))
            return outcome
        self._references = references = References(self.invocation.scratch)
        self._checks = checks = TrialChecks(
            kit, self.boot, workload, self._prompts, self.client, self.folder, references, original
        )
        self._baseline = cache(self._baseline_passes)
        self._rule = rule = self._stopping_rule(original)
        opens_with_survey = rule.next_pass(self._prompts).is_survey
        survey_key = workload.answers_key, self._tier[0]
        earlier = self.shared.surveys.get(survey_key) if opens_with_survey else None
        if earlier:
            survey, folder, checked = earlier
            rule.passes.append(survey)
            for file in folder.glob("pass-[01].*"):
                link_or_copy(file, self.folder / file.name)
            self._outcome = outcome = checked.model_copy(update={"workload": workload}, deep=True)
        if rule.wants_pass():
            untimed.warm_up(self.client, self._as_timed, self._prompts)
        self._began = time.monotonic()
        while rule.wants_pass():
            if problem := self._add_pass():
                return self._failed(problem)
        is_disturbed = self._announce_disturbances()
        if self.boot.setting.is_baseline:
            self.shared.curves.note(workload, rule.passes, is_disturbed)
            references.offer_passes(self.boot, workload, rule.passes)
        if not (earlier or self.boot.scan):  # A scan's choice is checked on its ordinary boot.
            checks.score(outcome, self._baseline() or self.passes)
        if opens_with_survey and not earlier:
            kept = rule.passes[0], self.folder, outcome.model_copy(deep=True)
            self.shared.surveys[survey_key] = kept
        if not self.boot.scan:
            checks.compare_in_a_large_batch(outcome)
        if kit.profile and self.boot.round == 1:
            self._profile()
        if workload.curve:
            self._baseline()  # Once it has handed on its passes, it has decided.
            outcome.unneeded = [one.key for one in self.shared.curves.beyond(workload)]
        outcome.passes = len(rule.passes)
        outcome.ok, outcome.seconds = True, time.monotonic() - began
        return outcome

    @property
    def passes(self) -> Sequence[Pass]:
        return self._rule.passes

    def time_again(self) -> Outcome:
        """One more pass than its load asked for, after `run` has succeeded."""
        began, outcome = time.monotonic(), self._outcome
        if problem := self._add_pass():
            return self._failed(problem)
        outcome.passes = len(self.passes)
        outcome.seconds = (outcome.seconds or 0) + time.monotonic() - began
        return outcome

    def _announce_disturbances(self) -> bool:
        """At once, so that the user need not wait for the end. Returns whether there were any."""
        run = RunFolder(self.invocation.run)
        found = [one for one in disturbances(self._rule.passes) if one.code not in run.lock().waive]
        for one in found:
            log.warning("  %s: %s: %s", self.boot.label, self.workload.label, one.message)
        return bool(found)

    def _failed(self, problem: Finding) -> Outcome:
        findings = [problem, *self._outcome.findings]
        return Outcome(workload=self.workload, ok=False, findings=findings)

    def _baseline_passes(self) -> list[Pass]:
        is_baseline = self.boot.setting.is_baseline
        return [] if is_baseline else self._references.take_passes(self.boot, self.workload)

    @property
    def _as_timed(self) -> Workload:
        """Seeds pair its answers with the baseline's, but a deployment's requests have none."""
        drops_seeds = self.workload.seeded is None and self.readback.is_slowed_by_seeds
        return self.workload.model_copy(update={"seeded": False}) if drops_seeds else self.workload

    @property
    def _tier(self) -> tuple[int | None, float | None]:
        """What tells this load's drafts from another's, and the largest batch that has the same."""
        speculative, batch = self.boot.setting.speculative, self.workload.concurrency
        if batch and self.boot.setting.is_adaptive:
            return batch, batch
        return (batch and tier_at(speculative, batch)) or (None, None)

    def _stopping_rule(self, original: Measurement | None) -> Rule:
        earlier, room = original.passes if original else (), self.readback.kv_cache_tokens
        if self.workload.survey or not self.workload.max_tokens:
            self._baseline()  # If it runs in parallel, it is awaited before the clock starts.
        context = Context(
            self._prompts,
            self._seconds,
            self._baseline,
            earlier,
            drafts_alike_up_to=self._tier[1],
            kv_cache_tokens=room and room * parallel_size(self.boot.setting.serve, "data"),
            round=self.boot.round,
            is_scan=bool(self.boot.scan),
        )
        return load_of(self._as_timed).rule(context)

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _add_pass(self) -> Finding | None:
        """Returns what ends the trial early."""
        rule, number = self._rule, len(self.passes) + 1
        try:
            timed, answers = self._undisturbed_pass(number, rule)
        except Abandoned as abandoned:
            return collapse(abandoned.counters, "error")
        is_checked = number == 1 or not rule.passes[0].is_survey
        if number == 1 and not answers and self.client.is_healthy():
            answers = untimed.first_answers(self.client, self.workload, self._prompts)
        timed.errors = [self.invocation.kit.shareable(text) for text in timed.errors]
        is_kept = is_checked and not self.invocation.kit.private
        objection = self.after_pass(timed)
        save_pass(self.folder, number, timed, answers if is_kept else None)
        if problem := self._pass_problem(timed) or objection:
            return problem
        rule.passes.append(timed)
        if is_checked and answers and not self.boot.scan:
            self._checks.add(number, answers)
        return None

    def _undisturbed_pass(
        self, number: int, rule: Rule, tries: int = _TRIES
    ) -> tuple[Pass, list[Answer]]:
        """A pass in which vLLM compiled a kernel is begun again, now that the kernel is there."""
        began, watch = time.monotonic(), self.before_pass(number)
        plan = rule.next_pass(self._prompts)
        baseline = [] if self.workload.max_tokens else self._baseline()
        runaways = Runaways.after([*baseline[:1], *rule.passes[:1]])

        def is_spoiled() -> bool:
            return bool(watch.compiled) and tries > 1 and not plan.is_survey

        def wanted(sent: int, answers: Sequence[Answer]) -> bool:
            return not is_spoiled() and rule.wants_request(sent, answers)

        hopeless = self._hopeless(number, plan.workload.at_once)
        timed, answers = passes.timed_pass(self.client, plan, number, wanted, hopeless, runaways)
        watch.look()
        if is_spoiled() and not timed.errors:
            message = f"vLLM compiled {', '.join(watch.compiled)} in a pass, so that was repeated."
            self._outcome.findings.append(note("kernel-compiled", message))
            self._began += time.monotonic() - began
            return self._undisturbed_pass(number, rule, tries - 1)
        watch.annotate(timed)
        return timed, answers

    def _hopeless(self, number: int, concurrency: int) -> Hopeless | None:
        is_watched = number == 1 and self.invocation.kit.stops_collapse
        if not (is_watched and can_collapse(self.boot.setting, self.workload)):
            return None
        return partial(has_collapsed, concurrency=concurrency)

    def _original(self) -> Measurement | None:
        wanted, folder = (self.boot.setting.key, self.workload.key, 1), self.invocation.original
        originals = RunFolder(folder).measurements() if folder else []
        return next(
            (one for one in reversed(originals) if one.unit == wanted and one.outcome.ok), None
        )

    def _profile(self) -> None:
        outcome, problem = self._outcome, "The profiler wrote no trace."
        try:
            untimed.profiled_pass(self.client, self._as_timed, self._prompts)
        except RequestFailed as failure:
            problem = f"The profiler failed: {self.invocation.kit.shareable(str(failure))}"
        for trace in sorted((self.server_folder / PROFILES).glob("*")):
            kept = self.folder / PROFILES / trace.name
            kept.parent.mkdir(exist_ok=True)
            shutil.copyfile(trace, kept)
            trace.unlink()
            outcome.traces.append(str(kept.relative_to(self.invocation.run)))
        if not outcome.traces:
            outcome.findings.append(warning("no-trace", problem, "See the server's log."))

    def _pass_problem(self, timed: Pass) -> Finding | None:
        """At a rate, failed requests are only misses, as long as the server lives and answers."""
        is_borne = timed.arrivals and any(timed.tokens) and self.client.is_healthy()
        if timed.errors and not is_borne:
            sent = len(timed.tokens) + timed.unmeasured_requests
            message = f"{len(timed.errors)} of {sent} requests failed: {timed.errors[0]}"
            return error("requests-failed", message, "See the server's log.")
        if timed.arrivals and timed.unanswered == len(timed.tokens) and not timed.is_overloaded:
            message = f"None of the {len(timed.tokens)} requests was answered in time."
            return error("requests-failed", message, "See the server's log.")
        if (empty := timed.tokens.count(0) - timed.unanswered) > 0:
            message = f"{empty} of {len(timed.tokens)} answers had no tokens."
            return error("empty-responses", message, "Check the prompts and the chat template.")
        return None
