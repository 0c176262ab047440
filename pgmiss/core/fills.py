"""What models give for a panel: fills, forecasts and predictions."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask, Variable


class Origin(NamedTuple):
    """Where a cell's value came from, or why it has none."""

    status: str
    method: str | None = None


CONSTANT = Origin("imputed", "subject_constant")


@dataclass(frozen=True, eq=False)
class Fills:
    """A panel's cells after filling. Each array is (variables, rows)."""

    variables: tuple[Variable, ...]
    values: Floats  # NaN where a gap stays empty
    sources: NDArray[np.uint8]  # positions in `origins`; 0 is observed
    probability: NDArray[np.float32]  # that a filled category's level is right
    origins: tuple[Origin, ...]
    forecasts: tuple["Forecasts", ...] = ()
    predictions: "Predictions | None" = None
    bounds: Floats | None = None  # (2, variables, rows): a filled number's 90% interval
    draws: tuple[Floats, ...] = ()  # for each, the values of the `filled` cells
    # For a category of 0 and 1, by its position: on each row the chance of 1, or NaN for none.
    probability_of_one: dict[int, Floats] = field(default_factory=dict)

    @cached_property
    def filled(self) -> Mask:
        return np.asarray((self.sources > 0) & ~np.isnan(self.values))

    def as_numbers(self, at: int) -> Floats:
        """A category of numbers, with the chance of 1 in place of a level where it has one."""
        levels = np.array([*self.variables[at].levels, "nan"], np.float64)
        numbers = levels[np.nan_to_num(self.values[at], nan=-1).astype(np.int64)]
        return np.where(
            self.filled_with_probability(at), self.probability_of_one.get(at, np.nan), numbers
        )

    def filled_with_probability(self, at: int) -> Mask:
        """The filled cells that have a chance of 1."""
        return np.asarray(self.filled[at] & ~np.isnan(self.probability_of_one.get(at, np.nan)))

    @cached_property
    def copied(self) -> Mask:
        """The cells that are copies of their subject's one value."""
        return np.asarray(self.sources == self.origins.index(CONSTANT))


@dataclass(frozen=True, eq=False)
class Forecasts:
    """One variable's, for one step ahead. Each array has an entry for each subject in it."""

    variable: str
    steps_ahead: int
    periods_ahead: int
    rows: Ints  # the subject's last row
    value: Floats
    lower: Floats  # NaN with too few errors to go by
    upper: Floats


@dataclass(frozen=True, eq=False)
class Predictions:
    """Of an outcome, for some of a panel's rows. The outcome's family defines the columns."""

    rows: Ints
    trained_on: Mask
    expected: Floats  # (rows, 1) for a number; for classes, (rows, classes) of probabilities
    columns: dict[str, Any]  # of the predictions' table, by name; NaN is NULL
