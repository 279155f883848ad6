"""Can this vLLM, on this platform and split over these GPUs, run the method?"""

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, finding, note, warning
from specctl.common.text import sentence
from specctl.methods import versions
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.schedules import (
    SCHEDULE_KEY,
    batches_without_graphs,
    malformed_schedule,
    schedule_fault,
    schedule_handicap,
    tiers,
)

_NAMED_BATCHES = 5


def runner(view: CandidateView) -> Findings:
    name, at = view.method.name, view.at("method")
    env, needed = view.env, view.needed_runner
    is_cpu_build = view.resolved.engine.is_cpu_build
    if needed == "V2" and is_cpu_build:
        what = "DSpark" if name == "dspark" else f"This `{name}` draft"
        message = (
            f"{what} cannot run on the CPU engine, because it needs the V2 model runner and Triton."
        )
        yield error("cpu-unsupported", message, "Use a GPU image.", at)
    elif needed and env.get(RUNNER_VARIABLE) == ("0" if needed == "V2" else "1"):
        yield finding(
            "error" if view.version in versions.TWO_RUNNERS else "warning",
            "runner-conflict",
            f"{RUNNER_VARIABLE} is {env[RUNNER_VARIABLE]}, but `{name}` needs the {needed} model "
            "runner here.",
            "Remove the variable. specctl sets it for the candidate and its baseline.",
            view.at("env", RUNNER_VARIABLE),
        )
    if name == "suffix" and view.version in versions.SUFFIX_NEEDS_ARCTIC:
        message = f"`suffix` in vLLM {view.version} needs the package arctic-inference."
        fix = f"Use vLLM {versions.SUFFIX_NEEDS_ARCTIC.before} or later, or an engine that has it."
        yield finding("error" if is_cpu_build else "note", "needs-package", message, fix, at)


def schedule(view: CandidateView) -> Findings:
    ns, at = tiers(view.speculative), view.at("speculative", SCHEDULE_KEY)
    if not (ns and view.ns) or view.platform == "cpu":
        return
    if fault := schedule_fault(
        view.method.name, max(view.ns), min(ns), view.serve, view.runner, view.version, view.drafter
    ):
        fix = f"Use vLLM {versions.SCHEDULE_SHRINKS_DRAFT.before} or later, or remove the schedule."
        yield error("schedule-unsupported", sentence(fault), fix, at)
    elif handicap := schedule_handicap(view.serve, view.runner):
        fix = f"Use vLLM {versions.ONLY_V2_RUNNER.since} or later to compare them on equal terms."
        yield note("schedule-slowed", sentence(handicap), fix, at)
    elif len(ns) == len(ranges := view.speculative[SCHEDULE_KEY]):
        yield from () if malformed_schedule(ranges) else _missed_graphs(view, ranges)


def _missed_graphs(view: CandidateView, ranges: list[list[int]]) -> Findings:
    def missed(rows: list[list[int]]) -> list[int]:
        stated, server = {**view.speculative, SCHEDULE_KEY: rows}, (view.runner, view.version)
        each = (batches_without_graphs(stated, n, view.serve, *server) for n in view.ns)
        return max(each, key=len)

    if not (batches := missed(ranges)):
        return
    named = ", ".join(map(str, batches[:_NAMED_BATCHES]))
    named += f" and {len(batches) - _NAMED_BATCHES} more" if len(batches) > _NAMED_BATCHES else ""
    message = (
        f"In vLLM {view.version}, this schedule runs without the full CUDA graph that a fixed N "
        f"has at batch size {named}, so it is slower there."
    )
    # Where each N+1 is a power of two, they share their graph sizes.
    lowered = [[first, last, (1 << (n + 1).bit_length() - 1) - 1] for first, last, n in ranges]
    other = "remove the schedule" if missed(lowered) else f"change the schedule to {lowered}"
    fix = f"Use vLLM {versions.SCHEDULE_MISSES_GRAPHS.before} or later, or {other}."
    yield warning("schedule-slowed", message, fix, view.at("speculative", SCHEDULE_KEY))


def tensor_parallelism(view: CandidateView) -> Findings:
    tensor, name = parallel_size(view.serve, "tensor"), view.method.name
    at = view.at("speculative", "draft_tensor_parallel_size")
    own = whole_number(view.speculative, "draft_tensor_parallel_size")
    yield from _heads_divide(view, tensor)
    if own in (None, tensor):
        return
    if own != 1:
        message = (
            f"The draft's tensor parallel size is {own}, but vLLM accepts only 1 or the target's, "
            f"which is {tensor}."
        )
        yield error("draft-parallelism", message, "Remove the key.", at)
    elif name == "draft_model":
        on_v1 = view.runner == "V1" or view.resolved.engine.is_cpu_build
        message = (
            "`draft_model` on the V1 model runner needs the target's tensor parallel size of "
            f"{tensor}, not {own}."
        )
        yield finding(
            "error" if on_v1 else "note", "draft-parallelism", message, "Remove the key.", at
        )
    elif "draft" in view.sides:
        message = f"`draft_tensor_parallel_size` has no effect, as `{name}` uses all {tensor} GPUs."
        yield note("no-effect", message, "Remove the key.", at)


def pipeline_parallelism(view: CandidateView) -> Findings:
    pipeline = parallel_size(view.serve, "pipeline")
    has_draft_head = view.method.reads_hidden_states or view.method.name == "mtp"
    if pipeline > 1 and has_draft_head:
        lacks = view.version in versions.DRAFT_INHERITS_PIPELINE
        model_type = str(view.target.config.get("model_type")) if view.target else ""
        exempt = view.method.name == "mtp" and model_type.startswith(("glm", "nemotron"))
        message = (
            f"`{view.method.name}` supports pipeline parallelism only from vLLM "
            f"{versions.DRAFT_INHERITS_PIPELINE.before}, and only for some targets; the recipe "
            f"uses {view.version or 'an unknown version'}."
        )
        fix = "Use tensor parallelism" + (", or a later vLLM." if lacks else " if it is refused.")
        at = view.at("serve", "pipeline_parallel_size")
        yield finding(
            "error" if lacks and not exempt else "note", "pipeline-parallel", message, fix, at
        )


def _heads_divide(view: CandidateView, size: int) -> Findings:
    """A draft is split over the target's GPUs, whatever draft_tensor_parallel_size says."""
    roles = {"target": view.target, "draft": view.draft.checkpoint if view.draft else None}
    models = {role: model for role, model in roles.items() if model}
    for role, model in models.items():
        if model.heads and model.heads % size:
            legal = [n for n in range(1, 17) if all(_splits(one, n) for one in models.values())]
            yield error(
                "heads-not-divisible",
                f"The {role}'s {model.heads} attention heads cannot be divided evenly among "
                f"{size} GPUs.",
                f"Set tensor_parallel_size to one of {', '.join(map(str, legal))}.",
                view.at("serve", "tensor_parallel_size"),
            )


def _splits(model: Checkpoint, size: int) -> bool:
    """KV heads are divided between the GPUs, or else copied to as many each."""
    kv_heads = model.number("num_key_value_heads") or size
    return (model.heads or size) % size == 0 and max(kv_heads, size) % min(kv_heads, size) == 0


CHECKS = (runner, schedule, tensor_parallelism, pipeline_parallelism)
