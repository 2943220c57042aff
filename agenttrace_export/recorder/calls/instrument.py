"""`instrument_agent`: putting wrappers on one object's methods, and taking them off.

The object itself is never touched, so it compares, copies, pickles and validates as before, and may be
frozen or slotted. Its class gets a switch in place of each method, which knows the instrumented objects
by identity and gives all others the original.
"""

import inspect
import weakref
from collections.abc import Callable, Iterable, Mapping
from operator import itemgetter
from types import FunctionType, MethodType
from typing import Any, TypeVar

from agenttrace_export.recorder.calls.recorded import MARK
from agenttrace_export.recorder.calls.wrappers import CallLabel, Function, wrap
from agenttrace_export.recorder.logger import ALogger

Agent = TypeVar("Agent")

_INHERITED = object()
# What every model or container has from its base class is not the agent's behaviour.
_PLUMBING = ("builtins", "collections", "pydantic")

_undo: dict[int, dict[CallLabel, Callable[[], object]]] = {}
"""By the id of each instrumented object: how to take the wrapper off each of its methods."""
_keepers: dict[int, object] = {}
"""For each id, a weak reference that forgets it at the object's death, or else the object, to reserve it."""


class _Switch:
    """To whatever inspects the class, such as `create_autospec`, it passes for the original."""

    def __init__(self, owner: type, name: str) -> None:
        self._owner = owner
        self._name = name
        self._original = vars(owner).get(name, _INHERITED)
        self._wrappers: dict[int, Function] = {}
        self._seen_as = inspect.getattr_static(owner, name)
        self.__doc__ = self._seen_as.__doc__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._seen_as.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._seen_as, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._seen_as(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle sends a class by value, and it must arrive with its own methods."""
        return itemgetter(0), ([self._seen_as],)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if self._original is _INHERITED:
            method = getattr(super(self._owner, owner if instance is None else instance), self._name)
        elif hasattr(type(self._original), "__get__"):
            method = self._original.__get__(instance, owner)
        else:
            method = self._original
        if (wrapper := self._wrappers.get(id(instance))) is None:
            return method
        if self._original is _INHERITED and _is_replaced(vars(wrapper)["__wrapped__"], method):
            return method
        return MethodType(wrapper, method.__self__) if isinstance(method, MethodType) else wrapper

    def add(self, identity: int, wrapper: Function) -> Callable[[], None]:
        if not self._wrappers:
            setattr(self._owner, self._name, self)
        self._wrappers[identity] = wrapper
        return lambda: self._remove(identity)

    def _remove(self, identity: int) -> None:
        del self._wrappers[identity]
        if self._wrappers or vars(self._owner).get(self._name) is not self:
            return
        if self._original is _INHERITED:
            delattr(self._owner, self._name)
        else:
            setattr(self._owner, self._name, self._original)


def _is_replaced(function: Function, method: object) -> bool:
    """Whether a base class has been given something else in its place, as by `mock.patch`."""
    return type(function) is FunctionType and getattr(method, "__func__", method) is not function


def instrument_agent(
    agent: Agent,
    name: str | None = None,
    methods: Iterable[str] | None = None,
    *,
    tools: Iterable[str] | Mapping[str, str] = (),
    logger: ALogger | None = None,
) -> Agent:
    """Record the calls of an object's public methods, or of those in `methods`, and return the object.

    `name` is the agent's name in traces, by default that of its class. `tools` lists the methods that are
    tools, or maps each to its tool's name. Events go to `logger`, or else to the one from `init`.
    A method that is already instrumented is left as it is.
    """
    if inspect.isclass(agent) or inspect.isroutine(agent):
        raise TypeError("instrument_agent takes an object with methods, not a class or a function")
    tool_names = dict(tools) if isinstance(tools, Mapping) else {tool: tool for tool in _names(tools)}
    wanted = [*(_public_methods(agent) if methods is None else _names(methods)), *tool_names]
    if not wanted:
        raise ValueError(f"{type(agent).__name__} has no public methods: name them in methods=")
    for method in wanted:
        if not _is_method(inspect.getattr_static(agent, method, None)):
            raise ValueError(f"{type(agent).__name__} has no method {method!r}")
    name = name or type(agent).__name__
    attach(agent, [CallLabel(name, method, tool_names.get(method), logger) for method in wanted])
    return agent


def attach(agent: object, labels: list[CallLabel]) -> None:
    identity = id(agent)
    try:
        _keepers[identity] = weakref.ref(agent, lambda _: _forget(identity))
    except TypeError:
        _keepers[identity] = agent
    undo = _undo.setdefault(identity, {})
    for label in labels:
        decorated = getattr(getattr(agent, label.method), MARK, None) is True
        if not decorated and all(label.method != done.method for done in undo):
            undo[label] = _wrap_method(agent, label)


def labels_of(agent: object) -> list[CallLabel]:
    """One for each method of the object that is instrumented."""
    return list(_undo.get(id(agent), ()))


def uninstrument_agent(agent: object) -> None:
    """Undo `instrument_agent`. An object that is not instrumented is left alone."""
    _forget(id(agent))


def _forget(identity: int) -> None:
    for undo in _undo.pop(identity, {}).values():
        undo()
    _keepers.pop(identity, None)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _is_method(attribute: object) -> bool:
    return callable(attribute) or isinstance(attribute, _Switch | classmethod)


def _public_methods(agent: object) -> list[str]:
    """The public methods, found without running any of the object's code, such as a property."""
    kinds: dict[str, bool] = {}
    for owner in reversed(type(agent).__mro__):
        own = owner.__module__.partition(".")[0] not in _PLUMBING
        for name, attribute in vars(owner).items():
            kinds[name] = own and isinstance(attribute, FunctionType | staticmethod | classmethod | _Switch)
    public = (name for name, is_method in kinds.items() if is_method and not name.startswith("_"))
    return [name for name in public if _is_method(inspect.getattr_static(agent, name))]


def _wrap_method(agent: object, label: CallLabel) -> Callable[[], object]:
    """Returns how to undo it."""
    name, owner, method = label.method, type(agent), getattr(agent, label.method)
    bound = isinstance(method, MethodType)
    wrapper = wrap(method.__func__ if bound else method, label.beginning(method, bound=bound))
    if name in (stored := getattr(agent, "__dict__", {})):
        # The object holds this function itself, so no switch in its class would be asked.
        stored[name] = MethodType(wrapper, method.__self__) if bound else wrapper
        return lambda: stored.update({name: method})
    switch = vars(owner).get(name)
    if not isinstance(switch, _Switch):
        switch = _Switch(owner, name)
    return switch.add(id(agent), wrapper)
