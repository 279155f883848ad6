"""A recipe together with the file that it came from."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from specctl.common import limits, paths, secrets
from specctl.common.encoding import read_text
from specctl.common.errors import FindingsError, InputError
from specctl.common.findings import Finding, KeyPath, error
from specctl.experiment.slo import Slo
from specctl.formats import LaterFormat
from specctl.formats.recipes import migrate_recipe
from specctl.recipe import tree
from specctl.recipe.load import Load
from specctl.recipe.mistakes import explain
from specctl.recipe.model import Recipe
from specctl.recipe.overrides import override
from specctl.recipe.secrets import take_secrets
from specctl.recipe.spelling import normalize

LOCK_SUFFIX = ".lock.yaml"
_REWRITTEN = "# Rewritten by specctl, with its secrets taken out.\n"


class InvalidRecipe(FindingsError):
    """The file is YAML, but not a recipe."""


@dataclass(frozen=True)
class Document:
    """A recipe's text, and where each key stands in it."""

    path: Path
    text: str
    root: tree.Node
    is_rewritten: bool = False  # so the lines of `text` are not the file's

    def locate(self, found: Finding) -> Finding:
        line = found.line or self._line(found.at)
        lines = [] if self.is_rewritten else self.text.split("\n")
        excerpt = lines[line - 1].strip()[:120] if line and line <= len(lines) else None
        return found.model_copy(update={"file": str(self.path), "line": line, "excerpt": excerpt})

    def _line(self, at: KeyPath) -> int | None:
        # What a candidate has may be written at the top level.
        paths = [at, at[2:]] if at[:1] == ("candidates",) and len(at) > 2 else [at]
        trails = [(self.root.along(path), path) for path in paths]
        trail, _ = min(trails, key=lambda pair: (not pair[0], len(pair[1]) - len(pair[0])))
        if not trail and at[:1] == ("candidates",):
            keys = [self.root.along((key,)) for key in ("method", "draft", "model")]
            trail = next(filter(None, keys), [])
        return trail[-1].line if trail else None


@dataclass(frozen=True)
class Source:
    recipe: Recipe
    document: Document
    findings: list[Finding] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)  # held in memory, never written
    origin: str | None = None  # who it came from, if not from the user
    written_load: dict[str, Any] | None = None  # the file's `load` and `slo`, if --set changed them

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    @property
    def lock_path(self) -> Path:
        path = self.document.path
        return path if path.name.endswith(LOCK_SUFFIX) else path.with_name(path.stem + LOCK_SUFFIX)

    def with_written_load(self) -> "Source":
        recipe = self.recipe.model_copy(update=self.written_load)
        return replace(self, recipe=recipe, written_load=None)

    def locate(self, findings: Sequence[Finding]) -> list[Finding]:
        return [self.document.locate(found) for found in findings]


def expand_folders(references: Sequence[str]) -> list[str]:
    """A folder stands for the recipes in it; their locks are found beside them."""
    expanded = []
    for reference in references:
        files = sorted(Path(reference).rglob("*.y*ml")) if reference else []
        expanded += [str(file) for file in files if _stands_alone(file)] or [reference]
    return expanded


def _stands_alone(file: Path) -> bool:
    """Not a lock whose recipe is beside it, nor specctl's own catalogue of drafts."""
    stem = file.name.removesuffix(LOCK_SUFFIX)
    has_recipe = any(file.with_name(stem + suffix).is_file() for suffix in (".yaml", ".yml"))
    return not has_recipe and file.resolve().parent != paths.bundled("recipes") / "data"


def read_source(path: Path, overrides: Sequence[str] = ()) -> Source:
    return parse_source(read_text(path), path, overrides)


def parse_source(text: str, path: Path, overrides: Sequence[str] = ()) -> Source:
    root = _tree(text, path, overrides)
    held: dict[str, str] = {}
    findings = take_secrets(root, held)
    # The file may hold a secret that an override has replaced.
    written = _tree(text, path, ()) if overrides else root
    has_secret = bool(take_secrets(written, {}) if overrides else findings)
    if has_secret:  # Masking the text would miss one that is short, escaped or folded.
        text = _REWRITTEN + tree.dump(written.plain())
    document = Document(path, _without_secrets(text), root, has_secret)
    data: dict[str, Any] = root.plain()
    try:
        findings += migrate_recipe(data, path.name)
    except LaterFormat as failure:
        too_new = error("format-too-new", failure.message, failure.fix, ("version",))
        raise InvalidRecipe([document.locate(too_new)], InputError.exit_code) from None
    data.setdefault("name", path.stem.removesuffix(".lock")[:200] or "recipe")
    try:
        source = Source(Recipe.model_validate(data), document, secrets=held)
    except ValidationError as failure:
        mistakes = [document.locate(found) for found in explain(failure)]
        raise InvalidRecipe(mistakes, InputError.exit_code) from None
    if too_large := _sweep_over_limit(source.recipe):
        raise InvalidRecipe([document.locate(too_large)], InputError.exit_code)
    return replace(source, findings=findings, written_load=_other_load(written, data))


def _other_load(written: tree.Node, data: dict[str, Any]) -> dict[str, Any] | None:
    with suppress(LaterFormat):  # --set has replaced its version.
        migrate_recipe(original := written.plain(), "")
    load, slo = original.get("load"), original.get("slo")
    if (load, slo) == (data.get("load"), data.get("slo")):
        return None
    try:
        return {"load": Load.model_validate(load or {}), "slo": slo and Slo.model_validate(slo)}
    except ValidationError:
        return None


def _without_secrets(text: str) -> str:
    """The keys hold none by now, but a comment may."""
    return re.sub(r"(?<!\S)#.*", lambda comment: secrets.redact(comment[0]), secrets.cleared(text))


def _sweep_over_limit(recipe: Recipe) -> Finding | None:
    """Checked on reading, since even planning such a sweep would take too long."""
    load = recipe.load
    settings = sum(len(candidate.n or [None]) + 1 for candidate in recipe.all_candidates())
    settings *= len(recipe.vary or [None])
    workloads = len(recipe.dataset) * len([*load.concurrency, *load.rates]) * len(load.temperature)
    workloads *= len(load.template_arguments)
    for what, size, limit in (
        ("boots", settings * load.first_rounds, limits.SWEEP_BOOTS),
        ("trials", settings * workloads, limits.SWEEP_TRIALS),
    ):
        if size > limit:
            message = f"The sweep has {size:,} {what}, which is over the limit of {limit:,}."
            fix = "List fewer values, or split the recipe into several."
            return error("limit-exceeded", message, fix, ("candidates", 0, "n"))
    return None


def _tree(text: str, path: Path, overrides: Sequence[str]) -> tree.Node:
    try:
        root = tree.parse(text)
        if not isinstance(root.value, dict):
            what = "empty" if root.value is None else "not a YAML mapping of keys to values"
            fix = "A recipe starts with `model: NAME`. Run `specctl init` to write one."
            raise tree.YamlError(f"The file is {what}.", fix, root.line)
        normalize(root)
        for assignment in overrides:
            override(root, assignment)
            normalize(root)
    except tree.YamlError as failure:
        # No excerpt: secrets in a file that cannot be parsed cannot be told from other text.
        message = secrets.redact(failure.message)
        found = error(failure.code, message, failure.fix, file=str(path), line=failure.line)
        raise FindingsError([found], InputError.exit_code) from None
    return root
