"""What the commands print. Results go to standard output, and progress to standard error."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from pgmiss.client import Database, Dataset
from pgmiss.results import Outcome


@contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage: bar.update(task, description=stage)


def _rows(database: Database, query: str, *parameters: Any) -> list[Any]:
    with database.server.transaction(snapshot=True) as cursor:
        return cursor.execute(query, parameters).fetchall()


def _cell(value: Any) -> Text:
    """As Text, which Rich does not read as markup."""
    if isinstance(value, float):
        value = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    elif isinstance(value, datetime):
        value = value.astimezone().strftime("%Y-%m-%d %H:%M")
    return Text("" if value is None else str(value))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Columns with nothing in them are left out."""
    rows = list(rows)
    used = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at in used:
        shown.add_column(_cell(header[at]), overflow="fold")
    for row in rows:
        shown.add_row(*(_cell(row[at]) for at in used))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print("", shown, "", sep="\n")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def show_load(dataset: Dataset, with_columns: bool) -> None:
    loaded = dataset.loaded
    assert loaded is not None
    click.echo(f"Loaded {_count(loaded.rows_stored, 'row')} into {dataset.name}.")
    if repeats := loaded.rows_read - loaded.rows_stored:
        click.echo(f"{_count(repeats, 'row')} repeated another and counted once.")
    if loaded.absent_columns:
        click.echo(f"Not in the file, so empty in its rows: {', '.join(loaded.absent_columns)}.")
    if with_columns:
        show_columns(dataset)
    show_next_step(dataset)


def show_next_step(dataset: Dataset) -> None:
    command = {"needs training": "train", "needs refresh": "refresh"}.get(dataset.status()["state"])
    if command:
        click.echo(f"To fill the gaps, run: pgmiss {command} {dataset.name}")


def show_columns(dataset: Dataset) -> None:
    unit = _rows(
        dataset.database, "select time_unit from pgmiss.datasets where name = %s", dataset.name
    )
    query = """
        select variable, type || case when constant then ', constant' else '' end as type, unit,
            lower, upper, array_to_string(missing_codes, ', '), round(100 * missing_share) || '%%',
            alpha, case when alpha > 0 then half_life end
        from pgmiss.variables where dataset = %s order by position
    """
    header = ("variable", "type", "unit", "lower", "upper", "missing codes", "missing", "alpha")
    table(
        (*header, f"half-life ({unit[0].time_unit})"), _rows(dataset.database, query, dataset.name)
    )


def show_datasets(database: Database, name: str | None = None) -> None:
    query = """
        select name, kind, state, nullif(changed_subjects, 0), method, model_id, trained_at,
            refreshed_at
        from pgmiss.datasets where name = coalesce(%s, name) order by name
    """
    if rows := _rows(database, query, name):
        table(("dataset", "kind", "state", "changed", "method", "model", "trained", "filled"), rows)
    else:
        click.echo("There is no dataset yet. Make one with pgmiss load, or try pgmiss demo.")


def show_scores(dataset: Dataset) -> None:
    query = """
        select method, baseline, cells, min(value) filter (where metric = 'mae') as mae,
            min(value) filter (where metric = 'rmse') as rmse
        from pgmiss.scores where dataset = %s and published and variable is null
        group by 1, 2, 3 order by rmse, baseline
    """
    if not (rows := _rows(dataset.database, query, dataset.name)):
        return
    click.echo(f"Error on {_count(rows[0].cells, 'hidden cell')}, in standard deviations:")
    table(
        ("method", "MAE", "RMSE", ""),
        (
            (
                row.method,
                f"{row.mae:.3f}",
                f"{row.rmse:.3f}",
                "baseline" if row.baseline else "published",
            )
            for row in rows
        ),
    )
    if rows[0].baseline:
        click.echo(
            "A baseline did better. To use it: "
            f"pgmiss train {dataset.name} --method {rows[0].method}"
        )


def _show_cells(outcome: Outcome) -> None:
    methods = ", ".join(f"{count:,} by {method}" for method, count in outcome.filled.items())
    click.echo(f"Filled {_count(sum(outcome.filled.values()), 'cell')}{methods and ': '}{methods}.")
    for reason, count in outcome.left_empty.items():
        click.echo(f"Left {_count(count, 'cell')} empty: {reason}.")


def show_training(dataset: Dataset, outcome: Outcome) -> None:
    click.echo(f"Published model {outcome.model_id} in pgmiss.{dataset.name}_imputed.")
    _show_cells(outcome)
    show_columns(dataset)
    show_scores(dataset)


def show_refresh(outcome: Outcome) -> None:
    if not outcome.subjects:
        click.echo("Nothing has changed.")
        return
    click.echo(f"Refreshed {_count(outcome.subjects, 'subject')} with model {outcome.model_id}.")
    _show_cells(outcome)
