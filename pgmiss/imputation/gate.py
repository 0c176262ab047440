"""Whether a newly trained model may replace the published one, the incumbent."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from pgmiss.core.fingerprints import DataChanges
from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.evaluation.comparison import Comparison, Verdict, compare
from pgmiss.evaluation.holdout import Holdout
from pgmiss.evaluation.metrics import root_mean_squares
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import Model
from pgmiss.meaning.rules import Meaning

_ANYWAY = "To publish it anyway, use --force."
# With the same config, the incumbent has fewer rows, so having seen a cell helps it a little more.
_MARGIN, _SAME_CONFIG_MARGIN = 0.02, 0.05
# A value is an outlier if it is outside the training range by this share of the range's width.
_OUTLIER_DISTANCE, _MIN_REPEATS = 0.5, 3
# A rewritten variable is corrupt if its error has grown by this factor, on enough cells to tell.
_ERROR_GROWTH, _MIN_CELLS = 1.3, 20
# Corrupt values have moved the fills if those differ by this share of the incumbent's error.
_MOVED = 0.75
_FITTED_SETTINGS = (
    "type",
    "hindsight",
    "always_measured",
    "blank",
    "rising",
    "wraps_at",
    "formula",
)


@dataclass(frozen=True)
class Candidate:
    """A new model, and the held-out cells that it was scored on."""

    model: Model
    holdout: Holdout
    fills: Floats  # of the holdout, by a model that never saw its hidden cells
    saw_holdout: bool  # whether `model` did see them, so that `fills` are a second model's


def judge(
    candidate: Candidate,
    incumbent: Model,
    changes: DataChanges,
    refit: Callable[[Panel, Mask], Floats],
) -> Verdict:
    """Compare both models on the same hidden cells. Suspect values are inputs, but not scored.

    The incumbent was trained on most of those cells, so its error is optimistic. If the configs are
    the same, the new model gets the same advantage. If they differ, the incumbent's config is also
    `refit` without the hidden cells, and for each variable its worse result counts.
    """
    model, holdout, (truth, cells) = candidate.model, candidate.holdout, candidate.holdout.scored
    unseen = incumbent.unseen_rows(truth) | changes.replaced
    suspect = _suspect_cells(incumbent, truth, unseen)
    final, old = (_fill(each, holdout.masked, model.meaning) for each in (model, incumbent))
    corruption = _corruption(incumbent, candidate, changes, ~unseen)
    corruption = corruption or _moved_fills(truth, cells, suspect, final, old)
    new, same_config = candidate.fills, model.config == incumbent.config
    if same_config and candidate.saw_holdout:
        new = np.where(unseen, new, final)
    elif not same_config and (seen := cells & ~suspect & ~unseen).any():
        refitted = refit(holdout.truth.without(suspect), holdout.hidden & ~suspect)
        worse = root_mean_squares(refitted, truth, seen) > root_mean_squares(old, truth, seen)
        old = np.where(worse[:, None] & seen, refitted, old)
    margin = _SAME_CONFIG_MARGIN if same_config else _MARGIN
    squared = model.method.policy.estimate == "mean"
    found = compare(truth.without(suspect), cells & ~suspect, (new, old), squared, margin)
    if found and found.worse:
        reason = f"It is worse than the published model: {found}. {corruption or ''}".rstrip()
    elif corruption:
        reason = corruption
    elif found:
        return Verdict(True, f"It is no worse than the published model: {found}.")
    else:
        return Verdict(True, "No cell could compare it with the published model.")
    if not (corruption or same_config):
        return Verdict(False, f"{reason} {_ANYWAY}")
    # The same config did well before, so the fault is in the data.
    return _needs_attention(f"{reason} Correct the data, or if it is right, train with --force.")


def lost_to_baseline(
    model: Model, incumbent: Model | None, name: str, found: Comparison
) -> Verdict:
    """The verdict on a model that the baseline `name` clearly beats."""
    reason = f"It is worse than the baseline {name}: {found}."
    if incumbent is None or incumbent.config != model.config:
        return Verdict(False, f"{reason} {_ANYWAY}")
    # Every scheduled retrain would be rejected in the same way, and no one would notice.
    remedy = f"Train with another --method, such as {name}, or with --force."
    return _needs_attention(f"{reason} {remedy}")


def carry_over(model: Model, variables: Sequence[Variable], policy: FillPolicy) -> Model | None:
    """`model` under the current bounds and max gap, after a change of settings unpublished it.

    None if anything else has changed, so that it would have to be trained again.
    """
    now = {each.name: each for each in variables}
    policy = replace(policy, seed=model.method.policy.seed)
    if replace(model.method.policy, max_gap=policy.max_gap) != policy or not all(
        each.name in now and _compatible(each, now[each.name]) for each in model.variables
    ):
        return None

    def bounded(known: Sequence[Variable]) -> tuple[Variable, ...]:
        pairs = ((each, now.get(each.name, each)) for each in known)
        return tuple(
            replace(old, lower=new.lower, upper=new.upper, max_gap=new.max_gap)
            for old, new in pairs
        )

    method = copy(model.method)
    method.policy = policy
    if model.sampler and model.meaning.clocks:
        return None
    sampler = model.sampler and replace(model.sampler, variables=bounded(model.sampler.variables))
    return replace(model, method=method, variables=bounded(model.variables), sampler=sampler)


def _needs_attention(reason: str) -> Verdict:
    return Verdict(False, reason, concern=f"A new model was held back. {reason}")


def _compatible(then: Variable, now: Variable) -> bool:
    return (
        all(getattr(then, name) == getattr(now, name) for name in _FITTED_SETTINGS)
        and now.constant in (None, then.constant)
        and (then.categorical or then.levels == now.levels)
    )


def _fill(model: Model, masked: Panel, meaning: Meaning) -> Floats:
    """The model's value for every cell, coded as in `masked`, whose clocks `meaning` unwrapped.

    NaN for a variable that the model lacks.
    """
    fills = model.fill(masked, scoring=True)
    filled = replace(masked, variables=fills.variables, values=fills.values, skipped=None)
    values, shared = np.full(masked.values.shape, np.nan), np.isin(masked.names, filled.names)
    values[shared] = filled.aligned(masked.only(shared).variables).values
    return meaning.unwrapped(masked.with_values(values)).values


def _learned(model: Model, key: str, panel: Panel) -> Floats:
    """The model's array `key`, in the order of the panel's variables; NaN where it has none."""
    pairs = zip(model.variables, model.learned.get(key, ()), strict=False)
    named = {variable.name: value for variable, value in pairs}
    return np.array([named.get(name, np.nan) for name in panel.names])


def _suspect_cells(incumbent: Model, truth: Panel, unseen: Mask) -> Mask:
    """The values that are probably errors, judged by the range that the incumbent was trained on.

    A row that it was trained on cannot be outside that range. A new row can, as children grow, but
    one outlying value that repeats is a missing-value code.
    """
    suspect = np.zeros_like(truth.gaps)
    ends = (_learned(incumbent, key, truth) for key in ("least", "most"))
    for at, (column, low, high) in enumerate(zip(truth.values, *ends, strict=True)):
        if truth.variables[at].levels or not high > low:
            continue
        excess = np.maximum(low - column, column - high) / (high - low)
        outliers = column[unseen & (excess > _OUTLIER_DISTANCE)]
        values, counts = np.unique(outliers, return_counts=True)
        codes = values[counts >= max(_MIN_REPEATS, len(outliers) / 2)]
        suspect[at] = np.where(unseen, np.isin(column, codes), excess > 0)
    return suspect


def _corruption(
    incumbent: Model, candidate: Candidate, changes: DataChanges, seen: Mask
) -> str | None:
    """The evidence, if any, that the incumbent's training rows have since been corrupted.

    Scores cannot show that, since the new model may well fit the corrupt values better.
    """
    if changes.mixed:
        return f"Some subjects' values of {changes.mixed[0]!r} were converted, so it mixes units."
    truth, cells = candidate.holdout.scored
    then, cells = _learned(incumbent, "errors", truth), cells & seen
    now = root_mean_squares(candidate.fills, truth, cells)
    for at, name in enumerate(truth.names):
        if name not in changes.rewritten:
            continue
        start, kept = f"Values of {name!r} were rewritten", truth.values[at, seen & ~truth.gaps[at]]
        if len(kept) >= _MIN_CELLS and not np.ptp(kept):
            return f"{start}, and are now all the same."
        if cells[at].sum() >= _MIN_CELLS and now[at] > _ERROR_GROWTH * then[at]:
            return f"{start}, and are harder to fill: RMSE {now[at]:.3g} against {then[at]:.3g}."
    return None


def _moved_fills(truth: Panel, cells: Mask, suspect: Mask, new: Floats, old: Floats) -> str | None:
    """A message if the two models fill a variable with suspect values very differently.

    This compares the real gaps, not the hidden cells. There are more of them, and if all of a
    visit's values are suspect, no scored cell is near them.
    """
    difference = root_mean_squares(new, truth.with_values(old), truth.missing)
    moved = difference > _MOVED * root_mean_squares(old, truth, cells & ~suspect)
    for at in np.flatnonzero(moved & (suspect.sum(axis=1) >= _MIN_REPEATS)):
        return (
            f"Some values of {truth.names[at]!r} are outside the published model's range, "
            "and have moved its fills."
        )
    return None
