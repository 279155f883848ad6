"""A run folder's copy of what it was given: all that reproduces it but weights and image."""

import shutil
from pathlib import Path

from specctl.common.files import replacing, write_text
from specctl.datasets.stored import stored_name, write_prompts
from specctl.lock.files import lock_text
from specctl.lock.resolved import Resolved
from specctl.record.folder import LOCK, RECIPE


def store_inputs(folder: Path, resolved: Resolved) -> None:
    write_text(folder / RECIPE, resolved.source.document.text)
    write_text(folder / LOCK, lock_text(resolved.lock))
    for spelling, file in resolved.files.items():
        stored = folder / "files" / resolved.pins.files[spelling]
        with replacing(stored) as copy, file.open("rb") as source:
            shutil.copyfileobj(source, copy)
    if not resolved.lock.private:
        store_prompts(folder, resolved)


def store_prompts(folder: Path, resolved: Resolved) -> None:
    for name, prompts in resolved.prompts.items():
        write_prompts(folder / stored_name(resolved.pins.prompts[name].sha256), prompts)


def prompts_folder(resolved: Resolved, run: Path, outside: Path) -> Path:
    """Where boots find their prompts: in the run folder, or `outside` it for a private run."""
    if resolved.lock.private:
        store_prompts(outside, resolved)
    return outside if resolved.lock.private else run
