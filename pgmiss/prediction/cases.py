"""A panel as predictors see it: its entries, what was known at each, and what came of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.prediction.missingness import Missingness
from pgmiss.prediction.target import Coding, Target

# The share of each outcome's records that reach the landmark.
_REACHING = 0.8
# The share of records that have ended once follow-up counts as complete.
_ENDED = 0.98
# Past so many times the usual length, rows count for ever less, so that no long record takes over.
_LONG_RECORD = 3


@dataclass(frozen=True, eq=False)
class Cases:
    """Arrays have an entry for each row of `inputs`. No input of a predictor looks ahead."""

    target: Target
    coding: Coding
    rows: Ints  # in the panel that these came from
    inputs: Panel  # observed values alone, without the outcome
    missingness: Missingness
    answers: Floats  # the outcome's column in this row, as a z-score
    outcomes: Floats  # the same, coded
    labels: Floats  # the coded outcome that the row predicts, or NaN
    known_at: Floats  # the time from which that outcome can be learned from

    @classmethod
    def of(cls, panel: Panel, target: Target, coding: Coding) -> Self:
        """`panel` has the outcome among its variables."""
        is_outcome = np.array([each.name == target.name for each in panel.variables])
        variable, column = panel.column(target.name)
        answers, outcomes = (f(target, variable, column) for f in (coding.answers, coding.outcomes))
        varying = np.array([not each.constant for each in panel.variables])
        if target.until is None:
            found = target.answer_rows(panel, ~np.isnan(column))
            labels, known_at = np.where(found < 0, np.nan, outcomes[found]), panel.time[found]
        else:
            # The subject's one outcome is on each of its rows, and is never an input.
            labels, varying = outcomes, varying & ~is_outcome
            answers = outcomes = np.full(len(panel), np.nan)
            known_at = _followed_up_at(panel)
        entries = np.asarray(~panel.gaps[varying].all(axis=0))
        inputs, rows = panel.only(~is_outcome), np.flatnonzero(entries & target.within(panel))
        missingness = Missingness.of(inputs, entries).take(rows)
        per_row = (each[rows] for each in (answers, outcomes, labels, known_at))
        return cls(target, coding, rows, inputs.take(rows), missingness, *per_row)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> Self:
        """`rows` must be whole subjects, or their first rows."""
        arrays = {k: v[rows] for k, v in vars(self).items() if k in _PER_ROW}
        return replace(
            self, inputs=self.inputs.take(rows), missingness=self.missingness.take(rows), **arrays
        )

    @cached_property
    def progress(self) -> Floats:
        """(2, rows): the time as `until` counts it, and the number of earlier entries."""
        inputs = self.inputs
        # Rounded, since equal spans between different dates differ in their last digits.
        time = inputs.elapsed.round(8) if self.target.dated else inputs.time
        return np.array([time, np.arange(len(self)) - inputs.first_of_row])

    @cached_property
    def landmark(self) -> float:
        """The latest time that most records reach, whatever their subject's one outcome."""
        ends = self.is_last & ~np.isnan(self.labels)
        groups = self.labels[ends]
        if not self.coding.classes and len(groups):
            groups = np.quantile(groups, [0.2, 0.4, 0.6, 0.8]).searchsorted(groups).astype(float)
        times = pd.Series(self.progress[0, ends]).groupby(groups)
        return float(times.quantile(1 - _REACHING, interpolation="lower").min())

    @cached_property
    def is_judged(self) -> Mask:
        """Every entry counts in a score, but a subject's one outcome only at its first entry from
        the landmark on. Never at its last: nobody knows in time that no more will come."""
        if self.target.until is None:
            return np.ones(len(self), bool)
        reached: Mask = self.progress[0] >= self.landmark
        return reached & (self.inputs.earlier(reached) < 0)

    @property
    def outputs(self) -> int:
        """How many scores a row gets: one logit, one for each class, or a number."""
        return len(self.coding.classes) if len(self.coding.classes) > 2 else 1

    @cached_property
    def is_last(self) -> Mask:
        return np.roll(np.isinf(self.inputs.steps), -1)

    @cached_property
    def weights(self) -> Floats:
        """A subject's one outcome is spread over its rows: a record of the usual length has 1.

        No weight depends on the rows that follow. If one did, a short record's rows would count for
        more, and every early row would get the risk of those whose records end early.
        """
        if self.target.until is None:
            return np.ones(len(self))
        usual = np.median(np.diff(self.inputs.starts))
        weights: Floats = 1 / np.maximum((self.progress[1] + 1) / _LONG_RECORD, usual)
        return weights

    @cached_property
    def outcome_lines(self) -> Floats:
        """(lines, rows): this row's answer if it has an order, then an indicator for each class."""
        if self.target.until is not None:
            return np.empty((0, len(self)))
        classes = np.arange(len(self.coding.classes))[-self.outputs :]
        flags = np.where(np.isnan(self.outcomes), np.nan, self.outcomes == classes[:, None])
        return np.vstack([self.answers, flags]) if self.coding.ordered else flags

    @cached_property
    def latest(self) -> Floats:
        """`outcome_lines` at the last answer that a prediction may read: the lagged response."""
        answered = ~np.isnan(self.answers)
        rows = self.inputs.before(answered) if self.target.ahead else self.inputs.earlier(answered)
        return np.where(rows < 0, np.nan, self.outcome_lines[:, rows])


def _followed_up_at(panel: Panel) -> Floats:
    """On each row, when its record has ended, and so have nearly all that began with it. Before
    that, the outcomes that are known are mostly those that end a record early."""
    lengths = panel.elapsed[panel.starts[1:] - 1]
    if len(lengths):
        lengths = np.maximum(lengths, np.quantile(lengths, _ENDED))
    return panel.time[panel.first_of_row] + lengths[panel.subject_of_row]


_PER_ROW = ("rows", "answers", "outcomes", "labels", "known_at")
