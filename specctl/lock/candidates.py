"""Fill in each candidate's method, N and name."""

from specctl.common import limits
from specctl.common.findings import Finding, KeyPath, error, note
from specctl.lock.resolved import ResolvedVariant, server_of
from specctl.methods.catalog import BASELINE, METHODS
from specctl.methods.drafts import built_in_method
from specctl.recipe.model import Candidate


def complete_candidates(
    resolved: ResolvedVariant, searching: bool, findings: list[Finding]
) -> None:
    candidates = resolved.lock.candidates
    taken = {candidate.name for candidate in candidates}
    for index, candidate in enumerate(candidates):
        if candidate.method is None:
            candidate.method = _infer_method(resolved, candidate, ("candidates", index), findings)
        if candidate.n is None and candidate.method not in (None, BASELINE):
            method = METHODS[str(candidate.method)]
            values = method.search if searching else method.sweep
            draft = resolved.draft_of(candidate)
            legal = draft and draft.legal_n
            if legal and len(legal) == 1 and legal[0] <= limits.MAX_N:
                values = legal
            candidate.n = _usable(resolved, candidate, list(values))
        if candidate.name is None:
            stem = candidate.method or "unknown"
            numbered = (f"{stem}-{number}" for number in range(2, len(candidates) + 2))
            candidate.name = next(name for name in (stem, *numbered) if name not in taken)
            taken.add(candidate.name)


def _usable(resolved: ResolvedVariant, candidate: Candidate, values: list[int]) -> list[int]:
    """The default values of N that suit this draft: within its block, and legal."""
    server = server_of(resolved, candidate)
    block, rule = server.block_tokens, server.n_rule
    if block and max(values) > block:
        values = [*(n for n in values if n < block), block]
    if min(values) < rule.least <= limits.MAX_N:
        values = [rule.least, *(n for n in values if n > rule.least)]
    next_multiple = min(-(-values[0] // rule.unit) * rule.unit, limits.MAX_N)
    return [n for n in values if rule.divides(n)] or [next_multiple]


def _infer_method(
    resolved: ResolvedVariant, candidate: Candidate, at: KeyPath, findings: list[Finding]
) -> str | None:
    draft = resolved.draft_of(candidate)
    if draft and draft.method in METHODS:
        return draft.method
    if not candidate.draft and resolved.target and (method := built_in_method(resolved.target)):
        return method
    fix = f"Add `method:` with one of {', '.join(METHODS)}."
    if draft:
        fix = "Use another draft. `specctl drafts MODEL` lists the known ones."
        message = f"The draft is for `{draft.method}`, which specctl does not run."
        findings.append(error("method-unknown", message, fix, (*at, "draft")))
    elif candidate.draft or resolved.target is None:
        message = "The method could not be detected, because the checkpoint's config was not read."
        findings.append(note("unchecked", message, fix, at))
    else:
        message = "The recipe has no `method` or `draft`, and the model has no built-in drafter."
        findings.append(error("method-unknown", message, fix, at))
    return None
