"""Whether a new predictor is published: it must not be worse than `last` or the incumbent."""

from dataclasses import replace

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Mask
from pgmiss.evaluation.comparison import Verdict
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.scoring import MIN_OUTCOMES, HeldOut, SkillScore
from pgmiss.prediction.training_set import TrainingSet


def loss_to_baseline(new: dict[str, HeldOut], last: dict[str, HeldOut]) -> str | None:
    """The figures of the first validation in which `new` loses, if any. Both are by validation."""
    for validation, ours in new.items():
        if ours.loses_to(theirs := last[validation]):
            return f"squared error {ours.error:.3g} against {theirs.error:.3g}, {validation}"
    return None


def judge(
    data: TrainingSet, held_out: HeldOut, loss: str | None, incumbent: OutcomeModel | None
) -> Verdict | None:
    """The verdict on `data.model`. None if it matches `last`, and no other comparison can be made.

    `held_out` has its predictions for all of the table's rows. `loss` is from `loss_to_baseline`.
    """
    model = data.model
    is_retrain = incumbent and (incumbent.name, incumbent.options) == (model.name, model.options)
    if loss:
        reason = f"It is worse than the predictor last: {loss}. Use --predictor auto, or --force."
    elif not incumbent or not (verdict := _compare(data, held_out, incumbent)):
        return None
    elif not is_retrain:
        # A user who names another predictor may prefer it to a better one, and is told the cost.
        return Verdict(True, f"It replaces another predictor, as requested. {verdict.reason}")
    elif verdict.publish:
        return verdict
    else:
        reason = f"{verdict.reason} Check for corrupted rows. If there are none, use --force."
    # Scheduled retrains would all be held back like this one, with nobody watching.
    concern = f"A new predictor was held back. {reason}" if is_retrain else None
    return Verdict(False, reason, concern)


def _compare(data: TrainingSet, held_out: HeldOut, incumbent: OutcomeModel) -> Verdict | None:
    """Two tests against the incumbent. None if there are too few outcomes for either.

    On the outcomes that came after its training, the incumbent is run. On the earlier ones it would
    be scored in sample; and if those were corrupted since, they would favour the new model. So
    there, the new model must match the held-out skill that the incumbent had when it was trained.
    """
    is_recent = ~np.isin(held_out.keys, incumbent.learned["trained_rows"])
    expected = _run(incumbent, data, is_recent) if is_recent.any() else held_out.expected * np.nan
    # A row that has only a new variable is no entry for the incumbent.
    paired = ~np.isnan(expected[:, 0])
    ours, theirs = held_out[paired], replace(held_out, expected=expected)[paired]
    findings, worse, earlier = [], ours.loses_to(theirs), held_out[~is_recent]
    if ours.count >= MIN_OUTCOMES:
        findings.append(
            f"squared error {ours.error:.3g} against {theirs.error:.3g}, "
            f"on {ours.count:,} outcomes that neither saw"
        )
    if len(stored := incumbent.learned.get("skill", ())) and (now := earlier.skill):
        then = SkillScore(*stored)
        findings.append(
            f"it explains {max(now.value, 0):.0%} of the variance of {earlier.count:,} earlier "
            f"outcomes, against {max(then.value, 0):.0%} when that one was trained"
        )
        # Concept drift, not corruption: the recent outcomes follow other rules, just as closely.
        drifted = theirs.loses_to(ours) and ours.skill and not ours.skill.fell_from(then)
        worse |= now.fell_from(then) and not drifted
    if not findings:
        return None
    lead = "It is worse" if worse else "It is not significantly worse"
    return Verdict(not worse, f"{lead} than the published predictor: {'; '.join(findings)}.")


def _run(incumbent: OutcomeModel, data: TrainingSet, wanted: Mask) -> Floats:
    """The incumbent's expected values for the table's `wanted` rows, and NaN for the others."""
    panel, rows = data.panel, data.table.entries.rows[data.table.rows]
    needed = np.flatnonzero(np.isin(panel.subject_of_row, panel.subject_of_row[rows[wanted]]))
    made = incumbent.predict(panel.take(needed))
    # Columns are matched by name, since a class may have come or gone.
    old, new = (list(each.family.classes or [""]) for each in (incumbent, data.model))
    frame = pd.DataFrame(made.expected, needed[made.rows], old).reindex(columns=new, fill_value=0.0)
    return np.where(wanted[:, None], frame.reindex(rows), np.nan)
