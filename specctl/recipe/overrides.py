"""`--set key.path=value`."""

from specctl.common import limits
from specctl.common.errors import InputError
from specctl.methods.flags import flag_name
from specctl.recipe.model import CANDIDATE_KEYS
from specctl.recipe.spelling import key_name
from specctl.recipe.tree import Node, YamlError, parse, scalar

_EITHER_OR = {"image": "engine", "engine": "image"}
# Below these, the keys are not the recipe's own, and stay as they are typed.
_FREE_FORM = {"env", "chat_template_kwargs", "serve", "speculative", "pins", "servers"}


def override(recipe: Node, assignment: str) -> None:
    """Apply one assignment to a normalized tree. An empty or null value removes the key."""
    path, equals, text = assignment.partition("=")
    keys = path.strip().split(".")
    if not equals or not keys[0] or not keys[-1]:
        fix = "Write it as in `--set load.repeats=5`, or in Python as `set={'load.repeats': 5}`."
        raise InputError(f"--set {path}: The argument is not of the form key=value.", fix)
    if len(keys) > limits.RECIPE_DEPTH:
        message = f"--set: The key nests deeper than the limit of {limits.RECIPE_DEPTH} levels."
        raise InputError(message, "Use a key with fewer dots.")
    first = key_name(keys[0])
    owners = recipe.entries.get("candidates", recipe) if first in CANDIDATE_KEYS else recipe
    try:
        for owner in owners.items:
            _assign(owner, keys, _value(text))
    except YamlError as failure:
        raise InputError(f"--set {path}: {failure.message}", failure.fix) from None
    if first == "dataset" and (pins := recipe.entries.get("pins")):
        pins.entries.pop("prompts", None)  # Else a lock's stored prompts would be sent regardless.


def _value(text: str) -> Node:
    if not text.startswith(("[", "{", '"', "'")):
        return Node(scalar(text), typed=text)
    return parse(text).on_line(None)


def _assign(parent: Node, keys: list[str], value: Node, above: tuple[str, ...] = ()) -> None:
    key, rest = keys[0], keys[1:]
    place = ".".join(above)
    if isinstance(parent.value, list):
        names = [item.entries.get("name", Node(None)).value for item in parent.value]
        for length in range(2, len(keys) + 1):  # A name may hold dots, as a release's does.
            if ".".join(keys[:length]) in names:
                key, rest = ".".join(keys[:length]), keys[length:]
        positions = [str(position) for position in range(len(parent.value))]
        if key in positions or key in names:
            position = positions.index(key) if key in positions else names.index(key)
            if rest:
                _assign(parent.value[position], rest, value, above)
            else:
                parent.value[position] = value
        elif len(parent.value) == 1 and not key.isdecimal():
            _assign(parent.value[0], keys, value, above)
        else:
            fix = "Give an item's `name`, or its position, counted from 0."
            raise YamlError(f"`{place}` is a list with no item `{key}`.", fix, None)
        return
    if not isinstance(parent.value, dict):
        raise YamlError(
            f"`{place}` is a single value, so it has no keys to set.", "Set the whole value.", None
        )
    if above[-1:] in (("serve",), ("speculative",)):
        key = flag_name(key)
    elif not _FREE_FORM.intersection(above):
        key = key_name(key)
    if ".".join((key, *rest)) in parent.value:  # a dotted flag, or a file's name
        key, rest = ".".join((key, *rest)), []
    if rest:
        _assign(parent.value.setdefault(key, Node({})), rest, value, (*above, key))
    elif value.value is None:
        parent.value.pop(key, None)
    else:
        parent.value[key] = value
        if key in _EITHER_OR and above in ((), ("vary",)):
            parent.value.pop(_EITHER_OR[key], None)
        if (key, above) == ("source", ("dataset",)):
            parent.value.pop("public", None)  # That was said of another file.
