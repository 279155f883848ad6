"""The HTML report of one or more runs, each with the command that deploys its verdict."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from specctl.analysis.across_runs.diff import diff_runs
from specctl.analysis.choose import Choice
from specctl.analysis.recorded import Recorded
from specctl.common.errors import InputError
from specctl.record import store
from specctl.render.exports import export
from specctl.runner.export.measured import measured_deployment


def preload_charts() -> None:
    """Matplotlib takes seconds to load, and more to list the fonts at its first use."""
    import_module("specctl.render.report")


def report_of(runs: Sequence[Recorded]) -> str:
    """Of two runs, it opens with the second against the first."""
    from specctl.render.report import report  # Matplotlib is slow to load.

    commands = {found.run.id: _deploy_command(found) for found in runs}
    return report(
        runs, commands, diff_runs(runs[0], runs[1], gate=True) if len(runs) == 2 else None
    )


def _deploy_command(recorded: Recorded) -> str | None:
    """None for someone else's run, whose export also lists what it asks for consent to."""
    run, chosen = recorded.run, recorded.run.chosen_results
    is_own = run.folder.resolve().is_relative_to(store.runs_folder().resolve())
    if chosen and is_own and not recorded.lock.servers:
        with suppress(InputError):
            deployment = measured_deployment(run, chosen[0].setting, Choice(), None)
            return export(deployment, "docker" if deployment.image else "shell")
    return None
