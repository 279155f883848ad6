"""What is concluded from a scan, on constructed samples; and the plugin, on a stand-in for vLLM."""

import json
import runpy
import sys
from collections import namedtuple
from types import SimpleNamespace
from types import SimpleNamespace as Fake

import pytest

from specctl.analysis import scan
from specctl.analysis.ranking import gives_up_speed
from specctl.analysis.results import assess
from specctl.common import paths
from specctl.experiment.samples import Counters, StepMs, Steps
from specctl.loads.base import Context
from specctl.loads.survey import survey_goes_on
from specctl.measure.scan import StepLog
from specctl.planning.scans import PLUGIN
from tests.units.results import boot, run_of, setting


def scanned(speedups, draft_ms=lambda n: n / 4):
    """A baseline, and a scan whose steps take 10 ms."""
    measurements = [boot(n, speedup) for n, speedup in speedups.items()]
    for measured in measurements:
        n, measured.boot.scan = measured.boot.setting.n, sorted(speedups)
        ms = StepMs(total=10, draft=draft_ms(n), verify=5, sample=1)
        measured.passes[0].steps = Steps(ms=ms, tokens=n + 1, in_graph=True)
    return [boot(None), *measurements]


def read(measurements):
    family = [setting(n) for n in measurements[1].boot.scan]
    lock, workloads = Fake(waive=[], slo=None, cost=None), [measurements[0].outcome.workload]
    return scan._read(family, Fake(lock=lock, workloads=workloads), measurements)


def chosen(measurements):
    return [one.n for one in read(measurements).chosen]


@pytest.mark.parametrize(
    ("drafted", "accepted", "is_proven"),
    [
        (300, [90, 50, 20, 0, 0], True),
        (300, [0, 0, 0, 0, 0], True),
        (150, [90, 30, 1, 0, 0], True),  # ngram's short matches
        (500, [90, 50, 20, 0, 0], False),
        (280, [90, 50, 20, 1, 0], False),
        (200, [90, 50, 0, 0, 0], False),
    ],
)
def test_the_counters_prove_n(drafted, accepted, is_proven):
    counters = Counters(drafts=100, drafted=drafted, per_position=accepted)

    assert scan.has_drafted(3, counters) == is_proven
    assert not scan.has_drafted(1, Counters())


def test_the_fastest_n_is_chosen_also_where_all_lose():
    assert chosen(scanned({1: 1.4, 3: 1.8, 7: 1.6})) == [3]
    assert chosen(scanned({1: 0.6, 3: 0.5, 7: 0.4})) == [1]


def test_a_cut_block_that_may_win_on_its_own_boot_is_booted_too():
    speedups = {3: 1.7, 7: 1.8}

    assert chosen(scanned(speedups)) == [7]
    assert chosen(scanned(speedups, draft_ms=lambda n: 3)) == [3, 7]


@pytest.mark.parametrize(("plain_cache", "expected"), [(52, [7]), (100, [3, 7])])
def test_a_full_cache_hides_the_smaller_n_and_boots_one_that_may_win(plain_cache, expected):
    measurements = scanned({3: 1.6, 7: 1.8})
    for measured, tokens in zip(measurements, (plain_cache, 50, 50), strict=True):
        measured.boot.readback.kv_cache_tokens, (timed,) = tokens, measured.passes
        timed.prompt_tokens, timed.chunks = [10] * len(timed.tokens), timed.tokens

    assert chosen(measurements) == expected
    assert [trial.setting.n for trial in read(measurements).results] == [7]


def test_a_boot_that_rules_its_n_out_calls_for_the_next():
    failed = boot(3, 1.8)
    failed.outcome.ok = False

    assert chosen([*scanned({1: 1.4, 3: 1.8, 7: 1.6}), failed]) == [3, 7]
    assert chosen([*scanned({1: 0.5, 3: 1.8, 7: 0.5}), failed]) == [3]


def test_a_scan_that_its_boot_contradicts_is_not_used():
    measurements = scanned({1: 1.2, 3: 1.3})

    assert read([*measurements, boot(3, 1.45)]).doubt is None
    assert "much faster" in read([*measurements, boot(3, 1.9)]).doubt


def test_an_unfinished_scan_says_nothing():
    assert read(scanned({1: 1.4, 3: 1.8})[:-1]) is None


@pytest.mark.parametrize(
    ("part", "key", "value", "doubt"),
    [
        (lambda m: m.boot.readback, "runner", "V1", "V1"),
        (lambda m: m.passes[0].steps, "in_graph", False, "full graph"),
        (lambda m: m.passes[0], "steps", None, "timed no step"),
    ],
)
def test_a_pass_that_may_differ_from_a_boots_ends_the_scan(part, key, value, doubt):
    measured = scanned({1: 1.4, 3: 1.8})[1]
    assert scan.unlike_a_boot(measured.boot, measured.passes[0]) is None
    setattr(part(measured), key, value)

    assert doubt in scan.unlike_a_boot(measured.boot, measured.passes[0])


def on_cpus(measurements, speeds):
    for measured, speed in zip(measurements, (1, *speeds), strict=True):
        measured.passes[0].cpu_probe = 1e-4 / speed
    return measurements


@pytest.mark.parametrize(
    ("cpus", "expected", "shown"),
    [
        ((1, 1, 1.3, 1), [3], 4),
        ((1, 1, 2, 1), [2, 3], 0),  # N=2 may be the best, and N=1 and 7 cannot be.
        ((1, 1, 0.5, 1), [3], 0),  # It won although it met the slower CPU.
        ((0.6, 1, 1, 1), [3], 0),  # N=1 would still be behind.
        ((0.6, 0.7, 1, 1), [2, 3], 0),
    ],
)
def test_an_uneven_cpu_hides_a_load_and_boots_an_n_that_may_be_the_best(cpus, expected, shown):
    measurements = on_cpus(scanned({1: 1.0, 2: 1.6, 3: 1.8, 7: 1.4}), cpus)

    assert (chosen(measurements), len(read(measurements).results)) == (expected, shown)


def test_an_uneven_cpu_does_not_displace_a_cut_block_that_may_win():
    measurements = scanned({1: 1.2, 3: 1.7, 7: 1.8}, draft_ms=lambda n: 3)

    assert chosen(on_cpus(measurements, (0.6, 1, 1))) == [1, 3, 7]


def test_a_disturbed_scan_spares_no_boot():
    measurements = scanned({1: 1.4, 3: 1.8})
    measurements[1].passes[0].starved_share = 1
    found = read(measurements)

    assert "other-work" in found.doubt and not (found.spared or found.trials)


def test_a_scan_alone_gives_no_verdict_for_speculation():
    assert run_of(scanned({1: 1.4, 3: 1.8})).run.verdict != "speculate"


@pytest.mark.parametrize(
    ("shares", "remedy"), [([0.3, 0.1, 0.1], "a better draft"), ([0.9, 0.8, 0.7], "a smaller N")]
)
def test_a_loss_is_explained(shares, remedy):
    lines = run_of([boot(None), boot(3, 0.5, shares=shares)]).run.decision

    assert [line for line in lines if line.startswith("At concurrency 1, ") and remedy in line]


@pytest.fixture
def plugin(monkeypatch, tmp_path):
    class Wrapper:
        rpc_rank = 0

        def execute_model(self, scheduled):
            runner = self.worker.model_runner
            runner.execute_model(), runner.sample(), runner.speculator.propose()

    class Config:
        scheduler_config = Fake(max_num_seqs=64)

        def get_decode_cudagraph_query_lens(self, widest):
            return {2: 1, widest: 64}

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "torch", Fake())
    monkeypatch.setitem(sys.modules, "vllm.config", Fake(VllmConfig=Config))
    monkeypatch.setitem(sys.modules, "vllm.v1.worker.worker_base", Fake(WorkerWrapperBase=Wrapper))
    return Fake(**runpy.run_path(str(paths.bundled("containers") / PLUGIN)))


def test_the_plugin_gives_every_n_its_graphs(plugin):
    graph = namedtuple("Graph", "num_tokens uniform_token_count num_active_loras")
    of_3, of_4, larger_of_3 = graph(6, 3, 0), graph(4, 4, 0), graph(9, 3, 0)
    manager = Fake(_candidates={(3, 0): [of_4], (6, 0): [of_3], (9, 0): [larger_of_3]})
    plugin.offer_each_n_its_graph(manager)

    assert manager._candidates[3, 0] == [of_3, of_4]
    assert plugin.VllmConfig().get_decode_cudagraph_query_lens(8) == {2: 64, 8: 64}


def test_the_steps_that_the_plugin_times_are_read_back(plugin, tmp_path):
    manager = Fake(graphs=[1], dispatch=lambda: Fake(cg_mode=Fake(name="FULL")))
    runner = Fake(device=Fake(type="cpu"), cudagraph_manager=manager, sample=list)
    runner.execute_model, runner.speculator = lambda: manager.dispatch(), Fake(propose=list)
    wrapper = plugin.WorkerWrapperBase()
    wrapper.worker = Fake(model_runner=runner)
    for tokens in [50] * 8 + [3] * 9:  # Prefills are not timed.
        step = Fake(total_num_scheduled_tokens=tokens, num_scheduled_tokens={"a": tokens})
        step.scheduled_spec_decode_tokens, step.num_spec_tokens_to_schedule = {"a": [0, 0]}, 2
        wrapper.execute_model(step)
    rows = map(json.loads, (tmp_path / "steps.jsonl").read_text().splitlines())

    assert [row.keys() >= StepMs.model_fields.keys() for row in rows] == [True, True]
    steps = StepLog(tmp_path).read(2)
    assert (steps.tokens, steps.in_graph, StepLog(tmp_path).read(3)) == (3, True, None)


@pytest.mark.parametrize(
    ("baseline", "every_prompt", "expected"),
    [(1024, False, 512), (512, False, 384), (100, False, 100), (1024, True, 1024)],
)
def test_a_scan_surveys_half_of_the_prompts_if_that_leaves_enough(baseline, every_prompt, expected):
    load = SimpleNamespace(time_limit=180, every_prompt=every_prompt, survey=64)
    theirs = [SimpleNamespace(tokens=[1] * baseline)]
    context = Context([], lambda: 0, lambda: theirs, is_scan=True)

    assert sum(survey_goes_on(load, context, sent, []) for sent in range(2000)) == expected


@pytest.mark.parametrize(
    ("device", "started", "is_shown"),
    [("cuda", "together", True), ("cpu", "together", False), ("cuda", "apart", False)],
)
def test_only_one_server_on_a_gpu_shows_a_small_gap(device, started, is_shown):
    measurements = scanned({1: 1.5, 3: 1.6})
    for measured, time in zip(measurements[1:], ("together", started), strict=True):
        measured.boot.readback.device, measured.boot.started = device, time
    _, slower, faster = assess(measurements)

    assert gives_up_speed(slower, faster) == is_shown
