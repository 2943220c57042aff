"""Records that name no run, kept on disk in the order in which they were logged."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby, islice, product
from operator import attrgetter, gt, lt
from typing import Any

from msgspec import Struct, field

from agenttrace_export.model.positions import Position
from agenttrace_export.pipeline.records import WRITER_MARK, split_key
from agenttrace_export.pipeline.scratch import Scratch
from agenttrace_export.pipeline.spill import FILE_BYTES, decoder_for, encode
from agenttrace_export.read.pieces import Section

# A stretch is read whole, and one of each log that overlaps in time is in memory at once.
_STRETCH_BYTES = 1 << 20
_MERGED_AT_ONCE = 1000
# A record is compared with those of this many earlier stretches at most, which a shuffled log would exceed.
_MOST_COMPARED = 16

_time = attrgetter("time_ns")
_identity = attrgetter("time_ns", "event_id", "type")


class Stretch(Struct, array_like=True):
    """Consecutive records of one stream in one log, as some MessagePack arrays in a scratch file."""

    stream: bytes
    section: Position
    log: str
    earliest_ns: int
    latest_ns: int
    last_ns: int
    sizes: list[int] = field(default_factory=list)
    unwritten: bytearray = field(default_factory=bytearray)
    """Its arrays, until they are in the file."""
    file: str = ""
    start: int = 0
    steps_back: int = 0
    steps_forward: int = 0
    """How many of its records are earlier, and how many later, than the one before."""

    def overlaps(self, other: "Stretch") -> bool:
        return self.earliest_ns <= other.latest_ns and other.earliest_ns <= self.latest_ns


class StreamWriter:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._open: dict[tuple[bytes, Position], Stretch] = {}
        self._held: list[Stretch] = []
        self._size = 0
        self._written: list[Stretch] = []

    def add(self, section: Section, stream: bytes, records: list[Any]) -> None:
        times, array, key = list(map(_time, records)), encode(records), (stream, section.start)
        stretch = self._open.get(key)
        if stretch is None or len(stretch.unwritten) > _STRETCH_BYTES:
            stretch = self._open[key] = Stretch(*key, section.name, times[0], times[0], times[0])
            self._held.append(stretch)
        stretch.earliest_ns = min(stretch.earliest_ns, min(times))
        stretch.latest_ns = max(stretch.latest_ns, max(times))
        before, stretch.last_ns = [stretch.last_ns, *times], times[-1]
        stretch.steps_back += sum(map(gt, before, times))
        stretch.steps_forward += sum(map(lt, before, times))
        stretch.sizes.append(len(array))
        stretch.unwritten += array
        self._size += len(array)
        if self._size >= FILE_BYTES:
            self.finish()

    def finish(self) -> list[Stretch]:
        """Write what is held as a file. Returns every stretch so far."""
        if self._held:
            file, start = self._scratch.write(each.unwritten for each in self._held), 0
            for stretch in self._held:
                stretch.file, stretch.start, stretch.unwritten = file, start, bytearray()
                start += sum(stretch.sizes)
            self._written += self._held
            self._open, self._held, self._size = {}, [], 0
        return self._written


def may_be_same(stream: bytes, other: bytes) -> bool:
    """Whether two keys may name one stream: a renamed file has lost its subtask, and a line its pod."""
    (name, _, writer), (other_name, _, other_writer) = (
        split_key(key)[1].partition(WRITER_MARK) for key in (stream, other)
    )
    shorter, longer = sorted((name, other_name), key=len)
    same_name = shorter == longer or (shorter.endswith("/") and longer.startswith(shorter))
    return same_name and (writer == other_writer or not (writer and other_writer))


def join_copies(scratch: Scratch, streams: Mapping[bytes, list[Stretch]]) -> dict[bytes, list[Stretch]]:
    """Move each log that repeats records of a stream with a fuller name into that stream."""
    joined: dict[bytes, list[Stretch]] = {}
    for key in sorted(streams, key=lambda key: (-len(key), key)):
        fuller = [other for other in joined if may_be_same(key, other)]
        for log in _logs(streams[key]):
            originals = [other for other in fuller if _share_a_record(scratch, log, joined.get(other, []))]
            home, *others = originals or [key]
            # A copy that mixes several streams makes them one.
            joined.setdefault(home, []).extend(chain(*map(joined.pop, others), log))
    return joined


def _share_a_record(scratch: Scratch, log: list[Stretch], stream: list[Stretch]) -> bool:
    """A copy shows where it first overlaps its original, so only a few stretches are read."""
    pairs = islice((pair for pair in product(log, stream) if Stretch.overlaps(*pair)), 3)
    return any(_identities(scratch, one) & _identities(scratch, other) for one, other in pairs)


def in_order(scratch: Scratch, stretches: list[Stretch]) -> Iterator[list[Any]]:
    """The records of one stream, some at a time, and each only once.

    Within a log, its own order stands, even where its clock stepped back; but a log that was dumped newest
    first is read backwards. Logs follow each other by time, since no name says reliably which rotated file is
    the older. Where they overlap, as a copy overlaps its original, they are merged.
    """
    logs = []
    for log in _logs(stretches):
        # Dumps may have been joined in any order, so each stretch of one finds its place by its time.
        logs += [[stretch] for stretch in reversed(log)] if _is_newest_first(log) else [log]
    for overlapping in _overlapping(logs):
        if len(overlapping) == 1:
            yield from _without_repeats(scratch, overlapping[0])
        else:
            # Of two copies of a record, the one that names its subtask is kept.
            overlapping.sort(key=lambda log: -len(log[0].stream))
            merged = _merged(chain.from_iterable(_without_repeats(scratch, log)) for log in overlapping)
            while some := list(islice(merged, _MERGED_AT_ONCE)):
                yield some


def _logs(stretches: list[Stretch]) -> list[list[Stretch]]:
    return [list(log) for _, log in groupby(stretches, lambda each: (each.section.source, each.log))]


def _is_newest_first(log: list[Stretch]) -> bool:
    return sum(each.steps_back - each.steps_forward for each in log) > 0


def _period(log: list[Stretch]) -> tuple[int, int]:
    return min(each.earliest_ns for each in log), max(each.latest_ns for each in log)


def _overlapping(logs: list[list[Stretch]]) -> list[list[list[Stretch]]]:
    groups: list[list[list[Stretch]]] = []
    reached_ns = -1
    for log in sorted(logs, key=_period):
        earliest_ns, latest_ns = _period(log)
        if earliest_ns > reached_ns:
            groups.append([])
        groups[-1].append(log)
        reached_ns = max(reached_ns, latest_ns)
    return groups


def _without_repeats(scratch: Scratch, log: list[Stretch]) -> Iterator[list[Any]]:
    """A log can repeat itself, as when two fetches that overlap are written to one file."""
    for number, stretch in enumerate(log):
        earlier = list(filter(stretch.overlaps, log[:number]))[-_MOST_COMPARED:]
        if not (earlier or stretch.steps_back):
            yield from _arrays(scratch, stretch)
            continue
        records = list(chain.from_iterable(_arrays(scratch, stretch)))
        new: dict[object, Any] = {}
        if _is_newest_first([stretch]):
            records.reverse()
            records.sort(key=_time)
        for record in records:
            new.setdefault(_identity(record), record)
        for identity in chain.from_iterable(_identities(scratch, each) for each in earlier):
            new.pop(identity, None)
        yield list(new.values())


def _identities(scratch: Scratch, stretch: Stretch) -> set[object]:
    return set(map(_identity, chain.from_iterable(_arrays(scratch, stretch))))


def _arrays(scratch: Scratch, stretch: Stretch) -> Iterator[list[Any]]:
    decode, start = decoder_for(stretch.stream), 0
    data = memoryview(scratch.read(stretch.file, stretch.start, stretch.start + sum(stretch.sizes)))
    for size in stretch.sizes:
        yield decode(data[start : start + size])
        start += size


def _merged(logs: Iterable[Iterator[Any]]) -> Iterator[Any]:
    for _, at_one_time in groupby(heapq.merge(*logs, key=_time), _time):
        distinct: dict[object, Any] = {}
        for record in at_one_time:
            distinct.setdefault(_identity(record), record)
        yield from distinct.values()
