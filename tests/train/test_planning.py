"""What `train --dry-run` prints, and what is refused before any work."""

import json
import re
import sys

import pytest

from specctl.cli.measuring import STAGES
from specctl.train import stages
from specctl.train.design import SPECULATORS_VERSION
from specctl.train.trainer import scripts_folder

from .conftest import by_stage, flag


@pytest.fixture
def plan(cli):
    return lambda *given, field="commands": by_stage(
        cli("train", *given, "--dry-run", "--json"), field
    )


def test_constants_that_are_written_twice_agree():
    assert STAGES == stages.NAMES
    pinned = (scripts_folder() / "requirements.txt").read_text()
    assert re.findall(r"^speculators==(\S+)", pinned, re.MULTILINE) == [SPECULATORS_VERSION]


def test_layers_and_vocabulary_come_from_the_target(recipe, plan, home):
    commands = plan(recipe())
    prepare, extract, store = commands["hidden-states"]
    (fit,) = commands["train"]
    assert "--layers 2 6 9 12 " in " ".join(extract)
    assert "--target-layer-ids 2 6 9 --draft-vocab-size 32000 " in " ".join(fit)
    assert flag(prepare, "--seq-length") == "511"
    assert flag(store, "--output") == flag(fit, "--hidden-states-path")
    assert flag(fit, "--on-missing") == "raise"
    assert not (home / "training").exists()


def test_the_whole_vocabulary_needs_no_mapping(recipe, plan):
    assert "--draft-vocab-size" not in plan(recipe({"draft_vocab_size": 50_000}))["train"][0]


@pytest.mark.parametrize(("method", "block"), [("dflash", "8"), ("dspark", "7")])
def test_the_block_covers_the_largest_n(recipe, plan, method, block):
    (fit,) = plan(recipe(method=method, n=[3, 7]))["train"]
    assert (flag(fit, "--speculator-type"), flag(fit, "--block-size")) == (method, block)


def test_online_extraction_by_vllm(recipe, plan):
    path = recipe({"extractor": "vllm", "hidden_states": "online", "gpus": 2})
    commands = plan(path)
    server, fit = commands["train"]
    assert len(commands["hidden-states"]) == 1
    assert json.loads(flag(server, "--speculative-config")) == {
        "method": "extract_hidden_states",
        "num_speculative_tokens": 1,
        "draft_model_config": {"hf_config": {"eagle_aux_hidden_state_layer_ids": [2, 6, 9, 12]}},
    }
    assert {"--no-enable-prefix-caching", "--no-enable-chunked-prefill"} < set(server)
    assert flag(server, "--served-model-name") == flag(fit, "--verifier-name-or-path")
    assert (flag(fit, "--on-missing"), flag(fit, "--nproc-per-node")) == ("generate", "2")
    assert plan(path, field="gpus")["train"] == 3


@pytest.mark.parametrize(
    ("change", "first_changed"),
    [
        ("load.seed=1", "prompts"),
        ("load.temperature=0.7", "responses"),
        ("serve.dtype=float16", "responses"),
        ("train.layers=[1, 5, 9]", "hidden-states"),
        ("train.learning_rate=0.01", "train"),
        ("method=dflash", "train"),
        ("n=5", "package"),
        ("train.concurrency=2", None),
    ],
)
def test_a_change_renews_its_stage_and_those_after(recipe, plan, change, first_changed):
    before, after = (plan(recipe(), *extra, field="folder") for extra in ((), ("--set", change)))
    kept = STAGES[: STAGES.index(first_changed)] if first_changed else STAGES
    assert tuple(name for name in STAGES if before[name] == after[name]) == kept


def test_a_lock_names_the_same_stages_as_its_recipe(recipe, plan, cli):
    path = recipe(method="dflash", n=15)
    before = plan(path, field="folder")
    assert cli("lock", path).status == 0
    assert plan(path.with_suffix(".lock.yaml"), field="folder") == before


def test_the_example_plans_offline_and_says_what_is_unpinned(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    shown = cli("train", "train-eagle3", "--dry-run", "--offline")
    assert shown.status == 0, shown.err
    assert "--speculator-type eagle3" in shown.out
    assert "extract_hidden_states" in shown.out
    assert re.search(r"may change: .*Qwen/Qwen3-8B", shown.out)


@pytest.mark.parametrize(
    ("train", "keys", "status", "said"),
    [
        ({}, {"method": "ngram"}, 2, "`ngram` cannot be trained"),
        ({}, {"draft": "./draft"}, 2, "Remove `draft`"),
        ({"layers": [2, 12]}, {}, 2, "Choose from 0 to 11"),
        ({"draft_vocab_size": 50_001}, {}, 2, "the target has 50000 tokens"),
        ({"options": {"lr": 1}}, {}, 2, "Use `train.learning_rate`"),
        ({"epoch": 1}, {}, 2, "Did you mean `epochs`"),
        ({"extractor": "vllm"}, {"engine": "cpu"}, 3, "train.extractor: transformers"),
        ({}, {}, 3, "--until hidden-states"),
    ],
)
def test_refused_before_any_work(recipe, cli, scripted, home, train, keys, status, said):
    refused = cli("train", recipe(train, **keys))
    assert (refused.status, said in refused.err) == (status, True), refused.err
    assert not scripted.boots()
    assert not (home / "training").exists()


def test_wrong_usage(recipe, scripted, cli):
    assert "no `train` section" in cli("train", scripted()).err
    assert cli("train", recipe(), "--from", "train", "--until", "prompts").status == 2
    assert "There is no program" in cli("train", recipe(), "--python", "./nothing").err


def test_a_python_without_speculators_is_explained(recipe, cli):
    refused = cli("train", recipe(), "--python", sys.executable)
    assert refused.status == 3
    assert "pip install speculators" in refused.err
    assert "Traceback" not in refused.err
