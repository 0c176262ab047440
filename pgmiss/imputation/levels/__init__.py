"""A chance for each level of a gap, and the level that the gap is assigned by those chances.

If every gap got its likeliest level, rare levels would vanish. So under `estimate` mean, a gap
gets each level with that level's chance, and shares hold in any large group of rows.
docs/methods.md has the whole account.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.fills import Fills
from pgmiss.core.panel import Floats, Ints, Mask, Panel, nearest
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation.levels import calibration, staying
from pgmiss.imputation.levels.choices import Choices
from pgmiss.imputation.levels.covariates import Covariates
from pgmiss.imputation.levels.trials import hide
from pgmiss.imputation.methods.base import MOST_LEVELS, Estimates, Method
from pgmiss.kernels import row_rng
from pgmiss.kernels.runtime import parallel_map

_MOST_ROWS, _MOST_CELLS = 40_000, 800_000
_CHANCES_AT_ONCE = 1_000_000
# Chances that are all but 0 are dropped, which must not let the rest claim certainty.
_SUREST = 0.995


class Assigned(NamedTuple):
    """Each array has an entry for each of `rows`."""

    rows: Ints
    levels: Floats
    chance: Floats  # of that level
    mean: Floats  # of the levels, by their chances
    calibrated: Mask  # where the chances were checked against observed cells

    def put(self, fills: Fills, at: int) -> None:
        """In place of variable `at`'s likeliest levels, in those of the gaps that were filled."""
        filled = ~np.isnan(fills.values[at, self.rows])
        rows, levels, chance, mean, calibrated = (each[filled] for each in self)
        fills.values[at, rows] = levels
        if fills.variables[at].categorical:
            # A baseline's own shares are too sure, so they are held to how often it was right.
            held = np.minimum(chance, fills.probability[at, rows])
            fills.probability[at, rows] = np.where(calibrated, chance, held).clip(max=_SUREST)
        if at in fills.probability_of_one:
            fills.probability_of_one[at][rows] = mean
        if fills.bounds is not None:
            lower, upper = fills.bounds[:, at, rows]
            fills.bounds[:, at, rows] = np.minimum(lower, levels), np.maximum(upper, levels)


class _Trial(NamedTuple):
    """What a method said of some observed cells while they were hidden."""

    holed: Panel
    hidden: Mask
    estimates: Estimates
    covariates: Covariates


def fit(method: Method, panel: Panel, grids: Sequence[Floats | None]) -> Arrays:
    """The state of an `Assigner`. `method` was fitted on `panel`, whose ordinals have `grids`."""
    choices = {}
    for at, (variable, grid) in enumerate(zip(panel.variables, grids, strict=True)):
        seen = panel.values[at, ~panel.gaps[at]]
        if variable.categorical:
            choices[at] = Choices.of(seen)
        elif grid is not None and len(np.unique(steps := nearest(grid, seen))) <= MOST_LEVELS:
            choices[at] = Choices.of(steps)
    parts = {str(at): dict(vars(each)) for at, each in choices.items()}
    if choices and not method.exact:
        parts["covariates"] = Covariates.fit(panel)
        random = np.random.default_rng([method.policy.seed, 6])
        panel = panel.sample(min(_MOST_ROWS, _MOST_CELLS // len(panel.variables)), random)
        trials = []
        for hidden in hide(panel, list(choices), random):
            holed = panel.without(hidden)
            estimates, given = method.levels(holed), Covariates(parts["covariates"], holed)
            trials.append(_Trial(holed, hidden & ~estimates.fell_back, estimates, given))

        def calibrate(at: int) -> None:
            parts[str(at)] |= _calibrate(panel, at, choices[at], trials, method.policy.past)

        with threadpool_limits(1):
            parallel_map(calibrate, choices)
    return {f"{part}.{name}": each for part in parts for name, each in parts[part].items()}


def _calibrate(
    panel: Panel, at: int, choices: Choices, trials: Sequence[_Trial], past: bool
) -> Arrays:
    errors = [(each.estimates.values[at] - panel.values[at])[each.hidden[at]] for each in trials]
    # One error as large as the mean's keeps a few lucky cells from claiming certainty.
    spread = np.sqrt(np.mean(np.concatenate([*errors, [choices.spread]]) ** 2, keepdims=True))
    choice = choices.place(panel.values[at], panel.variables[at].categorical)
    parts, logs = [], staying.log_weights(panel, at, choice)
    for holed, hidden, estimates, covariates in trials:
        rows = np.flatnonzero(hidden[at])
        clues = choices.clues(holed, estimates, at, rows, spread[0], past)
        table = covariates.table(covariates.candidates(at), rows)
        parts.append((rows, clues, table, staying.of_hidden(holed, at, rows, logs)))
    rows, clues, table, weights = (
        np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
    )
    # A cell counts once, in however many trials; and a subject's constant, on however many rows.
    units = panel.subject_of_row[rows] if panel.variables[at].constant else rows
    kept, learned = calibration.fit(clues, table, choice[rows], weights / np.bincount(units)[units])
    return learned | {"spread": spread, "inputs": trials[0].covariates.candidates(at)[kept]}


@dataclass(frozen=True)
class Assigner:
    """For variable N, `state` has its `Choices` and perhaps their calibration, under "N."."""

    state: Arrays
    panel: Panel
    estimates: Estimates
    past: bool

    def assign(self) -> dict[int, Assigned]:
        """By the variables' positions. A gap that is left out keeps the method's estimate."""
        gaps = np.flatnonzero(self.panel.gaps.any(axis=1)).tolist()
        wanted = [at for at in gaps if f"{at}.levels" in self.state]
        covariates = Covariates(section(self.state, "covariates."), self.panel)
        return dict(
            zip(wanted, parallel_map(lambda at: self._assign(at, covariates), wanted), strict=True)
        )

    def _assign(self, at: int, covariates: Covariates) -> Assigned:
        panel, learned = self.panel, section(self.state, f"{at}.")
        choices, variable = Choices(learned["levels"], learned["counts"]), panel.variables[at]
        calibrated, fell_back = "inputs" in learned, self.estimates.fell_back[at]
        # A level that training never saw has no chance of its own. It is its subject's, and stays.
        known = choices.place(self.estimates.values[at], variable.categorical) >= 0
        has_chances = fell_back | calibrated | (at in self.estimates.shares)
        rows = np.flatnonzero(panel.gaps[at] & known & has_chances)
        chances, fell_back = self._chances(at, rows, choices, covariates), fell_back[rows]
        chances[:, fell_back] = choices.overall[:, None]
        keys = panel.row_keys[rows]
        if variable.constant:
            chances = self._by_subject(chances, rows)
            keys = panel.subject_keys[panel.subject_of_row[rows]]
        # By name, not by position or seed, so that a new model draws what the old one did.
        draws = row_rng.uniform(keys, tuple(variable.name.encode()), 2)
        own = np.where(fell_back, np.nan, choices.own_rare(panel, at, self.past)[rows])
        return Assigned(rows, *choices.pick(chances, draws, own), calibrated | fell_back)

    def _chances(self, at: int, rows: Ints, choices: Choices, covariates: Covariates) -> Floats:
        panel, estimates, learned = self.panel, self.estimates, section(self.state, f"{at}.")
        if "inputs" not in learned:
            return choices.from_method(panel, estimates, at, rows)
        parts = []
        for part in np.array_split(rows, len(rows) * len(choices) // _CHANCES_AT_ONCE + 1):
            clues = choices.clues(panel, estimates, at, part, learned["spread"][0], self.past)
            found = calibration.apply(learned, clues, covariates.table(learned["inputs"], part))
            parts.append(choices.without_traces(found))
        return np.hstack(parts)

    def _by_subject(self, chances: Floats, rows: Ints) -> Floats:
        """The mean over each subject's `rows`. Looking back, its first row has to settle it."""
        owners = self.panel.subject_of_row[rows]
        _, firsts, member, sizes = np.unique(owners, True, True, True)
        if self.past or not len(rows):
            return chances[:, firsts[member]]
        return np.asarray(np.add.reduceat(chances, firsts, axis=1) / sizes)[:, member]
