"""`evaluate` scores methods, and tests whether missingness predicts the outcome."""

import re

import numpy as np
import pytest

import pgmiss
from tests.support.data import KEYS

SURVEYS = {"kind": "surveys", "subject": "athlete", "time": "date", "outcome": "condition"}


def test_evaluate_gives_trains_scores_and_writes_nothing(db, cli, visits):
    dataset = db.load("d", visits, **KEYS)
    scores = dataset.evaluate(["fcs", "linear"]).scores
    assert dataset.models().empty
    assert db.jobs().empty
    dataset.train("fcs", force=True)
    both = scores.merge(dataset.scores(), on=["method", "variable", "metric"])
    assert both["value_x"].tolist() == both["value_y"].tolist()
    assert len(both) == len(scores)
    said = cli("evaluate", "d", "--methods", "last,mean", "--by-variable")
    assert re.search(r"(?s)last .*mean .*smoking +error_rate.*There is no outcome", said)
    assert "There is no method 'best'" in cli("evaluate", "d", "--method", "best", status=1)


@pytest.mark.parametrize("threshold", [6, None])
@pytest.mark.parametrize("informative", [True, False])
def test_evaluate_says_whether_missingness_predicts_the_outcome(db, threshold, informative):
    rows = pgmiss.make_surveys(100, 6, missing=0.3 if informative else 0)
    if not informative:
        rows.iloc[:, 3:] = rows.iloc[:, 3:].mask(
            np.random.default_rng(0).random((len(rows), 6)) < 0.3
        )
    evaluation = db.load("d", rows, **SURVEYS, threshold=threshold).evaluate("mean")
    assert evaluation.signal.predicts == informative
    assert evaluation.message.startswith("Missingness alone predicts" if informative else "No sign")
