"""Of an outcome's two levels, `probability` is that of a stated one."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.data import KEYS

QUICK = {"method": "last", "predictor": "logistic"}
PAIRS = """
    Yes/No Y/N TRUE/FALSE ja/nein oui/non Dead/Alive Died/Survived Deceased/Living Expired/Home
    Positive/Negative +/- Case/Control Abnormal/Normal High/Low Non-survivor/Survivor Stroke/None
    Admitted/Not_admitted Cancer/Cancer-free 1:DECEASED/2:LIVING 10/9 1/-1 1/0 b/A >=30/<30
"""


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    risk = np.repeat(random.normal(size=80), 2)
    frame = pd.DataFrame({"id": np.arange(160) // 2, "day": np.arange(160) % 2})
    return frame.assign(x=risk + random.normal(0, 1, 160), y=risk > 0.5)


def test_the_level_is_the_one_that_users_expect(sql):
    for pair in PAIRS.split():
        levels = pair.replace("_", " ").split("/")
        for order in (levels, levels[::-1]):
            found = sql.one("select pgmiss_private.stated_level(0, '', %s)", json.dumps(order))
            assert found == levels[0]


def shown(dataset):
    """Each view's probabilities, beside the chances that they should be one of."""
    views = pd.concat(dataset.view(each) for each in ("predicted", "forecast", "issued"))
    return views["probability"], pd.DataFrame(map(json.loads, views["probabilities"]))


@pytest.mark.parametrize(
    ("event", "other", "facts"),
    [
        ("Yes", "No", {}),
        ("Died", "Survived", {}),
        ("grave", "slight", {"levels": ["slight", "grave"]}),
        (2, 1, {"type": "categorical"}),
        (1, 2, {"type": "categorical", "value_labels": {"1": "Yes", "2": "No"}}),
    ],
)
def test_the_level_is_stated_and_shown(db, sql, rows, event, other, facts):
    rows["y"] = np.where(rows["y"], event, other)
    dataset = db.load("d", rows, **KEYS, outcome="y", until=1, variables={"y": facts})
    assert f'the chance of "{event}"' in dataset.train(**QUICK).message
    probability, chances = shown(dataset)
    assert_allclose(probability, chances[str(event)], 1e-6)
    assert probability.mean() == pytest.approx((rows["y"] == event).mean(), abs=0.05)
    summary = sql.one("select summary from pgmiss.models where is_predictor")
    assert summary["probability_of"] == str(event)
    assert np.mean(summary["calibration"][1]) == pytest.approx(probability.mean(), abs=0.05)
    comments = """select col_description(attrelid, attnum) from pg_attribute
        where attname = 'probability' and attrelid::regclass::text ~ 'd_(predicted|forecast|issued)'"""
    assert [f'that y is "{event}"' in said for (said,) in sql(comments)] == [True] * 3


def test_an_upgrade_corrects_probabilities_that_were_of_the_likelier_level(db, sql, rows):
    rows["y"] = np.where(rows["y"], "Died", "Survived")
    dataset = db.load("d", rows, **KEYS, outcome="y", until=1)
    dataset.train(**QUICK)
    for table in ("predictions_1", "issued_1"):
        sql(f"update pgmiss_private.{table} set probability = (probabilities ->> value_text)::real")
    sql("update pgmiss_private.model set summary = summary - 'probability_of'")
    sql("update pgmiss_private.installation set sql_digest = ''")
    assert db.install()
    probability, chances = shown(dataset)
    assert_allclose(probability, chances["Died"], 1e-6)
    dataset.rollback(dataset.status()["predictor_id"])
    assert shown(dataset)[0].tolist() == probability.tolist()
