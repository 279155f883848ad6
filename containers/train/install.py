"""Install speculators into a new virtual environment: python install.py FOLDER

Every file is pinned by hash. A machine with NVIDIA's driver gets the CUDA build of torch; any
other gets the CPU build where it can be had, which is 3 GB smaller.
"""

import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
PYTORCH_INDEX = "https://download.pytorch.org/whl/cpu"
NVIDIA_DRIVER = Path("/dev/nvidiactl")


def install(folder, requirements, *options):
    # Without dependencies: speculators asks for torchvision and torchaudio, and imports neither.
    command = [folder / "bin" / "python", "-m", "pip", "install", "--no-deps", "--require-hashes"]
    return subprocess.run([*command, *options, "-r", HERE / requirements]).returncode == 0


def main(folder):
    venv.create(folder, with_pip=True, symlinks=True)
    has_cpu_torch = not NVIDIA_DRIVER.exists() and (
        install(folder, "torch-cpu.txt")
        or install(folder, "torch-cpu.txt", "--index-url", PYTORCH_INDEX, "--retries", "1")
    )
    has_torch = has_cpu_torch or install(folder, "torch-cuda.txt")
    if not (has_torch and install(folder, "requirements.txt")):
        sys.exit("pip could not install the pinned packages")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
