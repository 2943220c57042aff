"""`SpanProcessor`: OpenTelemetry's spans, written to our log and nested with our own calls.

Each span that begins becomes the context's `CURRENT` scope, as a recorded call does. Unlike a call, a span
may be open and yet not lie around what the program does next, so it asks OpenTelemetry whether it does.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextvars import Context, copy_context
from itertools import count

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import ReadableSpan

from agenttrace_export.recorder import internals
from agenttrace_export.recorder.ecosystem.conversations import Conversation, conversation_of
from agenttrace_export.recorder.ecosystem.span_attributes import (
    is_genai,
    is_model_call,
    read_finished,
    scope_of,
)
from agenttrace_export.recorder.faults import QUIET, warn
from agenttrace_export.recorder.journal.context import CURRENT, RunningCall, Scope, current_call
from agenttrace_export.recorder.journal.journal import Journal
from agenttrace_export.recorder.logger import ALogger, journal_for

# Spans that are begun and never ended must not fill the memory.
_MOST_SPANS = 100_000
# Before Python 3.11, async LangChain does not tell a call inside a graph's node which node that is.
_LANGCHAIN_LOSES_PARENTS = sys.version_info < (3, 11)

# By the identity of the span's context, because the spans of a private provider have no ids of their own.
_spans: dict[int, TrackedSpan] = {}
_order = count()


class SpanProcessor(sdk.SpanProcessor):
    """Writes a tracer provider's OpenInference and GenAI-convention spans to the log, nested with our calls.

    Add it with `provider.add_span_processor(SpanProcessor())`. It changes no span, and never raises. Events
    go to `logger`, or else to the one from `init`.
    """

    def __init__(self, logger: ALogger | None = None) -> None:
        self._logger = logger
        internals.run_langchain_callbacks_inline()
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            warn("OTEL_SDK_DISABLED is set, so a SpanProcessor gets no spans; auto_instrument and run do")

    def on_start(self, span: sdk.Span, parent_context: otel_context.Context | None = None) -> None:
        try:
            # A span that two processors hear is taken by the first.
            is_new = not QUIET.get() and id(span.context) not in _spans
            if is_new and (journal := self._journal_for(scope_of(span))):
                TrackedSpan(span, journal, _parent_of(span, parent_context)).begin(span)
        except Exception as error:
            warn("a span could not be recorded", error)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            if tracked := _spans.get(id(span.context)):
                tracked.end(span)
        except Exception as error:
            warn("a span could not be recorded", error)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Each event is in the file already. The SDK stops flushing at a processor that does not say so."""
        return True

    def _journal_for(self, scope: str) -> Journal | None:
        return journal_for(self._logger)


class TrackedSpan:
    """A span that has begun. It is written once it proves to be about GenAI, which may be at its end."""

    def __init__(self, span: ReadableSpan, journal: Journal, parent: TrackedSpan | None) -> None:
        before = scope if isinstance(scope := CURRENT.get(), TrackedSpan) else None
        self.span: ReadableSpan | None = span
        """None once it has ended."""
        self.parent = parent
        self.outer: Scope | None = before.outer if before else scope
        """The recorded call that was current when it began."""
        self.previous = _latest_container()
        """The container that was open when it began, whether or not that lies around it."""
        self.latest_genai: TrackedSpan | None = self if is_genai(span) else before and before.latest_genai
        self.is_container = is_genai(span) and not is_model_call(span)
        """Whether it holds other work. A streamed reply stays open while the program does other things."""
        self.by_callback = scope_of(span) == internals.LANGCHAIN_SCOPE
        """LangChain's instrumentation works through callbacks, so it never makes its span the current one."""
        self.order = next(_order)
        self.call: RunningCall | None = None
        self._key = span.context
        self._journal = journal
        self._context_at_start = copy_context()
        self._was_cut_off = _is_being_cut_off()
        self._conversation: Conversation | None = None
        self._lock = threading.RLock()

    def begin(self, span: ReadableSpan) -> None:
        if len(_spans) >= _MOST_SPANS:
            warn("too many spans were begun and never ended, so the oldest stay unfinished")
            _spans.pop(next(iter(_spans)), None)
        _spans[id(self._key)] = self
        if self.by_callback:
            internals.run_langchain_callbacks_inline()  # The application may have switched it on at any time.
        # LiteLLM's spans begin with no attributes, so we cannot yet tell which conversation they continue.
        if is_genai(span) and (span.attributes or self.by_callback or current_call()):
            self._open(span)
        CURRENT.set(self)

    def enclosing(self, work: str | None) -> RunningCall | None:
        # Anthropic's `stream()` begins its span, and sends the request only when the stream is entered.
        latest = self.latest_genai
        open_model_call = latest.call if latest and latest.span and not latest.is_container else None
        if work == "POST" and open_model_call and not open_model_call.posts:
            return open_model_call
        innermost, outer = _innermost(None, callbacks=True), self.outer
        call = innermost and innermost.nearest_call()
        if call and not (isinstance(outer, RunningCall) and outer.span_id not in call.ancestors):
            return call
        # With nothing around it, a tool joins the conversation that has asked for it.
        conversations = (each._conversation for each in latest.lineage()) if latest and not outer else ()
        return next((each.call for each in conversations if each and each.has_asked_for(work)), None)

    def lineage(self) -> Iterator[TrackedSpan]:
        tracked: TrackedSpan | None = self
        while tracked:
            yield tracked
            tracked = tracked.parent

    def nearest_call(self) -> RunningCall | None:
        """The span's own call, or that of its nearest ancestor that has one."""
        for tracked in self.lineage():
            if not tracked.call and (span := tracked.span) and is_genai(span):
                tracked._open(span)
            if tracked.call:
                return tracked.call
        return None

    def end(self, span: ReadableSpan) -> None:
        if not (live := self.span):
            return
        if is_genai(span):
            self._open(span)
        self.span, self._context_at_start = None, Context()
        # Work that it started may begin later, and find it through its context for as long as that lives.
        weakref.finalize(live, _spans.pop, id(self._key), None).atexit = False
        if self.call:
            measured = read_finished(span)
            if span.end_time is None:
                measured.end_ns, measured.error_type = time.time_ns(), GeneratorExit.__name__
            elif _is_being_cut_off() and not (self._was_cut_off or measured.error):
                measured.error_type = "CancelledError"
            self._journal.close_span(self.call, measured)
            if self._conversation:
                self._conversation.answered(span, measured)

    def _open(self, span: ReadableSpan) -> None:
        with self._lock:
            self.call = self.call or self._context_at_start.copy().run(self._new_call, span)

    def _new_call(self, span: ReadableSpan) -> RunningCall | None:
        CURRENT.set(self.outer)  # Which span lies around this one is known already.
        if isinstance(span, trace.Span) and not is_genai(span):
            otel_context.attach(trace.set_span_in_context(span))  # It is the one that `join_trace` joins.
        parent = self.parent.nearest_call() if self.parent else None
        if not (parent or current_call()):
            # The application's outermost span, such as a web request, holds its model calls together.
            outermost = list(self.lineage())[-1]
            if outermost is not self and outermost.span:
                outermost._open(outermost.span)
                parent = outermost.call
            elif is_model_call(span):
                self._conversation = conversation_of(span, self._journal)
                parent = self._conversation.call
        return self._journal.open_span(span.name, parent, span.start_time or 0)


@atexit.register
def _end_model_calls() -> None:
    """A stream that was never read to its end was a model call all the same."""
    for tracked in _spans.copy().values():
        if (span := tracked.span) and is_model_call(span):
            tracked.end(span)


def _is_being_cut_off() -> bool:
    """OpenTelemetry gives a span no error when a timeout cancels its task."""
    return any(kind.__name__ in ("CancelledError", "Cancelled") for kind in type(sys.exc_info()[1]).__mro__)


def _parent_of(span: ReadableSpan, context: otel_context.Context | None) -> TrackedSpan | None:
    if scope_of(span) != internals.LANGCHAIN_SCOPE:
        return _innermost(context, callbacks=True)
    # LangChain names a span's parent itself. The latest may well be a sibling, as in a batch.
    named, latest = _innermost(context, callbacks=False), _latest_container()
    is_lost = _LANGCHAIN_LOSES_PARENTS and not (named and named.by_callback)
    if is_lost and latest and latest.by_callback and (other := latest.span) and other.name != span.name:
        return latest
    return named


def _latest_container() -> TrackedSpan | None:
    tracked = scope if isinstance(scope := CURRENT.get(), TrackedSpan) else None
    while tracked and not (tracked.span and tracked.is_container):
        tracked = tracked.previous
    return tracked


def _innermost(context: otel_context.Context | None, *, callbacks: bool) -> TrackedSpan | None:
    """OpenTelemetry's current span or, with `callbacks`, a later one of LangChain's that is still open."""
    span = trace.get_current_span(context)
    current, latest = _spans.get(id(span.get_span_context())), _latest_container()
    if not latest or (current and current.order > latest.order):
        return current
    if latest.by_callback:
        return latest if callbacks else current
    # A span of a provider that we do not hear hides the one around it.
    return latest if current is None and span is not trace.INVALID_SPAN else current
