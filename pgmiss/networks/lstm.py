"""Three LSTM layers with recurrent dropout, after Semeniuta, Severyn and Barth (2016).

Sequence packing: subjects are laid end to end in lanes (the batch dimension), and the state is
reset where one begins. So uneven lengths need no padding, and every batch has one shape, which a
CUDA graph can capture. The state carries over between batches, and gradients stay within one
(truncated backpropagation through time).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import gcd

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, embedding

from pgmiss.core.panel import Floats, Ints, Mask, Singles
from pgmiss.core.storage import Arrays
from pgmiss.kernels.lstm import BEGINS, CONTINUES, MASKED
from pgmiss.networks.lstm_layers import SIZES, UNITS, layerwise, linear, wavefront
from pgmiss.networks.training import Trainer, Weights, tensor, uniform

Inputs = Floats | Singles  # (rows, features)

DROPOUT, RECURRENT_DROPOUT = 0.5, 0.4
_STEPS, _LANES = 24, 64
_RATE = 0.01
_MASK_SETS = 17
_STEPS_AT_ONCE = 128
# By a family's objective: from scores (steps, outputs, lanes) and labels (steps, lanes) to losses.
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l2": lambda scores, y: (scores[:, 0] - y).square(),
    "binary": lambda scores, y: binary_cross_entropy_with_logits(scores[:, 0], y, reduction="none"),
    "multiclass": lambda scores, y: cross_entropy(scores, y.long(), reduction="none"),
}


@dataclass(frozen=True)
class Sequences:
    """The time steps of many subjects, end to end."""

    rows: Ints  # the row of each step, or -1 for a masked one
    starts: Ints  # each subject's first step, then the number of steps
    counted: Mask  # for each row, whether its label counts in the loss

    def in_lanes(self, steps: int, firsts: Ints) -> tuple[Tensor, Tensor]:
        """Rows and marks (BEGINS, CONTINUES or MASKED), each (steps, lanes).

        `firsts` has the step that each lane starts with.
        """
        marks = np.where(self.rows < 0, MASKED, CONTINUES).astype(np.uint8)
        # A subject's first step may be masked. The state is cleared at its first row.
        real = np.flatnonzero(self.rows >= 0)
        begins = np.searchsorted(real, np.append(self.starts[:-1], firsts))
        marks[real[begins.clip(max=len(real) - 1)]] = BEGINS
        at = firsts + np.arange(steps)[:, None]
        at[at >= np.append(firsts[1:], len(self.rows))] = -1
        rows, marks = np.append(self.rows, -1)[at], np.append(marks, np.uint8(MASKED))[at]
        return torch.from_numpy(rows), torch.from_numpy(marks)

    def whole(self) -> tuple[Tensor, Tensor]:
        """As `in_lanes`, with each subject whole in one lane."""
        length = max(-(-len(self.rows) // _LANES), int(np.diff(self.starts).max()) // 2, 1)
        cuts = self.starts[np.searchsorted(self.starts, np.arange(0, len(self.rows), length))]
        cuts = np.unique(np.append(cuts, len(self.rows)))
        return self.in_lanes(int(np.diff(cuts).max()), cuts[:-1])

    def batches(self) -> tuple[Tensor, Tensor]:
        """Rows and marks, each (batches, steps, lanes). A subject may be split between lanes."""
        count = -(-len(self.rows) // (_STEPS * _LANES))
        firsts = np.arange(0, len(self.rows), count * _STEPS)
        rows, marks = self.in_lanes(count * _STEPS, firsts)
        return rows.view(count, _STEPS, -1), marks.view(count, _STEPS, -1)


def outputs(
    weights: Weights, inputs: Tensor, marks: Tensor, state: Tensor, keep: Tensor | None
) -> Tensor:
    """From `inputs` (steps, lanes, features) to (steps, outputs, lanes). See `layerwise`."""
    if keep is None:
        keep = state.new_ones(()).expand(2, len(inputs), *state.shape[1:])
    layers = layerwise if inputs.is_cpu else wavefront
    return linear(weights, "head", layers(weights, inputs.mT, marks, state, keep))


def _run(weights: Weights, inputs: Tensor, rows: Tensor, marks: Tensor) -> Tensor:
    """`outputs` without dropout, for lanes of any length."""
    state = inputs.new_zeros((2, UNITS, rows.shape[1]))
    parts = zip(*(torch.split(each, _STEPS_AT_ONCE) for each in (rows, marks)), strict=True)
    return torch.cat([outputs(weights, inputs[at], kinds, state, None) for at, kinds in parts])


def _initial(random: np.random.Generator, features: int, bias: Floats) -> Arrays:
    weights: Arrays = {"head": uniform(random, 1, len(bias), SIZES[-1])}
    weights["head_bias"] = bias[None, :, None].astype(np.float32)
    for at, (below, size) in enumerate(pairwise((features, *SIZES))):
        weights[f"input{at}"] = uniform(random, 1, 4 * size, below)
        weights[f"hidden{at}"] = uniform(random, 1, 4 * size, size)
        # The forget gate starts open.
        weights[f"input{at}_bias"] = np.repeat(np.array([0, 1, 0, 0], "f4"), size)[None, :, None]
    return weights


class TrainingData:
    """Inputs (rows, features), with a label and a weight for each row, on one device."""

    def __init__(
        self, inputs: Inputs, labels: Floats, weight: Floats, objective: str, device: torch.device
    ) -> None:
        # Masked steps read an extra row of zeros at the end.
        self._inputs = tensor(np.vstack([inputs, np.zeros_like(inputs[:1])]), device)
        self._labels = tensor(np.append(np.nan_to_num(labels), 0), device)
        self._weight, self._losses = np.append(weight, 0), LOSSES[objective]

    def trainer(
        self, sequences: Sequences, bias: Floats, random: np.random.Generator
    ) -> tuple[Trainer, int]:
        """A trainer on `sequences`, and its number of steps in an epoch.

        `bias` (outputs,) is the initial bias of the output layer.
        """
        batches = self._on_device(*sequences.batches(), sequences.counted)
        count, _, lanes = batches[0].shape
        # Masks are drawn once and taken in turn: drawing them would cost a third of a step.
        sets = next(n for n in range(_MASK_SETS, 100) if gcd(n, count) == 1)
        rates = np.array([RECURRENT_DROPOUT, DROPOUT], "f4")[:, None, None, None]
        keep = (random.random((sets, 2, _STEPS, UNITS, lanes), np.float32) >= rates) / (1 - rates)
        self._state = self._inputs.new_zeros((2, UNITS, lanes))
        data = [*batches, tensor(keep, self._inputs.device)]
        start = _initial(random, self._inputs.shape[1], bias)
        return Trainer(start, self._loss, data, _RATE), count

    def held_out(self, sequences: Sequences) -> list[Tensor]:
        """One batch, for `Trainer.losses`."""
        return self._on_device(*sequences.whole(), sequences.counted)

    def _on_device(self, rows: Tensor, marks: Tensor, counted: Mask) -> list[Tensor]:
        weight = tensor(self._weight * np.append(counted, False))[rows]
        rows = rows % len(self._inputs)
        return [each.to(self._inputs.device) for each in (rows, marks, weight)]

    def _loss(self, weights: Weights, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        rows, marks, weight, *keep = batch
        if keep:
            inputs = embedding(rows, self._inputs)
            scores = outputs(weights, inputs, marks, self._state, keep[0])
        else:
            scores = _run(weights, self._inputs, rows, marks)
        losses = self._losses(scores, self._labels[rows])
        return (losses * weight).sum()[None], weight.sum()[None]


def predict(weights: Arrays, inputs: Inputs, sequences: Sequences) -> Floats:
    """(rows, outputs), with NaN for a row that is not in `sequences`.

    It runs in double precision, so that a row's result does not depend on its lane.
    """
    rows, marks = sequences.whole()
    doubles = {name: torch.from_numpy(each.astype(np.float64)) for name, each in weights.items()}
    scores = _run(doubles, torch.from_numpy(inputs.astype(np.float64)), rows, marks).mT.numpy()
    # Masked steps write to an extra row at the end.
    result = np.full((len(inputs) + 1, scores.shape[-1]), np.nan)
    result[rows.numpy()] = scores
    return result[:-1]
