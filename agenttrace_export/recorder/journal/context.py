"""Which call is running, and in which session. One context variable carries each.

`CURRENT` is a chain of scopes, innermost first: recorded calls, and the spans of instrumentations. Past its
end lies the call that `run` makes of the whole program.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, Token
from typing import Any, NamedTuple, Protocol

from msgspec import Struct, field, structs

from agenttrace_export.recorder.replies.chunks import ReplyStream
from agenttrace_export.recorder.replies.reply import ModelReply

# Deeper than any framework nests. A task that starts its successor for ever must not grow without end.
_ANCESTORS_KEPT = 128


class SessionIds(NamedTuple):
    session_id: str | None
    user_id: str | None


class CountedReply(NamedTuple):
    reply: ModelReply
    asked_ids: list[Any]
    """The ids of the tool calls in a reply that an instrumentation measured."""
    ancestors: tuple[str, ...]
    """The span ids of the calls around the one that gave the reply."""
    source: str | None
    """The instrumentation that measured it. None if a recorded call returned it."""
    clock_ns: int


class AskedTool(NamedTuple):
    """A tool call in a model's reply, whose result we have not seen yet."""

    name: str
    arguments: Any
    model_call: RunningCall
    asked_ns: int


class RunMemory(Struct):
    """What a run remembers of its model calls, so that each thing is logged once."""

    replies: list[CountedReply] = field(default_factory=list)
    asked: dict[str, AskedTool] = field(default_factory=dict)
    """By the id of the tool call."""
    real_tools: set[str] = field(default_factory=set)
    """The names of the tools that have had a span of their own."""
    requests: dict[int, tuple[str, int]] = field(default_factory=dict)
    """By the hash of a list of messages or tools: the span id and the end of the call that logged it."""


class RunInProgress(Struct):
    """What the calls of one run share."""

    run_id: str
    joined: tuple[str, str] | None = None
    """The ids of the application's trace and span that it is part of."""
    open: set[str] = field(default_factory=set)
    """The span ids of the calls that have begun and not ended."""
    over: bool = False
    memory: RunMemory | None = None
    raised: tuple[str | None, tuple[str, ...]] = (None, ())
    """The message of its latest error, and the ancestors of the call that it ended."""

    def remembered(self) -> RunMemory:
        self.memory = self.memory or RunMemory()
        return self.memory


class CallJournal(Protocol):
    """What a call that has begun needs of the `Journal` that it is logged in."""

    def yielded(self, call: RunningCall, item: Any) -> None: ...
    def end(self, call: RunningCall, result: Any, error: BaseException | None = None) -> None: ...
    def event(self, surface: str, fields: Mapping[str, Any], agent: str | None = None) -> None: ...


class Scope(Protocol):
    """Something that began in this context: a call of ours, or a span of an instrumentation."""

    outer: Scope | None

    def enclosing(self, work: str | None) -> RunningCall | None:
        """The call that new work lies inside, or None if `outer` must say."""


class RunningCall(Struct):
    """One call that has begun."""

    journal: CallJournal
    run: RunInProgress
    span_id: str
    ancestors: tuple[str, ...]
    """The span ids of the calls around it, outermost first."""
    agent: str
    process: int
    session: SessionIds | None
    method: str = ""
    is_tool: bool = False
    is_span: bool = False
    """An instrumentation measures it, and says what kind of call it was only at its end."""
    by_hand: bool = False
    start_ns: int = 0
    clock_ns: int = 0
    replied_ns: int = 0
    """When it last yielded a reply, which is when it can have asked for the next."""
    ended: bool = False
    arguments: dict[str, Any] | None = None
    stream: ReplyStream | None = None
    """The reply that it is yielding in pieces."""
    posts: tuple[str, ...] = ()
    """For an instrumentation's span, the URLs of its latest POST requests that succeeded."""
    tool_failure: str | None = None
    """For an instrumentation's span, what an MCP server answered, if it said that the tool failed."""
    outer: Scope | None = None
    abandoned: bool = False
    """It is a block in a generator that was closed from elsewhere, so its reader's context still holds it."""

    @property
    def path(self) -> tuple[str, ...]:
        """The ancestors of a call that begins inside this one."""
        return (*self.ancestors[-_ANCESTORS_KEPT:], self.span_id)

    def enclosing(self, work: str | None) -> RunningCall | None:
        return None if self.abandoned else self

    def in_this_process(self) -> RunningCall:
        """Only the process that began a run may say that it is over, so any other takes it as over."""
        if self.process == os.getpid():
            return self
        run = RunInProgress(self.run.run_id, self.run.joined, over=True)
        return structs.replace(self, process=os.getpid(), run=run)


CURRENT: ContextVar[Scope | None] = ContextVar("agenttrace_export.call", default=None)
SESSION: ContextVar[SessionIds | None] = ContextVar("agenttrace_export.session", default=None)

_program: RunningCall | None = None


def set_program_call(call: RunningCall | None) -> None:
    """Make `call` the current one wherever no other is, in every thread and forked process."""
    global _program
    _program = call


def current_call(work: str | None = None) -> RunningCall | None:
    """The call that new work lies inside. If `work` is "POST" or a tool's name, that may be a model call or
    a conversation that is waiting for just that work.

    A forked process starts outside its parent's calls: a pool's worker must not join the run that made it.
    """
    scope = CURRENT.get()
    while scope:
        if (call := scope.enclosing(work)) and call.process == os.getpid():
            return call
        scope = scope.outer
    if _program and _program.process != os.getpid():
        set_program_call(_program.in_this_process())
    return _program


class AsCurrent:
    """Makes a call, if there is one, the current one for the length of a `with` block.

    Entered again, it goes on where it left off, as a generator does that yielded inside a block of its own.
    """

    __slots__ = ("_call", "_token")
    _token: Token[Scope | None]

    def __init__(self, call: Scope | None) -> None:
        self._call = call

    def __enter__(self) -> None:
        self._token = CURRENT.set(self._call or CURRENT.get())

    def __exit__(self, *exception: object) -> None:
        if self._call:
            self._call = CURRENT.get()
        try:  # noqa: SIM105 (this runs on every call)
            CURRENT.reset(self._token)
        except ValueError:
            pass  # The garbage collector closed an abandoned coroutine, in some other context.


class AsCurrentWithSession(AsCurrent):
    """The block also has a session to itself: the one given, or the one that it opened when last entered."""

    def __init__(self, call: Scope | None, session: SessionIds | None = None) -> None:
        self._call, self._own = call, session
        self._around: SessionIds | None = None

    def __enter__(self) -> None:
        super().__enter__()
        if self._own is None:
            self._around = SESSION.get()
        self._session_token = SESSION.set(self._own or self._around)

    def __exit__(self, *exception: object) -> None:
        self._own = None if SESSION.get() is self._around else SESSION.get()
        with suppress(ValueError):
            SESSION.reset(self._session_token)
        super().__exit__(*exception)


@contextmanager
def session(session_id: object = None, *, user_id: object = None) -> Iterator[None]:
    """Label all that is recorded inside the block with a session and a user. An id left out is inherited."""
    outer = (around := SESSION.get()) or SessionIds(None, None)
    ids = (old if new is None else str(new) for old, new in zip(outer, (session_id, user_id), strict=True))
    token = SESSION.set(ours := SessionIds(*ids))
    try:
        yield
    finally:
        try:
            SESSION.reset(token)
        except ValueError:  # A generator has gone on, or was closed, in some other context.
            if SESSION.get() is ours:
                SESSION.set(around)
