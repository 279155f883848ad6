"""Where specctl keeps state, downloads and its own data files."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return _folder("SPECCTL_HOME", platformdirs.user_data_dir("specctl"))


def cache() -> Path:
    return _folder("SPECCTL_CACHE", platformdirs.user_cache_dir("specctl"))


def bundled(name: str) -> Path:
    """`recipes`, `templates` or `containers`: inside the wheel, or at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "data" / name
    return installed if installed.is_dir() else package.parent / name


def is_local(reference: str) -> bool:
    """Whether a recipe's value names a path rather than something on the hub."""
    return reference.startswith(("./", "../", "/", "~")) or reference in (".", "..")


def absolute(reference: str, base: Path) -> Path:
    # Links stay unresolved: a virtual environment's programs work only under their own path.
    return Path(os.path.normpath(base.absolute() / os.path.expanduser(reference)))  # noqa: PTH111


def _folder(variable: str, default: str) -> Path:
    return absolute(os.environ.get(variable) or default, Path.cwd())
