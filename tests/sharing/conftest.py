import csv
import os
import subprocess

import pytest


@pytest.fixture(autouse=True)
def desk(tmp_path, monkeypatch):
    """An empty current folder, with no hub, no hub cache and none of the user's git settings."""
    folder = tmp_path / "desk"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return folder


@pytest.fixture
def team(tmp_path, cli):
    """A folder, added as the registry `team`."""
    folder = tmp_path / "team"
    folder.mkdir()
    assert cli("registry", "add", "team", folder).status == 0
    return folder


@pytest.fixture
def remote(tmp_path):
    """The URL of an empty git repository."""
    subprocess.run(["git", "init", "--quiet", "--bare", tmp_path / "team.git"], check=True)
    return f"file://{tmp_path}/team.git"


@pytest.fixture(params=["folder", "git"])
def location(request, tmp_path):
    if request.param == "git":
        return request.getfixturevalue("remote")
    (tmp_path / "team").mkdir()
    return str(tmp_path / "team")


@pytest.fixture
def colleague(tmp_path, monkeypatch, cli):
    """Call it to go on as someone else, who has nothing but the registry."""

    def become(location):
        monkeypatch.setenv("SPECCTL_HOME", str(tmp_path / "colleague" / "home"))
        monkeypatch.setenv("SPECCTL_CACHE", str(tmp_path / "colleague" / "cache"))
        assert cli("registry", "add", "team", location).status == 0
        return tmp_path / "colleague" / "home"

    return become


@pytest.fixture(scope="session")
def servers(shared):
    with (shared / "study" / "servers.csv").open() as file:
        return list(csv.DictReader(file))
