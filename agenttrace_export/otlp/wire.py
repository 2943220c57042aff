"""Spans and their attributes as protobuf bytes.

Serialised protobuf messages merge when they are joined. So the generated classes serialise each part that
spans have in common once, and a span is the join of its parts. Ids and times never repeat, but their width
is fixed, so they are written behind their tags directly.
"""

import re
import struct
from binascii import unhexlify
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList
from opentelemetry.proto.trace.v1 import trace_pb2

from agenttrace_export.model.trace import OWN_FLAGS, AttributeValue, Kind, Span, SpanEvent, SpanExtras

# A tag holds a field's number and its kind. These are of the length-delimited fields 1 and 2 of any message.
FIRST_FIELD, SECOND_FIELD = 0x0A, 0x12
_START, _END, _EVENTS, _EVENT_TIME = 0x39, 0x41, 0x5A, 0x09
# The tag and length of each field that holds an id, in hex as the ids are.
_TRACE_ID, _SPAN_ID, _PARENT_ID, _LINK = "0a10", "1208", "2208", "6a21"

_FLAGS = trace_pb2.Span(flags=OWN_FLAGS).SerializeToString()
_LINK_FLAGS = trace_pb2.Span.Link(flags=OWN_FLAGS).SerializeToString().hex()
_USUAL_FINISH_REASONS = (("stop",), ("tool_calls",), ("tool_call",))
# An escaped backslash is matched so that the "u0000" after one is not.
_JSON_ESCAPE = re.compile(r"\\\\|\\u0000")
_pack_time, _pack_times = struct.Struct("<BQ").pack, struct.Struct("<BQBQ").pack


@lru_cache(maxsize=4096)
def frame(tag: int, size: int) -> bytes:
    """What stands before a length-delimited field."""
    header = bytearray([tag])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


class Serialiser:
    """Serialises spans. It remembers every part that it has serialised, so it grows with use."""

    def __init__(self) -> None:
        self._attribute = _AttributeFields().__getitem__
        self._heading = cache(_heading)
        self._event_name = cache(_event_name)
        self._status = cache(_status)

    def spans(self, spans: list[Span]) -> list[bytes]:
        """Each as a whole `ScopeSpans.spans` field."""
        attribute, heading, encoded = self._attribute, self._heading, []
        for span in spans:
            if span.parent_span_id:
                ids = f"{_TRACE_ID}{span.trace_id}{_SPAN_ID}{span.span_id}{_PARENT_ID}{span.parent_span_id}"
            else:
                ids = f"{_TRACE_ID}{span.trace_id}{_SPAN_ID}{span.span_id}"
            try:
                attributes = b"".join(map(attribute, span.attributes.items()))
            except TypeError:  # A map cannot be looked up.
                attributes = trace_pb2.Span(attributes=to_key_values(span.attributes)).SerializeToString()
            times = _pack_times(_START, span.start_ns, _END, span.end_ns)
            parts = [unhexlify(ids), heading(span.name, span.kind), times, _FLAGS, attributes]
            if span.extras:
                parts[3] = _extras(span.extras)
            elif span.links:
                for cause in span.links:
                    parts.append(
                        unhexlify(f"{_LINK}{_TRACE_ID}{span.trace_id}{_SPAN_ID}{cause}{_LINK_FLAGS}")
                    )
            if span.events:
                parts += map(self._event, span.events)
            if span.status_code != "UNSET":
                parts.append(self._status(span.status_code, span.status_message))
            body = b"".join(parts)
            encoded.append(frame(SECOND_FIELD, len(body)) + body)
        return encoded

    def _event(self, event: SpanEvent) -> bytes:
        body = _pack_time(_EVENT_TIME, event.time_ns) + self._event_name(event.name)
        if event.attributes or event.dropped_attributes:
            body += trace_pb2.Span.Event(
                attributes=to_key_values(event.attributes), dropped_attributes_count=event.dropped_attributes
            ).SerializeToString()
        return frame(_EVENTS, len(body)) + body


class _AttributeFields(dict[tuple[str, AttributeValue], bytes]):
    """For a name and a value, the whole `Span.attributes` field.

    Only text is a key here, because a dict takes `True`, `1` and `1.0` for one key.
    """

    def __missing__(self, key: tuple[str, AttributeValue]) -> bytes:
        name, value = key
        if type(value) is not str or "\0" in value or ("\\" in value and "\\u0000" in value):
            # Counts and finish reasons repeat. Other values may be large, or equal like 0.0 and -0.0.
            repeats = isinstance(value, int) or value in _USUAL_FINISH_REASONS
            return (_recent_attribute if repeats else _attribute)(name, value)
        text = value.encode()
        encoded = self[key] = _before_text(name, len(text)) + text
        return encoded


@lru_cache(maxsize=4096)
def _before_text(name: str, size: int) -> bytes:
    """Text is the last thing in its field, so texts of one length, such as ids, share all before it."""
    return _attribute(name, "-" * size).removesuffix(b"-" * size)


def _attribute(name: str, value: AttributeValue) -> bytes:
    return trace_pb2.Span(attributes=to_key_values({name: value})).SerializeToString()


_recent_attribute: Callable[..., bytes] = lru_cache(maxsize=1024, typed=True)(_attribute)


def _heading(name: str, kind: Kind) -> bytes:
    number = trace_pb2.Span.SpanKind.Value(f"SPAN_KIND_{kind}")
    return trace_pb2.Span(name=without_nul(name), kind=number).SerializeToString()


def _status(code: str, message: str) -> bytes:
    number = trace_pb2.Status.StatusCode.Value(f"STATUS_CODE_{code}")
    status = trace_pb2.Status(code=number, message=without_nul(message))
    return trace_pb2.Span(status=status).SerializeToString()


def _event_name(name: str) -> bytes:
    return trace_pb2.Span.Event(name=without_nul(name)).SerializeToString()


def _extras(extras: SpanExtras) -> bytes:
    message = trace_pb2.Span(
        flags=extras.flags,
        trace_state=without_nul(extras.trace_state),
        dropped_attributes_count=extras.dropped_attributes,
        dropped_events_count=extras.dropped_events,
        dropped_links_count=extras.dropped_links,
    )
    for link in extras.links:
        message.links.add(
            trace_id=bytes.fromhex(link.trace_id),
            span_id=bytes.fromhex(link.span_id),
            attributes=to_key_values(link.attributes),
            flags=link.flags,
            trace_state=without_nul(link.trace_state),
            dropped_attributes_count=link.dropped_attributes,
        )
    return message.SerializeToString()


def without_nul(text: str) -> str:
    """PostgreSQL cannot store a NUL, so a backend on it loses the span. Backends decode JSON text too."""
    if "\\u0000" in text and text.lstrip().startswith(("[", "{", '"')):
        text = _JSON_ESCAPE.sub(lambda match: match[0].replace("0000", "fffd"), text)
    return text.replace("\0", "\ufffd")


def to_key_values(attributes: Mapping[str, AttributeValue]) -> list[KeyValue]:
    return [KeyValue(key=without_nul(key), value=_to_any_value(value)) for key, value in attributes.items()]


def _to_any_value(value: AttributeValue) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=without_nul(value))
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case dict():
            return AnyValue(kvlist_value=KeyValueList(values=to_key_values(value)))
        case None:
            return AnyValue()
    return AnyValue(array_value=ArrayValue(values=map(_to_any_value, value)))
