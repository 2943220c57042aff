"""`recorded`: a decorator for functions, and a `with` block."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast, overload

from agenttrace_export.recorder.calls.wrappers import CallLabel, wrap
from agenttrace_export.recorder.faults import QUIET
from agenttrace_export.recorder.journal.context import CURRENT, RunningCall, current_call
from agenttrace_export.recorder.logger import ALogger

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

MARK = "__agenttrace_recorded__"
"""An attribute of each decorated function, so that `instrument_agent` does not record it a second time."""


class RecordedBlock:
    """What `recorded` returns when it is given no function. A `with` block may set `result`."""

    def __init__(self, label: CallLabel, is_tool: bool, arguments: dict[str, Any]) -> None:
        self._label, self._is_tool, self._arguments = label, is_tool, arguments
        self._entered: dict[str, tuple[RunningCall, RecordedBlock]] = {}
        """By span id. Several tasks may be inside one block at once, each with a result of its own."""
        self.result: Any = None

    def __call__(self, function: Decorated) -> Decorated:
        if isinstance(function, staticmethod | classmethod) or not inspect.isroutine(function):
            raise TypeError(
                "recorded decorates a function, beneath any @staticmethod, @classmethod, @property or @tool; "
                "for an object use instrument_agent"
            )
        label = self._named(self._label.method or function.__name__)
        wrapper = wrap(function, label.beginning(function, bound=False))
        setattr(wrapper, MARK, True)
        return cast(Decorated, wrapper)

    def __enter__(self) -> "RecordedBlock":
        if not self._label.method:
            raise TypeError('a with block needs a name, as in recorded("checkout")')
        own = RecordedBlock(self._label, self._is_tool, self._arguments)
        if call := self._named(self._label.method).begin(self._arguments):
            call.outer, self._entered[call.span_id] = CURRENT.get(), (call, own)
            CURRENT.set(call)
        return own

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if QUIET.get() or not self._entered:
            return
        current = current_call()
        # This task's entry is the innermost on its path. A block in a generator may end in another context.
        here = next(filter(self._entered.__contains__, reversed(current.path if current else ())), None)
        call, own = self._entered.pop(here) if here else self._entered.popitem()[1]
        if here:
            CURRENT.set(call.outer)
        call.abandoned = isinstance(error, GeneratorExit)
        call.journal.end(call, self.result if own.result is None else own.result, error)

    async def __aenter__(self) -> "RecordedBlock":
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _named(self, name: str) -> CallLabel:
        return CallLabel(self._label.agent, name, name if self._is_tool else None, self._label.logger)


@overload
def recorded(
    name: str | None = None,
    /,
    *,
    agent: str | None = None,
    tool: bool = False,
    arguments: Mapping[str, Any] | None = None,
    logger: ALogger | None = None,
) -> RecordedBlock: ...
@overload
def recorded(
    function: Decorated, /, *, agent: str | None = None, tool: bool = False, logger: ALogger | None = None
) -> Decorated: ...
def recorded(
    name_or_function: str | Callable[..., Any] | None = None,
    /,
    *,
    agent: str | None = None,
    tool: bool = False,
    arguments: Mapping[str, Any] | None = None,
    logger: ALogger | None = None,
) -> Any:
    """Record each call of a function, as `@recorded`, or a block, as `with recorded("name") as call`.

    The name is by default the function's. `tool` makes it a tool of that name. `agent` is by default that
    of the call around it, else the `service_name`, else the name. A block may be given its `arguments`,
    and may set `call.result`. Events go to `logger`, or else to the one from `init`.
    """
    if name_or_function is None or isinstance(name_or_function, str):
        label = CallLabel(agent, name_or_function or "", None, logger)
        return RecordedBlock(label, tool, dict(arguments or {}))
    return recorded(agent=agent, tool=tool, logger=logger)(name_or_function)
