"""The levels that a variable's gaps may be assigned, and what speaks for each of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel, nearest
from pgmiss.imputation.methods.base import MOST_LEVELS, Estimates
from pgmiss.imputation.methods.baselines import last_values

# A method's chances are mixed with this much of the overall shares, since its zeros are not sure.
_DOUBT = 0.02
# A chance is a trace if it is under the first, and under the second times its level's share.
_TRACE, _TRACE_OF_SHARE = 0.005, 0.05


@dataclass(frozen=True)
class Choices:
    """Each common level is a choice. If there are rarer ones, they are one more, the last.

    Arrays of chances are (choices, cells).
    """

    levels: Floats  # all that were observed, rising
    counts: Ints

    @classmethod
    def of(cls, seen: Floats) -> Self:
        return cls(*np.unique(seen, return_counts=True))

    def __len__(self) -> int:
        return len(self.overall)

    @cached_property
    def overall(self) -> Floats:
        """Each choice's share of the observed cells."""
        return np.asarray(np.bincount(self._choice_of_level, self.counts) / self.counts.sum())

    @property
    def spread(self) -> float:
        centre = np.average(self.levels, weights=self.counts)
        return float(np.sqrt(np.average((self.levels - centre) ** 2, weights=self.counts))) or 1

    def place(self, values: Floats, categorical: bool) -> Ints:
        """The choice that each value belongs to; -1 for a gap, and for a level that is new."""
        known = nearest(self.levels, values)
        choice = self._choice_of_level[np.searchsorted(self.levels, known)]
        return np.where(known == values if categorical else ~np.isnan(values), choice, -1)

    def from_method(self, panel: Panel, estimates: Estimates, at: int, rows: Ints) -> Floats:
        """For those gaps of variable `at`. What a method's shares leave to the other levels is
        divided as they were observed."""
        if at not in estimates.shares:
            return np.repeat(self.overall[:, None], len(rows), axis=1)
        levels, shares = estimates.shares[at]
        shares = shares[:, np.cumsum(panel.gaps[at])[rows] - 1]
        counts = np.bincount(self._choice_of_level, self.counts * ~np.isin(self.levels, levels))
        others = counts / counts.sum() if counts.any() else self.overall
        chances = np.outer(others, (1 - shares.sum(axis=0)).clip(1e-300, 1))
        for choice, line in zip(self.place(levels, False), shares.clip(0, 1), strict=True):
            chances[choice] += line
        return np.asarray(chances / chances.sum(axis=0))

    def clues(
        self, panel: Panel, estimates: Estimates, at: int, rows: Ints, spread: float, past: bool
    ) -> Floats:
        """(3, choices, rows), for those gaps of variable `at`: the log of the method's chance, and
        whether the choice is the subject's value before the gap, and its value after.

        An ordinal's chances are a bell of that `spread` around the method's estimate.
        """
        categorical, seen = panel.variables[at].categorical, ~panel.gaps[at]
        if categorical:
            chances = self.from_method(panel, estimates, at, rows)
        else:
            centres = estimates.values[at, rows].clip(self.levels[0], self.levels[-1])
            squares = ((self.levels[:, None] - centres) / spread) ** 2
            chances = np.exp((squares.min(axis=0) - squares) / 2)
            chances /= chances.sum(axis=0)
        clues = np.zeros((3, len(self), len(rows)))
        clues[0] = np.log(np.nan_to_num(chances) + _DOUBT * self.overall[:, None])
        sides = [panel.before(seen)] if past else [panel.before(seen), panel.after(seen)]
        for clue, side in zip(clues[1:], sides, strict=False):
            beside = np.where(side[rows] < 0, np.nan, panel.values[at, side[rows]])
            choice = self.place(beside, categorical)
            # Centred, so that having no such value favours no choice.
            clue[:] = (np.arange(len(self))[:, None] == choice) - self.overall[:, None] * (
                choice >= 0
            )
        return clues

    def without_traces(self, chances: Floats) -> Floats:
        """What is all but certain, such as a diagnosis between two of the same, becomes so."""
        least = np.minimum(_TRACE, _TRACE_OF_SHARE * self.overall)
        kept = np.where(chances < least[:, None], 0, chances)
        return np.asarray(kept / kept.sum(axis=0))

    def own_rare(self, panel: Panel, at: int, past: bool) -> Floats:
        """On each row, the last of its subject's values that is no common level, or NaN."""
        if not panel.variables[at].categorical:
            return np.full(len(panel), np.nan)
        column = panel.values[at]
        common = np.isin(column, self.levels[self._choice_of_level < MOST_LEVELS])
        return last_values(panel, np.where(common, np.nan, column), past)

    def pick(self, chances: Floats, draws: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        """For each cell: a level, that level's chance, and the mean of the levels.

        `draws` is (2, cells), and uniform. The rare choice gives the subject's `own` rare level,
        or else one of them by their shares.
        """
        choice = (np.cumsum(chances[:-1], axis=0) < draws[0]).sum(axis=0)
        chance, rare = chances[choice, np.arange(len(choice))], self._choice_of_level == MOST_LEVELS
        common = self.levels[~rare]
        levels = common[np.minimum(choice, len(common) - 1)]
        if rare.any():
            shares = self.counts[rare] / self.counts[rare].sum()
            which = np.searchsorted(np.cumsum(shares[:-1]), draws[1])
            drawn = np.where(np.isnan(own), self.levels[rare][which], own)
            levels = np.where(choice == MOST_LEVELS, drawn, levels)
            chance *= np.where((choice == MOST_LEVELS) & np.isnan(own), shares[which], 1)
        return levels, chance, (common[:, None] * chances[: len(common)]).sum(axis=0)

    @cached_property
    def _choice_of_level(self) -> Ints:
        """In the order of the levels, which a retrain keeps even where it changes their ranks."""
        common = np.zeros(len(self.levels), bool)
        common[np.argsort(-self.counts, kind="stable")[:MOST_LEVELS]] = True
        return np.where(common, np.cumsum(common) - 1, MOST_LEVELS)
