"""One run's records to its trace."""

from operator import attrgetter
from typing import Any

from msgspec import structs

from agenttrace_export.formats.base import Run, root_span, span_finding, unusable_parents
from agenttrace_export.formats.flink import records, span_attributes
from agenttrace_export.formats.flink.additions import add_events
from agenttrace_export.formats.flink.dialects import TRACE_LOG
from agenttrace_export.formats.flink.lifecycle import Execution, fold
from agenttrace_export.formats.flink.outcome import end_of, settle
from agenttrace_export.formats.flink.records import BusinessEvent, Lifecycle, LoggedEnd
from agenttrace_export.formats.flink.span_attributes import NO_METADATA, add_tokens, describe, earliest, fail
from agenttrace_export.formats.flink.subtasks import subtask_attributes
from agenttrace_export.formats.flink.untraced.build import reconstruct
from agenttrace_export.model import attributes as attr
from agenttrace_export.model import ids
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import NOWHERE
from agenttrace_export.model.text import quote
from agenttrace_export.model.trace import Attributes, Span, SpanEvent, Trace

_STAGES = {records.INPUT: 0, records.OUTPUT: 2}
_PARENTS_NOT_LOGGED = (
    "some executions name a parent that has no records, and hang from the root; "
    "that is normal for a job that logs only some entities, such as its tools"
)

_time, _agent, _key, _subtask = map(attrgetter, ("time_ns", "agent", "key", "subtask"))


def build_runs(run_id: str, logged: list[Any], options: SpanOptions) -> tuple[Run, ...]:
    steps: list[Lifecycle] = []
    events: list[BusinessEvent] = []
    notes: list[BusinessEvent] = []
    for record in sorted(logged, key=_time):
        if type(record) is Lifecycle:
            steps.append(record)
        elif record.type == records.NOTE:
            notes.append(record)
        else:
            events.append(record)
    if len(set(map(_time, events))) < len(events):
        events.sort(key=_by_value)
    if steps:
        run = _from_executions(run_id, steps, events, options)
    elif events:
        run = reconstruct(run_id, events, notes, options)
    else:
        return ()
    if (options.key_from or options.agent_names) and events and events[0].type == records.INPUT:
        run.findings += _unmatched_options(run.trace, events, options)
    return (run,)


def _unmatched_options(trace: Trace, events: list[BusinessEvent], options: SpanOptions) -> list[Finding]:
    messages = []
    if options.key_from and not trace.key:
        path = quote(".".join(options.key_from))
        messages.append(f"some inputs have no key at {path}; `show --capture-content` prints a run's input")
    if options.agent_names and not trace.agent and (asking := next((e for e in events if e.resource), None)):
        names = " or ".join(quote(name) for name in (asking.resource, asking.operator) if name)
        messages.append(f"no pattern of --agent-name matches {names}")
    return [Finding(Code.OPTION_UNMATCHED, message, events[0].position, once=True) for message in messages]


def _by_value(event: BusinessEvent) -> tuple[int, int, str]:
    """Under a coarse clock, events of one time are put in the order in which a run goes."""
    stage = _STAGES.get(event.type, 1)
    return event.time_ns, stage, repr(structs.replace(event, position=NOWHERE, subtask=None))


def _from_executions(
    run_id: str, steps: list[Lifecycle], events: list[BusinessEvent], options: SpanOptions
) -> Run:
    agent, key = earliest(steps, _agent), earliest(steps, _key)
    if options.agent_names and not agent:
        resources = [step.entity_name for step in steps if step.entity_type == "llm"]
        agent = span_attributes.agent_named([*resources, *(event.operator for event in events)], options)
    root = root_span(ids.trace_id(run_id), run_id, agent, steps[0].time_ns, steps[-1].time_ns)
    shared: Attributes = {attr.FLINK_RUN_ID: run_id}
    if not key and (key := earliest(events, _key)):
        shared[attr.FLINK_BUSINESS_KEY] = key
    if subtask := earliest(steps, _subtask):
        shared |= subtask_attributes(subtask)
    root.attributes |= shared
    if key:
        root.attributes[attr.FLINK_BUSINESS_KEY] = key
    executions = fold(steps)
    findings: list[Finding] = []
    spans: dict[str, Span] = {}
    parents_first = True
    for name, execution in executions.items():
        parent = root
        if parent_id := execution.first.parent_id:
            parent = spans.get(parent_id, root)
            parents_first &= parent is not root
        spans[name] = _span(execution, parent, shared, findings)
    if not parents_first:
        _mend_parents(root, executions, spans, findings)
    if events:
        add_events(root, executions, spans, events, options, findings)

    trace = span_attributes.trace_of(root, spans.values(), run_id, agent, key)
    last_ns = max(steps[-1].time_ns, events[-1].time_ns if events else 0)
    over = settle(trace, end_of(executions, spans, events))
    return Run(trace, findings, last_ns, over, may_be_retried=trace.outcome == "failed")


def _span(execution: Execution, parent: Span, shared: Attributes, findings: list[Finding]) -> Span:
    first, terminal = execution.first, execution.terminal
    entity_name = first.entity_name or "unknown"
    attributes = shared.copy()
    attributes[attr.FLINK_EXECUTION_ID] = first.execution_id
    attributes[attr.FLINK_ENTITY_NAME] = entity_name
    if first.entity_type:
        attributes[attr.FLINK_ENTITY_TYPE] = first.entity_type
    if first.key:
        attributes[attr.FLINK_BUSINESS_KEY] = first.key
    metadata = first.metadata or NO_METADATA
    name, kind = describe(attributes, first.entity_type, entity_name, execution.agent, metadata)
    span_id, end_ns = ids.span_id(first.execution_id), execution.end_ns
    span = Span(parent.trace_id, span_id, parent.span_id, name, kind, first.time_ns, end_ns, attributes)

    # The lifecycle table.
    if terminal is None:
        # A crash and a lost write look the same here, so ERROR would be a guess.
        attributes[attr.FLINK_INCOMPLETE] = True
        findings.append(span_finding(Code.INCOMPLETE_EXECUTION, span, first.position, first.execution_id))
        return span
    if terminal.ending and first.entity_type == "llm":
        add_tokens(attributes, terminal.ending)
    attributes[attr.FLINK_STATUS] = terminal.role
    if first is terminal and terminal.role != records.REUSED:
        attributes[attr.FLINK_INCOMPLETE] = True
        findings.append(span_finding(Code.MISSING_START, span, first.position, first.execution_id))
    if terminal.role == records.FAILED:
        fail(span, terminal.ending or LoggedEnd(), terminal.dialect)
    if execution.failures:
        span.events = tuple(map(_exception, execution.failures))
    return span


def _exception(failure: Lifecycle) -> SpanEvent:
    ending = failure.ending or LoggedEnd()
    fields = {attr.EXCEPTION_TYPE: ending.error_type, attr.EXCEPTION_MESSAGE: ending.error_message}
    return SpanEvent("exception", failure.time_ns, {key: value for key, value in fields.items() if value})


def _mend_parents(
    root: Span, executions: dict[str, Execution], spans: dict[str, Span], findings: list[Finding]
) -> None:
    """For a run in which some parent begins after its child, or has no records, or is on a cycle."""
    parents = {name: execution.first.parent_id or None for name, execution in executions.items()}
    unusable = unusable_parents(parents)
    # 0.4 can log any choice of entities. Earlier versions log them all, unless types of record are muted.
    no_actions = all(each.first.entity_type != "action" for each in executions.values())
    for name, parent in parents.items():
        span, first = spans[name], executions[name].first
        if parent is None or name not in unusable:
            span.parent_span_id = (spans[parent] if parent else root).span_id
            continue
        span.parent_span_id, span.attributes[attr.FLINK_PARENT_ID] = root.span_id, parent
        code = unusable[name]
        if code == Code.MISSING_PARENT and (first.dialect == TRACE_LOG or no_actions):
            findings.append(Finding(code, _PARENTS_NOT_LOGGED, first.position, name, once=True))
        else:
            findings.append(span_finding(code, span, first.position, name))
