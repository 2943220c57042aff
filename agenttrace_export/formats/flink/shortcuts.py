"""Typed decoding of the payloads that cost most to read, in the form that nearly every log has.

It skips prompts and arguments, and leaves the checking of types to the decoder. Any other form is refused,
and read by `payloads.py`, which gives the same spans for this one. A field of type `None` is a key
that marks another form. Without this module, a traced export takes 5% more instructions.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.dialects import EVENT_LOG
from agenttrace_export.formats.flink.fields import Payload
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedCall, LoggedReply

_Name = Annotated[str, Meta(min_length=1)]
_Tokens = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _CalledFunction(Struct, gc=False):
    name: _Name


class _RequestedCall(Struct, gc=False):
    id: _Name
    function: _CalledFunction
    original_id: _Name | None = None


class _KeptOfCall(Struct, gc=False):
    id: _Name


class _RememberedCall(Struct, gc=False):
    """A tool call in sensory memory. It is nested so deep that the logger wraps it, unless verbose."""

    id: _Name | None = None
    kept: _KeptOfCall | None = msgspec.field(default=None, name="truncatedObject")
    call_id: None = None


class _ExtraArgs(Struct, gc=False):
    sent: _Tokens | None = msgspec.field(default=None, name="promptTokens")
    received: _Tokens | None = msgspec.field(default=None, name="completionTokens")
    model_name: _Name | None = None
    response_id: _Name | None = None
    finish_reason: _Name | None = None
    wrapped: None = msgspec.field(default=None, name="truncatedObject")


class _OlderMessage(Struct, forbid_unknown_fields=True, gc=False):
    role: Raw
    extra_args: _ExtraArgs
    tool_calls: tuple[_RememberedCall, ...]
    content: Raw


class _SensoryMemory(Struct, gc=False):
    conversations: dict[str, list[_OlderMessage]] = msgspec.field(default={}, name="_TOOL_CALL_CONTEXT")
    wrapped: None = msgspec.field(default=None, name="truncatedObject")


_decode_name = msgspec.json.Decoder(_Name).decode
_decode_message = msgspec.json.Decoder(_OlderMessage).decode
_decode_calls = msgspec.json.Decoder(list[_RequestedCall]).decode
_decode_memory = msgspec.json.Decoder(_SensoryMemory).decode


def read_quickly(event: BusinessEvent, payload: Payload) -> bool:
    """Returns whether the payload had such a form."""
    try:
        if event.type == records.SENSORY_WRITE and "value" in payload:
            event.replies = _replies(_decode_memory(payload["value"]))
        elif event.type == records.TOOL_REQUEST and "tool_calls" in payload:
            calls = _decode_calls(payload["tool_calls"])
            event.resource = _decode_name(payload["model"]) if "model" in payload else None
            event.calls = tuple([LoggedCall(call.id, call.original_id, call.function.name) for call in calls])
        elif event.type == records.CHAT_RESPONSE and "response" in payload and "request_id" in payload:
            event.request_id = _decode_name(payload["request_id"])
            event.replies = (_reply(_decode_message(payload["response"]), ()),)
        elif event.type == records.CHAT_REQUEST and "model" in payload:
            event.resource = _decode_name(payload["model"])
        elif event.type == records.TOOL_RESPONSE and event.dialect == EVENT_LOG and "success" in payload:
            # Results can be large, and beside the tools' executions they say nothing new if all went well.
            return bytes(payload["success"]).find(b"false") < 0
        else:
            return False
    except msgspec.ValidationError:
        return False
    return True


def _replies(memory: _SensoryMemory) -> tuple[LoggedReply, ...]:
    found = []
    for conversation in memory.conversations.values():
        for message in conversation:
            if message.tool_calls and (call_ids := _call_ids(message)):
                found.append(_reply(message, call_ids))
    return tuple(found)


def _reply(message: _OlderMessage, call_ids: tuple[str, ...]) -> LoggedReply:
    its = message.extra_args
    return LoggedReply(its.sent, its.received, its.model_name, its.response_id, its.finish_reason, call_ids)


def _call_ids(message: _OlderMessage) -> tuple[str, ...]:
    found = []
    for call in message.tool_calls:
        if call_id := (call.kept or call).id:
            found.append(call_id)
    found.sort()
    return tuple(found)
