"""The parameters, metrics and tags under which a run is indexed in MLflow."""

import json
import re
from typing import Any

from specctl import formats
from specctl.common.changes import shown
from specctl.common.text import one_line
from specctl.experiment.figures import Place, flattened
from specctl.lock.model import Lock
from specctl.record.quality import quality_figures
from specctl.record.results import Result
from specctl.record.run import Run, listing_of, speedup_range

ID_TAG, ROLE_TAG, TRIAL_TAG = "specctl.id", "specctl.role", "specctl.trial"
LISTING_TAG, COMPLETE_TAG = "specctl.listing", "specctl.complete"
FORMAT_TAG, FORMAT = "specctl.format", str(formats.FORMAT)
PARENT_TAG, DESCRIPTION_TAG = "mlflow.parentRunId", "mlflow.note.content"

_LONGEST_VALUE = 5000


def run_name(run: Run, has_ended: bool = True) -> str:
    """MLflow's run list shows no metric until asked, and only about 16 characters of a name."""
    if not (has_ended and run.decision):
        return f"{run.name} {run.id}"
    results = run.contender_results
    speedups = speedup_range(result.speedup for result in results if result.is_trusted)
    gain = f" {speedups} with {results[0].label}" if speedups else ""
    return f"{run.verdict}{gain}: {run.name} {run.id}"


def run_params(run: Run, lock: Lock) -> dict[str, str]:
    model, _, commit = lock.model.partition("@")
    return texts(
        recipe=run.name,
        model=model,
        model_commit=commit or None,
        methods=",".join(lock.methods),
        image=lock.image,
        engine=lock.engine,
        servers=lock.servers,
        datasets=",".join(dataset.name for dataset in lock.dataset),
        **{f"load.{key}": value for key, value in lock.load.to_json().items()},
    )


def run_tags(run: Run, lock: Lock) -> dict[str, str]:
    return {
        **_machine_tags(run),
        **texts(
            **{
                "specctl.kind": run.kind,
                "specctl.status": run.status,
                "specctl.verdict": run.verdict,
                "specctl.version": run.specctl,
                "specctl.reproduces": run.reproduces,
                "specctl.waived": ",".join(lock.waive) or None,
                LISTING_TAG: json.dumps(listing_of(run, lock.methods).to_json()),
            }
        ),
    }


def description(run: Run) -> dict[str, str]:
    """The answer, as an indented block: MLflow reads Markdown, and names must stay text."""
    block = "\n".join(f"    {one_line(line)}" for line in run.decision)
    text = f"The verdict (charts are in the artifact `report.html`):\n\n{block}"
    return texts(**{DESCRIPTION_TAG: text}) if run.decision else {}


def run_metrics(run: Run) -> dict[str, float]:
    """The speed-up of the setting to deploy, at its best load and at its worst."""
    speedups = [result.speedup for result in run.chosen_results if result.speedup]
    return {"best_speedup": max(speedups), "least_speedup": min(speedups)} if speedups else {}


def trial_params(run: Run, result: Result) -> dict[str, str]:
    setting = result.setting
    draft, _, draft_commit = (result.draft or "").partition("@")
    sections = {"serve": setting.serve, "speculative": setting.speculative, "env": setting.env}
    return texts(
        model=run.model.partition("@")[0],
        method=result.method,
        n=result.n,
        candidate=result.candidate,
        variant=result.variant,
        url=setting.url,
        draft=draft or None,
        draft_commit=draft_commit or None,
        **result.workload.to_json(),
        **{f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()},
    )


def trial_tags(run: Run, lock: Lock, result: Result) -> dict[str, str]:
    under = lock.under(result.variant)
    own = {
        "image": under.image,
        "engine": under.engine,
        "vllm": under.pins.vllm if result.variant else None,
        "specctl.baseline": result.baseline,
        "specctl.scan": result.measured_on == "scan" or None,
        "specctl.rate": result.rate,
        "specctl.fidelity": result.fidelity,
        "specctl.quality": result.quality and result.quality.verdict,
        "specctl.findings": ",".join(found.code for found in result.findings) or None,
        "specctl.interval_covers": result.speedup_ci_covers,
    }
    shared = _machine_tags(run)
    if result.variant:  # The run's version may be another variant's.
        shared.pop("vllm", None)
    return shared | texts(**own)


def trial_metrics(result: Result) -> dict[str, float]:
    figures = flattened(result, Place.MLFLOW) | quality_figures(result.quality)
    return {name: value for name, value in figures.items() if value is not None}


def _machine_tags(run: Run) -> dict[str, str]:
    machine = run.machine
    if machine is None:
        return {}
    return texts(
        host=machine.host,
        cpu=machine.cpu,
        gpu=machine.gpus[0].name if machine.gpus else None,
        gpu_count=len(machine.gpus),
        driver=machine.driver,
        rocm=machine.rocm,
        vllm=run.vllm,
    )


def texts(**values: Any) -> dict[str, str]:
    """Within what MLflow allows in keys and values."""
    return {
        re.sub(r"[^\w.-]", "_", key)[:240]: shown(value)[:_LONGEST_VALUE]
        for key, value in values.items()
        if value is not None
    }
