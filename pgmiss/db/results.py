"""A model's results, as rows of the private tables that hold them.

A variable's columns are named by a letter and its position: f3 is the fill, o3 the code of its
origin, p3 the probability of a filled category, and l3 and u3 the ends of a number's interval.
For a censored cell, lo3 and up3 are the bounds that its fill was made under.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from pgmiss.core.fills import Fills, Forecasts, Predictions
from pgmiss.core.panel import Floats, Variable
from pgmiss.db.snapshot import Snapshot, limit_columns
from pgmiss.errors import InputError


def tables(
    snapshot: Snapshot, fills: Fills, model_id: int, predictor_id: int | None, codes: Sequence[int]
) -> Iterator[tuple[str, pa.Table]]:
    """Pairs of a table, such as "fills", and rows for it. `codes` stand for `fills.origins`."""
    yield "fills", _fill_rows(snapshot, fills, model_id, np.array(codes, np.int16))
    if fills.bounds is not None:
        yield "bounds", _bound_rows(snapshot, fills, fills.bounds)
    yield from (("draws", rows) for rows in _draw_rows(snapshot, fills))
    if fills.forecasts:
        yield "forecasts", _forecast_rows(snapshot, fills.forecasts, model_id)
    if fills.predictions and predictor_id:
        yield "predictions", _prediction_rows(snapshot, fills.predictions, predictor_id)


def _keys(snapshot: Snapshot, rows: np.ndarray, model_id: int | None = None) -> dict[str, Any]:
    panel = snapshot.panel
    return {
        "subject": pa.array(panel.subjects, pa.string()).take(panel.subject_of_row[rows]),
        "time": snapshot.times.take(rows),
    } | ({"model_id": np.full(len(rows), model_id)} if model_id else {})


def _limits(snapshot: Snapshot, rows: np.ndarray) -> dict[str, pa.Array]:
    return {
        column: pa.array(end[rows], from_pandas=True)
        for name, ends in snapshot.panel.limits.items()
        for column, end in zip(limit_columns(snapshot.layout.columns[name]), ends, strict=True)
    }


def _forecast_rows(snapshot: Snapshot, forecasts: Sequence[Forecasts], model_id: int) -> pa.Table:
    parts = pa.concat_tables(
        pa.table(
            {
                "place": np.full(len(each.rows), snapshot.layout.columns[each.variable].position),
                "steps_ahead": np.full(len(each.rows), each.steps_ahead),
                "periods_ahead": np.full(len(each.rows), each.periods_ahead),
                "value": each.value,
                "lower": pa.array(each.lower, from_pandas=True),
                "upper": pa.array(each.upper, from_pandas=True),
            }
        )
        for each in forecasts
    )
    keys = _keys(snapshot, np.concatenate([each.rows for each in forecasts]), model_id)
    return pa.table(keys | dict(zip(parts.column_names, parts.columns, strict=True)))


def _prediction_rows(snapshot: Snapshot, made: Predictions, model_id: int) -> pa.Table:
    subjects = snapshot.panel.subject_of_row[made.rows]
    columns = _keys(snapshot, made.rows, model_id)
    columns |= {"trained_on": made.trained_on, "latest": np.diff(subjects, append=-1) != 0}
    return pa.table(columns | {k: pa.array(v, from_pandas=True) for k, v in made.columns.items()})


def _fill_rows(snapshot: Snapshot, fills: Fills, model_id: int, codes: np.ndarray) -> pa.Table:
    """The rows that have a gap, with values only in the gaps. With `whole_rows`, every value."""
    whole = snapshot.layout.whole_rows
    rows = np.flatnonzero(fills.sources.any(axis=0) | whole)
    columns = _keys(snapshot, rows, model_id) | _limits(snapshot, rows)
    for at, variable in enumerate(fills.variables):
        column, sources = snapshot.layout.columns[variable.name], fills.sources[at, rows]
        values, probability = fills.values[at], fills.probability[at]
        if column.filled_with_probability and at in fills.probability_of_one:
            variable, values = replace(variable, levels=()), fills.as_numbers(at)
            probability = np.where(fills.filled_with_probability(at), np.nan, probability)
        values = np.where(fills.filled[at, rows] | whole, values[rows], np.nan)
        columns[f"f{column.position}"] = _typed(variable, column.filled_type, values)
        columns[f"o{column.position}"] = pa.array(codes[sources], mask=sources == 0)
        if variable.categorical:
            columns[f"p{column.position}"] = pa.array(probability[rows], from_pandas=True)
    return pa.table(columns)


def _bound_rows(snapshot: Snapshot, fills: Fills, bounds: Floats) -> pa.Table:
    known = ~np.isnan(bounds[0]) & fills.filled
    rows = np.flatnonzero(known.any(axis=0))
    columns = _keys(snapshot, rows)
    for at in np.flatnonzero(known.any(axis=1)):
        position = snapshot.layout.columns[fills.variables[at].name].position
        for prefix, ends in zip("lu", bounds[:, at], strict=True):
            columns[f"{prefix}{position}"] = pa.array(ends[rows], mask=~known[at, rows])
    return pa.table(columns)


def _draw_rows(snapshot: Snapshot, fills: Fills) -> Iterator[pa.Table]:
    if fills.drawn is None:
        return
    rows = np.flatnonzero(fills.drawn.any(axis=0))
    shared = _keys(snapshot, rows) | _limits(snapshot, rows)
    for draw, cells in enumerate(fills.draws, 1):
        values = np.full((len(fills.variables), len(rows)), np.nan)
        values[fills.drawn[:, rows]] = cells
        columns = shared | {"draw": np.full(len(rows), draw)}
        for variable, line in zip(fills.variables, values, strict=True):
            column = snapshot.layout.columns[variable.name]
            columns[f"f{column.position}"] = _typed(variable, column.filled_type, line)
        yield pa.table(columns)


def _typed(variable: Variable, kind: str, values: Floats) -> pa.Array:
    """A panel's values as a column of the SQL type `kind`. NaN becomes NULL."""
    empty = np.isnan(values)
    if variable.levels:
        picks = pa.array(np.nan_to_num(values).astype(np.int32), mask=empty)
        return pa.array(variable.levels, pa.string()).take(picks)
    if kind in ("smallint", "integer", "bigint"):
        if (np.abs(values) >= 2**53).any():
            raise InputError(
                f"Column {variable.name!r} is too large for an ordinal. Change its type."
            )
        return pa.array(np.nan_to_num(values).astype(np.int64), mask=empty)
    # PostgreSQL refuses a double that is too small for a real.
    return pa.array(values.astype("f4" if kind == "real" else "f8"), mask=empty)
