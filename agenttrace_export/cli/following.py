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


class FollowerConsole(Console):
    """Begins each line with the time."""

    def __init__(self, *, quiet: bool, verbose: bool) -> None:
        super().__init__(quiet=quiet, verbose=verbose, reports_once=True)
        self._stop = threading.Event()
        self._said_at = float("-inf")
        self._failing = False
        self._exported = 0

    def new_follower(self, paths: tuple[str, ...], options: FollowOptions) -> Follower:
        """Call it within `working`, whose signals it turns into a normal stop."""
        follower = Follower(paths, options, self, self._stop, self._report_pass)
        for number in stop_signals():
            if callable(signal.getsignal(number)):
                # The event is set from another thread, since the interrupted one may hold its lock.
                signal.signal(number, lambda *_: _thread.start_new_thread(self._stop.set, ()))
        return follower

    def write(self, line: str) -> None:
        super().write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {line}")

    def _report_pass(self, summary: ExportSummary) -> None:
        now = time.monotonic()
        self._exported += summary.spans_exported
        exported = f"{count(self._exported, 'span')} exported to {summary.destination}"
        counts = f"{exported}, {summary.spans_held_back:,} held back"
        # A pass that failed will be made again, and will find its diagnostics again.
        failed = summary.exit_code == Exit.FAILED and bool(summary.spans_unsent or not summary.totals_known)
        if failed and self._stop.is_set():
            return
        if not failed:
            self.diagnostics(summary.diagnostics, summary.diagnostic_counts)
            if summary.exit_code == Exit.FAILED:
                self.error(str(summary.error))
        if failed != self._failing or now - self._said_at > _EVERY_SECONDS:
            self._said_at = now
            if failed:
                when = "goes on" if self._failing else "begins"
                self.error(f"an outage {when}: {summary.error} ({counts}, {summary.spans_unsent:,} waiting)")
            elif self._failing:
                self.write(f"the outage has ended: {counts}")
            else:
                self.note(f"following: {counts}")
        self._failing = failed
        # The command collects rarely. What a pass leaves behind is young, so this is quick.
        gc.collect(1)
