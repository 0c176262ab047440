"""Commands for the worker, its jobs and their schedules."""

import logging
from collections.abc import Callable
from typing import Any

import click

from pgmiss.cli.common import Group, database, dataset, main
from pgmiss.cli.options import Command
from pgmiss.cli.training import cluster_option, method_options

_TASK = click.Choice(["train", "refresh"])


def _seconds(flag: str, default: float, least: float, help: str) -> Callable[[Command], Command]:
    kind = click.FloatRange(least, 86_400)
    return click.option(
        flag, type=kind, default=default, metavar="SECONDS", show_default=True, help=help
    )


@main.command()
@click.option("--drain", is_flag=True, help="Do what is due, then exit: with 1 if a job failed.")
@_seconds("--lease", 30, 1, "How long a silent worker keeps its job.")
@_seconds("--grace", 20, 0, "How long a job may go on after SIGTERM, before it is handed back.")
@_seconds("--check-every", 5, 0.1, "How often to look for datasets that need a refresh.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /health and /metrics.")
@click.option(
    "--metrics-host", default="127.0.0.1", show_default=True, help="The address for those."
)
@cluster_option
def worker(**options: Any) -> None:
    """Run jobs and schedules, and keep datasets fresh. Any number can run at once."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("pgmiss").setLevel(logging.INFO)
    if failed := database().work(**options):
        listed = ", ".join(map(str, failed))
        raise click.ClickException(f"These jobs failed: {listed}. For why, run: pgmiss jobs")


@main.command()
@click.argument("name", required=False)
def jobs(name: str | None) -> None:
    """Show the latest jobs, of all datasets or of NAME."""
    from pgmiss.cli import display

    display.show_jobs((dataset(name) if name else database()).server, name)


@main.command()
@click.argument("job", type=int)
def cancel(job: int) -> None:
    """Stop a queued or running JOB. It publishes nothing."""
    click.echo(f"Cancelled job {job}." if database().cancel(job) else f"Job {job} had ended.")


@main.command()
@click.argument("job", type=int)
def wait(job: int) -> None:
    """Wait for a JOB to end, and fail if it did."""
    click.echo(database().wait(job))


@main.group(cls=Group, invoke_without_command=True)
@click.pass_context
def schedule(context: click.Context) -> None:
    """Show the schedules, or change them. A worker runs them."""
    if context.invoked_subcommand is None:
        _show_schedules()


@schedule.command("set")
@click.argument("name")
@click.argument("task", type=_TASK)
@click.argument("cron")
@click.option("--timezone", default="UTC", show_default=True, help="Such as Europe/Oslo.")
@method_options
def set_schedule(name: str, task: Any, cron: str, options: dict[str, Any], **flags: Any) -> None:
    """Run a task of NAME on a CRON line.

    \b
    pgmiss schedule set clinic train '0 2 * * *' --timezone Europe/Oslo
    """
    dataset(name).schedule(task, cron, **flags | options)
    _show_schedules()


@schedule.command()
@click.argument("name")
@click.argument("task", type=_TASK, required=False)
def remove(name: str, task: Any) -> None:
    """Remove the schedules of NAME, or one of them."""
    click.echo("Removed." if dataset(name).unschedule(task) else "There was no such schedule.")


@schedule.command()
@click.argument("file")
def apply(file: str) -> None:
    """Set every schedule in a TOML FILE, or none if one is wrong. Others stay as they are."""
    database().apply_schedules(file)
    _show_schedules()


def _show_schedules() -> None:
    from pgmiss.cli import display

    display.show_schedules(database().server)
