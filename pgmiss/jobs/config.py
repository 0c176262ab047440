"""What a train job is to fit: as it was asked, else as the last time, else the defaults."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pgmiss.db import publish
from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.query import Cursor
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
    imputer: tuple[str, FillPolicy, dict[str, Any]]
    predictor: tuple[str, dict[str, Any]]
    draws: int
    shift: dict[str, float]

    @classmethod
    def read(cls, cursor: Cursor, dataset: AttachedDataset, arguments: Mapping[str, Any]) -> Self:
        """Raises InputError if a name or an option is wrong."""
        if not dataset.outcome and {"predictor", "predictor_options"} & arguments.keys():
            raise InputError(
                f"Dataset {dataset.name!r} has no outcome to predict. "
                f"Run: pgmiss set {dataset.name} --outcome COLUMN"
            )
        given = publish.train_arguments(cursor, dataset, arguments)
        step = dataset.period if dataset.kind == "readings" else None
        settings = FillPolicy(
            dataset.direction, dataset.estimate, dataset.max_gap, given.get("seed", 0), step
        )
        options = json.loads(json.dumps(given.get("options", {})).replace('"Infinity"', "Infinity"))
        config = cls(
            (given.get("method", defaults.METHOD), settings, options),
            (given.get("predictor", defaults.PREDICTOR), given.get("predictor_options", {})),
            given.get("draws", 0),
            given.get("shift", {}),
        )
        if config.shift and not config.draws:
            raise InputError("A shift applies to draws. Ask for some, as with --draws 20.")
        imputers.create(*config.imputer)
        predictors.check(*config.predictor)
        return config

    def training_set(self, data: Snapshot) -> TrainingSet | None:
        """None with no outcome."""
        outcome, target = data.layout.dataset.target, target_of(data.layout.dataset)
        if outcome is None or target is None:
            return None
        seed, confirmed = self.imputer[1].seed, outcome.confirm
        return prepare(data.with_outcome, target, *self.predictor, seed, confirmed)


def target_of(dataset: AttachedDataset) -> Target | None:
    if (about := dataset.target) is None:
        return None
    return Target(
        about.name,
        about.threshold,
        in_words=about.storage not in ("number", "boolean"),
        ahead=about.ahead,
        horizon=about.horizon,
        tolerance=about.tolerance or 0,
        until=about.until,
        dated=about.dated,
        step=dataset.period,
        row_length=dataset.period if dataset.period and dataset.kind == "readings" else 0,
    )
