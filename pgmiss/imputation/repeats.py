"""How likely a gap's value is to be exactly that of a row beside it.

A dose, a height or a teetotaller's drinks repeat exactly, which no spread around a fill describes.
The chance is counted on observed cells, each in turn treated as a gap, for each situation that a
neighbouring value can be in.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel

# A situation is: how often the subject's value changes; how many values it has; whether the other
# neighbour is absent, equal or different; and whether the value is the variable's commonest.
_CHANGE_EDGES, _COUNT_EDGES = (1e-9, 0.2, 0.45), (1, 2, 4, 8)
_SHAPE = len(_CHANGE_EDGES) + 1, len(_COUNT_EDGES) + 1, 3, 2
SITUATIONS = int(np.prod(_SHAPE))
# The chance from which a repeat is likely. A rating on a short scale mostly stays below it.
LIKELY = 0.8
# A variable whose values repeat less often than this is not examined.
_MIN_REPEATS = 0.03
# A neighbour with a lower chance is not a candidate for the gap's value.
_MIN_CHANCE = 0.3
_MAX_CELLS = 5000


def fit(panel: Panel, at: int, past: bool) -> tuple[float, Floats, float]:
    """A variable's commonest value, a neighbour's chance in each situation, and the share of cells
    with a `LIKELY` repeat. The value is NaN if nothing repeats."""
    seen = panel.observed(at)
    if panel.variables[at].constant or (np.diff(seen) == 0).sum() <= _MIN_REPEATS * len(seen):
        return np.nan, np.zeros(SITUATIONS), 0
    values, counts = np.unique(seen, return_counts=True)
    mode, rows = values[counts.argmax()], np.flatnonzero(~panel.gaps[at])
    rows = rows[:: len(rows) // _MAX_CELLS + 1]
    neighbours, situations = _neighbours(panel, at, rows, mode, past)
    # Two equal neighbours are one candidate.
    counted = ~np.isnan(neighbours) & [np.ones(len(rows), bool), neighbours[0] != neighbours[1]]
    hits = (neighbours == panel.values[at, rows])[counted]
    cases = np.bincount(situations[counted], minlength=SITUATIONS)
    chances = np.bincount(situations[counted], hits, SITUATIONS) / (cases + 1)
    return mode, chances, cases[chances >= LIKELY].sum() / len(rows)


def candidates(
    panel: Panel, at: int, rows: Ints, mode: float, chances: Floats, past: bool
) -> tuple[Floats, Floats]:
    """For `rows`: the (2, rows) neighbouring values that each is likely to repeat, or NaN; and the
    chance that it repeats one of them."""
    neighbours, situations = _neighbours(panel, at, rows, mode, past)
    each = chances[situations]
    each[np.isnan(neighbours) | (each < _MIN_CHANCE)] = 0
    total = np.where(neighbours[0] == neighbours[1], each[0], each[0] + each[1])
    return np.where(each > 0, neighbours, np.nan), total


def _neighbours(panel: Panel, at: int, rows: Ints, mode: float, past: bool) -> tuple[Floats, Ints]:
    """The (2, rows) values before and after `rows`, and their situations, as if each row alone
    were a gap. With no value on either side, `mode` stands in for the one before."""
    seen = np.flatnonzero(~panel.gaps[at])
    values, subjects = np.append(panel.values[at, seen], np.nan), panel.subject_of_row[rows]
    # From here on, positions are among the observed values.
    positions = np.append(0, np.cumsum(~panel.gaps[at]))
    first, here, following = positions[panel.starts[subjects]], positions[rows], positions[rows + 1]
    end = following if past else positions[panel.starts[subjects + 1]]
    before = np.where(here > first, values[here - 1], np.nan)
    after = np.where(following < end, values[following], np.nan)
    running = np.append(0, np.cumsum(values[1:] != values[:-1]))
    changes = running[np.maximum(here - 1, first)] - running[first]
    changes += running[np.maximum(end - 1, following)] - running[following]
    count, both = here - first + end - following, (here > first) & (following < end)
    neighbours = np.array([np.where(count > 0, before, mode), after])
    situation = (
        np.digitize(changes / np.maximum(count - 1 - both, 1), _CHANGE_EDGES),
        np.digitize(count, _COUNT_EDGES),
        both * (1 + (before != after)),
        neighbours == mode,
    )
    return neighbours, np.asarray(np.ravel_multi_index(situation, _SHAPE))
