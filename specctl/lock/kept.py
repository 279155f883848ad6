"""Whether prompts that are stored beside a lock are the ones that its dataset's keys describe."""

from pathlib import Path
from typing import Any

from specctl.common.files import hash_data, read_cached, write_json
from specctl.common.unresolved import Unresolved
from specctl.experiment.request import Request, text_of
from specctl.lock.model import Lock
from specctl.lock.prompts import default_name
from specctl.recipe.model import Dataset
from specctl.recipe.pins import Pins

_PLAIN = "{text}"


def note_sampling(folder: Path, sha256: str, dataset: Dataset) -> None:
    """Keep the keys with which the prompts were drawn, since a lock can be edited."""
    keys = _keys(dataset)
    write_json(folder / "sampled" / f"{sha256[:16]}-{hash_data(keys)[:8]}.json", keys)


def as_sampled(
    dataset: Dataset, prompts: list[Request], pins: Pins, folder: Path, earlier: Lock | None
) -> Dataset | None:
    """The dataset as it was locked, or None if a key has changed and its file must be read again.

    `earlier` is the lock beside a recipe, which holds what the recipe leaves to defaults.
    """
    name = default_name(dataset)
    sha256 = pins.prompts[name].sha256
    for locked in (one for one in earlier.dataset if one.name == name) if earlier else ():
        gaps = [key for key in ("column", "sha256", "images") if getattr(dataset, key) is None]
        dataset = dataset.model_copy(update={key: getattr(locked, key) for key in gaps})
        if _keys(dataset) != _keys(locked):
            return None
    dataset = dataset.model_copy(update={"template": dataset.template or _PLAIN})
    noted = [read_cached(path) for path in folder.glob(f"sampled/{sha256[:16]}-*.json")]
    is_same = _keys(dataset) in noted if noted else _fits(str(dataset.template), prompts)
    return dataset if is_same else None


def edited(dataset: Dataset) -> Unresolved:
    message = (
        f"The keys of `{default_name(dataset)}` have changed since its stored prompts were "
        f"sampled, and there is no file {dataset.source} to sample them from again."
    )
    return Unresolved("dataset-changed", message, "Undo the change, or name the file in `source`.")


def _keys(dataset: Dataset) -> dict[str, Any]:
    """All but where its file lies, what it is called, and who may see it."""
    labels = {"source", "name", "public"}
    keys = dataset.model_dump(exclude=labels, exclude_defaults=True)
    keys = {key: value for key, value in keys.items() if value is not False}
    return keys | {"file": Path(dataset.source).name, "template": dataset.template or _PLAIN}


def _fits(template: str, prompts: list[Request]) -> bool:
    """Where there is no note of the keys, a template still shows in the prompts."""
    parts = template.split(_PLAIN)
    return all(
        any(all(part in text_of(one) for part in parts) for one in prompt.messages)
        for prompt in prompts
        if prompt.messages[-1]["role"] == "user"
    )
