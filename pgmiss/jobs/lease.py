"""An attempt at a job: its lease, its progress, and whether to retry after a failure."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pgmiss.core.results import JobResult
from pgmiss.db import queue
from pgmiss.db.query import Cursor, call
from pgmiss.db.queue import Job
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError, InputError, PgmissError

OnStage = Callable[[str], None]

LENGTH = timedelta(seconds=30)
# The progress that pgmiss.jobs shows when each stage begins.
_STAGES = {
    "Reading": 0.0,
    "Fitting": 0.1,
    "Scoring on hidden cells": 0.25,
    "Comparing": 0.4,
    "Learning to draw": 0.42,
    "Learning the outcome": 0.45,
    "Filling": 0.55,
    "Publishing": 0.9,
}
# SQLSTATEs that a retry would meet again: bad data, a constraint, rights or syntax, a bad model.
_PERMANENT = ("22", "23", "42", "PM005")


@dataclass(frozen=True)
class Lease:
    """The right to run a job and publish its results, until it runs out or is cancelled."""

    server: Server
    job: Job
    on_stage: OnStage = lambda stage: None

    def stage(self, stage: str, done: float = 0) -> None:
        """Record progress; `done` is the share of filling. Raises if the job is no longer ours."""
        self.on_stage(f"{stage} ({done:.0%})" if done else stage)
        progress = _STAGES[stage] + done * (_STAGES["Publishing"] - _STAGES["Filling"])
        self._require(self.server.run(queue.set_progress, self.job, stage, progress))

    @contextmanager
    def transaction(self, snapshot: bool = False) -> Iterator[Cursor]:
        """A transaction that the next attempt can end, should this process freeze in it."""
        with self.server.transaction(snapshot) as cursor:
            queue.hold(cursor, self.job)
            yield cursor

    def finish(self, cursor: Cursor, result: JobResult) -> JobResult:
        """End the publishing transaction with this. A lost lease raises, which rolls it back."""
        self._require(queue.finish(cursor, self.job, result.model_id, result.message))
        return result

    def _require(self, held: bool) -> None:
        if not held:
            raise DatabaseError(
                f"Job {self.job.id} was cancelled, or its lease ran out. Nothing was published. "
                "Run it again if you want it.",
                "PM006",
            )


def runner_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def explain(error: BaseException) -> tuple[str, bool]:
    """What to tell the user, and whether another attempt could end differently."""
    if isinstance(error, MemoryError):
        return "The job ran out of memory. Give its process more.", True
    if not isinstance(error, PgmissError):
        return f"A fault in pgmiss stopped the job: {error!r}. Please report it.", True
    permanent = isinstance(error, DatabaseError) and (error.sqlstate or "").startswith(_PERMANENT)
    return str(error), not (permanent or isinstance(error, InputError))


@contextmanager
def acquire(
    server: Server, name: str, task: str, arguments: dict[str, Any], on_stage: OnStage
) -> Iterator[Lease]:
    """Make a job for this process to run, waiting while the dataset has another running.

    A thread renews the lease. An exception in the block fails the job, and an interrupt cancels it.
    """
    while not (job := server.run(queue.claim_new, name, task, arguments, runner_name(), LENGTH)):
        on_stage("Waiting for another job of this dataset")
        time.sleep(0.2)
    ended = threading.Event()

    # If the server cannot be told of a renewal or a failure, the lease runs out and ends the job.
    def keep_alive(job: Job) -> None:
        while not ended.wait(LENGTH.total_seconds() / 4):
            with suppress(DatabaseError):
                server.run(queue.renew, job, LENGTH)

    threading.Thread(target=keep_alive, args=[job], daemon=True).start()
    try:
        yield Lease(server, job, on_stage)
    except BaseException as error:
        with suppress(DatabaseError):
            if isinstance(error, Exception):
                server.run(queue.fail, job, explain(error)[0], retry=False)
            else:
                server.run(call, "pgmiss.cancel", job.id)
        raise
    finally:
        ended.set()
