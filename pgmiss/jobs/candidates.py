"""Newly trained models, and the record that is stored with each, published or not."""

import platform
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from pgmiss import __version__
from pgmiss.db import publish
from pgmiss.db.query import Cursor
from pgmiss.db.server import as_json
from pgmiss.db.snapshot import Snapshot
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation.model import Model
from pgmiss.jobs.filling import Tally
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
        self, cursor: Cursor, sample: Snapshot, rows: int, subjects: int, tally: Tally | None
    ) -> None:
        """`sample` is what it learned from, of a dataset with so many rows and subjects. `tally` is
        of all of them."""
        facts = _facts(self.model)
        facts |= {"id": self.id, "rows": rows, "subjects": subjects}
        facts |= {"verdict": self.verdict.reason, "concern": self.verdict.concern}
        if lost := self.in_place_of:
            asked = {"method": lost.method.name, "options": as_json(lost.options)}
            facts["summary"] |= {"in_place_of": asked}
        if tally:
            # Of all rows and not of the sample, since drift is worked out from it.
            for name, learned in facts["parameters"].items():
                learned["missing_share"] = tally.missing[name] / max(rows, 1)
        publish.store_model(cursor, sample, self.state, facts, map(asdict, self.scores))
        if self.copy_of:
            publish.share_record(cursor, self.id, self.copy_of)


def _facts(model: Model | OutcomeModel) -> dict[str, Any]:
    facts: dict[str, Any] = {"options": as_json(model.options), "summary": model.summary()}
    facts |= {"draws": 0, "shift": {}}
    if isinstance(model, Model):
        facts |= (
            {"draws": model.sampler.count, "shift": model.sampler.shift} if model.sampler else {}
        )
        libraries = list(model.method.libraries)
        facts |= {"method": model.method.name, "seed": model.method.policy.seed}
        facts |= {"parameters": model.parameters(), "is_predictor": False}
    else:
        libraries = [name for each in model.members for name in each.libraries]
        facts |= {"method": model.name, "seed": model.seed, "parameters": {}, "is_predictor": True}
    facts["versions"] = {"pgmiss": __version__, "python": platform.python_version()}
    facts["versions"] |= {library: version(library) for library in libraries}
    return facts
