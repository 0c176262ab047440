"""What a worker does by the clock: fire schedules, and queue what stale datasets need."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from pgmiss.db import queue
from pgmiss.db.server import Server
from pgmiss.errors import PgmissError

log = logging.getLogger("pgmiss.worker")

_SYNC_SECONDS = 2
# Finding the changes in an attached source reads all of it. That gets at most this share of time.
_CHECKING_SHARE = 0.05


class Clock:
    """APScheduler holds a timer for each schedule's next tick, and the table stays the one truth.

    Its own job store would fire once for each worker, and its cron is not cron's.
    """

    def __init__(self, server: Server, check_seconds: float) -> None:
        self._server, self._check_seconds = server, check_seconds
        self._next_check: dict[str, float] = {}
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # Apart, so that a long check delays no tick.
            executors={"default": ThreadPoolExecutor(1), "checks": ThreadPoolExecutor(1)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )

    def start(self) -> None:
        # It warns of each run that it skips because the last is still going, which is as meant.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        for work, seconds, executor in (
            (self._set_timers, _SYNC_SECONDS, "default"),
            (self._keep_fresh, self._check_seconds, "checks"),
        ):
            self._scheduler.add_job(
                _patiently,
                "interval",
                [work],
                seconds=seconds,
                executor=executor,
                next_run_time=datetime.now(UTC),
            )
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    def catch_up(self) -> None:
        """Do once whatever is due now."""
        for schedule in self._schedules():
            self._fire(schedule.dataset, schedule.task)
        self._keep_fresh()

    def _schedules(self) -> list[Any]:
        return self._server.rows(
            "select dataset, task, next_run_at - clock_timestamp() as wait from pgmiss.schedules"
        )

    def _set_timers(self) -> None:
        # By the time left, since only the server's clock counts. A timer whose schedule has gone
        # or moved fires nothing.
        for schedule in self._schedules():
            self._scheduler.add_job(
                self._fire,
                "date",
                [schedule.dataset, schedule.task],
                run_date=datetime.now(UTC) + schedule.wait,
                id=f"{schedule.task} {schedule.dataset}",
                replace_existing=True,
            )

    def _fire(self, dataset: str, task: str) -> None:
        self._queue(f"on the {task} schedule of {dataset}", queue.fire, dataset, task)

    def _keep_fresh(self) -> None:
        for (name,) in self._server.rows("select name from pgmiss.datasets"):
            began = time.monotonic()
            if began >= self._next_check.get(name, began):
                self._queue(f"to keep {name} fresh", queue.keep_fresh, name)
                self._next_check[name] = began + (time.monotonic() - began) / _CHECKING_SHARE

    def _queue(self, why: str, function: Callable[..., int | None], *arguments: str) -> None:
        # One dataset that is locked or has just been dropped must not hold up the others.
        with suppress(PgmissError):
            if job_id := self._server.run(function, *arguments):
                log.info("Queued job %d %s.", job_id, why)


def _patiently(work: Callable[[], None]) -> None:
    """The worker's main loop reports a lost server, and this is tried again on its next run."""
    with suppress(PgmissError):
        work()
