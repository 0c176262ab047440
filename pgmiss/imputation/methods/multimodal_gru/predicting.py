"""Predicting with trained GRUs and a joining net."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pgmiss.core.panel import Floats, Ints
from pgmiss.core.storage import Arrays, section
from pgmiss.imputation.methods.multimodal_gru.series import Series
from pgmiss.kernels.windows import COUNT, MEAN, SUPPORT
from pgmiss.networks import grus, joining
from pgmiss.networks.training import Weights, on_threads, tensor

# Always this many rows at a time, so that a row's rounding does not depend on the batch size.
CHUNK = 256
_MAX_BLOCKS = 16


class GruStack(NamedTuple):
    """GRUs with equally many channels, stacked to run as one: forward, then any backward ones."""

    channels: Ints  # (GRUs, width)
    weights: Weights


def stack(
    trained: Sequence[Arrays], directions: int, device: torch.device | None
) -> list[GruStack]:
    """The `trained` GRUs, stacked by their number of channels."""
    found = []
    for width in sorted({len(gru["channels"]) for gru in trained}):
        alike = [gru for gru in trained if len(gru["channels"]) == width]
        weights = {
            name: np.stack([gru[f"weights.{name}"][:directions] for gru in alike], axis=1)
            for name in section(alike[0], "weights.")
        }
        flat = {name: tensor(each, device).flatten(0, 1) for name, each in weights.items()}
        found.append(GruStack(np.array([gru["channels"] for gru in alike]), flat))
    return found


def outputs(
    stacks: Sequence[GruStack], series: Series, rows: Ints, directions: int, chunk: int = CHUNK
) -> Iterator[Tensor]:
    """What the joining net reads, for each `chunk` of `rows`."""
    device, everything = stacks[0].weights["input"].device, range(len(series.steps))
    found = [series.windows(everything, rows, bool(way)) for way in range(directions)]
    for windows in tensor(np.stack(found), device).split(chunk, dim=-1):  # type: ignore[no-untyped-call]
        predictions = torch.empty_like(windows[:, : grus.AHEAD])
        for each in stacks:
            channels = torch.from_numpy(each.channels).to(device)
            own = windows[:, :, channels].transpose(1, 2).flatten(0, 1)
            predicted = grus.predict(each.weights, *grus.prepare(own))
            predictions[:, :, channels] = predicted.unflatten(0, (directions, -1)).transpose(1, 2)  # type: ignore[no-untyped-call]
        yield torch.cat([predictions, windows[:, [MEAN, SUPPORT, COUNT]]], 1)


def run(
    trained: Sequence[Arrays], net: Arrays, series: Series, rows: Ints, directions: int
) -> Floats:
    """The net's result for `rows`. On the CPU, so that a refresh gives the same on any worker."""
    stacks, weights = stack(trained, directions, None), {k: tensor(v) for k, v in net.items()}
    fills = "same_row" in net

    def work(block: Ints) -> Tensor:
        parts = []
        inputs = outputs(stacks, series, block.ravel(), directions)
        for chunk, given in zip(block, inputs, strict=True):
            values = tensor(series.scores[:, chunk])
            row = (values.nan_to_num(), (~values.isnan()).float()) if fills else ()
            parts.append(joining.predict(weights, *joining.prepare(given, fills), *row))
        return torch.cat(parts, dim=-1)

    if not len(rows):
        return np.empty((1 if fills else grus.AHEAD, len(series.steps), 0))
    chunks = np.pad(rows, (0, -len(rows) % CHUNK), "edge").reshape(-1, CHUNK)
    blocks = np.array_split(chunks, min(len(chunks), _MAX_BLOCKS))
    return torch.cat(on_threads(work, blocks), dim=-1)[..., : len(rows)].double().numpy()
