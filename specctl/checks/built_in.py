"""Does the target hold the drafter that the method looks for inside it?"""

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, finding, note, warning
from specctl.common.progress import count
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.drafts import built_in_methods
from specctl.methods.quantization import how_to_exclude_mtp, mtp_quantized_by_mistake


def native_mtp(view: CandidateView) -> Findings:
    drafter, at = view.drafter, view.at("method")
    is_head = view.draft and view.draft.method != "draft_model"
    if view.method.name != "mtp" or not drafter or is_head:
        return
    if drafter.config.get("model_type") == "deepseek_v41":
        message = "DeepSeek-V4.1 has a DSpark drafter instead of MTP layers."
        yield error("no-mtp-layers", message, "Use `method: dspark`.", at)
    elif drafter.number("dspark_block_size") and not drafter.has_classic_mtp:
        yield finding(
            "warning" if drafter.tensors is None else "error",
            "no-mtp-layers",
            "The model's own drafter is DSpark (it has `dspark_block_size`), whose weights `mtp` "
            "cannot load.",
            "Use `method: dspark`.",
            at,
        )
    elif not view.draft:
        yield from _mtp_weights(view, drafter)


def dfly(view: CandidateView) -> Findings:
    target, at = view.target, view.at("method")
    if view.method.name != "dfly":
        return
    if view.candidate.draft:
        message = "`dfly` uses only the drafter that is built into the model, but a draft is given."
        yield error("draft-unused", message, "Remove `draft`.", view.at("draft"))
    if target and "dfly" not in built_in_methods(target):
        message = "The model has no DFly drafter: its config has no `dfly_num_hidden_layers`."
        fix = f"Use `method: {next(iter(built_in_methods(target)), 'ngram')}`."
        yield error("draft-missing", message, fix, at)


def _mtp_weights(view: CandidateView, target: Checkpoint) -> Findings:
    if not target.mtp_layers:
        yield from _undeclared_mtp(view, target)
    elif target.tensors is None:
        message = "The target does not list its tensors, so its MTP weights could not be checked."
        fix = "Add model.safetensors.index.json to the folder."
        yield note("unchecked", message, fix, view.at("method"))
    elif not target.mtp_tensors:
        layers = count(target.mtp_layers, "MTP layer")
        message = f"The config declares {layers}, but the checkpoint has no MTP weights."
        fix = "Use a checkpoint that kept them. Many fine-tuned and quantized copies do not."
        yield error("mtp-weights-missing", message, fix, ("model",))
    elif mtp_quantized_by_mistake(target):
        message = (
            f"The MTP tensors (such as `{target.mtp_tensors[0]}`) are not quantized, but they are "
            "missing from the target's exclude list, so vLLM may load them as if they were."
        )
        yield warning("mtp-not-excluded", message, how_to_exclude_mtp(target), ("model",))


def _undeclared_mtp(view: CandidateView, target: Checkpoint) -> Findings:
    at, model_type = view.at("method"), str(target.config.get("model_type"))
    # For a few families vLLM assumes a number of layers that the config does not state.
    assumed = model_type.startswith(("mimo_v2", "minimax_m3", "longcat", "step3p", "inkling"))
    if target.mtp_tensors or (assumed and not target.rules_out_mtp):
        message = (
            "The target's config does not state its number of MTP layers, so N is not checked."
        )
        yield note("unchecked", message, None, at)
        return
    fix = "Give a `draft`, or use another method."
    if model_type.startswith("gemma4"):
        fix = "Gemma 4 drafts with a separate model. Give its `-assistant` checkpoint as `draft`."
    elif own := built_in_methods(target):
        fix = f"Use `method: {own[0]}`."
    message = "`mtp` cannot run, because the target has no MTP layers and no draft is given."
    yield error("no-mtp-layers", message, fix, at)


CHECKS = (native_mtp, dfly)
