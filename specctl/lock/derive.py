"""Settings that the lock decides where the user has not, so that every server starts and
each baseline matches its candidate."""

from typing import Any

from specctl.common import paths
from specctl.lock.load import CURVE
from specctl.lock.model import Lock
from specctl.lock.resolved import ResolvedVariant, server_of
from specctl.methods import graphs, versions
from specctl.methods.backends import TRITON
from specctl.methods.budget import default_budget, largest_default_tokens, slots_per_sequence
from specctl.methods.catalog import METHODS
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.graphs import LIMIT_FLAG, SMALLEST_DEFAULT, has_default_graphs
from specctl.methods.hardware import card_named
from specctl.methods.memory import safe_sequences, state_blocks
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.server import BACKEND_KEY
from specctl.recipe.model import Candidate
from specctl.recipe.pins import Derived

# Fixed, so that adding one N to a recipe leaves the other boots as they were.
_SEQUENCES = 128
_BLOCK_BUDGET = 8192
_SWEEP = 3  # values of N, from which sharing compiled code is worth a flag
_CPU_FLAGS = {
    "dtype": ("float32", "most CPUs emulate bfloat16 slowly"),
    "enforce_eager": (True, "compiling on a CPU takes longer than measuring"),
}


def derive_settings(
    resolved: ResolvedVariant, earlier: list[Derived], beside: Lock | None, is_locked: bool
) -> list[Derived]:
    """Add the derived settings to the lock, and return each with its reason.

    `earlier` holds the reasons for what the lock already has. `beside` is the recipe's stored
    lock: while the recipe is the same, it keeps what it derived, even if the rules have changed.
    """
    is_kept = False
    if beside and _has_same_inputs(beside, resolved):
        is_kept, earlier, sections = True, beside.pins.derived, resolved.lock.sections
        order = list(_settings(beside))  # so that both give the same command line
        for old in sorted(earlier, key=lambda old: order.index(old.key)):
            sections[old.section][old.name] = old.value
    deriver = _Deriver(resolved, earlier)
    if resolved.engine.is_cpu_build:
        for flag, (value, why) in _CPU_FLAGS.items():
            deriver.default(resolved.lock.serve, "serve", flag, value, why)
    if not is_kept:
        deriver.token_budget()
    if not (is_kept or is_locked):
        deriver.measured_batches()
        deriver.recurrent_state()
    if not (is_kept or is_locked or resolved.pins.kept_load):
        deriver.capture_size()
    for candidate in resolved.lock.candidates:
        deriver.runner(candidate)
        if not (is_kept or is_locked):  # A lock never changes its backends.
            deriver.attention(candidate)
            deriver.graph_sizes(candidate)
        defaults = METHODS[candidate.method].defaults if candidate.method else {}
        for key, (number, why) in defaults.items():
            deriver.default(
                candidate.speculative, f"{candidate.name}.speculative", key, number, why
            )
    return sorted(deriver.derived.values(), key=lambda derived: derived.key)


def _settings(lock: Lock) -> dict[str, Any]:
    sections = lock.sections.items()
    return {f"{name}.{key}": value for name, section in sections for key, value in section.items()}


def _has_same_inputs(stored: Lock, resolved: ResolvedVariant) -> bool:
    def place(name: str | None) -> object:
        is_folder = name and paths.is_local(name)
        return paths.absolute(str(name), resolved.source.folder) if is_folder else name

    def inputs(lock: Lock) -> list[object]:
        drafts = [(c.name, c.method, c.n, place(c.draft)) for c in lock.candidates]
        engine = (lock.pins.vllm, lock.pins.platform, lock.engine == "cpu", lock.hardware)
        return [place(lock.model), drafts, engine, lock.env, lock.load.most_concurrent]

    written = _settings(stored)
    is_unedited = all(written.pop(old.key, None) == old.value for old in stored.pins.derived)
    return (
        is_unedited
        and (written, inputs(stored)) == (_settings(resolved.lock), inputs(resolved.lock))
        and resolved.pins.folders in ({}, stored.pins.folders)  # `validate` hashes none.
    )


class _Deriver:
    def __init__(self, resolved: ResolvedVariant, earlier: list[Derived]) -> None:
        self.resolved, self.lock = resolved, resolved.lock
        now = _settings(self.lock)
        self.derived = {old.key: old for old in earlier if now.get(old.key) == old.value}

    def default(self, section: dict[str, Any], name: str, key: str, value: Any, why: str) -> None:
        if section.get(key) is None:
            section[key] = value
            self.derived[f"{name}.{key}"] = Derived(key=f"{name}.{key}", value=value, why=why)

    def token_budget(self) -> None:
        lock, version = self.lock, self.resolved.version
        candidates = lock.candidates
        concurrency = lock.load.most_concurrent
        default = default_budget(self.resolved.engine.platform, card_named(lock.hardware), version)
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
        if lock.load.curve:  # A curve goes only as far as the recipe's own budget allows.
            concurrency = max(1, min(concurrency, room))
        why = (
            "vLLM reserves draft tokens for every sequence, so its default of up to "
            "1024 sequences can use up the token budget"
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
            needed > default.tokens or (is_block and default.tokens < _BLOCK_BUDGET)
        ):
            # Never less than vLLM might have chosen on the GPU that it finds.
            is_known = card_named(lock.hardware) or self.resolved.engine.platform == "cpu"
            least = _BLOCK_BUDGET if is_known else largest_default_tokens(version)
            budget = max(least, 1 << (needed - 1).bit_length(), *map(self._whole_prompt, serves))
            why = (
                "this leaves at least half of the token budget after vLLM reserves the draft tokens"
            )
            self.default(lock.serve, "serve", "max_num_batched_tokens", budget, why)

    def measured_batches(self) -> None:
        """vLLM may default to 1,024 sequences, at which a draft that wins at 256 can lose."""
        load = self.lock.load
        if load.curve and load.most_concurrent >= CURVE[-1]:
            why = "larger batches are not measured unless the recipe states a larger value"
            self.default(self.lock.serve, "serve", "max_num_seqs", CURVE[-1], why)

    def capture_size(self) -> None:
        """A power of two, so that adding an N seldom changes the other boots."""
        lock, platform, version = self.lock, self.resolved.engine.platform, self.resolved.version
        concurrency = CURVE[-1] if lock.load.rate else 1
        concurrency, tokens, usual = max(concurrency, lock.load.most_concurrent), 0, 0
        for candidate in lock.candidates:
            serve, step = lock.serve_for(candidate), max(candidate.n or [0]) + 1
            if platform not in ("rocm", "cuda") or not has_default_graphs(serve):
                return
            share = -(-concurrency // parallel_size(serve, "data"))
            sequences = whole_number(serve, "max_num_seqs") or SMALLEST_DEFAULT
            tokens = max(tokens, min(share, sequences, SMALLEST_DEFAULT) * step)
            largest = graphs.largest_graph(serve, platform, self.resolved.card, version)
            usual = max(usual, min(2 * sequences * step, largest or 0))
        is_sweep = any(len(candidate.n or ()) >= _SWEEP for candidate in lock.candidates)
        if tokens > SMALLEST_DEFAULT:
            why = f"a step has up to {tokens} tokens, more than vLLM's default CUDA graphs may hold"
        elif is_sweep and usual and version in versions.STATED_GRAPHS_SHARE_CODE:
            tokens, why = usual, "with equal CUDA graph sizes, every N shares its compiled code"
        else:
            return
        self.default(lock.serve, "serve", LIMIT_FLAG, 1 << (tokens - 1).bit_length(), why)

    def _whole_prompt(self, serve: dict[str, Any]) -> int:
        """Without chunked prefill, vLLM refuses a budget below the model's length."""
        target = self.resolved.target
        length = whole_number(serve, "max_model_len") or (target.context if target else None)
        return length or 0 if serve.get("enable_chunked_prefill") is False else 0

    def recurrent_state(self) -> None:
        """vLLM's default number of sequences can exceed the state blocks of a hybrid model."""
        serve, card = self.lock.serve, self.resolved.card
        is_stated = serve.get("max_num_seqs") and "serve.max_num_seqs" not in self.derived
        if is_stated or card is None:
            return
        servers = [server_of(self.resolved, candidate) for candidate in self.lock.candidates]
        blocks = min(filter(None, map(state_blocks, servers)), default=None)
        if blocks is None:
            return
        concurrency = 1 if self.lock.load.curve else self.lock.load.most_concurrent
        sequences = max(safe_sequences(blocks), concurrency if concurrency <= blocks else 1)
        if sequences < (serve.get("max_num_seqs") or servers[0].default_budget.sequences):
            why = (
                f"on the {card.name}, the cache has about {blocks} blocks of linear-attention "
                "state, and vLLM refuses to start with more sequences than blocks"
            )
            serve["max_num_seqs"] = None
            self.default(serve, "serve", "max_num_seqs", sequences, why)

    def graph_sizes(self, candidate: Candidate) -> None:
        """Compile sizes that suit a candidate's rounded graph sizes must suit its baseline too."""
        server, ns = server_of(self.resolved, candidate), candidate.n
        serve = server.serve
        if not (ns and server.rounds_graph_sizes and graphs.padded_compile_size(serve)):
            return
        if graphs.listed_sizes(serve) or any(graphs.padded_compile_size(serve, n) for n in ns):
            return
        largest = graphs.stated_limit(serve) or max(graphs.captured_sizes(serve, max(ns)))
        if largest > (
            whole_number(serve, "max_num_batched_tokens") or server.default_budget.tokens
        ):
            return  # vLLM would drop that size from the list, and then refuse the limit.
        usual = graphs.captured_sizes({**serve, graphs.LIMIT_FLAG: largest})
        extra = [size for size in graphs.compile_sizes(serve) if size < largest]
        sizes = sorted({*usual, *extra, largest})
        why = "vLLM refuses a compile size that is not one of the baseline's CUDA graph sizes"
        self.default(candidate.serve, f"{candidate.name}.serve", graphs.SIZES_FLAG, sizes, why)

    def runner(self, candidate: Candidate) -> None:
        version = self.resolved.version
        has_choice = version is None or version in versions.TWO_RUNNERS
        if not has_choice or self.resolved.engine.is_cpu_build or RUNNER_VARIABLE in self.lock.env:
            return
        needed = server_of(self.resolved, candidate).needed_runner
        if needed == "V2":
            value, why = "1", "this draft forces the V2 model runner"
        elif needed == "V1":
            is_parallel = candidate.speculative.get("parallel_drafting")
            what = f"parallel drafting with {candidate.method}" if is_parallel else candidate.method
            value, why = "0", f"{what} runs only on the V1 model runner"
        else:
            return
        why += ", so its baseline gets it too"
        self.default(candidate.env, f"{candidate.name}.env", RUNNER_VARIABLE, value, why)

    def attention(self, candidate: Candidate) -> None:
        """Where vLLM's own choice breaks the KV cache, name a backend that does not."""
        server = server_of(self.resolved, candidate)
        if not (fault := server.layout_fault):
            return
        free = [
            side
            for side in (("target",) if server.ignores_draft_backend else server.sides)
            if not server.named_backend(side) and not server.objection(TRITON, side)
        ]
        if server.naming(TRITON, *free).layout_fault:
            return
        for side in free:
            name = "serve" if side == "target" else "speculative"
            section, why = getattr(candidate, name), f"otherwise {fault}"
            self.default(section, f"{candidate.name}.{name}", BACKEND_KEY, TRITON, why)
