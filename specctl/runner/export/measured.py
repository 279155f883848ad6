"""Which setting of a run to export, and what the run's record adds to it."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace

from specctl.analysis.choose import Choice, choose
from specctl.analysis.recorded import Recorded
from specctl.common.errors import InputError, SpecctlError
from specctl.engine import environments, inherited
from specctl.experiment.setting import Setting
from specctl.lock.model import Lock
from specctl.recipe.secrets import placeholder
from specctl.record.folder import RunFolder
from specctl.record.model import BootRecord
from specctl.record.results import Result, most_booted
from specctl.record.run import Run
from specctl.render.decision import export_remarks
from specctl.render.exports import Deployment
from specctl.runner.export.deployment import deployment_of, left_out
from specctl.runner.summary import with_decision


def measured_deployment(
    run: Run, setting: Setting, choice: Choice, image: str | None, remarks: Sequence[str] = ()
) -> Deployment:
    """The setting with the variables, files and number of replicas that the run recorded."""
    folder = RunFolder(run.folder)
    lock = folder.lock().under(setting.variant)
    replicas = replicas_needed(setting, list(filter(choice.covers, run.results)))
    setting, notes = _with_variables(folder, lock, setting, same_engine=not image)
    files = {setting.serve[flag]: run.folder / "files" / sha for flag, sha in setting.files.items()}
    remarks = [*remarks, *notes, *left_out(run.findings, setting)]
    return replace(deployment_of(lock, setting, files, image, remarks), replicas=replicas)


def replicas_needed(setting: Setting, results: Sequence[Result]) -> int | None:
    """Enough for the most demanding workload. None unless the run counted GPUs."""
    own = (result for result in most_booted(results) if result.setting.key == setting.key)
    counts = [result.gpus_needed for result in own if result.gpus_needed]
    return math.ceil(max(counts) / setting.gpus) if counts else None


def _with_variables(
    run: RunFolder, lock: Lock, setting: Setting, same_engine: bool
) -> tuple[Setting, list[str]]:
    """The setting with every variable that shaped its measurement, and remarks on them."""
    boots = [boot for boot in run.boots() if boot.setting.key == setting.key]
    if not boots:
        return setting, []
    boot, remarks = boots[-1], []
    from_shell = _from_the_shell(boot, lock, same_engine)
    every_variable = environments.cpu_env({"enforce_eager": True})
    cpu_tuning = {name: boot.env[name] for name in every_variable if name in boot.env}
    if lock.engine and not same_engine:
        local = [*cpu_tuning, *filter(inherited.is_for_this_cpu, from_shell)]
        cpu_tuning, from_shell = {}, {n: v for n, v in from_shell.items() if n not in local}
        if names := ", ".join(name for name in local if name not in setting.env):
            remarks.append(
                f"These variables are left out, as they suit this machine's CPU: {names}."
            )
    if names := ", ".join(from_shell):
        remarks.append(
            f"The measured server inherited {names} from the shell, so they are set here."
        )
    for name, value in boot.machine.environment.items():
        if inherited.is_apptainer_mount(name):
            remarks.append(
                f"It was measured with {name}={shlex.quote(value)}. Mount the same paths."
            )
    if lock.engine and not same_engine and boot.machine.files:
        remarks.append(f"These paths must exist in the image: {', '.join(boot.machine.files)}.")
    stated = {name: _measured_value(boot, name, value) for name, value in setting.env.items()}
    env = (cpu_tuning if same_engine else {}) | from_shell | stated
    return setting.model_copy(update={"env": env}), remarks


def _from_the_shell(boot: BootRecord, lock: Lock, same_engine: bool) -> dict[str, str]:
    recorded = boot.machine.environment
    if lock.engine:
        # The record also holds the values behind other candidates' `${NAME}`.
        declared = {name for candidate in lock.candidates for name in candidate.env}
        passed = {n: v for n, v in recorded.items() if n not in declared or inherited.is_counted(n)}
        variables = inherited.for_deployment(passed, same_engine)
    else:
        variables = inherited.inside_apptainer(recorded)
    return {name: value for name, value in variables.items() if name not in boot.env}


def _measured_value(boot: BootRecord, name: str, value: str) -> str:
    """The value behind `${NAME}`. A secret is absent or hashed, so it stays a name."""
    recorded = boot.machine.environment.get(name)
    if value != placeholder(name) or recorded is None or recorded.startswith("sha256:"):
        return value
    return recorded


def setting_to_deploy(recorded: Recorded, choice: Choice) -> tuple[Setting, list[str]]:
    """An undecided run gives none, unless `choice` narrows it to a setting or a load."""
    run = recorded.run
    if run.results and not any(map(choice.covers, run.results)):
        measured = "; ".join(dict.fromkeys(result.workload_label for result in run.results))
        raise InputError(f"Run {run.id} has no such workload.", f"It measured: {measured}.")
    if not any(choice.admits(result.setting) for result in run.results):
        labels = ", ".join(dict.fromkeys(result.label for result in run.results)) or "nothing"
        raise InputError(f"Run {run.id} has no such setting.", f"It measured: {labels}.")
    require_booted(run, choice)
    _require_fastest_booted(run, choice)
    decision = choose(recorded.trials, run.variants, choice)
    decided = with_decision(run, decision, recorded.lock)
    if decision.best is None or (decision.verdict == "undecided" and choice == Choice()):
        raise _refusal(decided, can_be_chosen=decision.best is not None)
    return decision.best.setting, export_remarks(decided, decision.best.results)


def require_booted(run: Run, choice: Choice) -> None:
    """A scan's server has other flags, so it vouches for no setting."""
    if {r.measured_on for r in run.results if choice.admits(r.setting)} == {"scan"}:
        message = f"Run {run.id} measured that setting only in a scan, with other flags."
        raise InputError(message, "Apply the recipe with that N alone, and use that run.")


def _require_fastest_booted(run: Run, choice: Choice) -> None:
    """Where the user asks for a load's best setting, and names none."""
    if not choice.concurrency or choice.n or choice.candidate:
        return
    covered = {result.workload.key for result in run.results if choice.covers(result)}
    for pick in run.recommendations:
        if pick.overlooked and pick.workload in covered:
            raise SpecctlError(
                f"The best setting at concurrency {pick.concurrency} is {pick.summary}.",
                "Apply the recipe to boot it, or choose another setting with -n.",
            )


def _refusal(run: Run, can_be_chosen: bool) -> SpecctlError:
    message = "\n    ".join([f"Run {run.id} has no setting to export.", *run.decision])
    if can_be_chosen:
        return SpecctlError(
            message, "To export a setting anyway, choose it with --candidate and -n."
        )
    codes = ", ".join(dict.fromkeys(found.code for r in run.results for found in r.doubts))
    waive = f" Fix or waive what they say ({codes}), and apply again." if codes else ""
    waive += " To export a setting without that evidence, give `export` the recipe and -n."
    return SpecctlError(message, f"`specctl show {run.id}` has the findings.{waive}")
