"""Records grouped by run, on disk.

A spill file is a fixed number of buckets, one after another, and a run always hashes to the same bucket.
So the same stretch of buckets from every file, a partition, holds whole runs, however much input there was.
"""

import struct
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from agenttrace_export.formats.registry import FORMATS
from agenttrace_export.pipeline.scratch import Scratch

_BUCKET_BITS = 10
BUCKETS = 1 << _BUCKET_BITS
# What a writer holds before it writes a file, and what one build task aims to load.
FILE_BYTES = 5 << 20
PARTITION_BYTES = 768 << 10

# A run is built in memory. Real ones have tens of records, and a long agent loop some thousands.
MAX_RUN_RECORDS = 500_000
MAX_RUN_BYTES = 256 << 20

# A group is some records of one run: this header, the run's key, and the records as one MessagePack array.
_HEADER = struct.Struct("<III")  # The sizes of the key and of the array, and the number of records.
encode = msgspec.msgpack.Encoder().encode
_DECODERS = [msgspec.msgpack.Decoder(list[each.record_type]).decode for each in FORMATS]  # type: ignore[name-defined]


def decoder_for(key: bytes) -> Callable[[bytes | memoryview], list[Any]]:
    """Reads back an array of the records of a run or a stream. A key begins with its format's number."""
    return _DECODERS[key[0]]


class SpillFile(Struct, frozen=True):
    name: str
    offsets: "array[int]"
    """Where each bucket begins, and lastly the file's size."""
    formats: set[int]
    """The numbers of the formats whose records it holds."""


class Partition(Struct, frozen=True):
    extents: list[tuple[str, int, int]]
    """File names, each with a start and an end."""
    size: int


class SpilledRun(Struct, gc=False):
    records: int
    size: int
    arrays: list[bytes]
    """The run's encoded records. If the run is too large, only the first array is kept."""
    too_large: bool = False

    def decoded(self, key: bytes) -> list[Any]:
        decode, records = decoder_for(key), []
        for encoded in self.arrays:
            records += decode(encoded)
        return records


class SpillWriter:
    def __init__(self, scratch: Scratch, *, level: int = 0) -> None:
        self._scratch = scratch
        self._shift = level * _BUCKET_BITS
        self._buckets = [bytearray() for _ in range(BUCKETS)]
        self._size = 0
        self._files: list[SpillFile] = []
        self._formats: set[int] = set()

    def add(self, key: bytes, records: list[Any]) -> None:
        self.add_encoded(key, len(records), encode(records))

    def add_encoded(self, key: bytes, records: int, encoded: bytes) -> None:
        group = _HEADER.pack(len(key), len(encoded), records) + key + encoded
        self._buckets[(crc32(key) >> self._shift) % BUCKETS] += group
        self._size += len(group)
        self._formats.add(key[0])
        if self._size >= FILE_BYTES:
            self.finish()

    def finish(self) -> list[SpillFile]:
        """Write what is held as a file. Returns every file so far."""
        if self._size:
            offsets = array("I", accumulate(map(len, self._buckets), initial=0))
            self._files.append(SpillFile(self._scratch.write(self._buckets), offsets, self._formats))
            self._buckets, self._size = [bytearray() for _ in range(BUCKETS)], 0
        return self._files


def partitions(files: list[SpillFile]) -> Iterator[Partition]:
    """Stretches of buckets of about `PARTITION_BYTES`, or single buckets where they are larger."""
    totals = list(map(sum, zip(*(file.offsets for file in files), strict=True)))
    first = 0
    for last in range(1, len(totals)):
        size = totals[last] - totals[first]
        if size and (last == BUCKETS or totals[last + 1] - totals[first] > PARTITION_BYTES):
            extents = ((file.name, file.offsets[first], file.offsets[last]) for file in files)
            yield Partition([(name, start, end) for name, start, end in extents if start < end], size)
            first = last


def groups(scratch: Scratch, partition: Partition) -> Iterator[tuple[bytes, int, bytes]]:
    for extent in partition.extents:
        data, position = scratch.read(*extent), 0
        while position < len(data):
            key_size, array_size, records = _HEADER.unpack_from(data, position)
            array_start = position + _HEADER.size + key_size
            position = array_start + array_size
            yield data[array_start - key_size : array_start], records, data[array_start:position]


def load(scratch: Scratch, partition: Partition) -> dict[bytes, SpilledRun]:
    """The runs of a partition, still encoded, so that only one at a time need be objects."""
    runs: dict[bytes, SpilledRun] = {}
    for key, records, encoded in groups(scratch, partition):
        if run := runs.get(key):
            run.records += records
            run.size += len(encoded)
            run.arrays.append(encoded)
        else:
            run = runs[key] = SpilledRun(records, len(encoded), [encoded])
        if run.records > MAX_RUN_RECORDS or run.size > MAX_RUN_BYTES:
            run.too_large = True
            del run.arrays[1:]
    return runs


def run_sizes(scratch: Scratch, files: list[SpillFile]) -> Iterator[tuple[bytes, int]]:
    """The key of each run, with the number of its records."""
    for partition in partitions(files):
        sizes: Counter[bytes] = Counter()
        for key, records, _ in groups(scratch, partition):
            sizes[key] += records
        yield from sizes.items()


def split(scratch: Scratch, partition: Partition) -> list[SpillFile]:
    """Spill an overgrown bucket again, by other bits of the hash."""
    writer = SpillWriter(scratch, level=1)
    for group in groups(scratch, partition):
        writer.add_encoded(*group)
    return writer.finish()
