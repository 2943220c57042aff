"""Linking a log in which each event names the one that led to it, back to an input event."""

from typing import Any

import msgspec
from msgspec import Struct, field, structs

from agenttrace_export.formats.flink import records
from agenttrace_export.formats.flink.records import BusinessEvent
from agenttrace_export.formats.flink.untraced import FORGOTTEN_NS, FRAGMENT, MOST_OPEN_RUNS
from agenttrace_export.formats.flink.untraced.notes import Linked, Notes, NotesState

# Runs are looked over each time that this many have begun, which is also how long a finished one is kept.
_SWEEP_RUNS = 1000
# An event follows one of its run's latest, so a long loop can forget its beginning.
_MOST_EVENTS = 2000


class Lineage(Struct, gc=False):
    """One run."""

    event_ids: list[str]
    seen_ns: int
    open_chats: int = 0
    has_output: bool = False
    fresh: bool = True
    """The run has had an event since the last sweep."""


class LineageState(Struct, gc=False):
    """All that the linker remembers. It is stored in state files under these field names."""

    runs: dict[str, Lineage] = {}
    run_of: dict[str, str] = {}
    """The run of each event id. A replay repeats ids, which then belong to the later run."""
    begun: int = 0
    notes: NotesState = field(default_factory=NotesState)


class LineageLinker:
    def __init__(self, stored: Any) -> None:
        if type(stored) is list:
            # Format 2 of the state file stored arrays, where later ones store fields by name.
            runs, run_of, begun = stored
            self._state = LineageState({name: Lineage(*run) for name, run in runs.items()}, run_of, begun)
        else:
            self._state = msgspec.convert(stored, LineageState)
        self._notes = Notes(self._state.notes)

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def link(self, events: list[BusinessEvent]) -> Linked:
        state = self._state
        linked: Linked = []
        for event in events:
            kind = event.type
            run_id = event_id = event.event_id or f"{kind}@{event.time_ns}"
            if kind != records.INPUT:
                known = state.run_of.get(event.upstream_id or "") or state.run_of.get(event.request_id or "")
                run_id = known or FRAGMENT + (event.upstream_id or event_id)
            if not (run := state.runs.get(run_id)):
                state.begun += 1
                if state.begun % _SWEEP_RUNS == 0:
                    self._sweep(event.time_ns)
                run = state.runs[run_id] = Lineage([], event.time_ns)
            run.seen_ns, run.fresh = event.time_ns, True
            run.open_chats += (kind == records.CHAT_REQUEST) - (kind == records.CHAT_RESPONSE)
            run.has_output |= kind == records.OUTPUT
            state.run_of[event_id] = run_id
            run.event_ids.append(event_id)
            if (
                len(run.event_ids) > _MOST_EVENTS
                and state.run_of.get(oldest := run.event_ids.pop(0)) == run_id
            ):
                del state.run_of[oldest]
            self._notes.add(run_id, structs.replace(event), linked)
        return linked

    def _sweep(self, now_ns: int) -> None:
        state = self._state
        kept = [
            (name, run)
            for name, run in state.runs.items()
            if run.fresh
            or ((run.open_chats > 0 or not run.has_output) and now_ns - run.seen_ns <= FORGOTTEN_NS)
        ]
        kept.sort(key=lambda each: (each[1].open_chats > 0, each[1].seen_ns))
        state.runs = dict(kept[-MOST_OPEN_RUNS:])
        state.run_of = {event: name for event, name in state.run_of.items() if name in state.runs}
        for run in state.runs.values():
            run.fresh = False
