"""Asking the engine, with a made-up `vllm` package in an environment of its own."""

import sys
import venv

import pytest

from specctl import validate
from specctl.common import paths
from specctl.common.errors import SpecctlError
from specctl.engine import questions
from specctl.recipe.source import read_source
from specctl.runner.places import local
from tests.inputs.project import EAGLE3, TARGET, Project, only

PACKAGE = """
import argparse, json, os, pathlib, time

__version__ = "0.32.0"
current_platform = None
AT_IMPORT = os.environ.get("FUSED")
with open(pathlib.Path(__file__).with_name("imports"), "a") as file:
    file.write("x")


class FlexibleArgumentParser(argparse.ArgumentParser):
    pass


class UsageContext:
    OPENAI_API_SERVER = None


class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("model_tag")
        for flag in "seed uds served-model-name speculative-config block-size max-num-seqs".split():
            parser.add_argument(f"--{flag}")
        for flag in "tool-call-parser tool-parser-plugin reasoning-parser-plugin".split():
            parser.add_argument(f"--{flag}")

    def validate(self, parsed):
        pass


def validate_api_server_args(parsed):
    if parsed.tool_call_parser == "hermez":
        raise KeyError("invalid tool call parser: hermez")


class AsyncEngineArgs(argparse.Namespace):
    @classmethod
    def from_cli_args(cls, parsed):
        return cls(**vars(parsed))

    def create_engine_config(self, usage):
        assert os.listdir(self.model) == ["config.json"]
        if json.loads(self.speculative_config or "{}").get("num_speculative_tokens") == 5:
            raise ValueError("num_speculative_tokens is unlucky")
        if self.block_size == "48" and not AT_IMPORT:
            raise ValueError(f"no kernel fits, {os.environ.get('MY_TOKEN')}")
        if self.seed == "1":
            raise ValueError("World size (2) is larger than the number of available GPUs (0)")
        if self.seed == "2":
            open("model.safetensors")
        if self.seed == "3":
            self.moved_in_a_later_release()
        if self.seed == "4":
            time.sleep(60)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    root = tmp_path_factory.mktemp("engine")
    venv.create(root, symlinks=True)
    (root / "bin/vllm").write_text(f"#!{root}/bin/python\n# vllm.entrypoints\n")
    (root / "bin/vllm").chmod(0o755)
    site = root / "lib/python{}.{}/site-packages".format(*sys.version_info)
    (site / "vllm-0.32.0.dist-info").mkdir()
    modules = "entrypoints/cli/serve entrypoints/openai/api_server engine/arg_utils usage/usage_lib"
    for module in (*modules.split(), "platforms"):
        (site / "vllm" / module).parent.mkdir(parents=True, exist_ok=True)
        (site / f"vllm/{module}.py").write_text("from vllm import *")
    (site / "vllm/__init__.py").write_text(PACKAGE)
    return site / "vllm"


@pytest.fixture
def recipe(tmp_path, package, short_tmp):
    (package / "imports").write_text("")
    target = {**TARGET, "_tensors": {"lm_head.weight": [2, 2]}}
    base = {"model": target, "image": None, "engine": str(package.parents[3] / "bin/vllm")}
    return lambda **keys: Project(tmp_path).recipe(**{**base, "method": "ngram", "n": 2, **keys})


def imports(package):
    return len((package / "imports").read_text())


def test_a_refusal_points_at_the_key_that_causes_it(recipe, package):
    path = recipe(n=[2, 3], serve={"seed": 0, "block_size": 48})

    found = only(validate(path, engine=True).findings, "engine-refused")

    assert found.message == "vLLM refuses every setting: no kernel fits, None"
    assert "block_size: 48" in found.excerpt
    assert found.fix.startswith("vLLM accepts it without `block_size`.")
    assert imports(package) == 1
    assert validate(recipe(n=[2, 3], serve={"seed": 0}), engine=True).ok


def test_a_misspelt_tool_parser_is_refused_unless_a_plugin_may_bring_it(recipe):
    serve = {"tool_call_parser": "hermez"}
    assert (
        "hermez"
        in only(validate(recipe(serve=serve), engine=True).findings, "engine-refused").excerpt
    )
    assert validate(recipe(serve={**serve, "tool_parser_plugin": "/x.py"}), engine=True).ok


def test_one_n_is_refused_and_can_be_waived(recipe):
    keys = {"method": None, "draft": EAGLE3, "n": [3, 5]}
    found = only(validate(recipe(**keys), engine=True).findings, "engine-refused")
    assert found.message == "vLLM refuses eagle3 N=5: num_speculative_tokens is unlucky"
    assert found.excerpt.startswith("n:")
    assert validate(recipe(**keys, waive="engine-refused"), engine=True).ok


def test_a_variable_that_is_read_at_import_is_the_setting_s_own(recipe):
    fused = {"name": "b", "method": "ngram", "env": {"FUSED": "1"}, "serve": {"block_size": 48}}
    candidates = [{"name": "a", "method": "ngram", "env": {"EARLIER": "1"}}, fused]
    assert validate(recipe(method=None, n=None, candidates=candidates), engine=True).ok


def test_so_is_one_that_python_reads_as_it_starts(recipe, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['FUSED'] = '1'")
    path = recipe(serve={"block_size": 48}, env={"PYTHONPATH": str(tmp_path)})

    assert validate(path, engine=True).ok


def test_answers_are_kept_until_a_flag_a_variable_or_a_config_changes(recipe, package):
    for keys, so_far in (
        ({}, 1),
        ({}, 1),
        ({"serve": {"seed": 0}}, 2),
        ({"env": {"A": "1"}}, 3),
        ({"model": {**TARGET, "num_hidden_layers": 30}}, 4),
    ):
        assert validate(recipe(**keys), engine=True).ok
        assert imports(package) == so_far


def test_apply_stops_before_the_weights_on_the_answer_that_validate_got(
    recipe, package, cli, monkeypatch
):
    monkeypatch.setattr(local, "fetch_kit", lambda *_: pytest.fail("weights were fetched"))
    path = recipe(n=[2, 5])
    assert cli("validate", "--engine", path).status == 1
    for command in ("apply", "tune"):
        outcome = cli(command, path)
        assert outcome.status == 1
        assert "[engine-refused] vLLM refuses ngram N=5" in outcome.err
    assert imports(package) == 1


@pytest.mark.parametrize(
    ("seed", "words"), [(1, "available GPUs"), (2, "No such file"), (3, "later"), (4, "within 3 s")]
)
def test_a_failure_that_a_boot_need_not_share_is_a_note(recipe, monkeypatch, seed, words):
    if seed == 4:
        monkeypatch.setattr(questions, "PATIENCE", 3)
    verdict = validate(recipe(serve={"seed": seed}), engine=True, strict=True)
    assert verdict.ok
    assert words in only(verdict.findings, "unchecked").message


def test_a_secret_reaches_the_engine_and_nothing_else(recipe, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "made-up-value")
    path = recipe(serve={"block_size": 48}, env={"MY_TOKEN": "${MY_TOKEN}"})
    found = only(validate(path, engine=True).findings, "engine-refused")
    assert found.message.endswith("no kernel fits, [redacted]")
    kept = [file.read_text() for file in (paths.cache() / "answers").iterdir()]
    assert kept and "made-up-value" not in "".join(kept)


def test_someone_else_s_recipe_needs_consent_first(recipe, package, monkeypatch):
    theirs = read_source(recipe())
    object.__setattr__(theirs, "origin", "team/theirs")
    monkeypatch.setattr("specctl.api.recipes.open_source", lambda *_: theirs)
    assert validate("team/theirs").ok
    with pytest.raises(SpecctlError, match="needs your consent"):
        validate("team/theirs", engine=True)
    assert imports(package) == 0
    assert validate("team/theirs", engine=True, trust=True).ok
    assert imports(package) == 1


def test_a_wrapper_is_not_run(scripted):
    verdict = validate(scripted(), engine=True)
    assert verdict.ok
    assert any("recipe: The engine is a wrapper" in found.message for found in verdict.findings)
    assert scripted.boots() == []


def test_a_gpu_image_is_not_pulled_where_there_is_no_gpu(recipe, monkeypatch):
    monkeypatch.setattr(
        "specctl.runner.engine_check.asking.make_ready", lambda *_: pytest.fail("pulled")
    )
    monkeypatch.setattr("specctl.engine.machine.all_gpus", list)
    path = recipe(engine=None, image="vllm/vllm-openai:v0.27.1")
    assert "needs a GPU" in only(validate(path, engine=True).findings, "unchecked").message
