"""The untimed checks on one trial's answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from specctl.analysis.quality.graders import Grading
from specctl.common.findings import error
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload
from specctl.loads.runaways import Runaways
from specctl.measure import passes, untimed
from specctl.measure.client import Client
from specctl.measure.divergence import NotANumber
from specctl.planning.boots import Boot
from specctl.planning.workloads import SURVEY_SLOTS
from specctl.record.folder import GREEDY_PASS, Measurement, save_answers
from specctl.record.model import Outcome
from specctl.runner.boot.kit import Conduct
from specctl.runner.boot.output_check import OutputCheck
from specctl.runner.boot.references import References

_BATCH_REQUESTS_PER_SLOT, _BATCH_TOKENS = 2, 256
_NOT_A_NUMBER = error(
    "nan-logprobs",
    "Its log-probabilities are NaN.",
    "Its answers are invalid. Try another dtype, attention backend or vLLM version.",
)


@dataclass
class TrialChecks:
    conduct: Conduct
    boot: Boot
    workload: Workload
    prompts: list[Request]
    client: Client
    folder: Path
    references: References
    original: Measurement | None

    def __post_init__(self) -> None:
        self._output = OutputCheck(
            self.boot, self.workload, self.prompts, self.references, self.original
        )
        self._grading = Grading(self.workload, self.prompts)

    def add(self, number: int, answers: list[Answer]) -> None:
        self._output.add(number, answers)
        self._grading.add(answers)

    def score(self, outcome: Outcome, served: Sequence[Pass]) -> None:
        """`served` are the baseline's passes, or the trial's own if it has no baseline."""
        output, private = self._output, self.conduct.private
        try:
            greedy = output if output.has_greedy else self._greedy_check(outcome, served)
            outcome.against_baseline, outcome.against_original = greedy.score(self.client, private)
        except NotANumber:
            outcome.findings.append(_NOT_A_NUMBER)
        else:
            outcome.sampling = test = output.test_sampling(self.client)
            if test and test.problem:
                test.problem = self.conduct.shareable(test.problem)
        outcome.grades = self._grading.grades
        outcome.findings += self._grading.findings(private)

    def compare_in_a_large_batch(self, outcome: Outcome) -> None:
        """It runs other graphs and kernels than a survey does."""
        is_compared = self._output.has_greedy and not self.workload.survey
        if is_compared or (self.workload.concurrency or 0) <= SURVEY_SLOTS:
            return
        count = _BATCH_REQUESTS_PER_SLOT * self.workload.at_once
        # With another seed, its reference answers are kept apart from the trial's own.
        batch = self.workload.model_copy(update={"survey": None, "seed": self.workload.seed + 1})
        workload, prompts, answers = untimed.greedy_answers(
            self.client, batch, self.prompts, _BATCH_TOKENS, count
        )
        check = OutputCheck(self.boot, workload, prompts, self.references, None)
        check.add(1, answers)
        try:
            found, _ = check.score(self.client, self.conduct.private)
        except NotANumber:
            outcome.findings.append(_NOT_A_NUMBER)
            return
        earlier = outcome.against_baseline
        outcome.against_baseline = earlier + found if earlier and found else earlier or found

    def _greedy_check(self, outcome: Outcome, served: Sequence[Pass]) -> OutputCheck:
        """Sampled answers cannot be compared token for token, so a few greedy ones are added.

        They may run as long as the longest that was served, since some faults need a long context.
        """
        longest = max(Runaways.after(served[:1]).longest, untimed.GREEDY_TOKENS)
        workload, prompts, answers = untimed.greedy_answers(
            self.client, self.workload, self.prompts, longest
        )
        kept = list(map(untimed.as_stored, answers))
        outcome.greedy_hashes = ["" if a.error else passes.answer_hash(a) for a in kept]
        if not self.conduct.private:
            save_answers(self.folder, GREEDY_PASS, [replace(one, error=None) for one in kept])
        original = self.original if self.original and self.original.outcome.greedy_hashes else None
        check = OutputCheck(self.boot, workload, prompts, self.references, original)
        check.add(1, answers)
        return check
