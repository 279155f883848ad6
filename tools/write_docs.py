"""Write the reference of keys, commands, findings and functions. `make docs` runs this."""

import inspect
import json
from collections import Counter
from pathlib import Path

import click

import specctl
from specctl.cli import cli
from specctl.common import codes
from specctl.experiment.slo import Slo
from specctl.recipe.load import Cost, Load
from specctl.recipe.model import Candidate, Dataset, Expectation, Recipe, Variant
from specctl.recipe.train import Train

DOCS = Path(__file__).parents[1] / "docs"
START = "<!-- `make docs` writes this part from the code. -->\n"
END = "<!-- End of the generated part. -->\n"
KEYS = {
    "Top level": Recipe,
    "`candidates`": Candidate,
    "`dataset`": Dataset,
    "`load`": Load,
    "`slo`": Slo,
    "`cost`": Cost,
    "`vary`": Variant,
    "`expect`": Expectation,
    "`train`": Train,
}
FINDINGS = {
    "Reading the recipe": codes.READING,
    "Resolving what it names": codes.RESOLVING,
    "Before a boot": codes.PREFLIGHT,
    "While measuring": codes.MEASURING,
}
SHARED_BY = 3  # An option that so many commands have is described once.


def table(header, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    lines.insert(1, " | ".join("---" for _ in header))
    return "\n".join(f"| {line} |" for line in lines)


def findings():
    for title, meanings in FINDINGS.items():
        yield f"## {title}"
        rows = [(f"`{code}`", kinds, text) for code, (kinds, text) in meanings.items()]
        yield table(("Code", "Severity", "Meaning"), rows)


def keys():
    for title, model in KEYS.items():
        yield f"## {title}"
        yield model.__doc__
        yield table(("Key", "Meaning"), map(key_row, model.model_fields.items()))


def key_row(item):
    name, field = item
    if not field.description:
        raise ValueError(f"The key `{name}` needs a description.")
    has_default = isinstance(field.default, int | float | str)
    default = " Default: `{}`.".format(json.dumps(field.default).strip('"')) if has_default else ""
    return f"`{name}`", field.description + default


def commands():
    contexts = list(leaves(click.Context(cli, info_name="specctl")))
    uses = Counter(row for context in contexts for row in option_rows(context))
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    yield "## Shared options"
    yield "Several commands take these. `specctl COMMAND --help` lists those of one command."
    yield table(("Option", "Meaning"), shared)
    for context in contexts:
        command, rows = context.command, option_rows(context)
        arguments = [one for one in command.collect_usage_pieces(context) if one != "[OPTIONS]"]
        yield f"## {' '.join([context.command_path, *arguments])}"
        yield inspect.cleandoc(command.help)
        if own := [row for row in rows if row not in shared]:
            yield table(("Option", "Meaning"), own)


def leaves(context):
    """The context of each command that does something, in the order of `--help`."""
    for name, command in context.command.commands.items():
        inner = click.Context(command, context, name)
        if not command.hidden:
            yield from leaves(inner) if isinstance(command, click.Group) else [inner]


def option_rows(context):
    options = [p for p in context.command.params if isinstance(p, click.Option) and not p.hidden]
    for option in options:
        if not option.help:
            raise ValueError(f"{context.command_path} {option.opts[-1]} needs a help text.")
    records = (option.get_help_record(context) for option in options)
    return [(f"`{usage}`", " ".join(text.split())) for usage, text in records]


def functions():
    public = (getattr(specctl, name) for name in specctl.__all__)
    for function in filter(inspect.isfunction, public):
        given = inspect.signature(function).parameters.values()
        untyped = inspect.Signature([one.replace(annotation=one.empty) for one in given])
        yield f"### {function.__name__}"
        yield f"`{function.__name__}{untyped}`"
        yield inspect.getdoc(function)


PAGES = {"keys.md": keys, "commands.md": commands, "findings.md": findings, "python.md": functions}


def current_page(name):
    text = (DOCS / name).read_text()
    generated = "\n\n".join(PAGES[name]())
    return f"{text[: text.index(START)]}{START}\n{generated}\n\n{text[text.index(END) :]}"


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(current_page(name))
