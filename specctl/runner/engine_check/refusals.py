"""vLLM's answers as findings, each at the line that most likely caused it."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from specctl.common.findings import Finding, KeyPath, error, note
from specctl.engine.questions import Answer
from specctl.experiment.setting import Setting
from specctl.lock.resolved import ResolvedVariant
from specctl.planning.command import inputs_of
from specctl.planning.settings import setting_for

_SECTIONS = ("speculative", "serve", "env")
_LONGEST_REASON = 400
_PYDANTIC_NOISE = re.compile(r" \[type=.*? For further information visit \S+")
_WAIVE = "To boot it anyway, add `waive: engine-refused`."


def variations(setting: Setting) -> dict[str, Setting]:
    """The setting less one key each. Those that vLLM accepts show what it objects to."""
    varied = {}
    for section in _SECTIONS:
        for key in (keys := getattr(setting, section)):
            rest: dict[str, Any] = {section: {k: v for k, v in keys.items() if k != key}}
            if section == "serve":
                rest["files"] = {k: v for k, v in setting.files.items() if k != key}
            varied[f"{section}.{key}"] = setting.model_copy(update=rest)
    return varied


def not_asked(resolved: ResolvedVariant, why: str, fix: str | None = None) -> Finding:
    at = ("image" if resolved.lock.image else "engine",)
    return note("unchecked", f"vLLM could not check the recipe: {_short(why)}", fix, at)


def findings_of(
    resolved: ResolvedVariant, settings: Sequence[Setting], answers: Sequence[Answer]
) -> list[Finding]:
    """One finding for each reason, however many settings share it."""
    groups: dict[tuple[str, str], list[tuple[Setting, Answer]]] = {}
    for setting, answer in zip(settings, answers, strict=True):
        if answer.verdict != "accepted":
            groups.setdefault((answer.verdict, answer.reason), []).append((setting, answer))
    found = []
    for (verdict, reason), group in groups.items():
        setting, answer = group[0]
        labels = ", ".join(one.label for one, _ in group)
        which = "every setting" if len(group) == len(settings) > 1 else labels
        for place, name in inputs_of(setting).items():
            reason = reason.replace(f"./{place}", name)
        if verdict == "refused":
            at, fix = _blame(resolved, setting, answer)
            message = f"vLLM refuses {which}: {_short(reason)}"
            found.append(error("engine-refused", message, f"{fix} {_WAIVE}".strip(), at))
        elif verdict == "unsure":
            message = f"vLLM could not judge {which} without a boot: {_short(reason)}"
            found.append(not_asked(resolved, "").model_copy(update={"message": message}))
        else:
            found.append(not_asked(resolved, reason, "A boot will show whether it starts."))
    return found


def _blame(resolved: ResolvedVariant, setting: Setting, answer: Answer) -> tuple[KeyPath, str]:
    index, recipe = _candidate_of(resolved, setting), resolved.source.recipe
    candidate = recipe.all_candidates()[index]
    written = {
        "speculative": candidate.speculative,
        "serve": recipe.serve_for(candidate),
        "env": recipe.env_for(candidate),
    }
    keys = [
        (section, key)
        for section in _SECTIONS
        for key in getattr(setting, section)
        if key in written[section]
    ]
    said = _words(answer.reason)
    named = [pair for pair in keys if _words(pair[1].partition(".")[0]) in said]
    named.sort(key=lambda pair: said.index(_words(pair[1].partition(".")[0])))
    cures = [pair for pair in (*named, *keys) if ".".join(pair) in answer.cures]
    if cures:
        return ("candidates", index, *cures[0]), f"vLLM accepts it without `{cures[0][1]}`."
    if named:
        return ("candidates", index, *named[0]), ""
    if setting.is_baseline:
        return ("model",), ""
    if " num speculative tokens " in said:
        return ("candidates", index, "n"), ""
    return ("candidates", index, "draft" if setting.draft else "method"), ""


def _candidate_of(resolved: ResolvedVariant, setting: Setting) -> int:
    """For a baseline, the first candidate that needs it."""
    lock = resolved.lock
    for index, candidate in enumerate(lock.candidates):
        plain = setting_for(lock, candidate, None).without_speculation()
        if candidate.name == setting.candidate or plain.key == setting.key:
            return index
    return 0


def _words(text: str) -> str:
    return f" {' '.join(re.findall('[a-z0-9]+', text.lower()))} "


def _short(reason: str) -> str:
    return textwrap.shorten(_PYDANTIC_NOISE.sub("", reason), _LONGEST_REASON, placeholder=" ...")
