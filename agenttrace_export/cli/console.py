"""Standard error: progress, diagnostics and errors. And the signals that end a command early."""

import signal
import sys
import threading
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING

import click

from agenttrace_export.cli.stdio import stop_waiting_for_reader
from agenttrace_export.model.diagnostics import Diagnostic
from agenttrace_export.model.errors import OUT_OF_MEMORY, FatalError, reason
from agenttrace_export.model.text import printable
from agenttrace_export.pipeline.executors import WorkerError
from agenttrace_export.pipeline.passes import Observer

if TYPE_CHECKING:
    from rich.progress import Progress

# An unreadable file and a run that is too large are errors, and so are always printed.
_LOSSES = {"MALFORMED_RECORD", "UNSUPPORTED_FORMAT", "LATE_RECORD", "LOG_REPLACED"}
# Work that ends sooner than this shows no bar, and never imports rich.
_BAR_AFTER_SECONDS = 0.5


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.exit_code = 128 + number


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second signal must not cut short the clean-up, which takes a few seconds at most.
    for each in stop_signals():
        signal.signal(each, signal.SIG_IGN)
    stop_waiting_for_reader()
    raise Interrupted(number)


def stop_signals() -> list[int]:
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def describe(error: BaseException) -> str:
    return f"{error.filename}: {reason(error)}" if isinstance(error, FileNotFoundError) else str(error)


class Console(Observer):
    def __init__(self, *, quiet: bool, verbose: bool, reports_once: bool = False) -> None:
        """With `reports_once`, no later command reads this input, so even `quiet` tells of a loss."""
        self._reports_once = reports_once
        self.quiet = quiet
        self._verbose = verbose
        self._state = ("Reading", 0, 0)
        self._bar: Progress | None = None

    @contextmanager
    def working(self, *, bar: bool = True) -> Iterator[None]:
        """Show progress on a terminal. A signal becomes `Interrupted`, and a crash a `FatalError`."""
        # Under nohup the hang-up is ignored, and must stay so.
        caught = [
            n for n in stop_signals() if n != getattr(signal, "SIGHUP", None) or not signal.getsignal(n)
        ]
        previous = {number: signal.signal(number, _interrupt) for number in caught}
        timer = threading.Timer(_BAR_AFTER_SECONDS, self._show_bar)
        try:
            if bar and sys.stderr.isatty() and not self.quiet:
                timer.start()
            yield
        except (FatalError, FileNotFoundError, click.ClickException):
            raise
        except MemoryError:
            raise FatalError(OUT_OF_MEMORY) from None
        except Exception as error:
            raise FatalError(self._describe_crash(error)) from error
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            if self._bar:
                self._bar.stop()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _describe_crash(self, error: Exception) -> str:
        what = error.what if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"
        if not self._verbose:
            return f"agenttrace-export crashed ({what}); --verbose shows where"
        for line in "".join(traceback.format_exception(error)).splitlines():
            self.write(line)
        return f"agenttrace-export crashed ({what})"

    def _show_bar(self) -> None:
        from rich.console import Console as RichConsole
        from rich.progress import Progress

        bar = Progress(console=RichConsole(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task("", total=None)
        bar.start()
        self._bar = bar
        self.progress(*self._state)

    def progress(self, phase: str, done: int, total: int) -> None:
        self._state = phase, done, total
        if self._bar:
            self._bar.update(self._bar.task_ids[0], description=phase, completed=done, total=total or None)

    def notice(self, message: str) -> None:
        self.waiting(f"Warning: {message}")

    def waiting(self, message: str) -> None:
        if self._bar:
            self._bar.console.out(printable(message), highlight=False)
        else:
            self.note(message)

    def note(self, message: str) -> None:
        if not self.quiet:
            self.write(message)

    def diagnostics(
        self, diagnostics: list[Diagnostic], counts: dict[str, int], told: Collection[str] = ()
    ) -> None:
        """Print one line for each code, with an example and the count. With `verbose`, print all listed.

        `told` holds the caveats that the command's answer prints, so that no diagnostic repeats one.
        """
        wanted = set(counts) if not self.quiet else set(counts) & _LOSSES if self._reports_once else set()
        for code in sorted(wanted):
            listed = [str(diagnostic) for diagnostic in diagnostics if diagnostic.code == code]
            for caveat in told:
                listed = [line.removesuffix(f": {caveat}") for line in listed]
            lines = (listed if self._verbose else listed[:1]) or [code]
            if (more := counts[code] - len(lines)) > 0:
                lines[-1] += f" (and {more:,} more{'' if self._verbose else '; --verbose lists them'})"
            for line in lines:
                self.write(line)

    def error(self, message: str) -> None:
        self.write(f"Error: {message}")

    def write(self, line: str) -> None:
        click.echo(printable(line), err=True)
