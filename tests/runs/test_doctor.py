"""`doctor` on made-up AMD machines, and how their GPUs are recorded."""

import json
import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from specctl.analysis.expectations import _same_hardware
from specctl.engine import gpus, images
from specctl.engine.machine import read_machine
from specctl.experiment.machine import Machine
from specctl.runner.doctor import gpus as doctor_gpus
from specctl.runner.doctor import machine as doctor
from specctl.runner.doctor.diagnosis import Check
from tests.support import codes

GIB = 2**30
IMAGE = "vllm/vllm-openai-rocm:v0.32.0"


class Node:
    def __init__(self, root):
        self.root, self.count = root, 0
        self.write("dev/kfd", "")

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")

    def card(self, bus, product="AMD Instinct MI300X OAM", device=0x74A1, gfx=90402, parts=1):
        """As the kernel lays it out: only a card's first partition is a PCI device."""
        card = f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
        compute, memory = ("SPX", "NPS1") if parts == 1 else ("CPX", "NPS4")
        files = {"vendor": "0x1002", "class": "0x120000", "product_name": product}
        files |= {"current_compute_partition": compute, "current_memory_partition": memory}
        for name, text in {**files, "mem_info_vram_used": GIB, "gpu_busy_percent": 0}.items():
            self.write(f"{card}/{name}", text)
        for part in range(parts):
            self.count += 1
            minor, node = 127 + self.count, f"sys/class/kfd/kfd/topology/nodes/{self.count}"
            values = {"simd_count": 1216 // parts, "gfx_target_version": gfx, "device_id": device}
            values |= {"drm_render_minor": minor, "domain": 0, "location_id": bus << 8 | part}
            self.write(f"{node}/properties", "\n".join(f"{k} {v}" for k, v in values.items()))
            size = (288 if gfx == 90500 else 192) * GIB // parts
            self.write(f"{node}/mem_banks/0/properties", f"heap_type 1\nsize_in_bytes {size}")
            self.write(f"dev/dri/renderD{minor}", "")
            link = self.root / f"sys/class/drm/renderD{minor}/device"
            link.parent.mkdir(parents=True)
            link.symlink_to(self.root / (f"sys/platform/amdgpu_xcp_{minor}" if part else card))
        return self.root / card


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "SYS", tmp_path / "sys")
    monkeypatch.setattr(gpus, "KFD", tmp_path / "dev" / "kfd")
    monkeypatch.setattr(gpus, "NVIDIA_DEVICES", ())
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    for name in gpus.CHOOSING_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return Node(tmp_path)


@pytest.fixture
def pulled(monkeypatch):
    """A Docker that has every image. Returns their variables."""
    env = {"PYTORCH_ROCM_ARCH": "gfx90a:xnack-;gfx942"}
    monkeypatch.setattr(images, "local_image", lambda _: images.LocalImage("id", None, {}, env))
    monkeypatch.setattr(doctor, "_engines", lambda: [Check(name="Docker", status="ok", detail="")])
    return env


def diagnose(cli, *arguments):
    outcome = cli("doctor", "--offline", "--json", *arguments)
    checks = {check["name"]: check for check in outcome.json["checks"]}
    assert all(c["fix"] for c in checks.values() if c["status"] in ("warning", "error"))
    return outcome.status, checks


def test_a_sound_machine(cli, node, pulled):
    node.card(0xC5)
    status, checks = diagnose(cli, "--image", IMAGE)

    assert checks["GPU 0"]["detail"] == (
        "AMD Instinct MI300X OAM, gfx942, 0000:c5:00.0, SPX/NPS1, 192 GiB, /dev/dri/renderD128, "
        "1 GiB in use, 0% busy"
    )
    assert checks["Image"]["detail"] == f"{IMAGE} is built for gfx942"
    names = ("GPU 0", str(gpus.KFD), "Render nodes", "Image")
    assert (status, {checks[name]["status"] for name in names}) == (0, {"ok"})


def test_every_partition_has_its_cards_address_mode_and_use(cli, node):
    (node.card(0x05, parts=8) / "mem_info_vram_used").write_text(str(20 * GIB))
    _, checks = diagnose(cli)

    assert checks["GPU 7"]["detail"] == (
        "AMD Instinct MI300X OAM, gfx942, 0000:05:00.0, CPX/NPS4, 24 GiB partition, "
        "/dev/dri/renderD135, 20 GiB in use on its card, 0% busy"
    )
    assert cli("doctor", "--offline").out.count("--compute-partition SPX") == 1


@pytest.mark.parametrize(
    ("parts", "hardware"), [(1, "AMD Instinct MI300X OAM"), (8, "24 GiB partition of MI300X")]
)
def test_a_record_without_the_newer_fields_is_the_same_machine(node, parts, hardware):
    node.card(0x05, parts=parts)
    today = read_machine()
    stored = Machine.model_validate({**today.identity(), "memory": today.memory})

    assert stored.gpus[0].compute_partition is None
    assert (stored.hardware, today.hardware) == (hardware, hardware)
    assert stored.identity() == today.identity()


@pytest.mark.parametrize(
    ("card", "meant_for", "is_same"),
    [
        ({"product": "AMD Instinct MI355 OAM", "device": 0x75A3, "gfx": 90500}, "MI355X", True),
        ({"product": "AMD Instinct MI350 OAM", "device": 1, "gfx": 90500}, "MI350X", True),
        ({"product": "AMD Instinct MI350 OAM", "device": 0x75B3, "gfx": 90500}, "MI355X", True),
        ({"product": "AMD Instinct MI350 OAM", "device": 0x75A0, "gfx": 90500}, "MI355X", False),
        ({"parts": 8}, "MI300X", False),
        ({"parts": 8}, "MI300X 24GB", True),
    ],
)
def test_a_recipes_hardware_is_held_against_the_card(cli, scripted, node, card, meant_for, is_same):
    node.card(0x05, **card)
    found = cli("validate", scripted(hardware=meant_for), "--offline", "--json").json

    assert ("hardware-differs" not in codes(found)) == is_same
    assert _same_hardware(meant_for, read_machine()) == is_same


def test_an_image_for_other_targets_fails_only_when_it_is_named(cli, node, pulled):
    node.card(0x05, gfx=90500)

    status, checks = diagnose(cli, "dflash")
    assert (status, checks["Image"]["status"]) == (3, "error")
    assert checks["Image"]["detail"].endswith("is built for gfx90a, gfx942, and not for gfx950")
    status, checks = diagnose(cli)
    assert (status, checks["Image"]["status"]) == (0, "warning")
    node.card(0x15)
    assert diagnose(cli, "dflash")[1]["Image"]["fix"] == "Run with `--gpus 1`."


@pytest.mark.parametrize(
    ("image", "env", "expected"),
    [
        ("vllm/vllm-openai:v0.32.0", {}, "error"),
        ("vllm/vllm-openai-cpu:v0.32.0", {}, "ok"),
        ("mine:1", {"PYTORCH_ROCM_ARCH": "gfx1100"}, "error"),
        ("mine:1", {"PYTORCH_ROCM_ARCH": "gfx1100", "HSA_OVERRIDE_GFX_VERSION": "11.0.0"}, "ok"),
        (IMAGE, {"PYTORCH_ROCM_ARCH": "gfx11-generic"}, "warning"),
        (IMAGE, {"PYTORCH_ROCM_ARCH": ""}, "absent"),
    ],
)
def test_only_a_certain_misfit_is_an_error(cli, node, pulled, image, env, expected):
    node.card(0x05, "Radeon", device=1, gfx=110002)
    pulled.update(env)

    assert diagnose(cli, "--image", image)[1]["Image"]["status"] == expected


def test_closed_devices_stop_an_installed_engine_but_not_docker(cli, node, pulled, monkeypatch):
    node.card(0x05)
    access = os.access
    monkeypatch.setattr(os, "access", lambda p, mode: "/dev/" not in str(p) and access(p, mode))
    monkeypatch.setattr(doctor_gpus, "_group_of", lambda _: "render")

    status, checks = diagnose(cli, "dflash")
    assert (status, checks["Render nodes"]["status"]) == (0, "warning")
    assert checks[str(gpus.KFD)]["fix"] == "Run `sudo usermod -aG render $USER`, and log in again."
    node.write("env/bin/vllm", "from vllm.entrypoints.cli.main import main")
    node.write("env/lib/python3.12/site-packages/vllm-0.32.0+rocm7.dist-info/METADATA", "")
    node.write("mine.yaml", "{model: a/b, method: ngram, dataset: gsm8k, engine: ./env/bin/vllm}")
    (node.root / "env/bin/vllm").chmod(0o755)
    status, checks = diagnose(cli, node.root / "mine.yaml")
    assert (status, checks["Engine"]["detail"].endswith("devices cannot be opened")) == (3, True)


def test_each_reason_for_no_gpu_has_its_own_fix(cli, node, monkeypatch):
    node.card(0x05)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "4")
    assert diagnose(cli)[1]["GPU"]["fix"] == "Change or unset HIP_VISIBLE_DEVICES."
    shutil.rmtree(node.root / "dev")
    assert "--device /dev/dri" in diagnose(cli)[1]["GPU"]["fix"]
    shutil.rmtree(node.root / "sys/class")
    assert "modprobe amdgpu" in diagnose(cli)[1]["GPU"]["fix"]
    assert diagnose(cli, "dflash")[0] == 3


def test_an_images_targets_are_read_from_its_registry_without_a_pull(node):
    builds = [{"digest": f"sha256:{a}", "platform": {"architecture": a}} for a in ("arm", "amd64")]
    pages = {
        "1": {"manifests": builds},
        "sha256:amd64": {"config": {"digest": "sha256:c"}},
        "sha256:c": {"config": {"Env": ["PYTORCH_ROCM_ARCH=gfx942;gfx950", "A=b=c"]}},
    }

    class Registry(BaseHTTPRequestHandler):
        def do_GET(self):
            page = pages.get(Path(self.path).name)
            self.send_response(200 if page else 404)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Docker-Content-Digest", self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        found = [images.registry_env(f"127.0.0.1:{server.server_port}/vllm:{tag}") for tag in "12"]
        digest = images.registry_digest(f"127.0.0.1:{server.server_port}/vllm")
        server.shutdown()

    assert digest == "/v2/vllm/manifests/latest"
    assert found == [{"PYTORCH_ROCM_ARCH": "gfx942;gfx950", "A": "b=c"}, None]


def test_each_variant_s_image_is_held_against_the_gpus_once(cli, scripted, node, pulled):
    node.card(0x05)
    images_by_name = {"a": IMAGE, "b": IMAGE, "c": "vllm/vllm-openai:v0.32.0"}
    vary = [{"name": name, "image": image} for name, image in images_by_name.items()]
    checks = cli("doctor", scripted(engine=None, vary=vary), "--offline", "--json").json["checks"]

    assert [check["status"] for check in checks if check["name"] == "Image"] == ["ok", "error"]


def test_docker_is_not_advised_for_a_recipe_with_no_image(cli, scripted, monkeypatch, tmp_path):
    def docker_s_fix(*recipe):
        checks = cli("doctor", *recipe, "--offline", "--json").json["checks"]
        return next(check["fix"] for check in checks if check["name"] == "Docker")

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")

    assert docker_s_fix() and not docker_s_fix(scripted())
