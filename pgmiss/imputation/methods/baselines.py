"""The simple methods that every model is scored beside."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Panel
from pgmiss.imputation.methods.base import Estimates, Method, Shares, common_levels
from pgmiss.kernels.decay import DecayedColumn, decay_factors, shrunk_means


class Baseline(Method):
    """Fills from the subject's own values, and with the column's centre where there are none."""

    exact: ClassVar[bool] = True

    def fit(self, panel: Panel) -> None:
        centre = np.median if self.policy.estimate == "median" else np.mean
        self.state["centres"] = np.array(
            [
                np.bincount(column[~gaps].astype(np.int64)).argmax()
                if variable.categorical
                else centre(column[~gaps])
                for variable, column, gaps in zip(
                    panel.variables, panel.values, panel.gaps, strict=True
                )
            ],
            dtype=np.float64,
        )

    def transform(self, panel: Panel) -> Estimates:
        own = np.array([self.estimate(panel, at) for at in range(len(panel.variables))])
        fell_back = np.isnan(own)
        values = np.where(fell_back, self.state["centres"][:, None], own)
        return Estimates(values, 1.0 - fell_back, fell_back)

    @abstractmethod
    def estimate(self, panel: Panel, position: int) -> Floats:
        """One variable's estimates, NaN where the subject offers none."""


class Mean(Baseline):
    """The column's mean or median, or its commonest level."""

    name: ClassVar[str] = "mean"

    def estimate(self, panel: Panel, position: int) -> Floats:
        return np.full(len(panel), np.nan)


class SubjectMean(Baseline):
    """The subject's mean or median, or its commonest level."""

    name: ClassVar[str] = "subject_mean"

    def fit(self, panel: Panel) -> None:
        super().fit(panel)
        for at, variable in enumerate(panel.variables):
            if variable.type in ("categorical", "ordinal") and self.policy.estimate == "mean":
                self.state[f"levels{at}"] = common_levels(panel.values[at, ~panel.gaps[at]])

    def transform(self, panel: Panel) -> Estimates:
        shares = {}
        for at, (column, gaps) in enumerate(zip(panel.values, panel.gaps, strict=True)):
            if (levels := self.state.get(f"levels{at}")) is not None:
                marks = np.where(gaps, np.nan, column == levels[:, None])
                own = [subject_means(panel, each, 0, self.policy.past)[gaps] for each in marks]
                shares[at] = Shares(levels, np.array(own))
        return replace(super().transform(panel), shares=shares)

    def estimate(self, panel: Panel, position: int) -> Floats:
        column, levels = panel.values[position], panel.level_counts[position]
        if levels or self.policy.estimate == "mean":
            return subject_means(panel, column, levels, self.policy.past)
        groups = pd.Series(column).groupby(panel.subject_of_row)
        medians = groups.expanding().median() if self.policy.past else groups.transform("median")
        return medians.to_numpy(np.float64)


class Last(Baseline):
    """The last value carried forward. Before a subject's first, that one, unless looking back."""

    name: ClassVar[str] = "last"

    def estimate(self, panel: Panel, position: int) -> Floats:
        return last_values(panel, panel.values[position], self.policy.past)


class Linear(Baseline):
    """A straight line between values, flat at the ends. A category takes the nearer one."""

    name: ClassVar[str] = "linear"

    def estimate(self, panel: Panel, position: int) -> Floats:
        column, observed = panel.values[position], ~panel.gaps[position]
        values = last_values(panel, column, self.policy.past)
        if self.policy.past:
            return values
        before, after = panel.before(observed), panel.after(observed)
        rows = np.flatnonzero((before >= 0) & (after > before))
        before, after, time = before[rows], after[rows], panel.time
        share = (time[rows] - time[before]) / (time[after] - time[before])
        if panel.variables[position].categorical:
            share = np.round(share)
        values[rows] += share * (column[after] - column[before])
        return values


def last_values(panel: Panel, column: Floats, past: bool) -> Floats:
    rows = panel.before(~np.isnan(column))
    if not past:
        rows = np.where(rows < 0, panel.after(~np.isnan(column)), rows)
    return np.where(rows < 0, np.nan, column[rows])


def spread_constants(panel: Panel, past: bool) -> Panel:
    constants = [at for at, variable in enumerate(panel.variables) if variable.constant]
    if not constants:
        return panel
    values = panel.values.copy()
    for at in constants:
        values[at] = last_values(panel, values[at], past)
    return panel.with_values(values)


def subject_means(panel: Panel, column: Floats, levels: int, past: bool) -> Floats:
    """`column` with each gap at its subject's mean or commonest level, if there is one."""
    decay, prior = decay_factors(panel.steps, np.inf), np.zeros(max(levels, 1))
    filled, weights = shrunk_means(
        DecayedColumn(column, decay, panel.starts, levels, past), 1.0, prior
    )
    return np.where(weights > 0, filled, column)
