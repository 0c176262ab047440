"""The scale on which `auto` models a channel: with outliers clipped, and logged if it is skewed."""

from typing import NamedTuple, Self

import numpy as np

from pgmiss.core.panel import Floats

_MIN_DISTINCT = 13


class Scale(NamedTuple):
    """A transform of a channel's scores: clip, perhaps take the logarithm, and standardise."""

    low: float
    high: float
    offset: float  # added before the logarithm; NaN for none
    centre: float
    spread: float

    @classmethod
    def of(cls, scores: Floats, zero: float) -> Self:
        """`scores` has no gap, and `zero` is the score of the value 0."""
        if not len(scores):
            return cls(-1, 1, np.nan, 0, 1)
        low, high = np.quantile(scores, [0.005, 0.995])
        margin = (high - low) / 4 or np.inf
        low, high = max(low - margin, scores.min()), min(high + margin, scores.max())
        kept, offset = scores.clip(low, high), np.nan
        if low >= zero - 1e-9 and len(np.unique(kept)) >= _MIN_DISTINCT:
            # A tenth of the median makes room for zeros.
            shift = (np.median(kept) - zero) / 10 - zero
            if low + shift > 1e-6 and _skew(kept) > max(1, _skew(np.log(kept + shift)) / 0.6):
                kept, offset = np.log(kept + shift), shift
        return cls(low, high, offset, kept.mean(), kept.std() if np.ptp(kept) else 1)

    @property
    def logged(self) -> bool:
        return not np.isnan(self.offset)

    def transform(self, scores: Floats) -> Floats:
        kept = scores.clip(self.low, self.high)
        plain: Floats = np.log(kept + self.offset) if self.logged else kept
        return (plain - self.centre) / self.spread

    def inverse(self, modelled: Floats) -> Floats:
        plain = modelled * self.spread + self.centre
        return np.exp(plain) - self.offset if self.logged else plain


def _skew(values: Floats) -> float:
    centred = values - values.mean()
    return float(abs(np.mean(centred * centred * centred)) / (values.std() + 1e-9) ** 3)
