"""Checkpoint layouts, and the published pairs."""

import pytest

from specctl.common.unresolved import Unresolved
from specctl.lock.metadata import read_folder
from specctl.methods.drafts import read_draft
from tests.inputs.project import EAGLE3, TARGET, image, only, problems, safetensors

GEMMA_26, GEMMA_31 = "google/gemma-4-26B-A4B-it", "google/gemma-4-31B-it"
QWEN_8, QWEN_27 = "Qwen/Qwen3-8B", "Qwen/Qwen3.5-27B"
QWEN_35 = ("Qwen/Qwen3.6-35B-A3B", "Qwen/Qwen3.5-35B-A3B", "nvidia/Qwen3.6-35B-A3B-NVFP4")
KIMI_2, KIMI_3 = "moonshotai/Kimi-K2.5", "moonshotai/Kimi-K3"
LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
NATIVE = (QWEN_27, *QWEN_35, "Qwen/Qwen3.5-122B-A10B")
TARGETS = (GEMMA_26, GEMMA_31, QWEN_8, KIMI_2, KIMI_3, LLAMA, *NATIVE)
# Method, the tokens of a block, and the targets whose shapes fit.
DRAFTS = {
    "RedHatAI/Kimi-K3-speculator.dspark": ("dspark", 8, [KIMI_3]),
    "RedHatAI/gemma-4-31B-it-speculator.dflash.subset": ("dflash", 7, [GEMMA_31]),
    "RedHatAI/gemma-4-31B-it-speculator.eagle3.subset": ("eagle3", None, [GEMMA_31]),
    "SafeAILab/traineagle3.training": ("eagle3", None, [LLAMA]),
    "deepseek-ai/dspark_qwen3_8b_block7": ("dspark", 7, [QWEN_8]),
    "google/gemma-4-E2B-it-assistant": ("mtp", None, []),
    "lightseekorg/kimi_k25_eagle3_mla.training": ("eagle3", None, [KIMI_2, KIMI_3]),
    "sgl-project/qwen3-8b-dflash.training": ("dflash", 15, [QWEN_8]),
    "vllm-project/speculators-761-dflash.converted": ("dflash", 15, QWEN_35),
    "z-lab/Qwen3.5-27B-DFlash": ("dflash", 15, [QWEN_27]),
    "z-lab/Qwen3.6-35B-A3B-DFlash": ("dflash", 15, QWEN_35),
    "z-lab/Qwen3.8-27B-DFlash2": ("dflash", 7, [QWEN_27]),
    "z-lab/gemma-4-26B-A4B-it-DFlash": ("dflash", 15, [GEMMA_26]),
}


@pytest.fixture
def accepted(project, shared):
    def targets(**keys):
        return {
            name
            for name in TARGETS
            if all(
                found.severity != "error"
                for found in project.findings(
                    model=str(shared / "checkpoints" / name), image=image("0.32.0"), **keys
                )
            )
        }

    return targets


@pytest.mark.parametrize("name", DRAFTS)
def test_a_published_draft_passes_with_its_targets_and_no_other(accepted, shared, name):
    method, block, targets = DRAFTS[name]
    folder = shared / "checkpoints" / name
    draft = read_draft(read_folder(folder))
    assert (draft.method, draft.block_tokens) == (method, block)
    assert accepted(draft=str(folder), method=method) == set(targets)
    assert accepted(draft=str(folder)) == set(targets)


@pytest.mark.parametrize("method", ["mtp", None])
def test_native_mtp_passes_where_the_target_has_it(accepted, method):
    assert accepted(method=method) == set(NATIVE)


@pytest.mark.parametrize(
    ("config", "method", "taps"),
    [
        ({"speculators_model_type": "dspark", "aux_hidden_state_layer_ids": [2]}, "dspark", (2,)),
        ({"speculators_config": {"algorithm": "peagle"}}, "eagle3", None),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 5]}}, "eagle3", (1, 5)),
        ({"dflash_config": {"target_layer_ids": [1, 5]}}, "dflash", (2, 6)),
        ({"markov_rank": 8, "target_layer_ids": [3]}, "dspark", (4,)),
        ({"model_type": "gemma4_unified_assistant"}, "mtp", None),
        ({"_tensors": {"midlayer.mlp.weight": [1]}}, "eagle3", None),
        ({"model_type": "medusa"}, "medusa", None),
        ({}, "draft_model", None),
    ],
)
def test_a_layout_is_read_from_its_content_not_its_name(project, config, method, taps):
    draft = read_draft(read_folder(project.folder / project.checkpoint("dflash", TARGET | config)))
    assert (draft.method, draft.taps) == (method, taps)


def test_a_second_copy_of_the_weights_is_not_counted(project):
    project.checkpoint("target", TARGET)
    weights = project.write("target/model.safetensors", safetensors({"a": [1]}, b"\0" * 1000))
    project.write("target/consolidated.safetensors", weights.read_bytes())
    assert read_folder(weights.parent).weight_bytes == weights.stat().st_size


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config.json", "{", "config.json"),
        ("config.json", "[]", "not a JSON object"),
        ("config.json", "[" * 100_000, "config.json"),
        ("model.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.safetensors", "", "model.safetensors"),
    ],
    ids=["cut", "array", "deep", "pointer", "empty"],
)
def test_a_damaged_file_is_named(project, name, content, words):
    project.checkpoint("broken", EAGLE3)
    project.write(f"broken/{name}", content)
    findings = project.findings(draft="./broken")
    assert problems(findings) == ["checkpoint-unreadable"]
    assert words in only(findings, "checkpoint-unreadable").message


def test_a_missing_folder_is_told_from_a_missing_config(project):
    for folder, code in (("nowhere", "folder-missing"), (".", "checkpoint-unreadable")):
        project.write("file", "")
        with pytest.raises(Unresolved) as failure:
            read_folder(project.folder / folder)
        assert failure.value.code == code
