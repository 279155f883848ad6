"""doctor, clean and upload."""

import click

from specctl.cli import options
from specctl.cli.output import print_json
from specctl.common.errors import ObstacleError
from specctl.common.progress import count


@click.command()
@options.together(options.offline, options.as_json)
def doctor(offline: bool, as_json: bool) -> int:
    """Check this machine: GPUs, engines, folders and services."""
    from specctl.render.page import Page
    from specctl.runner.doctor import diagnose

    diagnosis = diagnose(offline)
    if as_json:
        print_json(diagnosis)
    else:
        page = Page()
        page.table(
            ["check", "status", "detail"], [[c.name, c.status, c.detail] for c in diagnosis.checks]
        )
        page.show()
    return 0 if diagnosis.ok else ObstacleError.exit_code


@click.command()
@click.option("--dry-run", is_flag=True, help="Only list them.")
@options.as_json
def clean(dry_run: bool, as_json: bool) -> None:
    """Remove servers, containers and folders that a killed specctl left."""
    from specctl.engine.leftovers import leftovers

    found = leftovers()
    for leftover in () if dry_run else found:
        leftover.remove()
    if as_json:
        print_json({"removed": not dry_run, "leftovers": [one.description for one in found]})
    else:
        verb = "Would remove" if dry_run else "Removed"
        click.echo("\n".join(f"{verb} {one.description}" for one in found) or "Nothing to clean.")


@click.command()
@click.argument("runs", nargs=-1, shell_complete=options.complete_run)
def upload(runs: tuple[str, ...]) -> None:
    """Send MLflow the runs that it lacks, or the named ones."""
    from specctl.runner import results
    from specctl.runner.lookup import find_run

    for run in runs:
        click.echo(f"{run} is MLflow run {results.upload_run(find_run(run))}")
    if not runs:
        click.echo(f"Uploaded {count(len(results.upload_pending()), 'run')}.")


COMMANDS = (doctor, clean, upload)
