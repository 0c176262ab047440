"""A train job's own part: fitting on a sample of subjects, judging the result, and storing it."""

import platform
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any, TypeVar

from pgmiss import __version__, gate, outcome_pipeline, pipeline
from pgmiss.db import plan as plans
from pgmiss.db import publish, snapshot
from pgmiss.db.server import Cursor, as_json, call
from pgmiss.draws import Drawer
from pgmiss.errors import PgmissError
from pgmiss.evaluation.comparison import Verdict
from pgmiss.evaluation.metrics import Score
from pgmiss.evaluation.scales import find_rescaled
from pgmiss.model import Model
from pgmiss.outcome_model import OutcomeModel
from pgmiss.results import Outcome, describe_landmark
from pgmiss.worker.filling import Models, Tally
from pgmiss.worker.lease import Lease
from pgmiss.worker.recipe import Recipe

Stored = TypeVar("Stored", Model, OutcomeModel)

# As much as any method learns from. Outcomes can be scarce, so a predictor gets more.
_CELLS, _CELLS_WITH_OUTCOME = 8_000_000, 40_000_000


def sample_cells(dataset: Any) -> int:
    return _CELLS_WITH_OUTCOME if dataset.outcome else _CELLS


@dataclass(frozen=True)
class _Candidate:
    id: int
    model: Model | OutcomeModel
    state: bytes
    scores: list[Score]
    verdict: Verdict
    copy_of: int | None = None  # a stored model, whose scores and record of training it shares
    in_place_of: Model | None = None  # for a baseline, the model that lost to it


class Training:
    def __init__(self, lease: Lease, remarks: tuple[str, ...] = ()) -> None:
        self._lease, force = lease, lease.job.arguments.get("force", False)
        with lease.transaction(snapshot=True) as cursor:
            self._dataset = dataset = plans.find(cursor, lease.job.dataset)
            # A wrong option fails before a long read.
            self._recipe = Recipe.read(cursor, dataset, lease.job.arguments)
            self.plan, seed = plans.make(cursor, dataset, True), self._recipe.imputer[1].seed
            self._data, whole = snapshot.read_sample(cursor, self.plan, sample_cells(dataset), seed)
            self._unmatched = call(cursor, "pgmiss_private.match_outcomes", dataset.name, True)
            self._last_id = dataset.model_id or publish.last_published(cursor, dataset)
            self._imputer = _earlier(cursor, Model, self._last_id, force)
            self._predictor = _earlier(cursor, OutcomeModel, dataset.predictor_id, force)
        self.all_rows = self._data if whole else None
        self._new: list[_Candidate] = []
        self._force, self._said = force, remarks
        self._forget_what_is_rescaled()

    def fit(self) -> Models:
        """The models to publish: for each sort the new one, unless it lost."""
        recipe, data, dataset = self._recipe, self._data, self._dataset
        # First, since they may be refused.
        if recipe.draws:
            Drawer.check(data.panel, recipe.draws, recipe.shift, recipe.imputer[1], self.plan.rows)
        course = recipe.course(data)
        imputer = self._fit_imputer()
        if course is None:
            return Models(*imputer)
        fitted = self._fit_predictor(course)
        predictor = self._winner(*fitted, dataset.predictor_id, self._predictor[0])
        # One that loses to the baseline is not published even if there is no other.
        publishable = fitted[2].publish or self._predictor[0]
        return Models(*imputer, *predictor) if publishable else Models(*imputer)

    @property
    def changes_nothing(self) -> bool:
        return not any(each.verdict.publish for each in self._new)

    def store(self, cursor: Cursor, outcome: Outcome, tally: Tally | None) -> Outcome:
        for new in self._new:
            facts: dict[str, Any] = _facts(new.model) | {
                "id": new.id,
                "verdict": new.verdict.reason,
                "concern": new.verdict.concern,
            }
            if lost := new.in_place_of:
                asked = {"method": lost.method.name, "options": as_json(lost.options)}
                facts["summary"] |= {"in_place_of": asked}
            rows = (
                tally.rows if tally else len(self._data.panel) if self.all_rows else self.plan.rows
            )
            facts |= {"rows": rows, "subjects": len(self.plan.subjects)}
            if tally:
                # Of all rows and not of the sample, since drift is worked out from it.
                for name, learned in facts["parameters"].items():
                    learned["missing_share"] = tally.missing[name] / max(rows, 1)
            publish.store_model(cursor, self._data, new.state, facts, map(asdict, new.scores))
            if new.copy_of:
                publish.share_record(cursor, new.id, new.copy_of)
            if isinstance(new.model, Model):
                outcome = replace(outcome, trained_model_id=new.id, verdict=new.verdict.reason)
            else:
                outcome = replace(
                    outcome,
                    trained_predictor_id=new.id,
                    predictor_verdict=new.verdict.reason,
                    remarks=(*outcome.remarks, *self._remarks(new.model)),
                )
            if fault := facts["summary"].get("gpu_fault"):
                said = f"Model {new.id} was trained on the CPU. {fault}"
                outcome = replace(outcome, remarks=(*outcome.remarks, said))
        return replace(outcome, remarks=self._said + outcome.remarks)

    def _remarks(self, predictor: OutcomeModel) -> tuple[str, ...]:
        return tuple(filter(None, [self._unmatched, describe_landmark(predictor.summary())]))

    def _forget_what_is_rescaled(self) -> None:
        """A model that learned a variable in another unit can neither judge nor stay."""
        model = self._imputer[0]
        if model and not self._dataset.model_id:
            model = gate.carry_over(model, self._data.panel.variables, self._recipe.imputer[1])
            self._imputer = model, self._imputer[1]
        found = (
            find_rescaled(model.variables, model.learned, self._data.panel, True) if model else []
        )
        if names := ", ".join(str(each) for each in found if each.mostly):
            said = f"The unit or the codes of {names} changed, so the last model could not stay."
            self._imputer = self._predictor = None, said

    def _fit_imputer(self) -> tuple[int, bytes]:
        recipe, (incumbent, unopposed), panel = self._recipe, self._imputer, self._data.panel
        parent = incumbent if self._dataset.model_id else None
        trained = pipeline.train(panel, *recipe.imputer, incumbent, self._lease.stage, parent)
        model, verdict = trained.model, trained.verdict or Verdict(True, unopposed)
        if recipe.draws:
            self._lease.stage("Learning to draw")
            target, seed = self._dataset.target, recipe.imputer[1].seed
            given = (recipe.draws, recipe.shift, seed, target and target["name"])
            model.drawer = Drawer.fit(self._data.with_outcome, *given)
        if trained.beaten_by and verdict.publish and not self._force:
            verdict = gate.lost_to_baseline(model, incumbent, *trained.beaten_by)
        if verdict.publish or parent:
            return self._winner(model, trained.scores, verdict, self._dataset.model_id, parent)
        stand_in = self._stand_in(trained, incumbent)
        reason = f"{verdict.reason} Model {stand_in.id} fills instead. {stand_in.verdict.reason}"
        self._add(model, trained.scores, replace(verdict, reason=reason))
        return stand_in.id, stand_in.state

    def _stand_in(self, lost: pipeline.Trained, incumbent: Model | None) -> _Candidate:
        """What to publish when the new model has lost, and no other is published."""
        if incumbent:
            verdict = Verdict(True, f"It is model {self._last_id} under the present settings.")
            return self._add(incumbent, [], verdict, copy_of=self._last_id)
        assert lost.beaten_by
        name, settings = lost.beaten_by[0], self._recipe.imputer[1]
        baseline = pipeline.train(self._data.panel, name, settings, {})
        baseline.model.drawer = lost.model.drawer
        verdict = Verdict(
            True, f"It is {name}, and a retrain tries {lost.model.method.name} again."
        )
        return self._add(baseline.model, baseline.scores, verdict, in_place_of=lost.model)

    def _fit_predictor(
        self, course: outcome_pipeline.Course
    ) -> tuple[OutcomeModel, list[Score], Verdict]:
        self._lease.stage("Learning the outcome")
        rival, unopposed = self._predictor
        if rival:
            unopposed = "There are too few outcomes to compare it with the published one."
        learned = outcome_pipeline.train(course, rival)
        verdict = None if self._lease.job.arguments.get("force") else learned.verdict
        verdict = verdict or Verdict(True, unopposed)
        reason = f"{verdict.reason} {learned.fallback}".rstrip()
        return learned.model, learned.scores, replace(verdict, reason=reason)

    def _winner(
        self,
        model: Stored,
        scores: list[Score],
        verdict: Verdict,
        rival_id: int,
        rival: Stored | None,
    ) -> tuple[int, bytes]:
        new = self._add(model, scores, verdict)
        return (
            (rival_id, rival.to_bytes()) if rival and not verdict.publish else (new.id, new.state)
        )

    def _add(
        self, model: Model | OutcomeModel, scores: list[Score], verdict: Verdict, **origin: Any
    ) -> _Candidate:
        with self._lease.transaction() as cursor:
            new_id = publish.new_model_id(cursor)
        self._new.append(_Candidate(new_id, model, model.to_bytes(), scores, verdict, **origin))
        return self._new[-1]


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


def _facts(model: Model | OutcomeModel) -> dict[str, Any]:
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
    return facts
