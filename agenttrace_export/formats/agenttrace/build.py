"""The records of one AgentTrace trace id to its runs, and how each of those ended."""

from collections.abc import Iterator
from operator import attrgetter

from msgspec import structs

from agenttrace_export.formats.agenttrace.nesting import Node, families, nest, span_id_of, trace_id_of
from agenttrace_export.formats.agenttrace.records import CONTEXTUAL, PAPER, START, AgentTraceRecord, identity
from agenttrace_export.formats.agenttrace.repeats import Requests
from agenttrace_export.formats.agenttrace.spans import SpanMaker, session, usage_span
from agenttrace_export.formats.base import Run, conclude, root_span
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import NOWHERE
from agenttrace_export.model.trace import Origin, Outcome, Span, SpanEvent, Trace


def build_runs(logged_id: str, records: list[AgentTraceRecord], options: SpanOptions) -> Iterator[Run]:
    if options.capture_content:
        requests = Requests()
        records = [requests.restore(each, options.max_content_bytes) for each in sorted(records, key=_moment)]
    runs = runs_in(logged_id, records)
    last_call_ns = max((nodes[0].start_ns for nodes in runs.values() if nodes[0].is_call), default=0)
    for run_id, nodes in runs.items():
        yield build_run(run_id, nodes, options, last_call_ns)


def runs_in(logged_id: str, records: list[AgentTraceRecord]) -> dict[str, list[Node]]:
    """The nodes of each run, by its id."""
    nodes = nest(_in_order(records))
    if any(record.dialect != PAPER for record in records):
        return {logged_id: nodes}
    # The paper's logger keeps one trace id for its whole life, so each top-level call is a run.
    runs: dict[str, list[Node]] = {}
    for top, members in families(nodes, [node for node in nodes if not node.parent]):
        runs.setdefault(f"{logged_id}/{top.record.record_id or top.span_id}", []).extend(members)
    return runs


def build_run(run_id: str, nodes: list[Node], options: SpanOptions, last_call_ns: int = 0) -> Run:
    """`last_call_ns` is when the last run of the same logged trace id began."""
    counted = _until_over(nodes)
    tops = _tops_of(counted)
    top = max(tops, key=attrgetter("end_ns"), default=None)
    trace = _root_alone(run_id, nodes[0].record.joined, counted, top)
    root = trace.root
    maker = SpanMaker(trace.trace_id, root.span_id, options.max_content_bytes)
    spans = _spans_under(root, nodes, maker)
    trace.spans += sorted(spans.values(), key=attrgetter("start_ns", "span_id"))
    if spans and not (top and top.record.version > 1):
        # A latency may start a span before any record. Our recorder's root is its top-level call alone.
        root.start_ns = min(root.start_ns, trace.spans[1].start_ns)
    if _is_fragment(nodes):
        trace.fragment = root.attributes[attr.AT_FRAGMENT] = True
        root.name, trace.agent = "events outside any run", None
        for name in (attr.OPERATION, attr.AGENT_NAME, attr.AT_MODEL_CALLS_PARTIAL):
            root.attributes.pop(name, None)
    else:
        conclude(trace, _outcome_of(counted, top), spans[top.span_id] if top else None)
        if top and top.last.ending:
            root.attributes[attr.RUN_ENDING] = top.last.ending
    if options.openinference and len(tops) == 1 and tops[0].is_call:
        maker.add_run_values(root, tops[0])
    end_ns = max(node.end_ns for node in nodes)
    return Run(trace, maker.findings, end_ns, _is_over(nodes, top, superseded=end_ns < last_call_ns))


def _in_order(records: list[AgentTraceRecord]) -> list[AgentTraceRecord]:
    """Distinct records by time. Ties break by value, with starts first."""
    distinct = {structs.replace(record, position=NOWHERE): record for record in reversed(records)}
    ordered = sorted(distinct.values(), key=_moment)
    if len(set(map(_moment, ordered))) < len(ordered):
        # Only between records that `identity` cannot tell apart does the rest of them decide.
        ordered.sort(key=lambda r: (_moment(r), identity(r), repr(structs.replace(r, position=NOWHERE))))
    return ordered


def _moment(record: AgentTraceRecord) -> tuple[int, bool, str]:
    return record.time_ns, record.status != START, record.record_id or ""


def _spans_under(root: Span, nodes: list[Node], maker: SpanMaker) -> dict[str, Span]:
    """By their ids. A node that makes no span becomes an event on its parent's."""
    spans: dict[str, Span] = {}
    events: dict[str, list[SpanEvent]] = {}
    for node in nodes:
        if node.makes_span:
            spans[node.span_id] = maker.span(node)
        else:
            events.setdefault(node.parent or root.span_id, []).append(maker.event(node))
    for span_id, its in events.items():
        span = spans.get(span_id, root)
        span.events = (*its, *span.events)
    if with_usage := [node for node in nodes if node.last.token_usage or node.record.token_usage]:
        # A call's tokens that its reasoning reports too are counted there.
        reported = {(node.parent, _total(node.last)) for node in nodes if node.last.is_model_call}
        for node in with_usage:
            record = node.last if node.last.token_usage else node.record
            if (node.span_id, _total(record)) not in reported:
                span = usage_span(record, spans[node.span_id])
                spans[span.span_id] = span
    return spans


def _total(record: AgentTraceRecord) -> int:
    own = record.input_tokens, record.output_tokens, record.total_tokens
    given, made, total = record.token_usage or own
    return total or (given or 0) + (made or 0)


def _root_alone(run_id: str, joined: tuple[str, str] | None, nodes: list[Node], top: Node | None) -> Trace:
    """A trace of just the root that sums up `nodes`. What it reads of them, live export must keep for it."""
    first = nodes[0].record
    if top and top.record.version > 1:
        agent, start_ns = top.last.agent, top.start_ns
    else:
        agent = next((node.record.agent for node in nodes if node.record.agent), None)
        start_ns = nodes[0].start_ns
    trace_id = trace_id_of(joined[0] if joined else run_id)
    root = root_span(trace_id, run_id, agent, start_ns, max(node.end_ns for node in nodes))
    root.parent_span_id = joined and span_id_of(joined[1])
    labelled = sorted(
        (node for node in nodes if node.last.session_id or node.last.user_id),
        key=lambda node: (node is not top, node.last.time_ns),
    )
    session_id = next((node.last.session_id for node in labelled if node.last.session_id), None)
    user_id = next((node.last.user_id for node in labelled if node.last.user_id), None)
    root.attributes |= {attr.AT_TRACE_ID: run_id, **session(session_id, user_id)}
    if first.version and not _sees_model_calls(nodes):
        root.attributes[attr.AT_MODEL_CALLS_PARTIAL] = True
    origin = Origin(scope="agenttrace", service_name=first.service_name or "agenttrace")
    return Trace(trace_id, run_id, origin, agent, session_id, [root])


def _sees_model_calls(nodes: list[Node]) -> bool:
    """Whether an instrumentation watched the run. A reply that it did not measure shows a gap."""
    if any(node.last.misses_model_calls for node in nodes):
        return False
    measured = [node.is_call for node in nodes if node.last.is_model_call]
    return all(measured) if measured else any(node.record.sees_model_calls for node in nodes)


def _is_fragment(nodes: list[Node]) -> bool:
    """Events outside any call are no run, unless they are reasoning: some loggers write nothing else."""
    return not any(
        node.is_call or node.problem or not (node.record.version or node.record.surface == CONTEXTUAL)
        for node in nodes
    )


def _until_over(nodes: list[Node]) -> list[Node]:
    """The nodes that a run's root speaks for.

    Our recorder marks the event after which nothing was open. The root may be sent then, so work that
    began afterwards, such as a job that waited in a pool, joins the trace and leaves the root as it is.
    """
    marked = [node.last.time_ns for node in nodes if node.last.ends_run and not node.is_open]
    if not marked:
        return nodes
    end_ns = min(marked)
    return [node for node in nodes if _is_top(node) or (node.last.time_ns <= end_ns and not node.is_open)]


def _tops_of(nodes: list[Node]) -> list[Node]:
    """The top-level calls, or the top-level events of a run that has no calls."""
    candidates = [node for node in nodes if node.is_call] or [node for node in nodes if node.makes_span]
    tops = [node for node in candidates if _is_top(node)]
    if not tops and not nodes[0].record.version:
        # Another logger may name a parent from outside its log. For ours, the top-level call is missing.
        tops = [node for node in candidates if not node.parent]
    return tops


def _outcome_of(nodes: list[Node], top: Node | None) -> Outcome:
    """`top` is the top-level call that was the last to show life."""
    if (top.is_open or top.last.ending) if top else any(node.problem for node in nodes):
        return "unfinished"
    if top and top.last.failure:
        return "failed"
    troubled = any(node.is_open or (node.last.failure and node.makes_span) for node in nodes)
    return "recovered" if troubled else "completed"


def _is_over(nodes: list[Node], top: Node | None, *, superseded: bool) -> bool | None:
    """`superseded` says that the paper's logger has gone on to another top-level call.

    Until then it may still add reasoning to a call that has ended. The other loggers may put any number
    of top-level calls under one trace id, so nothing shows that theirs is the last.
    """
    if any(node.is_open for node in nodes):
        return False
    first_version = top is not None and top.record.version == 1
    return superseded or first_version or any(node.last.ends_run for node in nodes) or None


def _is_top(node: Node) -> bool:
    return not (node.parent or node.problem)
