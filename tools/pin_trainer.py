"""Write containers/train/requirements.txt and torch-cuda.txt for a speculators wheel. Needs uv.

    python tools/pin_trainer.py speculators-0.9.0-py3-none-any.whl

torch is the CPU engine's version. The hashes in torch-cpu.txt are copied from there.
"""

import re
import shutil
import sys
import zipfile
from pathlib import Path

from pin_cpu_engine import FOLDER as CPU_FOLDER
from pin_cpu_engine import entry, resolve

FOLDER = Path(__file__).parents[1] / "containers" / "train"
HEADER = "# Written by tools/pin_trainer.py, for x86-64 Linux and Python 3.11 to 3.13.\n"
UNNEEDED = ("torchvision", "torchaudio", "pillow")  # declared, and never imported


def main(wheel):
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        version = re.search(r"^Version: (.*)", archive.read(name).decode(), re.MULTILINE)[1]
    torch = re.search(r"torch==[\d.]+", (CPU_FOLDER / "torch-cpu.txt").read_text())[0]
    packages = [p for p in resolve(f"speculators=={version}\n{torch}") if p["name"] not in UNNEEDED]
    cuda = [p for p in packages if re.match(r"torch$|triton$|nvidia-|cuda-", p["name"])]
    rest = [package for package in packages if package not in cuda]
    (FOLDER / "requirements.txt").write_text(HEADER + "".join(map(entry, rest)))
    (FOLDER / "torch-cuda.txt").write_text(HEADER + "".join(map(entry, cuda)))
    shutil.copy(CPU_FOLDER / "torch-cpu.txt", FOLDER)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
