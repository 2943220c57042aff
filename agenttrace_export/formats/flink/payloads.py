"""Taking from a business event's payload the little that spans need. This is on the hot path.

Java's 0.2 spells its keys in camel case, so some are looked for twice.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec

from agenttrace_export.formats.flink import messages, records
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedCall, LoggedEnd, LoggedReply
from agenttrace_export.formats.flink.values import ContentReader, as_list, as_name, as_object
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text, mask_text
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.usage import whole_number

NEEDED_KEYS = {
    records.CHAT_REQUEST: ("model",),
    records.CHAT_RESPONSE: ("request_id", "response", "status", "error", "structured_output", "retry_count"),
    records.TOOL_REQUEST: ("model", "tool_calls"),
    records.TOOL_RESPONSE: ("request_id", "responses", "success", "error", "external_ids"),
    records.SENSORY_WRITE: ("value",),
}
"""What is read of each type of event when content is not captured."""
DECISIONS = {
    "_decision_request_event": records.CHAT_REQUEST,
    "_decision_response_event": records.CHAT_RESPONSE,
}

# Flink leaves the keys of these two maps to the connector. Its own tests use the short ones, and the others
# are the providers'.
_TOKEN_DETAILS = (
    (attr.CACHE_READ_TOKENS, "prompt_token_details", ("cached", "cached_tokens", "cache_read_input_tokens")),
    (attr.CACHE_CREATION_TOKENS, "prompt_token_details", ("cache_creation_input_tokens",)),
    (attr.REASONING_TOKENS, "completion_token_details", ("reasoning", "reasoning_tokens")),
)

# Up to 0.3, Python reports a failed tool only by giving the model one of these in place of a result.
_PYTHON_FAILURE = re.compile(r"Tool `[^`]*` (execute failed|does not exist)\.")
# A failed chat response has only text, which opens with the exception's class.
_EXCEPTION_CLASS = re.compile(r"[\w.$]*(Error|Exception)(?=: )", re.ASCII)


def read_payload(event: BusinessEvent, payload: dict[str, Any], options: SpanOptions) -> None:
    if event.type in DECISIONS:
        event.type, payload = DECISIONS[event.type], _as_chat(payload)
    kind = event.type
    if kind in records.RESPONSES:
        event.request_id = as_name(payload.get("request_id") or payload.get("requestId"))
    if kind == records.INPUT and options.key_from and not event.key:
        event.key = _key_in(payload.get("input"), options)
    elif kind == records.CHAT_REQUEST:
        event.resource = as_name(payload.get("model"))
    elif kind == records.CHAT_RESPONSE:
        _read_chat_response(event, payload, options)
    elif kind == records.TOOL_REQUEST:
        event.resource, event.calls = as_name(payload.get("model")), _requested_calls(payload)
    elif kind == records.TOOL_RESPONSE:
        event.calls = _answered_calls(payload, options)
    elif kind == records.SENSORY_WRITE:
        event.replies = _tool_calling_replies(as_object(payload.get("value")), options)
    elif kind == records.SUBGRAPH_FAILURE:
        event.failure = failure(as_name(payload.get("error_type")), payload.get("message"), options)
    if options.capture_content and (content := messages.content_of(kind, payload, options)):
        event.content = msgspec.json.encode(content)


def _as_chat(decision: dict[str, Any]) -> dict[str, Any]:
    """A decision model is asked questions about an input, and gives answers: a conversation of one round."""
    if "request" in decision:
        return {**decision, "messages": [{"role": "user", "content": decision["request"]}]}
    if not (result := as_object(decision.get("response"))):
        return decision
    usage = as_object(result.get("usage"))
    facts = {"promptTokens": usage.get("input_tokens"), "completionTokens": usage.get("output_tokens")}
    reply = {"content": result.get("answers"), "extra_args": {**facts, "model_name": result.get("model")}}
    return {**decision, "response": reply}


def _key_in(value: Any, options: SpanOptions) -> str | None:
    """Records are kept in state files, so a key that `--redact` matches is not taken."""
    for step in options.key_from:
        if type(value) is str:
            # Many jobs pass each record on as the JSON text that they read.
            with suppress(ValueError, RecursionError):
                value = msgspec.json.decode(value)
        items = as_list(value)
        is_index = step.isdecimal() and int(step) < len(items)
        value = items[int(step)] if is_index else as_object(value).get(step)
    key = as_name(value)
    return key if key and mask_text(key, options.redact) == key else None


def failure(error_type: str | None, message: Any, options: SpanOptions) -> LoggedEnd:
    if message is None:
        return LoggedEnd(error_type)
    reader = ContentReader(options)
    text = mask_text(as_text(reader.plain(message)), options.redact)
    return LoggedEnd(error_type, text, cut=reader.cut or None)


def _requested_calls(payload: dict[str, Any]) -> tuple[LoggedCall, ...]:
    found = []
    for logged in messages.tool_calls(payload):
        call = as_object(logged)
        if call_id := messages.call_id(call):
            name = as_name(messages.function_of(call).get("name"))
            found.append(LoggedCall(call_id, as_name(call.get("original_id")), name))
    return tuple(found)


def _answered_calls(payload: dict[str, Any], options: SpanOptions) -> tuple[LoggedCall, ...]:
    successes = as_object(payload.get("success"))
    provider_ids = as_object(payload.get("external_ids") or payload.get("externalIds"))
    found = []
    for call, response in as_object(payload.get("responses")).items():
        wrapper, failed = messages.wrapper_of(response), None
        if successes.get(call) is False or wrapper.get("success") is False:
            message = as_object(payload.get("error")).get(call) or wrapper.get("error")
            failed = failure(None, message, options)
        elif not successes and type(response) is str and _PYTHON_FAILURE.fullmatch(response):
            failed = failure(None, response, options)
        found.append(LoggedCall(call, as_name(provider_ids.get(call)), None, failed))
    return tuple(found)


def _read_chat_response(event: BusinessEvent, payload: dict[str, Any], options: SpanOptions) -> None:
    if response := as_object(payload.get("response")):
        event.replies = (_reply(response, (), options),)
        if "message" in response:
            event.structured = payload.get("structured_output") is not None
            event.retries = whole_number(payload.get("retry_count")) or 0
    elif (error := payload.get("error")) or as_name(payload.get("status")) == "FAILED":
        error_type = _EXCEPTION_CLASS.match(as_name(error) or "")
        event.failure = failure(error_type[0] if error_type else None, error, options)


def _tool_calling_replies(memory: dict[str, Any], options: SpanOptions) -> tuple[LoggedReply, ...]:
    """Every reply with tool calls in the conversations so far. `reply_behind` picks this round's."""
    found = []
    for conversation in as_object(memory.get("_TOOL_CALL_CONTEXT")).values():
        for entry in as_list(conversation):
            # Most entries are prompts and tool results, which this one look-up rules out.
            if type(entry) is dict and entry.get("tool_calls", True):
                response = as_object(entry)
                calls = map(as_object, messages.tool_calls(_message_of(response)))
                if call_ids := sorted(filter(None, map(messages.call_id, calls))):
                    found.append(_reply(response, tuple(call_ids), options))
    return tuple(found)


def _message_of(response: dict[str, Any]) -> dict[str, Any]:
    """An older response is its message; a newer one wraps it."""
    return as_object(response["message"]) if "message" in response else response


def _reply(response: dict[str, Any], call_ids: tuple[str, ...], options: SpanOptions) -> LoggedReply:
    if facts := messages.extra_args(response):
        sent, received = whole_number(facts.get("promptTokens")), whole_number(facts.get("completionTokens"))
        model, details = as_name(facts.get("model_name")), None
    else:
        facts, usage = response, as_object(response.get("usage"))
        sent = whole_number(usage.get("prompt_tokens"))
        received = whole_number(usage.get("completion_tokens"))
        model, details = as_name(response.get("model")), _token_details(usage)
    response_id = as_name(facts["response_id"]) if "response_id" in facts else None
    reason = as_name(facts["finish_reason"]) if "finish_reason" in facts else None
    content = None
    if options.capture_content and (message := _message_of(response)):
        content = msgspec.json.encode(messages.reply_of(message, reason, bool(call_ids), options))
    return LoggedReply(sent, received, model, response_id, reason, call_ids, details or (), content)


def _token_details(usage: dict[str, Any]) -> tuple[tuple[str, int], ...]:
    found = {}
    for name, group, keys in _TOKEN_DETAILS:
        for key in keys:
            if (tokens := whole_number(as_object(usage.get(group)).get(key))) is not None:
                found[name] = tokens
    return tuple(found.items())
