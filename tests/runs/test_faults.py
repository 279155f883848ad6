"""Each way that a server can go wrong, caused, and what specctl then says."""

from pathlib import Path

import pytest

from tests.support import by_n, codes

pytestmark = pytest.mark.slow

HEALTHY = "(APIServer pid=1) INFO 01-01 00:00:00 [x.py:1] "


def apply(cli, recipe, *flags):
    outcome = cli("apply", recipe, "--json", *flags)
    return outcome.status, by_n(outcome.json)


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (
            {"exit": 1, "log": "ValueError: KV cache is too small"},
            "boot-failed",
            "KV cache is too small",
        ),
        ({"boot_seconds": 600}, "boot-failed", "did not answer within"),
        ({"crash_at": 1}, "boot-failed", "invalid device function"),
        ({"crash_at": 4}, "engine-died", "invalid device function"),
        ({"crash_on": "/v1/completions"}, "engine-died", "invalid device function"),
        ({"stall_at": 4}, "engine-died", "sent nothing for"),
        ({"refuse_at": 4}, "requests-failed", "1 of 3 requests failed: HTTP 500: cannot serve"),
        ({"cut_at": 4}, "requests-failed", "ended early"),
        ({"empty": True}, "empty-responses", "4 of 4 answers had no tokens"),
        ({"foreign_requests": 1}, "foreign-traffic", "did not send"),
        ({"method": "eagle3"}, "method-differs", "vLLM runs eagle3"),
        ({"miscount": 3}, "token-count-mismatch", "In 4 answers"),
        ({"overcount": 5}, "impossible-acceptance", "accepted tokens of"),
        ({"reset_at": 9}, "counter-reset", "counters decreased"),
        ({"metrics_status": 503}, "counters-unreadable", "HTTP 503"),
        ({"logprob": float("nan")}, "nan-logprobs", "NaN"),
    ],
)
def test_a_failed_trial_says_why_and_stops_no_other(cli, scripted, fault, code, said):
    scripted.script(n2=fault)
    timeout = "--boot-timeout" if "boot_seconds" in fault else "--stall-timeout"
    status, results = apply(cli, scripted(), timeout, "6s")

    assert status == 1
    assert [result["status"] for result in results.values()] == ["ok", "failed", "ok"]
    assert any(f["code"] == code and said in f["message"] for f in results[2]["findings"])
    assert code in cli("show").out


def test_a_dead_boot_names_its_log_and_a_download_suggests_the_network(cli, scripted):
    scripted.script(exit=1, log="OSError: Temporary failure in name resolution")
    _, results = apply(cli, scripted(n=2))

    (found,) = results[2]["findings"]
    assert "network: true" in found["fix"]
    assert "name resolution" in Path(found["fix"].rpartition("log is ")[2]).read_text()
    assert results[2]["tokens_per_s"] is None


def test_the_workloads_left_get_a_new_server_after_a_crash(cli, scripted):
    scripted.script(n2={"crash_at": 13})
    run = cli("apply", scripted(n=2, load={"concurrency": [1, 2, 3], "drain": True}), "--json").json

    assert [r["status"] for r in run["results"] if r["n"]] == ["ok", "failed", "ok"]
    assert run["boots"] == 3


@pytest.mark.parametrize("fault", [{"exit": 1}, {"foreign_requests": 1}])
def test_there_is_no_speedup_against_a_failed_baseline(cli, scripted, fault):
    scripted.script(n0=fault)
    status, results = apply(cli, scripted(n=2))

    assert (status, results[2]["status"], results[2]["speedup"]) == (1, "ok", None)
    assert "no-baseline" in codes(results[2])


def test_a_prompt_that_is_too_long_costs_one_boot(cli, scripted):
    scripted.script(prompt_tokens=4090)
    status, results = apply(cli, scripted())

    assert (status, len(scripted.boots())) == (1, 1)
    assert all("has 4090 tokens" in result["findings"][0]["message"] for result in results.values())


@pytest.mark.parametrize(
    ("script", "load", "verdict"),
    [
        ({"n2": {"diverge_at": 5, "gap": 0.001}}, {}, "ties"),
        ({"n2": {"diverge_at": 5, "gap": 3}}, {}, "mismatch"),
        ({"n2": {"diverge_at": 5, "stuck": True}}, {"concurrency": 4}, "mismatch"),
        ({"n2": {"diverge_at": 900, "stuck": True}}, {"max_tokens": 1000}, "mismatch"),
        ({"n2": {"diverge_at": 5, "gap": 3}}, {"concurrency": 4}, "mismatch"),
        ({"n2": {"diverge_at": 5, "gap": 0.03}}, {"concurrency": 4}, "inconclusive"),
        ({"gap": 3, "n0": {"diverge_at": 5, "diverge_ways": 7}}, {}, "inconclusive"),
    ],
)
def test_a_divergence_is_scored_on_the_live_server(cli, scripted, script, load, verdict):
    scripted.script(**script)
    status, results = apply(cli, scripted(n=2, load=load))

    assert (results[2]["fidelity"], status) == (verdict, int(verdict == "mismatch"))
    (faulty,) = (keys for keys in script.values() if isinstance(keys, dict))
    said = "would not choose" if faulty.get("stuck") else "token 6, after 'w"
    assert results[2]["divergence"]["position"] == faulty["diverge_at"]
    assert said in results[2]["fidelity_detail"]


def test_collapsed_acceptance_is_flagged_for_a_draft_but_not_for_ngram(cli, scripted):
    scripted.script(accept=0)
    candidates = [
        {"method": "draft_model", "draft": "./draft", "n": 2},
        {"method": "ngram", "n": 3},
    ]
    status, results = apply(cli, scripted(method=None, n=None, candidates=candidates))

    assert (status, results[2]["mean_accepted_length"]) == (0, 1)
    assert ["acceptance-collapse" in codes(results[n]) for n in (2, 3)] == [True, False]


def test_runner_and_backend_are_read_back_and_compared(cli, scripted):
    scripted.script(
        n0={"log": f"{HEALTHY}Using ROCM_ATTN backend out of potential backends: ['ROCM_ATTN']."},
        n2={"log": f"{HEALTHY}Using V2 Model Runner\nUsing TRITON_ATTN backend (selected via x)."},
    )
    _, results = apply(cli, scripted(n=2))

    assert {f["message"] for f in results[2]["findings"] if f["code"] == "baseline-differs"} == {
        "Its model runner is V2, and its baseline's is V1.",
        "Its attention backend is TRITON_ATTN, and its baseline's is ROCM_ATTN.",
    }


def test_invented_acceptance_stays_labelled_and_is_never_recommended(cli, scripted):
    speculative = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2}
    run = cli(
        "apply", scripted(n=2, speculative=speculative, waive="unfaithful-sampler"), "--json"
    ).json

    assert [f["severity"] for f in by_n(run)[2]["findings"] if "unfaith" in f["code"]] == [
        "warning"
    ]
    assert run["recommendations"][0]["method"] == "none"
    for shown in (cli("show").out, cli("show", "--csv").out, cli("diff", "latest", "latest").out):
        assert "unfaithful-sampler" in shown
