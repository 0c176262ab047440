"""The rules that keep any method's fills to values that the variable could have had."""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel, nearest
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.baselines import subject_means


def fit(panel: Panel) -> Arrays:
    """Each variable's observed range, whether it has only whole numbers, and an ordinal's grid."""
    learned: Arrays = {
        "least": np.fmin.reduce(panel.values, axis=1, initial=np.nan),
        "most": np.fmax.reduce(panel.values, axis=1, initial=np.nan),
        "whole": ((panel.values == np.rint(panel.values)) | panel.gaps).all(axis=1),
    }
    for at, variable in enumerate(panel.variables):
        if variable.type == "ordinal" and not (variable.hindsight or panel.gaps[at].all()):
            codes = np.arange(len(variable.levels), dtype=np.float64)
            grid = codes if variable.levels else np.unique(variable.bounded(panel.observed(at)))
            learned[f"grid_{at}"] = grid
    return learned


@dataclass(frozen=True)
class Constraints:
    """The rules for one panel, which has the model's variables. `learned` comes from `fit`."""

    panel: Panel
    policy: FillPolicy
    learned: Arrays

    def apply(self, at: int, estimates: Floats) -> Floats:
        """A method's estimates for every row, as values that variable `at` can take."""
        if self.panel.variables[at].constant:
            estimates = self._one_per_subject(at, estimates)
        if self.panel.variables[at].categorical:
            return estimates
        return self.rounded(at, np.clip(estimates, *self.observed_range(at)))

    def rounded(self, at: int, estimates: Floats) -> Floats:
        """To an ordinal's grid, and for a median of whole numbers, to a whole number."""
        if (grid := self.learned.get(f"grid_{at}")) is not None:
            return nearest(grid, estimates)
        # A mean stays fractional: rounded, the mean of a count of mostly zeros would always be 0.
        whole = self.panel.variables[at].type == "integer" and self.learned["whole"][at]
        return np.rint(estimates) if whole and self.policy.estimate == "median" else estimates

    def interval(self, at: int, rows: Ints, ends: Floats) -> Floats:
        """`ends` (2, rows), clipped to a plausible range."""
        variable, (low, high) = self.panel.variables[at], self.observed_range(at, rows)
        # In a short record, the next value is often the highest or lowest yet.
        margin = (high - low) * (variable.type == "continuous")
        floor = np.where(low >= 0, np.maximum(low - margin, 0), low - margin)
        return variable.bounded(ends.clip(floor, high + margin))

    def observed_range(self, at: int, rows: Ints | slice = slice(None)) -> tuple[Floats, Floats]:
        """For each row, the lowest and highest value seen in training or in its own subject."""
        low, high = self.panel.subject_range(self.panel.values[at], self.policy.past)
        least, most = self.learned["least"][at], self.learned["most"][at]
        return np.fmin(low[rows], least), np.fmax(high[rows], most)

    def _one_per_subject(self, at: int, estimates: Floats) -> Floats:
        """The mean or mode of each subject's estimates. With direction past, its first row's."""
        panel = self.panel
        counted = panel.gaps[at] & (np.isinf(panel.steps) | (not self.policy.past))
        # An empty row after each subject's last one collects the result.
        padded = panel.with_values(np.where(counted, estimates, np.nan)[None]).extended(0)
        means = subject_means(padded, padded.values[0], panel.level_counts[at], past=True)
        return means[padded.starts[1:] - 1][panel.subject_of_row]
