"""Compiling kernels, and running them on threads.

A new installation waits while its kernels compile, so they are written as plain loops. Numba
compiles each NumPy function and array expression from source, for each type that it meets:
`np.diff` alone takes seconds, and so does assigning an array to a slice.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from pgmiss import __version__
from pgmiss.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_SERIAL: ContextVar[bool] = ContextVar("serial", default=False)


def kernel(function: Function) -> Function:
    """Compile without the GIL, and cache the machine code on disk.

    Indices are not checked, so a kernel must assert the shapes of arrays from a stored model.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:
        # A read-only install with no home folder: compile in each process instead.
        pass
    else:
        # Machine code includes its callees', but Numba looks only at the kernel's own file to
        # tell whether it is stale. It has no public way to name other files.
        index = compiled._cache._cache_file
        index._source_stamp = index._source_stamp, _source_hash()
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Mark a function that only kernels call, and that neither allocates nor reshapes an array.

    It compiles faster than a kernel, since it has no Python entry point, and is not compiled again
    for each constant argument. Calls to it do not count references to their arrays.
    """
    return cast(Function, register_jitable(**_OPTIONS, _nrt=False)(function))


@cache
def _source_hash() -> str:
    """A hash of the version, and of every file that a kernel may call into."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(
        b"".join([__version__.encode(), *map(Path.read_bytes, files)])
    ).hexdigest()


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
    return ThreadPoolExecutor(threads, f"pgmiss-kernel-{process}", _SERIAL.set, (True,))


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Make `parallel_map` run serially inside the block."""
    token = _SERIAL.set(True)
    try:
        yield
    finally:
        _SERIAL.reset(token)


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on all threads; a nested call stays on its own thread.

    Numba's own `parallel=True` aborts under user threads or after a fork.
    """
    threads = thread_count()
    items = list(items)
    if min(threads, len(items)) < 2 or _SERIAL.get():
        return [function(item) for item in items]
    return list(_pool(threads, os.getpid()).map(function, items))
