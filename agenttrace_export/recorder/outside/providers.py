"""Switching on a published instrumentation, beside whatever tracing the application has.

An instrumentation patches its library for one tracer provider. If the application wants it too, before us or
after, the application has its way and we listen to its provider. Otherwise it gets a private provider, whose
spans borrow the ids of the span that they start in. So no span of the application's names a parent that its
backend never sees.
"""

import logging
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, ParentBased, StaticSampler

from agenttrace_export.model import attributes as attr
from agenttrace_export.recorder import internals
from agenttrace_export.recorder.faults import warn

_listeners: WeakKeyDictionary[TracerProvider, set[SpanProcessor]] = WeakKeyDictionary()


def switch_on(name: str, instrumentor: Any, listener: SpanProcessor, **options: Any) -> None:
    """From now on `listener` gets the instrumentation's spans."""
    if instrumentor.is_instrumented_by_opentelemetry:
        listen(name, trace.get_tracer_provider(), listener)
        return
    instrument, is_ours = instrumentor.instrument, True
    pass_on_log(instrumentor, False)
    provider = private_provider(listener, _PrivateResource({}))
    instrument(tracer_provider=provider, meter_provider=metrics.NoOpMeterProvider(), **options)
    internals.inject_headers_only_if(instrumentor, _is_applications_span)

    def hand_over(tracer_provider: trace.TracerProvider | None = None, **theirs: Any) -> Any:
        """Without this, the application's own call would do nothing, and it would lose its spans."""
        nonlocal is_ours
        if is_ours and _is_off(tracer_provider or trace.get_tracer_provider()):
            return None
        if is_ours and instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.uninstrument()
        is_ours = False
        pass_on_log(instrumentor, True)
        if tracer_provider is None or isinstance(tracer_provider, trace.ProxyTracerProvider):
            tracer_provider = GlobalProvider(name, listener)
        else:
            listen(name, tracer_provider, listener)
        return instrument(tracer_provider=tracer_provider, **theirs)

    instrumentor.instrument = hand_over


def pass_on_log(instrumentor: Any, is_applications: bool) -> None:
    """An instrumentation logs its own tracebacks. A program that did not ask for it must not print them."""
    log = logging.getLogger(type(instrumentor).__module__)
    log.addHandler(logging.NullHandler())
    log.propagate = is_applications


class _PrivateResource(Resource):
    """Marks the spans of an instrumentation that the application did not ask for."""


def _is_applications_span() -> bool:
    return not isinstance(getattr(trace.get_current_span(), "resource", None), _PrivateResource)


def _is_off(provider: trace.TracerProvider) -> bool:
    """Whether it makes no spans, as under `OTEL_SDK_DISABLED`."""
    return isinstance(provider.get_tracer(__name__), trace.NoOpTracer)


def listen(name: str, provider: trace.TracerProvider, listener: SpanProcessor) -> None:
    if not isinstance(provider, TracerProvider) or _is_off(provider):
        warn(f"{name} may go unrecorded: the application instruments it for a provider that we cannot hear")
    elif listener not in (known := _listeners.setdefault(provider, set())):
        known.add(listener)
        # Not the provider's own method: Phoenix's drops the application's exporter to make room.
        TracerProvider.add_span_processor(provider, listener)


def private_provider(listener: SpanProcessor, resource: Resource | None = None) -> TracerProvider:
    """It records every span whole, and passes on the application's sampling decision unchanged."""
    unsampled = StaticSampler(Decision.RECORD_ONLY)
    sampler = ParentBased(unsampled, remote_parent_not_sampled=unsampled, local_parent_not_sampled=unsampled)
    # By default a span holds 128 attributes, and a long conversation would crowd out its token counts.
    limits = SpanLimits(max_span_attributes=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
    provider = TracerProvider(
        sampler,
        resource or Resource({}),
        shutdown_on_exit=False,
        id_generator=_BorrowedIds(),
        span_limits=limits,
    )
    internals.ignore_otel_sdk_disabled(provider)
    provider.add_span_processor(listener)
    return provider


def failure_of(span: ReadableSpan) -> tuple[str | None, str | None, str | None]:
    """The type, message and traceback of a span's error. An exception that it survived is none."""
    if span.status.is_ok:
        return None, None, None
    raised = next((each.attributes for each in reversed(span.events) if each.name == "exception"), None) or {}
    texts = {name: str(value) for name, value in raised.items() if value}
    message = texts.get(attr.EXCEPTION_MESSAGE) or span.status.description or "failed"
    return texts.get(attr.EXCEPTION_TYPE), message, texts.get(attr.EXCEPTION_STACKTRACE)


class _BorrowedIds(IdGenerator):
    def generate_span_id(self) -> int:
        return trace.get_current_span().get_span_context().span_id

    def generate_trace_id(self) -> int:
        return trace.INVALID_TRACE_ID


class GlobalProvider(trace.TracerProvider):
    """The global provider with our listener on it, or a private one for as long as none has been set."""

    def __init__(self, name: str, listener: SpanProcessor) -> None:
        self._name = name
        self._listener = listener
        self._private = private_provider(listener)

    def get_tracer(self, *args: Any, **kwargs: Any) -> trace.Tracer:
        private = self._private.get_tracer(*args, **kwargs)
        theirs = trace.get_tracer_provider().get_tracer(*args, **kwargs)
        return _ChosenTracer(lambda: theirs if self._is_set() else private)

    def _is_set(self) -> bool:
        provider = trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider) or _is_off(provider):
            return False
        listen(self._name, provider, self._listener)
        return True


class _ChosenTracer(trace.Tracer):
    def __init__(self, choose: Callable[[], trace.Tracer]) -> None:
        self.choose = choose

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        return self.choose().start_span(*args, **kwargs)

    def start_as_current_span(self, *args: Any, **kwargs: Any) -> Any:
        return self.choose().start_as_current_span(*args, **kwargs)
