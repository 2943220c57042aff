"""Pairing a run's events: each model round with its answer, and each tool request with its response."""

from collections.abc import Iterator

from msgspec import Struct

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedReply
from agenttrace_export.formats.flink.span_attributes import Claims, reply_behind


class Round(Struct, gc=False):
    """One call of the model. At least one of `asked` and `answer` is set."""

    id: str | None
    asked: BusinessEvent | None
    """The chat request, or a tool response."""
    answer: BusinessEvent | None
    """The next tool request, or the chat response."""
    reply: LoggedReply | None
    resource: str | None


class PairedEvents(Struct, gc=False):
    """A run's events, sorted by the part that they play."""

    events: dict[str | None, BusinessEvent]
    """All of the run's events by their ids, in the order of time."""
    chat_requests: list[BusinessEvent] = []
    tool_requests: list[BusinessEvent] = []
    answers: dict[str | None, list[BusinessEvent]] = {}
    writes: dict[str | None, list[BusinessEvent]] = {}
    responses: dict[str | None, list[BusinessEvent]] = {}
    claimed: Claims = {}

    def __post_init__(self) -> None:
        for event in self.events.values():
            kind = event.type
            if kind == records.CHAT_REQUEST:
                self.chat_requests.append(event)
            elif kind == records.CHAT_RESPONSE:
                self.answers.setdefault(event.upstream_id, []).append(event)
            elif kind == records.TOOL_REQUEST:
                self.answers.setdefault(event.upstream_id, []).append(event)
                self.tool_requests.append(event)
            elif kind == records.TOOL_RESPONSE:
                request_id = event.request_id or event.upstream_id or event.event_id
                self.responses.setdefault(request_id, []).append(event)
            elif kind == records.SENSORY_WRITE:
                self.writes.setdefault(event.upstream_id, []).append(event)

    def rounds(self) -> list[Round]:
        found: list[Round] = []
        for request in self.chat_requests:
            self._follow([request], request.resource, found)
        # What is left answers an event that is not in the log, or in this trace.
        for upstream_id in list(self.answers):
            for answer in self.answers.pop(upstream_id, ()):
                asked, reply = self.events.get(upstream_id), self._reply(answer)
                if asked and asked.type != records.TOOL_RESPONSE:
                    asked = None
                # An action of the job's own may request a tool, with no model asked.
                if asked or reply or answer.type == records.CHAT_RESPONSE:
                    found.append(Round(answer.event_id, asked, answer, reply, None))
                    self._follow(self.responses.get(answer.event_id, [])[:], None, found)
        return found

    def _follow(self, askings: list[BusinessEvent], resource: str | None, found: list[Round]) -> None:
        """Add the rounds that follow from these events. Recovery can make a conversation branch."""
        for asked in askings:
            answers = self.answers.pop(asked.event_id, [])
            if not answers:
                found.append(Round(asked.event_id, asked, None, None, resource))
            for answer in answers:
                name = asked.event_id if answer is answers[0] else f"{asked.event_id}/{answer.event_id}"
                found.append(Round(name, asked, answer, self._reply(answer), resource))
                askings += self.responses.get(answer.event_id, ())

    def _reply(self, answer: BusinessEvent) -> LoggedReply | None:
        return reply_behind(answer, self.writes.get(answer.upstream_id, ()), answer.upstream_id, self.claimed)

    def tool_rounds(self) -> Iterator[tuple[str | None, BusinessEvent | None, BusinessEvent | None]]:
        """The id of each tool request, with that request and its response. One of the two may be missing."""
        # After recovery a request can be answered twice. As with an execution, the latest end counts.
        responses = self.responses.copy()
        for request in self.tool_requests:
            yield request.event_id, request, responses.pop(request.event_id, (None,))[-1]
        for request_id, unrequested in responses.items():
            yield request_id, None, unrequested[-1]
