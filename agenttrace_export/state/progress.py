"""How far the logs are read, and the runs that are still open.

It changes once a pass, in one transaction, after the spans that it covers are accepted. Without it a pass
reads every log again, and the ledger keeps that pass from sending anything twice.
"""

import heapq
import os
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from agenttrace_export.model.options import Selection
from agenttrace_export.model.runs import KeptRecords, RunNote
from agenttrace_export.model.times import SECOND
from agenttrace_export.state.database import CHECKSUM_BYTES, PROGRESS_TABLES, DamageError, Database, checksum
from agenttrace_export.state.files import families_of
from agenttrace_export.state.planning import KnownLog, ReadingPlan, Sighting

T = TypeVar("T")

# The records of runs just sent are kept up to this size, so that a late one needs no log to be read again.
RECENT_BYTES = 16 << 20
# A sweep looks at every run, so it is made only this many times within the retention: by default, daily.
SWEEPS_PER_RETENTION = 90
_NO_LIMIT = 2**63


class Coverage(Struct):
    """What is true of a progress as a whole."""

    since_ns: int
    until_ns: int
    """Every run that began between these has been dealt with."""
    passed_at: int = 0
    """When the last pass was made, in seconds since 1970."""
    swept_at: int = 0
    next_number: int = 0
    relinked_until_ns: int = 0
    """Records up to this time were linked again after spans of theirs may have been sent."""
    why_no_run: str | None = None
    """What the last pass said if it found no run, for a pass that reads nothing new."""


class SavedStream(Struct):
    log: int
    """The log that held its latest record."""
    last_ns: int
    linker: bytes


def encode(value: object) -> bytes:
    data = msgspec.msgpack.encode(value)
    return checksum(data) + data


def decode(stored: object, kind: type[T]) -> T:
    if isinstance(stored, bytes) and stored[:CHECKSUM_BYTES] == checksum(data := stored[CHECKSUM_BYTES:]):
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(data, type=kind)
    raise DamageError


class Progress:
    """For one pass. `identity` is a digest of the destination and of each option that changes the result.

    Each part is read when it is first needed, and may then raise `DamageError`.
    """

    def __init__(self, database: Database, destination: bytes, identity: bytes, selection: Selection) -> None:
        self.database, self.destination, self.identity = database, destination, identity
        self._selection = selection
        self._wanted = selection.since_ns or 0, selection.until_ns or _NO_LIMIT
        self._recent: list[tuple[int, bytes, bytes]] = []
        self._recent_bytes = 0

    def _run(self, statement: str, *values: Any) -> list[Any]:
        """The statement's first parameter is the identity."""
        return self.database.run(statement, self.identity, *values)

    def _load(self, kind: type[T], query: str, *values: Any) -> list[T]:
        return [decode(value, kind) for (value,) in self._run(query, *values)]

    @cached_property
    def is_new(self) -> bool:
        return not self._run("SELECT 1 FROM progress WHERE id = ?")

    @cached_property
    def coverage(self) -> Coverage:
        stored = self._load(Coverage, "SELECT value FROM progress WHERE id = ?")
        return stored[0] if stored else Coverage(*self._wanted)

    @cached_property
    def logs(self) -> list[KnownLog]:
        return self._load(KnownLog, "SELECT value FROM logs WHERE progress = ?")

    @cached_property
    def sightings(self) -> list[Sighting]:
        stored = self._load(list[Sighting], "SELECT value FROM sightings WHERE progress = ?")
        return stored[0] if stored else []

    @cached_property
    def others(self) -> list["Progress"]:
        """The same destination's progress under other options."""
        rows = self._run("SELECT id FROM progress WHERE id != ? AND destination = ?", self.destination)
        return [Progress(self.database, self.destination, identity, self._selection) for (identity,) in rows]

    @property
    def covers_selection(self) -> bool:
        """An age such as `--since 2h` is another time in each pass, so these are not part of the identity."""
        return self.coverage.since_ns <= self._wanted[0] and self._wanted[1] <= self.coverage.until_ns

    def note(self, key: bytes) -> RunNote | None:
        query = "SELECT note FROM runs WHERE progress = ? AND key = ?"
        return None if self.is_new else next(iter(self._load(RunNote, query, key)), None)

    def notes_with_records(self, condition: str = "TRUE") -> list[RunNote]:
        query = "SELECT note FROM kept CROSS JOIN runs USING (progress, key) WHERE progress = ?"
        return self._load(RunNote, f"{query} AND {condition}")

    def open_runs(self) -> list[RunNote]:
        return self.notes_with_records("open = 1")

    def records(self, key: bytes) -> list[KeptRecords]:
        kept = self._load(KeptRecords, "SELECT records FROM kept WHERE progress = ? AND key = ?", key)
        more = self._load(KeptRecords, "SELECT records FROM unbuilt WHERE progress = ? AND key = ?", key)
        return kept + more

    def has_records(self, key: bytes) -> bool:
        return bool(self._run("SELECT 1 FROM kept WHERE progress = ? AND key = ?", key))

    def stream_keys(self) -> list[bytes]:
        return [key for (key,) in self._run("SELECT key FROM streams WHERE progress = ?")]

    def stream(self, key: bytes) -> SavedStream:
        return self._load(SavedStream, "SELECT value FROM streams WHERE progress = ? AND key = ?", key)[0]

    def write_sightings(self, sightings: list[Sighting]) -> None:
        if sightings != self.sightings:
            self.sightings = sightings
            self._run("REPLACE INTO sightings VALUES (?, ?)", encode(sightings))

    def _delete(self, table: str, column: str, values: Collection[object]) -> None:
        rows = ((self.identity, value) for value in values)
        self.database.run_many(f"DELETE FROM {table} WHERE progress = ? AND {column} = ?", rows)

    def _forget(self) -> None:
        for table in PROGRESS_TABLES:
            self._run(f"DELETE FROM {table} WHERE {'id' if table == 'progress' else 'progress'} = ?")

    def drop(self, damage: DamageError) -> None:
        """Forget this progress. If the damage is in another, or SQLite cannot delete it, drop them all."""
        self.database.roll_back()
        if damage.in_pages or self.is_new:
            self.database.drop_progress_tables()
            self.database.create_tables()
        else:
            self._forget()
        self.database.commit()

    def begin_staging(self) -> None:
        self.database.run("CREATE TEMP TABLE IF NOT EXISTS staged (key, note, records, built)")
        self.database.run("DELETE FROM staged")

    def stage(self, notes: list[tuple[RunNote, KeptRecords | None]]) -> None:
        """Set aside what this pass found, until it commits."""
        rows = []
        for note, kept in notes:
            records = encode(kept) if kept else None
            rows.append((note.key, encode(note), records if note.waiting else None, not note.unbuilt_records))
            if records and not note.waiting:
                heapq.heappush(self._recent, (note.last_ns, note.key, records))
                self._recent_bytes += len(records)
        while self._recent_bytes > RECENT_BYTES:
            self._recent_bytes -= len(heapq.heappop(self._recent)[2])
        self.database.run_many("INSERT INTO staged VALUES (?, ?, ?, ?)", rows)

    def commit(
        self, plan: ReadingPlan, streams: dict[bytes, SavedStream], rebuilt: list[bytes], keep_seconds: float
    ) -> None:
        """`rebuilt` are the open runs that this pass built again. Those that it did not stage are no more."""
        now, coverage = int(time.time()), self.coverage
        for table in ("runs", "kept", "unbuilt"):
            self._delete(table, "key", rebuilt)
        self._write_runs(now, keep_seconds)
        before = {log.number: log for log in self.logs}
        self.logs = list(plan.logs.values())
        for log in self.logs:
            log.gone_since = None if log.number in plan.held else log.gone_since or coverage.passed_at
        self.database.run_many(
            "REPLACE INTO logs VALUES (?, ?, ?)",
            ((self.identity, n, encode(log)) for n, log in plan.logs.items() if log != before.get(n)),
        )
        self.database.run_many(
            "REPLACE INTO streams VALUES (?, ?, ?, ?)",
            ((self.identity, key, stream.log, encode(stream)) for key, stream in streams.items()),
        )
        coverage.since_ns, coverage.until_ns = self._wanted
        coverage.passed_at, coverage.next_number = now, plan.next_number
        self.commit_coverage()

    def commit_coverage(self) -> None:
        self._run("REPLACE INTO progress VALUES (?, ?, ?)", self.destination, encode(self.coverage))
        self.database.commit()

    def _write_runs(self, now: int, keep_seconds: float) -> None:
        self._run("REPLACE INTO runs SELECT ?, key, note FROM staged ORDER BY key")
        self._run("INSERT INTO unbuilt SELECT ?, key, records FROM staged WHERE NOT built")
        self._run("DELETE FROM kept WHERE progress = ? AND key IN (SELECT key FROM staged WHERE built)")
        opened = "SELECT ?, key, 1, ?, length(records), records FROM staged WHERE built AND records NOT NULL"
        self._run(f"INSERT INTO kept {opened}", now)
        self.database.run_many(
            "INSERT INTO kept VALUES (?, ?, 0, ?, ?, ?)",
            ((self.identity, key, now, len(records), records) for _, key, records in sorted(self._recent)),
        )
        self._run("DELETE FROM kept WHERE progress = ? AND open = 0 AND kept_at < ?", now - keep_seconds)
        if self._recent:
            self._run(
                "DELETE FROM kept WHERE rowid IN (SELECT rowid FROM ("
                "SELECT rowid, sum(size) OVER (ORDER BY rowid DESC) AS newer_bytes FROM kept "
                "WHERE progress = ? AND open = 0) WHERE newer_bytes > ?)",
                RECENT_BYTES,
            )

    def sweep_if_due(self, retention_seconds: float) -> None:
        """Forget what no input has held for that long, so that the file grows only with the kept logs."""
        database, destination, now = self.database, self.destination, self.coverage.passed_at
        if abs(now - self.coverage.swept_at) < retention_seconds / SWEEPS_PER_RETENTION:
            return
        oldest, self.coverage.swept_at = now - retention_seconds, now
        self.commit_coverage()
        for progress in (*self.others, self):
            try:
                progress._sweep(oldest)
            except DamageError:
                # Nothing says any more which traces its logs hold, so all are taken as seen.
                progress._forget()
                database.run("UPDATE sent SET seen_at = ? WHERE destination = ?", now, destination)
        database.run("DELETE FROM sent WHERE destination = ? AND seen_at < ?", destination, oldest)
        database.run("DELETE FROM credentials WHERE destination = ? AND used_at < ?", destination, oldest)
        rows = database.run("SELECT path FROM watched WHERE since_ns < ?", oldest * float(SECOND))
        gone = {os.fsdecode(path) for (path,) in rows}
        gone -= {path for path, _ in families_of(gone)}
        database.run_many("DELETE FROM watched WHERE path = ?", ([os.fsencode(path)] for path in gone))
        database.commit()

    def _sweep(self, oldest: float) -> None:
        """A pass does not read an old log again, so a trace counts as seen as long as one of its logs is."""
        if (passed_at := self.coverage.passed_at) < oldest:
            self._forget()
            return
        seen_at = {log.number: log.gone_since or passed_at for log in self.logs}
        expired = {number for number, seen in seen_at.items() if seen < oldest}
        any_old = "SELECT 1 FROM sent WHERE destination = ? AND seen_at < ?"
        if not (expired or self.database.value(any_old, self.destination, oldest)):
            return
        forgotten = []
        for (value,) in self.database.rows("SELECT note FROM runs WHERE progress = ?", self.identity):
            note = decode(value, RunNote)
            seen = passed_at if note.waiting else max(seen_at.get(log, 0) for log in note.logs)
            if seen < oldest:
                forgotten.append(note.key)
                continue
            self.database.run_many(
                "UPDATE sent SET seen_at = ? WHERE destination = ? AND trace_id = ? AND seen_at < ?",
                ((seen, self.destination, trace_id, oldest) for trace_id in note.trace_ids),
            )
        self._delete("runs", "key", forgotten)
        self._delete("kept", "key", forgotten)
        self._delete("logs", "number", expired)
        self._delete("streams", "log", expired)
