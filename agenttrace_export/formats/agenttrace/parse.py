"""One JSON object of an AgentTrace log to a record, under whichever names its dialect has for the fields."""

import re
from typing import Any

import msgspec

from agenttrace_export.formats.agenttrace import records
from agenttrace_export.formats.agenttrace.records import AgentTraceRecord
from agenttrace_export.formats.agenttrace.repeats import LISTS
from agenttrace_export.formats.base import Parsed, Unusable, wrong_type
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text, mask, mask_text
from agenttrace_export.model.diagnostics import Code
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.model.text import public_url, quote
from agenttrace_export.model.times import SECOND, parse_timestamp
from agenttrace_export.model.usage import whole_number
from agenttrace_export.otlp.allowed import is_allowed

_Body = dict[str, Any]
_Id = str | int | None

_NEWER_SCHEMA = Unusable(Code.UNSUPPORTED_FORMAT, "a newer recorder wrote this; upgrade agenttrace-export")
_VERSIONS = range(1, records.SCHEMA_VERSION + 1)
_MILLISECOND = SECOND // 1000
# Most events have none of these keys, and are read faster for one look at them all.
_RARE_IN_CALLS = frozenset({"tool_call_id", "subagent", "token_usage", "latency_ms"})
_MODEL_NAMES = {
    "model_operation": attr.OPERATION,
    "provider": attr.PROVIDER,
    "response_model": attr.RESPONSE_MODEL,
    "response_id": attr.RESPONSE_ID,
}
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_PLAIN_URL = re.compile(r"(?!https?:)[\w+.-]+://(?P<host>[\w.-]*)/(?!.*://)", re.IGNORECASE)
# After a path, a query or a fragment shows itself by a `name=value`.
_SETTINGS = re.compile(r"(?:\?[^?=]*|#[^#/=]*)=.*", re.DOTALL)

# The paper's logger names its sources in its own words.
_SOURCE_TYPES = {"api": "http", "database": "sql", "vector_db": "vectordb", "file": "filesystem"}

# Only a known word is taken from a query: anything else in it is content.
_VERB = re.compile(
    r"\s*(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|SELECT|INSERT|UPDATE|MERGE|CREATE|DROP|ALTER|SET|DEL)\b",
    re.I,
)

# Which keys of a body are content, and the attribute that each becomes.
_CONTENT = {
    records.OPERATIONAL: {
        "tool_parameters": attr.AT_ARGUMENTS,
        "args_summary": attr.AT_ARGUMENTS,
        "result_summary": attr.AT_RESULT,
        "traceback": attr.EXCEPTION_STACKTRACE,
    },
    records.COGNITIVE: {
        "thought": attr.AT_THOUGHT,
        "plan": attr.AT_PLAN,
        "reflection": attr.AT_REFLECTION,
        "prompt_excerpt": attr.AT_QUERY,
        "completion_excerpt": attr.AT_RESPONSE,
        "text": attr.AT_RESPONSE,
        "input_messages": attr.INPUT_MESSAGES,
        "output_messages": attr.OUTPUT_MESSAGES,
        "tool_calls": records.TOOL_CALLS,
        "tool_definitions": attr.TOOL_DEFINITIONS,
        "traceback": attr.EXCEPTION_STACKTRACE,
    },
    records.CONTEXTUAL: {
        "query": attr.AT_QUERY,
        "query_summary": attr.AT_QUERY,
        "retrieved_items": attr.AT_RESPONSE,
        "response_summary": attr.AT_RESPONSE,
        "traceback": attr.EXCEPTION_STACKTRACE,
    },
}


class _AnyEvent(msgspec.Struct, gc=False):
    """The envelope, with each dialect's names for its fields."""

    surface: str
    timestamp: str
    trace_id: str | int
    id: _Id = None
    event_id: _Id = None
    span_id: _Id = None
    parent_span_id: _Id = None
    agent: _Id = None
    agent_name: _Id = None
    body: _Body | None = None
    event: _Body | None = None
    recorder: Any = None
    schema_version: Any = None


class _RecordedEvent(_AnyEvent, gc=False):
    """With our recorder's fields. Other loggers may use these names for anything, so none has a type."""

    session_id: Any = None
    user_id: Any = None
    run_id: Any = None
    run_parent_span_id: Any = None
    sees_model_calls: Any = None
    misses_model_calls: Any = None
    ends_call: Any = None
    ends_run: Any = None
    late: Any = None
    service_name: Any = None
    ending: Any = None
    attributes: Any = None
    repeats: Any = None


KEYS = frozenset(_AnyEvent.__struct_fields__) | {"level"}

_decode = msgspec.json.Decoder(_RecordedEvent).decode


def parse(options: SpanOptions, text: bytes, position: Position) -> Parsed:
    try:
        event = _decode(text)
    except msgspec.ValidationError as error:
        # Decode only the keys at first: another format's record may be huge.
        if "surface" not in msgspec.json.decode(text, type=dict[str, msgspec.Raw]):
            return None
        given = msgspec.json.decode(text, type=dict[str, Any])
        if not ("trace_id" in given or given["surface"] in records.SURFACES):
            return None
        raise wrong_type(error) from None
    ours = event.recorder == records.RECORDER_NAME
    if ours and whole_number(event.schema_version) not in _VERSIONS:
        return _NEWER_SCHEMA
    body = event.event if event.body is None else event.body
    if event.surface not in records.SURFACES:
        raise ValueError(f"surface {quote(event.surface)} is not operational, cognitive or contextual")
    if body is None or event.trace_id == "":
        raise ValueError("the event has no body" if body is None else "the event has an empty trace_id")
    run_id, fields = str(event.trace_id), _READERS[event.surface](body)
    error_type, error_text = _name_or_metadata(body, "error_type"), body.get("error")
    if ours:
        run_id = str(event.run_id or run_id)
        _add_recorded(event, body, fields)
        if event.ends_call:
            status = records.ERROR if error_type or error_text else records.COMPLETE
            fields |= {"status": status, "method": _name(body.get("method"))}
    return run_id, AgentTraceRecord(
        time_ns=parse_timestamp(event.timestamp),
        position=position,
        surface=event.surface,
        dialect=records.RECORDED if ours else records.PAPER if event.body is None else records.ENVELOPE,
        record_id=_name(event.event_id if event.id is None else event.id),
        span_id=_name(event.span_id),
        parent_id=_name(event.parent_span_id),
        agent=_name(event.agent or event.agent_name),
        duration_ns=_duration(body),
        error_type=error_type,
        error=mask_text(as_text(error_text), options.redact) if error_text else None,
        content=_content(event.surface, body, options) if options.capture_content else None,
        **fields,
    )


def _add_recorded(event: _RecordedEvent, body: _Body, fields: _Body) -> None:
    """Most events have few of these fields, and a record is made faster without the rest."""
    fields["version"] = int(event.schema_version)
    for name in ("session_id", "user_id", "service_name", "ending"):
        if value := getattr(event, name):
            fields[name] = _name(value)
    for flag in ("sees_model_calls", "misses_model_calls", "late", "ends_run"):
        if getattr(event, flag):
            fields[flag] = True
    if event.run_parent_span_id:
        fields["joined"] = str(event.trace_id), str(event.run_parent_span_id)
    if cancelled := body.get("cancelled"):
        fields["cancelled"] = True
        if str(cancelled).rpartition(".")[2] in records.CUT_OFF:
            fields["ending"] = "no_output"
    if event.attributes or event.repeats:
        try:
            given = msgspec.convert(event.attributes or {}, dict[str, bool | int | float | str])
            repeats = msgspec.convert(event.repeats or {}, dict[str, tuple[str, int]])
        except msgspec.ValidationError as error:
            raise wrong_type(error) from None
        allowed = (pair for pair in given.items() if is_allowed(*pair))
        fields["attributes"] = (*fields.get("attributes", ()), *allowed)
        fields["repeats"] = tuple((LISTS[name], *repeats[name]) for name in LISTS if name in repeats)


def _name(value: Any) -> str | None:
    return str(value) or None if type(value) in (str, int) else None


def _name_or_metadata(body: _Body, key: str) -> str | None:
    metadata = body.get("metadata")
    return _name(body.get(key) or (metadata.get(key) if type(metadata) is dict else None))


def _duration(body: _Body) -> int | None:
    if body.get("duration_ms") is not None:
        return _nanoseconds(body["duration_ms"], _MILLISECOND)
    return _nanoseconds(body["duration_sec"], SECOND) if "duration_sec" in body else None


def _nanoseconds(value: Any, unit: int) -> int | None:
    if type(value) is str and _DECIMAL.fullmatch(value):
        value = float(value)
    # A duration that is negative or no number says nothing. A call that has a start is timed without it.
    return round(value * unit) if type(value) in (int, float) and 0 <= value * unit < 2**63 else None


def _content(surface: str, body: _Body, options: SpanOptions) -> bytes | None:
    found = {name: body[key] for key, name in _CONTENT[surface].items() if body.get(key) is not None}
    if body.get("status") == records.WARNING and (message := _name(body.get("message"))):
        found[attr.AT_WARNING] = message
    target = _name(body.get("target")) or ""
    if body.get("operation") == "http" and "?" in target:
        found[attr.URL] = f"{public_url(target)}?{target.partition('?')[2]}"
    masked = {name: mask(value, options.redact) for name, value in found.items()}
    return msgspec.json.encode(masked) if masked else None


def _operational(body: _Body) -> _Body:
    status = body.get("status")
    if status == records.WARNING:
        return {"status": status}
    if status not in (records.START, records.COMPLETE, records.ERROR):
        raise ValueError(f"status {quote(as_text(status))} is not start, complete or error")
    tool_name = _name(body.get("tool_name"))
    fields: _Body = {
        "method": _name(body.get("method")) or tool_name or "unknown",
        "status": status,
        "tool_name": tool_name,
        "result_type": _name_or_metadata(body, "result_type"),
    }
    if not _RARE_IN_CALLS.isdisjoint(body):
        fields |= {name: _name(body.get(name)) for name in ("tool_call_id", "subagent")}
        fields["latency_ns"] = _nanoseconds(body.get("latency_ms"), _MILLISECOND)
        if body.get("token_usage") is not None:
            fields["token_usage"] = _token_usage(body["token_usage"])
    return fields


def _token_usage(usage: Any) -> tuple[int | None, ...] | None:
    """The paper's logger writes whatever its caller passed: a total, or any provider's dictionary."""
    logged = usage if type(usage) is dict else {"total": usage}
    named = {name.removesuffix("_tokens"): whole_number(number) for name, number in logged.items()}
    given, made = named.get("prompt", named.get("input")), named.get("completion", named.get("output"))
    counts = given, made, named.get("total")
    return None if counts == (None, None, None) else counts


def _cognitive(body: _Body) -> _Body:
    model, goal = _name(body.get("model")), _name(body.get("goal")) or ""
    reasons = body.get("finish_reasons") or body.get("finish_reason")
    names = [(name, _name(body[key])) for key, name in _MODEL_NAMES.items() if key in body]
    counts = [(name, whole_number(body[key])) for key, name in records.COUNT_FIELDS.items() if key in body]
    return {
        "model": None if model == "agent_method" else model,
        "method": match[1] if (match := re.fullmatch(r"Execute (\w+)", goal)) else None,
        "input_tokens": whole_number(body.get("prompt_tokens")),
        "output_tokens": whole_number(body.get("completion_tokens")),
        "total_tokens": whole_number(body.get("total_tokens", body.get("token_count"))),
        "finish_reasons": tuple(filter(None, map(_name, reasons if type(reasons) is list else [reasons]))),
        "attributes": tuple(pair for pair in (*names, *counts) if pair[1] is not None),
    }


def _contextual(body: _Body) -> _Body:
    operation = _name(body.get("source_type") or body.get("operation")) or "unknown"
    operation = _SOURCE_TYPES.get(operation, operation)
    verb = _VERB.match(_name(body.get("query_summary")) or "")
    # The paper's logger has the kind of system in source_type, and a verb in operation.
    own_verb = body.get("operation") if "source_type" in body else body.get("verb")
    return {
        "operation": operation,
        "target": _public(body.get("target") or body.get("source_name"), operation),
        "destination": _public(body.get("destination"), operation),
        "verb": _name(own_verb) or (verb[1].upper() if verb else None),
        "system": _name(body.get("system")),
        "status_code": whole_number(body.get("status_code")),
        "row_count": whole_number(body.get("row_count", body.get("retrieved_count"))),
    }


def _public(target: Any, operation: str) -> str | None:
    """A URL loses what can hold a credential. In a path or a name, `?` and `#` are plain characters."""
    name = _name(target)
    if not name or ("://" not in name and operation == "filesystem"):
        return name
    # As in `file:///a`, `sqlite:///a.db` and a file's `s3://bucket/a`. A URL with a user is never plain.
    plain = _PLAIN_URL.match(name)
    names_a_path = plain and (operation == "filesystem" or not plain["host"])
    if operation == "http" or ("://" in name and not names_a_path):
        return public_url(name)
    return _SETTINGS.sub("", name)


_READERS = {records.OPERATIONAL: _operational, records.COGNITIVE: _cognitive, records.CONTEXTUAL: _contextual}
"""Each gives the fields of a record that are particular to its surface."""
