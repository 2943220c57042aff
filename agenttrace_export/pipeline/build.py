"""The last phase: a partition of the spill to traces, which go to a consumer."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec import Struct, field

from agenttrace_export.formats.base import Run
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.diagnostics import Code, Finding, Findings
from agenttrace_export.model.options import Selection, SpanOptions
from agenttrace_export.model.runs import BuiltFrom, Figures, KeptRecords, RunNote, RunStatus, TraceCounts
from agenttrace_export.model.text import count, quote
from agenttrace_export.model.trace import Trace
from agenttrace_export.pipeline import spill
from agenttrace_export.pipeline.policy import apply_policy
from agenttrace_export.pipeline.readiness import Readiness
from agenttrace_export.pipeline.records import split_key
from agenttrace_export.pipeline.scratch import Scratch

T = TypeVar("T")

Consumer = Callable[[Iterator[Run]], T]
"""Runs in a worker, so it must pickle and never change. It takes every run, and may add findings."""
Measure = Callable[[Trace], Figures]
"""Gives the amounts that a run adds to some named sums. It runs in a worker too."""

_time = attrgetter("time_ns")
_position = attrgetter("position")
_source = attrgetter("position.source")


class OverTraces(Struct, Generic[T], frozen=True):
    """A consumer made of a function that wants only the traces."""

    function: Callable[[Iterator[Trace]], T]

    def __call__(self, runs: Iterator[Run]) -> T:
        return self.function(run.trace for run in runs)


class KeepRules(Struct, frozen=True):
    """Asks for a note on each run, because a later pass will go on from this one."""

    keep_ns: int
    """The records of a run that is sent are wanted too, until its log's clock is this far past it."""
    postponed: Collection[bytes] = ()
    """The keys of runs that are not built in this pass. Only their new records are wanted."""
    old_lines: Mapping[tuple[int, int], int] = field(default_factory=dict)
    old_before_ns: int = 0
    """A run was dealt with before if it ended before this, and lies within `old_lines` of each section."""

    def is_old(self, records: list[Any], last_ns: int) -> bool:
        return last_ns < self.old_before_ns and all(
            at.line <= self.old_lines.get((at.source, at.offset), 0) for at in map(_position, records)
        )


class BuildRules(Struct, frozen=True):
    options: SpanOptions
    selection: Selection
    readiness: Readiness
    keeping: KeepRules | None = None
    measure: Measure | None = None
    """Gives each run's figures for the metrics. It needs `keeping`."""


class Built(Struct):
    """What building some runs showed."""

    counts: TraceCounts = field(default_factory=TraceCounts)
    records_without_trace: int = 0
    caveats: set[str] = field(default_factory=set)
    findings: Findings = field(default_factory=Findings)
    notes: list[tuple[RunNote, KeptRecords | None]] = field(default_factory=list)
    figures: dict[tuple[bytes, bytes], Figures] = field(default_factory=dict)
    """What `BuildRules.measure` gave, by the key of the run and the id of its root span."""

    def add(self, other: "Built") -> None:
        """The notes and figures are not added: they grow with the runs."""
        self.counts += other.counts
        self.records_without_trace += other.records_without_trace
        self.caveats |= other.caveats
        self.findings.merge(other.findings)


def build(scratch: Scratch, rules: BuildRules, task: tuple[spill.Partition, Consumer[T]]) -> tuple[T, Built]:
    (partition, consumer), built = task, Built()
    return consumer(_runs(spill.load(scratch, partition), rules, built)), built


def _runs(loaded: dict[bytes, spill.SpilledRun], rules: BuildRules, built: Built) -> Iterator[Run]:
    keeping, readiness = rules.keeping, rules.readiness
    for key, spilled in loaded.items():
        records = spilled.decoded(key)
        # Only a note that is kept needs counts of its own.
        note = RunNote(key, counts=TraceCounts() if keeping else built.counts, records=len(records))
        if keeping or readiness.waits.settle_ns:
            note.logs = sorted(set(map(_source, records)))
            note.first_ns, note.last_ns = min(map(_time, records)), max(map(_time, records))
        if spilled.too_large:
            built.findings.add(_too_large(key, spilled.records, records[0]))
        elif keeping and key in keeping.postponed:
            note.waiting.append(RunStatus("going", note.last_ns))
        elif keeping and keeping.is_old(records, note.last_ns):
            deque(wanted_runs(note, records, rules, Built(), may_wait=False), maxlen=0)
        else:
            yield from wanted_runs(note, records, rules, built)
        if keeping:
            recent = note.last_ns + keeping.keep_ns > readiness.clock_of(note.logs, note.last_ns).logged_ns
            keeps = (note.waiting or recent) and not spilled.too_large
            built.counts += note.counts
            built.notes.append((note, _kept(spilled, records) if keeps else None))


def wanted_runs(
    note: RunNote, records: list[Any], rules: BuildRules, built: Built, *, may_wait: bool = True
) -> Iterator[Run]:
    """The runs that some records make, if they are wanted and ready. They are counted in the note."""
    log_format, run_id = split_key(note.key)
    readiness, whole, last_read = rules.readiness, None, None
    may_wait = may_wait and readiness.waits.settle_ns > 0
    for whole in log_format.build(run_id, records, rules.options):
        if not whole.over:
            clock = readiness.clock_of(note.logs or list(set(map(_source, records))), whole.last_record_ns)
            log_format.judge_silence(whole, clock.logged_ns, rules.options)
        # A run that is filtered out waits too: it may yet come to match.
        waits = may_wait and _waits(note, _status(whole), readiness)
        if rules.keeping:
            note.trace_ids.append(bytes.fromhex(whole.trace.trace_id))
            note.ready += () if waits else [bytes.fromhex(whole.trace.root.span_id)]
        # A run is measured as it was, before the policy samples it or drops attributes.
        figures, filtered = rules.measure and not waits and rules.measure(whole.trace), note.counts.filtered
        run = apply_policy(whole, rules.selection, rules.options, note.counts)
        if figures and note.counts.filtered == filtered:
            built.figures[note.key, note.ready[-1]] = figures
        if run is None:
            continue
        _count(run.trace, note.counts)
        if waits:
            note.counts.spans_held_back += len(run.trace.spans)
            note.counts.runs_held_back += not run.trace.fragment
            continue
        if run.trace.caveat:
            built.caveats.add(run.trace.caveat)
        if rules.keeping:
            last_read, linked = last_read or max(map(_position, records)), run.trace.caveat is not None
            run.built_from = BuiltFrom(len(records), note.first_ns, note.last_ns, last_read, linked)
        yield run
        built.findings.extend(run.findings)
    if whole is None and not (
        rules.keeping and may_wait and _waits(note, RunStatus("going", note.last_ns), readiness)
    ):
        built.records_without_trace += len(records)
        message = f"a run's {count(len(records), 'record')} can make no span"
        built.findings.add(Finding(Code.NO_RECORDS, message, min(map(_position, records))))


def _status(run: Run) -> RunStatus:
    if not run.over:
        return RunStatus("nothing" if run.over is None else "going", run.last_record_ns)
    return RunStatus("over unless retried" if run.may_be_retried else "over", run.last_record_ns)


def _waits(note: RunNote, status: RunStatus, readiness: Readiness) -> bool:
    if waits := readiness.ready_at(status, note.logs) > readiness.now_ns:
        note.waiting.append(status)
    return waits


def _count(trace: Trace, counts: TraceCounts) -> None:
    counts.traces += 1
    counts.fragments += trace.fragment
    counts.reconstructed += trace.caveat is not None
    counts.unwatched += attr.AT_MODEL_CALLS_PARTIAL in trace.spans[0].attributes
    counts.spans += len(trace.spans)
    for span in trace.model_calls:
        counts.model_calls += 1
        counts.model_calls_with_usage += not attr.USAGE.isdisjoint(span.attributes)


def _kept(spilled: spill.SpilledRun, records: list[Any]) -> KeptRecords:
    """The sections are left unnamed: only the main process knows their names."""
    sections = {(record.position.source, record.position.offset): ("", 0) for record in records}
    return KeptRecords(list(dict.fromkeys(spilled.arrays)), sections)


def _too_large(key: bytes, records: int, first: Any) -> Finding:
    limits = f"{spill.MAX_RUN_RECORDS:,} records or {spill.MAX_RUN_BYTES >> 20} MiB"
    message = f"run {quote(split_key(key)[1])} has {records:,} records; one over {limits} is left out"
    return Finding(Code.RUN_TOO_LARGE, message, first.position)
