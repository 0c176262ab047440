"""Real PostgreSQL for every test that needs one: a server a run, and a cloned database a test.

PGMISS_TEST_PROGRAMS names the bin folder of another PostgreSQL to run in place of the bundled one.
"""

import itertools
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from click.testing import CliRunner

import pgmiss
from pgmiss.cli import main
from pgmiss.db.embedded import EmbeddedServer

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
PGMISS = [sys.executable, "-m", "pgmiss"]
KEYS = {"kind": "visits", "subject": "id", "time": "day"}
_numbers = itertools.count()


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"{path} is not beside the checkout")
    return SHARED / path


def with_login(url, user=None, database=None):
    parts = urlsplit(url)
    login = f"{user}:secret@{parts.hostname}:{parts.port}" if user else parts.netloc
    return parts._replace(netloc=login, path=f"/{database}" if database else parts.path).geturl()


class Sql:
    """Runs statements in autocommit. A call gives all the rows, and `one` a single value."""

    def __init__(self, url):
        self.url, self.connection = url, psycopg.connect(url, autocommit=True)

    def __call__(self, query, *parameters):
        cursor = self.connection.execute(query, parameters or None)
        return cursor.fetchall() if cursor.description is not None else None

    def one(self, query, *parameters):
        [(value,)] = self(query, *parameters)
        return value


@pytest.fixture(autouse=True)
def _no_real_database(monkeypatch, tmp_path):
    monkeypatch.delenv("PGMISS_DATABASE_URL", raising=False)
    monkeypatch.setenv("PGMISS_HOME", str(tmp_path / "home"))
    yield
    EmbeddedServer(tmp_path / "home").stop()


@pytest.fixture(scope="session")
def admin(tmp_path_factory):
    """The superuser, who only makes roles and databases. `owner` has no special right."""
    programs = os.environ.get("PGMISS_TEST_PROGRAMS")
    server = EmbeddedServer(tmp_path_factory.mktemp("server"), programs and Path(programs))
    server.connect().close()
    try:
        sql = Sql(server.url(admin=True))
        sql("alter system set fsync = off")
        sql("select pg_reload_conf()")
        for role in ("owner", "reader", "stranger"):
            sql(f"create role {role} login password 'secret'")
        sql("create database installed owner owner")
        pgmiss.connect(with_login(sql.url, "owner", "installed")).install()
        sql.server = server
        yield sql
        sql.connection.close()
    finally:
        server.stop()


@pytest.fixture
def new_database(admin):
    made = []

    def make(template="installed", owner="owner"):
        made.append(f"test_{next(_numbers)}")
        admin(f"create database {made[-1]} template {template} owner {owner}")
        return with_login(admin.url, owner, made[-1])

    yield make
    for name in made:
        admin(f"drop database {name} with (force)")


@pytest.fixture
def url(new_database):
    return new_database()


@pytest.fixture
def db(url):
    return pgmiss.connect(url)


@pytest.fixture
def login(url):
    """Opens one more session on the test's database."""
    opened = []

    def open_session(user=None, database=url):
        opened.append(Sql(with_login(database, user)))
        return opened[-1]

    yield open_session
    for each in opened:
        each.connection.close()


@pytest.fixture
def sql(login):
    return login()


@pytest.fixture
def cli(url):
    def run(*arguments, status=0):
        arguments = ["--db", url, *map(str, arguments)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.fixture
def csv(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def visits():
    """A small made-up cohort with the keys `id` and `day`."""
    frame = pgmiss.make_cohort(60, 6).rename(columns={"patient": "id", "seen_on": "day"})
    frame["day"] = (frame["day"] - frame["day"].min()).dt.days
    return frame[["id", "day", "sex", "bmi", "systolic", "glucose", "smoking", "diabetes"]]


@pytest.fixture(params=["loaded", "attached"])
def clinic(request, db, sql, visits):
    """`visits`, trained, as each sort of source. `clinic.table` names it."""
    dataset = db.load("clinic", visits, **KEYS)
    table = "pgmiss_data.clinic"
    if request.param == "attached":
        sql("create table public.visits as table pgmiss_data.clinic")
        dataset.drop()
        table = "public.visits"
        dataset = db.attach("clinic", table, **KEYS)
    dataset.train("med_impute", alpha=0.5, half_life=700)
    dataset.table = table
    return dataset


def pytest_collection_modifyitems(items):
    for item in items:
        if "admin" in item.fixturenames:
            item.add_marker(pytest.mark.database)
