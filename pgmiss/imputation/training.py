"""Fit a model, score it beside the baselines, and compare it with the published one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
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
from pgmiss.imputation.methods import BASELINES, create
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model, infer_meaning
from pgmiss.meaning.rules import Meaning

_IDENTITY_CURVE = np.array([[0.0, 1.0], [0.0, 1.0]])
# A model is clearly worse than a baseline if its error is higher by this share.
_BASELINE_MARGIN = 0.1


@dataclass(frozen=True)
class Trained:
    """A new model, and how it compares with the baselines and the incumbent."""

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
    """Fit a model, and score and calibrate it on held-out cells.

    Those are filled by a second model, which is tuned and fitted without them. From the method's
    `single_fit_rows` on, the model itself goes without them, and no second one is needed.

    If `earlier` has the same config and only lacks some variables, parts of it may be reused.
    """
    on_stage("Fitting")
    meaning = infer_meaning(panel, policy)
    holdout = holdout_of(panel, policy, meaning)
    parent = None
    if (
        earlier
        and earlier.config == (method, policy, options)
        and {each.name for each in earlier.variables} < set(panel.names)
    ):
        parent = earlier
        trained_on = parent.method.trained_cells(holdout.truth)
        holdout = replace(holdout, hidden=holdout.hidden & ~trained_on)
    truth, hidden, withheld = holdout.truth, holdout.hidden, np.zeros_like(panel.gaps)
    if single_fit := len(panel) >= create(method, policy, options).single_fit_rows:
        withheld[:, holdout.rows] = hidden
    model = Model.fit(panel, method, policy, options, withheld, parent, meaning=meaning)
    model.learned |= Fingerprints.of_panel(panel).arrays()

    on_stage("Scoring on hidden cells")
    if single_fit:
        fills = _uncalibrated(model, truth, hidden)
    else:
        fills = refill(truth, hidden, method, policy, options, meaning, parent)
    scores, beaten_by = _score_beside_baselines(method, fills.values, holdout, policy, meaning)
    model.calibrate(truth, hidden, fills)
    model.learned["errors"] = root_mean_squares(fills.values, *holdout.scored)
    verdict = None
    if incumbent:
        on_stage("Comparing")
        candidate = gate.Candidate(model, holdout, fills.values, saw_holdout=not single_fit)
        changes = incumbent.fingerprints.compare(panel, representative=True)
        verdict = gate.judge(
            candidate, incumbent, changes, partial(_refit, incumbent, options, meaning)
        )
    return Trained(model, scores + model.forecast_scores(), verdict, beaten_by)


def holdout_of(panel: Panel, policy: FillPolicy, meaning: Meaning) -> Holdout:
    """The cells to score on. Its clocks are unwrapped, so that 23:59 for 00:01 is a small error."""
    holdout = Holdout.of(meaning.with_constants(panel), policy.seed, policy.past)
    hidden = meaning.fair_to_hide(holdout.truth, holdout.hidden)
    if meaning.marks and not hidden.any():
        raise InputError(
            f"Column {meaning.marks[0]!r} has one value and blanks, and there is nothing else to "
            "fill. Say what a blank is: a value, as in --blank no, or a gap, with --blank missing."
        )
    return replace(holdout, truth=meaning.unwrapped(holdout.truth), hidden=hidden)


def refill(
    truth: Panel,
    hidden: Mask,
    method: str,
    policy: FillPolicy,
    options: Mapping[str, Any],
    meaning: Meaning,
    parent: Model | None = None,
) -> Fills:
    """Fill the `hidden` cells, by a model that is fitted without them."""
    policy = replace(policy, forecast_step=None)
    model = Model.fit(
        truth.without(hidden), method, policy, options, None, parent, meaning=meaning, scoring=True
    )
    return _uncalibrated(model, truth, hidden)


def _score_beside_baselines(
    method: str, fills: Floats, holdout: Holdout, policy: FillPolicy, meaning: Meaning
) -> tuple[list[Score], tuple[str, Comparison] | None]:
    """The scores of the method and the baselines; and the best baseline that clearly beats it."""
    scores, beaten_by = score(method, fills, *holdout.scored), []
    squared = policy.estimate == "mean"
    for name in (each for each in BASELINES if each != method):
        baseline = refill(holdout.truth, holdout.hidden, name, policy, {}, meaning).values
        scores += score(name, baseline, *holdout.scored)
        # A user who asks for a baseline wants just that, as a reference or for its simplicity.
        if method not in BASELINES:
            pair = fills, baseline
            found = compare(*holdout.scored, pair, squared, _BASELINE_MARGIN, each_variable=False)
            beaten_by += [(name, found)] if found and found.worse else []
    return scores, min(beaten_by, key=lambda each: each[1].old / each[1].new, default=None)


def _refit(
    incumbent: Model, options: Mapping[str, Any], meaning: Meaning, truth: Panel, hidden: Mask
) -> Floats:
    """`refill` with the incumbent's config, on the device in `options`: its GPU may be gone."""
    method, policy, own = incumbent.config
    device = {"device": options.get("device", "auto")} if "device" in own else {}
    return refill(truth, hidden, method, policy, own | device, meaning).values


def _uncalibrated(model: Model, truth: Panel, hidden: Mask) -> Fills:
    """Fill the `hidden` cells, with the method's raw confidence in place of a probability."""
    if not hidden.any():
        raise InputError(
            "No variable has two observed values, so a model cannot be scored. Load more rows."
        )
    curves = {f"curve_{at}": _IDENTITY_CURVE for at in range(len(truth.variables))}
    return replace(model, learned=model.learned | curves).fill(truth.without(hidden), scoring=True)
