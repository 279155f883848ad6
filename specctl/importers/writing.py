"""An imported server as a recipe's text."""

import os
import re
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.importers.operators import IMPORT_THE_POD
from specctl.importers.server import Server
from specctl.importers.unknown import first_unknown, is_mark, shown
from specctl.methods.catalog import BASELINE, METHODS, method_named
from specctl.methods.flags import MANAGED_FLAGS, replaced_flags
from specctl.recipe import tree
from specctl.recipe.secrets import holds_secret, placeholder

_SHORTHAND = {
    "spec_method": "method",
    "spec_model": "model",
    "spec_tokens": "num_speculative_tokens",
    "speculative_model": "model",
    "num_speculative_tokens": "num_speculative_tokens",
    "speculative_draft_tensor_parallel_size": "draft_tensor_parallel_size",
    "speculative_max_model_len": "max_model_len",
    "ngram_prompt_lookup_max": "prompt_lookup_max",
    "ngram_prompt_lookup_min": "prompt_lookup_min",
}
_OF_THE_MACHINE = re.compile(
    r"\w+_VISIBLE_DEVICES|\w*_PORT|PATH|HOME|HF_(HOME|HUB_CACHE)|VLLM_HOST_IP"
)
# specctl fetches the weights itself, and its server takes requests without a key.
_NEVER_PASSED = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "VLLM_API_KEY")
_BARE_PATH = re.compile(r"\w[\w./-]*\.(jinja2?|j2|txt)")
_LEFT_TO_FILL = re.compile(r"\$[({]?\w*[)}]?|<[^<>]*>|\{.*\}|__[A-Z_]+__")
_IN_THE_TARGET = ("mtp", "dspark", "dfly")
_NOT_SET = ("", "None", "null")  # as values of --speculative-config
_DEFAULT = "  # a default: the source did not say"


def recipe_text(server: Server) -> str:
    if not isinstance(server.model, str):
        fix = "Put it after `vllm serve`, or under `model:` in a --config file."
        wrapper = f" An entry point or an operator may add it. {IMPORT_THE_POD}"
        raise InputError("No model is named in the command.", fix + wrapper * bool(server.image))
    flags = dict(server.flags)
    for name in replaced_flags(flags):
        del flags[name]
        why = "vLLM ignores it beside dotted keys of the same flag"
        server.leave_out(f"the JSON of --{name.replace('_', '-')}", why)
    model = _pinned(server.model, flags.pop("revision", None), server)
    recipe: dict[str, Any] = {"model": model}
    _require_filled(server.image or "")
    candidates = _alternatives(server, model)
    own = _speculation(flags, server, model)
    if len(candidates) > 1 or any({"serve", "env"} & set(keys) for keys in candidates.values()):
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
        "env": _kept_variables(server.env, server),
        "dataset": "gsm8k",
    }
    _remark_on_paths({**recipe["serve"], **recipe["env"]}, recipe["env"], server)
    defaults = {"dataset", *(() if server.image or server.engine else ("engine",))}
    parts = [(key, tree.dump({key: value})) for key, value in recipe.items() if value]
    return "".join(
        text.rstrip() + _DEFAULT + "\n" if key in defaults else text for key, text in parts
    )


def _alternatives(server: Server, model: str) -> dict[str, dict[str, Any]]:
    """One that cannot be run does not cost the others."""
    candidates = {}
    for name, mode in server.alternatives.items():
        try:
            keys = _speculation(mode.flags, server, model)
        except InputError as failure:
            what = f"the mode `{name}`" if name else "speculation"
            server.notes.append(f"specctl leaves out {what}. {failure.message}")
            continue
        own = {"serve": _kept_flags(mode.flags, server), "env": _kept_variables(mode.env, server)}
        candidates[name] = keys | {key: value for key, value in own.items() if value}
    return candidates


def _speculation(flags: dict[str, Any], server: Server, model: str) -> dict[str, Any]:
    """Takes the flags that set speculation out of `flags`."""
    config = flags.pop("speculative_config", {})
    _require_set(config)
    config = {} if config in _NOT_SET else config
    if not isinstance(config, dict):
        fix = "Use double quotes inside the JSON, and in a shell, single quotes around it."
        raise InputError("--speculative-config is not a JSON object, so vLLM would refuse it.", fix)
    config = dict(config)
    for flag in list(flags):
        head, _, key = flag.partition(".")
        if (head == "speculative_config" and key) or flag in _SHORTHAND:
            config[key.replace("-", "_") or _SHORTHAND[flag]] = flags.pop(flag)
    config = {key: value for key, value in config.items() if value not in (None, "null")}
    if not config:
        return {"method": BASELINE}
    _require_set(config)
    n = config.pop("num_speculative_tokens", None)
    if n is not None and not re.fullmatch(r"[1-9]\d*", str(n)):
        fix = "Give 1 or more. For a server without speculation, leave --speculative-config out."
        raise InputError(f"`num_speculative_tokens` is {shown(n)}, which vLLM refuses.", fix)
    if n is None:
        server.notes.append("The file gives no N, so the recipe tries several. Set `n` for one.")
    for key in [key for key, value in config.items() if holds_secret(key, value)]:
        server.leave_out(f"`{key}` of --speculative-config", "it is a secret")
        del config[key]
    draft, revision = config.pop("model", None), config.pop("revision", None)
    method = method_named(str(config.pop("method", "")))
    if str(draft).strip("[]") in ("ngram", "ngram_gpu", "suffix"):
        method, draft = method or str(draft).strip("[]"), None
    if method and (method not in METHODS or method == BASELINE):
        fix = f"Use one of {', '.join(name for name in METHODS if name != BASELINE)}."
        raise InputError(f"specctl does not run the method `{method}`.", fix)
    if not (method or draft or config.get("subfolder")):
        message = "The speculative config names neither a method nor a draft model."
        raise InputError(message, "Add `method` or `model` to it.")
    if draft or revision:
        draft = _pinned(draft or server.model, revision, server)
    if isinstance(config.get("subfolder"), str) and not paths.is_local(draft or model):
        repository, at, pin = (draft or model).partition("@")
        draft = f"{repository}/{config.pop('subfolder')}{at}{pin}"
    is_own = method in (*_IN_THE_TARGET, "") and draft in (model, model.partition("@")[0])
    keys = {"method": method, "draft": None if is_own else draft, "n": n, "speculative": config}
    return {key: value for key, value in keys.items() if value}


def _pinned(model: object, revision: object, server: Server) -> str:
    name = str(model)
    _require_filled(name)
    _require_set(revision)
    if not paths.is_local(name) and os.path.isdir(name):  # noqa: PTH112
        name = f"./{name}"  # vLLM, too, prefers a folder to the hub.
    if revision and paths.is_local(name):
        server.leave_out(f"the revision {revision}", f"{name} is a folder")
    return f"{name}@{revision}" if revision and not paths.is_local(name) else name


def _require_filled(name: str) -> None:
    _require_set(name)
    if found := _LEFT_TO_FILL.search(name):
        raise InputError(f"The value of {found[0]} is not known.", "Replace it with its value.")


def _require_set(value: object) -> None:
    if what := first_unknown(value):
        variable = re.match(r"\$[{(]?([A-Z_][A-Z0-9_]*|[a-z_]\w*(?=$| \())\b", what)
        fix = f", or give it: `specctl import {variable[1]}=VALUE FILE`" if variable else ""
        fix = ", or give the script's arguments after its name" if what[1:2].isdigit() else fix
        raise InputError(f"The value of {what} is not known.", f"Replace it with its value{fix}.")


def _kept_flags(flags: dict[str, Any], server: Server) -> dict[str, Any]:
    kept = {}
    for name, value in flags.items():
        flag = f"--{name.replace('_', '-')}"
        if name in ("api_key", "hf_token") or holds_secret(name, value):
            server.leave_out(flag, "it is a secret")
        elif name in MANAGED_FLAGS or name == "download_dir":
            server.leave_out(flag, "it manages that itself")
        elif variable := first_unknown(value):
            server.leave_out(flag, f"the value of {variable} is not known")
        elif name != "chat_template" and re.fullmatch(r"\{\{[\w .|-]+\}\}", str(value)):
            server.leave_out(flag, f"the value of {value} is not known")
        elif name == "chat_template" and _BARE_PATH.fullmatch(str(value)):
            # The server starts in a folder of its own, where a bare path leads nowhere.
            if os.path.isfile(value):  # noqa: PTH113
                kept[name] = f"./{value}"
            else:
                server.leave_out(f"{flag} {value}", "there is no such file here")
        else:
            kept[name] = value
    return kept


def _kept_variables(env: dict[str, str], server: Server) -> dict[str, str]:
    kept = {}
    for name, value in env.items():
        if not re.fullmatch(r"(?a)[A-Za-z_]\w*", name):
            server.leave_out(shown(name), "it is not the name of a variable")
        elif _OF_THE_MACHINE.fullmatch(name):
            server.leave_out(name, "it applies only to one machine")
        elif is_mark(value) and shown(value) == f"${name}" and name not in _NEVER_PASSED:
            kept[name] = placeholder(name)
        elif name in _NEVER_PASSED or holds_secret(name, value):
            server.leave_out(name, "it is a secret")
        elif variable := first_unknown(value):
            server.leave_out(name, f"the value of {variable} is not known")
        else:
            kept[name] = value
    return kept


def _remark_on_paths(values: dict[str, Any], env: dict[str, str], server: Server) -> None:
    if near := [name for name in env if re.search(r"(^|:)(~/|\.\.?(/|:|$))", env[name])]:
        why = "specctl starts the server in a folder of its own"
        server.notes.append(f"Make the paths in {', '.join(near)} absolute, because {why}.")
    starts = "|".join(map(re.escape, filter(None, server.volumes))) or "$^"
    inside = [name for name in values if re.search(rf"(?<![\w./-])({starts})\b", str(values[name]))]
    if server.volumes and inside:
        why = "specctl does not mount the source's volumes"
        server.notes.append(f"Change the paths in {', '.join(inside)}, because {why}.")
