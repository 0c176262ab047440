"""The methods that the multimodal GRU's paper compares with. Each fills from the same row alone."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from pgmiss.core.panel import Floats, Panel
from pgmiss.imputation.methods.base import Estimates, check_whole
from pgmiss.imputation.methods.baselines import Mean
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.regressions import pairwise_sums
from pgmiss.kernels.donors import donor_means
from pgmiss.kernels.runtime import parallel_map

_PRIOR_PAIRS, _MIN_EIGENVALUE = 5, 0.05
_ROWS_PER_TASK = 512


class RowMethod(Mean):
    """Where the rest of the row has no information, the value is that of `mean`."""

    rule_based = False

    def fit(self, panel: Panel) -> None:
        super().fit(panel)
        channels = Channels.of(panel)
        self.state |= vars(channels)
        self._learn(panel, channels)

    def transform(self, panel: Panel) -> Estimates:
        channels, rows = Channels.from_state(self.state), np.flatnonzero(panel.incomplete)
        scores = channels.encode(panel)
        scores[:, rows] = self._fill(scores[:, rows], panel.time[rows])
        values, confidence = channels.decode(panel, np.nan_to_num(scores), self.policy.past)
        fell_back = np.isnan(scores[channels.firsts])
        values = np.where(fell_back, self.state["centres"][:, None], values)
        return Estimates(values, confidence, fell_back, channels.probabilities(panel, scores))

    def _learn(self, panel: Panel, channels: Channels) -> None:
        """Pairwise correlations, shrunk towards 0 where few rows have both channels."""
        pairs, squares, products = pairwise_sums(channels.encode(panel))
        correlation = products / np.maximum(np.sqrt(squares * squares.T), 1e-12)
        correlation *= pairs / (pairs + _PRIOR_PAIRS)
        np.fill_diagonal(correlation, 1)
        self.state["correlation"] = correlation
        self.state["spread"] = np.maximum(np.sqrt(np.diag(squares) / np.diag(pairs)), 1e-6)

    @abstractmethod
    def _fill(self, scores: Floats, time: Floats) -> Floats:
        """`scores` (channels, rows) with its gaps filled, or left NaN."""


class Collaborative(RowMethod):
    """Item-based collaborative filtering: the row's other values, weighted by correlation."""

    name = "collaborative"

    def _fill(self, scores: Floats, time: Floats) -> Floats:
        similarity, spread = self.state["correlation"], self.state["spread"][:, None]
        weight = np.abs(similarity) @ ~np.isnan(scores)
        votes = similarity @ np.nan_to_num(scores / spread)
        return np.asarray(spread * votes / np.where(weight > 0, weight, np.nan))


class Regression(RowMethod):
    """Linear regression on whichever other values the row has."""

    name = "regression"

    def _fill(self, scores: Floats, time: Floats) -> Floats:
        # A matrix of pairwise correlations may not be positive definite.
        eigenvalues, vectors = np.linalg.eigh(self.state["correlation"])
        vectors = vectors * self.state["spread"][:, None]
        covariance = vectors * np.maximum(eigenvalues, _MIN_EIGENVALUE) @ vectors.T
        order = np.lexsort(np.packbits(np.isnan(scores), axis=0))
        changes = np.diff(np.isnan(scores)[:, order], axis=1).any(axis=0)
        filled = scores.copy()
        for rows in np.split(order, np.flatnonzero(changes) + 1) if len(order) else ():
            if (seen := ~np.isnan(scores[:, rows[0]])).any():
                slopes = np.linalg.solve(covariance[seen][:, seen], covariance[seen])
                filled[:, rows] = slopes.T @ scores[np.ix_(seen, rows)]
        return filled


@dataclass
class Knn(RowMethod):
    """The mean of the k most similar rows that have the value."""

    name = "knn"
    k: int = 10
    max_donors: int = 10_000

    def __post_init__(self) -> None:
        check_whole("k", self.k, 1, 1000)
        check_whole("max_donors", self.max_donors, 1, 4_000_000)

    def _learn(self, panel: Panel, channels: Channels) -> None:
        panel = panel.sample(self.max_donors, np.random.default_rng(self.policy.seed))
        order = np.argsort(panel.time, kind="stable")
        self.state["donors"] = channels.encode(panel).take(order, axis=1)
        self.state["time"] = panel.time[order]

    def _fill(self, scores: Floats, time: Floats) -> Floats:
        until = time if self.policy.past else np.full(len(time), np.inf)
        usable = np.searchsorted(self.state["time"], until, side="right")

        def fill(first: int) -> Floats:
            part = slice(first, first + _ROWS_PER_TASK)
            return donor_means(scores[:, part].copy(), self.state["donors"], usable[part], self.k)

        return np.hstack(parallel_map(fill, range(0, max(len(time), 1), _ROWS_PER_TASK)))
