"""Where tasks run: in this process or on a Dask cluster. `workers` has the pool of local processes."""

import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from agenttrace_export.model.errors import FatalError, import_extra, reason
from agenttrace_export.model.text import public_url

Task = TypeVar("Task")
T = TypeVar("T")

# A cluster that scales up from nothing, or replaces a lost worker, gets this long to do it.
NO_WORKER_SECONDS = 60.0
_CONNECT_SECONDS = 5


class WorkerError(Exception):
    """A crash in another process. Not every exception pickles, and none takes its traceback along."""

    def __init__(self, what: str, where: str) -> None:
        super().__init__(what, where)
        self.what = what

    def __str__(self) -> str:
        return f"a worker crashed:\n{self.args[1]}"


def guarded(work: Callable[[], T]) -> T:
    """Do some work in another process, and raise only what can be sent back."""
    try:
        return work()
    except (FatalError, MemoryError):
        raise
    except Exception as error:
        raise WorkerError(f"{type(error).__name__}: {error}", traceback.format_exc()) from None


class Runner:
    """Runs tasks in this process. A subclass runs them elsewhere."""

    _ahead = 1
    """How many results may wait for their reader."""

    def map(
        self, function: Callable[[Task], T], tasks: Iterable[Task], one_at_a_time: Callable[[], bool] = bool
    ) -> Iterator[tuple[Task, T]]:
        """Yield results in the order of their tasks. `Executor.map` would hold all of them at once."""
        pending: deque[tuple[Task, Callable[[], T]]] = deque()
        for task in tasks:
            pending.append((task, self.start(partial(function, task))))
            if len(pending) >= self._ahead or one_at_a_time():
                task, result = pending.popleft()
                yield task, result()
        while pending:
            task, result = pending.popleft()
            yield task, result()

    def call(self, function: Callable[..., T], *args: object) -> T:
        return self.start(partial(function, *args))()

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        """Returns a function that waits for the result."""
        return work


class Cluster(Runner):
    def __init__(self, address: str) -> None:
        distributed = import_extra("distributed", "dask", "--scheduler")
        self._name = public_url(address)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise FatalError(f"cannot reach the Dask scheduler {self._name}: {reason(error)}") from error
        self._ahead = max(2 * sum(self._client.nthreads().values()), 4)
        self._executor = self._client.get_executor(pure=False)

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        return partial(self._result, self._executor.submit(guarded, work))

    def _result(self, future: Future[T]) -> T:
        had_workers_at = time.monotonic()
        try:
            while not wait([future], timeout=1).done and not future.cancelled():
                if self._client.nthreads():
                    had_workers_at = time.monotonic()
                elif time.monotonic() - had_workers_at > NO_WORKER_SECONDS:
                    raise FatalError(f"the Dask cluster at {self._name} has no workers")
            return future.result()
        except (FatalError, MemoryError, WorkerError):
            raise
        except Exception as error:  # Dask has many kinds, such as a killed worker and a lost scheduler.
            raise FatalError(f"the Dask cluster at {self._name} failed: {reason(error)}") from error

    def close(self) -> None:
        self._executor.shutdown(wait=False)
        self._client.close(timeout=_CONNECT_SECONDS)
