"""pydantic's errors, retold as findings."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from specctl.common.errors import closest, suggest
from specctl.common.findings import Finding, KeyPath, error
from specctl.common.secrets import redact
from specctl.common.text import sentence
from specctl.common.values import PATTERN_MEANINGS
from specctl.experiment.slo import Slo
from specctl.methods.flags import MANAGED_FLAGS
from specctl.methods.options import known_options
from specctl.recipe.load import Cost, Load
from specctl.recipe.model import CANDIDATE_KEYS, Recipe

_EXAMPLES = {"model": "Qwen/Qwen3-8B", "dataset": "gsm8k", "source": "./prompts.jsonl"}
_EXPECTED = {
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "finite_number": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "string_too_short": "some text",
    "dict_type": "keys and values, each on an indented line",
    "model_type": "keys and values, each on an indented line",
    "list_type": "a list, each item after a dash",
    "too_short": "at least one value",
    "too_long": "at most {max_length} values, which is the limit",
    "string_too_long": "at most {max_length} characters, which is the limit",
    "greater_than": "more than {gt}",
    "greater_than_equal": "at least {ge}",
    "less_than": "less than {lt}",
    "less_than_equal": "at most {le}, which is the limit",
    "literal_error": "{expected}",
}
_MOST_SHOWN = 50


def explain(failure: ValidationError) -> list[Finding]:
    details = failure.errors()[:_MOST_SHOWN]
    # A misspelled key is also a missing one; saying so twice would confuse.
    meant = {
        (*problem["loc"][:-1], closest(str(problem["loc"][-1]), _keys_at(problem["loc"][:-1])))
        for problem in details
        if problem["type"] == "extra_forbidden"
    }
    return [
        _finding(problem)
        for problem in details
        if not (problem["type"] == "missing" and problem["loc"] in meant)
    ]


def _finding(problem: ErrorDetails) -> Finding:
    at: KeyPath = tuple(key for key in problem["loc"] if key != "[key]")
    context = problem.get("ctx", {})
    if problem["type"] == "extra_forbidden":
        return error(
            "unknown-key",
            f"There is no key `{_dotted(at)}` in a recipe.",
            _where_it_belongs(at),
            at,
        )
    if problem["type"] == "missing":
        fix = f"Add it, as in `{at[-1]}: {_EXAMPLES.get(str(at[-1]), '...')}`."
        return error("missing-key", f"The required key `{_dotted(at)}` is missing.", fix, at)
    if problem["type"] == "mistake":
        at = (*at, context["key"]) if context["key"] else at
        subject = f"`{_dotted(at)}`: " if at else ""
        return error("invalid-value", subject + sentence(context["text"]), context["fix"], at)
    expected = _EXPECTED.get(problem["type"]) or PATTERN_MEANINGS.get(context.get("pattern", ""))
    fix = f"Give {expected.format(**context)}." if expected else problem["msg"]
    given = redact(repr(problem["input"]))[:80]
    return error("invalid-value", f"`{_dotted(at)}` cannot be {given}.", fix, at)


def _where_it_belongs(at: KeyPath) -> str:
    key, siblings = str(at[-1]), _keys_at(at[:-1])
    options = known_options(None)
    if at[0] == "vary" and key in (*CANDIDATE_KEYS, "model"):
        return (
            "A variant can change only `image`, `engine`, `serve` and `env`. Use `candidates` to "
            "compare drafts."
        )
    if key in Recipe.model_fields:
        return "Move it to the top level."
    if key in MANAGED_FLAGS and "serve" in siblings:
        return MANAGED_FLAGS[key]
    for section, keys in (
        ("load", set(Load.model_fields)),
        ("slo", set(Slo.model_fields)),
        ("cost", set(Cost.model_fields)),
        ("serve", options.serve),
        ("speculative", options.speculative),
    ):
        if key in keys and section in siblings:
            return f"Move it under `{section}:`."
    return suggest(key, set(siblings) - {"pins"})


def _keys_at(at: KeyPath) -> list[str]:
    model: type[BaseModel] = Recipe
    for key in at:
        if isinstance(key, str) and key in model.model_fields:
            model = _model_in(model.model_fields[key].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _dotted(at: KeyPath) -> str:
    # The position in a list is left to the line number.
    return ".".join(key for key in at if isinstance(key, str))
