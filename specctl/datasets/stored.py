"""Sampled prompts as a file, kept beside a lock in place of their dataset."""

from collections.abc import Iterable
from pathlib import Path

from specctl.common.files import replacing
from specctl.datasets.prompts import is_conversation
from specctl.experiment.request import Request, hash_requests


def write_prompts(path: Path, prompts: Iterable[Request]) -> None:
    with replacing(path) as file:
        file.writelines(prompt.to_line() for prompt in prompts)


def read_prompts(path: Path) -> list[Request]:
    with path.open("rb") as file:
        return [Request.from_line(line) for line in file]


def stored_name(sha256: str) -> str:
    return f"prompts/{sha256[:16]}.jsonl"


def stored_prompts(folder: Path, sha256: str) -> list[Request] | None:
    """The prompts with this pin, or None if they are gone or changed."""
    try:
        prompts = read_prompts(folder / stored_name(sha256))
        are_prompts = all(is_conversation(prompt.messages) for prompt in prompts)
    except (OSError, ValueError, TypeError, RecursionError):
        return None
    return prompts if are_prompts and hash_requests(prompts) == sha256 else None
