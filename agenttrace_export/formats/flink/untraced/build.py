"""The trace of a run that has business events and no executions, or of a fragment."""

from operator import attrgetter

from msgspec import Struct, field

from agenttrace_export.formats.base import Run, root_span, span_finding
from agenttrace_export.formats.flink import records, span_attributes
from agenttrace_export.formats.flink.conversation import Conversation
from agenttrace_export.formats.flink.dialects import DIALECTS, EVENT_LOG, TRACE_LOG
from agenttrace_export.formats.flink.outcome import RunEnd, unlogged_call
from agenttrace_export.formats.flink.records import INFERRED, Background, BusinessEvent, LoggedEnd, Metadata
from agenttrace_export.formats.flink.span_attributes import NO_METADATA, agent_named, describe, earliest
from agenttrace_export.formats.flink.subtasks import subtask_attributes
from agenttrace_export.formats.flink.untraced import FRAGMENT
from agenttrace_export.formats.flink.untraced.endings import judge, judge_fragment
from agenttrace_export.formats.flink.untraced.rounds import PairedEvents, Round
from agenttrace_export.model import attributes as attr
from agenttrace_export.model import ids
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.text import count, quote
from agenttrace_export.model.trace import Attributes, Span, SpanEvent

_ENDS = {records.INPUT, records.OUTPUT}
_NO_BACKGROUND = Background()
# 0.4 offers a sub-agent to the model as a tool of this name.
_SUBAGENT = "_subagent_"

_subtask = attrgetter("subtask")


def reconstruct(
    run_id: str, in_order: list[BusinessEvent], notes: list[BusinessEvent], options: SpanOptions
) -> Run:
    by_id = _distinct(in_order)
    events = list(by_id.values())
    first, fragment = events[0], run_id.startswith(FRAGMENT)
    background, flags = first.background or _NO_BACKGROUND, 0
    for note in notes:
        if note.background and note.background.number > background.number:
            background = note.background
        if note.time_ns >= events[-1].time_ns:
            flags |= note.link_flags
    agent, key = first.agent, first.key
    if options.agent_names and not agent:
        # A run that asked no model is of the stream's agent, unless the stream mixes several.
        own = [event.resource for event in events if event.resource]
        choices = [own] if own or not background.models else [[name] for name in background.models]
        agent, *others = {agent_named([*resources, first.operator], options) for resources in choices}
        agent = None if others else agent
    shared: Attributes = {attr.FLINK_RUN_ID: run_id, attr.FLINK_RECONSTRUCTED: True}
    if subtask := first.subtask or earliest(in_order, _subtask):
        shared |= subtask_attributes(subtask)
    if key:
        shared[attr.FLINK_BUSINESS_KEY] = key
    root = root_span(ids.trace_id(run_id), run_id, agent, first.time_ns, events[-1].time_ns)
    if fragment:
        root.name, root.attributes = "unlinked events", {attr.FLINK_FRAGMENT: True}
    root.attributes |= shared

    made, paired = Reconstruction(root, shared, agent), PairedEvents(by_id)
    rounds = paired.rounds()
    if options.capture_content:
        replies = {each.answer.event_id: each.reply for each in rounds if each.answer and each.reply}
        made.content = Conversation(events, options, made.findings, replies, {})
    made.add_actions(by_id)
    made.add_chats(rounds, background.models)
    for request_id, request, response in paired.tool_rounds():
        made.add_tools(request_id, request, response)
    trace = span_attributes.trace_of(root, made.spans, run_id, agent, key)
    trace.fragment, trace.caveat = fragment, DIALECTS[first.dialect].caveat
    made.add_other_events(events, fragment)
    if made.content:
        made.content.of_run(root)

    run = Run(trace, made.findings, in_order[-1].time_ns)
    if _shows_tracing_off(events):
        message = f"runs are reconstructed from events: {trace.caveat}"
        run.findings.append(Finding(Code.TRACING_DISABLED, message, first.position, once=True))
    if fragment:
        message = f"{quote(first.type)} fits no run, and begins a fragment of {count(len(events), 'event')}"
        run.findings.append(Finding(Code.UNLINKED_EVENT, message, first.position))
        judge_fragment(run, made.end, events, background.unseen)
    else:
        judge(run, made.end, events, flags, background.unseen, options)
    return run


def _distinct(events: list[BusinessEvent]) -> dict[str | None, BusinessEvent]:
    """The events by their ids. If one is repeated, its first copy counts."""
    by_id: dict[str | None, BusinessEvent] = {}
    for event in events:
        if not event.event_id:
            event.event_id = f"{event.type}@{event.time_ns}"
        if event.event_id not in by_id or by_id[event.event_id].link_flags & records.REPEATED:
            by_id[event.event_id] = event
    return by_id


def _shows_tracing_off(events: list[BusinessEvent]) -> bool:
    """A traced log that ends just after an input holds no execution of that run either."""
    dialect = events[0].dialect
    if dialect == TRACE_LOG:
        return any(event.emitter or event.action or event.type in records.TURNS for event in events)
    return dialect != EVENT_LOG


class Reconstruction(Struct, gc=False):
    """Makes the spans under one root, and notes what they show of the run's end."""

    root: Span
    shared: Attributes
    agent: str | None
    content: Conversation | None = None
    spans: list[Span] = []
    findings: list[Finding] = []
    end: RunEnd = field(default_factory=RunEnd)
    emitters: dict[str | None, Span] = {}
    """The span of the action that emitted each event, by the event's id."""

    def add_actions(self, events: dict[str | None, BusinessEvent]) -> None:
        """From the event that set an action off to the last that it emitted. The events are in order."""
        made: dict[str, tuple[Span, str | None]] = {}
        for event in events.values():
            if not event.action:
                continue
            name = event.emitter or f"{event.action}/{event.upstream_id}"
            if name in made:
                span = made[name][0]
                if event.time_ns > span.end_ns:
                    span.end_ns = event.time_ns
            else:
                span = self._span(name, "action", event.action, events.get(event.upstream_id, event), event)
                if event.emitter:
                    span.attributes[attr.FLINK_EXECUTION_ID] = event.emitter
                made[name] = span, event.upstream_id
            self.emitters[event.event_id] = span
        for span, trigger_id in made.values():
            if (cause := self.emitters.get(trigger_id)) and cause is not span:
                span.links = (cause.span_id,)

    def add_chats(self, rounds: list[Round], models: dict[str, str | None]) -> None:
        """A request names only a resource of the job. `models` have answered for each elsewhere."""
        models = models | {r.resource or "": r.reply.model for r in rounds if r.reply and r.reply.model}
        answered_ns = 0
        for each in rounds:
            asked, answer, reply = each.asked, each.answer, each.reply
            metadata = Metadata((reply and reply.model) or models.get(each.resource or ""))
            span = self._span(f"chat/{each.id}", "llm", each.resource or "unknown", asked, answer, metadata)
            if reply:
                span_attributes.add_reply(span.attributes, reply)
            if answer and answer.link_flags & records.HIDES_A_ROUND:
                span.attributes[attr.FLINK_MAY_HIDE_TOOL_ROUND] = True
            if answer and answer.failure:
                self._fail(span, answer.failure, answer)
            if answer and span.end_ns >= answered_ns:
                # A failed chat response comes after all retries. Only another conversation makes it good.
                answered_ns, self.end.fatal = span.end_ns, span if answer.failure else None
            if self.content:
                self.content.of_chat(span, asked.event_id if asked else None, answer)

    def add_tools(
        self, request_id: str | None, request: BusinessEvent | None, response: BusinessEvent | None
    ) -> None:
        results = {call.id: call for call in response.calls} if response else {}
        calls = [(call, results.pop(call.id, None)) for call in request.calls] if request else []
        # Flink's logger keeps only the first calls of a long list, but all the results.
        for unlisted in results.values():
            calls.append((unlisted, unlisted))
        # A provider may give two calls one id, so a span is known by its place in the request.
        for number, (call, result) in enumerate(calls):
            entity_type, name = "tool", call.name or "unknown"
            if name.startswith(_SUBAGENT):
                entity_type, name = "subagent", name.removeprefix(_SUBAGENT) or "unknown"
            span = self._span(f"tool/{request_id}/{number}", entity_type, name, request, response)
            span.attributes[attr.TOOL_CALL_ID] = (
                call.provider_id or (result and result.provider_id) or call.id
            )
            if response and result and result.failure:
                self._fail(span, result.failure, response)
            if self.content:
                self.content.of_tool(span, request_id, call.id)

    def add_other_events(self, events: list[BusinessEvent], fragment: bool) -> None:
        """Each becomes an event of the span that emitted it."""
        added: dict[str, tuple[Span, list[SpanEvent]]] = {}
        for event in events:
            if event.type == records.OUTPUT:
                self.end.output_ns = event.time_ns
                if event.link_flags & INFERRED:
                    self.root.attributes[attr.FLINK_LINK] = "inferred"
            if event.type in records.TURNS or (event.type in _ENDS and not fragment):
                continue
            if event.failure:
                self.end.troubled, self.end.fatal = True, unlogged_call(event.failure, event)
            span = self.emitters.get(event.event_id, self.root)
            attributes: Attributes = {attr.FLINK_LINK: "inferred"} if event.link_flags & INFERRED else {}
            if self.content and event.type not in _ENDS:
                self.content.of_event(attributes, event)
            its = added.setdefault(span.span_id, (span, []))[1]
            its.append(SpanEvent(event.type or "unknown", event.time_ns, attributes))
        for span, its in added.values():
            span.events = tuple(its)

    def _span(
        self,
        identity: str,
        entity_type: str,
        entity_name: str,
        start: BusinessEvent | None,
        end: BusinessEvent | None,
        metadata: Metadata = NO_METADATA,
    ) -> Span:
        """A span lies between two events, and either may be missing."""
        first, last = start or end, end or start
        assert first and last
        attributes, parent = self.shared.copy(), self.root
        attributes[attr.FLINK_ENTITY_TYPE] = entity_type
        attributes[attr.FLINK_ENTITY_NAME] = entity_name
        if end:
            parent = self.emitters.get(end.event_id, parent)
            attributes[attr.FLINK_STATUS] = records.SUCCESS
        if start and start.in_flight is not None:
            attributes[attr.FLINK_IN_FLIGHT] = start.in_flight
        if (first.link_flags | last.link_flags) & INFERRED:
            attributes[attr.FLINK_LINK] = "inferred"
        if not (start and end):
            attributes[attr.FLINK_INCOMPLETE] = True
        name, kind = describe(attributes, entity_type, entity_name, self.agent, metadata)
        span_id, start_ns = ids.span_id(identity), first.time_ns
        end_ns = last.time_ns if last.time_ns > start_ns else start_ns
        span = Span(parent.trace_id, span_id, parent.span_id, name, kind, start_ns, end_ns, attributes)
        if not (start and end):
            self.end.open |= end is None
            code = Code.MISSING_START if end else Code.INCOMPLETE_EXECUTION
            self.findings.append(span_finding(code, span, first.position, identity))
        self.spans.append(span)
        return span

    def _fail(self, span: Span, failure: LoggedEnd, event: BusinessEvent) -> None:
        self.end.troubled = True
        span_attributes.fail(span, failure, event.dialect)
        span.attributes[attr.FLINK_STATUS] = records.FAILED
        span.attributes.setdefault(attr.ERROR_TYPE, "_OTHER")
