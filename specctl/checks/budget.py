"""Is each N legal and useful, and do the draft's tokens and the requests fit?"""

from collections.abc import Iterator

from specctl.checks.subject import Subject
from specctl.common.findings import Finding, error, finding, warning
from specctl.methods import versions
from specctl.methods.budget import default_budget, slots_per_sequence
from specctl.recipe.flags import whole_number

Findings = Iterator[Finding]

# Text averages about four characters a token. These bound it from either side.
_FEWEST_CHARACTERS_PER_TOKEN = 3
_MOST_CHARACTERS_PER_TOKEN = 8


def legal_n(subject: Subject) -> Findings:
    rule, at = subject.resolved.n_rule_of(subject.candidate), subject.at("n")
    unit = rule.unit
    what = f"the {unit} MTP layers" if subject.method.name == "mtp" else f"the block of {unit}"
    for n in (n for n in subject.ns if not rule.divides(n)):
        below, above = n // unit * unit, -(-n // unit) * unit
        nearest, other = (below, above) if n - below < above - n else (above, below)
        message = f"N={n} is above {what}, and no multiple of {unit}"
        yield error("n-not-multiple", message, f"Use N={nearest} (or {other}).", at)
    if (least := min(subject.ns, default=rule.least)) < rule.least:
        message = f"vLLM {subject.version} refuses N={least} for a block of {rule.least}"
        yield error("n-below-block", message, f"Use N={rule.least} or more.", at)


def within_block(subject: Subject) -> Findings:
    block = subject.draft.block_tokens if subject.draft else None
    if block and (beyond := [str(n) for n in subject.ns if n > block]):
        message = f"N={', '.join(beyond)} is beyond the {block} tokens of the draft's block"
        fix = f"It runs, but the draft was not trained for the tail. Keep N at {block} or below."
        yield warning("n-beyond-block", message, fix, subject.at("n"))


def token_budget(subject: Subject) -> Findings:
    serve, n = subject.serve, max(subject.ns, default=1)
    default = default_budget(subject.resolved.engine.platform, subject.card)
    tokens = whole_number(serve, "max_num_batched_tokens")
    sequences = whole_number(serve, "max_num_seqs")
    concurrency = max(subject.resolved.lock.load.concurrency)
    if sequences and sequences < concurrency:
        message = f"max_num_seqs is {sequences}, so requests queue at concurrency {concurrency}"
        fix = f"Set max_num_seqs to {concurrency} or more."
        yield warning("concurrency-capped", message, fix, subject.at("serve", "max_num_seqs"))
    at = subject.at("serve", "max_num_batched_tokens")
    if tokens and sequences and tokens < sequences:
        message = f"max_num_batched_tokens is {tokens}, below max_num_seqs, {sequences}"
        yield error("token-budget", message, f"Set it to {sequences} or more.", at)
    slots = slots_per_sequence(subject.candidate.method, n, subject.candidate.speculative)
    per_sequence = subject.version is None or subject.version in versions.BUDGET_PER_SEQUENCE
    sequences = sequences or default.sequences
    reserved = slots * sequences if per_sequence else slots + (subject.method.name == "dflash")
    if tokens and slots and tokens <= reserved:
        yield finding(
            "error" if subject.version_is_known else "warning",
            "token-budget",
            f"max_num_batched_tokens is {tokens}, and N={n} sets aside {reserved}"
            + (f" ({slots} for each of {sequences} sequences)" if per_sequence else ""),
            f"Set max_num_batched_tokens to {reserved + max(tokens, 2048)}, or lower max_num_seqs.",
            at,
        )


def context_length(subject: Subject) -> Findings:
    own = subject.target.context if subject.target else None
    limit = whole_number(subject.serve, "max_model_len") or own
    answer = subject.resolved.lock.load.max_tokens
    if not limit:
        return
    fix = "Lower load.max_tokens, or raise max_model_len under `serve`."
    if answer >= limit:
        message = f"load.max_tokens is {answer}, leaving no room for a prompt in {limit} tokens"
        yield error("prompt-too-long", message, fix, ("load", "max_tokens"))
        return
    for index, (name, characters) in enumerate(_longest_prompts(subject).items()):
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


def draft_context(subject: Subject) -> Findings:
    limit = subject.draft.checkpoint.context if subject.draft else None
    own = subject.target.context if subject.target else None
    served = whole_number(subject.serve, "max_model_len") or own
    characters = max(_longest_prompts(subject).values(), default=0)
    answer = subject.resolved.lock.load.max_tokens
    request = characters // _FEWEST_CHARACTERS_PER_TOKEN + answer
    if not limit or min(request, served or request) <= limit:
        return
    asserts = subject.method.name == "eagle3" and subject.version in versions.DRAFT_POSITIONS_ASSERT
    surely = characters // _MOST_CHARACTERS_PER_TOKEN + answer > limit
    outcome = f"vLLM {subject.version} crashes there" if asserts else "acceptance drops there"
    yield finding(
        "error" if asserts and surely else "warning",
        "draft-context",
        f"the draft has {limit} positions, and requests reach about {request} tokens: {outcome}",
        f"Keep prompt and load.max_tokens within {limit}"
        + (", or use 0.27.1." if asserts else "."),
        subject.at("draft"),
    )


def _longest_prompts(subject: Subject) -> dict[str, int]:
    return {
        name: max(sum(len(message["content"] or "") for message in prompt) for prompt in prompts)
        for name, prompts in subject.resolved.prompts.items()
    }


CHECKS = (legal_n, within_block, token_budget, context_length, draft_context)
