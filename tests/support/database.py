"""Connecting to the test server, and reading what a dataset shows."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.processes import until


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


@contextmanager
def pgbouncer(url):
    """Gives a function from a URL to that through the pooler, which wipes a session after each
    transaction, so that anything that leans on one fails at once."""
    if not (
        program := shutil.which("pgbouncer", path=f"{os.defpath}:/usr/sbin:{os.environ['PATH']}")
    ):
        pytest.skip("PgBouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "users").write_text(
            "".join(f'"{role}" "secret"\n' for role in ("owner", "reader", "stranger"))
        )
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={urlsplit(url).port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\npool_mode = transaction\n"
            f"auth_type = scram-sha-256\nauth_file = {folder}/users\nserver_reset_query_always = 1\n"
        )
        account = ["--user=nobody"] if os.geteuid() == 0 else []
        process = subprocess.Popen([program, "--quiet", *account, folder / "pgbouncer.ini"])
        try:
            until(
                lambda: f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
            )
            yield lambda url: url.replace(f":{urlsplit(url).port}/", f":{port}/")
        finally:
            process.kill()
            process.wait()


def views_of(sql, name):
    return [
        row[0]
        for row in sql(
            "select viewname from pg_views where schemaname = 'pgmiss' and starts_with(viewname, %s) order by 1",
            f"{name}_",
        )
    ]


def contents(sql, view, where="true"):
    return sql(f"select t::text from pgmiss.{view} t where {where} order by 1")


NA = "not applicable"


def cells(dataset):
    """For each variable, each row's value or else its status."""
    rows = dataset.cells()
    shown = rows["value"].astype(object).where(rows["value"].notna(), rows["value_text"])
    return (
        shown.where(rows["status"] == "observed", rows["status"])
        .groupby(rows["variable"])
        .agg(list)
        .to_dict()
    )


def results(sql, name):
    """The contents of each view that filling again must leave as it is."""
    return [contents(sql, view) for view in views_of(sql, name) if "issued" not in view]
