"""What running servers say of themselves, and whether they can be compared."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from specctl.common import secrets
from specctl.common.errors import InputError, ObstacleError
from specctl.common.findings import Finding, error, warning
from specctl.common.text import one_line
from specctl.experiment.machine import Readback
from specctl.lock.running import is_hub_id
from specctl.measure.client import RequestFailed
from specctl.measure.counters import parse_counters
from specctl.measure.live import KEY_VARIABLE
from specctl.measure.remote import MODELS, RemoteClient
from specctl.recipe.secrets import login_key
from specctl.recipe.servers import AS_SERVED, BASELINE_SERVER, ServerFacts

_CACHE_CONFIG = re.compile(r"^vllm:cache_config_info\{.*$", re.MULTILINE)
_IN_HUB_CACHE = re.compile(r"models--([^/]+?)--([^/]+)/snapshots/")
_LONGEST_NAME = 1000
_COMPARED = {
    "vllm": "vLLM version",
    "max_model_len": "max_model_len",
    "kv_cache_dtype": "KV cache dtype",
    "prefix_caching": "enable_prefix_caching",
}
SAME_MODEL_FIX = "Check the URLs. If it is the same model, add `waive: model-differs`."


def authorization_for(server: str, held: Mapping[str, str]) -> str | None:
    """The login in the server's URL, or else the key."""
    if login := held.get(login_key(server)):
        encoded = b64encode((login if ":" in login else f"{login}:").encode()).decode()
        secrets.remember(encoded)
        return f"Basic {encoded}"
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()):
        return None
    secrets.remember(key)
    if not (key.isascii() and key.isprintable()):
        message = f"{KEY_VARIABLE} holds a character that cannot be sent in an HTTP header."
        raise InputError(message, "Export the key again, on one line.")
    return f"Bearer {key}"


def obstacle(
    name: str, client: RemoteClient, problem: str, status: int | None = None
) -> ObstacleError:
    """`status` is the HTTP status of the request that failed, if it got one."""
    server = f"`{name}` ({client.url})"
    if status in (401, 403):
        wants = "refuses the key or login" if client.authorization else "needs a key"
        return ObstacleError(f"{server} {wants} (HTTP {status}).", f"Export it as {KEY_VARIABLE}.")
    if status and 300 <= status < 400:
        message = f"{server} redirects (HTTP {status}), and specctl follows no redirect."
        return ObstacleError(message, "Give the URL that it redirects to, if you trust that one.")
    fix = "Check the URL, and that the server is up."
    if client.has_given_up:
        fix = "Lower the load, or ask for a higher rate limit."
    elif "CERTIFICATE_VERIFY_FAILED" in problem:
        fix = "If a private authority signed its certificate, set SSL_CERT_FILE to the CA's file."
    return ObstacleError(f"{server} cannot be measured: {secrets.redact(one_line(problem))}", fix)


def read_facts(name: str, client: RemoteClient, model: str) -> ServerFacts:
    """With GET requests only. `model` is the recipe's."""
    card = _model_card(name, client, model)
    facts = ServerFacts(
        served_as=str(card["id"]),
        model=_text(card.get("root")),
        max_model_len=_whole(card.get("max_model_len")),
    )
    with suppress(RequestFailed, ValueError, KeyError, TypeError):
        facts.vllm = _text(json.loads(client.get("/version"))["version"])
    with suppress(RequestFailed, ValueError, KeyError, OverflowError):
        metrics = client.get("/metrics")
        facts.n = len(parse_counters(metrics).per_position) or None
        for line in _CACHE_CONFIG.findall(metrics)[:1]:
            labels = next(iter(text_string_to_metric_families(f"{line}\n"))).samples[0].labels
            facts.kv_cache_tokens = _whole(labels.get("kv_cache_size_tokens"))
            facts.kv_cache_dtype = _text(labels.get("cache_dtype"))
            caching = labels.get("enable_prefix_caching", "")
            facts.prefix_caching = {"True": True, "False": False}.get(caching)
    return facts


def readback_of(facts: ServerFacts) -> Readback:
    return Readback(**facts.model_dump(include={"vllm", "n", "kv_cache_tokens", "kv_cache_dtype"}))


def model_of(facts: ServerFacts) -> str:
    return facts.model or facts.served_as


def same_model(a: str, b: str) -> bool:
    """A folder stands for the hub model of the same name, since servers mount weights anywhere."""
    a, b = (_plain_name(name) for name in (a, b))
    if is_hub_id(a) and is_hub_id(b):
        return a == b
    return a.rpartition("/")[2] == b.rpartition("/")[2]


def differences(name: str, servers: Mapping[str, ServerFacts], model: str) -> Iterator[Finding]:
    """How a server differs from its baseline, and the baseline from what the recipe expects."""
    ours, theirs, at = servers[name], servers[BASELINE_SERVER], ("servers", name)
    if name == BASELINE_SERVER:
        if model not in (AS_SERVED, ours.served_as) and not same_model(model, model_of(ours)):
            message = f"`{name}` serves {model_of(ours)}, and the recipe's `model` is {model}."
            yield error("model-differs", message, SAME_MODEL_FIX, at)
        if ours.n:
            message = f"The server named `{name}` itself speculates, with N={ours.n}."
            fix = "Every speed-up is relative to it. Check that the URLs are not swapped."
            yield warning("baseline-differs", message, fix, at)
        return
    has_roots = ours.model and theirs.model
    if not same_model(model_of(ours), model_of(theirs)) and (
        has_roots or ours.served_as != theirs.served_as
    ):
        message = f"`{name}` serves {model_of(ours)}, and the baseline serves {model_of(theirs)}."
        yield error("model-differs", message, SAME_MODEL_FIX, at)
    differing = [
        f"{what} ({getattr(ours, key)} against {getattr(theirs, key)})"
        for key, what in _COMPARED.items()
        if len({getattr(ours, key), getattr(theirs, key)} - {None}) > 1
    ]
    if differing:
        message = f"`{name}` differs from the baseline in its {', '.join(differing)}."
        yield warning("baseline-differs", message, "The speed-up includes that difference.", at)


def _model_card(name: str, client: RemoteClient, model: str) -> dict[str, Any]:
    try:
        cards = [card for card in json.loads(client.get(MODELS))["data"] if _text(card["id"])]
    except RequestFailed as failure:
        if failure.status not in (404, 405):
            raise obstacle(name, client, str(failure), failure.status) from None
        cards = []
    except (ValueError, KeyError, TypeError):
        cards = []
    if model != AS_SERVED:
        named = [card for card in cards if card["id"] == model]
        alike = [card for card in cards if same_model(model, str(card.get("root") or card["id"]))]
        if matching := named or alike or ([] if cards else [{"id": model}]):
            return dict(matching[0])
    # vLLM lists a model once for each of its names, and then its LoRA adapters.
    bases = [card for card in cards if not card.get("parent")]
    if len({str(card.get("root") or card["id"]) for card in bases}) == 1:
        return dict(bases[0])
    if not bases:
        fix = "Check the URL. If a gateway hides that list, give the served name as `model`."
        raise ObstacleError(f"`{name}` lists no model at {client.url}{MODELS}.", fix)
    names = ", ".join(one_line(card["id"]) for card in bases[:20])
    raise InputError(f"`{name}` serves several models: {names}", "Name one of them as `model`.")


def _plain_name(model: str) -> str:
    cached = _IN_HUB_CACHE.search(model)
    return ("/".join(cached.groups()) if cached else model.partition("@")[0]).rstrip("/").casefold()


def _text(value: object) -> str | None:
    """What a server says goes into a lock, so it is one line that holds no secret."""
    if not isinstance(value, str):
        return None
    return secrets.cleared(one_line(value))[:_LONGEST_NAME].strip() or None


def _whole(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None
