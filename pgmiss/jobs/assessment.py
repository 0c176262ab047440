"""`evaluate`: methods side by side on one panel, and whether its gaps foretell its outcome."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Ints, Panel
from pgmiss.evaluation import outcomes
from pgmiss.evaluation.holdout import Holdout
from pgmiss.evaluation.metrics import score
from pgmiss.imputation import methods as imputers
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.prediction.cases import Cases
from pgmiss.prediction.target import Coding, Target

_MOST_ROWS, _FEWEST_OUTCOMES, _RESAMPLES = 50_000, 30, 200


@dataclass(frozen=True)
class Signal:
    """How well the gaps alone predict the outcome of unseen subjects, with a 95% interval."""

    metric: str  # AUROC, or for a number, correlation
    value: float
    lower: float
    upper: float

    @property
    def predicts(self) -> bool:
        return self.lower > (0.5 if self.metric == "AUROC" else 0)


@dataclass(frozen=True)
class Evaluation:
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


def compare(panel: Panel, methods: Sequence[str], settings: FillPolicy) -> pd.DataFrame:
    """Each method is fitted without the cells that `train` would score on, and fills them."""
    for method in methods:
        imputers.create(method, settings, {})
    holdout = Holdout.of(panel, settings.seed, settings.past)
    rows = []
    for method in dict.fromkeys(methods):
        start = time.perf_counter()
        guesses = imputer_training.refill(
            holdout.truth, holdout.hidden, method, settings, {}
        ).values
        took = {"seconds": time.perf_counter() - start}
        rows += [asdict(each) | took for each in score(method, guesses, *holdout.scored)]
    return pd.DataFrame(rows).drop(columns="validation")


def missingness_signal(panel: Panel, target: Target, seed: int) -> Signal | None:
    """From a linear model of which values are missing, now and so far, and of skipped time."""
    from sklearn.linear_model import RidgeCV

    random = np.random.default_rng(seed)
    panel = panel.sample(_MOST_ROWS * (1 if target.until is None else 5), random)
    cases = Cases.of(panel, target, Coding.of(target, panel))
    labelled = ~np.isnan(cases.labels) & cases.is_judged
    labels, owners = cases.labels[labelled], cases.inputs.subject_of_row[labelled]
    if len(labels) < _FEWEST_OUTCOMES or not np.ptp(labels) or len(set(owners)) < outcomes.FOLDS:
        return None
    waits = np.log1p(
        np.nan_to_num([cases.missingness.since_entry, cases.missingness.skipped_periods])
    )
    now = pd.DataFrame(np.vstack([cases.inputs.missing, waits]).T)
    subjects = now.groupby(cases.inputs.subject_of_row)
    x = np.hstack([now, subjects.cumsum().div(subjects.cumcount() + 1, axis=0)])[labelled]
    x = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 0.05)
    classes = np.unique(labels) if cases.coding.classes else None
    y = labels[:, None] if classes is None else 1.0 * (labels[:, None] == classes)
    fold, guesses = outcomes.folds(cases.inputs, labelled, cases.labels, random)[labelled], 0 * y
    for k in range(outcomes.FOLDS):
        ridge = RidgeCV(np.logspace(1, 5, 5)).fit(x[fold != k], y[fold != k])
        # Without the fold's own intercept, which says the opposite of the fold that it lacks.
        guesses[fold == k] = x[fold == k] @ ridge.coef_.reshape(y.shape[1], -1).T
    return _signal(guesses, y, owners, classes is not None, random)


def _signal(
    guesses: Floats, truth: Floats, owners: Ints, classes: bool, random: np.random.Generator
) -> Signal:
    ranks = [np.unique(each, return_inverse=True)[1] for each in guesses.T]

    def measure(weights: Floats) -> float:
        if classes:
            areas = [outcomes.auroc(r, yes, weights) for r, yes in zip(ranks, truth.T, strict=True)]
            return float(np.mean(areas))
        (a, both), (_, b) = np.cov(guesses[:, 0], truth[:, 0], aweights=weights)
        return float(both / np.sqrt(a * b)) if a else 0

    # The Bayesian bootstrap, by subject.
    values = [measure(random.exponential(size=owners.max() + 1)[owners]) for _ in range(_RESAMPLES)]
    lower, upper = np.quantile(values, [0.025, 0.975]).tolist()
    return Signal(
        "AUROC" if classes else "correlation", measure(np.ones(len(owners))), lower, upper
    )
