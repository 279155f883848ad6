"""What a dataset's file holds and its sample does not, as findings."""

from collections import Counter
from collections.abc import Iterator

from specctl.common import limits
from specctl.common.findings import Finding, KeyPath, note, warning
from specctl.common.progress import count
from specctl.datasets.placeholders import suspicions
from specctl.datasets.sample import ROOM
from specctl.datasets.tally import Sample
from specctl.recipe.model import Dataset

_WITHOUT = {
    "group_by": "each is a separate conversation",
    "reference": "their answers are not graded",
    "by": "they are in no category",
}


def remarks(dataset: Dataset, sample: Sample, at: KeyPath) -> Iterator[Finding]:
    source = dataset.source
    if sample.skipped:
        message = f"In {source}, specctl left out {sample.skips}."
        fix = "The other rows are used. Fix the rows that were left out, or remove them."
        yield warning("rows-skipped", message, fix, at)
    if sample.is_cut:
        message = (
            f"The sample of {source} ends at {count(len(sample.prompts), 'request')}, because "
            f"they fill its memory limit of {limits.size(ROOM)}."
        )
        yield note("too-few-rows", message, "Set load.prompts to that number or less.", at)
    if unsent := +sample.unsent:
        message = f"Some content of {source} is not sent: {_counted(unsent)}."
        fix = "Put what the model must see into the messages, and remove the rest."
        yield warning("fields-unsent", message, fix, at)
    if sample.unknown:
        message = (
            f"These columns of {source} are treated as metadata and are not sent: "
            f"{_counted(sample.unknown)}."
        )
        fix = "If one of them affects the answer, move it into the request."
        yield note("fields-unsent", message, fix, at)
    if dataset.replay and not sample.has_sampling:
        message = f"No row of {source} has sampling values to replay, so those of `load` are used."
        yield warning("no-effect", message, "Remove `replay`.", at)
    for key, rows in (+sample.missing).items():
        outcome = _WITHOUT[key]
        message = (
            f"In {source}, `{getattr(dataset, key)}` is missing in {count(rows, 'row')}, so "
            f"{outcome}."
        )
        yield warning("values-missing", message, "Fill it in, or remove those rows.", at)
    if sample.unordered:
        message = (
            f"In {count(sample.unordered, 'conversation')} of {source}, only some rows have a "
            "time, so their turns are sent in the order of the file."
        )
        yield warning("values-missing", message, "Give every row a time or a `turn`.", at)
    if found := list(suspicions(sample.prompts, dataset.template or "{text}")):
        fix = "Acceptance depends on the text. Give the real prompts, or check `column`."
        yield warning("placeholder-prompts", f"In {source}, {'; '.join(found)}.", fix, at)


def _counted(names: Counter[str]) -> str:
    return ", ".join(f"{name} ({count(rows, 'row')})" for name, rows in names.most_common())
