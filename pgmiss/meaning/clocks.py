"""Variables that wrap round, such as a bedtime in hours, where 23.5 lies next to 0.5."""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Variable

# A day in hours, minutes and seconds.
_DAYS = (24.0, 1440.0, 86400.0)
_FEWEST_VALUES = 10
# At most this share of a clock's values lie in the middle third of the day.
_DAYTIME_SHARE = 0.1


@dataclass(frozen=True)
class Clock:
    """A circle of length `period`, cut open at `start`, where values are fewest."""

    period: float
    start: float

    def unwrapped(self, values: Floats) -> Floats:
        """On a line from `start` on, so that 00:30 is 24.5 and can be averaged with 23.5."""
        return np.asarray(values - self.period * np.floor((values - self.start) / self.period))

    def turns(self, values: Floats) -> Floats:
        """What to subtract from unwrapped values to put them back on the circle."""
        return np.asarray(self.period * np.floor(values / self.period))


def find(variable: Variable, seen: Floats) -> Clock | None:
    """The clock of a variable with the observed values `seen`, if it has one."""
    if variable.discrete or variable.wraps_at == 0 or not len(seen):
        return None
    period = variable.wraps_at or _day_length(seen)
    if period is None:
        return None
    points = np.unique(seen % period)
    arcs = np.diff(points, append=points[0] + period)
    # Opposite the circular mean, moved to the middle of the widest empty arc near there.
    far_side = np.angle(-np.exp(2j * np.pi * seen / period).sum()) / (2 * np.pi) * period
    middles = (points + arcs / 2) % period
    nearness = 1 + np.cos(2 * np.pi * (middles - far_side) / period)
    return Clock(period, float(middles[np.argmax(arcs * nearness**2)]))


def _day_length(seen: Floats) -> float | None:
    """The length of a day, if the values crowd on both sides of its midnight."""
    low, high = seen.min(), seen.max()
    day = next((each for each in _DAYS if 0.93 * each <= high <= each), None)
    if day is None or len(seen) < _FEWEST_VALUES or not 0 <= low <= 0.07 * day:
        return None
    early, late = seen[seen < day / 3], seen[seen > 2 * day / 3]
    if len(early) + len(late) < (1 - _DAYTIME_SHARE) * len(seen):
        return None
    # A clock passes through midnight, so each side thins out away from it. A count with a long
    # tail does not, and a length such as hours of wear piles up at a whole day instead.
    near = np.mean(early < day / 6) > 0.5 and np.mean(late > 5 * day / 6) > 0.5
    values, counts = np.unique(seen, return_counts=True)
    at_midnight = values % day == 0
    stands_out = counts[at_midnight].sum() > 2 * counts[~at_midnight].max(initial=0)
    is_pile = low == 0 and high == day and (stands_out or not early.any())
    crosses = min(len(early), len(late)) >= max(2, 0.005 * len(seen))
    return day if near and crosses and not is_pile else None
