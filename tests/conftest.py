"""Real PostgreSQL for every test that needs one: one server a process, one new database a test."""

import gc
import itertools
import os
import signal
import subprocess
from contextlib import closing, suppress
from functools import partial

import pytest
from click.testing import CliRunner

import pgmiss
from pgmiss.cli import main
from pgmiss.db.embedded import EmbeddedServer
from pgmiss.db.server import Server
from tests.support import datasets
from tests.support.data import make_visits
from tests.support.database import Sql, pgbouncer, with_login
from tests.support.environment import PGMISS, PROGRAMS
from tests.support.processes import InProcessChild, until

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
        for durability in ("fsync", "full_page_writes", "synchronous_commit"):
            sql(f"alter system set {durability} = off")
        sql("select pg_reload_conf()")
        if sql.connection.info.server_version >= 160_000:
            sql("set scram_iterations = 1")  # The default costs 3 ms at each login.
        for role in ("owner", "reader", "stranger"):
            sql(f"create role {role} login password 'secret'")
        sql("create database installed owner owner")
        pgmiss.connect(with_login(sql.url, "owner", "installed")).install()
        sql.server = server
        yield sql
        sql.connection.close()
    finally:
        server.stop()


@pytest.fixture(scope="session")
def template(admin):
    """Runs `build(db, sql)` in a new database, and gives that database's name.

    A test that uses a fixture named `*_template` starts from a copy of the database that it names.
    So data that many tests need is loaded and trained once.
    """

    def make(build, base="installed"):
        name = f"template_{next(_numbers)}"
        admin(f"create database {name} template {base} owner owner")
        sql = Sql(with_login(admin.url, "owner", name))
        with closing(sql.connection), Server(sql.url).session() as server:
            build(pgmiss.Database(server), sql)
        return name

    return make


@pytest.fixture
def new_database(admin):
    made = []

    def make(template="installed", owner="owner"):
        made.append(f"test_{next(_numbers)}")
        admin(f"create database {made[-1]} template {template} owner {owner} strategy file_copy")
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
def direct_url(new_database, request):
    templates = [name for name in request.fixturenames if name.endswith("_template")]
    assert len(templates) < 2
    return new_database(*map(request.getfixturevalue, templates))


@pytest.fixture
def url(direct_url, pooled):
    return pooled(direct_url)


@pytest.fixture
def db(url):
    """It keeps its connections, for speed. `cli` makes new ones, as a user's calls do."""
    with Server(url).session() as server:
        yield pgmiss.Database(server)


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
    return make_visits()


@pytest.fixture(scope="session")
def _clinics(template):
    return {
        source: template(partial(datasets.build_clinic, source=source))
        for source in datasets.CLINIC_TABLES
    }


@pytest.fixture(params=datasets.CLINIC_TABLES)
def clinic_source(request):
    return request.param


@pytest.fixture
def clinic_template(_clinics, clinic_source):
    return _clinics[clinic_source]


@pytest.fixture
def clinic(clinic_template, clinic_source, db):
    """`visits`, trained, once loaded and once attached. `clinic.table` names its table."""
    return datasets.with_table(db, "clinic", datasets.CLINIC_TABLES[clinic_source])


@pytest.fixture(scope="session")
def everything_template(template):
    return template(datasets.build_everything)


@pytest.fixture
def everything(everything_template, db):
    """A small trained dataset of each sort, by name. Their subjects are the numbers in `id`."""
    return {
        name: datasets.with_table(db, name, table) for name, table in datasets.EVERY_TABLE.items()
    }


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("pgmiss.jobs.filling._MOST_CELLS", 100)


@pytest.fixture
def drain(cli, monkeypatch):
    """Runs the queued jobs with a worker inside this process. Nothing renews its long lease."""
    monkeypatch.setattr("pgmiss.worker.loop.Child", InProcessChild)
    return partial(cli, "worker", "--drain", "--lease", 600)


@pytest.fixture
def start(url, tmp_path):
    """Starts a real worker process."""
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


# `make test` hands out whole files in order. The first compiles most of the kernels, while the other
# process runs those that need none, so that few kernels are compiled twice.
_FIRST = (
    "unit/test_contract.py",
    "acceptance/test_real_files.py",
    "acceptance/test_fuzz.py",
    "integration/test_files.py",
    "integration/test_dedup.py",
    "unit/test_predictors.py",
    "unit/test_gru.py",
)
# Then the longest come first, so that the processes finish together.
_ORDER = (*_FIRST, "acceptance/", "unit/", "")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next(at for at, part in enumerate(_ORDER) if part in item.nodeid))
    for item in items:
        if "admin" in item.fixturenames:
            item.add_marker(pytest.mark.database)


def pytest_collection_finish():
    # The imports have made a million objects, which each full collection would search again.
    gc.freeze()
    gc.set_threshold(20_000)
