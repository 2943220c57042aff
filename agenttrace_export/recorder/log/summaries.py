"""Any Python value as a little JSON, without its secrets. The work is bounded by the summary's length."""

import dataclasses
import datetime
import enum
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from inspect import getattr_static
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

import msgspec

from agenttrace_export.formats.agenttrace.records import COUNT_FIELDS
from agenttrace_export.model.content import keep_ends
from agenttrace_export.model.secrets import MASK, is_secret_name, mask_items, mask_secrets
from agenttrace_export.model.text import ELLIPSIS, shorten
from agenttrace_export.recorder.faults import raise_if_from_signal, warn
from agenttrace_export.recorder.log.schema import NAMES, Body

Redact = Callable[[str], str]

# Text is masked this far beyond its cut, so that the cut cannot hide half of a secret from a pattern.
_MARGIN = 1024
_MAX_DEPTH = 12
_NAME_LENGTH = 512
# The most messages, tools, or parts of a message that one event keeps.
_MOST_ITEMS = 512
# Fields whose shape a backend relies on. Each value in them is cut by itself.
_STRUCTURED = frozenset(
    {"input_messages", "output_messages", "tool_calls", "tool_definitions", "finish_reasons", "parts"}
)
_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, Decimal, PurePath, UUID)


class Summariser:
    """Summarises the values of one event."""

    __slots__ = ("_limit", "_redact", "_room", "_unserialisable")

    def __init__(self, limit: int, redact: Redact | None) -> None:
        self._limit = self._room = limit
        self._redact = redact
        self._unserialisable: frozenset[str] = frozenset()
        """The names of the types that had to be given as a `repr`."""

    def body(self, fields: Mapping[str, Any]) -> Body:
        body: Body = {}
        for name, value in fields.items():
            if value is None or (name in COUNT_FIELDS and type(value) is int):
                body[str(name)] = value
            elif name in NAMES and isinstance(value, str):
                body[name] = self.name(value)
            elif name in _STRUCTURED and isinstance(value, list | tuple):
                body[name] = self._items(value)
            else:
                body[str(name)] = MASK if is_secret_name(str(name)) else self.summary(value)
        return body

    def name(self, name: str) -> str:
        return self.text(name, _NAME_LENGTH)

    def warnings(self) -> list[str]:
        """What a reader of the event should be warned of."""
        kinds = self._unserialisable and ", ".join(sorted(self._unserialisable))
        return [self.name(f"could not serialise {kinds}; its repr stands in")] if kinds else []

    def summary(self, value: Any) -> Any:
        """The value itself if its JSON fits the limit, and otherwise the start of that JSON."""
        if type(value) is str:
            return self.text(value, self._limit)
        self._room = self._limit
        plain = self._plain(value, 0)
        if type(plain) in (dict, list) and len(text := msgspec.json.encode(plain)) > self._limit:
            return shorten(whole, self._limit) if len(whole := text.decode()) > self._limit else plain
        return plain

    def text(self, text: str, limit: int) -> str:
        if type(text) is not str:
            text = str.__str__(text)  # A subclass has no JSON form.
        if len(text) <= limit and text.isascii() and not self._redact:
            masked = mask_secrets(text)
            return masked if masked is text else shorten(masked, limit)
        head = text[: limit + _MARGIN]
        masked = mask_secrets(encodable(head))
        if self._redact:
            try:
                masked = encodable(self._redact(masked))
            except Exception as error:
                warn("the redact hook failed, so the text was left out", error)
                return MASK
        return shorten(masked if len(head) == len(text) else masked + ELLIPSIS, limit)

    def _items(self, items: Sequence[Any]) -> list[Any]:
        kept = keep_ends(list(items), _MOST_ITEMS) if len(items) > _MOST_ITEMS else items
        summaries = [self.body(item) if type(item) is dict else self.summary(item) for item in kept]
        if len(kept) < len(items) and type(after_gap := summaries[_MOST_ITEMS // 2]) is dict:
            after_gap["left_out_before"] = len(items) - len(kept)
        return summaries

    def _plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self._room -= 1
        if kind is str:
            text = self.text(value, self._limit)
            self._room -= len(text)
            return text
        if value is None or kind is bool or (kind is int and value.bit_length() < 64):
            return value
        if kind is float:
            return value if math.isfinite(value) else str(value)
        if depth >= _MAX_DEPTH:
            return ELLIPSIS
        try:
            return self._fields(value.items(), depth) if kind is dict else self._composite(value, depth)
        except Exception as error:
            raise_if_from_signal(error)
            self._unserialisable |= {kind.__name__}
            return self._plain(safely(repr, value), depth)

    def _composite(self, value: Any, depth: int) -> Any:
        """Raises for a value that has no plain form. An iterator is never touched: it is the agent's."""
        if "Cookie" in type(value).__name__:  # A jar's keys are the cookies' own names.
            return MASK
        if isinstance(value, Mapping):
            return self._fields(value.items(), depth)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return self._fields(value._asdict().items(), depth)
        if isinstance(value, list | tuple | set | frozenset):
            items = []
            for item in value:
                if self._room < 0:
                    break
                items.append(self._plain(item, depth + 1))
            return mask_items(items)
        if isinstance(value, enum.Enum):
            return self._plain(value.value, depth)
        if isinstance(value, bytes | bytearray):
            return f"<{len(value):,} bytes>"
        if isinstance(value, (str, int, float, *_AS_TEXT)):
            return self._plain(safely(str, value), depth)
        if dataclasses.is_dataclass(type(value)):
            return self._fields(_stored_fields(value), depth)
        return self._fields(type(value).__repr_args__(value), depth)  # As pydantic models have it.

    def _fields(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        fields = {}
        longest_ordinary = -1 if self._redact else min(self._limit, _NAME_LENGTH)
        for key, item in pairs:
            if self._room < 0:
                break
            if type(key) is str and len(key) <= longest_ordinary and _is_ordinary(key):
                name, is_secret = key, False
            else:
                name = self.text(key if type(key) is str else safely(str, key), self._limit)
                is_secret = item is not None and is_secret_name(name)
            self._room -= len(name) + 1
            fields[name] = MASK if is_secret else self._plain(item, depth + 1)
        return fields


def _stored_fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Only what a dataclass holds already: to ask an ORM's row for more would run a query."""
    stored = getattr(value, "__dict__", {})
    for field in dataclasses.fields(value):
        # A field that is hidden from repr is often hidden because it is a secret.
        if field.repr and field.name in stored:
            yield field.name, stored[field.name]
        elif field.repr and type(getattr_static(value, field.name, None)) is MemberDescriptorType:
            yield field.name, getattr(value, field.name)


@lru_cache(maxsize=1024)
def _is_ordinary(key: str) -> bool:
    """Whether a key neither holds a secret nor names one. The same few keys come with every call."""
    return key.isascii() and mask_secrets(key) == key and not is_secret_name(key)


def encodable(text: str) -> str:
    """The text as a plain `str` with lone surrogates spelled out. JSON has no form for it otherwise."""
    return text if type(text) is str and text.isascii() else text.encode(errors="backslashreplace").decode()


def safely(describe: Callable[[object], str], value: object) -> str:
    try:
        return str.__str__(describe(value))
    except Exception as error:
        raise_if_from_signal(error)
        return f"<{type(value).__name__} whose {describe.__name__} failed>"
