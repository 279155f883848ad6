"""Measuring running servers in turns. Each turn is a short block, stored as one round of a boot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from specctl.common.errors import ObstacleError
from specctl.common.files import write_json
from specctl.common.findings import Finding, warning
from specctl.common.progress import count, log
from specctl.experiment.workload import Workload
from specctl.lock.model import Lock
from specctl.lock.running import has_unstated_load
from specctl.planning.boots import Boot
from specctl.planning.matrix import TrialMatrix
from specctl.record.folder import OUTCOME, RunFolder
from specctl.record.model import BootRecord, Outcome
from specctl.record.store import new_id
from specctl.runner.boot.curves import Curves
from specctl.runner.boot.kit import Session
from specctl.runner.boot.references import References
from specctl.runner.boot.trial import Shared, Trial
from specctl.runner.servers.reading import obstacle, read_facts, readback_of
from specctl.runner.servers.running import RunningServer, require_stated_load
from specctl.runner.servers.traffic import Traffic


@dataclass(frozen=True)
class _Turn:
    """One server in one round."""

    server: RunningServer
    boot: Boot
    record: BootRecord
    shared: Shared


@dataclass
class Blocks:
    session: Session
    lock: Lock
    servers: Sequence[RunningServer]  # the baseline first
    findings: Mapping[str, list[Finding]]  # by server
    _dropped: set[tuple[str, str]] = field(default_factory=set)  # a server, and a workload's key

    def measure(self) -> None:
        """Every server gets a load before the next load begins, in reverse order every other round.

        A server that fails under a load is not sent it again.
        """
        matrix, rounds = TrialMatrix.of(self.lock), self.lock.load.first_rounds
        for number in range(1, rounds + 1):
            log.info("Round %d of %d", number, rounds)
            turns = [self._turn(server, matrix, number) for server in self.servers]
            References(self.session.scratch).carry_over(turns[0].boot)
            for workload in matrix.workloads:
                for turn in turns if number % 2 else reversed(turns):
                    if self._is_wanted(turn.server, workload):
                        self._block(turn, workload)
            for server in self.servers:
                self._require_unchanged(server)

    def _turn(self, server: RunningServer, matrix: TrialMatrix, number: int) -> _Turn:
        setting = next(one for one in matrix.by_key.values() if one.candidate == server.name)
        boot = Boot(setting=setting, round=number, workloads=matrix.workloads)
        record = BootRecord(
            id=new_id(),
            invocation=self.session.id,
            setting=setting,
            round=number,
            argv=[],
            env={},
            machine=self.session.machine,
            readback=readback_of(server.facts),
            findings=self.findings[server.name],
        )
        return _Turn(server, boot, record, Shared(Curves(boot, References(self.session.scratch))))

    def _is_wanted(self, server: RunningServer, workload: Workload) -> bool:
        """A comparison needs the baseline and one other."""
        left = [one.name for one in self.servers if (one.name, workload.key) not in self._dropped]
        return server.name in left and self.servers[0].name in left and len(left) > 1

    def _block(self, turn: _Turn, workload: Workload) -> None:
        server, client, run = turn.server, turn.server.client, RunFolder(self.session.run)
        server.traffic.check()
        require_stated_load(self.lock, self.servers)
        client.most_at_once = None if has_unstated_load(self.lock) else _stated_at_once(workload)
        folder, refusals = run.boot_folder(turn.record) / workload.key, client.refusals
        run.save_boot(turn.record)
        outcome = Trial(
            self.session,
            turn.boot,
            workload,
            client,
            folder,
            folder,
            lambda _: self._before_pass(server),
            turn.shared,
            turn.record.readback,
        ).run()
        _require_reachable(server, outcome)
        server.traffic.check(ours=None)
        outcome.findings += server.traffic_findings()
        if refused := client.refusals - refusals:
            self._note_throttling(outcome, refused, turn.boot.workloads)
        write_json(folder / OUTCOME, outcome.to_json())
        self._dropped |= {(server.name, key) for key in outcome.unneeded}
        if not outcome.ok:
            self._dropped.add((server.name, workload.key))
        how = "done" if outcome.ok else f"failed: {outcome.findings[0].message}"
        log.info("  %s: %s: %s", turn.boot.setting.label, workload.label, how)

    def _before_pass(self, server: RunningServer) -> Traffic:
        require_stated_load(self.lock, self.servers)
        return server.traffic

    def _note_throttling(self, outcome: Outcome, refused: int, loads: Sequence[Workload]) -> None:
        """The curve goes no higher than the load that a server has pushed back on."""
        message = (
            f"It refused {count(refused, 'request')} with HTTP 429 or 503, so the times include "
            "the pauses before they were sent again."
        )
        fix = "Lower the load, or ask for a higher rate limit."
        outcome.findings.append(warning("throttled", message, fix))
        higher = (one for one in loads if one.curve and one.at_once > outcome.workload.at_once)
        self._dropped |= {(server.name, one.key) for one in higher for server in self.servers}

    def _require_unchanged(self, server: RunningServer) -> None:
        now = read_facts(server.name, server.client, server.facts.served_as)
        for key in ("served_as", "model", "vllm", "n", "max_model_len"):
            before, after = getattr(server.facts, key), getattr(now, key)
            if None not in (before, after) and before != after:
                message = f"`{server.name}` changed during the run: {key} {before} is now {after}."
                raise ObstacleError(message, "Apply the recipe again once its rollout has ended.")


def _require_reachable(server: RunningServer, outcome: Outcome) -> None:
    """These failures say nothing about a server's setting, so they must not count against it."""
    client = server.client
    if client.has_given_up:
        raise obstacle(server.name, client, "it kept answering HTTP 429 or 503")
    if not outcome.ok and client.gateway_failures:
        raise obstacle(server.name, client, "its gateway answered HTTP 502 or 504")
    if not (outcome.ok or client.is_healthy()):
        raise obstacle(server.name, client, "it has stopped answering")


def _stated_at_once(workload: Workload) -> int | None:
    """How many untimed requests may be open. At a rate, they are a second's arrivals."""
    if isinstance(workload.rate, float):
        return max(1, int(workload.rate))
    return workload.concurrency
