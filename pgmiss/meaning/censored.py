"""Censored cells, such as "<0.6" or a sensor's "High": what each may have been.

Each variable that has some gets a Tobit regression on related variables and on time, whose errors
follow the subject. Every other number gets only a distribution, for the day when it has one.

The state has, for each variable, its "least" and "most" measured value, whether it is "whole", and
its "marginal" fit. Variable N's regression is "tobitN", with its "inputsN". With any regression
come which variables are "constant", and the "longest" time that a subject was followed.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Variable, with_constants
from pgmiss.core.storage import Arrays
from pgmiss.kernels.runtime import parallel_map
from pgmiss.meaning.tails import Tail
from pgmiss.meaning.tobit import Scale, Tobit

__all__ = ["Tail", "fit", "tails"]

_MARGINAL_VALUES, _MAX_ROWS, _BLOCK_ROWS = 2000, 20_000, 500
_MAX_INPUTS, _VALUES_PER_INPUT, _MAX_LEVELS = 24, 8, 8
_MAX_SCORE = 4
_ONE, _ELAPSED, _FIRST_ROW = range(3)
# A group, such as a trial's arm, is ranked as if it had at least this correlation, and so is its
# course over time. An effect that is too weak to be noticed must not be erased by the fills.
_GROUP_STRENGTH = {_ONE: 0.3, _ELAPSED: 0.2, _FIRST_ROW: 0.15}
_AS_IS = Scale(np.nan, 0, 0, 1)
_UNFITTED = Tobit.start(Scale(np.nan, 0, 0, np.nan))


class _Input(NamedTuple):
    """One input of a regression. It is stored as a row of numbers, in this order."""

    at: float = -1  # a variable's position, or -1 for the number 1
    level: float = 0  # the level that it indicates
    share: float = 0  # how common that level is; 0 to take the variable's score instead
    factor: float = _ONE  # what it is multiplied by


def fit(panel: Panel, past: bool, seed: int) -> Arrays:
    """The state that `tails` needs."""
    state = _extremes(panel)
    state["whole"] = np.array([_whole(panel, at) for at in range(len(panel.values))], bool)
    state["marginal"] = np.array([_marginal(state, panel, at) for at in range(len(panel.values))])
    wanted = [at for at in _censored(panel) if _fitted(state, at)]
    if not wanted:
        return state
    panel = with_constants(panel)
    state["constant"], state["longest"] = panel.constants, np.array([panel.elapsed.max() or 1])

    def regress(at: int) -> Arrays:
        return _regression(state, panel, at, past, np.random.default_rng([seed, 16, at]))

    return state | {k: v for each in parallel_map(regress, wanted) for k, v in each.items()}


def tails(state: Arrays, panel: Panel, past: bool) -> list[Tail]:
    """One for each variable with censored cells. A "Low" or "High" of a variable that was never
    measured has no limit, and is left out.

    With an empty `state`, the limit of a "Low" or "High" is the extreme in `panel`.
    """
    if not (wanted := _censored(panel)):
        return []
    state = state if "least" in state else state | _extremes(panel)
    return [tail for at in wanted if len((tail := _tail(state, panel, at, past)).rows)]


def _censored(panel: Panel) -> list[int]:
    """The positions of the numbers that have a censored cell."""
    return [
        at
        for at, each in enumerate(panel.variables)
        if each.name in panel.limits
        and not (each.levels or each.categorical)
        and (panel.missing[at] & ~np.isnan(panel.limits[each.name][0])).any()
    ]


def _extremes(panel: Panel) -> Arrays:
    return {
        "least": np.fmin.reduce(panel.values, axis=1, initial=np.nan),
        "most": np.fmax.reduce(panel.values, axis=1, initial=np.nan),
    }


def _whole(panel: Panel, at: int) -> bool:
    if panel.variables[at].type == "continuous":
        return False
    return bool(((panel.values[at] == np.rint(panel.values[at])) | panel.gaps[at]).all())


def _fitted(state: Arrays, at: int) -> bool:
    return "marginal" in state and not np.isnan(Tobit.restore(state["marginal"][at]).scale.spread)


def _ends(state: Arrays, panel: Panel, at: int, past: bool) -> Floats:
    """(2, rows): the bounds of each value. They are equal if it was measured, and NaN in a gap."""
    column, limits = panel.values[at], panel.limits.get(panel.variables[at].name)
    if limits is None:
        return np.array([column, column])
    ends = np.where(panel.missing[at], limits, column)
    # A "Low" is handled as a "High" of the negated values.
    for side, sign, extreme in (0, 1, state["most"][at]), (1, -1, state["least"][at]):
        if (unknown := ends[side] == sign * np.inf).any():
            # A subject may have gone beyond what training saw.
            own = pd.Series(np.fmax(sign * column, sign * extreme)).fillna(-np.inf)
            groups = own.groupby(panel.subject_of_row)
            limits = (groups.cummax() if past else groups.transform("max")).to_numpy()[unknown]
            ends[side, unknown] = np.where(np.isinf(limits), np.nan, sign * limits)
    return np.where(np.isnan(ends).any(axis=0), np.nan, ends)


def _latent(state: Arrays, at: int, ends: Floats) -> Floats:
    """`ends` before rounding: a whole number below 5 was below 4.5."""
    if not state["whole"][at]:
        return ends
    low, high = np.floor(ends[0]) + 0.5, np.ceil(ends[1]) - 0.5
    return np.where((ends[0] < ends[1]) & (low < high), [low, high], ends)


def _marginal(state: Arrays, panel: Panel, at: int) -> Floats:
    """The stored fit of a variable's distribution."""
    variable = panel.variables[at]
    if variable.levels or variable.categorical or not state["least"][at] < state["most"][at]:
        return _UNFITTED.stored
    censored = variable.name in panel.limits
    ends = _ends(state, panel, at, past=False) if censored else panel.values[at][None]
    rows = np.flatnonzero(~np.isnan(ends[0]))
    ends = ends[:, rows[:: len(rows) // (_MAX_ROWS if censored else _MARGINAL_VALUES) + 1]]
    # With each censored cell at its limit.
    values = np.where(np.isinf(ends[0]), ends[-1], ends[0])
    values = values[np.isfinite(values)]
    if np.ptp(values) == 0:
        values = np.append(values, [state["least"][at], state["most"][at]])
    signed = min(state["least"][at], values.min(), variable.lower or 0) < 0
    signed |= bool(((ends[0] < ends[-1]) & (ends[-1] <= 0)).any())
    scale = Scale.of(values if state["least"][at] else np.append(values, 0), signed)
    if (ends[0] < ends[-1]).any():
        return Tobit.start(scale).fit_marginal(_latent(state, at, ends)).stored
    return Tobit.start(scale).stored


def _regression(
    state: Arrays, panel: Panel, at: int, past: bool, random: np.random.Generator
) -> Arrays:
    """A variable's regression, and the inputs that it was given."""
    panel = _sample(panel, ~np.isnan(_ends(state, panel, at, past=False)[0]), random)
    ends, design = _ends(state, panel, at, past=False), _Design(state, panel, past)
    rows = np.flatnonzero(_informative(state, panel, at, ends))
    if len(rows) < 2:
        return {}
    measured = int((ends[0, rows] == ends[1, rows]).sum())
    count = max(measured // _VALUES_PER_INPUT, min(len(rows) // _VALUES_PER_INPUT, 4))
    inputs = design.choose(at, rows, min(count, _MAX_INPUTS))
    marginal, ends = Tobit.restore(state["marginal"][at]), _latent(state, at, ends[:, rows])
    tobit = marginal.fit(ends, design.matrix(inputs, rows), panel.take(rows).steps)
    return {f"tobit{at}": tobit.stored, f"inputs{at}": inputs}


def _sample(panel: Panel, known: Mask, random: np.random.Generator) -> Panel:
    """Blocks of rows from all over the panel, with at most about `_MAX_ROWS` that are `known`."""
    stride = int(known.sum()) // _MAX_ROWS + 1
    chosen = np.cumsum(known) // _BLOCK_ROWS % stride == random.integers(stride)
    # With each subject's first row, which time is counted from.
    chosen |= np.isinf(panel.steps) & panel.per_subject(np.logical_or, chosen)
    return panel.take(np.flatnonzero(chosen & panel.per_subject(np.logical_or, known)))


def _informative(state: Arrays, panel: Panel, at: int, ends: Floats) -> Mask:
    """The rows that say something of a variable. A constant's repeats say nothing new."""
    known: Mask = ~np.isnan(ends[0])
    return known & (panel.earlier(known) < 0) if _constant(state, panel, at) else known


def _constant(state: Arrays, panel: Panel, at: int) -> bool:
    return bool(state["constant"][at] if "constant" in state else panel.variables[at].constant)


def _tail(state: Arrays, panel: Panel, at: int, past: bool) -> Tail:
    variable, ends = panel.variables[at], _ends(state, panel, at, past)
    cells = np.flatnonzero(ends[0] < ends[1])
    low, high = ends[:, cells]
    if not _fitted(state, at):
        # With nothing to learn from, a value is of the same order as its limit.
        limit = np.nan_to_num(np.where(np.isinf(high), low, high), neginf=0)
        spread, scale = np.where(limit == 0, 1, np.abs(limit) / 2), _AS_IS
        whole = "whole" in state and state["whole"][at] and variable.type != "continuous"
        floor = -np.inf if state["least"][at] < 0 or (variable.lower or 0) < 0 else 0
        return Tail(at, cells, scale, limit, spread, _within(variable, low, high, floor), whole)
    tobit = Tobit.restore(state.get(f"tobit{at}", state["marginal"][at]))
    informative = _informative(state, panel, at, ends)
    rows = np.flatnonzero(informative & panel.per_subject(np.logical_or, ends[0] < ends[1]))
    x = _Design(state, panel, past).matrix(state.get(f"inputs{at}", [_Input()]), rows)
    moments = tobit.expect(_latent(state, at, ends[:, rows]), x, panel.take(rows).steps, past)
    centre, spread = np.array(moments)[:, np.searchsorted(rows, cells, side="right") - 1]
    whole, scale = bool(state["whole"][at]), tobit.scale
    # A count may be 0 if some are. Anything else that is never negative stays above 0.
    floor = -np.inf if scale.signed else -1e-9 * (whole and state["least"][at] == 0)
    return Tail(at, cells, scale, centre, spread, _within(variable, low, high, floor), whole)


def _within(variable: Variable, low: Floats, high: Floats, floor: float) -> Floats:
    """The cells' bounds, narrowed to the variable's and to `floor` wherever that leaves room."""
    slack = 1e-9 * (variable.type != "continuous")
    if variable.lower is not None:
        low = np.where(variable.lower < high, np.maximum(low, variable.lower - slack), low)
    if variable.upper is not None:
        high = np.where(variable.upper > low, np.minimum(high, variable.upper + slack), high)
    return np.array([np.where(high > max(floor, 0), np.maximum(low, floor), low), high])


class _Design:
    """The inputs of the regressions, on one panel."""

    def __init__(self, state: Arrays, panel: Panel, past: bool) -> None:
        self._state, self._panel, self._past = state, panel, past
        self._column = lru_cache(_MAX_LEVELS)(self._filled)

    def matrix(self, inputs: Iterable[Iterable[float]], rows: Ints) -> Floats:
        """(inputs, rows)."""
        panel, longest = self._panel, self._state.get("longest", 1.0)
        factors = 1, np.minimum(panel.elapsed[rows] / longest, 1), np.isinf(panel.steps[rows])
        return np.array(
            [
                self._column(int(at), level, share)[rows] * factors[int(factor)]
                for at, level, share, factor in inputs
            ]
        )

    def choose(self, at: int, rows: Ints, count: int) -> Floats:
        """The intercept, and the `count` inputs that matter most to variable `at`."""
        target, strengths = self._scores(at)[rows], {}
        for candidate, least in self._candidates(at):
            line = self.matrix([candidate], rows)[0]
            if line.std() > 1e-9 and target.std() > 0:
                strengths[candidate] = max(abs(np.corrcoef(line, target)[0, 1]).round(9), least)
        return np.array([_Input(), *sorted(strengths, key=lambda each: -strengths[each])[:count]])

    def _candidates(self, target: int) -> Iterator[tuple[_Input, float]]:
        """Each possible input, and the least strength that it is ranked with."""
        panel = self._panel
        factors = [_ONE] if panel.variables[target].constant else list(_GROUP_STRENGTH)
        yield from ((_Input(factor=each), _GROUP_STRENGTH[_ONE]) for each in factors[1:])
        for at, variable in enumerate(panel.variables):
            if at == target or variable.hindsight:
                continue
            inputs, group = [_Input(at)] if _fitted(self._state, at) else [], False
            if variable.levels or variable.categorical or variable.constant:
                levels, counts = np.unique(panel.observed(at), return_counts=True)
                if group := bool(variable.levels) or variable.categorical or len(levels) <= 4:
                    common = np.argsort(-counts, kind="stable")[1:_MAX_LEVELS]
                    inputs = [_Input(at, levels[i], counts[i] / counts.sum()) for i in common]
            for each in inputs:
                for factor in factors if variable.constant else [_ONE]:
                    least = _GROUP_STRENGTH[factor] if group and variable.constant else 0
                    yield each._replace(factor=factor), least

    def _filled(self, at: int, level: float, share: float) -> Floats:
        """An input on every row. A gap takes its subject's mean, or else everyone's."""
        panel = self._panel
        if at < 0:
            return np.ones(len(panel))
        indicator = np.where(panel.gaps[at], np.nan, (panel.values[at] == level) - share)
        column = indicator if share else self._scores(at)
        if not (gaps := np.isnan(column)).any():
            return column
        parts = pd.DataFrame({"total": np.nan_to_num(column), "count": 1.0 * ~gaps})
        sums = parts.groupby(panel.subject_of_row).transform("cumsum" if self._past else "sum")
        return np.where(gaps, sums["total"] / np.maximum(sums["count"], 1), column)

    def _scores(self, at: int) -> Floats:
        """A number's standard scores. A censored cell has the median of its tail."""
        marginal = Tobit.restore(self._state["marginal"][at])
        (mean, spread), ends = marginal.marginal, _ends(self._state, self._panel, at, self._past)
        ends = (marginal.scale.scores(ends) - mean) / spread
        cells, scores = np.flatnonzero(ends[0] < ends[1]), ends[0]
        normal = np.zeros(len(cells)), np.ones(len(cells))
        scores[cells] = Tail(at, cells, _AS_IS, *normal, ends[:, cells], False).quantile(0.5)
        return np.asarray(scores.clip(-_MAX_SCORE, _MAX_SCORE))
