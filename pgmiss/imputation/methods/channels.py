"""A panel as standardised numeric columns, with its categories dummy-coded."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel, last_values
from pgmiss.core.storage import Arrays
from pgmiss.evaluation.metrics import spreads
from pgmiss.imputation.methods.base import Estimates, LevelProbabilities, common_levels

# Far beyond any real value, and far within single precision.
_MAX_SCORE = 1e6


@dataclass(frozen=True)
class Channels:
    """The encoding of a panel's variables as channels, whose standardised values are scores.

    A number has one channel. A category has an indicator for each common level but one, and the
    other levels are the reference. Each array has an entry for each channel. `vars(channels)` is
    the stored form, so the fields cannot be renamed.
    """

    owner: Ints  # the position of its variable
    level: Ints  # the level that it indicates; -1 for a number
    centre: Floats
    scale: Floats
    spare: Floats  # the commonest of its variable's reference levels

    @classmethod
    def of(cls, panel: Panel, max_levels: int = 7) -> Self:
        found: list[tuple[int, int, float, float, float]] = []
        for at, spread in enumerate(spreads(panel)):
            seen = panel.observed(at)
            if not panel.variables[at].categorical:
                found.append((at, -1, seen.mean(), spread, 0.0))
                continue
            order = common_levels(seen, max_levels + 1).astype(np.int64)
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

    def of_variable(self, at: int) -> list[int]:
        return np.flatnonzero(self.owner == at).tolist()

    def correlations(self, sample: Panel) -> Floats:
        """Absolute, as (channels, channels). Rounded, so that ties break alike on any machine."""
        scores = np.nan_to_num(self.encode(sample))
        sizes = np.maximum(np.linalg.norm(scores, axis=1), 1e-9)
        return np.asarray(np.abs(scores @ scores.T / sizes / sizes[:, None]).round(9))

    def strongest(self, strength: Floats, variable: int, count: int) -> Ints:
        """The `count` channels of other variables with the highest `strength`."""
        others = np.flatnonzero(self.owner != variable)
        return others[np.argsort(-strength[others], kind="stable")[:count]]

    def encode(self, panel: Panel) -> Floats:
        """Shape (channels, rows), with NaN in the gaps."""
        scores = np.empty((len(self), len(panel)))
        for channel, at in enumerate(self.owner):
            scores[channel] = self.score(channel, panel.values[at])
        return scores

    def score(self, channel: int, column: Floats) -> Floats:
        """One channel, from its variable's values."""
        if self.level[channel] >= 0:
            column = np.where(np.isnan(column), np.nan, column == self.level[channel])
        scores: Floats = (column - self.centre[channel]) / self.scale[channel]
        return scores.clip(-_MAX_SCORE, _MAX_SCORE)

    def estimates(self, panel: Panel, scores: Floats, past: bool) -> Estimates:
        """What a method returns, if `scores` (channels, rows) has a score for every gap."""
        values, confidence = self.decode(panel, scores, past)
        fell_back = np.zeros_like(panel.gaps)
        return Estimates(values, confidence, fell_back, self.probabilities(panel, scores))

    def probabilities(self, panel: Panel, scores: Floats) -> dict[int, LevelProbabilities]:
        """Each category's probabilities in its gaps."""
        found = {}
        for at in np.flatnonzero(panel.level_counts).tolist():
            own = self.owner == at
            gaps = scores[np.ix_(own, panel.gaps[at])]
            probabilities = gaps * self.scale[own, None] + self.centre[own, None]
            found[at] = LevelProbabilities(self.level[own].astype(np.float64), probabilities)
        return found

    def decode(self, panel: Panel, scores: Floats, past: bool) -> tuple[Floats, Floats]:
        """The values and confidences, each (variables, rows), of `scores`."""
        numbers = scores * self.scale[:, None] + self.centre[:, None]
        values, confidence = np.ones((2, *panel.values.shape))
        for at, column in enumerate(panel.values):
            own = self.of_variable(at)
            if not panel.variables[at].categorical:
                values[at] = numbers[own[0]]
                continue
            probabilities = np.vstack([numbers[own], 1 - numbers[own].sum(axis=0)])
            best, levels = probabilities.argmax(axis=0), self.level[own]
            # If the reference wins, take the subject's own reference level, if it has had one.
            other = last_values(panel, np.where(np.isin(column, levels), np.nan, column), past)
            other = np.nan_to_num(other, nan=self.spare[own[0]])
            values[at] = np.where(best < len(own), levels[best % len(own)], other)
            confidence[at] = probabilities.max(axis=0).clip(0, 1)
        return values, confidence
