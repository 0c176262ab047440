"""Training many small networks at once, on a CPU or a GPU.

Every weight has a first axis with one entry for each network. The networks share no gradient, and
each has its own early stopping, so each ends as it would if trained alone.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from math import log
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgmiss.core.storage import Arrays
from pgmiss.kernels.runtime import Item, Result, parallel_map

Weights = dict[str, Tensor]
# From weights and one batch of each data tensor: each network's summed loss, and its cell count.
Loss = Callable[[Weights, Sequence[Tensor]], tuple[Tensor, Tensor]]

CPU = torch.device("cpu")
_PATIENCE = 3
_MIN_IMPROVEMENT = 1e-3
# The weights that are validated and kept are an exponential moving average, which is less noisy.
_AVERAGING = 0.05
# PyTorch asks for a few plain steps, on a side stream, before one is captured.
WARM_UP_STEPS = 3


def on_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`parallel_map`, without torch's own threads: their number would change the rounding."""

    def alone(item: Item) -> Result:
        torch.set_num_threads(1)
        return function(item)

    before = torch.get_num_threads()
    try:
        return parallel_map(alone, items)
    finally:
        torch.set_num_threads(before)


def tensor(array: NDArray[Any], device: torch.device | None = None) -> Tensor:
    return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(device)


def uniform(random: np.random.Generator, *shape: int) -> NDArray[np.float32]:
    """Initial weights, uniform within 1 / sqrt(fan-in). The last axis is the input."""
    bound = shape[-1] ** -0.5
    return random.uniform(-bound, bound, shape).astype(np.float32)


def in_batches(array: Tensor, size: int) -> Tensor:
    """From (..., examples) to (batches, ..., size)."""
    return torch.unflatten(array, -1, (-1, size)).movedim(-2, 0).contiguous()


def cell_losses(error: Tensor, absolute: Tensor | None) -> Tensor:
    """Squared errors, which give a mean; where `absolute`, absolute ones, which give a median."""
    return (
        error.square() if absolute is None else torch.where(absolute, error.abs(), error.square())
    )


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all trainers, since cuBLAS keeps a workspace for each stream that it meets."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Trainer:
    """Adam, written out on one flat tensor: few kernels, and no import of torch's compiler."""

    def __init__(
        self, initial: Arrays, loss: Loss, data: Sequence[Tensor], rate: float, decay: float = 0
    ) -> None:
        self._shapes = {name: each.shape for name, each in initial.items()}
        self._loss, self._data, self._rate, self._decay = loss, data, rate, decay
        flat = np.concatenate([each.reshape(len(each), -1) for each in initial.values()], axis=1)
        self._flat = tensor(flat, data[0].device).requires_grad_()
        self._average = self._flat.detach().clone()
        self._mean, self._square = torch.zeros_like(self._average), torch.zeros_like(self._average)
        self._count = torch.zeros(1, dtype=torch.int64, device=data[0].device)
        self._stream = _side_stream(self._flat.device) if self._flat.is_cuda else None
        self._warm_steps = 0

    def run(
        self, held_out: Sequence[Tensor], max_steps: int, steps_per_check: int = 20
    ) -> tuple[Arrays, NDArray[np.int64]]:
        """Train with early stopping on `held_out`. Gives each network's best weights and step."""
        best, lowest = self._average.clone(), self.losses(held_out)
        best_step, waited = np.zeros((2, len(lowest)), np.int64)
        done = 0
        while done < max_steps and (waited < _PATIENCE).any():
            self.advance(steps := min(steps_per_check, max_steps - done))
            done, loss = done + steps, self.losses(held_out)
            better = (waited < _PATIENCE) & (loss < lowest)
            waited = np.where(better & (loss < lowest * (1 - _MIN_IMPROVEMENT)), 0, waited + 1)
            lowest[better], best_step[better] = loss[better], done
            chosen = torch.from_numpy(better[:, None]).to(best.device)
            best = torch.where(chosen, self._average, best)
        return self.weights(best), best_step

    def losses(self, held_out: Sequence[Tensor]) -> NDArray[np.float32]:
        """Each network's mean loss on the batch `held_out`."""
        total, cells = self._loss(self._named(self._average), held_out)
        return (total / cells.clamp(min=1)).cpu().numpy()

    def weights(self, flat: Tensor | None = None) -> Arrays:
        named = self._named((self._average if flat is None else flat).cpu())
        return {name: each.contiguous().numpy() for name, each in named.items()}

    def advance(self, steps: int) -> None:
        """Take `steps` training steps.

        A GPU replays a captured CUDA graph, since launching these small kernels takes longer than
        running them. No other thread may use the GPU meanwhile, which `gpu.fit_on` ensures.
        """
        if self._stream is None:
            for _ in range(steps):
                self._step()
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for _ in range(steps):
                if self._warm_steps < WARM_UP_STEPS:
                    self._warm_steps += 1
                    self._step()
                else:
                    self._graph.replay()
        torch.cuda.current_stream().wait_stream(self._stream)

    @cached_property
    def _graph(self) -> torch.cuda.CUDAGraph:
        """Capturing records a step, and does not run it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._step()
        return graph

    def _step(self) -> None:
        batch = [each.index_select(0, self._count % len(each))[0] for each in self._data]
        # Torch would hand a GPU's gradient to another thread, outside the capture's checks.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            total, cells = self._loss(self._named(self._flat), batch)
            [gradient] = torch.autograd.grad((total / cells.clamp(min=1)).sum(), self._flat)
        flat = self._flat.detach()
        self._count += 1
        # Gradient clipping, so that one outlier cannot undo what was learned.
        gradient /= gradient.norm(dim=1, keepdim=True).clamp(min=1)
        self._mean.lerp_(gradient, 0.1)
        self._square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
        square_bias, mean_bias = (-torch.expm1(self._count * log(each)) for each in (0.99, 0.9))
        size = self._rate * square_bias.sqrt() / mean_bias
        flat.mul_(1 - self._rate * self._decay)
        flat.addcdiv_(self._mean * size, self._square.sqrt().add_(1e-8), value=-1)
        self._average.lerp_(flat, _AVERAGING)

    def _named(self, flat: Tensor) -> Weights:
        parts = flat.split_with_sizes([int(np.prod(each[1:])) for each in self._shapes.values()], 1)
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }
