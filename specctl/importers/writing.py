"""An imported server as a recipe's text."""

import json
import os
import re
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.importers.server import Server
from specctl.importers.words import UNSET, shown
from specctl.methods.catalog import BASELINE, METHODS, method_named
from specctl.methods.flags import MANAGED_FLAGS
from specctl.recipe import tree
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
_BARE_PATH = re.compile(r"\w[\w./-]*\.(jinja2?|j2|txt)")
_DEFAULT = "  # a default: the source did not say"


def recipe_text(server: Server) -> str:
    if not isinstance(server.model, str):
        raise InputError("no model is named", "Put it after `vllm serve`, or under `model:`.")
    flags = dict(server.flags)
    recipe: dict[str, Any] = {"model": _pinned(server.model, flags.pop("revision", None))}
    _require_set(server.image)
    candidates = _alternatives(server)
    own = _speculation(flags, server)
    if len(candidates) > 1 or any("serve" in candidate for candidate in candidates.values()):
        recipe["candidates"] = [
            {"name": name, **keys} if name else keys for name, keys in candidates.items()
        ]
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


def _alternatives(server: Server) -> dict[str, dict[str, Any]]:
    """One that cannot be run does not cost the others."""
    candidates = {}
    for name, flags in server.alternatives.items():
        try:
            keys = _speculation(flags, server)
        except InputError as failure:
            server.dropped.append(f"{name or 'speculation'}: {failure.message}")
            continue
        candidates[name] = keys | ({"serve": own} if (own := _kept_flags(flags, server)) else {})
    return candidates


def _speculation(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    """Takes the flags that set speculation out of `flags`."""
    config = flags.pop("speculative_config", {})
    _require_set(config)
    if not isinstance(config, dict):
        raise InputError("--speculative-config is not a JSON object", "Check its quotes.")
    config = dict(config)
    for flag in list(flags):
        head, _, key = flag.partition(".")
        if head == "speculative_config" or flag in _SHORTHAND:
            config[key.replace("-", "_") or _SHORTHAND[flag]] = flags.pop(flag)
    if not config:
        return {"method": BASELINE}
    _require_set(config)
    for key in [key for key, value in config.items() if holds_secret(key, value)]:
        server.dropped.append(f"{key} of --speculative-config: a secret")
        del config[key]
    draft, revision = config.pop("model", None), config.pop("revision", None)
    method = method_named(str(config.pop("method", "")))
    if str(draft).strip("[]") in ("ngram", "ngram_gpu", "suffix"):
        method, draft = method or str(draft).strip("[]"), None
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
    _require_set([name.replace("$", UNSET), revision])
    if not paths.is_local(name) and os.path.isdir(name):  # noqa: PTH112
        return f"./{name}"  # vLLM, too, prefers a folder to the hub.
    return f"{name}@{revision}" if revision and not paths.is_local(name) else name


def _unset_in(value: object) -> str | None:
    found = re.search(rf"{UNSET}(\w+|\{{.*?\}}|\(.*?\))?", json.dumps(value, ensure_ascii=False))
    return shown(found[0]) if found else None


def _require_set(value: object) -> None:
    if variable := _unset_in(value):
        raise InputError(f"the value of {variable} is not known", "Put its value in.")


def _kept_flags(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    kept = {}
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if holds_secret(name, value) or name in ("api_key", "hf_token"):
            server.dropped.append(f"{flag}: a secret")
        elif name in MANAGED_FLAGS or name == "download_dir":
            server.dropped.append(f"{flag}: specctl decides that itself")
        elif variable := _unset_in(value):
            server.dropped.append(f"{flag}: the value of {variable} is not known")
        elif name == "chat_template" and _BARE_PATH.fullmatch(str(value)):
            # The server starts in a folder of its own, where a bare path leads nowhere.
            if os.path.isfile(value):  # noqa: PTH113
                kept[name] = f"./{value}"
            else:
                server.dropped.append(f"{flag} {value}: there is no such file here")
        else:
            kept[name] = value
    return kept


def _kept_variables(server: Server) -> dict[str, str]:
    kept = {}
    for name, value in server.env.items():
        if holds_secret(name, value):
            server.dropped.append(f"{name}: a secret")
        elif _OF_THE_MACHINE.fullmatch(name):
            server.dropped.append(f"{name}: it belongs to one machine")
        elif value in (UNSET + name, f"{UNSET}{{{name}}}"):
            kept[name] = placeholder(name)
        elif variable := _unset_in(value):
            server.dropped.append(f"{name}: the value of {variable} is not known")
        else:
            kept[name] = value
    return kept
