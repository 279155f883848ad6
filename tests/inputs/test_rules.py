"""A rule refuses its fault in the releases that have it, and passes the nearest sound recipe."""

import re

import pytest

from specctl.checks.rules import RULES, can_turn_on
from specctl.checks.rules.facts import Facts
from specctl.checks.view import CandidateView
from specctl.methods.graphs import captured_sizes
from tests.inputs.project import DFLASH, DSPARK, EAGLE3, TARGET, WITH_MTP, image, problems
from tests.inputs.servers import HYBRID, MLA, SPARSE, V1, WITH_AITER, cuda

NGRAM = {"method": "ngram", "n": 3}
EAGLE = {"draft": EAGLE3, "n": 3}
KIMI = {**NGRAM, **WITH_AITER, "model": {**MLA, "num_attention_heads": 64}, "hardware": "MI300X"}
ADAPTIVE = {"draft": DSPARK, "n": 7, "speculative": {"enable_adaptive_verification": True}}
MTP_EXPERTS = {
    "model": {**WITH_MTP, "_index": ["mtp.layers.0.mlp.experts.0.up_proj.weight"]},
    "serve": {"moe_backend": "marlin"},
}


def on(version):
    return {"image": image(version)}


def serve(**flags):
    return {"serve": flags}


def speculative(**keys):
    return {"speculative": keys}


def ranges(*rows):
    return speculative(num_speculative_tokens_per_batch_size=list(rows))


# Words of the error, the faulty recipe, and the change that makes it sound.
# fmt: off
CASES = [
    ("gfx950", {**KIMI, **serve(tp=8)}, serve(tp=4)),
    ("gfx950", {**KIMI, **serve(tp=8)}, on("0.28.0")),
    ("gfx950", {**KIMI, **serve(tp=8)}, {"hardware": "MI355X"}),
    ("gfx950", {**KIMI, **serve(tp=8)}, {"env": {}}),
    ("AITER", {**NGRAM, "model": SPARSE}, WITH_AITER),
    ("AITER", {**NGRAM, "model": SPARSE}, {"image": "rocm/vllm:vllm_0.27.1"}),
    ("AITER", {**NGRAM, "model": SPARSE}, {**on("0.32.0"), "hardware": "MI355X"}),
    ("piecewise", {**ADAPTIVE, **on("0.30.0"), **serve(cc={"cudagraph_mode": "PIECEWISE"})},
     on("0.29.0")),
    ("enable_lora", {**ADAPTIVE, **on("0.35.0"), **serve(enable_lora=True)}, on("0.36.0")),
    ("with the method", {**ADAPTIVE, **EAGLE, **on("0.29.0")}, on("0.30.0")),
    ("V2 model runner", {**ADAPTIVE, **EAGLE, **on("0.32.0"), **V1}, {"env": {}}),
    ("logits processors", {**EAGLE, **on("0.30.0"), **serve(logits_processors=["a:B"])},
     on("0.31.0")),
    ("logits processors", {**EAGLE, **on("0.33.0"), **V1, **serve(logits_processors=["a:B"])},
     {"method": "none", "draft": None, "n": None}),
    ("fast_prefill", {**EAGLE, **serve(kv_sharing_fast_prefill=True)}, {**NGRAM, "draft": None}),
    ("sampling_mask", {**EAGLE, **on("0.31.0"), **serve(return_sampling_mask=True)}, on("0.32.0")),
    ("greedy drafting", {**EAGLE, **on("0.32.0"), **serve(watermark_config={"key": 1})},
     speculative(draft_sample_method="probabilistic")),
    ("padded", {"draft": DFLASH, **V1, **speculative(disable_padded_drafter_batch=True)},
     {"draft": EAGLE3}),
    ("mask token", {**EAGLE, **speculative(parallel_drafting=True)},
     {"draft": {**EAGLE3, "ptd_token_id": 5}}),
    ("probabilistic", {**EAGLE, **speculative(use_local_argmax_reduction=True,
                                              draft_sample_method="probabilistic")}, V1),
    ("marlin", {**MTP_EXPERTS, **cuda("0.32.0")}, cuda("0.33.0")),
    ("marlin", {**MTP_EXPERTS, **cuda("0.29.0"), **speculative(moe_backend="triton")},
     cuda("0.30.0")),
    ("start at batch size 1", {**EAGLE, **on("0.32.0"), **ranges([2, 8, 3])}, ranges([1, 8, 3])),
    ("overlap", {**EAGLE, **on("0.32.0"), **ranges([1, 8, 3], [8, 16, 1])},
     ranges([9, 16, 1], [1, 8, 3])),
    ("not among", {**NGRAM, **serve(max_cudagraph_capture_size=64, cudagraph_capture_sizes=[32])},
     {**serve(max_cudagraph_capture_size=32, cudagraph_capture_sizes=[32]),
      "load": {"concurrency": 1}}),
    ("compile size 12", {"method": "none", **V1, **serve(cc={"compile_sizes": [8, 12]})},
     serve(cc={"compile_sizes": [8, 16, 1000]})),
    ("EagleQwen2ForCausalLM", {"method": "eagle", "draft": {
        **TARGET, "architectures": ["EagleQwen2ForCausalLM"], "num_hidden_layers": 1}},
     {"draft": {**TARGET, "architectures": ["EagleLlamaForCausalLM"], "num_hidden_layers": 1}}),
    ("run elsewhere", {**NGRAM, **serve(data_parallel_size=4, data_parallel_size_local=2)},
     serve(data_parallel_size=4, data_parallel_size_local=4)),
    ("disaggregated", {**NGRAM, **serve(**{"kv_transfer_config.kv_role": "kv_consumer"})},
     serve(kv_transfer_config={"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"})),
    ("spans several", {**NGRAM, **on("0.99.0"), **serve(nnodes=2)}, serve(nnodes=1)),
]
# fmt: on


@pytest.mark.parametrize(("words", "faulty", "change"), CASES, ids=[case[0] for case in CASES])
def test_a_fault_is_refused_and_its_neighbour_is_not(project, words, faulty, change):
    errors = [found for found in project.findings(**faulty) if found.severity == "error"]
    assert [words in found.message for found in errors] == [True], errors
    assert errors[0].line
    assert problems(project.findings(**{**faulty, **change})) == []


@pytest.mark.parametrize(
    ("keys", "is_possible"),
    [
        ({"draft": DSPARK, "n": 7, **on("0.27.1")}, False),
        ({"draft": DSPARK, "n": 7, **on("0.28.0")}, True),
        ({**EAGLE, **on("0.29.0")}, False),
        ({**EAGLE, **on("0.30.0")}, True),
        ({**EAGLE, **cuda("0.32.0")}, True),
        ({**EAGLE, **on("0.32.0"), **V1}, False),
        ({**EAGLE, **on("0.36.0"), **serve(enforce_eager=True)}, False),
        ({**EAGLE, **on("0.36.0"), **serve(attention_backend="ROCM_AITER_FA")}, False),
        ({**NGRAM, **on("0.36.0")}, False),
        ({"method": "suffix", "n": 3, **on("0.36.0")}, True),
        ({"model": HYBRID, "n": 2, **on("0.32.0")}, False),
        ({"model": HYBRID, "n": 2, **on("0.34.0")}, True),
    ],
)
def test_the_rules_say_where_adaptive_verification_can_be_tried(project, keys, is_possible):
    resolved = project.check(project.recipe(**keys)).resolved.variants[0]
    assert can_turn_on(CandidateView.of(resolved, 0), "enable_adaptive_verification") == is_possible


def test_every_fact_that_a_rule_names_exists(project):
    resolved = project.check(project.recipe(**EAGLE)).resolved.variants[0]
    facts = Facts(CandidateView.of(resolved, 0))
    for rule in RULES:
        for name in (*rule.when, *re.findall(r"Above\(limit='(.+?)'", repr(rule.when))):
            facts[name]
        assert not re.search(r"\{[\w.]+\}", str(rule.report(facts).message))


@pytest.mark.parametrize(
    ("flags", "n", "sizes"),
    [
        ({"max_cudagraph_capture_size": 42}, 0, [1, 2, 4, 8, 16, 24, 32, 40]),
        ({"max_cudagraph_capture_size": 42}, 6, [7, 14, 21, 28, 35]),
        ({"cudagraph_capture_sizes": [8]}, 4, [5]),
        ({"cudagraph_capture_sizes": [1, 2, 4]}, 4, []),
    ],
)
def test_graph_sizes_are_truncated_and_rounded_as_in_vllm(flags, n, sizes):
    assert captured_sizes(flags, n) == sizes
