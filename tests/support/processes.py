"""Waiting for other processes, and doing without one."""

import time
from pathlib import Path
from types import SimpleNamespace

from pgmiss.db.server import Server
from pgmiss.jobs import tasks
from pgmiss.jobs.lease import Lease


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def job_process(worker):
    children = Path(f"/proc/{worker.pid}/task/{worker.pid}/children").read_text().split()
    return next(
        int(pid) for pid in children if "spawn_main" in Path(f"/proc/{pid}/cmdline").read_text()
    )


class InProcessChild:
    """Stands in for a worker's job process, whose imports take longer than a small job does."""

    process = SimpleNamespace(is_alive=lambda: True)

    def __init__(self, url, cluster):
        self.url, self.cluster = url, cluster

    def begin(self, job):
        with Server(self.url).session() as server:
            tasks.run(Lease(server, job), self.cluster)

    def ended(self, seconds):
        return True

    def failure(self):
        """Never any: an error in the job is raised in the test."""

    def close(self):
        pass
