"""90% intervals for any method's fills, by normalised conformal prediction on hidden cells.

Each error is divided by its expected size, and the quantiles of those ratios give the interval.
The size is a regression on how deep the cell lies in a gap, how volatile its subject is, which
related variables its row has, and the fill itself.

A cell that may well repeat a neighbouring value exactly has an interval that holds that value too,
and its error is how far it lies beyond both. Cells are in three strata by that chance, and each
stratum is calibrated alone, so that easy cells do not hide the errors of hard ones.

The state has, for each variable: "units" (the limits, mean and deviation that standardise it), its
state-space model in "models", its "related" variables and their "shares", the regression's
"slopes", the "quantiles", and in "covered" a cross-validated count of cells inside, and of all.
For repeats it has "modes", "chances", "mixed" and "repeat_quantiles", which older states lack.
"""

from enum import IntEnum
from itertools import permutations

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.evaluation.calibration import TAIL, conformal_bounds
from pgmiss.imputation import repeats
from pgmiss.imputation.methods import state_space
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

_RELATED = 5
# A variable with fewer hidden cells uses the pooled quantiles of all variables.
_MIN_CELLS = 80
# The prior slopes: an error is as large as the smoother's, scaled by the subject's volatility.
_PRIOR, _PRIOR_PRECISION = np.array([np.log(0.8), 1, 0.7, 0, 0]), np.array([0.1, 3, 1, 1, 10])
_MIN_DEPTH_SLOPE = 0.3
# The quantiles of a normal error over its mean size, for when nearly all hidden cells repeat.
_NORMAL_QUANTILES = np.array([-2.06, 2.06])
# Repeats have too few errors to fit slopes on, so their expected size only grows with the depth.
_REPEAT_SLOPES = np.array([0, 0.5, 0, 0, 0])
# With fewer hidden cells, likely repeats take the margins of varying cells, and steady ones none.
_MIN_REPEATS = 40
# From this chance on, a value is all but sure to repeat.
_STEADY = 0.93
# A variable with this share of likely repeats mixes subjects who vary with subjects who do not,
# and a few rows cannot tell them apart. So doubtful cells are kept out of the varying stratum, and
# thinner tails make up for the varying subjects who are taken for steady.
_MIXED_SHARE, _MIXED_LIKELY, _MIXED_TAIL = 0.25, 0.6, 0.035


class _Stratum(IntEnum):
    """By a cell's chance of repeating a neighbouring value."""

    VARYING, LIKELY, STEADY = range(3)


def fit(masked: Panel, errors: Floats, fills: Floats, hidden: Mask, past: bool) -> Arrays:
    """The state, or {} with too few `hidden` cells. `errors` is the truth minus `fills`."""
    state, count = _fit_series(masked, past), len(masked.variables)
    cells = hidden & ~np.isnan(errors) & state["numeric"][:, None]
    if cells.sum() < 1 / TAIL:
        return {}
    state["slopes"] = np.tile(_PRIOR, (count, 1))
    state["quantiles"], state["covered"] = np.zeros((2, count, 2))
    state["repeat_quantiles"] = np.zeros((count, 2, 2))
    ratios = {
        at: _calibrate(state, masked, at, np.flatnonzero(cells[at]), errors[at], fills[at], past)
        for at in np.flatnonzero(state["numeric"]).tolist()
    }
    pooled = np.concatenate([each[_Stratum.VARYING] for each in ratios.values()])
    for at, own in ratios.items():
        tail = _MIXED_TAIL if state["mixed"][at] else TAIL
        state["quantiles"][at], state["repeat_quantiles"][at] = _quantiles(own, pooled, tail)
    return state


def bounds(
    state: Arrays, panel: Panel, fills: Floats, past: bool
) -> list[tuple[int, Ints, Floats]]:
    """For each numeric variable: its position, the rows of its gaps, and their (2, gaps) ends."""

    def one(at: int) -> tuple[int, Ints, Floats]:
        rows = np.flatnonzero(panel.gaps[at])
        strata, core = _core(state, panel, fills[at], at, rows, past)
        x = _features(state, panel, fills[at], at, rows, past)
        margins = np.outer(state["quantiles"][at], _size(state["slopes"][at], x))
        for stratum in _Stratum.LIKELY, _Stratum.STEADY:
            if (own := strata == stratum).any():
                quantiles = state["repeat_quantiles"][at, stratum - 1]
                if not np.isnan(quantiles).any():
                    margins[:, own] = np.outer(quantiles, _size(_REPEAT_SLOPES, x[:, own]))
        return at, rows, core + margins * state["units"][at, 3]

    return parallel_map(one, np.flatnonzero(state["numeric"] & panel.gaps.any(axis=1)).tolist())


def _calibrate(
    state: Arrays, panel: Panel, at: int, rows: Ints, errors: Floats, fills: Floats, past: bool
) -> list[Floats]:
    """Set a variable's "slopes" and "covered" from its hidden `rows`. Returns each stratum's ratios
    of an error to its expected size."""
    x, unit = _features(state, panel, fills, at, rows, past), state["units"][at, 3]
    strata, core = _core(state, panel, fills, at, rows, past)
    error = errors[rows] / unit
    beyond, sizes = error - error.clip(*((core - fills[rows]) / unit)), _size(_REPEAT_SLOPES, x)
    varying = np.flatnonzero(strata == _Stratum.VARYING)
    state["slopes"][at] = _fit_size(x[:, varying], error[varying])
    # Cross-fitting: each half of the errors is divided by sizes that were fitted to the other.
    for half, other in permutations((varying[::2], varying[1::2])):
        sizes[half] = _size(_fit_size(x[:, other], error[other]), x[:, half])
    ratios, even = beyond / sizes, panel.subject_of_row[rows] % 2 == 0
    for own in (strata == each for each in _Stratum):
        state["covered"][at] += _coverage(ratios[own], even[own])
    return [ratios[strata == each] for each in _Stratum]


def _quantiles(ratios: list[Floats], pooled: Floats, tail: float) -> tuple[Floats, Floats]:
    """The quantiles of varying cells, and the (2, 2) ones of likely and steady cells. `ratios` has
    each stratum's, and `pooled` those of all variables' varying cells."""
    varying, likely, steady = ratios
    ends = conformal_bounds(varying if len(varying) >= _MIN_CELLS else pooled, tail)
    repeating = [
        conformal_bounds(likely) if len(likely) >= _MIN_REPEATS else np.full(2, np.nan),
        conformal_bounds(steady) if len(steady) >= _MIN_REPEATS else np.zeros(2),
    ]
    return np.where(np.isnan(ends), _NORMAL_QUANTILES, ends), np.array(repeating)


def _core(
    state: Arrays, panel: Panel, fills: Floats, at: int, rows: Ints, past: bool
) -> tuple[Ints, Floats]:
    """Each row's stratum, and the (2, rows) range that its interval must hold."""
    filled = fills[rows]
    if "modes" not in state or np.isnan(mode := state["modes"][at]):
        return np.zeros(len(rows), np.int64), np.array([filled, filled])
    values, chance = repeats.candidates(panel, at, rows, mode, state["chances"][at], past)
    likely = _MIXED_LIKELY if state["mixed"][at] else repeats.LIKELY
    strata = np.digitize(chance, [likely, _STEADY])
    held = np.where(np.isnan(values) | (strata == _Stratum.VARYING), filled, values)
    return strata, np.array([np.minimum(held.min(0), filled), np.maximum(held.max(0), filled)])


def _fit_series(panel: Panel, past: bool) -> Arrays:
    """Each numeric variable's units, state-space model, repeats and related variables."""
    count, residuals = len(panel.variables), np.zeros(panel.values.shape, np.float32)
    state: Arrays = {
        "numeric": np.array([not each.levels for each in panel.variables]) & ~panel.gaps.all(1),
        "units": np.ones((count, 4)),
        "models": np.tile(state_space.WHITE_NOISE, (count, 1)),
        "mixed": np.zeros(count, bool),
        "modes": np.full(count, np.nan),
        "chances": np.zeros((count, repeats.SITUATIONS)),
    }

    def fit_one(at: int) -> None:
        low, high = np.quantile(seen := panel.observed(at), [0.002, 0.998])
        clipped = seen.clip(low, high)
        spread = clipped.std() if high > low else seen.std() or 1
        state["units"][at] = low, high, clipped.mean(), spread
        if not panel.variables[at].constant:
            state["models"][at] = state_space.fit(panel, _standardised(state, at, panel.values[at]))
        state["modes"][at], state["chances"][at], likely = repeats.fit(panel, at, past)
        state["mixed"][at] = likely > _MIXED_SHARE
        residuals[at] = np.nan_to_num(_smoothed(state, panel, at, past)[1]).clip(-4, 4)

    parallel_map(fit_one, np.flatnonzero(state["numeric"]).tolist())
    return state | _related(residuals)


def _coverage(ratios: Floats, half: Mask) -> tuple[int, int]:
    """How many cells lie within the quantiles of the other half of the subjects; of how many."""
    inside = tested = 0
    for part in (half, ~half):
        low, high = conformal_bounds(ratios[~part])
        inside += ((ratios[part] >= low) & (ratios[part] <= high)).sum()
        tested += 0 if np.isnan(low) else part.sum()
    return inside, tested


def _standardised(state: Arrays, at: int, column: Floats) -> Floats:
    low, high, centre, spread = state["units"][at]
    return np.asarray((column.clip(low, high) - centre) / spread)


def _smoothed(state: Arrays, panel: Panel, at: int, past: bool) -> tuple[Floats, Floats]:
    """The smoother's standard deviation on each row, and each value's standardised residual."""
    scores = _standardised(state, at, panel.values[at])
    means, spreads = smooth(scores, panel.steps, state["models"][at], past)
    return spreads, (scores - means) / spreads


def _related(residuals: Singles) -> Arrays:
    """For each variable, those whose residuals correlate most with its own."""
    products = (residuals @ residuals.T).astype(np.float64)
    sizes = np.diag(products) + 1e-9
    strength = products**2 / sizes / sizes[:, None] * (1 - np.eye(len(sizes)))
    related = np.argsort(-strength, axis=1, kind="stable")[:, :_RELATED]
    strength = np.take_along_axis(strength, related, axis=1)
    return {"related": related, "shares": strength / (strength.sum(axis=1, keepdims=True) + 1e-9)}


def _features(
    state: Arrays, panel: Panel, fills: Floats, at: int, rows: Ints, past: bool
) -> Floats:
    """(5, rows): an intercept, and the four predictors of an error's size."""
    spreads, residuals = _smoothed(state, panel, at, past)
    subjects = panel.subject_of_row[rows]
    first, end = panel.starts[subjects], rows if past else panel.starts[subjects + 1]
    # In whole numbers, so that other subjects' rows cannot change a sum's rounding.
    sizes = np.rint(1000 * np.abs(np.nan_to_num(residuals)).clip(max=10))
    running = (np.append(0, np.cumsum(each)) for each in (sizes, ~panel.gaps[at]))
    total, count = (each[end] - each[first] for each in running)
    volatility = np.log((total / 800 + 4) / (count + 4))
    related = zip(state["related"][at], state["shares"][at], strict=True)
    observed = sum(share * ~panel.gaps[other, rows] for other, share in related)
    level = np.nan_to_num(_standardised(state, at, fills[rows])).clip(-2, 3)
    return np.array([np.ones(len(rows)), np.log(spreads[rows]), volatility, observed, level])


def _size(slopes: Floats, x: Floats) -> Floats:
    return np.asarray(np.exp((slopes[:, None] * x).sum(axis=0)))


def _fit_size(x: Floats, errors: Floats) -> Floats:
    """The slopes of a gamma regression of absolute errors with a log link, by Fisher scoring."""
    slopes, sizes = _PRIOR.copy(), np.abs(errors)
    covariance = np.linalg.inv(x @ x.T + np.diag(_PRIOR_PRECISION))
    for _ in range(20):
        # The cap keeps one outlier from deciding the fit. The small term keeps the intercept finite
        # if all errors are 0.
        excess = np.minimum(sizes / np.exp(slopes @ x), 6) + 0.01 * np.exp(-slopes[0] - 5) - 1
        slopes += covariance @ (x @ excess - _PRIOR_PRECISION * (slopes - _PRIOR))
    slopes[1] = max(slopes[1], _MIN_DEPTH_SLOPE)
    return slopes
