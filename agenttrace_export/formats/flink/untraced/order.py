"""Linking a log of 0.2 or 0.3, whose events name neither their run nor the event that led to them.

A response names its request. What an action of the job's own emits is placed by `emitters`, and a tool
request by `tool_callers`. What cannot be placed begins a fragment.
"""

from bisect import bisect_left
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct, field, structs

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.records import HIDES_A_ROUND, INFERRED, BusinessEvent, Digests
from agenttrace_export.formats.flink.untraced import EXPIRED_NS, FORGOTTEN_NS, FRAGMENT, MOST_OPEN_RUNS
from agenttrace_export.formats.flink.untraced.emitters import Emitters
from agenttrace_export.formats.flink.untraced.notes import Linked, Notes, NotesState, Unfinished
from agenttrace_export.formats.flink.untraced.open_runs import Action, OpenRun, OpenRuns, Request
from agenttrace_export.formats.flink.untraced.tool_callers import ToolCallers
from agenttrace_export.model.times import SECOND

_SWEEP_NS = 60 * SECOND
_LONGEST_STEP_NS = 2 * FORGOTTEN_NS
# A repeated record is known if it is among the last this many, or twice as many.
_RECENT_EVENTS = 1000
# After an event of a run whose start is missing, tool requests are linked more strictly for this long.
_STRICT_NS = 60 * SECOND
# A run that has given its output may give another, so the last few are kept.
_FINISHED_RUNS = 8
# Among equal requests, the first few are enough to find one that awaits the model.
_TWINS_TRIED = 8

_NOT_FROM_THE_JOB = records.RESPONSES | {records.INPUT, records.TOOL_REQUEST}
_SETS_OFF_NO_ACTION = records.REQUESTS | {records.TOOL_RESPONSE, records.OUTPUT}
_NO_DIGESTS = Digests()
_since = attrgetter("since_ns")


class OrderState(Struct, gc=False):
    """All that the linker remembers. It is stored in state files under these field names."""

    now_ns: int = 0
    """How long the log has run. Each record adds at least a nanosecond, even if the clock steps back."""
    previous_ns: int = 0
    sweep_ns: int = 0
    first_event: str = ""
    recent: set[str] = set()
    less_recent: set[str] = set()
    """The ids of the last events."""
    runs: dict[str, OpenRun] = {}
    finished: list[str] = []
    in_flight: dict[str, int] = {}
    """When each conversation began that is neither answered nor overdue."""
    slowest_ns: int = 0
    """The longest that a request has waited for its response."""
    unlinked_rounds: int = 0
    strict_until_ns: int = 0
    emitters: Emitters = field(default_factory=Emitters)
    tool_callers: ToolCallers = field(default_factory=ToolCallers)
    notes: NotesState = field(default_factory=NotesState)


class OrderLinker:
    def __init__(self, stored: Any) -> None:
        self._load(_from_format_2(stored) if type(stored) is list else msgspec.convert(stored, OrderState))

    def _load(self, state: OrderState) -> None:
        self._state, self._notes = state, Notes(state.notes)
        self._runs, self._emitters = OpenRuns(state.runs), state.emitters
        self._gap_ns = 0
        """The time since the record before."""

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def link(self, events: list[BusinessEvent]) -> Linked:
        linked: Linked = []
        for logged in events:
            event = structs.replace(logged)
            # Python's ids are hashes of the content, so it takes the time as well to name one event.
            logged_id = logged.event_id or logged.type
            event_id = event.event_id = f"{logged_id}@{event.time_ns}"
            event.digests = None
            if self._advance(event_id, event.time_ns):
                run = self._place(event, logged_id, event_id, logged.digests or _NO_DIGESTS)
                self._notes.add(run.id, event, linked)
        return linked

    def _advance(self, event_id: str, time_ns: int) -> bool:
        """Move on to an event. Returns False for one that has been linked already."""
        state = self._state
        if event_id in state.recent or event_id in state.less_recent:
            return False
        if event_id == state.first_event:
            # The log has begun again. Linked afresh, its events go where they went before.
            self._load(state := OrderState())
        step_ns = time_ns - state.previous_ns if state.first_event else 0
        # Any longer step has the same effect, and a clock that keeps leaping must not outgrow an integer.
        self._gap_ns = 1 if step_ns < 1 else step_ns if step_ns < _LONGEST_STEP_NS else _LONGEST_STEP_NS
        state.now_ns += self._gap_ns
        state.first_event, state.previous_ns = state.first_event or event_id, time_ns
        state.recent.add(event_id)
        if len(state.recent) >= _RECENT_EVENTS:
            state.recent, state.less_recent = set(), state.recent
        if state.now_ns >= state.sweep_ns or len(state.runs) > MOST_OPEN_RUNS:
            state.sweep_ns = state.now_ns + _SWEEP_NS
            self._runs.sweep(state.now_ns)
        return True

    def _place(self, event: BusinessEvent, logged_id: str, event_id: str, digests: Digests) -> OpenRun:
        state, kind = self._state, event.type
        if kind in _NOT_FROM_THE_JOB:
            self._emitters.end_action(self._runs, self._gap_ns)
            if kind == records.INPUT:
                run = self._input(event, logged_id, event_id, digests)
            elif kind == records.TOOL_REQUEST:
                run = self._tool_request(event, logged_id, event_id, digests)
            else:
                run = self._response(event, event_id)
        else:
            run = self._emitted(event, logged_id, event_id, digests)
        run.seen_ns = state.now_ns
        if kind not in _SETS_OFF_NO_ACTION:
            self._emitters.queue(self._runs, run, kind, b"" if kind == records.INPUT else digests.words)
        if run.requests or run.queued:
            self._runs.hold(run, digests)
        elif run.id not in state.finished:
            state.finished.append(run.id)
            oldest = len(state.finished) > _FINISHED_RUNS and state.runs.get(state.finished.pop(0))
            if oldest and not (oldest.requests or oldest.queued):
                self._runs.forget(oldest)
        return run

    def _input(self, event: BusinessEvent, logged_id: str, event_id: str, digests: Digests) -> OpenRun:
        """An input is logged when its key's last run is over. Equal inputs have the same key."""
        key, now_ns = event.key or logged_id, self._state.now_ns
        earlier = self._runs.by_key.get(key)
        # In a log that mixes two agents, each may get the same input at once.
        if earlier and (event.key or now_ns - earlier.seen_ns > SECOND):
            self._runs.expire(earlier)
        self._emitters.input_came(self._runs, self._gap_ns)
        return self._runs.begin(OpenRun(event_id, now_ns, key, digests.words))

    def _fragment(self, event_id: str) -> OpenRun:
        return self._runs.begin(OpenRun(FRAGMENT + event_id, self._state.now_ns))

    def _emitted(self, event: BusinessEvent, logged_id: str, event_id: str, digests: Digests) -> OpenRun:
        state = self._state
        run, inferred = self._emitters.emitter_of(self._runs, event.type, digests)
        if run is None:
            run = self._fragment(event_id)
            if not self._runs.queue:
                state.strict_until_ns = state.now_ns + _STRICT_NS
        event.link_flags = INFERRED * inferred
        if event.type in records.REQUESTS:
            request = self._open(run, logged_id, event_id, event.link_flags)
            if event.type == records.CHAT_REQUEST:
                request.resource, state.in_flight[event_id] = event.resource, state.now_ns
                self._ask_model(request, event)
        elif event.type == records.OUTPUT and run.queued:
            event.link_flags |= records.MORE_QUEUED
        return run

    def _tool_request(self, event: BusinessEvent, logged_id: str, event_id: str, digests: Digests) -> OpenRun:
        state, runs = self._state, self._runs
        all_known = state.now_ns >= state.strict_until_ns
        run, inferred = state.tool_callers.caller_of(runs, digests, event.resource, all_known=all_known)
        event.link_flags, event.in_flight = INFERRED * bool(run and inferred), self._others_in_flight()
        if run:
            self._emitters.call_returned(self._runs, run)
        else:
            run = self._fragment(event_id)
        conversations = [each for each in run.requests if each.awaits_model(event.resource)]
        request = self._open(run, logged_id, event_id, event.link_flags)
        if len(conversations) == 1:
            (conversation,) = conversations
            conversation.flags = request.flags = conversation.flags | event.link_flags
            request.conversation = conversation.event_id
            self._answer(conversation, event)
        else:
            state.unlinked_rounds += 1
            if not (conversations or runs.asking):
                state.strict_until_ns = state.now_ns + _STRICT_NS
        return run

    def _response(self, event: BusinessEvent, event_id: str) -> OpenRun:
        state = self._state
        if not (request := self._request_of(event)):
            state.unlinked_rounds += event.type == records.TOOL_RESPONSE
            state.strict_until_ns = state.now_ns + _STRICT_NS
            return self._fragment(event_id)
        run = state.runs[request.run_id]
        event.request_id, event.link_flags = request.event_id, event.link_flags | request.flags
        self._runs.close(request)
        state.in_flight.pop(request.event_id, None)
        self._emitters.call_returned(self._runs, run)
        if request.asked_by:
            self._answer(request, event)
        for conversation in run.requests:
            if conversation.event_id == request.conversation:
                self._ask_model(conversation, event)
        return run

    def _request_of(self, response: BusinessEvent) -> Request | None:
        """Equal requests have equal ids. They are answered in turn, but for one that is overdue."""
        state = self._state
        if not (twins := self._runs.requests.get(response.request_id or "")):
            return None
        if len(twins) == 1:
            state.slowest_ns = max(state.slowest_ns, state.now_ns - twins[0].since_ns)
            return twins[0]
        response.link_flags = INFERRED
        first = bisect_left(twins, self._overdue_ns(), key=_since)
        in_time = twins[first : first + _TWINS_TRIED] or twins[-1:]
        return min(in_time, key=lambda twin: (twin.expired, not twin.asked_by))

    def _overdue_ns(self) -> int:
        """A request that was made before this has probably failed."""
        slowest_ns = self._state.slowest_ns
        return self._state.now_ns - (min(2 * (slowest_ns + SECOND), EXPIRED_NS) if slowest_ns else EXPIRED_NS)

    def _others_in_flight(self) -> int:
        """A conversation has one call in flight at a time, of the model or of its tools."""
        in_flight, overdue_ns = self._state.in_flight, self._overdue_ns()
        while in_flight and in_flight[oldest := next(iter(in_flight))] < overdue_ns:
            del in_flight[oldest]
        return len(in_flight) - bool(in_flight)

    def _open(self, run: OpenRun, logged_id: str, event_id: str, flags: int) -> Request:
        request = Request(logged_id, event_id, run.id, self._state.now_ns, flags)
        self._runs.open(run, request)
        return request

    def _ask_model(self, conversation: Request, event: BusinessEvent) -> None:
        conversation.asked_by, conversation.expired = event.event_id, False
        conversation.unlinked_rounds = self._state.unlinked_rounds
        event.in_flight = self._others_in_flight()
        self._runs.asking.add(conversation)

    def _answer(self, conversation: Request, event: BusinessEvent) -> None:
        event.upstream_id, conversation.asked_by = conversation.asked_by, None
        event.link_flags |= conversation.flags
        if conversation.unlinked_rounds != self._state.unlinked_rounds:
            event.link_flags |= HIDES_A_ROUND
        self._runs.asking.discard(conversation)


def _from_format_2(stored: list[Any]) -> OrderState:
    """Format 2 of the state file stored an array. Its words were kept in order, so they are dropped."""
    now_ns, previous_ns, _, _, first_event, recent, less_recent, runs, _, ready = stored[:10]
    state = OrderState(now_ns, previous_ns, 0, first_event, set(recent), set(less_recent))
    state.unlinked_rounds = stored[14]
    for run_id, seen_ns, *_, ids, requests, answered, over in runs.values():
        last_type = records.CHAT_REQUEST if requests else records.CHAT_RESPONSE if answered else records.INPUT
        if requests or not over:
            run = state.runs[run_id] = OpenRun(run_id, seen_ns, ids=dict.fromkeys(ids, 0))
            run.requests = [Request(*request[1:]) for request in requests]
            resource = run.requests[0].resource if requests else None
            state.notes.runs[run_id] = Unfinished(previous_ns - now_ns + seen_ns, last_type, None, resource)
    for place, run_id in enumerate(filter(state.runs.__contains__, ready), 1):
        trigger = records.CHAT_RESPONSE if runs[run_id][-2] else records.INPUT
        state.runs[run_id].queued, state.runs[run_id].place = [Action(run_id, trigger)], place
    return state
