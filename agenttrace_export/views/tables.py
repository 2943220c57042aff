"""Statistics as tables of words, for a terminal or the page."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from agenttrace_export.stats.baseline import Change, Comparison
from agenttrace_export.stats.named import MAX_ROWS, Listing
from agenttrace_export.stats.statistics import ROW_KINDS, Statistics
from agenttrace_export.stats.tally import PERCENTS, Tally
from agenttrace_export.views import words

# Past this a table is no longer read.
SHOWN_ROWS = 50

_Columns = dict[str, Callable[[Tally], str]]

_OUTCOMES: _Columns = {
    "Runs": lambda row: f"{row.runs:,}",
    "Recovered": lambda row: f"{row.outcomes['recovered']:,}",
    "Failed": lambda row: f"{row.outcomes['failed']:,}",
    "Unfinished": lambda row: f"{row.outcomes['unfinished']:,}",
    "Failure rate": lambda row: words.share(row.failure_rate),
}
_LATENCY: _Columns = {f"p{percent}": partial(words.percentile, percent=percent) for percent in PERCENTS}
_CALLS: _Columns = {
    "Calls": lambda row: f"{row.calls:,}",
    "Any error": lambda row: words.share(row.error_rate),
    **_LATENCY,
}
_MODEL_CALLS: _Columns = _CALLS | {
    "Calls": lambda row: "≥" * row.model_calls_may_be_missing + f"{row.calls:,}"
}
_TOKENS: _Columns = {
    "Input": lambda row: _tokens(row, row.input_tokens),
    "Output": lambda row: _tokens(row, row.output_tokens),
    "Total": lambda row: words.total_tokens(row) or words.UNKNOWN,
    "Calls covered": words.coverage,
}
_WAITING: _Columns = {
    "Mean run": lambda row: words.duration(row.run_ns / row.runs_with_steps),
    "Waiting": lambda row: words.duration(row.waiting_ns / row.runs_with_steps),
    "Share": lambda row: words.share(row.waiting_ns / row.run_ns),
}
_GROUPS: _Columns = {
    "Runs": _OUTCOMES["Runs"],
    "Failure rate": _OUTCOMES["Failure rate"],
    "p50": _LATENCY["p50"],
    "p95": _LATENCY["p95"],
    "Tokens": _TOKENS["Total"],
}
_COST: _Columns = {"Cost": lambda row: words.cost(row) or words.UNKNOWN}


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    footnote: str = ""


def tables(statistics: Statistics) -> Iterator[Table]:
    """Each that would not be empty."""
    # Agents that fail come first, so that a long table cannot hide one.
    failing = statistics.rows["agents"].top(lambda name, row: (-row.failures, -row.runs, name))
    yield from _table("Outcomes by agent", failing, _OUTCOMES, lambda row: row.runs, "with the most failures")
    busiest, cost = statistics.busiest, {} if statistics.runs.cost_usd is None else _COST
    if by := statistics.counting.by:
        order = "that came last" if statistics.by_time else "with the most runs"
        for table in _table(by.title(), statistics.groups, _GROUPS | cost, lambda row: 1, order):
            yield table._replace(rows=table.rows[::-1]) if statistics.by_time else table
    for kind in ROW_KINDS:
        title = kind[:-1].title() + ", with waiting" * bool(kind != "agents" and statistics.by["caveats"])
        yield from _table(
            title, busiest[kind], _MODEL_CALLS if kind == "models" else _CALLS, lambda row: row.calls
        )
    yield from _table("Waiting between steps", busiest["agents"], _WAITING, lambda row: row.waiting_ns)
    for kind in ("agents", "models"):
        title = f"Tokens by {kind[:-1]}"
        yield from _table(title, busiest[kind], _TOKENS | cost, lambda row: row.model_calls)


def comparison_table(comparison: Comparison) -> tuple[Table, list[Change]]:
    """Every figure of all runs, then whatever else moved, the worst first. Each row comes with its change."""
    overall = [change for change in comparison.changes if change.kind == "runs"]
    moved = [change for change in comparison.changes if change.kind != "runs" and change.severity]
    changes = (overall + sorted(moved, key=lambda change: -change.severity))[:SHOWN_ROWS]
    rows = [
        [f"{words.subject(c.kind, c.name)}: {words.figure(c)}", *words.change(c), _verdict(c)]
        for c in changes
    ]
    total = len(overall) + len(moved)
    footnote = f"Only the top {len(rows)} of {total:,} changes; stats --json lists them all."
    heads = ["Against the baseline", "Before", "Now", "Change", "Verdict"]
    return Table(heads, rows, footnote if total > len(rows) else ""), changes


def _verdict(change: Change) -> str:
    if not change.growth or (change.growth > 0 and not change.exceeds(0)):
        return ""
    return "jitter" if change.negligible else "worse" if change.growth > 0 else "better"


def _tokens(row: Tally, number: int) -> str:
    """Some logs give a call's total, and not its parts."""
    partial = row.tokens_are_partial or row.input_tokens + row.output_tokens < row.total_tokens
    return words.UNKNOWN if partial and not number else "≥" * partial + f"{number:,}"


def _table(
    title: str,
    listing: Listing[str, Tally],
    columns: _Columns,
    belongs: Callable[[Tally], int],
    order: str = "with the most calls",
) -> Iterator[Table]:
    named = [(name, tally) for name, tally in listing.rows if belongs(tally)]
    rows = [[name, *(cell(tally) for cell in columns.values())] for name, tally in named[:SHOWN_ROWS]]
    total = len(named) + (listing.left_out if belongs(listing.rest) else 0)
    listed = "them all" if total == len(named) else f"{MAX_ROWS:,}"
    footnote = f"Only the top {len(rows)} of {total:,}, those {order}; stats --json lists {listed}."
    if rows:
        yield Table([title, *columns], rows, footnote if total > len(rows) else "")
