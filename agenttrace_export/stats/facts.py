"""What a span or a run says, whichever log it came from. An attribute of a foreign span may have any type."""

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.trace import Span, SpanEvent, Trace
from agenttrace_export.model.usage import is_model_call

ENDINGS = ("not_started", "no_reply", "no_tool_result", "no_output")
_ROLES: dict[object, str] = {"invoke_agent": "agent", "execute_tool": "tool"}


def role_of(span: Span) -> str:
    """One of agent, model, tool, outside (a call to another system) and step."""
    if attr.AT_WRAPS_CALL in span.attributes:
        return "step"
    if is_model_call(span.attributes):
        return "model"
    role = _ROLES.get(span.attributes.get(attr.OPERATION))
    return role or ("outside" if span.kind in ("CLIENT", "PRODUCER") else "step")


def text_of(span: Span, *names: str) -> str:
    """The first of these attributes that the span has, or the empty string."""
    for name in names:
        if value := span.attributes.get(name):
            return str(value)
    return ""


def may_hide_calls(span: Span) -> bool:
    """A reconstructed model call whose time may also cover a tool round and a further call."""
    return attr.FLINK_MAY_HIDE_TOOL_ROUND in span.attributes


def is_upper_bound(span: Span) -> bool:
    """Whether a call's time is a gap between two records, which may hold more than this call."""
    return may_hide_calls(span) or attr.AT_INFERRED in span.attributes


def is_inferred(span: Span) -> bool:
    """The log states no such span, or does not say which run it belongs to."""
    return attr.AT_INFERRED in span.attributes or span.attributes.get(attr.FLINK_LINK) == "inferred"


def is_unwatched(trace: Trace) -> bool:
    """The run may have made model calls that the recorder could not see."""
    return attr.AT_MODEL_CALLS_PARTIAL in trace.root.attributes


def may_lack_calls(trace: Trace) -> bool:
    return is_unwatched(trace) or (trace.caveat is not None and any(map(may_hide_calls, trace.spans)))


def was_restarted(span: Span) -> bool:
    """Flink ran it again, or replayed its stored result, which it does only after a crash."""
    status = span.attributes.get(attr.FLINK_STATUS)
    crashed = attr.FLINK_EXECUTION_ID in span.attributes and any(e.name == "exception" for e in span.events)
    return crashed or status == "reused"


def fatal_exception(span: Span) -> SpanEvent | None:
    """OpenTelemetry's SDKs record the error that fails a span as an event too. Flink's are earlier tries."""
    if not span.failed or attr.FLINK_EXECUTION_ID in span.attributes:
        return None
    return next((event for event in reversed(span.events) if event.name == "exception"), None)


def error_message(span: Span) -> str:
    event = None if span.status_message else fatal_exception(span)
    return str(event.attributes.get(attr.EXCEPTION_MESSAGE, "")) if event else span.status_message


def why_untimed(span: Span) -> str | None:
    """Why its length is no measurement: incomplete, reused or untimed. None if the log times it."""
    if span.incomplete:
        return "incomplete"
    if span.end_ns > span.start_ns:
        return None
    if span.attributes.get(attr.FLINK_STATUS) == "reused":
        return "reused"
    return None if span.attributes.get(attr.AT_SURFACE, "operational") == "operational" else "untimed"


def ending_of(trace: Trace) -> str | None:
    ending = text_of(trace.root, attr.RUN_ENDING)
    return ending if ending in ENDINGS else None


def unanswered_since(trace: Trace) -> int | None:
    """For a run that failed because a model or a tool never answered: when that call was made."""
    if trace.outcome != "failed" or ending_of(trace) not in ("no_reply", "no_tool_result"):
        return None
    return max((span.start_ns for span in trace.spans if span.never_ended), default=trace.root.end_ns)


def never_ended(trace: Trace) -> bool:
    """The run's root stops at its last record, so it took at least that long, and perhaps far longer."""
    return trace.outcome == "unfinished" or unanswered_since(trace) is not None


def open_ns(trace: Trace, log_end_ns: int) -> int:
    """How long a run that never ended was open: until it was cut off, or the log's end if it still waits."""
    waits = ending_of(trace) in (None, "not_started") or any(span.never_ended for span in trace.spans)
    return max(trace.root.end_ns, log_end_ns if waits else 0) - trace.root.start_ns


def waiting_ns(trace: Trace) -> int | None:
    """The time in which none of a run's steps was running. None if the log does not time them all."""
    root, steps = trace.root, trace.spans[1:]
    if not steps or any(why_untimed(step) for step in steps if step.parent_span_id == root.span_id):
        return None
    waited, busy_until = 0, root.start_ns
    for step in steps:
        if step.start_ns > busy_until:
            waited += max(min(step.start_ns, root.end_ns) - busy_until, 0)
        if step.end_ns > busy_until:
            busy_until = step.end_ns
    return waited + max(root.end_ns - busy_until, 0)


def calls_in_flight(trace: Trace) -> list[int]:
    """For each call of a reconstructed run, how many others its subtask was waiting for."""
    return [n for span in trace.spans if type(n := span.attributes.get(attr.FLINK_IN_FLIGHT)) is int]


def run_is_timed(trace: Trace) -> bool:
    """Whether its length is a measurement: it ended, and the log has more than one moment of it."""
    lacks_record = not trace.root.duration_ns and any(span.incomplete for span in trace.spans)
    return not (trace.fragment or lacks_record or never_ended(trace))


def time_window(trace: Trace) -> tuple[int, int]:
    """From the first start to the last end. A span of a foreign trace may lie outside its root."""
    return min(span.start_ns for span in trace.spans), max(span.end_ns for span in trace.spans)


def extent(span: Span, window: tuple[int, int]) -> tuple[float, float]:
    """Where a span starts and ends, as fractions of its trace's window."""
    first, last = window
    return (span.start_ns - first) / (last - first or 1), (span.end_ns - first) / (last - first or 1)


def nearest_agents(trace: Trace) -> dict[str, str | None]:
    """The agent that each span works for, if the run has sub-agents.

    A sub-agent's tokens are its own and not its caller's, so that the rows add up.
    """
    if "invoke_agent" not in [span.attributes.get(attr.OPERATION) for span in trace.spans[1:]]:
        return {}
    nearest, above = {}, [trace.agent]
    for depth, span in trace.walk():
        is_agent = depth and role_of(span) == "agent"
        above[depth + 1 :] = [text_of(span, attr.AGENT_NAME) if is_agent else above[depth]]
        nearest[span.span_id] = above[-1]
    return nearest
