"""What `show`, `stats`, `report` and `rows` share: flags, reading the input, printing, and the exit code."""

import os
import shutil
import signal
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import click

from agenttrace_export.api.options import ReadOptions, resolve_options
from agenttrace_export.api.overwriting import refuse_overwriting
from agenttrace_export.api.summary import Exit
from agenttrace_export.cli.console import Console, Interrupted, describe
from agenttrace_export.cli.options import shared_options, value, values
from agenttrace_export.cli.stdio import discard_output, write_out
from agenttrace_export.files.output import OutputFile
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.errors import FatalError
from agenttrace_export.model.prices import Price, Prices
from agenttrace_export.model.text import count, printable
from agenttrace_export.model.trace import Trace
from agenttrace_export.pipeline.build import OverTraces
from agenttrace_export.pipeline.passes import Pass
from agenttrace_export.pipeline.policy import drop_attributes, in_sample, selection_hints
from agenttrace_export.stats.baseline import read_baseline
from agenttrace_export.stats.statistics import GROUPINGS, CountingRules, Statistics
from agenttrace_export.views.transcript import TOLD

T = TypeVar("T")
Digest = Callable[[Iterator[Trace]], T]

_PIPED_WIDTH, _NARROWEST, _WIDEST = 80, 60, 140
_SHOWN_TEXT = TOLD | attr.CONTENT | {attr.ERROR_TYPE, attr.FLINK_JOB_ID}

_PRICE_HELP = "What these models cost, in dollars per million input and output tokens."
_price_option = values("--price", "GLOB=IN,OUT", _PRICE_HELP, "prices", type=Price.parse)
_GROUPING = click.Choice(GROUPINGS, case_sensitive=False)
by_option = value("--by", "WHAT", "Also group the runs by key, hour, day or job.", type=_GROUPING)
baseline_option = value("--baseline", "FILE", "Compare with what an earlier stats --json printed.")
_SETTLE_HELP = "Leave out, and count, the runs that are not over and logged in the last AGE, such as 10m."
_settle_option = value("--settle", "AGE", _SETTLE_HELP)


def view_command(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of every view, and end it with a message for each failure that we expect."""
    return _settle_option(_price_option(shared_options(_ending_on_failure()(command))))


@contextmanager
def _ending_on_failure() -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, FatalError) as error:
        _end(Exit.FAILED, describe(error))
    except Interrupted as interrupt:
        _end(interrupt.exit_code, str(interrupt))


def _end(exit_code: int, error: str | None) -> NoReturn:
    if error:
        click.echo(printable(f"Error: {error}"), err=True)
    sys.exit(exit_code)


class View:
    """Figures come from whole runs, so --sample and --drop-attribute are applied here, after the pass."""

    def __init__(self, paths: tuple[str, ...], options: dict[str, Any]) -> None:
        self._output, baseline = options.get("output", ""), options.get("baseline")
        self.console = Console(quiet=options["quiet"], verbose=options["verbose"])
        self.counting = CountingRules(Prices(options["prices"]), options.get("by"))
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
        self.width = min(max(columns, _NARROWEST), _WIDEST)
        self.coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        try:
            self.options = given = resolve_options(cast(ReadOptions, options))
            selection, spans = replace(given.selection, sample=1), replace(given.spans, drop_attributes=())
            self.the_pass = Pass(list(paths), replace(given, selection=selection, spans=spans), self.console)
            refuse_overwriting(self.the_pass.sources, output=self._output, also_read={"--baseline": baseline})
            self.baseline = None if baseline is None else read_baseline(baseline)
        except ValueError as error:
            raise click.UsageError(printable(str(error))) from None
        self.in_sample: Callable[[Trace], bool] = partial(in_sample, share=given.selection.sample)

    def output_file(self) -> "closing[OutputFile]":
        return closing(OutputFile(self._output, inputs=[source.location for source in self.the_pass.sources]))

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.console.working():
            try:
                yield
            except sqlite3.Error as error:
                raise FatalError(f"cannot sort in the temporary directory: {error}") from error

    def read(self, next_digest: Callable[[], Digest[T]], gather: Callable[[T], object]) -> None:
        """Workers digest the traces, some at a time, and this process gathers what they make."""
        globs = self.options.spans.drop_attributes

        def next_consumer() -> OverTraces[T]:
            return OverTraces(partial(_without_text, globs, next_digest()) if globs else next_digest())

        with self.working(), closing(self.the_pass.run(next_consumer)) as parts:
            for part in parts:
                gather(part)

    @property
    def notes(self) -> list[str]:
        """What the flags left out."""
        counts = self.the_pass.counts
        notes = [f"{hint}." for hint in selection_hints(counts, self.options.selection)]
        if counts.filtered and not counts.traces:
            notes.append(f"No run matches the filters; the input holds {counts.runs_filtered:,}.")
        if counts.runs_held_back:
            notes.append(f"--settle left out {count(counts.runs_held_back, 'run')} still in flight.")
        if self.options.selection.sample < 1:
            notes.append("The figures cover every run; --sample thins only the runs that are listed.")
        return notes

    def verdict(self, breaches: Iterable[str] = ()) -> tuple[int, str | None]:
        if loss := self.the_pass.loss():
            return Exit.FAILED, loss
        if self.the_pass.found_no_run:
            return Exit.NO_RUNS, self.the_pass.why_no_run()
        message = "; ".join(breaches)
        return (Exit.GATE, message) if message else (Exit.OK, None)

    def finish(self, breaches: Iterable[str] = (), noted: Statistics | None = None) -> NoReturn:
        """Diagnostics follow the answer, and the reason for a failure is the last line.

        `noted` is given if the answer had the notes on these statistics, which are then not repeated.
        """
        told = noted.by["caveats"] if noted else ()
        self.console.diagnostics(self.the_pass.diagnostics(), self.the_pass.diagnostic_counts(), told)
        for note in () if noted and noted.time_range else self.notes:
            self.console.note(note)
        _end(*self.verdict(breaches))


def print_answer(texts: Iterable[str]) -> None:
    try:
        write_out(texts)
    except KeyboardInterrupt:
        discard_output()
        _end(128 + signal.SIGINT, None)


def _without_text(globs: tuple[str, ...], digest: Digest[T], traces: Iterator[Trace]) -> T:
    """Apply --drop-attribute to text alone, since figures need the rest. The page hides that too."""

    def dropped(trace: Trace) -> Trace:
        needed = [{k: v for k, v in span.attributes.items() if k not in _SHOWN_TEXT} for span in trace.spans]
        drop_attributes(trace, globs)
        for span, attributes in zip(trace.spans, needed, strict=True):
            span.attributes |= attributes
        return trace

    return digest(map(dropped, traces))
