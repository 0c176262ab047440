"""Which observed cells to hide, to see how a method's chances fare on cells like the real gaps."""

from collections.abc import Sequence

import numpy as np

from pgmiss.core.panel import Mask, Panel
from pgmiss.evaluation.hiding import borrowed_gaps

TRIALS = 4
# Of a variable's observed cells, a trial hides at most this share by other subjects' gaps.
_MOST_BORROWED = 0.2


def hide(panel: Panel, positions: Sequence[int], random: np.random.Generator) -> Mask:
    """(trials, variables, rows). Each trial gives every subject another's gaps.

    The cells that are then left of the variables at `positions` are dealt out among the trials,
    since a share is known best from all of them.
    """
    hidden = np.array([_borrowed(panel, random) for _ in range(TRIALS)])
    for at in positions:
        trial = (random.random(len(panel)) * TRIALS) // max(_dealt_share(panel, at), 1e-9)
        if panel.variables[at].constant:
            trial = trial[panel.first_of_row]
        left = ~hidden[:, at].any(axis=0) & ~panel.gaps[at]
        hidden[:, at] |= left & (trial == np.arange(TRIALS)[:, None])
    return hidden


def _borrowed(panel: Panel, random: np.random.Generator) -> Mask:
    """Where there are too many, whole runs of them are left out."""
    hidden, by_run = borrowed_gaps(panel, random), random.random(len(panel))
    for variable, cells, gaps in zip(panel.variables, hidden, panel.gaps, strict=True):
        begins = np.roll(~(cells | gaps), 1) | np.isinf(panel.steps)
        cells &= by_run[panel.before(begins)] * cells.sum() < _MOST_BORROWED * (~gaps).sum()
        if variable.constant:
            cells[:] = cells[panel.first_of_row] & ~gaps
    return hidden


def _dealt_share(panel: Panel, at: int) -> float:
    gaps = panel.gaps[at]
    if not gaps.any():
        # The other variables' real gaps always have this one beside them, so most trials should.
        return 1 / TRIALS
    # A lone cell with nothing after it is the last before a dropout, which may have been its cause.
    # It would mislead about the gaps of dropouts, so where those are all there is, none is dealt.
    dropped = (panel.after(~gaps) < 0) & (panel.before(~gaps) >= 0)
    return float(min(2 * (1 - dropped[gaps].mean()), 1))
