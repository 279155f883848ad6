"""The Python API, beyond `apply`."""

import pandas as pd
import pytest

import specctl


@pytest.fixture
def keys(scripted, monkeypatch):
    monkeypatch.chdir(scripted.folder)
    return {
        "model": scripted.folder / "target",
        "method": "ngram",
        "n": (2, 4),
        "engine": "./vllm",
        "dataset": "./prompts.txt",
        "load": {"max_tokens": 12, "repeats": 2},
    }


def test_from_a_mapping_to_a_table_a_page_and_a_command(cli, keys, tmp_path):
    run = specctl.tune(keys, max_boots=2, set=["name=sweep"])
    table = pd.DataFrame(run.rows())

    assert (run.name, run.kind, run.boots) == ("sweep", "tune", 2)
    assert table["tokens_per_s"].tolist() == [result.tokens_per_s for result in run.results]
    assert table["ttft_ms_p50"].dtype == float
    n = int(table["n"].max())
    assert specctl.export(run, n=n) == cli("export", run.id, "-n", n).out
    assert '"num_speculative_tokens":4' in specctl.export(keys, n=4).replace(" ", "")
    page = specctl.report(run, output=tmp_path / "page.html")
    assert run.id in page == (tmp_path / "page.html").read_text()
    again = specctl.reproduce(run)
    assert (again.original, specctl.load_run(again.id).reproduces) == (run.id, run.id)


@pytest.mark.parametrize(
    "call",
    [
        lambda keys: specctl.apply({**keys, "modle": "x"}),
        lambda keys: specctl.apply({**keys, "n": object()}),
        lambda keys: specctl.apply([keys]),
        lambda keys: specctl.tune(keys, max_boots=1),
        lambda keys: specctl.export(keys, n=2, format="helm"),
    ],
)
def test_a_mistake_is_a_specctl_error(keys, call):
    with pytest.raises(specctl.SpecctlError):
        call(keys)
