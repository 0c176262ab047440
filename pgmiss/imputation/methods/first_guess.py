"""Where med_impute's descent starts: a regression on the subject's own values and on the row.

A guess helps to choose its own neighbours, so the descent never goes far from it. Gaps that all
start at the column's mean choose each other, and stay there.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.base import Shares
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.descent import Parameters
from pgmiss.imputation.methods.regressions import between_subjects, rescaled_slopes
from pgmiss.kernels.bins import sums_by_bin
from pgmiss.kernels.context import regress
from pgmiss.kernels.decay import DecayedColumn, decay_factors, leave_one_out_means
from pgmiss.kernels.runtime import parallel_map

_RELATED = 6
_ENOUGH_ROWS = 4000
# In standard deviations.
_WILDEST = 5
_MOST_BINS, _ROWS_IN_BIN = 32, 20
# A curve is kept if, beyond chance, it explains this share of what the regression left.
_LEAST_EXPLAINED = 0.15


class _Scores(NamedTuple):
    """Each is (channels, rows), with NaN for nothing."""

    values: Singles
    usual: Singles  # the subject's decayed mean, without the cell
    beyond: Floats  # what was clipped from that mean

    def with_series(self, line: int, related: Ints, rows: Ints) -> Singles:
        values, usual = self._pick(related, rows)
        usual = np.nan_to_num(usual)
        return _with_ones(np.vstack([values - usual, usual, self.usual[line, rows]]))

    def without_series(self, related: Ints, rows: Ints) -> Singles:
        return _with_ones(between_subjects(*self._pick(related, rows)))

    def _pick(self, lines: Ints, rows: Ints) -> tuple[Singles, Singles]:
        return self.values[lines].take(rows, axis=1), self.usual[lines].take(rows, axis=1)


@dataclass(frozen=True)
class FirstGuess:
    """`state` has the channels; and for each, its related ones, its slopes and perhaps a curve."""

    parameters: Parameters
    past: bool
    state: Arrays

    @classmethod
    def fit(cls, panel: Panel, parameters: Parameters, past: bool) -> Self:
        channels = Channels.of(panel)
        self = cls(parameters, past, dict(vars(channels)))
        scores, some = self._scores(panel), _thinned(np.arange(len(panel)))

        def fit_line(line: int) -> Floats:
            related = channels.strongest(strength[line], channels.owner[line], _RELATED)
            self.state[f"related{line}"], values = related, scores.values[line]
            seen = ~np.isnan(values)
            rows = _thinned(np.flatnonzero(seen))
            inputs = scores.without_series(related, rows)
            self.state[f"lone{line}"] = rescaled_slopes(inputs, values[rows], len(related))
            rows = _thinned(np.flatnonzero(seen & ~np.isnan(scores.usual[line])))
            inputs = scores.with_series(line, related, rows)
            self.state[f"slopes{line}"] = rescaled_slopes(inputs, values[rows], len(related))
            return np.asarray(values[some] - self._regress(scores, line, some))

        with threadpool_limits(1):
            values, usual = scores.values[:, some], np.nan_to_num(scores.usual[:, some])
            strength = _squared_cosines(values) + _squared_cosines(values - usual)
            errors = np.array(parallel_map(fit_line, range(len(channels))))
        self.state.update(_curves(panel.take(some), channels.owner, errors))
        return self

    def __call__(self, panel: Panel) -> Floats:
        """The panel's values, with a guess in each gap."""
        values = self._channels.decode(panel, self._guesses(panel, panel.gaps), self.past)[0]
        return np.where(panel.gaps, values, panel.values)

    def shares(self, panel: Panel) -> dict[int, Shares]:
        cells = panel.gaps & [[each.categorical] for each in panel.variables]
        return self._channels.shares(panel, self._guesses(panel, cells))

    @property
    def _channels(self) -> Channels:
        return Channels.from_state(self.state)

    def _guesses(self, panel: Panel, cells: Mask) -> Floats:
        """(channels, rows), of which only those `cells` are set."""
        scores = self._scores(panel)
        # A subject who lies far from all others keeps its own level.
        guesses = np.nan_to_num(scores.beyond)
        for line, at in enumerate(self._channels.owner):
            rows = np.flatnonzero(cells[at])
            guesses[line, rows] += self._regress(scores, line, rows)
            if (curve := self.state.get(f"curve{line}")) is not None:
                along = panel.values[self.state[f"along{line}"][0], rows]
                guesses[line, rows] += np.nan_to_num(np.interp(along, *curve))
        return guesses

    def _regress(self, scores: _Scores, line: int, rows: Ints) -> Floats:
        related, lone = self.state[f"related{line}"], np.isnan(scores.usual[line, rows])
        found = np.empty(len(rows))
        found[lone] = regress(scores.without_series(related, rows[lone]), self.state[f"lone{line}"])
        found[~lone] = regress(
            scores.with_series(line, related, rows[~lone]), self.state[f"slopes{line}"]
        )
        return found

    def _scores(self, panel: Panel) -> _Scores:
        channels, given = self._channels, self.parameters
        values = channels.encode(panel)
        usual = np.empty_like(values)
        for line, at in enumerate(channels.owner):
            decay = decay_factors(panel.steps, given.half_life[at])
            column = DecayedColumn(values[line], decay, panel.starts, 0, self.past)
            usual[line] = leave_one_out_means(column, given.start_alpha[at])
        values, tame = values.clip(-_WILDEST, _WILDEST), usual.clip(-_WILDEST, _WILDEST)
        return _Scores(values.astype(np.float32), tame.astype(np.float32), usual - tame)


def _with_ones(inputs: Singles) -> Singles:
    """An intercept, since the rows that have a value need not be average in the inputs."""
    return np.vstack([inputs, np.ones(inputs.shape[1], np.float32)])


def _thinned(rows: Ints) -> Ints:
    return rows[:: len(rows) // _ENOUGH_ROWS + 1]


def _squared_cosines(scores: Singles) -> Floats:
    """(channels, channels). A gap counts as 0, so a channel that is seldom there ranks low."""
    filled = np.nan_to_num(scores).astype(np.float64)
    products = filled @ filled.T
    return np.asarray(products**2 / (np.outer(np.diag(products), np.diag(products)) + 1e-9))


def _curves(panel: Panel, owner: Ints, errors: Floats) -> Arrays:
    """What no line shows: each channel's mean error, in bins of the variable that tells most.

    `errors` is (channels, rows), with NaN in the gaps. A curve has the bins' centres and means.
    """
    found: Arrays = {}
    best = np.full(len(errors), _LEAST_EXPLAINED)
    squares, errors = np.nansum(errors**2, axis=1) + 1e-9, np.ascontiguousarray(errors.T)
    for at, column in enumerate(panel.values):
        rows = np.flatnonzero(~panel.gaps[at])
        if (count := min(len(rows) // _ROWS_IN_BIN, _MOST_BINS)) < 2:
            continue
        ordered = np.sort(column[rows])
        edges = np.unique(ordered[np.arange(count) * len(rows) // count])
        bins = np.searchsorted(edges, column[rows], side="right") - 1
        sums, counts, chance = sums_by_bin(errors, rows, bins, panel.subject_of_row[rows])
        explained = ((sums**2 - chance) / np.maximum(counts, 1)).sum(axis=0) / squares
        centres = np.bincount(bins, column[rows]) / np.bincount(bins)
        for line in np.flatnonzero((explained > best) & (owner != at)):
            best[line], found[f"along{line}"] = explained[line], np.array([at])
            found[f"curve{line}"] = np.array([centres, sums[:, line] / (counts[:, line] + 1)])
    return found
