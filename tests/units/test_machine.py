"""Installing an environment, finding Docker, Slurm's script, and the command's own surface."""

import os
import subprocess

import pytest

from specctl.common import paths
from specctl.common.errors import ObstacleError
from specctl.engine.daemon import connect
from specctl.engine.environments import cpu_env
from specctl.engine.ready import ensure_environment
from tests.support import SPECCTL

INSTALLER = """
import os, pathlib, sys
folder = pathlib.Path(sys.argv[1])
folder.mkdir()
(folder / os.environ["LEAVES"]).touch()
sys.exit(os.environ.get("FAILS"))
"""


def test_an_install_that_was_cut_short_starts_afresh_and_a_whole_one_is_kept(tmp_path, monkeypatch):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo" / "install.py").write_text(INSTALLER)
    monkeypatch.setattr(paths, "bundled", lambda name: tmp_path)
    monkeypatch.setenv("LEAVES", "half")
    monkeypatch.setenv("FAILS", "no matching hash")
    with pytest.raises(ObstacleError, match="no matching hash"):
        ensure_environment("demo", "", offline=False)

    monkeypatch.delenv("FAILS")
    for leaves in ("whole", "again"):
        monkeypatch.setenv("LEAVES", leaves)
        folder = ensure_environment("demo", "", offline=False)
    assert {file.name for file in folder.iterdir()} == {"whole", "complete"}


@pytest.mark.parametrize("host", ["ssh://localhost", "tcp://docker.invalid:2375"])
def test_a_remote_docker_is_refused_without_being_contacted(monkeypatch, host):
    monkeypatch.setattr("docker.from_env", lambda **_: pytest.fail("it was contacted"))
    monkeypatch.setenv("DOCKER_HOST", host)

    with pytest.raises(ObstacleError, match="another machine"):
        connect()


def test_slurm_options_come_from_flags_over_settings(cli, home):
    home.mkdir()
    (home / "settings.yaml").write_text(
        "slurm: {partition: mi300, account: lab, sbatch: [--exclusive]}"
    )
    flags = ("--on", "slurm", "--dry-run", "--offline", "--partition", "big", "--json")
    scripts = cli("apply", "gemma-4-26b-a4b-it", *flags).json["scripts"]

    assert len(scripts) == 3
    lines = {
        f"#SBATCH --{option}"
        for option in ("partition=big", "account=lab", "exclusive", "gres=gpu:2")
    }
    assert all(lines <= set(script.splitlines()) for script in scripts)
    assert cli("apply", "quickstart", "--partition", "big").status == 2
    (home / "settings.yaml").write_text("slurm: {partiton: mi300}")
    assert "slurm.partiton" in cli("apply", "dflash", *flags).err


def test_doctor_fails_only_on_what_stops_every_recipe(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    checks = {
        check["name"]: check["status"]
        for check in cli("doctor", "--offline", "--json").json["checks"]
    }
    assert (checks["Docker"], checks["SPECCTL_HOME"]) == ("absent", "ok")

    (tmp_path / "file").touch()
    monkeypatch.setenv("SPECCTL_CACHE", str(tmp_path / "file"))
    assert cli("doctor", "--offline").status == 3


def test_the_cpu_engine_s_default_cache_size_yields_to_the_recipe_s():
    assert cpu_env({})["VLLM_CPU_KVCACHE_SPACE"] == "2"
    assert "VLLM_CPU_KVCACHE_SPACE" not in cpu_env({"kv_cache_memory_bytes": 10**8})


def test_version_and_completion(cli, tmp_path):
    completing = {
        "_SPECCTL_COMPLETE": "bash_complete",
        "COMP_WORDS": "specctl apply quick",
        "COMP_CWORD": "2",
    }
    completed = subprocess.check_output(
        SPECCTL, env=os.environ | completing, text=True, cwd=tmp_path
    )

    assert completed == "plain,quickstart\n"
    assert cli("--version").out.startswith("specctl 0.")
