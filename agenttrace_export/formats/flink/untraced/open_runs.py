"""The runs of a 0.2 or 0.3 log that may still emit an event, and the order in which their actions come up.

A subtask takes its keys in turn, and runs one task of each: an action, or a poll of a call that is under way.
An event that sets off an action adds a task behind those that its key has already. So when one run logs an
event, every run that was queued before it has had a turn, even if it logged nothing.

The three structs are stored in state files under their field names.
"""

from collections import OrderedDict
from operator import attrgetter

from msgspec import Struct

from agenttrace_export.formats.flink.records import Digests
from agenttrace_export.formats.flink.untraced import EXPIRED_NS, FORGOTTEN_NS, MOST_OPEN_RUNS

# A run keeps its first ids and its latest words: together about what a model is shown of a short loop.
_MOST_IDS = 128
_MOST_WORD_BYTES = 4096
# An id that more runs hold is a year or a version, and comparing them all would take too long.
_MOST_HOLDERS = 32
# An action may ask about each item of a batch at once. Past this many, the oldest request is forgotten.
_MOST_REQUESTS = 1000

_since, _place = attrgetter("since_ns"), attrgetter("place")


class Request(Struct, eq=False, gc=False, omit_defaults=True):
    """A request that awaits its response. For a chat request, that is a whole conversation."""

    logged_id: str
    event_id: str
    run_id: str
    since_ns: int
    flags: int = 0
    conversation: str | None = None
    """For a tool request, the event id of its chat request."""
    resource: str | None = None
    asked_by: str | None = None
    """Of a conversation: the event that the model is answering, unless tools are running."""
    unlinked_rounds: int = 0
    """How many tool rounds of the stream were unlinked when the model was last asked."""
    expired: bool = False

    def awaits_model(self, resource: str | None) -> bool:
        same = self.resource == resource or not (self.resource and resource)
        return same and self.asked_by is not None and not self.expired


class Action(Struct, eq=False, gc=False, omit_defaults=True):
    """An action of the job's own, which an event may have set off."""

    run_id: str
    trigger: str
    """The type of that event or, once the action has emitted something, what it has emitted."""
    idle_ns: int = 0
    """How long the subtask had been idle in all, when the action was queued."""
    words: bytes = b""
    """The words of the event that set the action off."""
    ahead: int = 0
    """How many tasks of its run come before it."""
    emitted: int = 0
    used: bytes = b""
    """The words of what it has emitted."""


class OpenRun(Struct, eq=False, gc=False, omit_defaults=True):
    id: str
    seen_ns: int
    key: str | None = None
    """No two runs with the same key are going at once."""
    input_words: bytes = b""
    words: bytes = b""
    """The words of the run's latest events, which a tool's arguments may repeat."""
    ids: dict[int, int] = {}
    """The ids in the run's events, each with its shape. `digests.py` explains both terms."""
    requests: list[Request] = []
    queued: list[Action] = []
    last_action: Action | None = None
    """This action has had its turn, but may be waiting for something, and emit later."""
    place: int = 0
    """When it last went to the back of the subtask's queue, as a number that only grows."""

    def is_about_another(self, ids: dict[int, int]) -> bool:
        """Whether an event with these ids is about order 4712, say, when this run is about order 4711."""
        shapes = self.ids.values()
        return self.ids.keys().isdisjoint(ids) and any(shape and shape in shapes for shape in ids.values())


class OpenRuns:
    """The runs, with indexes that follow from them and so need no saving."""

    def __init__(self, runs: dict[str, OpenRun]) -> None:
        self.by_id = runs
        self.by_key = {run.key: run for run in runs.values() if run.key}
        self.requests: dict[str, list[Request]] = {}
        """The unanswered requests by their logged id, which equal requests share."""
        self.asking: set[Request] = set()
        """The conversations that await the model."""
        self.queue = OrderedDict.fromkeys(sorted((run for run in runs.values() if run.queued), key=_place))
        self._places = max(map(_place, runs.values()), default=0)
        self._holders: dict[int, set[OpenRun]] = {}
        for run in runs.values():
            for an_id in run.ids:
                self._holders.setdefault(an_id, set()).add(run)
        for request in sorted((each for run in runs.values() for each in run.requests), key=_since):
            self.requests.setdefault(request.logged_id, []).append(request)
            if request.awaits_model(None):
                self.asking.add(request)

    def begin(self, run: OpenRun) -> OpenRun:
        if run.id in self.by_id:
            self.forget(self.by_id[run.id])
        self.by_id[run.id] = run
        run.place = self._places = self._places + 1
        if run.key:
            if earlier := self.by_key.get(run.key):
                earlier.key = None
            self.by_key[run.key] = run
        return run

    def hold(self, run: OpenRun, digests: Digests) -> None:
        if run.words.find(digests.words) < 0:
            run.words = (run.words + digests.words)[-_MOST_WORD_BYTES:]
        for an_id in digests.ids:
            if an_id not in run.ids and len(run.ids) < _MOST_IDS:
                run.ids[an_id] = digests.ids[an_id]
                self._holders.setdefault(an_id, set()).add(run)

    def holders(self, an_id: int) -> set[OpenRun]:
        runs = self._holders.get(an_id)
        return runs if runs and len(runs) <= _MOST_HOLDERS else set()

    def open(self, run: OpenRun, request: Request) -> None:
        if len(run.requests) == _MOST_REQUESTS:
            self.close(run.requests[0])
        run.requests.append(request)
        self.requests.setdefault(request.logged_id, []).append(request)

    def close(self, request: Request) -> None:
        self.by_id[request.run_id].requests.remove(request)
        self.asking.discard(request)
        self.requests[request.logged_id].remove(request)
        if not self.requests[request.logged_id]:
            del self.requests[request.logged_id]

    def take_turn(self, run: OpenRun) -> Action | None:
        """Run its next task, and send it to the back of the queue. Returns that task, if it was an action."""
        run.place = self._places = self._places + 1
        if not run.queued:
            return None
        if action := None if run.queued[0].ahead else run.queued.pop(0):
            run.last_action = action
        for waiting in run.queued:
            waiting.ahead = max(waiting.ahead - 1, 0)
        if run.queued:
            self.queue.move_to_end(run)
        else:
            del self.queue[run]
        return action

    def sweep(self, now_ns: int) -> None:
        for run in list(self.by_id.values()):
            if now_ns - run.seen_ns > (FORGOTTEN_NS if run.requests else EXPIRED_NS):
                self.forget(run)
            elif now_ns - run.seen_ns > EXPIRED_NS:
                self.expire(run)
        if len(self.by_id) > MOST_OPEN_RUNS:
            idlest = sorted(self.by_id.values(), key=lambda run: (bool(run.requests), run.seen_ns))
            for run in idlest[: len(idlest) - MOST_OPEN_RUNS * 9 // 10]:
                self.forget(run)

    def forget(self, run: OpenRun) -> None:
        self.expire(run)
        while run.requests:
            self.close(run.requests[-1])
        if run.key:
            del self.by_key[run.key]
        del self.by_id[run.id]

    def expire(self, run: OpenRun) -> None:
        """From now on only a response that names one of its requests goes to this run."""
        for an_id in run.ids:
            self._holders[an_id].remove(run)
            if not self._holders[an_id]:
                del self._holders[an_id]
        self.queue.pop(run, None)
        for request in run.requests:
            request.expired = True
            self.asking.discard(request)
        run.ids, run.queued, run.last_action, run.words, run.input_words = {}, [], None, b"", b""
