"""Where records begin, as the log formats tell the reader."""

import re
from collections.abc import Iterable
from functools import cached_property

from agenttrace_export.read.framings import OPENING_KEYS

_LEVEL = rb"\b(?:TRACE|DEBUG|INFO|WARN|ERROR|FATAL)\b"
# A level, with the dotted name of a logger after it or the time of day before it.
_ANY_LOGGER = (
    rb'[^\n"]{0,30}?\d\d:\d\d:\d\d[^\n"]{0,100}?%b|[^\n"]{0,100}?%b[^\n"]{0,200}?\b[a-z]+\.\w+\.\w'
) % (_LEVEL, _LEVEL)
_NEW_TEXT = rb"[\n\0](?=[^\s}\]\0])"


class Syntax:
    """Patterns are compiled where they are first used: that takes milliseconds, and a sound log needs few."""

    def __init__(self, keys: Iterable[str], loggers: Iterable[str]) -> None:
        """`keys` are those that a record can open with, and `loggers` the names after which one appears."""
        self._opening = rb'\{\s{0,200}"(?:%b)"\s{0,9}:' % "|".join(sorted({*keys, *OPENING_KEYS})).encode()
        names = "|".join(map(_however_shortened, loggers)).encode() or b"(?!)"
        # A logger's name, and then a record, or at least the end of Log4j's usual prefix.
        self._marker = rb'(?:%b)(?![\w.$])(?:[^\n"]{0,200}?(?=\{\s*(?:"|$))|\s*\[[^\]\n]{0,999}\] - )' % names
        self.host_line = rb'%b|[^\n"]{0,1000}?%b' % (_ANY_LOGGER, self._marker)
        """A line of an application's own log."""
        self.restart = _NEW_TEXT + b"|" + self._opening
        """Where to try again after damage: an opening, or what precedes a new line of text."""
        self.restart_among_frames = _NEW_TEXT + rb'|\{\s{0,200}"[^"\n]{1,200}"\s{0,9}:'
        """The same where a frame may follow. A layout can be set to open with any key."""

    @cached_property
    def opening(self) -> re.Pattern[bytes]:
        """The start of a record or of a JSON frame."""
        return re.compile(self._opening)

    @cached_property
    def marker(self) -> re.Pattern[bytes]:
        """What precedes a record on a line of an application's own log. Search one line at a time."""
        return re.compile(self._marker)


def _however_shortened(logger: str) -> str:
    """A pattern for a logger's class, after no package or after any abbreviation of the last one."""
    *_, package, name = logger.split(".")
    stems = [re.escape(package[:length]) for length in range(1, len(package) + 1)]
    before = [rf"(?<![\w.$]{name})", rf"(?<=[.~*]\.{name})", *(rf"(?<=\b{stem}\.{name})" for stem in stems)]
    # The name comes first, since a search for plain text is many times quicker.
    return f"{name}(?:{'|'.join(before)})"
