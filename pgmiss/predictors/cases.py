"""A panel as predictors see it: its entries, what was known at each, and what came of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pgmiss.panel import Floats, Ints, Mask, Panel
from pgmiss.predictors.missingness import Missingness
from pgmiss.predictors.target import Coding, Target


@dataclass(frozen=True, eq=False)
class Cases:
    """Arrays have an entry for each row of `inputs`. Only `labels` and `known_at` look ahead."""

    target: Target
    coding: Coding
    rows: Ints  # in the panel that these came from
    inputs: Panel  # observed values alone, without the outcome
    missingness: Missingness
    answers: Floats  # the outcome's column in this row, as a z-score
    outcomes: Floats  # the same, coded
    labels: Floats  # the coded outcome that the row predicts, or NaN
    known_at: Floats  # the time of that outcome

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
            known_at = panel.time[panel.starts[panel.subject_of_row + 1] - 1]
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

    @property
    def is_judged(self) -> Mask:
        """Every entry counts in a score, but a subject's one outcome only at its last."""
        return self.is_last | (self.target.until is None)

    @property
    def outputs(self) -> int:
        """How many scores a row gets: one logit, one for each class, or a number."""
        return len(self.coding.classes) if len(self.coding.classes) > 2 else 1

    @cached_property
    def is_last(self) -> Mask:
        return np.roll(np.isinf(self.inputs.steps), -1)

    @cached_property
    def weights(self) -> Floats:
        return self.weights_among(np.arange(len(self)))

    def weights_among(self, rows: Ints) -> Floats:
        """A subject's one outcome counts half at its last row, and half over all its `rows`."""
        if self.target.until is None:
            return np.ones(len(rows))
        owners = self.inputs.subject_of_row[rows]
        return 0.5 * self.is_last[rows] + 0.5 / np.bincount(owners)[owners]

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


_PER_ROW = ("rows", "answers", "outcomes", "labels", "known_at")
