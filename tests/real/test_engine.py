"""specctl against vLLM's own tools, and killing it while real vLLM runs."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.servers import bench_env, our_pass, supervised_vllm, unix_bridge, workload
from specctl.analysis.quality.fidelity import judge_comparisons
from specctl.engine.environments import CPU_VERSION
from specctl.engine.installed import installation_of, options_in
from specctl.engine.ready import cpu_executable
from specctl.engine.workspace import workspaces
from specctl.experiment.machine import Readback
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Samples
from specctl.experiment.slices import by_turn
from specctl.measure.bodies import Bodies, request_bodies
from specctl.measure.client import Client
from specctl.measure.divergence import Comparer
from specctl.measure.passes import timed_pass
from specctl.methods.options import known_options
from specctl.methods.versions import release
from specctl.record.folder import RunFolder
from tests import tiny
from tests.conftest import REAL_CACHE
from tests.support import by_n, codes, finish, free_port, start, wait_for

pytestmark = pytest.mark.engine

PROMPTS = [f"Tell me about the number {number}." for number in range(5)]


def test_the_flag_list_read_from_source_is_the_engine_s_own(real_engine):
    executable = cpu_executable(offline=False)
    listing = subprocess.check_output([executable, "serve", "--help=all"], text=True)
    flags = {flag.replace("-", "_") for flag in re.findall(r"(?m)^  --([a-z][\w-]*)", listing)}
    installed = installation_of(executable)

    assert len(flags) > 200
    assert flags - options_in(installed.package).serve == set()
    assert options_in(installed.package) == known_options(release(installed.version))


@pytest.fixture(scope="module")
def server(qwen3, tmp_path_factory):
    """One EAGLE-3 server, on a port for vLLM's own client and on a socket for ours."""
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECCTL_CACHE", str(REAL_CACHE))
        vllm = cpu_executable(offline=False)
    config = {
        "method": "eagle3",
        "model": str(tiny.eagle3_draft(folder / "draft")),
        "num_speculative_tokens": 3,
    }
    command = [vllm, "serve", qwen3, "--host", "127.0.0.1", "--port", str(port), "--enforce-eager"]
    command += [
        "--served-model-name",
        "model",
        "--max-model-len",
        "1024",
        "-sc",
        json.dumps(config),
    ]
    command += ["--dtype", "float32"]  # as specctl boots it on a CPU
    with supervised_vllm(command, port), unix_bridge(port) as socket:
        yield SimpleNamespace(vllm=vllm, port=port, socket=socket, draft=config["model"])


def test_a_wrong_token_is_scored_as_a_mismatch_by_the_real_server(server):
    bodies = request_bodies(
        workload(1, 12, 1), [Request([{"role": "user", "content": PROMPTS[0]}])]
    )
    with Client(server.socket) as client:
        (answer,) = client.chat(bodies, 1)
        comparer = Comparer([answer.token_ids[:]])
        answer.token_ids[6] = answer.token_ids[4]
        comparer.add([answer])
        comparison = comparer.score(client, private=False)

    (found,) = comparison.divergences
    assert (found.position, found.gap > 1) == (6, True)
    assert answer.text.startswith(found.context + found.expected)
    assert (
        judge_comparisons([comparison], [], Readback(dtype="float32"), False).verdict == "mismatch"
    )


def test_counts_agree_with_vllm_bench_serve(server, qwen3, tmp_path):
    (tmp_path / "prompts.jsonl").write_text(
        "".join(json.dumps({"prompt": p}) + "\n" for p in PROMPTS)
    )
    bench = [server.vllm, "bench", "serve", "--backend", "openai-chat", "--port", str(server.port)]
    bench += ["--endpoint", "/v1/chat/completions", "--model", "model", "--tokenizer", qwen3]
    bench += ["--dataset-name", "custom", "--dataset-path", tmp_path / "prompts.jsonl"]
    bench += ["--custom-output-len", "40", "--num-prompts", "5", "--max-concurrency", "1"]
    bench += ["--temperature", "0", "--skip-chat-template", "--save-result"]
    subprocess.run(
        [*bench, "--result-filename", "theirs.json"],
        env=bench_env(tmp_path),
        cwd=tmp_path,
        check=True,
    )
    ours = our_pass(server.socket, PROMPTS, max_tokens=40, concurrency=1)

    theirs, counters = json.loads((tmp_path / "theirs.json").read_text()), ours.counters
    assert sum(ours.tokens) == theirs["total_output_tokens"] == 200
    assert counters.accepted == theirs["spec_decode_accepted_tokens"] > 0
    assert 1 + counters.accepted / counters.drafts == pytest.approx(
        theirs["spec_decode_acceptance_length"]
    )
    assert 100 * counters.accepted / counters.drafted == pytest.approx(
        theirs["spec_decode_acceptance_rate"]
    )
    per_position = [count / counters.drafts for count in counters.per_position]
    assert per_position == pytest.approx(theirs["spec_decode_per_position_acceptance_rates"])


@pytest.mark.parametrize("moment", ["booting", "measuring"])
def test_no_real_server_outlives_a_killed_specctl(recipe, qwen3, home, short_tmp, moment):
    process = start("apply", recipe(model=qwen3, method="none", load={"repeats": 500}))

    servers = []

    def has_come():
        # The list that ends the wait is the one checked: vLLM's helpers come and go as it boots.
        servers[:] = psutil.Process(process.pid).children(recursive=True)
        if moment == "measuring":
            return list(home.glob("runs/*/boots/*/*/pass-1.json"))
        return len(servers) > 2

    wait_for(has_come, 300)
    process.kill()
    finish(process)

    assert len(servers) > 2
    wait_for(
        lambda: not any(s.is_running() and s.status() != psutil.STATUS_ZOMBIE for s in servers)
    )
    assert len(workspaces("boot")) == 1


def test_observe_sees_the_acceptance_that_the_load_gets(cli, server):
    with ThreadPoolExecutor() as pool:
        load = pool.submit(our_pass, server.socket, PROMPTS * 8, max_tokens=60, concurrency=2)
        seen = cli("observe", f"127.0.0.1:{server.port}", "--seconds", 3, "--json").json
        counted = load.result().counters

    assert (len(seen["per_position"]), seen["findings"]) == (3, [])
    assert seen["mean_accepted_length"] == pytest.approx(counted.mean_accepted_length, rel=0.3)
    assert 0 < seen["running"] <= 2


def test_a_conversation_finds_only_its_own_turns_in_the_prefix_cache(server):
    def turn(number):
        said = [{"role": "user", "content": "Tell me about the sea. " * 60}]
        more = [{"role": "assistant", "content": "It is wet."}, {"role": "user", "content": "And?"}]
        return Request(said + more * (number - 1), turn=number)

    def measure(*turns):
        with Client(server.socket) as client:
            return timed_pass(client, PassPlan(workload(len(turns), 40, 1), [*map(turn, turns)]))[0]

    assert measure(1, 1).counters.cache_hits == 0  # The workload has no `shares_prefixes`.
    timed = measure(1, 2, 1, 2)
    assert 0 < timed.counters.cache_hits <= timed.prompt_tokens[0] + timed.prompt_tokens[2]
    assert sum(timed.chunks) == pytest.approx(timed.counters.drafts + 4, rel=0.1)
    assert [one.requests for one in by_turn(Samples([timed], True, 1))] == [2, 2]


def test_servers_measured_by_url_agree_with_the_same_settings_booted(
    cli, server, qwen3, recipe, unasked, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_API_KEY", "a-made-up-key")
    booted, port = recipe(model=qwen3, draft=server.draft, n=3), free_port()
    urls = {"baseline": f"http://127.0.0.1:{port}", "eagle": f"http://127.0.0.1:{server.port}/v1"}
    keys = json.loads(booted.read_text())
    keys["load"]["drain"] = True  # No request is cut off, so every count is exact.
    booted.write_text(json.dumps(keys))
    by_url = {"servers": urls, "dataset": keys["dataset"], "load": keys["load"] | {"rounds": 2}}
    (tmp_path / "urls.yaml").write_text(json.dumps(by_url))
    plain = [server.vllm, "serve", qwen3, "--host", "127.0.0.1", "--port", str(port)]
    plain += ["--enforce-eager", "--max-model-len", "1024", "--api-key", "a-made-up-key"]
    with supervised_vllm([*plain, "--dtype", "float32"], port):
        run = cli("apply", tmp_path / "urls.yaml", "--json").json
    monkeypatch.delenv("VLLM_API_KEY")
    ours, theirs = by_n(run), by_n(cli("apply", booted, "--json").json)
    read = RunFolder(Path(run["folder"])).lock().pins.servers

    assert (run["status"], run["model"], run["vllm"]) == ("finished", str(qwen3), CPU_VERSION)
    assert [(one.served_as, one.n) for one in read.values()] == [(str(qwen3), None), ("model", 3)]
    assert all(one.max_model_len == 1024 and one.kv_cache_tokens for one in read.values())
    assert not codes(ours[3]) & {"no-counters", "no-token-ids", "other-traffic", "baseline-differs"}
    for n in (None, 3):
        assert ours[n]["answer_hashes"] == theirs[n]["answer_hashes"]
        assert ours[n]["output_tokens"] == 2 * theirs[n]["output_tokens"]
    assert ours[3]["fidelity"] == theirs[3]["fidelity"] == "identical"
    assert ours[3]["mean_accepted_length"] == pytest.approx(theirs[3]["mean_accepted_length"])
    assert ours[3]["per_position"] == pytest.approx(theirs[3]["per_position"])
    assert ours[3]["mean_accepted_length"] > 1


def test_a_slot_that_opens_within_an_answer_goes_on_with_that_answer(server):
    bodies = Bodies(workload(1, 40, 1), [Request([{"role": "user", "content": PROMPTS[0]}])])
    with Client(server.socket) as client:
        (whole,) = client.chat([bodies(0)], 1)
        (rest,) = client.chat([bodies.continued(0, whole.prompt_ids + whole.token_ids[:15], 25)], 1)

    assert (rest.error, rest.token_ids) == (None, whole.token_ids[15:])
    assert 0 < len(rest.gaps) < rest.chunks
