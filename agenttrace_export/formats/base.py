"""What a log format provides to the pipeline, and the rules that all formats share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from msgspec import Struct, ValidationError

from agenttrace_export.model import attributes as attr
from agenttrace_export.model import ids
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import Position
from agenttrace_export.model.runs import BuiltFrom
from agenttrace_export.model.text import quote
from agenttrace_export.model.trace import Attributes, Outcome, Span, Trace

_PROBLEMS = {
    Code.INCOMPLETE_EXECUTION: "started, and the log does not say how it ended",
    Code.MISSING_START: "ended, and the log does not say when it started",
    Code.MISSING_PARENT: "names a parent that has no records",
    Code.PARENT_CYCLE: "is its own ancestor, so it hangs from the root",
}


class Unusable(Struct, frozen=True):
    """A well-formed record that can make no span. With a code, each file reports it once."""

    code: Code | None = None
    why: str = ""


class Unlinked(Struct, gc=False):
    """A record that names no run. Its format's linker will give it one."""

    stream: str
    record: Any
    by_order: bool = False
    """Its linker goes by order and not by ids, so it must not see the records of two pods together."""


class Run(Struct):
    """A trace, with what building it showed."""

    trace: Trace
    findings: list[Finding]
    last_record_ns: int
    over: bool | None = None
    """True if the log shows that the run is over, False if it shows that it is still going."""
    built_from: BuiltFrom | None = None
    """The pipeline sets it, if there is a ledger."""
    may_be_retried: bool = False
    """The run has failed, but its framework may retry it with no sign of that in the log."""
    silence_means_failure: bool = False
    """The log would hold the answer that the run awaits, so a long silence means that none came."""


Parsed = tuple[str, Any] | Iterable[tuple[str, Any] | ValueError] | Unlinked | Unusable | None
"""A record with the id of its run, or several such, each maybe broken. None is for JSON of another format."""

Parse = Callable[[bytes, Position], Parsed]
"""Keeps no state. Raises `ValueError`, naming the fault, for broken JSON and for a broken record."""


class Linker(Protocol):
    """Sees the unlinked records of one stream in order, and decides on each from those before it alone."""

    def link(self, records: list[Any]) -> list[tuple[str, Any]]:
        """Run ids, each with a copy of a record that says how it was linked.

        It leaves out a record that it has seen, and may add records of its own to earlier runs.
        """

    def save(self) -> bytes:
        """All that it remembers, so that a linker made from this goes on exactly as this one would."""


class Format(Struct, frozen=True):
    parser: Callable[[str, SpanOptions], Parse]
    """Makes the parse function for the log of this name."""
    record_type: Any
    """The msgspec type of its records, by which they are spilled. Each has a `time_ns` and a `position`."""
    build: Callable[[str, list[Any], SpanOptions], Iterable[Run]]
    """A pure function of a run's records: their order and repetition must not matter."""
    file_patterns: tuple[str, ...]
    keys: frozenset[str]
    """The top-level keys that a record can open with, by which one is found again after damage."""
    loggers: tuple[str, ...] = ()
    """Logger names after which records appear inside an application's own log."""
    linker: Callable[[str, bytes | None], Linker] | None = None
    """Makes the linker of the stream of this name, afresh or from what one saved."""
    advice: str = ""
    """What to do about a log of this format that holds no records."""
    judge_silence: Callable[[Run, int, SpanOptions], None] = lambda run, log_end_ns, options: None
    """Changes the verdict on a run that is not over, given the time that its log has reached."""


def conclude(trace: Trace, outcome: Outcome, cause: Span | None = None) -> None:
    """Say how a run ended. The root is an error if and only if it failed, in the words of the `cause`."""
    root = trace.root
    trace.outcome = root.attributes[attr.RUN_OUTCOME] = outcome
    if outcome == "failed":
        root.status_code, root.status_message = "ERROR", cause.status_message if cause else ""
        root.attributes[attr.ERROR_TYPE] = (cause and cause.attributes.get(attr.ERROR_TYPE)) or "_OTHER"


def wrong_type(error: ValidationError) -> ValueError:
    """Say which field is missing or of the wrong type, without the decoder's notation."""
    message = str(error).replace("`", "").replace(" - at $.", " in ").replace(" | null", "")
    return ValueError(message[0].lower() + message[1:])


def root_span(trace_id: str, run_id: str, agent: str | None, start_ns: int, end_ns: int) -> Span:
    attributes: Attributes = {attr.OPERATION: "invoke_agent"}
    if agent:
        attributes[attr.AGENT_NAME] = agent
    name = f"invoke_agent {agent}" if agent else "invoke_agent"
    return Span(trace_id, ids.root_span_id(run_id), None, name, "INTERNAL", start_ns, end_ns, attributes)


def span_finding(code: Code, span: Span, position: Position, execution_id: str) -> Finding:
    message = f"{quote(span.name)} (execution {quote(execution_id)}) {_PROBLEMS[code]}"
    return Finding(code, message, position, execution_id)


def unusable_parents(parents: Mapping[str, str | None]) -> dict[str, Code]:
    """The ids that must hang from the root instead: orphans, and the lowest id on each cycle."""
    unusable: dict[str, Code] = {}
    seen: set[str] = set()
    for start in parents:
        path: list[str] = []
        node: str | None = start
        while node is not None and node in parents and node not in seen:
            seen.add(node)
            path.append(node)
            node = parents[node]
        if node in path:
            unusable[min(path[path.index(node) :])] = Code.PARENT_CYCLE
        elif node is not None and node not in parents:
            unusable[path[-1]] = Code.MISSING_PARENT
    return unusable
