"""A model file of recipes.vllm.ai: its default variant on one node, with each speculative mode.

The layers are laid in the order in which the site's own command builder lays them.
"""

import re
import shlex
from typing import Any

from specctl.common.errors import InputError
from specctl.common.limits import GIB
from specctl.importers.server import Server
from specctl.methods.hardware import card_named

_GENERATIONS = {
    **dict.fromkeys(("H100", "H100NVL", "H200"), "hopper"),
    **dict.fromkeys(("B200", "B300"), "blackwell"),
}
_STRATEGY = "single_node_tp"

Section = dict[str, Any]


def from_catalogue(data: Section, hardware: str | None) -> Server:
    try:
        return _read(data, _Hardware(hardware))
    except (KeyError, TypeError, AttributeError, ValueError):
        message = "The file has a `model_id`, but is not laid out like a recipes.vllm.ai file."
        raise InputError(message, "Paste the command that it stands for.") from None


class _Hardware:
    def __init__(self, name: str | None) -> None:
        self.name = name
        tray = re.search(r"(?i)\bG(B[23]00)\b", name or "")  # four GPUs, with their CPUs
        self.card, self.gpus = card_named(tray[1] if tray else name), 4 if tray else 8
        card = self.card
        self.id = (tray[0] if tray else card.name if card else name or "").lower()
        brand = card and ("amd" if card.platform == "rocm" else "nvidia")
        self.families = [key for key in (card and _GENERATIONS.get(card.name), brand) if key]

    def pick(self, value: Any) -> Any:
        """The most particular entry of a mapping by hardware."""
        if not isinstance(value, dict):
            return value
        return next((value[k] for k in (self.id, *self.families, "default") if k in value), None)

    def family(self, section: Section) -> Section:
        overrides = section.get("hardware_overrides") or {}
        return next((overrides[key] for key in self.families if overrides.get(key)), {})

    def exact(self, section: Section) -> Section:
        return (section.get("hardware_overrides") or {}).get(self.id) or {}

    def feature(self, section: Section) -> Section:
        """An override's `args` and `env` replace the feature's."""
        return {**section, **(self.pick(section.get("hardware_overrides")) or {})}


def _read(data: Section, hardware: _Hardware) -> Server:
    model, variant = data["model"], (data.get("variants") or {}).get("default") or {}
    strategy = (data.get("strategy_overrides") or {}).get(_STRATEGY) or {}
    features = dict(data.get("features") or {})
    speculation = features.pop("spec_decoding", None) or {}
    optional = set(data.get("opt_in_features") or ())
    for_family = [hardware.family(data), hardware.family(variant)]
    layers = [
        {"args": model.get("base_args"), "env": model.get("base_env")},
        variant,
        hardware.exact(variant),
        strategy,
        *([hardware.family(strategy)] if hardware.family(strategy) else for_family),
        hardware.exact(data),
        hardware.exact(strategy),
        *(
            hardware.feature(_default_mode(feature))
            for name, feature in features.items()
            if name not in optional and _STRATEGY in (feature.get("strategies") or [_STRATEGY])
        ),
    ]
    server = Server(model=variant.get("model_id") or model["model_id"], env=_variables(layers))
    if size := _tensor_parallel_size(variant, strategy, hardware):
        server.flags["tensor_parallel_size"] = size
    server.take_arguments(_arguments(layers))
    for name, mode in (speculation.get("modes") or {"": speculation}).items():
        support = [hardware.pick(section.get("hardware")) for section in (mode, speculation)]
        own = [hardware.feature(mode)]
        what = f"the mode `{name}`" if name else "speculation"
        if hardware.name and "unsupported" in support:
            server.leave_out(what, f"the file rules it out on {hardware.name}")
        elif "default" not in (mode.get("variants") or ["default"]):
            server.leave_out(what, "it is for another variant")
        elif _arguments(own):
            alternative = Server(model=server.model, env=_variables(own))
            alternative.take_arguments(_arguments(own))
            server.alternatives[name] = alternative
    if image := hardware.pick(variant.get("docker_image") or model.get("docker_image")):
        server.notes.append(f"To use the file's image, replace `engine` with `image: {image}`.")
    _name_the_rest(
        data, [f"the feature {name}" for name in features if name in optional], hardware, server
    )
    return server


def _name_the_rest(data: Section, left_out: list[str], hardware: _Hardware, server: Server) -> None:
    left_out += [f"the variant {name}" for name in data.get("variants") or () if name != "default"]
    strategies = [*(data.get("strategy_overrides") or ()), data.get("default_strategy")]
    left_out += [f"the strategy {s}" for s in dict.fromkeys(strategies) if s and s != _STRATEGY]
    if not hardware.name and "hardware_overrides" in str(data):
        left_out.append("flags for particular hardware (see --hardware)")
    if left_out:
        server.leave_out(", ".join(left_out), "it takes only the file's defaults")
    if hardware.name and not hardware.card:
        server.notes.append(
            f"{hardware.name} is not a GPU that specctl knows, so no overrides were applied for "
            "its maker or generation."
        )
    if "tensor_parallel_size" not in server.flags:
        server.notes.append("Set `tensor_parallel_size` under `serve` if the model needs it.")


def _tensor_parallel_size(variant: Section, strategy: Section, hardware: _Hardware) -> int | None:
    """Unless the file says, one GPU if the weights fit on it, and else the whole node."""
    if size := hardware.pick(variant.get("tp")) or hardware.pick(strategy.get("tp")):
        return int(min(size, hardware.gpus) if hardware.card else size)
    if not (hardware.card and variant.get("vram_minimum_gb")):
        return None
    return 1 if variant["vram_minimum_gb"] <= hardware.card.memory / GIB else hardware.gpus


def _default_mode(feature: Section) -> Section:
    modes = feature.get("modes") or {"": feature}
    return dict(modes.get(feature.get("default_mode")) or next(iter(modes.values())))


def _arguments(layers: list[Section]) -> list[str]:
    keys = ("args", "extra_args", "vllm_args")
    words = [str(word) for layer in layers for key in keys for word in layer.get(key) or ()]
    # The site pastes its items into a shell line, so one item may hold a flag and its value.
    split = (
        shlex.split(w) if re.match(r"--[\w.-]+\s+[^{\s]", w) else _flag_apart(w) for w in words
    )
    return [word for parts in split for word in parts]


def _flag_apart(word: str) -> list[str]:
    return word.split(maxsplit=1) if re.match(r"--[\w.-]+\s", word) else [word]


def _variables(layers: list[Section]) -> dict[str, str]:
    pairs = (
        p for one in layers for key in ("env", "extra_env") for p in (one.get(key) or {}).items()
    )
    return {name: str(int(value) if isinstance(value, bool) else value) for name, value in pairs}
