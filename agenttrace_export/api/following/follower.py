"""`follow`: a loop around an export that goes on from its state: when to make one, and when to stop."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from threading import Event, Thread

from typing_extensions import Unpack

from agenttrace_export.api.account import Account
from agenttrace_export.api.following.metrics import Metrics
from agenttrace_export.api.options import Paths, path_list
from agenttrace_export.api.plan import ExportOptions, ExportPlan
from agenttrace_export.api.state import IncrementalExport
from agenttrace_export.api.summary import ExportFailedError, ExportSummary
from agenttrace_export.delivery.sending import DeliveryTally
from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.options import WaitTimes
from agenttrace_export.model.text import quote
from agenttrace_export.model.times import SECOND
from agenttrace_export.pipeline.passes import Observer
from agenttrace_export.stats.figures import measure

POLL_SECONDS = 1.0
# Looking at many files takes time. Polls are spaced so that it is at most this share, up to the limit.
_LOOKING_SHARE = 0.01
_LONGEST_POLL_SECONDS = 4.0
# A pass retries a batch for no longer than this, so that an outage soon shows in the output and the metrics.
_RETRY_SECONDS = 10.0
# The pause after a failed pass doubles up to the first. A long backlog or the receiver can raise it further.
_USUAL_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 8.0, 240.0
# Even if nothing changes, a pass notes that the logs are still there.
_FULL_PASS_EVERY_NS = 3600 * SECOND
# A file that failed is read again from its start, so the wait for that doubles from here, up to the above.
FIRST_REREAD_NS = 5 * SECOND
# Seconds that the last pass may take after a stop. Kubernetes allows 30 before it kills.
LAST_PASS_SECONDS, _FLUSHING_SECONDS = 3.0, 20.0
# A pipe cannot give its runs again, so without a state file they need not be remembered for long.
_PIPE_RETENTION_SECONDS = 86400
# The loop counts as stuck after this long with no sign of life, beyond the timeout of one request.
_STUCK_SECONDS = 300

OnPass = Callable[[ExportSummary], object]


class FollowOptions(ExportOptions, total=False):
    metrics: str | int | None
    flush_on_stop: bool


def follow(
    paths: Paths,
    *,
    stop: Event | None = None,
    on_pass: OnPass | None = None,
    **options: Unpack[FollowOptions],
) -> ExportSummary:
    """Export growing logs until `stop` is set, or until every input is a pipe that has ended.

    `on_pass` gets the summary of each pass, also of one that failed and will be made again. The result sums
    up all of them. Raises as `export` does, and `ExportFailedError` only if trying again cannot help.
    """
    follower = Follower(paths, options, Observer(), stop or Event(), on_pass)
    follower.run()
    if follower.gave_up:
        raise ExportFailedError(follower.summary())
    return follower.summary()


class _FollowerObserver(Observer):
    """Passes on each notice once and a wait once a minute, and ends a pass that outlasts a stop."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._said: set[str] = set()
        self._waited_at = float("-inf")
        self.alive_at = time.time()
        self.overdue = False

    def progress(self, phase: str, done: int, total: int) -> None:
        self.alive_at = time.time()
        if self.overdue:
            raise FatalError("stopped before every span was sent")

    def notice(self, message: str) -> None:
        # Many notices hold a count, or the name of a rotated file, and are no news when only that changes.
        if (wording := re.sub(r"[\d,]+|s\b", "", message)) not in self._said:
            self._said.add(wording)
            self._observer.notice(message)

    def waiting(self, message: str) -> None:
        self.alive_at = time.time()
        if time.monotonic() - self._waited_at > 60:
            self._waited_at = time.monotonic()
            self._observer.waiting(message)


class Follower:
    def __init__(
        self, paths: Paths, options: FollowOptions, observer: Observer, stop: Event, on_pass: OnPass | None
    ) -> None:
        metrics, self._flushes = options.pop("metrics", None), options.pop("flush_on_stop", False)
        self._plan = plan = ExportPlan(options, follows=True)
        self._address = None if metrics is None else _listening_address(str(metrics))
        self._observer, self._stop, self._on_pass = _FollowerObserver(observer), stop, on_pass
        self._export = IncrementalExport(path_list(paths), plan, self._observer)
        self._inputs = self._export.inputs
        if not plan.state:
            if self._inputs.paths:
                raise ValueError("--follow on files needs --state FILE, or a restart would resend them")
            plan.retention_seconds = min(plan.retention_seconds, _PIPE_RETENTION_SECONDS)
        self._account = Account(plan)
        """The sum of all the passes so far."""
        self._wake = Event()
        self._full_pass_at_ns = 0
        """When to make a pass even if nothing has changed, and to try unreadable files again."""
        self._reread_after_ns = FIRST_REREAD_NS
        self._failures = 0
        """How many passes in a row have failed."""
        self.gave_up = False
        self._metrics: Metrics | None = None

    def run(self) -> None:
        ended = Event()
        try:
            with ExitStack() as resources:
                if self._address:
                    self._plan.measure = measure
                    self._metrics = Metrics(self._address, self._export, self._is_alive)
                    resources.callback(self._metrics.close)
                self._export.open(resources)
                self._inputs.open_pipes(resources, self._wake.set)
                resources.callback(ended.set)
                Thread(target=self._await_stop, args=[ended], daemon=True).start()
                self._loop()
        except FatalError as error:
            failed = Account(self._plan, due=self._account.unsent, tally=DeliveryTally(failure=str(error)))
            self._account, self.gave_up = self._account.then(failed), True

    def _is_alive(self) -> bool:
        last_sign = max(self._observer.alive_at, self._export.accepted_at)
        return time.time() - last_sign < _STUCK_SECONDS + self._plan.settings.timeout

    def _await_stop(self, ended: Event) -> None:
        """On a thread of its own: after a stop, cut off a pass that takes too long."""
        while not self._stop.wait(POLL_SECONDS):
            if ended.is_set():
                return
        self._wake.set()
        if not ended.wait(_FLUSHING_SECONDS if self._flushes else LAST_PASS_SECONDS):
            self._observer.overdue = True
            self._export.stop_sending()

    def _loop(self) -> None:
        retry_seconds, seen = self._plan.settings.retry_for, None
        while not (self.gave_up or (self._observer.overdue and self._failures)):
            self._wake.clear()
            self._observer.alive_at = time.time()
            if (stopping := self._stop.is_set()) or self._inputs.ended:
                self._make_last_pass(stopping, retry_seconds)
                self.gave_up |= bool(self._failures and not stopping)
                return
            began, files = time.thread_time(), self._look()
            poll = min((time.thread_time() - began) / _LOOKING_SHARE, _LONGEST_POLL_SECONDS)
            began, full_pass = time.monotonic(), time.time_ns() >= self._full_pass_at_ns
            if files != seen or self._failures or full_pass or time.time_ns() >= self._account.due_ns:
                seen = files
                self._make_pass(min(retry_seconds, _RETRY_SECONDS), retry_faulty=full_pass)
            if not self._failures:
                self._wake.wait(max(poll, POLL_SECONDS))
            elif not self.gave_up:
                self._stop.wait(self._pause(time.monotonic() - began - _RETRY_SECONDS))

    def _pause(self, working_seconds: float) -> float:
        """The next pass reads the whole backlog again, so it must not take up all the time."""
        doubling = min(POLL_SECONDS * 2 ** min(self._failures - 1, 8), _USUAL_PAUSE_SECONDS)
        return min(max(doubling, working_seconds, self._account.tally.retry_after), _LONGEST_PAUSE_SECONDS)

    def _look(self) -> object:
        """Equal results mean that no file has changed. The next pass reports any error."""
        with suppress(FatalError):
            files, _ = self._inputs.look(self._export.database)
            return [(file.location, file.source.size, file.source.stamp) for file in files]
        return object()

    def _make_last_pass(self, stopping: bool, retry_seconds: float) -> None:
        plan, waits = self._plan, self._plan.pass_options.waits
        for spool in self._inputs.spools:
            spool.ended.set()
        if stopping:
            # A flush is the last chance, so it waits even for a receiver that has never answered.
            self._export.account.tally.reached = True
            retry_seconds = _FLUSHING_SECONDS if self._flushes else 0
        if not plan.state or (stopping and self._flushes):
            waits = WaitTimes()
        elif waits.grace_ns != waits.settle_ns:
            # There may be no restart, so a run that is over gets the least grace, unless the user set one.
            waits = replace(waits, grace_ns=1)
        plan.pass_options = replace(plan.pass_options, waits=waits)
        self._make_pass(retry_seconds, retry_faulty=False)

    def _make_pass(self, retry_seconds: float, *, retry_faulty: bool) -> None:
        plan = self._plan
        plan.settings, plan.retry_faulty = replace(plan.settings, retry_for=retry_seconds), retry_faulty
        account = self._account.news_in(self._export.next_pass())
        self._account = self._account.then(account)
        if account.committed:
            self._failures = 0
            if account.loss:
                self._full_pass_at_ns = time.time_ns() + self._reread_after_ns
                self._reread_after_ns = min(2 * self._reread_after_ns, _FULL_PASS_EVERY_NS)
            elif retry_faulty:
                self._full_pass_at_ns = time.time_ns() + _FULL_PASS_EVERY_NS
                self._reread_after_ns = FIRST_REREAD_NS
        else:
            self._failures += 1
            self.gave_up = self._cannot_recover(self._account.tally)
        if self._metrics:
            self._metrics.update(self._account, account)
        if self._on_pass:
            self._on_pass(replace(account, why_no_run=None).summary())

    def _cannot_recover(self, tally: DeliveryTally) -> bool:
        # To go on without a ledger would send the same spans again and again.
        if self._export.database.has_failed:
            return True
        # A refusal of the very first spans is a wrong setting, and an output file does not recover.
        refused = tally.failure is not None and not (tally.retryable or self._observer.overdue)
        return refused and bool(self._plan.output or not tally.exported)

    def summary(self) -> ExportSummary:
        # Files may yet get a run. Pipes that have ended will not.
        no_run = self._inputs.ended and not self._account.counts.found_any
        account = self._account if no_run else replace(self._account, why_no_run=None)
        return account.summary(resumable=not (self.gave_up or self._flushes or self._inputs.spools))


def _listening_address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"--metrics needs PORT or HOST:PORT, not {quote(text)}")
    return host.strip("[]") or "127.0.0.1", int(port)
