"""What is predicted, and which answer each row's prediction is about.

sql/outcomes/labels.sql has the same rules for the live views, and a test holds the two equal.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Variable
from pgmiss.errors import InputError

YES_OR_NO = ("0", "1")
_MOST_CLASSES = 30


@dataclass(frozen=True)
class Target:
    """The outcome's settings. Lengths are in the panel's unit of time."""

    name: str
    threshold: str | None = None
    in_words: bool = False  # the column is text, and neither numbers nor booleans
    ahead: bool = False  # with no horizon, the next entry
    horizon: float | None = None
    tolerance: float = 0  # how far from the horizon an answer may lie
    until: float | None = None  # one outcome a subject, from its rows up to this time
    dated: bool = False  # times are days of the calendar
    step: float | None = None
    row_length: float = 0  # how much time a row covers, as a period of readings does

    def within(self, panel: Panel) -> Mask:
        """The rows that may be read."""
        if self.until is None:
            return np.ones(len(panel), bool)
        began = panel.time[panel.first_of_row] if self.dated else 0
        return panel.time - began <= self.until * (1 + 1e-9) - self.row_length

    def answer_rows(self, panel: Panel, answered: Mask) -> Ints:
        """For each row, the row with the answer that it predicts, or -1."""
        rows = np.arange(len(panel))
        if not self.ahead:
            return np.where(answered, rows, -1)
        if self.horizon is None:
            return panel.later(answered)
        # Complex numbers sort by subject, then time.
        keys, wanted = panel.subject_of_row + 1j * panel.time, panel.time + self.horizon
        upto = np.searchsorted(keys, panel.subject_of_row + 1j * wanted, side="right") - 1
        following = np.minimum(upto + 1, panel.starts[panel.subject_of_row + 1] - 1)
        sides = np.stack([panel.before(answered)[upto], panel.after(answered)[following]])
        off = np.where(sides < 0, np.inf, np.abs(panel.time[sides] - wanted))
        nearest = (off[1] < off[0] - self.tolerance * 1e-5).astype(np.int64)
        return np.where(off[nearest, rows] <= self.tolerance, sides[nearest, rows], -1)


@dataclass(frozen=True)
class Coding:
    """From a column's values to what predictors learn: a position in `classes`, or a z-score."""

    classes: tuple[str, ...]  # empty for a number
    ordered: bool  # the column's own values have an order
    centre: float
    scale: float

    @classmethod
    def of(cls, target: Target, panel: Panel) -> Self:
        variable, column = panel.column(target.name)
        seen = _numbers(target, variable, column[~np.isnan(column)])
        classes = (
            tuple(variable.levels[int(at)] for at in np.unique(column[~np.isnan(column)]))
            if variable.levels
            else ()
        )
        plain = not target.in_words and (set(classes) <= {*YES_OR_NO, "false", "true"})
        if target.threshold is not None or (classes and plain):
            classes = YES_OR_NO
        if len(classes) > _MOST_CLASSES:
            raise InputError(
                f"The outcome {target.name!r} has {len(classes):,} levels; the limit is "
                f"{_MOST_CLASSES}. Group them, or give a threshold."
            )
        ordered = not variable.categorical or (target.threshold is not None and not target.in_words)
        centre, scale = (seen.mean(), seen.std() or 1) if len(seen) else (0, 1)
        return cls(classes, ordered, float(centre), float(scale))

    def answers(self, target: Target, variable: Variable, column: Floats) -> Floats:
        """The column's own values, as z-scores."""
        return (_numbers(target, variable, column) - self.centre) / self.scale

    def outcomes(self, target: Target, variable: Variable, column: Floats) -> Floats:
        """NaN in the gaps, and for a level that is no class."""
        numbers = _numbers(target, variable, column)
        if not self.classes:
            return self.answers(target, variable, column)
        if target.threshold is None and self.classes == YES_OR_NO and not target.in_words:
            return np.where(np.isin(numbers, (0, 1)), numbers, np.nan)
        if target.threshold is None:
            known = {level: at for at, level in enumerate(self.classes)}
            return _by_level(column, [known.get(each, np.nan) for each in variable.levels])
        if target.in_words:
            places = {level: at for at, level in enumerate(variable.levels)}
            least = places.get(target.threshold, np.inf)
            reached = column == least if variable.categorical else column >= least
        else:
            reached = numbers >= float(target.threshold)
        return np.where(np.isnan(column), np.nan, reached)


def _numbers(target: Target, variable: Variable, column: Floats) -> Floats:
    """A category of numbers or booleans as what it holds; any other column as it is."""
    if target.in_words or not variable.levels:
        return column
    spelled = {"false": "0", "true": "1"}
    return _by_level(column, [float(spelled.get(each, each)) for each in variable.levels])


def _by_level(column: Floats, values: list[float]) -> Floats:
    return np.array([*values, np.nan])[np.nan_to_num(column, nan=-1).astype(np.int64)]
