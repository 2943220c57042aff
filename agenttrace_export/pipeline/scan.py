"""The first phase: pieces of input to spilled records, and what was found in them, added up log by log."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from msgspec import Struct

from agenttrace_export.formats.registry import FILE_PATTERNS, advice_for
from agenttrace_export.model.diagnostics import Code, Diagnostic, Finding, Findings
from agenttrace_export.model.options import InputOptions, SpanOptions
from agenttrace_export.model.text import count, listing
from agenttrace_export.model.times import widened
from agenttrace_export.pipeline.executors import Runner
from agenttrace_export.pipeline.masking import mask_finding
from agenttrace_export.pipeline.records import FOREIGN, RecordCounts, RecordLoop, Sink, parsers_for
from agenttrace_export.pipeline.scratch import Scratch
from agenttrace_export.pipeline.spill import SpillFile, SpillWriter
from agenttrace_export.pipeline.streams import StreamWriter, Stretch
from agenttrace_export.read.pieces import Section, sections
from agenttrace_export.read.sources import Bookmark, Piece
from agenttrace_export.read.storage import is_url


class ScanResult(Struct, frozen=True):
    sections: list[tuple[Section, RecordCounts]]
    findings: Findings
    files: list[SpillFile]
    stretches: list[Stretch]


def scan(scratch: Scratch, spans: SpanOptions, options: InputOptions, pieces: list[Piece]) -> ScanResult:
    by_run, by_stream, findings, counted = SpillWriter(scratch), StreamWriter(scratch), Findings(), []
    local = None if is_url(scratch.location) else scratch.location
    for piece in pieces:
        for section in sections(piece, options, FILE_PATTERNS, local):
            sink, parsers = (
                Sink(by_run.add, partial(by_stream.add, section)),
                parsers_for(section.name, spans),
            )
            loop = RecordLoop(section.start, parsers, sink, findings, options.max_malformed)
            loop.read(section)
            counted.append((section, loop.counts))
    return ScanResult(counted, findings, by_run.finish(), by_stream.finish())


class Scanned:
    def __init__(self, input_options: InputOptions, span_options: SpanOptions) -> None:
        self._input = input_options
        self._spans = span_options
        self._log: Section | None = None
        self._counts = RecordCounts()
        """The sections so far of the latest log, joined into one, and their counts."""
        self.starts: dict[tuple[int, int], tuple[str, int]] = {}
        """For the source and offset of each section, the name of its log and the lines before it."""
        self.files: list[SpillFile] = []
        self.streams: dict[bytes, list[Stretch]] = defaultdict(list)
        self.bookmarks: dict[int, tuple[Bookmark, int]] = {}
        """For each source that was read to its end, where it ended and after how many lines."""
        self.passed_over: list[str] = []
        """A name for each archive that a search found, and that holds no log."""
        self.faulty: set[int] = set()
        """The sources that could not be read to their end."""
        self.periods: dict[int, tuple[int, int]] = {}
        """The times that the records of each source cover."""
        self.findings = Findings()
        self.unreadable_logs: list[Finding] = []
        """For each log whose records are of an unknown version, or are all malformed.

        They stay here only if nothing else could be read. Else they join the findings.
        """
        self.empty_files = self.files_read = self.records_read = self.records_skipped = 0

    def scan(self, groups: list[list[Piece]], runner: Runner, scratch: Scratch) -> Iterator[int]:
        """Scan each group of pieces as a task, yielding its size as it is done."""
        scan_with = partial(scan, scratch, self._spans)
        for pieces, result in runner.map(partial(scan_with, self._input), groups):
            # Pieces are scanned side by side, but a fault or `--max-malformed` ends the whole log.
            first, counts = result.sections[0]
            log = self._log if first.continues else None
            limit, so_far = self._input.max_malformed, self._counts.malformed
            if not (log and log.fault):
                if log and limit and so_far and so_far + counts.malformed > limit:
                    rest = replace(self._input, max_malformed=limit - so_far)
                    result = runner.call(scan_with, rest, pieces)
                self._add(result)
            yield sum((piece.end or 0) - piece.start for piece in pieces)
        self._close_log()
        # If no record at all could be used, these logs explain why there is no run.
        if self.records_read > self.records_skipped or any(each[0].source.growing for each in groups):
            self.findings.extend(self.unreadable_logs)
            self.unreadable_logs.clear()

    def locate(self, finding: Finding) -> Diagnostic:
        finding = mask_finding(finding, self._spans)
        if position := finding.position:
            return finding.located(*self.starts[position.source, position.offset])
        return finding.located(None)

    def why_no_records(self) -> str:
        """Why files that were read gave no run."""
        first = self.findings.first
        if cause := first(Code.TRACING_DISABLED) or first(Code.UNSUPPORTED_FORMAT):
            return cause.message.rpartition(" skipped: ")[2]
        if self.unreadable_logs:
            return self.unreadable_logs[0].message
        if cause := first(Code.MALFORMED_RECORD):
            return f"no record could be read; is this an agent log? The first fault: {cause.message}"
        return cause.message if (cause := first(Code.NO_RECORDS)) else "the input holds no records"

    def _add(self, result: ScanResult) -> None:
        for section, counts in result.sections:
            self._add_section(section, counts)
        self.files += result.files
        for stretch in result.stretches:
            self.streams[stretch.stream].append(stretch)
        self.findings.merge(result.findings)

    def _add_section(self, section: Section, counts: RecordCounts) -> None:
        source = section.source
        if self._log is None or not section.continues:
            self._close_log()
            self._log = Section(source, section.name, section.offset, lines=source.lines_before)
            self._counts = RecordCounts()
            only_a_tail = source.bookmark and not source.growing
            if (counts.records or not section.fault) and not (section.search and source.searched):
                self.files_read += not only_a_tail
        log = self._log
        self.starts[source.number, section.offset] = log.name, log.lines
        log.lines += section.lines
        log.search = section.search
        self._counts.add(counts)
        self.records_read += counts.records
        self.records_skipped += counts.records_skipped
        if counts.period:
            self.periods[source.number] = widened(self.periods.get(source.number), *counts.period)
        fault = section.fault
        if counts.gave_up_at:
            records = count(self._counts.malformed, "malformed record")
            fault = f"gave up after {records} (first: {self._counts.first_fault}); --max-malformed 0 reads on"
        if fault:
            self.findings.add(Finding(Code.UNREADABLE_FILE, fault, counts.gave_up_at or section.start))
            self.faulty.add(source.number)
            log.fault = fault
        elif section.bookmark and source.number not in self.faulty:
            self.bookmarks[source.number] = section.bookmark, log.lines
            log.bookmark = section.bookmark

    def _close_log(self) -> None:
        if (log := self._log) is None:
            return
        source, counts, self._log = log.source, self._counts, None
        self.findings.extend(skipped := counts.skipped())
        if log.search and source.searched:
            # Directories hold all kinds of archives, and one without a log is no fault.
            self.passed_over += log.search.passed_over[:1] or [log.name]
            return
        if not log.fault and (why := _why_unreadable(log, counts)):
            self.unreadable_logs.append(Finding(Code.UNREADABLE_FILE, why, log.start))
            if counts.records_skipped and counts.records == counts.records_skipped:
                # With no bookmark, a release that knows this version will read the log from its start.
                self.faulty.add(source.number)
        explained = log.fault or counts.malformed or counts.printed_lines or skipped
        just_begun = source.growing and (source.size == 0 or (log.bookmark and log.bookmark.unfinished))
        if not (explained or source.bookmark or just_begun) and counts.records == counts.records_skipped:
            self.findings.add(Finding(Code.NO_RECORDS, _why_nothing(log, counts), log.start))
            self.empty_files += source.size == 0


def _why_unreadable(log: Section, counts: RecordCounts) -> str | None:
    for kind, (_, records) in counts.unusable.items():
        if kind.code == Code.UNSUPPORTED_FORMAT and kind != FOREIGN:
            return f"{count(records, 'record')} lost: {kind.why}"
    # One broken record may be a write under way.
    if counts.malformed > 1 and not (counts.records or log.source.bookmark):
        return f"every record is malformed, the first being: {counts.first_fault}"
    return None


def _why_nothing(log: Section, counts: RecordCounts) -> str:
    if log.search:
        members = listing(log.search.passed_over, log.search.passed_over_count) or "no file"
        return f"the archive holds no log, but {members}; add names with --include GLOB"
    empty = log.source.size == 0
    if counts.records:
        reasons = "; ".join(dict.fromkeys(kind.why for kind in counts.unusable if kind.why))
        records = count(counts.records, "record")
        return f"none of its {records} can make a span: {reasons or 'ids or times are missing'}"
    why = "the file holds no records" + (": it is empty" if empty else "")
    return "; ".join([why, *advice_for(log.name, or_any=not empty)])
