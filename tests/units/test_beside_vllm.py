"""specctl can share an environment with vLLM."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_every_version_that_the_cpu_engine_pins_suits_specctl_too():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ours = {canonicalize_name(one.name): one.specifier for one in map(Requirement, declared)}
    lines = (ROOT / "containers/cpu/requirements.txt").read_text().splitlines()
    pins = [line.split()[0].split("==") for line in lines if line[:1].isalpha()]
    shared = [(name, version) for name, version in pins if name in ours]

    assert "numpy" in dict(shared)
    assert [(name, version) for name, version in shared if version not in ours[name]] == []
