"""doctor, clean and upload."""

from typing import Any

import click

from specctl.cli import options, places
from specctl.cli.output import print_json, print_result
from specctl.common.errors import ObstacleError
from specctl.common.progress import count

_EXAMPLE = "dflash"  # the built-in recipe that an AMD user runs first


@click.command()
@click.argument("recipe", required=False, shell_complete=options.complete_recipe)
@click.option("--image", metavar="NAME:TAG", help="Check that this image fits the GPUs.")
@click.option(
    "--on", type=click.Choice(["local", "k8s"]), default="local", help="The place to check."
)
@options.together(places.kubernetes, options.offline, options.as_json)
def doctor(
    recipe: str | None, image: str | None, offline: bool, as_json: bool, **flags: Any
) -> int:
    """Check this machine: GPUs, engines, folders and services.

    With RECIPE or --image, fail unless that engine fits the GPUs. Otherwise, AMD GPUs are
    checked against the image of the built-in recipe `dflash`. With --on k8s, check a namespace's
    access, quota and GPUs instead.
    """
    from specctl.registry.sources import open_source
    from specctl.render.page import Page
    from specctl.runner.doctor.machine import diagnose, diagnose_cluster

    places.require_own_flags(flags)
    if flags["on"] == "k8s":
        if recipe or image:
            raise click.UsageError("With --on k8s, doctor checks the cluster and takes no recipe.")
        diagnosis = diagnose_cluster(places.kubernetes_from(flags), offline)
    else:
        source = open_source(recipe or _EXAMPLE, [f"image={image}"] if image else [])
        diagnosis = diagnose(offline, source, is_example=not (recipe or image))
    page = Page()
    rows = [[check.name, check.status, check.detail] for check in diagnosis.checks]
    page.table(["check", "status", "detail"], rows)
    if diagnosis.fixes:
        page.heading("What to do")
    page.blocks += [f"{', '.join(names)}: {fix}" for fix, names in diagnosis.fixes.items()]
    print_result(diagnosis, page, as_json)
    return 0 if diagnosis.ok else ObstacleError.exit_code


@click.command()
@click.option("--dry-run", is_flag=True, help="List what would be removed, and stop.")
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
        click.echo(
            "\n".join(f"{verb} {one.description}" for one in found) or "There is nothing to clean."
        )


@click.command()
@click.argument("runs", nargs=-1, shell_complete=options.complete_run)
def upload(runs: tuple[str, ...]) -> int:
    """Upload the waiting runs, or the named ones, to MLflow."""
    from specctl.runner.runs import results
    from specctl.runner.runs.lookup import find_run

    for run in runs:
        click.echo(f"{run} is MLflow run {results.upload_run(find_run(run))}")
    if runs:
        return 0
    done, refused = results.upload_pending()
    left = f" MLflow refused {count(len(refused), 'run')}." if refused else ""
    click.echo(f"Uploaded {count(len(done), 'run')}.{left}")
    return ObstacleError.exit_code if refused else 0


COMMANDS = (doctor, clean, upload)
