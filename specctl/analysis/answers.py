"""Checks on answers: each takes a trial's measurements and its baseline's, and yields findings."""

from collections.abc import Iterator, Sequence

from specctl.analysis.fidelity import judge
from specctl.common.findings import Finding, error, warning
from specctl.record.folder import Measurement

Rounds = Sequence[Measurement]


def same_output(measured: Rounds, baselines: Rounds) -> Iterator[Finding]:
    verdict, detail, _ = judge(measured, baselines)
    if verdict == "mismatch":
        fix = "Do not deploy this. Try another attention backend or vLLM version."
        yield error("output-mismatch", detail, fix)
    elif verdict == "inconclusive":
        fix = "Measure at concurrency 1, or with VLLM_BATCH_INVARIANT=1, for a sharper check."
        yield warning("output-inconclusive", detail, fix)


def not_empty(measured: Rounds, baselines: Rounds) -> Iterator[Finding]:
    lengths = measured[0].passes[0].tokens
    if (empty := lengths.count(1)) and measured[0].outcome.workload.max_tokens > 1:
        message = f"{empty} of {len(lengths)} answers ended at their first token"
        yield warning("empty-responses", message, "Check the prompts and the chat template.")


CHECKS = (same_output, not_empty)


def check_answers(measured: Rounds, baselines: Rounds) -> list[Finding]:
    return [found for check in CHECKS for found in check(measured, baselines)]
