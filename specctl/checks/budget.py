"""Is each N legal and useful, and do the draft's tokens and the requests fit?"""

from collections.abc import Iterator

from specctl.checks.view import CandidateView
from specctl.common.findings import Finding, error, finding, warning
from specctl.methods import versions
from specctl.methods.budget import default_budget, slots_per_sequence
from specctl.methods.flags import whole_number

Findings = Iterator[Finding]

# Text averages about four characters a token. These bound it from either side.
_FEWEST_CHARACTERS_PER_TOKEN = 3
_MOST_CHARACTERS_PER_TOKEN = 8


def legal_n(view: CandidateView) -> Findings:
    rule, at = view.resolved.n_rule_of(view.candidate), view.at("n")
    unit = rule.unit
    what = f"the {unit} MTP layers" if view.method.name == "mtp" else f"the block of {unit}"
    for n in (n for n in view.ns if not rule.divides(n)):
        below, above = n // unit * unit, -(-n // unit) * unit
        nearest, other = (below, above) if n - below < above - n else (above, below)
        message = f"N={n} is above {what}, and no multiple of {unit}"
        yield error("n-not-multiple", message, f"Use N={nearest} (or {other}).", at)
    if (least := min(view.ns, default=rule.least)) < rule.least:
        message = f"vLLM {view.version} refuses N={least} for a block of {rule.least}"
        yield error("n-below-block", message, f"Use N={rule.least} or more.", at)


def within_block(view: CandidateView) -> Findings:
    block = view.draft.block_tokens if view.draft else None
    if block and (beyond := [str(n) for n in view.ns if n > block]):
        message = f"N={', '.join(beyond)} is beyond the {block} tokens of the draft's block"
        fix = f"It runs, but the draft was not trained for the tail. Keep N at {block} or below."
        yield warning("n-beyond-block", message, fix, view.at("n"))


def token_budget(view: CandidateView) -> Findings:
    serve, n = view.serve, max(view.ns, default=1)
    default = default_budget(view.resolved.engine.platform, view.card)
    tokens = whole_number(serve, "max_num_batched_tokens")
    sequences = whole_number(serve, "max_num_seqs")
    concurrency = max(view.resolved.lock.load.concurrency)
    if sequences and sequences < concurrency:
        message = f"max_num_seqs is {sequences}, so requests queue at concurrency {concurrency}"
        fix = f"Set max_num_seqs to {concurrency} or more."
        yield warning("concurrency-capped", message, fix, view.at("serve", "max_num_seqs"))
    at = view.at("serve", "max_num_batched_tokens")
    if tokens and sequences and tokens < sequences:
        message = f"max_num_batched_tokens is {tokens}, below max_num_seqs, {sequences}"
        yield error("token-budget", message, f"Set it to {sequences} or more.", at)
    slots = slots_per_sequence(view.candidate.method, n, view.candidate.speculative)
    per_sequence = view.version is None or view.version in versions.BUDGET_PER_SEQUENCE
    sequences = sequences or default.sequences
    reserved = slots * sequences if per_sequence else slots + (view.method.name == "dflash")
    if tokens and slots and tokens <= reserved:
        yield finding(
            "error" if view.version_is_known else "warning",
            "token-budget",
            f"max_num_batched_tokens is {tokens}, and N={n} sets aside {reserved}"
            + (f" ({slots} for each of {sequences} sequences)" if per_sequence else ""),
            f"Set max_num_batched_tokens to {reserved + max(tokens, 2048)}, or lower max_num_seqs.",
            at,
        )


def context_length(view: CandidateView) -> Findings:
    own = view.target.context if view.target else None
    limit = whole_number(view.serve, "max_model_len") or own
    answer = view.resolved.lock.load.max_tokens
    if not limit:
        return
    fix = "Lower load.max_tokens, or raise max_model_len under `serve`."
    if answer >= limit:
        message = f"load.max_tokens is {answer}, leaving no room for a prompt in {limit} tokens"
        yield error("prompt-too-long", message, fix, ("load", "max_tokens"))
        return
    for index, (name, characters) in enumerate(_longest_prompts(view).items()):
        if characters // _FEWEST_CHARACTERS_PER_TOKEN + answer > limit:
            surely = characters // _MOST_CHARACTERS_PER_TOKEN + answer > limit
            yield finding(
                "error" if surely else "warning",
                "prompt-too-long",
                f"a prompt of `{name}` has {characters} characters, and with {answer} tokens of "
                f"answer {'does' if surely else 'may'} not fit in {limit} tokens",
                f"{fix} The first server counts its tokens before anything is measured.",
                ("dataset", index),
            )


def draft_context(view: CandidateView) -> Findings:
    limit = view.draft.checkpoint.context if view.draft else None
    own = view.target.context if view.target else None
    served = whole_number(view.serve, "max_model_len") or own
    characters = max(_longest_prompts(view).values(), default=0)
    answer = view.resolved.lock.load.max_tokens
    request = characters // _FEWEST_CHARACTERS_PER_TOKEN + answer
    if not limit or min(request, served or request) <= limit:
        return
    asserts = view.method.name == "eagle3" and view.version in versions.DRAFT_POSITIONS_ASSERT
    surely = characters // _MOST_CHARACTERS_PER_TOKEN + answer > limit
    outcome = f"vLLM {view.version} crashes there" if asserts else "acceptance drops there"
    yield finding(
        "error" if asserts and surely else "warning",
        "draft-context",
        f"the draft has {limit} positions, and requests reach about {request} tokens: {outcome}",
        f"Keep prompt and load.max_tokens within {limit}"
        + (", or use 0.27.1." if asserts else "."),
        view.at("draft"),
    )


def _longest_prompts(view: CandidateView) -> dict[str, int]:
    return {
        name: max(prompt.characters for prompt in prompts)
        for name, prompts in view.resolved.prompts.items()
    }


CHECKS = (legal_n, within_block, token_budget, context_length, draft_context)
