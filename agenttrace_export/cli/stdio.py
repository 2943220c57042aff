"""The standard streams as they really come: closed, full, or with a reader that has left."""

import io
import json
import os
import select
import sys
from collections.abc import Iterable
from typing import Any

from agenttrace_export.model.errors import FatalError, reason

# After a signal, a reader that takes nothing for this long has stalled.
_STALLED_AFTER_SECONDS = 1.0
# A closed stream's number would go to the next file that we open. Its stand-in fails as it would.
_STAND_INS = (("stdin", os.O_WRONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_WRONLY, "w"))


class _NeverFailingFile(io.FileIO):
    """Standard error, as a file whose writes never fail."""

    timeout: float | None = None
    """How long a write waits for its reader. None is for ever."""

    def write(self, data: Any) -> int:
        try:
            if self.timeout is None:
                return super().write(data) or len(data)
            self._write_while_read(data)
        except OSError:
            pass
        except KeyboardInterrupt:
            stop_waiting_for_reader()
            raise
        return len(data)

    def _write_while_read(self, data: Any) -> None:
        # A pipe that is ready takes this much without blocking.
        for start in range(0, len(data), select.PIPE_BUF):
            if not select.select([], [self], [], self.timeout)[1]:
                self.timeout = 0
                return
            super().write(data[start : start + select.PIPE_BUF])


def stop_waiting_for_reader() -> None:
    """From now on, drop what standard error does not take, so that a stalled reader cannot block the exit."""
    # Windows cannot ask whether a pipe is ready.
    if os.name != "nt":
        _NeverFailingFile.timeout = _STALLED_AFTER_SECONDS


def prepare_streams() -> None:
    """After this, no write to standard error can fail: a message that nobody reads must not end the work."""
    for name, flags, mode in _STAND_INS:
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    raw = _NeverFailingFile(2, "w", closefd=False)
    sys.stderr = io.TextIOWrapper(raw, sys.stderr.encoding, "backslashreplace", write_through=True)


def write_out(texts: Iterable[str]) -> None:
    """Write UTF-8 to standard output, or raise `FatalError`. A reader that leaves early is no failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        sys.stdout.writelines(texts)
        sys.stdout.flush()
    except OSError as error:
        discard_output()
        if not isinstance(error, BrokenPipeError):
            raise FatalError(f"cannot write standard output: {reason(error)}") from error


def discard_output() -> None:
    """Python flushes standard output once more as it exits, and would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def json_line(value: Any) -> str:
    """ASCII alone, so that no terminal acts on it and no shell's redirection garbles it."""
    return json.dumps(value, separators=(",", ":")).replace("\x7f", "\\u007f") + "\n"
