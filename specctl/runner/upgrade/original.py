"""What an upgrade takes from its original run: one setting, its lock, and its answers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from specctl.analysis.choose import Choice, choose
from specctl.common import paths
from specctl.common.errors import InputError
from specctl.common.files import files_under, link_or_copy, read_cached, write_json
from specctl.common.progress import log
from specctl.experiment.setting import Setting
from specctl.lock.model import Lock
from specctl.planning.settings import setting_for
from specctl.recipe.model import Candidate, Variant
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.run import Run
from specctl.record.store import new_id
from specctl.runner.export.measured import require_booted
from specctl.runner.runs.lookup import RunLike, find_run
from specctl.runner.runs.original import stored_lock
from specctl.runner.runs.results import recorded

OLD, NEW = "old", "new"
_MARK = "upgrade.json"


@dataclass(frozen=True)
class Original:
    run: Run
    setting: Setting
    includes_baseline: bool  # The run recommends no speculation, so that is what may be deployed.

    @classmethod
    def find(cls, reference: RunLike, choice: Choice) -> "Original":
        """A step stands for its own original, so that `upgrade latest` can be repeated."""
        folder = find_run(reference)
        if isinstance(mark := read_cached(folder.path / _MARK), dict) and "original" in mark:
            log.info("Run %s is a step of an upgrade of %s.", folder.path.name, mark["original"])
            folder = find_run(str(mark["original"]))
        found = recorded(folder)
        if found.lock.servers:
            message = "`upgrade` starts servers itself, and this run measured running ones."
            fix = "Start the new version yourself, and `apply` it with the old one as `baseline`."
            raise InputError(message, fix)
        require_booted(found.run, choice)
        run, decision = found.run, choose(found.trials, found.run.variants, choice)
        # The original's times are not used, so a disturbed or undecided run will do.
        contender, best = decision.contender, decision.best
        checked = contender if contender and contender.has_succeeded else best
        if checked is None:
            labels = dict.fromkeys(t.result.label for t in found.trials if t.result.status == "ok")
            message = f"Run {run.id} has no such setting that succeeded on every workload."
            others = f"These settings have a trial that succeeded: {', '.join(labels)}."
            raise InputError(message, others if labels else "No trial succeeded.")
        return cls(run, checked.setting, bool(best and best.setting.is_baseline))

    def mark(self, step: RunFolder) -> None:
        write_json(step.path / _MARK, {"original": self.run.id})

    def source(self, rounds: int, overrides: Sequence[str]) -> Source:
        """Its lock, with that one setting."""
        source, setting = stored_lock(self.run, overrides), self.setting
        lock = RunFolder(self.run.folder).lock().under(setting.variant)
        recipe = source.recipe.under(setting.variant).model_copy(deep=True)
        recipe.candidates = [_only(lock, setting.without_variant())]
        if recipe.pins:  # Variants get what was derived, so it must be what consent has seen.
            sections = recipe.sections
            recipe.pins.derived = [
                one
                for one in recipe.pins.derived
                if sections.get(one.section, {}).get(one.name, ...) == one.value
            ]
        recipe.load.rounds, recipe.expect = rounds, []
        return replace(source, recipe=recipe)

    def copy_answers(self, settings: Sequence[Setting], folder: Path) -> Path:
        """A folder in which each of a step's settings finds its original, as in a reproduction.

        So old and new get the very same prompts, and score where they leave its answers.
        """
        copy, measured = RunFolder(folder), RunFolder(self.run.folder).measurements()
        for setting in settings:
            key = (self.setting.without_speculation() if setting.is_baseline else self.setting).key
            for one in (m for m in measured if (m.boot.setting.key, m.boot.round) == (key, 1)):
                boot = one.boot.model_copy(update={"id": new_id(), "setting": setting})
                copy.save_boot(boot)
                for file in files_under(one.folder):
                    place = copy.boot_folder(boot) / file.relative_to(one.folder.parent)
                    link_or_copy(file, place)
        return folder


def with_target(source: Source, to: str) -> Source:
    """The lock beside the same on another engine, which keeps the flags that it derived."""
    derived = source.recipe.pins.derived if source.recipe.pins else []
    serve = {one.name: one.value for one in derived if one.section == "serve"}
    variants = [Variant(name=OLD), Variant(name=NEW, serve=serve, **engine_key(to))]
    return replace(source, recipe=source.recipe.model_copy(update={"vary": variants}))


def engine_key(to: str) -> dict[str, str]:
    """The recipe's key for it: `image` or `engine`."""
    if to in ("cpu", "system"):
        return {"engine": to}
    if not to.strip() or not to.isprintable():
        raise InputError(f"--to {to!r} names no image or engine.", "Give one, as in a recipe.")
    path = paths.absolute(to, Path.cwd())
    if not (paths.is_local(to) or os.path.isfile(path)):  # noqa: PTH113
        return {"image": to}
    if not os.path.isfile(path) or not (to.endswith(".sif") or os.access(path, os.X_OK)):  # noqa: PTH113
        fix = "Give an image, a .sif file, cpu, system, or the path of `vllm`."
        raise InputError(f"--to {to}: there is no executable {path}.", fix)
    return {"image" if to.endswith(".sif") else "engine": str(path)}


def _only(lock: Lock, setting: Setting) -> Candidate:
    """From the lock, since that is what the user consents to."""
    for candidate in lock.candidates:
        own = setting_for(lock, candidate, setting.n)
        if setting.is_baseline and own.without_speculation().key == setting.key:
            plain: dict[str, Any] = {"method": "none", "draft": None, "n": None, "speculative": {}}
            return candidate.model_copy(update=plain)
        if own.key in setting.lineage:
            return candidate.model_copy(
                update={"n": [setting.n], "speculative": setting.speculative}
            )
    raise InputError(f"The run's lock does not hold {setting.label}.", "Apply the recipe again.")
