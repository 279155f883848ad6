"""Is each N legal and useful, and do the draft's tokens and the requests fit?"""

from functools import partial
from typing import Any

from specctl.checks.view import CandidateView
from specctl.common.findings import Findings, error, finding, warning
from specctl.experiment.request import Request
from specctl.lock.load import USUAL_MAX_TOKENS
from specctl.methods import versions
from specctl.methods.budget import slots_per_sequence
from specctl.methods.checkpoint import positive
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.graphs import LIMIT_FLAG, SIZES_FLAG, largest_graph, largest_stated_graph

# Text averages about four characters a token. These bound it from either side.
_FEWEST_CHARACTERS_PER_TOKEN = 3
_MOST_CHARACTERS_PER_TOKEN = 8
_GRAPH_STEP = 16  # between the larger sizes that vLLM captures
_POSITIONS = "max_position_embeddings"


def legal_n(view: CandidateView) -> Findings:
    rule, at = view.n_rule, view.at("n")
    unit = rule.unit
    is_layers = view.drafter and view.drafter.mtp_layers == unit
    what = f"the {unit} MTP layers" if is_layers else f"the draft's block of {unit}"
    for n in (n for n in view.ns if not rule.divides(n)):
        below, above = n // unit * unit, -(-n // unit) * unit
        nearest, other = (below, above) if n - below < above - n else (above, below)
        message = f"vLLM refuses N={n}, because an N above {what} must be a multiple of {unit}."
        yield error("n-not-multiple", message, f"Use N={nearest} (or {other}).", at)
    if (least := min(view.ns, default=rule.least)) < rule.least:
        message = (
            f"vLLM {view.version} refuses N={least}, because it is below the drafter's block of "
            f"{rule.least} tokens."
        )
        yield error("n-below-block", message, f"Use N={rule.least} or more.", at)


def within_block(view: CandidateView) -> Findings:
    block = view.block_tokens
    if block and (beyond := [str(n) for n in view.ns if n > block]):
        message = (
            f"N={', '.join(beyond)} is more than the {block} tokens that the draft was trained to "
            "propose, so the extra tokens will rarely be accepted."
        )
        fix = f"Keep N at {block} or below."
        yield warning("n-beyond-block", message, fix, view.at("n"))


def token_budget(view: CandidateView) -> Findings:
    serve, n = view.serve, max(view.ns, default=1)
    tokens = whole_number(serve, "max_num_batched_tokens")
    sequences = whole_number(serve, "max_num_seqs")
    concurrency = view.load.most_concurrent
    slots = slots_per_sequence(view.candidate.method, n, view.speculative)
    per_sequence = view.version is None or view.version in versions.BUDGET_PER_SEQUENCE

    def reserved_for(sequences: int) -> int:
        return slots * sequences if per_sequence else slots + (view.method.name == "dflash")

    def enough_for(sequences: int) -> int:
        reserved = reserved_for(sequences)
        return max(sequences, reserved + max(tokens or 0, 2048) if reserved else 0)

    if sequences and sequences < concurrency and not view.load.curve:
        message = (
            f"`max_num_seqs` is {sequences}, so at concurrency {concurrency} some requests will "
            "wait in the queue."
        )
        fix = f"Set max_num_seqs to {concurrency}"
        if tokens and (tokens < concurrency or tokens <= reserved_for(concurrency)):
            fix += f", and max_num_batched_tokens to {enough_for(concurrency)}"
        yield warning("concurrency-capped", message, f"{fix}.", view.at("serve", "max_num_seqs"))
    at = view.at("serve", "max_num_batched_tokens")
    if tokens and sequences and tokens < sequences:
        message = (
            f"vLLM refuses a `max_num_batched_tokens` of {tokens}, which is below the "
            f"`max_num_seqs` of {sequences}."
        )
        yield error("token-budget", message, f"Set it to {enough_for(sequences)} or more.", at)
        return
    sequences = sequences or view.default_budget.sequences
    reserved = reserved_for(sequences)
    if tokens and slots and tokens <= reserved:
        yield view.refusal(
            "token-budget",
            f"A `max_num_batched_tokens` of {tokens} leaves no room for requests, because vLLM "
            f"reserves {reserved} tokens for drafting at N={n}"
            + (f" ({slots} for each of {sequences} sequences)." if per_sequence else "."),
            f"Set max_num_batched_tokens to {enough_for(sequences)}"
            + (", or lower max_num_seqs." if per_sequence else "."),
            at,
        )


def graphs(view: CandidateView) -> Findings:
    """Only where the baseline keeps its graphs, since that is what skews a speed-up."""
    serve, n = view.serve, max(view.ns, default=0)
    limit = largest_graph(serve, view.platform, view.card, view.version)
    if not (limit and n and view.version_is_known):
        return
    replicas, most = parallel_size(serve, "data"), whole_number(serve, "max_num_seqs")
    shares = [-(-concurrency // replicas) for concurrency in view.load.concurrency]
    batches = [min(share, most or share) for share in shares]
    batch = max((batch for batch in batches if batch <= limit), default=0)
    tokens = batch * (n + 1)
    rounded_for = n if view.rounds_graph_sizes else 0
    limit = largest_stated_graph(serve, rounded_for) or limit
    if tokens <= limit:
        return
    # The largest size must stay the largest when vLLM rounds the sizes up to multiples of N+1.
    limits = range(-(-tokens // _GRAPH_STEP) * _GRAPH_STEP, tokens + 100, _GRAPH_STEP)
    reached = {size: largest_stated_graph({LIMIT_FLAG: size}, rounded_for) or 0 for size in limits}
    size = next((size for size in limits if reached[size] >= tokens), limits[-1])
    # The user has chosen these graphs, but not the concurrencies of the default curve.
    yield finding(
        "note" if view.load.curve and batch > 1 else "warning",
        "beyond-graphs",
        f"At N={n}, a batch of {batch} has {tokens} tokens, but the largest CUDA graph has "
        f"{limit}. With speculation, that batch runs without graphs, so it is slower than it "
        "could be.",
        f"Add {tokens} to `{SIZES_FLAG}`."
        if SIZES_FLAG in str(serve)
        else f"Set {LIMIT_FLAG} to {size} under `serve`.",
        ("load", "concurrency"),
    )


def context_length(view: CandidateView) -> Findings:
    own = _target_context(view)
    if not (limit := whole_number(view.serve, "max_model_len") or own):
        return
    has_room = own is None or limit < own
    other = "raise max_model_len under `serve`" if has_room else "use shorter prompts"
    requests = [one for prompts in view.resolved.sent.values() for one in prompts]
    is_replayed = requests and all("max_tokens" in one.sampling for one in requests)
    if (view.load.max_tokens or 0) >= limit and not is_replayed:
        message = (
            f"`load.max_tokens` is {view.load.max_tokens}, which leaves no room for a prompt in a "
            f"context of {limit} tokens."
        )
        fix = f"Lower load.max_tokens, or {other}."
        yield error("prompt-too-long", message, fix, ("load", "max_tokens"))
        return
    for at, name, prompts in view.resolved.sent_by_dataset():
        longest = max(prompts, key=lambda one: _tokens(view, one, 1))
        if _tokens(view, longest, 1) <= limit:
            continue
        surely = _tokens(view, longest, 1, _MOST_CHARACTERS_PER_TOKEN) > limit
        own_answer = longest.sampling.get("max_tokens")
        answer = own_answer or view.load.max_tokens
        message = (
            f"A prompt of `{name}` has {longest.characters} characters, and "
            + (f"with {answer} output tokens it " if answer else "")
            + f"{'does' if surely else 'may'} not fit in a context of {limit} tokens."
        )
        key = "the rows' own max_tokens" if own_answer else "load.max_tokens"
        fix = f"Lower {key}, or {other}." if answer else f"{other.capitalize()}."
        fix += "" if surely else " The first server counts the tokens before anything is measured."
        yield finding("error" if surely else "warning", "prompt-too-long", message, fix, at)


def draft_context(view: CandidateView) -> Findings:
    limit = view.draft.checkpoint.context if view.draft else _built_in_context(view)
    served = whole_number(view.serve, "max_model_len") or _target_context(view)
    requests = [one for prompts in view.resolved.sent.values() for one in prompts]
    longest = max(requests, key=partial(_tokens, view), default=None)
    tokens = _tokens(view, longest)
    if not limit or min(tokens, served or tokens) <= limit:
        return
    asserts = view.method.name == "eagle3" and view.version in versions.DRAFT_POSITIONS_ASSERT
    surely = _tokens(view, longest, per_token=_MOST_CHARACTERS_PER_TOKEN) > limit
    outcome = f"vLLM {view.version} will crash" if asserts else "acceptance will drop"
    if not view.draft:
        outcome = "drafting will stop or get worse, since `hf_overrides` apply only to the target"
    yield finding(
        "error" if asserts and surely else "warning",
        "draft-context",
        f"Requests reach about {tokens} tokens, and beyond the draft's context length of {limit}, "
        f"{outcome}.",
        f"Keep the prompt plus `load.max_tokens` within {limit} tokens."
        + (" From vLLM 0.27, longer requests only lower the acceptance rate." if asserts else ""),
        view.at("draft") if view.draft else view.at("serve", "hf_overrides"),
    )


def _target_context(view: CandidateView) -> int | None:
    """None where overrides of the rotary embedding leave it open."""
    overrides = _overrides(view)
    if "factor" in overrides:
        return None
    return positive(overrides.get(_POSITIONS)) or (view.target.context if view.target else None)


def _built_in_context(view: CandidateView) -> int | None:
    """The positions of a drafter inside the target, where hf_overrides lengthen only the target."""
    drafter, overrides = view.drafter, _overrides(view)
    if "factor" in overrides and view.version in versions.DRAFT_GETS_ROPE_OVERRIDES:
        return None
    return drafter.context if drafter and {"factor", _POSITIONS} & set(overrides) else None


def _overrides(view: CandidateView) -> dict[str, Any]:
    """The values under hf_overrides by their last key, however they are nested or dotted."""
    found = {}
    pending = [item for item in view.serve.items() if item[0].startswith("hf_overrides")]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += value.items()
        else:
            found[str(key).rpartition(".")[2]] = value
    return found


def _tokens(
    view: CandidateView,
    request: Request | None,
    unlimited: int = USUAL_MAX_TOKENS,
    per_token: int = _FEWEST_CHARACTERS_PER_TOKEN,
) -> int:
    """Of the prompt and its answer. An answer with no limit counts as `unlimited` tokens."""
    characters, own = (request.characters, request.sampling) if request else (0, {})
    return characters // per_token + (own.get("max_tokens") or view.load.max_tokens or unlimited)


CHECKS = (legal_n, within_block, token_budget, graphs, context_length, draft_context)
