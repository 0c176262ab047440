"""Train and refresh: read one snapshot, compute with no transaction open, then publish at once."""

import json
import platform
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import numpy as np

from pgmiss import __version__, imputers, pipeline
from pgmiss.db import publish, snapshot
from pgmiss.db.server import Server
from pgmiss.errors import DatabaseError
from pgmiss.imputers.base import Settings
from pgmiss.model import Model
from pgmiss.panel import Fills
from pgmiss.results import Outcome

OnStage = Callable[[str], None]


def train(
    server: Server, name: str, method: str, seed: int, options: Mapping[str, Any], on_stage: OnStage
) -> Outcome:
    on_stage("Reading")
    with server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, name)
        settings = Settings(dataset.direction, dataset.estimate, dataset.max_gap, seed)
        imputers.create(method, settings, options)  # a wrong option fails before a long read
        data = snapshot.read(cursor, dataset, everyone=True)
    model, scores = pipeline.train(data.panel, method, settings, options, on_stage)
    on_stage("Filling")
    fills = model.fill(data.panel)
    on_stage("Publishing")
    facts = {
        "method": method,
        # jsonb has no infinity, which is a valid half-life.
        "options": json.loads(json.dumps(options, default=float), parse_constant=str),
        "seed": seed,
        "parameters": model.parameters(),
        "summary": model.summary(),
        "versions": {
            "pgmiss": __version__,
            "python": platform.python_version(),
            **{library: version(library) for library in ("numpy", "numba")},
        },
    }
    with server.transaction() as cursor:
        publish.lock(cursor, dataset)
        model_id = publish.store_model(cursor, data, model.to_bytes(), facts, map(asdict, scores))
        publish.publish(cursor, data, fills, model_id)
    return _outcome(model_id, data, fills)


def refresh(server: Server, name: str, on_stage: OnStage) -> Outcome:
    on_stage("Reading")
    with server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, name)
        if dataset.model_id is None:
            raise DatabaseError(
                f"Dataset {name!r} has no model for its present settings. Run: pgmiss train {name}",
                "PM005",
            )
        data = snapshot.read(cursor, dataset, everyone=False)
        if not len(data.hashes) and not data.entries:
            return Outcome(dataset.model_id)
        model = Model.from_bytes(publish.load_model(cursor, dataset.model_id))
    on_stage("Filling")
    fills = model.fill(data.panel)
    on_stage("Publishing")
    with server.transaction() as cursor:
        publish.lock(cursor, dataset)
        publish.publish(cursor, data, fills, dataset.model_id)
    return _outcome(dataset.model_id, data, fills)


def _outcome(model_id: int, data: snapshot.Snapshot, fills: Fills) -> Outcome:
    counts = sum(np.bincount(line, minlength=len(fills.origins)) for line in fills.sources)
    filled, empty = dict[str, int](), dict[str, int]()
    for origin, count in list(zip(fills.origins, np.asarray(counts).tolist(), strict=True))[1:]:
        if count and origin.method:
            filled[origin.method] = filled.get(origin.method, 0) + count
        elif count:
            empty[origin.status] = count
    return Outcome(model_id, len(data.hashes), filled, empty)
