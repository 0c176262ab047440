"""`evaluate`: methods side by side on one panel, and whether missingness predicts the outcome."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Panel
from pgmiss.evaluation.metrics import score
from pgmiss.imputation import methods as imputers
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.model import infer_meaning
from pgmiss.prediction import families, limits, splits
from pgmiss.prediction.entries import Entries
from pgmiss.prediction.target import Target

_MOST_ROWS, _FEWEST_OUTCOMES, _RESAMPLES = 50_000, 30, 200


@dataclass(frozen=True)
class Signal:
    """How well the gaps alone predict the outcome of unseen subjects, with a 95% interval."""

    metric: str  # AUROC, or for a number, correlation
    value: float
    lower: float
    upper: float
    predicts: bool  # the whole interval is better than chance


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found: each method's errors, and whether gaps predict the outcome."""

    scores: pd.DataFrame  # method, variable (empty for all together), metric, value, cells, seconds
    outcome: str | None
    signal: Signal | None  # None with no outcome, or too few

    @property
    def message(self) -> str:
        if self.outcome is None:
            return "There is no outcome, so whether missingness predicts one was not tested."
        if (signal := self.signal) is None:
            return f"There is too little of {self.outcome} to tell whether missingness predicts it."
        figures = (
            f"{signal.metric} {signal.value:.2f} on unseen subjects (95% interval "
            f"{signal.lower:.2f} to {signal.upper:.2f})"
        )
        if not signal.predicts:
            return f"No sign that missingness alone predicts {self.outcome}: {figures}."
        return (
            f"Missingness alone predicts {self.outcome}: {figures}. So values are not missing "
            "completely at random, and an analysis of complete rows alone may be biased."
        )


def compare(panel: Panel, methods: Sequence[str], policy: FillPolicy) -> pd.DataFrame:
    """Score each method on the cells that `train` would hide, having fitted it without them."""
    for method in methods:
        imputers.create(method, policy, {})
    meaning = infer_meaning(panel, policy)
    holdout = imputer_training.holdout_of(panel, policy, meaning)
    rows = []
    for method in dict.fromkeys(methods):
        start = time.perf_counter()
        filled = imputer_training.refill(
            holdout.truth, holdout.hidden, method, policy, {}, meaning
        ).values
        took = {"seconds": time.perf_counter() - start}
        rows += [asdict(each) | took for each in score(method, filled, *holdout.scored)]
    return pd.DataFrame(rows).drop(columns="validation")


def missingness_signal(panel: Panel, target: Target, seed: int) -> Signal | None:
    """Cross-validate a ridge regression of the outcome on missingness alone.

    Gives None if there are too few outcomes or subjects, or if all outcomes are the same.
    """
    from sklearn.linear_model import RidgeCV

    random = np.random.default_rng(seed)
    panel = panel.sample(_MOST_ROWS * (5 if target.per_subject else 1), random)
    panel = limits.resolved(panel, {})
    entries = Entries.of(panel, family := families.infer(target, panel))
    scored = entries.labelled & entries.is_scored
    labels, subjects = entries.labels[scored], entries.inputs.subject_of_row[scored]
    if len(labels) < _FEWEST_OUTCOMES or not np.ptp(labels) or len(set(subjects)) < splits.FOLDS:
        return None
    x, y = _missingness_features(entries)[scored], family.observed(labels)
    x, y = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 0.05), y[:, np.ptp(y, axis=0) > 0]
    fold, scores = splits.folds(entries, scored, random)[scored], np.zeros(y.shape)
    for k in range(splits.FOLDS):
        ridge = RidgeCV(np.logspace(1, 5, 5)).fit(x[fold != k], y[fold != k])
        # Without the intercept, which is negatively correlated with the held-out fold's mean.
        scores[fold == k] = x[fold == k] @ ridge.coef_.reshape(y.shape[1], -1).T
    # The Bayesian bootstrap, by subject.
    weights = (random.exponential(size=subjects.max() + 1)[subjects] for _ in range(_RESAMPLES))
    lower, upper = np.quantile(family.associations(scores, y, weights), [0.025, 0.975]).tolist()
    [value] = family.associations(scores, y, [np.ones(len(y))]).tolist()
    metric, chance = family.association
    return Signal(metric, value, lower, upper, lower > chance)


def _missingness_features(entries: Entries) -> Floats:
    """(entries, features): missing indicators and log waits, then their running means."""
    waits = [entries.missingness[name] for name in ("time_since_entry", "skipped_periods")]
    now = pd.DataFrame(np.vstack([entries.inputs.missing, np.log1p(np.nan_to_num(waits))]).T)
    subjects = now.groupby(entries.inputs.subject_of_row)
    return np.hstack([now, subjects.cumsum().div(subjects.cumcount() + 1, axis=0)])
