"""Adding a version to a registry. A version is never replaced, whoever else is publishing."""

import errno
import random
import shutil
import tempfile
import time
from pathlib import Path

from specctl.common.errors import InputError, ObstacleError
from specctl.common.files import write_json
from specctl.formats import LaterFormat
from specctl.record.model import now
from specctl.registry import git
from specctl.registry.index import version_order
from specctl.registry.manifest import (
    Manifest,
    Summary,
    content_hash,
    read_manifest,
)
from specctl.registry.registries import (
    BUILTIN,
    MANIFEST,
    PUBLISHED,
    REPRODUCTIONS,
    Registry,
    registry_named,
    require_name,
)

_ATTEMPTS = 20


def publish(
    registry: Registry, name: str, version: str | None, bundle: Path, summary: Summary
) -> str:
    """`bundle` holds the files. Returns the version, by default the next whole number."""
    manifest = Manifest(**dict(summary), published=now())
    write_json(bundle / MANIFEST, manifest.to_json())
    manifest.sha256 = content_hash(bundle)
    write_json(bundle / MANIFEST, manifest.to_json())
    if not registry.is_git:
        return _place(registry.root, name, version, bundle, manifest.sha256)[0]
    for attempt in range(_ATTEMPTS):
        with tempfile.TemporaryDirectory() as scratch:
            clone = Path(scratch, "clone")
            git.clone(registry.location, clone)
            placed, is_new = _place(clone, name, version, bundle, manifest.sha256)
            try:
                if is_new:
                    git.commit_and_push(clone, f"Publish {name}@{placed}")
            except git.Overtaken:
                time.sleep(random.uniform(0, 0.1 * (attempt + 1)))
                continue
        registry.update()
        return placed
    raise ObstacleError(
        "The version was not published, because others kept publishing to the registry at the "
        "same moment.",
        "Try again.",
    )


def publish_reproduction(
    registry: Registry, name: str, version: str, bundle: Path, summary: Summary
) -> None:
    """It is kept beside the version that it repeats, since a version never changes."""
    publish(registry, f"{REPRODUCTIONS}/{name}/{version}", summary.run, bundle, summary)


def _place(
    root: Path, name: str, version: str | None, bundle: Path, sha256: str
) -> tuple[str, bool]:
    """The version that holds this content, and whether it is new."""
    versions = root / PUBLISHED / name
    if not root.is_dir() or versions.resolve() != root.resolve() / PUBLISHED / name:
        raise InputError(
            f"{versions} is not within the registry.",
            "Check that it is mounted, and is not a link.",
        )
    versions.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".new-", dir=versions) as scratch:
        staged = shutil.copytree(bundle, Path(scratch, "version"))
        staged.chmod(0o755)
        while True:
            existing = [path.name for path in versions.glob("[!.]*")]
            # Only the latest counts as the same: going back to older content is a new version.
            same = version or max(existing, key=version_order, default=None)
            if same and _hash_in(versions / same / MANIFEST) == sha256:
                return same, False
            numbers = [int(other) for other in existing if other.isdecimal()]
            chosen = version or str(max(numbers, default=0) + 1)
            try:
                staged.rename(versions / chosen)  # This fails where a version has files.
                return chosen, True
            except OSError as failure:
                if failure.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                    raise
                if version:
                    message = f"{name}@{version} is already published, and a version never changes."
                    raise InputError(
                        message, "Give a new version, or leave the version out."
                    ) from None


def _hash_in(manifest: Path) -> str | None:
    try:
        return read_manifest(manifest).sha256
    except (ValueError, OSError, LaterFormat):
        return None


def destination(target: str, offline: bool) -> tuple[Registry, str, str | None]:
    registry_name, _, rest = target.partition("/")
    registry = registry_named(registry_name)
    if registry.name == BUILTIN:
        raise InputError(
            "The built-in registry is read-only.",
            "Add your own with `specctl registry add NAME LOCATION`.",
        )
    if offline and registry.is_remote:
        raise InputError(
            f"Publishing to `{registry.name}` needs the network.", "Leave --offline out."
        )
    name, _, version = rest.partition("@")
    return registry, name, require_name(version, "version") if version else None
