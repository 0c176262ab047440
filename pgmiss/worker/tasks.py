"""The jobs: each reads one snapshot, computes with no transaction open, then publishes at once."""

import json
import platform
from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from psycopg.types.json import Jsonb

from pgmiss import __version__, defaults, imputers, pipeline
from pgmiss.db import publish, snapshot
from pgmiss.db.server import Cursor, Server, as_json, call
from pgmiss.errors import DatabaseError, PgmissError
from pgmiss.evaluation.comparison import Verdict
from pgmiss.imputers.base import Settings
from pgmiss.model import Model
from pgmiss.panel import Fills
from pgmiss.results import Outcome
from pgmiss.worker.lease import Lease, OnStage, here


def run(lease: Lease) -> Outcome:
    with lease.server.transaction() as cursor:
        if snapshot.find(cursor, lease.job.dataset).unmerged:
            call(cursor, "pgmiss_private.catch_up", lease.job.dataset)
    return {"train": train, "refresh": refresh, "rollback": rollback}[lease.job.task](lease)


def run_here(
    server: Server, name: str, task: str, arguments: dict[str, Any], on_stage: OnStage
) -> Outcome:
    """Run a job in this process. A wrong request, or a refresh with no change, writes nothing."""
    on_stage("Reading")
    changes = None
    with server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, name)
        if task == "train":
            imputers.create(*_recipe(cursor, dataset, arguments))
        elif task == "rollback":
            arguments = {"model_id": _model_to_restore(cursor, name, arguments)}
        elif not dataset.unmerged and not (changes := _read_changes(cursor, dataset)):
            return Outcome(dataset.model_id)
    with here(server, name, task, arguments, on_stage) as lease:
        return refresh(lease, changes) if changes else run(lease)


def train(lease: Lease) -> Outcome:
    lease.stage("Reading")
    with lease.server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        method, settings, options = _recipe(cursor, dataset, lease.job.arguments)
        imputers.create(method, settings, options)  # a wrong option fails before a long read
        data = snapshot.read(cursor, dataset, everyone=True)
        earlier, unopposed = _earlier(cursor, dataset, lease.job.arguments.get("force", False))
    rival = earlier if dataset.current else None
    trained = pipeline.train(data.panel, method, settings, options, rival, lease.stage, earlier)
    verdict = trained.verdict or Verdict(True, unopposed)
    facts = _facts(trained.model) | {"verdict": verdict.reason}
    state, scores = trained.model.to_bytes(), [asdict(each) for each in trained.scores]
    if not verdict.publish:
        # The night's new rows still get their fills, from the model that stays.
        with lease.server.transaction(snapshot=True) as cursor:
            changes = snapshot.read(cursor, dataset, everyone=False)
    assert rival or verdict.publish
    shown, model = (data, trained.model) if verdict.publish else (changes, rival or trained.model)
    fills = _fill(lease, model, shown)
    with lease.server.transaction() as cursor:
        publish.lock(cursor, dataset)
        new_id = publish.store_model(cursor, data, state, facts, scores)
        outcome = _publish(cursor, shown, fills, new_id if verdict.publish else dataset.model_id)
        outcome = replace(outcome, trained_model_id=new_id, verdict=verdict.reason)
        return lease.finish(cursor, outcome)


def refresh(lease: Lease, changes: snapshot.Snapshot | None = None) -> Outcome:
    """`changes` were read before the lease was taken, and are used if they still apply."""
    lease.stage("Reading")
    with lease.server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        if changes is None or changes.dataset != dataset:
            changes = _read_changes(cursor, dataset)
        state = publish.load_model(cursor, dataset.model_id) if changes else b""
    if changes is None:
        with lease.server.transaction() as cursor:
            return lease.finish(cursor, Outcome(dataset.model_id))
    return _fill_and_publish(lease, state, changes, dataset.model_id)


def rollback(lease: Lease) -> Outcome:
    lease.stage("Reading")
    with lease.server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        model_id = _model_to_restore(cursor, dataset.name, lease.job.arguments)
        state = publish.load_model(cursor, model_id)
        data = snapshot.read(cursor, dataset, everyone=True)
    return _fill_and_publish(lease, state, data, model_id)


def _model_to_restore(cursor: Cursor, name: str, arguments: Mapping[str, Any]) -> int:
    return int(call(cursor, "pgmiss_private.model_to_restore", name, arguments.get("model_id")))


def _recipe(
    cursor: Cursor, dataset: Any, arguments: Mapping[str, Any]
) -> tuple[str, Settings, dict[str, Any]]:
    given = call(cursor, "pgmiss_private.recipe", dataset.id, Jsonb(arguments))
    settings = Settings(
        dataset.direction, dataset.estimate, dataset.max_gap, given.get("seed", 0), dataset.period
    )
    options = json.loads(json.dumps(given.get("options", {})).replace('"Infinity"', "Infinity"))
    return given.get("method", defaults.METHOD), settings, options


def _earlier(cursor: Cursor, dataset: Any, force: bool) -> tuple[Model | None, str]:
    """The published model, to beat or to build on; and what to say if it is not compared."""
    unfit = "There was no model for the present settings to compare it with."
    if force or dataset.model_id is None:
        return None, "It was forced, and so not compared." if force else unfit
    try:
        return Model.from_bytes(publish.load_model(cursor, dataset.model_id)), unfit
    except PgmissError:
        return None, "The published model could not be read, so it was not compared."


def _read_changes(cursor: Cursor, dataset: Any) -> snapshot.Snapshot | None:
    """None if there is nothing to publish."""
    if dataset.model_id is None and dataset.kind != "readings":
        raise DatabaseError(
            f"Dataset {dataset.name!r} has no model for its present settings. "
            f"Run: pgmiss train {dataset.name}",
            "PM005",
        )
    changes = snapshot.read(cursor, dataset, everyone=False) if dataset.model_id else None
    return None if changes is None or changes.empty else changes


def _fill(lease: Lease, model: Model, data: snapshot.Snapshot) -> Fills:
    fills = model.fill(data.panel, on_progress=lambda done: lease.stage("Filling", done))
    fills = replace(fills, forecasts=tuple(model.forecast(data.panel)))
    lease.stage("Publishing")
    return fills


def _fill_and_publish(
    lease: Lease, state: bytes, data: snapshot.Snapshot, model_id: int
) -> Outcome:
    fills = _fill(lease, Model.from_bytes(state), data)
    with lease.server.transaction() as cursor:
        publish.lock(cursor, data.dataset)
        return lease.finish(cursor, _publish(cursor, data, fills, model_id))


def _publish(cursor: Cursor, data: snapshot.Snapshot, fills: Fills, model_id: int) -> Outcome:
    publish.publish(cursor, data, fills, model_id)
    counts = sum(np.bincount(line, minlength=len(fills.origins)) for line in fills.sources)
    filled, empty = dict[str, int](), dict[str, int]()
    for origin, count in list(zip(fills.origins, np.asarray(counts).tolist(), strict=True))[1:]:
        if count and origin.method:
            filled[origin.method] = filled.get(origin.method, 0) + count
        elif count:
            empty[origin.status] = count
    return Outcome(model_id, len(data.hashes), filled, empty)


def _facts(model: Model) -> dict[str, Any]:
    return {
        "method": model.method.name,
        "options": as_json(model.options),
        "seed": model.method.settings.seed,
        "parameters": model.parameters(),
        "summary": model.summary(),
        "versions": {
            "pgmiss": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in model.method.libraries},
        },
    }
