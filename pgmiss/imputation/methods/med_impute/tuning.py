"""Choosing med_impute's half-lives, alphas and number of neighbours, by cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from pgmiss.core.executors import map_folds
from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.evaluation.hiding import hide_in_runs
from pgmiss.evaluation.metrics import cell_errors, spreads
from pgmiss.imputation.methods.med_impute.descent import Parameters
from pgmiss.kernels.decay import DecayedColumn, decay_factors, leave_one_out_errors, shrunk_means
from pgmiss.kernels.runtime import parallel_map

_START_ALPHAS = np.array([0, 0.02, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.995, 0.9999])
_MAX_HALF_LIVES = 14
# How much the subject's own rows weigh against the neighbours, on a typical row. Alpha itself
# makes a poor grid: the time term grows with the number of rows within a half-life.
_BALANCES = np.geomspace(20, 0.07, 4)
# All folds together have about this many rows, so tuning takes a bounded time.
_TUNING_ROWS = 12_000
_MAX_FOLDS = 5
_HIDDEN_SHARE = 0.15
DEFAULT_K = 24
_KS = (DEFAULT_K, 8, 3)
_SMALL_PANEL, _CLEARLY_LESS = 500, 0.7


def tune_decay(panel: Panel, given: Parameters, past: bool) -> Parameters:
    """Set each half-life and start weight that is NaN, by leaving out each observed cell."""
    if not np.isnan([given.half_life, given.start_alpha]).any():
        return given
    grid = {each: decay_factors(panel.steps, each) for each in _half_lives(panel)}

    def best(at: int) -> tuple[float, float]:
        half_life, alpha = given.half_life[at], given.start_alpha[at]
        if not np.isnan([half_life, alpha]).any():
            return half_life, alpha
        tried = grid if np.isnan(half_life) else {half_life: decay_factors(panel.steps, half_life)}
        alphas = _START_ALPHAS if np.isnan(alpha) else np.minimum([alpha], _START_ALPHAS[-1])
        prior, errors = given.prior(at, levels := panel.level_counts[at]), []
        for decay in tried.values():
            column = DecayedColumn(panel.values[at], decay, panel.starts, levels, past)
            errors.append(leave_one_out_errors(column, alphas, prior))
        row, choice = divmod(int(np.argmin(errors)), len(alphas))
        return list(tried)[row], alphas[choice] if np.isnan(alpha) else alpha

    half_life, start_alpha = np.array(parallel_map(best, range(len(panel.variables)))).T.copy()
    return replace(given, half_life=half_life, start_alpha=start_alpha)


def _half_lives(panel: Panel) -> Floats:
    """From a quarter of the usual step to well past the longest series, longest first."""
    steps = panel.steps[np.isfinite(panel.steps)]
    if not len(steps):
        return np.array([np.inf])
    shortest = np.median(steps) / 4
    longest = 8 * (panel.time[panel.starts[1:] - 1] - panel.time[panel.starts[:-1]]).max()
    count = min(int(np.log2(longest / shortest)) + 1, _MAX_HALF_LIVES)
    return np.geomspace(longest, shortest, count)


def tune_alpha(
    panel: Panel,
    given: Parameters,
    past: bool,
    fill: Callable[[Panel, Floats, Parameters], Floats],
    initial: Callable[[Panel], Floats],
    random: np.random.Generator,
) -> Parameters:
    """Set each alpha that is NaN, by the error of `fill` on cells hidden like the real gaps.

    `fill` starts from what `initial` gives, which does not depend on alpha.
    """
    if not np.isnan(given.alpha).any():
        return given
    panel = panel.sample(_TUNING_ROWS, random)
    masses = np.array([_time_mass(panel, half_life, past) for half_life in given.half_life])
    # Alpha also takes a variable out of the search, so one with no useful series gets 0.
    masses[given.start_alpha == 0] = 0

    def alphas(balance: Floats) -> Floats:
        tuned = balance / (balance + np.where(masses > 0, masses, np.inf))
        return np.where(np.isnan(given.alpha), tuned, given.alpha)

    tried = alphas(_BALANCES[:, None])
    if (tried == tried[0]).all():
        return replace(given, alpha=tried[0])
    count = min(_TUNING_ROWS // len(panel), _MAX_FOLDS)
    folds = [hide_in_runs(panel, _HIDDEN_SHARE, random) for _ in range(count)]
    starts = [(hidden, initial(panel.without(hidden))) for hidden in folds]

    def losses(task: tuple[Floats, tuple[Mask, Floats]]) -> list[float]:
        alpha, (hidden, start) = task
        fills = fill(panel.without(hidden), start, replace(given, alpha=alpha))
        return [np.sum(error**2) for error in cell_errors(panel, fills, hidden)]

    loss = np.array(map_folds(partial(parallel_map, losses), product(tried, starts)))
    # Errors change smoothly with the balance, so a curve through a few points finds the best.
    finer = np.geomspace(_BALANCES[0], _BALANCES[-1], 25)
    curve = np.polyfit(np.log(_BALANCES), loss.reshape(len(tried), len(folds), -1).sum(axis=1), 3)
    best = finer[np.polyval(curve, np.log(finer)[:, None]).argmin(axis=0)]
    # If the smallest balance is best, the subject's own rows add nothing to the neighbours.
    return replace(given, alpha=alphas(np.where(best > finer[-1], best, 0)))


def tune_k(
    panel: Panel, fill: Callable[..., Floats], initial: Callable[[Panel], Floats], seed: int
) -> int:
    """The number of neighbours: `DEFAULT_K`, unless fewer are clearly better. On a small panel they
    can be, since so many neighbours pull the fills towards the mean."""
    if len(panel) > _SMALL_PANEL:
        return DEFAULT_K
    weights = panel.gaps.mean(axis=1) / spreads(panel) ** 2
    losses, constant, random = np.zeros(len(_KS)), panel.constants, np.random.default_rng([seed, 2])
    for _ in range(_MAX_FOLDS):
        hidden = hide_in_runs(panel, _HIDDEN_SHARE, random)
        # A constant's real gaps are whole subjects.
        hidden[constant] = hidden[constant][:, panel.first_of_row] & ~panel.gaps[constant]
        start = initial(masked := panel.without(hidden))
        for at, k in enumerate(_KS):
            errors = cell_errors(panel, fill(masked, start, k=k), hidden)
            losses[at] += weights @ [np.sum(each**2) for each in errors]
    return _KS[losses.argmin()] if losses.min() < _CLEARLY_LESS * losses[0] else DEFAULT_K


def _time_mass(panel: Panel, half_life: float, past: bool) -> float:
    """The weight that the time term puts on a typical row, before alpha."""
    decay, zeros = decay_factors(panel.steps, half_life), np.zeros(len(panel))
    column = DecayedColumn(zeros, decay, panel.starts, 0, past)
    mass = shrunk_means(column, 1.0, zeros)[1].mean()
    return float(mass if past else mass * (1 + panel.incomplete.mean()))
