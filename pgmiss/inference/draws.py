"""Multiple imputation. Each draw has a chain that learned on its own bootstrap sample of subjects,
so draws differ by the model's uncertainty as well as by chance, as Rubin's rules require."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from pgmiss.core import storage
from pgmiss.core.fills import Fills
from pgmiss.core.panel import Floats, Panel, Variable, nearest, with_constants
from pgmiss.core.storage import Arrays, section
from pgmiss.errors import InputError
from pgmiss.imputation.methods.base import FillPolicy, check_whole
from pgmiss.imputation.methods.baselines import spread_constants
from pgmiss.imputation.methods.channels import Channels
from pgmiss.inference.chains import Chain
from pgmiss.kernels.runtime import parallel_map

_MOST_DRAWS, _MOST_DRAWN_CELLS = 200, 200_000_000
_TRAINING_CELLS, _BATCH_ROWS = 1_000_000, 20_000
_MOST_INPUTS, _ROWS_PER_INPUT = 20, 15
_MOST_DISTINCT = 12
# With fewer subjects, stretches of their rows are resampled instead.
_ENOUGH_SUBJECTS = 15


@dataclass(frozen=True)
class MultipleImputer:
    count: int
    shift: dict[str, float]  # added to a variable's drawn values
    seed: int
    variables: tuple[Variable, ...]
    state: Arrays

    @staticmethod
    def check(
        panel: Panel, count: int, shift: Mapping[str, float], policy: FillPolicy, rows: int
    ) -> None:
        """`panel` is a sample of so many `rows`."""
        gaps = int(panel.gaps.sum() * rows / max(len(panel), 1))
        check_whole("draws", count, 2, _MOST_DRAWS)
        if policy.past:
            raise InputError(
                "Draws read a subject's whole record, and this dataset's direction is past. Train "
                "with --draws 0, or attach the source under another name with direction both."
            )
        if count * gaps > _MOST_DRAWN_CELLS:
            raise InputError(
                f"{count} draws of {gaps:,} gaps pass the limit of "
                f"{_MOST_DRAWN_CELLS:,} cells. Ask for fewer, or carry variables you do not need."
            )
        numbers = [
            each.name for each in panel.variables if not each.levels and not each.categorical
        ]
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
        panel = spread_constants(
            with_constants(panel.only(np.asarray(~panel.gaps.all(axis=1)))), False
        )
        random = np.random.default_rng([seed, 4])
        state = _lay_out(panel, outcome, random)
        most_rows = max(_TRAINING_CELLS // max(len(state["owner"]), 20), 10_000)

        def learn(draw: int) -> Arrays:
            random = np.random.default_rng([seed, 5, draw])
            sample = _resampled(panel, most_rows, random)
            chain = Chain(sample, state, {}, (seed, 0, draw), random)
            chain.run()
            return {f"chain{draw}.{name}": each for name, each in chain.models.items()}

        with threadpool_limits(1):
            for models in parallel_map(learn, range(count)):
                state |= models
        return cls(count, dict(shift), seed, panel.variables, state)

    def draw(self, panel: Panel, fills: Fills) -> tuple[Floats, ...]:
        """For each draw, its values for the cells in `fills.filled`."""
        names = [each.name for each in panel.variables]
        for variable in self.variables:
            if variable.name not in names:
                # An outcome that the dataset no longer has.
                panel = panel.with_variable(variable, np.full(len(panel), np.nan))
        panel = spread_constants(panel.aligned(self.variables), False)
        places = {each.name: at for at, each in enumerate(self.variables)}
        certain, known = fills.copied[fills.filled], fills.values[fills.filled]

        def one(draw: int) -> Floats:
            models, values = section(self.state, f"chain{draw}."), panel.values.copy()
            for rows in panel.batches(_BATCH_ROWS):
                values[:, rows] = Chain(
                    panel.take(rows), self.state, models, (self.seed, 1, draw)
                ).run()
            cells = [
                self._possible(places[each.name], values[places[each.name], rows])
                for each, rows in zip(fills.variables, fills.filled, strict=True)
                if rows.any()
            ]
            drawn = np.concatenate([np.empty(0), *cells])
            # What its subject is known to have is not drawn, nor shifted.
            return np.where(certain, known, drawn)

        return tuple(parallel_map(one, range(self.count)))

    def description(self) -> dict[str, Any]:
        variables = [asdict(each) for each in self.variables]
        return {"count": self.count, "shift": self.shift, "seed": self.seed, "variables": variables}

    @classmethod
    def restore(cls, described: Mapping[str, Any], state: Arrays) -> Self:
        variables = storage.variables(described["variables"])
        return cls(described["count"], described["shift"], described["seed"], variables, state)

    def _possible(self, at: int, values: Floats) -> Floats:
        variable = self.variables[at]
        values = (
            np.rint(values) if variable.type == "integer" and self.state["whole"][at] else values
        )
        values = values + self.shift.get(variable.name, 0)
        if variable.type == "ordinal" and not variable.levels:
            values = nearest(self.state[f"grid{at}"], values)
        return variable.bounded(values)


def _lay_out(panel: Panel, outcome: str | None, random: np.random.Generator) -> Arrays:
    channels = Channels.of(panel)
    seen = [column[~gaps] for column, gaps in zip(panel.values, panel.gaps, strict=True)]
    state: Arrays = dict(vars(channels))
    state["longest"] = np.array([panel.elapsed.max() or 1])
    state["whole"] = np.array([(each == np.rint(each)).all() for each in seen])
    # A draw may pass what was seen, but not change its sign.
    state["floor"] = np.array([each.min() / 2 if each.min() >= 0 else -np.inf for each in seen])
    state["discrete"] = np.array(
        [each.type in ("ordinal", "categorical") for each in panel.variables]
    )
    for at, values in enumerate(seen):
        distinct = np.unique(values)
        state["discrete"][at] |= len(distinct) <= min(_MOST_DISTINCT, len(values) // 3)
        if panel.variables[at].type == "ordinal":
            state[f"grid{at}"] = distinct
        rest = values[~np.isin(values, channels.level[channels.owner == at])]
        pool = rest if panel.variables[at].categorical and len(rest) else values
        state[f"pool{at}"] = random.choice(pool, 500)
    strength = channels.relatedness(panel.sample(_BATCH_ROWS, random))
    strength[:, [panel.variables[at].name == outcome for at in channels.owner]] = 2
    for line, at in enumerate(channels.owner):
        count = np.clip(len(seen[at]) // _ROWS_PER_INPUT, 1, _MOST_INPUTS)
        state[f"inputs{line}"] = channels.strongest(strength[line], at, count)
    return state


def _resampled(panel: Panel, most_rows: int, random: np.random.Generator) -> Panel:
    """A smaller sample than the panel overstates the uncertainty, which is the safe side."""
    starts = panel.starts
    if len(panel.subjects) < _ENOUGH_SUBJECTS:
        starts = np.union1d(
            starts, np.arange(0, len(panel), len(panel) // (2 * _ENOUGH_SUBJECTS) + 1)
        )
    count = (len(starts) - 1) * min(most_rows / len(panel), 1)
    picks = random.integers(
        0, len(starts) - 1, max(int(count), min(len(starts) - 1, _ENOUGH_SUBJECTS))
    )
    sizes = np.diff(starts)[picks]
    new = np.append(0, np.cumsum(sizes))
    rows = np.arange(new[-1]) + np.repeat(starts[picks] - new[:-1], sizes)
    subjects = np.arange(len(picks)).astype(str).astype(object)
    return Panel(panel.variables, panel.values.take(rows, axis=1), panel.time[rows], new, subjects)
