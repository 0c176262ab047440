"""From a method's raw estimates to fills and forecasts, one batch of subjects at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.fills import CONSTANT, Fills, Forecasts, Origin
from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation import intervals
from pgmiss.imputation.adjusting import ELAPSED_TIME, FORMULA, Adjuster
from pgmiss.imputation.constraints import Constraints
from pgmiss.imputation.emptiness import BLANK, NOT_MEASURED, TOO_FAR, Emptiness
from pgmiss.imputation.known import Known
from pgmiss.imputation.levels import LevelSampler
from pgmiss.imputation.methods.base import Estimates, Method
from pgmiss.meaning.rules import Meaning

_OBSERVED, _MEAN = Origin("observed"), Origin("imputed", "mean")
_NEVER_OBSERVED, _NOT_YET_KNOWN = Origin("never observed"), Origin("not yet known")
_CENSORED = Origin("censored", "censored_regression")


@dataclass(frozen=True)
class Filler:
    """Applies a fitted `Model` to panels that are aligned with its variables."""

    method: Method
    learned: Arrays
    usable: Mask  # the variables that the method was fitted on
    meaning: Meaning

    @cached_property
    def origins(self) -> tuple[Origin, ...]:
        parts = sorted(set(self.method.chosen_parts())) if self.usable.any() else []
        own, *chosen = (Origin("imputed", name) for name in (self.method.name, *parts))
        filled = (own, _MEAN, CONSTANT, FORMULA, ELAPSED_TIME, _CENSORED, *chosen)
        empty = (_NEVER_OBSERVED, TOO_FAR, _NOT_YET_KNOWN, NOT_MEASURED, BLANK)
        return tuple(dict.fromkeys((_OBSERVED, *filled, *empty)))

    def known(self, panel: Panel) -> Known:
        # A model of release 0.3.0 has only the extremes.
        tails = section(self.learned, "tails.") or {k: self.learned[k] for k in ("least", "most")}
        return Known.of(panel, self.meaning, tails, self.method.policy.past)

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
        known = self.known(given)
        constraints = Constraints(known.panel, self.method.policy, self.learned)
        self._put_known(given, known, fills)
        self._put_method(given, constraints, fills, scoring)
        self._put_tails(known, fills)
        (adjuster := Adjuster(self.meaning, constraints)).adjust(fills, known.computed)
        if not scoring:
            self._leave_empty(given, known.panel, fills)
            adjuster.wrap(given, fills)
        if given.skipped is not None:
            # The views themselves show where a question does not apply, so nothing is stored.
            fills.values[given.skipped], fills.sources[given.skipped] = np.nan, 0

    def forecast(self, given: Panel, last_rows: Ints) -> Iterator[Forecasts]:
        """`given` ends each subject with an empty row. `last_rows` are the result's `rows`."""
        policy, rows, panel = self.method.policy, given.starts[1:] - 1, self.known(given).panel
        constraints = Constraints(panel, policy, self.learned)
        emptiness = Emptiness(given, panel, policy, self.meaning)
        raw = self.method.forecast(panel.only(self.usable), rows)
        for place, at in enumerate(self._positions):
            variable, measured = given.variables[at], ~panel.gaps[at]
            if variable.levels or variable.constant or variable.name in self.meaning.marks:
                continue
            recent = ((panel.before(measured) >= 0) & ~emptiness.beyond(at, measured))[rows - 1]
            low, high = constraints.observed_range(at, rows)
            value, lower, upper = raw.values[:, :, place]
            value = constraints.rounded(at, np.clip(value, low, high))
            # The future may leave the observed range, so an interval only has to keep its sign.
            lower = np.clip(lower, np.where(low >= 0, 0, -np.inf), value)
            values = np.stack([value, lower, np.maximum(upper, value)], axis=1)
            clock = self.meaning.clocks.get(variable.name)
            values = clock.wrapped(values, value[:, None]) if clock else variable.bounded(values)
            for ahead, each in enumerate(values[:, :, recent]):
                periods = 1 + ahead * int(raw.strides[place])
                yield Forecasts(variable.name, ahead + 1, periods, last_rows[recent], *each)

    @cached_property
    def _positions(self) -> list[int]:
        """For each of the method's variables, its position among all."""
        return np.flatnonzero(self.usable).tolist()

    def _code(self, origin: Origin) -> int:
        return self.origins.index(origin)

    def _put_known(self, given: Panel, known: Known, fills: Fills) -> None:
        gaps, sources = known.panel.gaps, fills.sources
        fills.values[:] = known.panel.values
        sources[:] = given.gaps * np.uint8(self._code(CONSTANT))
        sources[known.computed], sources[gaps] = self._code(FORMULA), self._code(_NEVER_OBSERVED)
        sources[gaps & [[each.hindsight] for each in given.variables]] = self._code(_NOT_YET_KNOWN)

    def _put_method(
        self, given: Panel, constraints: Constraints, fills: Fills, scoring: bool
    ) -> None:
        """The method's fills, with their intervals and probabilities."""
        panel, values, sampled = constraints.panel, fills.values, {}
        confidence = np.ones(values.shape)
        if self.usable.any():
            estimates = self.method.transform(usable := panel.only(self.usable))
            self._put_estimates(estimates, constraints, fills, confidence)
            if not scoring:
                state = section(self.learned, "levels.")
                sampled = LevelSampler(state, usable, estimates, self.method.policy.past).sample()
        for at, variable in enumerate(panel.variables):
            filled = np.flatnonzero(given.gaps[at] & ~np.isnan(values[at]))
            values[at, filled] = variable.bounded(values[at, filled])
            if (curve := self.learned.get(f"curve_{at}")) is not None:
                fills.probability[at, filled] = np.interp(confidence[at, filled], *curve)
        if fills.bounds is not None:
            self._put_intervals(given.gaps, constraints, values, fills.bounds)
        for place, levels in sampled.items():
            levels.put(fills, self._positions[place])

    def _put_estimates(
        self, estimates: Estimates, constraints: Constraints, fills: Fills, confidence: Floats
    ) -> None:
        parts = self.method.chosen_parts()
        for place, at in enumerate(self._positions):
            gaps = np.flatnonzero(constraints.panel.gaps[at])
            fills.values[at, gaps] = constraints.apply(at, estimates.values[place])[gaps]
            confidence[at, gaps] = estimates.confidence[place, gaps]
            code = self._code(Origin("imputed", parts[place] if parts else self.method.name))
            fills.sources[at, gaps] = np.where(
                estimates.fell_back[place, gaps], self._code(_MEAN), code
            )

    def _put_intervals(
        self, gaps: Mask, constraints: Constraints, values: Floats, bounds: Floats
    ) -> None:
        """Each interval contains its fill. That of a copied constant has no width."""
        state, past = section(self.learned, "intervals."), self.method.policy.past
        bounds[:] = np.where(gaps & state["numeric"][:, None], values, np.nan)
        for at, rows, ends in intervals.bounds(state, constraints.panel, values, past):
            (lower, upper), filled = constraints.interval(at, rows, ends), values[at, rows]
            bounds[:, at, rows] = np.minimum(lower, filled), np.maximum(upper, filled)

    def _put_tails(self, known: Known, fills: Fills) -> None:
        for tail in known.tails:
            cells, is_mean = (tail.at, tail.rows), self.method.policy.estimate == "mean"
            fills.values[cells] = value = tail.mean if is_mean else tail.quantile(0.5)
            fills.sources[cells] = self._code(_CENSORED)
            if fills.bounds is not None:
                fills.bounds[0][cells] = np.minimum(tail.quantile(0.05), value)
                fills.bounds[1][cells] = np.maximum(tail.quantile(0.95), value)

    def _leave_empty(self, given: Panel, known: Panel, fills: Fills) -> None:
        def empty(at: int, rows: Mask, code: int | Ints) -> None:
            rows = rows & ~np.isnan(fills.values[at])
            fills.values[at, rows] = fills.probability[at, rows] = np.nan
            fills.sources[at] = np.where(rows, code, fills.sources[at])

        emptiness = Emptiness(given, known, self.method.policy, self.meaning)
        for at, rows, origin in emptiness.cells(fills.values):
            empty(at, rows, self._code(origin))
        for formula in self.meaning.formulas:
            at, inputs = formula.places(known)
            # A stated formula has no value without all its inputs. A copy has evidence of its own.
            for each in inputs if known.variables[at].formula else ():
                empty(at, known.gaps[at] & np.isnan(fills.values[each]), fills.sources[each])
