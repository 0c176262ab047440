"""Processes, connections, servers and disks that fail at seeded random moments of real work."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import timedelta

import psycopg
import pytest

import pgmiss
from pgmiss.db import publish
from pgmiss.db.embedded import EmbeddedServer
from pgmiss.jobs import lease
from tests.support.data import KEYS
from tests.support.database import Sql
from tests.support.environment import LONG, PGMISS, PROGRAMS
from tests.support.processes import until

pytestmark = pytest.mark.database
VERSION = "select count(*), sum(hashtext(t::text)) from pgmiss.d_imputed t"
SOURCE = "select count(*), sum(hashtext(t::text)) from pgmiss_data.d t where id < %s"
PUBLISHED = "select revision, (select count(*) from pgmiss.models) from pgmiss_private.dataset"
BUSY = "select count(*) from pg_stat_activity where application_name = 'victim2' and xact_start is not null"
SUBJECTS, ADDED = 1500, 700


class Site:
    """A server of its own, with one trained dataset."""

    def __init__(self, folder):
        self.folder, self.server = folder, EmbeddedServer(folder, PROGRAMS)
        self.server.connect().close()
        self.url, self.subjects = self.server.url(), SUBJECTS + 1
        self.victim_url = f"{self.url}?application_name=victim"
        self.db = pgmiss.connect(self.url)
        self.db.install()
        rows = pgmiss.make_cohort(SUBJECTS, 6).rename(columns={"patient": "id", "seen_on": "day"})
        self.rows = rows[["id", "day", "bmi", "glucose", "smoking"]]
        self.d = self.db.load("d", self.rows, keep_fresh=False, keep_models=1000, **KEYS)
        self.d.train("linear")

    def ask(self, query, *parameters):
        with closing((sql := Sql(self.url)).connection):
            return (sql(query, *parameters) or [None])[0]

    def new_rows(self):
        """In place of the last ones, so that the dataset keeps its size."""
        self.ask("delete from pgmiss_data.d where id > %s", SUBJECTS)
        self.subjects += ADDED
        rows = self.rows[self.rows["id"] <= ADDED]
        return rows.assign(id=rows["id"] + self.subjects)

    def restart(self):
        self.server._run(self.server._data, "pg_ctl", "stop", "--mode=immediate")
        self.server.connect().close()

    def cut(self):
        self.ask(
            "select pg_terminate_backend(pid) from pg_stat_activity where application_name ~ 'victim'"
        )

    @contextmanager
    def watched(self):
        """Every version of the view that a reader sees meanwhile must be the first or the last."""
        seen, done = {first := self.ask(VERSION)}, threading.Event()

        def poll():
            while not done.wait(0.03):
                with suppress(psycopg.OperationalError):
                    seen.add(self.ask(VERSION))

        with ThreadPoolExecutor(1) as pool:
            polling = pool.submit(poll)
            try:
                yield
            finally:
                done.set()
            polling.result()
        assert seen <= {first, self.ask(VERSION)}

    def command(self, *arguments):
        """A CLI process, once it has reached the database."""
        command = [*PGMISS, "--db", f"{self.victim_url}2", *map(str, arguments)]
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        with closing((sql := Sql(self.url)).connection):
            while not sql.one(BUSY) and process.poll() is None:
                time.sleep(0.002)
        return process


@pytest.fixture
def site(tmp_path):
    # A shell's background job ignores SIGINT, and so would the commands that must be interrupted.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    made = Site(tmp_path)
    yield made
    made.server.stop()


class Trials:
    """Each gives where the fault landed. `lengths` are those of each task without one."""

    def __init__(self, site, start):
        self.site, self.start, self.lengths, self.workers = site, start, {}, []

    def run(self, task, fault, share):
        before = self.site.ask(SOURCE, SUBJECTS + 1)
        landed = (self.in_a_worker if task in ("train", "refresh") else self.in_the_cli)(
            task, fault, share
        )
        assert self.site.ask(SOURCE, SUBJECTS + 1) == before
        self.site.d.refresh()
        assert self.site.ask("select count(*) from pgmiss.d_cells where status = 'pending'") == (0,)
        return landed

    def strike(self, fault, process):
        if fault in ("cut", "restart"):
            getattr(self.site, fault)()
        elif fault == "interrupt":
            process.send_signal(signal.SIGINT)
        elif process.args[3] == "worker":
            os.killpg(process.pid, {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[fault])
        else:
            process.kill()

    def in_the_cli(self, task, fault, share):
        site = self.site
        (rows := site.new_rows()).to_csv(file := site.folder / "more.csv", index=False)
        site.d.refresh()
        arguments = (
            ("load", "d", file, "--append")
            if task == "load"
            else ("train", "d", "--force", "--method", "last")
        )
        with site.watched():
            process, began = site.command(*arguments), time.monotonic()
            if fault:
                time.sleep(share * self.lengths[task])
                self.strike(fault, process)
            elif task == "load":
                until(
                    lambda: site.ask(
                        "select count(*) > 0 from pgmiss_data.d where id > %s", SUBJECTS
                    )[0]
                )
                self.lengths[task] = time.monotonic() - began
            said = process.communicate()[1]
            self.lengths.setdefault(task, time.monotonic() - began)
            assert "Traceback" not in said or "Exception ignored" in said
            if task != "load":
                assert site.ask("select count(*) from pgmiss.jobs where status = 'running'") == (0,)
                return "done" if not process.returncode else "undone"
            stored = site.db.load("d", file, append=True).loaded.rows_stored
        assert stored in ((0, len(rows)) if process.returncode else (0,))
        assert site.ask("select count(*) from pgmiss_data.d where id > %s", SUBJECTS) == (
            len(rows),
        )
        return "undone" if stored else "done"

    def in_a_worker(self, task, fault, share):
        site = self.site
        self.workers = [each for each in self.workers if each.poll() is None]
        while len(self.workers) < 2:
            self.workers.append(self.start("--lease", 2, database=site.victim_url))
        if task == "refresh":
            site.db.load("d", site.new_rows(), append=True)
        # Its child has done its imports when it is idle.
        time.sleep(1)
        revision, models = site.ask(PUBLISHED)
        with site.watched():
            method = "linear" if site.d.status()["method"] != "linear" else "subject_mean"
            job = (
                site.d.queue_train(method, force=True)
                if task == "train"
                else site.d.queue_refresh()
            )
            about = f"select worker, coalesce(stage, status), attempts from pgmiss.jobs where id = {job}"
            name = until(
                lambda: (row := site.ask(about))[1] not in ("queued", "running") and row[0]
            )
            began, [victim] = time.monotonic(), (w for w in self.workers if f":{w.pid}:" in name)
            time.sleep(share * self.lengths.get(task, 0))
            landed = site.ask(about)[1]
            if fault:
                self.strike(fault, victim)
            until(lambda: site.ask(about)[1] in ("succeeded", "failed"))
            self.lengths.setdefault(task, time.monotonic() - began)
            if fault == "freeze":
                os.killpg(victim.pid, signal.SIGCONT)
                until(lambda: victim.log().count(f"Job {job}:") >= 2)
            elif fault == "kill":
                victim.wait()
        assert site.ask(about)[1] == "succeeded"
        assert site.ask(PUBLISHED) == (revision + 1, models + (task == "train"))
        return landed


CRASHES = [
    (task, fault) for task in ("load", "train", "refresh") for fault in ("kill", "cut", "restart")
]
OTHERS = [
    ("train", "freeze"),
    ("refresh", "freeze"),
    ("load", "interrupt"),
    ("train here", "interrupt"),
]


@pytest.mark.parametrize("seed", range(4 if LONG else 1))
def test_faults_at_random_moments_lose_and_repeat_nothing(site, start, seed):
    rng, trials, landings = random.Random(seed), Trials(site, start), Counter()
    plan = (
        (CRASHES * 7)[seed * 2 :][:50] + OTHERS * 2
        if LONG
        else [*CRASHES[::8], OTHERS[0], OTHERS[3]]
    )
    for task in dict.fromkeys(task for task, _ in plan):
        trials.run(task, None, 0)
    for task, fault in plan:
        # A fault that comes after the work is over does not count.
        while (where := trials.run(task, fault, rng.random())) in ("done", "succeeded"):
            trials.lengths[task] *= 0.8
        trials.lengths[task] *= 1.05
        landings[task, where] += 1
    print(sorted(landings.items()))
    assert landings.total() == len(plan)


def test_a_job_that_freezes_while_publishing_blocks_no_other(clinic, sql, monkeypatch):
    frozen, wake, real = threading.Event(), threading.Event(), publish.publish

    def freeze(*arguments):
        real(*arguments)
        if not frozen.is_set():
            frozen.set()
            wake.wait(30)

    monkeypatch.setattr(publish, "publish", freeze)
    monkeypatch.setattr(lease, "LENGTH", timedelta(hours=1))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(clinic.train, "mean", force=True)
        frozen.wait(30)
        sql("update pgmiss_private.job set lease_until = now() where status = 'running'")
        clinic.train("last", force=True)
        assert not first.done()
        wake.set()
        with pytest.raises(pgmiss.DatabaseError):
            first.result()
    assert sql("select method from pgmiss.models order by model_id") == [("med_impute",), ("last",)]


def test_a_full_disk_loses_nothing_and_work_goes_on_once_there_is_room(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("it takes the right to mount a small file system")
    try:
        site = Site(disk)
        before, rows = site.ask(VERSION), site.new_rows()
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))
        for attempt in (
            lambda: site.db.load("d", rows, append=True),
            lambda: site.d.train("last", force=True),
        ):
            with pytest.raises(pgmiss.DatabaseError, match=r"disk is full|connection failed"):
                attempt()
        (disk / "ballast").unlink()
        site.server.connect().close()
        assert site.ask(VERSION) == before
        site.ask("update pgmiss_private.job set lease_until = now() where status = 'running'")
        assert site.db.load("d", rows, append=True).train("last", force=True).published
        assert site.d.status()["state"] == "fresh"
    finally:
        EmbeddedServer(disk, PROGRAMS).stop()
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_an_export_to_a_full_disk_is_an_error(cli, clinic):
    assert "No space left" in cli("export", "clinic", "-o", "/dev/full", status=1)
