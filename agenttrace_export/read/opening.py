"""An input once it is open: a log that can be entered at an offset, or an archive."""

import codecs
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from hashlib import blake2b
from typing import BinaryIO

from agenttrace_export.model.errors import reason
from agenttrace_export.read import decoding
from agenttrace_export.read.cursor import LOOKBEHIND, Cursor
from agenttrace_export.read.sources import STDIN, Bookmark, Source
from agenttrace_export.read.storage import open_binary

# A rotated log may be compressed again on its way. Deeper nesting is a decompression bomb.
MAX_COMPRESSIONS = 2

_SHRANK = "the file shrank while we read it; run again"

Meter = Callable[[Iterator[bytes]], Iterator[bytes]]


class Contents:
    """What some bytes hold, found from how they begin. `meter` sees whatever a decompressor puts out."""

    def __init__(self, blocks: Iterator[bytes], encoding: str | None, meter: Meter = iter) -> None:
        head, blocks = decoding.with_head(blocks)
        compressions = 0
        while compression := decoding.compression_of(head):
            if (compressions := compressions + 1) > MAX_COMPRESSIONS:
                raise OSError(f"compressed more often than the limit of {MAX_COMPRESSIONS} times")
            head, blocks = decoding.with_head(meter(decoding.decompressed(blocks, compression)))
        self.from_collector = decoding.is_from_collector(head)
        if self.from_collector:
            head, blocks = decoding.with_head(meter(decoding.collector_lines(blocks)))
            encoding = "utf-8"
        self.archive = decoding.archive_of(head)
        encoding = codecs.lookup(encoding or decoding.encoding_of(head)).name
        foreign = not (self.archive or encoding.startswith("utf-8"))
        if foreign:
            head, blocks = decoding.with_head(decoding.transcoded(blocks, encoding))
        self.head = head
        self.blocks = blocks
        self.as_stored = not (compressions or self.from_collector or foreign)
        """Whether its offsets are those of the file."""
        self.file: BinaryIO | None = None
        """The file, if it is as stored and can be entered anywhere."""
        self._cursor = Cursor(blocks)

    def cursor(self, start: int, end: int) -> Cursor:
        """A cursor at `start`. If there is no `file` to seek in, it only moves forward and ignores `end`."""
        cursor = self._cursor
        if self.file:
            first = max(start - LOOKBEHIND, 0)
            self.file.seek(first)
            cursor = Cursor(_exactly(self.file, end - first), first)
        deque(cursor.blocks_until(start), maxlen=0)
        cursor.line = 1
        return cursor


class OpenSource(Contents):
    """The contents of a source, up to the size that it had when we found it."""

    def __init__(self, file: BinaryIO, source: Source, encoding: str | None) -> None:
        self.stored_bytes = 0
        """How much of the file has gone by in `blocks`."""
        self._hash, self._hashing = blake2b(digest_size=16), True
        self._stored = self._counted(
            decoding.blocks_of(file) if source.size is None else _exactly(file, source.size, first=True)
        )
        super().__init__(self._stored, encoding)
        self._hashing = self.archive is not None
        if self.as_stored and source.size is not None and source.seekable:
            self.file = file

    def archive_bookmark(self) -> Bookmark:
        """An archive is read whole or not at all, so it is known by all of its file."""
        if self.file:
            self.file.seek(self.stored_bytes)
        deque(self._stored, maxlen=0)
        return Bookmark(self.stored_bytes, b"", self._hash.digest())

    def close(self) -> None:
        """The generator refers back to us, and would keep the file's last block until a collection."""
        self._stored.close()

    def _counted(self, blocks: Iterator[bytes]) -> Generator[bytes, None, None]:
        for block in blocks:
            self.stored_bytes += len(block)
            if self._hashing:
                self._hash.update(block)
            yield block


@contextmanager
def open_source(source: Source, encoding: str | None) -> Iterator[OpenSource]:
    if source.fault:
        raise OSError(source.fault)
    if source.location == STDIN:
        yield OpenSource(sys.stdin.buffer, source, encoding)
        return
    with open_binary(source.location, seekable=source.seekable) as file:
        if fault := change_in(file, source):
            raise OSError(fault)
        with closing(OpenSource(file, source, encoding)) as opened:
            yield opened


def change_in(file: BinaryIO, source: Source, head: bytes = b"") -> str | None:
    """What has happened to a local file that began with `head`, other than growth, since we found it."""
    if not (source.size and source.inode):
        return None
    status = os.fstat(file.fileno())
    if status.st_ino != source.inode:
        return "the file was rotated while we read it; run again"
    if (status.st_size, status.st_mtime_ns) == (source.size, source.modified_ns):
        return None
    # A writer that goes on at its old offset gives an emptied file its size back, filled with NULs.
    file.seek(max(source.size - 8, 0))
    emptied = status.st_size < source.size or file.read(8) == bytes(8)
    file.seek(0)
    return _SHRANK if emptied or file.read(len(head)) != head else None


def _exactly(file: BinaryIO, size: int, *, first: bool = False) -> Iterator[bytes]:
    while size > 0:
        block = file.read(min(size, decoding.HEAD_BYTES if first else decoding.BLOCK_BYTES))
        if not block:
            raise OSError(_SHRANK)
        size, first = size - len(block), False
        yield block


def fault_of(error: Exception) -> str:
    return "the archive is cut short" if isinstance(error, EOFError) else reason(error)
