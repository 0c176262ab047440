"""A panel as predictors see it: the rows that get a prediction, their inputs and their labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.prediction.families import Family
from pgmiss.prediction.target import Target

# The share of records, in each stratum of the outcome, that reach the landmark.
_REACH_LANDMARK = 0.8
# Past this multiple of the median length, a record's rows weigh ever less, so none dominates.
_LONG_RECORD = 3
_PER_ENTRY = ("rows", "own_values", "own_labels", "labels", "known_at")


@dataclass(frozen=True, eq=False)
class Entries:
    """The rows of a panel that have a value of a time-varying variable.

    Arrays have an element for each entry. Only `labels` and `known_at` depend on later rows.
    """

    family: Family
    inputs: Panel  # observed values only, without the outcome
    missingness: dict[str, Floats]  # the columns of NAME_missingness, by name
    rows: Ints  # in the original panel
    own_values: Floats  # the outcome on this very row, as a z-score, or NaN
    own_labels: Floats  # the same, as a label
    labels: Floats  # the label that the entry predicts, or NaN
    known_at: Floats  # the time from which that label can be trained on

    @classmethod
    def of(cls, panel: Panel, family: Family) -> Self:
        """`panel` has the outcome among its variables."""
        is_outcome, varying = np.equal(panel.names, family.target.name), ~panel.constants
        own = family.standardised(panel), family.encode(panel)
        if family.target.per_subject:
            # The subject's outcome is repeated on each of its rows, and must not be an input.
            varying, own = varying & ~is_outcome, (np.full(len(panel), np.nan),) * 2
        inputs, is_entry = panel.only(~is_outcome), np.asarray(~panel.gaps[varying].all(axis=0))
        missingness, rows = _missingness(inputs, is_entry), np.arange(len(panel))
        whole = cls(family, inputs, missingness, rows, *own, *family.labels(panel))
        return whole.take(np.flatnonzero(is_entry & family.target.within(panel)))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Self:
        """`rows` must be whole subjects, or their first entries."""
        arrays = {name: getattr(self, name)[rows] for name in _PER_ENTRY}
        missingness = {name: each[rows] for name, each in self.missingness.items()}
        return replace(self, inputs=self.inputs.take(rows), missingness=missingness, **arrays)

    @property
    def target(self) -> Target:
        return self.family.target

    @cached_property
    def labelled(self) -> Mask:
        return ~np.isnan(self.labels)

    @cached_property
    def is_last(self) -> Mask:
        """Each subject's last entry."""
        return np.roll(np.isinf(self.inputs.steps), -1)

    @cached_property
    def label_keys(self) -> NDArray[np.uint64]:
        """A hash of the subject and time, or of the subject alone if it has one outcome."""
        panel, per_subject = self.inputs, self.target.per_subject
        return panel.subject_keys[panel.subject_of_row] if per_subject else panel.row_keys

    @cached_property
    def progress(self) -> Floats:
        """(2, entries): the time on the scale of `until`, and the number of earlier entries."""
        # Rounded, since equal spans between different dates differ in their last digits.
        time = self.inputs.elapsed.round(8) if self.target.dated else self.inputs.time
        return np.array([time, np.arange(len(self)) - self.inputs.first_of_row])

    @cached_property
    def landmark(self) -> float:
        """For a per-subject outcome, the latest time that most records of every stratum reach."""
        ends = self.is_last & self.labelled
        times = pd.Series(self.progress[0, ends]).groupby(self.family.strata(self.labels[ends]))
        return float(times.quantile(1 - _REACH_LANDMARK, interpolation="lower").min())

    @cached_property
    def is_scored(self) -> Mask:
        """The entries that count in a metric: all, unless the outcome is per subject.

        Then it is each subject's first entry from the landmark on. Scoring its last would use the
        future: nobody knows at the time that no more will come.
        """
        if not self.target.per_subject:
            return np.ones(len(self), bool)
        reached: Mask = self.progress[0] >= self.landmark
        return reached & (self.inputs.earlier(reached) < 0)

    @cached_property
    def weights(self) -> Floats:
        """Training weights. For a per-subject outcome, a record of median length sums to 1.

        No weight depends on the rows that follow. If one did, a short record's rows would weigh
        more, and every early row would get the risk of those whose records end early.
        """
        if not self.target.per_subject:
            return np.ones(len(self))
        median = np.median(np.diff(self.inputs.starts))
        return np.asarray(1 / np.maximum((self.progress[1] + 1) / _LONG_RECORD, median))

    @cached_property
    def responses(self) -> Floats:
        """(features, entries): the row's own outcome, as features for the rows that may read it.

        These are its z-score if it is ordered, then the family's indicators; NaN in a gap. A
        per-subject outcome has none.
        """
        if self.target.per_subject:
            return np.empty((0, len(self)))
        own = self.own_labels
        flags = np.where(np.isnan(own), np.nan, self.family.indicators(own).T)
        return np.vstack([self.own_values, flags]) if self.family.ordered else flags

    def lagged(self, count: int, features: slice = slice(None)) -> list[Floats]:
        """`responses` at each of the last `count` outcomes that an entry may read, latest first.

        An entry may read its own only if it predicts a later one. NaN where there is none.
        """
        observed = ~np.isnan(self.own_values)
        previous = np.append(self.inputs.earlier(observed), -1)
        rows = [self.inputs.before(observed) if self.target.ahead else previous[:-1]]
        while len(rows) < count:
            rows.append(previous[rows[-1]])
        return [np.where(each < 0, np.nan, self.responses[features, each]) for each in rows]


def _missingness(inputs: Panel, is_entry: Mask) -> dict[str, Floats]:
    """The features that NAME_missingness shows. A test holds the two equal."""
    count = inputs.missing.sum(axis=0, dtype=np.float64)
    asked, last = count + (~inputs.gaps).sum(axis=0), inputs.earlier(is_entry)
    return {
        "missing_count": count,
        "missing_share": count / np.where(asked > 0, asked, np.nan),
        "time_since_entry": np.where(last < 0, np.nan, inputs.time - inputs.time[last]),
        "skipped_periods": np.where(last < 0, np.nan, np.arange(len(inputs)) - last - 1),
    }
