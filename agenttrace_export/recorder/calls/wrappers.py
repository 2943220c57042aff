"""Wrapping each kind of function so that its whole run is one recorded call."""

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType
from types import coroutine as awaitable
from typing import Any

from agenttrace_export.recorder import internals
from agenttrace_export.recorder.journal.context import AsCurrent, AsCurrentWithSession, RunningCall
from agenttrace_export.recorder.logger import ALogger, journal_for
from agenttrace_export.recorder.replies.responses import PLAIN_TYPES

Function = Callable[..., Any]
Begin = Callable[[tuple[Any, ...], dict[str, Any]], RunningCall | None]
"""Records the start of a call with these arguments, or returns None if it is not being recorded."""

_OF_A_CACHE = ("cache_info", "cache_clear")


@dataclass(frozen=True)
class CallLabel:
    """What a recorded function is called in the log."""

    agent: str | None
    """If this is None, the call takes the value of the call around it."""
    method: str
    tool_name: str | None
    logger: ALogger | None

    def begin(self, arguments: dict[str, Any]) -> RunningCall | None:
        journal = journal_for(self.logger)
        return journal.begin(self.agent, self.method, self.tool_name, arguments) if journal else None

    def beginning(self, function: Function, *, bound: bool) -> Begin:
        """Arguments are recorded by name, so that a secret is known for one however it was passed.

        `bound` says that the wrapper is passed an object which the signature of `function` leaves out.
        """
        names: list[str] = []
        with suppress(ValueError, TypeError):
            parameters = inspect.signature(function).parameters.values()
            names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        # The object that a method belongs to is no argument.
        first = int(bound or names[:1] in (["self"], ["cls"]))
        names = names if bound else names[first:]

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> RunningCall | None:
            arguments = dict(zip(names, args[first:], strict=False), **kwargs)
            if rest := args[first + len(names) :]:
                arguments["*"] = rest
            return self.begin(arguments)

        return begin


def wrap(function: Function, begin: Begin) -> Function:
    """The wrapper is of the function's own kind, since frameworks ask which kind they were given."""
    if inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, begin)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(function, begin)
        if getattr(getattr(function, "__code__", None), "co_flags", 0) & inspect.CO_ITERABLE_COROUTINE:
            wrapper = awaitable(wrapper)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, begin)
    else:
        wrapper = _plain(function, begin)
    vars(wrapper).update({name: getattr(function, name) for name in _OF_A_CACHE if hasattr(function, name)})
    return functools.update_wrapper(wrapper, function)


def _end(call: RunningCall | None, result: Any, error: BaseException | None = None) -> None:
    # A caller that stops reading a generator has not made it fail.
    if call:
        call.journal.end(call, result, None if isinstance(error, GeneratorExit) else error)


def _plain(function: Function, begin: Begin) -> Function:
    inner = inspect.unwrap(function)
    may_make_context_manager = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (call := begin(args, kwargs)):
            return function(*args, **kwargs)
        try:
            with AsCurrent(call):
                result = function(*args, **kwargs)
        except BaseException as error:
            _end(call, None, error)
            raise
        if issubclass(type(result), _DEFERRED):
            # Work that is still to come belongs to this call, if a stand-in can take its place.
            fresh = object()
            if internals.is_unshared_and_unstarted(result, fresh):
                return _continued(call, result)
        elif may_make_context_manager and internals.wrap_generator_of_context_manager(
            result, functools.partial(_continued, call)
        ):
            return result
        _end(call, result)
        return result

    return wrapper


def _continued(call: RunningCall, work: Any) -> Any:
    """A stand-in for the coroutine or the generator that a call returned, whose end is the call's."""

    def started(*_: object) -> RunningCall:
        dropped.detach()
        return call

    stand_in = _DRIVERS[type(work)](lambda: work, started)()
    stand_in.__name__, stand_in.__qualname__ = work.__name__, work.__qualname__
    dropped = weakref.finalize(stand_in, _never_started, call, work if type(work) is CoroutineType else None)
    return stand_in


def _never_started(call: RunningCall, coroutine: Coroutine[Any, Any, Any] | None) -> None:
    _end(call, None, CancelledError() if coroutine else None)
    if coroutine:
        coroutine.close()  # The stand-in gives the warning that it was never awaited, if one is due.


def _coroutine(function: Callable[..., Coroutine[Any, Any, Any]], begin: Begin) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = begin(args, kwargs)
        try:
            with AsCurrent(call):
                result = await function(*args, **kwargs)
        except BaseException as error:
            _end(call, None, error)
            raise
        if call and issubclass(type(result), (GeneratorType, AsyncGeneratorType)):
            fresh = object()
            if internals.is_unshared_and_unstarted(result, fresh):
                return _continued(call, result)
        _end(call, result)
        return result

    return wrapper


def _generator(function: Function, begin: Begin) -> Function:
    """The call is current only while the generator runs: between items, its consumer is."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        call, items = begin(args, kwargs), 0
        inside, step, given = _between_items(call, inspect.currentframe()), inner.send, None
        while True:
            try:
                with inside:
                    item = step(given)
            except StopIteration as stop:
                _end(call, {"items": items} if stop.value is None else stop.value)
                return stop.value
            except BaseException as error:
                _end(call, {"items": items}, error)
                raise
            items += 1
            _note(call, item)
            try:
                step, given = inner.send, (yield item)
            except BaseException as error:
                step, given = inner.throw, error

    return wrapper


def _async_generator(function: Function, begin: Begin) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        call, items = begin(args, kwargs), 0
        inside, step = _between_items(call, inspect.currentframe()), _first_step(inner)
        while True:
            try:
                with inside:
                    item = await step
            except StopAsyncIteration:
                _end(call, {"items": items})
                return
            except BaseException as error:
                _end(call, {"items": items}, error)
                raise
            items += 1
            _note(call, item)
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    return wrapper


def _between_items(call: RunningCall | None, wrapper: FrameType | None) -> AsCurrent:
    """A generator keeps its session to itself, unless it is a context manager, which opens it for a block."""
    return AsCurrent(call) if internals.is_driven_by_contextlib(wrapper) else AsCurrentWithSession(call)


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Keep the event loop from learning of the inner generator.

    The loop closes each abandoned generator that it knows of, all at once. It knows the wrapper, which
    closes the inner one; a second closing at the same time would be an error in the program's own log.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _note(call: RunningCall | None, item: Any) -> None:
    if call and not issubclass(type(item), (str, *PLAIN_TYPES)):
        call.journal.yielded(call, item)


_DRIVERS: dict[type, Callable[[Function, Begin], Function]] = {
    CoroutineType: _coroutine,
    GeneratorType: _generator,
    AsyncGeneratorType: _async_generator,
}
_DEFERRED = tuple(_DRIVERS)
