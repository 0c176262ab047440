"""The queue of jobs. Each attempt at a job holds a lease, and only its holder can publish."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from psycopg.types.json import Jsonb

from pgmiss.db.query import Cursor, call, fetch, optional

_CLAIM = """
    select j.*, d.name as dataset
    from pgmiss_private.{} j join pgmiss_private.dataset d on d.id = j.dataset_id
"""


@dataclass(frozen=True)
class Job:
    """A running row of pgmiss_private.job, with its dataset's name."""

    id: int
    dataset: str
    task: str
    arguments: dict[str, Any]
    attempts: int  # counting this one
    lease: UUID


def claim(cursor: Cursor, runner: str, length: timedelta) -> Job | None:
    """Take the oldest job that is due, with a lease of that length."""
    return next(iter(fetch(cursor, Job, _CLAIM.format("claim(%s, %s)"), [runner, length])), None)


def claim_new(
    cursor: Cursor,
    dataset: str,
    task: str,
    arguments: Mapping[str, object],
    runner: str,
    length: timedelta,
) -> Job | None:
    """Make a job for `runner` to run at once. None while the dataset has another running."""
    query = _CLAIM.format("claim_new(%s, %s, %s, %s, %s)")
    jobs = fetch(cursor, Job, query, [dataset, task, Jsonb(arguments), runner, length])
    return next(iter(jobs), None)


def hold(cursor: Cursor, job: Job) -> None:
    """Mark the transaction as this attempt's, so that the next attempt can end it."""
    call(cursor, "pgmiss_private.mark_attempt", job.lease)


def renew(cursor: Cursor, job: Job, length: timedelta) -> bool:
    """Extend the lease. False if it is lost: the job was cancelled, or went to another worker."""
    return bool(call(cursor, "pgmiss_private.renew_lease", job.lease, length))


def set_progress(cursor: Cursor, job: Job, stage: str, share: float) -> bool:
    """False if the lease is lost."""
    return bool(call(cursor, "pgmiss_private.renew_lease", job.lease, None, stage, str(share)))


def finish(cursor: Cursor, job: Job, model_id: int | None, message: str) -> bool:
    """Record success. False if the lease is lost, and then the transaction must not commit."""
    return bool(call(cursor, "pgmiss_private.finish_job", job.lease, model_id, message))


def fail(cursor: Cursor, job: Job, error: str, retry: bool) -> str | None:
    """Record a failed attempt. Gives the job's new status, or None if the lease is lost."""
    return optional(str, call(cursor, "pgmiss_private.fail_job", job.lease, error, retry))


def hand_back(cursor: Cursor, job: Job) -> None:
    """Return the job to the queue, without counting the attempt."""
    call(cursor, "pgmiss_private.requeue_job", job.lease)


def announce(cursor: Cursor, worker: str, length: timedelta) -> None:
    """List the worker in pgmiss.workers for that long."""
    call(cursor, "pgmiss_private.worker_heartbeat", worker, length)


def fire(cursor: Cursor, dataset: str, task: str) -> int | None:
    """Queue a scheduled job, if it is due and no other worker has. Gives its id."""
    return optional(int, call(cursor, "pgmiss_private.run_schedule", dataset, task))


def keep_fresh(cursor: Cursor, dataset: str) -> int | None:
    """Queue the job that a stale dataset needs, if any. Gives its id."""
    return optional(int, call(cursor, "pgmiss_private.keep_fresh", dataset))
