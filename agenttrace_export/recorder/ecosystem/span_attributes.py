"""Reading a finished span of OpenInference, or of the GenAI conventions."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from opentelemetry.sdk.trace import ReadableSpan

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import from_json_or_as_is
from agenttrace_export.model.usage import MODEL_OPERATIONS
from agenttrace_export.otlp.conventions import OPERATIONS, genai_content, genai_facts
from agenttrace_export.recorder import internals
from agenttrace_export.recorder.faults import warn
from agenttrace_export.recorder.journal.endings import FinishedSpan
from agenttrace_export.recorder.log.summaries import encodable
from agenttrace_export.recorder.outside.providers import failure_of
from agenttrace_export.recorder.replies.reply import ModelReply, parts_in, usage_fields
from agenttrace_export.recorder.replies.responses import each_of, fields_of

_Attributes = Mapping[str, Any]

_TELLING_NAMES = (attr.OPERATION, attr.REQUEST_MODEL, *OPERATIONS)
_KINDS: dict[object, tuple[Any, str]] = {
    "execute_tool": ("tool", attr.TOOL_NAME),
    "invoke_agent": ("agent", attr.AGENT_NAME),
    "retrieval": ("retrieval", attr.DATA_SOURCE),
}
# The conventions' name for each setting of a request, by the names that the providers have for it.
_SETTINGS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "seed")},
    **{name: name for name in ("frequency_penalty", "presence_penalty")},
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_tokens"),
}
SETTINGS_JSON = "llm.invocation_parameters"


def scope_of(span: ReadableSpan) -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


def is_genai(span: ReadableSpan) -> bool:
    attributes = span.attributes or {}
    return scope_of(span).startswith("openinference.") or any(name in attributes for name in _TELLING_NAMES)


def is_model_call(span: ReadableSpan) -> bool:
    return _operation(_facts(span)) in MODEL_OPERATIONS


def read_finished(span: ReadableSpan) -> FinishedSpan:
    facts = _facts(span)
    operation = _operation(facts)
    facts |= genai_content(facts, operation)
    kind, name = _KINDS.get(operation, ("step", ""))
    error_type, error, traceback = failure_of(span)
    measured = FinishedSpan(
        kind=kind,
        name=_text(facts, name) or span.name.removesuffix(".__call__"),
        end_ns=span.end_time or 0,
        # One instrumentation may work for two providers, ours and the application's.
        source=f"{scope_of(span)} {id(span.resource)}",
        tool_call_id=_text(facts, attr.TOOL_CALL_ID),
        error_type=error and (error_type or _text(facts, attr.ERROR_TYPE)),
        error=error,
        traceback=traceback,
        session_id=_text(facts, attr.SESSION_ID, attr.CONVERSATION_ID),
        user_id=_text(facts, attr.USER_ID),
    )
    if operation in MODEL_OPERATIONS and _reaches_a_model(span, facts):
        measured.kind, measured.reply = "model", _reply(facts, str(operation))
        if span.dropped_attributes and measured.reply.prompt_tokens is None:
            warn("a model call's tokens may be lost: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT")
    else:
        measured.arguments = _value(facts, attr.TOOL_ARGUMENTS, attr.RETRIEVAL_QUERY, attr.OI_INPUT)
        measured.result = _value(facts, attr.TOOL_RESULT, attr.OI_OUTPUT, "final_result")
    return measured


def _reaches_a_model(span: ReadableSpan, facts: _Attributes) -> bool:
    if scope_of(span) == internals.LANGCHAIN_SCOPE:
        return not internals.is_from_langchain_cache(_value(facts, attr.OI_OUTPUT))
    # LlamaIndex calls every method of a model's class a model call, its private helpers too.
    is_helper = "._" in span.name.replace(".__", "")
    return not is_helper or attr.OUTPUT_MESSAGES in facts or attr.INPUT_TOKENS in facts


def _facts(span: ReadableSpan) -> dict[str, Any]:
    given = (span.attributes or {}).items()
    attributes = {name: encodable(value) if isinstance(value, str) else value for name, value in given}
    return attributes | genai_facts(attributes, scope_of(span))


def _operation(facts: _Attributes) -> str | None:
    """The first GenAI conventions have no name for the operation, and OpenInference may give it last."""
    is_request = attr.REQUEST_MODEL in facts or "llm.input_messages.0.message.role" in facts
    is_bare = is_request and not any(name in facts for name in OPERATIONS)
    return _text(facts, attr.OPERATION) or ("chat" if is_bare else None)


def _reply(facts: _Attributes, operation: str) -> ModelReply:
    reasons = facts.get(attr.FINISH_REASONS) or ()
    # OpenInference takes the model's name from the reply, so a call with no reply has it only in its request.
    requested = (_field(facts, name, "model") for name in (SETTINGS_JSON, attr.OI_INPUT))
    reply = ModelReply(
        model_operation=None if operation == "chat" else operation,
        provider=_text(facts, attr.PROVIDER),
        model=_text(facts, attr.REQUEST_MODEL, attr.RESPONSE_MODEL) or next(filter(None, requested), None),
        response_model=_text(facts, attr.RESPONSE_MODEL),
        response_id=_text(facts, attr.RESPONSE_ID) or _field(facts, attr.OI_OUTPUT, "id"),
        finish_reasons=tuple(map(str, reasons if isinstance(reasons, tuple) else [reasons])) or None,
        input_messages=_messages(facts, attr.INPUT_MESSAGES),
        output_messages=_messages(facts, attr.OUTPUT_MESSAGES),
        tool_definitions=_tool_definitions(facts),
        **usage_fields(facts),
    )
    reply = reply._replace(attributes=dict(_settings(facts)) | (reply.attributes or {}))
    _restore_tool_results(reply.input_messages or [], facts)
    if '"function_response":{' in str(facts.get(attr.OI_OUTPUT)):
        return reply.partial("automatic function calling reports only its last request")
    return reply


def _settings(facts: _Attributes) -> Iterator[tuple[str, float]]:
    given = value if isinstance(value := _value(facts, SETTINGS_JSON), dict) else {}
    for theirs, name in _SETTINGS.items():
        number = facts.get(ours := f"gen_ai.request.{name}", given.get(theirs))
        if type(number) in (int, float) and abs(number) < 2**63:
            yield ours, number


def _tool_definitions(facts: _Attributes) -> list[Any] | None:
    if isinstance(listed := _value(facts, attr.TOOL_DEFINITIONS), list):
        return listed
    schemas = (name for name in facts if name.startswith("llm.tools.") and name.endswith("schema"))
    flat = [_value(facts, name) for name in schemas]
    # OpenAI's chat API nests what the conventions have at the top.
    tools = (each.get("function", each) for each in flat if isinstance(each, dict))
    return [{"type": "function", **each} for each in tools if isinstance(each, dict)] or None


def _restore_tool_results(messages: list[Any], facts: _Attributes) -> None:
    """OpenInference drops Anthropic's `is_error` and LiteLLM's `tool_call_id`, but also keeps the request."""
    unnamed = [each for each in messages if each.get("role") == "tool" and any(parts_in([each], "text"))]
    if not (unnamed or '"is_error"' in str(facts.get(attr.OI_INPUT))):
        return
    sent = list(each_of(fields_of(_value(facts, attr.OI_INPUT)).get("messages")))
    if len(results := [each for each in sent if "tool_call_id" in each]) == len(unnamed):
        for message, result in zip(unnamed, results, strict=True):
            part = {"type": "tool_call_response", "id": result["tool_call_id"]}
            message["parts"] = [part | {"response": result.get("content")}]
    blocks = (block for each in sent for block in each_of(each.get("content")))
    failed = [block.get("tool_use_id") for block in blocks if block.get("is_error")]
    for part in parts_in(messages, "tool_call_response"):
        if part.get("id") in failed:
            part["is_error"] = True


def _text(facts: _Attributes, *names: str) -> str | None:
    return next((str(facts[name]) for name in names if facts.get(name) not in (None, "")), None)


def _value(facts: _Attributes, *names: str) -> Any:
    """JSON is decoded, so that a secret in it is known by its name."""
    value = next((facts[name] for name in names if name in facts), None)
    return from_json_or_as_is(value) if isinstance(value, str) and value.startswith(("{", "[")) else value


def _field(facts: _Attributes, name: str, field: str) -> str | None:
    return _text(value, field) if isinstance(value := _value(facts, name), dict) else None


def _messages(facts: _Attributes, name: str) -> list[Any] | None:
    try:
        messages = msgspec.convert(_value(facts, name), list[dict[str, Any]])
        for message in messages:
            message["parts"] = msgspec.convert(message.get("parts", []), list[dict[str, Any]])
    except (msgspec.ValidationError, UnicodeError):
        return None
    return messages
