"""Reading the counters of a server that is not ours, with GET requests only."""

import re
import time
from collections.abc import Iterator
from math import ceil

import requests

from specctl.common.errors import InputError, ObstacleError
from specctl.common.secrets import without_login
from specctl.experiment.samples import Reading
from specctl.measure.counters import parse_counters

KEY_VARIABLE = "VLLM_API_KEY"
_MOST_READINGS, _PATIENCE = 120, 10  # seconds
_STARTED = re.compile(r"^process_start_time_seconds (\S+)", re.MULTILINE)


def metrics_url(url: str) -> str:
    """From the server's address, or the base URL that its clients use."""
    whole = url if "://" in url else f"http://{url}"
    if not re.match(r"https?://[^/\s]", whole):
        raise InputError(f"`{without_login(url)}` is not a URL.", "Give one like http://HOST:8000.")
    return re.sub(r"(/v1(/[\w/]*)?|/metrics)?/*$", "", whole, count=1) + "/metrics"


def readings(url: str, seconds: float, key: str | None) -> Iterator[Reading]:
    """About one a second. After the first, a server that is away is waited for."""
    with requests.Session() as session:
        session.headers.update({"Authorization": f"Bearer {key}"} if key else {})
        yield (first := _read(session, url))
        count = min(_MOST_READINGS, ceil(seconds))
        for number in range(1, count + 1):
            time.sleep(max(0, first.at + seconds * number / count - time.monotonic()))
            try:
                yield _read(session, url)
            except ObstacleError as failure:
                if number == count or time.monotonic() > first.at + seconds:
                    message = (
                        f"The server stopped answering while it was observed: {failure.message}"
                    )
                    raise ObstacleError(message, "Observe it again once it is back.") from None


def _read(session: requests.Session, url: str) -> Reading:
    shown = without_login(url)
    try:
        response = session.get(url, timeout=_PATIENCE, allow_redirects=False)
    except requests.RequestException as failure:
        message = f"{shown} does not answer ({type(failure).__name__})."
        raise ObstacleError(message, "Check the address, and that the server is up.") from None
    at, status = time.monotonic(), response.status_code
    if status in (401, 403):
        problem = "refuses the key" if "Authorization" in session.headers else "needs a key"
        raise ObstacleError(f"{shown} {problem} (HTTP {status}).", f"Export it as {KEY_VARIABLE}.")
    own_port = "Give the address of one vLLM server, started without --disable-log-stats."
    if status != 200:
        raise ObstacleError(f"{shown} answers HTTP {status}.", own_port)
    try:
        counters = parse_counters(response.text)
    except (ValueError, KeyError, OverflowError):
        raise ObstacleError(f"The counters at {shown} cannot be read.", own_port) from None
    if not counters.counts:
        raise ObstacleError(f"{shown} has none of vLLM's counters.", own_port)
    started = _STARTED.search(response.text)
    return Reading(at, counters, started[1] if started else None)
