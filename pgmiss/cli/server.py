"""Commands about the database as a whole."""

import os

import click

from pgmiss.cli.common import database, main


@main.command()
@click.option("--sql", is_flag=True, help="Print the script for review, and change nothing.")
@click.option("--from", "installed", metavar="REVISION", help="With --sql: upgrade from this one.")
def init(sql: bool, installed: str | None) -> None:
    """Install or upgrade the schema. The database's owner can: no superuser is needed."""
    if sql:
        from pgmiss.db.install import script

        click.echo(script(installed), nl=False)
        return
    if installed:
        raise click.UsageError(
            "--from goes with --sql. Without it, init finds the revision itself."
        )
    changed = database().install()
    click.echo("Installed the pgmiss schema." if changed else "The pgmiss schema is up to date.")


@main.command()
def url() -> None:
    """Print the connection URL, with its password, for a BI tool."""
    click.echo(database().url)


@main.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def psql(arguments: tuple[str, ...]) -> None:
    """Run psql on the database, with any of its ARGUMENTS.

    \b
    pgmiss psql -c 'select * from pgmiss.datasets'
    """
    command, environment = database().psql_command(*arguments)
    # In place of this process, so that Ctrl-C cancels a query and does not end psql.
    os.execve(command[0], command, environment)


@main.command()
def stop() -> None:
    """Stop the embedded server. Its data stays, and the next command starts it."""
    stopped = database().stop()
    click.echo("Stopped the embedded server." if stopped else "The embedded server is not running.")
