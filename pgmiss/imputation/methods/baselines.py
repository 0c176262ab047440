"""The simple methods that every model is scored beside."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Panel, last_values
from pgmiss.imputation.methods.base import Estimates, LevelProbabilities, Method, common_levels
from pgmiss.kernels.decay import DecayedColumn, decay_factors, shrunk_means


class Baseline(Method):
    """Fills from the subject's own values, and with the column's centre where there are none."""

    rule_based = True

    def fit(self, panel: Panel) -> None:
        centre = np.median if self.policy.estimate == "median" else np.mean
        self.state["centres"] = centres = np.empty(len(panel.variables))
        for at, variable in enumerate(panel.variables):
            seen = panel.observed(at)
            centres[at] = (_mode if variable.categorical else centre)(seen)

    def transform(self, panel: Panel) -> Estimates:
        own = np.array([self.estimate(panel, at) for at in range(len(panel.variables))])
        fell_back = np.isnan(own)
        values = np.where(fell_back, self.state["centres"][:, None], own)
        return Estimates(values, 1.0 - fell_back, fell_back)

    @abstractmethod
    def estimate(self, panel: Panel, at: int) -> Floats:
        """One variable's estimates, NaN where the subject has no value to use."""


class Mean(Baseline):
    """The column's mean or median, or its commonest level."""

    name = "mean"

    def estimate(self, panel: Panel, at: int) -> Floats:
        return np.full(len(panel), np.nan)


class SubjectMean(Baseline):
    """The subject's mean or median, or its commonest level."""

    name = "subject_mean"

    def fit(self, panel: Panel) -> None:
        super().fit(panel)
        for at, variable in enumerate(panel.variables):
            if variable.discrete and self.policy.estimate == "mean":
                self.state[f"levels{at}"] = common_levels(panel.observed(at))

    def transform(self, panel: Panel) -> Estimates:
        probabilities = {}
        for at, (column, gaps) in enumerate(zip(panel.values, panel.gaps, strict=True)):
            if (levels := self.state.get(f"levels{at}")) is not None:
                indicators = np.where(gaps, np.nan, column == levels[:, None])
                own = [subject_means(panel, each, 0, self.policy.past)[gaps] for each in indicators]
                probabilities[at] = LevelProbabilities(levels, np.array(own))
        return replace(super().transform(panel), probabilities=probabilities)

    def estimate(self, panel: Panel, at: int) -> Floats:
        column, levels = panel.values[at], panel.level_counts[at]
        if levels or self.policy.estimate == "mean":
            return subject_means(panel, column, levels, self.policy.past)
        groups = pd.Series(column).groupby(panel.subject_of_row)
        medians = groups.expanding().median() if self.policy.past else groups.transform("median")
        return medians.to_numpy(np.float64)


class Last(Baseline):
    """The last value carried forward. With direction both, the first is also carried backward."""

    name = "last"

    def estimate(self, panel: Panel, at: int) -> Floats:
        return last_values(panel, panel.values[at], self.policy.past)


class Linear(Baseline):
    """A straight line between values, flat at the ends. A category takes the nearer one."""

    name = "linear"

    def estimate(self, panel: Panel, at: int) -> Floats:
        column, observed = panel.values[at], ~panel.gaps[at]
        values = last_values(panel, column, self.policy.past)
        if self.policy.past:
            return values
        before, after = panel.before(observed), panel.after(observed)
        rows = np.flatnonzero((before >= 0) & (after > before))
        before, after, time = before[rows], after[rows], panel.time
        share = (time[rows] - time[before]) / (time[after] - time[before])
        if panel.variables[at].categorical:
            share = np.round(share)
        values[rows] += share * (column[after] - column[before])
        return values


def _mode(codes: Floats) -> int:
    return int(np.bincount(codes.astype(np.int64)).argmax())


def subject_means(panel: Panel, column: Floats, levels: int, past: bool) -> Floats:
    """`column` with each gap at its subject's mean or commonest level, if there is one."""
    series = DecayedColumn(column, decay_factors(panel.steps, np.inf), panel.starts, levels, past)
    filled, weights = shrunk_means(series, 1.0, np.zeros(max(levels, 1)))
    return np.where(weights > 0, filled, column)
