"""Spans and traces as plain values."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import Struct, structs

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.usage import Usage, is_model_call, usage_in

if TYPE_CHECKING:
    # An array is a tuple. Maps, bytes and None come only from OTLP input.
    AttributeValue = str | int | float | bool | tuple[Any, ...] | dict[str, Any] | bytes | None
else:
    # msgspec decodes spilled spans, and refuses a union of text and bytes.
    AttributeValue = Any
Attributes = dict[str, AttributeValue]
# Kinds and status codes stand in the order of OTLP's numbers for them.
Kind = Literal["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
KINDS: tuple[Kind, ...] = get_args(Kind)
StatusCode = Literal["UNSET", "OK", "ERROR"]
STATUS_CODES: tuple[StatusCode, ...] = get_args(StatusCode)
Outcome = Literal["completed", "recovered", "failed", "unfinished"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
# The bits of a span's or a link's flags, and those of every span and link that we make.
SAMPLED, KNOWS_IF_REMOTE, REMOTE = 0x001, 0x100, 0x200
OWN_FLAGS = SAMPLED | KNOWS_IF_REMOTE


class SpanEvent(Struct, gc=False):
    """Something that happened at one moment of a span."""

    name: str
    time_ns: int
    attributes: Attributes
    dropped_attributes: int = 0


class SpanLink(Struct, gc=False):
    """A link as OTLP has it: to a span of any trace."""

    trace_id: str
    span_id: str
    attributes: Attributes
    flags: int = 0
    trace_state: str = ""
    dropped_attributes: int = 0


class SpanExtras(Struct, gc=False):
    """What OTLP can say of a span and no agent's log does. It is carried from OTLP input to the receiver."""

    flags: int = 0
    trace_state: str = ""
    links: tuple[SpanLink, ...] = ()
    """Every link in full. These are sent, in place of `Span.links`."""
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0


class Origin(Struct, frozen=True, gc=False):
    """Who made a span, as OTLP says it: a resource and a scope. Only OTLP input gives more than two names."""

    scope: str
    service_name: str
    """Empty if the resource names no service."""
    resource: Attributes = {}
    """The resource's other attributes."""
    resource_schema_url: str = ""
    scope_version: str = ""
    scope_attributes: Attributes = {}
    scope_schema_url: str = ""

    def __hash__(self) -> int:
        return hash((self.scope, self.service_name, repr(self.resource) if self.resource else ""))

    @property
    def resource_attributes(self) -> Attributes:
        return {attr.SERVICE_NAME: self.service_name, **self.resource} if self.service_name else self.resource


class Span(Struct, gc=False):
    """One operation. Ids are lower-case hex and times are nanoseconds since 1970."""

    trace_id: str
    span_id: str
    parent_span_id: str | None
    name: str
    kind: Kind
    start_ns: int
    end_ns: int
    attributes: Attributes
    status_code: StatusCode = "UNSET"
    status_message: str = ""
    events: tuple[SpanEvent, ...] = ()
    links: tuple[str, ...] = ()
    """Ids of the spans in the same trace that caused this one."""
    origin: Origin | None = None
    """Set only where it differs from the trace's."""
    extras: SpanExtras | None = None

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def failed(self) -> bool:
        return self.status_code == "ERROR"

    @property
    def incomplete(self) -> bool:
        """The log has only its start, or only its end."""
        return attr.FLINK_INCOMPLETE in self.attributes or attr.AT_INCOMPLETE in self.attributes

    @property
    def never_ended(self) -> bool:
        """The log has only its start."""
        has_status = attr.FLINK_STATUS in self.attributes or attr.AT_STATUS in self.attributes
        return not has_status and self.incomplete and not self.failed

    @property
    def model(self) -> str:
        """The model that was asked for, or else the one that answered. Empty if the span names none."""
        return str(self.attributes.get(attr.REQUEST_MODEL) or self.attributes.get(attr.RESPONSE_MODEL) or "")

    @property
    def usage(self) -> Usage | None:
        """Its tokens. Sum them only over `Trace.model_calls`, since other spans may repeat them."""
        return usage_in(self.attributes)


def plain_extras(span: Span, flags: int = OWN_FLAGS) -> SpanExtras:
    """What is sent for a span that has no extras."""
    return SpanExtras(flags, links=tuple(SpanLink(span.trace_id, cause, {}, flags) for cause in span.links))


class Trace(Struct, gc=False):
    """One run of an agent. `spans` holds the root first, then the rest by start time."""

    trace_id: str
    run_id: str
    origin: Origin
    agent: str | None
    key: str | None
    spans: list[Span]
    outcome: Outcome | None = None
    """How the run ended. A fragment has none."""
    fragment: bool = False
    """Its events could not be placed in any run. It is not a run, but its tools and tokens count."""
    caveat: str | None = None
    """Set if the trace was reconstructed: what such a log cannot show, and which setting would show it."""

    @property
    def root(self) -> Span:
        return self.spans[0]

    @property
    def failed(self) -> bool:
        """Whether any span ended in an error, even one that the agent recovered from."""
        return any(span.status_code == "ERROR" for span in self.spans)

    @property
    def tool_calls(self) -> list[Span]:
        """In the order in which they started."""
        return [span for span in self.spans if span.attributes.get(attr.OPERATION) == "execute_tool"]

    @property
    def model_calls(self) -> list[Span]:
        """The spans whose tokens count: each model call once, and an agent's span that alone has tokens."""
        return [
            span
            for span in self.spans
            if (is_model_call(has := span.attributes) and attr.AT_WRAPS_CALL not in has)
            or attr.AT_SUMS_CALLS in has
        ]

    @property
    def input_tokens(self) -> int | None:
        """None if no model call has the count."""
        return _sum(usage.input for span in self.model_calls if (usage := span.usage))

    @property
    def output_tokens(self) -> int | None:
        return _sum(usage.output for span in self.model_calls if (usage := span.usage))

    def cost_usd(self, *prices: str) -> float | None:
        """At these prices, each written as for `--price`, or else the list's. None if no call has a cost."""
        # Imported here, since an export needs no prices.
        from agenttrace_export.model.prices import DOLLAR, Price, Prices

        cost = Prices(tuple(map(Price.parse, prices))).cost
        picodollars = _sum(cost(span, usage) for span in self.model_calls if (usage := span.usage))
        return None if picodollars is None else picodollars / DOLLAR

    def walk(self) -> Iterator[tuple[int, Span]]:
        """Yield each span with its depth, parents before children and siblings by start time."""
        children = children_in(self)
        stack = [(0, self.root)]
        while stack:
            depth, span = stack.pop()
            yield depth, span
            stack.extend((depth + 1, child) for child in reversed(children.get(span.span_id, ())))


def _sum(numbers: Iterable[int | None]) -> int | None:
    known = [number for number in numbers if number is not None]
    return sum(known) if known else None


def children_in(trace: Trace) -> dict[str | None, list[Span]]:
    """The children of each span id that has any, by start time.

    OTLP input keeps its parent ids, so a span other than the root may have no parent here. It hangs from
    the root.
    """
    root, known = trace.root, {span.span_id for span in trace.spans}
    children: dict[str | None, list[Span]] = {}
    for span in trace.spans[1:]:
        parent = span.parent_span_id if span.parent_span_id in known else root.span_id
        children.setdefault(parent, []).append(span)
    return children


def change_attributes(trace: Trace, change: Callable[[Attributes], Attributes]) -> None:
    """Replace every set of attributes in a trace: those of spans, events, links, resources and scopes."""

    def changed(origin: Origin) -> Origin:
        resource, of_scope = change(origin.resource), change(origin.scope_attributes)
        return structs.replace(origin, resource=resource, scope_attributes=of_scope)

    others = {origin: changed(origin) for origin in {span.origin for span in trace.spans} if origin}
    trace.origin = changed(trace.origin)
    for span in trace.spans:
        span.attributes = change(span.attributes)
        span.origin = span.origin and others[span.origin]
        for event in span.events:
            event.attributes = change(event.attributes)
        for link in span.extras.links if span.extras else ():
            link.attributes = change(link.attributes)
