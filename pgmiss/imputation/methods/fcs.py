"""Full conditional specification: chained equations within a row, as in van Buuren's MICE.

A number is drawn by predictive mean matching, and a level from a logistic regression. Each chain
learns on its own bootstrap sample of subjects, so draws differ by the models' uncertainty too.
"""

import warnings
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.imputation.methods.base import (
    Estimates,
    LevelProbabilities,
    Method,
    check_whole,
    common_levels,
)
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.regressions import softmax
from pgmiss.kernels.row_rng import uniform
from pgmiss.kernels.runtime import parallel_map

_TRAINING_ROWS, _TRAINING_CELLS = 20_000, 1_000_000
_PREDICTORS, _DONORS, _POOL = 25, 5, 200


@dataclass
class Fcs(Method):
    """A fill is the mean or mode of the chains' expectations in their last round."""

    name = "fcs"
    libraries = ("numpy", "scikit-learn")
    imputations: int = 5
    rounds: int = 5

    def __post_init__(self) -> None:
        check_whole("imputations", self.imputations, 1, 100)
        check_whole("rounds", self.rounds, 1, 100)

    def fit(self, panel: Panel) -> None:
        channels, random = Channels.of(panel), np.random.default_rng(self.policy.seed)
        sample = panel.sample(min(_TRAINING_ROWS, _TRAINING_CELLS // len(channels)), random)
        self.state = dict(vars(channels))
        related = channels.correlations(sample)
        for at in range(len(panel.variables)):
            strength = related[channels.owner == at].max(axis=0)
            self.state[f"inputs{at}"] = channels.strongest(strength, at, _PREDICTORS)
            self.state[f"pool{at}"] = random.choice(panel.observed(at), _POOL)

        def learn(chain: int) -> Arrays:
            random = np.random.default_rng([self.policy.seed, chain])
            # The Bayesian bootstrap, which leaves no variable without a value.
            weights = random.exponential(size=len(sample.subjects))[sample.subject_of_row]
            _, _, models = self._run(sample, chain, weights=weights)
            return prefixed(f"chain{chain}.", models)

        with threadpool_limits(1), warnings.catch_warnings():
            # scikit-learn warns about few rows with many levels, which is expected here.
            warnings.filterwarnings("ignore", module="sklearn")
            for models in parallel_map(learn, range(self.imputations)):
                self.state |= models

    def transform(self, panel: Panel) -> Estimates:
        run = partial(self._run, panel, expected=True)
        with threadpool_limits(1):
            filled, chains, _ = zip(*parallel_map(run, range(self.imputations)), strict=True)
        draws, probabilities = np.array(filled), {}
        values, confidence = draws.mean(axis=0), np.ones(panel.values.shape)
        for at in np.flatnonzero(panel.level_counts):
            votes = np.array([(draws[:, at] == each).mean(axis=0) for each in draws[:, at]])
            values[at] = draws[votes.argmax(axis=0), at, np.arange(len(panel))]
            confidence[at] = votes.max(axis=0)
        for at, (levels, _) in chains[0].items():
            mean = np.mean([each[at].values for each in chains], axis=0)
            probabilities[at] = LevelProbabilities(levels, mean)
        return Estimates(values, confidence, np.zeros(values.shape, bool), probabilities)

    def draw(self, panel: Panel, chain: int) -> Floats:
        """One imputation of the panel's values."""
        return self._run(panel, chain)[0]

    def _run(
        self, panel: Panel, chain: int, expected: bool = False, weights: Floats | None = None
    ) -> tuple[Floats, dict[int, LevelProbabilities], Arrays]:
        """One chain's values, probabilities and models. With `weights`, it fits the models as it
        goes, again in each round.

        If `expected`, the last round gives expectations and each category's probabilities.
        """
        channels, values = Channels.from_state(self.state), panel.values.copy()
        models, probabilities = section(self.state, f"chain{chain}."), {}
        scores = np.empty((len(channels), len(panel)))
        # Round 0 starts each gap at a random observed value.
        for done, (at, gaps) in product(range(self.rounds + 1), enumerate(panel.gaps)):
            rows, last = np.flatnonzero(gaps), done == self.rounds
            inputs = self.state[f"inputs{at}"]
            # A variable with no gap is fitted too, once, since later rows may have some.
            if done and weights is not None and not gaps.all() and (len(rows) or last):
                fit = _fit_levels if panel.variables[at].categorical else _fit_matching
                model = fit(scores[inputs][:, ~gaps], values[at, ~gaps], weights[~gaps])
                models |= prefixed(f"{at}.", model)
            if done and not len(rows):
                continue
            variates = uniform(panel.row_keys[rows], (self.policy.seed, chain, done, at))[0]
            if done and (model := section(models, f"{at}.")):
                fitted = _linear(model["slopes"], scores[np.ix_(inputs, rows)])
                if not (expected and last):
                    values[at, rows] = _draw(model, fitted, variates)
                elif "levels" in model:
                    values[at, rows] = model["levels"][fitted.argmax(axis=0)]
                    probabilities[at] = LevelProbabilities(model["levels"], softmax(fitted))
                else:
                    values[at, rows] = model["unit"][0] + model["unit"][1] * fitted[0]
            else:
                values[at, rows] = self.state[f"pool{at}"][(variates * _POOL).astype(np.int64)]
            changed = rows if done else np.arange(len(panel))
            for channel in channels.of_variable(at):
                scores[channel, changed] = channels.score(channel, values[at, changed])
        return values, probabilities, models


def _linear(slopes: Floats, x: Floats) -> Floats:
    """The linear predictor, rounded so that equal rows tie however the product was summed."""
    return np.round(slopes[:, 1:] @ x + slopes[:, :1], 9)


def _fit_matching(x: Floats, y: Floats, weights: Floats) -> Arrays:
    design, scores = np.insert(x, 0, 1, axis=0), (y - y.mean()) / (y.std() or 1)
    weighted = design * weights
    slopes = np.linalg.solve(weighted @ design.T + np.eye(len(design)), weighted @ scores)[None]
    fitted = _linear(slopes, x)[0]
    order = np.argsort(fitted, kind="stable")
    mass = np.append(0, np.cumsum(weights[order]))
    donors = {"fitted": fitted[order], "donors": y[order], "mass": mass}
    return {"slopes": slopes, "unit": np.array([y.mean(), y.std()]), **donors}


def _fit_levels(x: Floats, y: Floats, weights: Floats) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    levels = np.sort(common_levels(y))
    kept = np.isin(y, levels)
    if len(levels) == 1 or not len(x):
        totals = np.bincount(y.astype(np.int64), weights)[levels.astype(np.int64), None]
        slopes = np.hstack([np.log(totals), np.zeros((len(levels), len(x)))])
        return {"levels": levels, "slopes": slopes}
    fit = LogisticRegression(tol=1e-3).fit(x[:, kept].T, y[kept], weights[kept])
    slopes = np.column_stack([fit.intercept_, fit.coef_])
    return {"levels": levels, "slopes": np.vstack([0 * slopes, slopes])[-len(levels) :]}


def _draw(model: Arrays, scores: Floats, variates: Floats) -> Floats:
    if "levels" in model:
        mass = np.cumsum(np.exp(scores - scores.max(axis=0)), axis=0)
        passed: Mask = mass < variates * mass[-1]
        return np.asarray(model["levels"][passed.sum(axis=0)])
    # Predictive mean matching. All donors that tie are candidates, even if they are many.
    fitted, mass = model["fitted"], model["mass"]
    first, end = (np.searchsorted(fitted, scores[0], side=side) for side in ("left", "right"))
    short = np.maximum(_DONORS - (end - first), 0)
    first = np.clip(first - short // 2, 0, max(len(fitted) - _DONORS, 0))
    end = np.minimum(np.maximum(end, first + _DONORS), len(fitted))
    target = mass[first] + variates * (mass[end] - mass[first])
    picks = np.searchsorted(mass, target, side="right") - 1
    return np.asarray(model["donors"][np.minimum(picks, len(fitted) - 1)])
