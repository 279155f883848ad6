"""Results with chosen figures, for testing what is concluded from them."""

from pathlib import Path
from statistics import fmean

from benchmarks.servers import workload
from specctl.experiment.setting import Setting, Weights
from specctl.lock.model import Lock
from specctl.recipe.model import Recipe
from specctl.record.results import Result, Run

LOCK = Lock.of(Recipe(model="a/b", engine="cpu", dataset={"source": "edits"}, method="ngram", n=1))


def result(samples, n=2, method="ngram", concurrency=1, **figures):
    """`samples` are tokens per second, by boot and pass."""
    method = method if n else "none"
    if speedup := figures.get("speedup"):
        figures.setdefault("speedup_ci", (speedup / 1.005, speedup * 1.005))
    return Result(
        trial=f"{method}-{n}-{concurrency}-{samples}",
        candidate=method,
        draft=None,
        method=method,
        n=n,
        dataset="edits",
        concurrency=concurrency,
        temperature=0,
        tokens_per_s=fmean(value for boot in samples for value in boot),
        samples=samples,
        setting=Setting(candidate=method, method=method, n=n, target=Weights(name="a", pin="a")),
        workload=workload(4, 16, concurrency),
        **{"status": "ok", **figures},
    )


def run(*results):
    labels = {"name": "r", "created": "", "specctl": "", "model": "a/b", "folder": Path()}
    return Run(id="1", kind="apply", status="finished", results=list(results), **labels)
