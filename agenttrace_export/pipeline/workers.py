"""A pool of worker processes.

The standard library's pool does not fit. Forking is unsafe beside gRPC, spawning reruns a script that has
no `__main__` guard, and its workers share one result pipe, on which the parent waits for ever if a worker
is killed while writing. loky's workers outlive a killed parent. Here each worker is a fresh interpreter
with a pipe of its own.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from agenttrace_export.model.errors import FatalError
from agenttrace_export.pipeline.executors import Runner, guarded
from agenttrace_export.pipeline.garbage import collect_rarely

T = TypeVar("T")

# The first task is nearly always a scan, so a worker imports that while it waits.
_LAUNCH = f"import sys; sys.path[:] = sys.argv[1:]; import {__package__}.scan, {__name__} as it; it.serve()"


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        # A container sees all of its host's cores, whatever its quota.
        with open("/sys/fs/cgroup/cpu.max") as limit:
            quota, period = map(int, limit.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


class WorkerPool(Runner):
    """Each thread hands a task to an idle process, and waits for its answer."""

    def __init__(self, size: int) -> None:
        self._ahead = size + size // 2
        self._threads = ThreadPoolExecutor(size)
        self._processes: list[subprocess.Popen[bytes]] = []
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        for _ in range(size):
            # In a session of its own, a worker does not get the terminal's Ctrl-C: the parent decides.
            process = subprocess.Popen(
                [sys.executable, "-c", _LAUNCH, *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            _widen(process.stdout)
            self._processes.append(process)
            self._idle.put(process)

    def start(self, work: Callable[[], T]) -> Callable[[], T]:
        return self._threads.submit(self._call, pickle.dumps(work)).result

    def _call(self, task: bytes) -> Any:
        process = self._idle.get()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(task)
            process.stdin.flush()
            error, result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            process.kill()
            status = process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise FatalError(f"a worker process {how}; if memory ran out, lower --workers") from None
        finally:
            self._idle.put(process)
        if error:
            raise error
        return result

    def close(self) -> None:
        """Work under way is abandoned."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            with suppress(OSError), process:
                pass


def _widen(pipe: Any) -> None:
    """Let the pipe hold a whole result, about a megabyte, so that a worker need not wait for its reader."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 1 << 20)


def serve() -> None:
    """The main function of a worker: run each task from standard input, and write its result back."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    collect_rarely()
    tasks: SimpleQueue[Callable[[], Any]] = SimpleQueue()

    def receive() -> None:
        # The pipe closes when the parent dies, however it dies, and that ends us even in mid-task.
        try:
            while True:
                tasks.put(pickle.load(sys.stdin.buffer))
        except EOFError:
            os._exit(0)
        except Exception:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=receive, daemon=True).start()
    while True:
        try:
            answer = pickle.dumps((None, guarded(tasks.get())))
        except Exception as error:
            answer = pickle.dumps((error, None))
        with suppress(BrokenPipeError):
            answers.write(answer)
            answers.flush()
