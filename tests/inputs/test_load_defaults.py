"""What the lock settles where a recipe states no load."""

import json

import pytest

from specctl.experiment.request import Request
from specctl.lock.files import lock_text
from specctl.lock.model import Lock
from specctl.planning.workloads import workloads_of
from tests.scripted.rig import CONFIG

SERVED = {"temperature": 0.6, "top_p": 0.95, "top_k": 20, "do_sample": True}


def locked(project, generation=None, **keys):
    """As it is read back from its file."""
    project.write("own/config.json", json.dumps(CONFIG))
    if generation:
        project.write("own/generation_config.json", json.dumps(generation))
    lock = project.lock(model="./own", method="ngram", **{"n": 7, **keys})
    return Lock.read(project.write("copy.lock.yaml", lock_text(lock)))


@pytest.mark.parametrize(
    ("keys", "loads"),
    [
        ({}, [1, 4, 16, 64, 256]),
        ({"serve": {"max_num_seqs": 24}}, [1, 4, 24]),
        ({"serve": {"max_num_seqs": 1024}}, [1, 4, 16, 64, 256, 1024]),
        ({"image": None, "engine": "cpu"}, [1, 4, 16]),
        ({"load": {"concurrency": 8}}, [8]),
        ({"slo": {"ttft_ms": 500}, "cost": {"requests_per_s": 9}}, ["max"]),
    ],
)
def test_the_default_is_a_curve_or_the_capacity(project, keys, loads):
    workloads = workloads_of(locked(project, **keys))

    assert [one.rate or one.concurrency for one in workloads] == loads
    assert len({one.answers_key for one in workloads}) == 1
    assert {one.max_tokens for one in workloads} == {None}


@pytest.mark.parametrize(
    ("keys", "sequences"),
    [({}, 256), ({"serve": {"max_num_seqs": 512}}, 512), ({"load": {"concurrency": 8}}, None)],
)
def test_the_server_runs_no_larger_batch_than_the_curve_measures(project, keys, sequences):
    assert locked(project, **keys).serve.get("max_num_seqs") == sequences


@pytest.mark.parametrize(
    ("load", "surveyed"),
    [
        ({"concurrency": [32, 128]}, [32, 128]),
        ({"concurrency": [32, 128], "max_tokens": 1025}, [32, 128]),
        ({"concurrency": [32, 128], "max_tokens": 1024}, []),
        ({"concurrency": [1, 32, 128], "max_tokens": 1024}, [1, 32]),
        ({"concurrency": [1, 32, 128], "prompts": 512}, []),
        ({"concurrency": [1, 32, 128], "survey": False}, []),
    ],
)
def test_a_stated_concurrency_is_surveyed_where_answers_may_be_long_or_slow(
    project, load, surveyed
):
    rows = (json.dumps({"prompt": f"What follows {number}?"}) for number in range(600))
    project.write("log.jsonl", "\n".join(rows))
    workloads = workloads_of(locked(project, dataset="./log.jsonl", load=load))

    assert [one.concurrency for one in workloads if one.survey] == surveyed


@pytest.mark.parametrize("load", [{}, {"concurrency": [32, 128]}])
def test_latency_limits_are_judged_with_every_slot_in_use(project, load):
    rows = (json.dumps({"prompt": f"What follows {number}?"}) for number in range(600))
    project.write("log.jsonl", "\n".join(rows))
    free, lax, strict = (
        workloads_of(locked(project, dataset="./log.jsonl", load=load, **keys))
        for keys in ({}, {"slo": {"tpot_ms": 50}}, {"slo": {"tpot_ms": 10}})
    )

    assert {one.every_slot for one in free} == {False}
    assert {one.every_slot for one in lax} == {True}
    assert (lax == strict) == bool(load)  # Other limits reuse a stated load, but not a curve.


def sweep(version, **keys):
    image = f"vllm/vllm-openai-rocm:v{version}"
    return {"image": image, "n": [1, 2, 3], "load": {"concurrency": 4}, **keys}


@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({}, 2048),
        ({"load": {"concurrency": 64}}, None),
        (sweep("0.32.0"), 512),
        (sweep("0.32.0", serve={"max_num_seqs": 6}), 64),
        (sweep("0.32.0", image="vllm/vllm-openai:v0.32.0", hardware="B200"), 1024),
        (sweep("0.28.0"), None),
        (sweep("0.35.0"), None),
        ({"serve": {"enforce_eager": True}}, None),
        ({"serve": {"max_cudagraph_capture_size": 256}}, 256),
    ],
)
def test_graphs_cover_the_load_on_both_sides(project, keys, size):
    assert locked(project, **keys).serve.get("max_cudagraph_capture_size") == size


@pytest.mark.parametrize(
    ("generation", "keys", "sent"),
    [
        (None, {}, (1, 1, 0)),
        (SERVED, {}, (0.6, 0.95, 20)),
        (SERVED, {"load": {"temperature": 0.2}}, (0.2, 0.95, 20)),
        (SERVED, {"serve": {"generation_config": "vllm"}}, (1, 1, 0)),
        (SERVED, {"serve": {"override_generation_config": {"temperature": 0.3}}}, (0.3, 0.95, 20)),
        (SERVED, {"image": None, "engine": "cpu"}, (0, 0.95, 20)),
    ],
)
def test_sampling_is_the_server_s(project, generation, keys, sent):
    values = workloads_of(locked(project, generation, **keys))[0].sampling_of(Request([]))

    assert (values["temperature"], values["top_p"], values["top_k"]) == sent


@pytest.mark.parametrize(
    ("replay", "load", "sent"),
    [
        (None, {}, (1, 99)),
        (None, {"temperature": 0.2}, (0.2, 99)),
        (None, {"max_tokens": 8}, (1, 8)),
        (True, {"temperature": 0.2, "max_tokens": 8}, (1, 99)),
        (False, {}, (0.6, None)),
    ],
)
def test_rows_beat_the_server_and_stated_keys_beat_rows(project, replay, load, sent):
    own = {"temperature": 1, "max_tokens": 99}
    project.write("log.jsonl", json.dumps({"prompt": "Why is the sky blue?", **own}))
    lock = locked(project, SERVED, dataset={"source": "./log.jsonl", "replay": replay}, load=load)
    workload = workloads_of(lock)[0]
    values = workload.sampling_of(Request([], sampling=own if workload.replay else {}))

    assert (values["temperature"], values["max_tokens"]) == sent
    assert replay or workload.temperature == sent[0]
