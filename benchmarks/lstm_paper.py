"""Tables 3, 4 and 6 of the LSTM's paper: missingness, scaling and padding. Needs no database."""

import os
from functools import cache

import numpy as np

from benchmarks import diaries
from benchmarks.common import present, table
from benchmarks.lstm_speed import PADDINGS
from pgmiss.networks.training import on_threads
from pgmiss.prediction.features import FeatureTable
from pgmiss.prediction.predictors.lstm import Lstm
from pgmiss.prediction.splits import early_stopping
from pgmiss.prediction.target import Target
from pgmiss.prediction.training_set import prepare


def experiment(frame, target, folds):
    """A function from the LSTM's options to a row: cross-validation on 90%, a test on the rest."""
    whole = prepare(diaries.as_panel(frame), target, "lstm", {}).table
    entries, random = whole.entries, np.random.default_rng(0)
    labelled, data = entries.labelled, FeatureTable(entries, np.arange(len(entries)), whole.layout)
    rank = random.permutation(len(entries.inputs.subjects))[entries.inputs.subject_of_row]
    test, fold = rank % 10 == 0, (rank - rank // 10) % 10

    @cache
    def row(cross_validate=True, **options):
        def run(tested):
            rows = labelled & ~test & ~tested
            split = early_stopping(entries, rows, True, np.random.default_rng(1))
            (model := Lstm(0, **options)).fit(data, *split)
            expected = entries.family.expected(model.predict(data, tested & labelled))
            observed = entries.family.observed(entries.labels[tested & labelled])
            return entries.family.metrics(expected, observed)

        parts = [(fold == k) & ~test for k in range(folds * cross_validate)]
        *crossed, tested = on_threads(run, [*parts, test])
        result = {}
        for title, metric in (("F1", "macro_f1"), ("AUROC", "auroc")):
            if values := [each[metric] for each in crossed]:
                result[f"{title}, CV"] = f"{np.mean(values):.3f} ± {np.std(values):.3f}"
            result[f"{title}, test"] = tested[metric]
        return result

    return row


def tables(title, frame, target, epochs, folds=10):
    print(f"\n### {title}", flush=True)
    row = experiment(frame, target, folds)
    choices = [
        {"missingness": way, "lagged": lagged, "scaling": "zscore"}
        for way in ("fcs", "indicators", "count")
        for lagged in (False, True)
    ]
    choices += [choices[-1] | {"scaling": each} for each in ("none", "minmax")]
    table(each | row(**each) for each in choices)
    table(
        {"padding": padding}
        | {
            f"{n} epochs: F1, AUROC": "{:.3f}, {:.3f}".format(
                *row(False, padding=padding, epochs=n).values()
            )
            for n in epochs
        }
        for padding in PADDINGS
    )


def main():
    if present(diaries.SOCCER):
        tables("SoccerMon", diaries.soccer(), Target("readiness", "7", dated=True), (20, 40, 60))
    if present(diaries.COVID):
        tables("COVID diary", diaries.covid(), Target("Q3", "2", dated=True), (20, 40, 60))
    # The cohort is large, so by default only some of its ten folds are run.
    folds = int(os.environ.get("PGMISS_BENCH_FOLDS", 3))
    cohort = diaries.paper_cohort()
    tables("Made-up cohort", cohort, Target("condition", "6", dated=True), (1, 2, 3), folds)
