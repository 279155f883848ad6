"""A baseline's answers, handed to its candidates outside the record, which may be private."""

import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from specctl.common.files import replacing
from specctl.measure.divergence import TokenIds
from specctl.measure.stream import Answer
from specctl.plan.boots import Boot
from specctl.plan.settings import Workload


@dataclass(frozen=True)
class References:
    folder: Path  # private to one invocation

    def offer(self, boot: Boot, workload: Workload, answers: Sequence[Answer]) -> None:
        with replacing(self._path(boot, workload.key)) as file:
            pickle.dump(len(answers), file)
            for answer in answers:  # One pickle of them all would hold a second copy in memory.
                pickle.dump(answer.token_ids, file)

    def close(self, boot: Boot) -> None:
        """Tell waiting candidates that this baseline has no more to give."""
        if boot.setting.is_baseline:
            self._path(boot, "closed").touch()

    def reopen(self, boot: Boot) -> None:
        if boot.setting.is_baseline:
            self._path(boot, "closed").unlink(missing_ok=True)

    def take(self, boot: Boot, workload: Workload) -> TokenIds | None:
        """Waits for a baseline that runs in parallel. None if it failed."""
        path = self._path(boot, workload.key)
        while not (path.exists() or self._path(boot, "closed").exists()):
            time.sleep(0.2)
        if not path.exists():
            return None
        with path.open("rb") as file:
            return [pickle.load(file) for _ in range(pickle.load(file))]

    def _path(self, boot: Boot, name: str) -> Path:
        return self.folder / f"{boot.setting.without_speculation().key}-{boot.round}-{name}"
