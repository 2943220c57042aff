"""What business events add to the spans of a run's executions. Where the log is unclear, nothing is added."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.conversation import Conversation
from agenttrace_export.formats.flink.lifecycle import Execution
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedReply
from agenttrace_export.formats.flink.span_attributes import Claims, add_reply, fail, reply_behind
from agenttrace_export.model.diagnostics import Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.trace import Span

_STEPS = ("llm", "parser")

_time, _end = attrgetter("time_ns"), attrgetter("end_ns")
_end_start_and_id = attrgetter("end_ns", "first.time_ns", "first.execution_id")


class ModelAnswer(Struct, gc=False):
    """What the events say of one successful model call."""

    event: BusinessEvent
    """The chat response or tool request that the call led to."""
    reply: LoggedReply | None
    only_formats: bool = False
    """The call only put another call's answer into the output schema."""


def add_events(
    root: Span,
    executions: dict[str, Execution],
    spans: dict[str, Span],
    events: list[BusinessEvent],
    options: SpanOptions,
    findings: list[Finding],
) -> None:
    _add_failed_responses(executions, spans, events)

    triggers, answered = _triggers(executions, events), _answers(executions, events)
    _link_actions(spans, events, triggers)
    for call, answer in answered.items():
        if answer.reply:
            add_reply(spans[call].attributes, answer.reply)
            if spans[call].name == "chat" and answer.reply.model:
                spans[call].name = f"chat {answer.reply.model}"
    if options.capture_content:
        replies = {answer.event.event_id: answer.reply for answer in answered.values() if answer.reply}
        content = Conversation(events, options, findings, replies, triggers)
        content.of_run(root)
        for name, execution in executions.items():
            trigger = triggers.get(execution.first.parent_id or "")
            _add_content(content, spans[name], execution, answered.get(name), trigger)


def _triggers(executions: dict[str, Execution], events: list[BusinessEvent]) -> dict[str, str]:
    """The id of the event that triggered each action, by the action's execution id."""
    found = {e.emitter: e.upstream_id for e in reversed(events) if e.emitter and e.upstream_id}
    for execution_id, execution in executions.items():
        if (metadata := execution.first.metadata) and metadata.trigger_event_id:
            found[execution_id] = metadata.trigger_event_id
    return found


def _link_actions(spans: dict[str, Span], events: list[BusinessEvent], triggers: dict[str, str]) -> None:
    """Link the span of each action to that of the action which caused it."""
    emitted: dict[str | None, list[BusinessEvent]] = {}
    for event in events:
        if event.emitter in spans:
            emitted.setdefault(event.event_id, []).append(event)
    for action, event_id in triggers.items():
        if action in spans and (copies := emitted.get(event_id)):
            # Recovery can emit an event twice; the action answered the last copy before it began.
            before = bisect_right(copies, spans[action].start_ns, 1, key=_time) if len(copies) > 1 else 1
            cause = copies[before - 1].emitter
            if cause and cause != action:
                spans[action].links = (spans[cause].span_id,)


def _add_content(
    content: Conversation, span: Span, execution: Execution, answer: ModelAnswer | None, trigger: str | None
) -> None:
    """`trigger` is the id of the event that set off the execution's action."""
    first = execution.first
    if first.entity_type != "llm":
        if (metadata := first.metadata) and metadata.tool_request_event_id and metadata.tool_call_id:
            # Inside an envelope the request's own id is not logged, but the envelope set the action off.
            content.of_tool(span, trigger or metadata.tool_request_event_id, metadata.tool_call_id)
    elif answer is None:
        content.of_chat(span, trigger, None)
    elif not answer.only_formats:
        holds_its_reply = answer.reply or answer.event.type == records.TOOL_REQUEST
        content.of_chat(span, answer.event.upstream_id or trigger, answer.event if holds_its_reply else None)
    elif answer.reply:
        content.of_chat(span, None, answer.event)
    else:
        content.of_formatting(span, answer.event)


def _add_failed_responses(
    executions: dict[str, Execution], spans: dict[str, Span], events: list[BusinessEvent]
) -> None:
    """A reply can be refused after its call succeeded. Only the chat response then says that it failed."""
    if failed := [event for event in events if event.failure]:
        explained = {each.first.parent_id for name, each in executions.items() if spans[name].failed}
        for event in failed:
            if event.failure and event.emitter in spans and event.emitter not in explained:
                fail(spans[event.emitter], event.failure, event.dialect)
                explained.add(event.emitter)


def _answers(executions: dict[str, Execution], events: list[BusinessEvent]) -> dict[str, ModelAnswer]:
    """The answer of each model call that has one, by its execution id."""
    found: dict[str, ModelAnswer] = {}
    claimed: Claims = {}
    steps = None
    for call, its_events in _events_by_call(executions, events).items():
        results = [event for event in its_events if event.type != records.SENSORY_WRITE]
        if not results or (len(results) > 1 and len({(e.replies, e.calls) for e in results}) > 1):
            continue
        event, real = results[0], None
        reply = reply_behind(event, its_events, event.emitter, claimed)
        if event.retries is not None:
            steps = steps or _by_action(e for e in executions.values() if e.first.entity_type in _STEPS)
            action = executions.get(event.emitter or "")
            real = _call_before_formatting(steps[event.emitter], action, executions[call], event)
        if real and reply:
            # The response holds one of the two replies. Their counts tell which, and else it is the answer.
            formatted = _counts_match(executions[call], reply) and not _counts_match(real, reply)
            found[real.first.execution_id] = ModelAnswer(event, None if formatted else reply)
            found[call] = ModelAnswer(event, reply if formatted else None, only_formats=True)
        else:
            found[call] = ModelAnswer(event, reply)
    return found


def _events_by_call(
    executions: dict[str, Execution], events: list[BusinessEvent]
) -> dict[str, list[BusinessEvent]]:
    """An event speaks of its action's last successful model call that ended at or before it."""
    calls = _by_action([e for e in executions.values() if e.first.entity_type == "llm" and e.succeeded])
    told: dict[str, list[BusinessEvent]] = {}
    for event in events:
        if event.emitter and event.emitter in calls and event.type in records.SPEAKS_OF_A_REPLY:
            siblings = calls[event.emitter]
            if before := bisect_right(siblings, event.time_ns, key=_end):
                told.setdefault(siblings[before - 1].first.execution_id, []).append(event)
    return told


def _by_action(steps: Iterable[Execution]) -> dict[str | None, list[Execution]]:
    """The steps of each action, in the order in which they ended."""
    found: dict[str | None, list[Execution]] = {}
    for step in sorted(steps, key=_end_start_and_id):
        found.setdefault(step.first.parent_id, []).append(step)
    return found


def _call_before_formatting(
    steps: list[Execution], action: Execution | None, last: Execution, response: BusinessEvent
) -> Execution | None:
    """For structured output, 0.4 may follow the model's answer with a call that only formats it.

    Nothing marks that call. It directly follows a successful one of the same model, and is no retry.
    """
    since_ns = action.restarted_ns if action else 0
    steps = [step for step in steps if since_ns <= step.first.time_ns <= response.time_ns]
    at = next((index for index, step in enumerate(steps) if step is last), 0)
    calls = [step for step in steps if step.first.entity_type == "llm"]
    structured = response.structured or at + 1 < len(steps)
    if not (at and structured and len(calls) > (response.retries or 0) + 1):
        return None
    before = steps[at - 1]
    same_model = before.first.entity_type == "llm" and before.first.entity_name == last.first.entity_name
    return before if before.succeeded and same_model else None


def _counts_match(call: Execution, reply: LoggedReply) -> bool:
    ending = call.terminal and call.terminal.ending
    return bool(
        ending and (ending.input_tokens, ending.output_tokens) == (reply.input_tokens, reply.output_tokens)
    )
