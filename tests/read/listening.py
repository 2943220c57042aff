"""Reading without the pipeline, to see each record with its line."""

import json
from dataclasses import replace

from agenttrace_export.model.options import InputOptions
from agenttrace_export.pipeline.records import SYNTAX
from agenttrace_export.read.bookmarks import BookmarkIndex
from agenttrace_export.read.cursor import Cursor
from agenttrace_export.read.discover import discover
from agenttrace_export.read.listener import Listener
from agenttrace_export.read.opening import open_source
from agenttrace_export.read.pieces import divide, sections
from agenttrace_export.read.reader import Reader


class Collector(Listener):
    """A listener that keeps the records."""

    def __init__(self):
        super().__init__(SYNTAX)
        self.records, self.lines, self.writers, self.faults = [], [], [], []
        self.lines_before, self.bookmark = 0, None
        self.shares = []

    def accept(self, text, line, writer):
        record = json.loads(text)
        if known := isinstance(record, dict) and "eventType" in record:
            self.records.append(record)
            self.lines.append(self.lines_before + line)
            self.writers.append(writer)
        return known

    def malformed(self, message, line):
        self.faults.append(self.lines_before + line)

    def foreign(self, line):
        self.faults.append(self.lines_before + line)

    repaired = foreign

    def read(self, path, *, growing=False):
        """Go on from the bookmark of the pass before, which the file must still fit."""
        source = replace(source_of(path), growing=growing, bookmark=self.bookmark)
        if self.bookmark and self.bookmark.offset:
            assert recognised(path, self.bookmark)
        self.bookmark = None
        for task in divide([source]):
            for section in (each for piece in task for each in sections(piece, InputOptions(), ("*.log",))):
                section.read(self)
                assert section.fault is None
                self.shares.append(len(self.records) - sum(self.shares))
                self.lines_before += section.lines
                self.bookmark = section.bookmark or self.bookmark
        return self

    @property
    def heard(self):
        return list(zip(self.lines, self.writers, self.records, strict=True))


def source_of(path):
    (source,) = discover([str(path)], ()).sources
    return source


def recognised(path, *bookmarks):
    """The place of the furthest of these that the file holds, and whether more follows it."""
    with open_source(source := source_of(path), None) as opened:
        fits = list(BookmarkIndex(bookmarks).fitting(opened, source.size))
    return (bookmarks.index(fits[-1][0]), fits[-1][1]) if fits else None


def collect(data, block=1 << 18):
    collector = Collector()
    blocks = (data[at : at + block] for at in range(0, len(data), block))
    assert Reader(Cursor(blocks), collector).read() == data.count(b"\n")
    return collector
