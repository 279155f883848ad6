"""The verdict on variants, wherever a run is shown."""

import csv
import io
from pathlib import Path

from specctl.record.folder import RESULTS, RunFolder, save_pass
from tests.scripted.rig import Rig

SECONDS = {("old", None): 8, ("old", 2): 4, ("<new>", None): 3, ("<new>", 2): 2}


def retime(folder):
    """Give each request of a finished run the time that SECONDS has for its server."""
    for one in RunFolder(folder).measurements():
        seconds = SECONDS[one.boot.setting.variant, one.boot.setting.n]
        for number, timed in enumerate(one.passes, 1):
            timed.latency = [seconds] * len(timed.tokens)
            timed.seconds = sum(timed.latency)
            save_pass(one.folder, number, timed, None)
    (folder / RESULTS).unlink()


def test_the_faster_variant_wins_although_the_slower_gains_more_from_speculation(cli, scripted):
    Rig(scripted.folder / "new").script(version="0.33.0")
    vary = [{"name": "old"}, {"name": "<new>", "engine": "./new/vllm"}]
    retime(Path(cli("apply", scripted(n=2, vary=vary), "--json").json["folder"]))
    run = cli("show", "--json").json

    (verdict,) = run["variants"]
    assert (verdict["winner"], run["recommendations"][0]["variant"]) == ("<new>", "<new>")
    assert [one["vllm"] for one in verdict["standings"]] == ["0.32.0", "0.33.0"]
    shown = cli("show").out
    assert "Variants: <new> wins, at 2.00x" in shown and "vLLM 0.32.0 and 0.33.0" in shown
    assert "under <new>" in run["decision"][0]
    rows = csv.DictReader(io.StringIO(cli("show", "--csv").out))
    standings = {(row["variant"], row["variant_verdict"]) for row in rows}
    assert standings == {("old", "slower"), ("<new>", "fastest")}
    cli("report", "-o", report := scripted.folder / "report.html")
    assert "&lt;new&gt; wins" in report.read_text() and "<new>" not in report.read_text()
