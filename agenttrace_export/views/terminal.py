"""What `stats` prints, and what `show` prints under its trees."""

from collections.abc import Iterable, Iterator
from io import StringIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from agenttrace_export.model.text import count, printable
from agenttrace_export.stats.baseline import Comparison
from agenttrace_export.stats.statistics import LISTED, UNNAMED, Statistics
from agenttrace_export.stats.tally import Tally
from agenttrace_export.views import words
from agenttrace_export.views.tables import Table, comparison_table, tables

OUTCOME_STYLES = {"failed": "red", "unfinished": "yellow", "recovered": "cyan", "completed": "green"}
# Wider than this, the eye loses its row between the name and the numbers.
_WIDEST_TABLE = 100
_LEAST_COLUMN = 7

_CONSOLE = Console(file=StringIO(), force_terminal=True, soft_wrap=True)


def painted(lines: Iterable[Text], coloured: bool) -> Iterator[str]:
    def paint(line: Text) -> str:
        with _CONSOLE.capture() as capture:
            _CONSOLE.print(line)
        return capture.get()

    return (paint(line) if coloured else f"{line.plain}\n" for line in lines)


def wrapped(text: Text, width: int) -> Iterator[Text]:
    for line in text.wrap(_CONSOLE, width, overflow="fold"):
        line.rstrip()
        yield line


def note_lines(notes: Iterable[str], width: int) -> Iterator[Text]:
    for note in notes:
        for index, line in enumerate(wrapped(Text(printable(note), "dim"), width - 2)):
            yield Text.assemble(("  " if index else "· ", "dim"), line)


def headline(runs: Tally, width: int) -> Iterator[Text]:
    outcomes = Text(words.outcomes(runs), "bold")
    for outcome, style in OUTCOME_STYLES.items():
        outcomes.highlight_regex(rf"[\d,]+ {outcome}", style)
    yield from wrapped(outcomes, width)
    if runs.model_calls_with_usage:
        yield Text(", ".join(filter(None, [words.total_tokens(runs, " tokens"), words.cost(runs)])))


def statistics_lines(
    statistics: Statistics, comparison: Comparison | None, notes: list[str], width: int
) -> Iterator[Text]:
    yield from headline(statistics.runs, width)
    period = " to ".join(map(words.time, statistics.time_range))
    yield Text(f"{period}, {count(statistics.counts['spans'], 'span')}", "dim")
    yield from note_lines(notes, width)
    for table in (*(comparison_table(comparison)[:1] if comparison else ()), *tables(statistics)):
        yield from _aligned(table, width)
    yield from _error_lines(statistics, width)
    slowest = [
        [run.agent or UNNAMED, run.trace_id, words.run_length(run), run.outcome or ""]
        for run, _ in statistics.slowest
    ]
    if slowest:
        yield from _aligned(Table(["Slowest runs", "For show --run", "Took", "Outcome"], slowest), width)


def _error_lines(statistics: Statistics, width: int) -> Iterator[Text]:
    listing = statistics.errors
    if listing.rows:
        yield from (Text(), Text("Commonest errors", "bold"))
    for kind, errors in listing.rows[:LISTED]:
        line = Text.assemble(f"{errors.number:>7,}  {printable(kind.span)}  ", (printable(kind.type), "red"))
        fatal = f"  failed {count(errors.runs_failed, 'run')}" if errors.runs_failed else ""
        yield _fitted(line, width - len(fatal)).append(fatal, "bold")
        if errors.first.message:
            yield _fitted(Text(" " * 9 + printable(errors.first.message), "dim"), width)
    if (more := len(listing.rows) + listing.left_out - LISTED) > 0:
        yield Text(f"and {count(more, 'more kind')} of error; report lists them", "dim")


def _aligned(table: Table, width: int) -> Iterator[Text]:
    """Numbers keep their room. A name that is too long for what is left has a line of its own."""
    lines = [table.heads, *([printable(cell) for cell in row] for row in table.rows)]
    widths = [max(_LEAST_COLUMN, *map(cell_len, column)) + 2 for column in zip(*lines, strict=True)][1:]
    name_width = max(min(width, _WIDEST_TABLE) - sum(widths), 0)
    yield Text()
    for index, (name, *cells) in enumerate(lines):
        line = Text(name, "" if index else "bold")
        if line.cell_len > name_width:
            yield _fitted(line, width)
            line = line.blank_copy()
        line.pad_right(name_width - line.cell_len)
        line.append("".join(cell.rjust(room) for cell, room in zip(cells, widths, strict=True)))
        line.highlight_regex(r"  worse$", "red")
        line.rstrip()
        yield line
    if table.footnote:
        yield from wrapped(Text(table.footnote, "dim"), width)


def _fitted(line: Text, width: int) -> Text:
    line.truncate(width, overflow="ellipsis")
    line.rstrip()
    return line
