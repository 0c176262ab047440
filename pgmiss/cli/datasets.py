"""Commands that make, change, export and remove datasets."""

import sys
from collections.abc import Callable
from typing import IO, Any

import click

from pgmiss.cli.common import Command, database, dataset, list_option, main, pairs_option, together
from pgmiss.settings.defaults import FORMATS
from pgmiss.settings.options import CHOICES

_dataset_settings = together(
    click.option(
        "--direction",
        type=click.Choice(["both", "past"]),
        help="past fills from earlier and same-time rows only. Default: both.",
    ),
    click.option(
        "--estimate",
        type=click.Choice(["mean", "median"]),
        help="mean (default) is the one to average; median has the smaller typical error.",
    ),
    click.option(
        "--max-gap",
        metavar="LENGTH",
        help="Leave a cell empty this far from its subject's observations, such as '90 days'.",
    ),
    click.option(
        "--step",
        metavar="LENGTH",
        help="A period's length. Skipped ones get a row. For readings, default '1 day'.",
    ),
    click.option("--timezone", metavar="ZONE", help="Where days begin, as Europe/Oslo."),
    list_option("--missing-codes", "A,B", "Values that mean missing, such as -1,Expired."),
    list_option("--refused-codes", "A,B", "Values that mean a refusal to answer."),
    list_option("--dont-know-codes", "A,B", "Values that mean don't know."),
    click.option("--outcome", metavar="COLUMN", help="The column to predict."),
    click.option("--threshold", metavar="VALUE", help="Predict whether it is this or more."),
    click.option(
        "--horizon", metavar="LENGTH|next", help="How far ahead. Default: the same entry."
    ),
    click.option(
        "--until", metavar="LENGTH", help="One outcome a subject, from its rows up to then."
    ),
    click.option("--outcome-table", metavar="TABLE", help="A table with one outcome a subject."),
    list_option("--confirm", "A,B", "Inputs that are known in time, however well they predict."),
    click.option("--rule", help="Readings: how devices are merged, such as median. Default: mean."),
)
_settings_file = click.option("--settings", metavar="FILE", help="A TOML file of settings.")
_source_options = together(
    _settings_file,
    click.option("--kind", metavar="visits|surveys|readings", help="What the rows are."),
    click.option("--subject", metavar="COLUMN", help="The column that names the subject."),
    click.option("--time", metavar="COLUMN", help="A date, timestamp, interval or number."),
    list_option("--categorical", "A,B", "Columns of categories, such as numeric codes."),
    list_option("--ordinal", "A,B", "Columns of ordered levels: fills are one of the levels."),
    list_option("--continuous", "A,B", "Columns of measurements, whatever their values suggest."),
    list_option("--constant", "A,B", "Columns with one value for each subject."),
    list_option("--carry", "A,B", "Columns to show, but never to fill or to fill from."),
    _dataset_settings,
    pairs_option(
        "--skip-if",
        "skip_if",
        "COLUMN=CONDITION",
        "When a question does not apply: 'cigarettes=smoker = 0'.",
        str.partition,
    ),
    click.option(
        "--variable", metavar="COLUMN", help="Long rows: the column of variables or questions."
    ),
    click.option("--value", metavar="COLUMN", help="Long rows: the column of values or answers."),
    list_option(
        "--level", "A,B", "Readings that are averaged, as heart rate. '*' is all the rest."
    ),
    list_option("--amount", "A,B", "Readings that are added up, as steps in an interval."),
    list_option("--total", "A,B", "Readings that are running totals: the last one counts."),
    list_option("--not-worn", "A,B", "Readings for which a device's period of zeros is missing."),
    pairs_option("--unit", "units", "VARIABLE=UNIT", "A reading's unit. load converts to it."),
    *(
        click.option(flag, metavar="COLUMN", help=f"Readings: the column of {what}")
        for flag, what in {
            "--device": "devices. Default: device, if any.",
            "--end-time": "intervals' ends. Default: end_time, if any.",
            "--unit-column": "units. Default: unit, if any.",
            "--timezone-column": "each subject's own time zone.",
            "--version-column": "numbers or times that say which correction came last.",
        }.items()
    ),
)
_outcome_file = click.option(
    "--outcome-file", metavar="FILE", help="A file with one outcome a subject."
)


def _choice(option: str, help: str) -> Callable[[Command], Command]:
    return click.option(
        f"--{option.replace('_', '-')}", type=click.Choice(CHOICES[option]), help=help
    )


def _flag(flag: str, help: str) -> Any:
    return click.option(flag, is_flag=True, default=None, help=help)


_censored = _choice("censored", "What a value such as <19 becomes. Default: an error.")
_file_options = together(
    click.option("--format", type=click.Choice(FORMATS), help="Default: by the file's ending."),
    click.option("--encoding", help="A text file's encoding. Default: utf-8."),
    click.option("--sheet", metavar="NAME", help="Default: the one that has the key columns."),
    list_option("--columns", "A,B", "The columns to read, beside the keys. Default: all."),
    pairs_option("--rename", "rename", "OLD=NEW", "Another name for a column or variable."),
    click.option("--subject-id", metavar="ID", help="The subject of a file that names none."),
    click.option(
        "--time-format",
        metavar="FORMAT",
        help="For an unusual time, as '%d.%m.%Y %Hh'. For 45322, spreadsheet or number.",
    ),
    click.option("--time-of-day", metavar="COLUMN", help="A column to add to the dates in --time."),
    _choice("date_order", "For dates such as 01/02/2024, if no row tells."),
    _choice("decimal", "The decimal mark, if no row tells. The other marks thousands."),
    _censored,
    _choice("repeats", "Which value stands where rows of one subject and time disagree."),
    _flag("--skip-bad-rows", "Keep rows that cannot be read in pgmiss.skipped_rows."),
    _flag("--add-columns", "Let an appended file bring new columns."),
    list_option("--same-scale", "A,B", "Appended columns that only seem to be in another unit."),
    click.option(
        "--dictionary", metavar="FILE", help="REDCap's data dictionary, or a SAS catalog."
    ),
    list_option("--forms", "A,B", "REDCap: the instruments to read. Default: all."),
    list_option("--identifiers", "A,B", "REDCap: the identifiers to store, or '*'. Default: none."),
    pairs_option("--event", "events", "EVENT=TIME", "REDCap: an event's time, such as its day."),
)


@main.command()
@click.argument("name")
@click.argument("file")
@_source_options
@_outcome_file
@click.option("--append", is_flag=True, help="Add rows. Those that are there already count once.")
@click.option("--replace", is_flag=True, help="Replace all the rows.")
@click.option("--dry-run", is_flag=True, help="Show the types and problems, and change nothing.")
@_file_options
@pairs_option(
    "--map", "map", "COLUMN=VARIABLE[@DEVICE][:UNIT]", "A column of a wide file of readings."
)
@click.option("--device-name", metavar="NAME", help="The device of readings that name none.")
@click.option("--duration", metavar="LENGTH", help="The length of readings that have no end.")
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
@_source_options
@click.option("--format", type=click.Choice(["omop"]), help="For an OMOP measurement table.")
@list_option("--concepts", "A,B", "OMOP: the concepts to read. Default: all with numbers.")
@_censored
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
@_dataset_settings
@_outcome_file
@_settings_file
@click.option("--skip-if", metavar="CONDITION", help="When it does not apply, as 'smoker = 0'.")
@click.option(
    "--keep-fresh/--no-keep-fresh", default=None, help="Whether workers refresh it unasked."
)
@click.option("--keep-models", type=int, help="How many published models to keep. Default: 5.")
@click.option(
    "--type",
    type=click.Choice(["continuous", "integer", "ordinal", "categorical", "carried"]),
    help="The variable's type.",
)
@list_option("--levels", "A,B", "The order of an ordinal that is text.")
@click.option("--constant/--varying", default=None, help="Whether it has one value a subject.")
@click.option("--lower", type=float, help="No fill goes below this.")
@click.option("--upper", type=float, help="No fill goes above this.")
@click.option("--unit", help="The unit, for the column's comment.")
@click.option(
    "--measure", type=click.Choice(["level", "amount", "total"]), help="A reading's measure."
)
@click.option(
    "--not-worn/--worn", default=None, help="Whether a device's period of zeros is missing."
)
@click.option("--min-coverage", type=float, help="A period covered less than this is missing.")
@list_option("--reset", "SETTING", "Settings to clear, such as lower,upper.")
def change(
    name: str, variable: str | None, reset: list[str] | None, settings: str | None, **options: Any
) -> None:
    """Change a setting of the dataset NAME, or of its VARIABLE.

    A change that the published fills may not obey withdraws them until the next train.

    \b
    pgmiss set clinic --direction past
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
