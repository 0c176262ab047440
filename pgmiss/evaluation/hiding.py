"""Which observed cells to hide, so that a score speaks for the real gaps."""

import numpy as np

from pgmiss.core.panel import Mask, Panel

# Runs average at most ten rows, so that a long series still yields many separate ones.
_MAX_PERSISTENCE = 0.9
_STRETCH = 12


def hide(panel: Panel, share: float, random: np.random.Generator) -> Mask:
    """About `share` of the observed cells, shaped like the panel's gaps.

    Up to half are hidden by other subjects' own gaps, which keeps together what goes missing
    together. The rest are as `hide_in_runs` has them.
    """
    lent = borrowed_gaps(panel, random)
    lent_share = lent.sum() / max((~panel.gaps).sum(), 1)
    place = np.arange(len(panel)) - panel.first_of_row
    chosen = random.random(len(panel)) * lent_share < share / 2
    lent &= chosen[np.cumsum(place % _STRETCH == 0) - 1]
    hidden = hide_in_runs(panel, share - min(lent_share, share / 2), random, lent)
    hidden[[each.hindsight for each in panel.variables]] = False
    return hidden


def hide_in_runs(
    panel: Panel, share: float, random: np.random.Generator, also: Mask | None = None
) -> Mask:
    """Whole rows go as far as the real gaps are whole rows, and both rows and cells go in runs as
    far as the real ones do. A variable with two values or more loses at least one and keeps one.
    """
    varying = panel.gaps[[not each.constant for each in panel.variables]]
    varying = varying[~varying.all(axis=1)]
    empty = np.asarray(varying.all(axis=0)) & (len(varying) > 0)
    in_rows = empty.sum() * len(varying) / max(varying.sum(), 1)
    everywhere = np.ones(len(panel), bool)
    rows = runs(panel, _persistence(panel, empty, everywhere), share * in_rows, random)
    hidden = np.zeros_like(panel.gaps) if also is None else also.copy()
    for cells, gaps in zip(hidden, panel.gaps, strict=True):
        alone = runs(panel, _persistence(panel, gaps, ~empty), share * (1 - in_rows), random)
        cells |= (rows | alone) & ~gaps
        observed = np.flatnonzero(~gaps)
        if len(observed) > 1 and not cells.any():
            cells[random.choice(observed)] = True
        if len(observed) and cells[observed].all():
            cells[random.choice(observed)] = False
    return hidden


def borrowed_gaps(panel: Panel, random: np.random.Generator) -> Mask:
    """The observed cells that each subject would lose to a random stretch of someone's gaps."""
    sizes, owners = np.diff(panel.starts), panel.subject_of_row
    lenders = random.integers(0, len(sizes), len(sizes))
    spare = sizes[lenders] - sizes
    # Its own gaps, unmoved, would hide nothing.
    spare = np.where(lenders == np.arange(len(sizes)), sizes, np.maximum(spare, 1))
    shifts = panel.starts[lenders] + random.integers(0, spare) - panel.starts[:-1]
    return (
        panel.gaps[:, (np.arange(len(panel)) + shifts[owners]) % max(len(panel), 1)] & ~panel.gaps
    )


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
