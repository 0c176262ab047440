"""A predictor that loses to a baseline is published only by force."""

import numpy as np
import pandas as pd
import pytest

from tests.support.data import KEYS


@pytest.fixture
def rising():
    """The last answer is hard to beat."""
    random, day = np.random.default_rng(0), np.tile(np.arange(20), 30)
    level = day + random.normal(0, 0.1, (30, 20)).cumsum(axis=1).ravel()
    rows = {"id": np.repeat(np.arange(30), 20), "day": day, "x": random.normal(size=600)}
    return pd.DataFrame(rows | {"y": level})


def test_a_predictor_that_loses_to_the_last_answer_is_published_only_by_force(db, rising):
    dataset = db.load("d", rising, **KEYS, outcome="y", horizon="next")
    barely_trained = {"predictor": "lstm", "predictor_options": {"epochs": 1}}
    result = dataset.train("last", **barely_trained)
    assert "was not published. It is worse than the predictor last" in result.message
    assert dataset.status()["state"] == "needs training"
    assert dataset.predicted()["prediction"].isna().all()
    kept = dataset.train(predictor="last").predictor_id
    assert dataset.train(**barely_trained).predictor_id == kept
    forced = dataset.train(**barely_trained, force=True)
    assert set(dataset.predicted()["model_id"]) == {forced.trained_predictor_id}
