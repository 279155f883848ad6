"""A fault that every N shares, on real vLLM."""

import pytest

from tests import tiny


@pytest.mark.engine
def test_a_draft_that_cannot_be_loaded_costs_one_boot(cli, recipe, qwen3, tmp_path):
    draft = tiny.eagle3_draft(tmp_path / "draft")
    weights = draft / "model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"o_proj", b"x_proj", 1))
    (tmp_path / "prompts.txt").write_text("one\ntwo\nthree\nfour\n")
    path = recipe(model=qwen3, draft=draft, n=[1, 2, 3, 4, 5], dataset="./prompts.txt")
    run = cli("apply", path, "--json").json

    assert [result["status"] for result in run["results"]] == ["ok", *["failed"] * 5]
    assert run["boots"] == 2
    for skipped in run["results"][2:]:
        assert "does not depend on N" in skipped["findings"][0]["message"]
        assert "x_proj" in skipped["findings"][0]["message"]
