"""What models produce for a panel: fills, forecasts and predictions."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask, Singles, Variable, recode


class Origin(NamedTuple):
    """Where a cell's value came from, or why it has none."""

    status: str
    method: str | None = None


CONSTANT = Origin("imputed", "subject_constant")


@dataclass(frozen=True, eq=False)
class Fills:
    """A panel's cells after filling. Each array is (variables, rows)."""

    variables: tuple[Variable, ...]
    values: Floats  # NaN where a gap is left empty
    sources: NDArray[np.uint8]  # positions in `origins`; 0 is observed
    probability: Singles  # that a filled category's level is right
    origins: tuple[Origin, ...]
    forecasts: tuple["Forecasts", ...] = ()
    predictions: "Predictions | None" = None
    bounds: Floats | None = None  # (2, variables, rows): a filled number's 90% interval
    draws: tuple[Floats, ...] = ()  # for each imputation, the values of the `drawn` cells
    drawn: Mask | None = None
    # For a category of 0 and 1, by its position: each row's probability of 1, or NaN.
    probability_of_one: dict[int, Floats] = field(default_factory=dict)

    @cached_property
    def filled(self) -> Mask:
        return (self.sources > 0) & ~np.isnan(self.values)

    def view(self, rows: slice) -> "Fills":
        """The cells of those rows. Writing to its arrays writes to these."""
        return replace(
            self,
            values=self.values[:, rows],
            sources=self.sources[:, rows],
            probability=self.probability[:, rows],
            bounds=None if self.bounds is None else self.bounds[:, :, rows],
            probability_of_one={at: each[rows] for at, each in self.probability_of_one.items()},
        )

    def as_numbers(self, at: int) -> Floats:
        """A category's levels as numbers, with the probability of 1 wherever a fill has one."""
        numbers = recode(self.values[at], np.array(self.variables[at].levels, np.float64))
        probability = self.probability_of_one.get(at, np.nan)
        return np.where(self.filled_with_probability(at), probability, numbers)

    def filled_with_probability(self, at: int) -> Mask:
        """The filled cells whose value is a probability of 1, in place of a level."""
        return np.asarray(self.filled[at] & ~np.isnan(self.probability_of_one.get(at, np.nan)))

    @cached_property
    def copied(self) -> Mask:
        """The cells of constant variables that were copied from another row of their subject."""
        return np.asarray(self.sources == self.origins.index(CONSTANT))


@dataclass(frozen=True, eq=False)
class Forecasts:
    """One variable's forecasts for one step ahead. Each array has an entry for each subject."""

    variable: str
    steps_ahead: int
    periods_ahead: int
    rows: Ints  # the subject's last row
    value: Floats
    lower: Floats  # NaN if there were too few held-out errors for an interval
    upper: Floats


@dataclass(frozen=True, eq=False)
class Predictions:
    """An outcome's predictions for some of a panel's rows. Its family defines the columns."""

    rows: Ints
    trained_on: Mask
    expected: Floats  # (rows, 1) for a number; for classes, (rows, classes) of probabilities
    columns: dict[str, Any]  # of the predictions' table, by name; NaN is NULL
