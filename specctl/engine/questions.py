"""Asking an engine whether it takes some command lines, in one supervised process."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from specctl.common.errors import ObstacleError
from specctl.common.model import Model
from specctl.common.secrets import redact
from specctl.engine import logs, meta_worker, probe
from specctl.engine.installed import installation_of
from specctl.engine.launch import Engine, Launch
from specctl.engine.server import serving
from specctl.engine.workspace import Workspace
from specctl.experiment.machine import Gpu

# Seconds for each answer. The first waits for vLLM's imports, and for those of the model's class.
PATIENCE = 300.0
SCRIPTS = (Path(probe.__file__), Path(meta_worker.__file__))  # The first is run.


class Question(Model):
    argv: list[str]
    env: dict[str, str]  # no secrets: it is written to a file
    without: dict[str, "Question"] = {}  # the same less one key each, tried after a refusal


class Answer(Model):
    verdict: Literal["accepted", "refused", "unsure", "unanswered"]
    reason: str = ""
    cures: list[str] = []  # the keys of `without` that it accepts


def with_python(engine: Engine) -> Engine:
    """The engine, set to start its Python in place of `vllm`."""
    if engine.kind != "process":
        return engine
    found = installation_of(Path(engine.location))
    if found is None:
        raise ObstacleError("The engine is a wrapper script, so specctl cannot import its vLLM.")
    return engine.model_copy(update={"location": str(found.python)})


def ask(
    engine: Engine,
    questions: Sequence[Question],
    inputs: Mapping[str, Path],
    secrets: Mapping[str, str],
    gpus: Sequence[Gpu] = (),
) -> list[Answer]:
    """An answer to each question. `inputs` and `gpus` are as for a server."""
    # Those with the same variables go together, as a change of them can cost the imports again.
    order = sorted(range(len(questions)), key=lambda i: sorted(questions[i].env.items()))
    with Workspace("boot") as place:
        for script in SCRIPTS:
            shutil.copyfile(script, place.folder / script.name)
        asked = [questions[index].model_dump() for index in order]
        (place.folder / probe.QUESTIONS).write_text(json.dumps(asked))
        (answers := place.folder / probe.ANSWERS).touch()
        for name in (*(script.name for script in SCRIPTS), probe.QUESTIONS, probe.ANSWERS):
            (place.folder / name).chmod(0o666)  # for an image's user
        argv = ["python3", SCRIPTS[0].name]
        launch = Launch(with_python(engine), argv, dict(secrets), dict(inputs), place.folder, gpus)
        with serving(launch, place, place.folder.with_name("log"), private=False) as server:
            size, since = 0, time.monotonic()
            while server.is_running() and time.monotonic() - since < PATIENCE:
                time.sleep(0.05)
                if size != (size := answers.stat().st_size):
                    since = time.monotonic()
            if server.is_running():
                why = f"it did not answer within {PATIENCE:g} s"
            else:
                why = logs.root_cause(server.log()) or f"it {server.how_it_ended()}"
        given = [Answer.model_validate_json(line) for line in answers.read_text().split("\n")[:-1]]
    for answer in given:
        answer.reason = redact(answer.reason)
    by_index = dict(zip(order, given, strict=False))
    return [by_index.get(i, Answer(verdict="unanswered", reason=why)) for i in range(len(order))]
