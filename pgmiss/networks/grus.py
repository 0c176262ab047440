"""Many GRUs as one batch of matrix products. Each reads seven steps, and predicts three.

Examples are on the last axis, which keeps each gate's slice contiguous. Windows have the shape
(GRUs, FIELDS, channels, examples), and predictions (GRUs, AHEAD, channels, examples).
`kernels.windows` describes the fields.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pgmiss.core.storage import Arrays
from pgmiss.kernels.windows import COUNT, LAST, MEAN, RECENCY, RECENT, STEPS, SUPPORT
from pgmiss.networks.training import Loss, Weights, cell_losses, uniform

AHEAD = 3
_CONTEXT = 8


def initial(channels: int, hidden: int, random: np.random.Generator) -> Arrays:
    """One GRU's weights. Untrained, it predicts the subject's recent mean."""
    context = _CONTEXT * channels
    return {
        "first": uniform(random, hidden, context),
        "input": uniform(random, 3 * hidden, 2 * channels + 1),
        "hidden": uniform(random, 3 * hidden, hidden),
        "hidden_bias": np.zeros((3 * hidden, 1), np.float32),
        "output": np.zeros((AHEAD * channels, hidden + context), np.float32),
    }


def prepare(windows: Tensor) -> list[Tensor]:
    """The inputs of `predict`: the steps, oldest first; the context; and the recent mean.

    Steps and context are centred on that mean. The context summarises the longer history and gives
    the initial hidden state, so a GRU can predict even if all seven steps are missing.
    """
    level, near = windows[:, RECENT], windows[:, RECENCY]
    steps = (windows[:, :STEPS] - level[:, None]).flip(1).transpose(0, 1)
    ones = torch.ones_like(steps[:, :, :1])
    last, mean = soft_clip(windows[:, LAST] - level), soft_clip(windows[:, MEAN] - level)
    scarce = 1 / (1 + windows[:, COUNT])
    context = [last, last * near, mean, soft_clip(level) * scarce, near, scarce]
    context += [1 / (1 + windows[:, SUPPORT]), torch.ones_like(level)]
    steps = torch.cat([soft_clip(steps.nan_to_num()), steps.isnan().float(), ones], 2)
    return [steps, torch.cat(context, 1), level[:, None]]


def recur(weights: Weights, steps: Tensor, state: Tensor) -> Tensor:
    """The last hidden state, by the equations of `torch.nn.GRU`."""
    size = state.shape[1]
    for step in steps:
        gates, new = torch.bmm(weights["input"], step).split_with_sizes([2 * size, size], 1)
        remembered = torch.baddbmm(weights["hidden_bias"], weights["hidden"], state)
        old_gates, old = remembered.split_with_sizes([2 * size, size], 1)
        reset, keep = torch.sigmoid(gates + old_gates).chunk(2, 1)
        state = torch.lerp(torch.tanh(torch.addcmul(new, reset, old)), state, keep)
    return state


def predict(weights: Weights, steps: Tensor, context: Tensor, level: Tensor) -> Tensor:
    """The next AHEAD values, from the inputs that `prepare` gives."""
    state = recur(weights, steps, torch.tanh(torch.bmm(weights["first"], context)))
    change = torch.bmm(weights["output"], torch.cat([state, context], 1))
    return level + change.view(len(state), AHEAD, -1, state.shape[2])


def examples(windows: Tensor, targets: Tensor) -> list[Tensor]:
    """What `loss` takes. `targets` have the predictions' shape, and NaN where there is none."""
    return [*prepare(windows), targets.nan_to_num(), (~targets.isnan()).float()]


def loss(absolute: Tensor | None) -> Loss:
    """The loss on the known targets. `absolute` is as for `cell_losses`."""

    def masked(weights: Weights, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        *inputs, targets, known = batch
        losses = cell_losses(predict(weights, *inputs) - targets, absolute) * known
        return losses.sum((1, 2, 3)), known.sum((1, 2, 3))

    return masked


def soft_clip(scores: Tensor) -> Tensor:
    """Clip z-scores smoothly at 8. Those within 3 hardly change."""
    return 8 * torch.tanh(scores / 8)
