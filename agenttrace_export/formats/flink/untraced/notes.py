"""What a run's own events cannot show, but the rest of its stream does.

A run is built from its own records alone. So a linker adds a note to an unfinished run when its key's next
input comes, when a later input is taken up before it has emitted anything, and when the stream first shows a
type of event or the model of a resource.
"""

from collections import OrderedDict

from msgspec import Struct

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.dialects import RELEASE_0_2
from agenttrace_export.formats.flink.records import Background, BusinessEvent
from agenttrace_export.formats.flink.untraced import EXPIRED_NS, FRAGMENT, MOST_OPEN_RUNS

Linked = list[tuple[str, BusinessEvent]]

# More chat models than an agent has.
_MOST_RESOURCES = 16
# However old they are, this many runs stay to hear of a type of event that has not appeared yet.
_MOST_AWAITING_UNSEEN = 1000
_AWAITS = {
    records.CHAT_REQUEST: records.CHAT_RESPONSE,
    records.TOOL_REQUEST: records.TOOL_RESPONSE,
    records.TOOL_RESPONSE: records.CHAT_RESPONSE,
}


class Unfinished(Struct, gc=False, omit_defaults=True):
    last_ns: int
    last_type: str
    key: str | None = None
    resource: str | None = None
    """The chat model that it has asked, or "" if it has asked several."""


class NotesState(Struct, gc=False):
    """Stored in state files under these field names."""

    background: Background = Background(0, (records.INPUT, records.OUTPUT, *sorted(records.TURNS)))
    runs: dict[str, Unfinished] = {}
    sweep_ns: int = 0


class Notes:
    def __init__(self, state: NotesState) -> None:
        self._state = state
        self._by_key = {run.key: run_id for run_id, run in state.runs.items() if run.key}
        self._not_started = OrderedDict(
            (run_id, run) for run_id, run in state.runs.items() if run.last_type == records.INPUT
        )

    def add(self, run_id: str, event: BusinessEvent, linked: Linked) -> None:
        """Append a linker's own copy of an event to its results, with the notes that it gives rise to."""
        state, kind = self._state, event.type
        if event.time_ns >= state.sweep_ns or len(state.runs) > MOST_OPEN_RUNS:
            self._sweep(event.time_ns)
        run, known = state.runs.get(run_id), state.background
        if kind in known.unseen or event.replies or (event.resource and event.resource not in known.models):
            self._learn(event, run, linked)
        if run is None:
            run = state.runs[run_id] = Unfinished(event.time_ns, kind)
            event.background = state.background
            if kind == records.INPUT:
                self._begin(run_id, run, event, linked)
        elif run.last_type == records.INPUT and run_id in self._not_started:
            while (first := self._not_started.popitem(last=False))[1] is not run:
                first[1].last_type = records.NOTE
                linked.append((first[0], self._note(first[1].last_ns, event, records.TAKEN_UP)))
        run.last_ns, run.last_type = event.time_ns, kind
        if event.resource:
            run.resource = event.resource if run.resource in (None, event.resource) else ""
        if kind == records.OUTPUT and not (state.background.unseen and run_id.startswith(FRAGMENT)):
            self._forget(run_id)
        linked.append((run_id, event))

    def _begin(self, run_id: str, run: Unfinished, event: BusinessEvent, linked: Linked) -> None:
        self._not_started[run_id] = run
        if not event.key:
            return
        if earlier_id := self._by_key.get(event.key):
            earlier = self._state.runs[earlier_id]
            # A run that has been silent for longer has its outcome already, and may have been sent.
            if event.time_ns - earlier.last_ns < EXPIRED_NS:
                linked.append((earlier_id, self._note(event.time_ns, event, records.SUPERSEDED)))
            earlier.key = None
            if not self._awaits_unseen_type(earlier):
                self._forget(earlier_id)
        run.key, self._by_key[event.key] = event.key, run_id

    def _awaits_unseen_type(self, run: Unfinished) -> bool:
        """It awaits a type of event that has not appeared yet, so its verdict would change if one did."""
        return _AWAITS.get(run.last_type, records.OUTPUT) in self._state.background.unseen

    def _learn(self, event: BusinessEvent, run: Unfinished | None, linked: Linked) -> None:
        known = self._state.background
        unseen, models = known.unseen, known.models
        if event.type in unseen:
            # No type can be switched off in 0.2.
            unseen = (
                () if event.dialect == RELEASE_0_2 else tuple(kind for kind in unseen if kind != event.type)
            )
        if event.resource and event.resource not in models and len(models) < _MOST_RESOURCES:
            models = {**models, event.resource: None}
        if event.replies and run and run.resource and models.get(run.resource, "") is None:
            model = event.replies[0].model
            models = {**models, run.resource: model} if model else models
        if unseen is not known.unseen or models is not known.models:
            self._state.background = Background(known.number + 1, unseen, models)
            linked += [(run_id, self._note(its.last_ns, event)) for run_id, its in self._state.runs.items()]

    def _note(self, time_ns: int, cause: BusinessEvent, flags: int = 0) -> BusinessEvent:
        note = BusinessEvent(time_ns, cause.position, cause.dialect, records.NOTE, None, None)
        note.link_flags, note.background = flags, self._state.background
        return note

    def _sweep(self, now_ns: int) -> None:
        state = self._state
        state.sweep_ns, awaiting_unseen = now_ns + EXPIRED_NS // 10, 0
        for newer, (run_id, run) in enumerate(reversed(list(state.runs.items()))):
            if now_ns - run.last_ns > EXPIRED_NS or newer >= MOST_OPEN_RUNS * 9 // 10:
                waits = self._awaits_unseen_type(run)
                awaiting_unseen += waits
                if not waits or awaiting_unseen > _MOST_AWAITING_UNSEEN:
                    self._forget(run_id)

    def _forget(self, run_id: str) -> None:
        self._not_started.pop(run_id, None)
        if key := self._state.runs.pop(run_id).key:
            del self._by_key[key]
