"""Families of outcomes, as in a generalised linear model: all that depends on the outcome's type.

A family defines the labels, the loss, the metrics and the columns of the predictions. Predictors,
validation and the gate use only this interface. To add a family, subclass `Family`, choose it in
`create`, and add an example to tests/unit/test_families.py.

Four kinds of array pass through it:

- *labels* (rows,): the coded outcome, with NaN for none.
- *scores* (rows, outputs): a predictor's results, on the scale of the link function.
- *observed* and *expected* (rows, columns): labels and scores on the outcome's own scale. That is
  one column in a number's unit, or each class's indicator and probability.

An ordinal outcome is no family of its own: `ordered` only makes its past values a feature.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pgmiss.core.panel import Floats, Mask, Panel, recode
from pgmiss.core.storage import Arrays
from pgmiss.errors import InputError
from pgmiss.evaluation.calibration import conformal_bounds, reliability_curve
from pgmiss.evaluation.metrics import auroc, dense_ranks, number_metrics
from pgmiss.prediction.target import Target

Columns = dict[str, Any]
Result = tuple[Floats, Columns]

_YES_OR_NO, _BOOLEANS = ("0", "1"), {"false": "0", "true": "1"}
_MAX_CLASSES = 30
_ROWS_PER_INTERVAL = 200


@dataclass(frozen=True)
class Family(ABC):
    """One outcome's family. The fields after `target` are stored in a model under these names."""

    objective: ClassVar[str]  # the name of `loss`, in LightGBM and in networks.lstm.LOSSES
    curvature: ClassVar[float]  # an upper bound on the derivative of `gradient`
    association: ClassVar[tuple[str, float]]  # the name of `associations`, and its null value

    target: Target
    classes: tuple[str, ...]  # empty for a number
    ordered: bool  # the column's own values have an order
    centre: float  # their mean
    scale: float  # their standard deviation

    @property
    def outputs(self) -> int:
        """The number of scores for each row."""
        return max(len(self.classes), 1)

    def standardised(self, panel: Panel) -> Floats:
        """The outcome's own values as z-scores, before any threshold."""
        return (_numbers(self.target, panel) - self.centre) / self.scale

    @abstractmethod
    def encode(self, panel: Panel) -> Floats:
        """Each row's own outcome as a label. NaN in a gap, and for a level that is no class."""

    def labels(self, panel: Panel) -> tuple[Floats, Floats]:
        """For each row, the label that it predicts, and the time at which that became known."""
        return self.target.align(panel, self.encode(panel))

    def indicators(self, labels: Floats) -> Mask:
        """With one more axis: an indicator for each class that has a score. A number has none."""
        return np.asarray(labels[..., None] == np.arange(len(self.classes))[-self.outputs :])

    def strata(self, labels: Floats) -> Floats:
        """Each label's group among a few groups of similar outcomes: by default, its quintile."""
        cuts = np.quantile(labels, [0.2, 0.4, 0.6, 0.8]) if len(labels) else labels
        return cuts.searchsorted(labels).astype(np.float64)

    @abstractmethod
    def loss(self, scores: Floats, labels: Floats) -> Floats:
        """Each row's loss."""

    @abstractmethod
    def gradient(self, scores: Any, labels: Any) -> Any:
        """The gradient of the negative log-likelihood, in the shape and precision of `scores`."""

    @abstractmethod
    def null_scores(self, labels: Floats) -> Floats:
        """(outputs,): the scores of a model with only an intercept."""

    def pool(self, scores: Floats) -> Floats:
        """One set of scores from an ensemble's (models, rows, outputs): by default, the mean."""
        return np.asarray(scores.mean(axis=0))

    @abstractmethod
    def observed(self, labels: Floats) -> Floats:
        """Labels on the outcome's own scale."""

    @abstractmethod
    def expected(self, scores: Any) -> Any:
        """The inverse link: scores on the outcome's own scale."""

    @abstractmethod
    def metrics(self, expected: Floats, observed: Floats) -> dict[str, float]:
        """The metrics of pgmiss.scores, by name."""

    @abstractmethod
    def associations(self, scores: Floats, observed: Floats, weights: Iterable[Floats]) -> Floats:
        """How well uncalibrated `scores`, shaped as `observed`, go with it under each weighting."""

    @abstractmethod
    def contrasts(self, labels: Floats, fewest: int) -> list[Floats]:
        """What `leaks` tests each input against: indicators or ranks, each (rows,).

        One is left out unless each of its groups has `fewest` rows.
        """

    @abstractmethod
    def calibration(self, scores: Floats, labels: Floats, time: Floats, knots: Floats) -> Arrays:
        """What a model stores about its uncertainty, from held-out `scores` at these times."""

    @abstractmethod
    def predict(self, scores: Floats, time: Floats, learned: Arrays, stated: str | None) -> Result:
        """The expected values as they are published, and the columns of the predictions' table.

        `learned` is the model's, with what `calibration` gave. Results are rounded to single
        precision, so that they do not depend on the order of the sums in a batch.
        """


class Continuous(Family):
    """A number. Labels and scores are z-scores, and the loss is the squared error."""

    objective, curvature, association = "l2", 1, ("correlation", 0)

    def encode(self, panel: Panel) -> Floats:
        return self.standardised(panel)

    def loss(self, scores: Floats, labels: Floats) -> Floats:
        return (scores[:, 0] - labels) ** 2

    def gradient(self, scores: Any, labels: Any) -> Any:
        return scores - labels[..., None]

    def null_scores(self, labels: Floats) -> Floats:
        return np.array([labels.mean()])

    def observed(self, labels: Floats) -> Floats:
        return labels[:, None] * self.scale + self.centre

    def expected(self, scores: Any) -> Any:
        return scores * self.scale + self.centre

    def metrics(self, expected: Floats, observed: Floats) -> dict[str, float]:
        return number_metrics((expected - observed)[:, 0])

    def associations(self, scores: Floats, observed: Floats, weights: Iterable[Floats]) -> Floats:
        """Pearson's correlation, or 0 if the scores are constant."""
        matrices = (np.cov(scores[:, 0], observed[:, 0], aweights=each) for each in weights)
        return np.array([xy / np.sqrt(xx * yy) if xx else 0 for (xx, xy), (_, yy) in matrices])

    def contrasts(self, labels: Floats, fewest: int) -> list[Floats]:
        """The ranks, if there are rows enough for three groups."""
        enough = len(labels) >= 3 * fewest and np.ptp(labels)
        return [np.asarray(pd.Series(labels).rank())] if enough else []

    def calibration(self, scores: Floats, labels: Floats, time: Floats, knots: Floats) -> Arrays:
        """`interval` (2, knots): conformal bounds, from the residuals nearest to each knot."""
        residuals, distances = labels - scores[:, 0], np.abs(time - knots[:, None])
        count = min(max(len(labels) // len(knots), _ROWS_PER_INTERVAL), len(labels))
        bounds = [conformal_bounds(residuals[d <= np.sort(d)[count - 1]]) for d in distances]
        return {"interval": np.array(bounds).T}

    def predict(self, scores: Floats, time: Floats, learned: Arrays, stated: str | None) -> Result:
        """The mean and a 90% interval. Its ends are NaN if there were too few residuals."""
        knots, bounds = learned["stages"][0], learned["interval"].reshape(2, -1)
        margins = np.array([np.interp(time, knots, each) for each in bounds]).T
        rounded = np.hstack([scores, scores + margins]).astype(np.float32).astype(np.float64)
        value, lower, upper = self.expected(rounded).clip(*learned["bounds"]).T
        return value[:, None], {"value": value, "lower": lower, "upper": upper}


class Multiclass(Family):
    """Named levels. A label is a position in `classes`, and each class has a logit."""

    objective, curvature, association = "multiclass", 0.5, ("AUROC", 0.5)

    def encode(self, panel: Panel) -> Floats:
        variable, column = panel.column(self.target.name)
        positions = {level: at for at, level in enumerate(self.classes)}
        return recode(column, [positions.get(each, np.nan) for each in variable.levels])

    def strata(self, labels: Floats) -> Floats:
        return labels

    def loss(self, scores: Floats, labels: Floats) -> Floats:
        """The log loss."""
        likelihood: Floats = self.expected(scores)[np.arange(len(labels)), labels.astype(np.int64)]
        return -np.log(np.maximum(likelihood, 1e-15))

    def gradient(self, scores: Any, labels: Any) -> Any:
        return self.expected(scores)[..., -self.outputs :] - self.indicators(labels)

    def null_scores(self, labels: Floats) -> Floats:
        """Half a row is added to each class, so that an absent one has a finite logit."""
        logs = np.log(np.bincount(labels.astype(np.int64), minlength=len(self.classes)) + 0.5)
        return self._logits(logs - logs.mean())

    def pool(self, scores: Floats) -> Floats:
        """The logits of the mean probabilities."""
        return self._logits(np.log(np.maximum(self.expected(scores).mean(axis=0), 1e-15)))

    def observed(self, labels: Floats) -> Floats:
        return np.eye(len(self.classes))[labels.astype(np.int64)]

    def expected(self, scores: Any) -> Any:
        from scipy.special import softmax

        return softmax(scores, axis=-1)

    def metrics(self, expected: Floats, observed: Floats) -> dict[str, float]:
        """AUROC is the mean of each class against the rest, and is left out if none varies."""
        scored = zip(expected.T[-self.outputs :], observed.T[-self.outputs :], strict=True)
        areas = [auroc(dense_ranks(each), actual) for each, actual in scored if np.ptp(actual)]
        predicted = self.observed(expected.argmax(axis=1))
        hits, sizes = (observed * predicted).sum(axis=0), (observed + predicted).sum(axis=0)
        return ({"auroc": float(np.mean(areas))} if areas else {}) | {
            "macro_f1": float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0])),
            "brier": float(((expected - observed)[:, -self.outputs :] ** 2).sum(axis=1).mean()),
        }

    def associations(self, scores: Floats, observed: Floats, weights: Iterable[Floats]) -> Floats:
        """The mean AUROC of each class against the rest."""
        classes = list(zip(map(dense_ranks, scores.T), observed.T, strict=True))
        return np.array([np.mean([auroc(*pair, each) for pair in classes]) for each in weights])

    def contrasts(self, labels: Floats, fewest: int) -> list[Floats]:
        """Each class against the rest."""
        flags = self.indicators(labels).T
        return [1.0 * each for each in flags if min(each.sum(), (~each).sum()) >= fewest]

    def calibration(self, scores: Floats, labels: Floats, time: Floats, knots: Floats) -> Arrays:
        """`curve`, for the report: the reliability of the likeliest class's probability."""
        expected = self.expected(scores)
        return {"curve": reliability_curve(expected.max(axis=1), labels == expected.argmax(axis=1))}

    def predict(self, scores: Floats, time: Floats, learned: Arrays, stated: str | None) -> Result:
        """The likeliest class. `probability` is that of the `stated` level, or else of that one."""
        expected = self.expected(scores).astype(np.float32)
        shown = expected[:, self.classes.index(stated)] if stated else expected.max(axis=1)
        likeliest = pa.array(self.classes).take(expected.argmax(axis=1))
        columns = {"probability": shown} | self._class_columns(likeliest, expected)
        return expected.astype(np.float64), columns

    def _class_columns(self, likeliest: pa.Array, expected: Any) -> Columns:
        """`probabilities` is a JSON object, with each class's."""
        join = pc.binary_join_element_wise
        pairs = (
            join(json.dumps(level), pa.array(each).cast(pa.string()), ":")
            for level, each in zip(self.classes, expected.T, strict=True)
        )
        name = "value_text" if self.target.in_words else "value"
        return {name: likeliest, "probabilities": join("{", join(*pairs, ","), "}", "")}

    def _logits(self, log_probabilities: Floats) -> Floats:
        return log_probabilities


class Binary(Multiclass):
    """Two named levels, with one score: the log odds of the second."""

    objective, curvature, outputs = "binary", 0.25, 1

    def expected(self, scores: Any) -> Any:
        from scipy.special import expit

        second = expit(scores)
        return np.concatenate([1 - second, second], axis=-1)

    def calibration(self, scores: Floats, labels: Floats, time: Floats, knots: Floats) -> Arrays:
        """`curve`, for the report: the reliability of the second class's probability."""
        return {"curve": reliability_curve(self.expected(scores)[:, 1], labels == 1)}

    def _logits(self, log_probabilities: Floats) -> Floats:
        return np.diff(log_probabilities)


class YesOrNo(Binary):
    """A boolean, a column of 0 and 1, or whether a value reaches the target's threshold."""

    def encode(self, panel: Panel) -> Floats:
        (variable, column), threshold = panel.column(self.target.name), self.target.threshold
        numbers = _numbers(self.target, panel)
        if threshold is None:
            return np.where(np.isin(numbers, (0, 1)), numbers, np.nan)
        if self.target.in_words:
            least = variable.levels.index(threshold) if threshold in variable.levels else np.inf
            reached = column == least if variable.categorical else column >= least
        else:
            reached = numbers >= float(threshold)
        return np.where(np.isnan(column), np.nan, reached)

    def _class_columns(self, likeliest: pa.Array, expected: Any) -> Columns:
        return {"value": likeliest}


def create(target: Target, classes: Iterable[str], **coding: Any) -> Family:
    """The family for these fields, which are those of `Family`."""
    levels = tuple(classes)
    if levels == _YES_OR_NO and (target.threshold is not None or not target.in_words):
        return YesOrNo(target, levels, **coding)
    kind = Multiclass if len(levels) > 2 else Binary if levels else Continuous
    return kind(target, levels, **coding)


def infer(target: Target, panel: Panel) -> Family:
    """The family of the outcome's values in `panel`. A level that never occurs is no class."""
    variable, column = panel.column(target.name)
    seen = ~np.isnan(column)
    present = np.unique(column[seen]) if variable.levels else ()
    classes = [variable.levels[int(at)] for at in present]
    is_flag = classes and not target.in_words and set(classes) <= {*_YES_OR_NO, *_BOOLEANS}
    if target.threshold is not None or is_flag:
        classes = list(_YES_OR_NO)
    if len(classes) > _MAX_CLASSES:
        raise InputError(
            f"The outcome {target.name!r} has {len(classes):,} levels; the limit is "
            f"{_MAX_CLASSES}. Group them, or give a threshold."
        )
    ordered = not variable.categorical or (target.threshold is not None and not target.in_words)
    numbers = _numbers(target, panel)[seen]
    centre, scale = (numbers.mean(), numbers.std() or 1) if len(numbers) else (0, 1)
    return create(target, classes, ordered=ordered, centre=float(centre), scale=float(scale))


def _numbers(target: Target, panel: Panel) -> Floats:
    """The outcome's column. If its levels are numbers or booleans, those replace the positions."""
    variable, column = panel.column(target.name)
    if target.in_words or not variable.levels:
        return column
    return recode(column, [float(_BOOLEANS.get(each, each)) for each in variable.levels])
