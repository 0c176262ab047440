"""One chain of multiple imputation that respects subjects and time.

Each channel in turn is regressed on the others: in its row, in the rows beside it, and on their
subject's means. The errors follow the state-space model, so all of a subject's gaps are drawn
together (Durbin and Koopman's simulation smoother, 2002). Each normal draw is then replaced by the
same quantile among observed cells with a like expectation, which keeps skew, scales and levels.
"""

from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods import state_space
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels import row_rng
from pgmiss.kernels.smoother import simulate, smooth, whiten

ROUNDS, BESIDE = 8, 3
# The variances settle early, and take longest to fit.
_REFITTED_IN = (0, 1, 4)
_MOST_BINS, _LEAST_DONORS, _MOST_DONORS = 40, 20, 100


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
        self._values, self._scores = (
            self.panel.values.copy(),
            np.nan_to_num(channels.encode(self.panel)),
        )
        self._means = np.array([self._subject_means(each) for each in self._scores])
        for done in range(ROUNDS + 1):
            for at, gaps in enumerate(self.panel.gaps):
                # A variable with no gap is learned too, since later rows may have some.
                if gaps.any() or (self.random is not None and done in (*_REFITTED_IN, ROUNDS)):
                    self._redraw(at, done)
        return self._values

    def _redraw(self, at: int, done: int) -> None:
        panel, channels = self.panel, self._channels
        variable, lines = panel.variables[at], np.flatnonzero(channels.owner == at).tolist()
        # A subject's constant is drawn once.
        rows = panel.starts[:-1] if variable.constant else np.arange(len(panel))
        column, waiting = panel.values[at, rows], panel.gaps[at, rows].copy()
        donors = ~waiting
        for line in lines:
            drawn = self._draw(line, rows, donors, done)
            if variable.categorical:
                # One level after another, each among the rows that no earlier one has.
                taken = waiting & (drawn > 0.5)
                column[taken] = channels.level[line]
                waiting, donors = waiting & ~taken, donors & (column != channels.level[line])
            else:
                column[waiting], waiting = drawn[waiting], waiting & False
        pool = self.layout[f"pool{at}"]
        picks = row_rng.uniform(panel.row_keys[rows[waiting]], (*self.stream, done, at, 0))[
            0
        ] * len(pool)
        column[waiting] = pool[picks.astype(np.int64)]
        column = column[panel.subject_of_row] if variable.constant else column
        self._values[at] = np.where(panel.gaps[at], column, panel.values[at])
        for line in lines:
            self._scores[line] = channels.score(line, self._values[at])
            self._means[line] = self._subject_means(self._scores[line])

    def _draw(self, line: int, rows: Ints, donors: Mask, done: int) -> Floats:
        """For each of `rows`, a value of the channel: in its variable's unit, or 1 or 0."""
        from scipy.special import ndtr, ndtri

        panel, channels, key = self.panel, self._channels, f"{line}.{'later' if done else 'first'}."
        column = panel.values[channels.owner[line], rows]
        scores, steps = channels.score(line, column), panel.steps[rows]
        x = self._design(line, rows, alone=not done)
        if self.random is not None:
            self._fit(line, key, x, scores, rows, done)
        slopes, model = self.models[f"{key}slopes"], self.models[f"{key}model"]
        fitted = np.einsum("i,ij->j", slopes, x)
        noise = row_rng.uniform(panel.row_keys[rows], (*self.stream, done, line), 4)
        errors, made_up = scores - fitted, simulate(ndtri(noise), steps, model)
        errors = np.where(
            np.isnan(errors), made_up + smooth(errors - made_up, steps, model, False)[0], errors
        )
        means, spreads = smooth(errors, steps, model, False)
        expected, surprises = fitted + means, (errors - means) / spreads
        discrete = self.layout["discrete"][channels.owner[line]]
        if self.random is not None:
            given = column if channels.level[line] < 0 else 1.0 * (column == channels.level[line])
            found = _donors(
                expected[donors], (given if discrete else surprises)[donors], self.random
            )
            self.models |= {f"{key}{name}": each for name, each in found.items()}
        edges, table = self.models[f"{key}edges"], self.models[f"{key}donors"]
        if not table.size:
            # A rare variable may have no value in this chain's sample.
            pool = self.layout[f"pool{channels.owner[line]}"]
            return np.asarray(
                pool[(noise[0] * len(pool)).astype(np.int64)] * (channels.level[line] < 0)
            )
        places = (ndtr(surprises) * table.shape[1]).clip(max=table.shape[1] - 1)
        picks = table[np.searchsorted(edges, expected), places.astype(np.int64)]
        drawn = (expected + picks * spreads) * channels.scale[line] + channels.centre[line]
        return np.asarray(
            picks if discrete else drawn.clip(self.layout["floor"][channels.owner[line]])
        )

    def _design(self, line: int, rows: Ints, alone: bool) -> Floats:
        panel, inputs = self.panel, self.layout[f"inputs{line}"]
        x = [np.ones(len(rows)), np.minimum(panel.elapsed[rows] / self.layout["longest"], 1)]
        if alone:
            return np.array(x)
        varying = [
            each for each in inputs if not panel.variables[self._channels.owner[each]].constant
        ]
        owners = panel.subject_of_row[rows]
        x += [self._means[each].take(owners) for each in inputs]
        if len(rows) == len(panel) and not panel.variables[self._channels.owner[line]].constant:
            x += [self._scores[each] for each in varying]
            first = np.isinf(panel.steps)
            for beside in (rows - ~first, rows + ~np.roll(first, -1)):
                x += [self._scores[each].take(beside) for each in varying[:BESIDE]]
        return np.array(x)

    def _fit(self, line: int, key: str, x: Floats, scores: Floats, rows: Ints, done: int) -> None:
        """Generalised least squares, and in some rounds the errors' model anew."""
        seen = ~np.isnan(scores)
        steps = state_space.steps_between(self.panel, rows[seen])
        columns = np.vstack([x, scores]).T[seen]

        def solve(model: Floats) -> Floats:
            white = whiten(columns, steps, model)
            products = white.T @ white
            system = products[:-1, :-1] + np.eye(len(x))
            return np.asarray(np.linalg.solve(system, products[:-1, -1]))

        model = self.models.get(
            f"{key}model", self.models.get(f"{line}.first.model", state_space.NO_SERIES)
        )
        if done in _REFITTED_IN and len(rows) == len(self.panel):
            model = state_space.fit(self.panel, scores - solve(model) @ x)
        self.models |= {f"{key}model": model, f"{key}slopes": solve(model)}

    def _subject_means(self, scores: Floats) -> Floats:
        starts = self.panel.starts
        return np.asarray(np.add.reduceat(scores, starts[:-1]) / np.diff(starts))


def _donors(expected: Floats, values: Floats, random: np.random.Generator) -> Arrays:
    """Bins of `expected`, each with its `values` in order. A large bin keeps an even sample."""
    if not len(values):
        return {"edges": np.empty(0), "donors": np.empty((1, 0))}
    # Shuffled first, so that ties fall into bins by chance.
    order = random.permutation(len(values))
    order = order[np.argsort(expected[order], kind="stable")]
    bins = int(np.clip(len(order) // _LEAST_DONORS, 1, _MOST_BINS))
    cuts, size = np.arange(bins + 1) * len(order) // bins, min(len(order) // bins, _MOST_DONORS)
    ranked = values[order][np.lexsort((values[order], np.repeat(np.arange(bins), np.diff(cuts))))]
    shares = (np.arange(size) + random.random((bins, 1))) / size
    donors = ranked[cuts[:-1, None] + (shares * np.diff(cuts)[:, None]).astype(np.int64)]
    return {"edges": expected[order[cuts[1:-1]]], "donors": donors}
