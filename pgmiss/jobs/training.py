"""Fitting new models on a sample of subjects, and choosing between them and the published ones."""

from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from pgmiss.core.panel import Panel
from pgmiss.core.results import JobResult, describe_landmark
from pgmiss.db import catalog, datasets, plans, registry, snapshot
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
from pgmiss.jobs.filling import FillCounts, Models
from pgmiss.jobs.lease import Lease
from pgmiss.prediction import training as predictor_training
from pgmiss.prediction.model import OutcomeModel
from pgmiss.prediction.training_set import TrainingSet

Stored = TypeVar("Stored", Model, OutcomeModel)


@dataclass(frozen=True)
class _Incumbent(Generic[Stored]):
    """The stored model that a new one is compared with, or the reason that there is none."""

    model: Stored | None
    why_none: str = "There was no model for the present settings to compare it with."


class Training:
    """One train job. Making it reads the data; then come `fit` and, when publishing, `store`."""

    def __init__(self, lease: Lease, remarks: tuple[str, ...] = ()) -> None:
        self._lease, self._remarks = lease, list(remarks)
        self._candidates: list[Candidate] = []
        with lease.transaction(snapshot=True) as cursor:
            self._dataset = dataset = catalog.attached(cursor, lease.job.dataset)
            # A wrong option fails before a long read.
            self._config = TrainConfig.read(cursor, dataset, lease.job.arguments)
            self.plan, seed = plans.make(cursor, dataset, everyone=True), self._config.policy.seed
            self._data, whole = snapshot.read_sample(cursor, self.plan, dataset.sampled_cells, seed)
            self._unmatched = datasets.match_outcomes(cursor, dataset.name, required=True)
            self._last_id = dataset.model_id or registry.last_published(cursor, dataset)
            self._imputer = self._load(cursor, Model, self._last_id)
            self._predictor = self._load(cursor, OutcomeModel, dataset.predictor_id)
        self.all_rows = self._data if whole else None
        self._check_incumbents()

    def fit(self) -> Models:
        """The imputer and the predictor to publish. Each is the new one, unless that lost."""
        config, data = self._config, self._data
        # These two can refuse the data, so they come before any slow fitting.
        if config.draws:
            MultipleImputer.check(
                data.panel, config.draws, config.shift, config.policy, self.plan.rows
            )
        training_set = config.training_set(data)
        imputer = self._fit_imputer()
        predictor = self._fit_predictor(training_set) if training_set else (None, b"")
        return Models(*imputer, *predictor)

    @property
    def all_rejected(self) -> bool:
        return not any(each.verdict.publish for each in self._candidates)

    def store(self, cursor: Cursor, result: JobResult, counts: FillCounts | None) -> JobResult:
        """Store every new model, and add their verdicts to `result`.

        `counts` are of the whole dataset, or None if only changed subjects were filled.
        """
        rows = counts.rows if counts else len(self._data.panel) if self.all_rows else self.plan.rows
        missing = counts.missing if counts else None
        for new in self._candidates:
            new.store(cursor, self._data, rows, len(self.plan.subjects), missing)
            reason = new.verdict.reason
            if isinstance(new.model, Model):
                result = replace(result, trained_model_id=new.id, verdict=reason)
            else:
                result = replace(result, trained_predictor_id=new.id, predictor_verdict=reason)
        return replace(result, remarks=tuple(self._remarks))

    def _load(self, cursor: Cursor, kind: type[Stored], model_id: int | None) -> _Incumbent[Stored]:
        if self._config.force:
            return _Incumbent(None, "It was forced, and so not compared.")
        if model_id is None:
            return _Incumbent(None)
        try:
            return _Incumbent(kind.from_bytes(registry.load(cursor, model_id)))
        except PgmissError:
            return _Incumbent(
                None, "The published model could not be read, so it was not compared."
            )

    def _check_incumbents(self) -> None:
        """Drop an incumbent that does not suit the present settings or units."""
        model, panel = self._imputer.model, self._data.panel
        if model and not self._dataset.model_id:
            model = gate.carry_over(model, panel.variables, self._config.policy)
            self._imputer = _Incumbent(model)
        if model and (why := _rescaled(model, panel)):
            self._imputer, self._predictor = _Incumbent(None, why), _Incumbent(None, why)
        predictor = self._predictor.model
        if predictor and (why := _rescaled(predictor, self._data.with_outcome)):
            self._predictor = _Incumbent(None, why)

    def _fit_imputer(self) -> tuple[int, bytes]:
        """The id and state to publish."""
        config, incumbent, panel = self._config, self._imputer.model, self._data.panel
        published = incumbent if self._dataset.model_id else None
        trained = imputer_training.train(
            panel,
            config.method,
            config.policy,
            config.options,
            incumbent,
            self._lease.stage,
            published,
        )
        model, verdict = trained.model, trained.verdict or Verdict(True, self._imputer.why_none)
        if config.draws:
            self._lease.stage("Learning to draw")
            target, seed = self._dataset.target, config.policy.seed
            given = (config.draws, config.shift, seed, target.name if target else None)
            model.sampler = MultipleImputer.fit(
                model.for_draws(self._data.with_outcome, config.shift), *given
            )
        if trained.beaten_by and verdict.publish and not self._config.force:
            verdict = gate.lost_to_baseline(model, incumbent, *trained.beaten_by)
        if verdict.publish:
            chosen = self._add(model, trained.scores, verdict)
        elif published and self._dataset.model_id:
            self._add(model, trained.scores, verdict)
            return self._dataset.model_id, published.to_bytes()
        else:
            chosen = self._fallback(trained)
            reason = f"{verdict.reason} Model {chosen.id} fills instead. {chosen.verdict.reason}"
            self._add(model, trained.scores, replace(verdict, reason=reason))
        return chosen.id, chosen.state

    def _fallback(self, lost: imputer_training.Trained) -> Candidate:
        """What to publish when the new imputer has lost and no other is published.

        That is the model which a change of settings withdrew, or else the baseline that won.
        """
        if withdrawn := self._imputer.model:
            verdict = Verdict(True, f"It is model {self._last_id} under the present settings.")
            return self._add(withdrawn, [], verdict, copy_of=self._last_id)
        assert lost.beaten_by
        name = lost.beaten_by[0]
        baseline = imputer_training.train(self._data.panel, name, self._config.policy, {})
        baseline.model.sampler = lost.model.sampler
        reason = f"It is {name}, and a retrain tries {lost.model.method.name} again."
        return self._add(
            baseline.model, baseline.scores, Verdict(True, reason), in_place_of=lost.model
        )

    def _fit_predictor(self, training_set: TrainingSet) -> tuple[int | None, bytes]:
        """The id and state to publish. No id if the new one lost and there is no other."""
        self._lease.stage("Learning the outcome")
        incumbent = self._predictor.model
        trained = predictor_training.train(training_set, incumbent)
        too_few = "There are too few outcomes to compare it with the published one."
        verdict = trained.verdict
        if verdict is None or self._config.force:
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
            new = Candidate(registry.next_id(cursor), model, scores, verdict, **origin)
        if (fault := model.summary().get("gpu_fault")) and not new.copy_of:
            self._remarks.append(f"Model {new.id} was trained on the CPU. {fault}")
        self._candidates.append(new)
        return new


def _rescaled(model: Model | OutcomeModel, panel: Panel) -> str:
    """Why the model cannot be kept, if a variable's scale has changed. Otherwise empty."""
    names = ", ".join(map(repr, model.fingerprints.compare(panel, representative=True).rescaled))
    return names and f"The unit or the codes of {names} changed, so the last one could not stay."
