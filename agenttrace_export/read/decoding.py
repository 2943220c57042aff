"""From blocks of bytes to blocks of UTF-8, whatever their compression, encoding or binary framing."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import chain
from typing import Any

from agenttrace_export.model.errors import import_extra

# Small enough to stay in the processor's cache.
BLOCK_BYTES = 1 << 17
# Holds every magic number, and enough text to tell its encoding.
HEAD_BYTES = 4096

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma", b"\x28\xb5\x2f\xfd": _ZSTD}
_COMPRESSIONS[b"\x50\x2a\x4d\x18"] = _ZSTD  # pzstd opens with a frame that is skipped.

# With `format: proto` or `compression: zstd`, the Collector's `file` exporter writes each request after its
# length in four bytes.
_MAX_REQUEST_BYTES = 64 << 20
# A length under that limit, and then a zstd frame or a protobuf request whose first resource has a field.
_REQUEST = re.compile(rb"(?s)(?!\0{4})[\0-\3].{3}(?:\x28\xb5\x2f\xfd|\n[\x80-\xff]{0,3}[\0-\x7f][\n\x12])")
_LONGEST_START = 10
# The start of a record, so that a request that is still being written is treated as a half-written line.
_UNFINISHED = b'{"resourceSpans":['

# Undecodable input becomes a byte that is not UTF-8 either, so it is repaired and reported in one place.
codecs.register_error("agenttrace-export", lambda error: ("\udcff", error.end))


def compression_of(head: bytes) -> str | None:
    """The module that decompresses a file that begins so."""
    return next((module for magic, module in _COMPRESSIONS.items() if head.startswith(magic)), None)


def archive_of(head: bytes) -> str | None:
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return "zip"
    return "tar" if head.startswith((b"ustar\x0000", b"ustar  \0"), 257) else None


def encoding_of(head: bytes) -> str:
    # NUL bytes before plain text are the hole that copytruncate leaves, and not half of a character.
    return json.detect_encoding(re.sub(rb"^\0+(?![^\0]{0,3}\0)", b"", head))


def decompressed(blocks: Iterator[bytes], compression: str) -> Iterator[bytes]:
    module = import_extra(_ZSTD, "zstd", "zstd") if compression == _ZSTD else import_module(compression)
    with module.open(BlockFile(blocks)) as file:
        yield from blocks_of(file)


def transcoded(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    texts = codecs.iterdecode(blocks, encoding, "agenttrace-export")
    return (text.encode(errors="surrogateescape") for text in texts)


def is_from_collector(head: bytes | bytearray) -> bool:
    return bool(_REQUEST.match(head))


def collector_lines(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Each request as a line of OTLP/JSON. Raises `OSError` where the lengths no longer add up."""
    unread = bytearray()
    for block in blocks:
        unread += block
        while is_from_collector(unread) and (end := 4 + int.from_bytes(unread[:4], "big")) <= len(unread):
            yield _request_as_json(bytes(unread[4:end])) + b"\n"
            del unread[:end]
        if len(unread) >= _LONGEST_START and not is_from_collector(unread):
            raise OSError("one of the Collector's requests was cut short, or is over 64 MiB")
    if unread:
        yield _UNFINISHED


def _request_as_json(request: bytes) -> bytes:
    if compression := compression_of(request):
        whole = bytearray()
        for block in decompressed(iter([request]), compression):
            whole += block
            if len(whole) > _MAX_REQUEST_BYTES:
                raise OSError("one of the Collector's requests is over 64 MiB")
        request = bytes(whole)
    if request.startswith(b"{"):
        return request
    from google.protobuf.message import DecodeError

    from agenttrace_export.otlp.encode import to_json

    try:
        return to_json(request)
    except DecodeError:
        # Logs or metrics, perhaps: the file does not say. The line is reported as a broken record.
        return _UNFINISHED


def blocks_of(file: Any, size: int | None = None) -> Iterator[bytes]:
    # read1 hands over what a cut file did hold before it raises; read would throw that away.
    read = getattr(file, "read1", file.read)
    while block := read(size or BLOCK_BYTES):
        yield block


def with_head(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The first bytes, and all the blocks again. An error waits for the reader to come to it."""
    head = b""
    try:
        while len(head) < HEAD_BYTES and (block := next(blocks, None)) is not None:
            head += block
    except Exception as error:  # Each decompressor and storage client raises its own kinds.
        blocks = _raising(error)
    return head[:HEAD_BYTES], chain([head], blocks)


def _raising(error: Exception) -> Iterator[bytes]:
    yield b""
    raise error


class BlockFile(io.RawIOBase):
    """Blocks as a file, for a decompressor."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._current = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if not (count := self._current.readinto(buffer)):
            self._current = io.BytesIO(next(self._blocks, b""))
            count = self._current.readinto(buffer)
        return count
