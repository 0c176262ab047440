"""The fully connected net that joins the GRUs' outputs, and its smaller variants.

`outputs` are (directions, AHEAD + 3, channels, examples): each GRU's predictions, then its window's
MEAN, SUPPORT and COUNT. A net that fills also reads the row itself, and gives (1, channels,
examples). One that forecasts does not, and gives (AHEAD, channels, examples).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from pgmiss.core.storage import Arrays
from pgmiss.networks.grus import AHEAD, soft_clip
from pgmiss.networks.training import Loss, Weights, cell_losses, tensor, uniform

_LAYERS = 5
_WIDEST = 256
# Variant D cuts a layer into this many blocks; variant S divides its rank by this.
_PARTS = 4
_OWN_TERMS = 4
_FEW_VARIABLES = 8


def initial(
    channels: int, directions: int, fills: bool, blocks: bool, random: np.random.Generator
) -> Arrays:
    """Untrained, the net returns the GRUs' predictions. `blocks` makes it the variant D."""
    inputs = channels * ((AHEAD + 1) * directions + 1 + 2 * fills)
    width = -(-min(inputs, _WIDEST) // _PARTS) * _PARTS
    parts, ahead = _PARTS if blocks else 1, 1 if fills else AHEAD
    weights = {"first": uniform(random, width, inputs)}
    for layer in range(1, _LAYERS):
        weights[f"layer_{layer}"] = uniform(random, parts, width // parts, width // parts)
    weights |= {
        "biases": np.zeros((_LAYERS, width, 1), np.float32),
        "output": np.zeros((ahead * channels, width), np.float32),
        "own": np.zeros((_OWN_TERMS, ahead, channels, 1), np.float32),
    }
    if fills:
        weights["same_row"] = np.zeros((channels, channels), np.float32)
    return {name: each[None] for name, each in weights.items()}


def factorise(weights: Arrays) -> Arrays:
    """The variant S: each hidden layer as two thin matrices, by truncated SVD."""
    smaller = dict(weights)
    for name in ("first", *(f"layer_{layer}" for layer in range(1, _LAYERS))):
        left, sizes, right = torch.linalg.svd(tensor(weights[name]), full_matrices=False)
        roots = sizes[..., : max(sizes.shape[-1] // _PARTS, 1)].sqrt()
        smaller[name] = (left[..., : roots.shape[-1]] * roots[..., None, :]).numpy()
        smaller[f"{name}_in"] = (right[..., : roots.shape[-1], :] * roots[..., None]).numpy()
    return smaller


def prepare(outputs: Tensor, fills: bool) -> list[Tensor]:
    """The net's input; the GRUs' weighted mean; and terms for a linear correction per channel."""
    predicted, (means, support, counts) = outputs[:, :AHEAD], outputs[:, AHEAD:].unbind(1)
    # A direction with no observed value gets almost no weight.
    weight = support + counts / (counts + 1) + 1e-3
    base = (predicted[:, 0] * weight).sum(0) / weight.sum(0)
    scarce = 1 / (1 + counts.sum(0))
    to_mean = soft_clip((means * (counts + 0.5)).sum(0) / (counts.sum(0) + 0.5) - base)
    own = torch.stack([to_mean, to_mean / (1 + support.sum(0)), soft_clip(base) * scarce, scarce])
    inputs = [to_mean, soft_clip(predicted - base).flatten(0, 2), (1 / (1 + support)).flatten(0, 1)]
    return [torch.cat(inputs), base[None] if fills else predicted[0], own[:, None]]


def predict(weights: Weights, inputs: Tensor, base: Tensor, own: Tensor, *row: Tensor) -> Tensor:
    """To fill, `row` is the row's values with 0 in the gaps, and a mask of the readable ones."""
    weights = {name: each[0] for name, each in weights.items()}

    def product(name: str, given: Tensor) -> Tensor:
        thin = weights.get(f"{name}_in")
        return weights[name] @ (given if thin is None else thin @ given)

    result = base + (weights["own"] * own).sum(0)
    if row:
        values, readable = row
        residuals = soft_clip(values - base[0]) * readable
        inputs = torch.cat([inputs, residuals, readable])
        # Variables are correlated, so each counts for less the more of them are observed.
        result = result + weights["same_row"] @ residuals / (1 + readable.sum(0) / _FEW_VARIABLES)
    first, *biases = weights["biases"]
    hidden = silu(product("first", inputs) + first)
    for layer, bias in enumerate(biases, 1):
        parts = len(weights[f"layer_{layer}"])
        change = product(f"layer_{layer}", hidden.view(parts, -1, hidden.shape[1]))
        # Interleaved, so that the next layer's blocks each read from all of these.
        hidden = hidden + silu(change.transpose(0, 1).flatten(0, 1) + bias)
    return result + (weights["output"] @ hidden).view(result.shape) / _LAYERS


def loss(absolute: Tensor | None) -> Loss:
    """A batch has the three tensors of `prepare`, the targets, and a mask of those that count.

    To fill, it has two more masks: of the observed cells, and of those that the net may read. The
    loss is on the cells that it may not read.
    """

    def masked(weights: Weights, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        inputs, base, own, targets, counted, *masks = batch
        row = (targets[0], masks[0] * masks[1]) if masks else ()
        counted = counted * (1 - masks[1]) if masks else counted
        losses = cell_losses(predict(weights, inputs, base, own, *row) - targets, absolute)
        return (losses * counted).sum()[None], counted.sum()[None]

    return masked
