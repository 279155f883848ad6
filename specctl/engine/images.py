"""Looking up and fetching container images."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import requests
from docker.auth import resolve_repository_name
from docker.errors import DockerException, NotFound
from docker.utils import parse_repository_tag

from specctl.common import limits
from specctl.common.errors import ObstacleError
from specctl.common.progress import log, status
from specctl.common.text import sentence
from specctl.engine.daemon import DOCKER_FAILURES, connect, docker_errors, reason_of

_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
_TIMEOUT = 10
_REGISTRY_FAILURES = (requests.RequestException, DockerException, ValueError, LookupError)
_LOG_IN = "Check the name. If the image is private, run `docker login`."
_DIGEST_FIXES = {
    401: _LOG_IN,
    403: _LOG_IN,
    404: "Check the name and the tag.",
    429: "Wait a few minutes, or run `docker login` for a higher limit.",
}


@dataclass(frozen=True)
class LocalImage:
    id: str
    digest: str | None  # None if it was never pushed or pulled
    labels: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(self.env)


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
    labels = config.get("Labels") or {}
    return LocalImage(details["Id"], digests.get(repository), labels, _env_in(config))


def registry_image(image: str) -> LocalImage | None:
    """A public image, without pulling it. None where the registry does not tell."""
    with suppress(*_REGISTRY_FAILURES, AttributeError, TypeError):  # or JSON of another shape
        manifest = _ask_registry("GET", image, f"manifests/{_reference(image)}").json()
        if builds := manifest.get("manifests"):
            ours = [one for one in builds if one["platform"]["architecture"] == "amd64"]
            manifest = _ask_registry("GET", image, f"manifests/{ours[0]['digest']}").json()
        image_id = manifest["config"]["digest"]
        config = _ask_registry("GET", image, f"blobs/{image_id}").json()["config"]
        return LocalImage(image_id, None, config.get("Labels") or {}, _env_in(config))
    return None


def registry_env(image: str) -> dict[str, str] | None:
    found = registry_image(image)
    return found.env if found else None


class NoRegistry(ObstacleError):
    """It did not refuse: it cannot be reached at all, as on a machine without a network."""


def registry_digest(image: str) -> str:
    """Through the daemon, which has the user's logins and mirrors; failing that, directly."""
    reasons, failure_type = [], ObstacleError
    try:
        with suppress(ObstacleError):  # There is no daemon.
            return str(connect().images.get_registry_data(image).id)
    except DOCKER_FAILURES as failure:  # Podman cannot do this at all.
        reasons.append(f"Docker says: {reason_of(failure)}")
    try:
        answer = _ask_registry("HEAD", image, f"manifests/{_reference(image)}")
        return answer.headers["Docker-Content-Digest"]
    except requests.HTTPError as refusal:
        status = refusal.response.status_code
        reasons.insert(0, f"the registry answers HTTP {status}")
        fix = _DIGEST_FIXES.get(status, "Try again later.")
    except _REGISTRY_FAILURES:
        reasons.insert(0, "the registry does not answer")
        fix, failure_type = "Check the name and the network.", NoRegistry
    raise failure_type(
        sentence(f"specctl cannot look up the digest of {image}: {'; '.join(reasons)}"),
        f"{fix} Or write the digest after the name, as @sha256:DIGEST.",
    )


def ensure_image(image: str, offline: bool) -> None:
    api = connect().api
    if local_image(image):
        return
    if offline or image.startswith("sha256:"):
        fix = (
            "Run without --offline, or load the image. An image that was never pushed cannot be "
            "pulled."
        )
        raise ObstacleError(f"The image {image} is not on this machine.", fix)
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
                    log.info("  downloaded layer %s", event.get("id"))
        except NotFound:
            fix = f"{_LOG_IN} specctl never replaces a locked image with another."
            raise ObstacleError(f"The registry has no image {image}.", fix) from None


def is_loopback(image: str) -> bool:
    return bool(re.match(r"(localhost|127\.0\.0\.1)[:/]", image))


def _env_in(config: dict[str, Any]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or ())


def _reference(image: str) -> str:
    return parse_repository_tag(pullable(image))[1] or "latest"


def _ask_registry(method: str, image: str, path: str) -> requests.Response:
    """As an anonymous user."""
    host, name = resolve_repository_name(parse_repository_tag(pullable(image))[0])
    if host == "docker.io":
        host, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if is_loopback(image) else "https"
    url = f"{scheme}://{host}/v2/{name}/{path}"
    headers = {"Accept": _MANIFESTS}
    answer = requests.request(method, url, headers=headers, timeout=_TIMEOUT)
    challenge = answer.headers.get("WWW-Authenticate", "")
    if answer.status_code == 401 and challenge.startswith("Bearer"):
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        granted = requests.get(asked.pop("realm"), asked, timeout=_TIMEOUT)
        granted.raise_for_status()
        token = granted.json().get("token") or granted.json()["access_token"]
        headers["Authorization"] = f"Bearer {token}"
        answer = requests.request(method, url, headers=headers, timeout=_TIMEOUT)
    answer.raise_for_status()
    return answer
