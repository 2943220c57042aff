"""Knowing a log again by what it holds, so that renaming, copying and compressing keep its identity."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b

from msgspec import structs

from agenttrace_export.read.cursor import LOOKBEHIND
from agenttrace_export.read.opening import OpenSource
from agenttrace_export.read.sources import Bookmark

# The head only sorts bookmarks into groups. The tail decides, so logs that open alike are still told apart.
_HEAD_BYTES = 1024
# The ending of a log is its last whole records, and at least this much: enough to hold a time or an id.
_LEAST_ENDING_BYTES = 256
_BEFORE_LAST_RECORD = re.compile(rb".*\n(?=[^\s\]}])", re.DOTALL)

Ending = tuple[int, bytes]
"""The size and the digest of the last records before a bookmark."""


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def head_digest(head: bytes, offset: int) -> bytes:
    return digest(head[: min(offset, _HEAD_BYTES)])


def bookmark_at(contents: OpenSource, offset: int) -> Bookmark:
    cursor = contents.cursor(offset, offset)
    return Bookmark(cursor.offset, head_digest(contents.head, offset), digest(cursor.behind()))


def ending_at(contents: OpenSource, bookmark: Bookmark) -> Ending | None:
    """None if the records are too long, or the file no longer holds the bookmark."""
    behind = contents.cursor(bookmark.offset, bookmark.offset).behind()
    before = _BEFORE_LAST_RECORD.match(behind[:-_LEAST_ENDING_BYTES])
    if not before or digest(behind) != bookmark.tail:
        return None
    return len(behind) - before.end(), digest(behind[before.end() :])


def find_ending(
    contents: OpenSource, size: int, bookmark: Bookmark, ending: Ending
) -> tuple[Bookmark, int] | None:
    """A bookmark, and the lines before it, in a file that begins in the middle of the bookmark's log.

    `kubectl logs --since` gives such windows. Only the bytes themselves prove that two of them overlap.
    """
    cursor = contents.cursor(0, size)
    while cursor.offset < bookmark.offset and (step := cursor.line_size(LOOKBEHIND)):
        cursor.advance(step)
        if digest(cursor.behind(ending[0])) == ending[1]:
            head, tail = head_digest(contents.head, cursor.offset), digest(cursor.behind())
            moved = structs.replace(bookmark, offset=cursor.offset, head=head, tail=tail)
            return None if moved.held else (moved, cursor.line - 1)
    return None


class BookmarkIndex:
    """Bookmarks, arranged so that a file is compared only with those of logs that begin as it does."""

    def __init__(self, bookmarks: Sequence[Bookmark]) -> None:
        self._groups: dict[bytes, dict[int, list[Bookmark]]] = defaultdict(lambda: defaultdict(list))
        """The bookmarks, by the digest of their log's head and then by offset."""
        for bookmark in bookmarks:
            if bookmark.offset:
                self._groups[bookmark.head][bookmark.offset].append(bookmark)
        self._head_sizes = {min(bookmark.offset, _HEAD_BYTES) for bookmark in bookmarks}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def fitting(self, contents: OpenSource, size: int) -> Iterator[tuple[Bookmark, bool]]:
        """Each bookmark that lies in a file of this size, nearest first, and whether more follows it."""
        if contents.archive:
            if archives := self._groups.get(b"", {}).get(size):
                whole = contents.archive_bookmark()
                yield from ((each, False) for each in archives if each.tail == whole.tail)
            return
        heads = {head_digest(contents.head, each) for each in self._head_sizes}
        places = [place for head in heads for place in self._groups.get(head, {}).items()]
        for offset, bookmarks in sorted(places, key=lambda place: place[0]):
            if contents.file and offset > size:
                return
            cursor = contents.cursor(offset, min(offset + 1, size))
            if cursor.offset < offset:
                return
            tail = digest(cursor.behind())
            for each in bookmarks:
                if each.tail == tail:
                    yield each, each.unfinished or cursor.fill(1) > 0 or cursor.error is not None
