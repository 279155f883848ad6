"""Looking up and fetching container images."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import requests
from docker.auth import resolve_repository_name
from docker.errors import DockerException, NotFound
from docker.utils import parse_repository_tag
from filelock import FileLock

from specctl.common import limits, paths
from specctl.common.errors import ObstacleError
from specctl.common.files import hash_data
from specctl.common.progress import log, status
from specctl.engine.daemon import DOCKER_FAILURES, connect, docker_errors
from specctl.engine.process import apptainer

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_TIMEOUT = 10


@dataclass(frozen=True)
class LocalImage:
    id: str
    digest: str | None  # None if it was never pushed or pulled
    labels: dict[str, str] = field(default_factory=dict)
    variables: frozenset[str] = frozenset()


def pullable(image: str) -> str:
    """`name:tag@digest` as `name@digest`, which every tool accepts."""
    name, at, digest = image.partition("@")
    return f"{parse_repository_tag(name)[0]}@{digest}" if at else image


def local_image(image: str) -> LocalImage | None:
    """None also where there is no Docker."""
    try:
        details = connect().images.get(pullable(image)).attrs
    except (ObstacleError, *DOCKER_FAILURES):
        return None
    repository = parse_repository_tag(image.partition("@")[0])[0].removeprefix("docker.io/")
    digests = dict(entry.split("@") for entry in details.get("RepoDigests") or ())
    config = details.get("Config") or {}
    variables = frozenset(entry.partition("=")[0] for entry in config.get("Env") or ())
    return LocalImage(details["Id"], digests.get(repository), config.get("Labels") or {}, variables)


def registry_digest(image: str) -> str | None:
    """Through the daemon, which has the user's logins and mirrors; without one, directly."""
    try:
        client = connect()
    except ObstacleError:
        with suppress(requests.RequestException, DockerException, ValueError, KeyError):
            return _anonymous_digest(image)
        return None
    with suppress(*DOCKER_FAILURES):
        return str(client.images.get_registry_data(image).id)
    return None


def ensure_image(image: str, offline: bool) -> None:
    api = connect().api
    if local_image(image):
        return
    if offline or image.startswith("sha256:"):
        fix = "Run without --offline, or load the image. One that was never pushed has no source."
        raise ObstacleError(f"the image {image} is not on this machine", fix)
    log.info("Pulling %s", image)
    layers: dict[str, int] = {}
    with docker_errors(f"pull {image}"):
        try:
            for event in api.pull(pullable(image), stream=True, decode=True):
                if "error" in event:
                    raise DockerException(event["error"])
                if event.get("status") == "Downloading":
                    layers[event["id"]] = event["progressDetail"].get("current", 0)
                    status(f"Pulling {image}: {limits.size(sum(layers.values()))} so far")
                elif event.get("status") == "Pull complete":
                    log.info("  layer %s is here", event.get("id"))
        except NotFound:
            fix = "Check the name, and `docker login` if it is private. A lock is never bypassed."
            raise ObstacleError(f"the registry has no image {image}", fix) from None


def ensure_image_file(image: str, offline: bool) -> Path:
    """The image as one Apptainer file in the cache, which compute nodes can read."""
    file = paths.cache() / "images" / f"{hash_data(pullable(image))[:16]}.sif"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if file.is_file():
            return file
        if offline:
            raise ObstacleError(f"the image {image} is not cached", "Run once without --offline.")
        log.info("Converting %s for Apptainer", image)
        partial = file.with_suffix(".partial")
        plain = ["--no-https"] if _is_loopback(image) else []
        command = [
            apptainer(),
            "pull",
            "--force",
            *plain,
            str(partial),
            f"docker://{pullable(image)}",
        ]
        pulled = subprocess.run(command, capture_output=True, text=True)
        if pulled.returncode:
            reason = pulled.stderr.strip().rpartition("\n")[2]
            raise ObstacleError(f"Apptainer could not pull {image}: {reason}", "Check the name.")
        return partial.replace(file)


def _is_loopback(image: str) -> bool:
    return bool(re.match(r"(localhost|127\.0\.0\.1)[:/]", image))


def _anonymous_digest(image: str) -> str:
    repository, tag = parse_repository_tag(image)
    host, name = resolve_repository_name(repository)
    if host == "docker.io":
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if _is_loopback(image) else "https"
    url = f"{scheme}://{host}/v2/{name}/manifests/{tag or 'latest'}"
    headers = {"Accept": _MANIFESTS}
    answer = requests.head(url, headers=headers, timeout=_TIMEOUT)
    if answer.status_code == 401:
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', answer.headers["WWW-Authenticate"]))
        token = requests.get(challenge.pop("realm"), challenge, timeout=_TIMEOUT).json()["token"]
        headers["Authorization"] = f"Bearer {token}"
        answer = requests.head(url, headers=headers, timeout=_TIMEOUT)
    answer.raise_for_status()
    return answer.headers["Docker-Content-Digest"]
