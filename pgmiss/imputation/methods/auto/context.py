"""A cell's context: a linear estimate and features for the trees, from all but its own value.

Because nothing here reads the cell itself, every observed cell is a training example.
`linear.fit` describes the state.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmiss.core.panel import Floats, Ints, Mask, Panel, Singles, calendar
from pgmiss.core.storage import Arrays
from pgmiss.imputation.methods.auto.scales import Scale
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.regressions import between_subjects
from pgmiss.kernels import context as kernels
from pgmiss.kernels.context import regress, slot_effects
from pgmiss.kernels.runtime import parallel_map
from pgmiss.kernels.smoother import smooth

# How many related channels measure the similarity of rows, and how many have their change read.
COMPARED, _DIFFERENCED = 6, 4
_MAX_Z = 4


class CellFeatures(NamedTuple):
    """Some of a channel's cells, as the trees and the blend take them."""

    rows: Ints
    features: Singles  # (features, rows)
    estimates: Floats  # (3, rows) on the model's scale: the last three of `PARTS`
    no_series: Mask  # (rows,) where the subject has no other value of the variable


@dataclass(eq=False)
class Context:
    """A panel under `auto`'s linear stage.

    `values`, the smoother's leave-one-out `means` and `spreads`, and `filled` (the value, or else
    the mean) are (channels, rows), on the model's scale and without the common trend.
    """

    panel: Panel
    state: Arrays
    policy: FillPolicy

    def __post_init__(self) -> None:
        self.channels, self.past = Channels.from_state(self.state), self.policy.past
        shape = (len(self.channels), len(self.panel))
        self.values, self.means, self.spreads, self.filled = np.empty((4, *shape), np.float32)
        parallel_map(self._smooth, range(len(self.channels)))

    def scores(self, channel: int) -> Floats:
        return self.channels.score(channel, self.panel.values[self.channels.owner[channel]])

    def scale(self, channel: int) -> Scale:
        return Scale(*self.state["scales"][channel])

    def trend(self, channel: int) -> Floats:
        start, slope = self.state["trends"][channel]
        return np.asarray(start + slope * np.minimum(self.panel.elapsed, self.state["longest"]))

    def related(self, channel: int) -> Ints:
        listed: Ints = self.state["related"][channel]
        return listed[listed >= 0]

    def residuals(self, channel: int | slice = slice(None)) -> Singles:
        """The smoother's standardised leave-one-out residuals. NaN in the gaps."""
        residuals: Singles = (self.values[channel] - self.means[channel]) / self.spreads[channel]
        return residuals.clip(-_MAX_Z, _MAX_Z)

    def excess(self, channel: int) -> Floats:
        """For each row, the amount that the scale clips from both of its two nearest values.

        A single outlier is clipped. Two in a row are treated as real, so this is added back.
        """
        panel, scores, scale = self.panel, self.scores(channel), self.scale(channel)
        excess = np.append(scores - scores.clip(scale.low, scale.high), 0)
        if not np.nan_to_num(excess).any():
            return np.zeros(len(panel))
        seen = ~np.isnan(scores)
        previous = np.append(panel.earlier(seen), -1)
        following = np.append(np.where(self.past, -1, panel.later(seen)), -1)
        one = np.where(previous < 0, following, previous)
        second = np.where(following < 0, previous[previous], following)
        other = np.where(previous < 0, following[following], second)
        pair = excess[one], excess[np.where(other < 0, one, other)]
        return np.asarray(np.clip(0, np.minimum(*pair), np.maximum(*pair))[:-1])

    def explained(self, channel: int) -> Floats:
        """The fitted values of the channel's regression on the related ones."""
        part = np.zeros(len(self.panel))
        for place, other in enumerate(self.related(channel)):
            part += self.state["tracking"][channel, place] * self.filled[other]
        return part

    def time_effects(self, channel: int, rows: Ints | slice, counted: Singles | None) -> Singles:
        """The mean residual of the other subjects at each row's time, shrunk where they are few.

        `counted` has the channel's residuals on all rows, if the state's sums by time include them.
        """
        total, count = self.state["time_sums"][:, channel, self._time_places[rows]]
        shared = count > 0
        if counted is not None:
            total, count = total - np.nan_to_num(counted[rows]), count - ~np.isnan(counted[rows])
        return np.asarray(shared * total / (count + kernels.PRIOR_COUNT))

    def _smooth(self, channel: int) -> None:
        values = self.scale(channel).transform(self.scores(channel)) - self.trend(channel)
        means, spreads = smooth(values, self.panel.steps, self.state["models"][channel], self.past)
        self.values[channel], self.means[channel], self.spreads[channel] = values, means, spreads
        self.filled[channel] = np.where(np.isnan(values), means, values)

    @cached_property
    def slots(self) -> list[Ints]:
        return calendar(self.panel.time)

    @cached_property
    def clock(self) -> Singles:
        times = np.array([self.panel.elapsed, self.panel.time - self.state["origin"], *self.slots])
        return times.clip(-1e30, 1e30).astype(np.float32)

    @cached_property
    def observed_in_row(self) -> Ints:
        return np.asarray((~self.panel.gaps).sum(axis=0))

    @cached_property
    def _time_places(self) -> Ints:
        """Each row's place among the times that many subjects share; 0 for any other."""
        times = self.state["times"]
        at = np.searchsorted(times, self.panel.time).clip(max=len(times) - 1)
        return np.where(times[at] == self.panel.time, at, 0)


class ChannelContext:
    """Describes one channel's cells. What needs its whole series is computed once, here."""

    def __init__(self, context: Context, channel: int, counted: Singles | None = None) -> None:
        """`counted` is as for `Context.time_effects`."""
        self.context, self.channel, self.counted = context, channel, counted
        panel, state, past = context.panel, context.state, context.past
        self.related, self.trend = context.related(channel), context.trend(channel)
        self.values = context.scale(channel).transform(context.scores(channel))
        if state["constant"][channel]:
            self.values[:] = np.nan
        part, rest = context.explained(channel), self.values - self.trend
        self.regressed = part + smooth(rest - part, panel.steps, state["rests"][channel], past)[0]
        self.seasonal = [slot_effects(rest, each, panel.starts, past) for each in context.slots]

    def inputs(self, rows: Ints) -> tuple[Singles, Singles]:
        """The inputs of two regressions: of residual on residuals, and of value on values."""
        context, channel, related = self.context, self.channel, self.related
        # Only the regressions read these. Trees could recover a cell's value from its time's sum.
        seasonal = (each[rows] for each in self.seasonal)
        effects = np.array([context.time_effects(channel, rows, self.counted), *seasonal])
        means = _pick(context.means, related, rows)
        errors = _pick(context.values, related, rows) - means
        residuals = (errors / _pick(context.spreads, related, rows)).clip(-_MAX_Z, _MAX_Z)
        by_value = [errors, means, *effects, context.means[channel, rows], np.ones(len(rows))]
        return np.vstack([residuals, *effects], dtype="f4"), np.vstack(by_value, dtype="f4")

    def corrections(self, rows: Ints, inputs: tuple[Singles, Singles]) -> list[Floats]:
        """Three ways in which the related channels move the smoother's estimate."""
        context, channel, state = self.context, self.channel, self.context.state
        return [
            regress(inputs[0], state[f"by_surprise{channel}"]) * context.spreads[channel, rows],
            regress(inputs[1], state[f"by_value{channel}"]),
            self.regressed[rows] - context.means[channel, rows],
        ]

    def between_inputs(self, rows: Ints) -> Singles:
        """The inputs of the regression for subjects who have no other value of the variable."""
        context, related = self.context, self.related[:COMPARED]
        values, means = _pick(context.values, related, rows), _pick(context.means, related, rows)
        # With no other value of the subject, the smoother gives 0.
        others = between_subjects(values, np.where(np.abs(means) > 1e-9, means, np.nan))
        effects = context.time_effects(self.channel, rows, self.counted)
        return np.vstack([others, effects, np.ones(len(rows))], dtype=np.float32)

    def describe(self, rows: Ints) -> CellFeatures:
        context, channel, related = self.context, self.channel, self.related
        panel, state, past = context.panel, context.state, context.past
        corrections = self.corrections(rows, inputs := self.inputs(rows))
        moved = (state["mix"][channel, :, None] * corrections).sum(axis=0)
        own, sides = kernels.series_features(self.values, panel.time, panel.starts, rows, past)
        named = dict(zip(kernels.SERIES_FEATURES, own, strict=True))
        no_series = named["count"] == 0
        if (slopes := state.get(f"lone{channel}")) is not None:
            moved[no_series] = regress(self.between_inputs(rows[no_series]), slopes)
        base = context.means[channel, rows] + self.trend[rows] + moved
        compared, weights = context.values[related[:COMPARED]], state["likeness"][channel]
        similar = kernels.similar_rows(self.values, compared, weights, panel.starts, rows, past)
        sides = np.where(sides < 0, sides[::-1], sides)
        filled = _pick(context.filled, related, rows)
        around = sum(_pick(context.filled, related[:_DIFFERENCED], side) for side in sides) / 2
        others = context.observed_in_row[rows] - ~panel.gaps[context.channels.owner[channel], rows]
        single, count = base.astype(np.float32), len(kernels.VALUE_FEATURES)
        # Stored trees name their features by position, so this order is fixed.
        features = [
            *(single, moved, context.spreads[channel, rows], *corrections, others),
            *(context.clock[:, rows], own[:count] - single, own[count:], own[:2], own[0] - own[1]),
            *(similar[0] - single, similar[1], filled, inputs[1][: len(related)]),
            np.where(sides[0] < 0, np.nan, filled[:_DIFFERENCED] - around),
        ]
        simple = np.array([named["line"], named[context.policy.estimate]])
        estimates = np.vstack([base, np.where(np.isnan(simple), base, simple)])
        return CellFeatures(rows, np.vstack(features, dtype=np.float32), estimates, no_series)


def _pick(array: Singles, channels: Ints, rows: Ints) -> Singles:
    """`array[np.ix_(channels, rows)]`, but faster."""
    picked = np.empty((len(channels), len(rows)), np.float32)
    for channel, target in zip(channels, picked, strict=True):
        array[channel].take(rows, out=target, mode="wrap")
    return picked
