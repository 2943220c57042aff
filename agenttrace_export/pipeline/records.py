"""The loop over a log's records: each JSON object is offered to the formats, and what they make is sorted."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec import Struct, field

from agenttrace_export.formats.base import Format, Parse, Parsed, Unlinked, Unusable
from agenttrace_export.formats.registry import FORMATS
from agenttrace_export.model.diagnostics import Code, Finding, Findings
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.model.text import count
from agenttrace_export.model.times import widened
from agenttrace_export.read.listener import Listener
from agenttrace_export.read.pieces import Section
from agenttrace_export.read.reader import PRINTED_LINE
from agenttrace_export.read.syntax import Syntax

# Records are held for this much input before they are spilled, so that those of a run are encoded together.
_HELD_BYTES = 1 << 20

# Joins the name of a stream to that of its pod, where a log holds the lines of several.
WRITER_MARK = "\0"

FOREIGN = Unusable(
    Code.UNSUPPORTED_FORMAT, "this JSON is neither a Flink Agents log nor an AgentTrace log nor OTLP"
)
REPAIRED = "text that is not valid Unicode was replaced by U+FFFD; for a legacy charset pass --encoding"

SYNTAX = Syntax(
    keys={key for log_format in FORMATS for key in log_format.keys},
    loggers=[logger for log_format in FORMATS for logger in log_format.loggers],
)

Add = Callable[[bytes, list[Any]], None]


class Sink:
    """Takes the records of one section, a few at a time, by the key of their run or their stream.

    With no functions to pass them to, it keeps them.
    """

    def __init__(self, add_run: Add | None = None, add_stream: Add | None = None) -> None:
        self.runs: dict[bytes, list[Any]] = defaultdict(list)
        self.streams: dict[bytes, list[Any]] = defaultdict(list)
        self.add_run = add_run or (lambda key, records: self.runs[key].extend(records))
        self.add_stream = add_stream or (lambda key, records: self.streams[key].extend(records))


def group_key(format_index: int, name: str) -> bytes:
    """Names a run or a stream among those of all formats."""
    return bytes([format_index]) + name.encode()


def parsers_for(name: str, options: SpanOptions) -> list[Parse]:
    return [log_format.parser(name, options) for log_format in FORMATS]


def split_key(key: bytes) -> tuple[Format, str]:
    return FORMATS[key[0]], key[1:].decode()


class RecordCounts(Struct):
    """What one section held."""

    records: int = 0
    malformed: int = 0
    first_fault: str = ""
    """What was wrong with the first malformed record."""
    printed_lines: int = 0
    gave_up_at: Position | None = None
    period: tuple[int, int] | None = None
    """The times of about its earliest and its latest record."""
    unusable: dict[Unusable, tuple[Position, int]] = field(default_factory=dict)
    """The first position and the number of each kind of record that can make no span."""

    def skipped(self) -> list[Finding]:
        return [
            Finding(kind.code, f"{count(records, 'record')} skipped: {kind.why}", first)
            for kind, (first, records) in self.unusable.items()
            if kind.code
        ]

    def add(self, other: "RecordCounts") -> None:
        self.records += other.records
        self.malformed += other.malformed
        self.first_fault = self.first_fault or other.first_fault
        self.printed_lines += other.printed_lines
        for kind, (position, records) in other.unusable.items():
            first, earlier = self.unusable.get(kind, (position, 0))
            self.unusable[kind] = first, earlier + records

    @property
    def records_skipped(self) -> int:
        return sum(records for _, records in self.unusable.values())


class _GaveUp(Exception):
    pass


class RecordLoop(Listener):
    """Listens to the reader of one section. `start` is that section's position."""

    def __init__(
        self,
        start: Position,
        parsers: list[Parse],
        sink: Sink,
        findings: Findings,
        max_malformed: int | None = None,
    ) -> None:
        super().__init__(SYNTAX)
        self._parsers = parsers
        self._source, self._offset = start.source, start.offset
        self._sink = sink
        self._findings = findings
        self._max_malformed = max_malformed
        self._all_runs: list[dict[str, list[Any]]] = [defaultdict(list) for _ in parsers]
        self._all_streams: list[dict[str, list[Any]]] = [defaultdict(list) for _ in parsers]
        self._held_bytes = 0
        self._prefer(0)
        self.counts = RecordCounts()

    def read(self, section: Section) -> None:
        with suppress(_GaveUp):
            section.read(self)
        self._hand_over()

    def read_values(self, values: Iterable[Mapping[str, Any]]) -> None:
        """Take records that are already decoded. The line of each is its place among them."""
        for line, value in enumerate(values, 1):
            try:
                if not self.offer(json.dumps(dict(value)).encode(), line):
                    self.foreign(line)
            except (ValueError, TypeError, RecursionError) as error:
                self.malformed(str(error), line)
            # There is no file to report once for, so each record that is passed over is reported.
            for kind in self.counts.unusable:
                if kind.code:
                    self._findings.add(Finding(kind.code, kind.why, self._at(line)))
            self.counts.unusable.clear()
        self._hand_over()

    def accept(self, text: bytes, line: int, writer: str) -> bool:
        position = Position(self._source, self._offset, line)
        if (parsed := self._parse(text, position)) is None:
            parsed = self._try_every_format(text, position)
        if type(parsed) is tuple:
            run_id, record = parsed
            self._runs[run_id].append(record)
            return True
        if type(parsed) is Unlinked:
            stream = parsed.stream + WRITER_MARK + writer if writer and parsed.by_order else parsed.stream
            self._streams[stream].append(parsed.record)
        elif isinstance(parsed, (list, chain)):
            for item in parsed:
                if isinstance(item, ValueError):
                    self.malformed(str(item), line)
                else:
                    self._runs[item[0]].append(item[1])
        elif type(parsed) is Unusable:
            self._pass_over(parsed, position)
        return parsed is not None

    def foreign(self, line: int) -> None:
        self._pass_over(FOREIGN, self._at(line))

    def malformed(self, message: str, line: int) -> None:
        if message == PRINTED_LINE:
            self.counts.printed_lines += 1
        elif self.counts.malformed == self._max_malformed:
            self.counts.gave_up_at = self._at(line)
            raise _GaveUp
        else:
            self.counts.malformed += 1
            self.counts.first_fault = self.counts.first_fault or message
        self._findings.add(Finding(Code.MALFORMED_RECORD, message, self._at(line)))

    def repaired(self, line: int) -> None:
        self._findings.add(Finding(Code.TEXT_REPAIRED, REPAIRED, self._at(line)))

    def advanced(self, size: int) -> None:
        self._held_bytes += size
        if self._held_bytes > _HELD_BYTES:
            self._hand_over()

    def _at(self, line: int) -> Position:
        return Position(self._source, self._offset, line)

    def _prefer(self, index: int) -> None:
        """A record is most likely of its predecessor's format."""
        self._parse = self._parsers[index]
        self._runs, self._streams = self._all_runs[index], self._all_streams[index]

    def _try_every_format(self, text: bytes, position: Position) -> Parsed:
        for index, parse in enumerate(self._parsers):
            if (parsed := parse(text, position)) is not None:
                self._prefer(index)
                return parsed
        return None

    def _pass_over(self, kind: Unusable, position: Position) -> None:
        first, records = self.counts.unusable.get(kind, (position, 0))
        self.counts.unusable[kind] = first, records + 1
        self.counts.records += 1

    def _hand_over(self) -> None:
        counts = self.counts
        for held, add in ((self._all_runs, self._sink.add_run), (self._all_streams, self._sink.add_stream)):
            for index, groups in enumerate(held):
                prefix = group_key(index, "")
                for name, records in groups.items():
                    add(prefix + name.encode(), records)
                    counts.records += len(records)
                    counts.period = widened(counts.period, records[0].time_ns, records[-1].time_ns)
                groups.clear()
        self._held_bytes = 0
