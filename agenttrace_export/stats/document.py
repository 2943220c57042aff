"""Statistics as the object that `stats --json` prints. A later run reads it back as its baseline."""

from dataclasses import replace
from typing import Any

from agenttrace_export.model.times import format_timestamp
from agenttrace_export.model.trace import OUTCOMES
from agenttrace_export.stats.facts import ENDINGS, ending_of
from agenttrace_export.stats.named import Listing
from agenttrace_export.stats.statistics import LISTED, Statistics
from agenttrace_export.stats.tally import PERCENTS, Tally

# Formats 1 and 2 name no version. Raise this when a key changes its meaning, and add a file to
# fixtures/baselines.
FORMAT_VERSION = 3
OTHER = "(other)"
_PUBLISHED = """
    calls errors error_rate incomplete never_ended model_calls model_calls_with_usage
    model_calls_may_be_missing input_tokens output_tokens total_tokens tokens_are_partial cost_usd
    cost_is_partial model_calls_without_price model_calls_without_tokens
"""


def document(statistics: Statistics) -> dict[str, Any]:
    first, last = map(format_timestamp, statistics.time_range) if statistics.time_range else (None, None)
    listings = dict(statistics.busiest)
    if statistics.counting.by:
        groups = statistics.groups
        listings["groups"] = replace(groups, rows=groups.rows[::-1]) if statistics.by_time else groups
    return {
        "format_version": FORMAT_VERSION,
        "runs": _row(statistics.runs, of_runs=True)
        | {"endings": {ending: statistics.by["endings"][ending] for ending in ENDINGS}}
        | {"models_without_price": statistics.models_without_price},
        "spans": statistics.counts["spans"],
        "fragments": statistics.counts["fragments"],
        "runs_reconstructed": statistics.counts["reconstructed"],
        "runs_sampled_out": 0,
        "first_timestamp": first,
        "last_timestamp": last,
        **{kind: _rows(listing, kind in ("agents", "groups")) for kind, listing in listings.items()},
        "rows_left_out": {kind: listing.left_out for kind, listing in listings.items()},
        "commonest_errors": [
            {"span": kind.span, "type": kind.type or None, "count": errors.number}
            | {"runs_failed": errors.runs_failed}
            | {"message": errors.first.message, "trace_id": errors.first.run[0]}
            for kind, errors in statistics.errors.rows[:LISTED]
        ],
        "error_kinds": len(statistics.errors.rows) + statistics.errors.left_out,
        "slowest_runs": [
            {"trace_id": run.trace_id, "run_id": run.run_id, "agent": run.agent or None}
            | {"timestamp": format_timestamp(run.root.start_ns), "duration_ms": _ms(run.root.duration_ns)}
            | {"failed": had_error, "outcome": run.outcome, "ending": ending_of(run)}
            for run, had_error in statistics.slowest
        ],
    }


def _rows(listing: Listing[str, Tally], of_runs: bool) -> list[dict[str, Any]]:
    rows = listing.rows + ([(OTHER, listing.rest)] if listing.left_out else [])
    # A fragment gives its agent a row, which is empty unless the fragment holds a model call.
    return [{"name": name} | _row(tally, of_runs) for name, tally in rows if tally.calls or tally.model_calls]


def _row(tally: Tally, of_runs: bool) -> dict[str, Any]:
    row = {name: getattr(tally, name) for name in _PUBLISHED.split()}
    row |= {f"p{percent}_ms": _ms(tally.durations.percentile(percent)) for percent in PERCENTS}
    row |= {"percentiles_exact": tally.durations.exact, "timed": len(tally.durations)}
    if of_runs:
        outcomes = {outcome: tally.outcomes[outcome] for outcome in OUTCOMES}
        row = {"runs": tally.runs, "outcomes": outcomes, "failure_rate": tally.failure_rate} | row
        for name, total_ns in (("mean_ms", tally.run_ns), ("mean_waiting_ms", tally.waiting_ns)):
            row[name] = _ms(total_ns / tally.runs_with_steps) if tally.runs_with_steps else None
    return row


def _ms(duration_ns: float | None) -> float | None:
    return None if duration_ns is None else round(duration_ns) / 10**6
