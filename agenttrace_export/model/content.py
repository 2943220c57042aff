"""Prompts, replies, arguments and results: masking them, and cutting them to size.

Half a credential can no longer be recognised, so whatever is cut has its credentials masked first.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import msgspec

from agenttrace_export.model.secrets import MASK, mask_secrets, mask_value
from agenttrace_export.model.text import ELLIPSIS

_MASK_STARTS = [f"{re.escape(MASK[:n])}(?={ELLIPSIS})" for n in range(2, len(MASK))]
_MASK_ENDS = [f"(?<={ELLIPSIS}){re.escape(MASK[-n:])}" for n in range(2, len(MASK))]
_MASKED = "|".join([re.escape(MASK), *_MASK_STARTS, *_MASK_ENDS])
"""A mask, whole or as a cut left it. It is compiled on first use, to keep the start quick."""

# Real payloads nest a dozen levels; this keeps our own recursion far from the interpreter's limit.
MAX_CONTENT_DEPTH = 100
TOO_DEEP = "[nested too deeply]"

# A cut spares the short text under these keys: backends tell a message, a part or a call by it.
_NAMING_KEYS = frozenset(
    {"role", "type", "id", "tool_call_id", "name", "model", "finish_reason", "modality", "mime_type"}
)
_NAME_CHARACTERS = 128
# A message or a part has no more keys than this, so a cut leaves it all of them.
_SPARED_KEYS = 6
# Items are left out before texts are cut to less than this.
_USEFUL_CHARACTERS = 64
# A conversation's question and last message get this many times the room of each other message.
_EMPHASIS = 16
_EMPTY: dict[type, str] = {list: "[]", dict: "{}"}
_LEFT_OUT = rf"\[{ELLIPSIS} (\d{{1,9}}) left out\]"
# A span that must fit a request has its text cut to many lengths in turn.
_mask_once = lru_cache(maxsize=1)(mask_secrets)


def mask_text(text: str, patterns: Sequence[re.Pattern[str]], *, again: bool = False) -> str:
    """Every pattern sees the text as it came, and a mask that is already there stays one mask.

    For text that may have been masked before, `again` passes over the matches that touch a mask: it may be
    the mask that made them, as it gives "1234" the boundary that `[0-9]{4}\\b` asks for.
    """
    matches = [match.span() for pattern in patterns for match in pattern.finditer(text) if match[0]]
    if not matches:
        return text
    masks = [match.span() for match in re.finditer(_MASKED, text)]
    if again and not (matches := [span for span in matches if not _touches(span, masks)]):
        return text
    parts: list[str] = []
    done = 0
    for start, end in sorted(matches + masks):
        if start >= done:
            parts += text[done:start], MASK
        done = max(done, end)
    return "".join(parts) + text[done:]


def _touches(span: tuple[int, int], masks: list[tuple[int, int]]) -> bool:
    last = bisect_right(masks, span[1], key=itemgetter(0)) - 1
    return last >= 0 and masks[last][1] >= span[0]


def mask(value: Any, patterns: Sequence[re.Pattern[str]]) -> Any:
    """Copy a JSON value with every match masked, in keys and numbers too."""
    return rewrite(value, partial(mask_text, patterns=patterns) if patterns else str)


def rewrite(value: Any, change: Callable[[str], str], depth: int = 0) -> Any:
    """Copy a JSON or attribute value with all its text changed. A number that changes becomes text."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict | list | tuple):
        if depth >= MAX_CONTENT_DEPTH:
            return TOO_DEEP
        if isinstance(value, dict):
            return {change(key): rewrite(item, change, depth + 1) for key, item in value.items()}
        items = [rewrite(item, change, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, bytes):
        return change(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if type(value) in (int, float) and (changed := change(str(value))) != str(value):
        return changed
    return value


def as_text(value: Any) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def from_json_or_as_is(value: Any) -> Any:
    """Other tools write a value as JSON, as a structure, as plain text, or cut short. JSON is decoded."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):  # A lone surrogate raises a ValueError that is not msgspec's own.
        return value


def cut_text(text: str, limit: int) -> str:
    """Cut to `limit` bytes of UTF-8, on a character boundary, marking the cut."""
    # An export replaces each NUL by a character of three bytes.
    if len(text.encode()) + 2 * text.count("\0") <= limit:
        return text
    encoded = _mask_once(text).replace("\0", "\ufffd").encode()
    mark = ELLIPSIS if len(ELLIPSIS.encode()) <= limit < len(encoded) else ""
    return encoded[: limit - len(mark.encode())].decode(errors="ignore") + mark


def fit_json(value: Any, limit: int) -> tuple[str, bool]:
    """Return valid JSON of at most `limit` bytes, and whether anything had to be cut.

    The middles of long strings give way first, then those of lists, so the value keeps its shape.
    """
    if len(whole := msgspec.json.encode(value)) <= limit:
        return whole.decode(), False
    value = mask_value(value)
    fitted = (
        _largest(limit, range(_USEFUL_CHARACTERS, limit), lambda length: _shrink(value, length, limit))
        or _largest(limit, range(1, limit), lambda items: _shrink(value, _USEFUL_CHARACTERS, items))
        or _largest(limit, range(_USEFUL_CHARACTERS), lambda length: _shrink(value, length, 1))
    )
    return fitted or _EMPTY.get(type(value), '""'), True


def fit_messages(messages: list[Any], limit: int) -> tuple[str, bool]:
    """As `fit_json`, for a conversation. The user's last question and the last message give way last.

    Texts are shortened first. Then messages are left out, oldest first, and a mark stands for each gap.
    """
    if len(whole := msgspec.json.encode(messages)) <= limit:
        return whole.decode(), False
    if not (messages and all(isinstance(message, dict) for message in messages)):
        return fit_json(messages, limit)
    messages, last = mask_value(messages), len(messages) - 1
    question = max((n for n, message in enumerate(messages) if _is_question(message)), default=last)
    ranked = list(dict.fromkeys([question, last, 0, *range(last, 0, -1)]))
    main, useful = {question, last}, 2 * _USEFUL_CHARACTERS

    def shortened(count: int, length: int) -> list[Any]:
        kept, brief = set(ranked[:count]), max(length // _EMPHASIS, _USEFUL_CHARACTERS // 2)
        result: list[Any] = []
        for is_kept, numbers in groupby(range(len(messages)), kept.__contains__):
            if is_kept:
                sizes = ((n, length if n in main else brief) for n in numbers)
                result += (_shrink(messages[n], size, max(size // 4, 1)) for n, size in sizes)
            else:
                result.append(gap_message([messages[n] for n in numbers]))
        return result

    fitted = (
        _largest(limit, range(useful, limit * _EMPHASIS), partial(shortened, len(messages)))
        or _largest(limit, range(len(main), len(messages)), lambda count: shortened(count, useful))
        or _largest(limit, range(_USEFUL_CHARACTERS // 2, useful), partial(shortened, len(main)))
        or _largest(limit, range(limit), partial(shortened, 1))
        or _largest(limit, range(1), partial(shortened, 0))
    )
    return fitted or "[]", True


def gap_message(messages: list[Any]) -> dict[str, Any]:
    """A message that stands for these, and says how many they are. One of them may be such a mark itself."""
    count = 0
    for message in messages:
        match message:
            case {"parts": [{"content": str(text)}]} if mark := re.fullmatch(_LEFT_OUT, text):
                count += int(mark[1])
            case _:
                count += 1
    return {"role": messages[0].get("role", "system"), "parts": [{"type": "text", "content": _gap(count)}]}


def _gap(count: int) -> str:
    return f"[{ELLIPSIS} {count} left out]"


def _is_question(message: dict[str, Any]) -> bool:
    """Some providers give a tool's result the user's role."""
    match message:
        case {"parts": [{"type": "tool_call_response"}, *_]}:
            return False
    return message.get("role") == "user"


def _largest(limit: int, sizes: range, shrink: Callable[[int], Any]) -> str | None:
    """The JSON of `shrink(size)`, for the largest of `sizes` at which it fits `limit` bytes."""
    if not sizes or len(msgspec.json.encode(shrink(sizes[0]))) > limit:
        return None
    index = bisect_right(sizes, limit, lo=1, key=lambda size: len(msgspec.json.encode(shrink(size))))
    return msgspec.json.encode(shrink(sizes[index - 1])).decode()


def _shrink(value: Any, length: int, items: int, key: str = "") -> Any:
    """Cut each text to `length` characters and each list or map to `items`, and mark every cut."""
    if isinstance(value, str):
        if len(value) <= (max(length, _NAME_CHARACTERS) if key in _NAMING_KEYS else length):
            return value
        # A long prompt has its question at the start or at the end, and its documents between.
        return value[: length - length // 2] + ELLIPSIS + value[len(value) - length // 2 :]
    if isinstance(value, dict):
        pairs = islice(value.items(), max(items, _SPARED_KEYS))
        fields = {name: _shrink(item, length, items, name) for name, item in pairs}
        return fields if len(fields) == len(value) else fields | {ELLIPSIS: _gap(len(value) - len(fields))}
    if isinstance(value, list):
        kept = [_shrink(item, length, items) for item in keep_ends(value, items)]
        if len(kept) < len(value):
            mark = _gap(len(value) - len(kept))
            kept.insert(items // 2, {"type": "text", "content": mark} if key == "parts" else mark)
        return kept
    return value


def keep_ends(values: list[Any], most: int) -> list[Any]:
    """Drop the middle of a long list: a conversation's instructions and latest turns matter most."""
    if len(values) <= most:
        return values
    return values[: most // 2] + values[len(values) + most // 2 - most :]
