"""A log directory that changes as a job, logrotate and a careless operator change one."""

import gzip
import os
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

from agenttrace_export import follow
from agenttrace_export.model.times import format_timestamp
from tests.support import event, execution, step, wait_until

NAME = "events-1.log"


class GrowingLog:
    """Writes `data` to one file, a part at a time."""

    def __init__(self, directory, data, name=NAME):
        directory.mkdir(exist_ok=True)
        self.path = directory / name
        self.path.touch()
        self._data = data
        self._written = self._rotations = 0

    @property
    def done(self):
        return self._written == len(self._data)

    def append(self, size=None, *, torn=False):
        end = len(self._data) if size is None else min(self._written + size, len(self._data))
        if not torn:
            end = self._data.find(b"\n", max(end - 1, 0)) + 1 or len(self._data)
        with self.path.open("ab") as file:
            file.write(self._data[self._written : end])
        self._written = end

    def _rotated(self):
        """A writer ends its line first."""
        self.append(0)
        self._rotations += 1
        return self.path.with_name(f"{self.path.name}.{self._rotations}")

    def rename(self):
        self.path.rename(self._rotated())
        self.path.touch()

    def copytruncate(self):
        shutil.copy(self.path, self._rotated())
        self.path.write_bytes(b"")

    def rotated_files(self):
        return sorted(
            self.path.parent.glob(f"{self.path.name}.*"), key=lambda path: int(path.suffixes[1][1:])
        )

    def compress(self):
        with suppress(StopIteration):
            path = next(path for path in self.rotated_files() if path.suffix != ".gz")
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()

    def replace_in_place(self):
        """As rsync does: the same bytes, in another file."""
        shutil.copy(self.path, copy := self.path.with_name("copy"))
        copy.replace(self.path)


def age(path, seconds):
    then = time.time() - seconds
    os.utime(path, (then, then))


def zero_first_page(state, table):
    """As a power cut may."""
    with closing(sqlite3.connect(state)) as database:
        ((page,),) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
        ((size,),) = database.execute("PRAGMA page_size")
    with state.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


def finished_run(name, start, end):
    output = event("output", name, end, {}) | {"inputRunId": name}
    return [*execution(name, start, end, run=name), output]


def open_run(name, start):
    return [step("started", name, start, run=name)]


def just_now(records, seconds_ago=0):
    return [
        record | {"timestamp": format_timestamp(time.time_ns() - seconds_ago * 10**9)} for record in records
    ]


@contextmanager
def follower(receiver, paths, **options):
    """Yields the summary of each pass so far. The last is then that of the whole."""
    stop, passes = threading.Event(), []
    options |= {"protocol": receiver.protocol, "endpoint": receiver.endpoint}
    with ThreadPoolExecutor(1) as thread:
        whole = thread.submit(follow, paths, stop=stop, on_pass=passes.append, **options)
        try:
            wait_until(lambda: passes or whole.done())
            assert passes, whole.exception()
            yield passes
        finally:
            stop.set()
        passes.append(whole.result())
