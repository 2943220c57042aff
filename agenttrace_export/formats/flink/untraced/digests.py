"""What an event of 0.2 or 0.3 says, reduced to digests that a linker can compare.

Digests go to the scratch files and to `--state` whether or not content is captured. A guessed word can be
checked against them, so they are sorted, which loses the order of the words, and what `--redact` matches is
masked first. An *id* is a word with a digit, such as the 4711 of "order-4711". Its *shape* is what it has in
common with the ids of other orders: the word before it or, if it stands alone, its length.
"""

import re
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import filterfalse
from typing import Any
from zlib import crc32

from agenttrace_export.formats.flink import messages, records
from agenttrace_export.formats.flink.records import Digests
from agenttrace_export.formats.flink.values import as_list, as_object
from agenttrace_export.model.content import mask_text

Patterns = Sequence[re.Pattern[str]]

# Flink's logger cuts a string here by default, so that a longer one is the exception.
_MOST_CHARACTERS = 2000
# More ids than this are a table, and not what the event is about.
_MOST_IDS = 32
# A shorter word or id, such as a quantity, is shared by chance.
_LEAST_CHARACTERS = 3
# A bare number that is shorter has the shape of any limit or year.
_LEAST_SHAPELY_DIGITS = 5

_FOLDED = bytes(
    ord(char.lower() if char.isascii() and char.isalnum() else " ") for char in map(chr, range(256))
)
# Scripts that are written without spaces give a word for each character.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af"
_WORD = rf"[a-z0-9]+|[{_UNSPACED}]|[^\W\x00-\x7f{_UNSPACED}]+"
"""A word in text that is not ASCII. It takes milliseconds to compile, so that waits for its first use."""


def digests_of(event_type: str, payload: dict[str, Any], redact: Patterns) -> Digests:
    if event_type == records.TOOL_REQUEST:
        return _of_tool_calls(payload, redact)
    if event_type == records.CHAT_REQUEST:
        return _of_prompt(payload, redact)
    if event_type == records.CHAT_RESPONSE:
        said = [as_object(payload.get("response")).get("content")]
    elif event_type == records.TOOL_RESPONSE:
        said = [payload.get("responses")]
    else:
        said = [*payload.values()]
    return _of_text(_text_of(said, redact))


def word_set(words: bytes) -> set[int]:
    return set(memoryview(words).cast("I"))


def _text_of(values: list[Any], redact: Patterns) -> str:
    """The strings and numbers in these values. Keys are left out, since every run has the same."""
    texts = []
    for value in values:
        kind = type(value)
        if kind is str:
            texts.append(value)
        elif kind is dict:
            values += value.values()
        elif kind is list:
            values += value
        elif kind is int or kind is float:
            texts.append(str(value))
    if redact:
        texts = [mask_text(text, redact) for text in texts]
    return " ".join(texts)[:_MOST_CHARACTERS]


# Instructions come again in every request, and a prompt or an output often repeats the event before it.
@lru_cache(maxsize=256)
def _of_text(text: str) -> Digests:
    if text.isascii():
        words = text.encode().translate(_FOLDED).split()
    else:
        words = [word.encode() for word in re.findall(_WORD, text.lower())]
    ids: dict[int, int] = {}
    for word in filterfalse(bytes.isalpha, words):
        if len(word) >= _LEAST_CHARACTERS and word.isascii():
            ids[crc32(word)] = _shape(word, words)
            if len(ids) == _MOST_IDS:
                break
    in_no_order = array("I", sorted({*map(crc32, words)})).tobytes()
    return Digests(in_no_order, dict(sorted(ids.items())) if len(ids) > 1 else ids)


def _shape(word: bytes, words: list[bytes]) -> int:
    if (letters := word.rstrip(b"0123456789")).isalpha():
        return crc32(letters)
    if (at := words.index(word)) and words[at - 1].isalpha():
        return crc32(words[at - 1])
    return len(word) if len(word) >= _LEAST_SHAPELY_DIGITS else 0


def _of_prompt(payload: dict[str, Any], redact: Patterns) -> Digests:
    """The words of the last message that is no instruction, and the ids of them all."""
    sent = [*map(as_object, as_list(payload.get("messages")))] or [{}]
    asked = next((each for each in sent[::-1] if each.get("role") not in ("system", "SYSTEM")), sent[-1])
    said = [asked.get("content"), messages.extra_args(asked), payload.get("prompt_args")]
    digests = _of_text(_text_of(said, redact))
    for other in sent:
        if other is not asked and len(digests.ids) < _MOST_IDS:
            ids = _of_text(_text_of([other.get("content"), messages.extra_args(other)], redact)).ids
            digests = Digests(digests.words, dict.fromkeys(ids, 0) | digests.ids) if ids else digests
    return digests


def _of_tool_calls(payload: dict[str, Any], redact: Patterns) -> Digests:
    ids: dict[int, int] = {}
    worded = []
    for call in messages.tool_calls(payload):
        function = messages.function_of(as_object(call))
        arguments = function.get("arguments")
        for name, value in arguments.items() if type(arguments) is dict else [("", arguments)]:
            text = _text_of([value], redact)
            its = _of_text(text)
            if its.ids:
                ids |= its.ids if len(ids) < _MOST_IDS else {}
            elif its.words and len(text.encode()) >= _LEAST_CHARACTERS and type(value) is not float:
                worded.append((crc32(f"{function.get('name')}.{name}".encode()), its.words))
    return Digests(b"", ids, tuple(worded))
