"""The events of AgentTrace logs as they were written, for a program to search."""

import json
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from agenttrace_export.api.options import Names, Paths, ReadOptions, listed, path_list, resolve_options
from agenttrace_export.api.reading import OnDiagnostic
from agenttrace_export.formats.agenttrace import FORMAT
from agenttrace_export.formats.agenttrace.build import build_run, runs_in
from agenttrace_export.formats.agenttrace.nesting import Node, families, trace_id_of
from agenttrace_export.formats.agenttrace.records import PAPER, SURFACES, AgentTraceRecord
from agenttrace_export.formats.agenttrace.spans import usage_span_id
from agenttrace_export.formats.base import Parse, Parsed
from agenttrace_export.model import ids
from agenttrace_export.model.content import mask
from agenttrace_export.model.diagnostics import Findings
from agenttrace_export.model.options import Selection, SpanOptions
from agenttrace_export.model.positions import NOWHERE, Position
from agenttrace_export.model.runs import TraceCounts
from agenttrace_export.model.text import quote
from agenttrace_export.model.times import Moment, parse_moment
from agenttrace_export.pipeline.masking import mask_finding
from agenttrace_export.pipeline.passes import PassOptions
from agenttrace_export.pipeline.policy import apply_policy
from agenttrace_export.pipeline.records import RecordLoop, Sink
from agenttrace_export.read.discover import discover
from agenttrace_export.read.pieces import sections
from agenttrace_export.read.repair import repair
from agenttrace_export.read.sources import Piece

Event = dict[str, Any]

_TIME = attrgetter("record.time_ns")
_parse = FORMAT.parser("", SpanOptions())
_NEVER_MASKED = frozenset(
    {"id", "event_id", "trace_id", "span_id", "parent_span_id", "run_id", "run_parent_span_id"}
    | {"timestamp", "surface", "recorder", "status"}
)


class _ReadEvent(NamedTuple):
    logged_id: str
    record: AgentTraceRecord
    """Its position is left out, so that it equals the same record in a run."""
    given: Any
    """The event as it came: JSON from a log, or the caller's dict."""


def load_events(
    paths: Paths,
    *,
    surface: Names | None = None,
    trace_id: Names | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    agent: Names | None = None,
    run: Names | None = None,
    key: Names | None = None,
    errors_only: bool = False,
    outcome: Names | None = None,
    redact: Names | None = None,
    include: Names | None = None,
    encoding: str | None = None,
    on_diagnostic: OnDiagnostic | None = None,
) -> list[Event]:
    """The events in AgentTrace logs that pass every filter, earliest first.

    `surface`, `since` and `until` choose single events. `trace_id` is as logged or as any command prints it.
    The other options are those of `read_traces`, and its filters choose whole runs. `on_diagnostic` hears of
    each record that could not be used. Raises `OSError` for a missing path or a file that cannot be read to
    its end.
    """
    if unknown := set(listed(surface)).difference(SURFACES):
        raise ValueError(f"unknown surface {quote(min(unknown))}: use {', '.join(SURFACES)}")
    options = resolve_options(
        ReadOptions(agent=agent, run=run, key=key, errors_only=errors_only, outcome=outcome)
        | ReadOptions(redact=redact, include=include, encoding=encoding)
    )
    now_ns = time.time_ns()
    since_ns = 0 if since is None else parse_moment(since, now_ns)
    until_ns = 2**63 if until is None else parse_moment(until, now_ns)
    surfaces, trace_ids = listed(surface) or SURFACES, set(map(trace_id_of, listed(trace_id)))
    by_run = bool(trace_ids) or options.selection != Selection()
    found: list[_ReadEvent] = []

    def shown(record: AgentTraceRecord) -> bool:
        return record.surface in surfaces and since_ns <= record.time_ns < until_ns

    def keep(text: bytes, position: Position) -> Parsed:
        parsed = _parse(text, NOWHERE)
        if not isinstance(parsed, tuple):
            return parsed
        logged_id, record = parsed
        # The paper's logger names no run, so which one an event is in shows only when all are read.
        in_trace = not trace_ids or record.dialect == PAPER or _is_named(trace_ids, record, logged_id)
        if in_trace and (by_run or shown(record)):
            found.append(_ReadEvent(logged_id, record, bytes(text)))
        return []

    _read(path_list(paths), options, keep, on_diagnostic)
    if by_run:
        chosen = _chosen_runs(found, trace_ids, options.selection)
        found = [each for each in _events_in(chosen, found) if shown(each.record)]
    events: list[Event] = [json.loads(each.given) for each in sorted(found, key=_TIME)]
    return [_masked(event, options.spans.redact) for event in events] if options.spans.redact else events


def _masked(fields: Event, patterns: Sequence[re.Pattern[str]]) -> Event:
    """Ids, times, counts and the words of the format stay, so that `call_chain` can still read the event."""
    masked = dict(fields)
    for name, value in fields.items():
        if name in ("body", "event") and type(value) is dict:
            masked[name] = _masked(value, patterns)
        elif name not in _NEVER_MASKED and not isinstance(value, int | float):
            masked[name] = mask(value, patterns)
    return masked


def _read(paths: list[str], options: PassOptions, parse: Parse, on_diagnostic: OnDiagnostic | None) -> None:
    patterns = (*FORMAT.file_patterns, *options.input.include)
    for source in discover(paths, patterns).sources:
        for section in sections(Piece(source, 0, source.size), options.input, patterns):
            findings = Findings()
            loop = RecordLoop(NOWHERE, [parse], Sink(), findings)
            loop.read(section)
            if on_diagnostic:
                findings.extend(loop.counts.skipped())
                for finding in findings.listed:
                    on_diagnostic(mask_finding(finding, options.spans).located(section.name))
            if section.fault:
                raise OSError(f"{section.name}: {section.fault}")


def _is_named(trace_ids: set[str], record: AgentTraceRecord, *names: str) -> bool:
    return not trace_ids.isdisjoint(map(trace_id_of, (*names, *(record.joined or ())[:1])))


def _runs(events: Iterable[_ReadEvent]) -> Iterator[tuple[str, str, list[Node]]]:
    """The logged trace id, the id and the nodes of each run, as `export` finds them."""
    traces: dict[str, list[AgentTraceRecord]] = defaultdict(list)
    for event in events:
        traces[event.logged_id].append(event.record)
    for logged_id, records in traces.items():
        for run_id, nodes in runs_in(logged_id, records).items():
            yield logged_id, run_id, nodes


def _events_in(runs: Iterable[tuple[str, list[Node]]], events: list[_ReadEvent]) -> list[_ReadEvent]:
    wanted = {(logged_id, record) for logged_id, nodes in runs for node in nodes for record in node.records}
    return [each for each in events if (each.logged_id, each.record) in wanted]


def _chosen_runs(
    events: list[_ReadEvent], trace_ids: set[str], selection: Selection
) -> Iterator[tuple[str, list[Node]]]:
    options = SpanOptions()
    for logged_id, run_id, nodes in _runs(events):
        named = not trace_ids or _is_named(trace_ids, nodes[0].record, logged_id, run_id)
        if named and apply_policy(build_run(run_id, nodes, options), selection, options, TraceCounts()):
            yield logged_id, nodes


def call_chain(events: Iterable[Mapping[str, Any]], span_id: str) -> list[Event]:
    """The events of one call, and of all that happened inside it on every surface, earliest first.

    `span_id` is the call's, as logged or as exported; that of a root gives its whole run. Raises `KeyError`
    if no event has it, and `ValueError` if an event is broken or several traces use that id.
    """
    given: list[_ReadEvent] = []
    for place, event in enumerate(map(dict, events)):
        parsed = _parse(repair(json.dumps(event).encode())[0], NOWHERE)
        if not isinstance(parsed, tuple):
            raise ValueError(f"event {place} is not an AgentTrace event")
        given.append(_ReadEvent(parsed[0], parsed[1], event))
    chains = {
        logged_id: chain
        for logged_id, run_id, nodes in _runs(given)
        if (chain := _chain(run_id, nodes, span_id))
    }
    if not chains:
        raise KeyError(span_id)
    if len(chains) > 1:
        raise ValueError(f"{len(chains)} traces have the span id {quote(span_id)}: load the events of one")
    return [each.given for each in sorted(_events_in(chains.items(), given), key=_TIME)]


def _chain(run_id: str, nodes: list[Node], span_id: str) -> list[Node]:
    if span_id == ids.root_span_id(run_id):
        return nodes
    for node in nodes:
        logged = [each.span_id for each in node.records]
        has_usage = any(each.token_usage for each in node.records)
        if span_id in (node.span_id, *logged) or (has_usage and span_id == usage_span_id(node.span_id)):
            return next(families(nodes, [node]))[1]
    return []
