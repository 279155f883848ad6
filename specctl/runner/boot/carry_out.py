"""One boot: start a server, measure every workload on it, stop it, and record it all."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from specctl.common import limits
from specctl.common.codes import Code
from specctl.common.files import hash_data, write_json
from specctl.common.findings import Finding, error, warning
from specctl.common.progress import duration, log, status
from specctl.engine import logs, workspace
from specctl.engine.claims import is_busy
from specctl.engine.compile_cache import cache_folder
from specctl.engine.gpus import use_of
from specctl.engine.interference import Interference
from specctl.engine.launch import Launch
from specctl.engine.server import Server, serving
from specctl.experiment.machine import Gpu
from specctl.experiment.request import Request
from specctl.experiment.workload import Workload
from specctl.measure.bodies import request_bodies
from specctl.measure.client import Client, RequestFailed
from specctl.measure.untimed import length_problem
from specctl.planning import command
from specctl.planning.boots import Boot
from specctl.planning.scans import as_started
from specctl.record.folder import LOG, OUTCOME, RunFolder
from specctl.record.model import BootRecord, Outcome
from specctl.record.store import new_id
from specctl.runner.boot.curves import Curves
from specctl.runner.boot.histories import answered
from specctl.runner.boot.kit import Invocation, environment, with_secrets
from specctl.runner.boot.references import References
from specctl.runner.boot.siblings import Siblings
from specctl.runner.boot.trial import Shared, Trial, prompts_for
from specctl.runner.given import as_it_is_now

_LABEL_FILE = "label"
_GPU_SETTLES_WITHIN = 10  # seconds; the driver frees the last boot's memory with a delay
_DEATH_SHOWS_WITHIN = 3  # seconds after requests fail


class EngineLost(Exception):
    """The server died, or stopped answering."""


def carry_out(
    invocation: Invocation,
    boot: Boot,
    gpus: Sequence[Gpu],
    while_booting: Callable[[], None] = lambda: None,
) -> int:
    """Returns the number of servers started: if one dies, the workloads left get a new one."""
    left, started, references = list(boot.workloads), 0, References(invocation.scratch)
    references.reopen(boot)
    try:
        while left:
            attempt = Attempt(invocation, boot, gpus)
            attempt.run(left, while_booting)
            started += attempt.has_started
    finally:
        with suppress(OSError):
            references.close(boot)
    return started


class Attempt:
    def __init__(self, invocation: Invocation, boot: Boot, gpus: Sequence[Gpu]) -> None:
        self.invocation, self.kit, self.boot, self.gpus = invocation, invocation.kit, boot, gpus
        self.run_folder, self.references = RunFolder(invocation.run), References(invocation.scratch)
        self.siblings = Siblings(invocation.scratch)
        self.engine = self.kit.engine_of(boot.setting)
        self.has_started = False
        self.shared = Shared(Curves(boot, self.references))
        self.interference: Interference | None = None
        self.doing = "starting"
        machine, edits = as_it_is_now(invocation.machine)
        self.record = BootRecord(
            id=new_id(),
            invocation=invocation.id,
            setting=boot.setting,
            round=boot.round,
            argv=command.serve_command(
                as_started(boot), self.kit.profile, self.engine.can_log_compiles
            ),
            scan=boot.scan,
            env=environment(boot.setting, self.engine.is_cpu_build, self.engine.network),
            machine=machine,
            findings=edits,
            gpus=[gpu.index for gpu in gpus],
            estimated_weights=self.kit.weights_of(boot.setting),
        )
        self.folder = self.run_folder.boot_folder(self.record)
        self.log_copy = self.folder / LOG

    def run(self, left: list[Workload], while_booting: Callable[[], None]) -> None:
        """Takes from `left` each workload that gets an outcome."""
        if found := self.siblings.ruled_out(self.boot.setting):
            self._fail_all(left, found)
        self._skip_ruled_out(left)
        if not left:
            return
        self._check_idle()
        self.run_folder.save_boot(self.record)
        with workspace.Workspace("boot") as place:
            (place.folder / _LABEL_FILE).write_text(self.boot.label)
            launch = self._launch(place.folder)
            with serving(launch, place, self.log_copy, self.kit.private) as server:
                self.has_started, self.began = True, time.monotonic()
                while_booting()
                with Client(place.folder / command.SOCKET, self._watcher(server)) as client:
                    self._serve(server, client, place.folder, left)

    def _serve(self, server: Server, client: Client, place: Path, left: list[Workload]) -> None:
        try:
            self._wait_until_ready(server, client, left[0])
        except EngineLost as lost:
            self._fail_all(left, self._explain("boot-failed", lost, server))
            self.siblings.note_failure(self.boot.setting, str(lost), server.log(), self.log_copy)
            return
        self.siblings.note_ready(self.boot.setting, server.log())
        server.expect_prompts()
        try:
            for workload in left:
                self._check_length(client, workload)
            self._skip_ruled_out(left)
            while left:
                outcome = self._trial(server, client, place, left[0]).run()
                self._require_alive(server, client)
                self._finish(left, outcome)
                left[:] = [one for one in left if one.key not in outcome.unneeded]
                self._rule_out_if_collapsed(outcome)
                self._skip_ruled_out(left)
        except EngineLost as lost:
            failure = self._explain("engine-died", lost, server)
            self._finish(left, Outcome(workload=left[0], ok=False, findings=[failure]))

    def _launch(self, folder: Path) -> Launch:
        env = with_secrets(self.record.env, self.kit.secrets)
        if self.kit.profile:
            (folder / command.PROFILES).mkdir()
            (folder / command.PROFILES).chmod(0o777)
        names = command.inputs_of(self.boot.setting)
        inputs = {place: self.kit.inputs[name] for place, name in names.items()}
        draft = self.boot.setting.draft
        cache = cache_folder(self.boot.setting, self.kit.inputs[draft.name] if draft else None)
        return Launch(self.engine, self.record.argv, env, inputs, folder, self.gpus, cache)

    def _wait_until_ready(self, server: Server, client: Client, workload: Workload) -> None:
        """Ready means that it has answered a real request. The socket is in a folder that only
        this boot knows, so the answer is from the server that we started."""
        started = self.began
        patience = time.monotonic() - started + self.kit.timeouts.boot
        while not client.is_healthy():
            waited = time.monotonic() - started
            status(f"{self.boot.label}: starting, {duration(waited)}")
            if not server.is_running():
                raise EngineLost(server.how_it_ended())
            if waited > patience:
                raise EngineLost(f"did not answer within {duration(waited)} (--boot-timeout)")
            if int(waited * 10) % 20 == 0:
                server.log()
                self._note_memory()
            time.sleep(0.1)
        greeting = [Request([{"role": "user", "content": "Count from one to ten."}])]
        (answer,) = client.chat(request_bodies(workload, greeting, 0, 8), 1)
        if answer.error:
            self._require_alive(server, client)
            raise EngineLost(f"refused its first request ({answer.error})")
        self.record.boot_seconds = time.monotonic() - started
        version = None
        with suppress(RequestFailed, ValueError, KeyError, TypeError):
            version = str(json.loads(client.get("/version"))["version"])
        self.record.readback = logs.read_back(
            server.log(), version, self.record.argv, self.engine.platform
        )
        self.record.startup_log_bytes = self.log_copy.stat().st_size
        self.run_folder.save_boot(self.record)
        log.info("  %s: ready after %s", self.boot.label, duration(self.record.boot_seconds))

    def _trial(self, server: Server, client: Client, place: Path, workload: Workload) -> Trial:
        def before_pass(number: int) -> Interference:
            of = f" of {workload.repeats}" if workload.repeats else ""
            self.doing = f"{workload.label}, pass {number}{of}"
            self._note_memory()
            self._note_neighbours(place)
            self.interference = Interference(server, self.gpus)
            return self.interference

        self.doing, self.interference = f"{workload.label}, warming up", None
        folder = self.folder / workload.key
        return Trial(
            self.invocation,
            self.boot,
            workload,
            client,
            folder,
            place,
            before_pass,
            self.shared,
            self.record.readback,
        )

    def _finish(self, left: list[Workload], outcome: Outcome) -> None:
        self._note_memory()
        self.run_folder.save_boot(self.record)
        write_json(self.folder / outcome.workload.key / OUTCOME, outcome.to_json())
        left.remove(outcome.workload)
        how = "done" if outcome.ok else f"failed: {outcome.findings[0].message}"
        log.info("  %s: %s: %s", self.boot.label, outcome.workload.label, how)

    def _fail_all(self, left: list[Workload], failure: Finding) -> None:
        while left:
            self._finish(left, Outcome(workload=left[0], ok=False, findings=[failure]))

    def _watcher(self, server: Server) -> Callable[[Client], None]:
        def watch(client: Client) -> None:
            if self.interference:
                self.interference.look()
            done = f", {client.answered} answers" if self.interference else ""
            status(f"{self.boot.label}: {self.doing}{done}")
            silence = client.silence
            if silence > 2 and not server.is_running():
                raise EngineLost(server.how_it_ended())
            patience = self.kit.timeouts
            is_booting = self.record.boot_seconds is None
            if silence > (patience.boot if is_booting else patience.stall):
                option = "--boot-timeout" if is_booting else "--stall-timeout"
                raise EngineLost(f"sent nothing for {duration(silence)} to a request ({option})")

        return watch

    def _require_alive(self, server: Server, client: Client) -> None:
        """Tells a dead engine from one that only refused requests, timed or not."""
        if client.is_healthy():
            return
        deadline = time.monotonic() + _DEATH_SHOWS_WITHIN
        while server.is_running() and time.monotonic() < deadline:
            time.sleep(0.05)
        raise EngineLost("stopped answering" if server.is_running() else server.how_it_ended())

    def _explain(self, code: Code, lost: EngineLost, server: Server) -> Finding:
        cause = logs.root_cause(server.log())
        message = f"The server {lost}" + (f": {cause}" if cause else ".")
        where = f"The whole log is {self.log_copy}"
        return error(code, message, " ".join(filter(None, (logs.hint_for(message), where))))

    def _check_length(self, client: Client, workload: Workload) -> None:
        prompts = answered(prompts_for(self.invocation.prompts, workload), {})
        if problem := length_problem(client, workload, prompts):
            fix = "Lower load.max_tokens, or raise max_model_len under `serve`."
            self.references.rule_out(
                self.boot.setting.key + workload.key, error("prompt-too-long", problem, fix)
            )

    def _rule_out_if_collapsed(self, outcome: Outcome) -> None:
        for found in outcome.findings:
            if found.code == "acceptance-collapse":
                message = (
                    f"It was not measured, since acceptance collapsed at N={self.boot.setting.n}. "
                    f"{found.message}"
                )
                fix = "To measure it anyway, add `waive: acceptance-collapse` to the recipe."
                self.references.rule_out(
                    self._draft_on(outcome.workload), error(found.code, message, fix)
                )

    def _draft_on(self, workload: Workload) -> str:
        """Equal for every N and concurrency of one draft on the same text."""
        any_n = self.boot.setting.model_copy(update={"n": None})
        return hash_data([any_n.key, *workload.traffic])[:12]

    def _skip_ruled_out(self, left: list[Workload]) -> None:
        # What is too long for a baseline is for its candidates; a draft may lower its own limit.
        keys = (self.boot.setting.without_speculation().key, self.boot.setting.key)
        for workload in list(left):
            if found := self.references.ruled_out(
                self._draft_on(workload), *(k + workload.key for k in keys)
            ):
                self._finish(left, Outcome(workload=workload, ok=False, findings=[found]))

    def _check_idle(self) -> None:
        deadline = time.monotonic() + _GPU_SETTLES_WITHIN
        while busy := [(gpu, use) for gpu in self.gpus if is_busy(use := use_of(gpu))]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.5)
        for gpu, use in busy:
            held = limits.size(use.memory or 0)
            message = (
                f"GPU {gpu.index} was in use before the boot ({held} held, {use.percent}% busy), "
                "which can distort the timing."
            )
            self.record.findings.append(
                warning("gpu-busy", message, "Choose idle GPUs with --gpus.")
            )

    def _note_memory(self) -> None:
        seen = [self.record.peak_gpu_memory, *(use_of(gpu).memory for gpu in self.gpus)]
        self.record.peak_gpu_memory = max(filter(None, seen), default=None)

    def _note_neighbours(self, own: Path) -> None:
        for other in workspace.workspaces("boot"):
            with suppress(OSError):
                label = (other / _LABEL_FILE).read_text()
                if other != own and workspace.is_live(other) and label not in self.record.beside:
                    self.record.beside.append(label)
