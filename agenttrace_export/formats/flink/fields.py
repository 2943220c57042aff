"""Decoding the fields of one JSON object of a Flink Agents log, of any version."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from agenttrace_export.formats.base import wrong_type
from agenttrace_export.formats.flink.records import Metadata
from agenttrace_export.formats.flink.values import as_name, as_object

Payload = dict[str, Raw]
"""Values stay undecoded until they are asked for."""


class LoggedMetadata(Metadata):
    """All that we read of `entityMetadata`. What is added here is not kept as metadata."""

    usage: Any = None
    event_id: str | None = None
    upstream_event_id: str | None = None
    upstream_action_name: str | None = None
    producer_execution_id: str | None = None


class FlinkFields(Struct, rename="camel", gc=False):
    """The fields of a record, in the order in which they are logged. Decoding checks their types."""

    timestamp: str | None = None
    job_id: str | None = None
    task_name: str | None = None
    subtask_id: int | str | None = None
    input_run_id: str | None = None
    business_key: str | None = None
    agent_name: str | None = None
    execution_id: str | None = None
    parent_execution_id: str | None = None
    entity_type: str | None = None
    entity_name: str | None = None
    entity_metadata: LoggedMetadata | None = None
    event_id: str | None = None
    event_type: str | None = None
    status: str | None = None
    upstream_event_id: str | None = None
    upstream_action_name: str | None = None
    event_attributes: Payload | None = None
    attributes: Payload | None = None
    problem_category: str | None = None
    schema_version: Any = None
    event: Any = None
    """The whole event, in releases up to 0.3."""
    context: Any = None
    """Only 0.1 has this field, which holds the event's type and time."""
    surface: Any = None
    """Only AgentTrace has this field, so a record with it is not Flink's."""

    @property
    def is_flinks(self) -> bool:
        """For a record with no run id. A job's own JSON may well have an `eventType` or an `entityType`.

        A Trace Log of a later version may have only its number.
        """
        return (
            (self.execution_id, self.event_attributes, self.entity_metadata) != (None, None, None)
            or (self.event_type or "").startswith("_")
            or (self.entity_type is not None and self.schema_version is not None)
        )


KEYS = frozenset(FlinkFields.__struct_encode_fields__) | {"logLevel", "level"}

_OBJECTS = ("entityMetadata", "eventAttributes", "attributes")
_IDS = ("inputRunId", "businessKey", "executionId", "parentExecutionId", "eventId", "upstreamEventId")
# No span depends on these, so an odd one does not cost its record.
_LABELS = ("jobId", "taskName", "subtaskId", "upstreamActionName")

decode_fields = msgspec.json.Decoder(FlinkFields).decode
_decode = msgspec.json.Decoder().decode


def field(payload: Payload, name: str) -> Any:
    if name in payload:
        return _decode(payload[name])
    return as_object(_decode(payload["truncatedObject"])).get(name) if "truncatedObject" in payload else None


def decoded(payload: Payload, names: tuple[str, ...] | None = None) -> dict[str, Any]:
    """The values of these names, or all of them."""
    if "truncatedObject" in payload:
        return as_object(_decode(payload["truncatedObject"]))
    values = {}
    for name in names or payload:
        if name in payload:
            values[name] = _decode(payload[name])
    return values


def decode_loosely(text: bytes) -> tuple[FlinkFields, ValueError | None]:
    """For an object with a field of an unexpected type. Returns what is wrong, if it is Flink's at all."""
    fields: dict[str, Any] = msgspec.json.decode(text, type=dict[str, Raw])
    fault = None
    for name in [name for name in fields if name in KEYS]:
        value = _decode(fields[name])
        if name in _LABELS:
            fields[name] = as_name(value)
        elif name in _IDS and type(value) in (int, float):
            fields[name] = bytes(fields[name]).decode()
        elif name == "entityMetadata" and type(value) is dict:
            fields[name] = {
                **{key: as_name(each) for key, each in value.items()},
                "usage": value.get("usage"),
            }
        try:
            decode_fields(msgspec.json.encode({name: fields[name]}))
        except msgspec.ValidationError as error:
            fields[name] = {} if name in _OBJECTS else ""
            # Only the Trace Log has its payload in `attributes`.
            if name != "attributes" or fields.keys().isdisjoint(("eventType", "eventAttributes")):
                fault = fault or wrong_type(error)
    return decode_fields(msgspec.json.encode(fields)), fault
