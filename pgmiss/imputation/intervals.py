"""90% intervals for any method's fills, by conformal calibration on hidden cells.

An error is divided by its expected size, and the quantiles of those ratios give the interval. The
size comes from how deep the cell lies in a gap, how erratic its subject is, what else its row has,
and the fill's own level.
"""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays
from pgmiss.evaluation.calibration import TAIL, conformal_bounds
from pgmiss.imputation.methods import state_space
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

_RELATED = 5
# A variable with fewer hidden cells shares the quantiles of all.
_ENOUGH_CELLS = 80
# Before any cell is seen: the size is that of the smoother's error, by the subject's own measure.
_PRIOR = np.array([np.log(0.8), 1, 0.7, 0, 0])
_PRIOR_WEIGHT = np.array([0.1, 3, 1, 1, 10])
_LEAST_DEEPENING = 0.3


def fit(holed: Panel, errors: Floats, fills: Floats, hidden: Mask, past: bool) -> Arrays:
    """`errors` is the truth minus `fills`, on the `hidden` cells. Empty with too few of them."""
    count = len(holed.variables)
    state: Arrays = {"numeric": np.array([not each.levels for each in holed.variables])}
    state["numeric"] &= ~holed.gaps.all(axis=1)
    numeric = np.flatnonzero(state["numeric"]).tolist()
    state |= {"units": np.ones((count, 4)), "models": np.tile(state_space.NO_SERIES, (count, 1))}
    surprises = np.zeros(holed.values.shape, np.float32)

    def fit_series(at: int) -> None:
        seen = holed.values[at, ~holed.gaps[at]]
        least, most = np.quantile(seen, [0.002, 0.998])
        tame = seen.clip(least, most)
        state["units"][at] = (
            least,
            most,
            tame.mean(),
            tame.std() if most > least else seen.std() or 1,
        )
        if not holed.variables[at].constant:
            state["models"][at] = state_space.fit(holed, _standard(state, at, holed.values[at]))
        surprises[at] = np.nan_to_num(_smoothed(state, holed, at, past)[1]).clip(-4, 4)

    parallel_map(fit_series, numeric)
    state |= _relate(surprises)
    state["slopes"], ratios, halves = np.tile(_PRIOR, (count, 1)), {}, {}
    for at in numeric:
        rows = np.flatnonzero(hidden[at] & ~np.isnan(errors[at]))
        x, error = (
            _features(state, holed, fills[at], at, rows, past),
            errors[at, rows] / state["units"][at, 3],
        )
        state["slopes"][at] = _fit_size(x, np.abs(error))
        # Each half is measured by the other's sizes, which cannot have been fitted to it.
        ratios[at], halves[at] = np.empty(len(rows)), holed.subject_of_row[rows] % 2 == 0
        for half in (odd := np.arange(len(rows)) % 2 == 1, ~odd):
            ratios[at][half] = error[half] / _size(
                _fit_size(x[:, ~half], np.abs(error[~half])), x[:, half]
            )
    pooled = np.concatenate([np.empty(0), *ratios.values()])
    if len(pooled) < 1 / TAIL:
        return {}
    state["quantiles"], state["covered"] = np.zeros((2, count, 2))
    for at, own in ratios.items():
        state["quantiles"][at] = conformal_bounds(own if len(own) >= _ENOUGH_CELLS else pooled)
        state["covered"][at] = _check(own, halves[at])
    return state


def bounds(
    state: Arrays, panel: Panel, fills: Floats, past: bool
) -> list[tuple[int, Ints, Floats]]:
    """For each variable of numbers: its position, its gaps, and (2, gaps), their intervals."""

    def one(at: int) -> tuple[int, Ints, Floats]:
        rows = np.flatnonzero(panel.gaps[at])
        size = _size(state["slopes"][at], _features(state, panel, fills[at], at, rows, past))
        return (
            at,
            rows,
            fills[at, rows] + np.outer(state["quantiles"][at], size * state["units"][at, 3]),
        )

    return parallel_map(one, np.flatnonzero(state["numeric"] & panel.gaps.any(axis=1)).tolist())


def _check(ratios: Floats, half: Mask) -> tuple[int, int]:
    """How many cells lie within the quantiles of the other half of the subjects; of how many."""
    inside = tested = 0
    for part in (half, ~half):
        low, high = conformal_bounds(ratios[~part])
        inside += ((ratios[part] >= low) & (ratios[part] <= high)).sum()
        tested += 0 if np.isnan(low) else part.sum()
    return inside, tested


def _standard(state: Arrays, at: int, column: Floats) -> Floats:
    least, most, centre, spread = state["units"][at]
    scores: Floats = (column.clip(least, most) - centre) / spread
    return scores


def _smoothed(state: Arrays, panel: Panel, at: int, past: bool) -> tuple[Floats, Floats]:
    """The smoother's spread on each row, and each value's surprise in spreads."""
    scores = _standard(state, at, panel.values[at])
    means, spreads = smooth(scores, panel.steps, state["models"][at], past)
    return spreads, (scores - means) / spreads


def _relate(surprises: np.ndarray) -> Arrays:
    products = (surprises @ surprises.T).astype(np.float64)
    sizes = np.diag(products) + 1e-9
    strength = products**2 / sizes / sizes[:, None] * (1 - np.eye(len(sizes)))
    related = np.argsort(-strength, axis=1, kind="stable")[:, :_RELATED]
    strength = np.take_along_axis(strength, related, axis=1)
    return {"related": related, "shares": strength / (strength.sum(axis=1, keepdims=True) + 1e-9)}


def _features(
    state: Arrays, panel: Panel, fills: Floats, at: int, rows: Ints, past: bool
) -> Floats:
    spreads, surprises = _smoothed(state, panel, at, past)
    owners = panel.subject_of_row[rows]
    first, end = panel.starts[owners], rows if past else panel.starts[owners + 1]
    # In whole numbers, so that other subjects' rows cannot change a sum's rounding.
    sizes = np.rint(1000 * np.abs(np.nan_to_num(surprises)).clip(max=10))
    total, count = (
        (running := np.append(0, np.cumsum(each)))[end] - running[first]
        for each in (sizes, ~panel.gaps[at])
    )
    company = sum(
        share * ~panel.gaps[other, rows]
        for other, share in zip(state["related"][at], state["shares"][at], strict=True)
    )
    erratic = (total / 800 + 4) / (count + 4)
    level = np.nan_to_num(_standard(state, at, fills[rows])).clip(-2, 3)
    return np.array([np.ones(len(rows)), np.log(spreads[rows]), np.log(erratic), company, level])


def _size(slopes: Floats, x: Floats) -> Floats:
    return np.asarray(np.exp((slopes[:, None] * x).sum(axis=0)))


def _fit_size(x: Floats, sizes: Floats) -> Floats:
    """A gamma regression with a log link, by Fisher scoring."""
    slopes, information = _PRIOR.copy(), x @ x.T + np.diag(_PRIOR_WEIGHT)
    for _ in range(20):
        # Held in, so that one wild error is not the whole fit, and sizes of 0 have an end.
        excess = np.minimum(sizes / _size(slopes, x), 6) + 0.01 * np.exp(-slopes[0] - 5) - 1
        slopes += np.linalg.solve(information, x @ excess - _PRIOR_WEIGHT * (slopes - _PRIOR))
    slopes[1] = max(slopes[1], _LEAST_DEEPENING)
    return slopes
