"""The names in vLLM's source text. Parsing it is far quicker than importing it."""

import ast
from collections.abc import Iterable, Iterator

# Relative to the `vllm` package.
FLAG_SOURCES = ("engine/arg_utils.py", "entrypoints/cli_args.py", "entrypoints/*/cli_args.py")
SPECULATIVE_SOURCE = "config/speculative.py"


def flag_names(modules: Iterable[ast.Module]) -> frozenset[str]:
    names: set[str] = set()
    for module in modules:
        for spellings, _ in added_arguments(module):
            names.update(as_key(flag) for flag in spellings if flag.startswith("--"))
        names.update(class_fields(module, "FrontendArgs"))
    return frozenset(names)


def added_arguments(module: ast.Module) -> Iterator[tuple[list[str], ast.Call]]:
    """Each `add_argument` call that spells its flags out."""
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Attribute(attr="add_argument")):
                words = [str(word.value) for word in node.args if isinstance(word, ast.Constant)]
                if any(word.startswith("--") for word in words):
                    yield words, node


def class_fields(module: ast.Module, ending: str) -> dict[str, ast.AnnAssign]:
    """The fields of the classes whose names end so."""
    classes = (n for n in module.body if isinstance(n, ast.ClassDef) and n.name.endswith(ending))
    return {name: field for found in classes for name, field in fields_of(found).items()}


def fields_of(dataclass: ast.ClassDef) -> dict[str, ast.AnnAssign]:
    return {
        field.target.id: field
        for field in dataclass.body
        if isinstance(field, ast.AnnAssign)
        and isinstance(field.target, ast.Name)
        and not field.target.id.startswith("_")
        and "ClassVar" not in ast.unparse(field.annotation)
    }


def as_key(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
