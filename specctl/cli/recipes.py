"""init, import, validate, lock, plan and schema."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from specctl.cli import options
from specctl.cli.output import print_result
from specctl.common.errors import InputError
from specctl.common.progress import count, log

if TYPE_CHECKING:
    from specctl.registry.consent import Trust


@click.command()
@click.argument("model", required=False)
@click.option("-o", "--output", type=Path, help="The file to write, or - for standard output.")
def init(model: str | None, output: Path | None) -> None:
    """Write a commented recipe with MODEL's known drafts."""
    from specctl.common.files import write_text
    from specctl.registry import starter

    text, path = starter.first_recipe(model), output or starter.default_file(model)
    if str(path) == "-":
        click.echo(text, nl=False)
        return
    if path.exists():
        raise InputError(f"{path} already exists.", "Choose another name with -o.")
    write_text(path, text)
    write_text(path.with_name(starter.SCHEMA_FILE), starter.schema())
    click.echo(f"Wrote {path}, and {starter.SCHEMA_FILE} for your editor.")
    click.echo(f"Next: specctl validate {shlex.quote(str(path))}")


@click.command(
    "import", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False}
)
@click.option(
    "--hardware", help="For a recipes.vllm.ai file: take this GPU's flags, such as MI300X."
)
@click.option("--server", help="Where there are several servers: the name or number of one.")
@click.argument("source", nargs=-1, required=True, type=click.UNPROCESSED)
def import_(source: tuple[str, ...], **choices: str | None) -> None:
    """Turn a vLLM command, script or manifest into a recipe.

    SOURCE is a `vllm serve` or `docker run` command, a launch script, a Compose file, a Kubernetes
    manifest, a --config file, a recipes.vllm.ai model file, or - for standard input. Give a file
    its inputs as you would to run it: NAME=VALUE FILE ARGUMENTS. Nothing is run. The recipe goes
    to standard output.
    """
    from specctl.common import limits
    from specctl.importers import import_recipe

    while source[2:] and source[-2] in ("--hardware", "--server"):
        choices[source[-2][2:]] = source[-1]
        source = source[:-2]
    text = shlex.join(source) if len(source) > 1 else source[0]
    recipe, notes = import_recipe(
        sys.stdin.read(limits.IMPORT_BYTES + 1) if text == "-" else text, **choices
    )
    for note in notes:
        log.warning("%s", note)
    click.echo(recipe, nl=False)


@click.command()
@options.together(
    options.recipes, options.overrides, options.strict, options.offline, options.as_json
)
@click.option("--engine", is_flag=True, help="Also have the recipe's own vLLM build each config.")
@click.option(
    "--runtime",
    type=click.Choice(["docker", "apptainer"]),
    default="docker",
    help="With --engine: the container runtime for `image`.",
)
@options.trust
def validate(
    recipes: tuple[str, ...], overrides: tuple[str, ...], as_json: bool, **flags: Any
) -> int:
    """Find what would fail or mislead, with no GPU and no weights."""
    from specctl.api import recipes as api
    from specctl.common.findings import error
    from specctl.recipe.source import expand_folders
    from specctl.render.datasets import add_preview
    from specctl.render.page import Page

    page, verdicts = Page(), []
    for reference in expand_folders(recipes):
        try:
            verdict = api.validate(reference, set=overrides, **flags)
        except InputError as failure:
            found = error("recipe-unreadable", failure.message, failure.fix)
            verdict = api.Validation(ok=False, findings=[found], exit_code=failure.exit_code)
        if as_json or not sys.stdout.isatty() or os.environ.get("CI"):  # It may be stored.
            verdict.datasets = [preview.shareable for preview in verdict.datasets]
        verdicts.append(verdict)
        severities = [found.severity for found in verdict.findings]
        counts = [
            count(severities.count(s), s) for s in ("error", "warning", "note") if s in severities
        ]
        for preview in verdict.datasets:
            add_preview(page, preview)
        page.findings(verdict.findings)
        page.line(f"{reference}: {', '.join(['ok' if verdict.ok else 'not ok', *counts])}")
    findings = [found for verdict in verdicts for found in verdict.findings]
    datasets = [preview for verdict in verdicts for preview in verdict.datasets]
    ok = all(verdict.ok for verdict in verdicts)
    print_result({"ok": ok, "findings": findings, "datasets": datasets}, page, as_json)
    return max(verdict.exit_code for verdict in verdicts)


@click.command()
@options.together(
    options.recipe, options.overrides, options.offline, options.trust, options.as_json
)
@click.option(
    "--update", is_flag=True, help="Move to the current commits, digest and default load."
)
@click.option(
    "-o",
    "--output",
    type=Path,
    help="The file to write. Default: NAME.lock.yaml beside the recipe.",
)
def lock(
    recipe: str,
    overrides: tuple[str, ...],
    offline: bool,
    trust: "Trust",
    as_json: bool,
    update: bool,
    output: Path | None,
) -> None:
    """Pin commits, image and prompts in NAME.lock.yaml.

    If a look-up fails, nothing is written and the exit status is 3. Only an image registry that
    cannot be reached leaves a new image unpinned.
    """
    from specctl.api.recipes import write_lock
    from specctl.lock.files import lock_data
    from specctl.registry.sources import open_source
    from specctl.render.page import Page

    source = open_source(recipe, overrides)
    path, resolved = write_lock(source, output, update=update, offline=offline, trust=trust)
    if unpinned := resolved.pins.unpinned:
        log.warning("These could not be pinned, so they may change: %s.", "; ".join(unpinned))
    data = {"path": str(path), "unpinned": unpinned, "lock": lock_data(resolved.lock)}
    print_result(data, Page([f"Wrote {path}"]), as_json)


@click.command()
@options.together(
    options.recipe, options.overrides, options.offline, options.trust, options.as_json
)
@click.option("--fresh", is_flag=True, help="Plan as `apply --fresh` would.")
@click.option("--parallel", is_flag=True, help="Estimate the time of `apply --parallel`.")
def plan(
    recipe: str,
    overrides: tuple[str, ...],
    offline: bool,
    trust: "Trust",
    as_json: bool,
    fresh: bool,
    parallel: bool,
) -> int:
    """Show the boots, their commands, and the time they will take.

    Times come from the most similar earlier runs on this machine. Without any, a start is taken
    as 180 s and a token as 10 ms on a GPU, or 60 s and 30 ms on a CPU. Downloads are not counted.
    """
    from specctl.api.recipes import look_at
    from specctl.common.findings import passes
    from specctl.registry.sources import open_source
    from specctl.render.page import Page
    from specctl.render.plans import plan_page
    from specctl.runner.options import RunOptions
    from specctl.runner.preview import preview

    checked = look_at(open_source(recipe, overrides), offline, trust)
    planned = preview(checked, RunOptions(fresh=fresh, offline=offline, parallel=parallel))
    print_result(planned, plan_page(planned), as_json)
    Page([found for found in planned.findings if found.severity != "note"]).show(err=True)
    return 0 if passes(planned.findings) else 1


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of a recipe, for editors."""
    from specctl.registry import starter

    click.echo(starter.schema(), nl=False)


COMMANDS = (init, import_, validate, lock, plan, schema)
