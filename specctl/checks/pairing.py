"""Do the method, the draft and the target belong together?"""

from specctl.checks import layouts
from specctl.checks.view import CandidateView
from specctl.common import paths
from specctl.common.findings import Findings, error, finding, note, warning
from specctl.lock.subfolders import SUBFOLDER_BY_METHOD
from specctl.methods.architectures import gives_hidden_states
from specctl.methods.catalog import BASELINE, METHODS
from specctl.methods.drafts import Draft, built_in_method, built_in_methods, read_draft

_TRAINED_FOR_IT = "Use a draft trained for this model. `specctl drafts MODEL` lists the known ones."
_DEFAULT_EAGLE3_TAPS = 3
_MOST_EAGLE_LAYERS = 4


def draft_presence(view: CandidateView) -> Findings:
    method, candidate = view.method, view.candidate
    if candidate.method and method.draft == "never" and candidate.draft:
        message = f"`{method.name}` uses no draft, but one is given."
        yield error("draft-unused", message, "Remove `draft` or `method`.", view.at("draft"))
    if candidate.method == BASELINE and (candidate.n or candidate.speculative):
        message = "`n` and `speculative` have no effect, as `method: none` is only the baseline."
        yield warning("draft-unused", message, "Remove them.", view.at("n"))
    in_target = view.target is None or view.target.number("dspark_block_size")
    lacks_drafter = method.draft == "required" or (method.name == "dspark" and not in_target)
    if not lacks_drafter or candidate.draft or view.resolved.lock.train:
        return
    if view.target is None and view.version in SUBFOLDER_BY_METHOD:
        message = (
            "The recipe has no `draft`, and specctl could not check whether the model has one in "
            f"its `{method.name}` subfolder."
        )
        fix = "Add `draft:` if the model does not include one."
        yield note("unchecked", message, fix, view.at("method"))
    elif "subfolder" not in candidate.speculative:  # One that is still there has its own finding.
        message = f"`{method.name}` needs a draft, and none is given."
        yield error("draft-missing", message, f"Add `draft:`. {_TRAINED_FOR_IT}", view.at("method"))


def target_is_a_model(view: CandidateView) -> Findings:
    own = read_draft(view.target) if view.target and not built_in_method(view.target) else None
    if own and own.method != "draft_model":
        message = f"`model` is a draft for {own.method}, not a target: it has {own.evidence}."
        meant = f"`{own.verifier}`" if own.verifier else "its target"
        fix = f"Give it as `draft`, and {meant} as `model`."
        yield error("target-is-draft", message, fix, ("model",))


def method_matches(view: CandidateView) -> Findings:
    draft, asked = view.draft, view.method
    if not draft or asked.draft == "never" or asked.name in (draft.method, "dfly"):
        return
    if _is_unmarked(draft, asked.name):
        return
    if asked.name == "mtp" and built_in_method(draft.checkpoint) == "dspark":
        return  # built_in.native_mtp names the right method.
    # Without its tensor names, a one-layer config could be an EAGLE-3 head that does not say so.
    unsure = draft.method == "draft_model" and draft.checkpoint.layers == 1
    yield finding(
        "warning" if unsure and draft.checkpoint.tensors is None else "error",
        "method-mismatch",
        f"`method` is {asked.name}, but the draft is for {draft.method}: it has {draft.evidence}.",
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
        message = f"The draft's vocabulary has {theirs} tokens, but the target's has {ours}."
        if view.method.name != "draft_model":
            # Padding and added tokens change the size; only another tokenizer also moves BOS.
            starts = {draft.checkpoint.number("bos_token_id"), target.number("bos_token_id")}
            if len(starts - {None}) == 2 and abs(theirs - ours) > ours // 20:
                message += " Their BOS tokens differ too, so they use different tokenizers."
                yield error("vocabulary-mismatch", message, _TRAINED_FOR_IT, at)
            else:
                yield warning("vocabulary-differs", message, _TRAINED_FOR_IT, at)
        elif not view.speculative.get("use_heterogeneous_vocab"):
            yield error("vocabulary-mismatch", message, "Use a draft of the same family.", at)
    if draft.method == "draft_model" and not _is_unmarked(draft, view.method.name):
        return
    theirs, ours = draft.target_hidden_size, target.hidden_size
    if not (theirs and ours):
        message = "The hidden sizes were not compared, because a config does not state one."
        yield note("unchecked", message, None, at)
    elif theirs != ours:
        message = (
            f"The draft was built for a hidden size of {theirs}, so it cannot run with this "
            f"target, whose hidden size is {ours}."
        )
        yield error("hidden-size-mismatch", message, _TRAINED_FOR_IT, at)


def taps(view: CandidateView) -> Findings:
    draft, at = view.draft, view.at("draft")
    if not draft or not view.method.reads_hidden_states:
        return
    layers = view.target.layers if view.target else None
    if draft.taps and layers and max(draft.taps) > layers:
        layer = max(draft.taps) - draft.tap_offset
        message = (
            f"The draft reads the hidden states of layer {layer}, but the target has only "
            f"{layers} layers."
        )
        yield error("layer-out-of-range", message, _TRAINED_FOR_IT, at)
    stated = len(draft.taps) if draft.taps else draft.checkpoint.number("num_aux_hidden_states")
    count = stated or (_DEFAULT_EAGLE3_TAPS if draft.method == "eagle3" else None)
    width, hidden = draft.fc_width, draft.target_hidden_size
    if width is None:
        message = "The shape of the draft's `fc` weight is not available, so it was not checked."
        fix = "To check it, use a copy of the draft with safetensors weights."
        yield note("unchecked", message, fix, at)
    elif count and hidden and width != count * hidden:
        yield finding(
            "error" if stated or width > hidden else "warning",  # One state may be by design.
            "aux-count-mismatch",
            f"The draft's config has {count} auxiliary layers of size {hidden}, but its `fc` "
            f"weight takes {width / hidden:g} (it is {width} wide).",
            "Set the layer ids in its config.json to those it was trained with.",
            at,
        )
        return
    yield from layouts.eagle3_inputs(view, draft)


def provenance(view: CandidateView) -> Findings:
    draft, target, model = view.draft, view.target, view.resolved.lock.model
    if not (draft and target):
        return
    fix = (
        "This is fine if the target is a fine-tuned or quantized copy. Otherwise, expect a low "
        "acceptance rate, or use another draft."
    )
    if draft.target_layers and target.layers and draft.target_layers != target.layers:
        message = (
            f"The draft was trained on a target with {draft.target_layers} layers, but this "
            f"target has {target.layers}."
        )
        yield warning("other-target", message, fix, view.at("draft"))
    name = model if paths.is_local(model) else model.partition("@")[0]
    if draft.verifier and _last_part(draft.verifier) != _last_part(name):
        message = f"The draft was trained for `{draft.verifier}`, but the target is `{name}`."
        yield warning("other-target", message, fix, view.at("draft"))


def hidden_states(view: CandidateView) -> Findings:
    if not (view.target and view.method.reads_hidden_states):
        return
    architecture = next(iter(view.target.architectures), "unnamed")
    gives, at = gives_hidden_states(architecture, view.version), view.at("method")
    needs = f"the hidden states that {view.method.name} needs"
    if gives is False and view.version_is_known and "model_impl" not in view.serve:
        message = f"In vLLM {view.version}, `{architecture}` does not provide {needs}."
        fix = "Use `ngram` with no `draft`, or `draft_model` with a small model as the draft."
        yield error("no-hidden-states", message, fix, at)
    elif not gives:
        message = f"It is not known whether `{architecture}` provides {needs}."
        yield note("unchecked", message, "If it does not, vLLM stops while it loads the model.", at)


def ngram_on_hybrid(view: CandidateView) -> Findings:
    name = view.method.name
    if name in ("ngram", "ngram_gpu") and view.target and view.target.has_linear_attention:
        message = f"`{name}` is reported to corrupt the output of such a linear-attention model."
        better = "`mtp`" if view.target.mtp_layers else "a trained draft"
        fix = (
            f"Use {better} instead. If you continue, measure at temperature 0, where the output "
            "is compared with the baseline's."
        )
        yield warning("ngram-on-hybrid", message, fix, view.at("method"))


def gpu_only(view: CandidateView) -> Findings:
    if view.method.needs_gpu and view.resolved.engine.is_cpu_build:
        message = f"`{view.method.name}` cannot run on the CPU engine, as it needs CUDA or Triton."
        yield error("cpu-unsupported", message, "Use `ngram`, or a GPU image.", view.at("method"))


def _is_unmarked(draft: Draft, method: str) -> bool:
    """Whether what looks like a plain model can be a draft for this method all the same."""
    checkpoint = draft.checkpoint
    if draft.method != "draft_model":
        return False
    if method == "eagle":  # Most are a Llama's config beside pickled weights, which are not read.
        return checkpoint.tensors is None and (checkpoint.layers or 1) <= _MOST_EAGLE_LAYERS
    return method in built_in_methods(checkpoint)  # a whole model, such as an unquantized copy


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
    ngram_on_hybrid,
    gpu_only,
)
