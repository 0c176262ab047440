"""Where batches of subjects and tuning folds run: on this machine's threads, or on Dask."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from pgmiss import __version__
from pgmiss.errors import InputError, PgmissError
from pgmiss.kernels.runtime import Item, Result, thread_count

# Each running batch holds its rows in memory, and a connection. Its kernels use all threads.
_MAX_CONCURRENCY = 4


class Local:
    """Runs tasks on this machine's threads."""

    remote = False

    @property
    def concurrency(self) -> int:
        return min(thread_count(), _MAX_CONCURRENCY)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order, with only a few held in memory at a time."""
        with ThreadPoolExecutor(self.concurrency) as pool:
            ahead = self.concurrency + 1
            yield from _in_order(lambda item: pool.submit(function, item), items, ahead)


class Cluster:
    """Runs tasks on a Dask cluster."""

    remote = True

    def __init__(self, client: Any) -> None:
        self._client = client

    @property
    def concurrency(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """If a worker dies, Dask runs its tasks again, and sends `function` again."""
        import cloudpickle
        from distributed import KilledWorker

        turns = count()

        def submit(item: Item) -> Any:
            # Left to itself, Dask queues every task on the worker that holds `shared`.
            workers = sorted(self._client.nthreads())
            preferred = workers[next(turns) % len(workers)] if workers else None
            placement = {"workers": preferred, "allow_other_workers": preferred is not None}
            opaque = _Opaque(cloudpickle.dumps(item))
            return self._client.submit(_call, shared, opaque, pure=False, **placement)

        with warnings.catch_warnings():
            # It advises scatter, whose data is lost with the worker that holds it.
            warnings.filterwarnings("ignore", "Sending large graph")
            shared = self._client.submit(
                _identity, _Opaque(cloudpickle.dumps(function)), pure=False
            )
        try:
            for result, error in _in_order(submit, items, 2 * self.concurrency):
                if error is not None:
                    raise error
                yield result
        except (KilledWorker, OSError) as error:
            raise PgmissError(
                f"The Dask cluster failed: {error} Nothing was published. Check its workers' logs "
                "and memory."
            ) from None


@dataclass(frozen=True)
class _Opaque:
    """A pickled argument that does not print. Dask logs a failed task's arguments, and ours hold
    a password and patients' rows."""

    content: bytes = field(repr=False)
    version: str = __version__


def _identity(opaque: _Opaque) -> _Opaque:
    return opaque


def _call(function: _Opaque, item: _Opaque) -> tuple[Any, Exception | None]:
    """Run on a worker. An error is returned, since it may name a subject and Dask would log it."""
    import cloudpickle

    try:
        if function.version != __version__:
            raise InputError(f"A Dask worker has pgmiss {__version__}. Install {function.version}.")
        return cloudpickle.loads(function.content)(cloudpickle.loads(item.content)), None
    except Exception as error:
        return None, error


def _in_order(submit: Callable[[Item], Any], items: Iterable[Item], ahead: int) -> Iterator[Any]:
    waiting = map(submit, items)
    running = deque(islice(waiting, ahead))
    try:
        while running:
            result = running[0].result()
            running.popleft()
            running.extend(islice(waiting, 1))
            yield result
    finally:
        for future in running:
            future.cancel()


_CURRENT: ContextVar[Local | Cluster | None] = ContextVar("executor", default=None)


def current() -> Local | Cluster:
    return _CURRENT.get() or Local()


@contextmanager
def using(address: str | None) -> Iterator[None]:
    """Inside the block, run on the Dask cluster at `address`; or with None, on this machine."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install pgmiss with its extra [dask].") from None
    try:
        client: Any = Client(address, set_as_default=False, timeout=20)
    except (OSError, ValueError):
        raise PgmissError(f"No Dask scheduler answers at {address}. Check the address.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except OSError:
            raise PgmissError(f"The cluster at {address} has no worker. Start one.") from None
        token = _CURRENT.set(Cluster(client))
        try:
            yield
        finally:
            _CURRENT.reset(token)


def map_folds(run: Callable[[Sequence[Item]], list[Result]], folds: Iterable[Item]) -> list[Result]:
    """`run` gives a result for each fold. It gets all folds locally, and one each on a cluster."""
    executor = current()
    if not executor.remote:
        return run(list(folds))
    return [result for [result] in executor.map(run, ([fold] for fold in folds))]
