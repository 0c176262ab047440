"""From a method's raw estimates to fills and forecasts, one batch of subjects at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from pgmiss.core.fills import CONSTANT, Fills, Forecasts, Origin
from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation import intervals
from pgmiss.imputation.constraints import Constraints
from pgmiss.imputation.levels import LevelSampler
from pgmiss.imputation.methods.base import Estimates, Method
from pgmiss.imputation.methods.baselines import spread_constants


class _Source(IntEnum):
    """Positions in `Filler.origins`."""

    OBSERVED, METHOD, MEAN, CONSTANT, NEVER_OBSERVED, TOO_FAR, NOT_YET_KNOWN = range(7)


@dataclass(frozen=True)
class Filler:
    """Applies a fitted `Model` to panels that are aligned with its variables."""

    method: Method
    learned: Arrays
    usable: Mask  # the variables that the method was fitted on

    @cached_property
    def origins(self) -> tuple[Origin, ...]:
        parts = sorted(set(self.method.chosen_parts())) if self.usable.any() else []
        return (
            Origin("observed"),
            Origin("imputed", self.method.name),
            Origin("imputed", "mean"),
            CONSTANT,
            Origin("never observed"),
            Origin("beyond max gap"),
            Origin("not yet known"),
            *(Origin("imputed", name) for name in parts),
        )

    def allocate(self, panel: Panel) -> Fills:
        """The arrays that `fill` writes to."""
        shape, has_intervals = panel.values.shape, "intervals.numeric" in self.learned
        return Fills(
            panel.variables,
            np.empty(shape),
            np.empty(shape, np.uint8),
            np.full(shape, np.nan, np.float32),
            self.origins,
            bounds=np.full((2, *shape), np.nan) if has_intervals else None,
            probability_of_one={
                at: np.full(len(panel), np.nan)
                for at, each in enumerate(panel.variables)
                if each.categorical and each.levels == ("0", "1")
            },
        )

    def fill(self, given: Panel, fills: Fills, scoring: bool) -> None:
        """Fill the batch `given`, into `fills`. `Model.fill` explains `scoring`."""
        past, values, sources = self.method.policy.past, fills.values, fills.sources
        panel, sampled = spread_constants(given, past), {}
        constraints = Constraints(panel, self.method.policy, self.learned)
        values[:], confidence = panel.values, np.ones(values.shape)
        sources[:] = np.where(given.gaps, _Source.CONSTANT, _Source.OBSERVED)
        sources[panel.gaps] = _Source.NEVER_OBSERVED
        sources[panel.gaps & [[each.hindsight] for each in panel.variables]] = _Source.NOT_YET_KNOWN
        if self.usable.any():
            estimates = self.method.transform(usable := panel.only(self.usable))
            self._put_estimates(estimates, constraints, fills, confidence)
            if not scoring:
                state = section(self.learned, "levels.")
                sampled = LevelSampler(state, usable, estimates, past).sample()
        refused = given.gaps & ~np.isnan(values) & (not scoring and constraints.too_far())
        values[refused], sources[refused] = np.nan, _Source.TOO_FAR
        for at, variable in enumerate(panel.variables):
            filled = np.flatnonzero(given.gaps[at] & ~np.isnan(values[at]))
            values[at, filled] = variable.bounded(values[at, filled])
            if (curve := self.learned.get(f"curve_{at}")) is not None:
                fills.probability[at, filled] = np.interp(confidence[at, filled], *curve)
        if fills.bounds is not None:
            self._put_intervals(given.gaps, constraints, values, fills.bounds)
        for place, levels in sampled.items():
            levels.put(fills, self._positions[place])
        if panel.skipped is not None:
            # The views themselves show where a question does not apply, so nothing is stored.
            values[panel.skipped], sources[panel.skipped] = np.nan, _Source.OBSERVED

    def forecast(self, panel: Panel, last_rows: Ints) -> Iterator[Forecasts]:
        """`panel` ends each subject with an empty row. `last_rows` are the result's `rows`."""
        policy, rows = self.method.policy, panel.starts[1:] - 1
        constraints = Constraints(panel, policy, self.learned)
        raw = self.method.forecast(spread_constants(panel, policy.past).only(self.usable), rows)
        for place, at in enumerate(self._positions):
            variable = panel.variables[at]
            if variable.levels or variable.constant:
                continue
            age = panel.distance_to(panel.before(~panel.gaps[at]))[rows - 1]
            recent = np.isfinite(age) & ~constraints.beyond_max_gap(age, rows - 1)
            low, high = constraints.observed_range(at, rows)
            value, lower, upper = raw.values[:, :, place]
            value = constraints.rounded(at, np.clip(value, low, high))
            # The future may leave the observed range, so an interval only has to keep its sign.
            lower = np.clip(lower, np.where(low >= 0, 0, -np.inf), value)
            values = variable.bounded(np.stack([value, lower, np.maximum(upper, value)], axis=1))
            for ahead, each in enumerate(values[:, :, recent]):
                periods = 1 + ahead * int(raw.strides[place])
                yield Forecasts(variable.name, ahead + 1, periods, last_rows[recent], *each)

    @cached_property
    def _positions(self) -> list[int]:
        """For each of the method's variables, its position among all."""
        return np.flatnonzero(self.usable).tolist()

    def _put_estimates(
        self, estimates: Estimates, constraints: Constraints, fills: Fills, confidence: Floats
    ) -> None:
        parts = self.method.chosen_parts()
        for place, at in enumerate(self._positions):
            gaps = np.flatnonzero(constraints.panel.gaps[at])
            fills.values[at, gaps] = constraints.apply(at, estimates.values[place])[gaps]
            confidence[at, gaps] = estimates.confidence[place, gaps]
            code = self.origins.index(Origin("imputed", parts[place])) if parts else _Source.METHOD
            fills.sources[at, gaps] = np.where(estimates.fell_back[place, gaps], _Source.MEAN, code)

    def _put_intervals(
        self, gaps: Mask, constraints: Constraints, values: Floats, bounds: Floats
    ) -> None:
        """Each interval contains its fill. That of a copied constant has no width."""
        state, past = section(self.learned, "intervals."), self.method.policy.past
        bounds[:] = np.where(gaps & state["numeric"][:, None], values, np.nan)
        for at, rows, ends in intervals.bounds(state, constraints.panel, values, past):
            (lower, upper), filled = constraints.interval(at, rows, ends), values[at, rows]
            bounds[:, at, rows] = np.minimum(lower, filled), np.maximum(upper, filled)
