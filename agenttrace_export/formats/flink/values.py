"""Reading payload values, any of which the logger may have replaced by a truncation wrapper."""

from typing import Any

from msgspec import Struct

from agenttrace_export.model.content import MAX_CONTENT_DEPTH, TOO_DEEP, mask
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.usage import whole_number

# Each wrapper, with the key that counts what it left out, and that count's field in a `Cut`.
_WRAPPERS = {
    "truncatedString": ("omittedChars", "characters"),
    "truncatedList": ("omittedElements", "elements"),
    "truncatedObject": ("omittedFields", "fields"),
}


class Cut(Struct, array_like=True, frozen=True, gc=False):
    """How much of a value the logger left out."""

    characters: int = 0
    elements: int = 0
    fields: int = 0

    def __bool__(self) -> bool:
        return bool(self.characters or self.elements or self.fields)

    def __add__(self, other: "Cut") -> "Cut":
        return Cut(
            self.characters + other.characters, self.elements + other.elements, self.fields + other.fields
        )


WHOLE = Cut()


def as_object(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        return {}
    return as_object(value["truncatedObject"]) if "truncatedObject" in value else value


def as_list(value: Any) -> list[Any]:
    if type(value) is dict:
        return as_list(value.get("truncatedList"))
    return value if type(value) is list else []


def as_name(value: Any) -> str | None:
    """An id or a name. Some loggers write ids as numbers."""
    if value is None or type(value) is str:
        return value or None
    if type(value) is dict:
        return as_name(value.get("truncatedString"))
    return str(value) if type(value) is int else None


class ContentReader:
    """Takes the values that make one piece of content, and adds up what the logger left out of them."""

    def __init__(self, options: SpanOptions) -> None:
        self._redact = options.redact
        self.cut = WHOLE

    def take(self, value: Any) -> Any:
        """A payload value as it may leave the machine. All content passes through here."""
        plain = self.plain(value)
        return mask(plain, self._redact) if self._redact else plain

    def plain(self, value: Any, depth: int = 0) -> Any:
        """What the logger kept of this value and of all its parts."""
        value = self.unwrap(value)
        if isinstance(value, dict | list) and depth >= MAX_CONTENT_DEPTH:
            return TOO_DEEP
        if isinstance(value, dict):
            return {key: self.plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [self.plain(item, depth + 1) for item in value]
        return value

    def unwrap(self, value: Any) -> Any:
        """What the logger kept of this value. Its parts may still be wrapped."""
        if type(value) is dict and len(value) <= 2:
            for wrapper, (omitted, kind) in _WRAPPERS.items():
                if wrapper in value:
                    # No logger leaves out billions, and sums of such counts must still fit the spill.
                    self.cut += Cut(**{kind: min(whole_number(value.get(omitted)) or 0, 2**31)})
                    return self.unwrap(value[wrapper])
        return value
