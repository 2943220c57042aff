"""An exact row of numbers for each of any number of names, in bounded memory."""

import pickle
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from heapq import nsmallest
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, TypeVar

from agenttrace_export.stats.errors import Errors
from agenttrace_export.stats.tally import Tally

# A real job has dozens of names. One that puts ids in them must fill neither the memory nor the output.
MAX_ROWS = 1000

Name = TypeVar("Name")
Row = TypeVar("Row", Tally, Errors)


@dataclass(frozen=True)
class Listing(Generic[Name, Row]):
    rows: list[tuple[Name, Row]]
    left_out: int
    rest: Row
    """The sum of the rows that are left out."""


class NamedRows(Generic[Name, Row]):
    """A worker fills one by name, from one partition. The main process merges those, and moves rows to a
    temporary database whenever it holds too many."""

    def __init__(self, empty: Callable[[], Row]) -> None:
        self._empty: Callable[[], Row] = empty
        self._held: dict[Name, Row] = defaultdict(empty)
        self._database: sqlite3.Connection | None = None

    def __getitem__(self, name: Name) -> Row:
        return self._held[name]

    def merge(self, part: "NamedRows[Name, Row]") -> None:
        """Takes over the rows of `part`."""
        for name, row in part:
            if (held := self._held.setdefault(name, row)) is not row:
                held.merge(row)
        if len(self._held) > MAX_ROWS:
            self._store()

    def __iter__(self) -> Iterator[tuple[Name, Row]]:
        """Every name once, with its whole row, in no stated order."""
        if self._database is None:
            yield from self._held.items()
            return
        self._store()
        stored = self._database.execute("SELECT name, row FROM parts ORDER BY name")
        for _, same in groupby(stored, itemgetter(0)):
            parts = (pickle.loads(encoded) for _, encoded in same)
            name, row = next(parts)
            for _, part in parts:
                row.merge(part)
            yield name, row

    def top(self, rank: Callable[[Name, Row], Any]) -> Listing[Name, Row]:
        """The rows of the lowest rank."""
        rows = nsmallest(MAX_ROWS, self, key=lambda pair: rank(*pair))
        listed, left_out, rest = dict(rows), 0, self._empty()
        for name, row in self if len(rows) == MAX_ROWS else ():
            if name not in listed:
                left_out += 1
                rest.merge(row)
        return Listing(rows, left_out, rest)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _store(self) -> None:
        if self._database is None:
            # SQLite's nameless database moves to the temporary directory when it outgrows its cache.
            self._database = sqlite3.connect("")
            self._database.execute("CREATE TABLE parts (name TEXT, row BLOB)")
        encoded = ((repr(pair[0]), pickle.dumps(pair)) for pair in self._held.items())
        self._database.executemany("INSERT INTO parts VALUES (?, ?)", encoded)
        self._held.clear()
