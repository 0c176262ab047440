"""A fitted method, with the rules that hold for every method's fills."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from enum import IntEnum
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmiss.core import storage
from pgmiss.core.fills import CONSTANT, Fills, Forecasts, Origin
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Floats, Ints, Mask, Panel, Variable, nearest, with_constants
from pgmiss.core.storage import Arrays, section
from pgmiss.errors import InputError
from pgmiss.evaluation.calibration import probability, reliability_curve
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation import intervals, levels
from pgmiss.imputation import methods as imputers
from pgmiss.imputation.methods.base import FillPolicy, Method
from pgmiss.imputation.methods.baselines import spread_constants, subject_means
from pgmiss.inference.draws import MultipleImputer
from pgmiss.kernels.runtime import parallel_map, thread_count

_BATCH_CELLS = 1_500_000


class _Source(IntEnum):
    OBSERVED = 0
    METHOD = 1
    MEAN = 2
    CONSTANT = 3
    NEVER_OBSERVED = 4
    TOO_FAR = 5
    NOT_YET_KNOWN = 6


@dataclass
class Model:
    """`learned` has each variable's observed range and, where they apply, its grid, its curve and
    how its levels are assigned."""

    method: Method
    options: dict[str, Any]
    variables: tuple[Variable, ...]
    learned: Arrays
    sampler: MultipleImputer | None = None

    @classmethod
    def fit(
        cls,
        panel: Panel,
        name: str,
        policy: FillPolicy,
        options: Mapping[str, Any],
        withheld: Mask | None = None,
        parent: "Model | None" = None,
        *,
        scoring: bool = False,
    ) -> Self:
        """The method does not see the `withheld` cells. It may keep parts of `parent`.

        A model that is only for `scoring` need not learn to assign levels.
        """
        method = imputers.create(name, policy, options)
        _check_names(method, options, panel)
        if parent:
            method.inherit(parent.method)
        panel = with_constants(panel)
        learned: Arrays = {
            "least": np.fmin.reduce(panel.values, axis=1, initial=np.nan),
            "most": np.fmax.reduce(panel.values, axis=1, initial=np.nan),
            "missing_share": panel.missing.sum(axis=1) / max(len(panel), 1),
            "whole": ((panel.values == np.rint(panel.values)) | panel.gaps).all(axis=1),
            "subject_keys": panel.subject_keys,
            "first_times": panel.time[panel.starts[:-1]],
            "last_times": panel.time[panel.starts[1:] - 1],
        }
        model = cls(method, dict(options), panel.variables, learned)
        for at, variable in enumerate(panel.variables):
            if variable.type == "ordinal" and model._usable[at]:
                learned[f"grid_{at}"] = _grid(variable, panel.values[at, ~panel.gaps[at]])
        if withheld is not None and withheld.any():
            panel = panel.without(withheld)
        if model._usable.any():
            method.fit(panel := model._spread_constants(panel).only(model._usable))
            if policy.estimate == "mean" and not scoring:
                model._fit_levels(panel)
        return model

    def fill(self, panel: Panel, *, scoring: bool = False) -> Fills:
        """Fill the model's variables. Each subject's result depends on its own rows alone.

        For `scoring`, the max gap does not apply, and every level is the likeliest: one that was
        assigned by chance would add noise to a score, and count against a model that is right.
        """
        panel = panel.aligned(self.variables)
        fills = Fills(
            panel.variables,
            panel.values.copy(),
            np.zeros(panel.values.shape, np.uint8),
            np.full(panel.values.shape, np.nan, np.float32),
            self.origins,
            bounds=np.full((2, *panel.values.shape), np.nan) if self._spreads else None,
            probability_of_one={
                at: np.full(len(panel), np.nan)
                for at, each in enumerate(self.variables)
                if each.categorical and each.levels == ("0", "1")
            },
        )

        def fill_batch(rows: Ints) -> None:
            part = slice(rows[0], rows[-1] + 1)
            *cells, assigned = self._fill_batch(batch := panel.take(rows), scoring)
            if fills.bounds is not None:
                self._bound(batch, cells[0], fills.bounds[:, :, part])
            fills.values[:, part], fills.sources[:, part], fills.probability[:, part] = cells
            for at, each in assigned.items():
                each._replace(rows=rows[each.rows]).put(fills, at)

        batches = list(self._batches(panel))
        # A thread for each batch leaves no step serial. With few, the method's own threads do
        # better.
        list((parallel_map if len(batches) >= 3 * thread_count() else map)(fill_batch, batches))
        if panel.skipped is not None:
            # The views say themselves where a question does not apply, so nothing is stored.
            fills.values[panel.skipped], fills.sources[panel.skipped] = np.nan, _Source.OBSERVED
        return fills

    def unseen_rows(self, panel: Panel) -> Mask:
        """Rows that were not in training: a new subject's, or outside a known one's span."""
        keys, last = self.learned["subject_keys"], self.learned["last_times"]
        first = self.learned.get("first_times", np.full(len(keys), -np.inf))
        return (panel.time > panel.look_up(keys, last)) | (
            panel.time < -panel.look_up(keys, -first)
        )

    def forecast(self, panel: Panel) -> Iterator[Forecasts]:
        """Each subject's next steps of each number that it has a value of within the max gap."""
        step = self.method.policy.forecast_step
        if step is None or not self.method.forecasts or not self._usable.any():
            return
        panel = panel.aligned(self.variables)
        for rows in self._batches(panel):
            part = panel.take(rows)
            yield from self._forecast_batch(part.extended(step), rows[part.starts[1:] - 1])

    def forecast_scores(self) -> list[Score]:
        names = [each.name for each in compress(self.variables, self._usable)]
        return self.method.forecast_scores(names) if names else []

    def set_curve(self, position: int, curve: Floats) -> None:
        """Turn this category's confidences into probabilities with `curve`."""
        self.learned[f"curve_{position}"] = curve

    def calibrate(self, truth: Panel, hidden: Mask, fills: Fills) -> None:
        """Learn intervals and probabilities from a like model's `fills` of the `hidden` cells."""
        for at, cells in enumerate(hidden):
            if truth.variables[at].categorical and cells.any():
                right = fills.values[at, cells] == truth.values[at, cells]
                self.set_curve(
                    at, reliability_curve(fills.probability[at, cells].astype(np.float64), right)
                )
        holed = truth.without(hidden | self._hindsight[:, None]).aligned(self.variables)
        holed = self._spread_constants(holed)
        errors, past = truth.values - fills.values, self.method.policy.past
        spreads = intervals.fit(holed, errors, fills.values, hidden & holed.gaps, past)
        self.learned |= {f"intervals.{name}": each for name, each in spreads.items()}

    def parameters(self) -> dict[str, dict[str, Any]]:
        """For each variable, what was learned about it, as JSON can hold it."""
        shown: dict[str, dict[str, Any]] = {
            each.name: {"constant": each.constant, "missing_share": float(share)}
            for each, share in zip(self.variables, self.learned["missing_share"], strict=True)
        }
        fitted = list(compress(shown.values(), self._usable))
        for name, values in self.method.parameters().items() if fitted else ():
            for entry, value in zip(fitted, values.tolist(), strict=True):
                entry[name] = value if np.isfinite(value) else "Infinity"
        for at, entry in enumerate(shown.values()):
            if (curve := self.learned.get(f"curve_{at}")) is not None:
                entry["calibration"] = curve.round(4).tolist()
            if self._spreads and (tested := self._spreads["covered"][at])[1]:
                entry |= {
                    "coverage": round(tested[0] / tested[1], 4),
                    "coverage_cells": int(tested[1]),
                }
        return shown

    def summary(self) -> dict[str, Any]:
        return self.method.summary() if self._usable.any() else {}

    def to_bytes(self) -> bytes:
        description = {
            "method": self.method.name,
            "settings": asdict(self.method.policy),
            "options": self.options,
            "variables": [asdict(each) for each in self.variables],
        }
        sections = {"model": self.learned, "method": self.method.state}
        if self.sampler:
            description["draws"], sections["draws"] = (
                self.sampler.description(),
                self.sampler.state,
            )
        return storage.save(description, sections)

    @classmethod
    @storage.reading()
    def from_bytes(cls, data: bytes) -> Self:
        described, tensors = storage.load(data)
        policy, options = FillPolicy(**described["settings"]), described["options"]
        method = imputers.create(described["method"], policy, options)
        method.state = section(tensors, "method.")
        variables = storage.variables(described["variables"])
        sampler = described.get("draws") and MultipleImputer.restore(
            described["draws"], section(tensors, "draws.")
        )
        model = cls(method, options, variables, section(tensors, "model."), sampler)
        if model._usable.any():
            method.check(list(compress(variables, model._usable)))
        return model

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of_model(self.variables, self.learned)

    @property
    def config(self) -> tuple[str, FillPolicy, dict[str, Any]]:
        return self.method.name, self.method.policy, self.options

    @property
    def _usable(self) -> Mask:
        return ~np.isnan(self.learned["least"]) & ~self._hindsight

    @property
    def _hindsight(self) -> Mask:
        return np.array([each.hindsight for each in self.variables])

    @property
    def _spreads(self) -> Arrays:
        return section(self.learned, "intervals.")

    @property
    def origins(self) -> tuple[Origin, ...]:
        origins = {
            _Source.OBSERVED: Origin("observed"),
            _Source.METHOD: Origin("imputed", self.method.name),
            _Source.MEAN: Origin("imputed", "mean"),
            _Source.CONSTANT: CONSTANT,
            _Source.NEVER_OBSERVED: Origin("never observed"),
            _Source.TOO_FAR: Origin("beyond max gap"),
            _Source.NOT_YET_KNOWN: Origin("not yet known"),
        }
        makers = sorted(set((self._usable.any() and self.method.makers()) or ()))
        return (*(origins[each] for each in _Source), *(Origin("imputed", name) for name in makers))

    def _batches(self, panel: Panel) -> Iterator[Ints]:
        return panel.batches(max(_BATCH_CELLS // len(self.variables), 1))

    def _spread_constants(self, panel: Panel) -> Panel:
        return spread_constants(panel, self.method.policy.past)

    def _fit_levels(self, usable: Panel) -> None:
        grids = [self.learned.get(f"grid_{at}") for at in np.flatnonzero(self._usable)]
        state = levels.fit(self.method, usable, grids)
        self.learned |= {f"levels.{name}": each for name, each in state.items()}

    def _fill_batch(
        self, given: Panel, scoring: bool
    ) -> tuple[Floats, np.ndarray, Floats, dict[int, levels.Assigned]]:
        """The values with the likeliest levels, their sources and probabilities; and by position,
        the levels that are assigned in their place."""
        panel, assigned = self._spread_constants(given), {}
        values, confidence = panel.values.copy(), np.ones(panel.values.shape)
        sources = np.where(given.gaps, _Source.CONSTANT, _Source.OBSERVED).astype(np.uint8)
        sources[panel.gaps] = _Source.NEVER_OBSERVED
        sources[panel.gaps & self._hindsight[:, None]] = _Source.NOT_YET_KNOWN
        if self._usable.any():
            estimates = self.method.transform(usable := panel.only(self._usable))
            state, past = section(self.learned, "levels."), self.method.policy.past
            lines = {} if scoring else levels.Assigner(state, usable, estimates, past).assign()
            assigned = {int(np.flatnonzero(self._usable)[line]): lines[line] for line in lines}
            makers, origins = self.method.makers(), self.origins
            for line, at in enumerate(np.flatnonzero(self._usable).tolist()):
                gaps = np.flatnonzero(panel.gaps[at])
                values[at, gaps] = self._constrain(panel, at, estimates.values[line])[gaps]
                confidence[at, gaps] = estimates.confidence[line, gaps]
                code = origins.index(Origin("imputed", makers[line])) if makers else _Source.METHOD
                sources[at, gaps] = np.where(estimates.fell_back[line, gaps], _Source.MEAN, code)
        refused = given.gaps & ~np.isnan(values) & (not scoring and self._too_far(given))
        values[refused], sources[refused] = np.nan, _Source.TOO_FAR
        for at, variable in enumerate(self.variables):
            if (curve := self.learned.get(f"curve_{at}")) is None:
                confidence[at] = np.nan
            else:
                confidence[at] = probability(curve, confidence[at])
            values[at] = np.where(given.gaps[at], variable.bounded(values[at]), values[at])
        confidence[~given.gaps | np.isnan(values)] = np.nan
        return values, sources, confidence, assigned

    def _bound(self, given: Panel, values: Floats, bounds: Floats) -> None:
        """Set `bounds` in the gaps. A copy of a subject's one value has no width."""
        panel, numeric = self._spread_constants(given), self._spreads["numeric"][:, None]
        bounds[:] = np.where(given.gaps & numeric, values, np.nan)
        for at, rows, ends in intervals.bounds(
            self._spreads, panel, values, self.method.policy.past
        ):
            least, most = (each[rows] for each in self._range(panel, at))
            # In a short record, the next value is often the highest or lowest yet.
            room = (most - least) * (self.variables[at].type == "continuous")
            floor = np.where(least >= 0, np.maximum(least - room, 0), least - room)
            lower, upper = self.variables[at].bounded(ends.clip(floor, most + room))
            bounds[:, at, rows] = (
                np.minimum(lower, values[at, rows]),
                np.maximum(upper, values[at, rows]),
            )

    def _forecast_batch(self, panel: Panel, last_rows: Ints) -> Iterator[Forecasts]:
        rows = panel.starts[1:] - 1
        outlook = self.method.forecast(self._spread_constants(panel).only(self._usable), rows)
        for line, at in enumerate(np.flatnonzero(self._usable).tolist()):
            variable = self.variables[at]
            if variable.levels or variable.constant:
                continue
            age = panel.distance_to(panel.before(~panel.gaps[at]))[rows - 1]
            recent = np.isfinite(age) & ~self._beyond_max_gap(age, panel.time[rows - 1])
            least, most = (each[rows] for each in self._range(panel, at))
            value, lower, upper = outlook.values[:, :, line]
            value = self._possible(at, value, least, most)
            # The future may pass what was seen, so an interval is held to its sign alone.
            floor = np.where(least >= 0, 0, -np.inf)
            values = np.stack([value, np.clip(lower, floor, value), np.maximum(upper, value)])
            values = variable.bounded(values)
            for ahead in range(values.shape[1]):
                periods = 1 + ahead * int(outlook.strides[line])
                value, lower, upper = values[:, ahead, recent]
                yield Forecasts(
                    variable.name, ahead + 1, periods, last_rows[recent], value, lower, upper
                )

    def _constrain(self, panel: Panel, at: int, estimates: Floats) -> Floats:
        """Make a method's estimates values that the variable can take."""
        variable, gaps = self.variables[at], panel.gaps[at]
        if variable.constant:
            # One value a subject. Looking back, the first row has to settle it.
            first = np.isinf(panel.steps) if self.method.policy.past else gaps
            votes = np.where(first & gaps, estimates, np.nan)
            estimates = _subject_vote(panel, votes, panel.level_counts[at])
        if variable.categorical:
            return estimates
        return self._possible(at, estimates, *self._range(panel, at))

    def _possible(self, at: int, estimates: Floats, least: Floats, most: Floats) -> Floats:
        # Never beyond what was seen: so never a negative weight.
        estimates = np.clip(estimates, least, most)
        if (grid := self.learned.get(f"grid_{at}")) is not None:
            return nearest(grid, estimates)
        # A mean stays fractional: rounded, the mean of a count of mostly zeros would always be 0.
        whole = self.variables[at].type == "integer" and self.learned["whole"][at]
        return (
            np.rint(estimates) if whole and self.method.policy.estimate == "median" else estimates
        )

    def _range(self, panel: Panel, at: int) -> tuple[Floats, Floats]:
        """On each row, the least and most that were seen, in training or of its subject."""
        column, past = panel.values[at], self.method.policy.past
        if past:
            own = pd.Series(column).groupby(panel.subject_of_row)
            rows = panel.before(~panel.gaps[at])
            ends = [
                np.where(rows < 0, np.nan, each.to_numpy()[rows])
                for each in (own.cummin(), own.cummax())
            ]
        else:
            ends = [panel.per_subject(each, column) for each in (np.fmin, np.fmax)]
        return np.fmin(ends[0], self.learned["least"][at]), np.fmax(
            ends[1], self.learned["most"][at]
        )

    def _too_far(self, panel: Panel) -> Mask:
        policy = self.method.policy
        if policy.max_gap is None:
            return np.zeros((1, 1), bool)
        varying = np.array([not each.constant for each in self.variables])
        seen = ~panel.gaps[varying].all(axis=0)
        distance = panel.distance_to(panel.before(seen))
        if not policy.past:
            distance = np.minimum(distance, panel.distance_to(panel.after(seen)))
        far: Mask = varying[:, None] & self._beyond_max_gap(distance, panel.time)
        return far

    def _beyond_max_gap(self, distance: Floats, time: Floats) -> Mask:
        if (max_gap := self.method.policy.max_gap) is None:
            return np.zeros(len(distance), bool)
        # The slack is for times whose fraction of a day has no exact binary form.
        far: Mask = distance > max_gap + 4 * np.spacing(np.abs(time) + max_gap)
        return far


def _subject_vote(panel: Panel, votes: Floats, level_count: int) -> Floats:
    """On every row, the mean or the commonest of its subject's votes."""
    # One more, empty row at the end of each subject collects the result.
    padded = panel.with_values(votes[None]).extended(0)
    means = subject_means(padded, padded.values[0], level_count, past=True)
    return means[padded.starts[1:] - 1][panel.subject_of_row]


def _grid(variable: Variable, seen: Floats) -> Floats:
    """The values that an ordinal's fills may take."""
    if variable.levels:
        return np.arange(len(variable.levels), dtype=np.float64)
    return np.unique(np.clip(seen, variable.lower, variable.upper))


def _check_names(method: Method, options: Mapping[str, Any], panel: Panel) -> None:
    names = [each.name for each in panel.variables]
    keyed = {option: value for option, value in options.items() if isinstance(value, Mapping)}
    for option, named in {**keyed, **method.named_variables()}.items():
        for name in named:
            if name not in names:
                raise InputError(
                    f"{option} names {name!r}, which is not one of: {', '.join(names)}."
                )
