"""A trained model of an outcome: its predictors and their blend, and how it is stored."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from pgmiss.core import storage
from pgmiss.core.fills import Predictions
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Floats, Ints, Panel, Variable
from pgmiss.core.storage import Arrays, section
from pgmiss.prediction import families, limits, predictors
from pgmiss.prediction.blend import Blend, spline_basis
from pgmiss.prediction.entries import Entries
from pgmiss.prediction.features import FeatureTable, feature_count
from pgmiss.prediction.predictors.base import Predictor
from pgmiss.prediction.target import Target

_BATCH_FEATURES, _BATCH_ROWS = 10_000_000, 20_000


@dataclass
class OutcomeModel:
    """`name` and `options` are the predictor's that was asked for; `members` are those it blends.

    The keys of `learned` are part of the stored format. Besides the arrays of `fit_layout`,
    `Fingerprints` and `Family.calibration`, it has:

    - `weights` and `shift`: the `Blend`.
    - `stages`: the knots of its spline.
    - `bounds`: the range that a predicted number is clipped to.
    - `trained_rows`: the `Entries.label_keys` that it was trained on.
    - `skill`: its held-out `SkillScore`, or empty.
    - `landmark`: for a per-subject outcome, the time at which it was scored.
    """

    name: str
    options: dict[str, Any]
    seed: int
    family: families.Family
    variables: tuple[Variable, ...]
    members: list[Predictor]
    learned: Arrays

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of_model(self.variables, self.learned)

    def member_scores(self, table: FeatureTable) -> Floats:
        """(members, the table's rows, outputs), not calibrated."""
        everything = np.ones(len(table.entries), bool)
        return np.array([each.predict(table, everything) for each in self.members])

    def predict(self, panel: Panel, stated_level: str | None = None) -> Predictions:
        """A prediction for each entry, from its subject's observed values up to it.

        Of two classes, `stated_level` is the one whose probability is shown.
        """
        entries = Entries.of(
            limits.resolved(panel.aligned(self.variables), self.learned), self.family
        )
        trained_on = np.isin(entries.label_keys, self.learned["trained_rows"])
        scores, time = self._scores(entries), entries.progress[0]
        expected, columns = self.family.predict(scores, time, self.learned, stated_level)
        return Predictions(entries.rows, trained_on, expected, columns)

    def _scores(self, entries: Entries) -> Floats:
        """(entries, outputs), calibrated."""
        learned, outputs = self.learned, self.family.outputs
        blend = Blend(learned["weights"], learned["shift"].reshape(-1, outputs))

        def score(rows: Ints) -> Floats:
            table = FeatureTable(entries.take(rows), np.arange(len(rows)), learned)
            basis = spline_basis(table.entries.progress, learned["stages"])
            return blend(self.member_scores(table), basis)

        size = min(_BATCH_FEATURES // feature_count(learned), _BATCH_ROWS)
        names = [each.name for each in self.members]
        parts = predictors.in_parallel(names, score, entries.inputs.batches(size))
        return np.vstack([np.empty((0, outputs)), *parts])

    def summary(self) -> dict[str, Any]:
        """The `summary` of pgmiss.models."""
        target, weights = self.family.target, self.learned["weights"]
        about: dict[str, Any] = {"outcome": target.name, "classes": list(self.family.classes)}
        if "landmark" in self.learned:
            about |= {"scored_at": self.learned["landmark"].item(), "dated": target.dated}
        blend = {}
        for member, share in zip(self.members, weights / max(weights.sum(), 1e-12), strict=True):
            about |= member.summary()
            blend[member.name] = round(float(share), 3)
        curve = self.learned.get("curve", np.empty((2, 0))).round(4).tolist()
        return about | {"blend": blend, "calibration": curve}

    def to_bytes(self) -> bytes:
        coding = asdict(self.family)
        description = {
            "predictor": self.name,
            "options": self.options,
            "seed": self.seed,
            "target": coding.pop("target"),
            "coding": coding,
            "variables": [asdict(each) for each in self.variables],
            "members": [each.name for each in self.members],
        }
        states = {each.name: each.state for each in self.members}
        return storage.save(description, {"model": self.learned, **states})

    @classmethod
    @storage.reading()
    def from_bytes(cls, data: bytes) -> Self:
        described, tensors = storage.load(data)
        seed, options = described["seed"], described["options"]
        members = [predictors.create(name, seed, options) for name in described["members"]]
        for each in members:
            each.state = section(tensors, f"{each.name}.")
        family = families.create(Target(**described["target"]), **described["coding"])
        variables = storage.variables(described["variables"])
        # A model of release 0.3.0 has no knots. A single one makes the spline flat.
        learned = {"stages": np.zeros((2, 1))} | section(tensors, "model.")
        return cls(described["predictor"], options, seed, family, variables, members, learned)
