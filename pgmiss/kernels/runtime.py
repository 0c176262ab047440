"""How kernels are compiled, and how they are spread over threads."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba

from pgmiss.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME = "pgmiss-kernel"


def kernel(function: Function) -> Function:
    """Compile without the GIL, and cache the machine code on disk.

    No index is checked, so a kernel asserts the shapes of arrays that come from a stored model.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        # A read-only install with no home folder: compile in each process instead.
        pass
    return cast(Function, compiled)


def thread_count() -> int:
    """PGMISS_THREADS, or the cores that this process may use."""
    given = os.environ.get("PGMISS_THREADS")
    if not given:
        return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    if not given.isdecimal() or int(given) < 1:
        raise InputError(f"PGMISS_THREADS is {given!r}. Set it to a whole number from 1 up.")
    return int(given)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits a pool but none of its threads.
    return ThreadPoolExecutor(threads, thread_name_prefix=f"{_THREAD_NAME}-{process}")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all threads; a nested call stays on its own thread.

    Numba's own `parallel=True` aborts under user threads or after a fork.
    """
    threads = thread_count()
    items = list(items)
    if min(threads, len(items)) < 2 or threading.current_thread().name.startswith(_THREAD_NAME):
        return [function(item) for item in items]
    return list(_pool(threads, os.getpid()).map(function, items))
