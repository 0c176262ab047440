"""90% intervals for any method's fills, by normalised conformal prediction on hidden cells.

Each error is divided by its expected size, and the quantiles of those ratios give the interval.
The size is a regression on how deep the cell lies in a gap, how volatile its subject is, which
related variables its row has, and the fill itself.

The state has, for each variable: "units" (the limits, mean and deviation that standardise it), its
state-space model in "models", its "related" variables and their "shares", the regression's
"slopes", the "quantiles", and in "covered" a cross-validated count of cells inside, and of all.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.evaluation.calibration import TAIL, conformal_bounds
from pgmiss.imputation.methods import state_space
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

_RELATED = 5
# A variable with fewer hidden cells uses the pooled quantiles of all variables.
_MIN_CELLS = 80
# The prior slopes: an error is as large as the smoother's, scaled by the subject's volatility.
_PRIOR, _PRIOR_PRECISION = np.array([np.log(0.8), 1, 0.7, 0, 0]), np.array([0.1, 3, 1, 1, 10])
_MIN_DEPTH_SLOPE = 0.3


def fit(masked: Panel, errors: Floats, fills: Floats, hidden: Mask, past: bool) -> Arrays:
    """The state, or {} with too few `hidden` cells. `errors` is the truth minus `fills`."""
    state, count = _fit_series(masked, past), len(masked.variables)
    state["slopes"], ratios, halves = np.tile(_PRIOR, (count, 1)), {}, {}
    for at in np.flatnonzero(state["numeric"]).tolist():
        rows = np.flatnonzero(hidden[at] & ~np.isnan(errors[at]))
        x = _features(state, masked, fills[at], at, rows, past)
        error = errors[at, rows] / state["units"][at, 3]
        state["slopes"][at] = _fit_size(x, error)
        # Cross-fitting: each half of the errors is divided by sizes that were fitted to the other.
        ratios[at], halves[at] = np.empty(len(rows)), masked.subject_of_row[rows] % 2 == 0
        for half in (odd := np.arange(len(rows)) % 2 == 1, ~odd):
            ratios[at][half] = error[half] / _size(_fit_size(x[:, ~half], error[~half]), x[:, half])
    pooled = np.concatenate([np.empty(0), *ratios.values()])
    if len(pooled) < 1 / TAIL:
        return {}
    state["quantiles"], state["covered"] = np.zeros((2, count, 2))
    for at, own in ratios.items():
        state["quantiles"][at] = conformal_bounds(own if len(own) >= _MIN_CELLS else pooled)
        state["covered"][at] = _coverage(own, halves[at])
    return state


def bounds(
    state: Arrays, panel: Panel, fills: Floats, past: bool
) -> list[tuple[int, Ints, Floats]]:
    """For each numeric variable: its position, the rows of its gaps, and their (2, gaps) ends."""

    def one(at: int) -> tuple[int, Ints, Floats]:
        rows = np.flatnonzero(panel.gaps[at])
        size = _size(state["slopes"][at], _features(state, panel, fills[at], at, rows, past))
        margins = np.outer(state["quantiles"][at], size * state["units"][at, 3])
        return at, rows, fills[at, rows] + margins

    return parallel_map(one, np.flatnonzero(state["numeric"] & panel.gaps.any(axis=1)).tolist())


def _fit_series(panel: Panel, past: bool) -> Arrays:
    """Each numeric variable's units, state-space model and related variables."""
    count, residuals = len(panel.variables), np.zeros(panel.values.shape, np.float32)
    state: Arrays = {
        "numeric": np.array([not each.levels for each in panel.variables]) & ~panel.gaps.all(1),
        "units": np.ones((count, 4)),
        "models": np.tile(state_space.WHITE_NOISE, (count, 1)),
    }

    def fit_one(at: int) -> None:
        low, high = np.quantile(seen := panel.observed(at), [0.002, 0.998])
        clipped = seen.clip(low, high)
        spread = clipped.std() if high > low else seen.std() or 1
        state["units"][at] = low, high, clipped.mean(), spread
        if not panel.variables[at].constant:
            state["models"][at] = state_space.fit(panel, _standardised(state, at, panel.values[at]))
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
    slopes, information, sizes = _PRIOR.copy(), x @ x.T + np.diag(_PRIOR_PRECISION), np.abs(errors)
    for _ in range(20):
        # The cap keeps one outlier from deciding the fit. The small term keeps the intercept finite
        # if all errors are 0.
        excess = np.minimum(sizes / _size(slopes, x), 6) + 0.01 * np.exp(-slopes[0] - 5) - 1
        slopes += np.linalg.solve(information, x @ excess - _PRIOR_PRECISION * (slopes - _PRIOR))
    slopes[1] = max(slopes[1], _MIN_DEPTH_SLOPE)
    return slopes
