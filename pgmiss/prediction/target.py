"""What is predicted: the outcome's settings, and which row's outcome each row predicts.

sql/outcomes/labels.sql has the same rules for the live views, and a test holds the two equal.
"""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel

# Follow-up counts as complete at this quantile of the records' lengths.
_COMPLETE_FOLLOW_UP = 0.98


@dataclass(frozen=True)
class Target:
    """The outcome's settings. Lengths are in the panel's unit of time.

    The fields are stored in a model under these names.
    """

    name: str
    threshold: str | None = None
    in_words: bool = False  # the column is text, and neither numbers nor booleans
    ahead: bool = False  # a later value is predicted; with no horizon, the next one
    horizon: float | None = None
    tolerance: float = 0  # how far from the horizon that value may lie
    until: float | None = None  # one outcome for each subject, from its rows up to this time
    dated: bool = False  # times are days of the calendar
    step: float | None = None
    row_length: float = 0  # how much time a row covers, as a period of readings does

    @property
    def per_subject(self) -> bool:
        """Whether each subject has one outcome, such as death, and not one on each row."""
        return self.until is not None

    def within(self, panel: Panel) -> Mask:
        """The rows that a prediction may read."""
        if self.until is None:
            return np.ones(len(panel), bool)
        time = panel.elapsed if self.dated else panel.time
        return time <= self.until * (1 + 1e-9) - self.row_length

    def align(self, panel: Panel, outcomes: Floats) -> tuple[Floats, Floats]:
        """For each row, the one of `outcomes` that it predicts or NaN, and when that was known."""
        if self.per_subject:
            return outcomes, _end_of_follow_up(panel)
        rows = self._outcome_rows(panel, ~np.isnan(panel.column(self.name)[1]))
        return np.where(rows < 0, np.nan, outcomes[rows]), panel.time[rows]

    def _outcome_rows(self, panel: Panel, observed: Mask) -> Ints:
        """For each row, the `observed` row that it predicts, or -1."""
        rows = np.arange(len(panel))
        if not self.ahead:
            return np.where(observed, rows, -1)
        if self.horizon is None:
            return panel.later(observed)
        # Complex numbers sort by subject, then time.
        keys, wanted = panel.subject_of_row + 1j * panel.time, panel.time + self.horizon
        upto = np.searchsorted(keys, panel.subject_of_row + 1j * wanted, side="right") - 1
        following = np.minimum(upto + 1, panel.starts[panel.subject_of_row + 1] - 1)
        sides = np.stack([panel.before(observed)[upto], panel.after(observed)[following]])
        off = np.where(sides < 0, np.inf, np.abs(panel.time[sides] - wanted))
        nearest = (off[1] < off[0] - self.tolerance * 1e-5).astype(np.int64)
        return np.where(off[nearest, rows] <= self.tolerance, sides[nearest, rows], -1)


def _end_of_follow_up(panel: Panel) -> Floats:
    """On each row, the time by which its record has ended, and nearly all that began with it.

    Before then, the known outcomes are a biased sample: mostly those that end a record early.
    """
    lengths = panel.elapsed[panel.starts[1:] - 1]
    if len(lengths):
        lengths = np.maximum(lengths, np.quantile(lengths, _COMPLETE_FOLLOW_UP))
    return panel.time[panel.first_of_row] + lengths[panel.subject_of_row]
