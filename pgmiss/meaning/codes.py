"""Spikes of codes: repeated values, such as 999, -1 or an impossible 0, that are no measurements.

sql/sources/spikes.sql has the same rule, and a test holds the two equal.
"""

import re
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask

# What people and devices write for no value, with either sign: 77, 88, 95 to 99, 999.9, 255, ...
_CUSTOMARY = [
    *(10**digits - below for digits in range(2, 11) for below in range(1, 6)),
    *(int(digit * times) for digit in "78" for times in range(2, 11)),
    *(int(digit * times) for digit in "56" for times in range(3, 11)),
    *(99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99, 255, 32767, 32768, 65535, 2**31 - 1, 2**31),
]
# Where scales end: a day's hours, a percentage, a glucose sensor's range, and a day's minutes.
_CEILINGS = (24, 100, 400, 1440)
# The values alone cannot tell 0 minutes of sleep from a weight of 0.
_AMOUNT = re.compile(
    "step|dose|dosage|minute|mins|hour|hrs|days|(?<!cen)time|duration|sleep|sedentary|activ|mvpa|"
    "exercise|distance|calorie|kcal|drink|alcohol|cig|pack|intake|urine|cost|income|wage|amount"
)
_VITAL = re.compile(
    "(?<![a-z])(weight|height|bmi|hr|heart.?rate|pulse|spo2|glucose|systolic|diastolic|[sd]bp)(?![a-z])"
)


class _Tally(NamedTuple):
    """A variable's distinct values, in ascending order."""

    values: Floats
    counts: Ints
    holders: Ints  # how many subjects have each
    coded: Mask  # it is a customary code

    def take(self, chosen: Mask | slice) -> "_Tally":
        values, counts, holders, coded = self
        return _Tally(values[chosen], counts[chosen], holders[chosen], coded[chosen])


def spikes(values: Floats, name: str = "", subjects: Ints | None = None) -> list[float]:
    """The values that look like codes for missing, in ascending order. NaN is a gap.

    The variable's `name` tells an amount, for which 0 is real. `subjects` has each value's subject:
    without it, one subject's extreme value on each of its rows could pass for a spike.
    """
    usable = np.abs(values) < 1e30
    owners = (np.arange(len(values)) if subjects is None else subjects)[usable]
    tally, kind = _tally(values[usable], owners), _kind(name)
    everyone = len(np.unique(owners))
    found: list[float] = []
    # One code can hide another, by widening the range of the rest.
    while len(tally.values) > 2 and (codes := _outermost(tally, kind, everyone)):
        found += codes
        tally = tally.take(~np.isin(tally.values, codes))
    return sorted(found)


def _kind(name: str) -> str:
    """What the name says of 0: that it is real in an "amount", and impossible in a "vital" sign."""
    lower = name.lower()
    return "amount" if _AMOUNT.search(lower) else "vital" if _VITAL.search(lower) else "other"


def _tally(values: Floats, owners: Ints) -> _Tally:
    distinct, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    pairs = np.unique(owners.astype(np.int64) * len(distinct) + places)
    holders = np.bincount(pairs % max(len(distinct), 1), minlength=len(distinct))
    coded = np.isin(np.abs(distinct).round(3), _CUSTOMARY) | np.isin(distinct, (7, 8, 9))
    small = distinct[np.abs(distinct) <= 9]
    # On a scale from -3 to 3, no negative number is a code.
    if not np.array_equal(small, -small[::-1]):
        coded |= np.isin(distinct, range(-9, 0))
    return _Tally(distinct, counts, holders, coded)


def _outermost(tally: _Tally, kind: str, subjects: int) -> list[float]:
    """The codes above the rest; with none, those below it."""
    mirrored = tally._replace(values=-tally.values).take(slice(None, None, -1))
    return (
        _above(tally, kind, subjects)
        or [0 - each for each in _above(mirrored, kind, subjects)]
        or _negative_codes(tally)
    )


def _above(tally: _Tally, kind: str, subjects: int) -> list[float]:
    """The lowest value that stands apart above the rest, and the customary codes beyond it."""
    values, counts, _, coded = tally = tally._replace(coded=tally.coded & (tally.values > 0))
    plain = counts * ~coded
    beyond = plain.sum() - np.cumsum(plain)
    for at in np.flatnonzero((coded | (counts >= 3)) & (4 * beyond <= counts)):
        aside = (values == values[at]) | (coded & (values > values[at]))
        if _stands_apart(tally, aside, kind, subjects):
            return [float(each) for each in values[aside]]
    return []


def _stands_apart(tally: _Tally, aside: Mask, kind: str, subjects: int) -> bool:
    """Whether the lowest of the values that are set `aside` is a spike above all the others."""
    values, counts, holders, coded = tally
    at, rest, ranks = aside.argmax(), values[~aside], np.cumsum(counts[~aside])
    if len(rest) < 2:
        return False
    # Neighbours such as 97, 98 and 99 are judged together.
    value, group = values[at], aside & (values <= values[at] + 2)
    cells, total, held = counts[group].sum(), ranks[-1], holders[group].sum()
    # A few strays, such as typos, do not count as the rest's ends.
    wanted = [total // 100 + 1, (total + 1) // 2, total - min(cells // 4, total // 100)]
    low, median, edge = rest[np.searchsorted(ranks, wanted)]
    gap, spread, step = value - edge, edge - low, np.sort(np.diff(rest))[len(rest) // 2 - 1]
    # A real tail would have scattered these cells over the gap, but for one chance in 1,000.
    if cells < 2 or gap <= 0 or cells * np.log(gap / step) < 7:
        return False
    if value == 0:
        # Rarer zeros are outliers, and commoner ones a group of their own, if anyone could have 0.
        few = cells >= max(3, total // 100) and (cells <= total // 3 or kind == "vital")
        return bool(kind != "amount" and len(rest) >= 10 and few and edge <= 0.4 * median)
    if not coded[at]:
        repeated = 5 <= cells <= total // 2 and held >= min(3, subjects) and len(rest) >= 5
        return bool(kind != "amount" and repeated and gap >= 3 * spread and value not in _CEILINGS)
    if value < (3 if cells > total and value < 100 else 1.25) * edge:
        return False
    if value < 10 and edge > 0:
        top, is_scale = values[group][-1], np.all(np.diff(rest) == 1)
        return bool(is_scale and (top == 9 or 2 * (top - edge) > spread))
    return bool(gap >= (0.25 if cells >= 5 and held >= min(5, subjects) else 1) * spread)


def _negative_codes(tally: _Tally) -> list[float]:
    """Codes such as -1 in a variable that is otherwise never negative, however near they lie."""
    values, counts, _, coded = tally
    negative = values < 0
    repeated = counts[negative & coded & (counts >= 3)].sum()
    if not repeated or 10 * repeated < 9 * counts[negative].sum() or (~negative).sum() < 2:
        return []
    depth = next(each for each in range(len(values)) if -each - 1 not in values)
    if depth and not _ends_abruptly(tally, depth):
        return []
    return [float(each) for each in values[negative & coded]]


def _ends_abruptly(tally: _Tally, depth: int) -> bool:
    """Whether -1 to -`depth` are neither part of a scale nor a tail, which would thin out."""
    last, inner, next_in = (tally.counts[tally.values == each - depth].sum() for each in range(3))
    highest = tally.values[-1]
    below_floor = highest >= 50 or (highest >= 4 and last >= 5 and 10 * inner >= 7 * next_in)
    abrupt = last**2 >= 6 * max(inner, 1) or (depth == 1 and below_floor)
    return bool(depth <= 5 and highest >= 3 * depth and abrupt)
