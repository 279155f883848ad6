"""What vLLM refuses, as rows of data. Each row's releases were read from vLLM's source."""

from dataclasses import replace

from specctl.checks.rules import flags, hardware, partial_servers, speculation
from specctl.checks.rules.facts import Facts
from specctl.checks.view import CandidateView
from specctl.common.findings import Findings
from specctl.methods.options import known_options

RULES = (*flags.RULES, *speculation.RULES, *hardware.RULES, *partial_servers.RULES)


def apply_rules(view: CandidateView) -> Findings:
    facts = Facts(view)
    return (rule.report(facts) for rule in RULES if rule.applies(facts))


def can_turn_on(view: CandidateView, key: str) -> bool:
    """Whether the engine has this speculative key, and no rule objects to it on this server."""
    options = view.resolved.engine.options or known_options(view.version)
    facts = Facts(replace(view, speculative={**view.speculative, key: True}))
    about_it = (rule for rule in RULES if f"speculative.{key}" in rule.when)
    return key in options.speculative and not any(rule.applies(facts) for rule in about_it)
