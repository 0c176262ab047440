"""A worker's health and Prometheus metrics, over HTTP."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pgmiss.db.query import expect, records
from pgmiss.db.server import Server
from pgmiss.errors import InputError, PgmissError

_GAUGES = {
    "jobs_queued": "Jobs that are waiting.",
    "last_job_failed": "1 if the dataset's last job failed.",
    "refreshed_timestamp_seconds": "When fills were last published.",
    "trained_timestamp_seconds": "When the published model was trained.",
}
_QUERY = """
    select name, date_part('epoch', refreshed_at) as refreshed_timestamp_seconds,
        date_part('epoch', trained_at) as trained_timestamp_seconds,
        (select count(*)::float8 from pgmiss.jobs where dataset = name and status = 'queued')
            as jobs_queued,
        coalesce((select (status = 'failed')::integer from pgmiss.jobs
            where dataset = name and finished_at is not null
            order by finished_at desc limit 1), 0)::float8 as last_job_failed
    from pgmiss.datasets
"""


class Monitor(Collector):
    """Healthy while the worker's loop has reached the database within `timeout` seconds."""

    def __init__(self, server: Server, timeout: float) -> None:
        self._server, self._timeout, self._healthy_until = server, timeout, 0.0
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        self.attempts = prometheus.Histogram(
            "pgmiss_job_seconds",
            "This worker's attempts at jobs, by how they ended.",
            ["task", "outcome"],
            buckets=(1, 5, 30, 120, 600, 3600),
            registry=self._registry,
        )

    def set_health(self, connected: bool) -> None:
        self._healthy_until = time.monotonic() + self._timeout if connected else 0

    @property
    def healthy(self) -> bool:
        return time.monotonic() < self._healthy_until

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("pgmiss_worker_healthy", "1 if it is connected.", self.healthy)
        with suppress(PgmissError):
            rows = self._server.run(records, _QUERY) if self.healthy else []
            for name, meaning in _GAUGES.items():
                gauge = GaugeMetricFamily(f"pgmiss_{name}", meaning, labels=["dataset"])
                for row in rows:
                    if row[name] is not None:
                        gauge.add_metric([str(row["name"])], expect(float, row[name]))
                yield gauge

    def page(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, prometheus.generate_latest(self._registry)
        if path != "/health":
            return HTTPStatus.NOT_FOUND, b"Use /health or /metrics.\n"
        if self.healthy:
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.SERVICE_UNAVAILABLE, b"The worker cannot use the database.\n"

    @contextmanager
    def serving(self, host: str, port: int) -> Iterator[None]:
        page = self.page

        class Handler(BaseHTTPRequestHandler):
            timeout = 2

            def do_GET(self) -> None:
                status, body = page(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments: Any) -> None:
                pass

        try:
            listener = HTTPServer((host, port), Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --metrics-port."
            ) from None
        with listener:
            threading.Thread(target=listener.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                listener.shutdown()
