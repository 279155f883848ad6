"""For read_vllm.py: what each flag and key takes, worked out as vLLM's `_compute_kwargs` does.

A description has some of these, and is empty where anything may do:

    type      switch (which has no --no- form), bool, int, size (as in 8k), float, str, list, json
    choices   the only values; with `loose`, case and dashes do not matter
    optional  takes None
    ge, gt, le, lt
    of        the type of a list's items
    keys      the only keys of a JSON value; `inner` describes some of them
"""

import ast
from functools import cache

from specctl.methods.vllm_source import (
    FLAG_SOURCES,
    added_arguments,
    as_key,
    class_fields,
    fields_of,
)

# Every server builds these. The bounds of others, such as LoRA's, hold only where they are used.
ALWAYS_BUILT = ("Model", "Cache", "Scheduler", "Parallel", "Load", "Speculative", "UVAOffload")


@cache
def parse(file):
    return ast.parse(file.read_text())


class Types:
    def __init__(self, package):
        self.flag_modules = [parse(f) for pattern in FLAG_SOURCES for f in package.glob(pattern)]
        self.classes, self.aliases = {}, {}
        for module in [*map(parse, sorted(package.glob("config/*.py"))), *self.flag_modules]:
            for node in module.body:
                match node:
                    case ast.ClassDef():
                        self.classes[node.name] = node
                    case (
                        ast.Assign(targets=[ast.Name(id=name)])
                        | ast.AnnAssign(target=ast.Name(id=name))
                    ):
                        # A name that two files define could be either.
                        self.aliases[name] = None if name in self.aliases else node.value

    def flags(self):
        serve, short = {}, {}
        for module in self.flag_modules:
            assigned, changed = _assignments(module)
            for name, field in class_fields(module, "FrontendArgs").items():
                is_changed = any(key.endswith(f"[{name!r}]") for key in changed)
                serve[name] = {} if is_changed else self._of_field(field)
            for spellings, call in added_arguments(module):
                names = [as_key(word) for word in spellings if word.startswith("--")]
                serve |= dict.fromkeys(names, self._of_call(call, assigned, changed))
                short |= {word[1:]: names[0] for word in spellings if not word.startswith("--")}
        sizes = {
            word.value
            for module in self.flag_modules
            for node in module.body
            if isinstance(node, ast.FunctionDef) and node.name == "_compute_kwargs"
            for word in ast.walk(node)
            if isinstance(word, ast.Constant)
        }
        for name in sizes & set(serve):
            if serve[name].get("type") == "int":
                serve[name] = {**serve[name], "type": "size"}
        return serve, short

    def json_keys(self, owner):
        fields = fields_of(self.classes[owner])
        return {name: self._of_field(field, owner) for name, field in fields.items()}

    def _of_call(self, call, assigned, changed):
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        action, type_ = (ast.unparse(given[k]) if k in given else "" for k in ("action", "type"))
        if action:
            kinds = {"'store_true'": "switch", "argparse.BooleanOptionalAction": "bool"}
            return {"type": kinds[action]} if action in kinds else {}
        if None not in given:
            is_plain = type_ in ("int", "float", "str") and "nargs" not in given
            return {"type": type_} if is_plain else {}
        keywords = given[None]
        match keywords:  # The usual ones, with another default.
            case ast.Dict(keys=[None, ast.Constant(value="default")], values=[usual, _]):
                keywords = usual
        written = ast.unparse(keywords)
        match assigned.get(written, keywords):
            case ast.Subscript(value=ast.Name(id=group), slice=ast.Constant(value=name)):
                match assigned.get(group):
                    case ast.Call(args=[ast.Name(id=owner)]) if owner in self.classes:
                        field = fields_of(self.classes[owner]).get(name)
                        takes = self._of_field(field, owner) if field else {}
                        if written not in changed:
                            return takes
                        if "choices" in takes and ".lower()" in changed[written].get("type", ""):
                            return {**takes, "loose": True}
        return {}

    def _of_field(self, field, owner=""):
        if "SkipValidation" in ast.unparse(field.annotation):
            if owner == "SpeculativeConfig":  # No parser stands before it.
                return {}
            owner = ""
        parts = list(self._parts(field.annotation))
        names = {part for part in parts if isinstance(part, str)}
        choices = [choice for part in parts if isinstance(part, list) for choice in part]
        takes = {"optional": True} if "None" in names else {}
        names.discard("None")
        # Flags take only the choices of a Literal, unless a `str` stands beside it.
        if choices and names <= {"torch.dtype"}:
            return {**takes, "choices": sorted(set(choices), key=str)}
        if choices or len(names) != 1:
            return {}
        (name,) = names
        if name in ("int", "float") and owner.removesuffix("Config") in ALWAYS_BUILT:
            takes |= _bounds(field.value)
        if name in ("bool", "int", "float", "str"):
            return {**takes, "type": name}
        if name in ("list", "set", "tuple"):
            of_whole = ast.unparse(field.annotation).startswith("list[int]")
            return {**takes, "type": "list", **({"of": "int"} if of_whole else {})}
        if name in self.classes and self._forbids_other_keys(self.classes[name]):
            keys = [f.target.id for f in self.classes[name].body if isinstance(f, ast.AnnAssign)]
            inner = self._inner_choices(self.classes[name])
            return {**takes, "type": "json", "keys": " ".join(sorted(keys)), "inner": inner}
        return {}

    def _inner_choices(self, node):
        """Of the fields that no validator rewrites first."""
        methods = [method for method in node.body if isinstance(method, ast.FunctionDef)]
        decorators = " ".join(ast.unparse(d) for method in methods for d in method.decorator_list)
        return {
            name: {"choices": takes["choices"]}
            for name, field in fields_of(node).items()
            if repr(name) not in decorators
            and "SkipValidation" not in ast.unparse(field.annotation)
            and "choices" in (takes := self._of_field(field))
        }

    def _forbids_other_keys(self, node):
        text = ast.unparse(node)
        is_config = [ast.unparse(decorator) for decorator in node.decorator_list] == ["config"]
        rewrites_keys = "model_validator(mode='before')" in text or "alias" in text
        return is_config and not node.bases and not rewrites_keys

    def _parts(self, hint):
        """The members of a union: a list for a Literal, else a type's name."""
        match hint:
            case ast.BinOp(left=left, right=right):
                yield from (*self._parts(left), *self._parts(right))
            case ast.Subscript(value=ast.Name(id="Literal"), slice=inner):
                for item in inner.elts if isinstance(inner, ast.Tuple) else [inner]:
                    is_value = isinstance(item, ast.Constant) and item.value is not None
                    yield from [[item.value]] if is_value else self._parts(item)
            case ast.Subscript(value=ast.Name(id="SkipValidation"), slice=inner):
                yield from self._parts(inner)
            case ast.Subscript(value=outer):
                yield ast.unparse(outer)
            case ast.Name(id=name) if self.aliases.get(name):
                yield from self._parts(self.aliases[name])
            case _:
                yield ast.unparse(hint)


def _assignments(module):
    """What plain names are given, and which of argparse's keywords are replaced afterwards."""
    assigned, changed = {}, {}
    for node in ast.walk(module):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                assigned[name] = node.value
            case (
                ast.Assign(targets=[ast.Subscript(value=owner, slice=ast.Constant(value=key))])
                | ast.Delete(targets=[ast.Subscript(value=owner, slice=ast.Constant(value=key))])
            ) if key not in ("default", "help", "metavar"):
                changed.setdefault(ast.unparse(owner), {})[key] = ast.unparse(node)
    return assigned, changed


def _bounds(default):
    bounds = {}
    for keyword in default.keywords if isinstance(default, ast.Call) else ():
        is_number = ast.unparse(keyword.value).lstrip("-").replace(".", "").isdigit()
        if keyword.arg in ("ge", "gt", "le", "lt") and is_number:
            bounds[keyword.arg] = ast.literal_eval(keyword.value)
    return bounds
