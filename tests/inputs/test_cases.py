"""Faults from public reports, rebuilt as small folders with the severity that each deserves."""

import pytest

from specctl.api.recipes import validate
from tests.conftest import SHARED

CASES = sorted(path.parent.name for path in SHARED.glob("cases/preflight/*/expected.txt"))
# Written when specctl did not run `eagle`; the pair in it is a sound one.
SUPERSEDED = {"real-method-called-a-typo": "clean"}


@pytest.mark.parametrize("name", CASES or ["none"])
def test_the_worst_finding_is_as_expected(shared, name):
    folder = shared / "cases" / "preflight" / name
    expected = SUPERSEDED.get(name) or (folder / "expected.txt").read_text().split()[0]

    findings = validate(folder / "recipe.yaml", offline=True).findings

    severities = {found.severity for found in findings}
    worst = next((level for level in ("error", "warning") if level in severities), "clean")
    assert worst == expected, [found.message for found in findings]
