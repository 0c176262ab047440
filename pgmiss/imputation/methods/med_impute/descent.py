"""The coordinate descent of med_impute: neighbour searches and cell updates, in turn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmiss.core.panel import Floats, Mask, Panel, Singles
from pgmiss.kernels.decay import DecayedColumn, decay_factors, shrunk_means, time_cost
from pgmiss.kernels.descent import Graph, link, sweep, weighted_medians
from pgmiss.kernels.neighbours import Index, Rows, build_index, search
from pgmiss.kernels.runtime import parallel_map

# In standard deviations. Keeps the squared distance of any outlier finite in float32.
_MAX_SCORE = 1e12
# The arguments that `sweep` and `weighted_medians` share.
_Terms = tuple[DecayedColumn, Mask, Floats, float, Graph, Floats]


@dataclass(frozen=True)
class Parameters:
    """The parameters of the objective. Each array has an entry for each variable."""

    centre: Floats
    spread: Floats
    shares: Floats  # (variables, most levels) the share of each level of a category
    alpha: Floats
    half_life: Floats
    start_alpha: Floats  # the weight of the subject's own values in the initial regression

    def prior(self, at: int, levels: int) -> Floats:
        """The mean of a number, or the shares of a category's levels."""
        if not levels:
            return self.centre[at : at + 1]
        return np.append(self.shares[at], np.zeros(levels))[:levels]


@dataclass(frozen=True)
class Donors:
    """Completed training rows, held fixed while other subjects are filled."""

    values: Floats
    time: Floats
    same_row: Rows  # for each row being filled, the donor with its subject and time, or -1


class Descent:
    """One run on one panel. Without `donors`, its rows are each other's neighbours."""

    def __init__(
        self, panel: Panel, parameters: Parameters, k: int, past: bool, donors: Donors | None = None
    ) -> None:
        self.panel, self.parameters, self.past = panel, parameters, past
        self.joint = donors is None
        self.rows = np.flatnonzero(panel.incomplete).astype(np.int32)
        # A pair of rows is in the objective once for each of the two that has a gap.
        self.weight = np.where(panel.incomplete & (not past), 2.0, 1.0)
        self.decay = [decay_factors(panel.steps, each) for each in parameters.half_life]
        self.positions = np.flatnonzero(panel.gaps.any(axis=1)).tolist()
        self.values, self.own_means = panel.values.copy(), panel.values.copy()
        self.confidence = np.zeros(panel.values.shape)
        self.no_history = np.zeros(panel.values.shape, bool)
        self.donors = donors or Donors(self.values, panel.time, np.arange(len(panel), dtype="i4"))
        self.k = min(k, max(len(self.donors.time) - 1, 1))
        self.graph: Graph | None = None

    def start(
        self, initial: Floats | None = None, random: np.random.Generator | None = None
    ) -> None:
        """Start at `initial`, or else at each subject's own means. `random` perturbs the start."""
        panel = self.panel
        for at in self.positions:
            levels, column, gaps = panel.level_counts[at], panel.values[at], panel.gaps[at]
            alpha, prior = self.parameters.start_alpha[at], self.parameters.prior(at, levels)
            self.own_means[at], weights = shrunk_means(self._column(at, column), alpha, prior)
            self.values[at] = self.own_means[at] if initial is None else initial[at]
            self.no_history[at] = weights == 0
            if random is not None and not gaps.all():
                own = alpha * weights / np.maximum(alpha * weights + 1 - alpha, 1e-300)
                drawn = gaps & (random.random(len(panel)) > own)
                self.values[at, drawn] = random.choice(column[~gaps], drawn.sum())

    def run(self, max_rounds: int, tolerance: float) -> tuple[int, bool]:
        """Go on until a round moves the gaps by under `tolerance` standard deviations on average.

        Returns the number of rounds, and whether that point was reached.
        """
        gaps = self.panel.gaps.sum()
        if not gaps:
            return 0, True
        for rounds in range(1, max_rounds + 1):
            if self.round() / gaps < tolerance:
                return rounds, True
        return max_rounds, False

    def round(self) -> float:
        """Find the neighbours, then update each gap. Returns the change in standard deviations."""
        reverse = self.joint and not self.past
        graph = self.graph = link(len(self.panel), self.rows, self._search()[0], reverse)

        def update(at: int) -> float:
            moved = sweep(*self._terms(at, graph), self.confidence[at])
            return float(moved / self.parameters.spread[at])

        return sum(parallel_map(update, self.positions))

    def objective(self) -> float:
        """The objective at the present values, with the neighbours that suit them best."""
        found, distances = self._search()
        total = float(distances[found >= 0].sum(dtype=np.float64)) / self.k
        counted = self.panel.incomplete.astype(np.float64)
        for at in range(len(self.values)):
            column = (self.values[at] - self.parameters.centre[at]) / self.parameters.spread[at]
            cost = time_cost(self._column(at, column), counted)
            total += self.parameters.alpha[at] * cost
        return total

    def medians(self) -> Floats:
        """The values, with each number's gaps at a weighted median in place of the mean."""
        graph = self.graph

        def column(at: int) -> Floats:
            if graph is None or self.panel.level_counts[at]:
                return np.asarray(self.values[at])
            return weighted_medians(*self._terms(at, graph))

        return np.array(parallel_map(column, range(len(self.values))))

    def unsupported(self) -> Mask:
        """The cells that could use neither their subject's values nor a neighbour."""
        alone = np.zeros(len(self.panel), bool)
        if self.graph is not None:
            alone[self.rows] = self.graph.neighbours[:, 0] < 0
        alpha = self.parameters.alpha[:, None]
        return np.asarray((self.no_history | (alpha == 0)) & (alone | (alpha == 1)))

    def _column(self, at: int, values: Floats) -> DecayedColumn:
        levels = self.panel.level_counts[at]
        return DecayedColumn(values, self.decay[at], self.panel.starts, levels, self.past)

    def _terms(self, at: int, graph: Graph) -> _Terms:
        column, alpha = self._column(at, self.values[at]), self.parameters.alpha[at]
        return column, self.panel.gaps[at], self.weight, alpha, graph, self.donors.values[at]

    def _search(self) -> tuple[Rows, Singles]:
        points = self._points(self.values)
        index = self._index(points) if self.joint else self._fixed_index
        ranks = self._ranks(self.panel.time[self.rows])
        skip = self.donors.same_row[self.rows]
        return search(index, points[self.rows], self.k, skip=skip, ranks=ranks)

    def _points(self, values: Floats) -> Singles:
        """Rows as the search takes them: numbers first, scaled so that distance is Euclidean."""
        order = np.argsort(np.array(self.panel.level_counts) > 0, kind="stable")
        scale = np.sqrt(1 - self.parameters.alpha) / self.parameters.spread
        points = np.empty((len(order), values.shape[1]), np.float32)
        for axis, at in zip(points, order, strict=True):
            scaled = (values[at] - self.parameters.centre[at]) * scale[at]
            np.clip(scaled, -_MAX_SCORE, _MAX_SCORE, out=axis)
        return np.ascontiguousarray(points.T)

    def _index(self, points: Singles) -> Index:
        steps = np.sqrt(1 - self.parameters.alpha)[np.array(self.panel.level_counts) > 0]
        return build_index(points, steps.astype(np.float32), self._ranks(self.donors.time))

    @cached_property
    def _fixed_index(self) -> Index:
        return self._index(self._points(self.donors.values))

    @cached_property
    def _donor_times(self) -> Floats:
        return np.unique(self.donors.time)

    def _ranks(self, time: Floats) -> Singles | None:
        """With direction past, times as ranks, by which the search leaves out later donors."""
        if not self.past:
            return None
        return np.searchsorted(self._donor_times, time, side="right").astype(np.float32)
