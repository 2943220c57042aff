"""One JSON object of a Flink Agents log to a record. The dialect is decided for each record."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec import structs

from agenttrace_export.formats.base import Parse, Parsed, Unlinked, Unusable
from agenttrace_export.formats.flink import dialects, fields, records
from agenttrace_export.formats.flink.dialects import EVENT_LOG, TRACE_EVERYTHING, TRACE_LOG
from agenttrace_export.formats.flink.fields import FlinkFields, Payload, decode_fields, decoded, field
from agenttrace_export.formats.flink.payloads import DECISIONS, NEEDED_KEYS, failure, read_payload
from agenttrace_export.formats.flink.records import BusinessEvent, Lifecycle, LoggedEnd
from agenttrace_export.formats.flink.shortcuts import read_quickly
from agenttrace_export.formats.flink.subtasks import Subtask, subtask_of, subtask_of_file
from agenttrace_export.formats.flink.untraced.digests import digests_of
from agenttrace_export.formats.flink.values import as_name, as_object
from agenttrace_export.model.diagnostics import Code
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.model.times import parse_timestamp
from agenttrace_export.model.usage import whole_number

_EVENT_LOG_ROLES: dict[str | None, records.Role] = {
    "_execution_created_event": records.CREATED,
    "_execution_started_event": records.STARTED,
    "_execution_finished_event": records.SUCCESS,
    "_execution_failed_event": records.FAILED,
    "_execution_reused_event": records.REUSED,
}
_TRACE_LOG_ROLES: dict[str | None, records.Role] = {role: role for role in _EVENT_LOG_ROLES.values()}

# 0.2 names an event by its class, in Python or in Java.
_BUILT_IN_PACKAGES = ("flink_agents.api.", "org.apache.flink.agents.")
_BUILT_IN_CLASSES = {
    "InputEvent": records.INPUT,
    "OutputEvent": records.OUTPUT,
    "ChatRequestEvent": records.CHAT_REQUEST,
    "ChatResponseEvent": records.CHAT_RESPONSE,
    "ToolRequestEvent": records.TOOL_REQUEST,
    "ToolResponseEvent": records.TOOL_RESPONSE,
    "ContextRetrievalRequestEvent": records.RETRIEVAL_REQUEST,
    "ContextRetrievalResponseEvent": records.RETRIEVAL_RESPONSE,
}

# 0.4 wraps the events of `ctx.chat` and of sub-agents. A sub-agent's input and output are not its run's.
_ENVELOPE = "_internal_subgraph"
_UNWRAPPED = {*NEEDED_KEYS, *DECISIONS, records.SUBGRAPH_FAILURE}

_KNOWN_VERSIONS = (None, 1, "1")
_SKIPPED = Unusable()
_FIRST_RELEASE = Unusable(
    Code.UNSUPPORTED_FORMAT,
    f"logs of Flink Agents 0.1 cannot be read; 0.2 and later can, best with 0.4's {TRACE_EVERYTHING}",
)
_NEWER_SCHEMA = Unusable(Code.UNSUPPORTED_FORMAT, "only schemaVersion 1 of the Flink Agents logs is known")


def parser(name: str, options: SpanOptions) -> Parse:
    of_file = subtask_of_file(name)

    def parse(text: bytes, position: Position) -> Parsed:
        try:
            line, fault = decode_fields(text), None
        except msgspec.ValidationError:
            line, fault = fields.decode_loosely(text)
        if line.surface is not None:
            return None
        subtask = subtask_of(line.job_id, line.task_name, line.subtask_id) if line.job_id else of_file
        if line.event is not None and type(line.event) is dict:
            if "attributes" not in line.event and not _names_a_built_in_type(line):
                return None
            if fault:
                raise fault
            return _old_release_event(line, position, subtask, options)
        if line.input_run_id is None and not line.is_flinks:
            return None
        if line.event_type is not None or line.event_attributes is not None:
            dialect, role, payload = EVENT_LOG, _EVENT_LOG_ROLES.get(line.event_type), line.event_attributes
        elif line.entity_type is not None:
            dialect, role, payload = TRACE_LOG, _TRACE_LOG_ROLES.get(line.status), line.attributes
        else:
            return None
        if line.schema_version not in _KNOWN_VERSIONS:
            return _NEWER_SCHEMA
        if fault:
            raise fault
        if line.timestamp is None:
            return _SKIPPED
        time_ns = parse_timestamp(line.timestamp)
        if role is None or (dialect == TRACE_LOG and line.entity_type == "event"):
            return _event(line, dialect, time_ns, position, subtask, options)
        if not (line.input_run_id and line.execution_id):
            return _SKIPPED
        metadata = line.entity_metadata
        ending = None
        if payload or line.problem_category or (metadata is not None and metadata.usage):
            ending = _ending(line, payload or {}, options)
        return line.input_run_id, Lifecycle(
            time_ns,
            position,
            dialect,
            role,
            line.execution_id,
            line.parent_execution_id,
            line.entity_type,
            line.entity_name,
            line.agent_name,
            line.business_key,
            subtask.label,
            metadata,
            ending,
        )

    return parse


def _ending(line: FlinkFields, payload: Payload, options: SpanOptions) -> LoggedEnd:
    usage = {}
    if line.entity_metadata and line.entity_metadata.usage:
        usage, line.entity_metadata.usage = as_object(line.entity_metadata.usage), None
    error_type = as_name(field(payload, "errorType")) or line.problem_category
    return structs.replace(
        failure(error_type, field(payload, "errorMessage"), options),
        input_tokens=whole_number(usage.get("promptTokens", field(payload, "promptTokens"))),
        output_tokens=whole_number(usage.get("completionTokens", field(payload, "completionTokens"))),
    )


def _event(
    line: FlinkFields, dialect: int, time_ns: int, position: Position, subtask: Subtask, options: SpanOptions
) -> Parsed:
    links: FlinkFields | fields.LoggedMetadata
    if line.event_type is not None:
        links, kind, emitter, payload = line, line.event_type, line.execution_id, line.event_attributes
        if not line.input_run_id:
            dialect = dialects.TRACING_OFF
    elif dialect == TRACE_LOG and line.entity_type == "event":
        links = line.entity_metadata or fields.LoggedMetadata()
        kind, emitter, payload = line.entity_name or "", links.producer_execution_id, line.attributes
    else:
        return _SKIPPED
    event = BusinessEvent(
        time_ns,
        position,
        dialect,
        kind,
        subtask.label,
        links.event_id,
        links.upstream_event_id,
        action=links.upstream_action_name,
        emitter=emitter,
        agent=line.agent_name,
        key=line.business_key,
    )
    if options.agent_names:
        event.operator = subtask.operator
    if payload:
        if kind == _ENVELOPE and (wrapped := as_name(field(payload, "delegate_type")) or "") in _UNWRAPPED:
            event.type = wrapped
            read_payload(event, as_object(field(payload, "delegate_attributes")), options)
            # The response names the wrapped request, whose id is not logged.
            event.request_id = event.request_id and event.upstream_id
        elif options.capture_content or kind in DECISIONS or (options.key_from and kind == records.INPUT):
            read_payload(event, decoded(payload), options)
        elif kind in NEEDED_KEYS and not read_quickly(event, payload):
            read_payload(event, decoded(payload, NEEDED_KEYS[kind]), options)
    return (line.input_run_id, event) if line.input_run_id else Unlinked(subtask.lineage_stream, event)


def _old_release_event(
    line: FlinkFields, position: Position, subtask: Subtask, options: SpanOptions
) -> Parsed:
    payload: dict[str, Any] = line.event
    kind = line.event_type or as_name(payload.get("eventType"))
    if kind is None or line.timestamp is None:
        return _SKIPPED if kind and line.context is None else _FIRST_RELEASE
    event_id = as_name(payload.pop("id", None))
    if payload.get("type") == kind:
        dialect, payload = dialects.RELEASE_0_3, as_object(payload.get("attributes"))
    else:
        # 0.2 has the payload beside its attributes.
        dialect, kind = dialects.RELEASE_0_2, _type_of_class(kind)
        payload.pop("eventType", None)
        payload.pop("sourceTimestamp", None)
        if attributes := payload.pop("attributes", None):
            payload = as_object(attributes) | payload
    event = BusinessEvent(parse_timestamp(line.timestamp), position, dialect, kind, subtask.label, event_id)
    read_payload(event, payload, options)
    event.digests = digests_of(kind, payload, options.redact)
    if options.agent_names:
        event.operator = subtask.operator
    return Unlinked(subtask.order_stream, event, True)


@lru_cache(maxsize=256)
def _type_of_class(name: str) -> str:
    built_in = name.startswith(_BUILT_IN_PACKAGES)
    return _BUILT_IN_CLASSES.get(name.rpartition(".")[2], name) if built_in else name


def _names_a_built_in_type(line: FlinkFields) -> bool:
    kind = line.event_type or line.event.get("eventType") or as_object(line.context).get("eventType")
    return (as_name(kind) or "").startswith(("_", *_BUILT_IN_PACKAGES))
