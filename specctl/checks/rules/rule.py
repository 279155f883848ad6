"""A rule: conditions on the facts of one server, and the finding to give when all are met."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from specctl.checks.rules.facts import Facts
from specctl.common.codes import Code
from specctl.common.findings import Finding, KeyPath, Severity, finding
from specctl.common.text import sentence
from specctl.methods.versions import Releases

SET = object()  # The value is given, and is not false, zero or empty.
_PLACEHOLDER = re.compile(r"\{([\w.]+)\}")
# The key that a finding points at, by the first fact of its rule. The default is `method`.
_TOP_LEVEL = {"target": "model", "is_official_image": "image"}
_IN_CANDIDATE = {
    "draft": "draft",
    "draft_algorithm": "draft",
    "largest_n": "n",
    "graph_limit_is_listed": "serve",
}


@dataclass(frozen=True)
class Not:
    condition: object


@dataclass(frozen=True)
class Above:
    limit: float | str  # a number, or the name of a fact


@dataclass(frozen=True)
class Below:
    limit: float | str


UNSET = Not(SET)


@dataclass(frozen=True)
class Rule:
    """`when` maps the name of a fact to a value, a tuple of alternatives, or a condition above.

    The finding points at the first of them. `{name}` in a text stands for that fact.
    """

    when: Mapping[str, object]
    message: str
    fix: str
    releases: Releases = field(default_factory=Releases)
    code: Code = "flag-conflict"
    severity: Severity = "error"
    on_any_release: bool = False  # Otherwise it only warns on a release that was not read.

    def applies(self, facts: Facts) -> bool:
        version = facts.view.version
        in_range = version in self.releases if version else self.releases.before is None
        return in_range and all(_meets(facts[name], one, facts) for name, one in self.when.items())

    def report(self, facts: Facts) -> Finding:
        def filled(text: str) -> str:
            return _PLACEHOLDER.sub(lambda name: str(facts[name[1]]), text)

        is_certain = self.on_any_release or facts.view.version_is_known
        severity = self.severity if is_certain else "warning"
        at = _place(next(iter(self.when)), facts)
        return finding(severity, self.code, sentence(filled(self.message)), filled(self.fix), at)


def _meets(value: Any, condition: object, facts: Facts) -> bool:
    match condition:
        case Not(inner):
            return not _meets(value, inner, facts)
        case Above(limit) | Below(limit):
            bound = facts[limit] if isinstance(limit, str) else limit
            if not (isinstance(value, int | float) and isinstance(bound, int | float)):
                return False
            return value > bound if isinstance(condition, Above) else value < bound
        case tuple():
            return any(_meets(value, one, facts) for one in condition)
    return bool(value if condition is SET else value == condition)


def _place(fact: str, facts: Facts) -> KeyPath:
    section, _, key = fact.partition(".")
    if section in ("serve", "speculative", "env"):
        return facts.view.at(section, key if key in facts.view.serve else key.partition(".")[0])
    if section in _TOP_LEVEL:
        return (_TOP_LEVEL[section],)
    return facts.view.at(_IN_CANDIDATE.get(section, "method"))
