import json
import sys
from pathlib import Path

import pytest

from specctl.engine import gpus, machine
from specctl.train import resources

STAND_IN = Path(__file__).with_name("stand_in.py")


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    """The same refusals on a machine that has one."""
    for module in (gpus, machine):
        monkeypatch.setattr(module, "all_gpus", list)
    monkeypatch.setattr(resources, "KFD", tmp_path / "no-kfd")
    monkeypatch.delenv("SPECCTL_TRAINER_PYTHON", raising=False)


@pytest.fixture
def recipe(scripted):
    """Writes a training recipe for the scripted server: 40 prompts, of which 4 are held out."""
    config = scripted.folder / "target" / "config.json"
    shape = {"num_hidden_layers": 12, "vocab_size": 50_000, "max_position_embeddings": 512}
    config.write_text(json.dumps(json.loads(config.read_text()) | shape))
    (scripted.folder / "prompts.txt").write_text("".join(f"Prompt {i}\n" for i in range(40)))

    def write(train=None, load=None, **keys):
        train = {"extractor": "transformers", "concurrency": 4, **(train or {})}
        load = {"prompts": 4, "repeats": 1, **(load or {})}
        return scripted(**{"method": "eagle3", "n": 3, **keys}, train=train, load=load)

    return write


class StandIn:
    """A program for --python that plays speculators; see stand_in.py."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "python"
        folder.mkdir()
        self.python.write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -S "{STAND_IN}" "{folder}" "$@"\n'
        )
        self.python.chmod(0o755)
        self.script()

    def script(self, **behaviour):
        (self.folder / "script.json").write_text(json.dumps(behaviour))

    def calls(self):
        file = self.folder / "calls.jsonl"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "trainer")
    monkeypatch.setenv("SPECCTL_TRAINER_PYTHON", str(stand_in.python))
    return stand_in


def by_stage(outcome, field):
    assert outcome.status == 0, outcome.err
    return {stage["name"]: stage[field] for stage in outcome.json["stages"]}


def flag(command, name):
    return command[command.index(name) + 1]


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]
