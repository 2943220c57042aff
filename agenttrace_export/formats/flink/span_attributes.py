"""What a span says in the same way whether it was made from an execution or reconstructed."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.dialects import DIALECTS
from agenttrace_export.formats.flink.records import BusinessEvent, FlinkRecord, LoggedEnd, LoggedReply
from agenttrace_export.formats.flink.values import Cut
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.text import count
from agenttrace_export.model.trace import Attributes, Kind, Origin, Span, Trace

_ORIGIN = Origin(scope="org.apache.flink.agents.otel", service_name="flink-agents")
_OPERATIONS = {"llm": "chat", "tool": "execute_tool", "subagent": "invoke_agent", "parser": "parse"}
_TOOL_TYPES = {"function": "function", "remote_function": "extension", "mcp": "extension"}
NO_METADATA = records.Metadata()

Claims = dict[LoggedReply, str | None]

_id, _start_and_id = attrgetter("id"), attrgetter("start_ns", "span_id")


def describe(
    attributes: Attributes, entity_type: str | None, name: str, agent: str | None, metadata: records.Metadata
) -> tuple[str, Kind]:
    """Adds the attributes of the entity of this type and name, and returns its span's name and kind."""
    if entity_type not in _OPERATIONS:
        return f"{entity_type} {name}" if entity_type else name, "INTERNAL"
    operation = attributes[attr.OPERATION] = _OPERATIONS[entity_type]
    if entity_type == "llm":
        # The entity's name is a resource of the job, not the model.
        if metadata.model:
            attributes[attr.REQUEST_MODEL] = metadata.model
        return f"chat {metadata.model}" if metadata.model else "chat", "CLIENT"
    if entity_type != "parser":
        attributes[attr.TOOL_NAME if entity_type == "tool" else attr.AGENT_NAME] = name
        if call_id := metadata.external_id or metadata.tool_call_id:
            attributes[attr.TOOL_CALL_ID] = call_id
    if entity_type == "tool":
        if agent:
            attributes[attr.AGENT_NAME] = agent
        if metadata.tool_type:
            attributes[attr.FLINK_TOOL_TYPE] = metadata.tool_type
        if metadata.tool_type in _TOOL_TYPES:
            attributes[attr.TOOL_TYPE] = _TOOL_TYPES[metadata.tool_type]
        if metadata.mcp_server:
            attributes[attr.FLINK_MCP_SERVER] = metadata.mcp_server
        if metadata.skill_name:
            attributes[attr.FLINK_SKILL_NAME] = metadata.skill_name
        if metadata.skill_resource_path:
            attributes[attr.FLINK_SKILL_RESOURCE] = metadata.skill_resource_path
    return f"{operation} {name}", "INTERNAL"


def reply_behind(
    event: BusinessEvent, beside: Sequence[BusinessEvent], action: str | None, claimed: Claims
) -> LoggedReply | None:
    """A reply that calls tools is only in the memory that its `action` wrote `beside` the request.

    `claimed` has the action that each such reply of the run has gone to so far.
    """
    if event.type == records.CHAT_RESPONSE:
        return event.replies[0] if event.replies else None
    if not (beside and event.calls):
        return None
    call_ids, reply = tuple(sorted(map(_id, event.calls))), None
    for other in beside:
        for its in other.replies:
            if its.call_ids == call_ids:
                if reply and reply != its:
                    return None
                reply = its
    # Some providers reuse call ids. In a list cut short, the one match is then an earlier round's.
    return reply if reply and claimed.setdefault(reply, action) == action else None


def add_tokens(attributes: Attributes, counts: LoggedEnd | LoggedReply) -> None:
    """A call's terminal record is added before its reply, and its counts win."""
    if counts.input_tokens is not None:
        attributes.setdefault(attr.INPUT_TOKENS, counts.input_tokens)
    if counts.output_tokens is not None:
        attributes.setdefault(attr.OUTPUT_TOKENS, counts.output_tokens)


def add_reply(attributes: Attributes, reply: LoggedReply) -> None:
    add_tokens(attributes, reply)
    if reply.model:
        attributes[attr.RESPONSE_MODEL] = reply.model
    if reply.response_id:
        attributes[attr.RESPONSE_ID] = reply.response_id
    if reply.finish_reason:
        attributes[attr.FINISH_REASONS] = (reply.finish_reason,)
    if reply.token_details:
        attributes.update(reply.token_details)


def fail(span: Span, ending: LoggedEnd, dialect: int) -> None:
    span.status_code, span.status_message = "ERROR", ending.error_message or ""
    if ending.error_type:
        span.attributes[attr.ERROR_TYPE] = ending.error_type
    if ending.cut:
        mark_cut(span.attributes, "the error message", ending.cut, dialect)


def mark_cut(attributes: Attributes, what: str, cut: Cut, dialect: int) -> None:
    kinds = (
        (cut.characters, "character", "max-string-length"),
        (cut.elements, "element", "max-array-elements"),
        (cut.fields, "field", "max-depth"),
    )
    settings, verbose, _ = DIALECTS[dialect]
    amounts = " and ".join(count(number, noun) for number, noun, _ in kinds if number)
    limits = " and ".join(f"{settings}.standard.{limit}" for number, _, limit in kinds if number)
    note = f"Flink left out {amounts} of {what}; set {verbose}, or raise {limits}"
    earlier = attributes.get(attr.FLINK_CUT)
    attributes[attr.FLINK_CUT] = f"{earlier}. {note}" if isinstance(earlier, str) else note


def trace_of(root: Span, spans: Iterable[Span], run_id: str, agent: str | None, key: str | None) -> Trace:
    """A backend shows the sum of a trace's tokens, so the root says when that is not the whole."""
    ordered = sorted(spans, key=_start_and_id)
    calls = [span.attributes for span in ordered if span.kind == "CLIENT"]
    for call in calls:
        uncounted = attr.INPUT_TOKENS not in call and call.get(attr.FLINK_STATUS) == records.SUCCESS
        if uncounted or attr.FLINK_MAY_HIDE_TOOL_ROUND in call:
            if any(attr.INPUT_TOKENS in each for each in calls):
                root.attributes[attr.USAGE_PARTIAL] = "the log has no counts for some model calls"
            break
    return Trace(root.trace_id, run_id, _ORIGIN, agent, key, [root, *ordered])


def earliest(logged: Sequence[FlinkRecord], field: Callable[[FlinkRecord], str | None]) -> str | None:
    """A field of the earliest record that has it; of several at one time, the lowest value."""
    best, best_ns = None, 0
    for record in filter(field, logged):
        if best is None:
            best, best_ns = field(record), record.time_ns
        elif record.time_ns == best_ns:
            best = min(best, field(record) or best)
        else:
            break
    return best


def agent_named(names: Iterable[str | None], options: SpanOptions) -> str | None:
    """What `--agent-name` calls the agent that has these model resources and this operator."""
    known = [name or "" for name in names] or [""]
    return next(
        (agent for glob, agent in options.agent_names if any(fnmatchcase(name, glob) for name in known)), None
    )
