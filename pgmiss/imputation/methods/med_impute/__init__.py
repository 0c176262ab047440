"""med_impute: K-NN imputation with a time-decay term within each subject.

After "Imputation of Clinical Covariates in Time Series"; docs/methods.md has the objective.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from pgmiss.core.panel import Floats, Mask, Panel, Variable
from pgmiss.core.storage import as_array, prefixed, require, section
from pgmiss.errors import InputError
from pgmiss.evaluation.metrics import spreads
from pgmiss.imputation.methods.base import Estimates, Method, check_whole
from pgmiss.imputation.methods.med_impute.descent import Descent, Donors, Parameters
from pgmiss.imputation.methods.med_impute.initial import InitialValues
from pgmiss.imputation.methods.med_impute.tuning import DEFAULT_K, tune_alpha, tune_decay, tune_k
from pgmiss.kernels.neighbours import Rows

PerVariable = float | Mapping[str, float] | None
_ARRAYS = ("values", "confidence", "fell_back")


@dataclass
class OptImpute(Method):
    """K-NN imputation by optimisation, ignoring subjects and time: med_impute with alpha 0."""

    name = "opt_impute"
    k: int | None = None
    restarts: int = 0
    max_rounds: int = 30
    tolerance: float = 0.02
    max_donors: int = 50_000

    def __post_init__(self) -> None:
        check_whole("k", DEFAULT_K if self.k is None else self.k, 1, 1000)
        check_whole("restarts", self.restarts, 0, 1000)
        check_whole("max_rounds", self.max_rounds, 1, 10_000)
        check_whole("max_donors", self.max_donors, 1, 4_000_000)
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < np.inf:
            raise InputError(f"tolerance is {self.tolerance!r}. Use a number from 0 up.")

    def fit(self, panel: Panel) -> None:
        random, past = np.random.default_rng(self.policy.seed), self.policy.past
        sample = panel.sample(self.max_donors, random)
        parameters = tune_decay(sample, self._given_parameters(sample), past)
        initial = InitialValues.fit(sample, parameters, past)
        fill = partial(self._fill, k=self.k or DEFAULT_K)
        parameters = tune_alpha(sample, parameters, past, fill, initial, random)
        fill, start = partial(self._fill, parameters=parameters), initial(sample)
        k = self.k or tune_k(sample, fill, initial, self.policy.seed)

        def descend(attempt: int) -> tuple[float, tuple[int, bool], Descent]:
            descent = Descent(sample, parameters, k, past)
            descent.start(start, random if attempt else None)
            outcome = descent.run(self.max_rounds, self.tolerance)
            return descent.objective() if self.restarts else 0.0, outcome, descent

        lowest, outcome, best = min(map(descend, range(self.restarts + 1)), key=itemgetter(0))
        estimates = self._estimates(best)
        self.state = {
            **vars(parameters),
            "k": np.array([k]),
            "outcome": np.array(outcome, np.int64),
            "objective": np.array([lowest]),
            "subjects": as_array(json.dumps(sample.subjects.tolist())),
            "starts": sample.starts,
            "time": sample.time,
            "gaps": sample.gaps,
            "donors": best.values,
            **prefixed("first.", initial.state),
            **{f"gap_{name}": getattr(estimates, name)[sample.gaps] for name in _ARRAYS},
        }

    def transform(self, panel: Panel) -> Estimates:
        state, result = self.state, self._probabilities_only(panel)
        same_row, unchanged = self._match(panel)
        rows = np.flatnonzero(unchanged)
        for name in _ARRAYS:
            cells = getattr(result, name)
            stored = np.zeros(state["gaps"].shape, cells.dtype)
            stored[state["gaps"]] = state[f"gap_{name}"]
            cells[:, rows] = stored[:, same_row[rows]]

        rows = np.flatnonzero(~unchanged & panel.per_subject(np.logical_or, panel.incomplete))
        if len(rows):
            part, donors = panel.take(rows), Donors(state["donors"], state["time"], same_row[rows])
            descent = Descent(part, self._parameters, self._k, self.policy.past, donors)
            descent.start(initial(part) if (initial := self._initial) else None)
            # A fixed number of rounds: a convergence test would make a fill depend on its batch.
            descent.run(max(int(state["outcome"][0]), min(self.max_rounds, 3)), 0)
            found = self._estimates(descent)
            for name in _ARRAYS:
                getattr(result, name)[:, rows] = getattr(found, name)
        return result

    def transform_discrete(self, panel: Panel) -> Estimates:
        has_ordinal = any(each.type == "ordinal" for each in panel.variables)
        return self.transform(panel) if has_ordinal else self._probabilities_only(panel)

    def _probabilities_only(self, panel: Panel) -> Estimates:
        """The levels' probabilities, from the initial regression. The neighbours' votes would not
        do: a gap's own level helps to choose them, so nearly all of them have it."""
        wanted = self.policy.estimate == "mean" and any(panel.level_counts)
        found = initial.probabilities(panel) if wanted and (initial := self._initial) else {}
        values, shape = panel.values.copy(), panel.values.shape
        return Estimates(values, np.zeros(shape), np.zeros(shape, bool), found)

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
            if variable.categorical:
                require(0 <= codes.min() <= codes.max() < len(variable.levels))

    def summary(self) -> dict[str, Any]:
        rounds, converged = self.state["outcome"].tolist()
        summary = {"k": self._k, "rounds": rounds, "converged": bool(converged)}
        summary["donors"] = len(self.state["time"])
        return summary | ({"objective": float(self.state["objective"][0])} if self.restarts else {})

    @property
    def _parameters(self) -> Parameters:
        return Parameters(**{each.name: self.state[each.name] for each in fields(Parameters)})

    @property
    def _initial(self) -> InitialValues | None:
        """A model of release 0.3.0 has none, and starts from the subjects' own means."""
        state = section(self.state, "first.")
        return InitialValues(self._parameters, self.policy.past, state) if state else None

    @property
    def _k(self) -> int:
        """A model of release 0.3.0 did not store it."""
        return int(self.state["k"][0]) if "k" in self.state else self.k or DEFAULT_K

    def _given_parameters(self, panel: Panel) -> Parameters:
        """With NaN for each one that is to be tuned."""
        return _describe(panel)

    def _fill(self, panel: Panel, start: Floats, parameters: Parameters, k: int) -> Floats:
        """One run of the descent, for tuning."""
        descent = Descent(panel, parameters, k, self.policy.past)
        descent.start(start)
        descent.run(self.max_rounds, self.tolerance)
        return descent.values

    def _estimates(self, descent: Descent) -> Estimates:
        values = descent.medians() if self.policy.estimate == "median" else descent.values
        fell_back = descent.unsupported()
        values = np.where(fell_back, descent.own_means, values)
        return Estimates(values, descent.confidence, fell_back)

    def _match(self, panel: Panel) -> tuple[Rows, Mask]:
        """Each row's position among the donors, or -1; and the rows of unchanged subjects.

        Those keep their fills from training. With direction past they do not, since a later row
        must leave the earlier fills as they were.
        """
        state, sizes = self.state, np.diff(self.state["starts"])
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

    name = "med_impute"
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

    def _given_parameters(self, panel: Panel) -> Parameters:
        alpha, half_life = _per_variable(self.alpha, panel), _per_variable(self.half_life, panel)
        # A constant's gaps belong to subjects who never gave it, so time cannot help there.
        alpha[np.isnan(alpha) & panel.constants] = 0
        return replace(_describe(panel), alpha=alpha, half_life=half_life, start_alpha=alpha)


def _describe(panel: Panel) -> Parameters:
    """The columns' statistics, with an alpha of 0: no time term."""
    count = len(panel.variables)
    centre, shares = np.zeros(count), np.zeros((count, max(panel.level_counts)))
    for at, levels in enumerate(panel.level_counts):
        seen = panel.observed(at)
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


def _per_variable(option: PerVariable, panel: Panel) -> Floats:
    """One number for each variable, NaN where none is given."""
    if isinstance(option, Mapping):
        return np.array([option.get(name, np.nan) for name in panel.names], np.float64)
    return np.full(len(panel.variables), np.nan if option is None else float(option))
