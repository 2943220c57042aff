"""Sending through an OpenTelemetry `SpanExporter`, which takes a request as the SDK's own spans."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from agenttrace_export.delivery.answers import Accepted, Answer, Refused
from agenttrace_export.delivery.settings import Settings
from agenttrace_export.model.errors import reason
from agenttrace_export.model.trace import REMOTE

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class SdkTransport:
    # The SDK promises its exporters that they are never called concurrently.
    concurrent = False

    def __init__(self, settings: Settings, exporter: SpanExporter, *, own: bool = False) -> None:
        """An exporter that is not our `own` belongs to whoever made it, and is left open."""
        self.name = settings.shown_url if own else type(exporter).__name__
        self._settings, self._exporter, self._own = settings, exporter, own
        self.answer: Answer | None = None
        """Set by whatever watches the exporter's request: an exporter reports only success or failure."""

    def send(self, request: bytes) -> Answer:
        self.answer = None
        try:
            if self._exporter.export(to_sdk_spans(request)) is SpanExportResult.SUCCESS:
                return self.answer or Accepted()
            failure = "reported a failure, and exporters do not say why"
        except Exception as error:
            failure = f"raised {type(error).__name__}: {self._settings.cite(reason(error))}"
        return self.answer or Refused(f"the exporter {failure}")

    def close(self) -> None:
        if self._own:
            self._exporter.shutdown()


def to_sdk_spans(request: bytes) -> list[ReadableSpan]:
    converted = []
    for group in TracesData.FromString(request).resource_spans:
        resource = Resource(_pairs(group.resource.attributes), group.schema_url)
        for scoped in group.scope_spans:
            name, version, attributes = scoped.scope.name, scoped.scope.version, scoped.scope.attributes
            scope = InstrumentationScope(name, version or None, scoped.schema_url, _pairs(attributes))
            converted += [_span(span, resource, scope) for span in scoped.spans]
    return converted


def _span(span: Span, resource: Resource, scope: InstrumentationScope) -> ReadableSpan:
    events = [Event(event.name, _attributes(event), event.time_unix_nano) for event in span.events]
    links = [
        Link(_context(link.trace_id, link.span_id, link.flags, link.trace_state), _attributes(link))
        for link in span.links
    ]
    code = StatusCode(span.status.code)
    return ReadableSpan(
        name=span.name,
        context=_context(span.trace_id, span.span_id, trace_state=span.trace_state),
        parent=_context(span.trace_id, span.parent_span_id, span.flags) if span.parent_span_id else None,
        resource=resource,
        attributes=_attributes(span),
        events=_items(events, span.dropped_events_count),
        links=_items(links, span.dropped_links_count),
        # The SDK numbers its kinds without "unspecified", which OTLP lets a reader take for internal.
        kind=SpanKind(max(span.kind - 1, 0)),
        status=Status(code, (span.status.message or None) if code is StatusCode.ERROR else None),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=scope,
    )


def _context(trace_id: bytes, span_id: bytes, flags: int = 0, trace_state: str = "") -> SpanContext:
    return SpanContext(
        int.from_bytes(trace_id, "big"),
        int.from_bytes(span_id, "big"),
        is_remote=bool(flags & REMOTE),
        trace_flags=_SAMPLED,
        trace_state=TraceState.from_header([trace_state]) if trace_state else None,
    )


def _attributes(holder: Span | Span.Event | Span.Link) -> Any:
    """The SDK reads a count of what was dropped only from its own bounded containers."""
    if not holder.dropped_attributes_count:
        return _pairs(holder.attributes)
    bounded = BoundedAttributes(attributes=_pairs(holder.attributes))
    bounded.dropped = holder.dropped_attributes_count
    return bounded


def _items(items: list[Any], dropped: int) -> Any:
    if not dropped:
        return items
    bounded = BoundedList.from_seq(None, items)
    bounded.dropped = dropped
    return bounded


def _pairs(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    field = value.WhichOneof("value")
    if field == "array_value":
        return tuple(map(_value, value.array_value.values))
    if field == "kvlist_value":
        return _pairs(value.kvlist_value.values)
    return field and getattr(value, field)
