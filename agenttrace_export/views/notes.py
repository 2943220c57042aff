"""What a reader must know to trust the numbers: what they leave out, and what would bring it in."""

from collections.abc import Iterator

from agenttrace_export.model.errors import missing_extra
from agenttrace_export.model.prices import has_price_list
from agenttrace_export.model.text import count, quote
from agenttrace_export.stats.baseline import Comparison
from agenttrace_export.stats.statistics import LISTED, Statistics
from agenttrace_export.stats.tally import EXACT_UP_TO, RELATIVE_ERROR
from agenttrace_export.views import words

FRAGMENT = (
    "A fragment holds events that belong to no known run. It is not a run, but its tools and tokens count."
)


def notes(statistics: Statistics) -> list[str]:
    """The notes that hold for any view."""
    return [*_on_endings(statistics), *_on_runs(statistics), *_on_tokens(statistics), *_on_cost(statistics)]


def table_notes(statistics: Statistics, comparison: Comparison | None) -> list[str]:
    """The `notes`, and more for a view that has percentiles and may have a baseline."""
    return [*notes(statistics), *_on_latency(statistics), *(_on_baseline(comparison) if comparison else ())]


def _on_endings(statistics: Statistics) -> Iterator[str]:
    endings = statistics.by["endings"]
    if parts := [f"{endings[name]:,} with {told}" for name, told in words.ENDINGS.items() if endings[name]]:
        yield f"Runs that stopped short: {words.listed(parts)}."
    if unanswered := statistics.counts["unanswered"]:
        yield (
            f"{count(unanswered, 'run')} failed because a call never answered. The cause is in Flink's own "
            f"log, from {words.time(statistics.first_unanswered_ns)} on; each run's error has its own time."
        )
    if endings["no_output"] and statistics.counts["reconstructed"]:
        yield "If the agent drops some inputs on purpose, give --allow-no-output."


def _on_latency(statistics: Statistics) -> Iterator[str]:
    rows = [row for each in statistics.busiest.values() for row in (each.rest, *dict(each.rows).values())]
    runs = statistics.runs.never_ended
    never_ended = {"run": runs, "call": sum(row.never_ended for row in rows) - runs}
    if parts := [count(number, noun) for noun, number in never_ended.items() if number]:
        yield f"Latency leaves out {words.listed(parts)} that never ended."
    if bounded := sum(row.upper_bounds for row in rows):
        yield f"Latency leaves out {count(bounded, 'call')} whose time is only an upper bound."
    if any(in_flight := statistics.by["in flight"]):
        mean = sum(others * calls for others, calls in in_flight.items()) / in_flight.total()
        yield (
            "Model and tool times include the wait for a thread. When a call was made, its subtask had "
            f"{mean:.1f} others in flight on average, and {max(in_flight):,} at most."
        )
    if not all(row.durations.exact for row in (statistics.runs, *rows)):
        yield f"Percentiles of more than {EXACT_UP_TO:,} calls are within {RELATIVE_ERROR:.0%}."


def _on_runs(statistics: Statistics) -> Iterator[str]:
    counts, runs = statistics.counts, statistics.runs.calls
    if statistics.counting.by == "key" and runs and not counts["keyed"]:
        yield "No run has a key. --key-from PATH takes one from a Flink run's input, as in --key-from id."
    if 0 < counts["reconstructed"] < runs:
        yield f"Reconstructed runs: {counts['reconstructed']:,} of {runs:,}."
    for caveat in sorted(statistics.by["caveats"]):
        yield f"Reconstructed from events: {caveat}."
    if counts["fragments"]:
        yield f"The log has {count(counts['fragments'], 'fragment')}. {FRAGMENT}"


def _on_tokens(statistics: Statistics) -> Iterator[str]:
    runs = statistics.runs
    if silent := runs.model_calls - runs.model_calls_with_usage:
        yield f"The log has no token counts for {silent:,} of {count(runs.model_calls, 'model call')}."
    if runs.model_calls_may_be_missing and statistics.by["caveats"]:
        yield "Model calls may be missing: a tool call in a fragment hides the call that asked for it."
    for why, number in sorted(statistics.by["partial"].items())[:LISTED]:
        yield f"Token counts are partial in {count(number, 'trace')}: {why}."
    if unwatched := statistics.counts["unwatched"]:
        yield (
            f"In {count(unwatched, 'run')} the recorder may have missed model calls; name "
            "each client that the program uses in init(auto_instrument=[...])."
        )


def _on_cost(statistics: Statistics) -> Iterator[str]:
    runs, models = statistics.runs, statistics.models_without_price
    gaps = {
        "with no price": runs.model_calls_without_price,
        "with no input and output counts": runs.model_calls_without_tokens,
    }
    parts = [f"{count(number, 'call')} {why}" for why, number in gaps.items() if number]
    parts += ["any call that the log does not show"] * runs.model_calls_may_be_missing
    if parts and runs.cost_usd is not None:
        yield f"The cost is partial: it leaves out {words.listed(parts)}."
    if models:
        names = words.listed([*map(quote, models), *["perhaps others"] * (len(models) == LISTED)])
        extra = "" if has_price_list() else f" List prices need {missing_extra('cost')}."
        yield f"No price is known for {names}. Give --price GLOB=IN,OUT in dollars per million tokens.{extra}"
    for price in statistics.counting.prices.own:
        if price.glob not in statistics.by["prices"]:
            yield f"--price {quote(price.glob)} was used for no model call."


def _on_baseline(comparison: Comparison) -> Iterator[str]:
    if not comparison.baseline.has_outcomes:
        yield (
            "The baseline's format has no outcomes or cost, and its latency counts runs that never ended. "
            "Save it again to compare everything."
        )
    if comparison.baseline.runs_sampled_out:
        yield "The baseline was made with --sample, so its failure rates are too high."
    for rows, where in (
        (comparison.added, "Not in the baseline"),
        (comparison.removed, "Only in the baseline"),
    ):
        if rows:
            yield f"{where}: {words.listed([words.subject(*row) for row in rows[:LISTED]], len(rows))}."
