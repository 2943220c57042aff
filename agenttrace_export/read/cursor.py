"""A position in a stream of blocks, with its line number and as much lookahead as is asked for."""

import codecs
import re
from collections.abc import Iterable, Iterator

# Every pattern that we look for is decided within this many bytes.
LOOKAHEAD = 4096
# A few records, with their times and ids: enough to tell one log from another.
LOOKBEHIND = 4096

_BEFORE_A_LINE = (b"\n", b"\0", codecs.BOM_UTF8)


class Cursor:
    """If the blocks raise, the stream ends there, and `error` says why."""

    def __init__(self, blocks: Iterable[bytes], offset: int = 0, line: int = 1) -> None:
        self._blocks = iter(blocks)
        self.buffer = b"\n"
        self.position = 1
        self.line = line
        self.error: Exception | None = None
        self._dropped = offset - 1

    @property
    def offset(self) -> int:
        """The position in the whole log."""
        return self._dropped + self.position

    @property
    def at_line_start(self) -> bool:
        return self.buffer.endswith(_BEFORE_A_LINE, 0, self.position)

    def behind(self, size: int = LOOKBEHIND) -> bytes:
        return self.buffer[max(self.position - size, 0) : self.position]

    def fill(self, size: int = LOOKAHEAD) -> int:
        """Read until `size` bytes lie ahead or the stream ends. Returns how many lie ahead."""
        ahead = len(self.buffer) - self.position
        if ahead >= size:
            return ahead
        blocks = []
        try:
            while ahead < size and (block := next(self._blocks, None)) is not None:
                blocks.append(block)
                ahead += len(block)
        except Exception as error:  # Each decompressor and storage client raises its own kinds.
            self.error = error
        if blocks:
            dropped = max(self.position - LOOKBEHIND, 0)
            self.buffer = b"".join([self.buffer[dropped:], *blocks])
            self._dropped += dropped
            self.position -= dropped
        return ahead

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self.buffer[self.position : self.position + size]

    def line_size(self, limit: int) -> int:
        """The bytes up to and with the next line break. Without one, those that are left, up to `limit`."""
        searched = 0
        while True:
            end = self.buffer.find(b"\n", self.position + searched, self.position + limit)
            if end >= 0:
                return end + 1 - self.position
            searched = len(self.buffer) - self.position
            if searched >= limit or self.fill(min(2 * searched + 1, limit)) == searched:
                return min(searched, limit)

    def peek_line(self, limit: int) -> bytes:
        return self.peek(self.line_size(limit))

    def lines(self, limit: int) -> Iterator[bytes]:
        """Move on line by line. A line that is longer than `limit` comes in parts."""
        while line := self.peek_line(limit):
            self.advance(len(line))
            yield line

    def match(self, pattern: re.Pattern[bytes]) -> int:
        """How many bytes `pattern` matches here; 0 if it does not."""
        match = pattern.match(self.buffer, self.position)
        return match.end() - self.position if match else 0

    def advance(self, size: int) -> None:
        self.line += self.buffer.count(b"\n", self.position, self.position + size)
        self.position += size

    def blocks_until(self, offset: int) -> Iterator[bytes]:
        """Move on to an offset, or to the end, and hand over what is passed."""
        while size := min(offset - self.offset, self.fill(1)):
            block = self.peek(size)
            self.advance(size)
            yield block

    def skip_to(self, pattern: re.Pattern[bytes], *, growing: bool) -> None:
        """Move to the next match of a pattern that opens with a brace, line break or NUL, or to the end."""
        searchable = True
        while True:
            if searchable and (match := pattern.search(self.buffer, self.position)):
                self.advance(match.start() - self.position)
                return
            self.advance(max(len(self.buffer) - self.position - LOOKAHEAD, 0))
            ahead = len(self.buffer) - self.position
            if self.fill(ahead + 1) == ahead:
                self.advance(_settled(self.peek(ahead)) if growing else ahead)
                return
            # Looking for one byte is many times quicker than the pattern, which matters in large junk.
            searchable = any(self.buffer.find(byte, self.position) >= 0 for byte in b"{\n\0")


def _settled(end: bytes) -> int:
    """How much of a growing log's end may be skipped: all but its last line and a lone brace before it."""
    lines = end[: end.rfind(b"\n") + 1]
    return len(lines.rstrip()) - 1 if lines.rstrip().endswith(b"{") else len(lines)
