"""An export request in OTLP/JSON, read into spans.

It takes what protobuf's own JSON printer writes too: enums by name, and ids in base64.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from string import hexdigits
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import TOO_DEEP
from agenttrace_export.model.text import quote
from agenttrace_export.model.trace import (
    KINDS,
    STATUS_CODES,
    Attributes,
    AttributeValue,
    Origin,
    Span,
    SpanEvent,
    SpanExtras,
    SpanLink,
    plain_extras,
)

# Protobuf's decoders refuse a hundred nested messages, and each level of a map takes three.
MAX_VALUE_DEPTH = 24

OriginText = tuple[bytes, str, bytes, str]
"""The arguments of `read_origin`. Most requests repeat a few origins, and can be spared reading them."""

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
# A language with no 64-bit integers writes a time as a float.
_Time = Annotated[int, Meta(ge=0, le=2**63 - 1)] | Annotated[float, Meta(ge=0, lt=2**63)]
_Uint32 = Annotated[int, Meta(ge=0, lt=2**32)]
_Name = TypeVar("_Name", bound=str)

# Sound spans have a comma in about every 25 bytes.
_LEAST_BYTES_PER_COMMA = 16
_BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")
_BASE64 = re.compile("[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==")


class _Message(Struct, rename="camel", gc=False):
    """Any field may be missing, and a writer may spell a missing message or list as null."""


class _Value(_Message):
    string_value: str | None = None
    int_value: _Int64 | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: bytes | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Map(_Message):
    values: list[_Pair] | None = None


class _Attributed(_Message):
    attributes: list[_Pair] | None = None
    dropped_attributes_count: _Uint32 = 0


class _Event(_Attributed):
    name: str = ""
    time_unix_nano: _Time = 0


class _Link(_Attributed):
    trace_id: str = ""
    span_id: str = ""
    trace_state: str | None = None
    flags: _Uint32 = 0


class _Status(_Message):
    code: int | str = 0
    message: str | None = None


class _Span(_Link):
    parent_span_id: str | None = None
    name: str = ""
    kind: int | str = 0
    start_time_unix_nano: _Time = 0
    end_time_unix_nano: _Time = 0
    status: _Status | None = None
    events: list[_Event] | None = None
    links: list[_Link] | None = None
    dropped_events_count: _Uint32 = 0
    dropped_links_count: _Uint32 = 0


class _Scope(_Attributed):
    name: str | None = None
    version: str | None = None


class _ScopeSpans(_Message):
    scope: Raw = Raw()
    instrumentation_library: Raw = Raw()
    schema_url: str | None = None
    spans: Raw = Raw(b"[]")


class _ResourceSpans(_Message):
    resource: Raw = Raw()
    schema_url: str | None = None
    scope_spans: list[_ScopeSpans] | None = None
    # What scopes were called before OTLP 0.15.
    instrumentation_library_spans: list[_ScopeSpans] | None = None


# Not strict, because OTLP/JSON may write any number as a string.
_decode_resources = msgspec.json.Decoder(list[_ResourceSpans] | None, strict=False).decode
_decode_list = msgspec.json.Decoder(list[Raw] | None).decode
_decode_scope = msgspec.json.Decoder(_Scope | None, strict=False).decode
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode


def split_request(resource_spans: Raw | bytes) -> Iterator[tuple[OriginText, Iterable[Raw]]]:
    """Each origin in a request's `resourceSpans`, with its spans unread, since each may be broken alone."""
    for group in _decode_resources(resource_spans) or ():
        for scoped in group.scope_spans or group.instrumentation_library_spans or ():
            scope = bytes(scoped.scope or scoped.instrumentation_library)
            origin = bytes(group.resource), group.schema_url or "", scope, scoped.schema_url or ""
            yield origin, _elements(bytes(scoped.spans))


def read_origin(resource_text: bytes, resource_url: str, scope_text: bytes, scope_url: str) -> Origin:
    resource, scope = (_decode_scope(text or b"null") or _Scope() for text in (resource_text, scope_text))
    attributes = _attributes(resource.attributes)
    name = attributes.get(attr.SERVICE_NAME)
    return Origin(
        service_name=str(attributes.pop(attr.SERVICE_NAME)) if name and isinstance(name, str) else "",
        resource=attributes,
        resource_schema_url=resource_url,
        scope=scope.name or "",
        scope_version=scope.version or "",
        scope_attributes=_attributes(scope.attributes),
        scope_schema_url=scope_url,
    )


def _elements(array: bytes) -> Iterable[Raw]:
    """A list of millions of tiny elements would take many times their size, so those come one by one."""
    if array.count(b",") < max(len(array) // _LEAST_BYTES_PER_COMMA, 1000) or not array.startswith(b"["):
        return _decode_list(array) or ()
    return _one_by_one(array.decode())


def _one_by_one(array: str) -> Iterator[Raw]:
    end, decode = 0, json.JSONDecoder().raw_decode
    while separator := _BEFORE_ELEMENT.match(array, end):
        _, end = decode(array, separator.end())
        yield Raw(array[separator.end() : end])


def read_span(text: Raw) -> Span:
    """Raises `msgspec.ValidationError`, naming the field at fault."""
    given = _decode_span(text)
    status = given.status or _Status()
    parent = given.parent_span_id and _id(given.parent_span_id, 8, "parentSpanId")
    span = Span(
        trace_id=_id(given.trace_id, 16, "traceId"),
        span_id=_id(given.span_id, 8, "spanId"),
        parent_span_id=parent if parent and parent.strip("0") else None,
        name=given.name,
        kind=_enum(given.kind, KINDS, "SPAN_KIND_", "kind"),
        start_ns=int(given.start_time_unix_nano),
        end_ns=int(given.end_time_unix_nano),
        attributes=_attributes(given.attributes),
        status_code=_enum(status.code, STATUS_CODES, "STATUS_CODE_", "status code"),
        status_message=status.message or "",
        events=tuple(map(_event, given.events)) if given.events else (),
    )
    if not (span.trace_id.strip("0") and span.span_id.strip("0")):
        raise msgspec.ValidationError("an id of all zeros is no id")
    if not (span.start_ns or span.end_ns):
        raise msgspec.ValidationError("it has no startTimeUnixNano and no endTimeUnixNano")
    extras = SpanExtras(
        flags=given.flags,
        trace_state=given.trace_state or "",
        links=tuple(map(_link, given.links or ())),
        dropped_attributes=given.dropped_attributes_count,
        dropped_events=given.dropped_events_count,
        dropped_links=given.dropped_links_count,
    )
    set_extras(span, extras)
    return span


def set_extras(span: Span, extras: SpanExtras) -> None:
    """Set the links and extras of a span that was read. Extras that are just our defaults become None."""
    span.links = tuple(link.span_id for link in extras.links if link.trace_id == span.trace_id)
    span.extras = None if extras == plain_extras(span) else extras


def _event(event: _Event) -> SpanEvent:
    attributes = _attributes(event.attributes)
    return SpanEvent(event.name, int(event.time_unix_nano), attributes, event.dropped_attributes_count)


def _link(link: _Link) -> SpanLink:
    # A link may have no ids, and be there for its attributes.
    return SpanLink(
        trace_id=link.trace_id and _id(link.trace_id, 16, "a link's traceId"),
        span_id=link.span_id and _id(link.span_id, 8, "a link's spanId"),
        attributes=_attributes(link.attributes),
        flags=link.flags,
        trace_state=link.trace_state or "",
        dropped_attributes=link.dropped_attributes_count,
    )


def _id(text: str, size: int, field: str) -> str:
    if len(text) == 2 * size and not text.strip(hexdigits):
        return text.lower()
    if _BASE64.fullmatch(text) and len(decoded := b64decode(text)) == size:
        return decoded.hex()
    raise msgspec.ValidationError(f"{field} {quote(text)} is not {2 * size} hex digits")


def _enum(value: int | str, names: tuple[_Name, ...], prefix: str, field: str) -> _Name:
    if isinstance(value, int) and 0 <= value < len(names):
        return names[value]
    word = str(value).upper().removeprefix(prefix)
    for number, name in enumerate(names):
        if word in (name, str(number)):
            return name
    raise msgspec.ValidationError(f"{field} {quote(str(value))} is not one that OTLP has")


def _attributes(pairs: list[_Pair] | None, depth: int = 0) -> Attributes:
    # Most values are text, which takes no call.
    return {
        pair.key: (pair.value.string_value or _value(pair.value, depth)) if pair.value else None
        for pair in pairs or ()
    }


def _value(value: _Value, depth: int) -> AttributeValue:
    for scalar in (value.string_value, value.int_value, value.double_value, value.bool_value):
        if scalar is not None:
            return scalar
    if depth >= MAX_VALUE_DEPTH:
        return TOO_DEEP
    if value.array_value:
        return tuple(_value(item, depth + 1) for item in value.array_value.values or ())
    if value.kvlist_value:
        return _attributes(value.kvlist_value.values, depth + 1)
    return value.bytes_value
