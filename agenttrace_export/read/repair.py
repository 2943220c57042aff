"""JSON that is not one sound line: finding where an object ends, and making it strict and valid UTF-8."""

import json
import math
import re

from agenttrace_export.read.cursor import LOOKAHEAD, Cursor

NOT_A_RECORD = "not a JSON object"
TOO_DEEP = "JSON nested too deeply"

# The hooks keep it from building the object's parts.
_DECODER = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len)


class BrokenJsonError(Exception):
    """A parse failed `reached` bytes ahead. If they passed a limit, they are `refused` whole."""

    def __init__(self, message: str, reached: int, *, refused: bool = False, cut: bool = False) -> None:
        super().__init__(message)
        self.reached = reached
        self.refused = refused
        self.cut = cut
        """The parse failed at the end of the stream, or on a last line that has no line break."""


def measure(cursor: Cursor, limit: int, skip: int = 0) -> bytes:
    """The text of the object `skip` bytes ahead, found in a window that grows only while the object does."""
    size = LOOKAHEAD
    while True:
        # Latin-1 gives one character for each byte, so offsets carry over whatever the bytes are.
        window = cursor.peek(skip + size)[skip:].decode("latin-1")
        try:
            if not window.startswith("{"):
                raise BrokenJsonError(NOT_A_RECORD, 0)
            return window[: _DECODER.raw_decode(window)[1]].encode("latin-1")
        except RecursionError:
            line, line_break, _ = window.partition("\n")
            if line_break or len(window) < size:
                message = f"{TOO_DEEP}: the rest of its line is skipped"
                raise BrokenJsonError(message, len(line + line_break), refused=True) from None
        except json.JSONDecodeError as error:
            # The longest token that a window can split is an escaped surrogate pair.
            ran_out = error.pos >= len(window) - 12 or error.msg.startswith("Unterminated string")
            if not ran_out or len(window) < size:
                fault = error.msg.removesuffix(" at").removesuffix(" starting").lower()
                cut = ran_out and window.find("\n", error.pos) < 0
                raise BrokenJsonError(
                    f"torn or invalid JSON: {fault} at byte {error.pos}", error.pos, cut=cut
                ) from None
        if size >= limit:
            raise BrokenJsonError(f"record over the limit of {limit >> 20} MiB", size, refused=True)
        size = min(size * 4, limit)


def _integer(digits: str) -> int | str:
    return int(digits) if len(digits) < 19 else digits


def _real(digits: str) -> float | str:
    return number if math.isfinite(number := float(digits)) else digits


_LENIENT = json.JSONDecoder(parse_constant=str, parse_int=_integer, parse_float=_real)


def repair(text: bytes) -> tuple[bytes, bool]:
    """Rewrite one JSON object strictly, and say whether any character was lost.

    NaN, infinities and huge numbers become strings of the same spelling, which loses nothing.
    Stray bytes and halves of surrogate pairs become U+FFFD.
    """
    value = _LENIENT.decode(text.decode(errors="surrogateescape"))
    strict, losses = re.subn("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))
    return strict.encode(), losses > 0
