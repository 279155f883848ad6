import re
import shlex
from pathlib import Path

import click

from specctl.cli import cli as root
from specctl.registry.find import builtin_recipes

MANUAL = (Path(__file__).parents[2] / "docs" / "sharing.md").read_text()
COMMANDS = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^specctl (.*)", MANUAL)]


def test_every_command_parses():
    assert len(COMMANDS) > 10
    for words in COMMANDS:
        command = root
        while isinstance(command, click.Group):
            command, words = command.commands[words[0]], words[1:]
        command.make_context("specctl", words)


def test_the_builtin_names_exist():
    table = MANUAL.partition("| Names |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(.*?)`", table)) <= set(builtin_recipes())
