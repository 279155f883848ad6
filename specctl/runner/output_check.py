"""Holding a trial's answers against its baseline's, and in a reproduction the original's."""

from array import array

from specctl.experiment.samples import Answer, Comparison
from specctl.experiment.workload import Workload
from specctl.measure.client import Client
from specctl.measure.divergence import Comparer, top_logprobs
from specctl.plan.boots import Boot
from specctl.record.folder import Measurement
from specctl.runner.references import References


class OutputCheck:
    """Answers repeat only at temperature 0, so above it only their log-probabilities are probed."""

    def __init__(
        self, boot: Boot, workload: Workload, references: References, original: Measurement | None
    ) -> None:
        self._boot, self._workload, self._references = boot, workload, references
        self._original_ids = original.first_token_ids() if original else []
        self._baseline: Comparer | None = None
        self._original: Comparer | None = None
        self._one_text = array("i")

    def add(self, number: int, answers: list[Answer]) -> None:
        boot, workload = self._boot, self._workload
        self._one_text = answers[0].prompt_ids + answers[0].token_ids[:-1]
        if workload.temperature:
            return
        is_reference = number == 1 and boot.setting.is_baseline
        if is_reference:
            self._references.offer(boot, workload, answers)
        if number == 1:
            reference = self._references.take(boot, workload)
            self._baseline = Comparer(reference) if reference else None
            if self._original_ids:
                self._original = Comparer(self._original_ids)
                self._original.add(answers)
        if self._baseline and not is_reference:
            self._baseline.add(answers)

    def score(self, client: Client, private: bool) -> list[Comparison | None]:
        """Raises NotANumber, also where both servers agree on the same nonsense."""
        if self._one_text:
            top_logprobs(client, self._one_text)
        comparers = (self._baseline, self._original)
        return [one.score(client, private) if one else None for one in comparers]
