"""Every built-in recipe for a GPU, traced through the source of the vLLM that it names."""

import json

import pytest

from specctl.api.recipes import load_recipe
from specctl.lock.server import server_of
from specctl.methods.budget import default_budget, slots_per_sequence
from specctl.methods.hardware import CARDS
from specctl.registry.find import builtin_recipes
from tests.inputs.project import ASSISTANT, DFLASH, DSPARK, EAGLE3, TARGET, checkpoint_files
from tests.inputs.servers import GEMMA, HYBRID, MIXED, MLA, MOE

R, T, M = "ROCM_ATTN", "TRITON_ATTN", "ROCM_AITER_MLA"
# For each candidate: runner, the target's backend, the draft's, tokens and sequences on an MI300X.
TRACED = {
    "aiter": [("V2", R, T, 8192, 128)] * 2,
    "capacity": [("V2", R, T, 8192, 128)],
    "dflash": [("V2", T, T, 8192, 128)],
    "draft-model": [("V1", R, R, 8192, 128)],
    "dspark": [("V2", R, R, 8192, 128)],
    "eagle": [("V2", R, R, 8192, 1024)],
    "eagle3": [("V1", T, R, 8192, 1024)],
    "gemma4-mtp": [("V1", T, T, 8192, 1024)],
    "mtp": [("V1", R, R, 8192, 1024)],
    "ngram": [("V1", R, None, 8192, 1024)],
    "ngram-gpu": [("V1", R, None, 8192, 1024)],
    "suffix": [("V2", R, None, 16384, 1024)],
    "train-eagle3": [("V2", R, None, 8192, 1024)],  # Its draft is yet to be trained.
    "under-load": [("V2", R, T, 8192, 128)],
    "gemma-4-26b-a4b-it": [("V2", T, T, 16384, 128)] * 3,
    "gemma-4-31b-it": [("V2", T, T, 16384, 128)] * 4,
    "kimi-k2.5": [("V1", M, M, 8192, 128), ("V1", M, R, 8192, 128)],
    "minimax-m3-mxfp8": [("V1", T, T, 8192, 1024)],
    "qwen3-8b": [("V2", R, R, 8192, 128), *[("V2", R, R, 16384, 128)] * 2],
    "qwen3.5-122b-a10b": [("V1", R, R, 32768, 128)] * 2,
    "qwen3.5-27b": [("V1", R, R, 32768, 128)] * 2,
    "qwen3.6-27b": [("V2", T, T, 32768, 128)] * 2,
    "qwen3.6-35b-a3b": [("V1", R, R, 16384, 128)] * 2,
}
# Stand-ins with the traits of the published configs, by a part of the name. The first match counts.
STAND_INS = {
    "gemma-4-26b-a4b-it-dflash": MIXED,
    "dflash": DFLASH,
    "dspark": DSPARK,
    "eagle3-mla": {**EAGLE3, "model_type": "kimi_k2", "kv_lora_rank": 512},
    "eagle3": EAGLE3,
    "eagle": {**EAGLE3, "architectures": ["EagleLlamaForCausalLM"]},
    "llama": TARGET,
    "assistant": ASSISTANT,
    "gemma-4-26b": {**GEMMA, "num_experts": 4},
    "gemma-4": GEMMA,
    "kimi": MLA,
    "minimax": MOE,
    "qwen3.": HYBRID,
    "qwen3-": TARGET,
}


def stand_in(name):
    return next(config for part, config in STAND_INS.items() if part in name.lower())


@pytest.fixture
def trace(project, hub):
    def traced(name, configs):
        """`configs` gives the target's config and each draft's, by their names."""
        path = builtin_recipes()[name]
        recipe = load_recipe(path)
        drafts = [candidate.draft for candidate in recipe.all_candidates() if candidate.draft]
        for repository, config in configs([recipe.model, *drafts]).items():
            hub.push(repository, checkpoint_files(config))
        project.write("prompts.txt", "".join(f"Question {number}?\n" for number in range(200)))
        checked = project.check(path, [f"dataset={project.folder}/prompts.txt"])
        assert [found for found in checked.findings if found.severity == "error"] == []
        assert "beyond-graphs" not in [found.code for found in checked.findings]
        return [row(part, one) for part in checked.resolved.parts for one in part.lock.candidates]

    return traced


def row(resolved, candidate):
    server = server_of(resolved, candidate)
    default = default_budget("rocm", CARDS["MI300X"], server.version)
    tokens = server.serve.get("max_num_batched_tokens", default.tokens)
    sequences = server.serve.get("max_num_seqs", default.sequences)
    assert tokens > sequences * slots_per_sequence(candidate.method, max(candidate.n), {})
    assert server.layout_fault is None
    return server.runner, server.backend("target"), server.backend("draft"), tokens, sequences


def test_every_recipe_for_a_gpu_is_traced():
    on_gpus = {name for name, path in builtin_recipes().items() if load_recipe(path).image}
    assert on_gpus == set(TRACED)


@pytest.mark.parametrize("name", TRACED)
def test_with_stand_ins(trace, name):
    assert trace(name, lambda names: {name: stand_in(name) for name in names}) == TRACED[name]


@pytest.mark.parametrize("name", ["dflash", "dspark", "mtp", "ngram", "suffix", "qwen3.5-27b"])
def test_with_the_published_configs(trace, shared, name):
    def published(names):
        folder = shared / "checkpoints"
        return {name: json.loads((folder / name / "config.json").read_bytes()) for name in names}

    assert trace(name, published) == TRACED[name]


@pytest.mark.parametrize("name", [name for name in TRACED if name.startswith("qwen3.")])
def test_a_hybrid_recipe_survives_a_draft_that_is_republished_with_sliding_layers(trace, name):
    rows = trace(name, lambda names: {names[0]: HYBRID, names[1]: MIXED})
    assert rows[1][:3] == ("V2", T, T)
