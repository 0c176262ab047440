"""The jobs: each reads one snapshot, computes with no transaction open, then publishes at once."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any, TypeVar

import numpy as np

from pgmiss import __version__, assessment, outcome_pipeline, pipeline
from pgmiss.assessment import Evaluation
from pgmiss.db import publish, snapshot
from pgmiss.db.server import Cursor, Server, as_json, call
from pgmiss.draws import Drawer
from pgmiss.errors import DatabaseError, PgmissError
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.fills import Fills
from pgmiss.model import Model
from pgmiss.outcome_model import OutcomeModel
from pgmiss.results import Outcome
from pgmiss.worker.lease import Lease, OnStage, here
from pgmiss.worker.recipe import Recipe, target_of

Stored = TypeVar("Stored", Model, OutcomeModel)


def run(lease: Lease) -> Outcome:
    with lease.transaction() as cursor:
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
            Recipe.read(cursor, dataset, arguments)
        elif task == "rollback":
            arguments = call(
                cursor, "pgmiss_private.models_to_restore", name, arguments.get("model_id")
            )
        elif not dataset.unmerged and not (changes := _read_changes(cursor, dataset)):
            return Outcome(dataset.model_id)
    with here(server, name, task, arguments, on_stage) as lease:
        return refresh(lease, changes) if changes else run(lease)


def train(lease: Lease) -> Outcome:
    lease.stage("Reading")
    force = lease.job.arguments.get("force", False)
    with lease.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        # A wrong option fails before a long read.
        recipe = Recipe.read(cursor, dataset, lease.job.arguments)
        data = snapshot.read(cursor, dataset, everyone=True)
        earlier, unopposed = _earlier(cursor, Model, dataset.model_id, force)
        predictor, no_rival = _earlier(cursor, OutcomeModel, dataset.predictor_id, force)
    # First, since they may be refused.
    if recipe.draws:
        Drawer.check(data.panel, recipe.draws, recipe.shift, recipe.imputer[1])
    course = recipe.course(data)
    rival = earlier if dataset.current else None
    trained = pipeline.train(data.panel, *recipe.imputer, rival, lease.stage, earlier)
    verdict, learned = trained.verdict or Verdict(True, unopposed), None
    model = rival if rival and not verdict.publish else trained.model
    if recipe.draws:
        lease.stage("Learning to draw")
        outcome = dataset.target and dataset.target["name"]
        given = (recipe.draws, recipe.shift, recipe.imputer[1].seed, outcome)
        trained.model.drawer = Drawer.fit(data.with_outcome, *given)
    if course:
        lease.stage("Learning the outcome")
        learned, judged = _learn_outcome(course, predictor, no_rival)
        predictor = learned.model if judged.publish else predictor
    shown = data
    if not verdict.publish and not course:
        # The night's new rows still get their fills, from the model that stays.
        with lease.transaction(snapshot=True) as cursor:
            shown = snapshot.read(cursor, dataset, everyone=False)
    fills = _fill(lease, model, predictor, shown)
    with lease.transaction() as cursor:
        publish.lock(cursor, dataset)
        new_id = _store(cursor, data, trained.model, trained.scores, verdict)
        news: dict[str, Any] = {"trained_model_id": new_id, "verdict": verdict.reason}
        ids = [new_id if verdict.publish else dataset.model_id, dataset.predictor_id]
        if learned:
            new_id = _store(cursor, data, learned.model, learned.scores, judged)
            news |= {"trained_predictor_id": new_id, "predictor_verdict": judged.reason}
            ids[1] = new_id if judged.publish else ids[1]
        return lease.finish(cursor, replace(_publish(cursor, shown, fills, *ids), **news))


def _learn_outcome(
    course: outcome_pipeline.Course, rival: OutcomeModel | None, unopposed: str
) -> tuple[outcome_pipeline.Trained, Verdict]:
    if rival and (rival.name, rival.options) != (course.model.name, course.model.options):
        rival, unopposed = None, "It was asked for in place of another, and so not compared."
    elif rival:
        unopposed = "Too few outcomes have come since the published one to compare them."
    learned = outcome_pipeline.train(course, rival)
    return learned, learned.verdict or Verdict(True, unopposed)


def refresh(lease: Lease, changes: snapshot.Snapshot | None = None) -> Outcome:
    """`changes` were read before the lease was taken, and are used if they still apply."""
    lease.stage("Reading")
    with lease.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        if changes is None or changes.dataset != dataset:
            changes = _read_changes(cursor, dataset)
        ids = dataset.model_id, dataset.predictor_id
        states = _states(cursor, *ids) if changes else []
    if changes is None:
        with lease.transaction() as cursor:
            return lease.finish(cursor, Outcome(dataset.model_id))
    return _fill_and_publish(lease, states, changes, *ids)


def rollback(lease: Lease) -> Outcome:
    lease.stage("Reading")
    with lease.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, lease.job.dataset)
        chosen = {"model_id": dataset.model_id, "predictor_id": dataset.predictor_id}
        for wanted in lease.job.arguments.values():
            chosen |= call(cursor, "pgmiss_private.models_to_restore", dataset.name, wanted)
        states = _states(cursor, *chosen.values())
        data = snapshot.read(cursor, dataset, everyone=True)
    return _fill_and_publish(lease, states, data, *chosen.values())


def evaluate(server: Server, name: str, methods: Sequence[str], seed: int) -> Evaluation:
    """Not a job: it writes nothing."""
    with server.transaction(snapshot=True) as cursor:
        dataset = snapshot.find(cursor, name)
        settings = Recipe.read(cursor, dataset, {"seed": seed}).imputer[1]
        data, target = snapshot.read(cursor, dataset, everyone=True), target_of(dataset)
    scores = assessment.compare(data.panel, methods, settings)
    if target is None:
        return Evaluation(scores, None, None)
    signal = assessment.missingness_signal(data.with_outcome, target, seed)
    return Evaluation(scores, dataset.target["label"], signal)


def _states(cursor: Cursor, *ids: int | None) -> list[bytes]:
    return [publish.load_model(cursor, each) if each else b"" for each in ids]


def _earlier(
    cursor: Cursor, kind: type[Stored], model_id: int | None, force: bool
) -> tuple[Stored | None, str]:
    """The published model, to beat or to build on; and what to say if it is not compared."""
    unfit = "There was no model for the present settings to compare it with."
    if force or model_id is None:
        return None, "It was forced, and so not compared." if force else unfit
    try:
        return kind.from_bytes(publish.load_model(cursor, model_id)), unfit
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


def _fill(
    lease: Lease, model: Model, predictor: OutcomeModel | None, data: snapshot.Snapshot
) -> Fills:
    fills = model.fill(data.panel, on_progress=lambda done: lease.stage("Filling", done))
    fills = replace(fills, forecasts=tuple(model.forecast(data.panel)))
    if model.drawer and len(data.panel):
        lease.stage("Drawing")
        fills = replace(fills, draws=model.drawer.draw(data.with_outcome, fills))
    if predictor and len(data.panel):
        lease.stage("Predicting")
        fills = replace(fills, predictions=predictor.predict(data.with_outcome))
    lease.stage("Publishing")
    return fills


def _fill_and_publish(
    lease: Lease,
    states: list[bytes],
    data: snapshot.Snapshot,
    model_id: int,
    predictor_id: int | None,
) -> Outcome:
    predictor = OutcomeModel.from_bytes(states[1]) if predictor_id else None
    fills = _fill(lease, Model.from_bytes(states[0]), predictor, data)
    with lease.transaction() as cursor:
        publish.lock(cursor, data.dataset)
        return lease.finish(cursor, _publish(cursor, data, fills, model_id, predictor_id))


def _publish(
    cursor: Cursor, data: snapshot.Snapshot, fills: Fills, model_id: int, predictor_id: int | None
) -> Outcome:
    publish.publish(cursor, data, fills, model_id, predictor_id)
    counts = sum(np.bincount(line, minlength=len(fills.origins)) for line in fills.sources)
    filled, empty = dict[str, int](), dict[str, int]()
    for origin, count in list(zip(fills.origins, np.asarray(counts).tolist(), strict=True))[1:]:
        if count and origin.method:
            filled[origin.method] = filled.get(origin.method, 0) + count
        elif count:
            empty[origin.status] = count
    predicted = len(fills.predictions.rows) if fills.predictions else 0
    return Outcome(
        model_id, len(data.hashes), filled, empty, predictor_id=predictor_id, predicted=predicted
    )


def _store(
    cursor: Cursor,
    data: snapshot.Snapshot,
    model: Model | OutcomeModel,
    scores: list[Score],
    verdict: Verdict,
) -> int:
    facts: dict[str, Any] = {"options": as_json(model.options), "summary": model.summary()}
    facts |= {"draws": 0, "shift": {}}
    if isinstance(model, Model):
        facts |= {"draws": model.drawer.count, "shift": model.drawer.shift} if model.drawer else {}
        libraries = list(model.method.libraries)
        facts |= {"method": model.method.name, "seed": model.method.settings.seed}
        facts |= {"parameters": model.parameters(), "is_predictor": False}
    else:
        libraries = [name for each in model.members for name in each.libraries]
        facts |= {"method": model.name, "seed": model.seed, "parameters": {}, "is_predictor": True}
    facts["versions"] = {"pgmiss": __version__, "python": platform.python_version()}
    facts["versions"] |= {library: version(library) for library in libraries}
    facts["verdict"] = verdict.reason
    return publish.store_model(cursor, data, model.to_bytes(), facts, map(asdict, scores))
