"""Whether a variable is still on the scale that a model learned, or has changed its unit or codes.

A model keeps a few of each variable's cells as witnesses. They are picked by a hash of subject and
time, so that the same ones are picked from the data later, and can be compared in pairs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pgmiss.panel import Floats, Panel, Variable
from pgmiss.storage import Arrays

_WITNESSES, _ROWS_SEARCHED = 500, 50_000
# Corrections and typing errors change values too, but only a conversion keeps their order.
_FEWEST_PAIRS, _LEAST_RANK_CORRELATION, _LEAST_SHIFT = 8, 0.9, 0.2
_NEARLY_ALL = 0.9
# Converting a few subjects' values is most likely a correction, to the unit of all the others.
_FEWEST_SUBJECTS = 5


@dataclass(frozen=True)
class Rescaled:
    variable: str
    mostly: bool  # and else for some of its rows only

    def __str__(self) -> str:
        return f"{'' if self.mostly else 'part of '}{self.variable!r}"


def witnesses(panel: Panel) -> Arrays:
    """Their keys and values, each (variables, witnesses), with NaN where there are too few."""
    shape = (len(panel.variables), min(_WITNESSES, len(panel)))
    keys, values = np.zeros(shape, np.uint64), np.full(shape, np.nan)
    order = np.argsort(panel.row_keys)[:_ROWS_SEARCHED]
    for at, (variable, column) in enumerate(zip(panel.variables, panel.values, strict=True)):
        # Zero is the same in most units.
        telling = ~np.isnan(found := column[order]) & ((found != 0) | bool(variable.levels))
        rows = order[telling][:_WITNESSES]
        keys[at, : len(rows)], values[at, : len(rows)] = panel.row_keys[rows], column[rows]
    return {"witness.keys": keys, "witness.values": values}


def find_rescaled(
    trained: tuple[Variable, ...], learned: Arrays, panel: Panel, most_rows: bool
) -> list[Rescaled]:
    """Of the variables and arrays of a model, and some subjects' rows now.

    Unless those are `most_rows` of the data, or a sample of them, they may differ from the training
    rows for good reasons, and only pairs count.
    """
    now, found = witnesses(panel.aligned(trained)), []
    for at, variable in enumerate(trained):
        (old_keys, old), (new_keys, new) = _cells(learned, at), _cells(now, at)
        _, here, there = np.intersect1d(old_keys, new_keys, return_indices=True)
        changed = ~np.isclose(old[here], new[there], rtol=0.02, atol=0)
        if not variable.levels and _is_conversion(old[here][changed], new[there][changed]):
            mostly = most_rows and changed.mean() > _NEARLY_ALL
            rows = np.isin(panel.row_keys, new_keys[there][changed])
            if mostly or len(np.unique(panel.subject_of_row[rows])) >= _FEWEST_SUBJECTS:
                found.append(Rescaled(variable.name, mostly))
        elif len(changed) and changed.mean() <= _NEARLY_ALL:
            continue
        elif most_rows and len(old) and len(new) and _lies_apart(variable, old, new):
            found.append(Rescaled(variable.name, True))
    return found


def _cells(arrays: Arrays, at: int) -> tuple[NDArray[np.uint64], Floats]:
    if "witness.keys" in arrays:
        keys, values = arrays["witness.keys"][at], arrays["witness.values"][at]
    else:
        # A model of release 0.3.0 knows only its range.
        keys, values = np.zeros(2, np.uint64), np.array([arrays["least"][at], arrays["most"][at]])
    return keys[~np.isnan(values)], values[~np.isnan(values)]


def _is_conversion(before: Floats, after: Floats) -> bool:
    if len(before) < _FEWEST_PAIRS or not (np.ptp(before) and np.ptp(after)):
        return False
    ranks = [np.searchsorted(np.sort(each), each) for each in (before, after)]
    # A score that is turned upside down is converted too.
    in_order = abs(np.corrcoef(np.array(ranks, float))[0, 1]) > _LEAST_RANK_CORRELATION
    return bool(in_order and np.median(np.abs(after - before)) > _LEAST_SHIFT * before.std())


def _lies_apart(variable: Variable, old: Floats, new: Floats) -> bool:
    if variable.levels:
        return bool(np.mean(new >= len(variable.levels)) > 0.5)
    low, high = np.quantile(old, [0.05, 0.95], method="nearest")
    # With each value once too, so that a code such as 999 cannot pass for a unit, however common.
    middles = np.array([np.median(new), np.median(np.unique(new))])
    return bool(np.ptp(new) and ((middles < low) | (middles > high)).all())
