"""The interface through which the reader hands over records and reports damage."""

from agenttrace_export.read.repair import repair
from agenttrace_export.read.syntax import Syntax


class Listener:
    """Hears what the reader finds. This one ignores it all."""

    def __init__(self, syntax: Syntax) -> None:
        self.syntax = syntax
        """How the records that it wants begin."""

    def accept(self, text: bytes, line: int, writer: str) -> bool:
        """Take a record, or return False for JSON of another kind. Raises `ValueError` if it is broken.

        `writer` is the pod or container that logged it, or empty where the log names none.
        """
        return False

    def foreign(self, line: int) -> None:
        """JSON of another kind stands where a record was expected."""

    def malformed(self, message: str, line: int) -> None:
        """A record is broken, or a line is no record."""

    def repaired(self, line: int) -> None:
        """A record was taken, with U+FFFD in place of text that is not valid Unicode."""

    def advanced(self, size: int) -> None:
        """The reader has gone this many bytes further. It says so about once a block."""

    def offer(self, text: bytes, line: int, writer: str = "") -> bool:
        """As `accept`, for an object that may have to be repaired first."""
        try:
            text.decode()
            return self.accept(text, line, writer)
        except ValueError:
            text, lossy = repair(text)
        known = self.accept(text, line, writer)
        if known and lossy:
            self.repaired(line)
        return known
