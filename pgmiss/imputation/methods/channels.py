"""A panel as plain standardised numbers, for methods that know nothing else."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel
from pgmiss.core.storage import Arrays
from pgmiss.evaluation.metrics import spreads
from pgmiss.imputation.methods.base import Shares, common_levels
from pgmiss.imputation.methods.baselines import last_values

# Far beyond any real value, and far within single precision.
_WIDEST = 1e6


@dataclass(frozen=True)
class Channels:
    """One for a number. For a category, one for each common level; the rest are what is left."""

    owner: Ints  # the variable
    level: Ints  # -1 for a number
    centre: Floats
    scale: Floats
    spare: Floats  # the variable's commonest level with no channel

    @classmethod
    def of(cls, panel: Panel, most_levels: int = 7) -> Self:
        found: list[tuple[int, int, float, float, float]] = []
        for at, (column, spread) in enumerate(zip(panel.values, spreads(panel), strict=True)):
            seen = column[~np.isnan(column)]
            if not panel.variables[at].categorical:
                found.append((at, -1, seen.mean(), spread, 0.0))
                continue
            order = common_levels(seen, most_levels + 1).astype(np.int64)
            for level in order[:-1] if len(order) > 1 else order:
                found.append((at, level, (seen == level).mean(), 0.5, float(order[-1])))
        return cls(*map(np.array, zip(*found, strict=True)))

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        return cls(*(state[each.name] for each in fields(cls)))

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def firsts(self) -> Ints:
        """Each variable's first channel."""
        return np.unique(self.owner, return_index=True)[1]

    def relatedness(self, sample: Panel) -> Floats:
        """(channels, channels), from 0 to 1; rounded, so that ties fall alike everywhere."""
        scores = np.nan_to_num(self.encode(sample))
        sizes = np.maximum(np.linalg.norm(scores, axis=1), 1e-9)
        return np.asarray(np.abs(scores @ scores.T / sizes / sizes[:, None]).round(9))

    def strongest(self, strength: Floats, variable: int, count: int) -> Ints:
        """Of the other variables' channels."""
        others = np.flatnonzero(self.owner != variable)
        return others[np.argsort(-strength[others], kind="stable")[:count]]

    def encode(self, panel: Panel) -> Floats:
        """Shape (channels, rows), with NaN in the gaps."""
        scores = np.empty((len(self), len(panel)))
        for line, at in enumerate(self.owner):
            scores[line] = self.score(line, panel.values[at])
        return scores

    def score(self, line: int, column: Floats) -> Floats:
        """One channel, from its variable's values."""
        if self.level[line] >= 0:
            column = np.where(np.isnan(column), np.nan, column == self.level[line])
        scores: Floats = (column - self.centre[line]) / self.scale[line]
        return scores.clip(-_WIDEST, _WIDEST)

    def shares(
        self, panel: Panel, scores: Floats, rows: Ints | slice = slice(None)
    ) -> dict[int, Shares]:
        """For each category, by `scores` for those `rows`, which include all of its gaps."""
        found = {}
        for at in np.flatnonzero(panel.level_counts).tolist():
            own = self.owner == at
            gaps = scores[np.ix_(own, panel.gaps[at, rows])]
            shares = gaps * self.scale[own, None] + self.centre[own, None]
            found[at] = Shares(self.level[own].astype(np.float64), shares)
        return found

    def decode(
        self, panel: Panel, scores: Floats, past: bool, rows: Ints | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """The values and confidences, each (variables, rows), of `scores` for those `rows`."""
        numbers = scores * self.scale[:, None] + self.centre[:, None]
        values, confidence = np.ones((2, len(panel.variables), scores.shape[1]))
        for at, column in enumerate(panel.values):
            own = np.flatnonzero(self.owner == at)
            if not panel.variables[at].categorical:
                values[at] = numbers[own[0]]
                continue
            shares = np.vstack([numbers[own], 1 - numbers[own].sum(axis=0)])
            best, levels = shares.argmax(axis=0), self.level[own]
            # Which of the other levels: the subject's own, if it has had one.
            other = last_values(panel, np.where(np.isin(column, levels), np.nan, column), past)
            other = np.nan_to_num(other[rows], nan=self.spare[own[0]])
            values[at] = np.where(best < len(own), levels[best % len(own)], other)
            confidence[at] = shares.max(axis=0).clip(0, 1)
        return values, confidence
