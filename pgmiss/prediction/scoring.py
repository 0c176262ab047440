"""Held-out predictions, and tests of whether one set of them has a larger squared error."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from pgmiss.core.panel import Floats, Ints, Mask
from pgmiss.evaluation.comparison import Z_95

# With fewer, nothing is tested.
MIN_OUTCOMES = 20
# The non-inferiority margin, as a share of the error. It is wide because held-out predictions come
# from models that lacked a fifth of the subjects.
_MARGIN = 0.1
# A weak predictor could lose all its skill within that margin. So it may lose only this share of
# its skill, though a loss under the minimum never counts.
_SHARE_OF_SKILL, _MIN_SKILL_LOSS = 1 / 3, 0.02


class SkillScore(NamedTuple):
    """The share of the outcome's variance that is explained: R², or the Brier skill score.

    It is the same in any unit, and under any names for the levels.
    """

    value: float
    standard_error: float

    def fell_from(self, earlier: "SkillScore") -> bool:
        """Whether it is significantly lower, by more than the margin."""
        margin = min(_MARGIN * (1 - earlier.value), _SHARE_OF_SKILL * earlier.value)
        noise = Z_95 * np.hypot(self.standard_error, earlier.standard_error)
        return bool(earlier.value - self.value > max(margin, _MIN_SKILL_LOSS) + noise)


@dataclass(frozen=True)
class HeldOut:
    """Predictions of outcomes that the predictor was not trained on. Index it with a row mask."""

    observed: Floats  # (rows, columns): a number, or an indicator for each class
    expected: Floats  # as `observed`: the predicted number, or each class's probability
    weights: Floats  # sampling weights
    subjects: Ints
    keys: NDArray[np.uint64]  # equal for rows that share one outcome

    def __getitem__(self, rows: Mask) -> Self:
        return type(self)(*(each[rows] for each in vars(self).values()))

    @property
    def count(self) -> int:
        """The number of distinct outcomes."""
        return len(np.unique(self.keys))

    @property
    def error(self) -> float:
        """The Brier score, or for a number the mean squared error."""
        return self._mean(self._errors)

    @property
    def skill(self) -> SkillScore | None:
        """None if the outcomes are too few, or all alike. The error is by the delta method."""
        if self.count < MIN_OUTCOMES or not np.ptp(self.observed, axis=0).any():
            return None
        null = replace(self, expected=np.average(self.observed, axis=0, weights=self.weights))
        ratio = self.error / null.error
        noise = self._standard_error(self._errors - ratio * null._errors)
        return SkillScore(1 - ratio, noise / null.error)

    def loses_to(self, other: Self) -> bool:
        """A paired test that the error exceeds that of `other` by more than the margin."""
        if self.count < MIN_OUTCOMES:
            return False
        excess = self._errors - (1 + _MARGIN) * other._errors
        return self._mean(excess) > Z_95 * self._standard_error(excess)

    @property
    def _errors(self) -> Floats:
        """Each row's squared error. For classes it is halved, so that it lies from 0 to 1."""
        total: Floats = np.square(self.expected - self.observed).sum(axis=1)
        return total / min(self.observed.shape[1], 2)

    def _mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))

    def _standard_error(self, values: Floats) -> float:
        """The mean's standard error, clustered by subject.

        With very few subjects that is unreliable, so it is never below the unclustered one.
        """
        parts = (values - self._mean(values)) * self.weights / self.weights.sum()
        return float(max(np.linalg.norm(np.bincount(self.subjects, parts)), np.linalg.norm(parts)))
