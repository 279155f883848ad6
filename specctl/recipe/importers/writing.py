"""An imported server as a recipe's text."""

import os
import re
from typing import Any

from specctl.common import paths, secrets
from specctl.common.errors import InputError
from specctl.methods.catalog import BASELINE, METHODS, method_named
from specctl.recipe import tree
from specctl.recipe.flags import MANAGED_FLAGS
from specctl.recipe.importers.server import Server
from specctl.recipe.source import holds_secret, placeholder

_SHORTHAND = {
    "spec_method": "method",
    "spec_model": "model",
    "spec_tokens": "num_speculative_tokens",
    "speculative_model": "model",
    "num_speculative_tokens": "num_speculative_tokens",
}
_OF_THE_MACHINE = re.compile(
    r"\w+_VISIBLE_DEVICES|\w*_PORT|PATH|HOME|HF_(HOME|HUB_CACHE)|VLLM_HOST_IP"
)
_DEFAULT = "  # a default: the source did not say"


def recipe_text(server: Server) -> str:
    if not isinstance(server.model, str):
        raise InputError("no model is named", "Put it after `vllm serve`, or under `model:`.")
    flags = dict(server.flags)
    recipe: dict[str, Any] = {"model": _pinned(server.model, flags.pop("revision", None))}
    candidates = {name: _candidate(dict(own), server) for name, own in server.alternatives.items()}
    own = _speculation(flags, server)
    if len(candidates) > 1 or any("serve" in candidate for candidate in candidates.values()):
        recipe["candidates"] = [{"name": name or None, **keys} for name, keys in candidates.items()]
    else:
        recipe |= next(iter(candidates.values()), own)
    recipe |= {
        "image": server.image,
        "engine": None if server.image else server.engine or "system",
        "hardware": server.hardware,
        "serve": _kept_flags(flags, server),
        "env": _kept_variables(server),
        "dataset": "gsm8k",
    }
    defaults = {"dataset", *(() if server.image or server.engine else ("engine",))}
    parts = [(key, tree.dump({key: value})) for key, value in recipe.items() if value]
    return "".join(
        text.rstrip() + _DEFAULT + "\n" if key in defaults else text for key, text in parts
    )


def _candidate(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    keys = _speculation(flags, server)
    return keys | ({"serve": serve} if (serve := _kept_flags(flags, server)) else {})


def _speculation(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    """Takes the flags that set speculation out of `flags`."""
    config = flags.pop("speculative_config", {})
    if not isinstance(config, dict):
        raise InputError("--speculative-config is not a JSON object", "Check its quotes.")
    config = dict(config)
    for flag in list(flags):
        head, _, key = flag.partition(".")
        if head == "speculative_config" or flag in _SHORTHAND:
            config[key.replace("-", "_") or _SHORTHAND[flag]] = flags.pop(flag)
    if not config:
        return {"method": BASELINE}
    draft, revision = config.pop("model", None), config.pop("revision", None)
    method = method_named(str(config.pop("method", "")))
    if str(draft).strip("[]") in ("ngram", "suffix"):
        method, draft = str(draft).strip("[]"), None
    if method and method not in METHODS:
        raise InputError(
            f"specctl does not run the method `{method}`", f"It has {', '.join(METHODS)}."
        )
    keys = {
        "method": method,
        "draft": _pinned(draft, revision) if draft and draft != server.model else None,
        "n": config.pop("num_speculative_tokens", None),
        "speculative": config,
    }
    return {key: value for key, value in keys.items() if value}


def _pinned(model: object, revision: object) -> str:
    name = str(model)
    if "$" in name:
        raise InputError(f"`{name}` holds a variable that is not set", "Put its value in.")
    if not paths.is_local(name) and os.path.isdir(name):  # noqa: PTH112
        return f"./{name}"
    return f"{name}@{revision}" if revision and not paths.is_local(name) else name


def _kept_flags(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    kept = {}
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if holds_secret(name, value) or name in ("api_key", "hf_token"):
            server.dropped.append(f"{flag}: a secret")
        elif name in MANAGED_FLAGS or name == "download_dir":
            server.dropped.append(f"{flag}: specctl decides that itself")
        else:
            kept[name] = value
    return kept


def _kept_variables(server: Server) -> dict[str, str]:
    kept = {}
    for name, value in server.env.items():
        if secrets.is_secret(name, value):
            server.dropped.append(f"{name}: a secret")
        elif _OF_THE_MACHINE.fullmatch(name):
            server.dropped.append(f"{name}: it belongs to one machine")
        else:
            kept[name] = placeholder(name) if value == f"${name}" else value
    return kept
