"""An imputation model: a fitted method, with all else that its fills need, and its stored form."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np

from pgmiss.core import storage
from pgmiss.core.fills import Fills, Forecasts, Origin
from pgmiss.core.fingerprints import Fingerprints
from pgmiss.core.panel import Ints, Mask, Panel, Variable, with_constants
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.errors import InputError
from pgmiss.evaluation.calibration import reliability_curve
from pgmiss.evaluation.metrics import Score
from pgmiss.imputation import constraints, intervals, levels, methods
from pgmiss.imputation.adjusting import Adjuster
from pgmiss.imputation.constraints import Constraints
from pgmiss.imputation.emptiness import NOT_MEASURED
from pgmiss.imputation.filling import Filler
from pgmiss.imputation.known import Known
from pgmiss.imputation.methods.base import FillPolicy, Method
from pgmiss.inference.draws import MultipleImputer
from pgmiss.kernels.runtime import parallel_map, thread_count
from pgmiss.meaning import censored, notes
from pgmiss.meaning.rules import Meaning

_BATCH_CELLS = 1_500_000


@dataclass
class Model:
    """A fitted method, and what is learned in the same way for every method.

    `learned` has the arrays of `constraints`, `censored`, `levels`, `intervals` and `Fingerprints`,
    each category's reliability curve, and the span of time that each subject was trained on.
    """

    method: Method
    options: dict[str, Any]
    variables: tuple[Variable, ...]
    learned: Arrays
    meaning: Meaning
    sampler: MultipleImputer | None = None

    @classmethod
    def fit(
        cls,
        panel: Panel,
        name: str,
        policy: FillPolicy,
        options: Mapping[str, Any],
        withheld: Mask | None = None,
        parent: "Model | None" = None,
        *,
        meaning: Meaning | None = None,
        scoring: bool = False,
    ) -> Self:
        """Fit the method `name`, without the `withheld` cells. It may reuse parts of `parent`.

        `meaning` is inferred unless it is given. A model that is only for `scoring` skips the
        calibration of its levels' probabilities.
        """
        method = methods.create(name, policy, options)
        _check_names(method, options, panel.names)
        if parent:
            method.warm_start(parent.method)
        meaning = meaning or infer_meaning(panel, policy)
        panel = with_constants(meaning.with_constants(panel))
        tails = censored.fit(meaning.unwrapped(panel), policy.past, policy.seed)
        known = Known.of(panel, meaning, tails, policy.past).panel
        learned: Arrays = {
            **constraints.fit(known),
            **prefixed("tails.", tails),
            "missing_share": panel.missing_counts / max(len(panel), 1),
            "subject_keys": panel.subject_keys,
            "first_times": panel.time[panel.starts[:-1]],
            "last_times": panel.time[panel.starts[1:] - 1],
        }
        model = cls(method, dict(options), panel.variables, learned, meaning)
        if withheld is not None and withheld.any():
            known = model._filler.known(panel.without(withheld)).panel
        if (usable := model._usable).any():
            method.fit(panel := known.only(usable))
            if policy.estimate == "mean" and not scoring:
                grids = [learned.get(f"grid_{at}") for at in np.flatnonzero(usable)]
                learned |= prefixed("levels.", levels.fit(method, panel, grids))
        return model

    def fill(self, panel: Panel, *, scoring: bool = False) -> Fills:
        """Fill the model's variables. Each subject's result depends on its own rows alone.

        For `scoring`, no gap is left empty, clocks stay unwrapped, and each level is the most
        probable one. A sampled level would add noise, and count against a model that is right.
        """
        panel, filler = panel.aligned(self.variables), self._filler
        fills, batches = filler.allocate(panel), list(self._batches(panel))

        def fill_batch(rows: Ints) -> None:
            filler.fill(panel.take(rows), fills.view(slice(rows[0], rows[-1] + 1)), scoring)

        # With many batches, a thread for each leaves no serial step. With few, it is faster to
        # leave the threads to the method.
        list((parallel_map if len(batches) >= 3 * thread_count() else map)(fill_batch, batches))
        return fills

    def forecast(self, panel: Panel) -> Iterator[Forecasts]:
        """Each subject's next steps of each numeric variable that it has a recent value of."""
        step = self.method.policy.forecast_step
        if step is None or not self.method.forecasts or not self._usable.any():
            return
        panel = panel.aligned(self.variables)
        for rows in self._batches(panel):
            batch = panel.take(rows)
            yield from self._filler.forecast(batch.extended(step), rows[batch.starts[1:] - 1])

    def for_draws(self, panel: Panel, shifted: Collection[str]) -> Panel:
        """`panel` as a sampler is fitted on it. Refuses a shift that a formula would undo."""
        for formula in self.meaning.formulas:
            if formula.name in shifted:
                raise InputError(
                    f"{formula.name!r} is computed from {', '.join(formula.inputs)}, so it cannot "
                    "be shifted on its own. Shift an input, or set its --formula none."
                )
        return self.meaning.unwrapped(self.meaning.with_constants(panel))

    def with_draws(self, panel: Panel, fills: Fills) -> Fills:
        """`fills` with the sampler's draws. `panel` may have an outcome beside their variables."""
        assert self.sampler
        meaning, known = self.meaning, self._filler.known(panel.aligned(self.variables))
        # A subject whose sex is drawn may need a value in some draws, and none in others.
        undecided = meaning.undecided(known.panel) & (
            fills.sources == self.origins.index(NOT_MEASURED)
        )
        asked = replace(fills, values=np.where(undecided, 0, fills.values))
        adjuster = Adjuster(meaning, Constraints(known.panel, self.method.policy, self.learned))
        draws = []
        for cells in self.sampler.draw(meaning.unwrapped(panel), asked):
            values = known.panel.values.copy()
            values[asked.filled] = cells
            values[known.computed] = known.panel.values[known.computed]
            draws.append(adjuster.adjust_draw(fills.variables, values)[asked.filled])
        return replace(fills, draws=tuple(draws), drawn=asked.filled)

    def forecast_scores(self) -> list[Score]:
        names = [each.name for each in compress(self.variables, self._usable)]
        return self.method.forecast_scores(names) if names else []

    def calibrate(self, truth: Panel, hidden: Mask, fills: Fills) -> None:
        """Learn intervals and probabilities from `fills`, by a model that did not see `hidden`."""
        for at, cells in enumerate(hidden):
            if truth.variables[at].categorical and cells.any():
                right = fills.values[at, cells] == truth.values[at, cells]
                confidence = fills.probability[at, cells].astype(np.float64)
                self.learned[f"curve_{at}"] = reliability_curve(confidence, right)
        past, errors = self.method.policy.past, truth.values - fills.values
        masked = truth.without(hidden | self._hindsight[:, None]).aligned(self.variables)
        masked = self._filler.known(masked).panel
        state = intervals.fit(masked, errors, fills.values, hidden & masked.gaps, past)
        self.learned |= prefixed("intervals.", state)

    def unseen_rows(self, panel: Panel) -> Mask:
        """The rows that were not in training: a new subject's, or outside a known one's span."""
        keys, last = self.learned["subject_keys"], self.learned["last_times"]
        first = self.learned.get("first_times", np.full(len(keys), -np.inf))
        first, last = -panel.look_up(keys, -first), panel.look_up(keys, last)
        return (panel.time < first) | (panel.time > last)

    def parameters(self, dates: bool = False) -> dict[str, dict[str, Any]]:
        """For each variable, what was learned about it, as JSON can hold it.

        With `dates`, the panel's times are calendar days.
        """
        shown: dict[str, dict[str, Any]] = {
            each.name: {"constant": each.constant, "missing_share": float(share)}
            for each, share in zip(self.variables, self.learned["missing_share"], strict=True)
        }
        for name, note in notes.describe(self.meaning, self.variables, dates).items():
            shown[name]["inferred"] = note
        fitted = list(compress(shown.values(), self._usable))
        for name, values in self.method.parameters().items() if fitted else ():
            for entry, value in zip(fitted, values.tolist(), strict=True):
                entry[name] = value if np.isfinite(value) else "Infinity"
        coverage = self.learned.get("intervals.covered", np.zeros((len(shown), 2)))
        for at, entry in enumerate(shown.values()):
            if (curve := self.learned.get(f"curve_{at}")) is not None:
                entry["calibration"] = curve.round(4).tolist()
            covered, cells = coverage[at]
            if cells:
                entry |= {"coverage": round(covered / cells, 4), "coverage_cells": int(cells)}
        return shown

    def summary(self) -> dict[str, Any]:
        return self.method.summary() if self._usable.any() else {}

    def to_bytes(self) -> bytes:
        description = {
            "method": self.method.name,
            "settings": asdict(self.method.policy),
            "options": self.options,
            "variables": [asdict(each) for each in self.variables],
            "meaning": asdict(self.meaning),
        }
        sections = {"model": self.learned, "method": self.method.state}
        if self.sampler:
            description["draws"], sections["draws"] = self.sampler.description(), self.sampler.state
        return storage.save(description, sections)

    @classmethod
    @storage.reading()
    def from_bytes(cls, data: bytes) -> Self:
        described, tensors = storage.load(data)
        policy, options = FillPolicy(**described["settings"]), described["options"]
        method = methods.create(described["method"], policy, options)
        method.state = section(tensors, "method.")
        variables = storage.variables(described["variables"])
        meaning = Meaning.restore(described.get("meaning", {}))
        model = cls(method, options, variables, section(tensors, "model."), meaning)
        if draws := described.get("draws"):
            model.sampler = MultipleImputer.restore(draws, section(tensors, "draws."))
        if model._usable.any():
            method.check(list(compress(variables, model._usable)))
        return model

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints.of_model(self.variables, self.learned)

    @property
    def config(self) -> tuple[str, FillPolicy, dict[str, Any]]:
        return self.method.name, self.method.policy, self.options

    @property
    def origins(self) -> tuple[Origin, ...]:
        """What the codes in `Fills.sources` stand for."""
        return self._filler.origins

    @property
    def _filler(self) -> Filler:
        return Filler(self.method, self.learned, self._usable, self.meaning)

    @property
    def _usable(self) -> Mask:
        """The variables that the method sees: those that had a value, and may be inputs."""
        return ~np.isnan(self.learned["least"]) & ~self._hindsight

    @property
    def _hindsight(self) -> Mask:
        return np.array([each.hindsight for each in self.variables])

    def _batches(self, panel: Panel) -> Iterator[Ints]:
        return panel.batches(max(_BATCH_CELLS // len(self.variables), 1))


def infer_meaning(panel: Panel, policy: FillPolicy) -> Meaning:
    return Meaning.infer(panel, policy.of_readings, policy.max_gap)


def _check_names(method: Method, options: Mapping[str, Any], names: list[str]) -> None:
    keyed = {option: value for option, value in options.items() if isinstance(value, Mapping)}
    for option, named in {**keyed, **method.named_variables()}.items():
        if unknown := [name for name in named if name not in names]:
            known = ", ".join(names)
            raise InputError(f"{option} names {unknown[0]!r}, which is not one of: {known}.")
