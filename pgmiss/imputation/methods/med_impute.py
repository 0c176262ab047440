"""med_impute: K-NN imputation with a time-decay term within each subject.

After "Imputation of Clinical Covariates in Time Series"; docs/methods.md has the objective.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.core.storage import require, section
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import spreads
from pgmiss.imputation.methods.base import Estimates, Method, Shares, check_whole
from pgmiss.imputation.methods.descent import Descent, Donors, Parameters
from pgmiss.imputation.methods.first_guess import FirstGuess
from pgmiss.imputation.methods.tuning import USUAL_K, tune_alpha, tune_decay, tune_k
from pgmiss.kernels.neighbours import Rows

PerVariable = float | Mapping[str, float] | None
_CELLS = ("values", "confidence", "fell_back")


@dataclass
class OptImpute(Method):
    """K-NN imputation by optimisation, blind to subjects and time: med_impute with alpha 0."""

    name: ClassVar[str] = "opt_impute"
    k: int | None = None
    restarts: int = 0
    max_rounds: int = 30
    tolerance: float = 0.02
    max_donors: int = 50_000

    def __post_init__(self) -> None:
        check_whole("k", USUAL_K if self.k is None else self.k, 1, 1000)
        check_whole("restarts", self.restarts, 0, 1000)
        check_whole("max_rounds", self.max_rounds, 1, 10_000)
        check_whole("max_donors", self.max_donors, 1, 4_000_000)
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < np.inf:
            raise InputError(f"tolerance is {self.tolerance!r}. Use a number from 0 up.")

    def fit(self, panel: Panel) -> None:
        random = np.random.default_rng(self.policy.seed)
        sample = panel.sample(self.max_donors, random)
        parameters = self._tune_decay(sample, _describe(panel))
        first = FirstGuess.fit(sample, parameters, self.policy.past)
        parameters, guesses = self._tune_alpha(sample, parameters, first, random), first(sample)
        k = self.k or tune_k(
            sample, partial(self._fill, parameters=parameters), first, self.policy.seed
        )
        best, lowest, outcome = None, np.inf, (0, True)
        for attempt in range(self.restarts + 1):
            descent = self._descent(sample, parameters, k)
            descent.start(guesses, random if attempt else None)
            result = descent.run(self.max_rounds, self.tolerance)
            objective = descent.objective() if self.restarts else 0.0
            if best is None or objective < lowest:
                best, lowest, outcome = descent, objective, result
        assert best is not None
        estimates = self._read(best)
        self.state = {
            **vars(parameters),
            "k": np.array([k]),
            "outcome": np.array(outcome, np.int64),
            "objective": np.array([lowest]),
            "subjects": np.frombuffer(json.dumps(sample.subjects.tolist()).encode(), np.uint8),
            "starts": sample.starts,
            "time": sample.time,
            "gaps": sample.gaps,
            "donors": best.values,
            **{f"first.{name}": each for name, each in first.state.items()},
            **{f"gap_{name}": getattr(estimates, name)[sample.gaps] for name in _CELLS},
        }

    def transform(self, panel: Panel) -> Estimates:
        shape, state = panel.values.shape, self.state
        result = Estimates(
            panel.values.copy(), np.zeros(shape), np.zeros(shape, bool), self._shares(panel)
        )
        same_row, unchanged = self._match(panel)
        rows = np.flatnonzero(unchanged)
        for name in _CELLS:
            cells = getattr(result, name)
            stored = np.zeros(state["gaps"].shape, cells.dtype)
            stored[state["gaps"]] = state[f"gap_{name}"]
            cells[:, rows] = stored[:, same_row[rows]]

        rows = np.flatnonzero(~unchanged & panel.per_subject(np.logical_or, panel.incomplete))
        if len(rows):
            donors = Donors(state["donors"], state["time"], same_row[rows])
            descent = self._descent(part := panel.take(rows), self._parameters, self._k, donors)
            descent.start(first(part) if (first := self._first_guess) else None)
            # A fixed count: a shared stopping test would tie each subject to its batch.
            descent.run(max(int(state["outcome"][0]), min(self.max_rounds, 3)), 0)
            found = self._read(descent)
            for name in _CELLS:
                getattr(result, name)[:, rows] = getattr(found, name)
        return result

    def levels(self, panel: Panel) -> Estimates:
        if any(each.type == "ordinal" for each in panel.variables):
            return self.transform(panel)
        nothing = np.zeros(panel.values.shape)
        return Estimates(nothing, nothing, nothing.astype(bool), self._shares(panel))

    def _shares(self, panel: Panel) -> Mapping[int, Shares]:
        """Those of the first guess. The neighbours' votes would not do: a gap's own level helps to
        choose them, so nearly all of them have it."""
        wanted = self.policy.estimate == "mean" and any(panel.level_counts)
        return first.shares(panel) if wanted and (first := self._first_guess) else {}

    def check(self, variables: Sequence[Variable]) -> None:
        state, count = self.state, len(variables)
        for name in ("centre", "spread", "alpha", "half_life", "start_alpha"):
            require(state[name].shape == (count,) and not np.isnan(state[name]).any())
        require(((state["alpha"] >= 0) & (state["alpha"] <= 1) & (state["spread"] > 0)).all())
        require(len(state["shares"]) == count and state["outcome"][0] <= self.max_rounds)
        require(state["donors"].shape == (count, len(state["time"])) and len(state["time"]))
        require(np.isfinite(state["donors"]).all() and np.isfinite(state["centre"]).all())
        require(1 <= self._k <= 1000)
        require(state["starts"][-1] == len(state["time"]) and (np.diff(state["starts"]) > 0).all())
        for variable, codes in zip(variables, state["donors"], strict=True):
            require(
                not variable.categorical or 0 <= codes.min() <= codes.max() < len(variable.levels)
            )

    def summary(self) -> dict[str, Any]:
        rounds, converged = self.state["outcome"].tolist()
        summary = {
            "k": self._k,
            "rounds": rounds,
            "converged": bool(converged),
            "donors": len(self.state["time"]),
        }
        return summary | ({"objective": float(self.state["objective"][0])} if self.restarts else {})

    @property
    def _parameters(self) -> Parameters:
        return Parameters(**{each.name: self.state[each.name] for each in fields(Parameters)})

    @property
    def _first_guess(self) -> FirstGuess | None:
        """A model of release 0.3.0 has none, and starts from the subjects' own means."""
        state = section(self.state, "first.")
        return FirstGuess(self._parameters, self.policy.past, state) if state else None

    @property
    def _k(self) -> int:
        """A model of release 0.3.0 did not store it."""
        return int(self.state["k"][0]) if "k" in self.state else self.k or USUAL_K

    def _tune_decay(self, panel: Panel, parameters: Parameters) -> Parameters:
        return parameters

    def _tune_alpha(
        self, panel: Panel, parameters: Parameters, first: FirstGuess, random: np.random.Generator
    ) -> Parameters:
        return parameters

    def _descent(
        self, panel: Panel, parameters: Parameters, k: int, donors: Donors | None = None
    ) -> Descent:
        pool = len(panel) if donors is None else len(donors.time)
        return Descent(panel, parameters, min(k, max(pool - 1, 1)), self.policy.past, donors)

    def _fill(self, panel: Panel, guesses: Floats, parameters: Parameters, k: int) -> Floats:
        """One trial, for tuning."""
        descent = self._descent(panel, parameters, k)
        descent.start(guesses)
        descent.run(self.max_rounds, self.tolerance)
        return descent.values

    def _read(self, descent: Descent) -> Estimates:
        values = descent.medians() if self.policy.estimate == "median" else descent.values
        unsupported = descent.unsupported()
        return Estimates(
            np.where(unsupported, descent.own_means, values), descent.confidence, unsupported
        )

    def _match(self, panel: Panel) -> tuple[Rows, Mask]:
        """Each row's own donor or -1, and the rows whose subject is exactly as it was in the fit.

        Those keep the joint solution. Looking back they do not, since a later row must leave the
        earlier fills as they were.
        """
        state = self.state
        sizes = np.diff(state["starts"])
        known = pd.Index(json.loads(state["subjects"].tobytes()), dtype=object)
        owner = known.get_indexer(pd.Index(panel.subjects, dtype=object))[panel.subject_of_row]
        # Complex numbers sort by their real part, then the imaginary: here subject, then time.
        donors = np.repeat(np.arange(len(sizes)), sizes) + 1j * state["time"]
        wanted = owner + 1j * panel.time
        at = np.minimum(np.searchsorted(donors, wanted), len(donors) - 1)
        found = donors[at] == wanted
        rows = np.flatnonzero(found & (not self.policy.past))
        same = np.zeros(len(panel), bool)
        same[rows] = np.where(
            state["gaps"][:, at[rows]],
            panel.gaps[:, rows],
            state["donors"][:, at[rows]] == panel.values[:, rows],
        ).all(axis=0)
        same &= sizes[owner] == np.diff(panel.starts)[panel.subject_of_row]
        return np.where(found, at, -1).astype(np.int32), panel.per_subject(np.logical_and, same)


@dataclass
class MedImpute(OptImpute):
    """`alpha` and `half_life` are one number or one for each variable; the rest are tuned."""

    name: ClassVar[str] = "med_impute"
    alpha: PerVariable = None
    half_life: PerVariable = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for value in _numbers(self.alpha):
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise InputError(f"alpha is {value!r}. Use a number from 0 to 1.")
        for value in _numbers(self.half_life):
            if not isinstance(value, Real) or not float(value) > 0:
                raise InputError(
                    f"half_life is {value!r}. Use a number above 0: days, or the time column's "
                    "own unit if that is a number."
                )

    def parameters(self) -> dict[str, Floats]:
        return {name: self.state[name] for name in ("alpha", "half_life")}

    def _tune_decay(self, panel: Panel, parameters: Parameters) -> Parameters:
        alpha = _spell_out(self.alpha, panel)
        # A constant's gaps are those of subjects who never gave it: time cannot help there.
        alpha[np.isnan(alpha) & [bool(each.constant) for each in panel.variables]] = 0
        given = Parameters(
            parameters.centre,
            parameters.spread,
            parameters.shares,
            alpha,
            _spell_out(self.half_life, panel),
            start_alpha=alpha,
        )
        return tune_decay(panel, given, self.policy.past)

    def _tune_alpha(
        self, panel: Panel, parameters: Parameters, first: FirstGuess, random: np.random.Generator
    ) -> Parameters:
        fill = partial(self._fill, k=self.k or USUAL_K)
        return tune_alpha(panel, parameters, self.policy.past, fill, first, random)


def _describe(panel: Panel) -> Parameters:
    """The columns' statistics, with no time term."""
    count = len(panel.variables)
    centre, shares = np.zeros(count), np.zeros((count, max(panel.level_counts)))
    for at, levels in enumerate(panel.level_counts):
        seen = panel.values[at, ~panel.gaps[at]]
        if levels:
            shares[at, :levels] = np.bincount(seen.astype(np.int64), minlength=levels) / len(seen)
        else:
            centre[at] = seen.mean()
    zeros = np.zeros(count)
    return Parameters(centre, spreads(panel), shares, zeros, np.full(count, np.inf), zeros)


def _numbers(option: PerVariable) -> list[object]:
    if isinstance(option, Mapping):
        return list(option.values())
    return [] if option is None else [option]


def _spell_out(option: PerVariable, panel: Panel) -> Floats:
    """One number for each variable, NaN where none is given."""
    if isinstance(option, Mapping):
        return np.array([option.get(each.name, np.nan) for each in panel.variables], np.float64)
    return np.full(len(panel.variables), np.nan if option is None else float(option))
