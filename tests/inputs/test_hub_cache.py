"""The hub's cache when it is incomplete or elsewhere, and its storage service when it fails."""

import json
import time

import pytest

from specctl.common.unresolved import Unreachable
from specctl.lock.hub import Hub
from tests.inputs import loopback

ONE, TWO = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
INDEX = "model.safetensors.index.json"
FILES = {
    "config.json": b"{}",
    "README.md": b"A model",
    "tokenizer.json": b"[]",
    INDEX: json.dumps({"weight_map": {"a": ONE, "b": TWO}}).encode(),
    ONE: b"1",
    TWO: b"2",
}


@pytest.fixture
def commit(hub):
    return hub.push("acme/model", FILES)


@pytest.mark.parametrize(
    ("lost", "by_another_tool"),
    [([TWO], False), (["tokenizer.json"], False), ([TWO], True), ([TWO, INDEX], True)],
)
def test_part_of_a_model_is_not_present_offline(
    commit, monkeypatch, tmp_path, lost, by_another_tool
):
    folder = Hub().weights("acme/model", commit)
    if by_another_tool:
        monkeypatch.setenv("SPECCTL_CACHE", str(tmp_path / "empty"))
    (folder / "README.md").unlink()
    assert Hub(offline=True).weights("acme/model", commit) == folder
    for name in lost:
        (folder / name).unlink()

    with pytest.raises(Unreachable, match=f"{lost[0]} is missing"):
        Hub(offline=True).weights("acme/model", commit)


def test_the_cache_is_found_under_its_older_name(commit, monkeypatch, tmp_path):
    folder = Hub().weights("acme/model", commit)
    monkeypatch.delenv("HF_HUB_CACHE")
    monkeypatch.setenv("PLACE", str(tmp_path))
    monkeypatch.setenv("HUGGINGFACE_HUB_CACHE", "$PLACE/hub-cache")

    assert Hub(offline=True).weights("acme/model", commit) == folder


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_lock_takes_the_variable_as_it_takes_the_flag(hub, project, cli, monkeypatch, variable):
    monkeypatch.setenv(variable, "1")

    assert cli("lock", project.recipe(model="acme/model", method="ngram")).status == 0
    assert hub.requests == []


def test_a_refusal_by_xet_is_explained(hub, commit, monkeypatch, tmp_path):
    """The real Xet client, against a storage service that answers 403."""
    answer = loopback._Handler._answer
    token = {
        "X-Xet-Cas-Url": f"{hub.url}/storage",
        "X-Xet-Access-Token": "made-up",
        "X-Xet-Token-Expiration": int(time.time()) + 3600,
    }

    def through_xet(self, status, headers=None, body=b""):
        if self.path.startswith(("/token", "/storage")):
            return answer(self, *((200, token) if self.path == "/token" else (403,)))
        stored = {"X-Xet-Hash": "a" * 64, "X-Xet-Refresh-Route": f"{hub.url}/token"}
        is_shard = self.path.endswith(TWO)
        return answer(self, status, {**(headers or {}), **(stored if is_shard else {})}, body)

    monkeypatch.setattr(loopback._Handler, "_answer", through_xet)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    with pytest.raises(Unreachable, match="403") as raised:
        Hub().weights("acme/model", commit)

    assert (raised.value.exit_code, "HF_HUB_DISABLE_XET=1" in raised.value.fix) == (3, True)
    with pytest.raises(Unreachable, match="is missing"):
        Hub(offline=True).weights("acme/model", commit)
