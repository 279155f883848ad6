"""The scan's plugin on real vLLM."""

from pathlib import Path

import pytest

from specctl.analysis import scan
from specctl.record.folder import RunFolder
from tests import tiny
from tests.support import by_n


@pytest.mark.engine
@pytest.mark.usefixtures("unasked")
def test_a_scanned_n_has_the_tokens_and_acceptance_of_its_own_boot(
    cli, recipe, qwen3, tmp_path, monkeypatch
):
    # Times on a shared CPU are noise, so they decide nothing here: the smaller N gets the boot.
    monkeypatch.setattr(
        scan, "_leaders", lambda trials, _: [t.setting.key for t in trials if t.setting.n == 2]
    )
    monkeypatch.setattr(scan, "_rivals", lambda *_: [])
    monkeypatch.setattr(scan, "_DISAGREEMENT", float("inf"))
    draft, load = tiny.eagle3_draft(tmp_path / "draft"), {"scan": True, "drain": True}
    run = cli("apply", recipe(model=qwen3, draft=draft, n=[2, 4], load=load), "--json").json

    assert [found for found in run["findings"] if found["code"] == "not-scanned"] == []
    assert (run["boots"], by_n(run)[4]["measured_on"]) == (3, "scan")
    measurements = RunFolder(Path(run["folder"])).measurements(with_scans=True)
    scanned, booted = (measured for measured in measurements if measured.boot.setting.n == 2)
    assert (scanned.boot.scan, booted.boot.scan) == ([2, 4], [])
    assert scanned.first_token_ids() == booted.first_token_ids() != []
    ours, theirs = scanned.samples.counters, booted.samples.counters
    assert (ours.drafts, ours.drafted) == (theirs.drafts, theirs.drafted)
    assert 0 < ours.accepted < ours.drafted
    assert ours.per_position == [*theirs.per_position, 0, 0]
    assert min(by_n(run)[2]["step_ms"].values()) > 0
