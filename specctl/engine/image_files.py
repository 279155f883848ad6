"""Apptainer's image files: converting an image to one, and reading what one says of itself."""

import json
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from specctl.common import paths
from specctl.common.errors import ObstacleError
from specctl.common.files import hash_data
from specctl.common.progress import log
from specctl.engine.images import LocalImage, is_loopback, pullable
from specctl.engine.process import apptainer

# `export A=b` in a definition file, and `export A="${A:-"b"}"` for a converted image.
_ASSIGNMENT = re.compile(r"""^\s*(?:export )?(\w+)=(?:"\$\{\w+:-)?["']?([^"'\n]*)""", re.MULTILINE)


def ensure_image_file(image: str, offline: bool) -> Path:
    """The image as one Apptainer file in the cache, which compute nodes can read."""
    file = paths.cache() / "images" / f"{hash_data(pullable(image))[:16]}.sif"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if file.is_file():
            return file
        if offline:
            raise ObstacleError(f"The image {image} is not cached.", "Run once without --offline.")
        log.info("Converting %s for Apptainer", image)
        partial = file.with_suffix(".partial")
        plain = ["--no-https"] if is_loopback(image) else []
        command = [apptainer(), "pull", "--force", *plain, str(partial)]
        pulled = subprocess.run(
            [*command, f"docker://{pullable(image)}"], capture_output=True, text=True
        )
        if pulled.returncode:
            reason = pulled.stderr.strip().rpartition("\n")[2]
            raise ObstacleError(
                f"Apptainer could not pull {image}: {reason}", "Check the image's name and tag."
            )
        return partial.replace(file)


def described(file: Path) -> LocalImage | None:
    """Its labels and variables. None where Apptainer does not tell."""
    with suppress(ObstacleError, ValueError, LookupError, TypeError):
        command = [apptainer(), "inspect", "--json", "--labels", "--environment", str(file)]
        said = subprocess.run(command, capture_output=True, text=True)
        details = json.loads(said.stdout)["data"]["attributes"]
        scripts = "\n".join(details.get("environment", {}).values())
        variables = dict(_ASSIGNMENT.findall(scripts))
        return LocalImage(str(file), None, details.get("labels", {}), variables)
    return None
