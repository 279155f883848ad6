"""Which datasets of a lock keep the reading of format 1."""

from pathlib import Path

from specctl.lock.model import Lock
from specctl.lock.prompts import default_name, describe
from specctl.recipe.model import Recipe


def keep_old_reading(lock: Lock, recipe: Recipe, earlier: Lock | None, folder: Path) -> None:
    """`messages_only` carries it into format 2, so that a change of `load` changes no prompt."""
    stored = recipe if recipe.pins else earlier
    for dataset in lock.dataset:
        if dataset.read_with or dataset.messages_only is False:
            dataset.messages_only = None
        elif has_old_reading(stored, default_name(describe(dataset, folder))):
            dataset.messages_only = True


def has_old_reading(stored: Recipe | None, name: str) -> bool:
    return stored is not None and (
        stored.version == 1 or any(one.messages_only for one in stored.dataset if one.name == name)
    )
