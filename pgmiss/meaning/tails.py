"""Tail: the values that a variable's censored cells may have had, and how likely each is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask
from pgmiss.meaning.tobit import Scale

_NODES = 24
# A value stays inside a limit by this share of it, so that single precision tells them apart.
_MARGIN = 1e-6


@dataclass(frozen=True)
class Tail:
    """For each of `rows`, a normal distribution of scores, cut off at the cell's bounds."""

    at: int
    rows: Ints
    scale: Scale
    centre: Floats
    spread: Floats
    ends: Floats  # (2, rows): the bounds, which no value reaches
    whole: bool  # whether values are whole numbers, where the bounds leave room for one

    @cached_property
    def mean(self) -> Floats:
        nodes, weights = np.polynomial.legendre.leggauss(_NODES)
        total = np.zeros(len(self.rows))
        for node, weight in zip(nodes, weights, strict=True):
            total += weight / 2 * self.quantile((node + 1) / 2)
        return self.confine(total)

    def quantile(self, shares: Floats | float) -> Floats:
        """For each of `rows`, the value that has that share of its distribution below it."""
        from scipy.special import ndtri_exp

        rounded, (side, log_low, log_high) = self._range[0], self._cut
        shares = np.clip(np.where(side > 0, shares, 1 - np.asarray(shares)), 1e-12, 1 - 1e-12)
        logs = np.logaddexp(np.log1p(-shares) + log_low, np.log(shares) + log_high)
        values = self.scale.values(self.centre + self.spread * side * ndtri_exp(logs))
        return self.confine(np.where(rounded, np.rint(values) + 0, values))

    def confine(self, values: Floats) -> Floats:
        """`values`, one for each of `rows`, moved inside their bounds."""
        return np.asarray(values.clip(*self._range[1:]))

    @cached_property
    def _range(self) -> tuple[Mask, Floats, Floats]:
        """Where values are whole, and the least and the greatest that each may be."""
        low, high = self.ends.clip(-1e100, 1e100)
        first, last = np.floor(low) + 1, np.ceil(high) - 1
        rounded = self.whole & (first <= last)
        nearer = np.minimum(np.abs(low), np.abs(high))
        size = np.where(nearer > 0, nearer, np.minimum(high - low, 1))
        margin = np.minimum(_MARGIN * size, (high - low) / 4)
        least, most = np.where(rounded, [first, last], [low + margin, high - margin])
        return rounded, least, most

    @cached_property
    def _cut(self) -> tuple[Floats, Floats, Floats]:
        """The log probability below each bound. An upper tail is mirrored, as its side of -1 says,
        since probabilities near 1 lose their precision."""
        from scipy.special import log_ndtr

        rounded, least, most = self._range
        ends = np.array([least - rounded / 2, most + rounded / 2])
        low, high = ((self.scale.scores(ends) - self.centre) / self.spread).clip(-1e6, 1e6)
        side = np.where(low > -high, -1.0, 1.0)
        logs = log_ndtr(np.sort([side * low, side * high], axis=0))
        return side, logs[0], logs[1]
