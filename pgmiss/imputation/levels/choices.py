"""The levels that a variable's gaps are sampled from, as the choices of a multinomial model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel, last_values, nearest
from pgmiss.imputation.methods.base import COMMON_LEVELS, Estimates
from pgmiss.imputation.methods.regressions import softmax

# A method's probabilities are mixed with this much of the overall shares, so that none is 0.
_SMOOTHING = 0.02
# A probability is negligible if it is under the first, and under the second times its share.
_NEGLIGIBLE, _NEGLIGIBLE_OF_SHARE = 0.005, 0.05


@dataclass(frozen=True)
class Choices:
    """Each common level is a choice. Any rarer levels are pooled in one more, the last.

    Arrays of probabilities are (choices, cells).
    """

    levels: Floats  # all that were observed, sorted
    counts: Ints

    def __len__(self) -> int:
        return len(self.overall)

    @cached_property
    def overall(self) -> Floats:
        """Each choice's share of the observed cells."""
        return np.asarray(np.bincount(self._choice_of_level, self.counts) / self.counts.sum())

    @property
    def spread(self) -> float:
        """The standard deviation of the observed levels, or 1 if they do not vary."""
        centre = np.average(self.levels, weights=self.counts)
        return float(np.sqrt(np.average((self.levels - centre) ** 2, weights=self.counts))) or 1

    def place(self, values: Floats, categorical: bool) -> Ints:
        """The choice that each value belongs to; -1 for a gap, and for a level that is new."""
        known = nearest(self.levels, values)
        choice = self._choice_of_level[np.searchsorted(self.levels, known)]
        return np.where(known == values if categorical else ~np.isnan(values), choice, -1)

    def from_method(self, panel: Panel, estimates: Estimates, at: int, rows: Ints) -> Floats:
        """The method's probabilities in those gaps of variable `at`. Levels that it gives none for
        divide the remainder by their observed shares."""
        if at not in estimates.probabilities:
            return np.repeat(self.overall[:, None], len(rows), axis=1)
        levels, given = estimates.probabilities[at]
        given = given[:, np.cumsum(panel.gaps[at])[rows] - 1]
        counts = np.bincount(self._choice_of_level, self.counts * ~np.isin(self.levels, levels))
        others = counts / counts.sum() if counts.any() else self.overall
        probabilities = np.outer(others, (1 - given.sum(axis=0)).clip(1e-300, 1))
        for choice, each in zip(self.place(levels, False), given.clip(0, 1), strict=True):
            probabilities[choice] += each
        return np.asarray(probabilities / probabilities.sum(axis=0))

    def features(
        self, panel: Panel, estimates: Estimates, at: int, rows: Ints, spread: float, past: bool
    ) -> Floats:
        """(3, choices, rows), for those gaps of variable `at`: the log of the method's probability,
        and whether the choice is the subject's value before the gap, and its value after.

        An ordinal's probabilities follow a normal density of that `spread` around the estimate.
        """
        categorical, seen = panel.variables[at].categorical, ~panel.gaps[at]
        if categorical:
            probabilities = self.from_method(panel, estimates, at, rows)
        else:
            centres = estimates.values[at, rows].clip(self.levels[0], self.levels[-1])
            squares = ((self.levels[:, None] - centres) / spread) ** 2
            probabilities = softmax(-squares / 2)
        features = np.zeros((3, len(self), len(rows)))
        features[0] = np.log(np.nan_to_num(probabilities) + _SMOOTHING * self.overall[:, None])
        for feature, side in zip(features[1:], panel.around(seen, past), strict=False):
            beside = np.where(side[rows] < 0, np.nan, panel.values[at, side[rows]])
            choice = self.place(beside, categorical)
            known = choice >= 0
            # Centred, so that having no such value favours no choice.
            feature[:] = (np.arange(len(self))[:, None] == choice) - self.overall[:, None] * known
        return features

    def without_negligible(self, probabilities: Floats) -> Floats:
        """Set negligible probabilities to 0, as for another diagnosis between two equal ones."""
        threshold = np.minimum(_NEGLIGIBLE, _NEGLIGIBLE_OF_SHARE * self.overall)
        kept = np.where(probabilities < threshold[:, None], 0, probabilities)
        return np.asarray(kept / kept.sum(axis=0))

    def own_rare(self, panel: Panel, at: int, past: bool) -> Floats:
        """On each row, the last of its subject's values that is not a common level, or NaN."""
        if not panel.variables[at].categorical:
            return np.full(len(panel), np.nan)
        column = panel.values[at]
        common = np.isin(column, self.levels[self._choice_of_level < COMMON_LEVELS])
        return last_values(panel, np.where(common, np.nan, column), past)

    def pick(
        self, probabilities: Floats, variates: Floats, own: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """For each cell: a level, that level's probability, and the expected level.

        `variates` is (2, cells), and uniform. The rare choice gives the subject's `own` rare level,
        or else one of them by their shares.
        """
        choice = (np.cumsum(probabilities[:-1], axis=0) < variates[0]).sum(axis=0)
        probability = probabilities[choice, np.arange(len(choice))]
        rare, chose_rare = self._choice_of_level == COMMON_LEVELS, choice == COMMON_LEVELS
        common = self.levels[~rare]
        levels = common[np.minimum(choice, len(common) - 1)]
        if rare.any():
            shares = self.counts[rare] / self.counts[rare].sum()
            which = np.searchsorted(np.cumsum(shares[:-1]), variates[1])
            drawn = np.where(np.isnan(own), self.levels[rare][which], own)
            levels = np.where(chose_rare, drawn, levels)
            probability *= np.where(chose_rare & np.isnan(own), shares[which], 1)
        return levels, probability, (common[:, None] * probabilities[: len(common)]).sum(axis=0)

    @cached_property
    def _choice_of_level(self) -> Ints:
        """Choices are ordered by level, not by count, so that a retrain keeps the order."""
        common = np.zeros(len(self.levels), bool)
        common[np.argsort(-self.counts, kind="stable")[:COMMON_LEVELS]] = True
        return np.where(common, np.cumsum(common) - 1, COMMON_LEVELS)
