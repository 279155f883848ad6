"""Can this vLLM, on this platform and split over these GPUs, run the method?"""

from collections.abc import Iterator

from specctl.checks.view import CandidateView
from specctl.common.findings import Finding, KeyPath, error, finding, note
from specctl.lock.derive import RUNNER_VARIABLE, needs_v2_runner
from specctl.methods import versions
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.flags import lookup, parallel_size, whole_number
from specctl.methods.hardware import CAUSAL_ONLY_BACKENDS, CUDA_ONLY_BACKENDS

Findings = Iterator[Finding]


def engine_version(view: CandidateView) -> Findings:
    needs = [(f"`{view.method.name}`", view.method.releases)]
    if view.draft:
        needs.append((f"a draft with {view.draft.evidence}", view.draft.releases))
    at = ("image" if view.resolved.lock.image else "engine",)
    for what, releases in needs:
        if view.version and view.version not in releases:
            message = f"{what} needs vLLM {releases.since} or later, and this is {view.version}"
            yield error("engine-too-old", message, f"Use vLLM {releases.since} or later.", at)
    refused = versions.MIXED_DFLASH_REFUSED
    if view.draft and view.draft.is_mixed_dflash and view.version in refused:
        message = f"vLLM {view.version} refuses a draft that mixes sliding and full attention"
        yield error("engine-too-old", message, f"Use vLLM {refused.before} or later.", at)


def runner(view: CandidateView) -> Findings:
    name, at = view.method.name, view.at("method")
    env = view.resolved.lock.env_for(view.candidate)
    is_cpu_build = view.resolved.engine.is_cpu_build
    needs_v2 = needs_v2_runner(view.resolved, view.candidate)
    needs_v1 = view.version in view.method.needs_v1_runner
    if needs_v2 and is_cpu_build:
        what = "DSpark" if name == "dspark" else "this DFlash draft"
        message = f"{what} cannot run on the CPU engine: it needs the V2 model runner, and Triton"
        yield error("cpu-unsupported", message, "Use a GPU image.", at)
    elif (needs_v2 or needs_v1) and env.get(RUNNER_VARIABLE) == ("0" if needs_v2 else "1"):
        yield finding(
            "error" if view.version in versions.TWO_RUNNERS else "warning",
            "runner-conflict",
            f"{RUNNER_VARIABLE} is {env[RUNNER_VARIABLE]}, and `{name}` needs the "
            f"{'V2' if needs_v2 else 'V1'} model runner here",
            "Remove the variable: the lock sets it for the candidate and its baseline.",
            view.at("env", RUNNER_VARIABLE),
        )
    if name == "suffix" and view.version in versions.SUFFIX_NEEDS_ARCTIC:
        message = f"`suffix` in vLLM {view.version} needs the package arctic-inference"
        fix = "Use an engine or image that has it installed; vLLM itself does not require it."
        yield finding("error" if is_cpu_build else "note", "needs-package", message, fix, at)


def attention(view: CandidateView) -> Findings:
    serve = view.serve
    for_target = serve.get("attention_backend") or lookup(serve, "attention_config.backend")
    for_draft = view.candidate.speculative.get("attention_backend")
    platform = view.resolved.engine.platform
    on_rocm = platform == "rocm"
    spellings = ("attention_backend", "attention_config.backend", "attention_config")
    flag = next((flag for flag in spellings if flag in serve), spellings[0])
    for backend, at in (
        (for_target, view.at("serve", flag)),
        (for_draft, view.at("speculative", "attention_backend")),
    ):
        if on_rocm and str(backend).upper() in CUDA_ONLY_BACKENDS:
            message = f"the attention backend {backend} is CUDA only, and the engine is ROCm"
            yield error("backend-unsupported", message, "Use TRITON_ATTN or ROCM_AITER_FA.", at)
        elif platform == "cuda" and str(backend).upper().startswith("ROCM_"):
            message = f"the attention backend {backend} is ROCm only, and the engine is CUDA"
            yield error("backend-unsupported", message, "Use TRITON_ATTN or FLASH_ATTN.", at)
    if not view.method.parallel:
        return
    fix = "Add `speculative: {attention_backend: TRITON_ATTN}`."
    if str(for_draft).upper() in CAUSAL_ONLY_BACKENDS:
        message = f"{for_draft} is causal only, and a {view.method.name} draft is not causal"
        yield error(
            "backend-unsupported", message, fix, view.at("speculative", "attention_backend")
        )
    elif on_rocm and not for_draft:
        message = (
            "the draft's attention backend is left to ROCm's default, "
            "with which acceptance is reported to collapse once requests are batched"
        )
        yield note("draft-backend-default", message, fix, view.at("method"))


def parallelism(view: CandidateView) -> Findings:
    tensor = parallel_size(view.serve, "tensor")
    at_tensor = view.at("serve", "tensor_parallel_size")
    at_draft = view.at("speculative", "draft_tensor_parallel_size")
    own = whole_number(view.candidate.speculative, "draft_tensor_parallel_size")
    yield from _heads_divide("target", view.target, tensor, at_tensor)
    if own not in (None, 1, tensor):
        message = f"the draft's tensor parallel size is {own}, and the target's is {tensor}"
        yield error("draft-parallelism", message, f"Use 1 or {tensor}.", at_draft)
    elif view.method.name == "draft_model" and own not in (None, tensor):
        on_v1 = view.version in view.method.needs_v1_runner
        message = f"`draft_model` on the V1 runner needs the target's size, {tensor}, not {own}"
        report = error if on_v1 or view.resolved.engine.is_cpu_build else note
        yield report("draft-parallelism", message, "Remove the key.", at_draft)
    elif view.draft:
        yield from _heads_divide("draft", view.draft.checkpoint, own or tensor, at_tensor)
    pipeline = parallel_size(view.serve, "pipeline")
    has_draft_head = view.method.reads_hidden_states or view.method.name == "mtp"
    if pipeline > 1 and has_draft_head:
        lacks = view.version in versions.DRAFT_INHERITS_PIPELINE
        model_type = str(view.target.config.get("model_type")) if view.target else ""
        exempt = view.method.name == "mtp" and model_type.startswith(("glm", "nemotron"))
        yield finding(
            "error" if lacks and not exempt else "note",
            "pipeline-parallel",
            f"pipeline_parallel_size is {pipeline}: `{view.method.name}` supports that from "
            f"vLLM {versions.DRAFT_INHERITS_PIPELINE.before}, for some targets, "
            f"and this is {view.version or 'an unknown version'}",
            "Use tensor parallelism, or a later vLLM.",
            view.at("serve", "pipeline_parallel_size"),
        )


def _heads_divide(role: str, checkpoint: Checkpoint | None, size: int, at: KeyPath) -> Findings:
    if checkpoint and checkpoint.heads and checkpoint.heads % size:
        legal = ", ".join(str(n) for n in range(1, 17) if checkpoint.heads % n == 0)
        message = f"the {role}'s {checkpoint.heads} attention heads do not divide by {size} GPUs"
        yield error("heads-not-divisible", message, f"Use a tensor parallel size of {legal}.", at)


CHECKS = (engine_version, runner, attention, parallelism)
