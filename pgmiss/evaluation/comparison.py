"""Whether one model is clearly worse than another, from their errors on the same hidden cells."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.evaluation.metrics import cell_errors, gap_weights, spreads


class _Bar(NamedTuple):
    """By how much an error must be higher to be worse: two good models never score the same."""

    share: float
    least: float  # in standard deviations
    standard_errors: float


# Each variable is one more chance of a false alarm.
_ALONE = _Bar(0.2, 0.02, 3)
# One subject's errors go together, as far as a stretch of so many rows.
_STRETCH = 20


@dataclass(frozen=True)
class Verdict:
    publish: bool
    reason: str
    concern: str | None = None  # what the owner should look into


@dataclass(frozen=True)
class Comparison:
    """The errors over all variables, in standard deviations; or those of a variable on which the
    new model is clearly worse, in its unit."""

    worse: bool
    measure: str
    new: float
    old: float
    cells: int

    def __str__(self) -> str:
        return (
            f"{self.measure} {self.new:.3g} against {self.old:.3g}, on {self.cells:,} hidden cells"
        )


def beyond_chance(excess: Floats, owners: Ints, errors: float = 1.645) -> bool:
    """Whether the mean is above 0 by so many standard `errors`, or with few owners, by Student's
    equivalent. One owner's values go together."""
    from scipy.special import ndtr, stdtrit

    if (groups := len(np.unique(owners))) < 2:
        return False
    noise = np.linalg.norm(np.bincount(owners, excess - excess.mean())) / len(excess)
    bar = stdtrit(groups - 1, ndtr(errors)) * np.sqrt(groups / (groups - 1))
    return bool(excess.mean() > bar * noise)


def compare(
    truth: Panel,
    hidden: Mask,
    guesses: tuple[Floats, Floats],
    squared: bool,
    margin: float,
    each_variable: bool = True,
) -> Comparison | None:
    """`guesses` are the new model's and the old one's. None if no cell has both.

    The new one is worse if its error is higher by the share `margin`, and by more than chance
    explains. `squared` compares RMSE, and else MAE.
    """
    cells = _fit_to_judge(truth, hidden & ~np.isnan(guesses).any(axis=0), guesses)
    if not cells.any():
        return None
    power, metric = (2, "RMSE") if squared else (1, "MAE")
    scales, (places, rows) = spreads(truth), np.nonzero(cells)
    errors = np.array([np.concatenate(cell_errors(truth, each, cells)) for each in guesses])
    stretches = np.cumsum((np.arange(len(truth)) - truth.first_of_row) % _STRETCH == 0)
    contest = partial(_contest, errors / scales[places], stretches[rows], power)
    alone = {at: contest(1.0 * (places == at), _ALONE) for at in np.unique(places) if each_variable}
    if lost := [at for at in alone if alone[at].worse]:
        at = max(lost, key=lambda at: alone[at].new - alone[at].old)
        variable, found = truth.variables[at], alone[at]
        sizes = np.array([found.new, found.old])
        new, old = sizes**power if variable.categorical else sizes * scales[at]
        metric = "error rate" if variable.categorical else metric
        return replace(found, measure=f"{metric} of {variable.name!r}", new=new, old=old)
    overall = contest(gap_weights(truth, cells)[places], _Bar(margin, 0.002, 1.645))
    return replace(overall, measure=metric)


def _contest(errors: Floats, owners: Ints, power: int, weights: Floats, bar: _Bar) -> Comparison:
    """`errors` has a line for the new model and one for the old, in standard deviations."""
    counted = np.flatnonzero(weights)
    errors, owners, weights = errors[:, counted], owners[counted], weights[counted]
    new, old = np.average(errors**power, axis=1, weights=weights) ** (1 / power)
    # A few huge errors make a difference of squares look like chance, so absolute ones count too.
    excesses = (weights * (errors[0] ** each - errors[1] ** each) for each in {1, power})
    worse = new > old + max(bar.share * old, bar.least) and any(
        beyond_chance(each, owners, bar.standard_errors) for each in excesses
    )
    return Comparison(bool(worse), "", new, old, len(counted))


def _fit_to_judge(truth: Panel, cells: Mask, guesses: tuple[Floats, Floats]) -> Mask:
    """Without the cells that both models miss wildly. Those are likelier wrong than the models are,
    and would favour the model that they have pulled towards them."""
    cells = cells.copy()
    news, olds = (cell_errors(truth, each, cells) for each in guesses)
    for line, known, variable, new, old in zip(
        cells, truth.values, truth.variables, news, olds, strict=True
    ):
        if len(old) and not variable.categorical:
            usual = max(np.quantile(old, 0.8), np.ptp(np.quantile(known[line], [0.2, 0.8])) / 2)
            # Where most values and errors are 0, nothing says what is wild.
            line[line] = (np.minimum(new, old) <= 5 * usual) | (usual == 0)
    return cells
