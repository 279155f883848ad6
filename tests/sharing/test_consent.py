import json
import os
import pty
import subprocess

import pytest

from tests.sharing.helpers import COMMIT, IMAGE, write_recipe
from tests.support import finish, start

RISKY = [
    ({"serve": {"trust_remote_code": True}}, "pass trust_remote_code"),
    ({"serve": {"trust-remote": True}}, "pass trust_remote"),
    ({"serve": {"worker_cls": "Mine"}}, "pass worker_cls"),
    ({"serve": {"compilation_config": {"backend": "a.b"}}}, "pass compilation_config"),
    ({"serve": {"cudagraph_capture_sizes": [1, "--trust-remote-code"]}}, "pass cudagraph"),
    ({"serve": {"chat_template": "../outside.txt"}}, "pass chat_template"),
    ({"serve": {"chat_template": "./link.txt"}}, "pass chat_template"),
    ({"speculative": {"custom_method": "a"}}, "pass custom_method"),
    ({"engine": None, "image": "acme/vllm-openai:1"}, "run the image acme/vllm-openai:1"),
    ({"engine": None, "image": "vllm/vllm-openai:80/x"}, "run the image"),
    ({"engine": "./vllm"}, "run the program ./vllm"),
    ({"env": {"LD_PRELOAD": "x"}}, "set the variable LD_PRELOAD"),
    ({"env": {"VLLM_USE_X": "${VLLM_USE_X}"}}, "set the variable VLLM_USE_X"),
    ({"network": True}, "give the server this machine's network"),
    ({"model": "~/weights"}, "read the folder ~/weights"),
    ({"dataset": "../outside.txt"}, "read the file ../outside.txt"),
    ({"dataset": "./link.txt"}, "read the file ./link.txt"),
    ({"method": None, "n": None, "candidates": [{"env": {"PYTHONPATH": "x"}}]}, "set the variable"),
]


@pytest.mark.parametrize(("keys", "request_"), RISKY, ids=[text for _, text in RISKY])
def test_without_a_terminal_it_is_refused(cli, team, desk, keys, request_):
    (team.parent / "outside.txt").write_text("Mine\n")
    (team / "link.txt").symlink_to(team.parent / "outside.txt")
    (team / "files").mkdir()
    (team / "files" / "None").touch()  # No pin names it, so it stands in for no template.
    write_recipe(team / "a.yaml", **keys)
    for command in (["apply"], ["tune"], ["plan"], ["lock"], ["registry", "pull"]):
        done = cli(*command, "team/a", "--offline")
        assert done.status == 1
        assert f"  - {request_}" in done.err and "--trust" in done.err
    assert list(desk.iterdir()) == []
    assert request_ in cli("registry", "show", "team/a").out
    assert cli("registry", "pull", "team/a", "--trust").status == 0


def test_an_ordinary_recipe_asks_for_nothing(cli, team):
    (team / "p.txt").write_text("One\n")
    (team / "t.jinja").touch()
    serve = {"tensor_parallel_size": 2, "gpu_memory_utilization": 0.8, "chat_template": "./t.jinja"}
    keys = {"engine": None, "image": IMAGE, "env": {"VLLM_ROCM_USE_AITER": "1"}}
    write_recipe(team / "a.yaml", dataset="./p.txt", serve=serve, **keys)
    assert cli("registry", "show", "team/a", "--json").json["asks_to"] == []
    assert cli("plan", "team/a", "--offline").status == 0


def test_looking_at_a_recipe_runs_nothing_and_export_warns(cli, team):
    (team / "vllm").write_text(f"#!/bin/sh\ntouch {team}/ran\n")
    (team / "vllm").chmod(0o755)
    write_recipe(team / "a.yaml", engine="./vllm")
    assert cli("validate", "team/a", "--offline").status == 0
    assert (
        "# The setting comes from team/a, which asks to run the program ./vllm.\n"
        in cli("export", "team/a", "--offline").out
    )
    assert cli("registry", "publish", "team/a", "team/b", "--offline").status == 1
    assert not (team / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "request_"),
    [
        ({"serve": {"trust_remote_code": True}, "pins": {}}, "pass trust_remote_code"),
    ],
)
def test_a_lock_beside_a_plain_recipe_counts(cli, team, keys, request_):
    write_recipe(team / "a.yaml")
    write_recipe(team / "a.lock.yaml", **keys)
    for command in (["apply"], ["registry", "pull"]):
        done = cli(*command, "team/a", "--offline")
        assert done.status == 1 and request_ in done.err


def test_a_pulled_recipe_cannot_quietly_read_the_folder_it_lands_in(cli, team, desk):
    write_recipe(team / "a.yaml", dataset="./diary.txt")
    (desk / "diary.txt").write_text("Mine\n")
    done = cli("registry", "pull", "team/a")
    assert done.status == 1 and f"would read {desk}/diary.txt" in done.err
    assert cli("registry", "pull", "team/a", "-o", "empty").status == 0


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 1)])
def test_on_a_terminal_it_asks(team, desk, answer, status):
    write_recipe(team / "a.yaml", serve={"trust_remote_code": True})
    ours, theirs = pty.openpty()
    os.write(ours, f"{answer}\n".encode())
    process = start(
        "registry", "pull", "team/a", stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
    )
    assert finish(process).status == status
    seen = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "team/a asks to:" in seen and "pass trust_remote_code: true" in seen
    assert (desk / "a.yaml").exists() == (status == 0)


def test_a_pin_that_is_not_a_commit_is_refused_outright(cli, tmp_path):
    lock = {"model": f"acme/small@{COMMIT}", "image": IMAGE, "dataset": "gsm8k", "method": "ngram"}
    path = tmp_path / "x.lock.yaml"
    path.write_text(json.dumps({**lock, "pins": {"revisions": {"acme/small": "../.."}}}))
    (found,) = cli("validate", path, "--offline", "--json").json["findings"]

    assert (found["code"], "pins.revisions" in found["message"]) == ("invalid-value", True)
