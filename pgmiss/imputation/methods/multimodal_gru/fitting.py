"""Fitting multimodal_gru's networks, each on its own part of a split in time."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from pgmiss.core.panel import Floats, Ints
from pgmiss.core.storage import Arrays, prefixed, section
from pgmiss.imputation.methods.base import FillPolicy
from pgmiss.imputation.methods.channels import Channels
from pgmiss.imputation.methods.multimodal_gru import predicting, series
from pgmiss.imputation.methods.multimodal_gru.series import GRUS, JOINING, STOPPING, TESTING, Series
from pgmiss.kernels.windows import LAST, MEAN
from pgmiss.networks import grus, joining
from pgmiss.networks.training import CPU, Trainer, in_batches, on_threads, tensor

_GRU_BATCH, _JOINING_BATCH = 128, 256
_GRU_RATE, _JOINING_RATE = 0.02, 0.005
_JOINING_DECAY = 0.3
# On a CPU, GRUs train in groups of this many, which suits both the threads and the cache.
_GRUS_AT_ONCE = 16
_MAX_EXAMPLES, _MAX_VALIDATION = 32_768, 4096
_MAX_CELLS = 2_000_000
# A prime, so that each batch of rows is paired with each batch of masks in turn.
_MASK_BATCHES = 131
_MIN_FOR_INTERVAL = 20


class Fitter:
    """Trains the networks on one panel, on its `device`."""

    def __init__(
        self,
        whole: Series,
        channels: Channels,
        policy: FillPolicy,
        max_steps: int,
        nested: bool,
        random: np.random.Generator,
    ) -> None:
        self.whole, self.channels, self.policy = whole, channels, policy
        self.max_steps, self.device = max_steps, CPU
        # Inputs come from these copies with added gaps, and targets from `whole`.
        gaps = series.added_gaps(whole.panel, random)
        self.copies = [whole.without(each[channels.owner]) for each in gaps]
        # Each cell's part of the split, as (channels, rows).
        self.part = series.split(whole.panel, random)[channels.owner]
        # The parts that the joining nets train on.
        self.joined_on = [GRUS, JOINING] if nested else [JOINING]
        self._directions = 1 if policy.past else 2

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
        return [_stacked(each) for each in found]

    def joining(self, trained: Sequence[Arrays], variant: str) -> Arrays:
        """The net that fills and, if forecasts are wanted, the one for those."""
        nets = ["fill"] if self.policy.forecast_step is None else ["fill", "ahead"]
        done = on_threads(lambda net: self._fit_joining(trained, net, variant), nets)
        return {key: array for state in done for key, array in state.items()}

    @cached_property
    def _truths(self) -> list[Series]:
        """For each part of the split, the series with only that part's cells."""
        return [self.whole.without(self.part != each) for each in range(TESTING + 1)]

    def _absolute(self, channels: Ints) -> Tensor | None:
        """Where the loss is the absolute error. A level's probability is a mean in any case."""
        numbers = torch.from_numpy(self.channels.level[channels] < 0).to(self.device)
        return numbers[..., None, :, None] if self.policy.estimate == "median" else None

    def _counts(self, share: float, batch: int, channels: int) -> tuple[int, int]:
        """How many examples to train on and to validate on, from each copy."""
        rows, copies = len(self.whole.panel), len(self.copies)
        limit = min(rows * share, _MAX_EXAMPLES / copies, _MAX_CELLS / channels / copies)
        valid = min(rows // 3 + 1, _MAX_VALIDATION // copies)
        return int(limit // batch + 1) * batch, valid

    def _fit_grus(self, units: list[tuple[list[int], bool]], hidden: int) -> Arrays:
        width = len(units[0][0])
        counts = self._counts(1 / 2, _GRU_BATCH, width * _GRUS_AT_ONCE)
        starts, sets = [], []
        for group, backward in units:
            random = np.random.default_rng([self.policy.seed, group[0], backward])
            starts.append(grus.initial(width, hidden, random))
            examples = partial(self._gru_examples, group, backward, random=random)
            sets.append([examples(GRUS, counts[0]), examples(JOINING, counts[1])])
        training, valid = (
            grus.examples(given[:, : -grus.AHEAD], given[:, -grus.AHEAD :])
            for each in zip(*sets, strict=True)
            for given in [tensor(np.stack(each), self.device)]
        )
        loss = grus.loss(self._absolute(np.array([group for group, _ in units])))
        batches = [in_batches(each, _GRU_BATCH) for each in training]
        trainer = Trainer(_stacked(starts), loss, batches, _GRU_RATE)
        return _stored(*trainer.run(valid, self.max_steps))

    def _gru_examples(
        self, group: list[int], backward: bool, part: int, count: int, random: np.random.Generator
    ) -> np.ndarray:
        """Windows with their targets after them, shuffled."""
        marked, samples = np.asarray((self.part[group] == part).any(axis=0)), []
        for copy in self.copies:
            rows = series.sample_rows(marked, count, random)
            targets = self._truths[part].ahead(group, rows, backward)
            samples.append(np.concatenate([copy.windows(group, rows, backward), targets]))
        return np.concatenate(samples, axis=-1).take(
            random.permutation(count * len(samples)), axis=-1
        )

    def _fit_joining(self, trained: Sequence[Arrays], net: str, variant: str) -> Arrays:
        fills, count = net == "fill", len(self.channels)
        random = np.random.default_rng([self.policy.seed, count, fills, 1])
        directions = self._directions if fills else 1
        stacks = predicting.stack(trained, directions, self.device)
        examples_of = partial(self._joining_examples, stacks, directions, fills, random=random)
        counts = self._counts(len(self.joined_on) / 2.5, _JOINING_BATCH, count)
        training = examples_of(self.joined_on, counts[0])
        valid = examples_of([STOPPING, TESTING] if fills else [STOPPING], counts[1])
        if fills:
            sizes = (_MASK_BATCHES * _JOINING_BATCH, valid[0].shape[-1])
            for examples, size in zip((training, valid), sizes, strict=True):
                visible = series.input_masks(self.whole.panel, size, random)[self.channels.owner]
                examples.append(tensor(visible, self.device))
        batches = [in_batches(each, _JOINING_BATCH) for each in training]
        loss = joining.loss(self._absolute(np.arange(count)))

        def fit(weights: Arrays) -> tuple[Arrays, Ints]:
            trainer = Trainer(weights, loss, batches, _JOINING_RATE, _JOINING_DECAY)
            return trainer.run(valid, self.max_steps)

        weights, steps = fit(joining.initial(count, directions, fills, "D" in variant, random))
        if "S" in variant:
            weights, more = fit(joining.factorise(weights))
            steps += more
        return prefixed(f"{net}.", _stored(weights, steps))

    def _joining_examples(
        self,
        stacks: list[predicting.GruStack],
        directions: int,
        fills: bool,
        parts: list[int],
        count: int,
        random: np.random.Generator,
    ) -> list[Tensor]:
        """A batch as `joining.loss` takes it, shuffled, with no input masks yet."""
        inside, samples = np.isin(self.part, parts), []
        truth = self.whole if fills else self.whole.without(~inside)
        chunk = predicting.CHUNK if self.device.type == "cpu" else count
        for copy in self.copies:
            rows = series.sample_rows(np.asarray(inside.any(axis=0)), count, random)
            given = torch.cat([*predicting.outputs(stacks, copy, rows, directions, chunk)], dim=-1)
            if fills:
                values: np.ndarray = truth.scores[None, :, rows]
                masks = [inside[None, :, rows], ~np.isnan(values[0])]
            else:
                values = truth.ahead(range(len(inside)), rows, False)
                masks = [~np.isnan(values)]
            known = [tensor(each, self.device) for each in (np.nan_to_num(values), *masks)]
            samples.append([*joining.prepare(given, fills), *known])
        order = torch.from_numpy(random.permutation(count * len(samples))).to(self.device)
        return [torch.cat(each, dim=-1)[..., order] for each in zip(*samples, strict=True)]

    def test_forecasts(self, trained: Sequence[Arrays], net: Arrays) -> Arrays:
        """On the test part: RMSE beside two baselines', and the margins of a 90% interval.

        There are margins for each amount of history, since a new subject's forecast is less sure.
        """
        everything = range(len(self.channels))
        rows = np.flatnonzero((self.part == TESTING).any(axis=0))
        truth = self._truths[TESTING].ahead(everything, rows, False)
        weights = section(net, "weights.")
        # With only the test part as input, every subject looks like a new one.
        copies = [*self.copies, self._truths[TESTING]]
        forecasts = [predicting.run(trained, weights, each, rows, 1) for each in copies]
        residuals = truth - np.stack(forecasts)
        history = np.stack([each.history(rows) for each in copies])
        margins = np.empty((2, *truth.shape[:2], series.HISTORIES))
        for ahead, at, amount in np.ndindex(margins.shape[1:]):
            alike = np.where(history[:, at] == amount, residuals[:, ahead, at], np.nan)
            margins[:, ahead, at, amount] = _margins(alike)
        simple = truth - self.whole.windows(everything, rows, False)[[LAST, MEAN], None]
        tested = (~np.isnan(truth)).sum(axis=-1)
        squares = np.nansum(np.square([residuals[0], *simple]), axis=-1)
        errors = np.sqrt(squares / np.maximum(tested, 1))
        return {"tested": tested, "errors": errors, "margins": margins}


def _stacked(states: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in states]) for name in states[0]}


def _stored(weights: Arrays, best_step: Ints) -> Arrays:
    return prefixed("weights.", weights) | {"best_step": best_step}


def _margins(residuals: Floats) -> Floats:
    """`residuals` is (copies, rows), and NaN where there is none."""
    if (~np.isnan(residuals)).any(axis=0).sum() < _MIN_FOR_INTERVAL:
        return np.full(2, np.nan)
    # Weibull's quantiles have the stated coverage for a new error.
    return np.nanquantile(residuals, [0.05, 0.95], method="weibull")
