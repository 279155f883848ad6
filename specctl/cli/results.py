"""runs, show, logs, diff, report, export and ui."""

from pathlib import Path
from typing import Any

import click

from specctl.cli import options
from specctl.cli.output import print_result
from specctl.common.progress import log


@click.command()
@click.option("--model", default="", help="Only runs whose model's name contains this.")
@click.option("--method", default="", help="Only runs with this method.")
@click.option("--recipe", default="", help="Only runs of the recipe with this name.")
@click.option(
    "--limit", type=click.IntRange(1, 10**6), default=20, show_default=True, help="Runs on a page."
)
@click.option(
    "--page", type=click.IntRange(1, 10**6), default=1, help="Which page; the newest is 1."
)
@options.as_json
def runs(model: str, method: str, recipe: str, limit: int, page: int, as_json: bool) -> None:
    """List runs, newest first: this machine's and MLFLOW_TRACKING_URI's."""
    from specctl.render.runs import listing_page
    from specctl.runner.runs.lookup import Filter, list_runs

    found, has_more = list_runs(Filter(model, method, recipe), limit, page)
    data = {"runs": found, "next_page": page + 1 if has_more else None}
    print_result(data, listing_page(found), as_json)
    if not (found or as_json):
        log.info("No runs were found. `specctl apply quickstart` makes one.")
    if has_more and not as_json:
        log.info("There are more runs. To see them, add --page %d.", page + 1)


@click.command()
@options.together(options.run, options.as_json)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with one row for each trial.")
@options.markdown
@click.option("--answers", is_flag=True, help="Put answers beside the baseline's.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**6),
    help="With --answers: how many to show for each trial. Default: 10.",
)
def show(
    run: str, as_json: bool, as_csv: bool, markdown: bool, answers: bool, limit: int | None
) -> None:
    """Show a run's figures and findings, or its answers."""
    if answers and as_csv:
        raise click.UsageError("--answers cannot be used with --csv. Use --json or --markdown.")
    if limit and not answers:
        raise click.UsageError("--limit needs --answers.")
    if answers:
        _show_answers(run, limit or 10, as_json, markdown)
    else:
        _show_figures(run, as_json, as_csv, markdown)


def _show_answers(run: str, limit: int, as_json: bool, markdown: bool) -> None:
    from specctl.api.runs import answers
    from specctl.render.answers import answers_page

    trials, private = answers(run, limit)
    data = {"private": private, "trials": trials}
    print_result(data, answers_page(trials, private), as_json, markdown)


def _show_figures(run: str, as_json: bool, as_csv: bool, markdown: bool) -> None:
    from specctl.api.runs import load_run, load_shareable
    from specctl.render.runs import run_page
    from specctl.render.spreadsheet import run_csv

    found = (load_shareable if markdown else load_run)(run)  # Markdown is made to be passed on.
    if as_csv and not as_json:
        click.echo(run_csv(found), nl=False)
        return
    page = run_page(found)
    if not markdown:
        page.line(f"The run's folder is {found.folder}")
        page.blocks += [f"Its MLflow run is {found.run_id}."] if found.run_id else []
    print_result(found, page, as_json, markdown)


@click.command()
@options.run
@click.argument("boot", required=False)
def logs(run: str, boot: str | None) -> None:
    """Print a run's server logs.

    BOOT picks some: a candidate, a label such as "ngram N=4", or a boot's or trial's id.
    """
    from specctl.render.page import Page
    from specctl.runner.runs.lookup import find_run, server_logs

    page = Page()
    for record, text in server_logs(find_run(run), boot):
        page.heading(f"==> {record.setting.label}, round {record.round}, boot {record.id} <==")
        page.line(click.unstyle(text).rstrip())
    if not page.blocks:
        log.info("This run has no server logs. A run from a registry never includes them.")
    page.show()


class _Diff(click.Group):
    """`diff A B` is short for `diff runs A B`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_spelled_out = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_spelled_out else ["runs", *args])


@click.group(cls=_Diff)
def diff() -> None:
    """Say what changed between two runs or recipes, and if it matters."""


@diff.command("runs")
@click.argument("a", default="latest~1", shell_complete=options.complete_run)
@click.argument("b", default="latest", shell_complete=options.complete_run)
@options.together(options.as_json, options.markdown)
@click.option("--gate", is_flag=True, help="Exit with 1 unless B is shown to be no worse.")
@options.margin
def diff_runs(a: str, b: str, as_json: bool, markdown: bool, gate: bool, margin: float) -> int:
    """Compare run A with run B; by default, the latest two. `diff A B` is the same."""
    from specctl.api import runs as api
    from specctl.render.comparisons import diff_page

    found = api.diff(a, b, margin=margin, gate=gate)
    print_result(found, diff_page(found), as_json, markdown)
    return int(bool(found.gate and found.gate.verdict != "safe"))


@diff.command("recipes")
@click.argument("a", shell_complete=options.complete_recipe)
@click.argument("b", shell_complete=options.complete_recipe)
@options.together(options.offline, options.as_json)
def diff_recipes(a: str, b: str, offline: bool, as_json: bool) -> None:
    """Compare what two recipes mean, not how they are written."""
    from specctl.api import runs as api
    from specctl.registry.sources import open_source
    from specctl.render.comparisons import changes_page

    changes = api.diff_recipes(open_source(a), open_source(b), offline)
    print_result({"changes": changes}, changes_page(changes), as_json)


@click.command()
@click.argument("runs", nargs=-1, shell_complete=options.complete_run)
@click.option(
    "-o", "--output", type=Path, default="report.html", show_default=True, help="The file to write."
)
@click.option("--answers", is_flag=True, help="Include excerpts of a dataset that is not public.")
def report(runs: tuple[str, ...], output: Path, answers: bool) -> None:
    """Write a report as one HTML file, which works offline.

    Given two runs, it opens with a comparison of the second with the first.
    """
    from specctl.api.runs import html_report
    from specctl.common.files import write_text

    write_text(output, html_report(runs or ("latest",), answers))
    click.echo(f"Wrote {output}")


@click.command()
@click.argument("source", metavar="RUN|RECIPE", shell_complete=options.complete_recipe)
@click.option(
    "--format",
    "form",
    type=click.Choice(["shell", "docker", "compose", "k8s"]),
    help="What to print. Default: shell.",
)
@click.option(
    "--into",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Print your own Kubernetes manifest or Compose file, with the setting in it.",
)
@click.option("--server", help="Where that file has several servers: the name or number of one.")
@click.option("--candidate", help="Choose a candidate, or `baseline`.")
@click.option("-n", "--n", type=click.IntRange(1), help="Choose N.")
@click.option("--variant", help="Choose a variant.")
@click.option("--dataset", help="Take the best setting on this dataset alone.")
@click.option("--concurrency", type=int, help="Take the best setting at this concurrency alone.")
@click.option("--image", help="The image to deploy, if not the one that was measured.")
@options.together(options.overrides, options.offline)
def export(
    source: str,
    form: str | None,
    into: Path | None,
    server: str | None,
    image: str | None,
    overrides: tuple[str, ...],
    offline: bool,
    **choice: Any,
) -> None:
    """Print the advised, or a chosen, setting for deployment.

    An undecided or unfinished run gives nothing, with exit status 1, unless you choose.
    """
    from specctl.analysis.choose import Choice
    from specctl.api.export import deployment, export_into
    from specctl.render import exports

    if into and form:
        raise click.UsageError("--into keeps the format of its file. Leave --format out.")
    if server and not into:
        raise click.UsageError("--server chooses among the servers of the file given to --into.")
    wanted = (source, overrides, Choice(**choice), image, offline)
    if into:
        click.echo(export_into(into, server, *wanted), nl=False)
    else:
        click.echo(exports.export(deployment(*wanted), form or "shell"), nl=False)


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=5000,
    show_default=True,
    help="The port, on loopback.",
)
def ui(port: int) -> None:
    """Serve MLflow's web interface for these runs."""
    import os

    from specctl.runner.doctor.machine import ui_command
    from specctl.tracking.connection import store_name
    from specctl.tracking.download import run_list_path

    if store_name().startswith("http"):
        click.echo(f"The runs are at {store_name().rstrip('/')}{run_list_path()}")
        return
    command, env = ui_command(port)
    click.echo("MLflow is starting. Ctrl-C stops it.")
    click.echo(f"The runs are at http://127.0.0.1:{port}{run_list_path()}")
    os.execve(command[0], command, env)


COMMANDS = (runs, show, logs, diff, report, export, ui)
