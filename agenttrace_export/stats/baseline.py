"""How today's numbers compare with those that an earlier `stats --json` printed."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, ValidationError, convert

from agenttrace_export.model.errors import reason
from agenttrace_export.stats.document import FORMAT_VERSION, OTHER, document
from agenttrace_export.stats.statistics import ROW_KINDS, Statistics

# Each figure that is compared, and the measure under which --max-regression limits it.
MEASURES = {
    "failure_rate": "failures",
    "error_rate": "errors",
    "p50_ms": "latency",
    "p95_ms": "latency",
    "calls_per_run": "calls",
    "tokens_per_run": "tokens",
    "cost_usd_per_run": "cost",
}
# Latency matters to a run if it moves by this many milliseconds and, for a call, this share of a median run.
JITTER_MS = 10
JITTER_SHARE = 0.05
# The number of calls matters if it moves by this much in the average run.
JITTER_CALLS = 0.05
# Format 1 counts runs that never ended in its latency. A larger share of them than this moves its p95.
_TOLERATED_INCOMPLETE = 0.05
# Keeps the rounding of a division from turning "exactly at the limit" into "over it".
_DIGITS = 9
NO_PRICE, _NO_TOKENS = "some calls lack a price", "some calls lack tokens"

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Amount = Annotated[float, Meta(ge=0, le=1e30)]


class SavedRow(Struct):
    """A row of the document. What has a default is not in every format."""

    calls: _Count
    errors: _Count
    incomplete: _Count
    model_calls_with_usage: _Count
    total_tokens: _Amount
    p50_ms: _Amount | None
    p95_ms: _Amount | None
    name: str = ""
    model_calls: _Count = 0
    model_calls_may_be_missing: bool = False
    tokens_are_partial: bool = False
    never_ended: _Count | None = None
    failure_rate: _Amount | None = None
    cost_usd: _Amount | None = None
    model_calls_without_price: _Count = 0
    models_without_price: tuple[str, ...] = ()

    @property
    def coverage(self) -> float:
        return self.model_calls_with_usage / self.model_calls if self.model_calls else 1

    def gap(self, measure: str, other: "SavedRow") -> str:
        """Why this row's figure is only a lower bound, beside that of `other`. Empty if it is not."""
        if measure == "cost" and self.model_calls_without_price:
            return NO_PRICE
        if measure in ("calls", "tokens", "cost") and self.model_calls_may_be_missing:
            return "model calls may be missing"
        # A failed call has no token counts, so most logs lack a few. Only a wider gap makes a sum fall.
        other_is_whole = other.coverage == 1 and not other.tokens_are_partial
        wider = self.coverage < other.coverage or (self.tokens_are_partial and other_is_whole)
        return _NO_TOKENS if measure in ("tokens", "cost") and wider else ""


class SavedStats(Struct):
    """The part of the document that is compared."""

    runs: SavedRow
    agents: list[SavedRow]
    models: list[SavedRow]
    tools: list[SavedRow]
    actions: list[SavedRow] | None = None
    runs_sampled_out: _Count = 0
    last_timestamp: str | None = None

    @property
    def has_outcomes(self) -> bool:
        return self.runs.never_ended is not None


def read_baseline(path: str) -> SavedStats:
    """Raises `ValueError` naming the fault."""
    try:
        # From bytes, this reads what any shell's redirection writes: UTF-8 or UTF-16, with or without a BOM.
        found = json.loads(saved := Path(path).read_bytes())
        if not (isinstance(found, dict) and found.get("format_version", 0) > FORMAT_VERSION):
            return convert(found, SavedStats)
    except OSError as error:
        raise ValueError(f"cannot read --baseline {path}: {reason(error)}") from None
    except (ValueError, TypeError, ValidationError, RecursionError) as error:
        why = error if saved.strip() else "it is empty, as it would be if this command's output went to it"
        raise ValueError(f"--baseline {path} is not the standard output of stats --json: {why}") from None
    raise ValueError(f"--baseline {path} was saved by a later agenttrace-export; upgrade, or save it again")


class Change(NamedTuple):
    """One figure of one row, on both sides. Higher is worse."""

    kind: str
    """The key of the document that holds the row."""
    name: str | None
    measure: str
    before: float | None
    after: float | None
    gap_before: str = ""
    gap_after: str = ""
    """Why that side is only a lower bound. Such an `after` can show a regression, but no improvement."""
    explained: float = 1
    """The factor by which the figure could rise merely because the baseline's gap has closed."""
    negligible: bool = False
    is_new: bool = False

    @property
    def comparable(self) -> tuple[float, float] | None:
        """Before and after. None if one is unknown, or `after` is a lower bound that has not risen."""
        if self.before is None or self.after is None or (self.gap_after and self.after <= self.before):
            return None
        return self.before, self.after

    @property
    def growth(self) -> float | None:
        """As a share of the baseline's value. None if it is not known."""
        if not self.comparable:
            return None
        before, after = self.comparable
        if self.explained == math.inf and after > before:
            return None
        if not before:
            return math.inf if after else 0
        return round(after / before - 1, _DIGITS)

    def exceeds(self, limit: float) -> bool:
        """Whether it grew by more than `limit`, beyond what the baseline's gap explains."""
        return round((1 + (self.growth or 0)) / self.explained - 1, _DIGITS) > limit

    @property
    def severity(self) -> float:
        """Orders changes. A rate counts from one point, so 0% to 1% ranks below 5% to 50%."""
        if self.negligible or not self.growth:
            return 0
        if self.measure.endswith("_rate"):
            return ((self.after or 0) + 0.01) / ((self.before or 0) + 0.01) - 1
        return self.growth


class Comparison(NamedTuple):
    baseline: SavedStats
    changes: list[Change]
    added: list[tuple[str, str]]
    """The kind and name of each row that the baseline lacks."""
    removed: list[tuple[str, str]]
    cut_short: list[str]
    """The kinds that have more names than a document lists. Their rarer rows cannot be compared."""

    def to_dict(self) -> dict[str, Any]:
        """JSON has no infinity, so growth from zero is null there."""
        return {
            "changes": [
                {key: getattr(change, key) for key in ("kind", "name", "measure", "before", "after")}
                | {"growth": None if change.growth == math.inf else change.growth}
                | {"negligible": change.negligible}
                for change in self.changes
            ],
            "added": [{"kind": kind, "name": name} for kind, name in self.added],
            "removed": [{"kind": kind, "name": name} for kind, name in self.removed],
        }


def compare(before: SavedStats, statistics: Statistics) -> Comparison:
    after = convert(document(statistics), SavedStats)
    result = Comparison(before, list(_changes("runs", before.runs, after.runs, before, after)), [], [], [])
    for kind in ROW_KINDS:
        listed = getattr(before, kind) is not None
        old, new = ({row.name: row for row in getattr(side, kind) or ()} for side in (before, after))
        if cut_short := any([old.pop(OTHER, None), new.pop(OTHER, None)]):
            result.cut_short.append(kind)
        elif listed:
            result.added.extend((kind, name) for name in new if name not in old)
            result.removed.extend((kind, name) for name in old if name not in new)
        # The row of an only agent would repeat that of all runs.
        for name, row in new.items() if kind != "agents" or len(old | new) > 1 else ():
            if name in old:
                result.changes.extend(_changes(kind, old[name], row, before, after))
            elif row.errors and ((listed and not cut_short) or not before.runs.errors):
                rate = row.errors / row.calls
                result.changes.append(Change(kind, name, "error_rate", 0, rate, is_new=listed))
    return result


def _changes(
    kind: str, old: SavedRow, new: SavedRow, before: SavedStats, after: SavedStats
) -> Iterator[Change]:
    then, now = _figures(kind, old, before), _figures(kind, new, after)
    newly_priced = set(before.runs.models_without_price) - set(after.runs.models_without_price)
    if newly_priced and old.model_calls_without_price:
        then["cost_usd_per_run"] = None
    for figure, measure in MEASURES.items():
        change = Change(kind, None if kind == "runs" else new.name, figure, then[figure], now[figure])
        if change.after is None:
            if change.before is not None:
                yield change
            continue
        change = change._replace(gap_before=old.gap(measure, new), gap_after=new.gap(measure, old))
        if change.before is not None and change.gap_before not in ("", change.gap_after):
            # Calls with no counts are taken to be of average size. Nothing bounds the other gaps.
            bounded = change.gap_before == _NO_TOKENS and 0 < old.coverage < new.coverage
            change = change._replace(explained=new.coverage / old.coverage if bounded else math.inf)
        yield change._replace(negligible=_is_jitter(change, new.calls / max(after.runs.calls, 1), before))


def _is_jitter(change: Change, calls_per_run: float, baseline: SavedStats) -> bool:
    """Whether it is too small to matter to a run, however large a share of the old value it is."""
    if not change.comparable:
        return False
    before, after = change.comparable
    moved, measure = abs(after - before), MEASURES[change.measure]
    if measure != "latency":
        return measure == "calls" and moved < JITTER_CALLS
    if change.kind in ("runs", "agents"):
        return moved < JITTER_MS
    return moved * max(calls_per_run, 1) < max(JITTER_MS, JITTER_SHARE * (baseline.runs.p50_ms or 0))


def _figures(kind: str, row: SavedRow, side: SavedStats) -> dict[str, float | None]:
    of_runs = kind in ("runs", "agents")
    runs, calls = (row.calls, row.model_calls) if of_runs else (side.runs.calls, row.calls)
    failure_rate, timed = row.failure_rate, True
    if of_runs and not side.has_outcomes:
        failure_rate = 0 if row.calls and not (row.errors or row.incomplete) else None
        timed = row.incomplete <= _TOLERATED_INCOMPLETE * row.calls
    return {
        "failure_rate": failure_rate,
        "error_rate": row.errors / row.calls if row.calls else None,
        "p50_ms": row.p50_ms if timed else None,
        "p95_ms": row.p95_ms if timed else None,
        "calls_per_run": calls / runs if runs and kind != "actions" else None,
        "tokens_per_run": row.total_tokens / runs if runs and row.model_calls_with_usage else None,
        "cost_usd_per_run": row.cost_usd / runs if runs and row.cost_usd is not None else None,
    }
