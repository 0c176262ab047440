"""Whether a newly trained model may take the place of the published one, the incumbent."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from pgmiss.core.fingerprints import Changes
from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.evaluation.comparison import Comparison, Verdict, compare
from pgmiss.evaluation.holdout import Holdout
from pgmiss.evaluation.metrics import root_mean_squares
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model

_ANYWAY = "To publish it anyway, use --force."
# Under one config the incumbent has fewer rows, and so is flattered a little more by knowing them.
_MARGIN, _MARGIN_UNDER_ONE_RECIPE = 0.02, 0.05
# A value is far out if it passes the known range by this share of its width.
_FAR, _FEWEST_REPEATS = 0.5, 3
# A rewritten variable is spoiled if its error has grown so many times, on enough cells to tell.
_HARDER, _FEWEST_CELLS = 1.3, 20
# Spoiled values have moved the fills if those differ by this share of the incumbent's error.
_MOVED = 0.75


@dataclass(frozen=True)
class Trial:
    """Cells that were hidden to score a model, and its guesses for them."""

    holdout: Holdout
    guesses: Floats  # by a model that never saw them
    model_saw_them: bool  # the one to be published did


def judge(
    model: Model,
    incumbent: Model,
    trial: Trial,
    changes: Changes,
    refit: Callable[[Panel, Mask], Floats],
) -> Verdict:
    """Both models fill the same hidden cells. Spoiled ones are input to both, and judge neither.

    The incumbent learned from most of those cells, which flatters it. Under one config, the new
    model is flattered alike. Under two, the incumbent's config is also `refit` to some rows without
    their hidden cells, and for each variable its worse result counts.
    """
    holdout, (truth, cells) = trial.holdout, trial.holdout.scored
    unseen = incumbent.unseen_rows(truth) | changes.replaced
    spoiled = _spoiled(incumbent, truth, unseen)
    whole, old = _guess(model, holdout.masked), _guess(incumbent, holdout.masked)
    damage = _damage(incumbent, trial, changes, ~unseen) or _moved(
        truth, cells, spoiled, whole, old
    )
    new, same_recipe = trial.guesses, model.config == incumbent.config
    if same_recipe and trial.model_saw_them:
        new = np.where(unseen, new, whole)
    elif not same_recipe and (seen := cells & ~spoiled & ~unseen).any():
        honest = refit(holdout.truth.without(spoiled), holdout.hidden & ~spoiled)
        worse = root_mean_squares(honest, truth, seen) > root_mean_squares(old, truth, seen)
        old = np.where(worse[:, None] & seen, honest, old)
    margin = _MARGIN_UNDER_ONE_RECIPE if same_recipe else _MARGIN
    squared = model.method.policy.estimate == "mean"
    found = compare(truth.without(spoiled), cells & ~spoiled, (new, old), squared, margin)
    if found and found.worse:
        reason = f"It is worse than the published model: {found}. {damage or ''}".rstrip()
    elif damage:
        reason = damage
    elif found:
        return Verdict(True, f"It is no worse than the published model: {found}.")
    else:
        return Verdict(True, "No cell could compare it with the published model.")
    if not (damage or same_recipe):
        return Verdict(False, f"{reason} {_ANYWAY}")
    # What was good before, and is trained the same way, has been spoiled by its data.
    reason += " Correct the data, or if it is right, train with --force."
    return Verdict(False, reason, concern=f"A new model was held back. {reason}")


def lost_to_baseline(
    model: Model, incumbent: Model | None, name: str, found: Comparison
) -> Verdict:
    reason = f"It is worse than the baseline {name}: {found}."
    if incumbent is None or incumbent.config != model.config:
        return Verdict(False, f"{reason} {_ANYWAY}")
    # Every night's retrain would be held back like this one, unseen.
    reason += f" Train with another --method, such as {name}, or with --force."
    return Verdict(False, reason, concern=f"A new model was held back. {reason}")


def carry_over(model: Model, variables: Sequence[Variable], policy: FillPolicy) -> Model | None:
    """A model that a change of settings withdrew, under today's bounds and max gap. None if
    something else has changed that it would have to learn anew."""
    now = {each.name: each for each in variables}
    policy = replace(policy, seed=model.method.policy.seed)
    if replace(model.method.policy, max_gap=policy.max_gap) != policy or not all(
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
    method.policy = policy
    sampler = model.sampler and replace(model.sampler, variables=bounded(model.sampler.variables))
    return replace(model, method=method, variables=bounded(model.variables), sampler=sampler)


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


def _learned(model: Model, name: str, panel: Panel) -> Floats:
    """The model's figure for each of the panel's variables; NaN where it has none."""
    named = dict(
        zip((each.name for each in model.variables), model.learned.get(name, ()), strict=False)
    )
    return np.array([named.get(each.name, np.nan) for each in panel.variables])


def _spoiled(incumbent: Model, truth: Panel, unseen: Mask) -> Mask:
    """The rows that gave the incumbent its range cannot leave it. New rows can, as children grow,
    but not with one far-out value again and again, which is a code."""
    spoiled = np.zeros_like(truth.gaps)
    ends = (_learned(incumbent, end, truth) for end in ("least", "most"))
    for at, (column, least, most) in enumerate(zip(truth.values, *ends, strict=True)):
        if truth.variables[at].levels or not most > least:
            continue
        beyond = np.maximum(least - column, column - most) / (most - least)
        values, counts = np.unique(column[unseen & (beyond > _FAR)], return_counts=True)
        codes = values[counts >= max(_FEWEST_REPEATS, counts.sum() / 2)]
        spoiled[at] = np.where(unseen, np.isin(column, codes), beyond > 0)
    return spoiled


def _damage(incumbent: Model, trial: Trial, changes: Changes, seen: Mask) -> str | None:
    """What shows that the incumbent's own rows have been spoiled. Then no hidden cell is a judge:
    the new model may well fit them better."""
    if changes.mixed:
        return f"Some subjects' values of {changes.mixed[0]!r} were converted, so it mixes units."
    truth, cells = trial.holdout.scored
    then, cells = _learned(incumbent, "errors", truth), cells & seen
    now = root_mean_squares(trial.guesses, truth, cells)
    for at, variable in enumerate(truth.variables):
        if variable.name not in changes.rewritten or cells[at].sum() < _FEWEST_CELLS:
            continue
        said = f"Values of {variable.name!r} were rewritten"
        if not np.ptp(truth.values[at, cells[at]]):
            return f"{said}, and are now all the same."
        if now[at] > _HARDER * then[at]:
            return f"{said}, and are harder to fill: RMSE {now[at]:.3g} against {then[at]:.3g}."
    return None


def _moved(truth: Panel, cells: Mask, spoiled: Mask, new: Floats, old: Floats) -> str | None:
    """Whether a variable with spoiled values gets other fills than it would from the incumbent.

    The real gaps tell more than the hidden cells: there are more of them, and where all of a
    visit's values are spoiled, no sound cell lies beside them.
    """
    apart = root_mean_squares(new, truth.with_values(old), truth.missing)
    usual = root_mean_squares(old, truth, cells & ~spoiled)
    for at in np.flatnonzero((apart > _MOVED * usual) & (spoiled.sum(axis=1) >= _FEWEST_REPEATS)):
        return (
            f"Some values of {truth.variables[at].name!r} are outside the published model's range, "
            "and have moved its fills."
        )
    return None
