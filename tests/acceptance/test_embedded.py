"""The embedded PostgreSQL server."""

import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

import pgmiss
from tests.support.data import KEYS
from tests.support.database import with_login
from tests.support.environment import PGMISS


def test_the_server_is_private_and_changes_nothing_outside_its_folder(tmp_path):
    accounts, modes = Path("/etc/passwd").read_text(), [p.stat().st_mode for p in tmp_path.parents]
    db = pgmiss.connect()
    assert db.query("select current_setting('listen_addresses') as at")["at"][0] == "127.0.0.1"
    assert not db.query("select rolsuper from pg_roles where rolname = user")["rolsuper"][0]
    assert db.query("select current_schema")["current_schema"][0] == "public"
    assert len(urlsplit(db.url).password) >= 32
    for user in ("pgmiss", "postgres"):
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(with_login(db.url, user))
    assert (tmp_path / "home/server").stat().st_mode & 0o077 == 0
    assert Path("/etc/passwd").read_text() == accounts
    assert [p.stat().st_mode for p in tmp_path.parents] == modes


def test_data_and_port_outlast_a_stop_and_a_taken_port_is_named(visits):
    db = pgmiss.connect()
    db.load("d", visits, **KEYS)
    url = db.url
    assert [db.stop(), db.stop()] == [True, False]
    with (
        socket.create_server(("127.0.0.1", urlsplit(url).port)),
        pytest.raises(pgmiss.DatabaseError, match="another program has port"),
    ):
        db.status()
    assert len(db.dataset("d").imputed()) == len(visits)
    assert db.url == url


def test_first_commands_at_once_share_one_server(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        urls = set(pool.map(lambda _: subprocess.check_output([*PGMISS, "url"]), range(3)))
    assert urls == {f"{pgmiss.connect().url}{os.linesep}".encode()}


def test_the_log_holds_no_password_or_patient_value(tmp_path):
    db = pgmiss.connect()
    with psycopg.connect(db.url) as connection:
        connection.execute("create table t (id, day, x) as values (4242, 0, 1), (4242, 0, 2)")
    with pytest.raises(pgmiss.InputError, match="4242"):
        db.attach("d", "t", **KEYS)
    log = (tmp_path / "home/server/server.log").read_text()
    assert "disagree" in log
    assert "subject 4242" not in log
    assert urlsplit(db.url).password not in log
