"""Three LSTM layers with recurrent dropout, after Semeniuta, Severyn and Barth (2016).

Subjects are laid end to end in lanes, and the state is cleared where one begins. So no work goes
to padding, however uneven their lengths, and every batch has one shape, which a GPU can capture.
The state carries over from one batch to the next; gradients go back within a batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import gcd
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pgmiss.core.panel import Floats, Ints
from pgmiss.core.storage import Arrays
from pgmiss.kernels.lstm import BEGINS, CONTINUES, MASKED
from pgmiss.networks.lstm_layers import SIZES, UNITS, at_once, in_turn, linear
from pgmiss.networks.training import Trainer, Weights, tensor, uniform

DROPOUT, RECURRENT_DROPOUT = 0.5, 0.4
_STEPS, _LANES = 24, 64
_RATE = 0.01
_MASK_SETS = 17
_STEPS_AT_ONCE = 128


@dataclass(frozen=True)
class Stream:
    """Subjects' steps, end to end."""

    rows: Ints  # the row of each step, or -1 for a masked one
    starts: Ints  # each subject's first step, then the number of steps

    def in_lanes(self, steps: int, firsts: Ints) -> tuple[Tensor, Tensor]:
        """Rows and marks, each (steps, lanes). `firsts` has the step that opens each lane."""
        marks = np.where(self.rows < 0, MASKED, CONTINUES).astype(np.uint8)
        # A subject's first step may be masked. The state is cleared at its first row.
        real = np.flatnonzero(self.rows >= 0)
        marks[
            real[np.searchsorted(real, np.append(self.starts[:-1], firsts)).clip(max=len(real) - 1)]
        ] = BEGINS
        at = firsts + np.arange(steps)[:, None]
        at[at >= np.append(firsts[1:], len(self.rows))] = -1
        rows, marks = np.append(self.rows, -1)[at], np.append(marks, np.uint8(MASKED))[at]
        return torch.from_numpy(rows), torch.from_numpy(marks)

    def whole(self) -> tuple[Tensor, Tensor]:
        """With no subject cut in two."""
        length = max(-(-len(self.rows) // _LANES), int(np.diff(self.starts).max()) // 2, 1)
        cuts = self.starts[np.searchsorted(self.starts, np.arange(0, len(self.rows), length))]
        cuts = np.unique(np.append(cuts, len(self.rows)))
        return self.in_lanes(int(np.diff(cuts).max()), cuts[:-1])

    def batches(self) -> tuple[Tensor, Tensor]:
        """Each (batches, steps, lanes). A lane that opens within a subject starts afresh."""
        count = -(-len(self.rows) // (_STEPS * _LANES))
        firsts = np.arange(0, len(self.rows), count * _STEPS)
        rows, marks = self.in_lanes(count * _STEPS, firsts)
        return rows.view(count, _STEPS, -1), marks.view(count, _STEPS, -1)


def outputs(
    weights: Weights, inputs: Tensor, marks: Tensor, state: Tensor, kept: Tensor | None
) -> Tensor:
    """From `inputs` (steps, lanes, features) to (steps, outputs, lanes). `in_turn` has the rest."""
    if kept is None:
        kept = state.new_ones(()).expand(2, len(inputs), *state.shape[1:])
    layers = in_turn if inputs.is_cpu else at_once
    return linear(weights, "head", layers(weights, inputs.mT, marks, state, kept))


def _run(weights: Weights, inputs: Tensor, rows: Tensor, marks: Tensor) -> Tensor:
    """`outputs` without dropout, for lanes of any length."""
    state = inputs.new_zeros((2, UNITS, rows.shape[1]))
    parts = zip(*(torch.split(each, _STEPS_AT_ONCE) for each in (rows, marks)), strict=True)
    return torch.cat([outputs(weights, inputs[at], kinds, state, None) for at, kinds in parts])


def _start(random: np.random.Generator, features: int, base: Floats) -> Arrays:
    weights: Arrays = {"head": uniform(random, 1, len(base), SIZES[-1])}
    weights["head_bias"] = base[None, :, None].astype(np.float32)
    for at, (below, size) in enumerate(pairwise((features, *SIZES))):
        weights[f"input{at}"] = uniform(random, 1, 4 * size, below)
        weights[f"hidden{at}"] = uniform(random, 1, 4 * size, size)
        # The forget gate starts open.
        weights[f"input{at}_bias"] = np.repeat(np.array([0, 1, 0, 0], "f4"), size)[None, :, None]
    return weights


class Lesson:
    """What one net trains on. A row's label counts by its `weight`; `classes` is 0 for a number."""

    def __init__(
        self,
        inputs: NDArray[Any],
        labels: Floats,
        weight: Floats,
        classes: int,
        device: torch.device,
    ) -> None:
        # The row after the last is that of masked steps.
        self._inputs = tensor(np.vstack([inputs, np.zeros_like(inputs[:1])]), device)
        self._labels = tensor(np.append(np.nan_to_num(labels), 0), device)
        self._weight, self._classes = np.append(weight, 0), classes

    def trainer(
        self, stream: Stream, counted: NDArray[np.bool_], base: Floats, random: np.random.Generator
    ) -> tuple[Trainer, int]:
        """On the `counted` rows' labels; and its steps in an epoch. `base` is the first guess."""
        batches = self._on_device(*stream.batches(), counted)
        count, _, lanes = batches[0].shape
        # Masks are drawn once and taken in turn: drawing them would cost a third of a step.
        sets = next(n for n in range(_MASK_SETS, 100) if gcd(n, count) == 1)
        rates = np.array([RECURRENT_DROPOUT, DROPOUT], "f4")[:, None, None, None]
        kept = (random.random((sets, 2, _STEPS, UNITS, lanes), np.float32) >= rates) / (1 - rates)
        self._state = self._inputs.new_zeros((2, UNITS, lanes))
        data = [*batches, tensor(kept, self._inputs.device)]
        start = _start(random, self._inputs.shape[1], base)
        return Trainer(start, self._loss, data, _RATE), count

    def held_out(self, stream: Stream, counted: NDArray[np.bool_]) -> list[Tensor]:
        return self._on_device(*stream.whole(), counted)

    def _on_device(self, rows: Tensor, marks: Tensor, counted: NDArray[np.bool_]) -> list[Tensor]:
        weight = tensor(self._weight * np.append(counted, False))[rows]
        rows = rows % len(self._inputs)
        return [each.to(self._inputs.device) for each in (rows, marks, weight)]

    def _loss(self, weights: Weights, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        rows, marks, weight, *kept = batch
        if kept:
            inputs = functional.embedding(rows, self._inputs)
            scores = outputs(weights, inputs, marks, self._state, kept[0])
        else:
            scores = _run(weights, self._inputs, rows, marks)
        labels = self._labels[rows]
        if self._classes > 2:
            losses = functional.cross_entropy(scores, labels.long(), reduction="none")
        elif self._classes:
            losses = functional.binary_cross_entropy_with_logits(
                scores[:, 0], labels, reduction="none"
            )
        else:
            losses = (scores[:, 0] - labels).square()
        return (losses * weight).sum()[None], weight.sum()[None]


def predict(weights: Arrays, inputs: NDArray[Any], stream: Stream) -> Floats:
    """(rows, outputs), for the stream's rows. In doubles, so that a row's lane changes no digit."""
    rows, marks = stream.whole()
    doubles = {name: torch.from_numpy(each.astype(np.float64)) for name, each in weights.items()}
    scores = _run(doubles, torch.from_numpy(inputs.astype(np.float64)), rows, marks).mT.numpy()
    result = np.full((len(inputs), scores.shape[-1]), np.nan)
    result[rows.numpy()[rows.numpy() >= 0]] = scores[rows.numpy() >= 0]
    return result
