"""All that can be said of a cell without its own value: a linear estimate, and features.

Because no feature reads the cell, every observed cell is an example to learn from.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles, calendar
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.auto.scales import Scale
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.regressions import between_subjects
from pgmiss.kernels import context as kernels
from pgmiss.kernels.context import PRIOR_COUNT, SERIES_FEATURES, VALUE_FEATURES
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

COMPARED, _FOLLOWED = 6, 4
WILDEST = 4


class Series(NamedTuple):
    """What is worked out once for all of a channel's rows."""

    own: Floats  # its values on the model's scale, with no series for a subject's constant
    trend: Floats
    tracked: Floats  # the related channels' part, plus the smoothed rest
    habits: list[Floats]  # the subject's, by weekday and by hour


class Described(NamedTuple):
    features: Singles  # (features, rows)
    guesses: Floats  # (3, rows) on the model's scale: the linear estimate, a line, the centre
    lone: Mask  # (rows,) where the subject has no other value of the variable


@dataclass(eq=False)
class Context:
    """Arrays are (channels, rows), on the model's scale and without the common trend."""

    panel: Panel
    state: Arrays
    past: bool
    median: bool

    def __post_init__(self) -> None:
        self.channels = Channels.from_state(self.state)
        shape = (len(self.channels), len(self.panel))
        self.values, self.means, self.spreads, self.filled = np.empty((4, *shape), np.float32)
        parallel_map(self._smooth, range(len(self.channels)))

    def scores(self, line: int) -> Floats:
        return self.channels.score(line, self.panel.values[self.channels.owner[line]])

    def scale(self, line: int) -> Scale:
        return Scale(*self.state["scales"][line])

    def trend(self, line: int) -> Floats:
        start, slope = self.state["trends"][line]
        result: Floats = start + slope * np.minimum(self.panel.elapsed, self.state["longest"])
        return result

    def related(self, line: int) -> Ints:
        listed: Ints = self.state["related"][line]
        return listed[listed >= 0]

    def surprises(self, line: int | slice = slice(None)) -> Singles:
        """How far each value is from what its series foretold, in spreads."""
        surprises: Singles = (self.values[line] - self.means[line]) / self.spreads[line]
        return surprises.clip(-WILDEST, WILDEST)

    def beyond(self, line: int) -> Floats:
        """What the scale cuts off from both of a row's two nearest values, as a score.

        One wild value may be a slip, but two in a row are the subject's own.
        """
        panel, scores, scale = self.panel, self.scores(line), self.scale(line)
        excess = np.append(scores - scores.clip(scale.least, scale.most), 0)
        if not np.nan_to_num(excess).any():
            return np.zeros(len(panel))
        seen = ~np.isnan(scores)
        back = np.append(panel.earlier(seen), -1)
        on = np.append(np.where(self.past, -1, panel.later(seen)), -1)
        one = np.where(back < 0, on, back)
        other = np.where(back < 0, on[on], np.where(on < 0, back[back], on))
        pair = excess[one], excess[np.where(other < 0, one, other)]
        return np.asarray(np.clip(0, np.minimum(*pair), np.maximum(*pair))[:-1])

    def explained(self, line: int) -> Floats:
        """The part of a channel that goes with the related ones."""
        part = np.zeros(len(self.panel))
        for other, slope in zip(self.related(line), self.state["tracking"][line], strict=False):
            part += slope * self.filled[other]
        return part

    def series(self, line: int) -> Series:
        own, trend = self.scale(line).onto(self.scores(line)), self.trend(line)
        if self.state["constant"][line]:
            own[:] = np.nan
        part, rest = self.explained(line), own - trend
        tracked = (
            part + smooth(rest - part, self.panel.steps, self.state["rests"][line], self.past)[0]
        )
        habits = [
            kernels.slot_effects(rest, each, self.panel.starts, self.past) for each in self._slots
        ]
        return Series(own, trend, tracked, habits)

    def time_effects(self, line: int, rows: Ints | slice, counted: Singles | None) -> Singles:
        """The mean surprise of the other subjects at each row's time, shrunk where they are few.

        `counted` has the rows' own surprises, if the state's sums by time include them.
        """
        total, count = self.state["time_sums"][:, line, self._time_places[rows]]
        shared = count > 0
        if counted is not None:
            total, count = total - np.nan_to_num(counted), count - ~np.isnan(counted)
        return np.asarray(shared * total / (count + PRIOR_COUNT))

    def inputs(
        self, line: int, series: Series, rows: Ints, counted: Singles | None
    ) -> tuple[Singles, Singles]:
        """For the two regressions: of surprise on surprises, and of value on values."""
        related = self.related(line)
        # Only the regressions read these. Trees would work a cell's value out of its time's sum.
        habits = (each[rows] for each in series.habits)
        effects = np.array([self.time_effects(line, rows, counted), *habits])
        values, means, spreads = (
            _pick(each, related, rows) for each in (self.values, self.means, self.spreads)
        )
        surprises = ((values - means) / spreads).clip(-WILDEST, WILDEST)
        return (
            np.vstack([surprises, *effects], dtype=np.float32),
            np.vstack(
                [values - means, means, *effects, self.means[line, rows], np.ones(len(rows))],
                dtype=np.float32,
            ),
        )

    def corrections(
        self, line: int, series: Series, rows: Ints, inputs: tuple[Singles, Singles]
    ) -> list[Floats]:
        """Three ways in which the related channels move the smoother's estimate."""
        return [
            kernels.regress(inputs[0], self.state[f"by_surprise{line}"]) * self.spreads[line, rows],
            kernels.regress(inputs[1], self.state[f"by_value{line}"]),
            series.tracked[rows] - self.means[line, rows],
        ]

    def lone_inputs(self, line: int, rows: Ints, counted: Singles | None) -> Singles:
        """For the regression that stands in where a subject has no other value of the variable."""
        related = self.related(line)[:COMPARED]
        values, means = (_pick(each, related, rows) for each in (self.values, self.means))
        # With no other value to go on, the smoother gives 0.
        others = between_subjects(values, np.where(np.abs(means) > 1e-9, means, np.nan))
        effects = self.time_effects(line, rows, counted)
        return np.vstack([others, effects, np.ones(len(rows))], dtype=np.float32)

    def describe(
        self, line: int, series: Series, rows: Ints, counted: Singles | None = None
    ) -> Described:
        panel, related = self.panel, self.related(line)
        inputs = self.inputs(line, series, rows, counted)
        corrections = self.corrections(line, series, rows, inputs)
        moved = (self.state["mix"][line, :, None] * corrections).sum(axis=0)
        own, sides = kernels.series_features(series.own, panel.time, panel.starts, rows, self.past)
        lone = own[SERIES_FEATURES.index("count")] == 0
        if (slopes := self.state.get(f"lone{line}")) is not None:
            given = self.lone_inputs(line, rows[lone], None if counted is None else counted[lone])
            moved[lone] = kernels.regress(given, slopes)
        base = self.means[line, rows] + series.trend[rows] + moved
        compared, weights = self.values[related[:COMPARED]], self.state["likeness"][line]
        alike = kernels.similar_rows(series.own, compared, weights, panel.starts, rows, self.past)
        filled, sides = _pick(self.filled, related, rows), np.where(sides < 0, sides[::-1], sides)
        around = sum(_pick(self.filled, related[:_FOLLOWED], side) for side in sides) / 2
        others = self._observed[rows] - ~panel.gaps[self.channels.owner[line], rows]
        single = base.astype(np.float32)
        features = [
            *(single, moved, self.spreads[line, rows], *corrections, others, self._clock[:, rows]),
            *(
                own[: len(VALUE_FEATURES)] - single,
                own[len(VALUE_FEATURES) :],
                own[:2],
                own[0] - own[1],
            ),
            *(alike[0] - single, alike[1], filled, inputs[1][: len(related)]),
            np.where(sides[0] < 0, np.nan, filled[:_FOLLOWED] - around),
        ]
        simple = own[
            [
                SERIES_FEATURES.index("line"),
                SERIES_FEATURES.index("median" if self.median else "mean"),
            ]
        ]
        guesses = np.vstack([base, np.where(np.isnan(simple), base, simple)])
        return Described(np.vstack(features, dtype=np.float32), guesses, lone)

    def _smooth(self, line: int) -> None:
        values = self.scale(line).onto(self.scores(line)) - self.trend(line)
        means, spreads = smooth(values, self.panel.steps, self.state["models"][line], self.past)
        self.values[line], self.means[line], self.spreads[line] = values, means, spreads
        self.filled[line] = np.where(np.isnan(values), means, values)

    @cached_property
    def _slots(self) -> list[Ints]:
        return calendar(self.panel.time)

    @cached_property
    def _clock(self) -> Singles:
        time = self.panel.time - self.state["origin"]
        return (
            np.array([self.panel.elapsed, time, *self._slots]).clip(-1e30, 1e30).astype(np.float32)
        )

    @cached_property
    def _observed(self) -> Ints:
        return np.asarray((~self.panel.gaps).sum(axis=0))

    @cached_property
    def _time_places(self) -> Ints:
        """Each row's place among the times that many subjects share; 0 for any other."""
        times = self.state["times"]
        at = np.searchsorted(times, self.panel.time).clip(max=len(times) - 1)
        return np.where(times[at] == self.panel.time, at, 0)


def _pick(array: Singles, lines: Ints, rows: Ints) -> Singles:
    picked = np.empty((len(lines), len(rows)), np.float32)
    for line, target in zip(lines, picked, strict=True):
        array[line].take(rows, out=target, mode="wrap")
    return picked
