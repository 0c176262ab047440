"""Masks of observed cells that mimic the real gaps, so that a score on them holds for the gaps.

A mask is (variables, rows), as a panel's values are.
"""

import numpy as np

from pgmiss.core.panel import Mask, Panel

# Runs average at most ten rows, so that a long series still yields many separate ones.
_MAX_PERSISTENCE = 0.9
# Another subject's pattern of gaps is applied to blocks of this many rows.
_BLOCK_ROWS = 12


def hide(panel: Panel, share: float, random: np.random.Generator) -> Mask:
    """A mask of about `share` of the observed cells, with the pattern of the panel's gaps.

    Up to half copy other subjects' gaps, so that variables that go missing together are hidden
    together. The rest come from `hide_in_runs`.
    """
    borrowed = borrowed_gaps(panel, random)
    borrowed_share = borrowed.sum() / max((~panel.gaps).sum(), 1)
    position = np.arange(len(panel)) - panel.first_of_row
    chosen = random.random(len(panel)) * borrowed_share < share / 2
    borrowed &= chosen[np.cumsum(position % _BLOCK_ROWS == 0) - 1]
    hidden = hide_in_runs(panel, share - min(borrowed_share, share / 2), random, borrowed)
    hidden[[each.hindsight for each in panel.variables]] = False
    return hidden


def hide_in_runs(
    panel: Panel, share: float, random: np.random.Generator, also: Mask | bool = False
) -> Mask:
    """A mask of about `share` of the observed cells, in addition to those in `also`.

    It matches the real gaps in the share that are whole rows, and in the length of runs. Of a
    variable with two values or more, at least one is hidden and at least one is kept.
    """
    varying = panel.gaps[~np.logical_or(panel.constants, panel.gaps.all(axis=1))]
    empty = np.asarray(varying.all(axis=0)) & (len(varying) > 0)
    row_share = empty.sum() * len(varying) / max(varying.sum(), 1)
    rows = runs(panel, _persistence(panel, empty, np.ones_like(empty)), share * row_share, random)
    hidden = np.zeros_like(panel.gaps) | also
    for cells, gaps in zip(hidden, panel.gaps, strict=True):
        single = runs(panel, _persistence(panel, gaps, ~empty), share * (1 - row_share), random)
        cells |= (rows | single) & ~gaps
        observed = np.flatnonzero(~gaps)
        if len(observed) > 1 and not cells.any():
            cells[random.choice(observed)] = True
        if len(observed) and cells[observed].all():
            cells[random.choice(observed)] = False
    return hidden


def borrowed_gaps(panel: Panel, random: np.random.Generator) -> Mask:
    """A mask that gives each subject the gaps of a random subject, from a random row on."""
    sizes, subject = np.diff(panel.starts), panel.subject_of_row
    donors = random.integers(0, len(sizes), len(sizes))
    offsets = sizes[donors] - sizes
    # A subject that draws itself needs an offset, or nothing would be hidden.
    offsets = np.where(donors == np.arange(len(sizes)), sizes, np.maximum(offsets, 1))
    shifts = panel.starts[donors] + random.integers(0, offsets) - panel.starts[:-1]
    source = (np.arange(len(panel)) + shifts[subject]) % max(len(panel), 1)
    return panel.gaps[:, source] & ~panel.gaps


def _persistence(panel: Panel, gaps: Mask, counted: Mask) -> float:
    """P(gap | gap in the row before) - P(gap | value in the row before), on `counted` rows."""
    pairs = counted[1:] & counted[:-1] & np.isfinite(panel.steps[1:])
    then, now = gaps[:-1][pairs], gaps[1:][pairs]
    if then.all() or not then.any():
        return 0.0
    return float(np.clip(now[then].mean() - now[~then].mean(), 0, _MAX_PERSISTENCE))


def runs(panel: Panel, persistence: float, share: float, random: np.random.Generator) -> Mask:
    """(rows,): about `share` of them, in runs that continue with probability `persistence`."""
    begins = (random.random(len(panel)) >= persistence) | np.isinf(panel.steps)
    chosen: Mask = (random.random(len(panel)) < share)[np.cumsum(begins) - 1]
    return chosen
