"""Which files a search of a directory or an archive takes."""

import re
from collections.abc import Sequence
from fnmatch import translate
from functools import cache

# What rotation and compression add to a name: ".1", ".2026-01-31", "-20260131", ".gz".
_SUFFIXES = re.compile(r"([._-]\d[\d._T:Z-]*(size|time)?)?(\.(gz|bz2|xz|zst|zstd))?$")
# The Collector, Log4j and Logback put a date before the extension, and may add a time or a number.
_DATE = r"20\d\d-?[01]\d-?[0-3]\d|[01]\d-[0-3]\d-20\d\d"
_DATE_IN_NAME = re.compile(rf"[._-]({_DATE})([T._-][\d._:Z-]*)?(-size|-time)?(?=\.[A-Za-z]+$)")
_ARCHIVE = re.compile(r"\.(zip|tar(\.(gz|bz2|xz|zst|zstd))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zstd|zip|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
# Only files of these names are opened to look for records: closing a state file would release our lock on it.
_LOG_NAME = r"(?!\._)(.*\.(log|out|err|txt|json|ndjson|pb|binpb|proto)|syslog|messages|stdout|stderr)"

# Enough to see what kind of directory it was.
_LISTED = 10


class Search:
    """Decides on each path that it is shown, and remembers what it passed over."""

    def __init__(self, patterns: Sequence[str]) -> None:
        # A glob with a slash is held against the end of the path, and any other against the name.
        names = [glob for glob in patterns if "/" not in glob]
        paths = [f"*/{glob.removeprefix('**/').lstrip('/')}" for glob in patterns if "/" in glob]
        self._name, self._path = _any_of(*names), _any_of(*paths)
        self.passed_over: list[str] = []
        """The first few."""
        self.passed_over_count = 0

    def takes(self, path: str) -> bool:
        directory, _, name = path.rpartition("/")
        # macOS keeps a file's metadata under its name with this prefix.
        if name.startswith("._"):
            return False
        return _ARCHIVE.search(name) is not None or any(
            self._name.match(each) or self._path.match(f"/{directory}/{each}")
            for each in (unrotated(name), unrotated(name, dates=False), name)
        )

    def pass_over(self, name: str) -> None:
        self.passed_over_count += 1
        if len(self.passed_over) < _LISTED:
            self.passed_over.append(name)


def unrotated(name: str, *, dates: bool = True) -> str:
    """A name without what rotation and compression added after its extension, and with `dates` before it."""
    name = _SUFFIXES.sub("", name, count=1)
    return _DATE_IN_NAME.sub("", name, count=1) if dates else name


def is_named_like_a_log(path: str) -> bool:
    return re.fullmatch(_LOG_NAME, unrotated(path.rpartition("/")[2]), re.I) is not None


def sounds_compressed(name: str) -> bool:
    return _COMPRESSED.search(name) is not None


@cache
def _any_of(*globs: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) or "(?!)")
