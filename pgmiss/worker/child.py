"""A process for one job, so that a crash or a full memory ends the job and not the worker."""

import multiprocessing
import os
import signal
import threading
import traceback
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from pgmiss.db.queue import Job
from pgmiss.db.server import Server
from pgmiss.errors import PgmissError
from pgmiss.jobs.lease import Lease, explain


@dataclass(frozen=True)
class Failure:
    error: str  # for pgmiss.jobs; it may name a subject
    retry: bool
    for_log: str  # for the worker's log, so it never names a subject


class Child:
    """The process. It is started before its job is known, so that its imports are done by then."""

    def __init__(self, url: str, cluster: str | None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(url, cluster, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def begin(self, job: Job) -> None:
        with suppress(OSError):  # It is dead, which `failure` will report.
            self._pipe.send(job)

    def ended(self, seconds: float) -> bool:
        """Wait up to that long for the job to end."""
        return self._pipe.poll(seconds)

    def failure(self) -> Failure | None:
        """Why the job failed, or None if it succeeded. Call it once `ended` is true."""
        try:
            failure: Failure | None = self._pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            code = self.process.exitcode or 0
            how = (
                f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            killed = code == -9  # SIGKILL, which is how Linux ends a process when memory runs out.
            advice = "It may be out of memory: give the worker more." if killed else "Report it."
            return Failure(f"The job's process {how}. {advice}", True, f"its process {how}")
        return failure

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self._pipe.close()


def _serve(url: str, cluster: str | None, pipe: Connection) -> None:
    # A terminal or a service manager signals the whole group, but the worker decides when we stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(OSError):
        # Linux then picks this process, and not the worker or PostgreSQL, when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("1000")
    from pgmiss.jobs import tasks

    job = pipe.recv()
    try:
        tasks.run(Lease(Server(url, keep_connections=True, recheck_schema=True), job), cluster)
    except Exception as error:
        frames = [] if isinstance(error, PgmissError) else traceback.format_tb(error.__traceback__)
        pipe.send(Failure(*explain(error), "\n".join([type(error).__name__, *frames])))
    else:
        pipe.send(None)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
