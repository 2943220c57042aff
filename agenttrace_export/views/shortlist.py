"""The few runs that `show` or `report` displays, chosen from any number in bounded memory.

A view keeps several lists, such as the slowest failed runs, and each list has a quota. Workers send the runs
that might make a list, and these wait on disk. Partitions come in no order of time or size, so once a list is
full, few later runs beat its last.
"""

import pickle
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from typing import Any, NamedTuple

from agenttrace_export.model.trace import Trace
from agenttrace_export.stats.named import MAX_ROWS
from agenttrace_export.stats.statistics import CountingRules, Statistics

RunId = tuple[str, str]
"""A trace id and a root's id. Runs that joined their application's trace share the first."""
Entry = tuple[int, RunId]
"""A score and a run. The lowest score is the best."""


class Picked(NamedTuple):
    statistics: Statistics
    lists: dict[Hashable, list[Entry]]
    runs: list[tuple[int, str, str, bytes]]


@dataclass(frozen=True)
class Picker:
    """Runs in a worker: it counts every run, and picks among those that are `in_sample`."""

    counting: CountingRules
    scores: Callable[[Trace], Iterable[tuple[Hashable, int]]]
    """The lists that a run competes for, with its score in each."""
    quotas: Mapping[Any, int]
    """0 is no limit."""
    in_sample: Callable[[Trace], bool] = bool
    find: str = ""
    """Runs that lack a word of this are neither counted nor picked."""
    to_beat: Mapping[Hashable, Entry] = field(default_factory=dict)
    """The last entry of each list that is full."""

    def __call__(self, traces: Iterable[Trace]) -> Picked:
        every = [trace for trace in traces if not self.find or _holds(trace, self.find)]
        statistics, entries = self.counting(every), defaultdict[Hashable, list[Entry]](list)
        for trace in filter(self.in_sample, every):
            for name, score in self.scores(trace):
                entries[name].append((score, id_of(trace)))
        # Each wording of an error is a list of one: the run in which it first occurs.
        for kind, errors in statistics.error_wordings:
            entries[kind].append((errors.first.start_ns, errors.first.run))
        lists = {name: nsmallest(self.quotas.get(name, 1) or len(e), e) for name, e in entries.items()}
        for name in lists.keys() & self.to_beat.keys():
            lists[name] = [entry for entry in lists[name] if entry <= self.to_beat[name]]
        wanted = {run for some in lists.values() for _, run in some}
        runs = [(t.root.start_ns, *id_of(t), pickle.dumps(t)) for t in every if id_of(t) in wanted]
        return Picked(statistics, lists, runs)


class Shortlist:
    def __init__(self, picker: Picker) -> None:
        self.statistics = Statistics(picker.counting)
        self.lists: dict[Hashable, list[Entry]] = {name: [] for name in picker.quotas}
        """The best entries so far. A list with no limit stays empty: every run on disk is in it."""
        self._picker = picker
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE runs (start INTEGER, trace_id TEXT, root_id TEXT, trace BLOB);"
            "CREATE INDEX by_id ON runs (trace_id, root_id);"
            "CREATE INDEX by_time ON runs (start, trace_id DESC, root_id DESC)"
        )

    def picker(self) -> Picker:
        """The picker for the next task. It shares nothing that a later `add` changes."""
        quotas = self._picker.quotas
        full = {name: best[-1] for name, best in self.lists.items() if 0 < len(best) == quotas.get(name, 1)}
        return replace(self._picker, to_beat=full)

    def add(self, part: Picked) -> None:
        self.statistics.merge(part.statistics)
        for name, entries in part.lists.items():
            if name in self.lists or len(self.lists) < MAX_ROWS:
                quota = self._picker.quotas.get(name, 1)
                self.lists[name] = nsmallest(quota, self.lists.get(name, []) + entries)
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", part.runs)

    def __getitem__(self, run: RunId) -> Trace:
        found = self._database.execute("SELECT trace FROM runs WHERE trace_id = ? AND root_id = ?", run)
        trace: Trace = pickle.loads(found.fetchone()[0])
        return trace

    def oldest_first(self) -> Iterator[Trace]:
        chosen = {run for best in self.lists.values() for _, run in best}
        query = "SELECT trace_id, root_id, trace FROM runs ORDER BY start, trace_id DESC, root_id DESC"
        for trace_id, root_id, trace in self._database.execute(query):
            if not chosen or (trace_id, root_id) in chosen:
                yield pickle.loads(trace)

    def close(self) -> None:
        self.statistics.close()
        self._database.close()


def _holds(trace: Trace, text: str) -> bool:
    """Whether a run has every word of a text. A few hex digits, such as 401, must stand alone there."""
    values: list[object] = [trace.trace_id, trace.run_id, trace.key or "", trace.agent or ""]
    for span in trace.spans:
        values += span.span_id, span.name, span.status_message, *span.attributes.values()
        values += (value for event in span.events for value in (event.name, *event.attributes.values()))
    whole = "\n".join(map(str, values)).lower()
    patterns = (
        rf"(?<![a-z\d]){word}(?![a-z\d])" if re.fullmatch(r"[a-f\d]{1,5}", word) else re.escape(word)
        for word in text.lower().split()
    )
    return all(re.search(pattern, whole) for pattern in patterns)


def id_of(trace: Trace) -> RunId:
    return trace.trace_id, trace.root.span_id


def latest(trace: Trace) -> list[tuple[Hashable, int]]:
    """Fragments have a list of their own, so that they crowd out no run."""
    return [("fragments" if trace.fragment else "runs", -trace.root.start_ns)]
