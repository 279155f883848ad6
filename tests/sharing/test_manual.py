import re
from pathlib import Path

from specctl.registry.find import builtin_recipes

MANUAL = (Path(__file__).parents[2] / "docs" / "sharing.md").read_text()


def test_the_builtin_names_exist():
    paragraph = MANUAL.partition("## Built-in recipes\n\n")[2].partition("\n\n")[0]
    names = set(re.findall(r"`([\w.-]+)`", paragraph))

    assert names and names <= set(builtin_recipes())
