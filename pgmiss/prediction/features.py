"""Entries as a table of features, each computed from a row and its subject's earlier rows."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Mask, Singles, calendar, with_constants
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels import history
from pgmiss.prediction.entries import Entries

_REGRESSION, _REGRESSION_INPUTS = ("own_inputs", "own_slopes"), 10
# The latest outcome is among the summaries. This many before it are features too.
_LAGS = 4
_Z_GRID = np.linspace(-3, 3, 61)
_QUANTILES = np.array([NormalDist().cdf(each) for each in _Z_GRID])


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The entries that are trained on or predicted, and their features."""

    entries: Entries
    rows: Ints  # the entries that are in the table; the others are only history
    layout: Arrays  # from `fit_layout`
    sampling_weights: Floats | float = 1  # for each row, 1 / its probability of being sampled
    landmark_share: float = 0  # the share of the weight that is moved to the scored rows
    _subject_features: dict[object, Singles] = field(default_factory=dict, init=False)

    @cached_property
    def weights(self) -> Floats:
        """The rows' training weights: the entries' own, corrected for sampling."""
        even = self.entries.weights[self.rows] * self.sampling_weights
        return even + self.landmark_share * (self.entries.is_scored[self.rows] - even)

    def features(self, wanted: Mask, regression: Arrays) -> Singles:
        """(rows, features) for the `wanted` entries in the table, with NaN for what is unknown.

        `regression` is from `fit_regression`. The features that it gives are kept, since both
        tabular predictors fit the same one in a fold.
        """
        key, at = tuple(tuple(regression.get(name, ())) for name in _REGRESSION), wanted[self.rows]
        if key not in self._subject_features:
            self._subject_features[key] = self._by_subject(regression)
        return np.vstack([self._shared[:, at], self._subject_features[key][:, at]]).T

    def fit_regression(self, training: Mask) -> Arrays:
        """A ridge regression of a row's outcome on its strongest inputs, over all subjects.

        People answer on scales of their own, so `features` adapts it to each subject by that
        subject's earlier rows. It is empty if rows have no outcome of their own.
        """
        rows = np.flatnonzero(training & ~np.isnan(self.entries.own_values))
        if len(rows) < 2:
            return {}
        x = np.nan_to_num(self._normal_scores[:, rows]).clip(-5, 5)
        x, y = x - x.mean(axis=1, keepdims=True), self.entries.responses[0, rows]

        def ridge(x: Floats) -> Floats:
            penalty = np.eye(len(x)) * (10 + len(y) / 100)
            return np.linalg.solve(x @ x.T + penalty, x @ (y - y.mean()))

        strongest = np.argsort(-np.abs(ridge(x)) * x.std(axis=1), kind="stable")
        chosen = np.sort(strongest[:_REGRESSION_INPUTS])
        return {"own_inputs": chosen, "own_slopes": np.append(y.mean(), ridge(x[chosen]))}

    @cached_property
    def _normal_scores(self) -> Floats:
        """(channels, entries), with numbers as rank-based normal scores.

        So an outlier, such as a pH of 735, cannot swamp a mean.
        """
        channels = Channels.from_state(section(self.layout, "channels."))
        inputs = self.entries.inputs.only(self.layout["usable"])
        scores = channels.encode(inputs)
        for channel in np.flatnonzero(channels.level < 0):
            at = channels.owner[channel]
            knots, tied = np.unique(self.layout["knots"][at], return_inverse=True)
            normal = np.bincount(tied, _Z_GRID) / np.bincount(tied)
            scores[channel] = np.interp(inputs.values[at], knots, normal)
            scores[channel, inputs.gaps[at]] = np.nan
        return scores

    @cached_property
    def _shared(self) -> Singles:
        """(features, rows): those that involve no fitting, and so are the same in every fold."""
        entries = self.entries
        plain = [*entries.missingness.values(), entries.inputs.elapsed, entries.progress[1]]
        plain += self._calendar()
        plain += [lag for each in entries.lagged(1 + _LAGS, slice(1))[1:] for lag in each]
        parts = [np.array([each[self.rows] for each in plain], np.float32)]
        parts.append(self._summaries(entries.missingness["missing_count"]))
        parts += [self._summaries(each, is_outcome=True) for each in entries.responses]
        for scores, constant in zip(self._normal_scores, self.layout["fixed"], strict=True):
            parts.append(self._summaries(scores)[: 1 if constant else None])
        return np.vstack(parts)

    def _summaries(self, column: Floats, is_outcome: bool = False) -> Singles:
        """(history.SUMMARIES, rows). They leave out the row's own outcome if that is predicted."""
        inputs, lagged = self.entries.inputs, is_outcome and not self.entries.target.ahead
        return history.summarise(column, inputs.time, inputs.starts, self.rows, lagged)

    def _calendar(self) -> list[Floats]:
        """The weekday and hour, and the subject's past outcomes at those of the predicted time."""
        entries, inputs, target = self.entries, self.entries.inputs, self.entries.target
        if not target.dated:
            return []
        # The next entry is likeliest after the shortest wait so far.
        waits = pd.Series(entries.missingness["time_since_entry"]).groupby(inputs.subject_of_row)
        lead = target.horizon or target.ahead * waits.cummin().fillna(0).to_numpy()
        features = []
        for now, then in zip(calendar(inputs.time), calendar(inputs.time + lead), strict=True):
            features.append(now.astype(np.float64))
            for y in entries.responses[:1]:
                features.append(history.slot_means(y, now, then, inputs.starts, not target.ahead))
        return features

    def _by_subject(self, regression: Arrays) -> Singles:
        """(features, rows): the regression's estimate, and what the subject's own rows add to it.

        That is the estimate with the subject's own slopes, the outcomes of its most similar earlier
        rows, and summaries of its residuals.
        """
        if "own_inputs" not in regression:
            return np.empty((0, len(self.rows)), np.float32)
        entries, slopes, starts = self.entries, regression["own_slopes"], self.entries.inputs.starts
        x = np.nan_to_num(self._normal_scores[regression["own_inputs"]]).clip(-5, 5).T
        x, y = np.insert(x, 0, 1, axis=1).copy(), entries.responses[0]
        pooled = (x * slopes).sum(axis=1)
        adapted = pooled + history.subject_regression(x, y - pooled, starts)
        features = [pooled, adapted]
        if not entries.target.ahead:
            weighted = x * np.sqrt(np.abs(slopes) / max(np.abs(slopes[1:]).max(), 1e-12)) * 1.5
            for response in entries.responses[:2]:
                features += [*history.subject_neighbours(weighted, response, starts)]
        # The last residual, their fast moving mean, and their standard deviation.
        residuals = self._summaries(y - adapted, is_outcome=True)[[0, 3, 6]]
        return np.vstack([np.array(features, np.float32)[:, self.rows], residuals])


def fit_layout(entries: Entries) -> Arrays:
    """How inputs are encoded. It reads no label, so all folds share it.

    `usable` marks the inputs that have a value, `fixed` their channels that are constant within a
    subject, and `knots` has each one's quantiles.
    """
    usable = np.asarray(~entries.inputs.gaps.all(axis=1))
    inputs = with_constants(entries.inputs.only(usable))
    channels = Channels.of(inputs)
    return prefixed("channels.", vars(channels)) | {
        "usable": usable,
        "fixed": inputs.constants[channels.owner],
        "knots": np.array([np.nanquantile(each, _QUANTILES) for each in inputs.values]),
    }


def feature_count(layout: Arrays) -> int:
    """About how many features a row has, to bound memory by."""
    return int(layout["fixed"].sum() + ((~layout["fixed"]).sum() + 3) * len(history.SUMMARIES))
