"""Folding a run's lifecycle records into executions. Ties break by value, so order never matters."""

from collections import defaultdict

from msgspec import Struct, structs

from agenttrace_export.formats.flink.records import CREATED, FAILED, REUSED, STARTED, SUCCESS, Lifecycle
from agenttrace_export.model.positions import NOWHERE

_ENDS = {SUCCESS, FAILED, REUSED}


class Execution(Struct, gc=False):
    """The records that decide one span."""

    first: Lifecycle
    """The start record, else the terminal one: it gives the name, parent, key and metadata."""
    end_ns: int
    terminal: Lifecycle | None = None
    agent: str | None = None
    failures: tuple[Lifecycle, ...] = ()
    """Failures before the terminal record, which checkpoint recovery overcame or repeated."""
    restarted_ns: int = 0
    """When recovery last started it again, if it did."""
    restarted: bool = False
    """Recovery started it again after its last end, so it is still running."""

    @property
    def succeeded(self) -> bool:
        return self.terminal is not None and self.terminal.role == SUCCESS


def fold(records: list[Lifecycle]) -> dict[str, Execution]:
    """The records are in the order of time. Nearly every execution is one start and one later end."""
    groups: dict[str, list[Lifecycle]] = defaultdict(list)
    for record in records:
        groups[record.execution_id].append(record)
    executions = {}
    for name, group in groups.items():
        start, end = group[0], group[-1]
        if len(group) == 2 and start.role == STARTED and end.role in _ENDS and start.time_ns < end.time_ns:
            executions[name] = Execution(start, end.time_ns, end, start.agent or end.agent)
        else:
            executions[name] = _irregular(group)
    return executions


def _by_value(record: Lifecycle) -> tuple[int, str]:
    """Orders records by time, then by what they say, and never by where they stood."""
    return record.time_ns, repr(structs.replace(record, position=NOWHERE, dialect=0, subtask=None))


def _irregular(records: list[Lifecycle]) -> Execution:
    ordered = records
    if len({record.time_ns for record in records}) < len(records):
        distinct = {_by_value(record): record for record in reversed(records)}
        ordered = [distinct[key] for key in sorted(distinct)]
    starts = [r for r in ordered if r.role == STARTED] or [r for r in ordered if r.role == CREATED]
    ends = [r for r in ordered if r.role in _ENDS]
    terminal = max(ends, key=lambda r: (r.role != REUSED, r.time_ns, r.role == FAILED), default=None)
    first = starts[0] if starts else terminal or ends[0]
    return Execution(
        first=first,
        end_ns=max(first.time_ns, (terminal or first).time_ns),
        terminal=terminal,
        agent=next((r.agent for r in ordered if r.agent), None),
        failures=tuple(r for r in ends if r.role == FAILED and r is not terminal),
        restarted_ns=starts[-1].time_ns if len(starts) > 1 else 0,
        restarted=len(starts) > 1 and bool(ends) and starts[-1].time_ns > ends[-1].time_ns,
    )
