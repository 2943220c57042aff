"""Traces as OTLP protobuf or JSON, within limits. A request is the join of the spans that it carries."""

import math
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import orjson
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from opentelemetry.proto.trace.v1 import trace_pb2

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.text import count, quote
from agenttrace_export.model.trace import Origin, Span, Trace
from agenttrace_export.otlp.cutting import cut_attributes, fit_span
from agenttrace_export.otlp.wire import (
    FIRST_FIELD,
    SECOND_FIELD,
    Serialiser,
    frame,
    to_key_values,
    without_nul,
)

_ORIGIN_OF = attrgetter("origin")
_WIDE_INTEGERS = (FieldDescriptor.TYPE_INT64, FieldDescriptor.TYPE_FIXED64)
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

# A request frames its spans twice, each time with a tag and a length of up to five bytes.
_FRAMING_BYTES = 12
# A serialiser remembers all that it has seen, so a new one takes over after this much.
_SERIALISER_LIFE_BYTES = 2 << 20
# OTLP input can have an origin for every process that ever ran.
_REMEMBERED_ORIGINS = 1024
# Escaping makes six bytes of one, and an empty text in an array, four bytes in protobuf, takes nineteen.
_MOST_JSON_GROWTH = 8


class Envelope:
    """What surrounds the spans of one origin in a request. The user's `resource` wins over the origin's."""

    def __init__(self, origin: Origin, resource: dict[str, str]) -> None:
        resource_spans, scope_spans = trace_pb2.ResourceSpans(), trace_pb2.ScopeSpans()
        resource_spans.resource.attributes.extend(to_key_values({**origin.resource_attributes, **resource}))
        resource_spans.schema_url = without_nul(origin.resource_schema_url)
        scope_spans.scope.name = without_nul(origin.scope)
        scope_spans.scope.version = without_nul(origin.scope_version)
        scope_spans.scope.attributes.extend(to_key_values(origin.scope_attributes))
        scope_spans.schema_url = without_nul(origin.scope_schema_url)
        self._resource, self._scope = resource_spans.SerializeToString(), scope_spans.SerializeToString()
        self.size = len(self._resource) + len(self._scope) + _FRAMING_BYTES

    def request(self, spans: list[bytes]) -> bytes:
        scope_size = len(self._scope) + sum(map(len, spans))
        head = self._resource + frame(SECOND_FIELD, scope_size)
        return b"".join([frame(FIRST_FIELD, len(head) + scope_size), head, self._scope, *spans])


def envelope_maker(resource: dict[str, str]) -> Callable[[Origin], Envelope]:
    """Gives the same envelope for the same origin, as long as that origin is among the recent ones."""
    return lru_cache(_REMEMBERED_ORIGINS)(lambda origin: Envelope(origin, resource))


def span_ids(spans: list[bytes]) -> list[tuple[bytes, bytes]]:
    """The trace id and span id of each encoded span."""
    return [(span.trace_id, span.span_id) for span in trace_pb2.ScopeSpans.FromString(b"".join(spans)).spans]


class Encoder:
    """Encodes traces so that each span fits a request by itself, and no text is over `max_value_length`.

    With `max_json_bytes`, that request must also fit so many bytes when it is written as JSON.

    A span's bytes depend on that span and these limits alone, so a digest of them shows whether it changed.
    """

    def __init__(
        self,
        resource: dict[str, str],
        max_request_bytes: int,
        max_value_length: int | None = None,
        max_json_bytes: int | None = None,
    ) -> None:
        self._envelope_of = envelope_maker(resource)
        self._max_request_bytes, self._max_json_bytes = max_request_bytes, max_json_bytes
        # A request of this size is within both limits, with no need to measure it as JSON.
        self._safe_bytes = min(max_request_bytes, (max_json_bytes or math.inf) / _MOST_JSON_GROWTH)
        self._max_value_length = max_value_length
        self._serialiser, self._serialised_bytes = Serialiser(), 0

    def encode(self, trace: Trace, findings: list[Finding]) -> list[tuple[Origin, list[bytes]]]:
        """Each origin in the trace, with its spans. Each span is a whole `ScopeSpans.spans` field."""
        if not any(map(_ORIGIN_OF, trace.spans)):
            return [(trace.origin, self._encode(trace.origin, trace.spans, findings))]
        groups: dict[Origin, list[Span]] = {}
        for span in trace.spans:
            groups.setdefault(span.origin or trace.origin, []).append(span)
        return [(origin, self._encode(origin, spans, findings)) for origin, spans in groups.items()]

    def _encode(self, origin: Origin, spans: list[Span], findings: list[Finding]) -> list[bytes]:
        if self._max_value_length is not None:
            spans = [_within_length(span, self._max_value_length, findings) for span in spans]
        encoded = self._serialiser.spans(spans)
        size, envelope = sum(map(len, encoded)), self._envelope_of(origin)
        if size + envelope.size > self._safe_bytes:
            for index, span in enumerate(spans):
                if not self._fits(envelope, encoded[index]):
                    encoded[index] = self._cut_to_fit(envelope, span, findings)
        self._serialised_bytes += size
        if self._serialised_bytes > _SERIALISER_LIFE_BYTES:
            self._serialiser, self._serialised_bytes = Serialiser(), 0
        return encoded

    def _fits(self, envelope: Envelope, span: bytes) -> bool:
        size = len(span) + envelope.size
        if self._max_json_bytes and self._safe_bytes < size <= self._max_request_bytes:
            return len(to_json(envelope.request([span]))) <= self._max_json_bytes
        return size <= self._max_request_bytes

    def _cut_to_fit(self, envelope: Envelope, span: Span, findings: list[Finding]) -> bytes:
        most = min(self._max_request_bytes, self._max_json_bytes or self._max_request_bytes)
        cut = fit_span(span, most, lambda each: self._fits(envelope, Serialiser().spans([each])[0]))
        how = f"was cut to fit a request of {most:,} bytes"
        if events := len(span.events) - len(cut.events):
            how += f", and lost {count(events, 'event')}"
        findings.append(_was_cut(span, how))
        return Serialiser().spans([cut])[0]


def _within_length(span: Span, limit: int, findings: list[Finding]) -> Span:
    if (cut := cut_attributes(span, limit, limit)) != span:
        findings.append(_was_cut(span, f"had values cut to the attribute length limit of {limit:,} bytes"))
    return cut


def _was_cut(span: Span, how: str) -> Finding:
    message = f"{quote(span.name)} (span {span.span_id}) {how}"
    execution_id = span.attributes.get(attr.FLINK_EXECUTION_ID)
    return Finding(Code.VALUE_TRUNCATED, message, None, None if execution_id is None else str(execution_id))


def to_json(request: bytes) -> bytes:
    """An export request as one line of OTLP/JSON, without the line break."""
    return orjson.dumps(_json_object(trace_pb2.TracesData.FromString(request)))


def _json_object(message: Message) -> dict[str, Any]:
    """Protobuf's own JSON printer gets ids and enums wrong for OTLP."""
    fields: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.type == FieldDescriptor.TYPE_MESSAGE:
            value = (
                _json_object(value) if isinstance(value, Message) else [_json_object(item) for item in value]
            )
        elif field.type == FieldDescriptor.TYPE_BYTES:
            value = value.hex() if field.name.endswith("_id") else b64encode(value).decode()
        elif field.type == FieldDescriptor.TYPE_DOUBLE and not math.isfinite(value):
            value = _NOT_FINITE[str(value)]
        elif field.type in _WIDE_INTEGERS:
            value = str(value)
        fields[field.json_name] = value
    return fields
