"""Settings that the lock decides where the user has not, so that every server starts and
each baseline matches its candidate."""

from typing import Any

from specctl.lock.resolved import Resolved
from specctl.methods import versions
from specctl.methods.budget import default_budget, slots_per_sequence
from specctl.methods.catalog import METHODS
from specctl.methods.flags import whole_number
from specctl.methods.hardware import card_named
from specctl.recipe.model import Candidate, Derived

RUNNER_VARIABLE = "VLLM_USE_V2_MODEL_RUNNER"

# Fixed, so that adding one N to a recipe leaves the other boots as they were.
_SEQUENCES = 128
_BUDGET = 8192
_CPU_FLAGS = {
    "dtype": ("float32", "most CPUs emulate bfloat16 slowly"),
    "enforce_eager": (True, "compiling on a CPU takes longer than measuring"),
}


def derive_settings(resolved: Resolved, earlier: list[Derived]) -> list[Derived]:
    """Add the derived settings to the lock, and return each with its reason.

    `earlier` holds the reasons for what the lock already has.
    """
    deriver = _Deriver(resolved, earlier)
    if resolved.engine.is_cpu_build:
        for flag, (value, why) in _CPU_FLAGS.items():
            deriver.default(resolved.lock.serve, "serve", flag, value, why)
    deriver.token_budget()
    for candidate in resolved.lock.candidates:
        deriver.runner(candidate)
        defaults = METHODS[candidate.method].defaults if candidate.method else {}
        for key, (number, why) in defaults.items():
            deriver.default(
                candidate.speculative, f"{candidate.name}.speculative", key, number, why
            )
    return sorted(deriver.derived.values(), key=lambda derived: derived.key)


def needs_v2_runner(resolved: Resolved, candidate: Candidate) -> bool:
    draft = resolved.draft_of(candidate)
    by_method = candidate.method is not None and METHODS[candidate.method].needs_v2_runner
    by_draft = (
        draft and candidate.method == draft.method and draft.needs_v2_runner(resolved.version)
    )
    return bool(by_method or by_draft)


class _Deriver:
    def __init__(self, resolved: Resolved, earlier: list[Derived]) -> None:
        self.resolved, self.lock = resolved, resolved.lock
        sections: dict[str, dict[str, Any]] = {"serve": self.lock.serve}
        for candidate in self.lock.candidates:
            sections[f"{candidate.name}.env"] = candidate.env
            sections[f"{candidate.name}.speculative"] = candidate.speculative
        now = {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}
        self.derived = {old.key: old for old in earlier if now.get(old.key) == old.value}

    def default(self, section: dict[str, Any], name: str, key: str, value: Any, why: str) -> None:
        if section.get(key) is None:
            section[key] = value
            self.derived[f"{name}.{key}"] = Derived(key=f"{name}.{key}", value=value, why=why)

    def token_budget(self) -> None:
        lock, version = self.lock, self.resolved.version
        candidates = lock.candidates
        concurrency = max(lock.load.concurrency)
        default = default_budget(self.resolved.engine.platform, card_named(lock.hardware))
        slots = max(
            slots_per_sequence(c.method, max(c.n or [1]), c.speculative) for c in candidates
        )
        if version is not None and version not in versions.BUDGET_PER_SEQUENCE:
            slots = 0
        if not slots and concurrency <= default.sequences:
            return
        serves = [lock.serve_for(candidate) for candidate in candidates]
        budgets = [whole_number(serve, "max_num_batched_tokens") for serve in serves]
        room = min(filter(None, budgets), default=10**9) // (2 * slots or 1)
        why = (
            "vLLM sets the draft's tokens aside for every sequence, and its default of up to "
            "1024 sequences can leave no budget"
            if slots
            else f"vLLM's default could queue requests at concurrency {concurrency}"
        )
        self.default(
            lock.serve, "serve", "max_num_seqs", max(concurrency, min(_SEQUENCES, room)), why
        )
        serves = [lock.serve_for(candidate) for candidate in candidates]
        sequences = max(whole_number(serve, "max_num_seqs") or 1 for serve in serves)
        needed = 2 * max(slots, 1) * sequences
        is_block = any(c.method and METHODS[c.method].parallel for c in candidates)
        if not all(budgets) and (
            needed > default.tokens or (is_block and default.tokens < _BUDGET)
        ):
            budget = max(_BUDGET, 1 << (needed - 1).bit_length(), *map(self._whole_prompt, serves))
            why = "so that at least half the budget is left after the draft's share"
            self.default(lock.serve, "serve", "max_num_batched_tokens", budget, why)

    def _whole_prompt(self, serve: dict[str, Any]) -> int:
        """Without chunked prefill, vLLM refuses a budget below the model's length."""
        target = self.resolved.target
        length = whole_number(serve, "max_model_len") or (target.context if target else None)
        return length or 0 if serve.get("enable_chunked_prefill") is False else 0

    def runner(self, candidate: Candidate) -> None:
        version = self.resolved.version
        has_choice = version is None or version in versions.TWO_RUNNERS
        if not has_choice or self.resolved.engine.is_cpu_build or RUNNER_VARIABLE in self.lock.env:
            return
        if needs_v2_runner(self.resolved, candidate):
            value, why = "1", "this draft forces the V2 model runner"
        elif candidate.method and version in METHODS[candidate.method].needs_v1_runner:
            value, why = "0", f"{candidate.method} runs only on the V1 model runner"
        elif (
            candidate.method == "eagle3"
            and candidate.speculative.get("parallel_drafting")
            and version
        ):
            value, why = "0", "parallel drafting with EAGLE runs only on the V1 model runner"
        else:
            return
        why += ", so its baseline gets it too"
        self.default(candidate.env, f"{candidate.name}.env", RUNNER_VARIABLE, value, why)
