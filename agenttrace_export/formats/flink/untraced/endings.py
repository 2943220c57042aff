"""How a reconstructed run ended. Its log records no failed action, so we go by what is missing."""

from agenttrace_export.formats.base import Run, conclude
from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.outcome import RunEnd, ending_of
from agenttrace_export.formats.flink.records import SUPERSEDED, TAKEN_UP, BusinessEvent
from agenttrace_export.formats.flink.untraced import EXPIRED_NS
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.times import SECOND, format_timestamp
from agenttrace_export.model.trace import Trace

# An input's action has had its turn once the log has gone on for this long.
_TAKEN_UP_NS = 60 * SECOND

# The runtime logs these beside what an action emits.
_MEMORY = ("_sensory_", "_short_term_", "_long_term_")

_SILENT = {"no_reply": "the model", "no_tool_result": "a tool"}
_MISSING = {
    "no_reply": records.CHAT_RESPONSE,
    "no_tool_result": records.TOOL_RESPONSE,
    "no_output": records.OUTPUT,
}
_CAUSES = {records.CHAT_RESPONSE: records.CHAT_REQUEST, records.TOOL_RESPONSE: records.TOOL_REQUEST}


def judge(
    run: Run,
    end: RunEnd,
    events: list[BusinessEvent],
    flags: int,
    unseen: tuple[str, ...],
    options: SpanOptions,
) -> None:
    """`flags` are those of the linker's notes, and `unseen` the types of event that the log never shows."""
    trace, last = run.trace, events[-1]
    if last.type.startswith(_MEMORY):
        last = next((event for event in reversed(events) if not event.type.startswith(_MEMORY)), last)
    unanswered = [span for span in trace.spans if span.never_ended] if end.open else []
    if end.output_ns is not None:
        for span in unanswered[:]:
            if (answer := _MISSING[ending_of([span], "no_output")]) in unseen:
                unanswered.remove(span)
                run.findings.append(_maybe_off(answer, last))
    if end.has_failed:
        conclude(trace, "failed", end.fatal)
        run.over, run.may_be_retried = not unanswered, not flags & SUPERSEDED
    elif end.output_ns is not None and (not unanswered or unanswered[-1].start_ns < end.output_ns):
        conclude(trace, "recovered" if end.troubled or unanswered else "completed")
        run.over = not (unanswered or _awaits_an_action(events, last, end.output_ns))
    else:
        waits = last.type == records.INPUT and not flags & (TAKEN_UP | SUPERSEDED)
        ending = ending_of(unanswered, "not_started" if waits else "no_output")
        _stop(trace, ending, options)
        run.over, run.silence_means_failure = False, _MISSING.get(ending) not in unseen
        if not run.silence_means_failure and trace.outcome == "unfinished":
            run.findings.append(_maybe_off(_MISSING[ending], last))
    if flags & SUPERSEDED:
        _give_up(run)
        run.over = run.silence_means_failure or trace.outcome != "unfinished"


def judge_fragment(run: Run, end: RunEnd, events: list[BusinessEvent], unseen: tuple[str, ...]) -> None:
    run.over = not end.open and events[-1].type in (records.OUTPUT, records.TOOL_RESPONSE)
    if (cause := _CAUSES.get(events[0].type, records.INPUT)) in unseen:
        run.findings.append(_maybe_off(cause, events[0]))


def judge_silence(run: Run, log_end_ns: int, options: SpanOptions) -> None:
    silent_ns = log_end_ns - run.last_record_ns
    if silent_ns >= _TAKEN_UP_NS and run.trace.root.attributes.get(attr.RUN_ENDING) == "not_started":
        _stop(run.trace, "no_output", options)
    elif silent_ns >= EXPIRED_NS:
        _give_up(run)


def _awaits_an_action(events: list[BusinessEvent], last: BusinessEvent, output_ns: int) -> bool:
    """A run's actions take turns, so its output may be followed by that for a later reply."""
    if last.type in records.TURNS:
        return last.time_ns != output_ns
    if last.upstream_id is None:
        return bool(last.link_flags & records.MORE_QUEUED)
    replies = [event.event_id for event in events if event.type == records.CHAT_RESPONSE]
    return last.upstream_id in replies[:-1]


def _stop(trace: Trace, ending: str, options: SpanOptions) -> None:
    trace.root.attributes.pop(attr.RUN_ENDING, None)
    if ending == "no_output" and options.allow_no_output:
        conclude(trace, "recovered" if trace.failed else "completed")
    else:
        conclude(trace, "unfinished")
        trace.root.attributes[attr.RUN_ENDING] = ending


def _give_up(run: Run) -> None:
    """No answer will come. The call itself stays incomplete, since the log does not say what became of it."""
    root = run.trace.root
    ending = str(root.attributes.get(attr.RUN_ENDING))
    if ending in _SILENT and run.silence_means_failure:
        asked = format_timestamp(max(span.start_ns for span in run.trace.spans if span.never_ended))[:19]
        conclude(run.trace, "failed")
        root.attributes[attr.ERROR_TYPE], run.over = ending, True
        root.status_message = (
            f"{_SILENT[ending]} never answered; the cause is in Flink's own log, at or after {asked}Z"
        )


def _maybe_off(event_type: str, event: BusinessEvent) -> Finding:
    message = (
        f"the log holds no {event_type}; if event-log.type.{event_type}.level is OFF, "
        "it cannot show how its runs ended"
    )
    return Finding(Code.TYPE_NOT_LOGGED, message, event.position, once=True)
