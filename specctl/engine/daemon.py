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
    if host := os.environ.get("DOCKER_HOST"):
        return _connect(host, "DOCKER_HOST")
    try:
        context = docker.ContextAPI.kwargs_from_context()
    except Exception as failure:  # It raises a bare one for a damaged file.
        message = f"Docker's current context cannot be read: {redact(str(failure))}"
        raise ObstacleError(message, "See `docker context ls`, or set DOCKER_HOST.") from None
    return _connect(context.get("base_url", ""), "Docker's current context")


@cache
def _connect(host: str, named_by: str) -> docker.DockerClient:
    url = urlsplit(host if "://" in host else f"tcp://{host}")
    is_local = "unix" in url.scheme or (url.scheme != "ssh" and url.hostname in _LOOPBACK)
    if host and not is_local:
        message = f"{named_by} names another machine ({redact(host)})."
        raise ObstacleError(
            message,
            "Run specctl on that machine, because it mounts local files and reads local GPUs.",
        )
    try:
        return docker.from_env(timeout=120)
    except DOCKER_FAILURES as failure:
        if "Permission" in str(failure):
            fix = "Join the `docker` group and log in again, or set DOCKER_HOST to your own daemon."
            raise ObstacleError("You do not have permission to use Docker.", fix) from None
        message = f"Docker does not answer at {host or '/var/run/docker.sock'}."
        fix = "Start it or set DOCKER_HOST. Without Docker, use `engine:` in place of `image:`."
        raise ObstacleError(message, fix) from None


@contextmanager
def docker_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except DOCKER_FAILURES as failure:
        message = f"Docker could not {doing}: {reason_of(failure)}"
        raise ObstacleError(message, "Run `specctl doctor` to check Docker.") from None


def reason_of(failure: Exception) -> str:
    return redact(str(getattr(failure, "explanation", None) or failure)).strip()
