"""Fit a model of an outcome, and score it on unseen subjects and forward in time, beside `last`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from pgmiss.core.executors import map_folds
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.core.storage import Arrays
from pgmiss.errors import InputError
from pgmiss.evaluation import outcomes
from pgmiss.evaluation.calibration import reliability_curve
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score, number_metrics
from pgmiss.evaluation.outcome_comparison import Guesses, Skill, against_incumbent, loss_to_baseline
from pgmiss.evaluation.outcomes import FOLDS, Split
from pgmiss.prediction import leaks, predictors
from pgmiss.prediction.blend import Blend, chances
from pgmiss.prediction.cases import Cases
from pgmiss.prediction.history import Table
from pgmiss.prediction.model import OutcomeModel, row_keys, side_by_side
from pgmiss.prediction.predictors.base import Predictor
from pgmiss.prediction.stages import Stages
from pgmiss.prediction.target import Coding, Target

_FEWEST_LABELS = 10
_MOST_CELLS, _MOST_FEATURES, _MOST_ROWS = 40_000_000, 50_000_000, 150_000
# Of a subject with one outcome, the table has the judged row and about this many others; and more
# while that keeps it to about so many rows in all.
_OTHER_ROWS, _AMPLE_ROWS = 2, 5_000
_MOST_FOCUS = 0.75
_LEAST_WEIGHT = 0.03
_UNSEEN, _FORWARD = "unseen subjects", "forward in time"

# By the name of the validation, calibrated scores for the table's rows: NaN where it tests none.
Tested = dict[str, Floats]


@dataclass(frozen=True)
class Trained:
    model: OutcomeModel
    scores: list[Score]
    verdict: Verdict | None  # None if it matches the baseline, and was compared with no other
    fallback: str = ""  # why the blend gave way to the baseline, if it did


@dataclass(frozen=True)
class TrainingSet:
    """A model that has yet to learn, and what it will learn from."""

    model: OutcomeModel
    table: Table
    panel: Panel


def prepare(
    panel: Panel,
    target: Target,
    name: str,
    options: Mapping[str, Any],
    seed: int = 0,
    confirmed: Collection[str] = (),
) -> TrainingSet:
    """Quick, and refuses all that can be refused."""
    predictors.check(name, options)
    random = np.random.default_rng([seed, 2])
    panel = panel.sample(_MOST_CELLS // len(panel.variables), random)
    coding = Coding.of(target, panel)
    cases = Cases.of(panel, target, coding)
    _check_labels(cases)
    leaks.check(panel, cases, confirmed)
    learned = Table.lay_out(cases) | {"bounds": _bounds(*panel.column(target.name))}
    learned["trained_rows"] = np.unique(row_keys(cases)[~np.isnan(cases.labels)])
    table = _examples(cases, learned, random)
    learned["stages"] = Stages.of(cases, table.rows).knots
    if target.until is not None:
        learned["landmark"] = np.array([cases.landmark])
    model = OutcomeModel(name, dict(options), seed, target, coding, panel.variables, [], learned)
    return TrainingSet(model, table, panel)


def train(training_set: TrainingSet, incumbent: OutcomeModel | None = None) -> Trained:
    """Each candidate is fitted once for each fold of subjects, and once for the earlier times. Its
    held-out scores give the blend and the calibration. Those with a part in it are fitted on all.
    """
    model, table = training_set.model, training_set.table
    trial, candidates = _Trial(model, table), predictors.members(model.name)
    tested = {name: trial.test([name]) for name in trial.names}
    if model.name not in tested:
        tested[model.name] = trial.test(candidates)
    loss = loss_to_baseline(*(trial.judged(tested[name]) for name in (model.name, "last")))
    fallback = ""
    if loss and "last" in candidates:
        # Trees, say, may win among subjects and yet fail to follow a trend beyond what they saw.
        fallback = f"It gives the predictor last, since the blend is worse: {loss}."
        candidates, tested[model.name], loss = ("last",), tested["last"], None
    scores = [each for name, found in tested.items() for each in trial.scores(name, found)]
    guesses = trial.guesses(tested[model.name][_UNSEEN])
    _finish(trial, candidates, tested[model.name][_UNSEEN])
    model.learned |= Fingerprints.of_panel(training_set.panel).arrays() | {
        "skill": np.array(guesses.skill or ())
    }
    if loss:
        reason = f"It is worse than the predictor last: {loss}. Use --predictor auto, or --force."
        # Every night's retrain would be held back like this one, unseen.
        again = incumbent and (incumbent.name, incumbent.options) == (model.name, model.options)
        concern = f"A new predictor was held back. {reason}" if again else None
        return Trained(model, scores, Verdict(False, reason, concern))
    verdict = _judge(training_set, guesses, incumbent) if incumbent else None
    return Trained(model, scores, verdict, fallback)


class _Trial:
    """The candidates' raw scores for the table's rows, each from a fit that lacked the row."""

    def __init__(self, model: OutcomeModel, table: Table) -> None:
        self.model, self.table, cases = model, table, table.cases
        self.names = list(dict.fromkeys([*predictors.members(model.name), "last"]))
        self.labels, self.progress = cases.labels[table.rows], cases.progress[:, table.rows]
        self.ramps, self._is_judged = model.stages.ramps(self.progress), cases.is_judged[table.rows]
        labelled, random = ~np.isnan(cases.labels), np.random.default_rng(model.seed)
        fold = outcomes.folds(cases.inputs, labelled, cases.labels, random)
        splits = [Split(labelled & (fold != k), labelled & (fold == k)) for k in range(FOLDS)]
        onward = _forward(cases, labelled)
        tests = _test(model, table, self.names, splits + onward)
        self._held = np.zeros((len(self.names), len(table.rows), cases.outputs))
        for split, scores in zip(splits, tests, strict=False):
            self._held[:, split.tested[table.rows]] = scores
        self._fold, self._later = fold[table.rows], tests[-1]
        self._onward = [Split(*(each[table.rows] for each in split)) for split in onward]

    def held(self, members: Sequence[str]) -> Floats:
        """(members, rows, outputs), by the folds of subjects."""
        return self._held[self._places(members)]

    def blend(self, members: Sequence[str], rows: Mask | slice = slice(None)) -> Blend:
        given = self.ramps[rows], self.labels[rows], self.table.weights[rows]
        return Blend.fit(self.held(members)[:, rows], *given, len(self.model.coding.classes))

    def test(self, members: Sequence[str]) -> Tested:
        held = self.held(members)
        if len(members) == 1 and not np.ptp(self.ramps[self._is_judged], axis=0).any():
            unseen = self.blend(members)(held, self.ramps)
        else:
            # A blend of several, or one whose shift differs among the judged rows, has enough
            # freedom to flatter itself. So each fold gets the other folds'.
            unseen = np.empty_like(held[0])
            for own in (self._fold == k for k in np.unique(self._fold)):
                unseen[own] = self.blend(members, ~own)(held[:, own], self.ramps[own])
        tested = {_UNSEEN: unseen}
        for learned, at in self._onward:
            later, tested[_FORWARD] = self._later[self._places(members)], unseen * np.nan
            tested[_FORWARD][at] = self.blend(members, learned)(later, self.ramps[at])
        return tested

    def guesses(self, scores: Floats) -> Guesses:
        table, cases, coding = self.table, self.table.cases, self.model.coding
        truth = self.labels[:, None]
        if coding.classes:
            truth, values = 1.0 * (truth == np.arange(len(coding.classes))), chances(scores)
        else:
            truth, values = (each * coding.scale + coding.centre for each in (truth, scores))
        stands_for = np.broadcast_to(table.stands_for, len(truth))
        owners, keys = cases.inputs.subject_of_row[table.rows], row_keys(cases)[table.rows]
        return Guesses(truth, values, stands_for, owners, keys)

    def judged(self, tested: Tested) -> dict[str, Guesses]:
        """Those that count in a score, by the name of the validation."""
        return {
            validation: self.guesses(scores)[self._is_judged & ~np.isnan(scores[:, 0])]
            for validation, scores in tested.items()
        }

    def scores(self, name: str, tested: Tested) -> Iterator[Score]:
        subjects = len(np.unique(self.table.cases.inputs.subject_of_row[self.table.rows]))
        for validation, guesses in self.judged(tested).items():
            if validation == _UNSEEN and subjects < FOLDS:
                continue
            if self.model.coding.classes:
                figures = outcomes.class_metrics(guesses.values, guesses.truth.argmax(axis=1))
            else:
                figures = number_metrics((guesses.values - guesses.truth)[:, 0])
            for figure in figures.items():
                yield Score(name, self.model.target.name, *figure, len(guesses.truth), validation)

    def _places(self, members: Sequence[str]) -> list[int]:
        return [self.names.index(each) for each in members]


def _finish(trial: _Trial, candidates: Sequence[str], unseen: Floats) -> None:
    """Give the model its members, their blend, and its calibration curve or its intervals."""
    model, table, labels = trial.model, trial.table, trial.labels
    shares = trial.blend(candidates).weights
    kept = list(compress(candidates, shares >= _LEAST_WEIGHT * shares.sum()))
    model.members = _fit(model, table, [(name, ~np.isnan(table.cases.labels)) for name in kept])
    blend = trial.blend(kept)
    if trial.ramps.size:
        [refitted] = side_by_side(model.members, model.raw_scores, [table])
        blend = blend.carried_over(trial.held(kept), refitted, trial.ramps, table.weights)
    model.learned |= {"weights": blend.weights, "shift": blend.shift}
    if classes := len(model.coding.classes):
        shares = chances(unseen)
        shown = np.ones(len(shares), int) if classes == 2 else shares.argmax(axis=1)
        model.learned["curve"] = reliability_curve(
            shares[np.arange(len(shares)), shown], labels == shown
        )
    else:
        errors = labels - unseen[:, 0]
        model.learned["interval"] = model.stages.fit_intervals(trial.progress, errors)


def _check_labels(cases: Cases) -> None:
    target = cases.target
    labels = cases.labels[~np.isnan(cases.labels) & (cases.is_last | (target.until is None))]
    if len(labels) < _FEWEST_LABELS:
        raise InputError(
            f"Only {len(labels)} outcome(s) of {target.name!r} can be learned from; it takes "
            f"{_FEWEST_LABELS}. Load more rows, or check that the horizon or until fits the times."
        )
    if not np.ptp(labels):
        raise InputError(
            f"The outcome {target.name!r} is the same in every row, so nothing can be learned. "
            "Check its threshold, or load more rows."
        )
    if cases.inputs.gaps.all():
        raise InputError(f"No variable but {target.name!r} has a value. Add one to predict from.")


def _bounds(variable: Variable, column: Floats) -> Floats:
    """The future may pass what was seen, so a number is held only to its bounds and its sign."""
    least = np.nanmin(column)
    lower = (0 if least >= 0 else -np.inf) if variable.lower is None else variable.lower
    return np.array([lower, np.inf if variable.upper is None else variable.upper], np.float64)


def _examples(cases: Cases, layout: Arrays, random: np.random.Generator) -> Table:
    """The labelled rows: all, if they fit. A row's chance never depends on those that follow."""
    labelled, chance, focus = ~np.isnan(cases.labels), np.ones(len(cases)), 0.0
    if cases.target.until is not None:
        each = max(_OTHER_ROWS, _AMPLE_ROWS / labelled[cases.is_last].sum())
        chance = np.clip(cases.weights * each, cases.is_judged, 1)
        # The judged row knows all that came before it, so it stands in for those left out there.
        early = cases.progress[0] <= cases.landmark
        focus = _MOST_FOCUS * float(np.mean(((1 - chance) * early)[labelled]))
    room = min(_MOST_FEATURES / Table.width(layout), _MOST_ROWS) / chance[labelled].sum()
    rows = np.flatnonzero(random.random(len(cases)) < labelled * chance * min(room, 1))
    return Table(cases, rows, layout, 1 / chance[rows], focus)


def _forward(cases: Cases, labelled: Mask) -> list[Split]:
    """Empty where the times do not allow one, as when every record starts at hour 0."""
    panel, begins = cases.inputs, cases.inputs.time
    if cases.target.until is not None:
        if not cases.target.dated:
            return []
        begins = panel.time[panel.first_of_row]
    split = outcomes.forward(begins, cases.known_at, labelled)
    learned, tested = ((each & cases.is_judged).sum() for each in split)
    return [split] if learned >= _FEWEST_LABELS and tested else []


def _fit_one(model: OutcomeModel, table: Table, name: str, rows: Mask) -> Predictor:
    predictor, cases = predictors.create(name, model.seed, model.options), table.cases
    random = np.random.default_rng([model.seed, 3])
    held = outcomes.hold_back(cases.inputs, rows, cases.target.until is not None, random)
    predictor.fit(table, rows & ~held, held)
    return predictor


def _fit(model: OutcomeModel, table: Table, jobs: list[tuple[str, Mask]]) -> list[Predictor]:
    kinds = [predictors.create(name, model.seed, model.options) for name, _ in jobs]
    return side_by_side(kinds, lambda job: _fit_one(model, table, *job), jobs)


def _test(model: OutcomeModel, table: Table, names: list[str], splits: list[Split]) -> list[Floats]:
    """For each split, (predictors, tested rows, outputs)."""

    def test(job: tuple[str, Split]) -> Floats:
        name, split = job
        return _fit_one(model, table, name, split.learned).predict(table, split.tested)

    kinds = [predictors.create(name, model.seed, model.options) for name in names]
    results = map_folds(partial(side_by_side, kinds, test), product(names, splits))
    return [np.array(results[at :: len(splits)]) for at in range(len(splits))]


def _judge(training_set: TrainingSet, guesses: Guesses, incumbent: OutcomeModel) -> Verdict | None:
    """A user who names another predictor may prefer it to a better one, and is told the cost."""
    verdict, model = _compare(training_set, guesses, incumbent), training_set.model
    if verdict and (model.name, model.options) != (incumbent.name, incumbent.options):
        return Verdict(True, f"It was asked for in place of another. {verdict.reason}")
    if verdict and not verdict.publish:
        reason = f"{verdict.reason} Look for spoiled rows; with none, use --force."
        return Verdict(False, reason, concern=f"A new predictor was held back. {reason}")
    return verdict


def _compare(
    training_set: TrainingSet, guesses: Guesses, incumbent: OutcomeModel
) -> Verdict | None:
    """Runs the `incumbent` for the outcomes that it did not learn from."""
    table, panel, levels = training_set.table, training_set.panel, training_set.model.coding.classes
    rows = table.cases.rows[table.rows]
    since = ~np.isin(guesses.keys, incumbent.learned["trained_rows"])
    needed = np.flatnonzero(np.isin(panel.subject_of_row, panel.subject_of_row[rows[since]]))
    theirs, known = guesses[since], np.ones(len(rows), bool)
    if len(needed):
        made = incumbent.predict(panel.take(needed))
        # By name, since a level may have come or gone.
        said = pd.DataFrame(made.probabilities, columns=list(made.levels))
        said = said.reindex(columns=levels, fill_value=0.0) if levels else pd.DataFrame(made.value)
        values = said.set_axis(needed[made.rows]).reindex(rows[since]).to_numpy()
        # A row that has only a new variable is no entry for it.
        known[since] = ~np.isnan(values[:, 0])
        theirs = replace(theirs, values=values)[known[since]]
    skill = incumbent.learned.get("skill", ())
    return against_incumbent(
        guesses[known], since[known], theirs, Skill(*skill) if len(skill) else None
    )
