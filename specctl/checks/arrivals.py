"""Does this vLLM have the method, the target and the draft, or only a later one?"""

import re

from packaging.version import Version

from specctl.checks.view import CandidateView
from specctl.common.findings import Finding, Findings, KeyPath, error, warning
from specctl.common.text import sentence
from specctl.methods import versions
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.options import arrives_in, known

# vLLM looks such a draft up under its architecture with this before it.
_PREFIXES = {"eagle": "Eagle", "eagle3": "Eagle3", "dflash": "DFlash"}
_USUAL_NAMES = {
    "Eagle": "EagleLlamaForCausalLM",
    "Eagle3": "Eagle3LlamaForCausalLM",
    "DFlash": "DFlashDraftModel",
}
_ENDING = re.compile(r"(ForCausalLM|ForConditionalGeneration|ChatModel|LMHeadModel|Model)$")


def method(view: CandidateView) -> Findings:
    """One release is advised, which suits both the method and the draft."""
    needs = [(f"`{view.method.name}`", view.method.releases)]
    if view.draft:
        needs.append((f"a draft with {view.draft.evidence}", view.draft.releases))
    refused = versions.MIXED_DFLASH_REFUSED
    is_mixed = view.draft and view.draft.is_mixed_dflash
    first = max((releases.since for _, releases in needs), key=Version)
    if is_mixed and (view.version in refused or Version(first) in refused):
        first = max(first, str(refused.before), key=Version)
    for what, releases in needs:
        if view.version and view.version not in releases:
            yield _too_old(view, what, releases.since, first)
    if is_mixed and view.version in refused:
        what = "a draft that mixes sliding and full attention"
        yield _too_old(view, what, refused.before, first)


def target(view: CandidateView) -> Findings:
    if view.target and not any(flag.startswith("hf_") for flag in view.serve):
        yield from _whole_model(view, "target", view.target, view.drafter is view.target)


def draft(view: CandidateView) -> Findings:
    given = view.draft
    if not given or view.version not in given.releases or view.version not in view.method.releases:
        return  # Another check has said so.
    if view.method.name == "draft_model":
        yield from _whole_model(view, "draft", given.checkpoint, needs_native=False)
    # The speculators format names an algorithm, from which vLLM takes the architecture.
    elif not given.checkpoint.section("speculators_config"):
        prefix, ever = _PREFIXES.get(view.method.name, ""), known("drafts", None)
        names = [prefix + n if prefix + n in ever else n for n in given.checkpoint.architectures]
        if first := _first_with(names, view.version):
            what = f"a draft with the architecture `{given.checkpoint.architectures[0]}`"
            yield _too_old(view, what, first)
        elif prefix and given.method == view.method.name:
            yield from _unregistered(view, given.checkpoint, prefix)


def _unregistered(view: CandidateView, checkpoint: Checkpoint, prefix: str) -> Findings:
    """vLLM renames some drafts by their model type, so only the plain types are certain."""
    own = checkpoint.architectures
    names = [n if n.startswith(prefix) or n.endswith(prefix) else prefix + n for n in own]
    registered = known("drafts", view.version)
    # The registry also tries a name with the other usual endings.
    stems = {_ENDING.sub("", name) for name in registered}
    if not names or any(_ENDING.sub("", name) in stems for name in (*names, *own)):
        return
    if checkpoint.config.get("model_type") not in ("llama", "qwen2", "qwen3"):
        return
    yield view.refusal(
        "draft-unsupported",
        f"vLLM looks this draft up as `{names[0]}`, and has no such architecture.",
        "Use a vLLM build that implements it, or another draft. If only its name is unusual, set "
        f'"architectures" in its config.json to ["{_USUAL_NAMES[prefix]}"].',
        view.at("draft"),
    )


def _whole_model(view: CandidateView, role: str, model: Checkpoint, needs_native: bool) -> Findings:
    implementation = view.serve.get("model_impl")
    first = _first_with(model.architectures, view.version)
    if not first or implementation == "transformers":
        return
    what = f"The {role}'s architecture `{model.architectures[0]}`"
    if needs_native or (role == "target" and implementation == "vllm"):
        yield _too_old(view, what, first)
    else:
        message = (
            f"{what} was added in vLLM {first}, so {view.version} refuses it or falls back to the "
            "implementation in Transformers."
        )
        yield warning("engine-too-old", message, f"Use vLLM {first} or later.", _at(view))


def _first_with(architectures: list[str], version: Version | None) -> Version | None:
    """None if this release has one of them, or no later one does."""
    if any(a in known("drafts", version) or a in known("targets", version) for a in architectures):
        return None
    firsts = [arrives_in("drafts", name, version) for name in architectures]
    firsts += [arrives_in("targets", name, version) for name in architectures]
    return min(filter(None, firsts), default=None)


def _too_old(view: CandidateView, what: str, first: object, advised: object = None) -> Finding:
    message = f"{what} needs vLLM {first} or later, but the recipe uses {view.version}"
    fix = f"Use vLLM {advised or first} or later."
    return error("engine-too-old", sentence(message), fix, _at(view))


def _at(view: CandidateView) -> KeyPath:
    return ("image" if view.resolved.lock.image else "engine",)


CHECKS = (method, target, draft)
