"""Making fills and draws obey what is known of a variable: its trend, its formula, its clock."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgmiss.core.fills import Fills, Origin
from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.imputation.constraints import Constraints
from pgmiss.imputation.levels import MAX_PROBABILITY
from pgmiss.meaning.rules import Meaning
from pgmiss.meaning.trends import Trend

FORMULA, ELAPSED_TIME = Origin("imputed", "formula"), Origin("imputed", "elapsed_time")


@dataclass(frozen=True)
class Adjuster:
    """Changes only the gaps of `constraints.panel`, which is the panel that the method saw."""

    meaning: Meaning
    constraints: Constraints

    def adjust(self, fills: Fills, computed: Mask) -> None:
        """Apply the trends and then the formulas, to fills, intervals and probabilities.

        The `computed` cells came from observed values, and are as uncertain as their rounding.
        """
        for name, trend in self.meaning.trends.items():
            self._follow_trend(self.constraints.panel.names.index(name), trend, fills)
        if self.meaning.formulas:
            self._follow_formulas(fills)
        for formula in self.meaning.formulas if fills.bounds is not None else ():
            for name, margin in formula.margins.items():
                at = self.constraints.panel.names.index(name)
                ends = fills.variables[at].bounded(fills.values[at] + [[-margin], [margin]])
                _set_interval(fills, at, computed[at], ends)

    def wrap(self, given: Panel, fills: Fills) -> None:
        """Put clocks back on their circle. An interval moves with its fill, and may pass an end."""
        for name, clock in self.meaning.clocks.items():
            at = given.names.index(name)
            wrapped = clock.wrapped(line := fills.values[at].copy())
            fills.values[at] = np.where(
                given.gaps[at], given.variables[at].bounded(wrapped), given.values[at]
            )
            if fills.bounds is not None:
                _set_interval(
                    fills, at, given.gaps[at], clock.wrapped(fills.bounds[:, at], beside=line)
                )

    def adjust_draw(self, variables: Sequence[Variable], values: Floats) -> Floats:
        """One draw's (variables, rows) `values` after all of that. `variables` have the bounds."""
        panel = self.constraints.panel
        for name, trend in self.meaning.trends.items():
            at = panel.names.index(name)
            values[at] = trend.rounded(trend.apply(panel, at, values[at], past=False)[0])
        self.meaning.follow_formulas(panel, values)
        for at, variable in enumerate(variables):
            if clock := self.meaning.clocks.get(variable.name):
                values[at] = clock.wrapped(clock.unwrapped(values[at]))
            if variable.formula:
                values[at] = self._on_grid(at, values[at])
            values[at] = variable.bounded(values[at])
        for at, rows in self.meaning.unmeasured(panel, values, past=False):
            values[at, rows] = np.nan
        return values

    def _follow_trend(self, at: int, trend: Trend, fills: Fills) -> None:
        panel, policy = self.constraints.panel, self.constraints.policy
        variable, gaps, before = panel.variables[at], panel.gaps[at], fills.values[at].copy()
        values, limits = trend.apply(panel, at, before, policy.past)
        values = trend.rounded(values) if policy.estimate == "median" else values
        fills.values[at, gaps] = variable.bounded(values[gaps])
        if (chances := fills.probability_of_one.get(at)) is not None:
            ordered, _ = trend.apply(panel, at, np.fmin(chances, 1 + 0 * values), policy.past)
            chances[:] = np.where(np.isnan(chances), np.nan, ordered)
        if variable.categorical:
            probability, (low, high) = fills.probability[at], limits.clip(0, 1)
            probability[:] = np.where(values == before, probability, 1 - probability)
            probability[gaps & (low == high)] = MAX_PROBABILITY
        is_timed = gaps & np.isfinite(limits).all(axis=0) & bool(trend.rate)
        fills.sources[at, is_timed] = fills.origins.index(ELAPSED_TIME)
        if fills.bounds is not None:
            ends = fills.bounds[:, at]
            _set_interval(
                fills, at, gaps, np.where(is_timed, limits + 0 * ends, ends.clip(*limits))
            )

    def _follow_formulas(self, fills: Fills) -> None:
        panel, numbers = self.constraints.panel, fills.values.copy()
        for at in fills.probability_of_one:
            numbers[at] = fills.as_numbers(at)
        self.meaning.follow_formulas(panel, numbers)
        computed = {each.name for each in self.meaning.formulas}
        for name in computed.union(*(each.free for each in self.meaning.formulas)):
            at = panel.names.index(name)
            gaps, before = panel.gaps[at] & ~np.isnan(numbers[at]), fills.values[at].copy()
            rows = np.flatnonzero(gaps)
            fills.values[at, rows] = panel.variables[at].bounded(
                self._on_grid(at, numbers[at, rows])
            )
            if name in computed:
                fills.sources[at, rows] = fills.origins.index(FORMULA)
            if fills.bounds is not None:
                ends = fills.bounds[:, at] + fills.values[at] - before
                ends[:, rows] = self.constraints.interval(at, rows, ends[:, rows])
                _set_interval(fills, at, gaps, ends)

    def _on_grid(self, at: int, values: Floats) -> Floats:
        """An ordinal's column cannot hold a value between its levels."""
        is_ordinal = self.constraints.panel.variables[at].type == "ordinal"
        return self.constraints.rounded(at, values) + 0 * values if is_ordinal else values


def _set_interval(fills: Fills, at: int, rows: Mask, ends: Floats) -> None:
    """Give those rows of a variable the (2, rows) `ends`, widened to hold their fills."""
    assert fills.bounds is not None
    values = fills.values[at, rows]
    fills.bounds[:, at, rows] = np.minimum(ends[0, rows], values), np.maximum(ends[1, rows], values)
