"""Variables that move one way within a subject: a cumulative dose, a diagnosis that stays, age."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.meaning.rounding import resolution

# Chance gives this many changes in one direction less than once in 10,000 times.
_FEWEST_CHANGES = 15
# The share of changes, and of subjects, that may break a rule as typing errors do.
_WRONG_CHANGES, _WRONG_SUBJECTS = 0.01, 0.03
_FEWEST_AGES, _RESTARTS = 5, 3
# In steps of rounding: room for an inexact rate, and for visits whose dates are a little off.
_SLACK = 0.25


@dataclass(frozen=True)
class Trend:
    """`sign` is 1 for a variable that never falls, and -1 for one that never rises.

    One that has a `rate` gains that much in each unit of time, as age does, and is recorded in
    steps of `resolution`.
    """

    sign: int
    rate: float | None = None
    resolution: float = 0

    def apply(self, panel: Panel, at: int, filled: Floats, past: bool) -> tuple[Floats, Floats]:
        """`filled`, a whole column, with its gaps obeying the trend; and each row's (2, rows)
        lowest and highest possible value."""
        # Negated if it falls, so that the rest can take it to rise.
        column, filled = self.sign * panel.values[at], self.sign * filled
        low, high = _neighbours(panel, column, past)
        if self.rate is not None:
            filled, earliest, latest = self._by_time(panel, column, filled, past)
            low, high = np.clip(earliest, low, high), np.clip(latest, low, high)
        filled = _in_order(panel, panel.gaps[at], np.clip(filled, low, high), past)
        limits = np.array([low, high] if self.sign > 0 else [-high, -low])
        return np.where(panel.gaps[at], self.sign * filled, panel.values[at]), limits

    def rounded(self, values: Floats) -> Floats:
        step = self.resolution
        return np.asarray(np.rint(values / step) * step) if step else values

    def _by_time(
        self, panel: Panel, column: Floats, filled: Floats, past: bool
    ) -> tuple[Floats, Floats, Floats]:
        """The expected, lowest and highest value on each row, from its subject's own values."""
        step, gained = self.resolution, abs(self.rate or 0) * panel.elapsed
        least, most = panel.subject_range(column - gained, past)
        is_known = most - least <= _tolerance(step, column)
        # Each recorded value is the true one rounded down, which confines the true one.
        first, last = np.sort([most + gained, least + step + gained], axis=0)
        expected, low, high = (first + last) / 2, first, last
        if step:
            first, last = first / step, last / step
            whole = np.floor(first + 1e-9)
            share_past_a_step = (last - whole - 1).clip(0) / np.maximum(last - first, 1e-9)
            expected = step * (whole + share_past_a_step.clip(max=1))
            low, high = step * whole, step * np.maximum(np.ceil(last - 1e-9) - 1, whole)
        # A subject with no value of its own still grows older, from the method's first estimate.
        guessed = np.where(np.isnan(least), filled[panel.first_of_row] + gained, filled)
        return (
            np.where(is_known, expected, guessed),
            np.where(is_known, low, -np.inf),
            np.where(is_known, high, np.inf),
        )


def find(panel: Panel, at: int) -> Trend | None:
    """The trend that the variable was given, or that its values show."""
    variable, rows = panel.variables[at], np.flatnonzero(~panel.gaps[at])
    has_no_order = variable.categorical and len(variable.levels) > 2
    if variable.rising is False or variable.constant or has_no_order:
        return None
    changes = np.diff(panel.values[at, rows])[np.diff(panel.subject_of_row[rows]) == 0]
    rises, falls = (changes > 0).sum(), (changes < 0).sum()
    is_one_way = min(rises, falls) <= _WRONG_CHANGES * max(rises, falls)
    if not (variable.rising or (is_one_way and max(rises, falls) >= _FEWEST_CHANGES)):
        return None
    sign = 1 if variable.rising or rises > falls else -1
    if not variable.rising and _restarts(panel, rows, sign * panel.values[at, rows]) >= _RESTARTS:
        return None
    if variable.discrete or max(rises, falls) < _FEWEST_CHANGES:
        return Trend(sign)
    return _with_rate(panel.only(np.arange(len(panel.variables)) == at).take(rows), sign)


def _restarts(panel: Panel, rows: Ints, seen: Floats) -> int:
    """How often two values are below the two before them, which no single typing error gives."""
    stays_lower = np.maximum(seen[2:-1], seen[3:]) < np.minimum(seen[:-3], seen[1:-2])
    owners = panel.subject_of_row[rows]
    return int((stays_lower & (owners[3:] == owners[:-3])).sum())


def _with_rate(seen: Panel, sign: int) -> Trend:
    """With a rate if all subjects share one. `seen` has one variable, and no gap."""
    column, firsts, lasts = seen.values[0], seen.starts[:-1], seen.starts[1:] - 1
    spans, gains = seen.elapsed[lasts], column[lasts] - column[firsts]
    step, rate = resolution(column), gains @ spans / (spans @ spans)
    # Again without the farthest subjects, in case those are typing errors.
    misfit = np.abs(gains - rate * spans)
    kept = misfit <= 3 * np.quantile(misfit[spans > 0], 0.9) + step
    rate = gains[kept] @ spans[kept] / (spans[kept] @ spans[kept])
    least, most = seen.subject_range(column - rate * seen.elapsed, past=False)
    wrong = (most - least > _tolerance(step, column))[firsts[spans > 0]]
    if wrong.mean() > _WRONG_SUBJECTS or rate * sign <= 0 or len(np.unique(column)) < _FEWEST_AGES:
        return Trend(sign)
    return Trend(sign, float(rate), step)


def _tolerance(step: float, column: Floats) -> float:
    """How far a subject's values may stray from one line, by rounding."""
    return (1 + _SLACK) * step or 1e-4 * float(np.fmax.reduce(np.abs(column), initial=0))


def _neighbours(panel: Panel, column: Floats, past: bool) -> tuple[Floats, Floats]:
    """The subject's value before each row, and the one after. Infinite where there is none, and
    where the two are out of order, since then one of them is wrong."""
    seen = ~np.isnan(column)
    before, after = panel.before(seen), np.full(len(panel), -1) if past else panel.after(seen)
    low = np.where(before < 0, -np.inf, column[before])
    high = np.where(after < 0, np.inf, column[after])
    return np.where(low > high, -np.inf, low), np.where(low > high, np.inf, high)


def _in_order(panel: Panel, gaps: Mask, filled: Floats, past: bool) -> Floats:
    """With each run of gaps rising. Sorting keeps the run's mean, but it reads later rows."""
    runs = np.cumsum(~gaps | np.isinf(panel.steps))[gaps]
    values, ordered = filled[gaps], filled.copy()
    if past:
        ordered[gaps] = pd.Series(values).groupby(runs).cummax().to_numpy()
    else:
        ordered[gaps] = values[np.lexsort((values, runs))]
    return ordered
