"""Which run's action emitted an event, such as a chat request or an output.

As a rule it is the action that is next in the subtask's queue. But an action may emit nothing, emit several
events, or wait for something and emit late. So the candidates are the action that emitted the record before,
the queue in its order, and actions whose turn has passed. The first of those with the highest `Rank` wins.
"""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from agenttrace_export.formats.flink.records import CHAT_RESPONSE, OUTPUT, Digests
from agenttrace_export.formats.flink.untraced import FRAGMENT
from agenttrace_export.formats.flink.untraced.digests import word_set
from agenttrace_export.formats.flink.untraced.open_runs import Action, OpenRun, OpenRuns
from agenttrace_export.model.times import SECOND

# Words are compared with this many runs from each end of the queue, and as many whose action was silent.
_MOST_COMPARED = 16
# Fewer words than this, such as "yes", are in many a text by chance.
_TELLING_WORDS = 3
# More than a job's templates have words, or its actions habits.
_MOST_LEARNT = 2000
# A habit is dropped when it has not shown in this many emitted events.
_HABIT_EVENTS = 500
# Where the order leaves no doubt, words are still compared for one event in this many, to learn templates.
_SAMPLED = 15
# A longer pause between records means that the subtask had nothing to do, or was blocked in a call.
_PAUSE_NS = SECOND // 20
# Pauses such as a checkpoint's or the garbage collector's are shorter.
_IDLE_NS = 2 * SECOND
_NOTHING, _LATER = "nothing", "something later"
_LATE, _DOUBTFUL, _DUE = range(3)

_ahead, _place = attrgetter("ahead"), attrgetter("place")


class Rank(NamedTuple):
    """How well an action explains an event. The strongest evidence is first."""

    shares_an_id: bool
    many_words: int
    fits: bool
    """Such an action emits this type of event, for all that has been seen."""
    words: int
    """How many of the event's words are in the run's input or the action's trigger.

    An event that quotes the whole input counts as having all its words there.
    """
    turn: int


class Emitters(Struct, gc=False):
    """What has been learnt of a job's actions. It is stored in state files under these field names."""

    emitted: int = 0
    habits: dict[str, dict[str, int]] = {}
    """By trigger: when its action last emitted each type of event, or nothing."""
    template: set[int] = set()
    """Words that an action emitted and its run did not hold, such as those of a prompt's template."""
    idle_ns: int = 0
    """The sum of the subtask's pauses."""
    patience_ns: int = 0
    """The most of that which an action has lately been seen to wait through."""
    emitting: str | None = None
    """The run whose action emitted the record before, and so may have emitted the next one too."""
    silent: list[str] = []
    """The last runs whose action let its turn pass."""
    order_in_doubt: bool = False
    """A link was a guess, so the queue may be out of step until the subtask pauses with nothing to do."""

    def queue(self, runs: OpenRuns, run: OpenRun, trigger: str, words: bytes) -> None:
        """An event of this run sets off an action."""
        ahead = len(run.queued)
        if run.requests:
            ahead += sum(not (each.conversation or each.expired) for each in run.requests)
        run.queued.append(Action(run.id, trigger, self.idle_ns, words, ahead))
        runs.queue[run] = None

    def end_action(self, runs: OpenRuns, pause_ns: int = 0) -> None:
        """The next record, which comes after this pause, is not from the action that emitted the last."""
        if pause_ns > _PAUSE_NS:
            self.idle_ns += pause_ns
            self.order_in_doubt &= bool(runs.queue)
        if self.emitting and (run := runs.by_id.get(self.emitting)) and run.last_action:
            self._note_habit(run.last_action, _NOTHING)
        self.emitting = None

    def input_came(self, runs: OpenRuns, pause_ns: int) -> None:
        """If the subtask was idle before an input, the action that is next in its queue emitted nothing."""
        if pause_ns > _IDLE_NS and runs.queue:
            self._note_habit(next(iter(runs.queue)).queued[0], _NOTHING)

    def call_returned(self, runs: OpenRuns, run: OpenRun) -> None:
        """This run has had a turn, and so have all that were queued before it."""
        while runs.queue and (first := next(iter(runs.queue))).place < run.place:
            self._pass_turn(runs, first)
        if run.queued:
            run.queued[0].ahead = max(run.queued[0].ahead, 1)
        runs.take_turn(run)

    def emitter_of(self, runs: OpenRuns, kind: str, digests: Digests) -> tuple[OpenRun | None, bool]:
        """The run that emitted an event, and whether another could have."""
        ids = digests.ids
        if not self.template.isdisjoint(ids):
            ids = {an_id: ids[an_id] for an_id in ids.keys() - self.template}
        action = self._next_in_queue(runs, kind, ids) or self._best(runs, kind, ids, word_set(digests.words))
        if not action:
            self.end_action(runs)
            return None, False
        run = runs.by_id[action.run_id]
        queued, inferred = action is not run.last_action, len(runs.queue) > (run in runs.queue)
        if queued or run.id != self.emitting:
            self.end_action(runs)
            inferred |= not queued
        self.order_in_doubt |= inferred
        if queued:
            while (first := next(iter(runs.queue))).queued[0] is not action or action.ahead:
                self._pass_turn(runs, first)
            runs.take_turn(run)
        self.emitting, self.emitted = run.id, self.emitted + 1
        action.emitted += 1
        action.trigger = f"{kind} {min(action.emitted, 8)}"
        action.used = action.words and (action.used + digests.words)[-len(action.words) * 2 :]
        return run, inferred or (self.order_in_doubt and run.ids.keys().isdisjoint(ids))

    def _next_in_queue(self, runs: OpenRuns, kind: str, ids: dict[int, int]) -> Action | None:
        """The quick answer, for an action that always emits such an event and has no rival."""
        if runs.queue and self.emitted > _SAMPLED and self.emitted % _SAMPLED:
            run = next(iter(runs.queue))
            action = run.queued[0]
            alone = len(runs.queue) == 1 and not (ids or self.emitting or self.silent)
            certain = alone or (ids and ids.keys() <= run.ids.keys() and not self._is_habit(action, _NOTHING))
            if certain and not action.ahead and self._is_habit(action, kind):
                return action
        return None

    def _best(self, runs: OpenRuns, kind: str, ids: dict[int, int], words: set[int]) -> Action | None:
        words -= self.template & words
        ranks = {}
        for each in self._candidates(runs, kind, ids):
            if ids and runs.by_id[each.run_id].is_about_another(ids):
                continue
            rank = ranks[each] = self._rank(runs, each, kind, ids, words)
            explains_it_all = rank.many_words == len(words) > 0 and rank.shares_an_id == bool(ids)
            if explains_it_all and rank.fits and rank.turn == _DUE:
                # No other action can rank higher.
                break
        if not ranks:
            return None
        action = max(ranks, key=ranks.__getitem__)
        run, best = runs.by_id[action.run_id], ranks[action]
        alike = [each for each, rank in ranks.items() if rank[:-1] == best[:-1]]
        if best.turn == _LATE and len(alike) > 1:
            # Actions that emit late do so in any order.
            return None
        if ids and runs.asking and not any(best[:-1]) and not action.trigger.startswith(CHAT_RESPONSE):
            # Nothing speaks for this run, and the id may well come from a reply whose record was lost.
            return None
        # A fragment, or an action that emits again much later, more likely shows a lost record than a habit.
        if not run.id.startswith(FRAGMENT) and not (best.turn == _LATE and action.emitted):
            rivals = [each for each in alike if each is not action and ranks[each].turn != _LATE]
            self._learn(run, action, rivals, kind, words | ids.keys())
        return action

    def _learn(self, run: OpenRun, action: Action, rivals: list[Action], kind: str, said: set[int]) -> None:
        """Only what does not rest on the order, since a mistake would confirm itself."""
        if len(self.template) + len(self.habits) > _MOST_LEARNT:
            self.template, self.habits = set(), {}
        if all(each.trigger == action.trigger for each in rivals):
            self._note_habit(action, kind)
        if not rivals:
            self.template |= said - word_set(run.input_words + run.words) - run.ids.keys()
            if run.id != self.emitting and action is run.last_action:
                self._note_habit(action, _LATER)
            elif action is not run.last_action:
                self.patience_ns = max(self.idle_ns - action.idle_ns, self.patience_ns * 31 // 32)

    def _candidates(self, runs: OpenRuns, kind: str, ids: dict[int, int]) -> Iterator[Action]:
        self.silent = list(filter(runs.by_id.__contains__, self.silent))
        near = {*islice(runs.queue, _MOST_COMPARED), *islice(reversed(runs.queue), _MOST_COMPARED)}
        near.update(map(runs.by_id.__getitem__, self.silent), *map(runs.holders, ids))
        in_order = sorted(near, key=_place)
        if (emitting := runs.by_id.get(self.emitting or "")) and emitting.last_action:
            yield emitting.last_action
        yield from sorted([action for run in in_order for action in run.queued[:_MOST_COMPARED]], key=_ahead)
        for run in in_order:
            # A prompt may recall a run that has given its output.
            if run.last_action and (kind == OUTPUT or not run.last_action.trigger.startswith(OUTPUT)):
                yield run.last_action

    def _rank(self, runs: OpenRuns, action: Action, kind: str, ids: dict[int, int], words: set[int]) -> Rank:
        run, fits = runs.by_id[action.run_id], self._is_habit(action, kind)
        in_trigger = words & word_set(action.words) - word_set(action.used) if action.words else set()
        given = word_set(run.input_words)
        quoted = not given.isdisjoint(words) and given - words <= self.template
        held = len(words if quoted else in_trigger | words & given)
        if action is not run.last_action:
            fits |= action.trigger not in self.habits
            overdue = self.idle_ns - action.idle_ns > 2 * self.patience_ns
            turn = _DOUBTFUL if overdue and self._is_habit(action, _NOTHING) else _DUE
        elif run.id == self.emitting:
            turn = _DUE if in_trigger or (fits and not self._is_habit(action, _NOTHING)) else _DOUBTFUL
            fits |= turn == _DUE
        else:
            turn, fits = _LATE, fits and self._is_habit(action, _LATER)
        many = held if held >= _TELLING_WORDS else 0
        return Rank(not run.ids.keys().isdisjoint(ids), many, fits, held, turn)

    def _is_habit(self, action: Action, kind: str) -> bool:
        its = self.habits.get(action.trigger)
        return its is not None and kind in its and self.emitted - its[kind] < _HABIT_EVENTS

    def _note_habit(self, action: Action, kind: str) -> None:
        self.habits.setdefault(action.trigger, {})[kind] = self.emitted

    def _pass_turn(self, runs: OpenRuns, run: OpenRun) -> None:
        if action := runs.take_turn(run):
            self._note_habit(action, _NOTHING)
            self.silent = [*self.silent[1 - _MOST_COMPARED :], run.id]
