"""Getting batches accepted: one retry policy, a bounded number in flight, and a count of every span."""

import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import BinaryIO

from agenttrace_export.delivery import answers
from agenttrace_export.delivery.answers import Accepted, Answer, Refused, Retry, TooLarge, Transport
from agenttrace_export.delivery.batch import Batch, Batcher
from agenttrace_export.delivery.endpoint import GRPC
from agenttrace_export.delivery.settings import Settings
from agenttrace_export.files.output import LINE_LIMIT_BYTES
from agenttrace_export.model.errors import FatalError, reason
from agenttrace_export.model.text import count
from agenttrace_export.model.trace import Origin
from agenttrace_export.otlp.encode import span_ids, to_json

FIRST_DELAY_SECONDS = 0.1
LONGEST_DELAY_SECONDS = 10.0
# An endpoint that has never answered is more likely mistyped than restarting, so it gets only this long.
NEVER_REACHED_SECONDS = 3.0
# Requests go one at a time until the receiver has taken this many, so a misconfigured export stops early.
_WARM_UP_BATCHES = 8
_MAX_BYTES_IN_FLIGHT = 16 << 20
_KEPT_WARNINGS = 20
# A receiver that refuses so many single spans from all over a batch, and accepts none, refuses everything.
_SINGLE_TRIES = 8


@dataclass
class DeliveryTally:
    """What became of the spans that were sent."""

    exported: int = 0
    rejected: int = 0
    sample_trace_id: str | None = None
    rejection: str = ""
    """What the receiver said of the first spans that it rejected."""
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None
    retryable: bool = False
    """The failure was an outage or a busy receiver, and not a refusal, so trying later may work."""
    retry_after: float = 0
    """The seconds that the receiver asked us to wait, when we gave up."""
    reached: bool = False
    """The receiver has answered, so an outage gets all of `--retry-for`."""

    def add(self, other: "DeliveryTally") -> None:
        self.exported += other.exported
        self.rejected += other.rejected
        self.sample_trace_id = self.sample_trace_id or other.sample_trace_id
        self.rejection = self.rejection or other.rejection
        self.warnings = list(dict.fromkeys(self.warnings + other.warnings))[:_KEPT_WARNINGS]
        self.reached |= other.reached
        if self.failure is None:
            self.failure, self.retryable, self.retry_after = other.failure, other.retryable, other.retry_after


class Delivery:
    """Sends from threads of its own. After a failure it takes spans, and sends none.

    The transport is only borrowed: whoever made it closes it, and may lend it to the next `Delivery`.
    """

    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        tally: DeliveryTally,
        on_answered: Callable[[list[bytes]], None] | None = None,
        on_wait: Callable[[str], None] | None = None,
        *,
        isolate: bool = False,
    ) -> None:
        """`on_answered` gets the spans that need not be sent again, be they accepted or rejected for good.
        Without it, a span that is too large by itself stops the export.
        With `isolate`, a request that is refused as invalid is halved until its bad spans are found.
        """
        self._transport, self._settings, self._tally = transport, settings, tally
        self._on_answered, self._on_wait, self._isolate = on_answered, on_wait, isolate
        self._batcher = Batcher(settings)
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._closed = False
        self._in_flight = self._bytes_in_flight = self._quick_answers = 0
        self._said_waiting_at = float("-inf")
        self._launched_at = time.monotonic()

    def add(self, origin: Origin, spans: list[bytes]) -> None:
        if not self._stopped.is_set():
            for batch in self._batcher.add(origin, spans):
                self._launch(batch)

    def finish(self) -> None:
        for batch in self._batcher.drain():
            self._launch(batch)
        with self._changed:
            self._changed.wait_for(self._is_idle)

    def close(self, wait: float = 2.0) -> None:
        """Stop sending, and `wait` for the answers that are on their way. The tally is final after this.

        Any thread may call it, and again: `add` and `finish` then return, though a receiver stays silent.
        """
        self._stopped.set()
        with self._changed:
            self._changed.wait_for(self._is_idle, wait)
            self._closed = True
            self._changed.notify_all()

    def _is_idle(self) -> bool:
        return self._closed or not self._in_flight

    def _has_room(self) -> bool:
        most = self._settings.max_in_flight if self._transport.concurrent else 1
        window = max(1, min(most, self._quick_answers - _WARM_UP_BATCHES + 2))
        return self._in_flight < window and self._bytes_in_flight < _MAX_BYTES_IN_FLIGHT

    def _launch(self, batch: Batch) -> None:
        if rate := self._settings.max_spans_per_second:
            # A batch waits for its own time, the first one too, so the rate holds over deliveries in turn.
            self._stopped.wait(self._launched_at + batch.count / rate - time.monotonic())
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._has_room())
            if self._stopped.is_set():
                return
            self._launched_at = time.monotonic()
            self._in_flight += 1
            self._bytes_in_flight += batch.size
        # A daemon, so that an interrupted export need not outwait a silent receiver.
        threading.Thread(target=self._deliver_in_thread, args=(batch,), daemon=True).start()

    def _deliver_in_thread(self, batch: Batch) -> None:
        try:
            self._deliver(batch)
        except FatalError as error:
            self._fail(str(error))
        except Exception as error:  # On this thread it would otherwise lose a batch unseen.
            self._fail(f"sending to {self._transport.name} failed: {self._settings.cite(repr(error))}")
        finally:
            with self._changed:
                self._in_flight -= 1
                self._bytes_in_flight -= batch.size
                self._changed.notify_all()

    def _deliver(self, whole: Batch) -> None:
        """Halve what is too large or invalid, until each part is accepted or is a single span.

        Such a span counts as rejected only if others of its batch are accepted. If none is, the fault may
        lie in a setting, so the export fails and a later one sends them all again.
        """
        parts, any_accepted = [whole], False
        refused: list[tuple[Batch, str]] = []
        while parts and not self._stopped.is_set():
            batch = parts.pop()
            answer = self._send_batch(batch)
            if isinstance(answer, Accepted):
                any_accepted = True
                self._count(batch, answer)
            elif isinstance(answer, Refused) and not (answer.blames_spans and self._isolate):
                message = f"sending to {self._transport.name} failed: {answer.reason}"
                self._fail(message, answer.retryable, answer.wait)
            elif batch.count > 1:
                parts += reversed(batch.halves())
            elif isinstance(answer, TooLarge | Refused):
                why = f"refused even one span of {batch.size:,} bytes ({answer.reason})"
                if isinstance(answer, TooLarge):
                    why += "; if that is its size limit, lower --max-request-bytes to have long values cut"
                refused.append((batch, f"it {why}"))
                all_refused = not any_accepted and len(refused) == min(whole.count, _SINGLE_TRIES)
                if all_refused or not self._on_answered:
                    raise FatalError(f"{self._transport.name} {why}")
                # Bad spans come in runs, so the largest part, which is tried next, is the likeliest to pass.
                parts.sort(key=lambda part: part.count)
        for batch, why in () if self._stopped.is_set() else refused:
            self._count(batch, Accepted(1, why))

    def _send_batch(self, batch: Batch) -> Answer:
        if batch.size > self._batcher.max_bytes and batch.count > 1:
            return TooLarge("over the limit that an earlier answer showed")
        request, json_limit = batch.request(), self._settings.max_json_bytes
        if json_limit and len(request := to_json(request)) > json_limit and batch.count > 1:
            answer: Answer = TooLarge("too long as JSON")
        else:
            answer = self._send_with_retries(request)
        if isinstance(answer, TooLarge) and batch.count > 1:
            self._batcher.max_bytes = min(self._batcher.max_bytes, batch.size * 6 // 10)
        return answer

    def _send_with_retries(self, request: bytes) -> Answer:
        """Returns `Retry` only if the export was stopped while we waited."""
        began, backoff = time.monotonic(), FIRST_DELAY_SECONDS
        while isinstance(answer := self._send(request), Retry):
            budget, reached = self._settings.retry_for, self._tally.reached
            left = began + (budget if reached else min(budget, NEVER_REACHED_SECONDS)) - time.monotonic()
            if left <= answer.wait:
                return Refused(self._why_retrying_ended(answer), retryable=True, wait=answer.wait)
            delay = max(answer.wait, min(backoff * random.uniform(0.5, 1), left))
            backoff = min(backoff * 2, LONGEST_DELAY_SECONDS)
            if self._on_wait and reached and time.monotonic() - self._said_waiting_at > 5:
                self._said_waiting_at = time.monotonic()
                self._on_wait(f"{self._transport.name}: {answer.reason}; waiting {delay:.1f} s to retry")
            if self._stopped.wait(delay):
                break
        return answer

    def _send(self, request: bytes) -> Answer:
        began = time.monotonic()
        answer = self._transport.send(request)
        # Requests queue at a slow receiver, so more of them at once would only run into the timeout.
        quick = isinstance(answer, Accepted) and time.monotonic() - began < self._settings.timeout / 10
        with self._changed:
            self._tally.reached |= not self._closed and (not isinstance(answer, Retry) or answer.answered)
            self._quick_answers = self._quick_answers + 1 if quick else 0
        return answer

    def _why_retrying_ended(self, answer: Retry) -> str:
        if not self._tally.reached:
            return f"it cannot be reached ({answer.reason}); {answers.connection_hint(self._settings)}"
        wait = f"it asks us to wait {answer.wait:,.0f} s, and " if answer.wait >= 1 else ""
        return f"{answer.reason}; {wait}we retry for at most {self._settings.retry_for:g} s (see --retry-for)"

    def _count(self, batch: Batch, answer: Accepted) -> None:
        spans, rejected = batch.spans, min(max(answer.rejected, 0), batch.count)
        tally = DeliveryTally(batch.count - rejected, rejected)
        if rejected:
            tally.rejection = answer.message
        else:
            tally.sample_trace_id = span_ids(spans[:1])[0][0].hex()
            tally.warnings = [answer.message] if answer.message else []
        with self._changed:
            if not self._closed:
                self._tally.add(tally)
                if self._on_answered:
                    self._on_answered(spans)

    def _fail(self, message: str, retryable: bool = False, retry_after: float = 0) -> None:
        with self._changed:
            if not self._closed:
                self._tally.add(DeliveryTally(failure=message, retryable=retryable, retry_after=retry_after))
            self._stopped.set()


def rejection_message(tally: DeliveryTally) -> str:
    return f"the receiver rejected {count(tally.rejected, 'span')}: {tally.rejection or 'it gave no reason'}"


class JsonLinesTransport:
    """Writes requests to a file as OTLP/JSON lines, in place of sending them."""

    concurrent = False

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        self._file = file

    def send(self, request: bytes) -> Answer:
        line = request + b"\n"
        if len(line) >= LINE_LIMIT_BYTES:
            return Refused(
                f"one span and its resource come to {len(line):,} bytes, and a line must be under 1 MiB"
            )
        try:
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            return Refused(reason(error))
        return Accepted()

    def close(self) -> None:
        """The file belongs to whoever opened it."""


def connect(settings: Settings) -> Transport:
    """The transport that the settings name. Each is imported here, as each is slow to import."""
    make: Callable[[Settings], Transport]
    if settings.protocol == GRPC and settings.sdk_exporter:
        from agenttrace_export.delivery.stock_exporters import StockGrpcTransport as make
    elif settings.protocol == GRPC:
        from agenttrace_export.delivery.grpc_transport import GrpcTransport as make
    elif settings.sdk_exporter:
        from agenttrace_export.delivery.stock_exporters import StockHttpTransport as make
    else:
        from agenttrace_export.delivery.http_transport import HttpTransport as make
    try:
        return make(settings)
    except (RuntimeError, ValueError, OSError) as error:
        raise FatalError(f"cannot send to {settings.shown_url}: {settings.cite(str(error))}") from None
