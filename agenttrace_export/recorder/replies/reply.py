"""A model's reply, in one shape for every provider, and the thought, plan and reflection that it marks."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from agenttrace_export.formats.agenttrace.records import COUNT_FIELDS
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.usage import whole_number

# A cognitive event has these even when they are null.
_ALWAYS_WRITTEN = ("text", "thought", "plan", "reflection", "model", "prompt_tokens", "completion_tokens")
_NEVER_WRITTEN = ("attributes", "created")
_BESIDE_COUNTS = {attr.AUDIO_INPUT_TOKENS, attr.AUDIO_OUTPUT_TOKENS, attr.CACHED_AUDIO_TOKENS}
_BESIDE_COUNTS |= {attr.AT_TIER, attr.AT_COST, attr.USAGE_PARTIAL}

MARKERS = {
    **dict.fromkeys(["think", "thinking", "thought", "thoughts", "reasoning", "scratchpad"], "thought"),
    **dict.fromkeys(["plan", "planning"], "plan"),
    **dict.fromkeys(["reflection", "reflect", "critique"], "reflection"),
}
_HINTS = ("think", "thought", "reasoning", "scratchpad", "plan", "reflect", "critique")
# Markers stand near the start of a reply, and a method may return a whole book.
_SEARCHED_CHARACTERS = 200_000

_NAME = "|".join(MARKERS)
_TAGGED = re.compile(rf"<({_NAME})(?: [^<>\n]{{0,100}})?>(.*?)(?:</\1>|\Z)", re.I | re.S)
_FENCED_JSON = re.compile(r"```(?:json)?\s*(\{[^`]*)```")
# A section runs from its heading or label to the next heading, or the next label of ours or of ReAct.
_LABEL = rf"{_NAME}|action(?: input)?|observation|(?:final )?answer|question|response"
_SECTION_START = re.compile(
    rf"^[ \t]{{0,8}}(?:(?:#{{1,6}} |[-*] )?\**({_LABEL})(?: \d+)?\**:\**"
    rf"|#{{1,6}} +\**(\w*)\**[ \t\r]*$|#{{1,6}} )",
    re.I | re.M,
)


class ModelReply(NamedTuple):
    text: str | None = None
    thought: str | None = None
    plan: str | None = None
    reflection: str | None = None
    model: str | None = None
    prompt_tokens: int | None = None
    """This includes the tokens that were read from a cache or written to one."""
    completion_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_creation_tokens: int | None = None
    reasoning_tokens: int | None = None
    model_operation: str | None = None
    """The conventions' name for it, if it is no chat."""
    provider: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    finish_reasons: tuple[str, ...] | None = None
    """In the provider's own words."""
    tool_calls: list[dict[str, Any]] | None = None
    """Each with an id, a name and arguments."""
    input_messages: list[Any] | None = None
    """In the shape of the GenAI conventions, like `output_messages`."""
    output_messages: list[Any] | None = None
    tool_definitions: list[Any] | None = None
    attributes: dict[str, Any] | None = None
    """What else its span should say, such as the request's settings, by the attributes' own names."""
    created: int | None = None
    """When the provider says that it was made, in seconds since 1970."""

    @property
    def from_a_model(self) -> bool:
        return self.model is not None or self.prompt_tokens is not None

    def with_reasoning(self) -> "ModelReply":
        """With the text of its output messages, and the thought, plan and reflection that the text marks."""
        text = self.text or self._said("text")
        if not ((found := reasoning_in_text(text)) or self.output_messages):
            return self
        thought = "\n".join(filter(None, [self.thought or self._said("reasoning"), found.get("thought")]))
        return self._replace(
            text=text or None,
            thought=thought or None,
            plan=self.plan or found.get("plan"),
            reflection=self.reflection or found.get("reflection"),
        )

    def partial(self, why: str) -> "ModelReply":
        """Marked as one whose tokens are not the whole truth."""
        return self._replace(attributes={**(self.attributes or {}), attr.USAGE_PARTIAL: why})

    def body(self) -> dict[str, Any]:
        """The body of its cognitive event."""
        fields = zip(self._fields, self, strict=True)
        known = {name: value for name, value in fields if value is not None and name not in _NEVER_WRITTEN}
        return dict.fromkeys(_ALWAYS_WRITTEN) | known

    def _said(self, kind: str) -> str:
        parts = parts_in(self.output_messages, kind) if self.output_messages else ()
        return "\n".join([str(each["content"]) for each in parts if each.get("content")])


def usage_fields(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a reply that hold what a span's attributes say of its tokens and their price."""
    counts = {field: whole_number(facts[name]) for field, name in COUNT_FIELDS.items() if name in facts}
    others = {name: value for name, value in facts.items() if name in _BESIDE_COUNTS}
    return {**counts, "attributes": others or None}


def parts_in(messages: list[Any] | None, kind: str) -> Iterator[dict[str, Any]]:
    return (part for each in messages or () for part in each.get("parts") or () if part.get("type") == kind)


def reasoning_in_text(text: str) -> dict[str, Any]:
    """Only the fields that were found. It is a heuristic, in linear time."""
    text = text[:_SEARCHED_CHARACTERS]
    lowered = text.lower()
    if not any(map(lowered.__contains__, _HINTS)):
        return {}
    if "</think>" in lowered and "<think>" not in lowered:
        text = "<think>" + text  # Some models are given the opening tag in their prompt.
    untagged = _TAGGED.sub("\n", text)
    return _gather([*_TAGGED.findall(text), *_json_fields(untagged), *_sections(untagged)])


def reasoning_in_fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return _gather([(name, fields[name]) for name in MARKERS if name in fields])


def _json_fields(text: str) -> list[tuple[str, Any]]:
    fenced = _FENCED_JSON.search(text)
    try:
        fields = msgspec.json.decode(fenced[1] if fenced else text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return []
    return list(fields.items())


def _sections(text: str) -> Iterator[tuple[str, str]]:
    starts = list(_SECTION_START.finditer(text))
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        yield start[1] or start[2] or "", text[start.end() : following.start() if following else None]


def _gather(found: list[tuple[str, Any]]) -> dict[str, Any]:
    parts: dict[str, list[str]] = {}
    for name, value in found:
        # A plan is often a list of steps.
        for step in value if isinstance(value, list) else [value]:
            if name.lower() in MARKERS and isinstance(step, str) and step.strip():
                parts.setdefault(MARKERS[name.lower()], []).append(step.strip())
    return {field: "\n".join(texts) for field, texts in parts.items()}
