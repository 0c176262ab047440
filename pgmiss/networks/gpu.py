"""Choosing where a network trains. A GPU is used only once it has trained as the CPU does."""

import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch

from pgmiss.errors import InputError
from pgmiss.kernels.runtime import on_this_thread
from pgmiss.kernels.windows import FIELDS
from pgmiss.networks import grus, joining, lstm
from pgmiss.networks.training import WARM_UP_STEPS, Trainer, in_batches, tensor
from pgmiss.storage import Arrays, as_array

_CPU = torch.device("cpu")
# No other thread may use the GPU while a step is captured, so fits take turns.
_LOCK = threading.Lock()
# Some are replays of the captured step.
_TRIAL_STEPS = WARM_UP_STEPS + 4
# A share of how far the weights moved. Rounding stays far below it.
_TOLERANCE = 0.02


def fit_on(choice: str, fit: Callable[[torch.device], Arrays]) -> Arrays:
    """What `fit` gives on the device for `choice`, and a record of that device for `summary`.

    If the GPU fails, `auto` calls `fit` again with the CPU, so it must start afresh each time.
    """
    gpu, record = None if choice == "cpu" else _find_gpu(), {"on_gpu": np.array([False])}
    fault = "Torch finds no GPU."
    if gpu is not None:
        # The pool's threads may all be waiting for the lock, so its holder cannot wait for them.
        with _LOCK, on_this_thread():
            if not (fault := _check(gpu)):
                try:
                    return fit(gpu) | {"on_gpu": np.array([True])}
                except RuntimeError as error:
                    fault = f"Training failed on the GPU ({_describe(error)})."
        record["gpu_fault"] = as_array(fault)
    if choice == "cuda":
        raise InputError(f"device is 'cuda', which cannot be used. {fault} Use 'auto' or 'cpu'.")
    return fit(_CPU) | record


def _find_gpu() -> torch.device | None:
    """Torch only counts devices. It may have no kernels for the one that it finds."""
    return torch.device("cuda") if torch.cuda.is_available() else None


@cache
def _check(device: torch.device) -> str:
    """Why `device` cannot be trusted, or nothing if it can."""
    expected = _trial(_CPU)
    try:
        found = _trial(device)
    except Exception as error:
        return f"A trial step failed on the GPU ({_describe(error)})."
    for name, change in expected.items():
        if not np.abs(found[name] - change).mean() <= _TOLERANCE * np.abs(change).mean() + 1e-7:
            return f"A trial step on the GPU differed from the CPU's, in {name}."
    return ""


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _trial(device: torch.device) -> Arrays:
    """How far a few steps on made-up data move the weights of each kind of network."""
    changes = {}
    for net, trainer in _trainers(device):
        # A copy, since on a CPU the arrays are views of the weights that go on to change.
        before = {name: each.copy() for name, each in trainer.weights().items()}
        trainer.advance(_TRIAL_STEPS)
        for name, after in trainer.weights().items():
            changes[f"the {net}'s {name} weights"] = after - before[name]
    return changes


def _trainers(device: torch.device) -> Iterator[tuple[str, Trainer]]:
    random, rows, rate = np.random.default_rng(0), 192, 0.01

    def made_up(*shape: int) -> torch.Tensor:
        return tensor(random.random((*shape, rows)), device)

    def batches(examples: list[torch.Tensor]) -> list[torch.Tensor]:
        return [in_batches(each, rows // 3) for each in examples]

    start = {name: each[None] for name, each in grus.start(2, 8, random).items()}
    examples = grus.examples(made_up(1, FIELDS, 2), made_up(1, grus.AHEAD, 2))
    yield "GRU", Trainer(start, grus.loss(None), batches(examples), rate)

    examples = joining.prepare(made_up(2, grus.AHEAD + 3, 2), fills=True)
    examples += [made_up(1, 2), made_up(1, 2).round(), made_up(2).round(), made_up(2).round()]
    start = joining.start(2, 2, True, False, random)
    yield "joining net", Trainer(start, joining.loss(None), batches(examples), rate)

    inputs, labels = random.normal(size=(rows, 3)), random.random(rows).round()
    lesson = lstm.Lesson(inputs, labels, np.ones(rows), 2, device)
    stream = lstm.Stream(np.arange(rows), np.arange(0, rows + 1, 16))
    yield "LSTM", lesson.trainer(stream, np.ones(rows, bool), np.zeros(1), random)[0]


def summary(state: Arrays) -> dict[str, Any]:
    """From the record that `fit_on` made: the device, and why a GPU was passed over."""
    shown = {"device": "cuda" if state["on_gpu"][0] else "cpu"}
    if "gpu_fault" in state:
        shown["gpu_fault"] = state["gpu_fault"].tobytes().decode()
    return shown
