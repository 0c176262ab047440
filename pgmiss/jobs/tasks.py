"""Train, refresh and rollback: each plans in one snapshot, fills in batches, then publishes."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from pgmiss.core import executors
from pgmiss.core.results import JobResult
from pgmiss.db import catalog, plans, publish, registry, snapshot
from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.plans import Plan
from pgmiss.db.query import Cursor
from pgmiss.db.server import Server
from pgmiss.db.snapshot import Snapshot
from pgmiss.errors import DatabaseError
from pgmiss.jobs import assessment, drift, filling
from pgmiss.jobs.assessment import Evaluation
from pgmiss.jobs.config import TrainConfig, target_of
from pgmiss.jobs.filling import Models
from pgmiss.jobs.lease import Lease, OnStage, acquire
from pgmiss.jobs.training import Training


def run(lease: Lease, cluster: str | None, changes: Plan | None = None) -> JobResult:
    """Do the leased job, on the Dask `cluster` if one is given.

    `changes` is a refresh's plan from before the lease was taken, which is used if it still holds.
    """
    with executors.using(cluster):
        with lease.transaction() as cursor:
            (plans.review if lease.job.task == "train" else plans.catch_up)(
                cursor, lease.job.dataset
            )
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
            arguments = registry.to_restore(cursor, name, arguments.get("model_id"))
        elif not plans.is_behind(cursor, name) and not (changes := _changes(cursor, dataset)):
            return JobResult(dataset.model_id)
    with acquire(server, name, task, arguments, on_stage) as lease:
        return run(lease, cluster, changes)


def evaluate(server: Server, name: str, methods: Sequence[str], seed: int) -> Evaluation:
    """Compare methods on the sample that training would use. It writes nothing, so it is no job."""
    with server.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, name)
        policy = TrainConfig.read(cursor, dataset, {"seed": seed}).policy
        plan = plans.make(cursor, dataset, everyone=True)
        data, _ = snapshot.read_sample(cursor, plan, dataset.sampled_cells, seed)
    scores = assessment.compare(data.panel, methods, policy)
    if (outcome := dataset.target) is None:
        return Evaluation(scores, None, None)
    signal = assessment.missingness_signal(data.with_outcome, target_of(dataset, outcome), seed)
    return Evaluation(scores, outcome.label, signal)


def _train(lease: Lease, *remarks: str) -> JobResult:
    training = Training(lease, remarks)
    models, plan, rows = training.fit(), training.plan, training.all_rows
    if training.all_rejected:
        # The published models stay, so only the subjects that changed need filling.
        with lease.transaction(snapshot=True) as cursor:
            plan, rows = plans.make(cursor, plan.layout.dataset, everyone=False), None
    return _publish(lease, plan, models, rows, training)


def _refresh(lease: Lease, changes: Plan | None, reviewed: bool = False) -> JobResult:
    with lease.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, lease.job.dataset)
        if changes is None or changes.layout.dataset != dataset:
            changes = _changes(cursor, dataset)
        suspicious = changes and not reviewed and plans.needs_review(cursor, changes)
        if changes and not suspicious:
            models = Models.load(cursor, dataset.model_id, dataset.predictor_id)
            rows, drifted = drift.check(cursor, changes, models)
    if suspicious:
        with lease.transaction() as cursor:
            plans.review(cursor, dataset.name, changes)
        return _refresh(lease, changes, reviewed=True)
    if not changes:
        with lease.transaction() as cursor:
            return lease.finish(cursor, JobResult(dataset.model_id))
    if drifted and dataset.keep_fresh:
        return _train(lease, f"This refresh retrained, since {drifted.change}.")
    _refuse_if_invalid(dataset, drifted)
    return _publish(lease, changes, models, rows)


def _rollback(lease: Lease) -> JobResult:
    with lease.transaction(snapshot=True) as cursor:
        dataset = catalog.attached(cursor, lease.job.dataset)
        ids = {"model_id": dataset.model_id, "predictor_id": dataset.predictor_id}
        # Checked again, since the settings may have changed while the job was queued.
        for wanted in lease.job.arguments.values():
            ids |= registry.to_restore(cursor, dataset.name, wanted)
        models, plan = Models.load(cursor, **ids), plans.make(cursor, dataset, everyone=True)
        rows, drifted = drift.check(cursor, plan, models)
    _refuse_if_invalid(dataset, drifted)
    return _publish(lease, plan, models, rows)


def _refuse_if_invalid(dataset: AttachedDataset, drifted: drift.Drift | None) -> None:
    if drifted and drifted.invalidates:
        raise DatabaseError(
            f"Since the model was trained, {drifted.change}, so its results would be wrong. Undo "
            f"that, or run: pgmiss train {dataset.name}",
            "PM005",
        )


def _changes(cursor: Cursor, dataset: AttachedDataset) -> Plan | None:
    """The plan of a refresh, or None if there is nothing to publish."""
    if dataset.model_id:
        changes = plans.make(cursor, dataset, everyone=False)
        return None if changes.empty else changes
    if dataset.kind == "readings":  # They are merged even with no model.
        return None
    raise DatabaseError(
        f"Dataset {dataset.name!r} has no model for its present settings. "
        f"Run: pgmiss train {dataset.name}",
        "PM005",
    )


def _publish(
    lease: Lease,
    plan: Plan,
    models: Models,
    rows: Snapshot | None,
    training: Training | None = None,
) -> JobResult:
    """Fill the plan's subjects. Then one transaction stores any new models and the results."""
    with closing(publish.ResultBuffer()) as buffer:
        result, counts = filling.fill(lease, plan, models, buffer, rows)
        with lease.transaction() as cursor:
            publish.lock(cursor, plan.layout.dataset)
            if training:
                result = training.store(cursor, result, counts if plan.everyone else None)
            names = (each.name for each in models.model.variables)
            publish.publish(cursor, plan, buffer, (models.model_id, models.predictor_id), names)
            return lease.finish(cursor, result)
