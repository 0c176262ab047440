"""The jobs: each plans in one snapshot, fills its subjects in batches, then publishes at once."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from pgmiss.core import executors
from pgmiss.core.results import JobResult
from pgmiss.db import catalog, publish, snapshot
from pgmiss.db import plan as plans
from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.plan import Plan
from pgmiss.db.query import Cursor
from pgmiss.db.server import Server
from pgmiss.db.snapshot import Snapshot
from pgmiss.errors import DatabaseError
from pgmiss.jobs import assessment, filling
from pgmiss.jobs.assessment import Evaluation
from pgmiss.jobs.config import TrainConfig, target_of
from pgmiss.jobs.drift import check_fit
from pgmiss.jobs.filling import Models, Tally
from pgmiss.jobs.lease import Lease, OnStage, here
from pgmiss.jobs.training import Training, sample_cells


def run(lease: Lease, cluster: str | None, changes: Plan | None = None) -> JobResult:
    """`changes` were found before the lease was taken, and a refresh uses them if they still
    apply."""
    with executors.using(cluster):
        with lease.transaction() as cursor:
            plans.catch_up(cursor, lease.job.dataset)
        lease.stage("Reading")
        if lease.job.task == "refresh":
            return _refresh(lease, changes)
        return {"train": _train, "rollback": _rollback}[lease.job.task](lease)


def run_here(
    server: Server,
    name: str,
    task: str,
    arguments: dict[str, Any],
    on_stage: OnStage,
    cluster: str | None,
) -> JobResult:
    """Run a job in this process. A wrong request, or a refresh with no change, writes nothing."""
    on_stage("Reading")
    changes = None
    with server.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, name)
        if task == "train":
            TrainConfig.read(cursor, dataset, arguments)
        elif task == "rollback":
            arguments = publish.models_to_restore(cursor, name, arguments.get("model_id"))
        elif not plans.is_behind(cursor, name) and not (changes := _changes(cursor, dataset)):
            return JobResult(dataset.model_id)
    with here(server, name, task, arguments, on_stage) as lease:
        return run(lease, cluster, changes)


def evaluate(server: Server, name: str, methods: Sequence[str], seed: int) -> Evaluation:
    """Not a job: it writes nothing."""
    with server.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, name)
        settings = TrainConfig.read(cursor, dataset, {"seed": seed}).imputer[1]
        data, _ = snapshot.read_sample(
            cursor, plans.make(cursor, dataset, True), sample_cells(dataset), seed
        )
    scores = assessment.compare(data.panel, methods, settings)
    if (target := target_of(dataset)) is None:
        return Evaluation(scores, None, None)
    signal = assessment.missingness_signal(data.with_outcome, target, seed)
    return Evaluation(scores, dataset.target.label if dataset.target else None, signal)


def _train(lease: Lease, *remarks: str) -> JobResult:
    training = Training(lease, remarks)
    models, plan, rows = training.fit(), training.plan, training.all_rows
    if training.changes_nothing:
        # The night's new rows still get their fills, from the model that stays.
        with lease.transaction(snapshot=True) as cursor:
            plan, rows = plans.make(cursor, plan.layout.dataset, False), None
    return _publish(lease, plan, models, rows, training.store)


def _refresh(lease: Lease, changes: Plan | None) -> JobResult:
    with lease.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, lease.job.dataset)
        if changes is None or changes.layout.dataset != dataset:
            changes = _changes(cursor, dataset)
        if changes:
            models = _stored(cursor, dataset.model_id, dataset.predictor_id)
            rows, misfit = check_fit(cursor, changes, models)
    if not changes:
        with lease.transaction() as cursor:
            return lease.finish(cursor, JobResult(dataset.model_id))
    if misfit and dataset.keep_fresh:
        return _train(lease, f"This refresh retrained, since {misfit.what}.")
    if misfit:
        misfit.refuse_if_wrong(dataset.name)
    return _publish(lease, changes, models, rows)


def _rollback(lease: Lease) -> JobResult:
    with lease.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, lease.job.dataset)
        chosen = {"model_id": dataset.model_id, "predictor_id": dataset.predictor_id}
        for wanted in lease.job.arguments.values():
            chosen |= publish.models_to_restore(cursor, dataset.name, wanted)
        models, plan = _stored(cursor, **chosen), plans.make(cursor, dataset, True)
        rows, misfit = check_fit(cursor, plan, models)
    if misfit:
        misfit.refuse_if_wrong(dataset.name)
    return _publish(lease, plan, models, rows)


def _stored(cursor: Cursor, model_id: int | None, predictor_id: int | None) -> Models:
    assert model_id
    predictor = publish.load_model(cursor, predictor_id) if predictor_id else b""
    return Models(model_id, publish.load_model(cursor, model_id), predictor_id, predictor)


def _changes(cursor: Cursor, dataset: AttachedDataset) -> Plan | None:
    """None if there is nothing to publish."""
    if dataset.model_id is None and dataset.kind != "readings":
        raise DatabaseError(
            f"Dataset {dataset.name!r} has no model for its present settings. "
            f"Run: pgmiss train {dataset.name}",
            "PM005",
        )
    changes = plans.make(cursor, dataset, False) if dataset.model_id else None
    return None if changes is None or changes.empty else changes


def _publish(
    lease: Lease,
    plan: Plan,
    models: Models,
    rows: Snapshot | None = None,
    store: Callable[[Cursor, JobResult, Tally | None], JobResult] = lambda cursor, outcome, tally: (
        outcome
    ),
) -> JobResult:
    """`store` adds new models, in the same transaction. It gets a tally if that is of everyone."""
    with closing(publish.Spool()) as spool:
        tally = filling.fill(lease, plan, models, spool, rows)
        with lease.transaction() as cursor:
            publish.lock(cursor, plan.layout.dataset)
            outcome = store(cursor, tally.outcome(plan, models), tally if plan.everyone else None)
            names = (each.name for each in models.model.variables)
            publish.publish(cursor, plan, spool, (models.model_id, models.predictor_id), names)
            return lease.finish(cursor, outcome)
