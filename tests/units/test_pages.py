"""Tables and pages, on constructed results."""

import pytest

from benchmarks.capacity import CASES, search_load
from benchmarks.queues import passes_on
from benchmarks.simulation import measurement
from specctl.experiment.figures import Percentiles
from specctl.experiment.slo import Slo
from specctl.render import charts
from specctl.render.first_page import key_figures
from specctl.render.page import Page, Table
from specctl.render.runs import ending_page, run_page
from tests.units.results import run_of, setting, sweep


def shown(page, capsys):
    page.show()
    return capsys.readouterr().out


def test_the_curve_is_one_table_within_100_columns(capsys):
    speeds = {1: 2.0, 16: 1.8, 256: 1.5}
    run = run_of(sweep({2: speeds}), slo=Slo(tpot_ms=30)).run
    table = shown(ending_page(run), capsys).partition("at p95.\n")[2].partition("\nNext")[0]
    heading, *rows = table.splitlines()

    assert heading.split()[0::7] == ["concurrency", "length"] and heading.endswith("SLO")
    assert [row.split()[0] for row in rows] == ["1", "16", "256"]
    assert max(map(len, table.splitlines())) <= 100


def test_show_has_the_percentile_that_the_slo_names_with_itl_and_goodput(capsys):
    run = run_of(sweep({2: 2.0}), slo=Slo(tpot_ms=30, percentile=99)).run
    times = Percentiles(mean=5, p50=4, p90=6, p95=7, p99=28)
    run.results = [r.model_copy(update={"tpot_ms": times, "itl_ms": times}) for r in run.results]
    text = run_page(run).markdown()

    assert "| TPOT p50/p99, ms | ITL p50/p99, ms |" in text and "goodput" in text
    assert "| 4.0 / 28.0 | 4.0 / 28.0 |" in text


@pytest.mark.parametrize(("columns", "parts"), [(5, [5]), (8, [8]), (12, [7, 6])])
def test_a_wide_table_wraps_its_headings_before_it_splits_evenly(capsys, columns, parts):
    table = Table(["acceptance length"] * columns, [["1.0"] * columns])

    assert [len(part.columns) for part in table.fitted(100)] == parts
    assert max(map(len, shown(Page([table]), capsys).splitlines())) <= 100


def test_the_report_orders_speed_ups_as_numbers_and_counts_gpus_for_the_heaviest_load():
    recorded = run_of(sweep({2: {1: 12.0, 4: 2.0}}))
    run = recorded.run
    run.results = [r.model_copy(update={"gpus_needed": r.concurrency}) for r in run.results]

    assert [figure for _, figure, _ in key_figures(run, recorded.lock)] == ["2.00x to 12.00x", "4"]


def test_a_baseline_that_went_on_alone_is_listed_once():
    queue = CASES["8 slots"]
    load = search_load(queue, max_seconds=60)
    plain, slower = (passes_on(one, load) for one in (queue, queue.slowed(2)))
    boots = [(None, 1, plain), (2, 1, slower), (None, 2, plain)]
    measured = [measurement(setting(n), n or 0, number, load, own) for n, number, own in boots]
    run = run_of(measured, cost={"requests_per_s": 1000}).run

    baseline, candidate = run.results
    assert (run.verdict, run.chosen_results, len(baseline.boot_ids)) == ("plain", [baseline], 2)
    assert baseline.gpus_needed and candidate.baseline == baseline.trial


def test_a_loss_is_not_also_called_a_small_gain():
    verdict = " ".join(run_of(sweep({2: 0.5})).run.decision)

    assert "is slower than the baseline" in verdict and "too small to matter" not in verdict


def test_a_setting_that_is_ruled_out_is_not_offered_more_rounds():
    run = run_of(sweep({2: {1: 1.08, 32: 0.5}})).run

    assert run.verdict == "plain" and "gain_unproven" in [reason.kind for reason in run.reasons]
    assert "More rounds" not in str(run.decision)


def test_equal_times_are_charted_where_rounding_puts_p99_below_the_median():
    times = Percentiles(mean=5, p50=5 + 1e-15, p90=5, p95=5, p99=5)
    results = [r.model_copy(update={"tpot_ms": times}) for r in run_of(sweep({2: 2.0})).run.results]

    assert "line to p99" in charts.time_per_token(results)
