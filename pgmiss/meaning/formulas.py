"""Variables that follow from others: by a formula that the user gave, or as a rescaled copy."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.errors import InputError
from pgmiss.meaning.expressions import parse, quoted
from pgmiss.meaning.rounding import resolution

_NEWTON_STEPS, _MARGIN_ROWS = 8, 500
_SCREENED_CELLS, _FEWEST_PAIRS, _LEAST_CORRELATION = 1_000_000, 12, 0.98
# The share of rows in which a copy may be wrong, as after a typing error.
_WRONG_ROWS = 0.02


class Range(NamedTuple):
    """What an input's observed values say of those that it could have."""

    low: float
    typical: float
    high: float
    step: float  # for an ordinal, 1; otherwise 0


@dataclass(frozen=True)
class Formula:
    """The variable `name` equals `text`. `free` has the inputs that can be worked out from it.

    `margins` has how far a value that is worked out may be from the recorded one, by rounding.
    """

    name: str
    text: str
    free: dict[str, Range]
    margins: dict[str, float]

    @property
    def inputs(self) -> tuple[str, ...]:
        return parse(self.text).inputs

    def places(self, panel: Panel) -> tuple[int, list[int]]:
        """The position of the variable, and those of its inputs."""
        return panel.names.index(self.name), [panel.names.index(each) for each in self.inputs]

    def compute(self, panel: Panel, inputs: Floats) -> Floats:
        """From `inputs`, which is (inputs, rows)."""
        variables = (panel.variables[at] for at in self.places(panel)[1])
        return parse(self.text).compute(list(zip(variables, inputs, strict=True)))

    def fill_exactly(self, panel: Panel, values: Floats) -> None:
        """Fill the gaps of `values` on each row where the formula has only one unknown."""
        at, places = self.places(panel)
        unknown = np.isnan(values[places])
        rows = np.flatnonzero(~np.isnan(values[at]) & (unknown.sum(axis=0) == 1))
        typical = [
            [self.free[each].typical if each in self.free else np.nan] for each in self.inputs
        ]
        start = np.where(unknown[:, rows], typical, values[places][:, rows])
        self._solve(panel, values, rows, start, unknown[:, rows])
        gaps = np.isnan(values[at])
        values[at, gaps] = self.compute(panel, values[places][:, gaps])

    def adjust_inputs(self, panel: Panel, values: Floats) -> None:
        """Where the variable is known, move its filled inputs until they give it."""
        at, places = self.places(panel)
        rows = np.flatnonzero(~panel.gaps[at] & panel.gaps[places].any(axis=0))
        cells = np.ix_(np.array(places), rows)
        self._solve(panel, values, rows, values[cells], panel.gaps[cells])

    def _solve(self, panel: Panel, values: Floats, rows: Ints, x: Floats, unknown: Mask) -> None:
        """Newton's method from the inputs `x`, with the smallest change to the `unknown` ones, each
        measured in its own range. A row with no possible solution is left as it is."""
        at, places = self.places(panel)
        low, _, high, step = np.array([self.free.get(n, (0, 0, 0, 0)) for n in self.inputs]).T[
            ..., None
        ]
        widths, wanted = high - low, values[at, rows]
        unknown = unknown & (widths > 0)
        if not unknown.any():
            return
        # A measurement may pass its observed range somewhat, and keeps its sign.
        room = widths / 2 * (step == 0)
        least, most = np.where(low >= 0, (low - room).clip(0), low - room), high + room
        nudges, kept = 1e-6 * np.diagflat(widths)[..., None], x
        for _ in range(_NEWTON_STEPS):
            now = self.compute(panel, kept)
            slopes = unknown * np.array([self.compute(panel, kept + e) - now for e in nudges]) * 1e6
            # An input that has reached its limit leaves the rest of the change to the others.
            pushes = slopes * (wanted - now)
            usable = slopes * ~(((kept <= least) & (pushes < 0)) | ((kept >= most) & (pushes > 0)))
            moves = widths * usable * (wanted - now) / (usable**2).sum(axis=0).clip(1e-300)
            kept = np.where(unknown, np.clip(kept + moves, least, most), kept)
        is_solved = np.abs(self.compute(panel, kept) - wanted) < 0.02 * np.abs(slopes).max(axis=0)
        kept = np.where(unknown & (step > 0), np.rint(kept), kept)
        values[np.ix_(np.array(places), rows[is_solved])] = kept[:, is_solved]


def stated(panel: Panel) -> list[Formula]:
    """The user's formulas. Raises InputError for one that the data cannot have followed."""
    formulas = []
    for variable in panel.variables:
        if variable.formula in (None, "none"):
            continue
        usable = [each.name for each in panel.variables if not each.hindsight]
        for name in parse(text := str(variable.formula)).inputs:
            if name not in usable:
                raise InputError(
                    f"The formula of {variable.name!r} names {name!r}, which is not a variable "
                    f"that fills may read. Use one of: {', '.join(usable)}."
                )
        formulas.append(formula := _formula(panel, variable.name, text))
        _check_agrees(panel, formula)
    return formulas


def in_order(formulas: Collection[Formula]) -> tuple[Formula, ...]:
    """Each after those that compute its inputs."""
    named = {each.name: each for each in formulas}
    try:
        order = TopologicalSorter({name: named[name].inputs for name in sorted(named)})
        return tuple(named[name] for name in order.static_order() if name in named)
    except CycleError as error:
        circle = " and ".join(map(repr, dict.fromkeys(error.args[1])))
        raise InputError(f"The formulas of {circle} go in a circle. Reset one.") from None


def copies(panel: Panel, excluded: Collection[str]) -> Iterator[Formula]:
    """A formula for each number that is another one in a different unit, up to rounding."""
    numbers = [
        at
        for at, each in enumerate(panel.variables)
        if not (each.discrete or each.hindsight or each.formula or each.name in excluded)
    ]
    # The one with the most values is the original. Names settle a tie, so that order does not.
    numbers.sort(key=lambda at: (panel.gaps[at].sum(), panel.names[at]))
    stride = len(panel) * len(numbers) // _SCREENED_CELLS + 1
    alike = np.abs(_correlations(panel.values[numbers, ::stride])) > _LEAST_CORRELATION
    copied: set[int] = set()
    for copy, original in np.array(numbers)[np.argwhere(np.tril(alike, -1))].tolist():
        if {copy, original} & copied or panel.constants[copy] != panel.constants[original]:
            continue
        if line := _line(panel.values[original], panel.values[copy]):
            copied.add(copy)
            text = f"{line[0]!r} * {quoted(panel.names[original])} + {line[1]!r}"
            yield _formula(panel, panel.names[copy], text)


def _formula(panel: Panel, name: str, text: str) -> Formula:
    free = {}
    for each in parse(text).inputs:
        variable, column = panel.column(each)
        seen, is_ordinal = column[~np.isnan(column)], variable.type == "ordinal"
        # A constant has one value for all of a subject's rows, and so no row can set it.
        if len(seen) and not (
            variable.levels or variable.constant or (is_ordinal and resolution(seen) < 1)
        ):
            low, typical, high = np.quantile(seen, [0, 0.5, 1]).tolist()
            free[each] = Range(low, typical, high, float(is_ordinal))
    formula = Formula(name, text, free, {})
    return replace(formula, margins=dict(_margins(panel, formula)))


def _margins(panel: Panel, formula: Formula) -> Iterator[tuple[str, float]]:
    """From complete rows, with each variable in turn hidden and worked out again."""
    at, inputs = formula.places(panel)
    complete = np.flatnonzero(~panel.gaps[[at, *inputs]].any(axis=0))
    panel = panel.take(complete[:: len(complete) // _MARGIN_ROWS + 1])
    for name in (formula.name, *formula.free):
        place, values = panel.names.index(name), panel.values.copy()
        values[place] = np.nan
        formula.fill_exactly(panel, values)
        if len(errors := np.abs(values - panel.values)[place, ~np.isnan(values[place])]):
            yield name, float(np.quantile(errors, 0.95, method="higher"))


def _check_agrees(panel: Panel, formula: Formula) -> None:
    """A formula with a wrong unit would put values of another scale beside the observed ones."""
    at, places = formula.places(panel)
    computed = formula.compute(panel, panel.values[places])
    both = ~np.isnan(computed) & ~panel.gaps[at]
    if not both.any():
        return
    seen, computed = panel.values[at, both], computed[both]
    allowed = max(0.2 * seen.std(), 0.02 * np.median(np.abs(seen)), resolution(seen))
    if np.median(np.abs(computed - seen)) > allowed:
        raise InputError(
            f"The formula of {formula.name!r} does not give its observed values: most rows that "
            "have all the inputs are far from it. Check the formula and the inputs' units, or "
            "reset it."
        )


def _correlations(values: Floats) -> Floats:
    """Of each pair's ranks about the median, over the rows that have both; 0 with too few."""
    seen = (~np.isnan(values)).astype(np.float64)
    x = np.zeros(values.shape)
    for line, column, has in zip(x, values, seen > 0, strict=True):
        if has.any():
            low, middle, high = np.quantile(column[has], [0.05, 0.5, 0.95])
            # Clipped, so that one typing error does not hide a copy.
            line[has] = (column[has].clip(low, high) - middle) / (high - low or 1)
    counts, sums = seen @ seen.T, x @ seen.T
    means = sums / counts.clip(1)
    squares = (x**2 @ seen.T - sums * means).clip(1e-12)
    return np.asarray(
        (x @ x.T - sums * means.T) / np.sqrt(squares * squares.T) * (counts >= _FEWEST_PAIRS)
    )


def _line(x: Floats, y: Floats) -> tuple[float, float] | None:
    """The slope and intercept that give `y` from `x`, if only rounding keeps the two apart."""
    both = ~np.isnan(x) & ~np.isnan(y)
    x, y = x[both], y[both]
    if min(len(np.unique(x)), len(np.unique(y))) < _FEWEST_PAIRS:
        return None
    spreads = [np.ptp(np.quantile(each, [0.05, 0.95])) for each in (x, y)]
    rough = (
        spreads[1]
        / (spreads[0] or 1)
        * np.sign(np.mean((x > np.median(x)) * np.sign(y - np.median(y))))
    )
    misfit = np.abs(y - rough * x - np.median(y - rough * x))
    kept = misfit <= 3 * np.quantile(misfit, 0.9) + 1e-9 * spreads[1]
    if not np.ptp(x[kept]):
        return None
    slope, intercept = np.polyfit(x[kept] - x[kept].mean(), y[kept], 1)
    through_zero = x[kept] @ y[kept] / (x[kept] @ x[kept])
    rounding = 0.55 * (resolution(y) + abs(slope) * resolution(x)) + 1e-5 * spreads[1]
    for line in ((through_zero, 0), (slope, intercept - slope * x[kept].mean())):
        is_wrong = np.abs(y - line[0] * x - line[1]) > rounding
        if is_wrong.mean() <= _WRONG_ROWS and rounding < 0.06 * spreads[1]:
            return float(line[0]), float(line[1])
    return None
