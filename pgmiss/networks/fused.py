"""Recurrences as one kernel each way. In torch, a step is dozens of operations, each so small
that starting it takes longer than its arithmetic."""

from math import gcd
from typing import Any

import torch
from torch import Tensor

from pgmiss.kernels import lstm as kernels
from pgmiss.networks import cuda

# A block of `grus.cu` has a thread for each unit of each of its examples, and at most 1,024.
LARGEST_GRU, _GRU_EXAMPLES = 64, 16


class LstmOnCpu(torch.autograd.Function):
    """One layer's outputs, as `kernels.forward` describes. `state` has the hidden and the cell."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, kept: Tensor, marks: Tensor, state: Tensor
    ) -> Tensor:
        given = [each.detach().contiguous().numpy() for each in (inputs, weight, kept, marks)]
        outputs, gates, squashed, hiddens, cells = kernels.forward(*given, *state.numpy())
        ctx.saved, ctx.hiddens = (*given[1:], gates, squashed, cells), torch.from_numpy(hiddens)
        return torch.from_numpy(outputs)

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        by_inputs = torch.from_numpy(kernels.backward(slopes.contiguous().numpy(), *ctx.saved))
        return by_inputs, _by_weight(by_inputs, ctx.hiddens), None, None, None


class LstmOnGpu(torch.autograd.Function):
    """`LstmOnCpu`, by `lstm.cu`."""

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, kept: Tensor, marks: Tensor, state: Tensor
    ) -> Tensor:
        steps, size, lanes = kept.shape
        given = [each.contiguous() for each in (inputs, weight, kept, marks)]
        outputs, squashed, hiddens, cells = (kept.new_empty(kept.shape) for _ in range(4))
        gates = inputs.new_empty(inputs.shape)
        made = (outputs, gates, squashed, hiddens, cells)
        cuda.launch("lstm.forward", size, (lanes, 1), (size, 1), *given, state, *made, steps)
        ctx.save_for_backward(*given[1:], gates, squashed, cells, hiddens)
        return outputs

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        steps, size, lanes = slopes.shape
        *saved, hiddens = ctx.saved_tensors
        by_inputs = slopes.new_empty((steps, 4 * size, lanes))
        arrays = (slopes.contiguous(), *saved, by_inputs)
        cuda.launch("lstm.backward", size, (lanes, 1), (size, 1), *arrays, steps)
        return by_inputs, _by_weight(by_inputs, hiddens), None, None, None


class GrusOnGpu(torch.autograd.Function):
    """The last state, by `grus.cu`. `inputs` is (steps, GRUs, 3 * units, examples)."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, first: Tensor) -> Tensor:
        steps, (count, size, examples) = len(inputs), first.shape
        given = [each.contiguous() for each in (inputs, weight, bias, first)]
        last, hiddens = first.new_empty(first.shape), first.new_empty((steps, *first.shape))
        gates = first.new_empty((steps, count, 4 * size, examples))
        together = gcd(examples, _GRU_EXAMPLES)
        ctx.layout = size, (examples // together, count), (together, size)
        cuda.launch("grus.forward", *ctx.layout, *given, last, gates, hiddens, steps)
        ctx.save_for_backward(given[1], gates, hiddens)
        return last

    @staticmethod
    def backward(ctx: Any, by_last: Tensor) -> tuple[Tensor, ...]:
        weight, gates, hiddens = ctx.saved_tensors
        steps, count, size, examples = hiddens.shape
        by_inputs, by_sums = gates.new_empty((2, steps, count, 3 * size, examples))
        by_first = by_last.new_empty(by_last.shape)
        arrays = (by_last.contiguous(), weight, gates, hiddens, by_inputs, by_sums, by_first)
        cuda.launch("grus.backward", *ctx.layout, *arrays, steps)
        return by_inputs, _by_weight(by_sums, hiddens), by_sums.sum((0, 3))[..., None], by_first


def _by_weight(by_sums: Tensor, hiddens: Tensor) -> Tensor:
    """The slope by the recurrent weights, which every step shares."""
    return (by_sums @ hiddens.mT).sum(0)
