"""The key `servers`: running servers, by name and URL."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from specctl.common.model import StrictModel
from specctl.common.values import Name, mistake

BASELINE_SERVER = "baseline"
AS_SERVED = "as served"  # the `model` of a recipe that leaves it to its servers
# The keys that say how to start a server, and so mean nothing for one that is running.
BOOT_KEYS = (
    *("image", "engine", "draft", "n", "speculative", "candidates", "serve", "env", "vary"),
    *("network", "train"),
)

_MOST_SERVERS = 16
_ENDPOINT = re.compile(r"(/v1(/chat/completions|/completions|/models)?)?/*$")


class ServerFacts(StrictModel):
    """What a running server said of itself. None where it did not say."""

    served_as: str  # the name that requests give
    model: str | None = None  # what it was started with: a hub id, or a path on its own machine
    vllm: str | None = None
    n: int | None = None
    max_model_len: int | None = None
    kv_cache_tokens: int | None = None
    kv_cache_dtype: str | None = None
    prefix_caching: bool | None = None


def _base_url(url: str) -> str:
    """Also takes the URL that an OpenAI client is given, or that of an endpoint."""
    fix = "Write it as in http://HOST:8000, or https://HOST/PREFIX."
    try:
        parts = urlsplit(url.strip())
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or re.search(r"[\s\x00-\x1f]", url.strip()):
        raise mistake("this is not the URL of a server", fix)
    if parts.query or parts.fragment:
        message = "a server's URL cannot have a query or a fragment"
        raise mistake(message, f"{fix} Export an API key as VLLM_API_KEY.")
    return f"{parts.scheme}://{parts.netloc}{_ENDPOINT.sub('', parts.path, count=1)}"


def _can_be_compared(servers: dict[str, str]) -> dict[str, str]:
    if BASELINE_SERVER not in servers:
        fix = "Give that name to the server that the others are compared with."
        raise mistake(f"no server is named `{BASELINE_SERVER}`", fix)
    if len(servers) < 2:
        raise mistake("the baseline is the only server", "Add a server to compare with it.")
    names: dict[str, str] = {}
    for name, url in servers.items():
        if (first := names.setdefault(url, name)) != name:
            raise mistake(
                f"the server `{first}` has the same URL", "Give each server its own URL.", name
            )
    return servers


Servers = Annotated[
    dict[Name, Annotated[str, Field(max_length=4096), AfterValidator(_base_url)]],
    Field(max_length=_MOST_SERVERS),
    AfterValidator(_can_be_compared),
]
