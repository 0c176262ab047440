"""The jobs that a worker queues unasked: those on a schedule, and those of stale datasets."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from pgmiss.db import catalog, queue
from pgmiss.db.query import fetch
from pgmiss.db.server import Server
from pgmiss.errors import PgmissError

log = logging.getLogger("pgmiss.worker")

_SYNC_SECONDS = 2
# Finding the changes in an attached source reads all of it. That gets at most this share of time.
_CHECKING_SHARE = 0.05


@dataclass(frozen=True)
class _Schedule:
    dataset: str
    task: str
    due_in: timedelta  # by the server's clock, which is the only one that counts


class Scheduler:
    """APScheduler holds a timer for each schedule's next run, but the database decides what is due.

    APScheduler's own job store would fire once in every worker, and it reads cron lines
    differently. A database error here is ignored: the worker's main loop reports a lost server,
    one locked or dropped dataset must not hold up the others, and the next round tries again.
    """

    def __init__(self, server: Server, check_seconds: float) -> None:
        self._server, self._check_seconds = server, check_seconds
        self._next_check: dict[str, float] = {}
        self._timers = BackgroundScheduler(
            timezone=UTC,
            # Separate threads, so that a long check for changes delays no scheduled run.
            executors={"default": ThreadPoolExecutor(1), "checks": ThreadPoolExecutor(1)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )

    def start(self) -> None:
        # It warns whenever it skips a round because the last is still going, which is intended.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._repeat(self._set_timers, _SYNC_SECONDS, "default")
        self._repeat(self._keep_fresh, self._check_seconds, "checks")
        self._timers.start()

    def stop(self) -> None:
        if self._timers.running:
            self._timers.shutdown(wait=False)

    def queue_due(self) -> None:
        """Queue whatever is due now, once."""
        for schedule in self._schedules():
            self._fire(schedule)
        self._keep_fresh()

    def _repeat(self, work: Callable[[], None], seconds: float, executor: str) -> None:
        def attempt() -> None:
            with suppress(PgmissError):
                work()

        now = datetime.now(UTC)
        self._timers.add_job(
            attempt, "interval", seconds=seconds, executor=executor, next_run_time=now
        )

    def _schedules(self) -> list[_Schedule]:
        query = "select *, next_run_at - clock_timestamp() as due_in from pgmiss.schedules"
        return self._server.run(fetch, _Schedule, query)

    def _set_timers(self) -> None:
        # A timer whose schedule has since gone or moved does no harm: SQL then queues nothing.
        for schedule in self._schedules():
            self._timers.add_job(
                self._fire,
                "date",
                [schedule],
                run_date=datetime.now(UTC) + schedule.due_in,
                id=f"{schedule.task} {schedule.dataset}",
                replace_existing=True,
            )

    def _fire(self, due: _Schedule) -> None:
        with suppress(PgmissError):
            if job_id := self._server.run(queue.fire, due.dataset, due.task):
                log.info("Queued job %d on the %s schedule of %s.", job_id, due.task, due.dataset)

    def _keep_fresh(self) -> None:
        for name in self._server.run(catalog.names):
            began = time.monotonic()
            if began < self._next_check.get(name, began):
                continue
            with suppress(PgmissError):
                if job_id := self._server.run(queue.keep_fresh, name):
                    log.info("Queued job %d to keep %s fresh.", job_id, name)
            self._next_check[name] = began + (time.monotonic() - began) / _CHECKING_SHARE
