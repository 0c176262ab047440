"""Each file in released/ is a pg_dump of made-up data, by the release with that schema revision."""

import gzip

import pytest
from conftest import ROOT

import pgmiss

pytestmark = pytest.mark.parametrize(
    "dump", sorted((ROOT / "tests/released").glob("*.sql.gz")), ids=lambda path: path.name
)
SCHEMA = """
    select oid::regprocedure::text, prosrc from pg_proc
    where pronamespace::regnamespace::text like 'pgmiss%' and proname !~ '_\\d+$'
    union all
    select table_name || '.' || column_name, data_type || ordinal_position from information_schema.columns
    where table_schema in ('pgmiss', 'pgmiss_private') and table_name !~ '_\\d+$|^(loaded|attached|readings|surveys)_'
    order by 1, 2
"""


@pytest.fixture
def old(dump, new_database, login):
    url = new_database("template0")
    login(database=url)(gzip.decompress(dump.read_bytes()).decode())
    return login(database=url)


def test_every_view_shows_what_it_did(old, sql):
    views = old("""
        select attrelid::regclass::text, string_agg(quote_ident(attname), ', ' order by attnum)
        from pg_attribute join pg_class c on c.oid = attrelid
        where relkind = 'v' and relnamespace::regnamespace::text in ('pgmiss', 'public') and attnum > 0 group by 1""")

    def contents():
        return [
            old(f"select row({columns})::text from {view} order by 1") for view, columns in views
        ]

    old("select pgmiss.grant_read('loaded', 'reader')")
    before = contents()
    pgmiss.connect(old.url).install()
    assert contents() == before
    assert old(SCHEMA) == sql(SCHEMA)
    assert old.one("select has_table_privilege('reader', 'pgmiss.loaded_by_question', 'select')")


def test_stored_models_fill_as_they_did_and_training_goes_on(old):
    db = pgmiss.connect(old.url)
    db.install()
    for name in db.status()["name"]:
        dataset = db.dataset(name)
        before = dataset.cells()["value"].tolist()
        dataset.rollback(dataset.status()["model_id"])
        assert dataset.cells()["value"].tolist() == pytest.approx(before, rel=1e-3, nan_ok=True)
        assert dataset.train().trained_model_id


def test_every_stored_model_can_be_published_again(old):
    """From schema 0006 on, the dump's `released_fills` has what each model filled in its release."""
    db = pgmiss.connect(old.url)
    db.install()
    recorded = old.one("select to_regclass('released_fills') is not null")
    cells = "select patient, seen_on::date, variable, value_text, coalesce(value, 0) from {} where model_id = %s order by 1, 2, 3"
    for name, model in old("select dataset, model_id from pgmiss.models order by model_id"):
        outcome = db.dataset(name).rollback(model)
        assert model in (outcome.model_id, outcome.predictor_id)
        if recorded and name == "loaded":
            now, then = (
                old(cells.format(v), model) for v in ("pgmiss.loaded_cells", "released_fills")
            )
            assert [row[:4] for row in now] == [row[:4] for row in then]
            assert [row[4] for row in now] == pytest.approx([row[4] for row in then], rel=1e-3)
