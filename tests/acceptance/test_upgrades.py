"""Each file in released/ is a pg_dump of made-up data, by the release with that schema revision."""

import gzip
from collections import defaultdict
from functools import cache

import pytest

import pgmiss
from tests.support.environment import ROOT

DUMPS = sorted(path.name for path in (ROOT / "tests/released").glob("*.sql.gz"))
every_release = pytest.mark.parametrize("dump", DUMPS)
release_0_3 = pytest.mark.parametrize("dump", ["0006.sql.gz"])
# The imputer of `loaded_past` in that dump, which read each subject's outcome.
LEAKING = 28
SCHEMA = """
    select oid::regprocedure::text, prosrc from pg_proc
    where pronamespace::regnamespace::text like 'pgmiss%' and proname !~ '_\\d+$'
    union all
    select table_name || '.' || column_name, data_type || ordinal_position from information_schema.columns
    where table_schema in ('pgmiss', 'pgmiss_private') and table_name !~ '_\\d+$|^(loaded|attached|readings|surveys)_'
    order by 1, 2
"""


@pytest.fixture(scope="module")
def templates(template):
    """Gives the name of a database that holds a dump, as it was or upgraded."""

    @cache
    def restored(dump, upgraded):
        if upgraded:
            return template(lambda db, sql: db.install(), restored(dump, False))
        script = gzip.decompress((ROOT / "tests/released" / dump).read_bytes()).decode()
        return template(lambda db, sql: sql(script), "template0")

    return restored


@pytest.fixture
def old(dump, templates, new_database, login):
    return login(database=new_database(templates(dump, False)))


@pytest.fixture
def upgraded(dump, templates, new_database, login):
    return login(database=new_database(templates(dump, True)))


def upgrade(old):
    """Gives each view's columns whose contents changed, by the view's name or, in the catalog, by
    the view and dataset. A view with no entry shows the very rows that it did."""
    views = old("""
        select attrelid::regclass::text, string_agg(quote_ident(attname), ', ' order by attnum)
        from pg_attribute join pg_class c on c.oid = attrelid
        where relkind = 'v' and relnamespace::regnamespace::text in ('pgmiss', 'public') and attnum > 0 group by 1""")

    def contents():
        found = defaultdict(list)
        for view, columns in views:
            for (row,) in old(f"select to_json(r) from (select {columns} from {view}) r"):
                dataset = row.get("name" if view == "pgmiss.datasets" else "dataset")
                found[" of ".join(filter(None, [view.removeprefix("pgmiss."), dataset]))].append(
                    row
                )
        return found

    def differ(column):
        one, other = (sorted(repr(row[column] if column else row) for row in rows) for rows in pair)
        return one != other

    before = contents()
    pgmiss.connect(old.url).install()
    after, changed = contents(), {}
    for name in before.keys() | after.keys():
        pair = before[name], after[name]
        if len(before[name]) != len(after[name]):
            changed[name] = f"{len(after[name])} rows"
        elif differ(None):
            changed[name] = " ".join(filter(differ, before[name][0]))
    return changed


# What release 0.3.0 had wrong. The tests below say what it has become.
MENDED = {
    "loaded_ends_predicted": "probability",
    "loaded_ends_forecast": "probability",
    "loaded_ends_issued": "probability",
    "models of loaded_ends": "summary",
    "loaded_past_imputed": "bmi bmi_imputed glucose glucose_imputed",
    "loaded_past_cells": "value status method model_id lower upper",
    "loaded_past_predicted": "prediction probability trained_on model_id status",
    "loaded_past_forecast": "0 rows",
    "datasets of loaded_past": "model_id method trained_at refreshed_at state stale changed_subjects",
    "models of loaded_past": "published",
    "scores of loaded_past": "published",
    "variables of loaded_past": "constant missing_share",
    "problems of loaded_past": "1 rows",
}


@every_release
def test_every_view_shows_what_it_did_unless_that_was_wrong(old, sql, dump):
    old("select pgmiss.grant_read('loaded', 'reader')")
    assert upgrade(old) == (MENDED if dump == "0006.sql.gz" else {})
    assert old(SCHEMA) == sql(SCHEMA)
    assert old.one("select has_table_privilege('reader', 'pgmiss.loaded_by_question', 'select')")


@every_release
def test_stored_models_fill_as_they_did_and_training_goes_on(upgraded):
    db = pgmiss.connect(upgraded.url)
    for name in db.status().query("name != 'loaded_past'")["name"]:
        dataset = db.dataset(name)
        before = dataset.cells()["value"].tolist()
        dataset.rollback(dataset.status()["model_id"])
        assert dataset.cells()["value"].tolist() == pytest.approx(before, rel=1e-3, nan_ok=True)
        assert dataset.train().trained_model_id


@every_release
def test_every_stored_model_that_was_right_can_be_published_again(upgraded):
    """From schema 0006 on, the dump's `released_fills` has what each model filled in its release."""
    db = pgmiss.connect(upgraded.url)
    recorded = upgraded.one("select to_regclass('released_fills') is not null")
    cells = "select patient, seen_on::date, variable, value_text, coalesce(value, 0) from {} where model_id = %s order by 1, 2, 3"
    models = "select dataset, model_id from pgmiss.models where dataset <> 'loaded_past' order by 2"
    for name, model in upgraded(models):
        outcome = db.dataset(name).rollback(model)
        assert model in (outcome.model_id, outcome.predictor_id)
        if recorded and name == "loaded":
            now, then = (
                upgraded(cells.format(v), model) for v in ("pgmiss.loaded_cells", "released_fills")
            )
            assert [row[:4] for row in now] == [row[:4] for row in then]
            assert [row[4] for row in now] == pytest.approx([row[4] for row in then], rel=1e-3)


@release_0_3
def test_stored_probabilities_become_those_of_the_level_yes(upgraded):
    for view in ("predicted", "forecast", "issued"):
        right = (
            f"select probability = (probabilities ->> 'Yes')::real from pgmiss.loaded_ends_{view}"
        )
        assert set(upgraded(f"{right} where model_id is not null")) == {(True,)}
    shown = upgraded("table pgmiss.loaded_ends_predicted order by 1, 2")
    pgmiss.connect(upgraded.url).dataset("loaded_ends").rollback(27)
    assert upgraded("table pgmiss.loaded_ends_predicted order by 1, 2") == shown


@release_0_3
def test_fills_that_read_the_outcome_are_withdrawn_and_their_model_is_kept(old):
    cells = "select patient, seen_on, variable, value from pgmiss.loaded_past_cells where {} order by 1, 2, 3"
    observed, filled = (
        old(cells.format(each)) for each in ("method is null", "method is not null")
    )
    upgrade(old)
    assert old(cells.format("value is not null")) == observed
    dataset = pgmiss.connect(old.url).dataset("loaded_past")
    assert dataset.status()["state"] == "needs training"
    with pytest.raises(pgmiss.DatabaseError, match="train again"):
        dataset.rollback(LEAKING)
    trained = dataset.train()
    assert (dataset.status()["state"], dataset.status()["method"]) == ("fresh", "regression")
    assert dataset.rollback(29).predictor_id == 29 != trained.predictor_id
    # As a column like any other, it may be read again.
    dataset.set(outcome=None)
    dataset.rollback(LEAKING)
    again = old(cells.format("method is not null"))
    assert [row[3] for row in again] == pytest.approx([row[3] for row in filled], rel=1e-3)


@release_0_3
@pytest.mark.parametrize(
    ("change", "why"),
    [
        (
            """update pgmiss_data._outcomes_loaded_ends o set died = case when 3 < (
                select count(*) from pgmiss.loaded_ends_predicted p where p.patient = o.patient::int) then 'No' else 'Yes' end""",
            "a record's length goes with its outcome",
        ),
        (
            "update pgmiss_data._outcomes_loaded_ends set patient = ' 1' where patient = '1'",
            "misspelled",
        ),
    ],
    ids=["records end at death", "an id is misspelled"],
)
def test_a_predictor_trained_on_faulty_outcomes_is_withdrawn_and_all_else_is_kept(old, change, why):
    old(change)
    changed = {name: what for name, what in upgrade(old).items() if "loaded_ends" in name}
    assert changed == {
        "loaded_ends_predicted": "prediction probability trained_on model_id status probabilities",
        "loaded_ends_forecast": "0 rows",
        "loaded_ends_issued": "probability",
        "datasets of loaded_ends": "state stale predictor_id predictor",
        "models of loaded_ends": "published settings summary",
        "scores of loaded_ends": "published",
        "problems of loaded_ends": "1 rows",
    }
    assert why in old.one("select settings ->> 'withdrawn' from pgmiss.models where model_id = 27")
    dataset = pgmiss.connect(old.url).dataset("loaded_ends")
    with pytest.raises(pgmiss.DatabaseError, match="train again"):
        dataset.rollback(27)
    old("update pgmiss_data._outcomes_loaded_ends set patient = trim(patient)")
    dataset.train()
    assert (dataset.status()["state"], dataset.status()["predictor"]) == ("fresh", "logistic")


@release_0_3
def test_a_released_datasets_saved_settings_change_nothing_and_its_max_gap_follows_the_step(
    old, tmp_path
):
    db = pgmiss.connect(old.url)
    db.install()
    before = db.status()
    for name in before["name"]:
        (saved := tmp_path / "saved.toml").write_text(db.dataset(name).settings())
        db.dataset(name).apply_settings(saved)
    assert db.status().equals(before)
    stepped = db.dataset(before.query("step == '1 day' and max_gap == 14")["name"].iloc[0])
    stepped.set(step="2 days")
    assert stepped.status()["max_gap"] == 28
