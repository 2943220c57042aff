"""A file that many threads and processes append whole lines to.

Each line is one `write` in append mode, which the system keeps whole. With no buffer and no lock of
ours, there is nothing for a kill to lose, for a fork to copy, or for a signal handler to deadlock on.
"""

import os
import stat
import time
from contextlib import suppress

from agenttrace_export.recorder.faults import warn

_DAY_SECONDS = 86400
# How long a burst of events may go without looking whether another program has moved the file.
_TRUST_SECONDS = 0.001
# A last line that is still unfinished after this long is not being written any more.
_WRITING_SECONDS = 0.05


def open_log(path: str, like: os.stat_result | None = None) -> int:
    """Returns a descriptor. A new file is private, or else has the group and mode of the one it replaces."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    is_new = not os.path.exists(path)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    if is_new and like and os.name == "posix":
        with suppress(PermissionError):
            os.fchown(descriptor, -1, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
    return descriptor


class _Handle:
    """Closes when the last thread that is writing to it lets go."""

    descriptor = -1

    def __init__(self, path: str, like: os.stat_result | None, *, is_first: bool) -> None:
        self.descriptor = open_log(path, like)
        self.status = os.fstat(self.descriptor)
        size = self.status.st_size
        # A crash may have left half a line. In a later file, it would be that of a thread which is writing.
        self.torn = is_first and bool(size) and os.pread(self.descriptor, 1, size - 1) != b"\n"
        if self.torn:
            time.sleep(_WRITING_SECONDS)
            self.torn = os.fstat(self.descriptor).st_size == size

    def is_intact(self) -> bool:
        """A program that becomes a daemon closes every descriptor, and its next file gets our number."""
        try:
            return os.path.samestat(os.fstat(self.descriptor), self.status)
        except OSError:
            return False

    def __del__(self) -> None:
        with suppress(OSError):
            if self.is_intact():
                os.close(self.descriptor)


class LogFile:
    def __init__(self, path: str, rotate_bytes: int | None = None, rotate_daily: bool = False) -> None:
        self._path = os.path.abspath(path)
        self._rotate_bytes = rotate_bytes
        self._rotate_daily = rotate_daily
        self._rotates = bool(rotate_bytes or rotate_daily)
        self._trusted_until = 0.0
        self._handle: _Handle | None = None
        self._latest: os.stat_result | None = None
        """The status of the file that last had the log's name. The next such file takes its mode."""
        self._last_rotation = "", 0
        """The day and number of the last rotation, so that the next need not try every name."""

    def append(self, line: bytes) -> None:
        try:
            handle = self._current(len(line))
            # After a crash or a full disk, the half line is left to stand alone.
            data = b"\n" + line if handle.torn else line
            handle.torn = os.write(handle.descriptor, data) < len(data)
            if handle.torn:
                raise OSError("only part of a line fitted")
        except OSError as error:
            warn("events are being lost: the log cannot be written", error)

    def _current(self, adding: int) -> _Handle:
        """Whoever rotated or removed the file, we go on with the one that now has the name."""
        handle, now = self._handle, time.monotonic()
        if handle and not self._rotates and now < self._trusted_until:
            return handle
        if handle and not handle.is_intact():
            # The log may be opened again under the same number, which the old handle must not close.
            handle.descriptor, handle = -1, None
        self._trusted_until = now + _TRUST_SECONDS
        try:
            self._latest = status = os.stat(self._path)
        except FileNotFoundError:
            handle, self._latest = None, os.fstat(handle.descriptor) if handle else self._latest
        else:
            rotated = self._is_due(status, adding) and self._rotate(status)
            if rotated or (handle and not os.path.samestat(handle.status, status)):
                handle = None
        if handle is None:
            handle = self._handle = _Handle(self._path, self._latest, is_first=not self._handle)
        return handle

    def _is_due(self, status: os.stat_result, adding: int) -> bool:
        is_full = self._rotate_bytes and status.st_size + adding > self._rotate_bytes
        is_old = self._rotate_daily and status.st_mtime // _DAY_SECONDS < time.time() // _DAY_SECONDS
        return status.st_size > 0 and (is_full or is_old)

    def _rotate(self, status: os.stat_result) -> bool:
        """Give the file a name such as agent.jsonl.2026-01-31.1, unless another writer is doing so."""
        import fcntl

        day = time.strftime("%Y-%m-%d", time.gmtime(status.st_mtime))
        try:
            with suppress(BlockingIOError, FileNotFoundError), open(self._path, "rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked, named = os.fstat(lock.fileno()), os.stat(self._path)
                if os.path.samestat(status, locked) and os.path.samestat(status, named):
                    number = self._last_rotation[1] + 1 if self._last_rotation[0] == day else 1
                    while os.path.lexists(name := f"{self._path}.{day}.{number}"):
                        number += 1
                    os.rename(self._path, name)
                    self._last_rotation = day, number
                return True
        except OSError as error:
            warn("the log cannot be rotated, and keeps growing", error)
        return False
