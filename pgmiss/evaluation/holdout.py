"""The held-out cells that an imputer is scored on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pgmiss.core.panel import Ints, Mask, Panel, with_constants
from pgmiss.evaluation.hiding import hide

_HIDDEN_SHARE = 0.1
_SCORED_ROWS = 50_000


@dataclass(frozen=True)
class Holdout:
    """A sample of a panel's subjects, and some of its observed cells to hide."""

    rows: Ints  # of the panel
    truth: Panel
    hidden: Mask
    past: bool  # fills read no later row

    @classmethod
    def of(cls, panel: Panel, seed: int, past: bool) -> Self:
        # Not the method's random stream, or its tuning folds would hide these same cells.
        random = np.random.default_rng([seed, 1])
        truth = panel.take(rows := panel.sample_rows(_SCORED_ROWS, random))
        settled = with_constants(truth)
        hidden = hide(settled, _HIDDEN_SHARE, random)
        for at, unknown in enumerate(truth.missing & ~_copied_constants(settled, past)):
            # If some subjects have no value of a constant, hide it for some whole subjects too.
            if settled.variables[at].constant and unknown.any() and hidden[at].any():
                chosen = random.random(len(truth.subjects)) < _HIDDEN_SHARE
                cells = (hidden[at] | chosen[truth.subject_of_row]) & ~truth.gaps[at]
                if not (cells | truth.gaps[at]).all():
                    hidden[at] = cells
        return cls(rows, truth, hidden, past)

    @cached_property
    def masked(self) -> Panel:
        """The panel that a model is given to fill."""
        return self.truth.without(self.hidden)

    @cached_property
    def scored(self) -> tuple[Panel, Mask]:
        """The truth, and the hidden cells that count in a score.

        A constant that is copied from the subject's other rows takes no model. So it does not count
        as a gap, and is scored only if its variable has no other hidden cell.
        """
        truth = with_constants(self.truth)
        cells = self.hidden & ~_copied_constants(truth.without(self.hidden), self.past)
        skipped = _copied_constants(truth, self.past) | (truth.gaps & ~truth.missing)
        cells = np.where(cells.any(axis=1, keepdims=True), cells, self.hidden)
        return replace(truth, skipped=skipped), cells


def _copied_constants(panel: Panel, past: bool) -> Mask:
    """The gaps in constant variables that can be copied from another row of the subject."""
    copied = np.zeros_like(panel.gaps)
    for at in np.flatnonzero(panel.constants):
        seen = ~panel.gaps[at]
        known = panel.before(seen) >= 0 if past else panel.per_subject(np.logical_or, seen)
        copied[at] = known & ~seen
    return copied
