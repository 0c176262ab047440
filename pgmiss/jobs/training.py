"""A train job's own part: fitting on a sample of subjects, and choosing the models to publish."""

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from pgmiss.core.panel import Panel
from pgmiss.core.results import JobResult, describe_landmark
from pgmiss.db import catalog, datasets, publish, snapshot
from pgmiss.db import plan as plans
from pgmiss.db.catalog import AttachedDataset
from pgmiss.db.query import Cursor
from pgmiss.errors import PgmissError
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation import gate
from pgmiss.imputation import training as imputer_training
from pgmiss.imputation.model import Model
from pgmiss.inference.draws import MultipleImputer
from pgmiss.jobs.candidates import Candidate
from pgmiss.jobs.config import TrainConfig
from pgmiss.jobs.filling import Models, Tally
from pgmiss.jobs.lease import Lease
from pgmiss.prediction import training as predictor_training
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.training_set import TrainingSet

Stored = TypeVar("Stored", Model, OutcomeModel)

# As much as any method learns from. Outcomes can be scarce, so a predictor gets more.
_CELLS, _CELLS_WITH_OUTCOME = 8_000_000, 40_000_000
_NO_INCUMBENT = "There was no model for the present settings to compare it with."


def sample_cells(dataset: AttachedDataset) -> int:
    return _CELLS_WITH_OUTCOME if dataset.outcome else _CELLS


@dataclass(frozen=True)
class _Incumbent(Generic[Stored]):
    """The model to beat, or to build on; or with none, why not."""

    model: Stored | None
    why_none: str = _NO_INCUMBENT


class Training:
    def __init__(self, lease: Lease, remarks: tuple[str, ...] = ()) -> None:
        self._lease, self._force = lease, lease.job.arguments.get("force", False)
        with lease.transaction(snapshot=True) as cursor:
            self._dataset = dataset = catalog.attached(cursor, lease.job.dataset)
            # A wrong option fails before a long read.
            self._config = TrainConfig.read(cursor, dataset, lease.job.arguments)
            self.plan, seed = plans.make(cursor, dataset, True), self._config.imputer[1].seed
            self._data, whole = snapshot.read_sample(cursor, self.plan, sample_cells(dataset), seed)
            self._unmatched = datasets.match_outcomes(cursor, dataset.name, required=True)
            self._last_id = dataset.model_id or publish.last_published(cursor, dataset)
            self._imputer = self._load(cursor, Model, self._last_id)
            self._predictor = self._load(cursor, OutcomeModel, dataset.predictor_id)
        self.all_rows = self._data if whole else None
        self._new: list[Candidate] = []
        self._remarks = list(remarks)
        self._check_incumbents()

    def fit(self) -> Models:
        """The models to publish: for each sort the new one, unless it lost."""
        config, data = self._config, self._data
        # First, since they may be refused.
        if config.draws:
            MultipleImputer.check(
                data.panel, config.draws, config.shift, config.imputer[1], self.plan.rows
            )
        training_set = config.training_set(data)
        imputer = self._fit_imputer()
        return (
            Models(*imputer, *self._fit_predictor(training_set))
            if training_set
            else Models(*imputer)
        )

    @property
    def changes_nothing(self) -> bool:
        return not any(each.verdict.publish for each in self._new)

    def store(self, cursor: Cursor, outcome: JobResult, tally: Tally | None) -> JobResult:
        rows = tally.rows if tally else len(self._data.panel) if self.all_rows else self.plan.rows
        for new in self._new:
            new.store(cursor, self._data, rows, len(self.plan.subjects), tally)
            reason = new.verdict.reason
            if isinstance(new.model, Model):
                outcome = replace(outcome, trained_model_id=new.id, verdict=reason)
            else:
                outcome = replace(outcome, trained_predictor_id=new.id, predictor_verdict=reason)
        return replace(outcome, remarks=tuple(self._remarks))

    def _load(self, cursor: Cursor, kind: type[Stored], model_id: int | None) -> _Incumbent[Stored]:
        if self._force:
            return _Incumbent(None, "It was forced, and so not compared.")
        if model_id is None:
            return _Incumbent(None)
        try:
            return _Incumbent(kind.from_bytes(publish.load_model(cursor, model_id)))
        except PgmissError:
            return _Incumbent(
                None, "The published model could not be read, so it was not compared."
            )

    def _check_incumbents(self) -> None:
        """One that does not fit today's settings or units can neither judge nor stay."""
        model, panel = self._imputer.model, self._data.panel
        if model and not self._dataset.model_id:
            model = gate.carry_over(model, panel.variables, self._config.imputer[1])
            self._imputer = _Incumbent(model)
        if model and (why := _rescaled(model, panel)):
            self._imputer, self._predictor = _Incumbent(None, why), _Incumbent(None, why)
        predictor = self._predictor.model
        if predictor and (why := _rescaled(predictor, self._data.with_outcome)):
            self._predictor = _Incumbent(None, why)

    def _fit_imputer(self) -> tuple[int, bytes]:
        config, incumbent, panel = self._config, self._imputer.model, self._data.panel
        published = incumbent if self._dataset.model_id else None
        trained = imputer_training.train(
            panel, *config.imputer, incumbent, self._lease.stage, published
        )
        model, verdict = trained.model, trained.verdict or Verdict(True, self._imputer.why_none)
        if config.draws:
            self._lease.stage("Learning to draw")
            target, seed = self._dataset.target, config.imputer[1].seed
            given = (config.draws, config.shift, seed, target.name if target else None)
            model.sampler = MultipleImputer.fit(self._data.with_outcome, *given)
        if trained.beaten_by and verdict.publish and not self._force:
            verdict = gate.lost_to_baseline(model, incumbent, *trained.beaten_by)
        if verdict.publish:
            chosen = self._add(model, trained.scores, verdict)
        elif published and self._dataset.model_id:
            self._add(model, trained.scores, verdict)
            return self._dataset.model_id, published.to_bytes()
        else:
            chosen = self._stand_in(trained)
            reason = f"{verdict.reason} Model {chosen.id} fills instead. {chosen.verdict.reason}"
            self._add(model, trained.scores, replace(verdict, reason=reason))
        return chosen.id, chosen.state

    def _stand_in(self, lost: imputer_training.Trained) -> Candidate:
        """What to publish when the new model has lost, and no other is published."""
        if withdrawn := self._imputer.model:
            verdict = Verdict(True, f"It is model {self._last_id} under the present settings.")
            return self._add(withdrawn, [], verdict, copy_of=self._last_id)
        assert lost.beaten_by
        name, settings = lost.beaten_by[0], self._config.imputer[1]
        baseline = imputer_training.train(self._data.panel, name, settings, {})
        baseline.model.sampler = lost.model.sampler
        reason = f"It is {name}, and a retrain tries {lost.model.method.name} again."
        return self._add(
            baseline.model, baseline.scores, Verdict(True, reason), in_place_of=lost.model
        )

    def _fit_predictor(self, training_set: TrainingSet) -> tuple[int | None, bytes]:
        """With none, the new one has lost to the baseline and there is no other."""
        self._lease.stage("Learning the outcome")
        incumbent = self._predictor.model
        trained = predictor_training.train(training_set, incumbent)
        too_few = "There are too few outcomes to compare it with the published one."
        verdict = trained.verdict
        if verdict is None or self._force:
            verdict = Verdict(True, too_few if incumbent else self._predictor.why_none)
        reason = f"{verdict.reason} {trained.fallback}".rstrip()
        new = self._add(trained.model, trained.scores, replace(verdict, reason=reason))
        self._remarks += filter(None, [self._unmatched, describe_landmark(trained.model.summary())])
        if verdict.publish:
            return new.id, new.state
        return (self._dataset.predictor_id, incumbent.to_bytes()) if incumbent else (None, b"")

    def _add(
        self, model: Model | OutcomeModel, scores: list[Score], verdict: Verdict, **origin: Any
    ) -> Candidate:
        with self._lease.transaction() as cursor:
            new = Candidate(publish.new_model_id(cursor), model, scores, verdict, **origin)
        if (fault := model.summary().get("gpu_fault")) and not new.copy_of:
            self._remarks.append(f"Model {new.id} was trained on the CPU. {fault}")
        self._new.append(new)
        return new


def _rescaled(model: Model | OutcomeModel, panel: Panel) -> str | None:
    names = ", ".join(map(repr, model.fingerprints.compare(panel, representative=True).rescaled))
    return (
        f"The unit or the codes of {names} changed, so the last one could not stay."
        if names
        else None
    )
