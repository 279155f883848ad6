"""Recipes and locks, as `recipe.spelling` has normalized them."""

from specctl.common.findings import Finding, note
from specctl.formats import Data, Migrations

# People seldom write `version`, so a recipe's steps must leave a current recipe as it is.
RECIPE = Migrations()
LOCK = Migrations()

# What formats 1 and 2 measured where a recipe said nothing.
_OLD_LOAD_DEFAULTS = {
    "concurrency": [1],
    "temperature": [0.0],
    "top_p": 1.0,
    "max_tokens": 1024,
    "survey": False,
    "scan": False,
}


def migrate_recipe(data: Data, where: object) -> list[Finding]:
    """A lock is a recipe too, so it takes the steps of both."""
    version = data.get("version", 2)
    notes = RECIPE.apply(data, where)
    if "pins" in data:
        data["version"] = version
        notes += LOCK.apply(data, where)
    return notes


@RECIPE.step(to=3)
def _drop_messages_only(recipe: Data) -> Finding | None:
    removed = [dataset.pop("messages_only", None) for dataset in recipe["dataset"]]
    if not any(removed):
        return None
    message = (
        "`messages_only` is no longer a key, so rows that are read from the file are sent whole, "
        "with their tools, response format and system prompt."
    )
    return note("migrated", message, "Remove the key. To send less, remove fields from the rows.")


@LOCK.step(to=2)
def _time_whole_passes(lock: Data) -> None:
    """Format 1 knew no other way to measure."""
    if lock.setdefault("load", {}).setdefault("drain", True):
        lock["pins"]["kept_load"] = {"drain": True}


@LOCK.step(to=3)
def _keep_load_defaults(lock: Data) -> None:
    """The recipe beside the lock goes on measuring the load that was locked."""
    load = lock.setdefault("load", {})
    for key, default in _OLD_LOAD_DEFAULTS.items():
        if key == "concurrency" and load.get("rate") and key not in load:
            continue
        if load.setdefault(key, default) == default:
            lock["pins"].setdefault("kept_load", {})[key] = default


@LOCK.step(to=3)
def _ignore_rows_sampling(lock: Data) -> None:
    for dataset in lock["dataset"]:
        dataset.setdefault("replay", False)


@LOCK.step(to=3)
def _mark_prompts(lock: Data) -> None:
    """Rows are read differently now, so the same file may no longer give the pinned hash."""
    for pin in lock["pins"]["prompts"].values():
        pin["by_earlier_reader"] = True


@LOCK.step(to=3)
def _classify_unpinned(lock: Data) -> None:
    """Earlier formats said only in words what was not pinned."""
    kinds = {}
    for what in lock["pins"].get("unpinned", ()):
        if what.startswith("the prompts of "):
            kinds[what] = "prompts"
        elif what.startswith("the image "):
            kinds[what] = "local_image" if "by its id" in what else "image"
    if kinds:
        lock["pins"]["unpinned_kinds"] = kinds


@LOCK.step(to=3)
def _isolate_conversations(lock: Data) -> Finding | None:
    if not any(dataset.get("group_by") for dataset in lock["dataset"]):
        return None
    lock["pins"]["isolates_conversations"] = True
    message = (
        "This lock is from a release in which conversations share nothing in the prefix cache."
    )
    return note("migrated", message, "To let them share it, run `specctl lock RECIPE --update`.")


@LOCK.step(to=3)
def _note_the_new_search(lock: Data) -> Finding | None:
    if "max" not in lock["load"]["rate"]:
        return None
    message = "`rate: max` is now found by another search, so its earlier results are not reused."
    return note("migrated", message)
