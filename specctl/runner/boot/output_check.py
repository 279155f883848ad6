"""Holding a trial's answers against its baseline's, and in a reproduction the original's."""

from array import array
from collections.abc import Sequence
from dataclasses import replace

from specctl.common.files import hash_data
from specctl.experiment.evidence import SamplingTest
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, TokenComparison
from specctl.experiment.workload import Workload
from specctl.measure.client import Client
from specctl.measure.divergence import Comparer, top_logprobs
from specctl.measure.sampling import ANSWER_TOKENS, PROMPT_TOKENS, Context, sampling_test
from specctl.measure.untimed import as_stored
from specctl.methods.schedules import tier_at
from specctl.planning.boots import Boot
from specctl.record.folder import Measurement
from specctl.runner.boot.references import References

_GREEDY_BELOW = 1e-5  # as in vLLM
_MOST_CONTEXTS = 256
_LEAST_AT_ONCE, _MOST_AT_ONCE = 16, 32
_SECONDS = 180  # for the sampling test, where the workload sets no limit


class OutputCheck:
    """Greedy answers are compared token for token. The others' prompts go to the sampling test."""

    def __init__(
        self,
        boot: Boot,
        workload: Workload,
        prompts: Sequence[Request],
        references: References,
        original: Measurement | None,
    ) -> None:
        self._boot, self._workload, self._references = boot, workload, references
        self._prompts = prompts
        self._greedy = {
            index: replace(request, sampling=values)
            for index, request in enumerate(prompts)
            if (values := workload.sampling_of(request))["temperature"] < _GREEDY_BELOW
        }
        self._original_ids = original.first_token_ids() if original else []
        self._is_original_untimed = bool(original and original.outcome.greedy_hashes)
        self._baseline: Comparer | None = None
        self._original: Comparer | None = None
        self._one_text = array("i")
        self._sampled: list[Context] = []

    @property
    def has_greedy(self) -> bool:
        return bool(self._greedy)

    def add(self, number: int, answers: list[Answer]) -> None:
        boot, workload = self._boot, self._workload
        self._one_text = answers[0].prompt_ids + answers[0].token_ids[:-1]
        if number == 1:
            sampled = [pair for pair in enumerate(answers) if pair[0] not in self._greedy]
            self._sampled = [self._context(*pair) for pair in sampled[:_MOST_CONTEXTS]]
        if not self._greedy:
            return
        is_reference = number == 1 and boot.setting.is_baseline
        if is_reference:
            self._references.offer(boot, workload, answers)
        if number == 1:
            reference = self._references.take(boot, workload)
            self._baseline = Comparer(reference, self._greedy) if reference else None
            if self._original_ids:
                self._original = Comparer(self._original_ids, self._greedy)
        if self._original:
            self._original.add([*map(as_stored, answers)] if self._is_original_untimed else answers)
        if self._baseline and not is_reference:
            self._baseline.add(answers)

    def score(self, client: Client, private: bool) -> list[TokenComparison | None]:
        """Raises NotANumber, also where both servers agree on the same nonsense."""
        if self._one_text:
            top_logprobs(client, self._one_text)
        comparers = (self._baseline, self._original)
        return [one.score(client, private) if one else None for one in comparers]

    def test_sampling(self, client: Client) -> SamplingTest | None:
        if not self._sampled:
            return None
        boot, workload = self._boot, self._workload
        # Z takes every answer to be independent, so no two boots share their seeds.
        seed = int(hash_data([workload.seed, boot.setting.key, boot.round])[:7], 16)
        at_once = min(max(workload.survey or workload.at_once, _LEAST_AT_ONCE), _MOST_AT_ONCE)
        at_once = min(at_once, client.most_at_once or at_once)
        if tier := tier_at(boot.setting.speculative, workload.at_once):
            at_once = int(min(at_once, tier[1]))  # A larger batch may draft nothing.
        contexts = [context for context in self._sampled if context.token_ids]
        return sampling_test(client, contexts, seed, at_once, workload.max_seconds or _SECONDS)

    def _context(self, index: int, answer: Answer) -> Context:
        values = self._workload.sampling_of(self._prompts[index])
        ids = answer.prompt_ids[-PROMPT_TOKENS:].tolist()
        return Context(
            index,
            ids,
            values["temperature"],
            values["max_tokens"] or ANSWER_TOKENS + 1,
            self._workload.ignore_eos,
        )
