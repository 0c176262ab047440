"""Fit a model, score it beside the baselines, and judge it against the published one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmiss import imputers
from pgmiss.errors import InputError
from pgmiss.evaluation.comparison import Verdict, compare
from pgmiss.evaluation.hiding import hide
from pgmiss.evaluation.metrics import Score, score
from pgmiss.fills import Fills
from pgmiss.imputers import BASELINES
from pgmiss.imputers.base import Settings
from pgmiss.model import Model
from pgmiss.panel import Floats, Ints, Mask, Panel, with_constants

_HIDDEN_SHARE = 0.1
_SCORED_ROWS = 50_000
_AS_IT_IS = np.array([[0.0, 1.0], [0.0, 1.0]])
# Of the cells that came after the published model, these are kept from the new one too.
_RESERVED_SHARE, _FEWEST_RESERVED, _MOST_RESERVED = 0.25, 100, 3000


@dataclass(frozen=True)
class Trained:
    model: Model
    scores: list[Score]
    verdict: Verdict | None  # None with no rival


def train(
    panel: Panel,
    method: str,
    settings: Settings,
    options: Mapping[str, Any],
    rival: Model | None = None,
    on_stage: Callable[[str], None] = lambda stage: None,
    earlier: Model | None = None,
) -> Trained:
    """The scores come from a second model, tuned and fitted without the hidden cells; or, where
    the method has rows to spare, from the model itself, which then goes without them.

    The model and `rival` are compared on cells that came after the rival. If there are too few,
    the rival's method and options are fitted again without the hidden cells, and compared there.
    If the panel only has more variables than `earlier`, the method may keep parts of that.
    """
    on_stage("Fitting")
    rows, truth, hidden, random = hold_out(panel, settings.seed)
    parent = earlier if earlier and _only_grew(earlier, panel, method, settings, options) else None
    if parent:
        hidden &= ~parent.method.taught(truth)
    withheld = np.zeros_like(panel.gaps)
    if once := len(panel) >= imputers.create(method, settings, options).ample_rows:
        withheld[:, rows] = hidden
    reserved = _reserve(panel, rival, withheld, random) if rival else None
    if reserved is not None:
        withheld |= reserved
    model = Model.fit(panel, method, settings, options, withheld, parent)

    on_stage("Scoring on hidden cells")
    if once:
        fills = _uncalibrated(model, truth, hidden)
    else:
        fills = refill(truth, hidden, method, settings, options, parent)
    scores = score(method, truth, fills.values, hidden)
    for baseline in BASELINES:
        if baseline != method:
            guesses = refill(truth, hidden, baseline, settings, {}).values
            scores += score(baseline, truth, guesses, hidden)
    scores += model.own_scores()
    model.calibrate(truth, hidden, fills)
    if rival is None:
        return Trained(model, scores, None)

    on_stage("Comparing")
    new = old = fills.values
    if reserved is not None:
        rows = np.flatnonzero(panel.per_subject(np.logical_or, np.asarray(reserved.any(axis=0))))
        truth, hidden = panel.take(rows), reserved[:, rows]
        new, old = (_guess(each, truth.without(hidden)) for each in (model, rival))
    elif rival.recipe != model.recipe and once:
        old = _uncalibrated(Model.fit(panel, *rival.recipe, withheld), truth, hidden).values
    elif rival.recipe != model.recipe:
        old = refill(truth, hidden, *rival.recipe).values
    return Trained(model, scores, compare(truth, hidden, new, old, settings.estimate == "mean"))


def hold_out(panel: Panel, seed: int) -> tuple[Ints, Panel, Mask, np.random.Generator]:
    """A sample of the panel, as row numbers and as a panel, and the cells of it to score on."""
    # Another stream than the method's, whose own folds would repeat these cells.
    random = np.random.default_rng([seed, 1])
    truth = panel.take(rows := panel.sample_rows(_SCORED_ROWS, random))
    return rows, truth, hide(with_constants(truth), _HIDDEN_SHARE, random), random


def _only_grew(
    earlier: Model, panel: Panel, method: str, settings: Settings, options: Mapping[str, Any]
) -> bool:
    before, now = ({each.name for each in side.variables} for side in (earlier, panel))
    return before < now and earlier.recipe == (method, settings, options)


def _reserve(panel: Panel, rival: Model, hidden: Mask, random: np.random.Generator) -> Mask | None:
    unseen = rival.unseen_rows(panel) & ~panel.gaps
    share = min(_RESERVED_SHARE, _MOST_RESERVED / max(unseen.sum(), 1))
    if unseen.sum() * share < _FEWEST_RESERVED:
        return None
    reserved = hide(with_constants(panel), share, random) & unseen
    # A rare variable must keep a value to learn from.
    reserved[(reserved | hidden | panel.gaps).all(axis=1)] = False
    return reserved if reserved.any() else None


def _guess(model: Model, holed: Panel) -> Floats:
    """The model's value for every cell, with the variables and levels coded as in `holed`."""
    fills = model.fill(holed, limit_gaps=False)
    guesses = replace(holed, variables=fills.variables, values=fills.values)
    return guesses.aligned(holed.variables).values


def refill(
    truth: Panel,
    hidden: Mask,
    method: str,
    settings: Settings,
    options: Mapping[str, Any],
    parent: Model | None = None,
) -> Fills:
    """Fill every hidden cell, by a model that is fitted for it."""
    settings = replace(settings, forecast_step=None)
    model = Model.fit(truth.without(hidden), method, settings, options, parent=parent)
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
    return model.fill(truth.without(hidden), limit_gaps=False)
