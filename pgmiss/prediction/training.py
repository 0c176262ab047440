"""Training a model of an outcome, and scoring it on held-out data beside the baseline `last`."""

from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from pgmiss.core.fingerprints import Fingerprints
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.prediction import gate, predictors
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.training_set import TrainingSet
from pgmiss.prediction.validation import BY_SUBJECT, Validation

# A predictor with less than this share of the blend's weight is dropped.
_MIN_WEIGHT = 0.03


@dataclass(frozen=True)
class Trained:
    model: OutcomeModel
    scores: list[Score]
    verdict: Verdict | None  # None if it matches the baseline, and was compared with no other
    fallback: str = ""  # why the baseline replaced the blend, if it did


def train(data: TrainingSet, incumbent: OutcomeModel | None = None) -> Trained:
    """Train `data.model`, and judge it against `last` and the published `incumbent`.

    Each candidate is fitted once for each fold of subjects, and once on the earlier times. Its
    held-out scores give the blend and the calibration. Those in the blend are refitted on all rows.
    """
    model, table, candidates = data.model, data.table, predictors.members(data.model.name)
    names = list(dict.fromkeys([*candidates, "last"]))
    validation = Validation(data, names)
    results = {name: validation.evaluate([name]) for name in names}
    if model.name not in results:
        results[model.name] = validation.evaluate(candidates)
    loss = gate.loss_to_baseline(*(validation.scored(results[n]) for n in (model.name, "last")))
    fallback = ""
    if loss and "last" in candidates:
        # Trees, say, may win among subjects and yet fail to extrapolate a trend in time.
        fallback = f"It uses the predictor last, since the blend is worse: {loss}."
        candidates, results[model.name], loss = ["last"], results["last"], None
    metrics = [each for name, found in results.items() for each in validation.metrics(name, found)]
    _refit(data, validation, candidates)
    scores, entries = results[model.name][BY_SUBJECT], table.entries
    labels, time = entries.labels[table.rows], entries.progress[0, table.rows]
    model.learned |= model.family.calibration(scores, labels, time, model.learned["stages"][0])
    held_out = validation.held_out(scores)
    model.learned["skill"] = np.array(held_out.skill or ())
    model.learned |= Fingerprints.of_panel(data.panel).arrays()
    return Trained(model, metrics, gate.judge(data, held_out, loss, incumbent), fallback)


def _refit(data: TrainingSet, validation: Validation, candidates: list[str]) -> None:
    """Give the model its members, fitted on all labelled entries, and their blend."""
    model, table = data.model, data.table
    weights = validation.blend(candidates).weights
    kept = list(compress(candidates, weights >= _MIN_WEIGHT * weights.sum()))
    fit_on_all = partial(data.fit, rows=table.entries.labelled)
    model.members, blend = predictors.in_parallel(kept, fit_on_all, kept), validation.blend(kept)
    if validation.basis.size:
        [refitted] = predictors.in_parallel(kept, model.member_scores, [table])
        held = validation.out_of_fold(kept)
        blend = blend.after_refit(held, refitted, validation.basis, table.weights)
    model.learned |= {"weights": blend.weights, "shift": blend.shift}
