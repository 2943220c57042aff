"""Finding the JSON objects in a stream, so that damage costs only the damaged record.

A log is read in one of two modes. A plain log holds records alone, so any other line is reported. A host log
is an application's own log or a container's output: its records stand after a marker (a logger's name) or
inside a frame (see `framings`), and its other lines are no fault.

Each mode has a quick loop over whole, sound lines. Where that loop stops, `_step` goes on in small steps,
through pretty-printed, glued and torn records, until lines are sound again. After a fault the reader is "in
damage": it searches for the next record, and does not report the pieces of the broken one.
"""

import codecs
import io
import re
from collections.abc import Iterable
from contextlib import suppress

from agenttrace_export.read.bookmarks import digest, head_digest
from agenttrace_export.read.channels import MAX_GAP_BYTES, Channels, UnwrappedLine
from agenttrace_export.read.cursor import LOOKAHEAD, Cursor
from agenttrace_export.read.framings import LEFT_OUT, any_prefix, is_torn_frame, unwrap
from agenttrace_export.read.listener import Listener
from agenttrace_export.read.repair import NOT_A_RECORD, TOO_DEEP, BrokenJsonError, measure, repair
from agenttrace_export.read.sources import Bookmark

# The largest real records are a few megabytes of untruncated conversation.
MAX_RECORD_BYTES = 64 << 20

# A torn record can swallow intact ones, so we search again from inside it. Bounding how often the same
# bytes are searched keeps recovery linear.
_MAX_REREADS = 32
# The text inside a damaged frame gets a reader of its own, and so may the text inside that.
_MAX_READERS = 3
# How much other text may open a log before the first line that shows it to be a host log.
_BANNER_BYTES = 4 << 20
# A long line is searched this much at a time, so that many records on one line cost no more than on many.
_SEARCH_BYTES = 4 * LOOKAHEAD

_SEPARATORS = re.compile(rb"[ \t\r\n]*\n|[ \t\r,\[\]\x1e]+")
_ALL_SEPARATORS = re.compile(rb"(?:\xef\xbb\xbf)?[\s,\[\]\x1e]*")
_OPENS_LINE = re.compile(rb"\{(?![\r\n])")
_NULS = re.compile(rb"\0+")
_OPENS_OBJECT = (b"{\n", b"{\r\n")
_BINARY = re.compile(rb"[\x01-\x06\x0e-\x1a]")

PRINTED_LINE = "a line of text, not a record"
"""The fault of a program's ordinary output in a log of records. Nothing was lost with it."""
_HEADLESS = "the end of a record whose start is missing; if the log was rotated here, add the older file"
_LEFT_OUT = "journalctl left this message out, and it may be a record; pass --all to journalctl"


class _StillGrowing(Exception):
    """What lies ahead cannot be judged until more of it is written."""


class Reader:
    """Hands every record of a stream to a listener. If it is `growing`, an unfinished end is left unread.

    If it follows a `rotated` file, the reader of that one finishes any record that was split between the two.
    """

    def __init__(
        self, cursor: Cursor, listener: Listener, growing: bool = False, rotated: bool = False
    ) -> None:
        self._cursor = cursor
        self._syntax = listener.syntax
        self._listener = listener
        self._growing = growing
        self._headless_from = MAX_GAP_BYTES if rotated else 0
        """From this offset on, the end of a record without its start is a fault."""
        self._broken_line = 0
        self._line_with_nuls = 0
        """Whatever stands around the NUL bytes, that line counts as one lost record."""
        self._channels = Channels(MAX_RECORD_BYTES)
        self._outer: Reader | None = None
        self._writer = ""
        """If this reads the text inside a frame: the reader that found it, and the writer that it names."""
        self._depth = 0
        self._in_damage = False
        self._in_host_log: bool | None = None
        self._line_end = 0
        """In a growing log, the offset up to which lines are known to be complete."""
        self._searched_to = 0
        """The furthest offset that a failed parse has reached."""
        self._rereads = 0

    def resume(self, bookmark: Bookmark) -> None:
        """Move up to a bookmark, gathering again the parts of split records that it had seen."""
        cursor = self._cursor
        if bookmark.held:
            before = Cursor(cursor.blocks_until(bookmark.offset), cursor.offset)
            again = Reader(before, Listener(self._syntax))
            again._channels, again._in_host_log = self._channels, True
            again._take_all()
            self._channels.expire(cursor.offset)
        self._in_host_log, self._in_damage = bookmark.in_host_log, bookmark.in_damage

    def read(self, next_file: Iterable[bytes] = ()) -> int:
        """Returns how many line breaks were read, up to any split record that has not ended.

        `next_file` has the lines of the file that the log went on in, after a rotation.
        """
        cursor, channels = self._cursor, self._channels
        with suppress(_StillGrowing):
            if self._in_host_log is None:
                self._in_host_log = self._begins_in_host_log()
            self._take_all()
            if channels.earliest():
                self._finish_split_records(next_file)
        self._take_written(channels.expire(cursor.offset) if self._growing else channels.finish())
        return (channels.earliest() or cursor).line - 1

    def bookmark(self, head: bytes, *, cut_short: bool) -> Bookmark:
        """Where to go on later, in a log that begins with `head`."""
        cursor, held = self._cursor, self._channels.earliest()
        unfinished = cut_short or held is not None or cursor.match(_ALL_SEPARATORS) < cursor.fill()
        digests = head_digest(head, cursor.offset), digest(cursor.behind())
        held_bytes = cursor.offset - held.offset if held else 0
        return Bookmark(cursor.offset, *digests, unfinished, held_bytes, self._in_host_log, self._in_damage)

    def _take_all(self) -> None:
        cursor = self._cursor
        while cursor.fill():
            offset = cursor.offset
            if cursor.at_line_start and not self._in_damage:
                (self._take_host_lines if self._in_host_log else self._take_clean_lines)()
            if cursor.offset == offset:
                self._step()
            self._listener.advanced(cursor.offset - offset)

    def _finish_split_records(self, lines: Iterable[bytes]) -> None:
        """A container runtime can rotate its file between the parts of one line."""
        channels, end = self._channels, self._cursor.offset
        offset = end
        for line in lines:
            if frame := unwrap(line.rstrip(b"\r\n")):
                self._take_written([each for each in channels.add(frame, 0, offset) if each.offset < end])
                channels.forget_from(end)
            offset += len(line)
            if not channels.earliest():
                return

    def _begins_in_host_log(self) -> bool:
        """A host log may begin with a banner, or in the middle of a stack trace."""
        cursor, syntax = self._cursor, self._syntax
        # It takes four bytes to tell the encoding.
        if self._growing and cursor.fill() < 4:
            raise _StillGrowing
        while cursor.peek(1) == b"\0":
            self._skip_nuls()
        for size in (LOOKAHEAD, 16 * LOOKAHEAD, _BANNER_BYTES):
            text = cursor.peek(size).removeprefix(codecs.BOM_UTF8)
            if syntax.opening.match(text):
                return _is_from_kubernetes(cursor.peek_line(MAX_RECORD_BYTES))
            lines = {line.rstrip(b"\r") for line in text.split(b"\n")}
            if any(re.match(syntax.host_line, line) or unwrap(line) for line in lines):
                return True
            if size > LOOKAHEAD and syntax.opening.search(text):
                return False
        if self._growing and len(text) < _BANNER_BYTES and b"{" not in text[: text.rfind(b"\n")]:
            raise _StillGrowing
        return False

    def _take_clean_lines(self) -> None:
        cursor, accept = self._cursor, self._listener.accept
        if not cursor.match(_OPENS_LINE):
            return
        # A line that is longer than a block is still quickest in one piece.
        cursor.line_size(MAX_RECORD_BYTES // 4)
        lines = io.BytesIO(cursor.buffer)
        lines.seek(cursor.position)
        number, text = cursor.line, b""
        try:
            for number, text in enumerate(lines, cursor.line):
                if not text.isascii():
                    text.decode()
                if not accept(text, number, ""):
                    break
            else:
                number, text = number + text.endswith(b"\n"), b""
        except (ValueError, RecursionError):
            pass
        cursor.position, cursor.line = lines.tell() - len(text), number

    def _take_host_lines(self) -> None:
        cursor, channels = self._cursor, self._channels
        lines = io.BytesIO(cursor.buffer)
        lines.seek(cursor.position)
        start = offset = cursor.offset
        number = cursor.line
        for whole in lines:
            text = whole.rstrip(b"\r\n")
            if whole[-1:] != b"\n" or text[-1:] == b"{" or 0 in text or text[:3] == codecs.BOM_UTF8:
                break
            if frame := unwrap(text):
                channels.last_unwrapped = text
                self._take_written(channels.add(frame, number, offset))
            elif not self._take_at_once(text, number, self._writer):
                break
            number += 1
            offset += len(whole)
        cursor.position += offset - start
        cursor.line = number

    def _take_written(self, lines: list[UnwrappedLine]) -> None:
        """Read what stood inside the framings. Unless a line is clean, it is read as a log of its own."""
        for written in lines:
            line, writer = written.line, self._writer if self._outer else written.writer
            if written.wrapper and self._take_at_once(written.wrapper, line, writer):
                continue
            if self._take_at_once(written.text, line, writer):
                continue
            if self._depth == _MAX_READERS:
                self._report("framings nested too deeply", line)
                continue
            inner = Reader(Cursor([written.text], 0, line), self._listener)
            inner._outer, inner._writer, inner._depth = self, writer, self._depth + 1
            inner._in_host_log, inner._channels.last_unwrapped = True, self._channels.last_unwrapped
            inner.read()

    def _take_at_once(self, text: bytes, line: int, writer: str) -> bool:
        """Take a line that is one record, after a marker or alone, or that has none. Else return False."""
        if text[:1] != b"{":
            if not (marker := self._syntax.marker.search(text)):
                if text.endswith(LEFT_OUT):
                    self._report(_LEFT_OUT, line)
                elif text[-1:] == b"}" and self._cursor.offset >= self._headless_from and _is_headless(text):
                    self._report(_HEADLESS, line)
                return not self._syntax.opening.search(text)
            text = text[marker.end() :]
        try:
            if not text.isascii():
                text.decode()
            return self._listener.accept(text, line, writer)
        except (ValueError, RecursionError):
            return False

    def _step(self) -> None:
        cursor = self._cursor
        first = cursor.peek(1)
        if first == b"\0":
            self._skip_nuls()
            return
        if cursor.peek(3) == codecs.BOM_UTF8:
            cursor.advance(3)
            return
        if self._growing and not self._can_be_judged():
            raise _StillGrowing
        if cursor.at_line_start and first != b"{" and (self._take_prefixed_line() or self._take_host_line()):
            return
        if size := cursor.match(_SEPARATORS):
            cursor.advance(size)
        elif first == b"{":
            self._take_object(expected=cursor.at_line_start or not self._in_damage)
        elif self._in_host_log and not self._in_damage:
            self._search_line(bare_records=True)
        else:
            new_line = cursor.at_line_start and cursor.line != self._broken_line
            if not self._in_damage or (new_line and first != b"}" and not self._in_host_log):
                line = cursor.peek_line(_SEARCH_BYTES)
                was_record = _BINARY.search(line) or _is_headless(line)
                self._report(NOT_A_RECORD if was_record else PRINTED_LINE, cursor.line)
            self._skip_damage(1)

    def _report(self, fault: str, line: int) -> None:
        if self._outer:
            self._outer._report(fault, line)
        elif line != self._line_with_nuls:
            self._listener.malformed(fault, line)
        self._broken_line = line

    def _can_be_judged(self) -> bool:
        """Whether the line here has ended, or at least goes on with a whole object."""
        cursor = self._cursor
        if cursor.offset < self._line_end or self._line_ends_within(_SEARCH_BYTES):
            return True
        try:
            return bool(measure(cursor, MAX_RECORD_BYTES, cursor.match(_ALL_SEPARATORS)))
        except BrokenJsonError:
            return self._line_ends_within(MAX_RECORD_BYTES, or_passes_limit=True)

    def _line_ends_within(self, limit: int, *, or_passes_limit: bool = False) -> bool:
        cursor = self._cursor
        size = cursor.line_size(limit)
        if cursor.buffer.startswith(b"\n", cursor.position + size - 1) or (or_passes_limit and size == limit):
            self._line_end = cursor.offset + size
        return cursor.offset < self._line_end

    def _skip_nuls(self) -> None:
        """At the start they are the hole that copytruncate leaves. Elsewhere they stand for lost writes."""
        cursor = self._cursor
        if cursor.offset and cursor.behind(1) != b"\0" and not self._in_damage:
            if cursor.line != self._broken_line:
                self._report("NUL bytes in place of a record", cursor.line)
            self._in_damage, self._line_with_nuls = not self._in_host_log, cursor.line
        cursor.position += cursor.match(_NULS)

    def _take_prefixed_line(self) -> bool:
        cursor = self._cursor
        if not cursor.match(any_prefix()):
            return False
        whole = cursor.peek_line(MAX_RECORD_BYTES)
        if whole.endswith(_OPENS_OBJECT):
            # If the object's other lines have no prefix, this one only looked like a framing.
            following = cursor.peek(len(whole) + 1)[len(whole) :]
            if self._growing and not following:
                raise _StillGrowing
            if following in (b" ", b"\t", b'"'):
                return False
        whole = whole.partition(b"\0")[0]
        if not self._take_frame(whole.rstrip(b"\r\n"), cursor.line, cursor.offset):
            return False
        cursor.advance(len(whole))
        return True

    def _take_frame(self, text: bytes, line: int, offset: int) -> bool:
        if frame := unwrap(text):
            self._in_host_log, self._in_damage, self._channels.last_unwrapped = True, False, text
            self._take_written(self._channels.add(frame, line, offset))
        return frame is not None

    def _take_host_line(self) -> bool:
        if not self._cursor.match(re.compile(self._syntax.host_line)):
            return False
        self._in_host_log, self._in_damage = True, False
        self._search_line(bare_records=False)
        return True

    def _search_line(self, *, bare_records: bool) -> None:
        """Skip the rest of a host log's line, up to any record that stands in it or was glued to it."""
        cursor, syntax = self._cursor, self._syntax
        while size := cursor.line_size(_SEARCH_BYTES):
            text = cursor.peek(size).partition(b"\0")[0]
            opening = syntax.opening.search(text) if bare_records else None
            if marker := syntax.marker.search(text, 0, opening.end() if opening else size):
                cursor.advance(marker.end())
                self._take_object(expected=True, marked=True)
            elif opening:
                cursor.advance(opening.start())
                self._take_object(expected=False)
            elif len(text) == _SEARCH_BYTES and not text.endswith(b"\n"):
                cursor.advance(_SEARCH_BYTES - LOOKAHEAD)
                continue
            else:
                cursor.advance(len(text))
            return

    def _take_object(self, *, expected: bool, marked: bool = False) -> None:
        """Read the object here. Unless a record is `expected`, this may be a fragment of a damaged one."""
        cursor, line, offset = self._cursor, self._cursor.line, self._cursor.offset
        # An application may print any JSON and any braces it likes, except after a marker.
        unmarked = self._in_host_log and not marked
        try:
            text = measure(cursor, MAX_RECORD_BYTES)
        except BrokenJsonError as broken:
            if broken.cut and self._growing:
                raise _StillGrowing from None
            if expected and (not unmarked or self._was_record_or_frame()):
                # Python prints a dictionary as {'a': 1}.
                self._report(PRINTED_LINE if cursor.peek(2) == b"{'" else str(broken), line)
            self._skip_damage(broken.reached if broken.refused else self._restart(broken.reached))
            return
        cursor.advance(len(text))
        if _is_from_kubernetes(text) and self._take_frame(text, line, offset):
            return
        try:
            known = self._listener.offer(text, line, self._writer)
        except (ValueError, RecursionError) as error:
            if not self._take_json_frame(text, line, offset) and expected:
                self._report(TOO_DEEP if isinstance(error, RecursionError) else str(error), line)
                self._in_damage = False
            return
        if known:
            self._in_damage = False
        elif not self._take_json_frame(text, line, offset) and expected and not unmarked:
            self._in_damage = False
            self._listener.foreign(line)

    def _was_record_or_frame(self) -> bool:
        """Whether the broken JSON here is more than something that an application printed."""
        cursor = self._cursor
        if cursor.match(self._syntax.opening):
            return True
        line, _, rest = cursor.peek(cursor.line_size(_SEARCH_BYTES) + _SEARCH_BYTES).partition(b"\n")
        neighbours = self._channels.last_unwrapped, rest.partition(b"\n")[0]
        return cursor.at_line_start and is_torn_frame(line, neighbours)

    def _take_json_frame(self, text: bytes, line: int, offset: int) -> bool:
        if self._take_frame(text, line, offset):
            return True
        if text.isascii() and b"\\ud" not in text.lower():
            return False
        try:
            text, lossy = repair(text)
        except (ValueError, RecursionError):
            return False
        if framed := lossy and self._take_frame(text, line, offset):
            self._listener.repaired(line)
        return framed

    def _restart(self, reached: int) -> int:
        """How far to move on after a parse that failed `reached` bytes ahead."""
        offset = self._cursor.offset
        self._rereads = self._rereads + 1 if offset < self._searched_to else 0
        self._searched_to = max(self._searched_to, offset + reached)
        return self._searched_to - offset if self._rereads > _MAX_REREADS else min(reached, 1)

    def _skip_damage(self, size: int) -> None:
        self._in_damage = True
        self._cursor.advance(size)
        if not self._cursor.at_line_start:
            restart = self._syntax.restart_among_frames if self._in_host_log else self._syntax.restart
            self._cursor.skip_to(re.compile(restart), growing=self._growing)


def _is_headless(line: bytes) -> bool:
    """Whether a line closes a JSON object that it did not open."""
    return line.count(b"}") > line.count(b"{") and b'"' in line and line.rstrip().endswith(b"}")


def _is_from_kubernetes(line: bytes) -> bool:
    """A shipper may merge a record's fields with its own, so that one object is both record and frame."""
    return b'"kubernetes"' in line and unwrap(line.rstrip()) is not None
