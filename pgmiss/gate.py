"""Whether a newly trained model may take the place of the published one, the incumbent."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from pgmiss.evaluation.comparison import Comparison, Verdict, compare
from pgmiss.evaluation.holdout import Holdout
from pgmiss.evaluation.metrics import cell_errors
from pgmiss.imputers.base import Settings
from pgmiss.model import Model
from pgmiss.panel import Floats, Mask, Panel, Variable

_ANYWAY = "To publish it anyway, use --force."
# Under one recipe the incumbent has fewer rows, and so is flattered a little more by knowing them.
_MARGIN, _MARGIN_UNDER_ONE_RECIPE = 0.02, 0.05
# A value is far out if it passes the known range by this share of its width.
_FAR = 0.5
# So many of a variable's fills may leave all that was known before it counts.
_STRAY_SHARE, _FEWEST_STRAYS = 0.01, 3


@dataclass(frozen=True)
class Trial:
    """Cells that were hidden to score a model, and its guesses for them."""

    holdout: Holdout
    guesses: Floats  # by a model that never saw them
    model_saw_them: bool  # the one to be published did


def judge(
    model: Model, incumbent: Model, trial: Trial, refit: Callable[[Panel, Mask], Floats]
) -> Verdict:
    """Both models fill the same hidden cells. Spoiled ones are input to both, and judge neither.

    The incumbent learned from most of those cells, which flatters it. Under one recipe, the new
    model is flattered alike. Under two, the incumbent's recipe is also `refit` to some rows without
    their hidden cells, and for each variable its worse result counts.
    """
    holdout, (truth, cells) = trial.holdout, trial.holdout.estimated
    known, unseen = _Range.of(incumbent, truth), incumbent.unseen_rows(truth)
    # New rows may well set records, but the rows that gave the range cannot leave it.
    spoiled = known.outside(truth.values, np.where(unseen, _FAR, 0))
    whole, old = _guess(model, holdout.holed), _guess(incumbent, holdout.holed)
    stray = _stray(truth, whole, old, known)
    new, same_recipe = trial.guesses, model.recipe == incumbent.recipe
    if same_recipe and trial.model_saw_them:
        new = np.where(unseen, new, whole)
    elif not same_recipe and (seen := cells & ~spoiled & ~unseen).any():
        honest = refit(holdout.truth.without(spoiled), holdout.hidden & ~spoiled)
        worse = _total_errors(truth, honest, seen) > _total_errors(truth, old, seen)
        old = np.where(worse[:, None] & seen, honest, old)
    margin = _MARGIN_UNDER_ONE_RECIPE if same_recipe else _MARGIN
    squared = model.method.settings.estimate == "mean"
    found = compare(truth.without(spoiled), cells & ~spoiled, (new, old), squared, margin)
    if found and found.worse:
        reason = f"It is worse than the published model: {found}."
    elif stray:
        reason = f"It fills {stray!r} with values far from any that the published model knew."
    elif found:
        return Verdict(True, f"It is no worse than the published model: {found}.")
    else:
        return Verdict(True, "No cell could compare it with the published model.")
    suspects = list(compress(truth.variables, map(np.any, known.outside(truth.values, _FAR))))
    if suspects:
        names = ", ".join(repr(each.name) for each in suspects[:5])
        reason += f" Some values are far outside that model's range, in: {names}."
    if not (suspects or same_recipe):
        return Verdict(False, f"{reason} {_ANYWAY}")
    # What was good before, and is trained the same way, has been spoiled by its data.
    reason += " Correct the data, or if it is right, train with --force."
    return Verdict(False, reason, concern=f"A new model was held back. {reason}")


def lost_to_baseline(
    model: Model, incumbent: Model | None, name: str, found: Comparison
) -> Verdict:
    reason = f"It is worse than the baseline {name}: {found}."
    if incumbent is None or incumbent.recipe != model.recipe:
        return Verdict(False, f"{reason} {_ANYWAY}")
    # Every night's retrain would be held back like this one, unseen.
    reason += f" Train with another --method, such as {name}, or with --force."
    return Verdict(False, reason, concern=f"A new model was held back. {reason}")


def carry_over(model: Model, variables: Sequence[Variable], settings: Settings) -> Model | None:
    """A model that a change of settings withdrew, under today's bounds and max gap. None if
    something else has changed that it would have to learn anew."""
    now = {each.name: each for each in variables}
    settings = replace(settings, seed=model.method.settings.seed)
    if replace(model.method.settings, max_gap=settings.max_gap) != settings or not all(
        each.name in now and _reads_alike(each, now[each.name]) for each in model.variables
    ):
        return None

    def bounded(known: Sequence[Variable]) -> tuple[Variable, ...]:
        return tuple(
            replace(each, lower=live.lower, upper=live.upper)
            for each in known
            for live in [now.get(each.name, each)]
        )

    method = copy(model.method)
    method.settings = settings
    drawer = model.drawer and replace(model.drawer, variables=bounded(model.drawer.variables))
    return replace(model, method=method, variables=bounded(model.variables), drawer=drawer)


def _reads_alike(then: Variable, now: Variable) -> bool:
    return (
        (then.type, then.hindsight) == (now.type, now.hindsight)
        and now.constant in (None, then.constant)
        and (then.categorical or then.levels == now.levels)
    )


def _guess(model: Model, holed: Panel) -> Floats:
    """The model's value for every cell, coded as in `holed`. NaN for a variable that it lacks."""
    fills = model.fill(holed, scoring=True)
    names = {each.name for each in model.variables}
    shared = np.array([each.name in names for each in holed.variables])
    guesses = np.full(holed.values.shape, np.nan)
    filled = replace(holed, variables=fills.variables, values=fills.values, skipped=None)
    guesses[shared] = filled.aligned(holed.only(shared).variables).values
    return guesses


def _total_errors(truth: Panel, guesses: Floats, cells: Mask) -> Floats:
    return np.array([each.sum() for each in cell_errors(truth, guesses, cells)])


@dataclass(frozen=True)
class _Range:
    """The ends of what a model saw, each (variables, 1). NaN for levels, and what did not vary."""

    least: Floats
    most: Floats

    @classmethod
    def of(cls, model: Model, panel: Panel) -> Self:
        ends = zip(model.variables, model.learned["least"], model.learned["most"], strict=True)
        named = {v.name: (least, most) for v, least, most in ends if most > least and not v.levels}
        ordered = np.array([named.get(each.name, (np.nan, np.nan)) for each in panel.variables])
        return cls(ordered[:, :1], ordered[:, 1:])

    def outside(self, values: Floats, slack: Floats | float) -> Mask:
        """Beyond an end by more than the share `slack` of the width."""
        room = slack * (self.most - self.least)
        return np.asarray((values < self.least - room) | (values > self.most + room))


def _stray(truth: Panel, new: Floats, old: Floats, known: _Range) -> str | None:
    """A variable whose real gaps get far-out values from the new model alone.

    Where all of a visit's values are spoiled, no hidden cell can show that its gaps now are too.
    """
    far = known.outside(new, _FAR) & (np.abs(new - old) > known.most - known.least)
    counts, gaps = (far & truth.missing).sum(axis=1), truth.missing.sum(axis=1)
    found = np.flatnonzero(counts >= np.maximum(_FEWEST_STRAYS, _STRAY_SHARE * gaps))
    return truth.variables[found[0]].name if len(found) else None
