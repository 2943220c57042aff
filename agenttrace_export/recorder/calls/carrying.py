"""Taking the running call along to another thread or process: by `carry_context`, or a thread pool."""

import functools
import inspect
import os
from dataclasses import replace
from types import MethodType
from typing import Any, TypeVar, cast

from agenttrace_export.recorder.calls.instrument import attach, labels_of
from agenttrace_export.recorder.calls.wrappers import CallLabel, Function
from agenttrace_export.recorder.journal import context
from agenttrace_export.recorder.journal.context import RunInProgress, RunningCall, SessionIds
from agenttrace_export.recorder.logger import journal_for

Carried = TypeVar("Carried", bound=Function)

# Every other way of giving work to a `ThreadPool` goes through one of these methods.
_POOL_METHODS = ("apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered")


def carry_context(function: Carried) -> Carried:
    """Return `function` tied to the call that is running now, and to its session, wherever it is later run.

    Use it for work given to a thread, an in-process queue, a forked process or a process pool.
    """
    call, session = context.current_call(), context.SESSION.get()

    async def carried_async(*args: Any, **kwargs: Any) -> Any:
        with context.AsCurrentWithSession(call and call.in_this_process(), session):
            return await function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    carried = carried_async if is_async else _CarriedFunction(function, call, session)
    return cast(Carried, functools.update_wrapper(carried, function))


class _CarriedFunction:
    """A class, because a closure cannot be pickled. The program's own context variables are not carried."""

    # These stay out of `__dict__`, which `functools.wraps` copies from one wrapper to the next.
    __slots__ = ("__dict__", "__weakref__", "_call", "_function", "_session")

    def __init__(self, function: Function, call: RunningCall | None, session: SessionIds | None) -> None:
        self._function, self._call, self._session = function, call, session

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with context.AsCurrentWithSession(self._call and self._call.in_this_process(), self._session):
            return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only ids travel. The object of a method arrives as a copy, and is instrumented alike."""
        call = self._call
        ids = call and (call.run.run_id, call.run.joined, call.span_id, call.agent, call.session)
        owner = getattr(self._function, "__self__", None)
        labels = [replace(label, logger=None) for label in labels_of(owner)]
        return _arrive, (self._function, labels, ids, self._session)


def _arrive(
    function: Any, labels: list[CallLabel], ids: tuple[Any, ...] | None, session: SessionIds | None
) -> Function:
    if labels:
        attach(function.__self__, labels)
        function = getattr(function.__self__, function.__name__)
    call = None
    if ids and (journal := journal_for(None)):
        run_id, joined, span_id, agent, its_session = ids
        # The process that began the run is the one to say when it is over.
        run = RunInProgress(run_id, joined, over=True)
        call = RunningCall(journal, run, span_id, (), agent, os.getpid(), its_session)
    return functools.update_wrapper(_CarriedFunction(function, call, session), function)


@functools.cache
def join_thread_pools() -> None:
    """Wrap the methods by which thread pools take work, so that it runs inside the call that gave it."""
    # Importing these registers exit handlers, which must wait for `init`.
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool

    for pool, names in ((ThreadPoolExecutor, ("submit",)), (ThreadPool, _POOL_METHODS)):
        for name in names:
            setattr(pool, name, _carrying(getattr(pool, name)))


def _carrying(hand_over: Function) -> Function:
    @functools.wraps(hand_over)
    def carrying(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        call, session = context.current_call(), context.SESSION.get()
        if (call or session) and not _is_interpreter_pool(pool):
            if args:
                args = (_CarriedFunction(args[0], call, session), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = _CarriedFunction(kwargs["func"], call, session)
        return hand_over(pool, *args, **kwargs)

    return carrying


def _is_interpreter_pool(pool: object) -> bool:
    """From Python 3.14 it is a kind of thread pool, though it pickles its work as a process pool does."""
    return any(kind.__name__ == "InterpreterPoolExecutor" for kind in type(pool).__mro__)
