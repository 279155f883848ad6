"""`observe`, on a stand-in whose counters grow by a set amount at each reading."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from specctl.analysis.observation import observation_of
from specctl.experiment.samples import Counters, Reading
from specctl.measure.live import metrics_url
from tests.support import codes, free_port

PLAIN = {"generation_tokens_total": 1000, "request_success_total": 10}


def drafting(*accepted):
    """400 drafts, of which so many were accepted at each position."""
    totals = {"drafts": 400, "draft_tokens": 400 * len(accepted), "accepted_tokens": sum(accepted)}
    by_place = 'spec_decode_num_accepted_tokens_per_pos_total{{position="{}"}}'
    return {
        **PLAIN,
        **{f"spec_decode_num_{name}_total": count for name, count in totals.items()},
        **{by_place.format(place): count for place, count in enumerate(accepted)},
    }


@pytest.fixture
def live(monkeypatch):
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    state = SimpleNamespace(growth=drafting(300, 200), key=None, status=200, paths=[])

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            state.paths.append(self.path)
            is_refused = state.key and self.headers["Authorization"] != f"Bearer {state.key}"
            self.send_response(401 if is_refused else state.status)
            self.end_headers()
            counts = {name: step * len(state.paths) for name, step in state.growth.items()}
            counts |= {"num_requests_running": 8, "num_requests_waiting": 3}
            self.wfile.write("".join(f"vllm:{k} {v}\n" for k, v in counts.items()).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}"
        yield state
        server.shutdown()


def observe(cli, live, *flags):
    return cli("observe", live.url, "--seconds", 0.05, *flags)


def test_the_figures_are_the_counters_growth(cli, live):
    seen = observe(cli, live, "--json").json

    assert live.paths == ["/metrics"] * 2
    assert seen["tokens_per_s"] * seen["seconds"] == pytest.approx(1000)
    assert seen["tokens_per_s"] / seen["requests_per_s"] == pytest.approx(100)
    assert (seen["mean_accepted_length"], seen["acceptance_rate"]) == (2.25, 0.625)
    assert (seen["per_position"], seen["running"], seen["waiting"]) == ([0.75, 0.5], 8, 3)
    assert seen["findings"] == []
    assert "75 50" in observe(cli, live).out


@pytest.mark.parametrize(
    ("growth", "code", "absent"),
    [
        (dict.fromkeys(drafting(1), 0), "server-idle", "mean_accepted_length"),
        (PLAIN, "no-speculation", "per_position"),
        ({"generation_tokens_total": 5}, "counter-missing", "requests_per_s"),
    ],
)
def test_what_was_not_counted_is_null_and_named(cli, live, growth, code, absent):
    live.growth = growth
    outcome = observe(cli, live, "--json")

    assert (outcome.status, outcome.json[absent], code in codes(outcome.json)) == (0, None, True)


def test_a_key_is_asked_for_and_never_shown(cli, live, monkeypatch):
    live.key = "sesame-1234"
    assert "needs a key (HTTP 401).\n    Export it as VLLM_API_KEY" in observe(cli, live).err
    monkeypatch.setenv("VLLM_API_KEY", "barley-1234")
    refused = observe(cli, live)
    assert (refused.status, "refuses" in refused.err, "barley" in refused.err) == (3, True, False)
    monkeypatch.setenv("VLLM_API_KEY", live.key)
    assert observe(cli, live).status == 0


def test_what_is_no_vllm_server_says_so(cli, live):
    live.growth = {}
    assert "none of vLLM's counters" in observe(cli, live).err
    live.status = 404
    assert "answers HTTP 404" in observe(cli, live).err
    away = cli("observe", f"me:hunter22@127.0.0.1:{free_port()}")
    assert (away.status, "does not answer" in away.err, "hunter" in away.err) == (3, True, False)
    assert cli("observe", "ftp://127.0.0.1").status == 2


@pytest.mark.parametrize("given", ["a:1", "http://a:1/", "a:1/v1", "a:1/v1/models", "a:1/metrics"])
def test_any_address_of_the_server_will_do(given):
    assert metrics_url(given) == "http://a:1/metrics"


@pytest.mark.parametrize(
    ("tokens", "starts", "speed", "severity"),
    [
        ([900, 1000, 10, 30], "aaaa", 20, "warning"),
        ([1, 2, 500, 520], "aabb", 20, "warning"),
        ([900, 1000, 1100, 10], "aaaa", None, "warning"),
        ([900, 10, 1000, 30, 40], "aaaaa", None, "error"),
    ],
)
def test_no_figure_spans_a_restart(tokens, starts, speed, severity):
    counters = [Counters(generated=count, requests=count) for count in tokens]
    seen = observation_of([*map(Reading, range(len(tokens)), counters, starts)])

    assert seen.tokens_per_s == speed
    assert (seen.findings[0].code, seen.findings[0].severity) == ("counter-reset", severity)


def test_acceptance_is_held_against_the_run_s_setting_with_the_same_n(cli, live, scripted):
    cli("apply", scripted())  # Its accepted length at N=2 is 2.4.

    def verdict(growth):
        live.growth = growth
        outcome = observe(cli, live, "--against", "latest", "--json")
        return outcome.status, outcome.json["against"]["verdict"]

    assert verdict(drafting(300, 250)) == (0, "same")
    assert verdict(drafting(400, 390)) == (0, "higher")
    assert verdict(drafting(200, 100)) == verdict(PLAIN) == (1, "lower")
    assert verdict(dict.fromkeys(drafting(1, 1), 0)) == (0, "inconclusive")
    live.growth = drafting(3, 2, 1)
    assert "the server has N=3" in observe(cli, live, "--against", "latest").err
