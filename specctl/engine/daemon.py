"""The connection to a Docker daemon on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import docker
import requests
from docker.errors import DockerException

from specctl.common.errors import ObstacleError
from specctl.common.secrets import redact

DOCKER_FAILURES = (DockerException, requests.RequestException)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def connect() -> docker.DockerClient:
    return _connect(os.environ.get("DOCKER_HOST", ""))


@cache
def _connect(host: str) -> docker.DockerClient:
    url = urlsplit(host if "://" in host else f"tcp://{host}")
    is_local = "unix" in url.scheme or (url.scheme != "ssh" and url.hostname in _LOOPBACK)
    if host and not is_local:
        message = f"DOCKER_HOST names another machine ({redact(host)})"
        raise ObstacleError(message, "Run specctl on that machine: mounts and probes are local.")
    try:
        return docker.from_env(timeout=120)
    except DOCKER_FAILURES as failure:
        if "Permission" in str(failure):
            fix = "Join the `docker` group and log in again, or set DOCKER_HOST to your own daemon."
            raise ObstacleError("Docker does not let this user in", fix) from None
        message = f"Docker does not answer at {host or '/var/run/docker.sock'}"
        fix = "Start it or set DOCKER_HOST. Without Docker, use `engine:` in place of `image:`."
        raise ObstacleError(message, fix) from None


@contextmanager
def docker_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except DOCKER_FAILURES as failure:
        reason = redact(str(getattr(failure, "explanation", None) or failure))
        raise ObstacleError(
            f"Docker could not {doing}: {reason}", "See `specctl doctor`."
        ) from None
