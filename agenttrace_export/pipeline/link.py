"""The phase between scan and build, for records that name no run: a stream's linker gives each one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from agenttrace_export.pipeline.records import WRITER_MARK, split_key
from agenttrace_export.pipeline.scratch import Scratch
from agenttrace_export.pipeline.spill import SpillFile, SpillWriter
from agenttrace_export.pipeline.streams import Stretch, in_order

# Small streams share a task, up to this much spill, so that each does not write a file of its own.
TASK_BYTES = 4 << 20


class Stream(Struct, frozen=True):
    key: bytes
    stretches: list[Stretch]
    saved: bytes | None = None
    """Its linker's state, as an earlier pass left it."""


def in_tasks(streams: Iterable[Stream]) -> Iterator[list[Stream]]:
    task: list[Stream] = []
    size = 0
    for stream in streams:
        task.append(stream)
        size += sum(sum(stretch.sizes) for stretch in stream.stretches)
        if size >= TASK_BYTES:
            yield task
            task, size = [], 0
    if task:
        yield task


def link(scratch: Scratch, streams: list[Stream], save: bool) -> tuple[list[SpillFile], dict[bytes, bytes]]:
    """Spill the streams' records by run. With `save`, also return the state of each stream's linker."""
    writer, states = SpillWriter(scratch), {}
    for stream in streams:
        linking = StreamLinker(stream.key, stream.saved)
        for records in in_order(scratch, stream.stretches):
            for key, group in linking.by_run(records):
                writer.add(key, group)
        if save:
            states[stream.key] = linking.linker.save()
    return writer.finish(), states


class StreamLinker:
    """One stream on its way through its format's linker."""

    def __init__(self, stream: bytes, saved: bytes | None = None) -> None:
        log_format, name = split_key(stream)
        assert log_format.linker, "a format that leaves records unlinked must have a linker"
        self.linker = log_format.linker(name.partition(WRITER_MARK)[0], saved)
        self._prefix = stream[:1]

    def by_run(self, records: list[Any]) -> Iterator[tuple[bytes, list[Any]]]:
        """Link the stream's next records, and group them by the key of their run."""
        groups: dict[str, list[Any]] = defaultdict(list)
        for run_id, record in self.linker.link(records):
            groups[run_id].append(record)
        return ((self._prefix + run_id.encode(), group) for run_id, group in groups.items())
