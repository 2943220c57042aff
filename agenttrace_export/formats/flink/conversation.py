"""What each model call was told and answered, and what each tool was given and returned."""

from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from agenttrace_export.formats.content import Message, put_content, text_message, was_cut
from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.messages import ALL, Pieces, response_part
from agenttrace_export.formats.flink.records import BusinessEvent, LoggedReply
from agenttrace_export.formats.flink.span_attributes import mark_cut
from agenttrace_export.formats.flink.values import WHOLE, Cut
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import fit_json, gap_message
from agenttrace_export.model.diagnostics import Finding
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.trace import Attributes, Span

# A history of so few messages is kept whole, and fitted to the cap like any other value.
_FEW = 12
# The instructions and the question, which a long history keeps beside its latest messages.
_OPENING = 3
# In a long history no message takes more than this share of the cap, so that the opening leaves room.
_SHARE = 5
# Room for the message that stands for those left out.
_GAP_BYTES = 100
# Below this, a cut would leave little of a message but its role and ids.
_LEAST_MESSAGE_BYTES = 512
_FROM_USER = b'{"role":"user"'

_decode_pieces = msgspec.json.Decoder(Pieces).decode


class History(Struct, frozen=True, gc=False):
    """The messages that a model is sent, kept so that a round costs the same however long the loop is."""

    messages: tuple[Raw, ...] = ()
    """Each is encoded once."""
    size: int = 1
    """The bytes of the messages as a JSON array."""
    cut: Cut = WHOLE
    """What Flink left out of them."""
    shortened: bool = False
    """We left some out, to fit the cap."""

    def plus(self, messages: list[Message], cut: Cut, limit: int) -> "History":
        added = [Raw(msgspec.json.encode(message)) for message in messages]
        kept, size = [*self.messages, *added], self.size + _size(added)
        if not self.shortened and (size <= limit or len(kept) <= _FEW):
            return History(tuple(kept), size, self.cut + cut)
        most = max(limit // _SHARE, _LEAST_MESSAGE_BYTES)
        for index in range(len(self.messages) if self.shortened else 0, len(kept)):
            if len(kept[index]) > most:
                fitted = Raw(fit_json(msgspec.json.decode(kept[index]), most)[0].encode())
                size, kept[index] = size - len(kept[index]) + len(fitted), fitted
        # Earlier turns go first, and then the rounds since the user's last question, which stays.
        question = max((n for n, each in enumerate(kept) if bytes(each).startswith(_FROM_USER)), default=0)
        since = len(kept) - 1 - question
        size = _leave_out(kept, _OPENING, question, size, limit)
        size = _leave_out(kept, max(_OPENING, len(kept) - since), len(kept) - 1, size, limit)
        return History(tuple(kept), size, self.cut + cut, True)

    def value(self, limit: int) -> list[Any]:
        """Messages that fit need only be joined. Others must be decoded, to be cut."""
        return list(self.messages if self.size <= limit else map(msgspec.json.decode, self.messages))


class Conversation:
    """Writes the content of one run to its spans. Its events are in the order of time."""

    def __init__(
        self,
        events: list[BusinessEvent],
        options: SpanOptions,
        findings: list[Finding],
        replies: dict[str | None, LoggedReply],
        triggers: dict[str, str],
    ) -> None:
        """`replies` are by the id of the event that each led to, and `triggers` by the id of an action."""
        self._limit, self._openinference = options.max_content_bytes, options.openinference
        self._findings = findings
        self._replies = replies
        self._triggers = triggers
        # A repeated event counts once, by its latest copy.
        self._events: dict[str | bytes | None, BusinessEvent] = {
            event.event_id or event.content: event for event in events if event.content
        }
        self._responses = {event.request_id: event for event in self._of(records.TOOL_RESPONSE)}
        self._decode = cache(_decode_pieces)
        self._histories: dict[str | None, History] = {None: History()}

    def of_run(self, root: Span) -> None:
        for event_type, name, plain_name, role, fields in (
            (records.INPUT, attr.INPUT_MESSAGES, attr.OI_INPUT, "user", {}),
            (records.OUTPUT, attr.OUTPUT_MESSAGES, attr.OI_OUTPUT, "assistant", {"finish_reason": "stop"}),
        ):
            if events := self._of(event_type):
                values, cuts = zip(*(self._pieces(event)[ALL] for event in events), strict=True)
                messages = [text_message(role, value, **fields) for value in values]
                self._put(root.attributes, name, messages, sum(cuts, WHOLE), events[0])
                if self._openinference:
                    plain = values[0] if len(values) == 1 else list(values)
                    self._put(root.attributes, plain_name, plain, WHOLE, events[0])

    def of_chat(self, span: Span, asked_by: str | None, answer: BusinessEvent | None) -> None:
        if (history := self._history(asked_by)).messages:
            source = self._events[asked_by]
            self._put(span.attributes, attr.INPUT_MESSAGES, history.value(self._limit), history.cut, source)
            if history.shortened and history.size <= self._limit:
                self._report_cut(span.attributes, attr.INPUT_MESSAGES, source)
        if answer:
            message, cut = self._output(answer)
            if message:
                self._put(span.attributes, attr.OUTPUT_MESSAGES, [message], cut, answer)

    def of_formatting(self, span: Span, response: BusinessEvent) -> None:
        """A call that only put the answer into a schema. The log does not hold its prompt."""
        if piece := self._pieces(response).get(ALL):
            message = text_message("assistant", piece[0], finish_reason="stop")
            self._put(span.attributes, attr.OUTPUT_MESSAGES, [message], piece[1], response)

    def of_tool(self, span: Span, request_id: str | None, call_id: str) -> None:
        request, response = self._event(request_id, records.TOOL_REQUEST), self._responses.get(request_id)
        if request and (piece := self._pieces(request).get(call_id)) and "arguments" in piece[0]:
            self._put(span.attributes, attr.TOOL_ARGUMENTS, piece[0]["arguments"], piece[1], request)
        # The conventions give a failed tool no result.
        if response and not span.failed and (piece := self._pieces(response).get(call_id)):
            self._put(span.attributes, attr.TOOL_RESULT, *piece, response)

    def of_event(self, attributes: Attributes, event: BusinessEvent) -> None:
        if piece := self._pieces(event).get(ALL):
            self._put(attributes, attr.FLINK_PAYLOAD, *piece, event)

    def _put(self, attributes: Attributes, name: str, value: Any, cut: Cut, source: BusinessEvent) -> None:
        if put_content(attributes, name, value, self._limit):
            self._report_cut(attributes, name, source)
        if cut:
            mark_cut(attributes, name, cut, source.dialect)

    def _report_cut(self, attributes: Attributes, name: str, source: BusinessEvent) -> None:
        execution_id = str(attributes.get(attr.FLINK_EXECUTION_ID, "")) or None
        self._findings.append(was_cut(name, self._limit, source.position, execution_id))

    def _of(self, event_type: str) -> list[BusinessEvent]:
        return [event for event in self._events.values() if event.type == event_type]

    def _event(self, event_id: str | None, event_type: str) -> BusinessEvent | None:
        event = self._events.get(event_id)
        return event if event and event.type == event_type else None

    def _pieces(self, holder: BusinessEvent | LoggedReply | None) -> Pieces:
        return self._decode(holder.content) if holder and holder.content else {}

    def _output(self, answer: BusinessEvent) -> tuple[Message | None, Cut]:
        message, cut = self._pieces(self._replies.get(answer.event_id)).get(ALL, (None, WHOLE))
        if answer.type != records.TOOL_REQUEST or not (calls := self._pieces(answer).values()):
            return message, cut
        parts = [*(message["parts"] if message else ()), *(call for call, _ in calls if call)]
        cut = sum((its for _, its in calls), cut)
        return {"role": "assistant", "parts": parts, "finish_reason": "tool_call"}, cut

    def _history(self, asked_by: str | None) -> History:
        """The messages that stand when an event reaches the model; none if a round is missing."""
        rounds = []
        while asked_by not in self._histories:
            self._histories[asked_by] = History()
            if request := self._event(asked_by, records.CHAT_REQUEST):
                self._histories[asked_by] = History().plus(*self._pieces(request)[ALL], self._limit)
            response = self._event(asked_by, records.TOOL_RESPONSE)
            if response and (request := self._event(response.request_id, records.TOOL_REQUEST)):
                rounds.append((request, response))
                asked_by = request.upstream_id or self._triggers.get(request.emitter or "")
        history = self._histories[asked_by]
        for request, response in reversed(rounds):
            if history.messages:
                history = history.plus(*self._round(request, response), self._limit)
            self._histories[response.event_id] = history
        return history

    def _round(self, request: BusinessEvent, response: BusinessEvent) -> tuple[list[Message], Cut]:
        asked, cut = self._output(request)
        messages: list[Message] = [{"role": "assistant", "parts": asked["parts"] if asked else []}]
        results = self._pieces(response)
        for key, (call, _) in self._pieces(request).items():
            if call and key in results:
                messages.append({"role": "tool", "parts": [response_part(call["id"], results[key][0])]})
                cut += results[key][1]
        return messages, cut


def _leave_out(kept: list[Raw], start: int, stop: int, size: int, limit: int) -> int:
    """Replace messages from `start` on by a mark, until the rest fit. Returns the new size."""
    end = start
    while size + _GAP_BYTES > limit and end < stop:
        size -= _size([kept[end]])
        end += 1
    if end > start:
        gap = Raw(msgspec.json.encode(gap_message(list(map(msgspec.json.decode, kept[start:end])))))
        kept[start:end], size = [gap], size + _size([gap])
    return size


def _size(messages: list[Raw]) -> int:
    return sum(map(len, messages)) + len(messages)
