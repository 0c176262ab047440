"""Whether one imputer is clearly worse than another: a paired test on the same hidden cells."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.evaluation.metrics import cell_errors, gap_weights, spreads

# The critical value of a one-sided test at 5%.
Z_95 = 1.645


class _Margin(NamedTuple):
    """How much higher an error must be to count as worse. Two good models never score the same."""

    relative: float  # as a share of the old error
    absolute: float  # in standard deviations
    z: float  # in standard errors


# Stricter than for all variables together, since each variable is another test.
_PER_VARIABLE = _Margin(0.2, 0.02, 3)
# A subject's errors are correlated, so standard errors are clustered by blocks of its rows.
_BLOCK_ROWS = 20


@dataclass(frozen=True)
class Verdict:
    """Whether a new model is published, and why."""

    publish: bool
    reason: str
    concern: str | None = None  # what the owner should look into


@dataclass(frozen=True)
class Comparison:
    """The new and the old model's error over all variables, in standard deviations.

    If the new model is clearly worse on one variable, they are that variable's, in its own unit.
    """

    worse: bool
    measure: str
    new: float
    old: float
    cells: int

    def __str__(self) -> str:
        errors = f"{self.measure} {self.new:.3g} against {self.old:.3g}"
        return f"{errors}, on {self.cells:,} hidden cells"


def compare(
    truth: Panel,
    hidden: Mask,
    fills: tuple[Floats, Floats],
    squared: bool,
    margin: float,
    each_variable: bool = True,
) -> Comparison | None:
    """Compare the new model's `fills` with the old one's. None if no hidden cell has both.

    Each is (variables, rows), with NaN for no fill. The new model is worse if its error is higher
    by the share `margin`, and significantly so. The error is RMSE if `squared`, and else MAE.
    """
    cells = _without_outliers(truth, hidden & ~np.isnan(fills).any(axis=0), fills)
    if not cells.any():
        return None
    power, metric = (2, "RMSE") if squared else (1, "MAE")
    scales, (places, rows) = spreads(truth), np.nonzero(cells)
    errors = np.array([np.concatenate(cell_errors(truth, each, cells)) for each in fills])
    blocks = np.cumsum((np.arange(len(truth)) - truth.first_of_row) % _BLOCK_ROWS == 0)
    test = partial(_paired_test, errors / scales[places], blocks[rows], power)
    tested = np.unique(places) if each_variable else ()
    alone = {at: test(1.0 * (places == at), _PER_VARIABLE) for at in tested}
    if lost := [at for at in alone if alone[at].worse]:
        at = max(lost, key=lambda at: alone[at].new - alone[at].old)
        variable, found = truth.variables[at], alone[at]
        sizes = np.array([found.new, found.old])
        new, old = sizes**power if variable.categorical else sizes * scales[at]
        metric = "error rate" if variable.categorical else metric
        return replace(found, measure=f"{metric} of {variable.name!r}", new=new, old=old)
    overall = test(gap_weights(truth, cells)[places], _Margin(margin, 0.002, Z_95))
    return replace(overall, measure=metric)


def _paired_test(
    errors: Floats, clusters: Ints, power: int, weights: Floats, margin: _Margin
) -> Comparison:
    """`errors` is (2, cells): the new model's and the old one's, in standard deviations."""
    counted = np.flatnonzero(weights)
    errors, clusters, weights = errors[:, counted], clusters[counted], weights[counted]
    new, old = np.average(errors**power, axis=1, weights=weights) ** (1 / power)
    # A few huge errors leave a test of squared errors no power, so absolute ones are tested too.
    differences = (weights * (errors[0] ** each - errors[1] ** each) for each in {1, power})
    worse = new > old + max(margin.relative * old, margin.absolute) and any(
        _significantly_positive(each, clusters, margin.z) for each in differences
    )
    return Comparison(bool(worse), "", new, old, len(counted))


def _significantly_positive(values: Floats, clusters: Ints, z: float) -> bool:
    """A one-sided t-test of the mean at the level of `z`, with a cluster-robust standard error."""
    from scipy.special import ndtr, stdtrit

    if (count := len(np.unique(clusters))) < 2:
        return False
    standard_error = np.linalg.norm(np.bincount(clusters, values - values.mean())) / len(values)
    critical = stdtrit(count - 1, ndtr(z)) * np.sqrt(count / (count - 1))
    return bool(values.mean() > critical * standard_error)


def _without_outliers(truth: Panel, cells: Mask, fills: tuple[Floats, Floats]) -> Mask:
    """`cells`, less those that both models miss by far.

    Such a value is probably a data error, and would favour the model that was trained on it.
    """
    cells = cells.copy()
    news, olds = (cell_errors(truth, each, cells) for each in fills)
    for at, (kept, new, old) in enumerate(zip(cells, news, olds, strict=True)):
        if len(old) and not truth.variables[at].categorical:
            known = truth.values[at, kept]
            usual = max(np.quantile(old, 0.8), np.ptp(np.quantile(known, [0.2, 0.8])) / 2)
            # Where most values and errors are 0, there is no scale to define an outlier by.
            kept[kept] = (np.minimum(new, old) <= 5 * usual) | (usual == 0)
    return cells
