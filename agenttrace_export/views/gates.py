"""The limits that `stats` holds the numbers to, and the messages of those that fail."""

import math
from collections.abc import Callable, Mapping
from heapq import nsmallest
from typing import NamedTuple

from agenttrace_export.model.text import count, quote
from agenttrace_export.stats.baseline import MEASURES, NO_PRICE, Change, Comparison
from agenttrace_export.stats.named import MAX_ROWS
from agenttrace_export.stats.statistics import LISTED, Statistics
from agenttrace_export.stats.tally import Durations, Tally
from agenttrace_export.views import words

ANY_MEASURE = ""

_Measured = tuple[float | None, str] | None
"""An agent's value, if it has one, and the words for it. None if the gate does not apply to that agent."""


class Gates(NamedTuple):
    max_failure_rate: float | None
    max_error_rate: float | None
    max_p95: int | None
    min_runs: int | None
    max_regression: Mapping[str, float]
    """The limit of each measure. That of `ANY_MEASURE` holds for those that have none."""


class Verdict:
    def __init__(self, gates: Gates, statistics: Statistics, comparison: Comparison | None) -> None:
        self.breaches: list[str] = []
        self.unmeasured: list[str] = []
        """A gate that has nothing to measure fails too."""
        self.warnings: list[str] = []
        self._statistics = statistics
        if (runs := statistics.runs.calls) < (gates.min_runs or 0):
            self.breaches.append(f"{count(runs, 'run')} selected, under --min-runs {gates.min_runs}")
        self._check("--max-failure-rate", gates.max_failure_rate, _failure_rate)
        self._check("--max-error-rate", gates.max_error_rate, _error_rate)
        self._check("--max-p95", gates.max_p95, _p95)
        if comparison and gates.max_regression:
            self._check_regression(comparison, gates.max_regression)

    def _check(self, flag: str, limit: float | None, measure: Callable[[Tally], _Measured]) -> None:
        """Every agent is held to the limit, whether or not it has a row in the output."""
        if limit is None:
            return
        if not self._statistics.runs.calls:
            self.unmeasured.append(f"{flag} had nothing to measure: no run is selected")
            return
        over, worst = 0, list[tuple[float, str]]()
        for name, row in self._statistics.rows["agents"]:
            value, told = measure(row) or (0, "")
            if value is None and len(self.unmeasured) < LISTED:
                self.unmeasured.append(f"{flag} had nothing to measure for {quote(name)}: no run ended")
            elif value is not None and value > limit:
                over, worst = over + 1, nsmallest(LISTED, [*worst, (-value, f"{quote(name)} {told}")])
        self.breaches += [f"{told}, over {flag}" for _, told in worst]
        if over > LISTED:
            self.breaches.append(f"{count(over - LISTED, 'more agent')} over {flag}")

    def _check_regression(self, comparison: Comparison, limits: Mapping[str, float]) -> None:
        flag, baseline, worse = "--max-regression", comparison.baseline.runs, []
        if not (baseline.calls and self._statistics.runs.calls):
            side = "this input" if baseline.calls else "the baseline"
            self.unmeasured.append(f"{flag} had nothing to measure: {side} has no run")
            return
        for change in sorted(comparison.changes, key=lambda change: -change.severity):
            measure = MEASURES[change.measure]
            if (limit := limits.get(measure, limits.get(ANY_MEASURE))) is None:
                continue
            told = f"{flag} could not judge {words.figure(change)}"
            # What the baseline cannot tell fails the gate only if the measure was asked for by name.
            if_named = self.unmeasured if measure in limits else self.warnings
            if change.exceeds(limit) and not change.negligible:
                worse.append(change)
            elif change.kind != "runs":
                continue
            elif change.after is None:
                self.unmeasured.append(f"{told}: this input has no value")
            elif change.before is None:
                if_named.append(f"{told}: the baseline has no value")
            elif change.gap_after:
                newly = change.gap_after == NO_PRICE and not baseline.model_calls_without_price
                (self.unmeasured if newly else self.warnings).append(f"{told}: {change.gap_after}")
            elif change.gap_before and change.after > change.before * (1 + limit) and not change.negligible:
                if_named.append(f"{told}: in the baseline, {change.gap_before}")
        if worse:
            first, *rest = map(_regression, worse[:LISTED])
            others = f". Also {words.listed(rest, len(worse) - 1)}" if rest else ""
            self.breaches.append(f"{first}, over {flag}{others}")
        compared = {MEASURES[change.measure] for change in comparison.changes}
        for measure in sorted(limits.keys() - compared - {ANY_MEASURE}):
            self.unmeasured.append(f"{flag} had nothing to measure for {measure}: neither side has a value")
        for kind in comparison.cut_short:
            self.warnings.append(f"{flag} could not judge {kind} beyond the {MAX_ROWS:,} busiest")


def _failure_rate(row: Tally) -> _Measured:
    outcomes = f"{row.outcomes['failed']:,} failed and {row.outcomes['unfinished']:,} unfinished"
    told = f"has a failure rate of {words.share(row.failure_rate)} ({outcomes} of {count(row.runs, 'run')})"
    return (row.failure_rate, told) if row.runs else None


def _error_rate(row: Tally) -> _Measured:
    return row.error_rate, f"had an error in {words.share(row.error_rate)} of its runs"


def _p95(row: Tally) -> _Measured:
    durations = Durations()
    durations.merge(row.durations)
    durations.merge(row.overdue)
    counting = f" or more, counting {count(len(row.overdue), 'run')} that never ended" if row.overdue else ""
    p95 = durations.percentile(95)
    return (p95, f"has a p95 of {words.duration(p95 or 0)}{counting}") if row.runs or durations else None


def _regression(change: Change) -> str:
    subject = words.subject(change.kind, change.name)
    if change.is_new:
        return f"new {subject} fails in {words.share(change.after)} of its calls"
    before, after, growth = words.change(change)
    size = "" if change.growth == math.inf else f" ({growth})"
    return f"{words.figure(change)} of {subject} went from {before} to {after}{size}"
