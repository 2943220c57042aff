"""What `export --follow` prints while it runs: a line now and then, and at once when something is wrong."""

import _thread
import gc
import signal
import threading
import time

from agenttrace_export.api.following.follower import Follower, FollowOptions
from agenttrace_export.api.summary import Exit, ExportSummary
from agenttrace_export.cli.console import Console, stop_signals
from agenttrace_export.model.text import count

_EVERY_SECONDS = 60


def new_follower(paths: tuple[str, ...], options: FollowOptions, console: Console) -> Follower:
    """Call it within `Console.working`, whose signals it turns into a normal stop."""
    stop = threading.Event()
    follower = Follower(paths, options, console, stop, StatusLines(console, stop))
    for number in stop_signals():
        if callable(signal.getsignal(number)):
            # The event is set from another thread, since the interrupted one may hold its lock.
            signal.signal(number, lambda *_: _thread.start_new_thread(stop.set, ()))
    return follower


class TimedConsole(Console):
    """Begins each line with the time."""

    def write(self, line: str) -> None:
        super().write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {line}")


class StatusLines:
    """Is called with the summary of each pass."""

    def __init__(self, console: Console, stop: threading.Event) -> None:
        self._console, self._stop = console, stop
        self._said_at = float("-inf")
        self._failing = False
        self._exported = 0

    def __call__(self, summary: ExportSummary) -> None:
        now = time.monotonic()
        self._exported += summary.spans_exported
        exported = f"{count(self._exported, 'span')} exported to {summary.destination}"
        counts = f"{exported}, {summary.spans_held_back:,} held back"
        # A pass that failed will be made again, and will find its diagnostics again.
        failed = summary.exit_code == Exit.FAILED and bool(summary.spans_unsent or not summary.totals_known)
        if failed and self._stop.is_set():
            return
        if not failed:
            self._console.diagnostics(summary.diagnostics, summary.diagnostic_counts)
            if summary.exit_code == Exit.FAILED:
                self._console.error(str(summary.error))
        if failed != self._failing or now - self._said_at > _EVERY_SECONDS:
            self._said_at = now
            if failed:
                when = "goes on" if self._failing else "begins"
                waiting = f"{summary.spans_unsent:,} waiting"
                self._console.error(f"an outage {when}: {summary.error} ({counts}, {waiting})")
            elif self._failing:
                self._console.write(f"the outage has ended: {counts}")
            else:
                self._console.note(f"following: {counts}")
        self._failing = failed
        # The command collects rarely. What a pass leaves behind is young, so this is quick.
        gc.collect(1)
