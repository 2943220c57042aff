"""The state file: one SQLite database, locked while it is open."""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from zlib import crc32

from agenttrace_export.model.errors import FatalError, reason

FORMAT_VERSION = 3
CHECKSUM_BYTES = 4
_APPLICATION_ID = b"ATXL"
_APPLICATION_NUMBER = int.from_bytes(_APPLICATION_ID, "big")

_LEDGER_TABLES = {
    # A row for each part of a trace that one request carried, so that no write grows with its run.
    "sent": """(
        destination BLOB NOT NULL,
        trace_id BLOB NOT NULL,
        first_id BLOB NOT NULL,
        span_ids BLOB NOT NULL,    -- eight bytes each, joined
        checksums BLOB NOT NULL,   -- of the spans as they were sent, four bytes each
        shape BLOB NOT NULL,       -- a digest of the options under which they were made
        records INTEGER NOT NULL,  -- how many records the run had then, and the time of the last
        last_ns INTEGER NOT NULL,
        seen_at INTEGER NOT NULL,  -- an input held the trace then, in seconds since 1970, or later
        PRIMARY KEY (destination, trace_id, first_id)
    ) WITHOUT ROWID""",
    # The destinations that format 2 named, until a pass finds out what they are called today.
    "inherited": "(destination BLOB PRIMARY KEY)",
    # The destinations whose last pass ended in a refusal.
    "refused": "(destination BLOB PRIMARY KEY)",
    # Two bytes that tell apart the credentials under which spans were accepted, and when they last were.
    "credentials": "(destination BLOB, tag BLOB, used_at INTEGER, PRIMARY KEY (destination, tag))",
    # Each file that a given path has named or linked to, and its time of change when that was first seen.
    "watched": "(root BLOB, path BLOB, since_ns INTEGER NOT NULL, PRIMARY KEY (root, path))",
}
# For each destination and set of options. The values are a CRC-32 and MessagePack.
PROGRESS_TABLES = {
    "progress": "(id BLOB PRIMARY KEY, destination BLOB NOT NULL, value BLOB NOT NULL)",
    "logs": "(progress BLOB, number INTEGER, value BLOB NOT NULL, PRIMARY KEY (progress, number))",
    "sightings": "(progress BLOB PRIMARY KEY, value BLOB NOT NULL)",
    "streams": "(progress BLOB, key BLOB, log INTEGER, value BLOB NOT NULL, PRIMARY KEY (progress, key))",
    "runs": "(progress BLOB, key BLOB, note BLOB NOT NULL, PRIMARY KEY (progress, key)) WITHOUT ROWID",
    "kept": """(
        progress BLOB, key BLOB, open INTEGER, kept_at INTEGER, size INTEGER, records BLOB NOT NULL,
        PRIMARY KEY (progress, key)
    )""",
    # Records that a long run has gained since it was last built.
    "unbuilt": "(progress BLOB, key BLOB, records BLOB NOT NULL)",
}


class DamageError(FatalError):
    """Part of the state file cannot be read. `in_pages` if SQLite cannot even delete that part."""

    def __init__(self, *, in_pages: bool = False) -> None:
        super().__init__("the state file's note of how far the logs were read was damaged, and is dropped")
        self.in_pages = in_pages


class Database:
    """What is not committed when it is closed is forgotten. With no path, it lasts only until then."""

    def __init__(self, path: str | None, name: str) -> None:
        self._name, self.location = name, os.path.abspath(path) if path else ""
        self.lock = threading.RLock()
        self.has_failed = False
        with self._access():
            if path and not os.path.exists(path):
                os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._connection = sqlite3.connect(self.location, timeout=0, check_same_thread=False)

    @contextmanager
    def _access(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except (sqlite3.Error, OSError) as error:
            if "malformed" in str(error) and not self.has_failed:
                raise DamageError(in_pages=True) from error
            self.has_failed = True
            fault = "another export is using it" if "locked" in str(error) else reason(error)
            raise FatalError(f"cannot use the state file {self._name}: {fault}") from error

    def take_lock(self) -> int:
        """Lock the file until it is closed, and return its format version: 0 if it is empty."""
        # Deleted records are overwritten, in the journal too.
        for setting in ("locking_mode = EXCLUSIVE", "secure_delete = ON", "journal_size_limit = 0"):
            self.run(f"PRAGMA {setting}")
        self.run("BEGIN EXCLUSIVE")
        application, version = self.value("PRAGMA application_id"), self.value("PRAGMA user_version")
        is_empty = not (application or self.value("SELECT 1 FROM sqlite_master"))
        with self._access():
            if application != _APPLICATION_NUMBER and not is_empty:
                raise sqlite3.DatabaseError("it is some other program's database")
            if version > FORMAT_VERSION:
                raise sqlite3.DatabaseError(f"it has format version {version}; upgrade agenttrace-export")
        self.commit()
        return int(version)

    def create_tables(self) -> None:
        """Begin a transaction that adds what today's format has and the file lacks."""
        self.run("BEGIN")
        for name, columns in (_LEDGER_TABLES | PROGRESS_TABLES).items():
            self.run(f"CREATE TABLE IF NOT EXISTS {name} {columns}")
        self.run("CREATE INDEX IF NOT EXISTS kept_by_age ON kept (progress, open, kept_at, size, key)")
        self.run("CREATE INDEX IF NOT EXISTS unbuilt_by_run ON unbuilt (progress, key)")
        # Written each time, so that a full disk stops an export before it sends what it cannot note.
        self.run(f"PRAGMA application_id = {_APPLICATION_NUMBER}")
        self.run(f"PRAGMA user_version = {FORMAT_VERSION}")

    def drop_progress_tables(self) -> None:
        """Copy the file without them, since SQLite cannot drop a damaged table. The ledger must be whole."""
        self.roll_back()
        # From here on, damage is in the ledger, and nothing can mend that.
        self.has_failed = True
        self.run("SELECT sum(length(span_ids)) FROM sent")
        self.run("PRAGMA writable_schema = ON")
        self.run_many("DELETE FROM sqlite_master WHERE tbl_name = ?", ([name] for name in PROGRESS_TABLES))
        self.commit()
        self.run("PRAGMA writable_schema = RESET")
        self.run("VACUUM")
        self.has_failed = False

    def run(self, statement: str, *values: Any) -> list[Any]:
        with self._access():
            return self._connection.execute(statement, values).fetchall()

    def value(self, query: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        with self._access():
            row = self._connection.execute(query, values).fetchone()
        return row and row[0]

    def rows(self, query: str, *values: Any) -> Iterator[Any]:
        """For results of any size. No other thread can use the database until the last is taken."""
        with self._access():
            yield from self._connection.execute(query, values)

    def run_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._access():
            self._connection.executemany(statement, rows)

    def commit(self) -> None:
        with self._access():
            self._connection.commit()

    def roll_back(self) -> None:
        with self._access():
            self._connection.rollback()

    def close(self) -> None:
        with self._access():
            self._connection.close()


def checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(CHECKSUM_BYTES, "big")


def is_ledger(path: str) -> bool:
    """Whether this is a state file, going by the application id that SQLite keeps at byte 68."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return (head := file.read(72)).startswith(b"SQLite") and head[68:] == _APPLICATION_ID
    return False


def copy_state(path: str, directory: str) -> str:
    """Copy a state file that a follower may be writing. With its journal, any moment's copy is whole."""
    copy = os.path.join(directory, "state")
    originals = {suffix: os.path.realpath(path) + suffix for suffix in ("", "-journal")}

    def stamps() -> list[tuple[int, int]]:
        found = [os.stat(each) for each in originals.values() if os.path.exists(each)]
        return [(status.st_size, status.st_mtime_ns) for status in found]

    try:
        for _ in range(100):
            before = stamps()
            for suffix, original in originals.items():
                with suppress(FileNotFoundError):
                    open(copy + suffix, "wb").close()
                    shutil.copyfile(original, copy + suffix)
            if stamps() == before:
                return copy
            time.sleep(0.1)
        raise OSError("another export keeps changing it")
    except OSError as error:
        raise FatalError(f"cannot use the state file {path}: {reason(error)}") from error
