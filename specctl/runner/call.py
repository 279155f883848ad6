"""One call of `apply`, `tune` or `reproduce`: which run it is, and that run's life."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from specctl.analysis.trials import Pair
from specctl.common.errors import InputError
from specctl.common.files import hash_data
from specctl.common.findings import Finding
from specctl.common.progress import log
from specctl.common.version import __version__
from specctl.engine.identify import identity, make_ready
from specctl.engine.machine import Machine, read_machine
from specctl.engine.workspace import Workspace
from specctl.lock.files import lock_data
from specctl.lock.resolved import Resolved
from specctl.plan.boots import Unit
from specctl.record import store
from specctl.record.folder import RunBusy, RunFolder
from specctl.record.model import Kind, LatencyLimits, RunInfo
from specctl.record.results import Run
from specctl.runner import finishing, reuse
from specctl.runner.job import (
    Job,
    Patience,
    estimated_weights,
    fetch_inputs,
    store_inputs,
    store_prompts,
)
from specctl.runner.session import Placing, Session, session, usable_gpus
from specctl.runner.sweep import Sweep


@dataclass(frozen=True)
class Options:
    fresh: bool = False
    offline: bool = False
    profile: bool = False
    runtime: str = "docker"
    placing: Placing = field(default_factory=Placing)
    patience: Patience = field(default_factory=Patience)
    limits: LatencyLimits = field(default_factory=LatencyLimits)


@dataclass
class Call:
    resolved: Resolved
    findings: list[Finding]
    sweep: Sweep
    options: Options
    kind: Kind = "apply"
    original: RunFolder | None = None
    cluster: Any = None  # stands in for the machine when the boots run elsewhere
    variant: Any = None  # whatever else makes this call a different one

    @cached_property
    def machine(self) -> Machine:
        return read_machine(self.resolved.engine.platform, not self.resolved.lock.image)

    @cached_property
    def scope(self) -> str:
        """All that can affect a result, beyond a trial's own setting and workload."""
        lock, options = self.resolved.lock, self.options
        where = self.cluster or self.machine.model_dump(mode="json", exclude={"memory"})
        how = [
            lock.network,
            lock.private,
            options.profile,
            options.runtime,
            vars(options.placing),
            __version__,
        ]
        return hash_data([where, identity(self.resolved), how])[:16]

    @cached_property
    def key(self) -> str:
        original = self.original.info().id if self.original else None
        details = [self.kind, self.options.limits.to_json(), original, self.variant]
        return hash_data([self.scope, lock_data(self.resolved.lock), details])[:16]

    def reusable(self) -> dict[Unit, Pair]:
        if self.options.fresh or self.original:
            return {}
        lock = self.resolved.lock
        return reuse.reusable(self.scope, lock.model, self.sweep.units, lock.waive)

    def unchanged(self) -> Run | None:
        """The earlier run that already answers this very call."""
        earlier = None if self.options.fresh or self.original else reuse.same_call(self.key)
        with suppress(InputError):
            if earlier and (info := earlier.info()).status == "finished":
                if any(found.code == "budget-spent" for found in info.findings):
                    return None
                log.info(
                    "Nothing has changed, so run %s is reused; --fresh measures again.", info.id
                )
                return finishing.deliver(earlier, boots=0, reused=[info.id])
        return None

    def fetch(self) -> Callable[[RunFolder, Path], Job]:
        """Get the engine and the weights, before there is a run that a failure would leave empty.

        The function returned takes the run, and a folder for a private run's prompts.
        """
        resolved, options = self.resolved, self.options
        engine = make_ready(resolved, options.offline, options.runtime)
        inputs = fetch_inputs(resolved, options.offline)

        def job(run: RunFolder, private: Path) -> Job:
            if resolved.lock.private:
                store_prompts(private, resolved)
            return Job(
                run=run.path,
                engine=engine,
                inputs=inputs,
                prompts=private if resolved.lock.private else run.path,
                private=resolved.lock.private,
                estimated_weights=estimated_weights(resolved),
                patience=options.patience,
                profile=options.profile,
                original=self.original.path if self.original else None,
                secrets=resolved.source.secrets,
            )

        return job

    def run_here(self, work: Callable[[RunFolder, Session], list[Finding]]) -> Run:
        placing, needed = self.options.placing, self.sweep.gpus
        platform = self.resolved.engine.platform
        gpus = usable_gpus(self.machine, platform, placing, needed, self.resolved.lock.env)
        job_for = self.fetch()
        with Workspace("session") as private, self.open_run() as (run, info):
            job, meanwhile = job_for(run, private.folder), finishing.prepare
            with session(job, self.machine, gpus, needed, placing.parallel, meanwhile) as here:
                info.findings += work(run, here)
            finishing.conclude(run, info)
        return finishing.deliver(run, here.started)

    @contextmanager
    def open_run(self) -> Iterator[tuple[RunFolder, RunInfo]]:
        """The interrupted run of this call, or a new one that takes over what it can."""
        with ExitStack() as stack:
            run, info = self._resume(stack) or self._create(stack)
            try:
                yield run, info
            except BaseException:
                log.warning(
                    "Run %s keeps its finished trials; the same command continues.", info.id
                )
                raise

    def _resume(self, stack: ExitStack) -> tuple[RunFolder, RunInfo] | None:
        earlier = None if self.options.fresh else reuse.same_call(self.key)
        with suppress(InputError, RunBusy):
            if earlier and earlier.info().status in ("interrupted", "submitted"):
                stack.enter_context(earlier.held())
                info = earlier.info()
                if info.ended is None:
                    log.info("Continuing run %s", info.id)
                    info.status = "running"
                    store.mark_pending(info.id)
                    earlier.save(info)
                    return earlier, info
        return None

    def _create(self, stack: ExitStack) -> tuple[RunFolder, RunInfo]:
        lock = self.resolved.lock
        info = RunInfo(
            id=store.new_id(),
            name=str(lock.name),
            kind=self.kind,
            specctl=__version__,
            model=lock.model,
            methods=list(
                dict.fromkeys(str(candidate.method) for candidate in lock.all_candidates())
            ),
            scope=self.scope,
            key=self.key,
            findings=list(self.findings),
            limits=self.options.limits,
            reproduces=self.original.info().id if self.original else None,
        )
        run = store.run_folder(info.id)
        stack.enter_context(run.held())
        store_inputs(run.path, self.resolved)
        if pairs := self.reusable():
            reuse.adopt(run, pairs.values(), self.sweep.by_key)
            sources = sorted({reuse.source_of(pair.measured) for pair in pairs.values()})
            log.info("Reusing %d measurements of run %s", len(pairs), ", ".join(sources))
        store.mark_pending(info.id)
        run.save(info)  # From here on the run exists.
        log.info("Run %s", info.id)
        return run, info
