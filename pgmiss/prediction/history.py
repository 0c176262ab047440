"""Cases as a table of features, each from a row and its subject's earlier rows."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Singles, calendar, with_constants
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels.history import (
    SUMMARIES,
    slot_means,
    subject_neighbours,
    subject_regression,
    summarise,
)
from pgmiss.prediction.cases import Cases

_OWN_INPUTS = 10
_LAGS = 4
_NORMAL = np.linspace(-3, 3, 61)
_SHARES = np.array([NormalDist().cdf(each) for each in _NORMAL])


@dataclass(frozen=True, eq=False)
class Table:
    """The cases that are predicted or learned from, and their features."""

    cases: Cases
    rows: Ints
    layout: Arrays
    stands_for: Floats | float = 1  # of each row, how many cases, if they were sampled
    focus: float = 0  # the share of the weight that is moved to the judged rows

    @staticmethod
    def lay_out(cases: Cases) -> Arrays:
        """Which inputs have a value, their channels, those that never change within a subject,
        and each one's quantiles. No label goes into it."""
        usable = np.asarray(~cases.inputs.gaps.all(axis=1))
        inputs = with_constants(cases.inputs.only(usable))
        channels = Channels.of(inputs)
        return {
            **{f"channels.{name}": each for name, each in vars(channels).items()},
            "usable": usable,
            "fixed": np.array([inputs.variables[at].constant for at in channels.owner], bool),
            "knots": np.array([np.nanquantile(each, _SHARES) for each in inputs.values]),
        }

    @staticmethod
    def width(layout: Arrays) -> int:
        """About how many features there are."""
        return int(layout["fixed"].sum() + ((~layout["fixed"]).sum() + 3) * len(SUMMARIES))

    @cached_property
    def weights(self) -> Floats:
        even = self.cases.weights[self.rows] * self.stands_for
        return even + self.focus * (self.cases.is_judged[self.rows] - even)

    @cached_property
    def scores(self) -> Floats:
        """(channels, cases). A number is its rank as a normal score, so that a wild value, such
        as a pH of 735, cannot swamp a mean."""
        channels = Channels.from_state(section(self.layout, "channels."))
        inputs = self.cases.inputs.only(self.layout["usable"])
        scores = channels.encode(inputs)
        for line in np.flatnonzero(channels.level < 0):
            at = channels.owner[line]
            knots, tied = np.unique(self.layout["knots"][at], return_inverse=True)
            normal = np.bincount(tied, _NORMAL) / np.bincount(tied)
            scores[line] = np.interp(inputs.values[at], knots, normal)
            scores[line, inputs.gaps[at]] = np.nan
        return scores

    @cached_property
    def features(self) -> Singles:
        """(features, rows). No label goes into them, so all folds share them."""
        cases, inputs, lagged = self.cases, self.cases.inputs, not self.cases.target.ahead

        def summary(column: Floats, lagged: bool = False) -> Singles:
            return summarise(column, inputs.time, inputs.starts, self.rows, lagged)

        plain = [*vars(cases.missingness).values(), inputs.elapsed]
        plain += [cases.progress[1], *self._calendar(), *self._lags()]
        parts = [np.array([each[self.rows] for each in plain], np.float32)]
        parts += [
            summary(cases.missingness.count),
            *(summary(x, lagged) for x in cases.outcome_lines),
        ]
        parts += [
            summary(x)[: 1 if fixed else None]
            for x, fixed in zip(self.scores, self.layout["fixed"], strict=True)
        ]
        return np.vstack(parts)

    def _lags(self) -> list[Floats]:
        cases, answered = self.cases, ~np.isnan(self.cases.answers)
        if not len(cases.outcome_lines):
            return []
        back = np.append(cases.inputs.earlier(answered), -1)
        rows, lags = cases.inputs.before(answered) if cases.target.ahead else back[:-1], []
        for _ in range(_LAGS):
            rows = back[rows]
            lags.append(np.where(rows < 0, np.nan, cases.outcome_lines[0, rows]))
        return lags

    def _calendar(self) -> list[Floats]:
        """The weekday and hour, and how the outcome has gone at those that are predicted."""
        cases, time = self.cases, self.cases.inputs.time
        if not cases.target.dated:
            return []
        # The next entry is likeliest after the shortest wait so far.
        waits = pd.Series(cases.missingness.since_entry).groupby(cases.inputs.subject_of_row)
        lead = cases.target.horizon or cases.target.ahead * waits.cummin().fillna(0).to_numpy()
        features, starts = [], cases.inputs.starts
        for slots, aims in zip(calendar(time), calendar(time + lead), strict=True):
            features.append(slots.astype(np.float64))
            for line in cases.outcome_lines[:1]:
                features.append(slot_means(line, slots, aims, starts, not cases.target.ahead))
        return features


def fit_own(table: Table, training: Mask) -> Arrays:
    """People answer on scales of their own. So a regression of a row's answer on its other values
    is fitted for all, and `own_features` corrects it by each subject's earlier answers."""
    cases = table.cases
    if not len(cases.outcome_lines):
        return {}
    rows = np.flatnonzero(training & ~np.isnan(cases.answers))
    if len(rows) < 2:
        return {}
    x, y = np.nan_to_num(table.scores[:, rows]).clip(-5, 5), cases.outcome_lines[0, rows]
    x, y, centre = x - x.mean(axis=1, keepdims=True), y - y.mean(), y.mean()

    def ridge(x: Floats) -> Floats:
        return np.linalg.solve(x @ x.T + np.eye(len(x)) * (10 + len(y) / 100), x @ y)

    chosen = np.sort(np.argsort(-np.abs(ridge(x)) * x.std(axis=1), kind="stable")[:_OWN_INPUTS])
    return {"own_inputs": chosen, "own_slopes": np.append(centre, ridge(x[chosen]))}


def own_features(table: Table, state: Arrays) -> Singles:
    """(features, rows)"""
    if "own_inputs" not in state:
        return np.empty((0, len(table.rows)), np.float32)
    cases, slopes, starts = table.cases, state["own_slopes"], table.cases.inputs.starts
    x = np.nan_to_num(table.scores[state["own_inputs"]]).clip(-5, 5).T
    x, answers = np.insert(x, 0, 1, axis=1).copy(), cases.outcome_lines[0]
    common = (x * slopes).sum(axis=1)
    own = common + subject_regression(x, answers - common, starts)
    likeness = x * np.sqrt(np.abs(slopes) / max(np.abs(slopes[1:]).max(), 1e-12)) * 1.5
    features = [common, own]
    if not cases.target.ahead:
        for line in cases.outcome_lines[:2]:
            features += [*subject_neighbours(likeness, line, starts)]
    errors = summarise(answers - own, cases.inputs.time, starts, table.rows, not cases.target.ahead)
    return np.vstack([np.array(features, np.float32)[:, table.rows], errors[[0, 3, 6]]])
