"""What was wrong with the input, counted exactly and listed within bounds."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum
from itertools import chain

from msgspec import Struct

from agenttrace_export.model.positions import NOWHERE, Position
from agenttrace_export.model.text import printable

# Enough examples to see a pattern, and few enough that a million faults cost no memory.
LISTED_PER_CODE = 100


class Code(str, Enum):
    """The closed list of diagnostics. docs/reference/diagnostics.md explains each."""

    MALFORMED_RECORD = "MALFORMED_RECORD"
    TEXT_REPAIRED = "TEXT_REPAIRED"
    UNREADABLE_FILE = "UNREADABLE_FILE"
    UNSUPPORTED_FORMAT = "UNSUPPORTED_FORMAT"
    TRACING_DISABLED = "TRACING_DISABLED"
    INCOMPLETE_EXECUTION = "INCOMPLETE_EXECUTION"
    MISSING_START = "MISSING_START"
    MISSING_PARENT = "MISSING_PARENT"
    PARENT_CYCLE = "PARENT_CYCLE"
    RUN_TOO_LARGE = "RUN_TOO_LARGE"
    VALUE_TRUNCATED = "VALUE_TRUNCATED"
    RECEIVER_WARNING = "RECEIVER_WARNING"
    NO_RECORDS = "NO_RECORDS"
    UNLINKED_EVENT = "UNLINKED_EVENT"
    TYPE_NOT_LOGGED = "TYPE_NOT_LOGGED"
    OPTION_UNMATCHED = "OPTION_UNMATCHED"
    LATE_RECORD = "LATE_RECORD"
    ATTRIBUTES_LEFT_OUT = "ATTRIBUTES_LEFT_OUT"
    CONFLICTING_SPAN = "CONFLICTING_SPAN"
    LOG_REPLACED = "LOG_REPLACED"


class Diagnostic(Struct, frozen=True):
    """One fault, with its file, line and execution where they are known."""

    code: str
    message: str
    file: str | None = None
    line: int | None = None
    execution_id: str | None = None

    def __str__(self) -> str:
        where = "".join(f"{part}:" for part in (self.file, self.line) if part is not None)
        return printable(f"{where} {self.code}: {self.message}".lstrip())


class Finding(Struct, frozen=True):
    """A diagnostic whose file and line are still a position."""

    code: Code
    message: str
    position: Position | None = None
    execution_id: str | None = None
    once: bool = False
    """The finding describes a whole kind of log, so all with its code and message count as one."""

    def located(self, file: str | None, lines_before: int = 0) -> Diagnostic:
        line = lines_before + self.position.line if self.position and self.position.line else None
        return Diagnostic(self.code.value, self.message, file, line, self.execution_id)


class Findings:
    """Counts every finding, and keeps the first few of each code."""

    def __init__(self) -> None:
        self._counts: Counter[Code] = Counter()
        self._listed: dict[Code, list[Finding]] = {}
        self._once: dict[tuple[Code, str], Finding] = {}

    @property
    def counts(self) -> Counter[Code]:
        return self._counts + Counter(code for code, _ in self._once)

    @property
    def listed(self) -> list[Finding]:
        """In the order of the input."""
        return sorted(chain(self._once.values(), *self._listed.values()), key=_input_order)

    def first(self, code: Code) -> Finding | None:
        return next((finding for finding in self.listed if finding.code == code), None)

    def add(self, finding: Finding) -> None:
        if finding.once:
            kind = finding.code, finding.message
            self._once[kind] = min(self._once.get(kind, finding), finding, key=_input_order)
            return
        self._counts[finding.code] += 1
        listed = self._listed.setdefault(finding.code, [])
        if len(listed) < LISTED_PER_CODE:
            listed.append(finding)

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding)

    def merge(self, other: "Findings") -> None:
        self._counts.update(other._counts)
        self.extend(other._once.values())
        for code, findings in other._listed.items():
            listed = self._listed.setdefault(code, [])
            listed.extend(findings[: LISTED_PER_CODE - len(listed)])


def _input_order(finding: Finding) -> tuple[bool, Position]:
    return finding.position is None, finding.position or NOWHERE
