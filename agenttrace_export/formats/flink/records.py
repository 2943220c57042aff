"""What we keep of a record: only the fields that a span needs, in a form that spills quickly."""

from typing import Final, Literal

from msgspec import Struct

from agenttrace_export.formats.flink.values import Cut
from agenttrace_export.model.positions import Position

CREATED: Final = "created"
STARTED: Final = "started"
SUCCESS: Final = "success"
FAILED: Final = "failed"
REUSED: Final = "reused"
Role = Literal["created", "started", "success", "failed", "reused"]

INPUT: Final = "_input_event"
OUTPUT: Final = "_output_event"
CHAT_REQUEST: Final = "_chat_request_event"
CHAT_RESPONSE: Final = "_chat_response_event"
TOOL_REQUEST: Final = "_tool_request_event"
TOOL_RESPONSE: Final = "_tool_response_event"
RETRIEVAL_REQUEST: Final = "_context_retrieval_request_event"
RETRIEVAL_RESPONSE: Final = "_context_retrieval_response_event"
SUBGRAPH_FAILURE: Final = "_internal_subgraph_failure"
SENSORY_WRITE: Final = "_sensory_write_event"
NOTE: Final = "linker's note"
"""No event of the log. See `untraced/notes.py`."""
TURNS = frozenset({CHAT_REQUEST, CHAT_RESPONSE, TOOL_REQUEST, TOOL_RESPONSE})
REQUESTS = frozenset({CHAT_REQUEST, TOOL_REQUEST, RETRIEVAL_REQUEST})
RESPONSES = frozenset({CHAT_RESPONSE, TOOL_RESPONSE, RETRIEVAL_RESPONSE})
SPEAKS_OF_A_REPLY = frozenset({CHAT_RESPONSE, TOOL_REQUEST, SENSORY_WRITE})


class Metadata(Struct, rename="camel", omit_defaults=True, gc=False):
    """The keys of `entityMetadata` that become attributes or tie an execution to an event."""

    model: str | None = None
    tool_type: str | None = None
    tool_call_id: str | None = None
    external_id: str | None = None
    tool_request_event_id: str | None = None
    trigger_event_id: str | None = None
    mcp_server: str | None = None
    skill_name: str | None = None
    skill_resource_path: str | None = None


class LoggedEnd(Struct, array_like=True, frozen=True, gc=False):
    """What the log says about the end of an execution, or of a call."""

    error_type: str | None = None
    error_message: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cut: Cut | None = None
    """What Flink left out of the error message."""


class Lifecycle(Struct, array_like=True, tag=0, tag_field="kind", gc=False):
    """One step in the life of an execution."""

    time_ns: int
    position: Position
    dialect: int
    role: Role
    execution_id: str
    parent_id: str | None
    entity_type: str | None
    entity_name: str | None
    agent: str | None
    key: str | None
    subtask: str | None
    metadata: Metadata | None
    ending: LoggedEnd | None


class LoggedReply(Struct, array_like=True, frozen=True, gc=False):
    """A model's reply, as a business event reports it."""

    input_tokens: int | None
    output_tokens: int | None
    model: str | None
    response_id: str | None = None
    finish_reason: str | None = None
    call_ids: tuple[str, ...] = ()
    token_details: tuple[tuple[str, int], ...] = ()
    """Attribute names with their counts."""
    content: bytes | None = None
    """JSON: the message in the conventions' shape, and its cut. Only when content is captured."""


class LoggedCall(Struct, array_like=True, frozen=True, gc=False):
    """One call of a tool request, or of its response."""

    id: str
    """Flink's own, by which its events refer to the call."""
    provider_id: str | None = None
    name: str | None = None
    failure: LoggedEnd | None = None


class Digests(Struct, array_like=True, frozen=True, gc=False):
    """Checksums of the words of an event, by which it is matched to a run. See `untraced/digests.py`."""

    words: bytes = b""
    ids: dict[int, int] = {}
    """The checksum of each id, with that of its shape, or 0."""
    arguments: tuple[tuple[int, bytes], ...] = ()
    """In a tool request, each parameter whose value is only words, with those words."""


class Background(Struct, array_like=True, frozen=True, gc=False):
    """What a stream has shown of its job so far."""

    number: int = 0
    """How often it has changed."""
    unseen: tuple[str, ...] = ()
    """The built-in types of event that have not appeared, and so may not be logged at all."""
    models: dict[str, str | None] = {}
    """The chat model resources, each with the model that has answered for it."""


class BusinessEvent(Struct, array_like=True, omit_defaults=True, tag=1, tag_field="kind", gc=False):
    """A business event. It adds to the spans of executions or, where the log has none, makes spans."""

    time_ns: int
    position: Position
    dialect: int
    type: str
    subtask: str | None
    event_id: str | None
    upstream_id: str | None = None
    request_id: str | None = None
    resource: str | None = None
    """The job's name for the chat model that a request is for."""
    replies: tuple[LoggedReply, ...] = ()
    calls: tuple[LoggedCall, ...] = ()
    digests: Digests | None = None
    """The linker reads these, and drops them."""
    link_flags: int = 0
    action: str | None = None
    """The name of the action that emitted it."""
    emitter: str | None = None
    """The execution id of that action."""
    agent: str | None = None
    key: str | None = None
    failure: LoggedEnd | None = None
    """The error that a chat response reports."""
    retries: int | None = None
    structured: bool = False
    """Both only of a chat response of 0.4, whose structured output may have taken a call of its own."""
    content: bytes | None = None
    """JSON, as `messages.content_of` gives it; only when content is captured."""
    in_flight: int | None = None
    """How many other calls of its subtask awaited an answer."""
    background: Background | None = None
    """The linker sets this on a run's first event, and on a note."""
    operator: str | None = None
    """The name of its task; only for `--agent-name`."""


# The link flags. Records are kept in state files, so these numbers and the order of fields must stay.
INFERRED: Final = 1
HIDES_A_ROUND: Final = 2
"""A tool request went to a fragment while this answer was awaited."""
REPEATED: Final = 4
"""A second copy of an event. Only records from state files of format 2 have this flag."""
SUPERSEDED: Final = 8
"""Set on a note when the next input of the run's key has come."""
TAKEN_UP: Final = 16
"""Set on a note when the action for the run's input has had its turn."""
MORE_QUEUED: Final = 32
"""Set on an output when another action of its run has yet to have its turn."""

FlinkRecord = Lifecycle | BusinessEvent
