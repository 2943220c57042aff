"""A pass that goes on from where the last one ended: it reads the new bytes, and the runs still open.

It looks at the files and plans what to read (`state.planning`), scans and links that, puts back the kept
records of the runs that have grown or fallen due, and builds those. Nothing of this is stored until `commit`.

The result is always that of a pass over everything. Where the progress cannot promise that, every log is
read again from its beginning, and the ledger keeps anything from being sent twice.
"""

import time
from collections.abc import Callable, Collection, Generator, Iterator
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from msgspec import structs

from agenttrace_export.api.account import Account
from agenttrace_export.api.inputs import Inputs
from agenttrace_export.model.diagnostics import Code, Finding
from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.runs import RunNote, TraceCounts
from agenttrace_export.model.text import count
from agenttrace_export.model.times import SECOND
from agenttrace_export.pipeline import spill
from agenttrace_export.pipeline.build import BuildRules, Built, Consumer, KeepRules
from agenttrace_export.pipeline.passes import Observer, Pass
from agenttrace_export.pipeline.readiness import NEVER, Clock, Readiness
from agenttrace_export.pipeline.streams import may_be_same
from agenttrace_export.read.names import sounds_compressed
from agenttrace_export.state.files import COPYING_NS, FileMatcher
from agenttrace_export.state.ledger import Ledger
from agenttrace_export.state.planning import KnownLog, Sighting, plan_reading
from agenttrace_export.state.progress import Progress, SavedStream

T = TypeVar("T")

# However short --settle is, a writer gets this long to finish a line, and a late record to come.
LEAST_WAIT_NS = 600 * SECOND
# An open run with this many records is built again only once it has grown by a quarter, or has been quiet
# for this long per record. So following a long run takes time in proportion to its length.
LONG_RUN_RECORDS = 2500
_QUIET_PER_RECORD_NS = 2 * SECOND // 1000


class IncrementalPass:
    """Take all that `run` yields, and `commit` once the destination has answered for it."""

    def __init__(
        self, inputs: Inputs, progress: Progress, ledger: Ledger, account: Account, observer: Observer
    ) -> None:
        """Raises `InputMovedError` if files are rotated just now, here or in `run`."""
        self._inputs, self._progress, self._ledger = inputs, progress, ledger
        self._account, self._export, self._observer = account, account.plan, observer
        self._options = options = self._export.pass_options
        self._wait_ns = max(options.waits.settle_ns, LEAST_WAIT_NS)
        self._files, discovery = inputs.look(progress.database)
        try:
            self._export.refuse_to_overwrite(discovery.sources)
        except ValueError as error:
            raise FatalError(str(error)) from None
        self.the_pass = Pass(discovery, options, observer)
        sightings = list(filter(inputs.owns, progress.sightings))
        self._matcher = FileMatcher(progress.logs, sightings, options.input.encoding)
        self._matcher.examine(self._files)
        first_free, retry = progress.coverage.next_number, self._export.retry_faulty
        self._plan = plan = plan_reading(
            progress.logs, first_free, self._files, sightings, inputs.owns, retry_faulty=retry
        )
        # A listing may miss a file that is renamed meanwhile, and a sound log would then seem lost or new.
        expected = {log.number for log in progress.logs if log.gone_since is None}
        if sightings or plan.present.keys() != expected:
            self._inputs.check_unmoved(self._progress.database, self._files, plan.logs.values())
        self._open = {note.key: note for note in filter(self._is_ours, progress.open_runs())}
        """The runs that earlier passes left open, and that this one has not built again."""
        self._rebuilt: list[bytes] = []
        self._postponed: set[bytes] = set()
        self._streams: dict[bytes, SavedStream] = {}
        self._read_again = False
        """Whether every log is read from its beginning."""
        counted = [plan.logs[number].counts for number in plan.held] + [n.counts for n in self._open.values()]
        account.counts = account.counts_before = sum(counted, TraceCounts())
        account.due_ns = time.time_ns() + COPYING_NS if plan.being_copied else NEVER
        account.unread_bytes = sum((each.size or 0) - each.start for each in map(plan.source_of, plan.unread))
        account.figures.clear()
        self.half_written = [file.source.name for file in plan.being_copied]
        """The logs whose last record was left for a later pass."""

    def _is_ours(self, note: RunNote) -> bool:
        """The run of another command is left to it, unless nothing remains of that command's log."""
        logs = [self._plan.logs[number] for number in note.logs if number in self._plan.logs]
        is_read = any(log.number in self._plan.held or self._inputs.owns(log) for log in logs)
        return is_read or all(map(self._inputs.may_adopt, logs))

    def run(self, next_consumer: Callable[[], Consumer[T]]) -> Generator[T, None, None]:
        """As `Pass.run` does, for the runs that are new, have grown, or have waited long enough."""
        try:
            self._progress.begin_staging()
            rules = self._read()
            for value, built in self.the_pass.build(rules, next_consumer, bool):
                self._take(built)
                yield value
        finally:
            self.the_pass.close()

    def count_reading(self) -> None:
        """Add to the account what has been read. The counts of runs go there as they change."""
        account = self._account
        account.add_reading(self.the_pass)
        account.newest_record_ns = max((log.logged_ns for log in self._plan.logs.values()), default=0)
        account.why_no_run = account.why_no_run and self._why_no_run()

    def _why_no_run(self) -> str | None:
        if self._account.counts.found_any:
            return None
        read_nothing = self._plan.present and not self._plan.unread
        return (read_nothing and self._progress.coverage.why_no_run) or self.the_pass.why_no_run()

    def _read(self) -> BuildRules:
        """Fill the spill with the records of every run that is to be built, and say how to build them."""
        plan, progress = self._plan, self._progress
        lines_read = {number: log.lines for number, log in plan.logs.items() if log.bookmark}
        touched = self._go_on() if progress.covers_selection else None
        keeping = KeepRules(self._wait_ns, self._postponed)
        if touched is None:
            keeping = self._start_over(lines_read)
        self.the_pass.scanned.findings.extend([*plan.losses, *self._runs_under_other_options()])
        clocks = ((number, log.location, self._clock_of(log)) for number, log in plan.logs.items())
        self._readiness = Readiness(self._options.waits, time.time_ns(), clocks)
        self._restore(self._to_build(touched or {}))
        self._note_sightings()
        self._note_relinking()
        options = self._options
        return BuildRules(options.spans, options.selection, self._readiness, keeping, self._export.measure)

    def _note_relinking(self) -> None:
        """Linking a log again may move a span that was sent to another trace. The ledger must look for it."""
        coverage = self._progress.coverage
        if (self._read_again or self._progress.is_new) and not self._ledger.is_empty:
            coverage.relinked_until_ns = max((stream.last_ns for stream in self._streams.values()), default=0)
            self._ledger.forget_index()
        self._ledger.begin_pass(self.the_pass.built.findings, coverage.relinked_until_ns)

    def _go_on(self) -> dict[bytes, int] | None:
        """Read what is new. Returns how many records each earlier run gains, or None to start over."""
        plan, progress, the_pass = self._plan, self._progress, self.the_pass
        resumed = {number for number in plan.unread if plan.logs[number].bookmark}
        self._scan(plan.unread, from_start=False)
        saved, known = {}, progress.stream_keys() if the_pass.streams else []
        for key, stretches in the_pass.streams.items():
            for other in (other for other in known if may_be_same(key, other)):
                stream = progress.stream(other)
                earlier = {each.section.source for each in stretches if each.earliest_ns < stream.last_ns}
                in_sequence = resumed & {stream.log} if other == key else resumed
                # A pass over everything would link these records before some that the linker has seen.
                if stream.log in plan.held and earlier - in_sequence:
                    return None
                if other == key:
                    saved[key] = stream
        self._link(saved)
        touched, files = {}, [] if progress.is_new else the_pass.scanned.files
        for key, records in spill.run_sizes(the_pass.scratch, files):
            if note := progress.note(key):
                if not progress.has_records(key) and plan.held.intersection(note.logs):
                    return None
                touched[key] = records
        return touched

    def _start_over(self, lines_read: dict[int, int]) -> KeepRules:
        """Read every log from its beginning. `lines_read` says how far earlier passes had read each."""
        plan, self._read_again = self._plan, True
        self.the_pass.close()
        self.the_pass = Pass(self.the_pass.discovery, self._options, self._observer)
        self._scan(list(plan.present), from_start=True)
        self._link({})
        for number in plan.held:
            self._account.counts -= plan.logs[number].counts
            plan.logs[number].counts = TraceCounts()
        # What the logs still hold has been read again. Only the rest must come from the progress.
        scanned = self.the_pass.scanned
        whole = {number for number in plan.present if lines_read.get(number)} - scanned.faulty
        oldest_open_ns = min((note.first_ns for note in self._open.values()), default=NEVER)
        kept = filter(self._is_ours, self._progress.notes_with_records())
        self._restore([note.key for note in kept if not whole.issuperset(note.logs)])
        for key in list(self._open):
            self._reopen(key)
        if not self._progress.covers_selection:
            return KeepRules(self._wait_ns)
        # A run that was sent could come out as another, if its beginning is gone or linking has changed.
        old_lines = {at: lines_read.get(at[0], 0) - before for at, (_, before) in scanned.starts.items()}
        return KeepRules(self._wait_ns, (), old_lines, oldest_open_ns)

    def _scan(self, numbers: list[int], *, from_start: bool) -> None:
        plan, scanned = self._plan, self.the_pass.scanned
        self.the_pass.scan([plan.source_of(number, from_start=from_start) for number in numbers])
        for number in numbers:
            log = plan.logs[number]
            bookmark, log.lines = scanned.bookmarks.get(number, (None, 0))
            log.tail_reported &= bookmark == log.bookmark and not from_start
            log.bookmark = bookmark
            log.logged_ns = scanned.periods.get(number, (0, log.logged_ns))[1]
            self._matcher.note_ending(log, plan.present[number].source)
        # The bookmark stays before a torn record, so if its end does come, nothing is lost.
        self.the_pass.scan([replace(plan.source_of(number), growing=False) for number in self._torn()])
        if scanned.faulty:
            self._inputs.check_unmoved(self._progress.database, self._files, plan.logs.values())
        for number in scanned.faulty:
            plan.logs[number].bookmark = None

    def _torn(self) -> Iterator[int]:
        """The logs whose half-written last record nobody seems to be writing any more."""
        for number, file in self._plan.present.items():
            if (log := self._plan.logs[number]).has_unreported_tail:
                # A writer keeps a renamed file open only until it is told, and compressing takes little time.
                wait_ns = COPYING_NS if log.renamed or sounds_compressed(log.name) else self._wait_ns
                due_ns = 0 if file.ended else self._clock_of(log).quiet_since_ns + wait_ns
                if due_ns <= time.time_ns():
                    log.tail_reported = True
                    yield number
                else:
                    self._account.due_ns = min(self._account.due_ns, due_ns)
                    self.half_written.append(log.name)

    def _clock_of(self, log: KnownLog) -> Clock:
        gone_ns = log.gone_since * SECOND if log.gone_since else None
        return Clock(log.logged_ns, log.modified_ns or gone_ns)

    def _link(self, saved: dict[bytes, SavedStream]) -> None:
        linkers = self.the_pass.link({key: stream.linker for key, stream in saved.items()})
        self._streams = {}
        for key, stretches in self.the_pass.streams.items():
            latest = max(stretches, key=lambda stretch: (stretch.latest_ns, stretch.earliest_ns))
            # A record that is dated in the future must not make every later file seem out of order.
            last_ns = latest.latest_ns if latest.latest_ns < time.time_ns() + 86400 * SECOND else 0
            last_ns = max(last_ns, saved[key].last_ns if key in saved else 0)
            self._streams[key] = SavedStream(latest.section.source, last_ns, linkers[key])

    def _runs_under_other_options(self) -> Iterator[Finding]:
        """Report the open runs that other options saved, and whose logs are gone.

        Their records are of no use to this pass, since options decide what a record holds.
        """
        progress, missing = self._progress, set[bytes]()
        for other in progress.others if progress.is_new else ():
            if notes := other.open_runs():
                files = [structs.replace(file, fits=[], sightings=[]) for file in self._files]
                FileMatcher(other.logs, [], self._options.input.encoding).examine(files)
                gone = {log.number for log in other.logs if self._inputs.may_adopt(log)}
                gone -= {fit.log for file in files for fit in file.fits}
                missing |= {note.key for note in notes if gone.intersection(note.logs)}
        if missing:
            message = (
                f"other options saved {count(len(missing), 'unfinished run')} whose log is gone; "
                "to send what was saved, rerun with those options and --settle 0s"
            )
            yield Finding(Code.LOG_REPLACED, message)

    def _to_build(self, touched: dict[bytes, int]) -> set[bytes]:
        """The earlier runs that have gained records or have waited long enough, except long ones."""
        keys, now_ns = set(touched), self._readiness.now_ns
        for key, note in self._open.items():
            if gained := touched.get(key):
                note = structs.replace(note, unbuilt_records=note.unbuilt_records + gained, grew_at_ns=now_ns)
            is_long = note.records >= max(LONG_RUN_RECORDS, 4 * note.unbuilt_records)
            if (due_ns := self._due_ns(note)) <= now_ns:
                keys.add(key)
            elif is_long or not gained:
                self._account.due_ns = min(self._account.due_ns, due_ns)
                keys.discard(key)
                self._postponed.update([key] if gained else [])
        return keys

    def _due_ns(self, note: RunNote) -> int:
        if not note.unbuilt_records:
            return min(self._readiness.ready_at(status, note.logs) for status in note.waiting)
        waits = self._readiness.waits
        quiet_ns = min(note.records * _QUIET_PER_RECORD_NS, waits.settle_ns)
        return note.grew_at_ns + quiet_ns if waits.grace_ns else 0

    def _restore(self, keys: Collection[bytes]) -> None:
        """Put the kept records of these runs back in the spill."""
        writer, scanned = spill.SpillWriter(self.the_pass.scratch), self.the_pass.scanned
        for key in sorted(keys):
            for kept in self._progress.records(key):
                for array in kept.arrays:
                    writer.add_encoded(key, 1, array)
                for section, start in kept.sections.items():
                    scanned.starts.setdefault(section, start)
            if key in self._open:
                self._reopen(key)
        scanned.files += writer.finish()

    def _reopen(self, key: bytes) -> None:
        self._account.counts -= self._open.pop(key).counts
        self._rebuilt.append(key)

    def _note_sightings(self) -> None:
        """Before anything is sent, note what was read, so that it cannot vanish unseen if this pass fails."""
        plan, periods = self._plan, self.the_pass.scanned.periods
        logs = [plan.logs[number] for number in plan.unread if number in periods]
        new = [Sighting(log.name, log.location, log.root, log.bookmark) for log in logs if log.bookmark]
        renewed = {each for log in logs if log.bookmark for each in plan.present[log.number].sightings}
        others = [each for each in self._progress.sightings if each not in renewed]
        self._progress.write_sightings(others + new)
        self._progress.database.commit()

    def _take(self, built: Built) -> None:
        """Count the runs of one partition, and set their notes aside."""
        plan, notes = self._plan, built.notes
        for place, (note, kept) in enumerate(notes):
            if kept:
                kept.sections = {section: self.the_pass.scanned.starts[section] for section in kept.sections}
            earlier = self._progress.note(note.key)
            if earlier and note.key in self._postponed:
                earlier.logs = sorted({*earlier.logs, *note.logs})
                earlier.last_ns = max(earlier.last_ns, note.last_ns)
                earlier.unbuilt_records += note.records
                earlier.grew_at_ns = self._readiness.now_ns
                notes[place] = earlier, kept
                continue
            if self._export.measure:
                self._measure_once(note, earlier, built)
            if earlier and not earlier.waiting:
                self._remove_from_counts(earlier)
            # The run is counted with the last of its logs, which must not be gone, or a stale copy.
            note.logs.sort(key=lambda number: plan.logs[number].logged_ns if number in plan.held else -1)
            self._account.counts += note.counts
            if note.waiting:
                self._account.due_ns = min(self._account.due_ns, self._due_ns(note))
            elif home := plan.logs.get(note.logs[-1]):
                home.counts += note.counts
        self._progress.stage(notes)
        for name, amount in chain.from_iterable(built.figures.values()):
            self._account.figures[name] += amount  # type: ignore[assignment]

    def _measure_once(self, note: RunNote, earlier: RunNote | None, built: Built) -> None:
        """Drop the figures of the traces that an earlier pass found ready, under whatever options."""
        for before in filter(None, (earlier, *(other.note(note.key) for other in self._progress.others))):
            # Format 2 did not list them, but every trace of a closed run was ready.
            was_ready = before.ready or ([] if before.waiting else note.ready)
            for root_id in was_ready:
                built.figures.pop((note.key, root_id), None)
            note.ready = list({*note.ready, *was_ready})

    def _remove_from_counts(self, earlier: RunNote) -> None:
        """Take a run that was closed, and is built again, out of the counts of its log."""
        home = self._plan.logs.get(earlier.logs[-1])
        if home and not (self._read_again and home.number in self._plan.held):
            home.counts -= earlier.counts
            self._account.counts -= earlier.counts if home.number in self._plan.held else TraceCounts()

    def commit(self) -> None:
        progress, plan, retention_seconds = self._progress, self._plan, self._export.retention_seconds
        self._ledger.mark_changes_reported()
        progress.coverage.why_no_run = self._why_no_run()
        others = [each for each in progress.sightings if not self._inputs.owns(each)]
        progress.write_sightings([*others, *self._first_records()])
        progress.commit(plan, self._streams, self._rebuilt, min(self._wait_ns / SECOND, retention_seconds))
        # After a loss, a log may seem gone only because it could not be read.
        if self._account.counts.found_any and not self.the_pass.loss():
            progress.sweep_if_due(retention_seconds)
        logs = {file.location: plan.logs[number] for number, file in plan.present.items()}
        for spool in self._inputs.spools:
            spool.cut(logs[spool.name], self._options.input.encoding)

    def _first_records(self) -> Iterator[Sighting]:
        """A log whose first record is half written has no bookmark to be known by."""
        for number, file in self._plan.present.items():
            log = self._plan.logs[number]
            if log.has_unreported_tail and not log.lines and (end := self._matcher.end_of(file.source)):
                yield Sighting(log.name, log.location, log.root, end)
