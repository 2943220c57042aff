"""What we keep of an AgentTrace event, in one shape for all dialects."""

from typing import Any, Final

from msgspec import Struct

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.positions import Position
from agenttrace_export.model.text import public_url

OPERATIONAL: Final = "operational"
COGNITIVE: Final = "cognitive"
CONTEXTUAL: Final = "contextual"
SURFACES = (OPERATIONAL, COGNITIVE, CONTEXTUAL)

START: Final = "start"
COMPLETE: Final = "complete"
ERROR: Final = "error"
WARNING: Final = "warning"
"""The status of an operational event that is a remark about a call, and neither starts nor ends one."""

ENVELOPE: Final = "envelope"
PAPER: Final = "paper"
RECORDED: Final = "recorded"
"""Written by our recorder, whose ids are exact: nothing needs to be inferred."""

CUT_OFF = frozenset({"CancelledError", "Cancelled", "BaseExceptionGroup"})
"""The cancellations by which a timeout or a caller stops a call before it has an answer."""

RECORDER_NAME = "agenttrace-export"
SCHEMA_VERSION = 3
"""The version that the recorder writes. Every earlier one is read too."""

TOOL_CALLS = "tool_calls"
"""In a record's content: the tools that a model asked for. They become parts of its output message."""

COUNT_FIELDS = {
    "prompt_tokens": attr.INPUT_TOKENS,
    "completion_tokens": attr.OUTPUT_TOKENS,
    "cache_read_tokens": attr.CACHE_READ_TOKENS,
    "cache_creation_tokens": attr.CACHE_CREATION_TOKENS,
    "reasoning_tokens": attr.REASONING_TOKENS,
}
"""The token counts in a cognitive event's body, and the attribute that each becomes."""


class AgentTraceRecord(Struct, omit_defaults=True, frozen=True, gc=False):
    time_ns: int
    position: Position
    surface: str
    dialect: str
    record_id: str | None
    span_id: str | None
    parent_id: str | None
    agent: str | None
    duration_ns: int | None = None
    error_type: str | None = None
    error: str | None = None
    content: bytes | None = None
    """A JSON object of attribute names and values; only when content is captured."""
    attributes: tuple[tuple[str, Any], ...] = ()
    """Attributes that are copied to the record's span unchanged."""

    # Operational. A cognitive record of the paper's logger names its method too.
    method: str | None = None
    status: str | None = None
    tool_name: str | None = None
    result_type: str | None = None
    tool_call_id: str | None = None
    subagent: str | None = None
    cancelled: bool = False
    latency_ns: int | None = None
    token_usage: tuple[int | None, int | None, int | None] | None = None
    """The input, output and total tokens that the paper's logger puts on a call."""

    # Cognitive.
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    finish_reasons: tuple[str, ...] = ()

    # Contextual.
    operation: str | None = None
    target: str | None = None
    verb: str | None = None
    system: str | None = None
    status_code: int | None = None
    row_count: int | None = None
    destination: str | None = None

    # From our recorder alone. docs/reference/recorder.md explains each.
    version: int = 0
    session_id: str | None = None
    user_id: str | None = None
    joined: tuple[str, str] | None = None
    """The ids of the application's trace and span that the run is part of."""
    sees_model_calls: bool = False
    misses_model_calls: bool = False
    late: bool = False
    ends_run: bool = False
    service_name: str | None = None
    ending: str | None = None
    """Set if the call ended without an answer: a value of `attr.RUN_ENDING`."""
    repeats: tuple[tuple[str, str, int], ...] = ()
    """For each attribute that begins as an earlier call's did: its name, that call, and how many items."""

    @property
    def is_call(self) -> bool:
        """Whether it starts or ends a call. Any other record is a point within one."""
        return self.status in (START, COMPLETE, ERROR)

    @property
    def makes_span(self) -> bool:
        """Reasoning with no model and no count, and a warning, are events on their call instead.

        The span of a call that has ended may have been sent, so what comes late is a span of its own.
        """
        return self.is_call or self.surface == CONTEXTUAL or self.is_model_call or self.late

    @property
    def is_model_call(self) -> bool:
        if self.surface != COGNITIVE:
            return False
        counts = self.input_tokens, self.output_tokens, self.total_tokens
        return self.is_call or bool(self.model) or counts != (None, None, None)

    @property
    def failure(self) -> tuple[str | None, str | None] | None:
        """The type and the message of its error, if it has one."""
        if self.is_call:
            return (self.error_type, self.error) if self.status == ERROR else None
        if self.error or self.error_type:
            return self.error_type, self.error
        if self.operation == "http" and (self.status_code or 0) >= 400:
            return str(self.status_code), None
        return None


def identity(r: AgentTraceRecord) -> str:
    """The text that is hashed to make an id for a record that has none, and that orders equal times.

    Spans that backends already hold have ids made from it, so not one character of it may ever change.
    Content is left out, since capturing it must not change the tree.
    """
    return (
        f"Record(time_ns={r.time_ns}, place=0, surface={r.surface!r}, dialect={r.dialect!r}, "
        f"record_id={r.record_id!r}, span_id={r.span_id!r}, parent_id={r.parent_id!r}, agent={r.agent!r}, "
        f"duration_ns={r.duration_ns}, error_type={r.error_type!r}, error={r.error!r}, content=None, "
        f"method={r.method!r}, status={r.status!r}, tool_name={r.tool_name!r}, "
        f"result_type={r.result_type!r}, warning=None, model={r.model!r}, input_tokens={r.input_tokens}, "
        f"output_tokens={r.output_tokens}, total_tokens={r.total_tokens}, operation={r.operation!r}, "
        f"target={r.target and public_url(r.target)!r}, verb={r.verb!r}, system={r.system!r}, "
        f"status_code={r.status_code}, row_count={r.row_count})"
    )
