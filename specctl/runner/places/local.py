"""Measuring on this machine."""

from specctl.engine.claims import usable_gpus
from specctl.engine.workspace import Workspace
from specctl.record.inputs import prompts_folder
from specctl.record.run import Run
from specctl.runner.boot.kit import Invocation, fetch_kit
from specctl.runner.boot.runner import boot_runner
from specctl.runner.engine_check.asking import require_accepted
from specctl.runner.options import RunOptions
from specctl.runner.places.place import Work
from specctl.runner.preflight import Checked
from specctl.runner.runs.identity import machine_for
from specctl.runner.runs.lifecycle import end_run, open_run
from specctl.runner.runs.report import preload_charts
from specctl.runner.runs.results import upload_and_read
from specctl.tracking.connection import preload


class ThisMachine:
    def measure(self, checked: Checked, options: RunOptions, work: Work) -> Run:
        resolved, matrix, info = checked.resolved, work.matrix, work.new_run(checked, options)
        if earlier := work.done_already(info, options.fresh):
            return earlier
        machine, needed = machine_for(resolved, options.runtime), matrix.gpus
        gpus = usable_gpus(machine, resolved.pins.platform, options.gpus, needed, resolved.lock.env)
        require_accepted(resolved, matrix.settings, options)
        kit = fetch_kit(resolved, options)  # before there is a run that a failure would leave empty
        with (
            Workspace("session") as scratch,
            open_run(info, resolved, matrix, options.fresh) as (run, info),
        ):
            work.on_open(run)
            invocation = Invocation(
                kit=kit,
                machine=machine,
                run=run.path,
                prompts=prompts_folder(resolved, run.path, scratch.folder),
                scratch=scratch.folder,
                original=work.original,
            )
            with boot_runner(invocation, gpus, needed, options.parallel) as runner:
                runner.while_booting = _preload
                info.findings += work.carry_out(runner)
            end_run(run, info)
        return upload_and_read(run, runner.started)


def _preload() -> None:
    """What the end of a run needs."""
    preload()
    preload_charts()


HERE = ThisMachine()
