"""Choosing the device that a network trains on. A GPU must first pass a self-test.

Only training ever uses one. Fills and predictions are made on the CPU, from plain arrays.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from pgmiss.core.storage import Arrays, as_array
from pgmiss.errors import InputError
from pgmiss.kernels.runtime import on_this_thread
from pgmiss.networks import self_test
from pgmiss.networks.training import CPU

Fit = Callable[[torch.device], Arrays]

# By process, because a forked child may inherit a lock that no thread of its own will release.
_LOCKS: dict[int, threading.Lock] = {}
# An error is not cached, so a GPU that was only short of memory is tried again.
_difference = cache(self_test.difference)


def fit_on(choice: str, fit: Fit, test: self_test.SelfTest, large: bool) -> Arrays:
    """Run `fit` on the device for `choice`, and add a record of that device for `summary`.

    `auto` takes a GPU only if the work is `large` enough to repay starting one. If the GPU fails,
    it calls `fit` again with the CPU, so `fit` must start afresh each time.
    """
    record = {"on_gpu": np.array([False])}
    gpu = _find_gpu() if choice == "cuda" or (choice == "auto" and large) else None
    if gpu is None and choice != "cuda":
        return fit(CPU) | record
    result = "Torch finds no GPU." if gpu is None else _attempt(fit, test, gpu)
    if not isinstance(result, str):
        return result | {"on_gpu": np.array([True])}
    if choice == "cuda":
        raise InputError(f"device is 'cuda', which cannot be used. {result} Use 'auto' or 'cpu'.")
    _log_once(result)
    return fit(CPU) | record | {"gpu_fault": as_array(result)}


def summary(state: Arrays) -> dict[str, Any]:
    """From the record that `fit_on` made: the device, and why a GPU was not used."""
    shown = {"device": "cuda" if state["on_gpu"][0] else "cpu"}
    if "gpu_fault" in state:
        shown["gpu_fault"] = state["gpu_fault"].tobytes().decode()
    return shown


def _find_gpu() -> torch.device | None:
    """Torch only counts devices. It may have no kernels for the one that it finds."""
    return torch.device("cuda") if torch.cuda.is_available() else None


def _attempt(fit: Fit, test: self_test.SelfTest, gpu: torch.device) -> Arrays | str:
    """The result of `fit` on `gpu`, or a message that says why it failed."""
    with _exclusive_use(), _full_precision():
        try:
            differing = _difference(test, gpu)
        except Exception as error:
            return f"The self-test failed on the GPU ({_describe(error)})."
        if differing:
            return f"The self-test on the GPU differed from the CPU's, in {differing}."
        try:
            return fit(gpu)
        except RuntimeError as error:
            return f"Training failed on the GPU ({_describe(error)})."


@contextmanager
def _exclusive_use() -> Iterator[None]:
    """No other thread may use the GPU while a step is captured, so fits take turns."""
    # The pool's threads may all be waiting for the lock, so its holder cannot wait for them.
    with _LOCKS.setdefault(os.getpid(), threading.Lock()), on_this_thread():
        try:
            yield
        finally:
            # Other processes may need the memory. After some faults every CUDA call fails.
            with suppress(RuntimeError):
                torch.cuda.empty_cache()


@contextmanager
def _full_precision() -> Iterator[None]:
    """Turn off TF32 and autocast, which the calling program may have turned on."""
    matmul = torch.backends.cuda.matmul
    # Torch 2.9 renamed the setting, and refuses to read the old one once the new one is set.
    name, full = (
        ("fp32_precision", "ieee") if hasattr(matmul, "fp32_precision") else ("allow_tf32", False)
    )
    before = getattr(matmul, name)
    setattr(matmul, name, full)
    try:
        with torch.autocast("cuda", enabled=False):
            yield
    finally:
        setattr(matmul, name, before)


def _describe(error: Exception) -> str:
    """The error's first sentence, without torch's advice on debugging."""
    return f"{type(error).__name__}: {error}".splitlines()[0].split(". ")[0].rstrip(".")


@cache
def _log_once(fault: str) -> None:
    """For the models that are not kept, such as a fold's, this is the only record."""
    logging.getLogger("pgmiss").warning("%s Training on the CPU instead.", fault)
