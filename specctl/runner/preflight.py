"""Locking a recipe on this machine, checking it, and refusing what must not run."""

import os
from dataclasses import dataclass, replace

from specctl.checks import preflight
from specctl.common.changes import Change, changes
from specctl.common.errors import FindingsError
from specctl.common.findings import Finding, error, finding, passes, tidy
from specctl.common.progress import log
from specctl.engine.gpus import all_gpus, granted
from specctl.engine.identify import identify
from specctl.lock.build import Purpose, build_lock
from specctl.lock.files import broken_pins, drift, lock_beside
from specctl.lock.hub import offline_by_environment
from specctl.lock.model import Lock
from specctl.lock.resolved import EngineFacts, Resolved, ResolvedVariant
from specctl.methods.hardware import Card, card_named
from specctl.recipe.source import Source


@dataclass(frozen=True)
class Checked:
    resolved: Resolved
    findings: list[Finding]


def check(
    source: Source, purpose: Purpose, *, update: bool = False, locked: bool = False
) -> Checked:
    """Lock the recipe, keeping the pins of a lock beside it, and run every check."""
    purpose = replace(purpose, offline=purpose.offline or offline_by_environment())
    beside = None if update else lock_beside(source)
    earlier = Lock.of(beside.recipe) if beside else None
    gpu = _first_gpu()

    def engine_of(variant: Source, locked_before: Lock | None) -> EngineFacts:
        quick, offline = purpose.metadata_only, purpose.offline
        facts = identify(variant, locked_before, quick=quick, offline=offline, update=update)
        return replace(facts, gpu=gpu)

    resolved = build_lock(source, engine_of, purpose, earlier)
    more = [found for found in beside.findings if found.code == "migrated"] if beside else []
    if locked and earlier and source.written_load:
        # The lock vouches for the file. A load that --set asks for is no drift.
        as_written = check(source.with_written_load(), purpose, locked=True).resolved
        more += [found for found in as_written.findings if found.code == "lock-drift"]
    elif not purpose.metadata_only:
        more += _drift_findings(resolved, earlier, locked)
    resolved = replace(resolved, findings=(*resolved.findings, *more))
    return Checked(resolved, preflight(resolved))


def ready_to_run(source: Source, purpose: Purpose, locked: bool, strict: bool) -> Checked:
    """Check the recipe, log its warnings, and raise unless it can be measured."""
    from specctl.engine.ready import pull_if_unknown

    checked = check(source, purpose, locked=locked)
    may_pull = (
        not source.recipe.servers
        and passes(checked.findings)
        and not (purpose.offline or offline_by_environment())
    )
    if may_pull and sum(map(pull_if_unknown, checked.resolved.variants)):
        checked = check(source, purpose, locked=locked)
    if passes(found for found in checked.findings if found.code != "lock-drift"):
        require_resolved(checked.resolved)
    require_no_errors(checked, strict)
    for found in checked.findings:
        if found.severity == "warning" or found.code == "lock-drift":
            log.warning("%s [%s] %s", found.severity, found.code, found.message)
    if checked.resolved.pins.unpinned:
        log.warning(
            "These could not be pinned, so they may change: %s.",
            "; ".join(checked.resolved.pins.unpinned),
        )
    # A waiver cannot stand in for a model or for prompts.
    unwaived = [found for found in checked.resolved.findings if found.code != "lock-drift"]
    require_no_errors(Checked(checked.resolved, source.locate(tidy(unwaived))))
    return checked


def require_resolved(resolved: Resolved, offline: bool = False) -> None:
    """With `offline`, what is not in the cache may stay unpinned."""
    if resolved.obstacles and not offline:
        raise resolved.obstacles[0]


def require_no_errors(checked: Checked, strict: bool = False) -> None:
    if not passes(checked.findings, strict):
        raise FindingsError([found for found in checked.findings if found.severity != "note"])


def _drift_findings(resolved: Resolved, earlier: Lock | None, locked: bool) -> list[Finding]:
    source = resolved.source
    found = list(resolved.of_each_variant(_broken_pins))
    if (
        earlier
        and not resolved.obstacles
        and (moved := _key_by_key(drift(earlier, resolved.lock, source.folder)))
    ):
        message = f"{source.lock_path.name} is out of date: {'; '.join(map(str, moved[:6]))}."
        found.append(
            finding(
                "error" if locked else "note", "lock-drift", message, "Run `specctl lock RECIPE`."
            )
        )
    elif locked and not (earlier or source.recipe.pins):
        found.append(
            error(
                "lock-drift",
                f"There is no lock file {source.lock_path}.",
                "Run `specctl lock RECIPE`.",
            )
        )
    return found


def _key_by_key(moved: list[Change]) -> list[Change]:
    """A variant's derived settings are one list, of which only keys and values count."""
    found = []
    for change in moved:
        if change.path.endswith(".pins.derived") and isinstance(change.a or change.b, list):
            a, b = ({one["key"]: one["value"] for one in of or ()} for of in (change.a, change.b))
            found += changes(a, b, path=change.path)
        else:
            found.append(change)
    return found


def _broken_pins(resolved: ResolvedVariant) -> list[Finding]:
    fix = "Restore it, or lock the recipe again. To ignore a pin, add `--set pins.NAME=`."
    return [
        error(
            "lock-drift",
            f"The lock pins {change.path} to {change.a}, but it is now {change.b}.",
            fix,
        )
        for change in broken_pins(resolved.source.recipe, resolved.lock)
    ]


def _first_gpu() -> Card | None:
    gpus = granted(all_gpus(), os.environ)
    if not gpus:
        return None
    card = card_named(gpus[0].name)
    return Card(card.name if card else gpus[0].name, gpus[0].platform, gpus[0].memory)
