"""Lets CPU vLLM use its V2 model runner, which DSpark needs, through Triton's interpreter.

vLLM wants a Triton backend named "cpu", and PyPI's Triton has none. The interpreter compiles
nothing, so an empty backend will do. This is for tests only, not a setup that vLLM supports.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

TRITON_VERSION = "3.8.0"
STUB_PACKAGE = "triton_cpu_stub"


def triton_shim(folder):
    """Install into `folder` once (900 MB) and return the variables that the server needs.

    Triton is a binary wheel: the server must run the same Python version as the caller.
    """
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    installed = folder / f".installed-{TRITON_VERSION}-{sys.implementation.cache_tag}"
    with FileLock(folder / ".lock"):
        if not installed.exists():
            _install_triton(folder)
            _install_stub_backend(folder)
            installed.touch()
    return {"PYTHONPATH": str(folder), "TRITON_INTERPRET": "1"}


def _install_triton(folder):
    # Without --upgrade, pip would keep the remains of an interrupted install.
    options = ["--quiet", "--no-deps", "--upgrade", "--target", folder]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, f"triton=={TRITON_VERSION}"], check=True
    )


def _install_stub_backend(folder):
    source = Path(__file__).with_name("stub_backend")
    shutil.copytree(source, folder / STUB_PACKAGE, dirs_exist_ok=True)
    metadata = folder / f"{STUB_PACKAGE}-0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {STUB_PACKAGE}\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[triton.backends]\ncpu = {STUB_PACKAGE}\n")
