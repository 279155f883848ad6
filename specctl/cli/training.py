"""train."""

import click

COMMANDS: tuple[click.Command, ...] = ()
