"""Fit a model of an outcome, and score it on unseen subjects and forward in time, beside `last`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from pgmiss import predictors
from pgmiss.errors import InputError
from pgmiss.evaluation import outcomes
from pgmiss.evaluation.calibration import calibrate
from pgmiss.evaluation.comparison import Verdict, beyond_chance
from pgmiss.evaluation.metrics import Score, number_metrics
from pgmiss.evaluation.outcomes import FOLDS, Split
from pgmiss.executors import spread
from pgmiss.outcome_model import OutcomeModel, row_keys, side_by_side
from pgmiss.panel import Floats, Mask, Panel, Variable
from pgmiss.predictors import leaks
from pgmiss.predictors.base import Predictor
from pgmiss.predictors.blend import Blend, chances
from pgmiss.predictors.cases import Cases
from pgmiss.predictors.history import Table
from pgmiss.predictors.stages import Stages
from pgmiss.predictors.target import Coding, Target
from pgmiss.storage import Arrays

_FEWEST_LABELS, _FEWEST_TO_COMPARE = 10, 100
_MOST_CELLS, _MOST_FEATURES, _MOST_ROWS = 40_000_000, 50_000_000, 150_000
# Of a subject with one outcome, the table has the judged row and about this many others; and more
# while that keeps it to about so many rows in all.
_OTHER_ROWS, _AMPLE_ROWS = 2, 5_000
_LEAST_WEIGHT = 0.03
_LARGEST_TIE = 0.1


@dataclass(frozen=True)
class Trained:
    model: OutcomeModel
    scores: list[Score]
    verdict: Verdict | None  # None if it was not compared


@dataclass(frozen=True)
class Course:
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
) -> Course:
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
    return Course(model, table, panel)


def train(course: Course, rival: OutcomeModel | None = None) -> Trained:
    """Each candidate is fitted once for each fold of subjects, and once for the earlier times. Its
    held-out scores give the blend and the calibration. Those with a part in it are fitted on all.
    """
    model, table = course.model, course.table
    cases, classes = table.cases, len(model.coding.classes)
    candidates = predictors.members(model.name)
    names = list(dict.fromkeys([*candidates, "last"]))
    labelled = ~np.isnan(cases.labels)
    fold = outcomes.folds(cases.inputs, labelled, cases.labels, np.random.default_rng(model.seed))
    splits = [Split(labelled & (fold != k), labelled & (fold == k)) for k in range(FOLDS)]
    onward = _forward(cases, labelled)
    tests = _test(model, table, names, splits + onward)
    held = np.zeros((len(names), len(table.rows), cases.outputs))
    for split, tested in zip(splits, tests, strict=False):
        held[:, split.tested[table.rows]] = tested
    labels, fold = cases.labels[table.rows], fold[table.rows]
    progress = cases.progress[:, table.rows]
    ramps = model.stages.ramps(progress)

    def blend(members: Collection[str], rows: Mask) -> tuple[list[int], Blend]:
        picks, given = [names.index(each) for each in members], (ramps, labels, table.weights)
        return picks, Blend.fit(held[picks][:, rows], *(each[rows] for each in given), classes)

    def blended(name: str, scores: Floats, tested: Mask, learned: Mask) -> Floats:
        picks, fitted = blend(predictors.members(name), learned)
        return fitted(scores[picks], ramps[tested])

    everything, judged = np.ones(len(labels), bool), cases.is_judged[table.rows]

    def on_unseen(name: str) -> Floats:
        """A blend of several, or one whose shift differs among the judged rows, has enough freedom
        to flatter itself. So each fold gets the other folds'."""
        if name in names and not np.ptp(ramps[judged], axis=0).any():
            return blended(name, held, everything, everything)
        result = np.empty_like(held[0])
        for own in (fold == k for k in np.unique(fold)):
            result[own] = blended(name, held[:, own], own, ~own)
        return result

    unseen = {name: on_unseen(name) for name in dict.fromkeys([*names, model.name])}
    scores: list[Score] = []
    if len(np.unique(cases.inputs.subject_of_row[labelled])) >= FOLDS:
        for name, each in unseen.items():
            scores += _score(model, name, each[judged], labels[judged], "unseen subjects")
    for split, name in product(onward, unseen):
        at = split.tested[table.rows]
        later = blended(name, tests[-1], at, split.learned[table.rows])
        scores += _score(model, name, later[judged[at]], labels[at & judged], "forward in time")

    shares = blend(candidates, everything)[1].weights
    kept = [
        name
        for name, share in zip(candidates, shares, strict=True)
        if share >= _LEAST_WEIGHT * shares.sum()
    ]
    picks, final = blend(kept, everything)
    model.members = _fit(model, table, [(name, labelled) for name in kept])
    if ramps.size:
        [refitted] = side_by_side(model.members, model.raw_scores, [table])
        final = final.carried_over(held[picks], refitted, ramps, table.weights)
    model.learned |= {"weights": final.weights, "shift": final.shift}
    if classes:
        shares = chances(unseen[model.name])
        shown = np.ones(len(shares), int) if classes == 2 else shares.argmax(axis=1)
        model.learned["curve"] = calibrate(shares[np.arange(len(shares)), shown], labels == shown)
    else:
        errors = labels - unseen[model.name][:, 0]
        model.learned["interval"] = model.stages.fit_intervals(progress, errors)
    return Trained(model, scores, _compare(course, unseen[model.name], rival) if rival else None)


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
    chance, least_weight = 1.0 * ~np.isnan(cases.labels), 0.0
    if cases.target.until is not None:
        least_weight = 0.5 / max(_OTHER_ROWS, _AMPLE_ROWS / chance[cases.is_last].sum())
        chance *= np.minimum(cases.weights / least_weight, 1)
    chance *= min(min(_MOST_FEATURES / Table.width(layout), _MOST_ROWS) / chance.sum(), 1)
    return Table(cases, np.flatnonzero(random.random(len(cases)) < chance), layout, least_weight)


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
    results = spread(partial(side_by_side, kinds, test), product(names, splits))
    return [np.array(results[at :: len(splits)]) for at in range(len(splits))]


def _score(
    model: OutcomeModel, name: str, scores: Floats, labels: Floats, validation: str
) -> list[Score]:
    if model.coding.classes:
        figures = outcomes.class_metrics(chances(scores), labels)
    else:
        figures = number_metrics((scores[:, 0] - labels) * model.coding.scale)
    return [
        Score(name, model.target.name, metric, value, len(labels), validation)
        for metric, value in figures.items()
    ]


def _compare(course: Course, scores: Floats, rival: OutcomeModel) -> Verdict | None:
    """On the outcomes that came after the rival, which the new `scores` were made without.

    Those are from models that lacked a fifth of the subjects, so only a large loss counts.
    """
    table, cases, panel = course.table, course.table.cases, course.panel
    keys = row_keys(cases)[table.rows]
    fresh = ~np.isin(keys, rival.learned["trained_rows"])
    if (
        len(np.unique(keys[fresh])) < _FEWEST_TO_COMPARE
        or rival.coding.classes != cases.coding.classes
    ):
        return None
    rows, labels = cases.rows[table.rows[fresh]], cases.labels[table.rows[fresh]]
    needed = np.flatnonzero(np.isin(panel.subject_of_row, panel.subject_of_row[rows]))
    theirs = rival.predict(panel.take(needed))
    _, new, old = np.intersect1d(rows, needed[theirs.rows], return_indices=True)
    if cases.coding.classes:
        truth = labels[new, None] == np.arange(len(theirs.levels))
        errors = [
            np.square(each - truth).sum(axis=1) / 2
            for each in (chances(scores[fresh][new]), theirs.chances[old])
        ]
    else:
        guesses = (
            scores[fresh][new, 0],
            (theirs.value[old] - cases.coding.centre) / cases.coding.scale,
        )
        errors = [np.square(each - labels[new]) for each in guesses]
    excess = errors[0] - (1 + _LARGEST_TIE) * errors[1]
    worse = beyond_chance(excess, panel.subject_of_row[rows[new]])
    return Verdict(
        not worse,
        f"It is {'worse' if worse else 'no worse'} than the published predictor: squared error "
        f"{errors[0].mean():.3f} against {errors[1].mean():.3f}, "
        f"on {len(np.unique(keys[fresh][new])):,} outcomes that neither saw.",
    )
