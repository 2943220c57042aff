"""One OTLP/JSON request to a record for each of its spans."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

import msgspec
from msgspec import Raw, Struct, field

from agenttrace_export.formats.base import Parsed, Unusable, wrong_type
from agenttrace_export.formats.otlp.adapters import adapt, from_console, from_jaeger
from agenttrace_export.formats.otlp.content import ContentFilter
from agenttrace_export.formats.otlp.records import OWN_SCOPES, SpanRecord, pack
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text
from agenttrace_export.model.diagnostics import Code
from agenttrace_export.model.options import DEFAULT_MAX_MALFORMED, SpanOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.model.trace import Span
from agenttrace_export.otlp.conventions import genai_facts
from agenttrace_export.otlp.json_request import OriginText, read_origin, read_span, split_request

_NO_SPANS = Unusable(why="this OTLP holds metrics, logs or empty requests, and no spans")
_SNAKE_CASE = Unusable(
    Code.UNSUPPORTED_FORMAT, "OTLP/JSON has keys such as resourceSpans, not resource_spans"
)


class _Request(Struct, rename="camel", gc=False):
    """The top-level keys by which we tell OTLP/JSON, and the forms that backends hand out."""

    resource_spans: Raw = Raw()
    resource_metrics: Raw = Raw()
    resource_logs: Raw = Raw()
    resource_profiles: Raw = Raw()
    snake_case: Raw = field(default=Raw(), name="resource_spans")
    batches: Raw = Raw()
    trace: Raw = Raw()
    result: Raw = Raw()
    data: Raw = Raw()
    processes: Raw = Raw()
    context: Raw = Raw()


# The keys of the other forms are so common that any program's JSON may open with them.
KEYS = frozenset({"resourceSpans", "resourceMetrics", "resourceLogs", "resourceProfiles", "resource_spans"})

_decode_request = msgspec.json.Decoder(_Request).decode


def parse(options: SpanOptions, text: bytes, position: Position) -> Parsed:
    request = _decode_request(text)
    if not (resource_spans := request.resource_spans or _adapted(request, text)):
        if request.resource_metrics or request.resource_logs or request.resource_profiles:
            return _NO_SPANS
        return _SNAKE_CASE if request.snake_case else None
    # Text that must be repaired raises, and the request is then read again, so nothing is handed over early.
    records, parsed, broken = _records(resource_spans, options, position), [], 0
    try:
        for record in records:
            parsed.append(record)
            if type(record) is ValueError and (broken := broken + 1) > DEFAULT_MAX_MALFORMED:
                # The caller has probably reached its limit, so the rest is read only if it asks.
                return chain(parsed, records)
    except msgspec.ValidationError as error:
        raise ValueError(f"a request of spans: {wrong_type(error)}") from None
    return parsed or _NO_SPANS


def _adapted(request: _Request, text: bytes) -> Raw | bytes:
    """The `resourceSpans` of another form of spans. Empty if the text is none that we know."""
    if request.batches and b'"spanId"' in text:
        return request.batches
    if (request.data or request.processes) and b'"operationName"' in text and b'"spanID"' in text:
        return adapt(from_jaeger, text)
    if request.context and b'"span_id"' in bytes(request.context) and b'"start_time"' in text:
        return adapt(from_console, text)
    # Tempo's second API wraps a request in "trace", and Jaeger's third in "result".
    if bytes(wrapped := request.trace or request.result).startswith(b"{"):
        return (inner := _decode_request(wrapped)).resource_spans or inner.batches
    return b""


def _records(
    resource_spans: Raw | bytes, options: SpanOptions, position: Position
) -> Iterator[tuple[str, SpanRecord] | ValueError]:
    number = 0
    for origin, spans in split_request(resource_spans):
        scope, packed, origin_left_out = _origin(origin, options)
        foreign = scope not in OWN_SCOPES
        for raw in spans:
            number += 1
            try:
                span = read_span(raw)
            except msgspec.ValidationError as error:
                yield ValueError(f"span {number} of the request: {wrong_type(error)}")
                continue
            if not isinstance(operation := span.attributes.get(attr.OPERATION, ""), str):
                # Every consumer looks it up to tell what the span is.
                span.attributes[attr.OPERATION] = as_text(operation)
            if foreign:
                _add_facts(span, scope)
            of_span = ContentFilter(options, foreign)
            of_span.span(span)
            left_out, end_ns = of_span.left_out or origin_left_out, max(span.start_ns, span.end_ns)
            record = SpanRecord(end_ns, position, span.span_id, pack(span), packed, left_out, of_span.cut)
            yield span.trace_id, record


@lru_cache(maxsize=64)
def _origin(text: OriginText, options: SpanOptions) -> tuple[str, bytes, bool]:
    """The name of the scope, the origin packed without its content, and whether it had any."""
    origin = read_origin(*text)
    of_origin = ContentFilter(options, foreign=origin.scope not in OWN_SCOPES)
    packed = pack(of_origin.origin(origin))
    return origin.scope, packed, of_origin.left_out


def _add_facts(span: Span, scope: str) -> None:
    """Add, in the names that the views and the backends read, what the span says in others."""
    attributes = span.attributes
    attributes |= genai_facts(attributes, scope)
    # OpenInference names these spans after the agent or the tool.
    if (kind := attributes.get(attr.OI_KIND)) in ("AGENT", "TOOL"):
        attributes.setdefault(attr.AGENT_NAME if kind == "AGENT" else attr.TOOL_NAME, span.name)
    if span.failed:
        for event in reversed(span.events):
            if error_type := event.attributes.get(attr.EXCEPTION_TYPE):
                attributes.setdefault(attr.ERROR_TYPE, error_type)
