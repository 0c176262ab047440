"""The worker: claims one job at a time, and keeps its lease while a child process runs it."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta
from types import FrameType
from uuid import uuid4

from pgmiss.db import queue
from pgmiss.db.query import expect, scalar
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError
from pgmiss.jobs import lease
from pgmiss.worker.child import Child
from pgmiss.worker.monitor import Monitor
from pgmiss.worker.scheduler import Scheduler

log = logging.getLogger("pgmiss.worker")

_POLL_SECONDS = 0.25
_RECONNECT_SECONDS = 1
_UNFINISHED = "select exists (select from pgmiss.jobs where finished_at is null)"
_FAILED_SINCE = """
select array(select id from pgmiss.jobs where status = 'failed' and finished_at > %s order by 1)
"""


@dataclass(frozen=True)
class WorkerOptions:
    """As `pgmiss worker --help` describes them. Lengths of time are in seconds."""

    drain: bool
    lease: float
    grace: float
    check_every: float
    metrics_host: str
    metrics_port: int | None
    cluster: str | None


class Worker:
    """Any number of workers can serve one database."""

    def __init__(self, url: str, options: WorkerOptions) -> None:
        self._url, self._options = url, options
        self._server = Server(
            url, keep_connections=True, recheck_schema=True, idle_seconds=max(options.lease, 2)
        )
        # The random part tells apart containers that share a host name and a process id.
        self._name = f"{lease.runner_name()}:{uuid4().hex[:6]}"
        self._lease_length = timedelta(seconds=options.lease)
        self._monitor = Monitor(self._server, options.lease)
        self._scheduler = Scheduler(self._server, options.check_every)
        self._stop_at: float | None = None
        self._announced_at, self._last_error = float("-inf"), ""

    def run(self) -> list[int]:
        """Work until SIGTERM or SIGINT or, with `drain`, until no job is left.

        It handles signals, so it must run in the main thread. Gives the ids of the jobs that failed
        during a drain, whichever worker had them.
        """
        options = self._options
        with ExitStack() as cleanup:
            for number in (signal.SIGTERM, signal.SIGINT):
                cleanup.callback(signal.signal, number, signal.signal(number, self._on_signal))
            # Not retried, so that a wrong URL or a missing schema is an error at the start.
            self._announce()
            cleanup.callback(self._shut_down)
            if options.metrics_port is not None:
                cleanup.enter_context(
                    self._monitor.serving(options.metrics_host, options.metrics_port)
                )
            log.info("Worker %s started.", self._name)
            began = self._server.run(scalar, "select now()")
            if options.drain:
                self._scheduler.queue_due()
            else:
                self._scheduler.start()
            while self._stop_at is None and self._serve_one():
                pass
            failed = self._server.run(scalar, _FAILED_SINCE, [began]) if options.drain else []
        log.info("Worker %s stopped.", self._name)
        return expect(list[int], failed)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        """The first signal gives the running job its grace period; a second stops it at once."""
        self._stop_at = time.monotonic() + (self._options.grace if self._stop_at is None else 0)

    def _serve_one(self) -> bool:
        """Wait for a job and run it. False if the worker should stop instead."""
        child = Child(self._url, self._options.cluster)
        try:
            job = self._next_job()
            if job is None:
                return False
            if not child.process.is_alive():
                child.close()
                child = Child(self._url, self._options.cluster)
            log.info("Job %d: %s %s, attempt %d.", job.id, job.task, job.dataset, job.attempts)
            began = time.monotonic()
            outcome = self._supervise(job, child)
            seconds = time.monotonic() - began
            self._monitor.attempts.labels(job.task, outcome).observe(seconds)
            log.info("Job %d: %s after %.1f s.", job.id, outcome, seconds)
            return True
        finally:
            child.close()

    def _next_job(self) -> queue.Job | None:
        while self._stop_at is None:
            try:
                self._announce()
                if job := self._server.run(queue.claim, self._name, self._lease_length):
                    return job
                if self._options.drain and not self._server.run(scalar, _UNFINISHED):
                    return None
                time.sleep(_POLL_SECONDS)
            except DatabaseError as error:
                self._wait_for_server(error)
        return None

    def _supervise(self, job: queue.Job, child: Child) -> str:
        """Renew the lease while the child runs the job. Gives how the attempt ended."""
        child.begin(job)
        renewed = time.monotonic()
        while not child.ended(_POLL_SECONDS):
            if self._stop_at is not None and time.monotonic() >= self._stop_at:
                child.close()
                self._keep_trying(queue.hand_back, job)
                return "handed back"
            if time.monotonic() - renewed < min(self._options.lease / 4, 2):
                continue
            try:
                self._announce()
                held = self._server.run(queue.renew, job, self._lease_length)
                # A job that has just published has no lease either, so give it a moment to end.
                if not held and not child.ended(1):
                    return "cancelled or taken over"
                renewed = time.monotonic()
            except DatabaseError as error:
                self._wait_for_server(error)
        if (failure := child.failure()) is None:
            return "succeeded"
        status = self._keep_trying(queue.fail, job, failure.error, failure.retry)
        if status is None:
            return "cancelled or taken over"
        log.warning("Job %d: see its error in pgmiss.jobs. In short: %s", job.id, failure.for_log)
        return "failed" if status == "failed" else "to be retried"

    def _keep_trying(self, function: Callable[..., object], *arguments: object) -> object:
        """Run `function` until the server answers. If the worker must stop first, give None.

        The job's lease then runs out, which also returns it to the queue.
        """
        while True:
            try:
                return self._server.run(function, *arguments)
            except DatabaseError as error:
                if self._stop_at is not None:
                    return None
                self._wait_for_server(error)

    def _announce(self) -> None:
        """Stay listed in pgmiss.workers, and report good health."""
        if self._last_error or time.monotonic() - self._announced_at > self._options.lease / 4:
            self._server.run(queue.announce, self._name, self._lease_length)
            self._announced_at = time.monotonic()
            self._monitor.set_health(True)
        if self._last_error:
            log.info("Connected again.")
            self._last_error = ""

    def _wait_for_server(self, error: DatabaseError) -> None:
        if str(error) != self._last_error:
            log.warning("Waiting for the database. %s", error)
        self._last_error = str(error)
        self._monitor.set_health(False)
        time.sleep(_RECONNECT_SECONDS)

    def _shut_down(self) -> None:
        self._scheduler.stop()
        with suppress(DatabaseError):
            # An entry that has expired is no longer listed.
            self._server.run(queue.announce, self._name, timedelta(seconds=-1))
        self._server.close()
