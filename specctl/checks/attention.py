"""Can the attention backends serve target and draft, and share the KV cache?"""

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, KeyPath, error, finding, note, warning
from specctl.methods import versions
from specctl.methods.backends import KEYS_FIRST, TRITON, foreign
from specctl.methods.server import BACKEND_KEY, Server, Side

_SECTIONS = {"target": "serve", "draft": "speculative"}
_SPELLINGS = (BACKEND_KEY, "attention_config.backend", "attention_config")
_ADVISED = (TRITON, "TRITON_MLA", KEYS_FIRST, "FLASH_ATTN")
_SHUFFLE_VARIABLE = "VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT"


def backends_serve(view: CandidateView) -> Findings:
    if view.platform == "cpu":  # It uses its own, whichever is named.
        return
    for side in view.sides:
        backend = view.asked_backend(side)
        if not (backend and (reason := view.objection(backend, side))):
            continue
        is_inherited = side == "draft" and (
            view.ignores_draft_backend or not view.named_backend(side)
        )
        if is_inherited and view.objection(backend, "target"):
            continue
        whose = "The target's" if side == "target" else f"The {view.method.name} draft's"
        how = ", which it inherits," if is_inherited else ""
        yield finding(
            "error" if view.version_is_known or foreign(backend, view.platform) else "warning",
            "backend-unsupported",
            f"{whose} attention backend {backend}{how} {reason}.",
            _advice(view, side),
            _at(view, "target" if is_inherited else side),
        )


def draft_backend_is_used(view: CandidateView) -> Findings:
    named, used = view.named_backend("draft"), view.backend("draft")
    if named and "draft" in view.sides and view.ignores_draft_backend and named != used:
        message = f"vLLM ignores {named} for this draft, and gives it the target's backend."
        fix = "Remove the key. The one under `serve` applies to both models."
        report = warning if foreign(named, view.platform) else note
        yield report("no-effect", message, fix, _at(view, "draft"))


def kv_layout(view: CandidateView) -> Findings:
    if fault := view.layout_fault:
        sides = [side for side in view.sides if view.backend(side) == KEYS_FIRST]
        at = next((_at(view, side) for side in sides if view.named_backend(side)), None)
        message = f"On the V2 model runner of vLLM {view.version}, {fault}."
        yield error("kv-layout", message, _advice(view, *sides), at or view.at("method"))
    on_aiter = "ROCM_AITER_FA" in map(view.backend, view.sides)
    if on_aiter and view.ns and view.is_on(_SHUFFLE_VARIABLE):
        is_certain = view.version_is_known and view.version not in versions.SHUFFLE_MAY_VERIFY
        yield finding(
            "error" if is_certain else "warning",
            "kv-layout",
            f"With a shuffled KV cache, ROCM_AITER_FA {'stops' if is_certain else 'may stop'} at "
            "the first step that verifies a draft.",
            f"Remove {_SHUFFLE_VARIABLE}.",
            view.at("env", _SHUFFLE_VARIABLE),
        )


def draft_kv_dtype(view: CandidateView) -> Findings:
    dtype, kind = view.kv_dtype("draft"), view.attention("draft").kind
    if not (view.draft and dtype.endswith("_ds_mla") and kind in ("plain", "MLA")):
        return
    is_own = "kv_cache_dtype" in view.speculative
    # For some pairs vLLM gives the draft a type of its own.
    may_be_spared = view.version in versions.DRAFT_KV_DTYPE_BY_MODEL and (
        kind == "MLA" or "recurrent" in view.attention("target").caches
    )
    if "draft" not in view.sides or (may_be_spared and not is_own):
        return
    yield view.refusal(
        "draft-kv-dtype",
        f"The draft {'is given' if is_own else 'inherits'} the KV cache type {dtype}, which works "
        f"only with sparse MLA, but the draft has {kind} attention.",
        "Remove kv_cache_dtype."
        if view.version in versions.NO_DRAFT_KV_DTYPE
        else "Set `speculative: {kv_cache_dtype: auto}`.",
        view.at("speculative" if is_own else "serve", "kv_cache_dtype"),
    )


def batched_acceptance(view: CandidateView) -> Findings:
    if not view.method.parallel or view.platform != "rocm" or view.layout_fault:
        return
    is_default = not view.asked_backend("draft")
    is_unread = is_default and view.drafter is None
    if not (is_unread or view.backend("draft") == KEYS_FIRST):
        return
    if view.objection(TRITON, "draft") or view.objection(KEYS_FIRST, "draft"):
        return
    fix, at = _advice(view, "draft"), view.at("method") if is_default else _at(view, "draft")
    is_reported_case = (
        "sliding" in view.attention("draft").caches
        and "recurrent" in view.attention("target").caches
        and (view.load.most_concurrent > 1 or view.load.rate)
    )
    collapse = "the acceptance rate is reported to collapse when requests are batched"
    if is_reported_case:
        message = f"For a sliding-window draft on {KEYS_FIRST} and a hybrid target, {collapse}."
        yield warning("draft-backend-default", message, fix, at)
    elif is_default:
        message = f"The draft uses ROCm's default attention backend, with which {collapse}."
        yield note("draft-backend-default", message, fix, at)


def _advice(server: Server, *sides: Side) -> str:
    """A backend for these sides that raises no other objection."""
    if server.ignores_draft_backend:
        sides = ("target",)
    for backend in _ADVISED:
        for named in (sides, server.sides):
            changed = server.naming(backend, *named)
            if _is_sound(changed, named):
                sections = " and ".join(f"under `{_SECTIONS[side]}`" for side in named)
                return f"Set `{BACKEND_KEY}: {backend}` {sections}."
    return f"Remove {BACKEND_KEY} under `{_SECTIONS[sides[0]]}`, so that vLLM chooses."


def _is_sound(server: Server, named: tuple[Side, ...]) -> bool:
    changed = server.sides if server.ignores_draft_backend else named
    return not server.layout_fault and not any(
        server.attention(side).kind == "sparse MLA"
        or server.objection(str(server.backend(side)), side)
        for side in changed
    )


def _at(view: CandidateView, side: Side) -> KeyPath:
    if side == "draft":
        return view.at("speculative", BACKEND_KEY)
    return view.at("serve", next((flag for flag in _SPELLINGS if flag in view.serve), BACKEND_KEY))


CHECKS = (backends_serve, draft_backend_is_used, kv_layout, draft_kv_dtype, batched_acceptance)
