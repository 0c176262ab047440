"""After random writes and refreshes, the views equal a rebuild with the same models."""

import random

import pytest
from pandas.testing import assert_frame_equal

from tests.support.database import views_of
from tests.support.environment import LONG

VALUES = {
    "visits": "bmi",
    "own_visits": "glucose",
    "diary": "condition",
    "feed": "value",
    "own_feed": "value",
}


def write(sql, rng, table, column):
    def pick():
        return f"(select ctid from {table} order by md5(ctid::text || '{rng.random()}') limit {rng.randint(1, 4)})"

    value, subject = rng.choice(["null", *range(1, 10)]), rng.randint(1, 40)
    keys = "id, day" + ", variable, device, entry" * (column == "value")
    later = f"day + interval '{rng.randint(400, 4000) if 'visits' in table else rng.randint(1, 40)} days'"
    fresh = f", variable, device, entry + {rng.randint(10**4, 10**9)}" * (column == "value")
    unused = f"not exists (select from {table} other where other.id = {subject})"
    sql(
        rng.choice(
            [
                f"update {table} set {column} = {value} where ctid in {pick()}",
                f"delete from {table} where ctid in {pick()}",
                f"delete from {table} where id = {subject}",
                f"insert into {table} ({keys}, {column}) select id, {later}{fresh}, {value} from {table} "
                f"where id = {subject % 5 + 1} order by day desc limit 1",
                f"update {table} set id = {subject} where id = {rng.randint(1, 12)} and {unused}",
                f"begin; delete from {table}; rollback",
            ]
        )
    )


@pytest.mark.parametrize("seed", range(20 if LONG else 1))
def test_incremental_views_equal_a_rebuild(everything, sql, seed):
    rng = random.Random(seed)
    for name, dataset in everything.items():
        for _ in range(25):
            write(sql, rng, dataset.table, VALUES[name])
            if rng.random() < 0.25:
                dataset.refresh()
        dataset.refresh()
        unfit = ("issued", "draws")[: 1 if name == "visits" else 2]
        views = [
            view.removeprefix(f"{name}_")
            for view in views_of(sql, name)
            if not view.endswith(unfit)
        ]
        incremental, model = [dataset.view(view) for view in views], dataset.status()["model_id"]
        sql(
            f"select pgmiss_private.clear_fills(id), pgmiss_private.build(id) from pgmiss_private.dataset where name = '{name}'"
        )
        assert not dataset.imputed().filter(like="_imputed").any(axis=None)
        dataset.rollback(model)
        for view, rows in zip(views, incremental, strict=True):
            assert_frame_equal(dataset.view(view), rows, obj=f"{name}_{view}", rtol=1e-6)
