"""What a dataset's requests need of the server."""

import re

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, finding
from specctl.common.progress import count
from specctl.methods.catalog import BASELINE
from specctl.methods.versions import CPU_SAMPLES_WRONGLY, Releases

_REFUSES_MIN_P = Releases("0.23", "0.35")
# By the start of `model_type`; the first match counts.
_PARSERS = {
    "qwen3_5": "qwen3_coder",
    "qwen": "hermes",
    "llama4": "llama4_pythonic",
    "llama": "llama3_json",
    "m(istral|ixtral|inistral)": "mistral",
    "gemma4": "gemma4",
    "deepseek_v4": "deepseek_v4",
    "deepseek_v32": "deepseek_v32",
    "deepseek_v3": "deepseek_v3",
    "kimi_k3": "kimi_k3",
    "kimi": "kimi_k2",
    "glm4_moe_lite|glm_moe": "glm47",
    "glm4": "glm45",
    "minimax_m3": "minimax_m3",
    "minimax_m2": "minimax_m2",
    "granitemoehybrid": "granite4",
    "granite": "granite",
    "olmo3": "olmo3",
    "seed_oss": "seed_oss",
    "ernie4_5": "ernie45",
    "lfm2": "lfm2",
}
# Models that share a `model_type` with others, and write their calls differently.
_PARSERS_BY_NAME = {
    r"qwen3-coder": "qwen3_coder",
    r"hermes|smollm": "hermes",
    r"deepseek-v3\.1": "deepseek_v31",
    r"glm-4\.7": "glm47",
    r"kimi-k2": "kimi_k2",
}


def tool_parser(view: CandidateView) -> Findings:
    """vLLM loads no parser without both flags, and then refuses any `tool_choice` but `none`."""
    parser = _parser(view)
    flags = {"enable_auto_tool_choice": "true", "tool_call_parser": parser or "NAME"}
    missing = [f"`{flag}: {value}`" for flag, value in flags.items() if not view.serve.get(flag)]
    family = str(view.target.config.get("model_type", "")) if view.target else None
    if not missing or family == "gpt_oss":
        return
    # Mistral's own tokenizer needs no parser, and an unread model may be gpt-oss.
    surely = family is not None and parser != "mistral"
    fix = f"Add {' and '.join(missing)} under `serve`."
    if not parser:
        fix += " The model's card, or vLLM's page on tool calling, names its parser."
    for at, name, prompts in view.resolved.sent_by_dataset():
        shapes = (prompt.shaping for prompt in prompts)
        if calling := sum("tools" in one and one.get("tool_choice") != "none" for one in shapes):
            message = (
                f"`{name}` has {count(calling, 'request')} with tools, which vLLM "
                f"{'refuses' if surely else 'refuses for most models'} without a tool parser."
            )
            yield finding("error" if surely else "warning", "tool-parser-missing", message, fix, at)


def min_p(view: CandidateView) -> Findings:
    """A server that speculates refuses it, unless the request is greedy."""
    if view.method.name == BASELINE or view.version not in _REFUSES_MIN_P:
        return
    for at, name, prompts in view.resolved.sent_by_dataset():
        refused = sum(
            bool(own.get("min_p") and own.get("temperature", max(view.load.temperature)))
            for own in (view.resolved.pins.sampling | prompt.sampling for prompt in prompts)
        )
        if refused:
            message = (
                f"`{name}` has {count(refused, 'request')} with `min_p`, which vLLM refuses with "
                "speculative decoding."
            )
            fix = "Remove `min_p` from the rows, from your clients and from the generation config."
            yield error("sampling-unsupported", message, fix, at)


def sampling_on_a_cpu(view: CandidateView) -> Findings:
    is_faulty = view.platform == "cpu" and view.version in CPU_SAMPLES_WRONGLY
    own = (one.sampling.get("temperature") for rows in view.resolved.sent.values() for one in rows)
    if is_faulty and view.method.name != BASELINE and any((*view.load.temperature, *own)):
        message = (
            f"On a CPU, vLLM {view.version} verifies drafts incorrectly above temperature 0, "
            "which changes the output distribution."
        )
        fix = "Measure at temperature 0, or on a GPU."
        yield error("cpu-sampling", message, fix, ("load", "temperature"))


def _parser(view: CandidateView) -> str | None:
    name = view.resolved.lock.model.rpartition("/")[2].lower()
    family = str(view.target.config.get("model_type", "")) if view.target else name
    found = [parser for pattern, parser in _PARSERS_BY_NAME.items() if re.search(pattern, name)]
    found += [parser for pattern, parser in _PARSERS.items() if re.match(pattern, family)]
    return found[0] if found else None


CHECKS = (tool_parser, min_p, sampling_on_a_cpu)
