"""The folds of the calibration: observed cells to hide, in patterns like the real gaps."""

from collections.abc import Sequence

import numpy as np

from pgmiss.core.panel import Mask, Panel
from pgmiss.evaluation.hiding import borrowed_gaps

_FOLDS = 4
# Of a variable's observed cells, a fold hides at most this share as other subjects' gaps.
_MAX_BORROWED = 0.2


def hide(panel: Panel, positions: Sequence[int], random: np.random.Generator) -> Mask:
    """(folds, variables, rows). Each fold gives every subject another subject's gaps.

    The remaining cells of the variables at `positions` are divided among the folds, since a share
    is estimated best from all cells.
    """
    hidden = np.array([_borrowed(panel, random) for _ in range(_FOLDS)])
    for at in positions:
        fold = (random.random(len(panel)) * _FOLDS) // max(_single_share(panel, at), 1e-9)
        if panel.variables[at].constant:
            fold = fold[panel.first_of_row]
        left = ~hidden[:, at].any(axis=0) & ~panel.gaps[at]
        hidden[:, at] |= left & (fold == np.arange(_FOLDS)[:, None])
    return hidden


def _borrowed(panel: Panel, random: np.random.Generator) -> Mask:
    """Other subjects' gaps. Where they are too many, whole runs of them are left out."""
    hidden, by_run = borrowed_gaps(panel, random), random.random(len(panel))
    for variable, cells, gaps in zip(panel.variables, hidden, panel.gaps, strict=True):
        begins = np.roll(~(cells | gaps), 1) | np.isinf(panel.steps)
        cells &= by_run[panel.before(begins)] * cells.sum() < _MAX_BORROWED * (~gaps).sum()
        if variable.constant:
            cells[:] = cells[panel.first_of_row] & ~gaps
    return hidden


def _single_share(panel: Panel, at: int) -> float:
    """The share of a variable's remaining cells to divide among the folds."""
    gaps = panel.gaps[at]
    if not gaps.any():
        # The other variables' real gaps always have this one beside them, so most folds should.
        return 1 / _FOLDS
    # A single hidden cell with nothing after it is the last before a dropout, and may be its cause.
    # It would bias the fills after dropouts, so the more of the gaps are those, the fewer are used.
    dropped = (panel.after(~gaps) < 0) & (panel.before(~gaps) >= 0)
    return float(min(2 * (1 - dropped[gaps].mean()), 1))
