"""The logs inside zip and tar archives, one after another and without unpacking them."""

import tarfile
import tempfile
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import IO, Any

from agenttrace_export.model.errors import FatalError, reason
from agenttrace_export.read.decoding import BlockFile, blocks_of
from agenttrace_export.read.discover import holds_records
from agenttrace_export.read.names import Search, is_named_like_a_log
from agenttrace_export.read.opening import Contents, OpenSource

# A CI artifact that holds a support bundle that holds an archive of each node.
MAX_NESTING = 3
# Each member that is read has a line in memory until the end of the scan.
MAX_MEMBERS = 200_000
# Logs shrink to between a tenth and a fiftieth. A small archive can do no harm, whatever its ratio.
MAX_EXPANSION = 300
FREE_BYTES = 64 << 20

# tarfile hands over nothing of a read that runs into a cut, so its reads are kept small.
_TAR_READ_BYTES = 16 << 10
_SPOOLED_BYTES = 1 << 20

Member = tuple[str, Contents | Exception]


class ArchiveLimitError(OSError):
    """The whole archive is refused from here on."""


class ArchiveReader:
    """One archive, with all that it holds counted against its limits."""

    def __init__(
        self, archive: OpenSource, search: Search, encoding: str | None, scratch: str | None
    ) -> None:
        self._archive = archive
        self._search = search
        self._encoding = encoding
        self._scratch = scratch
        self._members = self._unpacked = self._zip_bytes = 0

    def members(self, name: str) -> Iterator[Member]:
        """Each log with its name, or why it cannot be opened. Read each before asking for the next."""
        self._archive.blocks = self._metered(self._archive.blocks)
        return self._members_of(name, self._archive, 1)

    def _members_of(self, name: str, archive: Contents, depth: int) -> Iterator[Member]:
        if depth > MAX_NESTING:
            raise ArchiveLimitError(f"archives are nested past the limit of {MAX_NESTING}, at {name}")
        files = self._zip if archive.archive == "zip" else self._tar
        for path, blocks in files(name, archive):
            member = _member_name(name, path)
            try:
                contents = Contents(blocks, self._encoding, self._metered)
                if contents.archive:
                    yield from self._members_of(member, contents, depth + 1)
                elif self._search.takes(_slashed(path)):
                    yield member, contents
                else:
                    yield from self._if_it_holds_records(member, contents)
            except (ArchiveLimitError, FatalError):
                raise
            except Exception as error:  # Each decompressor raises its own kinds.
                yield member, error
            self._spend(0)  # A limit that was met while the member was read ends the archive too.

    def _if_it_holds_records(self, name: str, contents: Contents) -> Iterator[Member]:
        """A member cannot be read twice, so what comes before its first record waits in a file."""
        with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES, dir=self._scratch) as start:
            if holds_records(contents, self._copied(name, contents.blocks, start)):
                start.seek(0)
                contents.blocks = chain(blocks_of(start), contents.blocks)
                yield name, contents
            else:
                self._search.pass_over(name)

    def _copied(self, name: str, blocks: Iterator[bytes], file: IO[bytes]) -> Iterator[bytes]:
        for block in blocks:
            try:
                file.write(block)
                file.flush()
            except OSError as error:
                where = self._scratch or tempfile.gettempdir()
                message = f"cannot keep a copy of {name} in {where}: {reason(error)}"
                raise FatalError(f"{message}; pass a --spill-dir with room") from None
            yield block

    def _tar(self, name: str, archive: Contents) -> Iterator[tuple[str, Iterator[bytes]]]:
        stream: Any = BlockFile(archive.blocks)
        with tarfile.open(fileobj=stream, mode="r|", tarinfo=_CheckedHeader) as tar:
            for info in tar:
                if self._takes(name, info.name, is_file=info.isfile()):
                    member = blocks_of(tar.extractfile(info), _TAR_READ_BYTES)
                    yield info.name, self._metered(member) if info.issparse() else member
        # Reading to the very end also makes a decompressor check its sum.
        if any(block.strip(b"\0") for block in blocks_of(stream)):
            raise OSError("more data follows the end of the archive")

    def _zip(self, name: str, archive: Contents) -> Iterator[tuple[str, Iterator[bytes]]]:
        with ExitStack() as stack:
            file: IO[bytes] | None = archive.file
            if file:
                self._zip_bytes = file.seek(0, 2)
            else:
                # A zip's index stands at its end, so one that arrives as a stream waits in a file.
                file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                stack.callback(file.raw.close)  # Closing the buffer would try again to write to a full disk.
                deque(self._copied(name, archive.blocks, file), maxlen=0)
            try:
                opened = stack.enter_context(zipfile.ZipFile(file))
            except zipfile.BadZipFile as error:
                raise OSError(f"the archive is cut short or damaged: {error}") from None
            infos = opened.infolist()
            taken = [info for info in infos if self._takes(name, info.filename, is_file=not info.is_dir())]
            self._spend(sum(info.file_size for info in taken))
            for info in taken:
                yield info.filename, _zip_member(opened, info)

    def _takes(self, name: str, path: str, *, is_file: bool) -> bool:
        self._members += 1
        if self._members > MAX_MEMBERS:
            raise ArchiveLimitError(f"the archive has more members than the limit of {MAX_MEMBERS:,}")
        taken = is_file and (self._search.takes(_slashed(path)) or is_named_like_a_log(_slashed(path)))
        if is_file and not taken:
            self._search.pass_over(_member_name(name, path))
        return taken

    def _metered(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._spend(len(block))
            yield block

    def _spend(self, size: int) -> None:
        """Count unpacked bytes against the limit of expansion."""
        self._unpacked += size
        if self._unpacked > FREE_BYTES + MAX_EXPANSION * (self._zip_bytes or self._archive.stored_bytes):
            raise ArchiveLimitError(
                f"the archive expands past the limit of {MAX_EXPANSION} times its size;"
                " if you trust it, unpack it first"
            )


def _slashed(path: str) -> str:
    """Some tools on Windows write backslashes."""
    return path.replace("\\", "/")


def _member_name(archive: str, path: str) -> str:
    spelt = path.removeprefix("./").encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"{archive}!{spelt}"


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    if info.flag_bits & 1:
        raise OSError("the member is encrypted; unpack it first")
    with archive.open(info) as file:
        yield from blocks_of(file)


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a missing or damaged header for the end of the archive, and says nothing."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise OSError(f"the archive is cut short or damaged: {error}") from None
