"""Fit a model, and score it beside the baselines. No database."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgmiss.errors import InputError
from pgmiss.evaluation.calibration import calibrate
from pgmiss.evaluation.hiding import hide
from pgmiss.evaluation.metrics import Score, score
from pgmiss.imputers import BASELINES
from pgmiss.imputers.base import Settings
from pgmiss.model import Model, with_constants
from pgmiss.panel import Fills, Floats, Mask, Panel

_HIDDEN_SHARE = 0.1
_SCORED_ROWS = 50_000
_AS_IT_IS = np.array([[0.0, 1.0], [0.0, 1.0]])


def train(
    panel: Panel,
    method: str,
    settings: Settings,
    options: Mapping[str, Any],
    on_stage: Callable[[str], None] = lambda stage: None,
) -> tuple[Model, list[Score]]:
    """A model fitted on all of `panel`, and its method's scores beside the baselines'.

    The scores come from a second model, tuned and fitted without the hidden cells.
    """
    on_stage("Scoring on hidden cells")
    # Another stream than the method's, whose own folds would repeat these cells.
    random = np.random.default_rng([settings.seed, 1])
    truth = panel.sample(_SCORED_ROWS, random)
    hidden = hide(with_constants(truth), _HIDDEN_SHARE, random)
    if not hidden.any():
        raise InputError(
            "No variable has two observed values, so a model cannot be scored. Load more rows."
        )
    fills = _refill(truth, hidden, method, settings, options)
    scores = score(method, truth, fills.values, hidden)
    for baseline in BASELINES:
        if baseline != method:
            scores += score(
                baseline, truth, _refill(truth, hidden, baseline, settings, {}).values, hidden
            )

    on_stage("Fitting")
    model = Model.fit(panel, method, settings, options)
    for at, cells in enumerate(hidden):
        if truth.variables[at].categorical and cells.any():
            right = fills.values[at, cells] == truth.values[at, cells]
            confidence: Floats = fills.probability[at, cells].astype(np.float64)
            model.set_curve(at, calibrate(confidence, right))
    return model, scores


def _refill(
    truth: Panel, hidden: Mask, method: str, settings: Settings, options: Mapping[str, Any]
) -> Fills:
    """Fill every hidden cell, with the method's raw confidence in place of a probability."""
    holed = truth.without(hidden)
    model = Model.fit(holed, method, replace(settings, max_gap=None), options)
    for at in range(len(holed.variables)):
        model.set_curve(at, _AS_IT_IS)
    return model.fill(holed)
