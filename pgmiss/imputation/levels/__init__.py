"""Calibrated probabilities for the levels of a gap, and a level sampled from them.

If every gap got its most probable level, rare levels would vanish. So with `estimate` mean, a gap's
level is sampled, and each level keeps its share in any large group of rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.fills import Fills
from pgmiss.core.panel import Floats, Ints, Mask, Panel, nearest
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.imputation.levels import calibration, dropout
from pgmiss.imputation.levels.choices import Choices
from pgmiss.imputation.levels.covariates import Covariates
from pgmiss.imputation.levels.folds import hide
from pgmiss.imputation.methods.base import COMMON_LEVELS, Estimates, Method
from pgmiss.kernels import row_rng
from pgmiss.kernels.runtime import parallel_map

_MAX_ROWS, _MAX_CELLS = 40_000, 800_000
_BATCH_CELLS = 1_000_000
# Negligible probabilities are set to 0, which must not make another level certain.
MAX_PROBABILITY = 0.995


class SampledLevels(NamedTuple):
    """One variable's sampled levels. Each array has an entry for each of `rows`."""

    rows: Ints
    levels: Floats
    probability: Floats  # of that level
    mean: Floats  # the expected level
    calibrated: Mask  # where the probabilities were calibrated on observed cells

    def put(self, fills: Fills, at: int) -> None:
        """Replace the most probable levels of variable `at`, in the gaps that were filled."""
        filled = ~np.isnan(fills.values[at, self.rows])
        rows, levels, probability, mean, calibrated = (each[filled] for each in self)
        fills.values[at, rows] = levels
        if fills.variables[at].categorical:
            # A baseline's own probabilities are too high, so its measured accuracy caps them.
            capped = np.minimum(probability, fills.probability[at, rows])
            probability = np.where(calibrated, probability, capped)
            fills.probability[at, rows] = probability.clip(max=MAX_PROBABILITY)
        if at in fills.probability_of_one:
            fills.probability_of_one[at][rows] = mean
        if fills.bounds is not None:
            lower, upper = fills.bounds[:, at, rows]
            fills.bounds[:, at, rows] = np.minimum(lower, levels), np.maximum(upper, levels)


class _Fold(NamedTuple):
    """A method's estimates for some observed cells while they were hidden."""

    masked: Panel
    hidden: Mask
    estimates: Estimates
    covariates: Covariates


def fit(method: Method, panel: Panel, grids: Sequence[Floats | None]) -> Arrays:
    """A `LevelSampler`'s state. `method` was fitted on `panel`, whose ordinals have `grids`."""
    choices, state = {}, Arrays()
    for at, (variable, grid) in enumerate(zip(panel.variables, grids, strict=True)):
        if variable.categorical or grid is not None:
            seen = panel.observed(at)
            seen = seen if grid is None else nearest(grid, seen)
            found = Choices(*np.unique(seen, return_counts=True))
            if variable.categorical or len(found.levels) <= COMMON_LEVELS:
                choices[at] = found
                state |= prefixed(f"{at}.", vars(found))
    if choices and not method.rule_based:
        state |= prefixed("covariates.", layout := Covariates.fit(panel))
        random = np.random.default_rng([method.policy.seed, 6])
        panel = panel.sample(min(_MAX_ROWS, _MAX_CELLS // len(panel.variables)), random)
        folds = []
        for hidden in hide(panel, list(choices), random):
            masked = panel.without(hidden)
            estimates, given = method.transform_discrete(masked), Covariates(layout, masked)
            folds.append(_Fold(masked, hidden & ~estimates.fell_back, estimates, given))

        def calibrate(at: int) -> None:
            learned = _calibrate(panel, at, choices[at], folds, method.policy.past)
            state.update(prefixed(f"{at}.", learned))

        with threadpool_limits(1):
            parallel_map(calibrate, choices)
    return state


def _calibrate(
    panel: Panel, at: int, choices: Choices, folds: Sequence[_Fold], past: bool
) -> Arrays:
    errors = [(each.estimates.values[at] - panel.values[at])[each.hidden[at]] for each in folds]
    # One added error of a full standard deviation keeps a few exact fills from giving 0.
    spread = np.sqrt(np.mean(np.concatenate([*errors, [choices.spread]]) ** 2, keepdims=True))
    choice = choices.place(panel.values[at], panel.variables[at].categorical)
    parts, logs = [], dropout.log_weights(panel, at, choice)
    candidates = folds[0].covariates.candidates(at)
    for masked, hidden, estimates, covariates in folds:
        rows = np.flatnonzero(hidden[at])
        features = choices.features(masked, estimates, at, rows, spread[0], past)
        table = covariates.table(candidates, rows)
        parts.append((rows, features, table, dropout.hidden_weights(masked, at, rows, logs)))
    rows, features, table, weights = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
    # A cell counts once however many folds hide it, and a constant once for each subject.
    units = panel.subject_of_row[rows] if panel.variables[at].constant else rows
    weights /= np.bincount(units)[units]
    kept, learned = calibration.fit(features, table, choice[rows], weights)
    return learned | {"spread": spread, "inputs": candidates[kept]}


@dataclass(frozen=True)
class LevelSampler:
    """Samples levels. Under "N.", `state` has variable N's `Choices` and any calibration."""

    state: Arrays
    panel: Panel
    estimates: Estimates
    past: bool

    def sample(self) -> dict[int, SampledLevels]:
        """By the variables' positions. A gap that is left out keeps the method's estimate."""
        gaps = np.flatnonzero(self.panel.gaps.any(axis=1)).tolist()
        wanted = [at for at in gaps if f"{at}.levels" in self.state]
        covariates = Covariates(section(self.state, "covariates."), self.panel)
        return dict(parallel_map(lambda at: (at, self._sample(at, covariates)), wanted))

    def _sample(self, at: int, covariates: Covariates) -> SampledLevels:
        panel, learned = self.panel, section(self.state, f"{at}.")
        choices, variable = Choices(learned["levels"], learned["counts"]), panel.variables[at]
        calibrated, fell_back = "inputs" in learned, self.estimates.fell_back[at]
        # A level that training never saw has no probability. It came from its subject, and is kept.
        known = choices.place(self.estimates.values[at], variable.categorical) >= 0
        modelled = fell_back | calibrated | (at in self.estimates.probabilities)
        rows = np.flatnonzero(panel.gaps[at] & known & modelled)
        fell_back = fell_back[rows]
        probabilities = self._probabilities(at, rows, choices, covariates)
        probabilities[:, fell_back] = choices.overall[:, None]
        keys = panel.row_keys[rows]
        if variable.constant:
            probabilities = self._by_subject(probabilities, rows)
            keys = panel.subject_keys[panel.subject_of_row[rows]]
        # Keyed by name, not by position or seed, so that a retrain samples the same levels.
        variates = row_rng.uniform(keys, tuple(variable.name.encode()), 2)
        own = np.where(fell_back, np.nan, choices.own_rare(panel, at, self.past)[rows])
        picked = choices.pick(probabilities, variates, own)
        return SampledLevels(rows, *picked, calibrated | fell_back)

    def _probabilities(
        self, at: int, rows: Ints, choices: Choices, covariates: Covariates
    ) -> Floats:
        panel, estimates, learned = self.panel, self.estimates, section(self.state, f"{at}.")
        if "inputs" not in learned:
            return choices.from_method(panel, estimates, at, rows)
        parts = []
        for part in np.array_split(rows, len(rows) * len(choices) // _BATCH_CELLS + 1):
            features = choices.features(panel, estimates, at, part, learned["spread"][0], self.past)
            found = calibration.apply(learned, features, covariates.table(learned["inputs"], part))
            parts.append(choices.without_negligible(found))
        return np.hstack(parts)

    def _by_subject(self, probabilities: Floats, rows: Ints) -> Floats:
        """The mean over each subject's `rows`. With direction past, the first row's."""
        owners = self.panel.subject_of_row[rows]
        _, firsts, member, sizes = np.unique(owners, True, True, True)
        if self.past or not len(rows):
            return probabilities[:, firsts[member]]
        return np.asarray(np.add.reduceat(probabilities, firsts, axis=1) / sizes)[:, member]
