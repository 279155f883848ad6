"""One workload on one live server: warm-up, timed passes, then the untimed checks."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from specctl.common.errors import InputError
from specctl.common.findings import Finding, error, warning
from specctl.common.secrets import redact
from specctl.datasets.stored import stored_prompts
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Comparison, Pass, TokenIds
from specctl.experiment.workload import Workload
from specctl.measure import passes
from specctl.measure.client import Client, RequestFailed
from specctl.measure.divergence import Comparer
from specctl.plan.boots import Boot
from specctl.plan.command import PROFILES
from specctl.record.folder import RunFolder, save_pass
from specctl.record.model import Outcome
from specctl.runner.kit import Invocation
from specctl.runner.references import References


def prompts_for(folder: Path, workload: Workload) -> list[Request]:
    prompts = stored_prompts(folder, str(workload.prompts_sha256))
    if prompts is None:
        raise InputError(f"the prompts in {folder} are gone or changed", "Apply it again.")
    return prompts


@dataclass
class Trial:
    invocation: Invocation
    boot: Boot
    workload: Workload
    client: Client
    folder: Path
    server_folder: Path
    before_pass: Callable[[int], None]

    def run(self) -> Outcome:
        kit, workload, client = self.invocation.kit, self.workload, self.client
        outcome = Outcome(workload=workload, ok=False)
        prompts = prompts_for(self.invocation.prompts, workload)
        passes.warm_up(client, workload, prompts)
        output = _OutputCheck(self)
        for number in range(1, workload.repeats + 1):
            self.before_pass(number)
            timed, answers = passes.timed_pass(client, workload, prompts, number)
            timed.errors = [self._shareable(text) for text in timed.errors]
            save_pass(self.folder, number, timed, None if kit.private else answers)
            if problem := _pass_problem(timed):
                outcome.findings.append(problem)
                return outcome
            output.add(number, answers)
            del answers  # or they would stay in memory throughout the next pass
        outcome.against_baseline, outcome.against_original = output.score()
        if kit.profile and self.boot.round == 1:
            self._profile(outcome, prompts)
        outcome.ok = True
        return outcome

    def _shareable(self, error_text: str) -> str:
        # A server's complaint can quote the prompt.
        return error_text.partition(":")[0] if self.invocation.kit.private else redact(error_text)

    def _profile(self, outcome: Outcome, prompts: list[Request]) -> None:
        problem = "the profiler wrote no trace"
        try:
            passes.profiled_pass(self.client, self.workload, prompts)
        except RequestFailed as failure:
            problem = f"the profiler failed: {failure}"
        for trace in sorted((self.server_folder / PROFILES).glob("*")):
            kept = self.folder / PROFILES / trace.name
            kept.parent.mkdir(exist_ok=True)
            shutil.copyfile(trace, kept)
            trace.unlink()
            outcome.traces.append(str(kept.relative_to(self.invocation.run)))
        if not outcome.traces:
            outcome.findings.append(warning("no-trace", problem, "See the server's log."))


class _OutputCheck:
    """At temperature 0, holds each pass against the baseline's first, and the original's."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._baseline: Comparer | None = None
        self._original: Comparer | None = None

    def add(self, number: int, answers: list[Answer]) -> None:
        trial = self._trial
        if trial.workload.temperature:
            return
        is_reference = number == 1 and trial.boot.setting.is_baseline
        if is_reference:
            References(trial.invocation.scratch).offer(trial.boot, trial.workload, answers)
        if number == 1:
            reference = References(trial.invocation.scratch).take(trial.boot, trial.workload)
            self._baseline = Comparer(reference) if reference else None
            if original := self._original_answers():
                self._original = Comparer(original)
                self._original.add(answers)
        if self._baseline and not is_reference:
            self._baseline.add(answers)

    def score(self) -> list[Comparison | None]:
        client, private = self._trial.client, self._trial.invocation.kit.private
        return [
            one.score(client, private) if one else None for one in (self._baseline, self._original)
        ]

    def _original_answers(self) -> TokenIds | None:
        trial = self._trial
        wanted = (trial.boot.setting.key, trial.workload.key, 1)
        originals = (
            RunFolder(trial.invocation.original).measurements() if trial.invocation.original else []
        )
        same = [one for one in originals if one.unit == wanted and one.outcome.ok]
        return same[-1].first_token_ids() if same else None


def _pass_problem(timed: Pass) -> Finding | None:
    if timed.errors:
        message = f"{len(timed.errors)} of {len(timed.tokens)} requests failed: {timed.errors[0]}"
        return error("requests-failed", message, "See the server's log.")
    if empty := timed.tokens.count(0):
        message = f"{empty} of {len(timed.tokens)} answers held no tokens"
        return error("empty-responses", message, "Check the prompts and the chat template.")
    return None
