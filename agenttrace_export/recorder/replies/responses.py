"""Recognising a model's reply in a value, by its shape and without importing its library."""

from collections.abc import Iterator, Mapping
from typing import Any

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import from_json_or_as_is
from agenttrace_export.model.usage import whole_number
from agenttrace_export.otlp.usage import usage_facts
from agenttrace_export.recorder.replies.reply import (
    MARKERS,
    ModelReply,
    reasoning_in_fields,
    reasoning_in_text,
    usage_fields,
)

StoredFields = Mapping[Any, Any]

PLAIN_TYPES = (type(None), bool, int, float, bytes)
_TELLING_FIELDS = frozenset({"generations", "content", "output", "choices", *MARKERS})
# A mapping with more keys than this is data, and is not searched.
_MOST_FIELDS = 100
# Anthropic's blocks and the items of OpenAI's Responses API that ask for a tool.
_TOOL_BLOCKS = ("tool_use", "server_tool_use", "function_call", "custom_tool_call", "mcp_call")
# The names that OpenAI's two APIs, Anthropic and LangChain have for each count in a reply's usage.
_USAGE_NAMES = {
    attr.INPUT_TOKENS: "prompt_tokens input_tokens",
    attr.OUTPUT_TOKENS: "completion_tokens output_tokens",
    attr.AT_TOTAL_TOKENS: "total_tokens",
    attr.CACHE_READ_TOKENS: "cached_tokens cache_read_input_tokens cache_read",
    attr.CACHE_CREATION_TOKENS: "cache_write_tokens cache_creation_input_tokens cache_creation",
    attr.REASONING_TOKENS: "reasoning_tokens thinking_tokens reasoning",
}
_COUNTS = {theirs: ours for ours, names in _USAGE_NAMES.items() for theirs in names.split()}


def reply_in(value: Any) -> ModelReply | None:
    """A provider's whole reply, or else text or fields that are marked as reasoning."""
    if type(value) in PLAIN_TYPES:
        return None
    if isinstance(value, str):
        found = reasoning_in_text(value)
        return ModelReply(text=value, **found) if found else None
    fields = fields_of(value)
    if _TELLING_FIELDS.isdisjoint(fields if len(fields) < _MOST_FIELDS else ()):
        return None
    if reply := _provider_reply(fields):
        return reply.with_reasoning()
    if type(value) is dict or hasattr(type(value), "__pydantic_extra__"):
        found = reasoning_in_fields(fields)
        return ModelReply(**found) if found else None
    return None


def fields_of(value: Any) -> StoredFields:
    """Stored fields only: a property, or a lazy proxy's `__getattr__`, could do anything."""
    if value is None or issubclass(type(value), dict):
        return {} if value is None else value
    try:
        stored: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return stored | (value.__pydantic_extra__ or {}) if hasattr(type(value), "__pydantic_extra__") else stored


def each_of(items: Any) -> Iterator[StoredFields]:
    return map(fields_of, items if type(items) is list else ())


def kind_of(fields: StoredFields) -> str | None:
    return some_text(fields.get("type")) or some_text(fields.get("object"))


def some_text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def text_in(content: Any) -> str:
    return "\n".join(said_in(content)[0])


def said_in(content: Any) -> tuple[list[str], list[str]]:
    """The text and the reasoning in a string, or in any provider's list of blocks."""
    if type(content) is str:
        return [content] if content else [], []
    texts, thoughts = [], []
    for item in content if type(content) is list else [content]:
        block = {"text": item} if isinstance(item, str) else fields_of(item)
        inner, inner_thoughts = said_in(block.get("content") or block.get("summary") or [])
        own = [text for name in ("text", "thinking", "reasoning") if (text := some_text(block.get(name)))]
        if block.get("type") in ("thinking", "reasoning"):
            thoughts += own + inner
        elif block.get("type") in (None, "text", "output_text", "summary_text", "message"):
            texts += own + inner
            thoughts += inner_thoughts
    return texts, thoughts


def tool_call(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    """OpenAI gives arguments as JSON text. Decoded, a secret among them is known by its name."""
    return {"id": some_text(call_id), "name": some_text(name), "arguments": from_json_or_as_is(arguments)}


def _provider_reply(fields: StoredFields) -> ModelReply | None:
    if type(generations := fields.get("generations")) is list and generations:
        first = next(each_of(generations[0]), None) or fields_of(generations[0])
        fields = fields_of(first.get("message"))
    kind = kind_of(fields)
    if kind in ("ai", "AIMessageChunk") and "content" in fields:
        return langchain_reply(fields)
    if kind == "message" and "content" in fields and "model" in fields:
        return anthropic_reply(fields)
    if kind == "response" and "output" in fields:
        return openai_response(fields)
    choice = next(each_of(fields.get("choices")), None)
    if choice and "delta" not in choice and ("message" in choice or "model" in fields):
        return openai_completion(fields)
    return None


def _reply(
    fields: StoredFields, content: Any, reasoning: Any, reasons: list[Any], calls: list[dict[str, Any]]
) -> ModelReply:
    """`fields` has the model, the id and the usage, under OpenAI's names."""
    texts, thoughts = said_in(content)
    facts = usage_facts(dict(counts_in(fields.get("usage"))))
    if tier := some_text(fields.get("service_tier")):
        facts[attr.AT_TIER] = tier
    return ModelReply(
        text="\n".join(texts) or None,
        thought="\n".join([reasoning, *thoughts] if some_text(reasoning) else thoughts) or None,
        finish_reasons=tuple(filter(some_text, reasons)) or None,
        tool_calls=calls or None,
        model=some_text(fields.get("model")),
        provider=some_text(fields.get("model_provider")),
        response_id=some_text(fields.get("id")),
        created=whole_number(fields.get("created") or fields.get("created_at")),
        **usage_fields(facts),
    )


def counts_in(usage: Any, group: str = "") -> Iterator[tuple[str, int]]:
    """Each count, by its attribute. Some lie one level down, in a `group` such as `input_token_details`."""
    for name, value in fields_of(usage).items():
        if (number := whole_number(value)) is None:
            if value is not None and not group and str(name).endswith("_details"):
                yield from counts_in(value, name)
        elif name in _COUNTS:
            yield _COUNTS[name], number
        elif group and number and name in ("audio", "audio_tokens"):
            is_input = group.startswith(("prompt", "input"))
            yield attr.AUDIO_INPUT_TOKENS if is_input else attr.AUDIO_OUTPUT_TOKENS, number


def _tool_blocks(content: Any) -> list[dict[str, Any]]:
    calls = []
    for block in each_of(content):
        if block.get("type") in _TOOL_BLOCKS:
            arguments = block.get("input", block.get("arguments"))
            calls.append(tool_call(block.get("call_id") or block.get("id"), block.get("name"), arguments))
    return calls


def openai_completion(fields: StoredFields) -> ModelReply:
    choices = list(each_of(fields.get("choices"))) or [{}]
    message, calls = fields_of(choices[0].get("message")), []
    for call in [*each_of(message.get("tool_calls")), {"function": message.get("function_call")}]:
        if function := fields_of(call.get("function") or call.get("custom")):
            arguments = function.get("arguments", function.get("input"))
            calls.append(tool_call(call.get("id"), function.get("name"), arguments))
    content = message.get("content") or message.get("refusal") or choices[0].get("text")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return _reply(fields, content, reasoning, [choice.get("finish_reason") for choice in choices], calls)


def openai_response(fields: StoredFields) -> ModelReply:
    calls = _tool_blocks(fields.get("output"))
    return _reply(fields, fields.get("output"), None, [_response_ending(fields, calls)], calls)


def _response_ending(fields: StoredFields, calls: list[dict[str, Any]]) -> Any:
    """The Responses API has a status where the others have a finish reason."""
    if (status := fields.get("status")) == "completed":
        return "tool_calls" if calls else status
    return status if status == "failed" else fields_of(fields.get("incomplete_details")).get("reason")


def anthropic_reply(fields: StoredFields) -> ModelReply:
    usage, content = dict(fields_of(fields.get("usage"))), fields.get("content")
    if (given := whole_number(usage.get("input_tokens"))) is not None:
        # Anthropic leaves cached tokens out of the input, and has no total that would show it.
        cached = (whole_number(usage.get(f"cache_{way}_input_tokens")) or 0 for way in ("read", "creation"))
        usage["input_tokens"] = given + sum(cached)
    known = {**fields, "usage": usage, "service_tier": usage.get("service_tier")}
    return _reply(known, content, None, [fields.get("stop_reason")], _tool_blocks(content))


def langchain_reply(fields: StoredFields) -> ModelReply:
    metadata = fields_of(fields.get("response_metadata"))
    asked = each_of(fields.get("tool_calls"))
    calls = [tool_call(each.get("id"), each.get("name"), each.get("args")) for each in asked]
    known = {**metadata, "usage": fields.get("usage_metadata"), "id": metadata.get("id") or fields.get("id")}
    known["model"] = metadata.get("model_name") or metadata.get("model")
    reasoning = fields_of(fields.get("additional_kwargs")).get("reasoning_content")
    reasons = map(metadata.get, ("finish_reason", "stop_reason", "stopReason", "done_reason"))
    reason = next(filter(None, reasons), None) or _response_ending(metadata, calls)
    return _reply(known, fields.get("content"), reasoning, [reason], calls)
