"""Which boots need not be tried, given how those of the same server at other N have gone."""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from specctl.common.files import write_json
from specctl.common.findings import Finding, error
from specctl.common.model import Model
from specctl.engine import logs
from specctl.engine.failures import Failure, failure_in
from specctl.experiment.setting import Setting


class _FailedBoot(Model):
    setting: Setting
    failure: Failure
    log: Path

    @property
    def n(self) -> int:
        return self.setting.n or 0


def family_of(setting: Setting) -> str:
    """Equal for every N of one candidate. A baseline is a family of its own."""
    return setting.model_copy(update={"n": None}).key


@dataclass(frozen=True)
class Siblings:
    folder: Path  # private to one invocation, and shared by its workers

    def note_ready(self, setting: Setting, log: str) -> None:
        harmless = [one.text for one in logs.exceptions(log)]
        write_json(self._path("ready", setting), harmless)

    def note_failure(self, setting: Setting, ending: str, text: str, log: Path) -> None:
        if self._path("ready", setting).exists():  # It has worked, so it can.
            return
        healthy = self._path("ready", setting.without_speculation())
        harmless = json.loads(healthy.read_bytes()) if healthy.exists() else []
        failure = failure_in(text, ending, harmless)
        failed = _FailedBoot(setting=setting, failure=failure, log=log)
        write_json(self._path("failed", setting), failed.to_json())

    def any_was_ready(self, setting: Setting) -> bool:
        return any(self.folder.glob(f"ready-{family_of(setting)}-*"))

    def ruled_out(self, setting: Setting) -> Finding | None:
        baseline = [] if setting.is_baseline else self._failures(setting.without_speculation())
        found = _reason(
            setting.n or 0, baseline, self._failures(setting), self.any_was_ready(setting)
        )
        if found is None:
            return None
        reason, failed = found
        message = f"It was not started, because {reason}: {failed.failure.cause}"
        hint = logs.hint_for(failed.failure.cause) or "Fix that failure."
        fix = f"{hint} The next `apply` tries it again. The whole log is {failed.log}"
        return error("boot-failed", message, fix)

    def _failures(self, setting: Setting) -> list[_FailedBoot]:
        notes = self.folder.glob(f"failed-{family_of(setting)}-*")
        found = (_FailedBoot.model_validate_json(note.read_bytes()) for note in notes)
        return sorted(found, key=lambda failed: failed.n)

    def _path(self, outcome: str, setting: Setting) -> Path:
        return self.folder / f"{outcome}-{family_of(setting)}-{setting.n or 0}"


def _reason(
    n: int, baseline: list[_FailedBoot], own: list[_FailedBoot], any_was_ready: bool
) -> tuple[str, _FailedBoot] | None:
    # A baseline that died without a word may have been unlucky, so a candidate is still tried.
    for failed in baseline:
        if failed.failure.kind != "silent":
            return "the baseline failed, and there is no speed-up without it", failed
    for failed in own:
        label, kind = failed.setting.label, failed.failure.kind
        if failed.n == n:
            return "it failed in an earlier round", failed
        if kind == "any N" and not any_was_ready:
            return f"{label} failed for a reason that does not depend on N", failed
        if kind == "token budget" and failed.n < n:
            return f"{label} already exceeded the token budget (max_num_batched_tokens)", failed
    # What may depend on N counts once it has happened twice, and only against a larger N.
    smaller = [failed for failed in (*baseline, *own) if failed.n < n]
    for first, second in pairwise(smaller):
        both, kind = f"{first.setting.label} and {second.setting.label}", second.failure.kind
        if first.failure.kind == kind == "memory":
            return f"{both} both ran out of memory", second
        if first.failure == second.failure and kind != "this N" and not any_was_ready:
            return f"{both} failed in the same way", second
    return None
