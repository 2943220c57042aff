"""One pass over the input: scan, link and build, with the scratch space and the workers that they need."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeVar

from agenttrace_export.formats import flink
from agenttrace_export.formats.registry import FILE_PATTERNS
from agenttrace_export.model.diagnostics import Code, Diagnostic, Findings
from agenttrace_export.model.options import InputOptions, Selection, SpanOptions, WaitTimes, WorkOptions
from agenttrace_export.model.runs import TraceCounts
from agenttrace_export.model.text import count, listing
from agenttrace_export.pipeline import spill
from agenttrace_export.pipeline.build import BuildRules, Built, Consumer, build
from agenttrace_export.pipeline.copies import without_copies
from agenttrace_export.pipeline.executors import Cluster, Runner
from agenttrace_export.pipeline.link import Stream, in_tasks, link
from agenttrace_export.pipeline.readiness import Clock, Readiness
from agenttrace_export.pipeline.scan import Scanned
from agenttrace_export.pipeline.scratch import Scratch
from agenttrace_export.pipeline.streams import Stretch, join_copies
from agenttrace_export.pipeline.workers import WorkerPool, usable_cores
from agenttrace_export.read.discover import Discovery, discover
from agenttrace_export.read.pieces import PIECE_BYTES, divide
from agenttrace_export.read.sources import Source

T = TypeVar("T")

# Below this much spill, starting workers costs more than they save.
POOL_SPILL_BYTES = 4 << 20
# Buckets grow with the input. One past this size is spilled again, which keeps memory flat.
SPLIT_BYTES = 4 << 20


@dataclass(frozen=True)
class PassOptions:
    input: InputOptions
    work: WorkOptions
    spans: SpanOptions
    selection: Selection
    waits: WaitTimes = field(default_factory=WaitTimes)

    @property
    def patterns(self) -> tuple[str, ...]:
        return FILE_PATTERNS + self.input.include


class Observer:
    """Hears how the work is going. This one ignores it."""

    def progress(self, phase: str, done: int, total: int) -> None:
        """`total` is 0 while it is unknown."""

    def notice(self, message: str) -> None:
        """Something to know that is no fault of the input."""

    def waiting(self, message: str) -> None:
        """Something will be tried again. Called from any thread."""


class Pass:
    """`run` takes the three steps in turn. To take them yourself, close the pass afterwards.

    Its counts are true at every moment, so they can be reported after a failure or an interrupt.
    """

    def __init__(self, paths: list[str] | Discovery, options: PassOptions, observer: Observer) -> None:
        """Finds the inputs, and reads none. Raises `FileNotFoundError` for a missing path."""
        self.options = options
        self.discovery = paths if isinstance(paths, Discovery) else discover(paths, options.patterns)
        self.sources = self.discovery.sources
        if options.work.scheduler and any(source.size is None for source in self.sources):
            raise ValueError("--scheduler cannot read standard input or a pipe: the workers cannot see it")
        self.scanned = Scanned(options.input, options.spans)
        self.built = Built()
        self.finished = False
        """Whether every run has been built, so that the counts are totals."""
        self._observer = observer
        self._resources = ExitStack()
        self._runner: Cluster | WorkerPool | None = None

    def run(
        self, next_consumer: Callable[[], Consumer[T]], one_at_a_time: Callable[[], bool] = bool
    ) -> Generator[T, None, None]:
        """Yield what a consumer makes of each partition. Close the iterator to clean up early."""
        with closing(self):
            self.scan(self.sources)
            self.link()
            periods = self.scanned.periods
            clocks = (
                (each.number, each.location, Clock(periods.get(each.number, (0, 0))[1], each.modified_ns))
                for each in self.sources
            )
            readiness = Readiness(self.options.waits, time.time_ns(), clocks)
            rules = BuildRules(self.options.spans, self.options.selection, readiness)
            for value, _ in self.build(rules, next_consumer, one_at_a_time):
                yield value

    def start_workers(self) -> None:
        """If the input is large, let the workers start up while the caller prepares. Close the pass later."""
        if not self.options.work.scheduler and sum(each.size or 0 for each in self.sources) > PIECE_BYTES:
            self._runner_for(tasks=2)

    def scan(self, sources: list[Source]) -> None:
        """Read these sources into the spill."""
        scratch = self.scratch
        total, done = sum((source.size or 0) - source.start for source in sources), 0
        self._observer.progress("Reading", done, total)
        files = list(divide([source for source in sources if source.size is not None]))
        pipes = list(divide([source for source in sources if source.size is None]))
        for groups, runner in ((files, self._runner_for(len(files))), (pipes, Runner())):
            for size in self.scanned.scan(groups, runner, scratch):
                done += size
                self._observer.progress("Reading", done, total)

    @cached_property
    def streams(self) -> dict[bytes, list[Stretch]]:
        """After the scan: the records that name no run, by the key of their stream."""
        return join_copies(self.scratch, self.scanned.streams)

    def link(self, saved: Mapping[bytes, bytes] | None = None) -> dict[bytes, bytes]:
        """Give a run to each record that names none.

        With `saved`, the linkers go on from those states, and their new states are returned.
        """
        streams = (Stream(key, each, (saved or {}).get(key)) for key, each in sorted(self.streams.items()))
        tasks, link_some = list(in_tasks(streams)), partial(link, self.scratch, save=saved is not None)
        states: dict[bytes, bytes] = {}
        for _, (files, new_states) in self._runner_for(len(tasks)).map(link_some, tasks):
            self.scanned.files += files
            states |= new_states
        return states

    def build(
        self, rules: BuildRules, next_consumer: Callable[[], Consumer[T]], one_at_a_time: Callable[[], bool]
    ) -> Iterator[tuple[T, Built]]:
        """Yield what a consumer makes of each partition of the spill, and what building it showed.

        `next_consumer` is asked as each task is made, so a later task can profit from earlier results.
        """
        scanned, scratch = self.scanned, self.scratch
        scanned.files = without_copies(
            scanned.files, self._runner or Runner(), scratch, rules.options, scanned.findings
        )
        total, done = sum(file.offsets[-1] for file in scanned.files), 0
        runner = self._runner_for(total // spill.PARTITION_BYTES if total > POOL_SPILL_BYTES else 1)
        build_one = partial(build, scratch, rules)
        tasks = ((each, next_consumer()) for each in self._partitions(runner))
        for (partition, _), (value, built) in runner.map(build_one, tasks, one_at_a_time):
            self.built.add(built)
            done += partition.size
            self.finished = done == total
            yield value, built
            self._observer.progress("Building", done, total)
        self.finished = True

    def close(self) -> None:
        """End the workers and remove the spill."""
        self._resources.close()

    @cached_property
    def scratch(self) -> Scratch:
        return self._resources.enter_context(Scratch.lasting(self.options.work.spill_dir))

    def _runner_for(self, tasks: int) -> Runner:
        """The runner for a step with this many tasks. Workers stay for the next step."""
        if self._runner is None:
            # The spill comes first, so that it is removed after the workers have ended.
            _ = self.scratch
            workers = self.options.work.workers or usable_cores()
            if self.options.work.scheduler:
                self._runner = Cluster(self.options.work.scheduler)
            elif workers > 1 and tasks > 1:
                self._runner = WorkerPool(workers)
            else:
                return Runner()
            self._resources.callback(self._runner.close)
        return self._runner

    def _partitions(self, runner: Runner) -> Iterator[spill.Partition]:
        for partition in spill.partitions(self.scanned.files):
            if partition.size > SPLIT_BYTES:
                yield from spill.partitions(runner.call(spill.split, self.scratch, partition))
            else:
                yield partition

    @property
    def counts(self) -> TraceCounts:
        """The counts of all the traces in the input."""
        return self.built.counts

    @property
    def findings(self) -> Findings:
        findings = Findings()
        findings.merge(self.scanned.findings)
        findings.merge(self.built.findings)
        return findings

    @property
    def records_skipped(self) -> int:
        return self.scanned.records_skipped + self.built.records_without_trace

    def diagnostic_counts(self) -> dict[str, int]:
        return {code.value: number for code, number in sorted(self.findings.counts.items())}

    def diagnostics(self) -> list[Diagnostic]:
        return list(map(self.scanned.locate, self.findings.listed))

    def loss(self) -> str | None:
        """What of the input was left out, if anything was, beyond single broken records."""
        findings = self.findings
        for code, noun, fate in (
            (Code.UNREADABLE_FILE, "file", "could not be read to the end"),
            (Code.RUN_TOO_LARGE, "run", "could not be built"),
        ):
            if finding := findings.first(code):
                first = self.scanned.locate(finding)
                where = f"{first.file}: " if first.file else ""
                return f"{count(findings.counts[code], noun)} {fate} ({where}{first.message})"
        return None

    @property
    def found_no_run(self) -> bool:
        return not (self.counts.found_any or self.findings.counts[Code.RUN_TOO_LARGE])

    def why_no_run(self) -> str:
        if len(self.sources) > len(self.scanned.passed_over):
            return f"no runs found: {self.scanned.why_no_records()}"
        names = self.discovery.passed_over + self.scanned.passed_over
        total = self.discovery.passed_over_count + len(self.scanned.passed_over)
        passed = f", and passed over {listing(names[:10], total)}" if names else ""
        return (
            f"no runs found: no log file is there. We look for {', '.join(self.options.patterns)}{passed}; "
            f"add names with --include GLOB, or name a file itself. {flink.FORMAT.advice}"
        )
