"""The records of one trace id to its runs. Parent ids stay as given, unless they form a cycle."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from msgspec import Struct

from agenttrace_export.formats.base import Run, conclude, span_finding, unusable_parents
from agenttrace_export.formats.content import was_cut
from agenttrace_export.formats.otlp.calls import count_once
from agenttrace_export.formats.otlp.records import OWN_SCOPES, SpanRecord, unpack_origin, unpack_span
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.text import quote
from agenttrace_export.model.trace import OUTCOMES, REMOTE, Span, Trace, change_attributes

_LEFT_OUT = "attributes that are not known to be free of content were left out; --capture-content keeps them"
_CAVEAT = "these spans were rebuilt from a log with no executions; read that log to see what it cannot show"
_NESTED = frozenset({list, dict})
_KEYS = (attr.FLINK_BUSINESS_KEY, attr.CONVERSATION_ID, attr.SESSION_ID)

_start_and_id = attrgetter("start_ns", "span_id")


class _RunSpans(Struct):
    spans: list[Span]
    """The root, and then the rest by start time."""
    root_is_missing: bool = False
    """If this is set, the earliest span whose parent is not in the input stands in for the root."""
    problems: list[tuple[Code, Span]] = []


def build_runs(trace_id: str, records: list[SpanRecord], options: SpanOptions) -> Iterator[Run]:
    # Of the copies of one span, the last in this order is kept: it ends latest, or else says most.
    records = sorted(records, key=lambda each: (each.time_ns, len(each.span), each.span, each.origin))
    kept = {record.span_id: record for record in records}
    conflicts = {record.span_id for record in records if record.span != kept[record.span_id].span}
    origins = {packed: unpack_origin(packed) for packed in {record.origin for record in kept.values()}}
    spans = [unpack_span(record.span) for record in kept.values()]
    findings = {s.span_id: list(_check(s, kept[s.span_id], s.span_id in conflicts, options)) for s in spans}
    found = _split(sorted(spans, key=_start_and_id))

    for run in found:
        root, members = run.spans[0], run.spans
        home = kept[root.span_id].origin
        for span in members:
            span.origin = None if (packed := kept[span.span_id].origin) == home else origins[packed]
        run_id = _text([root], attr.FLINK_RUN_ID, attr.AT_TRACE_ID)
        run_id = run_id or (trace_id if len(found) == 1 else f"{trace_id}/{root.span_id}")
        trace = Trace(trace_id, run_id, origins[home], None, _text(members, *_KEYS), members)
        change_attributes(trace, _with_tuples)
        _describe(trace, run)
        of_run = [finding for span in members for finding in findings[span.span_id]]
        of_run += [span_finding(code, s, kept[s.span_id].position, s.span_id) for code, s in run.problems]
        over = None if trace.fragment else trace.outcome != "unfinished"
        yield Run(trace, of_run, max(span.end_ns for span in members), over)


def _split(spans: list[Span]) -> list[_RunSpans]:
    """`spans` are in order of start time."""
    unusable = unusable_parents({span.span_id: span.parent_span_id for span in spans})
    tops = [span for span in spans if span.parent_span_id is None or span.span_id in unusable]
    roots = [span for span in tops if span.parent_span_id is None or attr.RUN_OUTCOME in span.attributes]
    if not roots and all(_begins_a_run(span, alone=len(tops) == 1) for span in tops):
        roots = tops
    runs = [_RunSpans([root]) for root in roots] or [_RunSpans(tops[:1], root_is_missing=True)]

    led_by = {run.spans[0].span_id: run for run in runs}
    starts, missing = [run.spans[0].start_ns for run in runs], set()
    for span in tops:
        if not (run := led_by.get(span.span_id)):
            # A span that lacks its parent goes with the run that began last before it.
            run = runs[max(bisect_right(starts, span.start_ns) - 1, 0)]
            run.spans.append(span)
        root = run.spans[0]
        if unusable.get(span.span_id) is Code.PARENT_CYCLE:
            run.problems.append((Code.PARENT_CYCLE, span))
            span.parent_span_id = None if span is root else root.span_id
        elif (span is not root or run.root_is_missing) and span.parent_span_id not in missing:
            run.problems.append((Code.MISSING_PARENT, span))
            missing.add(span.parent_span_id)

    children: dict[str | None, list[Span]] = {}
    for span in spans:
        if span.span_id not in unusable:
            children.setdefault(span.parent_span_id, []).append(span)
    for run in runs:
        for span in run.spans:  # The list grows until it has every descendant.
            run.spans += children.get(span.span_id, ())
        run.spans[1:] = sorted(run.spans[1:], key=_start_and_id)
    return runs


def _begins_a_run(span: Span, *, alone: bool) -> bool:
    """Whether a span whose parent is missing is a root: its parent is in the service that called it."""
    remote = span.kind in ("SERVER", "CONSUMER") or bool(span.extras and span.extras.flags & REMOTE)
    kind = span.attributes.get(attr.OPERATION) or span.attributes.get("traceloop.span.kind")
    return remote or (alone and kind in ("invoke_agent", "invoke_workflow", "workflow"))


def _with_tuples(value: Any) -> Any:
    """MessagePack gives each array back as a list."""
    if type(value) is dict and not _NESTED.isdisjoint(map(type, value.values())):
        return value | {name: _with_tuples(item) for name, item in value.items() if type(item) in _NESTED}
    return tuple(map(_with_tuples, value)) if type(value) is list else value


def _check(span: Span, record: SpanRecord, conflicts: bool, options: SpanOptions) -> Iterator[Finding]:
    """The diagnostics of one span. If it lacks a time, it is given a length of zero."""
    position = record.position
    if record.left_out:
        yield Finding(Code.ATTRIBUTES_LEFT_OUT, _LEFT_OUT, position, once=True)
    for name in record.cut:
        yield was_cut(name, options.max_content_bytes, position, span.span_id)
    if conflicts:
        message = f"{quote(span.name)} (span {span.span_id}) has copies that differ; this one is kept"
        yield Finding(Code.CONFLICTING_SPAN, message, position, span.span_id)
    if not 0 < span.start_ns <= span.end_ns:
        code = Code.MISSING_START if span.end_ns else Code.INCOMPLETE_EXECUTION
        yield span_finding(code, span, position, span.span_id)
        if span.end_ns:
            span.attributes[attr.AT_STATUS] = "failed" if span.failed else "success"
        span.start_ns = span.end_ns = record.time_ns
        span.attributes[attr.AT_INCOMPLETE] = True


def _text(spans: list[Span], *names: str) -> str | None:
    """The first of these attributes, on the first span that has any."""
    values = (span.attributes.get(name) for span in spans for name in names)
    return next((str(value) for value in values if type(value) in (str, int) and value != ""), None)


def _describe(trace: Trace, run: _RunSpans) -> None:
    """Fill in the agent and the outcome, and decide whose tokens count."""
    root, ours = trace.root, trace.origin.scope in OWN_SCOPES
    trace.agent = _text([root], attr.AGENT_NAME) if ours and not run.root_is_missing else _agent(trace)
    trace.fragment = attr.FLINK_FRAGMENT in root.attributes or attr.AT_FRAGMENT in root.attributes
    trace.caveat = _CAVEAT if attr.FLINK_RECONSTRUCTED in root.attributes else None
    if not ours:
        count_once(trace)
    stated = root.attributes.get(attr.RUN_OUTCOME)
    trace.outcome = next((outcome for outcome in OUTCOMES if outcome == stated), None)
    if run.root_is_missing:
        conclude(trace, "unfinished")
    elif not (trace.outcome or trace.fragment):
        _conclude(trace, made_up_root=ours)


def _agent(trace: Trace) -> str | None:
    """LangChain makes no agent span: the outermost chain has the agent's name."""
    chain = trace.root.name if trace.root.attributes.get(attr.OI_KIND) == "CHAIN" else None
    return _text(trace.spans, attr.AGENT_NAME) or chain or trace.origin.service_name or None


def _conclude(trace: Trace, *, made_up_root: bool) -> None:
    """A root made up for a log was no real call, so its last child must say how the run ended."""
    root = last = trace.root
    if made_up_root and not root.failed:
        children = [span for span in trace.spans if span.parent_span_id == root.span_id]
        last = max(children, key=attrgetter("end_ns"), default=root)
    if last.failed:
        conclude(trace, "failed", last)
    elif last.never_ended:
        conclude(trace, "unfinished")
    else:
        troubled = any(span.failed or span.never_ended for span in trace.spans)
        conclude(trace, "recovered" if troubled else "completed")
