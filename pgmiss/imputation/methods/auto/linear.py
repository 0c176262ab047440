"""Fitting `auto`'s linear stage: each channel's own series, then what related channels add."""

import numpy as np

from pgmiss.core.panel import Floats, Ints, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods import state_space
from pgmiss.imputation.methods.auto.context import COMPARED, Context
from pgmiss.imputation.methods.auto.scales import Scale
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.regressions import rescaled_slopes, slopes_by_pattern
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

_RELATED = 10
_ENOUGH_ROWS, _LONE_ROWS = 30_000, 10_000
_SHARED_BY = 5


def fit(panel: Panel, channels: Channels, policy: FillPolicy) -> Context:
    """The context of `panel`, whose state is all of this stage."""
    lines = range(len(channels))
    state: Arrays = dict(vars(channels))
    state["constant"] = np.array([bool(panel.variables[at].constant) for at in channels.owner])
    state["longest"], state["origin"] = panel.elapsed.max(keepdims=True), panel.time[:1]

    def own(line: int) -> tuple[Scale, Floats, Floats]:
        scores = channels.score(line, panel.values[channels.owner[line]])
        scale = Scale.of(scores[~np.isnan(scores)], -channels.centre[line] / channels.scale[line])
        if state["constant"][line]:
            return scale, np.zeros(2), state_space.NO_SERIES
        start, slope = trend = state_space.trend(panel, values := scale.onto(scores))
        return scale, trend, state_space.fit(panel, values - start - slope * panel.elapsed)

    fitted = map(np.array, zip(*parallel_map(own, lines), strict=True))
    state |= dict(zip(("scales", "trends", "models"), fitted, strict=True))
    context = Context(panel, state, policy.past, policy.estimate == "median")
    _relate(context)
    _sum_by_time(context)
    state["tracking"], state["mix"] = np.zeros((len(lines), _RELATED)), np.zeros((len(lines), 3))
    state["rests"] = state["models"].copy()
    for tables in parallel_map(lambda line: _fit_corrections(context, line), lines):
        state |= tables
    return context


def _relate(context: Context) -> None:
    """For each channel, the others whose surprises, or less so whose values, go with its own."""
    some = slice(None, None, len(context.panel) // (2 * _ENOUGH_ROWS) + 1)
    surprises, values = context.surprises()[:, some], np.nan_to_num(context.values[:, some])
    seen, surprises = (~np.isnan(surprises)).astype(np.float32), np.nan_to_num(surprises)
    filled = context.filled[:, some] - context.filled[:, some].mean(axis=1, keepdims=True)
    pairs, squares = seen @ seen.T, surprises**2 @ seen.T
    together = surprises @ surprises.T / np.sqrt(squares * squares.T + 1e-9) * pairs / (pairs + 30)
    sizes = np.square(values).sum(axis=1, keepdims=True) * (seen @ filled.T**2)
    strength = together**2 * pairs / np.maximum(np.diag(pairs), 1)[:, None]
    strength += 0.1 * np.square(values @ filled.T) / (sizes + 1e-9)
    owner = context.channels.owner
    strength[owner == owner[:, None]] = -1
    order = np.argsort(-strength, axis=1, kind="stable")[:, :_RELATED]
    strength = np.take_along_axis(strength, order, axis=1).astype(np.float64)
    context.state["related"] = np.where(strength < 0, -1, order)
    strength = strength.clip(0)
    context.state["likeness"] = 8 * strength / (strength[:, :6].sum(axis=1, keepdims=True) + 1e-9)


def _sum_by_time(context: Context) -> None:
    """A day that was hard for everyone was likely hard for the one who did not say."""
    times, places, counts = np.unique(context.panel.time, return_inverse=True, return_counts=True)
    sums = np.empty((2, len(context.channels), (counts >= _SHARED_BY).sum() + 1), np.float32)
    for line in range(len(context.channels)):
        surprises = context.surprises(line)
        for target, each in zip(
            sums, (np.nan_to_num(surprises), ~np.isnan(surprises)), strict=True
        ):
            target[line] = np.append(0, np.bincount(places, each)[counts >= _SHARED_BY])
    context.state |= {"times": np.append(-np.inf, times[counts >= _SHARED_BY]), "time_sums": sums}
    for line in range(len(context.channels)):
        surprises = context.surprises(line)
        # Where times do not differ, each one's sum is near 0, and without a cell it is minus that
        # cell. A regression would read the cell back out of it, which it cannot do for a gap.
        if np.nansum(surprises * context.time_effects(line, slice(None), surprises)) <= 0:
            sums[:, line] = 0


def _fit_corrections(context: Context, line: int) -> Arrays:
    state, count = context.state, len(context.related(line))
    if not state["constant"][line]:
        _fit_tracking(context, line)
    rows = np.flatnonzero(~np.isnan(context.values[line]))
    rows = rows[:: len(rows) // _ENOUGH_ROWS + 1]
    series, surprises = context.series(line), context.surprises(line)[rows]
    errors = context.values[line, rows] - context.means[line, rows]
    inputs = context.inputs(line, series, rows, surprises)
    tables = {
        f"by_surprise{line}": slopes_by_pattern(inputs[0], surprises, count),
        f"by_value{line}": slopes_by_pattern(inputs[1], errors, count),
    }
    state |= tables
    if len(rows) > 3:
        state["mix"][line] = _mix(np.array(context.corrections(line, series, rows, inputs)), errors)
        tables[f"lone{line}"] = _fit_lone(context, line, rows[:: len(rows) // _LONE_ROWS + 1])
    return tables


def _mix(corrections: Floats, errors: Singles) -> Floats:
    """The weights, none below 0, under which the corrections come nearest to the errors."""
    from scipy.optimize import nnls

    weights = np.zeros(len(corrections))
    for _ in range(3):
        # A row that asks for no correction keeps a few lucky ones from deciding. It counts as much
        # as the errors that are left.
        doubt = np.eye(len(weights)) * (errors - weights @ corrections).std()
        weights = nnls(np.vstack([corrections.T, doubt]), np.append(errors, 0 * weights))[0]
    return weights


def _fit_lone(context: Context, line: int, rows: Ints) -> Singles:
    """The corrections learn what a row adds to its subject's own series. Where that series is
    steady they learn nothing, and would leave a subject who has none at the mean."""
    inputs = context.lone_inputs(line, rows, context.surprises(line)[rows])
    return rescaled_slopes(
        inputs, context.values[line, rows], len(context.related(line)[:COMPARED])
    )


def _fit_tracking(context: Context, line: int) -> None:
    """A regression on the related channels whose errors are a series of their own."""
    state, values = context.state, context.values[line].astype(np.float64)
    rows, related = state_space.some_rows(values), context.related(line)
    steps, model = state_space.steps_between(context.panel, rows), state["models"][line]
    columns = np.vstack([context.filled[np.ix_(related, rows)], values[rows]])
    for column in columns:
        means, spreads = smooth(column, steps, model, context.past)
        column[:] = (column - means) / spreads
    x, y = columns[:-1], columns[-1]
    state["tracking"][line, : len(x)] = np.linalg.solve(x @ x.T + 20 * np.eye(len(x)), x @ y)
    state["rests"][line] = state_space.fit(context.panel, values - context.explained(line))
