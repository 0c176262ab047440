"""The cells that a model is scored on."""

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
        # Another stream than the method's, whose own folds would repeat these cells.
        random = np.random.default_rng([seed, 1])
        truth = panel.take(rows := panel.sample_rows(_SCORED_ROWS, random))
        settled = with_constants(truth)
        hidden = hide(settled, _HIDDEN_SHARE, random)
        for at, unknown in enumerate(truth.missing & ~_copies(settled, past)):
            # Where some subjects lack a constant altogether, so must some that are scored.
            if settled.variables[at].constant and unknown.any() and hidden[at].any():
                chosen = random.random(len(truth.subjects)) < _HIDDEN_SHARE
                cells = (hidden[at] | chosen[truth.subject_of_row]) & ~truth.gaps[at]
                hidden[at] = cells if (~cells & ~truth.gaps[at]).any() else hidden[at]
        return cls(rows, truth, hidden, past)

    @cached_property
    def holed(self) -> Panel:
        return self.truth.without(self.hidden)

    @cached_property
    def estimated(self) -> tuple[Panel, Mask]:
        """The truth and the hidden cells, as scores count them: a copy of a subject's constant is
        no gap, and is scored only where its variable has nothing else."""
        truth = with_constants(self.truth)
        cells = self.hidden & ~_copies(truth.without(self.hidden), self.past)
        skipped = _copies(truth, self.past) | (truth.gaps & ~truth.missing)
        return replace(truth, skipped=skipped), np.where(
            cells.any(axis=1, keepdims=True), cells, self.hidden
        )


def _copies(panel: Panel, past: bool) -> Mask:
    """The gaps that take their subject's one value of a constant."""
    copied = np.zeros_like(panel.gaps)
    for at in np.flatnonzero([bool(each.constant) for each in panel.variables]):
        seen = ~panel.gaps[at]
        known = panel.before(seen) >= 0 if past else panel.per_subject(np.logical_or, seen)
        copied[at] = known & ~seen
    return copied
