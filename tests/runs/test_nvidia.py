"""NVIDIA GPUs, with stand-ins for NVML's calls that are modelled on an H200's answers."""

from types import SimpleNamespace

import pynvml
import pytest

from specctl.engine import gpus

MIB = 2**20
UUID = "GPU-0a1b2c3d-7947-f6c0-aaed-295ef0798aa3"


def refuse(*_):
    raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Returns its present use, for a test to change."""
    use = SimpleNamespace(memory=0, gpu=0)

    def memory_info(_, version=None):
        reserve = 0 if version == pynvml.nvmlMemory_v2 else 600 * MIB
        return SimpleNamespace(total=143_771 * MIB, used=use.memory + reserve)

    calls = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "580.178.04",
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetName": lambda _: "NVIDIA H200",
        "nvmlDeviceGetUUID": lambda _: UUID,
        "nvmlDeviceGetMemoryInfo": memory_info,
        "nvmlDeviceGetUtilizationRates": lambda _: use,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, name, call)
    monkeypatch.setattr(gpus, "SYS", tmp_path / "no-sys")
    monkeypatch.setattr(gpus, "NVIDIA_DEVICES", [tmp_path])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return use


def test_doctor_shows_the_card_and_warns_when_it_is_busy(cli, card):
    def check(name):
        checks = cli("doctor", "--offline", "--json").json["checks"]
        return next((one["status"], one["detail"]) for one in checks if one["name"] == name)

    assert check("Driver") == ("ok", "580.178.04")
    assert check("GPU 0") == ("ok", "NVIDIA H200, 140.4 GiB, 0 bytes in use, 0% busy")
    card.memory, card.gpu = 11_215 * MIB, 94
    assert check("GPU 0") == ("warning", "NVIDIA H200, 140.4 GiB, 11 GiB in use, 94% busy")


# With each of these, CUDA itself counted as many devices.
@pytest.mark.parametrize(
    ("listing", "is_visible"),
    [
        *((listing, True) for listing in ("0", "0,1", UUID, UUID[:12])),
        *((listing, False) for listing in ("", "1", "-1", "1,0")),
    ],
)
def test_a_grant_means_what_it_does_to_cuda(card, listing, is_visible):
    granted = gpus.granted(gpus.all_gpus(), {"CUDA_VISIBLE_DEVICES": listing})

    passed_on = {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert gpus.visibility(granted) == (passed_on if is_visible else {})


def test_what_nvml_refuses_is_left_out(card, monkeypatch):
    card.memory = 5 * MIB
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", refuse)
    assert gpus.use_of(gpus.all_gpus()[0]) == gpus.Use(memory=5 * MIB, percent=None)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    assert (gpus.all_gpus(), gpus.driver_version()) == ([], None)
