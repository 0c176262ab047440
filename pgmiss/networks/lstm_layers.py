"""The LSTM's stack of layers, in the form that suits each device.

A layer's step is a dozen operations, each so small that starting it takes longer than its
arithmetic. So a CPU runs a layer as one kernel, and a GPU runs all layers in the same operations.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pgmiss.kernels import lstm as kernels
from pgmiss.kernels.lstm import BEGINS, MASKED
from pgmiss.networks.training import Weights

SIZES = (32, 24, 16)
UNITS = sum(SIZES)
_LAYERS = tuple(slice(*ends) for ends in pairwise(np.cumsum((0, *SIZES)).tolist()))


def linear(weights: Weights, name: str, below: Tensor) -> Tensor:
    return torch.baddbmm(weights[f"{name}_bias"], weights[name].expand(len(below), -1, -1), below)


def layerwise(weights: Weights, x: Tensor, marks: Tensor, state: Tensor, keep: Tensor) -> Tensor:
    """From `x` (steps, features, lanes) to the last layer's outputs, a layer at a time.

    `state` is (2, units, lanes): the hidden and the cell state, updated in place. `keep` is
    (2, steps, units, lanes): the dropout masks of the cell's candidate update, and of the outputs.
    """
    for at, units in enumerate(_LAYERS):
        own = state[:, units].contiguous()
        given = (linear(weights, f"input{at}", x), weights[f"hidden{at}"][0], keep[0, :, units])
        x = Layer.apply(*given, marks, own) * keep[1, :, units]  # type: ignore[no-untyped-call]
        state[:, units] = own
    return x


class Layer(torch.autograd.Function):
    """One layer's outputs on a CPU, as `kernels.forward` describes."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, keep: Tensor, marks: Tensor, state: Tensor
    ) -> Tensor:
        given = [each.detach().contiguous().numpy() for each in (inputs, weight, keep, marks)]
        outputs, gates, squashed, hiddens, cells = kernels.forward(*given, *state.numpy())
        ctx.saved, ctx.hiddens = (*given[1:], gates, squashed, cells), torch.from_numpy(hiddens)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        input_grad = torch.from_numpy(kernels.backward(gradient.contiguous().numpy(), *ctx.saved))
        return input_grad, torch.bmm(input_grad, ctx.hiddens.mT).sum(0), None, None, None


def wavefront(weights: Weights, x: Tensor, marks: Tensor, state: Tensor, keep: Tensor) -> Tensor:
    """The result of `layerwise`, from one wide layer: each real one lags the last by a step."""
    steps, _, lanes = x.shape
    lag = len(SIZES) - 1
    unit_marks = _staggered([marks[:, None].expand(-1, size, -1) for size in SIZES], MASKED)
    carried, masked = (unit_marks != BEGINS).to(x.dtype), unit_marks == MASKED
    candidates, passed = (_staggered(each.split(list(SIZES), 1)) for each in keep)
    # Masks of the hidden state: as its own layer's recurrent input, and as the next layer's input.
    scales = torch.stack([carried, passed.roll(1, 0)], 1)
    inputs = [linear(weights, "input0", x)]
    inputs += [weights[f"input{at}_bias"].expand(steps, -1, lanes) for at in range(1, len(SIZES))]
    given = _staggered([each.view(steps, 4, -1, lanes) for each in inputs]).flatten(1, 2)
    weight, (hidden, cell), hiddens = _one_matrix(weights), state.clone(), []
    for sums, scale, *masks in zip(given, scales, carried, candidates, masked, strict=True):
        gates = torch.addmm(sums, weight, (hidden * scale).flatten(0, 1))
        hidden, cell = _step(gates, hidden, cell, *masks)
        hiddens.append(hidden)
    state.copy_(torch.stack([hidden, cell]).detach())
    return torch.stack(hiddens[lag:])[:, _LAYERS[-1]] * keep[1, :, _LAYERS[-1]]


def _step(
    gates: Tensor, hidden: Tensor, cell: Tensor, carried: Tensor, keep: Tensor, masked: Tensor
) -> tuple[Tensor, Tensor]:
    sigmoids, candidate = gates.split_with_sizes([3 * UNITS, UNITS])
    i, f, o = sigmoids.sigmoid().chunk(3)
    new = torch.addcmul(f * (cell * carried), i, candidate.tanh() * keep)
    return torch.where(masked, hidden, o * new.tanh()), torch.where(masked, cell, new)


def _staggered(layers: Sequence[Tensor], blank: int = 0) -> Tensor:
    """Each (steps, ..., units, lanes), side by side, and each starting a step after the last."""
    padded = [
        pad(each, (0, 0) * (each.dim() - 1) + (at, len(layers) - 1 - at), value=blank)
        for at, each in enumerate(layers)
    ]
    return torch.cat(padded, -2)


def _one_matrix(weights: Weights) -> Tensor:
    """All layers' weights as one matrix: from hidden states and outputs to every unit's gates."""
    rows = []
    for at, units in enumerate(_LAYERS):
        row = pad(weights[f"hidden{at}"][0], (units.start, 2 * UNITS - units.stop))
        if at:
            source = _LAYERS[at - 1]
            row = row + pad(weights[f"input{at}"][0], (UNITS + source.start, UNITS - source.stop))
        rows.append(row.view(4, -1, 2 * UNITS))
    return torch.cat(rows, 1).flatten(0, 1)
