"""Turning what happens into events. No method here raises a fault of its own.

Three things write to a journal: wrappers around the program's functions (`begin`, `yielded`, `end`), spans of
instrumentations (`open_span`, `close_span`), and events from outside systems or by hand (`event`).
"""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from msgspec import json, structs

from agenttrace_export.formats.agenttrace import records
from agenttrace_export.formats.agenttrace.records import COGNITIVE, COMPLETE, ERROR, OPERATIONAL, START
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.times import format_timestamp
from agenttrace_export.recorder.faults import QUIET, Shield, warn
from agenttrace_export.recorder.journal import context, endings, tools
from agenttrace_export.recorder.journal.context import CURRENT, RunningCall, SessionIds, current_call
from agenttrace_export.recorder.journal.counting import ReplyCounter
from agenttrace_export.recorder.journal.endings import FinishedSpan
from agenttrace_export.recorder.journal.repeats import Repeats
from agenttrace_export.recorder.log.file import LogFile
from agenttrace_export.recorder.log.schema import Body, validate
from agenttrace_export.recorder.log.summaries import Redact, Summariser, safely
from agenttrace_export.recorder.replies.chunks import FoundReplies, ReplyStream, replies_in
from agenttrace_export.recorder.replies.reply import ModelReply
from agenttrace_export.recorder.replies.responses import reply_in, text_in

if TYPE_CHECKING:
    from agenttrace_export.recorder.log.live import LiveExport

_OUTSIDE = "this event happened outside any recorded call, so it belongs to no run"
_encode = json.Encoder().encode


@dataclass(eq=False)
class Journal:
    files: list[LogFile]
    live: "LiveExport | None"
    service_name: str | None
    summary_length: int
    content_length: int
    redact: Redact | None
    join_trace: bool
    program_name: str | None = None
    """Under `run`, the name of an agent that has none of its own. Otherwise that is `service_name`."""
    sees_model_calls: bool = False
    """Whether an instrumentation of some model's client or framework is switched on."""
    unwatched_clients: list[str] = field(default_factory=list)
    """The modules of other clients. If the program has imported one, calls may have gone unseen."""
    before_close: list[Callable[[], None]] = field(default_factory=list)
    """Run when it closes, the last first, to end the calls that others hold open."""
    _counter: ReplyCounter = field(default_factory=ReplyCounter)
    _repeats: Repeats = field(default_factory=Repeats)

    def begin(
        self, agent: str | None, method: str, tool_name: str | None, arguments: dict[str, Any]
    ) -> RunningCall | None:
        """A wrapped function is called. Returns None if the call is not being recorded."""
        if QUIET.get():
            return None
        with Shield():
            summariser = Summariser(self.summary_length, self.redact)
            body = {"method": self._name(method), "status": START}
            body["args_summary"] = summariser.summary(arguments)
            call = self._new_call(current_call(tool_name), agent, method)
            call.arguments = arguments
            if tool_name:
                call.is_tool, body["tool_name"] = True, self._name(tool_name)
                if call.run.memory:
                    tools.note_real(call.run.memory, tool_name, None)
            self._begin(call, body, time.time_ns(), summariser.warnings())
            return call
        return None

    def yielded(self, call: RunningCall, item: Any) -> None:
        with Shield():
            found: FoundReplies = []
            call.stream = call.stream or ReplyStream()
            call.stream.take(item, found)
            self._log_replies(call, found, time.time_ns())

    def end(self, call: RunningCall, result: Any, error: BaseException | None = None) -> None:
        with Shield():
            end_ns, elapsed_ns = time.time_ns(), time.perf_counter_ns() - call.clock_ns
            if call.ended or call.process != os.getpid():
                return  # If the process forked inside this call, the parent ends it.
            summariser = Summariser(self.summary_length, self.redact)
            body = {"method": call.method, "status": COMPLETE, "duration_ms": elapsed_ns / 1e6}
            said = self._log_returned_replies(call, result, end_ns)
            if error is None:
                body["result_type"] = self._name(type(result).__name__)
                body["result_summary"] = summariser.summary(said or result)
                if call.is_tool and (message := endings.reported_failure(result)):
                    body |= self._error("tool_error", message)
            elif endings.is_cancellation(error):
                body["cancelled"] = self._name(type(error).__name__)
            else:
                body |= self._error(type(error).__name__, safely(str, error))
                self._add_traceback(call, body, lambda: endings.traceback_of(error), end_ns)
            self._end(call, OPERATIONAL, body, end_ns, summariser.warnings(), {})

    def open_span(self, name: str, parent: RunningCall | None, start_ns: int) -> RunningCall | None:
        """An instrumentation begins a span, under `parent` or under a call of ours that began inside that.

        With neither, the span begins a run. Returns None if it is not being recorded.
        """
        if QUIET.get():
            return None
        with Shield():
            outer = current_call()
            if parent and not (outer and parent.span_id in outer.ancestors):
                outer = parent
            call = self._new_call(outer, None)
            call.process, call.is_span = os.getpid(), True
            call.run.remembered()
            body = {"method": self._summariser().name(name or "span"), "status": START}
            self._begin(call, body, start_ns, [])
            return call
        return None

    def close_span(self, call: RunningCall, span: FinishedSpan) -> None:
        with Shield():
            if call.ended or call.process != os.getpid():
                return
            memory, summariser = call.run.remembered(), self._summariser(whole=span.kind in ("model", "tool"))
            surface, body = OPERATIONAL, {"status": COMPLETE}
            envelope: Body = {"ending": span.ending} if span.ending else {}
            keys: list[int] = []
            with Shield():  # Whatever an instrumentation reports, its span must end, or its run never would.
                reply = self._counted_reply(call, span) if span.kind == "model" else None
                its_surface, fields = span.last_event(reply)
                repeats, its_keys = self._repeats.leave_out(memory, fields, span.end_ns)
                validate(its_surface, {"method": call.method, **(fields := summariser.body(fields))})
                surface, body, keys = its_surface, fields, its_keys
                given = {"repeats": repeats, "attributes": reply and reply.attributes}
                envelope |= {name: value for name, value in given.items() if value}
            if span.kind == "tool":
                tools.note_real(memory, span.name, span.tool_call_id)
            elif span.kind == "agent" and not call.ancestors:
                call.agent = summariser.name(span.name)
            if span.session_id or span.user_id:
                theirs = self._masked(SessionIds(span.session_id, span.user_id))
                ours = call.session or theirs
                call.session = SessionIds(*(one or other for one, other in zip(ours, theirs, strict=True)))
            self._add_span_error(call, span, body)
            timed = {"method": call.method, **body, "duration_ms": max(span.end_ns - call.start_ns, 0) / 1e6}
            self._end(call, surface, timed, span.end_ns, summariser.warnings(), envelope)
            self._repeats.remember(memory, keys, call.span_id, span.end_ns)

    def event(self, surface: str, fields: Mapping[str, Any], agent: str | None = None) -> None:
        """An event of any surface, from outside the recorder. One that is not valid becomes a warning."""
        if QUIET.get():
            return
        with Shield():
            now_ns, summariser = time.time_ns(), self._summariser()
            try:
                if not isinstance(fields, Mapping):
                    raise ValueError("the body is not a mapping")
                body = summariser.body(fields)
                validate(surface, body)
            except ValueError as error:
                warn("an event was not valid, and was kept as a warning", error)
                surface, body = OPERATIONAL, _warning(f"an event was not valid: {error}")
                body["event"] = summariser.summary(fields)
            outer = current_call("POST" if (is_post := body.get("verb") == "POST") else None)
            if is_post and outer and outer.is_span and (body.get("status_code") or 400) < 300:
                outer.posts = (*outer.posts[-1:], str(body.get("target")))
            agent, warnings = agent and summariser.name(agent), summariser.warnings()
            if surface != OPERATIONAL or body["status"] == "warning":
                own, late = self._new_call(outer, agent), {"late": True} if outer and outer.ended else {}
                self._write(own, surface, body, now_ns, late)
                for warning in warnings if outer else [*warnings, _OUTSIDE]:
                    own.span_id = os.urandom(8).hex()
                    envelope = {"ends_run": True} if warning is _OUTSIDE else late
                    self._write(own, OPERATIONAL, _warning(warning), now_ns, envelope)
            elif body["status"] == START:
                begun = self._new_call(outer, agent)
                begun.by_hand, begun.outer = True, CURRENT.get()
                if begun.run.memory and body.get("tool_name"):
                    tools.note_real(begun.run.memory, body["tool_name"], body.get("tool_call_id"))
                self._begin(begun, body, now_ns, warnings)
                CURRENT.set(begun)
            elif outer and outer.by_hand and outer.method == body["method"]:
                CURRENT.set(outer.outer)
                self._end(outer, OPERATIONAL, body, now_ns, warnings, {})
            else:
                self._end(self._new_call(outer, agent), OPERATIONAL, body, now_ns, warnings, {})

    def close(self) -> None:
        while self.before_close:
            with Shield():
                self.before_close.pop()()
        with Shield():
            live, self.files, self.live = self.live, [], None
            if live:
                live.close()

    def _misses_model_calls(self) -> bool:
        return any(map(sys.modules.__contains__, self.unwatched_clients))

    def _summariser(self, *, whole: bool = False) -> Summariser:
        return Summariser(self.content_length if whole else self.summary_length, self.redact)

    def _name(self, name: str) -> str:
        """A name from the program's source holds no secret, but the user's hook sees every text."""
        return self._summariser().name(name) if self.redact else name

    def _masked(self, ids: SessionIds) -> SessionIds:
        return SessionIds(*(each and self._summariser().name(each) for each in ids))

    def _new_call(self, outer: RunningCall | None, agent: str | None, unnamed: str = "agent") -> RunningCall:
        digits, session = os.urandom(24).hex(), context.SESSION.get()
        session = session and self._masked(session)
        if outer:
            session = session or outer.session
            name = self._name(agent) if agent else outer.agent
            return RunningCall(self, outer.run, digits[:16], outer.path, name, outer.process, session)
        run = context.RunInProgress(digits[16:], _application_span() if self.join_trace else None)
        name = self._name(agent or self.program_name or self.service_name or unnamed)
        return RunningCall(self, run, digits[:16], (), name, os.getpid(), session)

    def _begin(self, call: RunningCall, body: Body, start_ns: int, warnings: list[str]) -> None:
        call.method, call.start_ns, call.clock_ns = body["method"], start_ns, time.perf_counter_ns()
        call.run.open.add(call.span_id)
        watched = self.sees_model_calls and not call.ancestors
        self._write(call, OPERATIONAL, body, start_ns, {"sees_model_calls": True} if watched else {})
        for warning in warnings:
            self._write_point(call, OPERATIONAL, _warning(warning), start_ns, {})

    def _end(
        self, call: RunningCall, surface: str, body: Body, end_ns: int, warnings: list[str], envelope: Body
    ) -> None:
        for warning in warnings:
            self._write_point(call, OPERATIONAL, _warning(warning), end_ns, {})
        call.ended, call.arguments, call.stream, run = True, None, None, call.run
        if surface != OPERATIONAL:
            envelope["ends_call"] = True
        run.open.discard(call.span_id)
        if not (run.open or run.over):
            run.over, run.memory, envelope["ends_run"] = True, None, True
            if self.unwatched_clients and self._misses_model_calls():
                envelope["misses_model_calls"] = True
        self._write(call, surface, body, end_ns, envelope)

    def _write_point(self, call: RunningCall, surface: str, body: Body, now_ns: int, envelope: Body) -> None:
        """Write an event inside `call` that neither starts nor ends one."""
        late = {"late": True} if call.ended else {}
        self._write(self._new_call(call, None), surface, body, now_ns, late | envelope)

    def _write(self, call: RunningCall, surface: str, body: Body, time_ns: int, envelope: Body) -> None:
        """`envelope` holds the optional fields that docs/reference/recorder.md describes."""
        run = call.run
        event = {
            "id": f"{call.span_id}-{body['status'] if surface == OPERATIONAL else surface}",
            "timestamp": format_timestamp(time_ns),
            "surface": surface,
            "agent": call.agent,
            "trace_id": run.run_id,
            "span_id": call.span_id,
            "parent_span_id": call.ancestors[-1] if call.ancestors else None,
            "body": body,
            "recorder": records.RECORDER_NAME,
            "schema_version": records.SCHEMA_VERSION,
        }
        if envelope:
            event |= envelope
        if self.service_name:
            event["service_name"] = self.service_name
        if call.session:
            event |= call.session._asdict()
        if run.joined:
            event |= {"trace_id": run.joined[0], "run_id": run.run_id, "run_parent_span_id": run.joined[1]}
        line = _encode(event) + b"\n"
        for file in self.files:
            file.append(line)
        if live := self.live:
            live.take(line)

    def _error(self, error_type: str | None, message: str | None) -> Body:
        """An error's message is exported without `--capture-content`, so it is cut like a summary."""
        return self._summariser().body({"status": ERROR, "error_type": error_type, "error": message})

    def _add_span_error(self, call: RunningCall, span: FinishedSpan, body: Body) -> None:
        if span.error_type and endings.names_cancellation(span.error_type):
            body["cancelled"] = self._name(span.error_type)
        elif span.error_type or span.error:
            body |= self._error(span.error_type, span.error)
            self._add_traceback(call, body, lambda: span.traceback, span.end_ns)
        elif span.kind == "tool" and (message := call.tool_failure or endings.reported_failure(span.result)):
            body |= self._error("tool_error", message)

    def _add_traceback(
        self, call: RunningCall, body: Body, read: Callable[[], str | None], end_ns: int
    ) -> None:
        """Of the calls that one exception ends, only the innermost and the outermost keep its traceback."""
        (message, ancestors), call.run.raised = call.run.raised, (body["error"], call.ancestors)
        if call.ancestors and message == body["error"] and call.span_id in ancestors:
            return
        with Shield():
            if traceback := read():
                body["traceback"] = self._summariser(whole=True).summary(traceback)
                for call_id, asked in tools.failed_in(call.run.remembered(), traceback):
                    self._infer_tool(call_id, asked, end_ns, self._error(body["error_type"], body["error"]))

    def _counted_reply(self, call: RunningCall, span: FinishedSpan) -> ModelReply | None:
        """The reply of a measured model call, unless that call has been counted already."""
        reply, memory = (span.reply or ModelReply()).with_reasoning(), call.run.remembered()
        for call_id, asked, part in tools.answered_by(memory, reply):
            result = part.get("response", part.get("result"))
            ending = self._summariser(whole=True).body({"result_summary": result})
            if part.get("is_error"):
                ending |= self._error("tool_error", text_in(result) or "the tool reported a failure")
            self._infer_tool(call_id, asked, call.start_ns, ending)
        if not self._counter.counts_measured(call, reply, span.source):
            return None
        tools.note_asked(memory, call, reply, span.end_ns)
        # A span that posts to one URL twice, as Gemini's automatic function calling does, lacks tokens.
        if len(call.posts) > len(set(call.posts)):
            return reply.partial("one span covers several requests to a model")
        return reply

    def _infer_tool(self, call_id: str, asked: context.AskedTool, end_ns: int, ending: Body) -> None:
        """Write the call of a tool that nothing measured, under the innermost call that is still open."""
        run, end_ns = asked.model_call.run, max(end_ns, asked.asked_ns)
        around = asked.model_call.ancestors
        # The wrapper around the model call may have ended. A call of the parent process is never in `open`.
        ancestors = tuple(each for each in around if each in run.open) or around[:1]
        own = structs.replace(asked.model_call, span_id=os.urandom(8).hex(), ancestors=ancestors)
        fields: Body = {"method": asked.name, "tool_name": asked.name, "tool_call_id": call_id}
        fields |= {"status": COMPLETE, "args_summary": asked.arguments}
        fields["duration_ms"] = (end_ns - asked.asked_ns) / 1e6
        if ancestors:
            body = self._summariser(whole=True).body(fields) | ending
            self._write(own, OPERATIONAL, body, end_ns, {"attributes": {attr.AT_INFERRED: True}})

    def _log_returned_replies(self, call: RunningCall, result: Any, end_ns: int) -> str | None:
        """Returns the text of the result, if that is a reply."""
        try:
            found: FoundReplies = replies_in(result) if type(result) in (list, tuple) else []
            if found and self.sees_model_calls and not self._misses_model_calls():
                # The instrumentation has measured the new ones, so those with no date are stored ones.
                found = [(reply, value) for reply, value in found if reply.created]
            if call.stream:
                call.stream.finish(found)
            if reply := reply_in(result):
                found.append((reply, result))
            if found:
                self._log_replies(call, found, end_ns)
            return reply.text if reply else None
        except Exception as error:
            warn("a model's reply could not be read", error)
            return None

    def _log_replies(self, call: RunningCall, found: FoundReplies, now_ns: int) -> None:
        for reply, value in found:
            if self._counter.counts_returned(call, reply, value):
                body = self._summariser(whole=reply.from_a_model).body(reply.body())
                if reply.from_a_model:
                    body["duration_ms"] = max(now_ns - (call.replied_ns or call.start_ns), 0) / 1e6
                envelope = {"attributes": reply.attributes} if reply.attributes else {}
                self._write_point(call, COGNITIVE, body, now_ns, envelope)
        if found:
            call.replied_ns = now_ns


def _warning(message: str) -> Body:
    return {"method": "recorder", "status": "warning", "message": message}


def _application_span() -> tuple[str, str] | None:
    """The ids of the application's current trace and span. Without OpenTelemetry it has none."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace and (context := trace.get_current_span().get_span_context()).is_valid:
        return f"{context.trace_id:032x}", f"{context.span_id:016x}"
    return None
