"""Secrets written into a recipe."""

from pathlib import Path

import pytest

from specctl.recipe.source import parse_source

RECIPE = "# Ours.\nmodel: acme/small\nmethod: ngram\nn: 2\nengine: cpu\ndataset: gsm8k\n"
PATH = Path("recipe.yaml")


@pytest.mark.parametrize(
    ("written", "overrides"),
    [
        ("env: {MY_TOKEN: qz7}", []),
        ("env:\n  - MY_TOKEN=qz7", []),
        ("serve: {api_key: qz7}", []),
        ("env: {MY_TOKEN: 'qz7''s-long-enough'}", []),
        ('env: {MY_TOKEN: "qz7\\\\long-enough"}', []),
        ("env:\n  MY_TOKEN: >-\n    qz7-first-line\n    qz7-second-line", []),
        ("env: {MY_TOKEN: qz7-replaced}", ["env.MY_TOKEN=${MY_TOKEN}"]),
        ("serve: {api_key: qz7-removed}", ["serve.api_key="]),
    ],
)
def test_a_secret_is_not_kept_however_it_is_written(written, overrides):
    source = parse_source(f"{RECIPE}{written}\n", PATH, overrides)
    assert "qz7" not in source.document.text
    assert "qz7" not in str(source.locate(source.findings))
    assert parse_source(source.document.text, PATH).recipe == source.recipe


def test_the_secret_is_used_and_its_line_is_named():
    source = parse_source(RECIPE + "env:\n  MY_TOKEN: qz7\n", PATH, ["n=5"])
    assert source.secrets == {"MY_TOKEN": "qz7"}
    assert [found.line for found in source.locate(source.findings)] == [8]
    assert "n: 2\n" in source.document.text


def test_a_recipe_without_a_secret_is_kept_as_written():
    source = parse_source(RECIPE, PATH, ["env.MY_TOKEN=qz7"])
    assert source.document.text == RECIPE
