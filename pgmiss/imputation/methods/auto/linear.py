"""Fitting `auto`'s linear stage: each channel's own series, then what related channels add."""

import numpy as np

from pgmiss.core.panel import Floats, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods import regressions, state_space
from pgmiss.imputation.methods.auto.context import COMPARED, ChannelContext, Context
from pgmiss.imputation.methods.auto.scales import Scale
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

_RELATED, _MAX_ROWS, _MAX_BETWEEN_ROWS = 10, 30_000, 10_000
# A time has an effect of its own if this many subjects share it.
_SHARED_BY = 5


def fit(panel: Panel, channels: Channels, policy: FillPolicy) -> Context:
    """Fit the stage, and return the context of `panel`. Its state has these, by channel:

    - "scales", "trends" and "models": its `Scale`, linear trend and state-space model.
    - "related" and "likeness": its related channels, and their weights in the similarity of rows.
    - "time_sums": the sum and count of its residuals at each of the shared "times".
    - "tracking" and "rests": its slopes on the related channels, and the model of what is left.
    - "by_surpriseN", "by_valueN" and "loneN": the slopes of `ChannelContext`'s regressions.
    - "mix": the weights of `ChannelContext.corrections`.
    """
    indices = range(len(channels))
    state: Arrays = dict(vars(channels))
    state["constant"] = panel.constants[channels.owner]
    state["longest"], state["origin"] = panel.elapsed.max(keepdims=True), panel.time[:1]

    def fit_series(channel: int) -> tuple[Scale, Floats, Floats]:
        scores = channels.score(channel, panel.values[channels.owner[channel]])
        zero = -channels.centre[channel] / channels.scale[channel]
        scale = Scale.of(scores[~np.isnan(scores)], zero)
        if state["constant"][channel]:
            return scale, np.zeros(2), state_space.WHITE_NOISE
        start, slope = trend = state_space.trend(panel, values := scale.transform(scores))
        return scale, trend, state_space.fit(panel, values - start - slope * panel.elapsed)

    fitted = map(np.array, zip(*parallel_map(fit_series, indices), strict=True))
    state |= dict(zip(("scales", "trends", "models"), fitted, strict=True))
    context = Context(panel, state, policy)
    _find_related(context)
    _sum_by_time(context)
    state["tracking"], state["mix"] = (np.zeros((len(channels), each)) for each in (_RELATED, 3))
    state["rests"] = state["models"].copy()
    parallel_map(lambda channel: _fit_corrections(context, channel), indices)
    return context


def _find_related(context: Context) -> None:
    """For each channel, rank the others by the correlation of residuals, and less so of values."""
    sample = slice(None, None, len(context.panel) // (2 * _MAX_ROWS) + 1)
    residuals, values = context.residuals()[:, sample], np.nan_to_num(context.values[:, sample])
    seen = (~np.isnan(residuals)).astype(np.float32)
    filled = context.filled[:, sample] - context.filled[:, sample].mean(axis=1, keepdims=True)
    pairs, squares, products = regressions.pairwise_sums(residuals)
    correlation = products / np.sqrt(squares * squares.T + 1e-9) * pairs / (pairs + 30)
    sizes = np.square(values).sum(axis=1, keepdims=True) * (seen @ filled.T**2)
    strength = correlation**2 * pairs / np.maximum(np.diag(pairs), 1)[:, None]
    strength += 0.1 * np.square(values @ filled.T) / (sizes + 1e-9)
    owner = context.channels.owner
    strength[owner == owner[:, None]] = -1
    order = np.argsort(-strength, axis=1, kind="stable")[:, :_RELATED]
    strength = np.take_along_axis(strength, order, axis=1).astype(np.float64)
    context.state["related"] = np.where(strength < 0, -1, order)
    strength = strength.clip(0)
    context.state["likeness"] = 8 * strength / (strength[:, :COMPARED].sum(1, keepdims=True) + 1e-9)


def _sum_by_time(context: Context) -> None:
    """Sum the residuals at each shared time, such as a day that affected every subject."""
    times, places, counts = np.unique(context.panel.time, return_inverse=True, return_counts=True)
    shared = counts >= _SHARED_BY
    sums = np.zeros((2, len(context.channels), shared.sum() + 1), np.float32)
    context.state |= {"times": np.append(-np.inf, times[shared]), "time_sums": sums}
    for channel in range(len(context.channels)):
        residuals = context.residuals(channel)
        sums[0, channel, 1:] = np.bincount(places, np.nan_to_num(residuals))[shared]
        sums[1, channel, 1:] = np.bincount(places, ~np.isnan(residuals))[shared]
        # With no real effect of time, each sum is near 0, so without a cell it is minus that cell.
        # A regression would recover the cell from it, which it cannot do for a gap.
        if np.nansum(residuals * context.time_effects(channel, slice(None), residuals)) <= 0:
            sums[:, channel] = 0


def _fit_corrections(context: Context, channel: int) -> None:
    state, count = context.state, len(context.related(channel))
    if not state["constant"][channel]:
        _fit_dynamic_regression(context, channel)
    rows = regressions.thinned(np.flatnonzero(~np.isnan(context.values[channel])), _MAX_ROWS)
    own = ChannelContext(context, channel, residuals := context.residuals(channel))
    errors = context.values[channel, rows] - context.means[channel, rows]
    inputs = own.inputs(rows)
    state[f"by_surprise{channel}"] = regressions.slopes_by_pattern(
        inputs[0], residuals[rows], count
    )
    state[f"by_value{channel}"] = regressions.slopes_by_pattern(inputs[1], errors, count)
    if len(rows) > 3:
        state["mix"][channel] = _mix(np.array(own.corrections(rows, inputs)), errors)
        # The corrections learn what a row adds to its subject's series. If series are steady, they
        # learn nothing, and would leave a subject with no series at the mean.
        rows = regressions.thinned(rows, _MAX_BETWEEN_ROWS)
        x, y = own.between_inputs(rows), context.values[channel, rows]
        state[f"lone{channel}"] = regressions.rescaled_slopes(x, y, min(count, COMPARED))


def _mix(corrections: Floats, errors: Singles) -> Floats:
    """The non-negative weights under which the corrections fit the errors best."""
    from scipy.optimize import nnls

    weights = np.zeros(len(corrections))
    for _ in range(3):
        # A ridge penalty, as large as the residual variance, keeps a few rows from deciding.
        ridge = np.eye(len(weights)) * (errors - weights @ corrections).std()
        weights = nnls(np.vstack([corrections.T, ridge]), np.append(errors, 0 * weights))[0]
    return weights


def _fit_dynamic_regression(context: Context, channel: int) -> None:
    """A regression on the related channels, with errors that follow a state-space model."""
    state, values = context.state, context.values[channel].astype(np.float64)
    rows, related = state_space.sample_rows(values), context.related(channel)
    steps, model = state_space.steps_between(context.panel, rows), state["models"][channel]
    columns = np.vstack([context.filled[np.ix_(related, rows)], values[rows]])
    for column in columns:
        means, spreads = smooth(column, steps, model, context.past)
        column[:] = (column - means) / spreads
    x, y = columns[:-1], columns[-1]
    state["tracking"][channel, : len(x)] = np.linalg.solve(x @ x.T + 20 * np.eye(len(x)), x @ y)
    state["rests"][channel] = state_space.fit(context.panel, values - context.explained(channel))
