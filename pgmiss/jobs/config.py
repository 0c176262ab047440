"""What a train job fits: what it was asked to, else what was published last, else the defaults."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pgmiss.db import registry
from pgmiss.db.catalog import AttachedDataset, Outcome
from pgmiss.db.query import Cursor, build
from pgmiss.db.snapshot import Snapshot
from pgmiss.errors import InputError
from pgmiss.imputation import methods as imputers
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.prediction import predictors
from pgmiss.prediction.target import Target
from pgmiss.prediction.training_set import TrainingSet, prepare
from pgmiss.settings import defaults


@dataclass(frozen=True)
class TrainConfig:
    """The dataset's rules for filling, and a train job's arguments under their own names."""

    policy: FillPolicy
    options: dict[str, Any]
    method: str = defaults.METHOD
    predictor: str = defaults.PREDICTOR
    predictor_options: dict[str, Any] = field(default_factory=dict)
    draws: int = 0
    shift: dict[str, float] = field(default_factory=dict)
    force: bool = False

    @classmethod
    def read(cls, cursor: Cursor, dataset: AttachedDataset, arguments: Mapping[str, Any]) -> Self:
        """Raises InputError if a name or an option is wrong."""
        if not dataset.outcome and {"predictor", "predictor_options"} & arguments.keys():
            raise InputError(
                f"Dataset {dataset.name!r} has no outcome to predict. "
                f"Run: pgmiss set {dataset.name} --outcome COLUMN"
            )
        given = registry.train_arguments(cursor, dataset, arguments)
        seed, step = given.get("seed", 0), dataset.period if dataset.kind == "readings" else None
        policy = FillPolicy(dataset.direction, dataset.estimate, dataset.max_gap, seed, step)
        # jsonb has no infinite number, so an infinite half-life was stored as text.
        options = json.loads(json.dumps(given.get("options", {})).replace('"Infinity"', "Infinity"))
        config = build(cls, given | {"policy": policy, "options": options})
        if config.shift and not config.draws:
            raise InputError("A shift applies to draws. Ask for some, as with --draws 20.")
        imputers.create(config.method, policy, options)
        predictors.check(config.predictor, config.predictor_options)
        return config

    def training_set(self, data: Snapshot) -> TrainingSet | None:
        """What the predictor will learn from. None if the dataset has no outcome."""
        if (outcome := data.layout.dataset.target) is None:
            return None
        return prepare(
            data.with_outcome,
            target_of(data.layout.dataset, outcome),
            self.predictor,
            self.predictor_options,
            self.policy.seed,
            outcome.confirm,
        )


def target_of(dataset: AttachedDataset, outcome: Outcome) -> Target:
    return Target(
        outcome.name,
        outcome.threshold,
        in_words=outcome.storage not in ("number", "boolean"),
        ahead=outcome.ahead,
        horizon=outcome.horizon,
        tolerance=outcome.tolerance or 0,
        until=outcome.until,
        dated=outcome.dated,
        step=dataset.period,
        row_length=dataset.period if dataset.period and dataset.kind == "readings" else 0,
    )
