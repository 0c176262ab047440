"""Full conditional specification: chained equations within a row, as in van Buuren's MICE.

A number is drawn by predictive mean matching, and a level from a logistic regression. Each chain
learns on its own bootstrap sample of subjects, so draws differ by the models' uncertainty too.
"""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core.panel import Floats, Mask, Panel
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation.methods.base import Estimates, Method, Shares, check_whole, common_levels
from pgmiss.imputation.methods.channels import Channels
from pgmiss.kernels.row_rng import uniform
from pgmiss.kernels.runtime import parallel_map

_TRAINING_ROWS, _TRAINING_CELLS = 20_000, 1_000_000
_PREDICTORS, _DONORS = 25, 5


@dataclass
class Fcs(Method):
    """A fill is the chains' mean or commonest, with no luck in their last round."""

    name: ClassVar[str] = "fcs"
    libraries: ClassVar[tuple[str, ...]] = ("numpy", "scikit-learn")
    imputations: int = 5
    rounds: int = 5

    def __post_init__(self) -> None:
        check_whole("imputations", self.imputations, 1, 100)
        check_whole("rounds", self.rounds, 1, 100)

    def fit(self, panel: Panel) -> None:
        channels, random = Channels.of(panel), np.random.default_rng(self.policy.seed)
        sample = panel.sample(min(_TRAINING_ROWS, _TRAINING_CELLS // len(channels)), random)
        self.state = dict(vars(channels))
        related = channels.relatedness(sample)
        for at, column in enumerate(panel.values):
            strength = related[channels.owner == at].max(axis=0)
            self.state[f"inputs{at}"] = channels.strongest(strength, at, _PREDICTORS)
            self.state[f"pool{at}"] = random.choice(column[~np.isnan(column)], 200)

        def learn(chain: int) -> Arrays:
            random = np.random.default_rng([self.policy.seed, chain])
            # The Bayesian bootstrap, which leaves no variable without a value.
            weights = random.exponential(size=len(sample.subjects))[sample.subject_of_row]
            models: Arrays = {}
            self._sweep(sample, chain, models, weights)
            return {f"chain{chain}.{name}": each for name, each in models.items()}

        with threadpool_limits(1), warnings.catch_warnings():
            # scikit-learn takes few rows with many levels for a mistake.
            warnings.filterwarnings("ignore", module="sklearn")
            for models in parallel_map(learn, range(self.imputations)):
                self.state |= models

    def transform(self, panel: Panel) -> Estimates:
        chains: list[dict[int, Shares]] = [{} for _ in range(self.imputations)]
        with threadpool_limits(1):
            draws = np.array(
                parallel_map(lambda c: self.draw(panel, c, chains[c]), range(self.imputations))
            )
        values, confidence = draws.mean(axis=0), np.ones(panel.values.shape)
        for at in np.flatnonzero(panel.level_counts):
            votes = np.array([(draws[:, at] == each).mean(axis=0) for each in draws[:, at]])
            values[at] = draws[votes.argmax(axis=0), at, np.arange(len(panel))]
            confidence[at] = votes.max(axis=0)
        shares = {
            at: Shares(first.levels, np.mean([each[at].values for each in chains], axis=0))
            for at, first in chains[0].items()
        }
        return Estimates(values, confidence, np.zeros(values.shape, bool), shares)

    def draw(self, panel: Panel, chain: int, shares: dict[int, Shares] | None = None) -> Floats:
        """One imputation of the panel's values.

        With `shares`, the last round gives expectations, and puts each category's shares there.
        """
        return self._sweep(panel, chain, section(self.state, f"chain{chain}."), shares=shares)

    def _sweep(
        self,
        panel: Panel,
        chain: int,
        models: Arrays,
        weights: Floats | None = None,
        shares: dict[int, Shares] | None = None,
    ) -> Floats:
        """With `weights`, each variable's model is fitted anew in each round, into `models`."""
        channels, values = Channels.from_state(self.state), panel.values.copy()
        scores = np.empty((len(channels), len(panel)))
        for done in range(self.rounds + 1):
            for at, gaps in enumerate(panel.gaps):
                rows, inputs = np.flatnonzero(gaps), self.state[f"inputs{at}"]
                luck = uniform(panel.row_keys[rows], (self.policy.seed, chain, done, at))[0]
                if (
                    done
                    and weights is not None
                    and not gaps.all()
                    and (len(rows) or done == self.rounds)
                ):
                    x, coded = scores[inputs][:, ~gaps], panel.variables[at].categorical
                    model = (_fit_levels if coded else _fit_matching)(
                        x, values[at, ~gaps], weights[~gaps]
                    )
                    models |= {f"{at}.{name}": each for name, each in model.items()}
                if done and not len(rows):
                    continue
                if done and (model := section(models, f"{at}.")):
                    fitted = _linear(model["slopes"], scores[np.ix_(inputs, rows)])
                    if shares is None or done < self.rounds:
                        values[at, rows] = _draw(model, fitted, luck)
                    else:
                        values[at, rows] = _expect(model, fitted)
                        shares |= {at: _shares(model, fitted)} if "levels" in model else {}
                else:
                    values[at, rows] = self.state[f"pool{at}"][(luck * 200).astype(np.int64)]
                changed = rows if done else np.arange(len(panel))
                for line in np.flatnonzero(channels.owner == at).tolist():
                    scores[line, changed] = channels.score(line, values[at, changed])
        return values


def _linear(slopes: Floats, x: Floats) -> Floats:
    """Rounded, so that equal rows stay equal however the product was summed."""
    result: Floats = np.round(slopes[:, 1:] @ x + slopes[:, :1], 9)
    return result


def _fit_matching(x: Floats, y: Floats, weights: Floats) -> Arrays:
    design, scores = np.insert(x, 0, 1, axis=0), (y - y.mean()) / (y.std() or 1)
    weighted = design * weights
    slopes = np.linalg.solve(weighted @ design.T + np.eye(len(design)), weighted @ scores)[None]
    fitted = _linear(slopes, x)[0]
    order = np.argsort(fitted, kind="stable")
    mass = np.append(0, np.cumsum(weights[order]))
    return {
        "slopes": slopes,
        "fitted": fitted[order],
        "donors": y[order],
        "mass": mass,
        "unit": np.array([y.mean(), y.std()]),
    }


def _fit_levels(x: Floats, y: Floats, weights: Floats) -> Arrays:
    from sklearn.linear_model import LogisticRegression

    levels = np.sort(common_levels(y))
    kept = np.isin(y, levels)
    if len(levels) == 1 or not len(x):
        shares = np.bincount(y.astype(np.int64), weights)[levels.astype(np.int64), None]
        return {
            "levels": levels,
            "slopes": np.hstack([np.log(shares), np.zeros((len(levels), len(x)))]),
        }
    fit = LogisticRegression(tol=1e-3).fit(x[:, kept].T, y[kept], weights[kept])
    slopes = np.column_stack([fit.intercept_, fit.coef_])
    return {"levels": levels, "slopes": np.vstack([0 * slopes, slopes])[-len(levels) :]}


def _expect(model: Arrays, scores: Floats) -> Floats:
    if "levels" in model:
        return np.asarray(model["levels"][scores.argmax(axis=0)])
    return np.asarray(model["unit"][0] + model["unit"][1] * scores[0])


def _shares(model: Arrays, scores: Floats) -> Shares:
    odds = np.exp(scores - scores.max(axis=0))
    return Shares(model["levels"], odds / odds.sum(axis=0))


def _draw(model: Arrays, scores: Floats, luck: Floats) -> Floats:
    if "levels" in model:
        mass = np.cumsum(np.exp(scores - scores.max(axis=0)), axis=0)
        passed: Mask = mass < luck * mass[-1]
        return np.asarray(model["levels"][passed.sum(axis=0)])
    # Any of the donors that tie is as near as another.
    fitted, mass = model["fitted"], model["mass"]
    first, end = (np.searchsorted(fitted, scores[0], side=side) for side in ("left", "right"))
    short = np.maximum(_DONORS - (end - first), 0)
    first = np.clip(first - short // 2, 0, max(len(fitted) - _DONORS, 0))
    end = np.minimum(np.maximum(end, first + _DONORS), len(fitted))
    picks = np.searchsorted(mass, mass[first] + luck * (mass[end] - mass[first]), side="right") - 1
    return np.asarray(model["donors"][np.minimum(picks, len(fitted) - 1)])
