"""The quick steps before training: checking the labels and inputs, and sampling the rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.core.storage import Arrays
from pgmiss.errors import InputError
from pgmiss.prediction import families, leaks, limits, predictors
from pgmiss.prediction.blend import spline_knots
from pgmiss.prediction.entries import Entries
from pgmiss.prediction.features import FeatureTable, feature_count, fit_layout
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.predictors.base import Predictor
from pgmiss.prediction.splits import MIN_LABELS, early_stopping
from pgmiss.prediction.target import Target

_MAX_CELLS, _MAX_FEATURES, _MAX_ROWS = 40_000_000, 50_000_000, 150_000
# For a per-subject outcome, the table has each subject's scored row and about two others; or more,
# while that keeps it to about 5,000 rows.
_OTHER_ROWS, _AMPLE_ROWS = 2, 5_000
_MAX_LANDMARK_SHARE = 0.75


@dataclass(frozen=True)
class TrainingSet:
    """A model that is not yet trained, the table to train it on, and the panel behind that."""

    model: OutcomeModel
    table: FeatureTable
    panel: Panel

    def fit(self, name: str, rows: Mask) -> Predictor:
        """The predictor `name`, fitted on the entries in `rows`, some of which stop it early."""
        predictor = predictors.create(name, self.model.seed, self.model.options)
        entries, random = self.table.entries, np.random.default_rng([self.model.seed, 3])
        split = early_stopping(entries, rows, entries.target.per_subject, random)
        predictor.fit(self.table, *split)
        return predictor


def prepare(
    panel: Panel,
    target: Target,
    name: str,
    options: Mapping[str, Any],
    seed: int = 0,
    confirmed: Collection[str] = (),
) -> TrainingSet:
    """Set up the predictor `name`. Raises InputError for all that can be refused before fitting.

    `panel` has the outcome among its variables. The `confirmed` inputs are not refused as leaks.
    """
    predictors.check(name, options)
    random = np.random.default_rng([seed, 2])
    panel = panel.sample(_MAX_CELLS // len(panel.variables), random)
    panel = limits.resolved(panel, extremes := limits.fit(panel))
    entries = Entries.of(panel, families.infer(target, panel))
    _check_labels(entries)
    leaks.check(panel, entries, confirmed)
    learned = fit_layout(entries) | extremes | {"bounds": _bounds(*panel.column(target.name))}
    learned["trained_rows"] = np.unique(entries.label_keys[entries.labelled])
    table = _sample(entries, learned, random)
    learned["stages"] = spline_knots(entries.progress[:, table.rows], target.per_subject)
    if target.per_subject:
        learned["landmark"] = np.array([entries.landmark])
    model = OutcomeModel(name, dict(options), seed, entries.family, panel.variables, [], learned)
    return TrainingSet(model, table, panel)


def _check_labels(entries: Entries) -> None:
    name = entries.target.name
    labels = entries.labels[entries.labelled & (entries.is_last | (not entries.target.per_subject))]
    if len(labels) < MIN_LABELS:
        raise InputError(
            f"Only {len(labels)} outcome(s) of {name!r} can be learned from; it takes "
            f"{MIN_LABELS}. Load more rows, or check that the horizon or until fits the times."
        )
    if not np.ptp(labels):
        raise InputError(
            f"The outcome {name!r} is the same in every row, so nothing can be learned. "
            "Check its threshold, or load more rows."
        )
    if entries.inputs.gaps.all():
        raise InputError(f"No variable but {name!r} has a value. Add one to predict from.")


def _bounds(variable: Variable, column: Floats) -> Floats:
    """The declared bounds; or a lower one of 0, if no value is negative.

    Not the observed range, since future values may lie outside it.
    """
    lower = (0 if np.nanmin(column) >= 0 else -np.inf) if variable.lower is None else variable.lower
    return np.array([lower, np.inf if variable.upper is None else variable.upper], np.float64)


def _sample(entries: Entries, layout: Arrays, random: np.random.Generator) -> FeatureTable:
    """A table of the labelled entries, sampled if there are too many.

    An entry's probability of being sampled never depends on the rows that follow it.
    """
    labelled, probability, landmark_share = entries.labelled, np.ones(len(entries)), 0.0
    if entries.target.per_subject:
        per_subject = max(_OTHER_ROWS, _AMPLE_ROWS / labelled[entries.is_last].sum())
        probability = np.clip(entries.weights * per_subject, entries.is_scored, 1)
        # The scored row's features cover the rows before it, so it stands in for those left out.
        left_out = (1 - probability) * (entries.progress[0] <= entries.landmark)
        landmark_share = _MAX_LANDMARK_SHARE * float(left_out[labelled].mean())
    room = min(_MAX_FEATURES / feature_count(layout), _MAX_ROWS) / probability[labelled].sum()
    rows = np.flatnonzero(random.random(len(entries)) < labelled * probability * min(room, 1))
    return FeatureTable(entries, rows, layout, 1 / probability[rows], landmark_share)
