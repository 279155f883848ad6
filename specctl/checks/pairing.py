"""Do the method, the draft and the target belong together?"""

import re
from collections.abc import Iterator
from fnmatch import fnmatch

from specctl.checks.view import CandidateView
from specctl.common import paths
from specctl.common.findings import Finding, error, finding, note, warning
from specctl.methods.architectures import gives_hidden_states
from specctl.methods.catalog import BASELINE, METHODS
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.drafts import built_in_method, read_draft

Findings = Iterator[Finding]

_TRAINED_FOR_IT = "Use a draft trained for this model: `specctl drafts MODEL` lists known ones."
_DEFAULT_EAGLE3_TAPS = 3
_QUANTIZED_TENSOR = re.compile(r"scale|qweight|packed|qzeros|blocks")
_EXCLUDE_KEYS = ("ignore", "exclude", "exclude_modules", "modules_to_not_convert", "ignored_layers")


def draft_presence(view: CandidateView) -> Findings:
    method, candidate = view.method, view.candidate
    if candidate.method and method.draft == "never" and candidate.draft:
        message = f"`{method.name}` uses no draft, but one is given"
        yield error("draft-unused", message, "Remove `draft` or `method`.", view.at("draft"))
    if candidate.method == BASELINE and (candidate.n or candidate.speculative):
        message = "`method: none` measures the plain server, so `n` and `speculative` do nothing"
        yield warning("draft-unused", message, "Remove them.", view.at("n"))
    in_target = view.target is None or view.target.number("dspark_block_size")
    lacks_drafter = method.draft == "required" or (method.name == "dspark" and not in_target)
    if lacks_drafter and not candidate.draft and not view.resolved.lock.train:
        message = f"`{method.name}` needs a draft, and none is given"
        yield error("draft-missing", message, f"Add `draft:`. {_TRAINED_FOR_IT}", view.at("method"))


def target_is_a_model(view: CandidateView) -> Findings:
    target = view.target
    if (
        target
        and not built_in_method(target)
        and (own := read_draft(target)).method != "draft_model"
    ):
        message = f"`model` is a draft for {own.method}: it has {own.evidence}"
        meant = f"`{own.verifier}`" if own.verifier else "its target"
        fix = f"Give it as `draft`, and {meant} as `model`."
        yield error("target-is-draft", message, fix, ("model",))


def method_matches(view: CandidateView) -> Findings:
    draft, asked = view.draft, view.method
    if not draft or asked.draft == "never" or draft.method == asked.name:
        return
    if draft.method == "draft_model" and built_in_method(draft.checkpoint) == asked.name:
        return  # The drafter is taken from a whole model, such as an unquantized copy.
    # Without its tensor names, a one-layer config could be an EAGLE-3 head that does not say so.
    unsure = draft.method == "draft_model" and draft.checkpoint.layers == 1
    yield finding(
        "warning" if unsure and draft.checkpoint.tensors is None else "error",
        "method-mismatch",
        f"`method` is {asked.name}, but the draft is for {draft.method}: it has {draft.evidence}",
        f"Write `method: {draft.method}`, or leave `method` out."
        if draft.method in METHODS
        else f"specctl does not run {draft.method}. {_TRAINED_FOR_IT}",
        view.at("method"),
    )


def sizes(view: CandidateView) -> Findings:
    draft, target, at = view.draft, view.target, view.at("draft")
    if not (draft and target) or view.method.draft == "never":
        return
    theirs, ours = draft.checkpoint.number("vocab_size"), target.number("vocab_size")
    if theirs and ours and theirs != ours:
        message = f"the draft's vocabulary has {theirs} tokens, and the target's has {ours}"
        if view.method.name != "draft_model":
            # Padding and added tokens change the size; only another tokenizer also moves BOS.
            starts = {draft.checkpoint.number("bos_token_id"), target.number("bos_token_id")}
            if len(starts - {None}) == 2 and abs(theirs - ours) > ours // 20:
                message += ", and their BOS tokens differ"
                yield error("vocabulary-mismatch", message, _TRAINED_FOR_IT, at)
            else:
                yield warning("vocabulary-differs", message, _TRAINED_FOR_IT, at)
        elif not view.candidate.speculative.get("use_heterogeneous_vocab"):
            yield error("vocabulary-mismatch", message, "Use a draft of the same family.", at)
    if draft.method == "draft_model" and view.method.name != built_in_method(draft.checkpoint):
        return
    theirs, ours = draft.target_hidden_size, target.hidden_size
    if not (theirs and ours):
        yield note(
            "unchecked", "a config states no hidden size, so they were not compared", None, at
        )
    elif theirs != ours:
        message = f"the draft is built for hidden size {theirs}, and the target's is {ours}"
        yield error("hidden-size-mismatch", message, _TRAINED_FOR_IT, at)


def taps(view: CandidateView) -> Findings:
    draft, at = view.draft, view.at("draft")
    if not draft or not view.method.reads_hidden_states:
        return
    layers = view.target.layers if view.target else None
    if draft.taps and layers and max(draft.taps) > layers:
        layer = max(draft.taps) - draft.tap_offset
        message = f"the draft taps layer {layer}, and the target has {layers} layers"
        yield error("layer-out-of-range", message, _TRAINED_FOR_IT, at)
    stated = len(draft.taps) if draft.taps else draft.checkpoint.number("num_aux_hidden_states")
    count = stated or (_DEFAULT_EAGLE3_TAPS if draft.method == "eagle3" else None)
    width, hidden = draft.fc_width, draft.target_hidden_size
    if width is None:
        message = "the shape of the draft's `fc` weight is not at hand, so it was not checked"
        yield note("unchecked", message, "It is read from a safetensors header.", at)
    elif count and hidden and width != count * hidden:
        yield finding(
            "error" if stated or width > hidden else "warning",  # One state may be by design.
            "aux-count-mismatch",
            f"the draft's config has {count} auxiliary layers of size {hidden}, "
            f"and its `fc` weight takes {width / hidden:g} ({width} wide)",
            "Set the layer ids in its config.json to those it was trained with.",
            at,
        )


def provenance(view: CandidateView) -> Findings:
    draft, target, model = view.draft, view.target, view.resolved.lock.model
    if not (draft and target):
        return
    fix = "Fine for a fine-tune or a quantized copy; otherwise expect low acceptance."
    if draft.target_layers and target.layers and draft.target_layers != target.layers:
        message = (
            f"the draft was trained on a target with {draft.target_layers} layers, "
            f"and this one has {target.layers}"
        )
        yield warning("other-target", message, fix, view.at("draft"))
    name = model if paths.is_local(model) else model.partition("@")[0]
    if draft.verifier and _last_part(draft.verifier) != _last_part(name):
        message = f"the draft was trained for `{draft.verifier}`, and the target is `{name}`"
        yield warning("other-target", message, fix, view.at("draft"))


def hidden_states(view: CandidateView) -> Findings:
    if not (view.target and view.method.reads_hidden_states):
        return
    architecture = next(iter(view.target.architectures), "unnamed")
    gives, at = gives_hidden_states(architecture, view.version), view.at("method")
    needs = f"the hidden states that {view.method.name} needs"
    if gives is False and view.version_is_known and "model_impl" not in view.serve:
        message = f"in vLLM {view.version}, `{architecture}` does not hand over {needs}"
        yield error("no-hidden-states", message, "Use `ngram` or `draft_model`.", at)
    elif not gives:
        message = f"it is not known whether `{architecture}` hands over {needs}"
        yield note("unchecked", message, "vLLM refuses it while loading if it does not.", at)


def native_mtp(view: CandidateView) -> Findings:
    target, at = view.target, view.at("method")
    if view.method.name != "mtp" or view.candidate.draft or not target:
        return
    if target.config.get("model_type") == "deepseek_v41":
        yield error(
            "no-mtp-layers", "DeepSeek-V4.1 drafts with DSpark", "Use `method: dspark`.", at
        )
    elif not target.mtp_layers:
        yield from _undeclared_mtp(view, target)
    elif target.tensors is None:
        message = "the target's tensors are not listed, so its MTP weights were not looked for"
        yield note("unchecked", message, "Add model.safetensors.index.json to the folder.", at)
    elif not target.mtp_tensors:
        message = f"the config declares {target.mtp_layers} MTP layer(s), and the weights hold 0"
        fix = "Use a checkpoint that kept them; many fine-tunes and quantized copies drop them."
        yield error("mtp-weights-missing", message, fix, ("model",))
    elif _mtp_quantized_by_mistake(target):
        message = (
            f"the target is quantized, and its MTP tensors (such as `{target.mtp_tensors[0]}`) "
            "are not, yet its exclude list leaves them out"
        )
        fix = "Add the MTP modules to the exclude list in its quantization_config."
        yield warning("mtp-not-excluded", message, fix, ("model",))


def ngram_on_hybrid(view: CandidateView) -> Findings:
    if view.method.name == "ngram" and view.target and view.target.has_linear_attention:
        message = "`ngram` is reported to corrupt text on linear-attention targets such as this"
        fix = "Prefer `mtp`; if you go on, keep temperature 0 so that the output is checked."
        yield warning("ngram-on-hybrid", message, fix, view.at("method"))


def _undeclared_mtp(view: CandidateView, target: Checkpoint) -> Findings:
    at, model_type = view.at("method"), str(target.config.get("model_type"))
    # For a few families vLLM assumes a number of layers that the config does not state.
    assumed = model_type.startswith(("mimo_v2", "minimax_m3", "longcat", "step3p", "inkling"))
    if target.mtp_tensors or (assumed and not target.rules_out_mtp):
        yield note("unchecked", "the target's config does not state its MTP layers", None, at)
        return
    fix = "Give a `draft`, or use another method."
    if model_type.startswith("gemma4"):
        fix = "Gemma 4 drafts with an assistant: add `draft:` with the model's `-assistant`."
    yield error("no-mtp-layers", "`mtp` has no draft, and the target has 0 MTP layers", fix, at)


def _mtp_quantized_by_mistake(target: Checkpoint) -> bool:
    settings, tensors = target.quantization, target.mtp_tensors
    if (
        not settings
        or "quantized_layers" in settings
        or any(map(_QUANTIZED_TENSOR.search, tensors))
    ):
        return False
    lists = [settings.get(key) for key in _EXCLUDE_KEYS]
    patterns = [str(entry) for entries in lists if isinstance(entries, list) for entry in entries]
    layers = {match[0] for name in tensors if (match := re.search(r"layers\.\d+\b", name))}
    # A `re:` pattern is not run: it comes from a download, and could take for ever.
    return not any(
        re.search("mtp|nextn", pattern)
        or any("mtp" not in tensors[0] and layer in pattern.replace("\\", "") for layer in layers)
        or all(fnmatch(name, f"{pattern}*") for name in tensors)
        for pattern in patterns
    )


def _last_part(name: str) -> str:
    return name.rstrip("/").rpartition("/")[2].lower()


CHECKS = (
    draft_presence,
    target_is_a_model,
    method_matches,
    sizes,
    taps,
    provenance,
    hidden_states,
    native_mtp,
    ngram_on_hybrid,
)
