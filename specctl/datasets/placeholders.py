"""Signs that a sample does not hold what users wrote."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from specctl.common.files import hash_data
from specctl.experiment.request import Request

_PLACEHOLDER = re.compile(
    r"[\W_]*((\w+ ){0,2}(redacted|withheld|omitted|masked|placeholder)([ _-]by[ _-]\w+)?"
    r"|n/a|null|nan|undefined|todo|tbd|x{3,}|object object|lorem ipsum\b.*)[\W_]*"
    r"|[\[<][\w :-]*(redacted|removed|hidden|deleted|filtered|truncated)[\w :-]*[\]>]"
    r"|\$?\{\{? ?[\w.]+ ?\}\}?|<[\w ]+>|[*#█.…_-]{3,}",
    re.IGNORECASE,
)
_ID_OR_NUMBER = re.compile(
    r"\[?-?\d[\d.,\s]*\]?|(sha\d+:)?[0-9a-f-]{16,}|[a-z]+[_-](?=[\w-]*\d)[\w-]+",
    re.IGNORECASE | re.ASCII,
)
_LONGEST = 2000
# Real users send a bare number, or the same words, now and then.
_IDS_SHARE, _COPIES_SHARE, _FEWEST_COPIES = 0.1, 0.25, 3


def suspicions(prompts: Sequence[Request], template: str) -> Iterator[str]:
    before, _, after = template.partition("{text}")
    total = f"of the {len(prompts)} sampled prompts"
    placeholders = ids = 0
    for prompt in prompts:
        texts = [one["content"] or "" for one in prompt.messages if one["role"] == "user"] or [""]
        first, last = (
            text.removeprefix(before).removesuffix(after).strip()[:_LONGEST]
            for text in (texts[0], texts[-1])
        )
        placeholders += bool(_PLACEHOLDER.fullmatch(last))
        ids += bool(_ID_OR_NUMBER.fullmatch(first))
    if placeholders:
        yield f"{placeholders} {total} are placeholders"
    if ids > _IDS_SHARE * len(prompts):
        yield f"{ids} {total} are ids or numbers"
    copies = Counter(hash_data(prompt.body) for prompt in prompts).values()
    repeated = [number for number in copies if number >= _FEWEST_COPIES]
    if sum(repeated) > _COPIES_SHARE * len(prompts):
        kinds = f" to others ({len(repeated)} texts in all)" if len(repeated) > 1 else ""
        yield f"{sum(repeated)} {total} are identical{kinds}"
