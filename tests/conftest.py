"""Real PostgreSQL for every test that needs one: one server a process, one new database a test."""

import itertools
import os
import signal
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner

import pgmiss
from pgmiss.cli import main
from pgmiss.db.embedded import EmbeddedServer
from tests.support.data import KEYS
from tests.support.database import Sql, pgbouncer, with_login
from tests.support.environment import PGMISS, PROGRAMS
from tests.support.processes import until

_numbers = itertools.count()


@pytest.fixture(autouse=True)
def _no_real_database(monkeypatch, tmp_path):
    monkeypatch.delenv("PGMISS_DATABASE_URL", raising=False)
    monkeypatch.setenv("PGMISS_HOME", str(tmp_path / "home"))
    yield
    EmbeddedServer(tmp_path / "home").stop()


@pytest.fixture(scope="session")
def admin(tmp_path_factory):
    """The superuser, who only makes roles and databases. `owner` has no special right."""
    server = EmbeddedServer(tmp_path_factory.mktemp("server"), PROGRAMS)
    server.connect().close()
    try:
        sql = Sql(server.url(admin=True))
        for durability in ("fsync", "full_page_writes"):
            sql(f"alter system set {durability} = off")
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


@pytest.fixture(scope="session")
def pooled(admin):
    if not os.environ.get("PGMISS_TEST_POOLER"):
        yield lambda url: url
        return
    with pgbouncer(admin.url) as through:
        yield through


@pytest.fixture
def direct_url(new_database):
    return new_database()


@pytest.fixture
def url(direct_url, pooled):
    return pooled(direct_url)


@pytest.fixture
def db(url):
    return pgmiss.connect(url)


@pytest.fixture
def login(direct_url):
    """Opens one more session on the test's database."""
    opened = []

    def open_session(user=None, database=direct_url):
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


@pytest.fixture
def start(url, tmp_path):
    started = []

    def start_worker(*options, database=url):
        log = tmp_path / f"worker{len(started)}.log"
        with log.open("w") as output:
            command = [*PGMISS, "worker", "--check-every=0.2", *map(str, options)]
            environment = {**os.environ, "PGMISS_DATABASE_URL": database}
            started.append(
                subprocess.Popen(command, stderr=output, env=environment, start_new_session=True)
            )
        started[-1].log = log.read_text
        until(lambda: "started" in log.read_text())
        return started[-1]

    yield start_worker
    for worker in started:
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


@pytest.fixture
def everything(db, sql):
    """A small trained dataset of each sort, by name, with the table that holds its rows in `.table`.
    Their subjects are the numbers in `id`."""
    visits = pgmiss.make_cohort(30, 5).rename(columns={"patient": "id", "seen_on": "day"})
    visits = visits[["id", "day", "sex", "bmi", "glucose", "smoking"]]
    diary = pgmiss.make_surveys(10, 25).rename(columns={"athlete": "id", "date": "day"})
    diary = diary[["id", "day", "condition", "fatigue", "mood"]].assign(
        id=lambda rows: rows["id"].factorize()[0] + 1
    )
    feed = pgmiss.make_readings(5, 20).rename(columns={"person": "id", "at": "day"})
    feed = feed[feed["variable"].isin(["weight", "sleep_minutes"])]
    deaths = visits[["id"]].drop_duplicates().assign(died=lambda rows: rows["id"] % 3 == 0)
    readings = KEYS | {"kind": "readings", "timezone": "UTC", "level": ["*"]}
    made = {
        "visits": db.load(
            "visits", visits, **KEYS, outcome="died", outcome_file=deaths, until="3000 days"
        ),
        "diary": db.load(
            "diary",
            diary,
            **KEYS | {"kind": "surveys"},
            step="1 day",
            outcome="condition",
            horizon="1 day",
        ),
        "feed": db.load("feed", feed, **readings),
    }
    for name, dataset in made.items():
        dataset.table = f"pgmiss_data.{name}"
    sql(
        "create table own_visits as table pgmiss_data.visits; create table own_feed as table pgmiss_data.feed"
    )
    for name, options in (
        ("own_visits", KEYS),
        ("own_feed", readings | {"version_column": "entry"}),
    ):
        made[name] = db.attach(name, name, **options)
        made[name].table = f"public.{name}"
    made["visits"].train("med_impute", alpha=0.5, half_life=700, predictor="last", draws=2)
    made["diary"].train("linear", predictor="logistic")
    made["feed"].train("knn")
    made["own_visits"].train("auto")
    made["own_feed"].train("last")
    return made


def pytest_collection_modifyitems(items):
    for item in items:
        if "admin" in item.fixturenames:
            item.add_marker(pytest.mark.database)
