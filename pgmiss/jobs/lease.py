"""One attempt at a job, and the right to publish that comes with it."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from psycopg.types.json import Jsonb

from pgmiss.core.results import JobResult
from pgmiss.db.server import Cursor, Server, call
from pgmiss.errors import DatabaseError, InputError, PgmissError

OnStage = Callable[[str], None]

LENGTH = timedelta(seconds=30)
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
# Classes of SQLSTATE that a second attempt would meet again: data, access, syntax, our own.
_LASTING = ("22", "23", "42", "PM005")


@dataclass(frozen=True)
class Job:
    id: int
    dataset: str
    task: str
    arguments: dict[str, Any]
    attempt: int
    token: UUID


@dataclass(frozen=True)
class Lease:
    server: Server
    job: Job
    on_stage: OnStage = lambda stage: None

    def stage(self, stage: str, done: float = 0) -> None:
        """Record progress; `done` is the share of filling. Raises if the job is no longer ours."""
        self.on_stage(f"{stage} ({done:.0%})" if done else stage)
        progress = _STAGES[stage] + done * (_STAGES["Publishing"] - _STAGES["Filling"])
        with self.server.transaction() as cursor:
            held = call(cursor, "pgmiss_private.renew", self.job.token, None, stage, str(progress))
        self._require(held)

    @contextmanager
    def transaction(self, snapshot: bool = False) -> Iterator[Cursor]:
        """One that the next attempt can end, should this process freeze in it."""
        with self.server.transaction(snapshot) as cursor:
            call(cursor, "pgmiss_private.hold", self.job.token)
            yield cursor

    def finish(self, cursor: Cursor, outcome: JobResult) -> JobResult:
        """Last in the transaction that publishes, which this undoes if the lease is lost."""
        finish = ("pgmiss_private.finish_job", self.job.token, outcome.model_id, outcome.message)
        self._require(call(cursor, *finish))
        return outcome

    def _require(self, held: bool) -> None:
        if not held:
            raise DatabaseError(
                f"Job {self.job.id} was cancelled, or its lease ran out. Nothing was published. "
                "Run it again if you want it.",
                "PM006",
            )


def runner_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def claim(server: Server, function: str, *arguments: Any) -> Job | None:
    """`function` is `claim` or `claim_new`, in SQL."""
    with server.transaction() as cursor:
        row = cursor.execute(
            "select j.id, d.name, j.task, j.arguments, j.attempts, j.lease "
            f"from pgmiss_private.{function}({', '.join('%s' for _ in arguments)}) j "
            "join pgmiss_private.dataset d on d.id = j.dataset_id",
            arguments,
        ).fetchone()
    return row and Job(*row)


def explain(error: BaseException) -> tuple[str, bool]:
    """What to tell the user, and whether another attempt could end differently."""
    if isinstance(error, MemoryError):
        return "The job ran out of memory. Give its process more.", True
    if not isinstance(error, PgmissError):
        return f"A fault in pgmiss stopped the job: {error!r}. Please report it.", True
    lasting = isinstance(error, DatabaseError) and (error.sqlstate or "").startswith(_LASTING)
    return str(error), not (lasting or isinstance(error, InputError))


@contextmanager
def here(
    server: Server, name: str, task: str, arguments: dict[str, Any], on_stage: OnStage
) -> Iterator[Lease]:
    """A job for this process to run, once the dataset has no other running."""
    request = ("claim_new", name, task, Jsonb(arguments), runner_name(), LENGTH)
    while (job := claim(server, *request)) is None:
        on_stage("Waiting for another job of this dataset")
        time.sleep(0.2)
    ended = threading.Event()

    def attempt(function: str, *arguments: Any) -> None:
        # If the server is away, the lease runs out, and that ends the job.
        with suppress(DatabaseError), server.transaction() as cursor:
            call(cursor, function, *arguments)

    def keep_alive(token: UUID) -> None:
        while not ended.wait(LENGTH.total_seconds() / 4):
            attempt("pgmiss_private.renew", token, LENGTH)

    threading.Thread(target=keep_alive, args=[job.token], daemon=True).start()
    try:
        yield Lease(server, job, on_stage)
    except Exception as error:
        attempt("pgmiss_private.fail_job", job.token, explain(error)[0], False)
        raise
    except BaseException:
        attempt("pgmiss.cancel", job.id)
        raise
    finally:
        ended.set()
