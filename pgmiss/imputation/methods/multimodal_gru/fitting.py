"""Fitting multimodal_gru's networks, each on its own stretch of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pgmiss.core.panel import Floats, Ints
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.multimodal_gru import running
from pgmiss.imputation.methods.multimodal_gru.series import (
    GRUS,
    HISTORIES,
    JOINING,
    STOPPING,
    TESTING,
    Series,
    draw,
    holes,
    sight,
    split,
)
from pgmiss.kernels.windows import LAST, MEAN
from pgmiss.networks import grus, joining
from pgmiss.networks.training import CPU, Trainer, in_batches, on_threads, tensor

_GRU_BATCH, _JOINING_BATCH = 128, 256
_GRU_RATE, _JOINING_RATE = 0.02, 0.005
_JOINING_DECAY = 0.3
# So that the work on a CPU is in pieces for threads, and each piece fits the cache.
_GRUS_AT_ONCE = 16
_MOST_EXAMPLES, _MOST_CHECKED = 32_768, 4096
_MOST_CELLS = 2_000_000
# A prime, so that each batch of rows meets each of these in turn.
_SIGHT_BATCHES = 131
_FEWEST_FOR_INTERVAL = 20


@dataclass(frozen=True, eq=False)
class Lesson:
    """The training data, split in time, and how to train on it."""

    whole: Series
    channels: Channels
    copies: list[Series]  # with more gaps: inputs come from these, and targets from the whole
    stretch: np.ndarray  # (channels, rows)
    policy: FillPolicy
    max_steps: int
    joined_on: list[int]  # the stretches that the joining nets train on
    device: torch.device = CPU

    @classmethod
    def of(
        cls,
        whole: Series,
        channels: Channels,
        policy: FillPolicy,
        max_steps: int,
        nested: bool,
        random: np.random.Generator,
    ) -> Self:
        copies = [whole.without(each[channels.owner]) for each in holes(whole.panel, random)]
        stretch = split(whole.panel, random)[channels.owner]
        joined_on = [GRUS, JOINING] if nested else [JOINING]
        return cls(whole, channels, copies, stretch, policy, max_steps, joined_on)

    def grus(self, groups: Sequence[list[int]], hidden: int) -> list[Arrays]:
        """For each group of channels, its weights and best step, with an axis for direction."""
        size = _GRUS_AT_ONCE if self.device.type == "cpu" else 16 * _GRUS_AT_ONCE
        pieces = []
        for width in sorted(set(map(len, groups))):
            alike = [
                (at, backward)
                for backward in (False, True)[: self._directions]
                for at, group in enumerate(groups)
                if len(group) == width
            ]
            count = max(-(-len(alike) // size), 2 if self.device.type == "cpu" else 1)
            pieces += [each.tolist() for each in np.array_split(alike, min(count, len(alike)))]
        done = on_threads(
            lambda piece: self._fit_grus([(groups[at], bool(way)) for at, way in piece], hidden),
            pieces,
        )
        found: list[list[Arrays]] = [[] for _ in groups]
        for piece, arrays in zip(pieces, done, strict=True):
            for place, (at, _) in enumerate(piece):
                found[at].append({name: each[place] for name, each in arrays.items()})
        return [{name: np.stack([way[name] for way in ways]) for name in ways[0]} for ways in found]

    def joining(self, trained: Sequence[Arrays], variant: str) -> Arrays:
        """The net that fills and, if forecasts are wanted, the one for those."""
        nets = ["fill"] if self.policy.forecast_step is None else ["fill", "ahead"]
        done = on_threads(lambda net: self._fit_joining(trained, net, variant), nets)
        return {
            f"{net}.{name}": each
            for net, arrays in zip(nets, done, strict=True)
            for name, each in arrays.items()
        }

    @property
    def _directions(self) -> int:
        return 1 if self.policy.past else 2

    @cached_property
    def _truths(self) -> list[Series]:
        """For each stretch, its own cells alone."""
        return [self.whole.without(self.stretch != each) for each in range(TESTING + 1)]

    def _absolute(self, channels: Ints) -> Tensor | None:
        """Where the loss is the absolute error. A level's share is a mean in any case."""
        numbers = torch.from_numpy(self.channels.level[channels] < 0).to(self.device)
        return numbers[..., None, :, None] if self.policy.estimate == "median" else None

    def _counts(self, share: float, batch: int, channels: int) -> tuple[int, int]:
        """How many examples to train on and to check with, from each copy."""
        rows, copies = len(self.whole.panel), len(self.copies)
        most = min(rows * share, _MOST_EXAMPLES / copies, _MOST_CELLS / channels / copies)
        checked = min(rows // 3 + 1, _MOST_CHECKED // copies)
        return int(most // batch + 1) * batch, checked

    def _fit_grus(self, units: list[tuple[list[int], bool]], hidden: int) -> Arrays:
        width = len(units[0][0])
        counts = self._counts(1 / 2, _GRU_BATCH, width * _GRUS_AT_ONCE)
        starts, sets = [], []
        for group, backward in units:
            random = np.random.default_rng([self.policy.seed, group[0], backward])
            starts.append(grus.initial(width, hidden, random))
            sets.append(
                [
                    self._gru_examples(group, backward, stretch, count, random)
                    for stretch, count in zip((GRUS, JOINING), counts, strict=True)
                ]
            )
        taught, checked = (
            grus.examples(given[:, : -grus.AHEAD], given[:, -grus.AHEAD :])
            for each in zip(*sets, strict=True)
            for given in [tensor(np.stack(each), self.device)]
        )
        trainer = Trainer(
            {name: np.stack([each[name] for each in starts]) for name in starts[0]},
            grus.loss(self._absolute(np.array([group for group, _ in units]))),
            [in_batches(each, _GRU_BATCH) for each in taught],
            _GRU_RATE,
        )
        return _stored(*trainer.run(checked, self.max_steps))

    def _gru_examples(
        self,
        group: list[int],
        backward: bool,
        stretch: int,
        count: int,
        random: np.random.Generator,
    ) -> np.ndarray:
        """Windows with their targets after them, shuffled."""
        marked, parts = np.asarray((self.stretch[group] == stretch).any(axis=0)), []
        for copy in self.copies:
            rows = draw(marked, count, random)
            targets = self._truths[stretch].ahead(group, rows, backward)
            parts.append(np.concatenate([copy.windows(group, rows, backward), targets]))
        return np.concatenate(parts, axis=-1).take(random.permutation(count * len(parts)), axis=-1)

    def _fit_joining(self, trained: Sequence[Arrays], net: str, variant: str) -> Arrays:
        fills, count = net == "fill", len(self.channels)
        random = np.random.default_rng([self.policy.seed, count, fills, 1])
        directions = self._directions if fills else 1
        banks = running.banks(trained, directions, self.device)
        taught, checked = (
            self._joining_examples(banks, directions, fills, stretches, examples, random)
            for stretches, examples in zip(
                (self.joined_on, [STOPPING, TESTING] if fills else [STOPPING]),
                self._counts(len(self.joined_on) / 2.5, _JOINING_BATCH, count),
                strict=True,
            )
        )
        if fills:
            sizes = (_SIGHT_BATCHES * _JOINING_BATCH, checked[0].shape[-1])
            for examples, size in zip((taught, checked), sizes, strict=True):
                kept = sight(self.whole.panel, size, random)[self.channels.owner]
                examples.append(tensor(kept, self.device))
        batches = [in_batches(each, _JOINING_BATCH) for each in taught]
        loss = joining.loss(self._absolute(np.arange(count)))

        def fit(weights: Arrays) -> tuple[Arrays, Ints]:
            trainer = Trainer(weights, loss, batches, _JOINING_RATE, _JOINING_DECAY)
            return trainer.run(checked, self.max_steps)

        weights, steps = fit(joining.initial(count, directions, fills, "D" in variant, random))
        if "S" in variant:
            weights, more = fit(joining.factorise(weights))
            steps += more
        return _stored(weights, steps)

    def _joining_examples(
        self,
        banks: list[running.Bank],
        directions: int,
        fills: bool,
        stretches: list[int],
        count: int,
        random: np.random.Generator,
    ) -> list[Tensor]:
        """A batch as `joining.loss` takes it, shuffled, with no pattern of sight yet."""
        inside, parts = np.isin(self.stretch, stretches), []
        truth = self.whole if fills else self.whole.without(~inside)
        chunk = running.CHUNK if self.device.type == "cpu" else count
        for copy in self.copies:
            rows = draw(np.asarray(inside.any(axis=0)), count, random)
            given = torch.cat(list(running.outputs(banks, copy, rows, directions, chunk)), dim=-1)
            if fills:
                values: np.ndarray = truth.scores[None, :, rows]
                masks = [inside[None, :, rows], ~np.isnan(values[0])]
            else:
                values = truth.ahead(range(len(inside)), rows, False)
                masks = [~np.isnan(values)]
            known = [tensor(each, self.device) for each in (np.nan_to_num(values), *masks)]
            parts.append([*joining.prepare(given, fills), *known])
        order = torch.from_numpy(random.permutation(count * len(parts))).to(self.device)
        return [torch.cat(each, dim=-1)[..., order] for each in zip(*parts, strict=True)]

    def test_forecasts(self, trained: Sequence[Arrays], net: Arrays) -> Arrays:
        """On the last stretch: RMSE beside two baselines', and the margins of a 90% interval.

        There are margins for each amount of history, since a new subject's forecast is less sure.
        """
        everything = range(len(self.channels))
        rows = np.flatnonzero((self.stretch == TESTING).any(axis=0))
        truth = self._truths[TESTING].ahead(everything, rows, False)
        weights = section(net, "weights.")
        # In the last stretch alone, every subject is a new one.
        copies = [*self.copies, self._truths[TESTING]]
        misses = truth - np.stack([running.run(trained, weights, each, rows, 1) for each in copies])
        history = np.stack([each.history(rows) for each in copies])
        margins = np.empty((2, *truth.shape[:2], HISTORIES))
        for ahead, at, amount in np.ndindex(margins.shape[1:]):
            alike = np.where(history[:, at] == amount, misses[:, ahead, at], np.nan)
            margins[:, ahead, at, amount] = _margins(alike)
        simple = truth - self.whole.windows(everything, rows, False)[[LAST, MEAN], None]
        tested = (~np.isnan(truth)).sum(axis=-1)
        squares = np.nansum(np.square([misses[0], *simple]), axis=-1)
        errors = np.sqrt(squares / np.maximum(tested, 1))
        return {"tested": tested, "errors": errors, "margins": margins}


def _stored(weights: Arrays, best_step: Ints) -> Arrays:
    return {f"weights.{name}": each for name, each in weights.items()} | {"best_step": best_step}


def _margins(misses: Floats) -> Floats:
    """`misses` is (copies, rows), and NaN where there is none."""
    if (~np.isnan(misses)).any(axis=0).sum() < _FEWEST_FOR_INTERVAL:
        return np.full(2, np.nan)
    # This form of quantile is the one that a further miss stays within as often as it says.
    margins: Floats = np.nanquantile(misses, [0.05, 0.95], method="weibull")
    return margins
