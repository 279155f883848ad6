"""The few git commands that a registry needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from specctl.common.errors import ObstacleError
from specctl.common.secrets import redact

# Links become plain files, and line ends stay as they were hashed.
_SETTINGS = ("-c", "core.symlinks=false", "-c", "core.autocrlf=false")


class Overtaken(ObstacleError):
    """Someone else pushed first."""


def clone(url: str, folder: Path) -> None:
    _git("clone", "--quiet", *_SETTINGS, "--", url, str(folder))


def refresh(url: str, folder: Path) -> None:
    """A failed fetch leaves the copy as it was, so that it still serves offline."""
    if not (folder / ".git").is_dir():
        partial = folder.with_name("partial")
        shutil.rmtree(partial, ignore_errors=True)
        clone(url, partial)
        partial.replace(folder)
    elif _git("ls-remote", "origin", "HEAD", cwd=folder):
        _git("fetch", "--quiet", "origin", "HEAD", cwd=folder)
        _git("reset", "--quiet", "--hard", "FETCH_HEAD", cwd=folder)


def commit_and_push(folder: Path, message: str) -> None:
    has_identity = "user.email=" in _git("config", "--list", cwd=folder)
    identity = () if has_identity else ("-c", "user.name=specctl", "-c", "user.email=")
    _git("add", "--all", "--force", cwd=folder)
    _git(*identity, "commit", "--quiet", "--message", message, cwd=folder)
    _git("push", "--quiet", "origin", "HEAD", cwd=folder)


def _git(*arguments: str, cwd: Path | None = None) -> str:
    env = {**os.environ, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": str(int(sys.stdin.isatty()))}
    try:
        done = subprocess.run(["git", *arguments], cwd=cwd, env=env, capture_output=True, text=True)
    except FileNotFoundError:
        raise ObstacleError("`git` is not on PATH", "Install it, or use a folder.") from None
    if done.returncode:
        races = (
            "fetch first",
            "non-fast-forward",
            "cannot lock ref",
            "failed to update ref",
            "already exists",
            "incorrect old value",
        )
        kind = Overtaken if any(mark in done.stderr for mark in races) else ObstacleError
        raise kind(f"git failed: {redact(done.stderr.strip())}", "Check the URL and your access.")
    return done.stdout
