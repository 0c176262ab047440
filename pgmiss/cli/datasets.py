"""Commands that make, change, export and remove datasets."""

import sys
from typing import IO, Any

import click

from pgmiss.cli.common import database, dataset, main
from pgmiss.cli.options import options_for, split_list
from pgmiss.settings import CHANGES, FILE, TABLE, VARIABLE


@main.command()
@click.argument("name")
@click.argument("file")
@click.option("--append", is_flag=True, help="Add rows. Those that are there already count once.")
@click.option("--replace", is_flag=True, help="Replace all the rows.")
@click.option("--dry-run", is_flag=True, help="Show the types and problems, and change nothing.")
@options_for(FILE)
def load(name: str, file: str, dry_run: bool, **options: Any) -> None:
    """Load FILE as the dataset NAME: CSV, xlsx, Parquet, JSON Lines, SPSS, Stata, SAS, or an export
    of REDCap, Apple Health or FHIR.

    \b
    pgmiss load clinic visits.csv --kind visits --subject id --time seen_on
    pgmiss load diary days.csv --kind surveys --subject id --time date \\
        --outcome readiness --threshold 7 --horizon '1 day'
    pgmiss load wear feed.csv --kind readings --subject id --time at \\
        --timezone Europe/Oslo --amount steps --level heart_rate
    """
    from pgmiss.cli import display

    if dry_run:
        with display.stages() as on_stage:
            preview = database().dry_run(name, file, on_stage=on_stage, **options)
        display.show_preview(preview)
        sys.exit(bool(preview.problems))
    with display.stages() as on_stage:
        loaded = database().load(name, file, on_stage=on_stage, **options)
    display.show_load(loaded, with_columns=not options["append"])


@main.command()
@click.argument("name")
@click.argument("table")
@options_for(TABLE)
def attach(name: str, table: str, **options: Any) -> None:
    """Make your own TABLE or view the dataset NAME. It is never changed.

    Run it again to take in columns that were added or renamed.

    \b
    pgmiss attach clinic public.visits --kind visits --subject id --time seen_on
    """
    from pgmiss.cli import display

    attached = database().attach(name, table, **options)
    click.echo(f"Attached {table} as {name}.")
    display.show_unmatched(attached, options)
    display.show_columns(attached)
    display.show_next_step(attached)


@main.command("set")
@click.argument("name")
@click.argument("variable", required=False)
@options_for(CHANGES | VARIABLE | {"settings": FILE["settings"]})
@click.option(
    "--reset", metavar="A,B", multiple=True, callback=split_list, help="Settings to clear."
)
def change(
    name: str, variable: str | None, reset: list[str] | None, settings: str | None, **options: Any
) -> None:
    """Change a setting of the dataset NAME, or of its VARIABLE.

    Codes and a rule hold for every variable if none is named. A change that the published fills may
    not obey withdraws them until the next train.

    \b
    pgmiss set clinic --direction past --missing-codes -99
    pgmiss set clinic spo2 --lower 0 --upper 100 --missing-codes -1
    """
    from pgmiss.cli import display

    changes: Any = {setting.replace("-", "_"): None for setting in reset or ()}
    changes |= {setting: value for setting, value in options.items() if value is not None}
    if settings and (changes or variable):
        raise click.UsageError("Give --settings alone.")
    if not changes and not settings:
        raise click.UsageError("Give a setting to change. pgmiss status NAME shows them.")
    changed = dataset(name)
    if settings:
        changed.apply_settings(settings)
    else:
        changed.set(variable, **changes)
    click.echo(f"Applied {settings}." if settings else f"Changed {', '.join(changes)}.")
    display.show_unmatched(changed, options | {"settings": settings})
    display.show_next_step(changed)


@main.command("settings")
@click.argument("name")
@click.option(
    "-o", "--output", metavar="FILE", type=click.File("w", "utf-8", atomic=True), default="-"
)
def save_settings(name: str, output: IO[str]) -> None:
    """Write the settings of NAME as TOML, for the --settings of load, attach and set."""
    text = dataset(name).settings()
    output.write(text)


@main.command()
@click.argument("name")
@click.option("--view", default="imputed", show_default=True, help="Or cells, predicted and so on.")
@click.option("-o", "--output", metavar="FILE", help="A .csv, .csv.gz, .xlsx or .parquet file.")
def export(name: str, view: str, output: str | None) -> None:
    """Write a view of NAME, as CSV on standard output by default."""
    dataset(name).export(sys.stdout.buffer if output in (None, "-") else str(output), view)


@main.command()
@click.argument("name")
@click.argument("role")
@click.option("--revoke", is_flag=True, help="Take the right away again.")
def grant(name: str, role: str, revoke: bool) -> None:
    """Let ROLE read the views of NAME, as far as it may read the source."""
    shared = dataset(name)
    (shared.revoke_read if revoke else shared.grant_read)(role)
    click.echo(f"{role} can {'no longer' if revoke else 'now'} read {name}.")


@main.command()
@click.argument("name")
@click.argument("subject")
def forget(name: str, subject: str) -> None:
    """Remove SUBJECT from the rows, fills, forecasts and models of NAME.

    An attached source is yours to clean: do that first.
    """
    click.echo(dataset(name).forget(subject))


@main.command()
@click.argument("name")
def detach(name: str) -> None:
    """Drop the views and fills of NAME, so that its source can be altered.

    Settings, models and readers are kept for when you attach it again.
    """
    dataset(name).detach()
    click.echo(f"Detached {name}.")


@main.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask, as happens at a terminal.")
def drop(name: str, yes: bool) -> None:
    """Remove NAME and its models, and its table if load made it. An attached table stays."""
    doomed = dataset(name)
    if not yes and sys.stdin.isatty():
        click.confirm(f"Drop {name}, with its models and any rows loaded into it?", abort=True)
    doomed.drop()
    click.echo(f"Dropped {name}.")
