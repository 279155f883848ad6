"""What kind of draft a checkpoint is, from its config and tensor names, in every layout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from specctl.methods import versions
from specctl.methods.checkpoint import Checkpoint, positive


@dataclass(frozen=True)
class Draft:
    checkpoint: Checkpoint
    method: str
    evidence: str  # what gave the method away
    target_hidden_size: int | None
    # The target's hidden states that it reads, counted as vLLM does: state i is the input of
    # layer i, and state L the output of the last of L layers.
    taps: tuple[int, ...] | None
    tap_offset: int  # what to subtract to get the numbers that the config shows
    target_layers: int | None
    verifier: str | None
    block_tokens: int | None  # how many tokens one block yields
    releases: versions.Releases
    is_mixed_dflash: bool  # has both sliding and full attention layers
    is_dflash2: bool

    @property
    def fc_width(self) -> int | None:
        """Input width of the layer that fuses the tapped states."""
        return _fc_width(self.checkpoint)

    def needs_v2_runner(self, version: Version | None) -> bool:
        by_version = version is None or version in versions.MIXED_DFLASH_NEEDS_V2
        return self.is_dflash2 or (self.is_mixed_dflash and by_version)


@dataclass(frozen=True)
class NRule:
    """The values of N that vLLM takes."""

    least: int = 1
    unit: int = 1  # an N above it must be a multiple of it

    def divides(self, n: int) -> bool:
        return n <= self.unit or n % self.unit == 0


def read_draft(checkpoint: Checkpoint) -> Draft:
    method, evidence = _identify(checkpoint)
    taps, tap_offset = _taps(checkpoint)
    is_assistant = "backbone_hidden_size" in checkpoint.config
    is_dflash2 = "DFlash2DraftModel" in checkpoint.architectures
    mixes_attention = {"sliding_attention", "full_attention"} <= set(checkpoint.layer_types)
    releases = versions.GEMMA4_ASSISTANT if is_assistant else versions.Releases()
    return Draft(
        checkpoint=checkpoint,
        method=method,
        evidence=evidence,
        target_hidden_size=checkpoint.number(
            "backbone_hidden_size", "target_hidden_size", "hidden_size"
        ),
        taps=taps,
        tap_offset=tap_offset,
        target_layers=checkpoint.number("num_target_layers"),
        verifier=_verifier(checkpoint.section("speculators_config")),
        block_tokens=_block_tokens(checkpoint, method),
        releases=versions.DFLASH2 if is_dflash2 else releases,
        is_mixed_dflash=method == "dflash" and mixes_attention,
        is_dflash2=is_dflash2,
    )


def built_in_method(target: Checkpoint) -> str | None:
    """The method of a drafter that ships inside the target, if there is one."""
    if target.number("dspark_block_size"):
        return "dspark"
    return "mtp" if target.mtp_layers else None


def n_rule(method: str | None, drafter: Checkpoint | None, version: Version | None) -> NRule:
    """`drafter` is the draft, or the target if it drafts for itself."""
    if drafter and method == "mtp" and "backbone_hidden_size" not in drafter.config:
        return NRule(unit=drafter.mtp_layers or 1)
    if not drafter or method != "dspark":
        return NRule()
    repeats = (
        "Gemma4DSparkModel" in drafter.architectures
        and version in versions.GEMMA4_DSPARK_REPEATS_BLOCK
    )
    is_whole = version in versions.DSPARK_NEEDS_WHOLE_BLOCK
    return NRule(
        least=(drafter.number("dspark_block_size") if is_whole else None) or 1,
        unit=(drafter.number("block_size") if repeats else None) or 1,
    )


def _identify(checkpoint: Checkpoint) -> tuple[str, str]:
    config = checkpoint.config
    declared = config.get("speculators_model_type") or checkpoint.section("speculators_config").get(
        "algorithm"
    )
    if isinstance(declared, str):
        # P-EAGLE is served as EAGLE-3 with parallel drafting.
        return declared.replace("peagle", "eagle3"), f"the speculators algorithm `{declared}`"
    for method in ("dspark", "dflash", "eagle3"):
        for architecture in checkpoint.architectures:
            if method in architecture.lower():
                return method, f"the architecture `{architecture}`"
    model_type = str(config.get("model_type"))
    if model_type.endswith(("_assistant", "_mtp")):
        return "mtp", f"the model type `{model_type}`"
    if model_type in ("eagle", "medusa", "mlp_speculator"):
        return model_type, f"the model type `{model_type}`"
    tensors = {name.removeprefix("model.").split(".")[0] for name in checkpoint.tensors or ()}
    for method, marks in (
        ("dspark", ("markov_rank", "markov_head")),
        ("dflash", ("dflash_config",)),
        ("eagle3", ("draft_vocab_size", "eagle_config", "midlayer", "d2t")),
        ("mtp", ("backbone_hidden_size", "pre_projection")),
    ):
        for mark in marks:
            if mark in config or mark in tensors:
                return method, f"`{mark}` in its {'config' if mark in config else 'tensors'}"
    if (width := _fc_width(checkpoint)) and checkpoint.hidden_size:
        # The first EAGLE fuses one hidden state with an embedding, and has no `hidden_norm`.
        has_norm = any("hidden_norm" in name for name in checkpoint.tensors or ())
        is_first = width == 2 * checkpoint.hidden_size and not has_norm
        return "eagle" if is_first else "eagle3", f"an `fc` weight {width} wide"
    return "draft_model", "no sign of a trained draft head"


def _fc_width(checkpoint: Checkpoint) -> int | None:
    tensors = checkpoint.tensors or {}
    shape = tensors.get("fc.weight") or tensors.get("model.fc.weight")
    packed = bool(checkpoint.quantization)
    return positive(shape[1]) if shape and len(shape) == 2 and not packed else None


def _taps(checkpoint: Checkpoint) -> tuple[tuple[int, ...] | None, int]:
    config = checkpoint.config
    for ids, offset in (
        (config.get("aux_hidden_state_layer_ids"), 0),
        (config.get("eagle_aux_hidden_state_layer_ids"), 0),
        (checkpoint.section("eagle_config").get("eagle_aux_hidden_state_layer_ids"), 0),
        # These name the layer whose output is read.
        (checkpoint.section("dflash_config").get("target_layer_ids"), 1),
        (config.get("target_layer_ids"), 1),
    ):
        if ids and isinstance(ids, list) and all(map(_is_layer, ids)):
            return tuple(layer + offset for layer in ids), offset
    return None, 0


def _is_layer(value: object) -> bool:
    return type(value) is int and abs(value) < 2**63


def _verifier(speculators: Mapping[str, Any]) -> str | None:
    verifier = speculators.get("verifier")
    name = verifier.get("name_or_path") if isinstance(verifier, dict) else None
    return name if isinstance(name, str) and name else None


def _block_tokens(checkpoint: Checkpoint, method: str) -> int | None:
    settings = {**checkpoint.config, **checkpoint.section("dflash_config")}
    block = positive(settings.get("block_size"))
    if block is None or method not in ("dflash", "dspark"):
        return None
    # A block's first position holds the anchor, which predicts a token only in some layouts.
    by_default = method == "dspark" and "speculators_config" not in settings
    return block if settings.get("sample_from_anchor", by_default) else block - 1
