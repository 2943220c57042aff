"""How a run ended, and whether its log shows that it is over."""

from msgspec import Struct

from agenttrace_export.formats.base import conclude
from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.lifecycle import Execution
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedEnd
from agenttrace_export.formats.flink.span_attributes import fail
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.trace import Span, Trace

# A run's ending, by the type of the execution that has no end, or of the event that nothing followed.
_ENDINGS: dict[str | None, str] = {
    **dict.fromkeys(("llm", records.CHAT_REQUEST, records.TOOL_RESPONSE), "no_reply"),
    **dict.fromkeys(("tool", "subagent", records.TOOL_REQUEST), "no_tool_result"),
}


class RunEnd(Struct, gc=False):
    """What a run's records show of its end."""

    output_ns: int | None = None
    """The time of its last output."""
    has_input: bool = False
    fatal: Span | None = None
    """The last failure that no retry made good."""
    troubled: bool = False
    """Something failed, even if a retry made it good."""
    open: bool = False
    """An execution has no end."""
    awaiting: str | None = None
    """The type of its last chat or tool event, if nothing ran after that."""
    unanswered: bool = False
    """A request has no response yet, so an output need not be the run's last."""

    @property
    def has_failed(self) -> bool:
        return self.fatal is not None and (self.output_ns is None or self.output_ns < self.fatal.end_ns)


def settle(trace: Trace, end: RunEnd) -> bool | None:
    """Give a trace with executions its outcome, and return whether the run is over."""
    if failed := end.has_failed:
        conclude(trace, "failed", end.fatal)
    elif end.output_ns is None and (end.open or end.awaiting):
        conclude(trace, "unfinished")
        trace.root.attributes[attr.RUN_ENDING] = ending_of(
            trace.spans, _ENDINGS.get(end.awaiting, "no_output")
        )
    else:
        conclude(trace, "recovered" if end.troubled or end.open else "completed")
    if end.open or ((end.awaiting or end.unanswered) and not failed):
        return False
    # A log that holds inputs would hold an output too. A copy of it may have stopped just short of one.
    return True if failed or end.output_ns is not None else False if end.has_input else None


def ending_of(spans: list[Span], otherwise: str) -> str:
    """How a run stopped short. A sub-agent is a tool to its caller, but its own open call says more."""
    unanswered = [span.attributes for span in spans if attr.FLINK_STATUS not in span.attributes]
    kinds = {attributes.get(attr.FLINK_ENTITY_TYPE) for attributes in unanswered}
    return next((_ENDINGS[kind] for kind in ("tool", "llm", "subagent") if kind in kinds), otherwise)


def end_of(executions: dict[str, Execution], spans: dict[str, Span], events: list[BusinessEvent]) -> RunEnd:
    """How a run with executions ended. `events` must be in the order of time."""
    end, fatal = RunEnd(), []
    for name, execution in executions.items():
        if execution.terminal is None or execution.restarted:
            end.open = True
        elif execution.terminal.role == records.FAILED:
            end.troubled = True
            # A call that fails inside an action is the action's to handle.
            if execution.first.entity_type == "action" or not execution.first.parent_id:
                fatal.append(spans[name])
        elif execution.failures:
            end.troubled = True

    asked, answered, last_turn = set(), set(), None
    for event in events:
        kind = event.type
        if kind in records.TURNS:
            last_turn = event
        if kind in records.REQUESTS:
            asked.add(event.event_id)
        elif kind in records.RESPONSES:
            answered.add(event.event_id)
            end.troubled |= event.failure is not None
        elif kind == records.OUTPUT:
            end.output_ns = event.time_ns
        elif kind == records.INPUT:
            end.has_input = True
    if last_turn and last_turn.failure:
        # A failed chat response comes after all retries, and no later conversation has succeeded.
        fatal += [
            spans[name]
            for name, execution in executions.items()
            if spans[name].failed and last_turn.emitter in (name, execution.first.parent_id)
        ] or [unlogged_call(last_turn.failure, last_turn)]
    if fatal:
        end.fatal = max(fatal, key=lambda span: (span.end_ns, span.span_id))
    if last_turn and (end.output_ns or 0) <= last_turn.time_ns:
        followed = any(_follows(execution, last_turn) for execution in executions.values())
        end.awaiting = None if followed else last_turn.type
    end.unanswered = len(asked) > len(answered)
    return end


def unlogged_call(failure: LoggedEnd, response: BusinessEvent) -> Span:
    """Stands in as the cause of a run's failure, where the job logs its events but not its model calls."""
    span = Span("", "", None, "chat", "CLIENT", response.time_ns, response.time_ns, {})
    fail(span, failure, response.dialect)
    return span


def _follows(execution: Execution, event: BusinessEvent) -> bool:
    """Under a coarse clock, an action starts at the very time of the event that set it off."""
    first = execution.first
    is_emitter = event.emitter in (first.execution_id, first.parent_id)
    return first.time_ns > event.time_ns or (first.time_ns == event.time_ns and not is_emitter)
