"""A device's self-test: a few training steps on random data must match the CPU's."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pgmiss.core.storage import Arrays
from pgmiss.kernels.windows import FIELDS
from pgmiss.networks import grus, joining, lstm
from pgmiss.networks.training import CPU, WARM_UP_STEPS, Trainer, in_batches, on_threads, tensor

# Given a device, it yields each network's name, its trainer, and a batch to score it on.
SelfTest = Callable[[torch.device], Iterator[tuple[str, Trainer, list[Tensor]]]]

# The steps after the warm-up replay the captured CUDA graph.
_STEPS = WARM_UP_STEPS + 4
_ROWS, _BATCH, _RATE = 192, 64, 0.01
# Relative to the change in the weights. Rounding errors are far smaller.
_TOLERANCE = 0.02


def difference(test: SelfTest, device: torch.device) -> str | None:
    """The name of the first result that differs between `device` and the CPU, or None."""
    found, on_cpu = on_threads(partial(_results, test), [device, CPU])
    for name, expected in on_cpu.items():
        # Written so that NaN counts as a difference.
        if not np.abs(found[name] - expected).mean() <= _TOLERANCE * np.abs(expected).mean():
            return name
    return None


def _results(test: SelfTest, device: torch.device) -> Arrays:
    results = {}
    for net, trainer, held_out in test(device):
        # A copy, since on a CPU the arrays are views of the weights that go on to change.
        before = {name: each.copy() for name, each in trainer.weights().items()}
        trainer.advance(_STEPS)
        for name, after in trainer.weights().items():
            results[f"the {net}'s {name} weights"] = after - before[name]
        results[f"the {net}'s loss"] = trainer.losses(held_out)
    return results


def of_grus(device: torch.device) -> Iterator[tuple[str, Trainer, list[Tensor]]]:
    random = np.random.default_rng(0)

    def noise(*shape: int) -> Tensor:
        return tensor(random.random((*shape, _ROWS)), device)

    def batches(examples: list[Tensor]) -> list[Tensor]:
        return [in_batches(each, _BATCH) for each in examples]

    start = {name: np.stack([each, -each]) for name, each in grus.initial(2, 8, random).items()}
    examples = grus.examples(noise(2, FIELDS, 2), noise(2, grus.AHEAD, 2))
    yield "GRU", Trainer(start, grus.loss(None), batches(examples), _RATE), examples

    examples = joining.prepare(noise(2, grus.AHEAD + 3, 2), fills=True)
    examples += [noise(1, 2), noise(1, 2).round(), noise(2).round(), noise(2).round()]
    start = joining.initial(2, 2, True, False, random)
    yield "joining net", Trainer(start, joining.loss(None), batches(examples), _RATE), examples


def of_lstm(device: torch.device) -> Iterator[tuple[str, Trainer, list[Tensor]]]:
    random = np.random.default_rng(0)
    inputs, labels = random.normal(size=(_ROWS, 3)), random.random(_ROWS).round()
    data = lstm.TrainingData(inputs, labels, np.ones(_ROWS), "binary", device)
    rows = np.where(random.random(_ROWS) < 0.1, -1, np.arange(_ROWS))
    sequences = lstm.Sequences(rows, np.arange(0, _ROWS + 1, 16), np.ones(_ROWS, bool))
    yield "LSTM", data.trainer(sequences, np.zeros(1), random)[0], data.held_out(sequences)
