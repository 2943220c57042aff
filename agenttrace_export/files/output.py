"""An output file whose content appears whole or not at all."""

import io
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import orjson

from agenttrace_export.model.errors import FatalError, reason

STDOUT = "-"
# The Collector's `otlpjsonfile` receiver cuts a line of this length, so every line of spans is shorter.
LINE_LIMIT_BYTES = 1 << 20
_PRIVATE = 0o600


class OutputFile:
    """Writes beside the target, and takes its place on `commit`. A pipe or a device is written directly.

    With `append` it adds JSON lines to the target itself, and each `commit` keeps those written so far.
    A new file is no more readable than the files at `inputs`, and one that exists keeps its mode.
    """

    def __init__(self, path: str, *, append: bool = False, inputs: Iterable[str] = ()) -> None:
        self.name = "standard output" if path == STDOUT else path
        self.direct = path == STDOUT or (os.path.exists(path) and not os.path.isfile(path))
        self._target = path if self.direct else os.path.realpath(path)
        self._appends = append and not self.direct
        self._draft: str | None = None
        """The file to remove if nothing is committed."""
        self._kept_bytes = 0
        try:
            self.file = io.BufferedWriter(self._open(inputs))
        except OSError as error:
            raise FatalError(f"cannot write {self.name}: {reason(error)}") from error

    def _open(self, inputs: Iterable[str]) -> io.FileIO:
        if self._target == STDOUT:
            return io.FileIO(sys.stdout.fileno(), "w", closefd=False)
        if self.direct:
            return io.FileIO(self._target, "w")
        directory, base = os.path.split(self._target)
        mode = _PRIVATE if os.path.exists(self._target) else _mode_like(inputs, directory)
        opener = partial(os.open, mode=mode)
        if not self._appends:
            self._draft = os.path.join(directory, f".{base[:100]}.{os.urandom(4).hex()}.part")
            return io.FileIO(self._draft, "x", opener=opener)
        if os.path.exists(self._target):
            self._kept_bytes = _end_last_line(self._target)
        else:
            self._draft = self._target
        return io.FileIO(self._target, "a", opener=opener)

    def commit(self, rest: bytes = b"") -> None:
        try:
            self.file.write(rest)
            self.file.flush()
            if not self.direct:
                os.fsync(self.file.fileno())
            if self._appends:
                self._kept_bytes = os.fstat(self.file.fileno()).st_size
            elif self._draft:
                self.file.close()
                if os.path.exists(self._target):
                    os.chmod(self._draft, stat.S_IMODE(os.stat(self._target).st_mode))
                os.replace(self._draft, self._target)
        except OSError as error:
            raise FatalError(f"cannot write {self.name}: {reason(error)}") from error
        self._draft = None

    def close(self) -> None:
        """Throw away whatever was not committed."""
        raw = self.file.raw
        with suppress(OSError):
            if self._appends and not raw.closed and raw.seek(0, os.SEEK_END) > self._kept_bytes:
                raw.truncate(self._kept_bytes)
        # Closing the buffer would flush it, and so wait for a pipe whose reader has stalled.
        with suppress(OSError):
            raw.close()
        if self._draft:
            with suppress(OSError):
                os.unlink(self._draft)


def _mode_like(inputs: Iterable[str], directory: str) -> int:
    """The mode that lets only those read a new file in `directory` who can read every input."""
    try:
        statuses = [os.stat(0 if path == "-" else path) for path in inputs]
    except OSError:  # Such as a URL: we cannot tell who may read that.
        return _PRIVATE
    if not statuses or not all(stat.S_ISREG(each.st_mode) for each in statuses):
        return _PRIVATE
    if all(each.st_mode & 0o044 == 0o044 for each in statuses):
        return 0o666  # The umask narrows it.
    parent = os.stat(directory)
    group = parent.st_gid if parent.st_mode & stat.S_ISGID else os.getegid()
    shared = all(
        each.st_mode & stat.S_IRGRP and (each.st_gid == group or each.st_mode & stat.S_IROTH)
        for each in statuses
    )
    return 0o660 if shared else _PRIVATE


def _end_last_line(path: str) -> int:
    """Make a file end in a line break, and return its size.

    Half a JSON object is what a kill leaves. It was never committed, so it goes. Any other text stays.
    """
    with open(path, "r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - LINE_LIMIT_BYTES, 0))
        last = file.read().rpartition(b"\n")[2]
        try:
            orjson.loads(last)
        except orjson.JSONDecodeError:
            if last.startswith(b"{") and len(last) < LINE_LIMIT_BYTES:
                return file.truncate(size - len(last))
        return size + file.write(b"\n" if last else b"")
