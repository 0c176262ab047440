"""What the commands print. Results go to standard output, and progress to standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from pgmiss.api.dataset import Dataset
from pgmiss.core.results import JobResult, Loaded, Preview, count
from pgmiss.db.query import expect, optional
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError

if TYPE_CHECKING:
    from pgmiss.jobs.assessment import Evaluation

_SECONDS_A_LINE = 10


@contextmanager
def stages() -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    said = time.monotonic()

    def log(stage: str) -> None:
        nonlocal said
        if time.monotonic() - said > _SECONDS_A_LINE:
            click.echo(stage, err=True)
            said = time.monotonic()

    if not console.is_terminal:
        yield log
        return
    columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage: bar.update(task, description=stage)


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


def show_load(dataset: Dataset, with_columns: bool) -> None:
    loaded = dataset.loaded
    assert loaded is not None
    click.echo(f"Loaded {count(loaded.rows_stored, 'row')} into {dataset.name}.")
    _show_account(loaded)
    if with_columns:
        show_columns(dataset)
    show_next_step(dataset)


def show_preview(preview: Preview) -> None:
    if preview.columns:
        header = ("column", "role", "type", "stored as", "missing")
        table(header, ((*row[:-1], _percent(row.missing_share)) for row in preview.columns))
    _show_inferred(preview.inferred.items())
    if preview.loaded:
        rest = ", were it not for the problems" if preview.problems else ""
        click.echo(f"{count(preview.loaded.rows_stored, 'row')} would be loaded{rest}.")
        _show_account(preview.loaded)
    for problem in preview.problems:
        click.echo(f"Problem: {problem}")
    click.echo("This was a dry run: nothing was changed.")


def _show_account(loaded: Loaded) -> None:
    if repeats := loaded.rows_read - loaded.rows_stored:
        click.echo(f"{count(repeats, 'row')} repeated another and counted once.")
    if loaded.corrections:
        click.echo(f"{count(loaded.corrections, 'row')} replaced an earlier value.")
    if loaded.absent_columns:
        click.echo(f"Not in the file, so empty in its rows: {', '.join(loaded.absent_columns)}.")
    if loaded.skipped:
        click.echo(f"{count(loaded.skipped, 'row')} could not be read. See pgmiss.skipped_rows.")
    for remark in loaded.remarks:
        click.echo(remark)


def show_unmatched(dataset: Dataset, options: dict[str, Any]) -> None:
    """If `options` may have brought outcomes."""
    brought = any(options.get(each) for each in ("outcome_file", "outcome_table", "settings"))
    if brought and (unmatched := dataset.unmatched_outcomes()):
        click.echo(unmatched)


def show_next_step(dataset: Dataset) -> None:
    status = dataset.status()
    command = {"needs training": "train", "needs refresh": "refresh"}.get(status["state"])
    if command:
        aim = "fill the gaps and predict" if status["outcome"] else "fill the gaps"
        click.echo(f"To {aim}, run: pgmiss {command} {dataset.name}")


def show_columns(dataset: Dataset, drift: bool = False) -> None:
    server = dataset.server
    [(time_unit, source, step, timezone)] = server.rows(
        "select time_unit, source, step, timezone from pgmiss.datasets where name = %s",
        dataset.name,
    )
    query = """
        select variable, concat_ws(', ', type, case when constant then 'constant' end) as type,
            measure, rule, unit,
            lower, upper, array_to_string(missing_codes, ', '), alpha,
            case when alpha > 0 then half_life end, missing_share
        from pgmiss.variables where dataset = %s order by position
    """
    header = [
        "variable",
        "type",
        "measure",
        "rule",
        "unit",
        "lower",
        "upper",
        "missing codes",
        "alpha",
    ]
    header += [f"half-life ({time_unit})", "missing at training", "now", "in new rows"]
    if step:
        click.echo(f"Periods of {step}{f', cut in {timezone}' if timezone else ''}.")
    later = _drift(server, dataset.name) if drift and source else {}
    table(
        header,
        (
            (name, *facts, *map(_percent, later.get(name, (missing_share, None, None))))
            for name, *facts, missing_share in server.rows(query, dataset.name)
        ),
    )
    query = "select variable, inferred from pgmiss.variables where dataset = %s order by position"
    _show_inferred(server.rows(query, dataset.name))


def _show_inferred(notes: Iterable[Sequence[object]]) -> None:
    """Pairs of a variable and what was inferred about it, if anything."""
    for variable, note in notes:
        if note:
            click.echo(f"{variable}: {note}")


def _percent(share: object) -> str | None:
    return None if share is None else f"{share:.0%}"


def _drift(server: Server, name: str) -> dict[object, list[float | None]]:
    try:
        rows = server.rows("select * from pgmiss.drift(%s)", name)
    except DatabaseError:
        return {}  # The source cannot be read, which the dataset's state says.
    return {variable: [optional(float, each) for each in shares] for variable, *shares in rows}


def _largest_drift(server: Server, name: str) -> str | None:
    changes = [
        (abs(later - then), f"{variable} {then:.0%} to {later:.0%}")
        for variable, (then, now, new) in _drift(server, name).items()
        if then is not None and (later := now if new is None else new) is not None
    ]
    return max(changes)[1] if changes and max(changes)[0] >= 0.01 else None


def show_datasets(server: Server, name: str | None = None) -> None:
    query = """
        select name, state, nullif(changed_subjects, 0), refreshed_at, method || ' #' || model_id,
            rmse, best_baseline,
            (select min(next_run_at) from pgmiss.schedules where dataset = name) as next_run
        from pgmiss.datasets d, lateral (
            select min(value) filter (where not baseline), min(value) filter (where baseline)
            from pgmiss.scores
            where dataset = d.name and published and variable is null and metric = 'rmse'
        ) scores (rmse, best_baseline)
        where name = coalesce(%s, name) order by name
    """
    if not (rows := server.rows(query, name)):
        click.echo("There is no dataset yet. Make one with pgmiss load, or try pgmiss demo.")
        return
    header = ("dataset", "state", "changed", "filled", "model", "RMSE", "best baseline", "next run")
    table(
        (*header, "drift in missing"),
        (
            (
                *row,
                None if row[header.index("RMSE")] is None else _largest_drift(server, str(row[0])),
            )
            for row in rows
        ),
    )


def show_problems(server: Server, name: str | None) -> bool:
    query = "select dataset, problem, remedy from pgmiss.problems "
    query += "where dataset = coalesce(%s, dataset) order by 1"
    problems = server.rows(query, name)
    for dataset, problem, remedy in problems:
        click.echo(f"{dataset}: {problem} Run: {remedy}")
    return bool(problems)


def show_models(dataset: Dataset) -> None:
    query = """
        select model_id, method || case when is_predictor then ' (predictor)' else '' end,
            trained_at, row_count, case when published then 'published'
            when published_at is null then 'rejected' else 'earlier' end, verdict
        from pgmiss.models where dataset = %s order by model_id desc
    """
    if rows := dataset.server.rows(query, dataset.name):
        table(("model", "method", "trained", "rows", "", "verdict"), rows)


def show_jobs(server: Server, name: str | None) -> None:
    query = """
        select id, dataset, task, status, requested_at, case when status = 'running'
            then stage || ', ' || round(100 * progress) || '%%' else coalesce(message, error) end
        from pgmiss.jobs where dataset = coalesce(%s, dataset) order by id desc limit 20
    """
    if rows := server.rows(query, name):
        table(("job", "dataset", "task", "status", "requested", ""), reversed(rows))
    else:
        click.echo("There is no job.")


def show_schedules(server: Server) -> None:
    query = """
        select dataset, task, cron, timezone, arguments ->> 'method',
            to_char(next_run_at at time zone timezone, 'Dy YYYY-MM-DD HH24:MI')
        from pgmiss.schedules order by 1, 2
    """
    if rows := server.rows(query):
        table(("dataset", "task", "cron", "time zone", "method", "next run, in that zone"), rows)
    else:
        click.echo("There is no schedule. Make one with pgmiss schedule set.")


def show_scores(dataset: Dataset) -> None:
    query = """
        select method, baseline, cells, min(value) filter (where metric = 'mae') as mae,
            min(value) filter (where metric = 'rmse') as rmse
        from pgmiss.scores where dataset = %s and published and variable is null
        group by 1, 2, 3 order by rmse, baseline
    """
    if not (rows := dataset.server.rows(query, dataset.name)):
        return
    best, best_is_baseline, cells, *_ = rows[0]
    click.echo(f"Error on {count(expect(int, cells), 'hidden cell')}, in standard deviations:")
    table(
        ("method", "MAE", "RMSE", ""),
        (
            (method, f"{mae:.3f}", f"{rmse:.3f}", "baseline" if baseline else "published")
            for method, baseline, _, mae, rmse in rows
        ),
    )
    if best_is_baseline:
        click.echo(f"A baseline did better. To use it: pgmiss train {dataset.name} --method {best}")


def show_outcome_scores(dataset: Dataset) -> None:
    query = """
        select validation, cells, method, baseline, variable, jsonb_object_agg(metric, value)
        from pgmiss.scores
        where dataset = %s and published and validation in ('unseen subjects', 'forward in time')
        group by 1, 2, 3, 4, 5
        order by validation desc, baseline, min(value) filter (where metric in ('brier', 'rmse'))
    """
    if not (rows := dataset.server.rows(query, dataset.name)):
        return
    names = {
        "auroc": "AUROC",
        "macro_f1": "macro F1",
        "brier": "Brier",
        "mae": "MAE",
        "rmse": "RMSE",
    }
    outcome = rows[0][-2]
    click.echo(f"Predicting {outcome}:")
    table(
        ("tested on", "outcomes", "predictor", *names.values(), ""),
        (
            (*about, *map(expect(dict, figures).get, names), None if baseline else "published")
            for *about, baseline, _, figures in rows
        ),
    )


def show_evaluation(evaluation: "Evaluation", by_variable: bool) -> None:
    scores, together = evaluation.scores, evaluation.scores["variable"].isna()
    errors = scores[together].pivot(index=["method", "seconds"], columns="metric", values="value")
    click.echo(f"Error on {count(scores['cells'][0], 'hidden cell')}, in standard deviations:")
    table(
        ("method", "MAE", "RMSE", "seconds"),
        (
            (row.method, f"{row.mae:.3f}", f"{row.rmse:.3f}", f"{row.seconds:.1f}")
            for row in errors.sort_values("rmse").reset_index().itertuples()
        ),
    )
    if by_variable:
        each = scores[~together & (scores["metric"] != "rmse")]
        wide = each.pivot(
            index=["variable", "metric"], columns="method", values="value"
        ).reset_index()
        table(list(wide.columns), wide.itertuples(index=False))
    click.echo(evaluation.message)


def show_training(dataset: Dataset, outcome: JobResult) -> None:
    click.echo(outcome.message)
    if outcome.published:
        show_columns(dataset)
        show_scores(dataset)
    show_outcome_scores(dataset)
