"""Finding a thought, a plan and a reflection in what a model wrote. It is a heuristic, in linear time."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

FIELDS = {
    **dict.fromkeys(["think", "thinking", "thought", "thoughts", "reasoning", "scratchpad"], "thought"),
    **dict.fromkeys(["plan", "planning"], "plan"),
    **dict.fromkeys(["reflection", "reflect", "critique"], "reflection"),
}
_HINTS = ("think", "thought", "reasoning", "scratchpad", "plan", "reflect", "critique")
# Markers stand near the start of a reply, and a method may return a whole book.
_SEARCHED_CHARACTERS = 200_000

_NAME = "|".join(FIELDS)
_TAGGED = re.compile(rf"<({_NAME})(?: [^<>\n]{{0,100}})?>(.*?)(?:</\1>|\Z)", re.I | re.S)
_FENCED_JSON = re.compile(r"```(?:json)?\s*(\{[^`]*)```")
# A section runs from its heading or label to the next heading, or the next label of ours or of ReAct.
_LABEL = rf"{_NAME}|action(?: input)?|observation|(?:final )?answer|question|response"
_SECTION_START = re.compile(
    rf"^[ \t]{{0,8}}(?:(?:#{{1,6}} |[-*] )?\**({_LABEL})(?: \d+)?\**:\**"
    rf"|#{{1,6}} +\**(\w*)\**[ \t\r]*$|#{{1,6}} )",
    re.I | re.M,
)


def reasoning_in_text(text: str) -> dict[str, Any]:
    """Only the fields that were found."""
    text = text[:_SEARCHED_CHARACTERS]
    lowered = text.lower()
    if not any(map(lowered.__contains__, _HINTS)):
        return {}
    if "</think>" in lowered and "<think>" not in lowered:
        text = "<think>" + text  # Some models are given the opening tag in their prompt.
    untagged = _TAGGED.sub("\n", text)
    return _gather([*_TAGGED.findall(text), *_json_fields(untagged), *_sections(untagged)])


def reasoning_in_fields(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return _gather([(name, fields[name]) for name in FIELDS if name in fields])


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
            if name.lower() in FIELDS and isinstance(step, str) and step.strip():
                parts.setdefault(FIELDS[name.lower()], []).append(step.strip())
    return {field: "\n".join(texts) for field, texts in parts.items()}
