"""The entry point of this package: dividing sources into pieces, and reading the records of one."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice, pairwise, takewhile
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.options import InputOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.read import channels
from agenttrace_export.read.bookmarks import digest
from agenttrace_export.read.cursor import Cursor
from agenttrace_export.read.decoding import archive_of, compression_of, is_from_collector
from agenttrace_export.read.framings import PREFIX, unwrap
from agenttrace_export.read.listener import Listener
from agenttrace_export.read.names import Search, sounds_compressed, unrotated
from agenttrace_export.read.opening import Contents, OpenSource, change_in, fault_of, open_source
from agenttrace_export.read.reader import MAX_RECORD_BYTES, Reader
from agenttrace_export.read.sources import Bookmark, Piece, Source

# Fixed, and not a share of the input, so that the number of workers can change no result.
PIECE_BYTES = 16 << 20
_FILES_PER_TASK = 500
# About what compression does to a log.
_COMPRESSION_RATIO = 16
# Smaller files are taken at their name, since opening thousands of them here would hold up every worker.
_WORTH_A_LOOK_BYTES = 64 << 10

# No JSON value holds a closing brace, a line break, and then an object, a date or a prefix.
_BORDER = rb"\}(?:\]|\x1b\[0?m)?\r?\n(?=\{|\d{4}-|%b)" % PREFIX
_BORDER_BYTES = 1024
_SEARCH_BYTES = 64 << 10
# Whether a place lies among frames is told from a few lines, since one may be damaged.
_LINES_SAMPLED = 4


def divide(sources: list[Source]) -> Iterator[list[Piece]]:
    """The pieces of each task, in order. A piece of a large file is a task; small files share one."""
    group: list[Piece] = []
    group_bytes = 0
    newer = _newer_files(sources) if len(sources) > 1 else {}
    have_older = set(newer.values())
    for source in sources:
        piece = partial(Piece, source, newer=newer.get(source), has_older=source in have_older)
        size = source.size or 0
        head = _head_of(source) if size > min(_WORTH_A_LOOK_BYTES, PIECE_BYTES) else b""
        compressed = _is_compressed(head) if head else sounds_compressed(source.name)
        weight = size * _COMPRESSION_RATIO if compressed else size - source.start
        if group and (group_bytes + weight > PIECE_BYTES or len(group) == _FILES_PER_TASK):
            yield group
            group, group_bytes = [], 0
        if weight <= PIECE_BYTES or compressed or not source.seekable:
            group.append(piece(source.start, source.size))
            group_bytes += weight
        else:
            for start in range(source.start, size, PIECE_BYTES):
                yield [piece(start, min(start + PIECE_BYTES, size), head)]
    if group:
        yield group


def _newer_files(sources: list[Source]) -> dict[Source, Source]:
    """For each rotated file, the next one of its log, going by their names."""

    def log_and_age(source: Source) -> tuple[str, bool, int, str]:
        # Dates rise with time and numbers fall, and the live file has neither.
        directory, name = os.path.split(source.name)
        number = re.search(r"\.(\d{1,4})(\.[a-z]\w+)?$", name)
        log = unrotated(name)
        return f"{directory}/{log}", name == log, -int(number[1]) if number else 0, name

    files = sorted(((log_and_age(each), each) for each in sources if each.size), key=itemgetter(0))
    return {old: new for (a, old), (b, new) in pairwise(files) if a[0] == b[0]}


def _lines_of(source: Source | None) -> Iterator[bytes]:
    """The whole lines of a file. Any error is reported when the file itself is read."""
    if source:
        with suppress(Exception), open_source(source, None) as contents:
            lines = Cursor(contents.blocks).lines(MAX_RECORD_BYTES)
            yield from takewhile(lambda line: line.endswith(b"\n"), lines)


def _head_of(source: Source) -> bytes:
    """The first bytes of a local file, as they are now."""
    if source.inode and source.size:
        with suppress(OSError), open(source.location, "rb", buffering=0) as file:
            return file.read(min(source.size, 64))
    return b""


def _is_compressed(head: bytes) -> bool:
    return bool(compression_of(head) or archive_of(head) or is_from_collector(head))


class Section(Struct):
    """The part of one log that a piece holds: all of the piece, or one member of an archive."""

    source: Source
    name: str
    """What messages call the log."""
    offset: int
    """Tells it from the other sections of its source, and grows in their order."""
    continues: bool = False
    """Whether the section before it, in this pass, is of the same log."""
    reading: Callable[["Section", Listener], None] | None = None
    """Does the work of `read`. A section without it only reports a fault, or closes an archive."""
    lines: int = 0
    """How many line breaks were read."""
    fault: str | None = None
    """Why it could not be read to its end."""
    bookmark: Bookmark | None = None
    """On the section that reaches the end of its source: where a later pass may go on."""
    search: Search | None = None
    """For an archive in which no member was taken, the search that lists what was passed over."""

    @property
    def start(self) -> Position:
        return Position(self.source.number, self.offset, 0)

    def read(self, listener: Listener) -> None:
        """Hand over every record. An exception from the listener ends this section, and not the next."""
        # With its open file gone, the section can be sent to another process.
        reading, self.reading = self.reading, None
        if reading:
            reading(self, listener)


def _read_member(contents: Contents, section: Section, listener: Listener) -> None:
    cursor = Cursor(contents.blocks)
    section.lines = Reader(cursor, listener).read()
    section.fault = fault_of(cursor.error) if cursor.error else None


def _read_file(piece: Piece, contents: Contents, extent: range, section: Section, listener: Listener) -> None:
    source = piece.source
    is_last = extent.stop == (source.size or 0)
    growing = source.growing and is_last
    resumed = None if section.continues else source.bookmark
    cursor = contents.cursor(extent.start - (resumed.held if resumed else 0), extent.stop)
    reader = Reader(cursor, listener, growing=growing, rotated=piece.has_older)
    if resumed:
        reader.resume(resumed)
        if (cursor.offset, digest(cursor.behind())) != (resumed.offset, resumed.tail):
            section.fault = fault_of(cursor.error or OSError("the file changed while we read it; run again"))
            return
    section.lines = reader.read(_lines_of(piece.newer if is_last else None))
    # A compressed file that ends early may still be being written.
    cut = growing and isinstance(cursor.error, EOFError)
    if cursor.error and not cut:
        section.fault = fault_of(cursor.error)
    elif contents.file:
        section.fault = change_in(contents.file, source, piece.head or contents.head)
    if is_last and not section.fault:
        section.bookmark = reader.bookmark(contents.head, cut_short=cut)


def sections(
    piece: Piece, options: InputOptions, patterns: tuple[str, ...], scratch: str | None = None
) -> Iterator[Section]:
    """At least one. Read each before asking for the next.

    `patterns` choose the members of an archive, and `scratch` is the directory for temporary copies.
    """
    source = piece.source
    section = Section(source, source.name, piece.start, continues=piece.start > source.start)
    with ExitStack() as stack:
        try:
            contents = stack.enter_context(open_source(source, options.encoding))
            extent = _extent(piece, contents, is_first=not section.continues)
        except Exception as error:  # Each decompressor and storage client raises its own kinds.
            section.fault, extent = fault_of(error), None
        if extent is None:
            yield section
        elif not contents.archive:
            yield replace(section, reading=partial(_read_file, piece, contents, extent))
        elif source.bookmark:
            yield replace(section, bookmark=source.bookmark)
        else:
            search = Search(patterns + options.include)
            yield from _members(source, contents, search, options.encoding, scratch)


def _extent(piece: Piece, contents: Contents, is_first: bool) -> range | None:
    """The offsets between which a piece's records lie, if it has any."""
    source = piece.source
    size, start = source.size or 0, source.bookmark.offset if source.bookmark else 0
    if contents.archive or not contents.file:
        # This kind of input cannot be entered in the middle, so its first piece takes all of it.
        return range(start, size) if is_first else None
    end = piece.end or size
    if not is_first and not (start := _border(contents, piece.start, end, size) or 0):
        if change := change_in(contents.file, source, piece.head):
            raise OSError(change)
        return None
    step = end - piece.start
    later = (_border(contents, at, min(at + step, size), size) for at in range(end, size, step or 1))
    return range(start, next(filter(None, later), size))


def _border(contents: Contents, start: int, stop: int, size: int) -> int | None:
    """The first place between records in `start:stop`, if there is one. Both neighbours find it alike."""
    cursor = contents.cursor(start, size)
    found = _after_a_record(cursor, stop)
    sample = islice(cursor.lines(MAX_RECORD_BYTES), _LINES_SAMPLED)
    if found and any(unwrap(line.rstrip(b"\r\n")) for line in sample):
        cursor = contents.cursor(max(found - channels.MAX_GAP_BYTES, 0), size)
        found = _quiet_place(cursor, found, stop)
    if cursor.error:
        raise cursor.error
    return found


def _after_a_record(cursor: Cursor, stop: int) -> int | None:
    while cursor.offset < stop and (window := cursor.peek(_SEARCH_BYTES + _BORDER_BYTES)):
        if match := re.search(_BORDER, window):
            cursor.advance(match.end())
            return cursor.offset if cursor.offset <= stop else None
        cursor.advance(min(_SEARCH_BYTES, len(window)))
    return None


def _quiet_place(cursor: Cursor, start: int, stop: int) -> int | None:
    """The first start of a line in `start:stop` that no split record reaches across."""
    joiner, between_records = channels.Channels(MAX_RECORD_BYTES), True
    for line in cursor.lines(MAX_RECORD_BYTES):
        if (offset := cursor.offset - len(line)) > stop:
            break
        if offset >= start and between_records and not joiner.earliest():
            return offset
        if frame := unwrap(line.rstrip(b"\r\n")):
            # An indented line may belong to a pretty-printed record that began before we looked.
            for written in joiner.add(frame, 0, offset):
                between_records = not written.text.startswith(b" ")
    return None


def _members(
    source: Source, archive: OpenSource, search: Search, encoding: str | None, scratch: str | None
) -> Iterator[Section]:
    """A section for each log in an archive, and one to close it."""
    # Only archives pay for importing their modules.
    from agenttrace_export.read.archives import ArchiveReader

    closing, fault = Section(source, source.name, 0), None
    try:
        for name, member in ArchiveReader(archive, search, encoding, scratch).members(source.name):
            if isinstance(member, Exception):
                section = Section(source, name, closing.offset, fault=fault_of(member))
            else:
                section = Section(source, name, closing.offset, reading=partial(_read_member, member))
            yield section
            fault = section.fault
            closing.offset += 1
        closing.bookmark = archive.archive_bookmark()
    except FatalError:
        raise
    except Exception as error:  # Each decompressor and storage client raises its own kinds.
        # What ended a member may end the archive too, and is said once.
        closing.fault = None if fault_of(error) == fault else fault_of(error)
    closing.continues = closing.offset > 0 and not closing.fault
    closing.search = None if closing.offset or closing.fault else search
    yield closing
