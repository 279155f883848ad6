"""Results by category and by length of prompt, from requests with exactly chosen times."""

from dataclasses import replace

import pytest

from specctl.analysis.expectations import compare_with_expected
from specctl.experiment.machine import Machine
from specctl.experiment.samples import Counters
from specctl.recipe.model import Expectation
from specctl.render.runs import ending_page, run_page
from tests.units.results import boot, run_of

# A category, its prompt tokens, its speed-up, and its answer's tokens and steps after the first.
CODE, CHAT = ("code", 100, 3.0, 400, 100), ("chat", 5000, 0.6, 100, 100)


def measured(kinds, chunks_per_step=1, drafted_share=1):
    labels, lengths, speedups, decoded, steps = map(list, zip(*kinds * 8, strict=True))
    tokens = [count + 1 for count in decoded]
    boots = [boot(None, prompts=len(labels)), boot(3, prompts=len(labels))]
    for side, speeds in zip(boots, ([1] * len(labels), speedups), strict=True):
        (timed,) = side.passes
        timed.tokens, timed.prompt_tokens = tokens, lengths
        timed.latency = [count / 100 / speed for count, speed in zip(tokens, speeds, strict=True)]
        timed.seconds = sum(timed.latency)
    timed.chunks = [round((count + 1) * chunks_per_step) for count in steps]
    accepted = sum(decoded) - sum(steps)
    drafts = round(drafted_share * sum(steps))
    timed.counters = Counters(drafts=drafts, drafted=3 * drafts, accepted=accepted)
    return run_of([replace(side, categories=labels) for side in boots]).run


def test_each_category_has_its_own_acceptance_and_speedup():
    baseline, drafted = measured([CODE, CHAT]).results
    chat, code = drafted.by_category

    assert baseline.by_category is None
    assert (chat.name, chat.requests, chat.mean_accepted_length) == ("chat", 8, 1)
    assert (code.name, code.requests, code.mean_accepted_length) == ("code", 8, 4)
    assert (chat.speedup, code.speedup) == pytest.approx((0.6, 3))
    assert chat.speedup_ci[1] < 1 < code.speedup_ci[0]


def test_steps_without_a_draft_are_not_called_an_acceptance_length():
    shown = run_page(measured([CODE, CHAT], drafted_share=0.5)).markdown()

    assert "| category | requests | tokens/step |" in shown
    assert "yields 2.49 tokens per step. Its acceptance length of 4.00 counts only" in shown
    assert "counts only" not in run_page(measured([CODE, CHAT])).markdown()


def test_the_length_at_which_a_gain_turns_into_a_loss_is_named():
    run = measured([CODE, ("code", 1000, 1.0, 100, 100), CHAT])
    drafted = run.results[1]

    assert [kind.name for kind in drafted.by_context] == ["1-256", "513-1024", "4097-8192"]
    assert drafted.loses_from_prompt_tokens == 4097
    assert "loses from 4,097 prompt tokens" in ending_page(run).markdown()
    assert "| code | 16 | 2.50 | 2.50 | " in run_page(run).markdown()


@pytest.mark.parametrize("speedups", [(3, 2), (0.5, 0.6), (0.5, 3), (3, 0.98)])
def test_no_length_is_named_unless_a_shown_loss_follows_a_shown_gain(speedups):
    kinds = [(None, length, s, 100, 50) for length, s in zip((100, 5000), speedups, strict=True)]
    drafted = measured(kinds).results[1]
    assert (len(drafted.by_context), drafted.by_category[0].name) == (2, "(none)")
    assert drafted.loses_from_prompt_tokens is None


def test_acceptance_by_kind_is_null_where_the_server_merged_steps():
    drafted = measured([CODE, CHAT], chunks_per_step=0.5).results[1]
    assert [kind.mean_accepted_length for kind in drafted.by_category] == [None, None]
    assert drafted.by_category[0].speedup == pytest.approx(0.6)


@pytest.mark.parametrize(("over", "verdict"), [(None, "differs"), ("requests", "agrees")])
def test_expect_says_which_acceptance_length_it_means(over, verdict):
    results = measured([("code", 100, 3.0, 40, 10), CHAT]).results
    assert results[1].mean_accepted_length == pytest.approx(140 / 110)
    assert results[1].mean_accepted_length_by_request == pytest.approx((4 + 1) / 2)
    machine = Machine.model_construct(gpus=[], cpu="cpu", cores=2)
    stated = {"concurrency": 1, "temperature": 0, "hardware": machine.hardware}
    expected = Expectation(mean_accepted_length=2.5, averaged_over=over, **stated)
    assert compare_with_expected([expected], results, machine)[0].verdict == verdict
