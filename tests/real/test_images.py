"""Images that are new here, cannot be looked up, die, or are files. See `.ci/services`."""

import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest
from docker.errors import APIError

from specctl.common.errors import ObstacleError
from specctl.common.files import hash_file
from specctl.engine import images
from specctl.engine.daemon import connect
from specctl.engine.image_files import described
from specctl.engine.launch import Engine, Launch
from specctl.engine.ready import make_ready
from specctl.engine.server import serving
from specctl.engine.workspace import Workspace
from specctl.lock.build import Purpose
from specctl.recipe.source import read_source
from specctl.runner.preflight import ready_to_run
from tests.support import require, wait_for

pytestmark = pytest.mark.docker

REGISTRY = os.environ.get("SPECCTL_TEST_REGISTRY")


@pytest.fixture(autouse=True)
def docker():
    require(REGISTRY, "needs a Docker daemon and a registry: see .ci/services")
    return connect()


def empty_image(docker, name):
    """Only its variables say that it is for ROCm."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as layer:
        layer.addfile(tarfile.TarInfo("empty"))
    docker.api.import_image_from_data(
        archive.getvalue(), *name.rsplit(":", 1), changes=["ENV ROCM_PATH=/opt/rocm"]
    )


@pytest.fixture
def unpulled(docker):
    name = f"{REGISTRY}/custom:1"
    empty_image(docker, name)
    docker.images.push(name)
    docker.images.remove(name)
    yield name
    for image in docker.images.list(name.removesuffix(":1")):
        image.remove(force=True)


@pytest.mark.parametrize("is_private", [False, True])
def test_a_custom_image_has_its_platform_before_its_first_boot(
    scripted, unpulled, monkeypatch, is_private
):
    if is_private:  # Only the daemon has a login.
        monkeypatch.setattr(images, "registry_image", lambda image: None)
    source = read_source(scripted(engine=None, image=unpulled), ())
    lock = ready_to_run(source, Purpose(), locked=False, strict=False).resolved.lock

    assert (lock.pins.platform, bool(images.local_image(lock.image))) == ("rocm", is_private)


def test_a_digest_is_found_though_the_daemon_cannot_look_it_up(unpulled, docker, monkeypatch):
    def as_podman_does(*_):
        raise APIError("page not found")

    digest = docker.images.get_registry_data(unpulled).id
    monkeypatch.setattr("docker.APIClient.inspect_distribution", as_podman_does)

    assert images.registry_digest(unpulled) == digest


def test_a_failed_look_up_keeps_the_old_lock(cli, scripted, unpulled):
    path = scripted(engine=None, image=unpulled)
    assert cli("lock", path).status == 0
    lock = path.with_name("recipe.lock.yaml")
    lock.write_text(pinned := lock.read_text().replace("custom:1@", "custom:withdrawn@"))
    path = scripted(engine=None, image=unpulled.replace("custom:1", "custom:withdrawn"))
    outcome = cli("lock", path, "--update")

    assert (outcome.status, "HTTP 404" in outcome.err, lock.read_text()) == (3, True, pinned)
    assert cli("lock", path).status == cli("plan", path).status == 0


def test_an_image_that_was_never_pushed_is_locked_by_its_id(cli, scripted, docker):
    empty_image(docker, name := f"{REGISTRY}/unpushed:1")
    outcome = cli("lock", scripted(engine=None, image=name), "--update", "--json")
    built = docker.images.get(name)
    built.remove()

    assert outcome.json["lock"]["pins"]["image_id"] == built.id


def test_a_context_is_held_to_the_same_rule_as_docker_host(monkeypatch, tmp_path):
    ours = os.environ["DOCKER_HOST"]
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST")
    (tmp_path / "config.json").write_text("{}")

    def use(name, host):
        create = ["docker", "context", "create", name, "--docker", f"host={host}"]
        subprocess.run(create, check=True, env=os.environ | {"DOCKER_HOST": ours})
        (tmp_path / "config.json").write_text(json.dumps({"currentContext": name}))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        use("tunnel", f"ssh://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(ObstacleError, match="context names another machine"):
            connect()
    use("ours", ours)
    assert connect().ping()


@pytest.mark.parametrize("fault", ["killed", "memory", "supervisor"])
def test_a_dead_container_says_why(docker, tmp_path, short_tmp, fault):
    engine = Engine(kind="docker", location=f"{REGISTRY}/specctl-base:ci", platform="cpu")
    # The supervisor is made the kernel's first choice.
    eat = "open('/proc/1/oom_score_adj', 'w', 1).write('1000\\n'); b'1' * 2**28"
    waits = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.05)\n"
    with Workspace("boot") as place:
        if fault == "supervisor":
            (place.folder / "lease").unlink()
        launch = Launch(engine, ["python3", "-c", waits + eat], {}, {}, place.folder, [])
        with serving(launch, place, tmp_path / "log", private=False) as server:
            if fault == "killed":
                docker.api.kill(place.folder.parent.name)
            elif fault == "memory":
                limit = {"mem_limit": "64m", "memswap_limit": "64m"}
                docker.api.update_container(place.folder.parent.name, **limit)
                (place.folder / "go").touch()
            wait_for(
                lambda: (
                    not docker.containers.list(
                        all=True, filters={"name": place.folder.parent.name}, ignore_removed=True
                    )
                )
            )
            ending = server.how_it_ended()

    assert {
        "killed": "which exited with status 137",
        "memory": "ran out of memory",
        "supervisor": "status 1 (FileNotFoundError",
    }[fault] in ending


def test_an_image_file_is_read_pinned_by_its_hash_and_moves_with_its_lock(
    cli, scripted, tmp_path, docker
):
    require(shutil.which("apptainer"), "needs Apptainer")
    (tmp_path / "root/.singularity.d/env").mkdir(parents=True)
    (tmp_path / "root/.singularity.d/env/10-docker2singularity.sh").write_text(
        'export ROCM_PATH="${ROCM_PATH:-"/opt/rocm"}"\nexport PYTORCH_ROCM_ARCH="gfx942;gfx950"\n'
    )
    file = scripted.folder / "latest.sif"
    subprocess.run(["apptainer", "-q", "build", file, tmp_path / "root"], check=True)
    path = scripted(engine=None, image="./latest.sif")
    lock = cli("lock", path, "--json").json["lock"]
    assert lock["image"].endswith(f"/latest.sif@sha256:{hash_file(file)}")
    assert (lock["pins"]["platform"], lock["pins"]["unpinned"]) == ("rocm", [])

    assert described(file).env.items() >= {
        ("ROCM_PATH", "/opt/rocm"),
        ("PYTORCH_ROCM_ARCH", "gfx942;gfx950"),
    }
    assert "is built for AMD GPUs" in cli("doctor", path, "--offline").out

    moved = Path(shutil.copytree(scripted.folder, tmp_path / "moved"))
    file.unlink()
    resolved = ready_to_run(read_source(moved / path.name, ()), Purpose(), True, False).resolved
    engine = make_ready(resolved.under(None), offline=True)
    assert (engine.kind, engine.location) == ("apptainer", str(moved / file.name))

    (moved / file.name).write_text("another")
    assert "lock-drift" in cli("apply", moved / "recipe.lock.yaml").err
    assert "There is no image file" in cli("apply", path).err
