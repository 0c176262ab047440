"""Which observed cells to hide, so that a score speaks for the real gaps."""

import numpy as np

from pgmiss.panel import Mask, Panel

# Runs average at most ten rows, so that a long series still yields many separate ones.
_MAX_PERSISTENCE = 0.9


def hide(panel: Panel, share: float, random: np.random.Generator) -> Mask:
    """About `share` of the observed cells, shaped like the panel's gaps.

    Whole rows go as far as the real gaps are whole rows, and both rows and cells go in runs as far
    as the real ones do. A variable with two values or more loses at least one and keeps one.
    """
    varying = panel.gaps[[not each.constant for each in panel.variables]]
    varying = varying[~varying.all(axis=1)]
    empty = np.asarray(varying.all(axis=0)) & (len(varying) > 0)
    in_rows = empty.sum() * len(varying) / max(varying.sum(), 1)
    everywhere = np.ones(len(panel), bool)
    rows = runs(panel, _persistence(panel, empty, everywhere), share * in_rows, random)
    hidden = np.empty_like(panel.gaps)
    for cells, gaps in zip(hidden, panel.gaps, strict=True):
        alone = runs(panel, _persistence(panel, gaps, ~empty), share * (1 - in_rows), random)
        cells[:] = (rows | alone) & ~gaps
        observed = np.flatnonzero(~gaps)
        if len(observed) > 1 and not cells.any():
            cells[random.choice(observed)] = True
        if len(observed) and cells[observed].all():
            cells[random.choice(observed)] = False
    return hidden


def _persistence(panel: Panel, gaps: Mask, counted: Mask) -> float:
    """The chance that a gap goes on to the next row, beyond what chance alone gives."""
    pairs = counted[1:] & counted[:-1] & np.isfinite(panel.steps[1:])
    then, now = gaps[:-1][pairs], gaps[1:][pairs]
    if then.all() or not then.any():
        return 0.0
    return float(np.clip(now[then].mean() - now[~then].mean(), 0, _MAX_PERSISTENCE))


def runs(panel: Panel, persistence: float, share: float, random: np.random.Generator) -> Mask:
    """About `share` of the rows, in runs that go on to the next row with chance `persistence`."""
    begins = (random.random(len(panel)) >= persistence) | np.isinf(panel.steps)
    chosen: Mask = (random.random(len(panel)) < share)[np.cumsum(begins) - 1]
    return chosen
