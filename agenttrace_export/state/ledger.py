"""Which spans a destination has accepted. This is the part of `--state` that must never be wrong."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import orjson

from agenttrace_export.delivery.settings import Settings
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.diagnostics import Code, Finding, Findings
from agenttrace_export.model.runs import BuiltFrom
from agenttrace_export.model.text import count
from agenttrace_export.otlp.encode import span_ids
from agenttrace_export.state.database import CHECKSUM_BYTES, Database, checksum

_ID_BYTES = 8


def digest(*parts: Any) -> bytes:
    return hashlib.sha256(orjson.dumps(parts)).digest()[:8]


def destination_of(name: str, settings: Settings) -> bytes:
    """A digest of where spans end up: the endpoint, and what picks a project or tenant behind it.

    Credentials and other resource attributes are left out, as a new key or host name must not resend it all.
    """
    return digest(name, sorted(settings.routing_headers.items()), settings.resource.get(attr.OI_PROJECT))


class Ledger:
    """The spans of one destination. `shape` is a digest of the options that decide a span's bytes."""

    def __init__(self, database: Database, destination: bytes, shape: bytes, credentials: bytes) -> None:
        self.database = database
        self._destination, self._shape, self._credentials = destination, shape, credentials

    def begin_pass(self, findings: Findings, relinked_until_ns: int) -> None:
        """A linked run that began before `relinked_until_ns` may have had spans sent in another trace."""
        self._findings, self._relinked_until_ns = findings, relinked_until_ns
        self._in_flight: dict[bytes, tuple[int, BuiltFrom]] = {}
        """For each trace, how many of its spans await an answer, and what it was built from."""
        self._looked_up: tuple[object, dict[bytes, bytes | None]] = None, {}
        self._changed: list[tuple[int, int, bytes, bytes]] = []

    def _has(self, table: str, condition: str = "", *values: Any) -> bool:
        query = f"SELECT 1 FROM {table} WHERE destination = ? {condition}"
        return bool(self.database.value(query, self._destination, *values))

    @property
    def is_empty(self) -> bool:
        return not self._has("sent")

    @property
    def has_other_credentials(self) -> bool:
        return self._has("credentials", "AND tag != ?", self._credentials)

    @property
    def was_refused(self) -> bool:
        """Whether the last pass ended in a refusal."""
        return self._has("refused")

    def note_refusal(self, refused: bool) -> None:
        query = "REPLACE INTO refused VALUES (?)" if refused else "DELETE FROM refused WHERE destination = ?"
        self.database.run(query, self._destination)

    def unsent(self, trace_id: bytes, spans: list[bytes], built_from: BuiltFrom) -> list[bytes]:
        """The spans that the destination lacks. Reports it if later records have changed the others."""
        # Many runs may share one trace id. They come one after another.
        if self._looked_up[0] != (trace_id, built_from):
            self._looked_up = (trace_id, built_from), self._sent(trace_id, built_from)
        may_have_moved = built_from.linked and built_from.first_ns <= self._relinked_until_ns
        if not ((sent := self._looked_up[1]) or may_have_moved):
            return spans
        unsent, changed = [], 0
        for span, (_, span_id) in zip(spans, span_ids(spans), strict=True):
            if span_id in sent:
                changed += sent[span_id] not in (None, checksum(span))
            elif not (may_have_moved and self._in_any_trace(span_id)):
                unsent.append(span)
        if changed:
            self._changed.append((built_from.records, built_from.last_ns, self._destination, trace_id))
            message = (
                f"a record came after trace {trace_id.hex()} was sent, and would have changed "
                f"{count(changed, 'span')} of it; a longer --settle waits for such records"
            )
            self._findings.add(Finding(Code.LATE_RECORD, message, built_from.position))
        return unsent

    def _in_any_trace(self, span_id: bytes) -> bool:
        """The index for this is made when it is first needed, and lasts until `forget_index`."""
        database = self.database
        if not database.value("SELECT 1 FROM sqlite_temp_master WHERE name = 'sent_ids'"):
            database.run("CREATE TEMP TABLE sent_ids (id BLOB)")
            rows = database.rows("SELECT span_ids FROM sent WHERE destination = ?", self._destination)
            ids = ([each] for (joined,) in rows for each in _split(joined, _ID_BYTES))
            database.run_many("INSERT INTO sent_ids VALUES (?)", ids)
            database.run("CREATE INDEX sent_ids_in_order ON sent_ids (id)")
        return bool(database.value("SELECT 1 FROM sent_ids WHERE id = ?", span_id))

    def forget_index(self) -> None:
        self.database.run("DROP TABLE IF EXISTS temp.sent_ids")

    def _sent(self, trace_id: bytes, built_from: BuiltFrom) -> dict[bytes, bytes | None]:
        """The id of each span that was sent, with its checksum if the run has gained a record since.

        A span also changes with the options, or when the start of its log is deleted. Neither is late.
        """
        rows = self.database.run(
            "SELECT span_ids, checksums, shape = ? AND (records < ? OR last_ns < ?) FROM sent "
            "WHERE destination = ? AND trace_id = ?",
            *(self._shape, built_from.records, built_from.last_ns, self._destination, trace_id),
        )
        sent: dict[bytes, bytes | None] = {}
        for ids, checksums, grew in rows:
            sent |= zip_longest(_split(ids, _ID_BYTES), _split(checksums if grew else b"", CHECKSUM_BYTES))
        return sent

    def expect(self, trace_id: bytes, spans: int, built_from: BuiltFrom) -> None:
        """Note that this many spans of a trace are about to be sent."""
        with self.database.lock:
            earlier, built_from = self._in_flight.get(trace_id, (0, built_from))
            self._in_flight[trace_id] = earlier + spans, built_from

    def record(self, spans: list[bytes]) -> None:
        """Called from any thread, once the destination has accepted these, or rejected them for good."""
        by_trace: dict[bytes, tuple[list[bytes], list[bytes]]] = defaultdict(lambda: ([], []))
        for span, (trace_id, span_id) in zip(spans, span_ids(spans), strict=True):
            ids, checksums = by_trace[trace_id]
            ids.append(span_id)
            checksums.append(checksum(span))
        rows, now = [], int(time.time())
        with self.database.lock:
            for trace_id, (ids, checksums) in by_trace.items():
                awaited, run = self._in_flight.pop(trace_id)
                if awaited > len(ids):
                    self._in_flight[trace_id] = awaited - len(ids), run
                spans_sent = ids[0], b"".join(ids), b"".join(checksums), self._shape
                rows.append((self._destination, trace_id, *spans_sent, run.records, run.last_ns, now))
            self.database.run_many("REPLACE INTO sent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            used = self._destination, self._credentials, now
            self.database.run("REPLACE INTO credentials VALUES (?, ?, ?)", *used)

    def mark_changes_reported(self) -> None:
        """Store the new size of each changed run, so that LATE_RECORD is reported only if it grows again."""
        update = "UPDATE sent SET records = max(records, ?), last_ns = max(last_ns, ?)"
        self.database.run_many(f"{update} WHERE destination = ? AND trace_id = ?", self._changed)


def _split(joined: bytes, size: int) -> Iterator[bytes]:
    return (joined[at : at + size] for at in range(0, len(joined), size))
