"""One chain of multiple imputation that respects subjects and time.

Each channel in turn is regressed on the others: in its row, in the rows beside it, and on their
subject's means. The errors follow the state-space model, so all of a subject's gaps are drawn
together (Durbin and Koopman's simulation smoother, 2002). Each normal draw is then replaced by the
same quantile among observed cells with a similar expectation, which keeps skew, scales and levels.
"""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays, prefixed
from pgmiss.imputation.methods import state_space
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels import row_rng
from pgmiss.kernels.smoother import simulate, smooth, whiten

_ROUNDS = 8
# The strongest inputs are also read in the rows before and after.
_LAGGED_INPUTS = 3
# The rounds that refit the variances, which converge early and take longest to fit.
_REFITTED_IN = (0, 1, 4)
_MAX_BINS, _MIN_DONORS, _MAX_DONORS = 40, 20, 100


@dataclass
class Chain:
    """`layout` is what all chains share. With `random`, the chain learns `models` as it runs."""

    panel: Panel
    layout: Arrays
    models: Arrays
    stream: tuple[int, ...]
    random: np.random.Generator | None = None

    def run(self) -> Floats:
        """The panel's values with every gap drawn."""
        self._channels = channels = Channels.from_state(self.layout)
        self._values = self.panel.values.copy()
        self._scores = np.nan_to_num(channels.encode(self.panel))
        self._constant = self.panel.constants[channels.owner]
        self._means = np.array([self._subject_means(each) for each in self._scores])
        for done in range(_ROUNDS + 1):
            for at, gaps in enumerate(self.panel.gaps):
                # A variable with no gap is learned too, since later rows may have some.
                if gaps.any() or (self.random is not None and done in (*_REFITTED_IN, _ROUNDS)):
                    self._redraw(at, done)
        return self._values

    def _redraw(self, at: int, done: int) -> None:
        """Draw the gaps of one variable, after `done` rounds."""
        panel, channels = self.panel, self._channels
        variable, own = panel.variables[at], channels.of_variable(at)
        # A subject's constant is drawn once.
        rows = panel.starts[:-1] if variable.constant else np.arange(len(panel))
        column, undrawn = panel.values[at, rows], panel.gaps[at, rows].copy()
        donors = ~undrawn
        for channel in own:
            drawn = self._draw(channel, rows, donors, done)
            if variable.categorical:
                # One level after another, each among the rows that no earlier one has.
                taken = undrawn & (drawn > 0.5)
                column[taken] = channels.level[channel]
                undrawn, donors = undrawn & ~taken, donors & (column != channels.level[channel])
            else:
                column[undrawn], undrawn = drawn[undrawn], undrawn & False
        variates = row_rng.uniform(panel.row_keys[rows[undrawn]], (*self.stream, done, at, 0))
        column[undrawn] = self._from_pool(at, variates[0])
        column = column[panel.subject_of_row] if variable.constant else column
        self._values[at] = np.where(panel.gaps[at], column, panel.values[at])
        for channel in own:
            self._scores[channel] = channels.score(channel, self._values[at])
            self._means[channel] = self._subject_means(self._scores[channel])

    def _draw(self, channel: int, rows: Ints, donors: Mask, done: int) -> Floats:
        """For each of `rows`, a value of the channel: in its variable's unit, or 1 or 0."""
        from scipy.special import ndtr, ndtri

        panel, channels, at = self.panel, self._channels, self._channels.owner[channel]
        key, level = f"{channel}.{'later' if done else 'first'}.", channels.level[channel]
        column, discrete = panel.values[at, rows], self.layout["discrete"][at]
        scores, steps = channels.score(channel, column), panel.steps[rows]
        x = self._design(channel, rows, alone=not done)
        if self.random is not None:
            self._fit(channel, key, x, scores, rows, done)
        slopes, model = self.models[f"{key}slopes"], self.models[f"{key}model"]
        fitted = np.einsum("i,ij->j", slopes, x)
        variates = row_rng.uniform(panel.row_keys[rows], (*self.stream, done, channel), 4)
        errors, simulated = scores - fitted, simulate(ndtri(variates), steps, model)
        conditional = simulated + smooth(errors - simulated, steps, model, False)[0]
        errors = np.where(np.isnan(errors), conditional, errors)
        means, spreads = smooth(errors, steps, model, False)
        expected, residuals = fitted + means, (errors - means) / spreads
        if self.random is not None:
            given = column if level < 0 else 1.0 * (column == level)
            donated = (given if discrete else residuals)[donors]
            self.models |= prefixed(key, _donors(expected[donors], donated, self.random))
        edges, table = self.models[f"{key}edges"], self.models[f"{key}donors"]
        if not table.size:
            # A rare variable may have no value in this chain's sample.
            return np.asarray(self._from_pool(at, variates[0]) * (level < 0))
        places = (ndtr(residuals) * table.shape[1]).clip(max=table.shape[1] - 1)
        picks = table[np.searchsorted(edges, expected), places.astype(np.int64)]
        drawn = (expected + picks * spreads) * channels.scale[channel] + channels.centre[channel]
        return np.asarray(picks if discrete else drawn.clip(self.layout["floor"][at]))

    def _design(self, channel: int, rows: Ints, alone: bool) -> Floats:
        """(inputs, rows). In the first round the others are not drawn yet, so it is `alone`."""
        panel, inputs = self.panel, self.layout[f"inputs{channel}"]
        x = [np.ones(len(rows)), np.minimum(panel.elapsed[rows] / self.layout["longest"], 1)]
        if alone:
            return np.array(x)
        varying, owners = inputs[~self._constant[inputs]], panel.subject_of_row[rows]
        x += [self._means[each].take(owners) for each in inputs]
        if len(rows) == len(panel) and not self._constant[channel]:
            x += [self._scores[each] for each in varying]
            first = np.isinf(panel.steps)
            for beside in (rows - ~first, rows + ~np.roll(first, -1)):
                x += [self._scores[each].take(beside) for each in varying[:_LAGGED_INPUTS]]
        return np.array(x)

    def _fit(
        self, channel: int, key: str, x: Floats, scores: Floats, rows: Ints, done: int
    ) -> None:
        """Fit the slopes by generalised least squares, and in some rounds the errors' model too."""
        seen = ~np.isnan(scores)
        steps = state_space.steps_between(self.panel, rows[seen])
        columns = np.vstack([x, scores]).T[seen]

        def solve(model: Floats) -> Floats:
            white = whiten(columns, steps, model)
            products = white.T @ white
            system = products[:-1, :-1] + np.eye(len(x))
            return np.asarray(np.linalg.solve(system, products[:-1, -1]))

        first = self.models.get(f"{channel}.first.model", state_space.WHITE_NOISE)
        model = self.models.get(f"{key}model", first)
        if done in _REFITTED_IN and len(rows) == len(self.panel):
            model = state_space.fit(self.panel, scores - solve(model) @ x)
        self.models |= {f"{key}model": model, f"{key}slopes": solve(model)}

    def _from_pool(self, at: int, variates: Floats) -> Floats:
        """Random observed values of a variable. For a category, its reference levels."""
        pool = self.layout[f"pool{at}"]
        return pool[(variates * len(pool)).astype(np.int64)]

    def _subject_means(self, scores: Floats) -> Floats:
        starts = self.panel.starts
        return np.add.reduceat(scores, starts[:-1]) / np.diff(starts)


def _donors(expected: Floats, values: Floats, random: np.random.Generator) -> Arrays:
    """Bins of `expected`, each with its `values` in order. A large bin keeps an even sample."""
    if not len(values):
        return {"edges": np.empty(0), "donors": np.empty((1, 0))}
    # Shuffled first, so that ties fall into bins at random.
    order = random.permutation(len(values))
    order = order[np.argsort(expected[order], kind="stable")]
    bins = int(np.clip(len(order) // _MIN_DONORS, 1, _MAX_BINS))
    cuts, size = np.arange(bins + 1) * len(order) // bins, min(len(order) // bins, _MAX_DONORS)
    ranked = values[order][np.lexsort((values[order], np.repeat(np.arange(bins), np.diff(cuts))))]
    shares = (np.arange(size) + random.random((bins, 1))) / size
    donors = ranked[cuts[:-1, None] + (shares * np.diff(cuts)[:, None]).astype(np.int64)]
    return {"edges": expected[order[cuts[1:-1]]], "donors": donors}
