"""Fit a model, score it beside the baselines, and judge it against the published one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmiss.core.fills import Fills
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.errors import InputError
from pgmiss.evaluation.comparison import Comparison, Verdict, compare
from pgmiss.evaluation.holdout import Holdout
from pgmiss.evaluation.metrics import Score, root_mean_squares, score
from pgmiss.imputation import gate
from pgmiss.imputation import methods as imputers
from pgmiss.imputation.methods import BASELINES
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model

_AS_IT_IS = np.array([[0.0, 1.0], [0.0, 1.0]])
# A model is clearly worse than a baseline if its error is higher by this share.
_BASELINE_MARGIN = 0.1


@dataclass(frozen=True)
class Trained:
    model: Model
    scores: list[Score]
    verdict: Verdict | None  # None with no incumbent
    beaten_by: tuple[str, Comparison] | None  # the best baseline, if it is clearly better


def train(
    panel: Panel,
    method: str,
    policy: FillPolicy,
    options: Mapping[str, Any],
    incumbent: Model | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
    earlier: Model | None = None,
) -> Trained:
    """The scores come from a second model, tuned and fitted without the hidden cells; or, where
    the method has rows to spare, from the model itself, which then goes without them.

    If the panel only has more variables than `earlier`, the method may keep parts of that.
    """
    on_stage("Fitting")
    holdout = Holdout.of(panel, policy.seed, policy.past)
    parent = earlier if earlier and _only_grew(earlier, panel, method, policy, options) else None
    if parent:
        holdout = replace(
            holdout, hidden=holdout.hidden & ~parent.method.trained_cells(holdout.truth)
        )
    truth, hidden, withheld = holdout.truth, holdout.hidden, np.zeros_like(panel.gaps)
    if once := len(panel) >= imputers.create(method, policy, options).single_fit_rows:
        withheld[:, holdout.rows] = hidden
    model = Model.fit(panel, method, policy, options, withheld, parent)
    model.learned |= Fingerprints.of_panel(panel).arrays()

    on_stage("Scoring on hidden cells")
    if once:
        fills = _uncalibrated(model, truth, hidden)
    else:
        fills = refill(truth, hidden, method, policy, options, parent)
    baselines = {
        name: refill(truth, hidden, name, policy, {}).values for name in BASELINES if name != method
    }
    scores = [
        each
        for name, guesses in {method: fills.values, **baselines}.items()
        for each in score(name, guesses, *holdout.scored)
    ]
    model.calibrate(truth, hidden, fills)
    model.learned["errors"] = root_mean_squares(fills.values, *holdout.scored)
    # Whoever names a baseline wants just that, as a reference or for its simplicity.
    beaten_by = (
        None if method in BASELINES else _beaten_by(baselines, fills.values, holdout, policy)
    )
    verdict = None
    if incumbent:
        on_stage("Comparing")
        verdict = gate.judge(
            model,
            incumbent,
            gate.Trial(holdout, fills.values, model_saw_them=not once),
            incumbent.fingerprints.compare(panel, representative=True),
            lambda rows, cells: refill(rows, cells, *_on_same_device(incumbent, options)).values,
        )
    return Trained(model, scores + model.forecast_scores(), verdict, beaten_by)


def _beaten_by(
    baselines: Mapping[str, Floats], guesses: Floats, holdout: Holdout, policy: FillPolicy
) -> tuple[str, Comparison] | None:
    given = (policy.estimate == "mean", _BASELINE_MARGIN)
    lost = [
        (name, found)
        for name, others in baselines.items()
        for found in [compare(*holdout.scored, (guesses, others), *given, each_variable=False)]
        if found and found.worse
    ]
    return min(lost, key=lambda each: each[1].old / each[1].new, default=None)


def _only_grew(
    earlier: Model, panel: Panel, method: str, policy: FillPolicy, options: Mapping[str, Any]
) -> bool:
    before, now = ({each.name for each in side.variables} for side in (earlier, panel))
    return before < now and earlier.config == (method, policy, options)


def _on_same_device(
    incumbent: Model, options: Mapping[str, Any]
) -> tuple[str, FillPolicy, Mapping[str, Any]]:
    """Its config, on the device in `options`: the GPU that it asked for may be gone."""
    method, policy, own = incumbent.config
    device = {"device": options.get("device", "auto")} if "device" in own else {}
    return method, policy, {**own, **device}


def refill(
    truth: Panel,
    hidden: Mask,
    method: str,
    policy: FillPolicy,
    options: Mapping[str, Any],
    parent: Model | None = None,
) -> Fills:
    """Fill every hidden cell, by a model that is fitted for it."""
    policy = replace(policy, forecast_step=None)
    model = Model.fit(truth.without(hidden), method, policy, options, parent=parent, scoring=True)
    return _uncalibrated(model, truth, hidden)


def _uncalibrated(model: Model, truth: Panel, hidden: Mask) -> Fills:
    """Fill every hidden cell, with the method's raw confidence in place of a probability."""
    if not hidden.any():
        raise InputError(
            "No variable has two observed values, so a model cannot be scored. Load more rows."
        )
    model = replace(model, learned=dict(model.learned))
    for at in range(len(truth.variables)):
        model.set_curve(at, _AS_IT_IS)
    return model.fill(truth.without(hidden), scoring=True)
