"""Reading one file of a registry as an entry of its index."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from specctl.common.errors import SpecctlError
from specctl.formats import LaterFormat
from specctl.recipe.source import LOCK_SUFFIX, read_source
from specctl.registry.entry import Entry, Repetition
from specctl.registry.manifest import Manifest, Summary, read_manifest
from specctl.registry.registries import MANIFEST, PUBLISHED, REPRODUCTIONS, Registry
from specctl.registry.summary import summarize


def read_entry(registry: Registry, path: str) -> Entry | Repetition | None:
    """None for a lock, and for whatever is not a recipe."""
    if path.endswith(LOCK_SUFFIX):
        return None
    with suppress(SpecctlError, ValueError, OSError):
        if path.startswith(f"{PUBLISHED}/{REPRODUCTIONS}/"):
            return _repetition(path, read_manifest(registry.root / path))
        if path.endswith(MANIFEST):
            _, name, version, _ = path.split("/")
            return _entry(registry, name, version, path, _published(registry.root / path))
        summary = summarize(read_source(registry.root / path).recipe)
        return _entry(registry, Path(path).stem, None, path, summary)
    return None


def _published(manifest: Path) -> Summary:
    """A version from a later specctl is listed, so that using it can say to upgrade."""
    try:
        return read_manifest(manifest)
    except LaterFormat:
        description = "A later version of specctl published it."
        return Summary(model="", description=description, hardware=None, drafts=[], figures=[])


def _entry(
    registry: Registry, name: str, version: str | None, path: str, summary: Summary
) -> Entry:
    return Entry(
        registry=registry.name,
        name=name,
        version=version,
        path=path,
        model=summary.model,
        description=summary.description,
        hardware=summary.hardware,
        drafts=[draft.to_json() for draft in summary.drafts],
        best=_best(summary),
        run=summary.run,
        by=summary.by,
        waived=summary.waived,
        reproductions=[],
    )


def _repetition(path: str, manifest: Manifest) -> Repetition:
    return Repetition(
        path=path,
        published=manifest.published,
        by=manifest.by,
        hardware=manifest.hardware,
        verdict=manifest.verdict,
        waived=manifest.waived,
        best=_best(manifest),
    )


def _best(summary: Summary) -> list[dict[str, Any]]:
    honest = [figure for figure in summary.figures if figure.is_headline]
    best: dict[str | None, dict[str, Any]] = {}
    for figure in sorted(honest, key=lambda figure: (figure.kind != "measured", -figure.speedup)):
        best.setdefault(figure.method, figure.model_dump(mode="json", exclude_defaults=True))
    return list(best.values())
