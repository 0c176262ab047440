"""Multiple imputation: the model that makes the draws.

Each draw has a chain that was fitted on its own bootstrap sample of subjects. So draws differ by
the uncertainty of the model as well as by noise, as Rubin's rules require.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core import storage
from pgmiss.core.fills import Fills
from pgmiss.core.panel import Floats, Panel, Variable, nearest, spread_constants, with_constants
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.errors import InputError
from pgmiss.imputation.methods.base import FillPolicy, check_whole
from pgmiss.imputation.methods.channels import Channels
from pgmiss.inference.chains import Chain
from pgmiss.kernels import row_rng
from pgmiss.kernels.runtime import parallel_map
from pgmiss.meaning import censored

_MAX_DRAWS, _MAX_DRAWN_CELLS = 200, 200_000_000
_TRAINING_CELLS, _BATCH_ROWS = 1_000_000, 20_000
_MAX_INPUTS, _ROWS_PER_INPUT = 20, 15
_MAX_DISTINCT = 12
# With fewer subjects, blocks of their rows are resampled instead.
_MIN_SUBJECTS = 15


@dataclass(frozen=True)
class MultipleImputer:
    """`state` has the layout that all chains share, and chain N's models under "chainN.". Its
    models of censored cells are under "chainN.censored.", which an older state lacks."""

    count: int
    shift: dict[str, float]  # added to a variable's drawn values
    seed: int
    variables: tuple[Variable, ...]
    state: Arrays

    @staticmethod
    def check(
        panel: Panel, count: int, shift: Mapping[str, float], policy: FillPolicy, rows: int
    ) -> None:
        """Refuse a request that cannot be met. `panel` is a sample of that many `rows`."""
        gaps = int(panel.gaps.sum() * rows / max(len(panel), 1))
        check_whole("draws", count, 2, _MAX_DRAWS)
        if policy.past:
            raise InputError(
                "Draws read a subject's whole record, and this dataset's direction is past. Train "
                "with --draws 0, or attach the source under another name with direction both."
            )
        if count * gaps > _MAX_DRAWN_CELLS:
            raise InputError(
                f"{count} draws of {gaps:,} gaps pass the limit of "
                f"{_MAX_DRAWN_CELLS:,} cells. Ask for fewer, or carry variables you do not need."
            )
        numbers = [each.name for each in panel.variables if not (each.levels or each.categorical)]
        for name, size in shift.items():
            if name not in numbers or not isinstance(size, int | float) or not abs(size) < 1e100:
                raise InputError(
                    f"The shift {name}={size} cannot be used. Give a number, for one of: "
                    f"{', '.join(numbers)}."
                )

    @classmethod
    def fit(
        cls, panel: Panel, count: int, shift: Mapping[str, float], seed: int, outcome: str | None
    ) -> Self:
        """`outcome` names the variable that every model is to include."""
        panel = with_constants(panel)
        # The layout needs the whole range of each variable, with what lies beyond its limits.
        tobits = _fit_tobits(panel, seed)
        example = _uncensored(panel, tobits, (seed, 2))
        keep = np.asarray(~example.gaps.all(axis=1))
        panel, random = panel.only(keep), np.random.default_rng([seed, 4])
        state = _shared_layout(example.only(keep), outcome, random)
        max_rows = max(_TRAINING_CELLS // max(len(state["owner"]), 20), 10_000)
        # A "Low" lies below all that was measured, whichever subjects a sample has.
        extremes = {key: tobits[key][keep] for key in ("least", "most")}

        def learn(draw: int) -> Arrays:
            random = np.random.default_rng([seed, 5, draw])
            sample = _bootstrap(panel, max_rows, random)
            own = _fit_tobits(sample, seed) | extremes
            sample = _uncensored(sample, own, (seed, 3, draw))
            chain = Chain(sample, state, {}, (seed, 0, draw), random)
            chain.run()
            return prefixed(f"chain{draw}.", chain.models | prefixed("censored.", own))

        with threadpool_limits(1):
            for models in parallel_map(learn, range(count)):
                state |= models
        return cls(count, dict(shift), seed, panel.variables, state)

    def draw(self, panel: Panel, fills: Fills) -> tuple[Floats, ...]:
        """For each draw, its values for the cells in `fills.filled`."""
        for variable in self.variables:
            if variable.name not in panel.names:
                # An outcome that the dataset no longer has.
                panel = panel.with_variable(variable, np.full(len(panel), np.nan))
        panel = panel.aligned(self.variables)
        places = {each.name: at for at, each in enumerate(self.variables)}
        unknown = spread_constants(panel, past=False).gaps

        def one(draw: int) -> Floats:
            models = section(self.state, f"chain{draw}.")
            given = _uncensored(panel, section(models, "censored."), (self.seed, 6, draw))
            values, cells = given.values.copy(), [np.empty(0)]
            for rows in panel.batches(_BATCH_ROWS):
                chain = Chain(given.take(rows), self.state, models, (self.seed, 1, draw))
                values[:, rows] = chain.run()
            for place, variable in enumerate(fills.variables):
                rows = np.flatnonzero(fills.filled[place])
                drawn = fills.values[place, rows]
                if (at := places.get(variable.name)) is not None:
                    # A censored cell is neither shifted nor rounded, which could take it out of its
                    # bounds. Nor is a constant that its subject is known to have.
                    own = values[at, rows]
                    own = np.where(given.gaps[at, rows], self._constrained(at, own), own)
                    drawn = np.where(fills.copied[place, rows] & ~unknown[at, rows], drawn, own)
                cells.append(drawn)
            return np.concatenate(cells)

        return tuple(parallel_map(one, range(self.count)))

    def description(self) -> dict[str, Any]:
        variables = [asdict(each) for each in self.variables]
        return {"count": self.count, "shift": self.shift, "seed": self.seed, "variables": variables}

    @classmethod
    def restore(cls, described: Mapping[str, Any], state: Arrays) -> Self:
        variables = storage.variables(described["variables"])
        return cls(described["count"], described["shift"], described["seed"], variables, state)

    def _constrained(self, at: int, values: Floats) -> Floats:
        """Drawn values after the shift, as values that the variable can take."""
        variable = self.variables[at]
        if variable.type == "integer" and self.state["whole"][at]:
            values = np.rint(values)
        values = values + self.shift.get(variable.name, 0)
        if variable.type == "ordinal" and not variable.levels:
            values = nearest(self.state[f"grid{at}"], values)
        return variable.bounded(values)


def _fit_tobits(panel: Panel, seed: int) -> Arrays:
    """The models of censored cells. For a draw, these may read an outcome too."""
    variables = tuple(replace(each, hindsight=False) for each in panel.variables)
    return censored.fit(replace(panel, variables=variables), past=False, seed=seed)


def _uncensored(panel: Panel, tobits: Arrays, stream: tuple[int, ...]) -> Panel:
    """With each censored cell at a random value within its bounds, and constants spread."""
    if tails := censored.tails(tobits, panel, past=False):
        values = panel.values.copy()
        for tail in tails:
            # A subject's constant is drawn once.
            rows = panel.first_of_row[tail.rows] if panel.constants[tail.at] else tail.rows
            [shares] = row_rng.uniform(panel.row_keys[rows], (*stream, tail.at))
            values[tail.at, tail.rows] = tail.quantile(shares)
        panel = panel.with_values(values)
    return spread_constants(panel, past=False)


def _shared_layout(panel: Panel, outcome: str | None, random: np.random.Generator) -> Arrays:
    """What all chains share: the channels, their inputs, and each variable's possible values."""
    channels, seen = Channels.of(panel), [panel.observed(at) for at in range(len(panel.values))]
    state: Arrays = dict(vars(channels))
    state["longest"] = np.array([panel.elapsed.max() or 1])
    state["whole"] = np.array([(each == np.rint(each)).all() for each in seen])
    # A draw may leave the observed range, but a positive variable stays positive.
    state["floor"] = np.array([each.min() / 2 if each.min() >= 0 else -np.inf for each in seen])
    state["discrete"] = np.array([each.discrete for each in panel.variables])
    for at, values in enumerate(seen):
        distinct = np.unique(values)
        state["discrete"][at] |= len(distinct) <= min(_MAX_DISTINCT, len(values) // 3)
        if panel.variables[at].type == "ordinal":
            state[f"grid{at}"] = distinct
        rest = values[~np.isin(values, channels.level[channels.owner == at])]
        pool = rest if panel.variables[at].categorical and len(rest) else values
        state[f"pool{at}"] = random.choice(pool, 500)
    strength = channels.correlations(panel.sample(_BATCH_ROWS, random))
    strength[:, [panel.variables[at].name == outcome for at in channels.owner]] = 2
    for channel, at in enumerate(channels.owner):
        count = np.clip(len(seen[at]) // _ROWS_PER_INPUT, 1, _MAX_INPUTS)
        state[f"inputs{channel}"] = channels.strongest(strength[channel], at, count)
    return state


def _bootstrap(panel: Panel, max_rows: int, random: np.random.Generator) -> Panel:
    """A bootstrap sample of subjects. If `max_rows` makes it smaller than the panel, it
    overstates the uncertainty, which is the safe side."""
    starts = panel.starts
    if len(panel.subjects) < _MIN_SUBJECTS:
        block = len(panel) // (2 * _MIN_SUBJECTS) + 1
        starts = np.union1d(starts, np.arange(0, len(panel), block))
    units = len(starts) - 1
    count = max(int(units * min(max_rows / len(panel), 1)), min(units, _MIN_SUBJECTS))
    picks = random.integers(0, units, count)
    sizes = np.diff(starts)[picks]
    new = np.append(0, np.cumsum(sizes))
    rows = np.arange(new[-1]) + np.repeat(starts[picks] - new[:-1], sizes)
    subjects = np.arange(count).astype(str).astype(object)
    values, limits = (
        panel.values.take(rows, axis=1),
        {k: v[:, rows] for k, v in panel.limits.items()},
    )
    return Panel(panel.variables, values, panel.time[rows], new, subjects, limits=limits)
