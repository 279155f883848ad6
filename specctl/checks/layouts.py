"""Will vLLM build the draft as it was trained, from the config that it has?"""

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, finding, warning
from specctl.methods.checkpoint import as_mapping
from specctl.methods.drafts import Draft
from specctl.methods.versions import Releases

_GENERIC_DSPARK_NAME = Releases("0.29.0")


def eagle3_inputs(view: CandidateView, draft: Draft) -> Findings:
    """vLLM sizes `fc` from other keys than those from which it reads the layers to tap."""
    if draft.method != "eagle3" or not draft.taps:
        return
    section = "transformer_layer_config"
    config = draft.checkpoint.section(section) if draft.algorithm else draft.checkpoint.config
    eagle_config = as_mapping(config.get("eagle_config"))
    if eagle_config.get("use_aux_hidden_state") is False:
        return
    listed = eagle_config.get("eagle_aux_hidden_state_layer_ids")
    keys, default = ["num_aux_hidden_states"], len(listed) if isinstance(listed, list) else 0
    if _is_qwen3_eagle3(draft):
        keys, default = ["num_aux_layers", *keys], len(draft.taps)
    key = next((key for key in keys if config.get(key) is not None), keys[-1])
    built, count = config.get(key) or default or 3, len(draft.taps)
    if built != count:
        place = f"under `{section}` in" if draft.algorithm else "at the top of"
        yield view.refusal(
            "aux-count-mismatch",
            f"The draft reads the hidden states of {count} layers, but vLLM builds its `fc` for "
            f"{built}, so the weights will not load.",
            f'Put `"{key}": {count}` {place} its config.json.',
            view.at("draft"),
        )


def dspark_name(view: CandidateView) -> Findings:
    """vLLM builds a DSpark draft whose architecture it does not know as DeepSeek-V4's."""
    draft, at = view.draft, view.at("draft")
    if not draft or draft.algorithm or not view.method.name == draft.method == "dspark":
        return
    names, model_type = draft.checkpoint.architectures, draft.checkpoint.config.get("model_type")
    if model_type not in ("qwen3", "llama") or any(name.endswith("DSparkModel") for name in names):
        return
    name = next(iter(names), "none")
    message = (
        f"mistakes a {model_type} DSpark draft with the architecture `{name}` for DeepSeek-V4's, "
        "and cannot load it."
    )
    rename = 'set "architectures" to ["Qwen3DSparkModel"] in its config.json'
    if (name, model_type) != ("DSparkDraftModel", "qwen3"):
        fix = f"If its layers are Qwen3's, {rename}."
        yield view.refusal("draft-unsupported", f"vLLM {message}", fix, at)
    elif view.version and view.version not in _GENERIC_DSPARK_NAME:
        fix = f"Use vLLM {_GENERIC_DSPARK_NAME.since} or later, or {rename}."
        yield error("engine-too-old", f"vLLM {view.version} {message}", fix, at)


def n_fits_weights(view: CandidateView) -> Findings:
    legal = view.draft and view.draft.legal_n
    if view.draft and legal and (refused := [str(n) for n in view.ns if n not in legal]):
        yield view.refusal(
            "method-unsupported",
            f"vLLM refuses N={', '.join(refused)} for a draft with {view.draft.evidence}, which "
            f"drafts blocks of {legal[-1]} tokens.",
            f"Use N={legal[-1]}{' or less' if len(legal) > 1 else ''}.",
            view.at("n"),
        )


def partial_rotary(view: CandidateView) -> Findings:
    draft = view.draft
    if not (draft and draft.algorithm and draft.method in ("dflash", "dspark")):
        return
    layer = draft.checkpoint.section("transformer_layer_config")
    parts = (layer.get("rope_parameters"), layer.get("rope_scaling"), layer)
    shares = (as_mapping(part).get("partial_rotary_factor") for part in parts)
    if (share := next((one for one in shares if isinstance(one, int | float)), 1)) < 1:
        message = (
            f"The draft's config has partial_rotary_factor {share}, which speculators is reported "
            "to ignore in training; vLLM applies it, so few tokens will be accepted."
        )
        fix = "Remove the key from its config.json, unless the draft was trained with it."
        yield warning("draft-rotary", message, fix, view.at("draft"))


def inherited_float16(view: CandidateView) -> Findings:
    draft, asked = view.draft, view.serve.get("dtype", "auto")
    dtype = view.target.dtype if asked == "auto" and view.target else asked
    if dtype not in ("float16", "half") or not (draft and view.method.parallel):
        return
    if draft.checkpoint.dtype == "float16":
        return
    outcome = "DFlash2 is reported to overflow" if draft.is_dflash2 else "it may overflow"
    yield finding(
        "warning" if draft.is_dflash2 else "note",
        "draft-dtype",
        f"vLLM casts the draft to the target's float16, in which {outcome}; no drafted token "
        "would then be accepted.",
        "Set `dtype: bfloat16` under `serve`.",
        ("model",) if asked == "auto" else view.at("serve", "dtype"),
    )


def _is_qwen3_eagle3(draft: Draft) -> bool:
    if draft.algorithm:
        return bool(draft.checkpoint.get("model_type") == "qwen3")
    return bool({"Qwen3ForCausalLM", "Eagle3Qwen3ForCausalLM"} & {*draft.checkpoint.architectures})


CHECKS = (dspark_name, n_fits_weights, partial_rotary, inherited_float16)
