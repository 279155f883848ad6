"""What each format stored still opens whole. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest

import specctl
from specctl.datasets.stored import stored_prompts
from specctl.formats import FORMAT, Migrations
from specctl.lock.build import Purpose
from specctl.lock.files import lock_data
from specctl.planning.settings import settings_of
from specctl.planning.workloads import workloads_of
from specctl.recipe import tree
from specctl.recipe.source import read_source
from specctl.record.folder import RunFolder
from specctl.runner.preflight import check
from specctl.tracking.connection import mlflow_client

SAMPLES = Path(__file__).parent / "formats"
RUN = SAMPLES / "run-1"


def stored_results(run):
    """What was measured. Intervals, and what is concluded from them, follow today's rules."""
    concluded = {"speedup_ci", "speedup_ci_covers", "speedup_verdict", "max_rate_ci", "findings"}
    concluded |= {"gpus_needed", "cost_per_million_tokens"}
    undocumented = {"samples", "assumed_drift", "tokens_per_user_s_ci"}
    results = json.loads((run / "results.json").read_text())["results"]
    for result in (result for result in results if "cache_hit_rate" in result):
        result["prefix_cache_hit_rate"] = result.pop("cache_hit_rate")
    return [{k: v for k, v in r.items() if k not in concluded | undocumented} for r in results]


def holds(found, stored):
    """Later versions may add fields, and may reword messages."""
    if isinstance(stored, dict):
        prose = ("message", "fix", "summary", "advice", "fidelity_detail", "detail")
        return all(key in prose or holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == (pytest.approx(stored) if isinstance(stored, float) else stored)


def test_the_recipe_and_its_lock_name_the_settings_that_were_measured():
    lock = specctl.load_recipe(RUN / "lock.yaml")
    stored = (RUN / "lock.yaml").read_text()
    measured = {measurement.unit[:2] for measurement in RunFolder(RUN).measurements()}

    assert specctl.load_recipe(RUN / "recipe.yaml").n == [2, 6]
    assert holds(lock_data(lock), {**tree.parse(stored).plain(), "version": FORMAT})
    assert {(s.key, w.key) for s in settings_of(lock) for w in workloads_of(lock)} < measured


def test_the_run_folder_gives_its_stored_figures_again(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    (folder / "results.json").unlink()

    assert holds(cli("show", folder, "--json").json["results"], stored_results(RUN))
    assert cli("diff", folder, RUN, "--json").json["changes"] == []
    assert cli("report", folder, "-o", tmp_path / "report.html").status == 0
    assert "This ran on a CPU" in (tmp_path / "report.html").read_text()
    assert '"num_speculative_tokens": 6' in cli("export", folder, "-n", 6).out


def test_a_run_of_format_2_gives_its_figures_and_answers_again(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-2", tmp_path / "run")
    stored = stored_results(folder)
    (folder / "results.json").unlink()

    assert holds(cli("show", folder, "--json").json["results"], stored)
    assert "parcel" in cli("show", folder, "--answers").out


def test_a_run_of_format_2_keeps_its_variants_rates_and_costs(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-2-rates", tmp_path / "run")
    stored = stored_results(folder)
    (folder / "results.json").unlink()
    shown = cli("show", folder, "--json").json

    # A search is read by today's rule: the highest rate that a pass served within the limits.
    assert holds(shown["results"][:4], stored[:4])
    for found, old in zip(shown["results"][4:], stored[4:], strict=True):
        assert holds(found["curve"], old["curve"])
        assert found["max_rate"] == pytest.approx(old["max_rate"], rel=0.1)
    assert "It serves 1.8 requests/s per server." in " ".join(shown["decision"])
    assert cli("report", folder, "-o", tmp_path / "report.html").status == 0


def test_a_published_recipe_of_format_2_keeps_its_tools_and_turns(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("registry", "add", "team", SAMPLES / "registry-2")

    assert cli("registry", "pull", "team/gateway-log@1").status == 0
    pin = specctl.load_recipe("gateway-log.lock.yaml").pins.prompts["gateway-log"]
    prompts = stored_prompts(SAMPLES / "registry-2/published/gateway-log/1", pin.sha256)
    assert max(one.turn for one in prompts) == 4
    assert sum("tools" in one.shaping for one in prompts) == 12


@pytest.mark.parametrize(("version", "name"), [(1, "quickstart"), (2, "gateway-log")])
def test_an_mlflow_run_is_listed_and_fetched(cli, monkeypatch, mlflow_url, version, name):
    run = SAMPLES / f"run-{version}"
    stored = json.loads((run / "results.json").read_text())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    with mlflow_client() as client:
        tags = json.loads((SAMPLES / f"mlflow-{version}.json").read_text())["tags"]
        run_id = client.create_run(
            client.create_experiment(f"format-{version}"), tags=tags
        ).info.run_id
        client.log_artifacts(run_id, run)

    assert [row["id"] for row in cli("runs", "--recipe", name, "--json").json["runs"]] == [
        stored["id"]
    ]
    assert holds(cli("show", run_id, "--json").json["results"], stored_results(run))


def test_a_later_format_is_refused_with_advice(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    (folder / "run.json").write_text('{"version": 99}')
    outcome = cli("show", folder)

    assert outcome.status == 2
    assert "Upgrade specctl" in outcome.err


def test_the_released_columns_of_csv_keep_their_names(cli):
    header = cli("show", RUN, "--csv").out.partition("\n")[0]
    released = (
        "trial,baseline,candidate,draft,method,n,dataset,concurrency,temperature,status,"
        "tokens_per_s,speedup,speedup_ci_covers,mean_accepted_length,acceptance_rate,fidelity,"
        "speedup_low,speedup_high,per_position,findings,ttft_ms_p50,ttft_ms_p99,tpot_ms_p50,"
        "tpot_ms_p99,latency_ms_p50,latency_ms_p99"
    )

    assert set(released.split(",")) <= set(header.split(","))


def test_limits_that_were_given_as_flags_still_bind(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    info = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(info | {"limits": {"ttft": 450, "tpot": None}}))
    results = cli("show", folder, "--json").json["results"]

    assert [result["slo_met"] for result in results] == [True, False, False]


def test_steps_run_in_the_order_of_their_formats_from_the_one_stated():
    migrations = Migrations()
    migrations.step(to=3)(lambda data: data["steps"].append(3))
    migrations.step(to=2)(lambda data: data["steps"].append(2) or "It has changed.")

    for stated, steps in (({}, [2, 3]), ({"version": 2}, [3]), ({"version": FORMAT}, [])):
        notes = migrations.apply(data := {**stated, "steps": []}, "it")
        assert data == {"version": FORMAT, "steps": steps}
        assert notes == ["It has changed."] * (2 in steps)


def locked(path, *overrides):
    return check(read_source(path, overrides), Purpose(offline=True)).resolved


@pytest.mark.parametrize("sample", ["run-1", "run-2", "run-2-rates"])
@pytest.mark.parametrize("given", ["lock", "recipe"])
def test_an_old_run_is_planned_again_with_its_own_prompts_and_load(tmp_path, sample, given):
    folder = shutil.copytree(SAMPLES / sample, tmp_path / "run")
    shutil.copy(folder / "lock.yaml", folder / "recipe.lock.yaml")
    as_it_was_run = ["load.repeats=1"] if sample == "run-2" else []
    resolved = locked(folder / f"{given}.yaml", *as_it_was_run)
    measured = [one.outcome.workload for one in RunFolder(folder).measurements()]
    # The search for the highest rate has been replaced, with a note.
    old, new = (
        {one.key for one in workloads if not one.is_capacity}
        for workloads in (measured, workloads_of(resolved.lock))
    )

    assert new == old
    said = " ".join(found.message for found in resolved.findings if found.code == "migrated")
    assert {"run-2": "prefix cache", "run-2-rates": "rate: max"}.get(sample, "") in said
    assert not [f for f in resolved.findings if f.code == "migrated" and f.severity != "note"]


@pytest.fixture
def old_lock(scripted):
    """A lock of format 2 that sent only the messages of rows that also have `stop`."""
    row = {"messages": [{"role": "user", "content": "Count."}]}
    rows = scripted.folder / "rows.jsonl"
    rows.write_text(json.dumps(row))
    recipe = scripted(dataset="./rows.jsonl")
    messages_only = locked(recipe).pins.prompts["rows"].sha256
    rows.write_text(json.dumps(row | {"stop": ["9"]}))
    data = lock_data(locked(recipe).lock, scripted.folder) | {"version": 2}
    data["dataset"][0]["messages_only"] = True
    data["pins"]["prompts"]["rows"]["sha256"] = messages_only
    recipe.with_suffix(".lock.yaml").write_text(tree.dump(data))
    return recipe.with_suffix(".lock.yaml")


def test_an_old_lock_says_what_is_now_sent_differently(old_lock):
    resolved = locked(old_lock)
    said = {f.severity: f.message for f in resolved.findings if f.code == "migrated"}

    assert resolved.prompts["rows"][0].shaping == {"stop": ["9"]}
    assert "messages_only" in said["note"] and "gives different prompts" in said["warning"]
    assert "error" not in {found.severity for found in resolved.findings}


def test_an_old_lock_still_refuses_a_changed_file(old_lock):
    old_lock.with_name("rows.jsonl").write_text('{"prompt": "Something else"}')

    assert "dataset-changed" in {found.code for found in locked(old_lock).findings}


def test_a_version_from_a_later_specctl_is_refused_with_advice(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registry = shutil.copytree(SAMPLES / "registry-2", tmp_path / "team")
    next(registry.rglob("manifest.json")).write_text('{"version": 99}')
    cli("registry", "add", "team", registry)

    assert "Upgrade specctl" in cli("registry", "pull", "team/gateway-log@1").err


def test_a_run_of_format_3_gives_its_scanned_and_projected_figures_again(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-3", tmp_path / "run")
    stored = stored_results(folder)
    (folder / "results.json").unlink()
    shown = cli("show", folder, "--json").json
    for result in (result for result in stored if result["measured_on"] == "scan"):
        # The sample lists positions that this N never drafted.
        assert not any(result["per_position"][result["n"] :])
        del result["per_position"][result["n"] :]

    assert holds(shown["results"], stored)
    assert {result["measured_on"] for result in shown["results"]} == {"boot", "scan"}
    assert '"num_speculative_tokens": 4' in cli("export", folder).out


def test_a_published_run_of_format_3_opens_from_its_samples(cli):
    cli("registry", "add", "team", SAMPLES / "registry-3")
    found = cli("show", "team/curve@1", "--json").json["results"]

    assert [one["speedup"] for one in found] == pytest.approx(
        [one["speedup"] for one in stored_results(SAMPLES / "run-3")]
    )
