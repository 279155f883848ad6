"""Where `tune` tries a schedule, and how one is measured."""

from pathlib import Path

import pytest

from specctl.record.folder import RunFolder
from tests.runs.test_tune import tune

V2_LOG = "Using V2 Model Runner"
ASSISTANT = '{"model_type": "gemma4_assistant"}'


@pytest.mark.parametrize(
    ("version", "log", "n", "is_tried", "codes"),
    [
        ("0.27.1", V2_LOG, 3, False, ["schedule-unsupported"]),
        ("0.27.1", "", 4, True, ["schedule-slowed"]),
        ("0.32.0", V2_LOG, 3, True, []),
        ("0.32.0", V2_LOG, 4, False, ["schedule-slowed"]),
        ("0.34.0", V2_LOG, 4, True, []),
    ],
)
def test_by_version_and_runner(cli, scripted, version, log, n, is_tried, codes):
    scripted.script(accept=4, version=version, log=log)
    (scripted.folder / "draft" / "config.json").write_text(ASSISTANT)
    scripted.clock.cost = lambda n, concurrency: 1 + (0.05 if concurrency == 1 else 2) * n
    keys = {"method": "mtp", "draft": "./draft", "n": n, "load": {"concurrency": [1, 4]}}
    run = tune(cli, scripted, **keys)

    assert any("per_batch_size" in boot["argv"][-1] for boot in scripted.boots()) == is_tried
    assert [f["code"] for f in run["findings"] if f["code"].startswith("schedule")] == codes


def test_a_schedule_is_surveyed_once_for_each_of_its_n(cli, scripted, monkeypatch):
    monkeypatch.setattr("specctl.runner.boot.curves.ends_curve", lambda *_: False)
    speculative = {"num_speculative_tokens_per_batch_size": [[1, 4, 4], [5, 8, 1]]}
    load = {"concurrency": [1, 2, 8], "curve": True, "repeats": None}
    path = scripted(n=4, speculative=speculative, load=load | {"drain": False, "max_seconds": 6})
    folder = RunFolder(Path(cli("apply", path, "--json").json["folder"]))
    own = (measured for measured in folder.measurements() if measured.boot.setting.n)
    low, middle, high = (m.passes[0] for m in sorted(own, key=lambda m: m.outcome.workload.at_once))

    assert low.is_survey and high.is_survey and low == middle != high
