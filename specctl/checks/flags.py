"""Are the keys under `serve` and `speculative` real, and in the right place?"""

from collections.abc import Iterator

from specctl.checks.view import CandidateView
from specctl.common.errors import closest
from specctl.common.findings import Finding, error, finding, warning
from specctl.methods.catalog import UNFAITHFUL_SAMPLERS
from specctl.methods.flags import MANAGED_FLAGS, whole_number
from specctl.methods.options import known_options

Findings = Iterator[Finding]

_MANAGED_KEYS = {
    "method": "Use the candidate's `method`.",
    "model": "Use the candidate's `draft`.",
    "revision": "Write `draft: NAME@REVISION`.",
    "num_speculative_tokens": "Use the candidate's `n`.",
    "tensor_parallel_size": "vLLM calls it `draft_tensor_parallel_size`.",
}
_COUNTS = (
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "data_parallel_size",
    "max_num_seqs",
    "max_num_batched_tokens",
)


def names(view: CandidateView) -> Findings:
    own = view.resolved.engine.options
    options = own or known_options(view.version)
    ever = known_options(None)
    is_certain = own is not None or view.version_is_known
    engine = f"vLLM {view.resolved.engine.version}" if is_certain else "vLLM, as far as known,"
    for section, given, managed, known, once in (
        ("serve", view.serve, MANAGED_FLAGS, options.serve, ever.serve),
        (
            "speculative",
            view.candidate.speculative,
            _MANAGED_KEYS,
            options.speculative,
            ever.speculative,
        ),
    ):
        for key, value in given.items():
            name, at = key.partition(".")[0], view.at(section, key)
            if name in managed and value is not False:
                yield error("misplaced-key", f"`{key}` is under `{section}`", managed[name], at)
            elif name not in known:
                meant = closest(name, known)
                fix = f"Did you mean `{meant}`?" if meant else "Check vLLM's own list."
                yield finding(
                    "error" if is_certain else "warning",
                    "unknown-flag" if section == "serve" else "unknown-speculative-key",
                    f"{engine} has no `{name}` for `{section}`",
                    "Another release has it: change the version." if name in once else fix,
                    at,
                )


def values(view: CandidateView) -> Findings:
    for flag in _COUNTS:
        if flag in view.serve and not whole_number(view.serve, flag):
            message = f"`{flag}` cannot be {view.serve[flag]!r}"
            yield error("invalid-value", message, "Give a whole number.", view.at("serve", flag))
    share = view.serve.get("gpu_memory_utilization", 1)
    if type(share) not in (int, float) or not 0 < share <= 1:
        message = f"`gpu_memory_utilization` cannot be {share!r}"
        at = view.at("serve", "gpu_memory_utilization")
        yield error("invalid-value", message, "Give a fraction, such as 0.9.", at)
    speculative = view.candidate.speculative
    least = whole_number(speculative, "prompt_lookup_min")
    most = whole_number(speculative, "prompt_lookup_max")
    if least and most and least > most:
        message = f"prompt_lookup_min is {least}, above prompt_lookup_max, {most}"
        at = view.at("speculative", "prompt_lookup_min")
        yield error("invalid-value", message, "Swap them.", at)
    sampler = str(speculative.get("rejection_sample_method"))
    if sampler in UNFAITHFUL_SAMPLERS:
        message = f"`rejection_sample_method: {sampler}` {UNFAITHFUL_SAMPLERS[sampler]}"
        at = view.at("speculative", "rejection_sample_method")
        yield warning("unfaithful-sampler", message, "Remove it to measure the real thing.", at)


CHECKS = (names, values)
