"""The initial values of med_impute's descent: a regression on the subject's series and the row.

A gap's value helps to choose its own neighbours, so the descent never goes far from its start. Gaps
that all start at the column's mean choose each other, and stay there.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.base import LevelProbabilities
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.med_impute.descent import Parameters
from pgmiss.imputation.methods.regressions import between_subjects, rescaled_slopes, thinned
from pgmiss.kernels.bins import sums_by_bin
from pgmiss.kernels.context import regress
from pgmiss.kernels.decay import DecayedColumn, decay_factors, leave_one_out_means
from pgmiss.kernels.runtime import parallel_map

_RELATED, _MAX_ROWS = 6, 4000
# In standard deviations.
_MAX_Z = 5
_MAX_BINS, _ROWS_IN_BIN = 32, 20
# A curve is kept if, beyond chance, it explains this share of the residual variance.
_MIN_EXPLAINED = 0.15


class _Scores(NamedTuple):
    """Each is (channels, rows), with NaN for none."""

    values: Singles
    usual: Singles  # the subject's decayed mean, without the cell
    excess: Floats  # what was clipped from that mean

    def with_series(self, channel: int, related: Ints, rows: Ints) -> Singles:
        values, usual = self._pick(related, rows)
        usual = np.nan_to_num(usual)
        return _with_ones(np.vstack([values - usual, usual, self.usual[channel, rows]]))

    def without_series(self, related: Ints, rows: Ints) -> Singles:
        return _with_ones(between_subjects(*self._pick(related, rows)))

    def _pick(self, channels: Ints, rows: Ints) -> tuple[Singles, Singles]:
        return self.values[channels].take(rows, axis=1), self.usual[channels].take(rows, axis=1)


@dataclass(frozen=True)
class InitialValues:
    """The regression. Call it on a panel to get the initial values.

    `state` has the channels, and for channel N: its inputs in "relatedN", its slopes in "slopesN",
    those for a subject with no series in "loneN", and perhaps a "curveN" in the variable "alongN".
    """

    parameters: Parameters
    past: bool
    state: Arrays

    @classmethod
    def fit(cls, panel: Panel, parameters: Parameters, past: bool) -> Self:
        channels = Channels.of(panel)
        self = cls(parameters, past, dict(vars(channels)))
        scores, sample = self._scores(panel), thinned(np.arange(len(panel)), _MAX_ROWS)

        def fit_channel(channel: int) -> Floats:
            related = channels.strongest(strength[channel], channels.owner[channel], _RELATED)
            self.state[f"related{channel}"], values = related, scores.values[channel]
            seen = ~np.isnan(values)
            rows = thinned(np.flatnonzero(seen), _MAX_ROWS)
            inputs = scores.without_series(related, rows)
            self.state[f"lone{channel}"] = rescaled_slopes(inputs, values[rows], len(related))
            rows = thinned(np.flatnonzero(seen & ~np.isnan(scores.usual[channel])), _MAX_ROWS)
            inputs = scores.with_series(channel, related, rows)
            self.state[f"slopes{channel}"] = rescaled_slopes(inputs, values[rows], len(related))
            return np.asarray(values[sample] - self._regress(scores, channel, sample))

        with threadpool_limits(1):
            values, usual = scores.values[:, sample], np.nan_to_num(scores.usual[:, sample])
            strength = _squared_cosines(values) + _squared_cosines(values - usual)
            residuals = np.array(parallel_map(fit_channel, range(len(channels))))
        self.state.update(_curves(panel.take(sample), channels.owner, residuals))
        return self

    def __call__(self, panel: Panel) -> Floats:
        """The panel's values, with an estimate in each gap."""
        values = self._channels.decode(panel, self._estimates(panel, panel.gaps), self.past)[0]
        return np.where(panel.gaps, values, panel.values)

    def probabilities(self, panel: Panel) -> dict[int, LevelProbabilities]:
        cells = panel.gaps & [[each.categorical] for each in panel.variables]
        return self._channels.probabilities(panel, self._estimates(panel, cells))

    @property
    def _channels(self) -> Channels:
        return Channels.from_state(self.state)

    def _estimates(self, panel: Panel, cells: Mask) -> Floats:
        """(channels, rows), of which only those `cells` are set."""
        scores = self._scores(panel)
        # A subject who lies far from all others keeps its own level.
        found = np.nan_to_num(scores.excess)
        for channel, at in enumerate(self._channels.owner):
            rows = np.flatnonzero(cells[at])
            found[channel, rows] += self._regress(scores, channel, rows)
            if (curve := self.state.get(f"curve{channel}")) is not None:
                along = panel.values[self.state[f"along{channel}"][0], rows]
                found[channel, rows] += np.nan_to_num(np.interp(along, *curve))
        return found

    def _regress(self, scores: _Scores, channel: int, rows: Ints) -> Floats:
        related, found = self.state[f"related{channel}"], np.empty(len(rows))
        no_series = np.isnan(scores.usual[channel, rows])
        inputs = scores.without_series(related, rows[no_series])
        found[no_series] = regress(inputs, self.state[f"lone{channel}"])
        inputs = scores.with_series(channel, related, rows[~no_series])
        found[~no_series] = regress(inputs, self.state[f"slopes{channel}"])
        return found

    def _scores(self, panel: Panel) -> _Scores:
        channels, given = self._channels, self.parameters
        values = channels.encode(panel)
        usual = np.empty_like(values)
        for channel, at in enumerate(channels.owner):
            decay = decay_factors(panel.steps, given.half_life[at])
            column = DecayedColumn(values[channel], decay, panel.starts, 0, self.past)
            usual[channel] = leave_one_out_means(column, given.start_alpha[at])
        values, clipped = values.clip(-_MAX_Z, _MAX_Z), usual.clip(-_MAX_Z, _MAX_Z)
        return _Scores(values.astype(np.float32), clipped.astype(np.float32), usual - clipped)


def _with_ones(inputs: Singles) -> Singles:
    """An intercept, since the rows that have a value need not be average in the inputs."""
    return np.vstack([inputs, np.ones(inputs.shape[1], np.float32)])


def _squared_cosines(scores: Singles) -> Floats:
    """(channels, channels). A gap counts as 0, so a channel that is seldom there ranks low."""
    filled = np.nan_to_num(scores).astype(np.float64)
    products = filled @ filled.T
    return products**2 / (np.outer(np.diag(products), np.diag(products)) + 1e-9)


def _curves(panel: Panel, owner: Ints, residuals: Floats) -> Arrays:
    """Nonlinear terms: each channel's mean residual, in bins of the variable that explains most.

    `residuals` is (channels, rows), with NaN in the gaps. A curve has the bins' centres and means.
    """
    found: Arrays = {}
    best = np.full(len(residuals), _MIN_EXPLAINED)
    squares, residuals = np.nansum(residuals**2, axis=1) + 1e-9, np.ascontiguousarray(residuals.T)
    for at, column in enumerate(panel.values):
        rows = np.flatnonzero(~panel.gaps[at])
        if (count := min(len(rows) // _ROWS_IN_BIN, _MAX_BINS)) < 2:
            continue
        ordered = np.sort(column[rows])
        edges = np.unique(ordered[np.arange(count) * len(rows) // count])
        bins = np.searchsorted(edges, column[rows], side="right") - 1
        sums, counts, by_chance = sums_by_bin(residuals, rows, bins, panel.subject_of_row[rows])
        explained = ((sums**2 - by_chance) / np.maximum(counts, 1)).sum(axis=0) / squares
        centres = np.bincount(bins, column[rows]) / np.bincount(bins)
        for channel in np.flatnonzero((explained > best) & (owner != at)):
            best[channel], found[f"along{channel}"] = explained[channel], np.array([at])
            means = sums[:, channel] / (counts[:, channel] + 1)
            found[f"curve{channel}"] = np.array([centres, means])
    return found
