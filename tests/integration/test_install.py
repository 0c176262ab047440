"""An upgrade replaces the functions with no migration, and keeps who may run them."""

import pytest

import pgmiss
from pgmiss.db.install import script
from tests.support.data import KEYS
from tests.support.database import with_login

ROUTINES = """
    select oid::regprocedure::text, proowner, array(select unnest(proacl)::text order by 1) from pg_proc
    where pronamespace::regnamespace::text like 'pgmiss%' order by 1
"""


@pytest.fixture(params=["install", "script", "superuser"])
def upgrade(request, db, sql, admin):
    def run():
        sql("update pgmiss_private.installation set sql_digest = 'of another release'")
        if request.param == "install":
            assert db.install()
        elif request.param == "superuser":
            url = with_login(admin.url, database=sql.one("select current_database()"))
            assert pgmiss.connect(url).install()
        else:
            sql(script(sql.one("select version_num from pgmiss.alembic_version")))

    return run


def test_functions_follow_the_source_and_keep_their_grants(db, sql, visits, login, upgrade):
    db.load("d", visits, **KEYS).grant_read("reader")
    sql("""
        create function pgmiss.my_own() returns int return 1;
        create view my_view as select pgmiss.representative('{1,2}');
        revoke all on function pgmiss.my_own from public;
        grant execute on function pgmiss.forget(text, uuid) to stranger;
        grant execute on function pgmiss.refresh to stranger with grant option""")
    wanted = sql(ROUTINES)
    # What an earlier release might have had: other arguments, another result, and other functions,
    # which a view and a policy call.
    sql("""
        drop function pgmiss.refresh, pgmiss.cancel;
        create function pgmiss.refresh(name text, old int default 0) returns int return 1;
        grant execute on function pgmiss.refresh to stranger with grant option;
        create function pgmiss.cancel(job bigint) returns text return '';
        alter function pgmiss_private.dataset_status rename to old_name;
        create function pgmiss._gone() returns int return 1;
        create function pgmiss_private.gone() returns boolean return true;
        alter policy visible_in_source on pgmiss_private.fills_1 using (pgmiss_private.gone());
        alter default privileges grant execute on functions to stranger""")
    upgrade()
    # Default privileges apply to the one function that is new, and to no other.
    sql("revoke all on function pgmiss_private.dataset_status from stranger")
    assert sql(ROUTINES) == wanted
    assert login("reader").one("select pgmiss.missing_count('d')") > 0
    assert sql.one("table my_view") == 1.5
