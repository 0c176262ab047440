"""Variables that wrap round, such as a bedtime in hours, where 23.5 lies next to 0.5."""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Variable
from pgmiss.meaning.names import is_time_of_day

# A day as a whole, as in a spreadsheet; in hours; in minutes; written as 2330; and in seconds.
_DAYS = _WHOLE, _, _MINUTES, _HHMM, _ = (1.0, 24.0, 1440.0, 2400.0, 86400.0)
_FEWEST_VALUES = 10
# At most this share of a clock's values lie in the middle third of the day.
_DAYTIME_SHARE = 0.1


@dataclass(frozen=True)
class Clock:
    """A circle of length `period`, cut open at `start`, where values are fewest.

    A period of 2400 is for times that are written as 2330, and its `start` is in minutes.
    """

    period: float
    start: float

    def unwrapped(self, values: Floats) -> Floats:
        """On a line from `start` on, so that 00:30 is 24.5 and can be averaged with 23.5.

        Unwrapping twice changes nothing. So times such as 2330 become minutes past two whole
        days, which no such time can be mistaken for.
        """
        if self.period != _HHMM:
            return np.asarray(values - self.period * np.floor((values - self.start) / self.period))
        return Clock(_MINUTES, self.start + 2 * _MINUTES).unwrapped(
            np.where(values > _HHMM, values, _minutes(values))
        )

    def wrapped(self, values: Floats, beside: Floats | None = None) -> Floats:
        """Unwrapped values, back on the circle; or, for the ends of intervals, moved as far as
        the values that they are `beside`."""
        length = _MINUTES if self.period == _HHMM else self.period
        beside = values if beside is None else beside
        if self.period != _HHMM:
            return np.asarray(values - length * np.floor(beside / length))
        hours, minutes = np.divmod(
            np.rint(values) - length * np.floor(np.rint(beside) / length), 60
        )
        return np.asarray(100 * hours + minutes)


def find(variable: Variable, seen: Floats) -> Clock | None:
    """The clock of a variable with the observed values `seen`, if it has one."""
    if variable.discrete or variable.wraps_at == 0 or not len(seen):
        return None
    period = variable.wraps_at or _day_length(variable, seen)
    if period is None:
        return None
    seen, length = (_minutes(seen), _MINUTES) if period == _HHMM else (seen, period)
    points = np.unique(seen % length)
    arcs = np.diff(points, append=points[0] + length)
    # Opposite the circular mean, moved to the middle of the widest empty arc near there.
    far_side = np.angle(-np.exp(2j * np.pi * seen / length).sum()) / (2 * np.pi) * length
    middles = (points + arcs / 2) % length
    nearness = 1 + np.cos(2 * np.pi * (middles - far_side) / length)
    return Clock(period, float(middles[np.argmax(arcs * nearness**2)]))


def _minutes(written: Floats) -> Floats:
    """Since midnight, of times that are written as 2330."""
    return np.asarray(written - 40 * np.floor(written / 100))


def _day_length(variable: Variable, seen: Floats) -> float | None:
    """The length of a day, if the values crowd on both sides of its midnight."""
    low, high = seen.min(), seen.max()
    day = next((each for each in _DAYS if 0.93 * each <= high <= each), None)
    if day is None or len(seen) < _FEWEST_VALUES or not 0 <= low <= 0.07 * day:
        return None
    # A share or a probability may well crowd at both 0 and 1.
    if (day == _WHOLE and not is_time_of_day(variable)) or (
        day == _HHMM and np.mean(seen % 100 >= 60) > 0.01
    ):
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
