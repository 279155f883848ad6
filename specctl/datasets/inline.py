"""Prompts that a Python program gives as a list.

They go to a file in SPECCTL_HOME, so that the recipe, which is shared, holds none of their text.
"""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.common.files import hash_data, replacing
from specctl.datasets.builtin import builtin_named
from specctl.recipe.model import Dataset

# One word, a URL, or a file name with an extension. A misspelt name must not become a prompt.
_LIKE_A_SOURCE = re.compile(r"[\w./~@+-]+|\w+://\S+|[^\n?]+\.(jsonl?|csv|tsv|txt|parquet|gz)")


def with_prompts_in_files(dataset: Any) -> Any:
    """The value of `dataset` or of its `source`, with a file's path for each list of prompts."""
    if isinstance(dataset, dict) and isinstance(dataset.get("source"), list):
        return dataset | {"source": store_as_file(dataset["source"])}
    if not isinstance(dataset, list):
        return dataset
    if all(map(_may_be_a_dataset, dataset)):
        return [with_prompts_in_files(item) for item in dataset]
    if named := next(filter(_is_a_dataset, dataset), None):
        raise InputError(
            f"`dataset` has both prompts and the dataset `{named}`.",
            'Give the prompts as one item: {"source": [PROMPT, ...]}.',
        )
    return store_as_file(dataset)


def store_as_file(prompts: Sequence[Any]) -> str:
    """Each is a text, a list of messages, or a row as a JSON Lines file would have it."""
    rows = [
        one if isinstance(one, dict) else {"messages" if isinstance(one, list) else "prompt": one}
        for one in prompts
    ]
    path = paths.home() / "datasets" / hash_data(rows)[:16] / "prompts.jsonl"
    if not path.is_file():
        with replacing(path) as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in rows)
    return str(path)


def _may_be_a_dataset(item: Any) -> bool:
    if isinstance(item, dict):  # A row may have a column `source`, but has a prompt beside it.
        return "source" in item and item.keys() <= Dataset.model_fields.keys()
    return isinstance(item, str) and bool(_is_a_dataset(item) or _LIKE_A_SOURCE.fullmatch(item))


def _is_a_dataset(item: Any) -> bool:
    # Unlike Path.is_file, this does not raise for a text that is too long to be a path.
    return isinstance(item, str) and bool(builtin_named(item) or os.path.isfile(item))  # noqa: PTH113
