"""A variant gets the consent and the care for secrets that top-level keys get."""

from dataclasses import replace

import pytest

from specctl.lock.files import lock_text
from specctl.recipe.source import read_source
from specctl.registry.consent import requests_of
from tests.inputs.project import Project

TOKEN = "hf_" + "k" * 30


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def requests(path, *overrides):
    return requests_of(replace(read_source(path, overrides), origin="team/recipe"))


@pytest.mark.parametrize(
    "keys",
    [
        {"image": "example.org/vllm:1"},
        {"image": None, "engine": "./vllm"},
        {"serve": {"trust_remote_code": True}},
        {"serve": {"chat_template": "../outside.jinja"}},
        {"env": {"LD_PRELOAD": "./hook.so"}},
    ],
)
def test_a_variant_asks_for_what_the_top_level_would(project, keys):
    asked = requests(project.recipe(method="ngram", **keys))
    vary = [{"name": "a"}, {"name": "b", **keys}]
    assert asked and requests(project.recipe(method="ngram", vary=vary)) == asked


def test_what_a_lock_says_it_derived_for_a_variant_needs_consent(project):
    derived = [{"key": "ngram.env.LD_PRELOAD", "value": "./hook.so", "why": "speed"}]
    keys = {"engine": "system", "image": None, "pins": {"vllm": "0.32.0"}}
    keys["vary"] = [{"name": "a", "pins": {"derived": derived}}]
    assert requests(project.recipe(**keys, candidates=[{"name": "ngram", "method": "ngram"}]))
    # Here the candidate is named only later, so the variable must never be set.
    assert "LD_PRELOAD" not in lock_text(project.lock(**keys, method="ngram"))


def test_a_variants_secret_is_not_stored(project):
    vary = [{"name": "a", "env": {"HF_TOKEN": TOKEN}, "serve": {"api_key": "open-sesame"}}]
    lock = project.lock(method="ngram", image=None, engine="system", vary=vary)
    source = read_source(project.path)
    stored = lock_text(lock) + source.document.text
    assert TOKEN not in stored and "open-sesame" not in stored
    assert source.secrets == {"HF_TOKEN": TOKEN}


def test_one_variant_is_not_given_anothers_secret(project):
    vary = [{"name": name, "env": {"HF_TOKEN": TOKEN + name}} for name in "ab"]
    found = project.findings(method="ngram", image=None, engine="system", vary=vary)
    assert found[0].severity == "error" and "two different secrets" in found[0].message
