"""Live export: finished calls go to a backend from a thread of ours. The file stays the full record.

`export`'s own builder makes each span, from the few records that it depends on.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import closing
from importlib import import_module
from typing import NamedTuple

from msgspec import Struct, field

from agenttrace_export.delivery.answers import Transport
from agenttrace_export.delivery.endpoint import GRPC
from agenttrace_export.delivery.sending import Delivery, DeliveryTally, connect, rejection_message
from agenttrace_export.delivery.settings import DeliveryOptions, resolve
from agenttrace_export.formats.agenttrace.build import build_runs
from agenttrace_export.formats.agenttrace.parse import parse
from agenttrace_export.formats.agenttrace.records import START, AgentTraceRecord
from agenttrace_export.formats.agenttrace.repeats import Requests
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.options import DEFAULT_CONTENT_BYTES, Selection, SpanOptions
from agenttrace_export.model.positions import NOWHERE
from agenttrace_export.model.runs import TraceCounts
from agenttrace_export.model.trace import Trace
from agenttrace_export.otlp.encode import Encoder
from agenttrace_export.pipeline.policy import apply_policy
from agenttrace_export.recorder.faults import QUIET, warn

QUEUE_SPANS = 8192
_BATCH_SPANS = 256
_PERIOD_SECONDS = 0.5
# Newer spans queue up meanwhile, and the file has these.
_RETRY_SECONDS = 10
# Long enough for a working backend, and short enough that a dead one hardly delays a script.
_WAIT_AT_EXIT_SECONDS = 3.0
# As many events as the SDK keeps on a span.
_HELD_PER_CALL = 128
# A run whose calls never end must not be held for ever. Past this many, the oldest is sent as it stands.
_MOST_OPEN_RUNS = 8192


class ReadySpan(NamedTuple):
    """The records that make one span, or a run's root."""

    run_id: str
    records: list[AgentTraceRecord]
    is_root: bool = False

    def traces(self, options: SpanOptions) -> Iterator[Trace]:
        for built in build_runs(self.run_id, self.records, options):
            if run := apply_policy(built, Selection(), options, TraceCounts()):
                root, *spans = run.trace.spans
                run.trace.spans = [root] if self.is_root else spans
                for span in run.trace.spans:
                    # The builder hangs a span from the root when its parent is not among the records.
                    if parent := span.attributes.pop(attr.AT_PARENT_ID, None):
                        span.parent_span_id = str(parent)
                yield run.trace


class _HeldRun(Struct):
    """Holds records until their span is ready. Many threads call it, so each step is one atomic operation."""

    calls: dict[str | None, list[AgentTraceRecord]] = field(default_factory=dict)
    """The start of each open call, and the events that belong on its span."""
    has_root: bool = False
    """False for work that goes on after the root was sent, or in another process."""
    for_root: dict[Hashable, AgentTraceRecord] = field(default_factory=dict)
    latest: AgentTraceRecord | None = None
    requests: Requests = field(default_factory=Requests)

    def take(self, record: AgentTraceRecord) -> list[AgentTraceRecord]:
        """Returns the records of the span that this one completes, if it completes any."""
        self._keep_for_root(record := self.requests.restore(record, DEFAULT_CONTENT_BYTES))
        if record.status == START:
            self.calls[record.span_id] = [record]
        elif record.makes_span:
            return [*self.calls.pop(record.span_id, ()), record]
        elif (held := self.calls.get(record.parent_id)) and len(held) <= _HELD_PER_CALL:
            held.append(record)
        return []

    def _keep_for_root(self, record: AgentTraceRecord) -> None:
        """A root depends on the top level, and on the first record of each kind below it."""
        if record.parent_id is None:
            self.has_root = True
            self.for_root[record.record_id] = record
        elif record.status != START and record.makes_span:
            labels = bool(record.session_id), bool(record.user_id)
            kind = bool(record.failure), record.is_model_call, record.is_call, labels
            if kind not in self.for_root or record.time_ns < self.for_root[kind].time_ns:
                self.for_root[kind] = record
            if record.ends_run or not self.latest or record.time_ns >= self.latest.time_ns:
                self.latest = record


class LiveExport:
    def __init__(self, delivery: DeliveryOptions, capture_content: bool) -> None:
        """Checks and imports now, and connects on first use: a server may yet fork its workers."""
        self._settings = resolve({**delivery, "retry_for": _RETRY_SECONDS})
        import_module("grpc" if self._settings.protocol == GRPC else "urllib3")
        self._options = SpanOptions(capture_content=capture_content)
        self._has_connected = self._stopping = False
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)
        atexit.register(self._finish)

    def _start_afresh(self) -> None:
        """Threads and connections do not survive a fork, and what is queued is the parent's to send."""
        self._runs: dict[str, _HeldRun] = {}
        self._queue: deque[ReadySpan] = deque(maxlen=QUEUE_SPANS)
        self._flushes: deque[threading.Event] = deque()
        self._wake, self._started = threading.Event(), threading.Lock()
        self._lost = False

    def take(self, line: bytes) -> None:
        """Takes a line of the log, and reads it as `export` would. It never makes the agent wait."""
        parsed = parse(self._options, line, NOWHERE)
        assert isinstance(parsed, tuple)
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._keep_sending, name="agenttrace-export", daemon=True).start()
        run_id, record = parsed
        run = self._runs.get(run_id) or self._runs.setdefault(run_id, _HeldRun())
        records = run.take(record)
        if record.ends_run or not (run.calls or run.has_root or run.requests):
            self._release(run_id)
        elif len(self._runs) > _MOST_OPEN_RUNS:
            self._release(next(iter(self._runs)))
        if records:
            self._put(ReadySpan(run_id, records))

    def flush(self, timeout: float) -> bool:
        self._flushes.append(done := threading.Event())
        self._wake.set()
        finished = not self._started.locked() or self._stopping or done.wait(timeout)
        lost, self._lost = self._lost, False
        return finished and not lost

    def _finish(self) -> None:
        """At exit. Later exit handlers may still record, so nothing is closed."""
        for run_id in list(self._runs):
            self._release(run_id)
        self.flush(_WAIT_AT_EXIT_SECONDS)

    def close(self) -> None:
        atexit.unregister(self._finish)
        self._finish()
        self._stopping = True

    def _release(self, run_id: str) -> None:
        """Forget a run, and send its root as it stands."""
        if (run := self._runs.pop(run_id, None)) and run.has_root:
            still_open = [record for records in list(run.calls.values()) for record in records]
            records = [*run.for_root.values(), *filter(None, [run.latest]), *still_open]
            self._put(ReadySpan(run_id, records, is_root=True))

    def _put(self, ready: ReadySpan) -> None:
        if len(self._queue) >= QUEUE_SPANS:
            self._lost = True
            warn("the backend is too slow, so the oldest live spans are dropped; the file has them")
        self._queue.append(ready)

    def _keep_sending(self) -> None:
        QUIET.set(True)
        transport = None
        while not self._stopping:
            self._wake.wait(_PERIOD_SECONDS)
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            while self._queue and not self._stopping:
                batch = [self._queue.popleft() for _ in range(min(len(self._queue), _BATCH_SPANS))]
                try:
                    self._send(transport := transport or self._connect(), batch)
                except Exception as error:
                    self._lost = True
                    warn("live spans were not delivered; export the file to fill the gap", error)
            for done in flushes:
                done.set()
        if transport:
            transport.close()

    def _connect(self) -> Transport:
        if self._has_connected and self._settings.protocol == GRPC:
            raise ConnectionError("gRPC is not safe after a fork; otel_protocol='http' is")
        transport, self._has_connected = connect(self._settings), True
        return transport

    def _send(self, transport: Transport, batch: list[ReadySpan]) -> None:
        """Raises unless the backend accepted every span."""
        settings, tally = self._settings, DeliveryTally()
        encoder = Encoder(
            settings.resource, settings.max_request_bytes, settings.max_value_length, settings.max_json_bytes
        )
        with closing(Delivery(transport, settings, tally)) as delivery:
            for trace in (trace for ready in batch for trace in ready.traces(self._options)):
                for origin, spans in encoder.encode(trace, []):
                    delivery.add(origin, spans)
            delivery.finish()
        if tally.failure or tally.rejected:
            raise ConnectionError(tally.failure or rejection_message(tally))
