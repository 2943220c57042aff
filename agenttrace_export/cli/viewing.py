"""What `show`, `stats`, `report` and `rows` share: flags, reading the input, printing, and the exit code."""

import io
import json
import os
import shutil
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

import click
import msgspec
from rich.console import Console as RichConsole
from rich.text import Text

from agenttrace_export.api.options import ReadOptions, resolve_options
from agenttrace_export.api.overwriting import refuse_overwriting
from agenttrace_export.api.summary import Exit
from agenttrace_export.cli.console import Console, Interrupted, describe
from agenttrace_export.cli.options import value, values
from agenttrace_export.cli.stdio import discard_output, write_out
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.errors import FatalError, reason
from agenttrace_export.model.prices import Price, Prices
from agenttrace_export.model.text import count, printable
from agenttrace_export.model.trace import Trace
from agenttrace_export.pipeline.build import OverTraces
from agenttrace_export.pipeline.passes import Pass
from agenttrace_export.pipeline.policy import drop_attributes, in_sample, selection_hints
from agenttrace_export.stats.baseline import Comparison, SavedStats, compare
from agenttrace_export.stats.document import FORMAT_VERSION, document
from agenttrace_export.stats.statistics import GROUPINGS, CountingRules, Statistics
from agenttrace_export.views.transcript import TOLD

T = TypeVar("T")
Digest = Callable[[Iterator[Trace]], T]

_PIPED_WIDTH, _NARROWEST, _WIDEST = 80, 60, 140
_SHOWN_TEXT = TOLD | attr.CONTENT | {attr.ERROR_TYPE, attr.FLINK_JOB_ID}

_PRICE_HELP = "What these models cost, in dollars per million input and output tokens."
price_option = values("--price", "GLOB=IN,OUT", _PRICE_HELP, "prices", type=Price.parse)
_GROUPING = click.Choice(GROUPINGS, case_sensitive=False)
by_option = value("--by", "WHAT", "Also group the runs by key, hour, day or job.", type=_GROUPING)
baseline_option = value("--baseline", "FILE", "Compare with what an earlier stats --json printed.")
_SETTLE_HELP = "Leave out, and count, the runs that are not over and logged in the last AGE, such as 10m."
settle_option = value("--settle", "AGE", _SETTLE_HELP)


class ViewCommand:
    """Figures come from whole runs, so --sample and --drop-attribute are applied here, after the pass."""

    def __init__(
        self,
        paths: tuple[str, ...],
        options: dict[str, Any],
        output: str | None = None,
        baseline: str | None = None,
    ) -> None:
        self.console = Console(quiet=options.pop("quiet"), verbose=options.pop("verbose"))
        self.counting = CountingRules(Prices(options.pop("prices")), options.pop("by", None))
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH
        self.width = min(max(columns, _NARROWEST), _WIDEST)
        with self.failures():
            try:
                self.options = given = resolve_options(cast(ReadOptions, options))
                whole = replace(
                    given,
                    selection=replace(given.selection, sample=1),
                    spans=replace(given.spans, drop_attributes=()),
                )
                self.the_pass = Pass(list(paths), whole, self.console)
                refuse_overwriting(self.the_pass.sources, output=output, also_read={"--baseline": baseline})
                self._baseline = None if baseline is None else read_baseline(baseline)
            except ValueError as error:
                raise click.UsageError(printable(str(error))) from None
        self.in_sample: Callable[[Trace], bool] = partial(in_sample, share=given.selection.sample)

    @contextmanager
    def failures(self) -> Iterator[None]:
        """End the command with a message for each failure that we expect."""
        try:
            yield
        except (FileNotFoundError, FatalError) as error:
            self.end(Exit.FAILED, describe(error))
        except Interrupted as interrupt:
            self.end(interrupt.exit_code, str(interrupt))

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.failures(), self.console.working():
            yield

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

    def comparison(self, statistics: Statistics) -> Comparison | None:
        if self._baseline is None:
            return None
        return compare(self._baseline, msgspec.convert(document(statistics), SavedStats))

    def verdict(self, breaches: Iterable[str] = ()) -> tuple[int, str | None]:
        if loss := self.the_pass.loss():
            return Exit.FAILED, loss
        if self.the_pass.found_no_run:
            return Exit.NO_RUNS, self.the_pass.why_no_run()
        message = "; ".join(breaches)
        return (Exit.GATE, message) if message else (Exit.OK, None)

    def finish(
        self, breaches: Iterable[str] = (), *, notes_shown: bool = False, told: Collection[str] = ()
    ) -> NoReturn:
        """Diagnostics follow the answer, and the reason for a failure is the last line."""
        self.console.diagnostics(self.the_pass.diagnostics(), self.the_pass.diagnostic_counts(), told)
        for note in () if notes_shown else self.notes:
            self.console.note(note)
        self.end(*self.verdict(breaches))

    def end(self, exit_code: int, error: str | None) -> NoReturn:
        if error:
            self.console.error(error)
        sys.exit(exit_code)

    def print(self, lines: Iterable[Text]) -> None:
        painter = RichConsole(file=io.StringIO(), force_terminal=True, soft_wrap=True)

        def painted(line: Text) -> str:
            with painter.capture() as capture:
                painter.print(line)
            return capture.get()

        coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        self.write(painted(line) if coloured else f"{line.plain}\n" for line in lines)

    def write(self, texts: Iterable[str]) -> None:
        try:
            with self.failures():
                write_out(texts)
        except KeyboardInterrupt:
            discard_output()
            self.end(Interrupted(signal.SIGINT).exit_code, None)


def _without_text(globs: tuple[str, ...], digest: Digest[T], traces: Iterator[Trace]) -> T:
    """Apply --drop-attribute to text alone, since figures need the rest. The page hides that too."""

    def dropped(trace: Trace) -> Trace:
        needed = [{k: v for k, v in span.attributes.items() if k not in _SHOWN_TEXT} for span in trace.spans]
        drop_attributes(trace, globs)
        for span, attributes in zip(trace.spans, needed, strict=True):
            span.attributes |= attributes
        return trace

    return digest(map(dropped, traces))


def read_baseline(path: str) -> SavedStats:
    """Raises `ValueError` naming the fault."""
    try:
        # From bytes, this reads what any shell's redirection writes: UTF-8 or UTF-16, with or without a BOM.
        found = json.loads(saved := Path(path).read_bytes())
        if not (isinstance(found, dict) and found.get("format_version", 0) > FORMAT_VERSION):
            return msgspec.convert(found, SavedStats)
    except OSError as error:
        raise ValueError(f"cannot read --baseline {path}: {reason(error)}") from None
    except (ValueError, TypeError, msgspec.ValidationError, RecursionError) as error:
        why = error if saved.strip() else "it is empty, as it would be if this command's output went to it"
        raise ValueError(f"--baseline {path} is not the standard output of stats --json: {why}") from None
    raise ValueError(f"--baseline {path} was saved by a later agenttrace-export; upgrade, or save it again")
