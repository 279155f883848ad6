"""An `image` that names an Apptainer file, and not an image in a registry."""

from pathlib import Path

from specctl.common import paths


def split_digest(image: str) -> tuple[str, str | None]:
    """A path may hold an @ of its own."""
    name, at, digest = image.partition("@sha256:")
    return name, f"sha256:{digest}" if at else None


def image_file(image: str | None, folder: Path) -> Path | None:
    name = split_digest(image or "")[0]
    return paths.absolute(name, folder) if paths.is_local(name) or name.endswith(".sif") else None
