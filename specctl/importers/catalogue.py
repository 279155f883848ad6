"""A model file of recipes.vllm.ai: its default variant, with each speculative mode."""

from typing import Any

from specctl.common.errors import InputError
from specctl.importers.server import Server
from specctl.methods.hardware import card_named

_GENERATIONS = {"H100": "hopper", "H200": "hopper", "B200": "blackwell", "B300": "blackwell"}


def from_catalogue(data: dict[str, Any], hardware: str | None) -> Server:
    try:
        return _read(data, hardware)
    except (KeyError, TypeError, AttributeError, ValueError) as failure:
        message = f"this is not laid out like a recipes.vllm.ai file ({failure!r})"
        raise InputError(message, "Paste the command that the site shows instead.") from None


def _read(data: dict[str, Any], hardware: str | None) -> Server:
    card = card_named(hardware)
    family = ["amd" if card.platform == "rocm" else "nvidia"] if card else []
    keys = [*family, _GENERATIONS.get(card.name) if card else None, (hardware or "").lower()]

    def layers(section: dict[str, Any]) -> list[dict[str, Any]]:
        overrides = section.get("hardware_overrides") or {}
        return [section, *(overrides[key] for key in keys if overrides.get(key))]

    def arguments(section: dict[str, Any]) -> list[str]:
        """An override's `args` replace the section's."""
        chosen = [layer["args"] for layer in layers(section) if layer.get("args") is not None]
        return [str(word) for word in chosen[-1]] if chosen else []

    def for_hardware(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return next((value[key] for key in (*reversed(keys), "default") if key in value), None)

    model, variant = data["model"], (data.get("variants") or {}).get("default") or {}
    server = Server(model=variant.get("model_id") or model["model_id"])
    features = dict(data.get("features") or {})
    speculation = features.pop("spec_decoding", None) or {}
    optional = set(data.get("opt_in_features") or ())
    words = [*(model.get("base_args") or ())]
    words += [w for name, f in features.items() if name not in optional for w in arguments(f)]
    env = dict(model.get("base_env") or {})
    for layer in (*layers(variant), *layers(data)[1:]):
        words += layer.get("extra_args") or ()
        env |= layer.get("extra_env") or {}
    single_node = (data.get("strategy_overrides") or {}).get("single_node_tp") or {}
    if size := for_hardware(variant.get("tp")) or for_hardware(single_node.get("tp")):
        server.flags["tensor_parallel_size"] = size
    server.take_arguments([str(word) for word in words])
    server.env = {name: str(int(v) if isinstance(v, bool) else v) for name, v in env.items()}
    for name, mode in (speculation.get("modes") or {"": speculation}).items():
        support = [for_hardware(section.get("hardware")) for section in (mode, speculation)]
        if hardware and "unsupported" in support:
            server.dropped.append(f"{name or 'speculation'}: the file rules it out on {hardware}")
        elif "default" in (mode.get("variants") or ["default"]) and arguments(mode):
            alternative = Server(model=server.model)
            alternative.take_arguments(arguments(mode))
            server.alternatives[name] = alternative.flags
    if image := for_hardware(variant.get("docker_image") or model.get("docker_image")):
        server.dropped.append(f"the image {image}: to use it, write it as `image` for `engine`")
    left_out = [name for name in features if name in optional]
    left_out += [f"the variant {name}" for name in data.get("variants") or () if name != "default"]
    if not hardware and data.get("hardware_overrides"):
        left_out.append("flags for particular hardware (see --hardware)")
    if left_out:
        server.dropped.append(f"the file's options: {', '.join(left_out)}")
    if "tensor_parallel_size" not in server.flags:
        server.dropped.append("the site's parallel strategies: set tensor_parallel_size if need be")
    return server
