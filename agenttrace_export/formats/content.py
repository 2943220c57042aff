"""Putting content on spans, in the shape of the GenAI conventions and within the size cap."""

from collections.abc import Callable
from typing import Any

import msgspec

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text, cut_text, rewrite
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.positions import Position
from agenttrace_export.model.trace import Attributes
from agenttrace_export.otlp.cutting import cut_json, may_be_json

Message = dict[str, Any]

# The conventions' own words for the shape of a conversation. With one masked, no backend could read it.
_MESSAGE_WORDS = frozenset(
    {"role", "parts", "type", "content", "id", "name", "arguments", "response", "finish_reason"}
    | {"system", "user", "assistant", "tool", "stop", "length", "modality", "mime_type"}
    | {"text", "reasoning", "tool_call", "tool_call_response", "uri", "blob"}
)
_FINISH_REASONS = {
    **dict.fromkeys(["stop", "end_turn", "stop_sequence", "completed", "complete"], "stop"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"], "length"),
    **dict.fromkeys(["tool_calls", "tool_use", "function_call"], "tool_call"),
    **dict.fromkeys(["refusal", "safety", "content_filtered", "guardrail_intervened"], "content_filter"),
    "failed": "error",
}


def text_message(role: str, value: Any, **fields: str) -> Message:
    return {"role": role, "parts": [{"type": "text", "content": as_text(value)}], **fields}


def rewrite_attribute(name: str, value: Any, change: Callable[[str], str]) -> Any:
    """An attribute's value with all its text changed. In JSON that is each key and value, unescaped."""
    if not (isinstance(value, str) and may_be_json(name, value)):
        return rewrite(value, change)
    try:
        decoded = msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return change(value)
    spared = _MESSAGE_WORDS if name in attr.CONVERSATIONS else ()
    changed = rewrite(decoded, lambda text: text if text in spared else change(text))
    return value if changed == decoded else msgspec.json.encode(changed).decode()


def was_cut(name: str, limit: int, position: Position | None, execution_id: str | None) -> Finding:
    message = f"{name} was cut to {limit:,} bytes; --max-content-bytes raises the cap"
    return Finding(Code.VALUE_TRUNCATED, message, position, execution_id)


def put_content(attributes: Attributes, name: str, value: Any, limit: int) -> bool:
    """Write a value as text of at most `limit` bytes. Returns whether it had to be cut."""
    if name in attr.JSON_VALUED:
        attributes[name], cut = cut_json(name, value, limit)
        return cut
    whole = as_text(value)
    attributes[name] = cut_text(whole, limit)
    return attributes[name] != whole


def finish_reason(word: str) -> str:
    """The conventions' word for a provider's. One that they have none for is kept as it is."""
    return _FINISH_REASONS.get(word.lower(), word)
