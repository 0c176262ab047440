"""Newly trained models. Each is stored with its scores and verdict, whether published or not."""

import platform
from collections import Counter
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version

from pgmiss import __version__
from pgmiss.db import registry
from pgmiss.db.query import Cursor
from pgmiss.db.server import as_json
from pgmiss.db.snapshot import Snapshot
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation.model import Model
from pgmiss.prediction.model import OutcomeModel


@dataclass(frozen=True)
class Candidate:
    id: int
    model: Model | OutcomeModel
    scores: list[Score]
    verdict: Verdict
    copy_of: int | None = None  # a stored model, whose scores and record of training it shares
    in_place_of: Model | None = None  # for a baseline, the model that lost to it

    @cached_property
    def state(self) -> bytes:
        return self.model.to_bytes()

    def store(
        self,
        cursor: Cursor,
        sample: Snapshot,
        rows: int,
        subjects: int,
        missing: Counter[str] | None,
    ) -> None:
        """Store it as trained on `sample`, of a dataset with that many rows and subjects.

        `missing` counts each variable's missing cells in the whole dataset, if all was read.
        """
        row = self._row(rows, subjects, sample.layout.has_dates)
        if lost := self.in_place_of:
            row.summary["in_place_of"] = {
                "method": lost.method.name,
                "options": as_json(lost.options),
            }
        if missing is not None:
            # Drift is measured from this share, so it is of all rows and not of the sample.
            for name, learned in row.parameters.items():
                learned["missing_share"] = missing[name] / max(rows, 1)
        registry.store(cursor, row, self.state, sample, map(asdict, self.scores))
        if self.copy_of:
            registry.copy_history(cursor, self.id, self.copy_of)

    def _row(self, rows: int, subjects: int, dates: bool) -> registry.ModelRow:
        if isinstance(model := self.model, Model):
            method = model.method
            name, seed, libraries = method.name, method.policy.seed, method.libraries
            parameters, sampler = model.parameters(dates), model.sampler
        else:
            name, seed, parameters, sampler = model.name, model.seed, {}, None
            libraries = tuple(library for each in model.members for library in each.libraries)
        return registry.ModelRow(
            id=self.id,
            is_predictor=isinstance(model, OutcomeModel),
            method=name,
            options=as_json(model.options),
            seed=seed,
            parameters=parameters,
            summary=model.summary(),
            versions={"pgmiss": __version__, "python": platform.python_version()}
            | {library: version(library) for library in libraries},
            draws=sampler.count if sampler else 0,
            shift=sampler.shift if sampler else {},
            row_count=rows,
            subject_count=subjects,
            verdict=self.verdict.reason,
            concern=self.verdict.concern,
        )
