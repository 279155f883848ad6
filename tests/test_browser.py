"""The report in a real browser, wide and narrow."""

import shutil
from functools import partial

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.simulation import (
    SimulatedClient,
    measurement,
    setting,
    simulated_run,
    trial,
    workload,
)
from specctl.experiment.slo import Slo
from specctl.runner.runs.report import report_of
from tests.scripted.batching import Engine, Model
from tests.support import require

pytestmark = pytest.mark.slow

SLO = Slo(ttft_ms=100, tpot_ms=12)
NAME = "<img src=x>"


def connect(n, loop):
    return SimulatedClient(Engine(Model(acceptance=0.95, per_token=0.0002), n), loop)


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    """The report of a search for capacity, on the batching engine in simulated time."""
    folder, prompts = tmp_path_factory.mktemp("report"), [f"Prompt {n}" for n in range(1024)]
    load = workload(None, rate="max", slo=SLO, max_seconds=300)
    measurements = [
        measurement(
            setting(n, n).model_copy(update={"candidate": NAME if n else "baseline"}),
            *(n, 1, load, trial(partial(connect, n), load, prompts)),
        )
        for n in (0, 3)
    ]
    cost = {"gpu_hour": 2.5, "requests_per_s": 500}
    run = simulated_run(measurements, folder, method="ngram", n=[3], slo=SLO, cost=cost)
    file = folder / "report.html"
    file.write_text(report_of([run]))
    return file


@pytest.mark.parametrize("width", [1280, 800, 360])
def test_the_decision_comes_first_and_every_chart_and_table_fits(page_file, width):
    require(chromium := shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": 800}
        )
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(page_file.as_uri())
        decision = page.locator(".decision")
        pareto, *latencies = (
            page.locator("figure", has_text=title)
            for title in ("speed per user", "p95 TTFT", "p95 TPOT")
        )

        assert decision.inner_text().startswith(f"Deploy {NAME} N=3.")
        assert "For 500 requests/s you need" in decision.inner_text()
        assert decision.bounding_box()["y"] + decision.bounding_box()["height"] < 800
        assert "TPOT: time per output token" in page.locator(".terms").inner_text()
        assert pareto.get_by_text("Pareto front").is_visible()
        for chart, limit in zip(latencies, (100, 12), strict=True):
            assert chart.get_by_text(f"limit: {limit} ms").is_visible()
        for chart in page.locator("figure svg").all():
            box = chart.bounding_box()
            assert box["width"] > 280 and box["x"] + box["width"] <= width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert asked == [page_file.as_uri()]
