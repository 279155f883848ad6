"""`--set key.path=value`."""

from specctl.common.errors import InputError
from specctl.recipe.flags import flag_name
from specctl.recipe.model import CANDIDATE_KEYS
from specctl.recipe.spelling import key_name
from specctl.recipe.tree import Node, YamlError, parse, scalar

_EITHER_OR = {"image": "engine", "engine": "image"}
_FREE_FORM = ("env", "chat_template_kwargs")


def override(recipe: Node, assignment: str) -> None:
    """Apply one assignment to a normalized tree. An empty or null value removes the key."""
    path, equals, text = assignment.partition("=")
    keys = path.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {path}: this is not key=value", "Example: --set load.repeats=5")
    first = key_name(keys[0])
    owners = [recipe]
    candidates = recipe.value.get("candidates")
    if first in CANDIDATE_KEYS and candidates and isinstance(candidates.value, list):
        owners = candidates.value
    try:
        for owner in owners:
            _assign(owner, keys, _value(text), key_in="")
    except YamlError as failure:
        raise InputError(f"--set {path}: {failure.message}", failure.fix) from None
    if first in _EITHER_OR and scalar(text) is not None:
        recipe.value.pop(_EITHER_OR[first], None)


def _value(text: str) -> Node:
    if not text.startswith(("[", "{", '"', "'")):
        return Node(scalar(text), typed=text)
    return _without_lines(parse(text))


def _without_lines(node: Node) -> Node:
    node.line = None
    if isinstance(node.value, dict | list):
        for child in node.value.values() if isinstance(node.value, dict) else node.value:
            _without_lines(child)
    return node


def _assign(parent: Node, keys: list[str], value: Node, key_in: str) -> None:
    key, rest = keys[0], keys[1:]
    if isinstance(parent.value, list):
        if not key.isdecimal() and len(parent.value) == 1:
            return _assign(parent.value[0], keys, value, key_in)
        if not key.isdecimal() or int(key) >= len(parent.value):
            fix = f"Give a position from 0 to {len(parent.value) - 1}."
            raise YamlError(f"`{key_in}` is a list with no item `{key}`", fix, None)
        if rest:
            return _assign(parent.value[int(key)], rest, value, key_in)
        parent.value[int(key)] = value
        return None
    if not isinstance(parent.value, dict):
        raise YamlError(f"`{key_in}` holds a value, not keys", "Set it as a whole.", None)
    if key_in not in _FREE_FORM:
        key = flag_name(key) if key_in == "serve" else key_name(key)
    if rest:
        return _assign(parent.value.setdefault(key, Node({})), rest, value, key)
    if value.value is None:
        parent.value.pop(key, None)
    else:
        parent.value[key] = value
    return None
