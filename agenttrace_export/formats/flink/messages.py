"""Flink's chat messages and tool results, older and newer, and the content that is captured from them.

Content takes the shape of the GenAI conventions, and each piece of it goes with what the logger cut from it.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from agenttrace_export.formats.content import Message, finish_reason
from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.values import ContentReader, Cut, as_list, as_name, as_object
from agenttrace_export.model.content import as_text
from agenttrace_export.model.options import SpanOptions

Part = dict[str, Any]
Pieces = dict[str, tuple[Any, Cut]]
"""By the id of a tool call. `ALL` has an event that is one piece, or the cut of a list of calls."""
ALL = ""

_ONE_VALUE = {records.INPUT: "input", records.OUTPUT: "output", records.CHAT_RESPONSE: "structured_output"}
_JAVA_RESULT_KEYS = {"result", "success", "error", "execution_time_ms", "tool_name"}
_JAVA_RESULT_KEYS |= {"executionTimeMs", "toolName"}
_MEDIA = {"image", "audio", "video", "document"}


def tool_calls(message: dict[str, Any]) -> list[Any]:
    if "blocks" in message:
        blocks = map(as_object, as_list(message["blocks"]))
        return [block for block in blocks if block.get("type") == "tool_call"]
    return as_list(_listed_calls(message))


def _listed_calls(message: dict[str, Any]) -> Any:
    """The list of a message's tool calls as it was logged, which may be in a wrapper."""
    return message.get("tool_calls") or message.get("toolCalls")


def extra_args(message: dict[str, Any]) -> dict[str, Any]:
    return as_object(message.get("extra_args") or message.get("extraArgs"))


def call_id(call: dict[str, Any]) -> str | None:
    """Flink's own id of a tool call, by which its events refer to it."""
    return as_name(call.get("id") or call.get("call_id"))


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """What holds a call's name and arguments."""
    return as_object(call.get("function")) or call


def wrapper_of(response: Any) -> dict[str, Any]:
    """A tool's response, if it is Flink's wrapper and not the tool's own value."""
    if type(response) is not dict or "success" not in response:
        return {}
    wrapped = "blocks" in response or ("result" in response and response.keys() <= _JAVA_RESULT_KEYS)
    return response if wrapped else {}


def response_part(call: str | None, response: Any) -> Part:
    return {"type": "tool_call_response", "id": call, "response": response}


def content_of(event_type: str, payload: dict[str, Any], options: SpanOptions) -> Pieces:
    def piece(read: Callable[[ContentReader, Any], Any], value: Any) -> tuple[Any, Cut]:
        reader = ContentReader(options)
        return read(reader, value), reader.cut

    match event_type:
        case records.INPUT | records.OUTPUT | records.CHAT_RESPONSE:
            value = payload.get(_ONE_VALUE[event_type])
            return {} if value is None else {ALL: piece(ContentReader.take, value)}
        case records.CHAT_REQUEST:
            return {ALL: piece(_prompt, payload)}
        case records.TOOL_REQUEST:
            calls = map(as_object, tool_calls(payload))
            kept = {key: piece(_call_part, call) for call in calls if (key := call_id(call))}
            _, left_out = piece(ContentReader.unwrap, _listed_calls(payload))
            return kept | {ALL: (None, left_out)} if left_out else kept
        case records.TOOL_RESPONSE:
            responses = as_object(payload.get("responses")).items()
            return {call: piece(_tool_result, response) for call, response in responses}
        case records.SENSORY_WRITE:
            # A write to this memory repeats the whole conversation at every round.
            return {}
    return {ALL: piece(ContentReader.take, payload)} if payload else {}


def reply_of(message: dict[str, Any], reason: str | None, calls: bool, options: SpanOptions) -> Pieces:
    """The copy of a reply's tool calls is usually truncated, so they are taken from the tool request."""
    reader = ContentReader(options)
    said = {"role": "assistant", **(_without_calls(message) if calls else message)}
    # The conventions require a finish reason, and Phoenix drops a reply without one.
    reason = reason or ("tool_call" if calls else "stop")
    reply = {**_convert(reader, said)[-1], "finish_reason": finish_reason(reason)}
    return {ALL: (reply, reader.cut)}


def _prompt(reader: ContentReader, request: dict[str, Any]) -> list[Message]:
    """The log holds the variables of a prompt template, and not the template. They stand for the prompt."""
    logged = as_list(reader.unwrap(request.get("messages")))
    sent = list(filter(None, (as_object(reader.unwrap(message)) for message in logged)))
    if as_object(variables := request.get("prompt_args")):
        sent.append({"role": "user", "extra_args": variables})
    converted = [each for message in sent for each in _convert(reader, message)]
    return [message for message in converted if message["parts"]] or converted


def _call_part(reader: ContentReader, call: dict[str, Any]) -> Part:
    function = as_object(reader.unwrap(call.get("function"))) or call
    # The provider's id is the one on the tool's span.
    part = {"type": "tool_call", "id": as_name(call.get("original_id")) or call_id(call)}
    part["name"] = as_name(function.get("name")) or "unknown"
    arguments = reader.plain(function.get("arguments", function.get("input")))
    if arguments is None:
        return part
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = msgspec.json.decode(arguments)
    return {**part, "arguments": reader.take(arguments)}


def _tool_result(reader: ContentReader, response: Any) -> Any:
    """What the model was given."""
    if not (wrapper := wrapper_of(response)):
        return reader.take(response)
    if wrapper["success"] is False and not (wrapper.get("blocks") or wrapper.get("result")):
        return reader.take(wrapper.get("error"))
    return _result(reader, wrapper["blocks"]) if "blocks" in wrapper else reader.take(wrapper["result"])


def _convert(reader: ContentReader, message: dict[str, Any]) -> list[Message]:
    """One Flink message. Phoenix keeps only the last tool response of a message, so each gets its own."""
    role = (as_name(message.get("role")) or "user").lower()
    parts = _blocks(reader, message["blocks"]) if "blocks" in message else _older_parts(reader, message, role)
    responses = [part for part in parts if part["type"] == "tool_call_response"]
    others = [part for part in parts if part["type"] != "tool_call_response"]
    converted: list[Message] = [{"role": "tool", "parts": [part]} for part in responses]
    return [*converted, {"role": role, "parts": others}] if others or not responses else converted


def _without_calls(message: dict[str, Any]) -> dict[str, Any]:
    if "blocks" in message:
        blocks = as_list(message["blocks"])
        return {**message, "blocks": [each for each in blocks if as_object(each).get("type") != "tool_call"]}
    return {**message, "tool_calls": None, "toolCalls": None}


def _older_parts(reader: ContentReader, message: dict[str, Any], role: str) -> list[Part]:
    extra = extra_args(message)
    text = reader.take(message.get("content"))
    if role == "tool":
        return [response_part(as_name(extra.get("external_id") or extra.get("externalId")), text)]
    reasoning = reader.take(extra.get("reasoning") or extra.get("reasoning_content"))
    # What else a prompt's message has there are the variables of a template.
    variables = reader.take(extra) if role in ("user", "system") else None
    if type(variables) is dict and len(variables) == 1 and not text:
        (variables,) = variables.values()
    texts = (("reasoning", reasoning), ("text", text), ("text", variables))
    parts = [{"type": kind, "content": as_text(value)} for kind, value in texts if value]
    calls = as_list(reader.unwrap(_listed_calls(message)))
    return parts + [_call_part(reader, as_object(reader.unwrap(call))) for call in calls]


def _blocks(reader: ContentReader, blocks: Any) -> list[Part]:
    parts = (_block(reader, as_object(reader.unwrap(block))) for block in as_list(reader.unwrap(blocks)))
    return [part for part in parts if part]


def _block(reader: ContentReader, block: dict[str, Any]) -> Part | None:
    kind = as_name(block.get("type")) or "unknown"
    if kind == "tool_call":
        return _call_part(reader, block)
    if kind in ("text", "reasoning"):
        # A provider may keep its reasoning to itself, and give only a signature.
        text = reader.take(_first_of(block, "text", "content", kind))
        return None if text is None else {"type": kind, "content": as_text(text)}
    if kind == "tool_result":
        if "blocks" in block:
            return response_part(call_id(block), _result(reader, block["blocks"]))
        return response_part(call_id(block), reader.take(_first_of(block, "text", "content", "result")))
    if kind in _MEDIA:
        return _media(reader, kind, block)
    return {**reader.take(block), "type": reader.take(kind)}


def _first_of(block: dict[str, Any], *keys: str) -> Any:
    return next((block[key] for key in keys if key in block), None)


def _result(reader: ContentReader, blocks: Any) -> str | list[Part]:
    parts = _blocks(reader, blocks)
    return "".join(part["content"] for part in parts) if all(p["type"] == "text" for p in parts) else parts


def _media(reader: ContentReader, modality: str, block: dict[str, Any]) -> Part:
    source = as_object(block.get("source")) or block
    part = {"modality": modality, "mime_type": reader.take(_first_of(block, "media_type", "mime_type"))}
    part |= {key: reader.take(block[key]) for key in ("name", "size_bytes", "sha256") if key in block}
    if source.get("url"):
        return {"type": "uri", **part, "uri": reader.take(source["url"])}
    # Flink's logger drops inline data, and the conventions require the field.
    return {"type": "blob", **part, "content": reader.take(source.get("data") or "")}
