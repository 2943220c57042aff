"""Finding the files that the user's paths name. A file such as taskmanager.log is told by what it holds."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agenttrace_export.model.errors import FatalError, reason
from agenttrace_export.model.text import public_url
from agenttrace_export.read.decoding import blocks_of
from agenttrace_export.read.names import Search, is_named_like_a_log
from agenttrace_export.read.opening import Contents, open_source
from agenttrace_export.read.sources import STDIN, Source
from agenttrace_export.read.storage import filesystem, is_url, serves_ranges

# A worker process would open a different file under these paths, so they are read as pipes.
_PER_PROCESS_PATHS = ("/dev/std", "/dev/fd/", "/proc/")

# Fields that only an agent's record has, plain or escaped in a JSON string. One pattern would be far slower.
_VALUE = rb'\\*"\s{0,9}:\s{0,9}\\*"'
_SIGNS = (
    rb"eventType%b(?:_|org\.apache\.flink\.agents\.|flink_agents\.)" % _VALUE,
    rb"inputRunId" + _VALUE,
    rb"surface%b(?:operational|cognitive|contextual)\b" % _VALUE,
)
# Plain OTLP/JSON is taken only by its name, since it may be the --output of this very command.
_COLLECTOR_SIGN = rb'"resourceSpans":\[\{'
_LONGEST_SIGN = 128

# A follower searches again and again. For each file: its stamp and size when last seen, and the answer.
_answers: dict[tuple[str, int | None], tuple[bytes | None, int, bool]] = {}
_MOST_ANSWERS = 50_000


@dataclass(frozen=True)
class Discovery:
    sources: list[Source]
    passed_over: list[str]
    """The first few files that a search did not take."""
    passed_over_count: int


def discover(paths: Iterable[str], patterns: Sequence[str]) -> Discovery:
    """List each input once. A named file is taken.

    A directory is searched for `patterns`, for archives, and for other logs that hold records.
    Raises `FileNotFoundError` for a path that does not exist.
    """
    search = Search(patterns)
    found: dict[object, Source] = {}
    for path in paths:
        if path == STDIN:
            found[STDIN] = Source("<stdin>", STDIN, None)
            continue
        for identity, source in (_remote if is_url(path) else _local)(path, search):
            found.setdefault(identity, source)
    sources = [replace(source, number=number) for number, source in enumerate(found.values())]
    return Discovery(sources, search.passed_over, search.passed_over_count)


def _local(path: str, search: Search) -> Iterator[tuple[object, Source]]:
    if not os.path.isdir(path):
        if not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, "no such file or directory", path)
        yield _file(path, searched=False)
        return
    unlisted: list[OSError] = []
    for file in _walk(path, unlisted):
        slashed = file.replace(os.sep, "/")
        if not ((known := search.takes(slashed)) or is_named_like_a_log(slashed)):
            search.pass_over(_name(file))
            continue
        identity, source = _file(file, searched=True)
        if source.size is None:
            # Opening a pipe waits for a writer, who may never come.
            search.pass_over(f"{source.name} (not a regular file; name it to read it)")
        elif source.fault in (os.strerror(errno.ENOENT), os.strerror(errno.ELOOP)):
            search.pass_over(f"{source.name} (a link to nothing)")
        elif known or _source_holds_records(source):
            yield identity, source
        else:
            search.pass_over(source.name)
    for error in unlisted:
        yield error.filename, Source(_name(error.filename), error.filename, 0, fault=reason(error))


def _walk(top: str, unlisted: list[OSError]) -> Iterator[str]:
    visited: set[str] = set()
    for directory, children, names in os.walk(top, onerror=unlisted.append, followlinks=True):
        real = os.path.realpath(directory)
        if real in visited:
            children.clear()
            continue
        visited.add(real)
        children.sort()
        yield from (os.path.join(directory, name) for name in sorted(names))


def _file(path: str, *, searched: bool) -> tuple[object, Source]:
    location = os.path.join(os.getcwd(), path)
    try:
        status = os.stat(path)
    except OSError as error:
        return location, Source(_name(path), location, 0, fault=reason(error))
    identity = status.st_dev, status.st_ino or location
    if not stat.S_ISREG(status.st_mode) or (not searched and location.startswith(_PER_PROCESS_PATHS)):
        return identity, Source(_name(path), location, None)
    facts = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return identity, Source(
        _name(path),
        location,
        status.st_size,
        status.st_ino,
        searched=searched,
        modified_ns=status.st_mtime_ns,
        stamp=b"%x %x %x %x %x" % facts,
    )


def _name(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _remote(url: str, search: Search) -> Iterator[tuple[object, Source]]:
    system, path = filesystem(url)
    try:
        info = system.info(path)
        if info["type"] != "directory":
            yield url, _object(url, info, searched=False)
            return
        for name, entry in sorted(system.find(path, detail=True).items()):
            location = f"{url.rstrip('/')}/{name[len(path) :].lstrip('/')}"
            known = search.takes(name)
            source = _object(location, entry, searched=True) if known or is_named_like_a_log(name) else None
            if source and (known or _source_holds_records(source)):
                yield location, source
            else:
                search.pass_over(public_url(location))
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "no such file or directory", public_url(url)) from None
    except Exception as error:  # Each storage client raises its own kinds.
        raise FatalError(f"cannot list {public_url(url)}: {reason(error)}") from error


def _object(url: str, info: dict[str, Any], *, searched: bool) -> Source:
    name, size, tag = public_url(url), info["size"], info.get("ETag") or info.get("etag")
    # An ETag tells the versions of one object apart, and not two objects.
    stamp = f"{name} {size} {tag}".encode(errors="backslashreplace") if tag else None
    return Source(name, url, size, searched=searched, seekable=serves_ranges(url, size), stamp=stamp)


def holds_records(contents: Contents, blocks: Iterable[bytes]) -> bool:
    """Reads `blocks` of the contents as far as the first record."""
    signs, before = (_COLLECTOR_SIGN,) if contents.from_collector else _SIGNS, b""
    for block in blocks:
        text = before + block
        if any(re.search(sign, text) for sign in signs):
            return True
        before = text[-_LONGEST_SIGN:]
    return False


def _source_holds_records(source: Source) -> bool:
    """Whether a file holds records. One that cannot be read counts too, so that reading it reports why."""
    key = source.location, source.inode
    stamp, size, answer = _answers.get(key, (None, 0, False))
    if answer or not source.size or (stamp and stamp == source.stamp):
        return answer
    try:
        with open_source(source, None) as contents:
            if contents.file and size < source.size:
                contents.file.seek(max(size - _LONGEST_SIGN, 0))
                answer = holds_records(contents, blocks_of(contents.file))
            else:
                answer = holds_records(contents, contents.blocks)
    except (EOFError, FileNotFoundError):  # It is being compressed, or was rotated away just now.
        return False
    except Exception:  # Each decompressor and storage client raises its own kinds.
        return True
    if len(_answers) > _MOST_ANSWERS:
        _answers.clear()
    _answers[key] = source.stamp, source.size, answer
    return answer
