"""From a source's rows to a Panel: coding levels, checking numbers, sorting and merging."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Panel, Variable
from pgmiss.errors import InputError

MAX_LEVELS = 1000
# Beyond this, a sum of squares overflows.
MAX_MAGNITUDE = 1e100


def encode(
    variable: Variable, labels: Sequence[str], positions: NDArray[Any], where: Callable[[int], str]
) -> tuple[Variable, Floats]:
    """Code a column that is given as positions in `labels`, with -1 for a gap.

    A category takes its levels from the labels, sorted, so that row order does not matter.
    `where` names a row for an error.
    """
    if variable.categorical:
        variable = replace(variable, levels=tuple(sorted(set(labels))))
    if len(variable.levels) > MAX_LEVELS:
        raise InputError(
            f"Column {variable.name!r} has {len(variable.levels):,} levels; the limit is "
            f"{MAX_LEVELS:,}. Carry it, or group its levels."
        )
    codes = {level: code for code, level in enumerate(variable.levels)}
    values = np.array([*(codes.get(label, -1) for label in labels), np.nan])[positions]
    if (values < 0).any():
        raise InputError(
            f"Column {variable.name!r}, {where(int((values < 0).argmax()))}: the value is not one "
            "of the column's levels. Correct it, or add it to them."
        )
    return variable, values


def check_finite(name: str, values: Floats, where: Callable[[int], str]) -> None:
    too_large = np.abs(values) > MAX_MAGNITUDE
    if too_large.any():
        raise InputError(
            f"Column {name!r}, {where(int(too_large.argmax()))}: the value is infinite, or beyond "
            f"{MAX_MAGNITUDE:g}. Correct it, or leave it empty."
        )


def arrange(
    variables: Sequence[Variable],
    values: Floats,
    time: Floats,
    subjects: Sequence[str],
    subject_of_row: NDArray[Any],
    where: Callable[[int], str],
) -> tuple[Panel, Ints]:
    """Sort rows into a panel, merging duplicates. Also returns each given row's row in the panel.

    Raises InputError, listing the rows, if merged rows hold different values.
    """
    ids, codes = np.unique(np.array(subjects, dtype=np.dtypes.StringDType()), return_inverse=True)
    owners = codes[subject_of_row]
    # Most sources have each subject's rows in order already, and this sort is several times faster.
    order = np.argsort(owners, kind="stable")
    if ((np.diff(time[order]) < 0) & (np.diff(owners[order]) == 0)).any():
        order = np.lexsort((time, owners))
    owners, time, values = owners[order], time[order], values.take(order, axis=1)
    distinct = (np.diff(owners, prepend=-1) != 0) | (np.diff(time, prepend=0) != 0)
    places = np.empty(len(order), np.int64)
    places[order] = np.cumsum(distinct) - 1
    if not distinct.all():
        firsts = np.flatnonzero(distinct)
        highest = np.fmax.reduceat(values, firsts, axis=1)
        values = np.fmin.reduceat(values, firsts, axis=1)
        conflicts = np.argwhere((values < highest).T)
        if len(conflicts):
            listed = "".join(
                f"\n  column {variables[column].name!r}: "
                + ", ".join(where(int(row)) for row in np.flatnonzero(places == place)[:5])
                for place, column in conflicts[:10]
            )
            raise InputError(
                f"Rows with the same subject and time disagree in {len(conflicts):,} cell(s). "
                f"Correct them, or remove the wrong rows:{listed}"
            )
        owners, time = owners[firsts], time[firsts]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    values, present = np.ascontiguousarray(values), ids[owners[starts]].astype(object)
    return Panel(tuple(variables), values, time, np.append(starts, len(time)), present), places


def with_limits(
    panel: Panel, name: str, ends: Floats, places: Ints, where: Callable[[int], str]
) -> Panel:
    """With a variable's bounds, from those of the source's rows, which `arrange` gave `places`."""
    if not len(given := np.flatnonzero(~np.isnan(ends[0]))):
        return panel
    rows, merged = places[given], np.full((2, len(panel)), np.nan)
    merged[:, rows] = ends[:, given]
    differs = (merged[:, rows] != ends[:, given]).any(axis=0)
    if (wrong := differs | ~np.isnan(panel.column(name)[1][rows])).any():
        raise InputError(
            f"Column {name!r}, {where(int(given[wrong.argmax()]))}: rows with the same subject and "
            "time disagree on its limit. Correct them, or remove the wrong rows."
        )
    return replace(panel, limits={**panel.limits, name: merged})
