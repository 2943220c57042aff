"""The span that each call and each point record becomes, by OpenTelemetry's conventions.

There is a function for each kind of span, which gives its name and its attributes. It also moves the record's
content to the attributes that the convention has for it.
"""

import re
from contextlib import suppress
from itertools import chain, repeat
from typing import Any
from urllib.parse import urlsplit

import msgspec

from agenttrace_export.formats.agenttrace import records
from agenttrace_export.formats.agenttrace.nesting import Node
from agenttrace_export.formats.agenttrace.records import TOOL_CALLS, AgentTraceRecord
from agenttrace_export.formats.base import span_finding
from agenttrace_export.formats.content import finish_reason, put_content, text_message, was_cut
from agenttrace_export.model import attributes as attr
from agenttrace_export.model import ids
from agenttrace_export.model.content import as_text
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.trace import Attributes, Kind, Span, SpanEvent

_Fields = dict[str, Any]


class SpanMaker(msgspec.Struct):
    """Makes the spans of one run, and collects their findings."""

    trace_id: str
    root_id: str
    max_content_bytes: int
    findings: list[Finding] = []

    def span(self, node: Node) -> Span:
        first, last, content = node.record, node.last, _content(node)
        name, kind, fields = _describe(first, last, content)
        attributes, parent = self._attributes(first, fields, content), node.parent or self.root_id
        span = Span(self.trace_id, node.span_id, parent, name, kind, node.start_ns, node.end_ns, attributes)
        if failure := last.failure:
            error_type, message = failure
            span.status_code, span.status_message = "ERROR", message or ""
            if error_type:
                attributes[attr.ERROR_TYPE] = error_type
        if content and (traceback := attributes.pop(attr.EXCEPTION_STACKTRACE, None)):
            raised = {attr.EXCEPTION_TYPE: last.error_type, attr.EXCEPTION_MESSAGE: last.error}
            stack = {attr.EXCEPTION_STACKTRACE: traceback}
            span.events = (SpanEvent("exception", span.end_ns, _known(raised) | stack),)
        if node.is_call:
            self._add_ending(span, node)
        if node.inferred:
            attributes[attr.AT_PARENT_INFERRED] = True
        if node.problem:
            attributes[attr.AT_PARENT_ID] = first.parent_id or ""
            self._report(node.problem, span, first)
        return span

    def event(self, node: Node) -> SpanEvent:
        name = _remark(node.record, content := _content(node))
        return SpanEvent(name, node.record.time_ns, self._attributes(node.record, {}, content))

    def add_run_values(self, root: Span, call: Node) -> None:
        """Phoenix lists a trace by the input and output of its root, so copy those of its only call."""
        content, limit = _content(call), self.max_content_bytes
        for source, name in ((attr.AT_ARGUMENTS, attr.OI_INPUT), (attr.AT_RESULT, attr.OI_OUTPUT)):
            if source in content and put_content(root.attributes, name, content[source], limit):
                self.findings.append(was_cut(name, limit, call.record.position, None))

    def _add_ending(self, span: Span, call: Node) -> None:
        first, last = call.record, call.last
        if not call.is_open:
            status = "failed" if span.failed else "cancelled" if last.cancelled else "success"
            span.attributes[attr.AT_STATUS] = status
        timed = first is not last or first.duration_ns is not None
        if not timed and first.latency_ns is not None:
            span.start_ns, timed = max(span.end_ns - first.latency_ns, 0), True
        if call.is_open or not timed:
            span.attributes[attr.AT_INCOMPLETE] = True
            self._report(Code.INCOMPLETE_EXECUTION if call.is_open else Code.MISSING_START, span, first)

    def _report(self, code: Code, span: Span, record: AgentTraceRecord) -> None:
        self.findings.append(span_finding(code, span, record.position, record.span_id or span.span_id))

    def _attributes(self, record: AgentTraceRecord, fields: _Fields, content: _Fields) -> Attributes:
        attributes = _known({attr.AT_SURFACE: record.surface, attr.AT_AGENT: record.agent, **fields})
        for name, value in content.items():
            if put_content(attributes, name, value, self.max_content_bytes):
                self.findings.append(was_cut(name, self.max_content_bytes, record.position, record.span_id))
        return attributes


def usage_span_id(call_span_id: str) -> str:
    return ids.span_id(f"{call_span_id}/token_usage")


def usage_span(record: AgentTraceRecord, call: Span) -> Span:
    """Tokens that are logged on a call get a model call inside it, since only those are counted."""
    given, made, total = record.token_usage or (None, None, None)
    fields = {attr.AT_SURFACE: records.COGNITIVE, attr.AT_AGENT: record.agent, attr.OPERATION: "chat"}
    counts = {attr.INPUT_TOKENS: given, attr.OUTPUT_TOKENS: made, attr.AT_TOTAL_TOKENS: total}
    span_id, attributes = usage_span_id(call.span_id), _known(fields | counts)
    start_ns = max(call.end_ns - (record.latency_ns or call.duration_ns), call.start_ns)
    return Span(call.trace_id, span_id, call.span_id, "chat", "CLIENT", start_ns, call.end_ns, attributes)


def session(session_id: str | None, user_id: str | None) -> Attributes:
    """Backends group by one name for a session or by the other, so both are written."""
    return _known({attr.SESSION_ID: session_id, attr.CONVERSATION_ID: session_id, attr.USER_ID: user_id})


def _describe(first: AgentTraceRecord, last: AgentTraceRecord, content: _Fields) -> tuple[str, Kind, _Fields]:
    """The last record decides the kind of span: an instrumentation may say that only at its end."""
    kind: Kind = "CLIENT"
    if last.surface == records.CONTEXTUAL:
        name, fields = _outside_system(last, content)
    elif last.is_model_call:
        name, fields = _model_call(last, content)
    elif last.is_call:
        kind, (name, fields) = "INTERNAL", _method_call(first, last, content)
    else:
        kind, name, fields = "INTERNAL", _remark(last, content), {}
    fields[attr.AT_SURFACE] = last.surface
    if last.session_id or last.user_id:
        fields |= session(last.session_id, last.user_id)
    if last.cancelled:
        fields[attr.AT_CANCELLED] = True
    fields.update(last.attributes)
    return name, kind, fields


def _method_call(first: AgentTraceRecord, last: AgentTraceRecord, content: _Fields) -> tuple[str, _Fields]:
    fields: _Fields = {attr.AT_METHOD: last.method, attr.AT_RESULT_TYPE: last.result_type}
    if last.latency_ns is not None:
        fields[attr.AT_LATENCY] = last.latency_ns / 1e6
    if tool := first.tool_name or last.tool_name:
        _rename(content, attr.AT_ARGUMENTS, attr.TOOL_ARGUMENTS)
        _rename(content, attr.AT_RESULT, attr.TOOL_RESULT)
        if last.failure:
            content.pop(attr.TOOL_RESULT, None)
        return f"execute_tool {tool}", fields | {
            attr.OPERATION: "execute_tool",
            attr.TOOL_NAME: tool,
            attr.TOOL_CALL_ID: first.tool_call_id or last.tool_call_id,
            attr.AGENT_NAME: first.agent,
        }
    if last.subagent and last.subagent == last.agent and not last.parent_id:
        return f"action {last.subagent}", fields  # The run's root is the call of this agent.
    if agent := last.subagent:
        return f"invoke_agent {agent}", fields | {attr.OPERATION: "invoke_agent", attr.AGENT_NAME: agent}
    return f"action {last.method}", fields


def _model_call(record: AgentTraceRecord, content: _Fields) -> tuple[str, _Fields]:
    fields: _Fields = {attr.OPERATION: "chat", **dict(record.attributes)}
    reasons = tuple(map(finish_reason, record.finish_reasons))
    usual = "tool_call" if content.get(TOOL_CALLS) else "stop"
    if attr.AT_QUERY in content:
        content.setdefault(attr.INPUT_MESSAGES, [text_message("user", content.pop(attr.AT_QUERY))])
    if parts := _output_parts(content):
        content.setdefault(attr.OUTPUT_MESSAGES, [{"role": "assistant", "parts": parts}])
    if type(messages := content.get(attr.OUTPUT_MESSAGES)) is list:
        for message, reason in zip(messages, chain(reasons, repeat(None)), strict=False):
            if type(message) is dict:
                # The conventions require a reason here, and Phoenix drops a reply that has none.
                message["finish_reason"] = reason or finish_reason(str(message.get("finish_reason") or usual))
    return _words(fields[attr.OPERATION], record.model or fields.get(attr.RESPONSE_MODEL)), fields | {
        attr.REQUEST_MODEL: record.model,
        attr.INPUT_TOKENS: record.input_tokens,
        attr.OUTPUT_TOKENS: record.output_tokens,
        attr.FINISH_REASONS: reasons or None,
        attr.AT_TOTAL_TOKENS: record.total_tokens,
    }


def _output_parts(content: _Fields) -> list[_Fields]:
    said = [("reasoning", content.get(name)) for name in (attr.AT_THOUGHT, attr.AT_PLAN, attr.AT_REFLECTION)]
    said.append(("text", content.pop(attr.AT_RESPONSE, None)))
    parts: list[_Fields] = [{"type": kind, "content": as_text(value)} for kind, value in said if value]
    calls = content.pop(TOOL_CALLS, [])
    for call in calls if type(calls) is list else [calls]:
        fields = call if type(call) is dict else {"type": "tool_call", "name": call}
        parts.append(fields | {"type": "tool_call"})
    return parts


def _outside_system(record: AgentTraceRecord, content: _Fields) -> tuple[str, _Fields]:
    verb, target = record.verb, record.target
    fields: _Fields = {
        attr.AT_OPERATION: record.operation,
        attr.AT_TARGET: target,
        attr.AT_DESTINATION: record.destination,
        attr.AT_ROWS: record.row_count,
    }
    if record.operation == "http" and verb != "retrieve":
        fields |= {attr.HTTP_METHOD: verb, attr.HTTP_STATUS: record.status_code}
        with suppress(ValueError):
            if (url := urlsplit(target or "")).hostname:
                fields |= {attr.URL: target, attr.SERVER_ADDRESS: url.hostname, attr.SERVER_PORT: url.port}
        return verb or "HTTP", fields
    if record.operation in ("sql", "cache"):
        _rename(content, attr.AT_QUERY, attr.DB_QUERY)
        system = record.system or ("other_sql" if record.operation == "sql" else None)
        fields |= {attr.DB_SYSTEM: system, attr.DB_NAMESPACE: target, attr.DB_OPERATION: verb}
        return _words(verb or record.operation, target), fields | {attr.DB_ROWS: record.row_count}
    if record.operation == "vectordb" or "retrieve" in (verb, record.operation):
        _rename(content, attr.AT_QUERY, attr.RETRIEVAL_QUERY)
        return _words("retrieval", target), fields | {attr.OPERATION: "retrieval", attr.DATA_SOURCE: target}
    if record.operation == "filesystem":
        return _words("filesystem", verb), fields | {attr.FILE_PATH: target}
    if record.operation == "process":
        _rename(content, attr.AT_QUERY, attr.PROCESS_COMMAND)
        program = target and re.split(r"[/\\]", target)[-1]
        return _words("process", program), fields | {attr.PROCESS_NAME: program}
    return _words(verb or record.operation, target), fields


def _remark(record: AgentTraceRecord, content: _Fields) -> str:
    """A warning, or reasoning that no model is known to have given. It has a name and no attributes."""
    if TOOL_CALLS in content:
        reply = {"role": "assistant", "parts": _output_parts(content.copy())}
        content.setdefault(attr.OUTPUT_MESSAGES, [reply])
        del content[TOOL_CALLS]
    return "agenttrace.warning" if record.status == records.WARNING else "agenttrace.cognitive"


def _content(node: Node) -> _Fields:
    first, last = node.record.content, node.last.content
    content: _Fields = msgspec.json.decode(first) if first else {}
    return content | msgspec.json.decode(last) if last and last is not first else content


def _rename(content: _Fields, old: str, new: str) -> None:
    if old in content:
        content[new] = content.pop(old)


def _known(fields: _Fields) -> Attributes:
    return {name: value for name, value in fields.items() if value is not None}


def _words(*words: str | None) -> str:
    return " ".join(filter(None, words))
