"""One fault costs one boot, and no N that could work is skipped."""

import pytest

from specctl.engine.failures import failure_in
from tests.support import by_n

pytestmark = pytest.mark.slow

NS = [1, 2, 3, 4]
NO_MODULE = "ModuleNotFoundError: No module named 'arctic_inference'"
NO_MEMORY = "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB"
BUDGET = "ValueError: VllmConfig does not have enough slots to schedule a token"
WRONG_N = "ValueError: this draft needs num_speculative_tokens to be 4"
PREFIX = "(Worker_TP0 pid=7) ERROR 01-01 00:00:00 [executor.py:9] "


def traceback(function, source, exception):
    lines = ["Traceback (most recent call last):", f'  File "x.py", line 1, in {function}']
    return "".join(f"{PREFIX}{line}\n" for line in (*lines, f"    {source}", exception))


def dying(log, *ns):
    return {f"n{n}": {"exit": 1, "log": log} for n in ns}


def booted(scripted):
    return [boot["n"] for boot in scripted.boots()]


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (NO_MODULE, "any N"),
        ("ValueError: Model architectures ['X'] are not supported for now.", "any N"),
        ("NotImplementedError: ZAYA1 does not support speculative decoding.", "any N"),
        ("vllm: error: unrecognized arguments: --x", "any N"),
        (
            "ValueError: No valid attention backend found for rocm with "
            "AttentionSelectorConfig(head_size=8, block_size=16). Reasons: head_size",
            "any N",
        ),
        (traceback("load_weights", "assert a.shape == b.shape", "AssertionError"), "any N"),
        (traceback("load_weights", "w[name]", "KeyError: 'fc'") + "KeyError: 'fc'", "any N"),
        (traceback("load_model", "torch.empty(size)", NO_MEMORY), "any N"),
        (traceback("profile_run", "torch.empty(size)", NO_MEMORY), "memory"),
        ("ValueError: No available memory for the cache blocks.", "memory"),
        ("ValueError: Free memory on device cuda:0 (9/192 GiB) on startup is less", "memory"),
        (BUDGET, "token budget"),
        (traceback("load_model", "assert num_spec == depth", "AssertionError"), "this N"),
        (
            "ValidationError: 1 validation error for SpeculativeConfig\n"
            "  Value error, num_speculative_tokens:5 must be divisible by n_predict=3",
            "this N",
        ),
        ("RuntimeError: a batch of 9 rows is not supported", "unknown"),
        ("RuntimeError: HIP error: invalid device function", "unknown"),
        (f"{NO_MODULE}\nRuntimeError: shape is invalid", "unknown"),
        ("loading\nSegmentation fault", "silent"),
    ],
)
def test_which_way_a_cause_points(log, kind):
    assert failure_in(log, "exited with status 1").kind == kind


@pytest.mark.parametrize("flags", [(), ("--parallel",)])
@pytest.mark.usefixtures("fixed_passes")
def test_a_fault_of_every_n_costs_one_boot_and_is_tried_again(cli, scripted, monkeypatch, flags):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    scripted.script(**dying(NO_MODULE, *NS))
    outcome = cli("apply", scripted(n=NS), "--json", *flags)

    results = by_n(outcome.json)
    assert (outcome.status, outcome.json["boots"], booted(scripted)) == (1, 2, [0, 1])
    assert [results[n]["status"] for n in NS] == ["failed"] * 4
    assert {results[n]["findings"][0]["message"] for n in NS[1:]} == {
        "It was not started, because ngram N=1 failed for a reason that does not depend on N: "
        f"{NO_MODULE}"
    }
    assert cli("logs").status == 0
    scripted.script()
    assert cli("apply", scripted(n=NS), *flags).status == 0
    assert sorted(booted(scripted)[2:]) == [0, *NS]


def test_tune_spends_one_boot_on_it_too(cli, scripted):
    scripted.script(**dying(NO_MODULE, *NS))

    assert cli("tune", scripted(n=NS), "--json").json["boots"] == 2


@pytest.mark.parametrize(
    ("script", "expected", "why"),
    [
        (dying(NO_MODULE, 0), [0], "the baseline failed"),
        (dying("", 0, *NS), [0, 1], "baseline and ngram N=1 failed in the same way"),
        (dying(BUDGET, 2, 3, 4), [0, 1, 2], "N=2 already exceeded the token budget"),
        (dying(NO_MEMORY, 2, 3, 4), [0, 1, 2, 3], "N=2 and ngram N=3 both ran out of memory"),
        (dying("RuntimeError: odd", *NS), [0, 1, 2], "N=1 and ngram N=2 failed in the same way"),
    ],
)
def test_what_is_skipped_says_why(cli, scripted, script, expected, why):
    scripted.script(**script)
    results = by_n(cli("apply", scripted(n=NS), "--json").json)

    assert booted(scripted) == expected
    assert (results[4]["status"], why in results[4]["findings"][0]["message"]) == ("failed", True)


@pytest.mark.parametrize(
    "script",
    [
        dying(WRONG_N, 1, 2, 3),
        dying("RuntimeError: odd", 2, 3),
        dying(NO_MODULE, 2),
        {"log": NO_MODULE, "n1": {"exit": 139}},  # The baseline logs it too, and lives.
    ],
)
def test_an_n_that_could_work_is_tried(cli, scripted, script):
    scripted.script(**script)

    assert by_n(cli("apply", scripted(n=NS), "--json").json)[4]["status"] == "ok"


def test_a_smaller_n_and_another_candidate_are_tried_and_a_later_round_is_not(cli, scripted):
    scripted.script(**dying(BUDGET, 5), **dying(NO_MODULE, 6))
    draft = {"method": "draft_model", "draft": "./draft", "n": [6, 7]}
    candidates = [draft, {"method": "ngram", "n": [5, 2]}]
    cli("apply", scripted(method=None, n=None, candidates=candidates, load={"rounds": 2}))

    assert sorted(booted(scripted)) == [0, 0, 2, 2, 5, 6]
