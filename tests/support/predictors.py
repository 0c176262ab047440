"""Synthetic surveys, and predictors trained on them with no database."""

import pgmiss
from pgmiss.ingest.frame import Roles
from pgmiss.prediction.target import Target
from pgmiss.prediction.training import train
from pgmiss.prediction.training_set import prepare

GOOD = Target("condition", "6", dated=True)


def as_panel(frame):
    return Roles("athlete", "date").settle(frame).read(frame)[0]


def surveys(subjects=60, **options):
    return as_panel(pgmiss.make_surveys(subjects, 5, **{"entries": 20} | options))


def fitted(panel, name, target=GOOD, **options):
    return train(prepare(panel, target, name, options))


def area(trained, method, validation="unseen subjects"):
    [value] = [
        s.value
        for s in trained.scores
        if (s.method, s.metric, s.validation) == (method, "auroc", validation)
    ]
    return value
