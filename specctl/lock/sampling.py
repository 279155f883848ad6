"""The sampling values that a recipe leaves open: those that its server would use."""

from collections.abc import Iterator

from specctl.common.findings import Finding, note, warning
from specctl.datasets.readers.shaping import sampling_of
from specctl.lock.resolved import ResolvedVariant
from specctl.methods import versions
from specctl.methods.flags import lookup
from specctl.recipe.pins import Pins

_VLLM_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}
# What vLLM takes from a generation config, in ModelConfig.get_diff_sampling_param. It applies
# `max_new_tokens` itself, to a request that has no limit.
_KEYS = (
    *_VLLM_DEFAULTS,
    *("top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
)


def complete_sampling(resolved: ResolvedVariant, known: Pins) -> Iterator[Finding]:
    """Write them into `load`, and note in `pins.sampling` that a row's own values beat them."""
    lock, load, stated = resolved.lock, resolved.lock.load, resolved.lock.load.model_fields_set
    if resolved.source.recipe.pins or known.kept_load:
        lock.pins.sampling = known.sampling
        return
    source = lock.serve.get("generation_config") or "auto"
    if source not in ("auto", "vllm") and "temperature" not in stated:
        message = f"specctl cannot read the sampling defaults in {source}, and assumes vLLM's own."
        yield warning("unchecked", message, "Set load.temperature.", ("serve", "generation_config"))
    generation = resolved.target.generation if resolved.target and source == "auto" else None
    overrides = {key: lookup(lock.serve, f"override_generation_config.{key}") for key in _KEYS}
    given = {key: (generation or {}).get(key) for key in _KEYS}
    given |= {key: value for key, value in overrides.items() if value is not None}
    defaults = _VLLM_DEFAULTS | sampling_of(given, set())
    if resolved.target is None and known.sampling:  # The hub is out of reach.
        defaults = known.sampling
    values = {key: value for key, value in defaults.items() if key not in stated}
    is_faulty = (
        resolved.engine.platform == "cpu" and resolved.version in versions.CPU_SAMPLES_WRONGLY
    )
    if is_faulty and values.pop("temperature", None) is not None:
        message = "The default temperature is 0, because vLLM on a CPU mishandles drafts above 0."
        yield note("cpu-sampling", message, "To measure sampling, use a GPU.", ("load",))
    if "temperature" in values:
        load.temperature = [values["temperature"]]
    load.top_p = values.get("top_p", load.top_p)
    lock.pins.sampling = values
