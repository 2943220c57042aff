"""Records to a tree: a call's start and end are paired, and each call or point gets an id and a parent."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter

from msgspec import Struct

from agenttrace_export.formats.agenttrace.records import RECORDED, START, AgentTraceRecord, identity
from agenttrace_export.formats.base import unusable_parents
from agenttrace_export.model import ids
from agenttrace_export.model.diagnostics import Code

_Key = Callable[[AgentTraceRecord], Hashable]
_HEX = re.compile(r"(?!0+$)[0-9a-fA-F]+")


class Node(Struct, gc=False):
    """A call, or a point record, in its trace."""

    record: AgentTraceRecord
    last: AgentTraceRecord
    """The end of a call that has both a start and an end, and otherwise `record` again."""
    start_ns: int
    end_ns: int
    is_call: bool = True
    is_open: bool = False
    makes_span: bool = True
    span_id: str = ""
    parent: str | None = None
    """The `span_id` of another node."""
    inferred: bool = False
    problem: Code | None = None

    @property
    def open_until(self) -> float:
        return math.inf if self.is_open else self.end_ns

    @property
    def records(self) -> tuple[AgentTraceRecord, ...]:
        return (self.record,) if self.last is self.record else (self.record, self.last)


def trace_id_of(logged: str) -> str:
    return logged.lower() if len(logged) == 32 and _HEX.fullmatch(logged) else ids.trace_id(logged)


def span_id_of(logged: str) -> str:
    return logged.lower() if len(logged) == 16 and _HEX.fullmatch(logged) else ids.span_id(logged)


def nest(ordered: list[AgentTraceRecord]) -> list[Node]:
    """The nodes that one logged trace id's records make, in the order in which they began."""
    nodes: list[Node] = []
    halves = [record for record in ordered if record.is_call]
    halves = _pair_by(halves, lambda r: r.span_id and (r.span_id, r.method), nodes, any_order=True)
    halves = _pair_by(halves, lambda r: r.dialect != RECORDED and (r.agent, r.method), nodes)
    nodes += map(_alone, halves + [record for record in ordered if not record.is_call])
    nodes.sort(key=lambda node: (node.start_ns, not node.is_call, -node.open_until))
    _name_parents(nodes, _assign_ids(nodes))
    if any(record.dialect != RECORDED for record in ordered):
        _infer_parents(nodes)
    unusable = unusable_parents({node.span_id: node.parent for node in nodes})
    for node in nodes:
        if node.span_id in unusable:
            node.parent, node.inferred, node.problem = None, False, unusable[node.span_id]
    return nodes


def families(nodes: list[Node], tops: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Each of `tops`, with itself and all the nodes under it by start time."""
    children: dict[str | None, list[Node]] = {}
    for node in nodes:
        children.setdefault(node.parent, []).append(node)
    for top in tops:
        members = [top]
        for member in members:  # The list grows until it has every descendant.
            members.extend(children.get(member.span_id, ()))
        yield top, sorted(members, key=attrgetter("start_ns"))


def _alone(record: AgentTraceRecord) -> Node:
    start_ns, is_open = _implied_start(record), record.status == START
    end_ns = start_ns if is_open else record.time_ns
    return Node(record, record, start_ns, end_ns, record.is_call, is_open, record.makes_span)


def _implied_start(record: AgentTraceRecord) -> int:
    """When the work that this record closes began, by its duration."""
    return max(record.time_ns - (record.duration_ns or 0), 0)


def _pair_by(
    records: list[AgentTraceRecord], key: _Key, calls: list[Node], *, any_order: bool = False
) -> list[AgentTraceRecord]:
    """Add a call for each start and end that have the same key. Returns the records that are left."""
    groups: dict[Hashable, list[AgentTraceRecord]] = {}
    unpaired: list[AgentTraceRecord] = []
    for record in records:
        (groups.setdefault(name, []) if (name := key(record)) else unpaired).append(record)
    for group in groups.values():
        if any_order and len(group) == 2 and group[0].status != START and group[1].status == START:
            group.reverse()  # The clock stepped back during the call.
        starts: list[AgentTraceRecord] = []
        for record in group:
            if record.status == START:
                starts.append(record)
            elif starts:
                start = starts.pop(_start_of(record, starts))
                calls.append(Node(start, record, start.time_ns, max(start.time_ns, record.time_ns)))
            else:
                unpaired.append(record)
        unpaired += starts
    return sorted(unpaired, key=lambda record: (record.time_ns, record.status != START))


def _start_of(end: AgentTraceRecord, starts: list[AgentTraceRecord]) -> int:
    """The innermost open start, unless the duration points to another."""
    if end.duration_ns is None:
        return -1
    began = _implied_start(end)
    after = bisect_left(starts, began, key=attrgetter("time_ns"))
    nearby = (index for index in (after, after - 1) if 0 <= index < len(starts))
    return min(nearby, key=lambda index: abs(starts[index].time_ns - began))


def _assign_ids(nodes: list[Node]) -> dict[str, Node]:
    """Where span ids collide the first call keeps the id. Returns the node that each logged id means."""
    owners: dict[str, Node] = {}
    taken: set[str] = set()
    for node in sorted(nodes, key=lambda node: (not node.is_call, not node.makes_span)):
        record = node.record
        span_id = record.span_id and span_id_of(record.span_id)
        if not span_id or span_id in taken:
            span_id = ids.span_id(record.record_id or identity(record))
        while span_id in taken:
            span_id = ids.span_id(f"{span_id}/{len(taken)}")
        taken.add(span_id)
        node.span_id = span_id
        if node.makes_span:
            for logged in filter(None, (each.span_id for each in node.records)):
                owners.setdefault(logged, node)
    return owners


def _name_parents(nodes: list[Node], owners: dict[str, Node]) -> None:
    """Set the parents that the log names."""
    calls_with_id = Counter(node.record.span_id for node in nodes if node.is_call)
    for node in nodes:
        record = node.record
        # A record may name itself as its parent, and a point record may reuse the id of its call.
        wanted = record.parent_id if record.parent_id != record.span_id else None
        if not node.is_call and record.span_id and calls_with_id[record.span_id]:
            wanted = record.span_id
        parent = owners.get(wanted) if wanted else None
        if parent and parent is not node and calls_with_id[wanted] <= 1:
            node.parent = parent.span_id
        elif wanted and not parent:
            node.problem = Code.MISSING_PARENT


def _infer_parents(nodes: list[Node]) -> None:
    """One sweep through time, keeping the calls that are open, innermost last."""
    open_calls: list[tuple[Node, float]] = []
    ended = [node for node in nodes if node.is_call and not node.is_open]
    ended.sort(key=lambda node: -node.end_ns)
    last_ended: dict[str | None, Node] = {}
    for node in nodes:
        while ended and ended[-1].end_ns <= node.start_ns:
            closed = ended.pop()
            last_ended[closed.record.method] = closed
        # A call that ends first cannot hold this node; for all that follow, this node is the more recent.
        while open_calls and open_calls[-1][1] < (node.end_ns if node.is_call else node.start_ns):
            open_calls.pop()
        parent, parent_end = open_calls[-1] if open_calls else (None, math.inf)
        if node.is_call:
            open_calls.append((node, min(node.open_until, parent_end)))
        elif node.record.method in last_ended:
            # The paper's logger writes reasoning after its method has ended, and names the method.
            parent = last_ended[node.record.method]
        if parent and not node.parent and node.record.dialect != RECORDED:
            node.parent, node.inferred = parent.span_id, True
