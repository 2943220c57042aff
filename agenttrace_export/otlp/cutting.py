"""Making a span smaller, for a receiver that limits the length of a value or the size of a request."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import structs

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import cut_text, fit_json, fit_messages, keep_ends
from agenttrace_export.model.trace import Attributes, Span, plain_extras
from agenttrace_export.otlp.allowed import is_allowed

# No real name, model or id is longer, so a span that must fit a request keeps them whole.
_NAME_BYTES = 512
# Events and attributes are dropped before content is cut to less than this.
_USEFUL_CONTENT_BYTES = 1024


def cut_value(name: str, value: Any, limit: int) -> Any:
    """The value of this attribute, with each text in it cut to `limit` bytes."""
    if isinstance(value, str):
        cut = cut_text(value, limit)
        if cut is value or limit < len("[]") or not may_be_json(name, value):
            return cut
        try:
            return cut_json(name, msgspec.json.decode(value), limit)[0]
        except (msgspec.DecodeError, RecursionError):
            return cut
    if isinstance(value, dict):
        return {key: cut_value(key, item, limit) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(cut_value(name, item, limit) for item in value)
    return value[:limit] if isinstance(value, bytes) else value


def cut_json(name: str, value: Any, limit: int) -> tuple[str, bool]:
    """This attribute's value as JSON of at most `limit` bytes, and whether anything had to be cut."""
    is_conversation = name in attr.CONVERSATIONS and isinstance(value, list)
    return fit_messages(value, limit) if is_conversation else fit_json(value, limit)


def may_be_json(name: str, text: str) -> bool:
    """Backends parse JSON in any attribute, such as `input.value`, so what is JSON must stay JSON."""
    return name in attr.JSON_VALUED or text.startswith(("[", "{"))


def cut_attributes(span: Span, limit: int, name_limit: int) -> Span:
    """A copy whose content is cut to `limit` bytes, and whose other attributes to `name_limit`."""

    def cut(holder: Any) -> Any:
        attributes = {
            name: cut_value(name, value, limit if _is_content(name, value) else name_limit)
            for name, value in holder.attributes.items()
        }
        return structs.replace(holder, attributes=attributes)

    extras = span.extras and structs.replace(span.extras, links=tuple(map(cut, span.extras.links)))
    return structs.replace(cut(span), events=tuple(map(cut, span.events)), extras=extras)  # type: ignore[no-any-return]


def fit_span(span: Span, room: int, fits: Callable[[Span], bool]) -> Span:
    """The most of a span that `fits` takes, in about `room` bytes. What is dropped is counted on the span."""

    def cut(limit: int) -> Span:
        name_limit = max(limit, _NAME_BYTES)
        shorter = cut_attributes(span, limit, name_limit)
        shorter.name = cut_text(span.name, name_limit)
        shorter.status_message = cut_text(span.status_message, limit)
        return shorter

    least = max(min(_USEFUL_CONTENT_BYTES, room // 16), 8)
    while not fits(smallest := cut(least)) and (smaller := _drop_half(span, smallest)):
        span = smaller
    limits = range(least, max(room, least + 1), room // 512 + 1)
    return cut(limits[bisect_right(limits, False, lo=1, key=lambda limit: not fits(cut(limit))) - 1])


def _is_content(name: str, value: Any) -> bool:
    return name == attr.EXCEPTION_MESSAGE or not is_allowed(name, value)


def _drop_half(span: Span, cut: Span) -> Span | None:
    """Drop half of the events, links or content: whichever is largest once cut. None if all are gone."""
    extras = span.extras or plain_extras(span)
    content = {
        name: len(name) + len(repr(value))
        for name, value in cut.attributes.items()
        if _is_content(name, value) or (isinstance(value, tuple | dict) and len(repr(value)) > _NAME_BYTES)
    }
    event_size, link_size = (sum(len(repr(each)) for each in items) for items in (cut.events, extras.links))
    if not (largest := max(event_size, link_size, sum(content.values()))):
        return None
    events, links, attributes = span.events, extras.links, span.attributes
    if largest == event_size:
        events = tuple(keep_ends(list(events), len(events) // 2))
    elif largest == link_size:
        links = links[: len(links) // 2]
    else:
        attributes = _without_largest(attributes, content)
    counted = structs.replace(
        extras,
        links=links,
        dropped_events=extras.dropped_events + len(span.events) - len(events),
        dropped_links=extras.dropped_links + len(extras.links) - len(links),
        dropped_attributes=extras.dropped_attributes + len(span.attributes) - len(attributes),
    )
    return structs.replace(span, attributes=attributes, events=events, extras=counted)


def _without_largest(attributes: Attributes, sizes: dict[str, int]) -> Attributes:
    kept, names, excess = dict(attributes), sorted(sizes, key=sizes.__getitem__), sum(sizes.values()) / 2
    while excess > 0:
        excess -= sizes[name := names.pop()]
        del kept[name]
    return kept
