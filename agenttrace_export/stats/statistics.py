"""Outcomes, errors, latency, tokens and cost of any number of runs, in bounded memory."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from heapq import nlargest, nsmallest
from typing import Any, Literal, NamedTuple, get_args

from msgspec import structs

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.prices import LIST_PRICES, Prices
from agenttrace_export.model.text import shorten
from agenttrace_export.model.times import format_timestamp
from agenttrace_export.model.trace import Span, Trace
from agenttrace_export.stats import facts
from agenttrace_export.stats.errors import ErrorKind, Errors, Occurrence, cause_of, errors_in, wording_of
from agenttrace_export.stats.named import Listing, NamedRows
from agenttrace_export.stats.tally import Tally, spend_of, why_partial

Grouping = Literal["key", "hour", "day", "job"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
ROW_KINDS = ("agents", "models", "tools", "actions")
LISTED = 10
UNNAMED = "(unnamed)"
NO_GROUP = "(none)"
BINS_PER_DECADE = 10
_TEXT_LENGTH = 200

Count = Literal["spans", "fragments", "reconstructed", "keyed", "unwatched", "unanswered", "lost a record"]
"""What `Statistics.counts` counts: spans, fragments, and the runs of each other sort."""
Breakdown = Literal["endings", "caveats", "partial", "prices", "in flight", "durations", "tokens"]


class SlowRun(NamedTuple):
    trace: Trace
    """The run, with no span but its root."""
    had_error: bool


def _slowness(run: SlowRun) -> tuple[int, str, str]:
    return run.trace.root.duration_ns, run.trace.trace_id, run.trace.run_id


@dataclass(frozen=True)
class CountingRules:
    """How to count. Called in a worker, it makes the statistics of one partition."""

    prices: Prices = LIST_PRICES
    by: Grouping | None = None
    by_wording: bool = False
    """Whether errors are also grouped by their messages."""
    max_p95_ns: int = 2**64
    log_end_ns: int = 0
    """A run that never ended is overdue if it had been open for more than `max_p95_ns` by then."""

    def __call__(self, traces: Iterable[Trace]) -> "Statistics":
        statistics = Statistics(self)
        for trace in traces:
            statistics.add(trace)
        return statistics


class Statistics:
    """Add and merge first, and read afterwards: the listings are made once."""

    def __init__(self, counting: CountingRules) -> None:
        self.counting = counting
        self.runs = Tally()
        self.counts: Counter[Count] = Counter()
        self.by: dict[Breakdown, Counter[Any]] = defaultdict(Counter)
        """Counts by ending, by why tokens are partial, by the glob of a price, and by a histogram's bin."""
        self.time_range: tuple[int, ...] = ()
        self.first_unanswered_ns = 2**64
        self.slowest: list[SlowRun] = []
        self.rows: dict[str, NamedRows[str, Tally]] = {k: NamedRows(Tally) for k in (*ROW_KINDS, "groups")}
        self.error_types: NamedRows[ErrorKind, Errors] = NamedRows(Errors)
        self.error_wordings: NamedRows[ErrorKind, Errors] = NamedRows(Errors)
        self._named: list[NamedRows[Any, Any]] = [*self.rows.values(), self.error_types, self.error_wordings]

    def add(self, trace: Trace) -> None:
        tokens_before, totals = self.runs.total_tokens, [self.runs]
        if self.counting.by:
            totals.append(self.rows["groups"][_group_of(trace, self.counting.by)])
        for span in trace.spans:
            if (row := row_of(span)) and (row[0] != "agents" or span is not trace.root):
                self.rows[row[0]][row[1]].add_call(span)
        self._add_spending(trace, totals)
        self.counts["spans"] += len(trace.spans)
        self._cover(trace.root.start_ns, trace.root.end_ns)
        if failed := trace.failed:
            self._add_errors(trace)
        if trace.caveat:
            self.by["caveats"][trace.caveat] += 1
            self.by["in flight"].update(facts.calls_in_flight(trace))
        if trace.fragment:
            self.counts["fragments"] += 1
            return
        self._add_run(trace, failed, totals, self.rows["agents"][row_name(trace.agent)])
        if tokens := self.runs.total_tokens - tokens_before:
            self.by["tokens"][_bin(tokens)] += 1

    def _add_run(self, trace: Trace, failed: bool, totals: list[Tally], agent: Tally) -> None:
        root, counts, ending = trace.root, self.counts, facts.ending_of(trace)
        incomplete, waiting_ns = any(span.incomplete for span in trace.spans), facts.waiting_ns(trace)
        for tally in (*totals, agent):
            tally.add_run(trace, failed, incomplete, waiting_ns)
        counts["reconstructed"] += trace.caveat is not None
        counts["keyed"] += bool(trace.key)
        counts["unwatched"] += facts.is_unwatched(trace)
        counts["lost a record"] += trace.outcome == "recovered" and incomplete and not failed
        if ending:
            self.by["endings"][ending] += 1
        if (since_ns := facts.unanswered_since(trace)) is not None:
            counts["unanswered"] += 1
            self.first_unanswered_ns = min(self.first_unanswered_ns, since_ns)
        if facts.never_ended(trace):
            if (open_ns := facts.open_ns(trace, self.counting.log_end_ns)) > self.counting.max_p95_ns:
                agent.overdue.add(open_ns)
        else:
            # Runs under a microsecond share a bin, which keeps the chart's scale to what is worth seeing.
            self.by["durations"][_bin(max(root.duration_ns, 1000))] += 1
        if len(self.slowest) < LISTED or root.duration_ns >= self.slowest[-1].trace.root.duration_ns:
            run = SlowRun(structs.replace(trace, spans=[root]), failed)
            self.slowest = nlargest(LISTED, [*self.slowest, run], _slowness)

    def _add_spending(self, trace: Trace, totals: list[Tally]) -> None:
        calls, agents, prices = trace.model_calls, self.rows["agents"], self.counting.prices
        touched, callers = [*totals, agents[row_name(trace.agent)]], facts.nearest_agents(trace)
        for span in calls:
            spend, caller = spend_of(span, prices), agents[row_name(callers.get(span.span_id, trace.agent))]
            model = self.rows["models"][row_name(span.model)]
            touched += caller, model
            for tally in (*totals, model, caller):
                tally.add_spend(spend)
            if price := prices.own_price(span):
                self.by["prices"][price.glob] += 1

        # Partial counts on a call concern its model and agent. On any other span, they concern the whole run.
        counted = {span.span_id for span in calls}
        others = [s for s in trace.spans if attr.USAGE_PARTIAL in s.attributes and s.span_id not in counted]
        if others and any(span.usage is None or facts.may_hide_calls(span) for span in calls):
            # A root's mark only repeats that these calls have no counts.
            others = [span for span in others if span is not trace.root]
        self.by["partial"].update({_bounded(why) for why in map(why_partial, others + calls) if why})
        if (lacks_calls := facts.may_lack_calls(trace)) or others:
            for tally in touched:
                tally.model_calls_may_be_missing |= lacks_calls
                tally.usage_marked_partial |= bool(others)

    def _add_errors(self, trace: Trace) -> None:
        cause = cause_of(trace)
        for span in errors_in(trace):
            kind = ErrorKind(_bounded(span.name), _bounded(facts.text_of(span, attr.ERROR_TYPE)))
            message = shorten(facts.error_message(span), _TEXT_LENGTH)
            place = Occurrence(span.start_ns, (trace.trace_id, trace.root.span_id), span.span_id, message)
            self.error_types[kind].merge(one := Errors(1, span is cause, place))
            if self.counting.by_wording:
                self.error_wordings[kind._replace(wording=wording_of(span))].merge(one)

    def _cover(self, *times: int) -> None:
        if times := times + self.time_range:
            self.time_range = min(times), max(times)

    def merge(self, part: "Statistics") -> None:
        self.runs.merge(part.runs)
        self.counts.update(part.counts)
        for breakdown, counts in part.by.items():
            self.by[breakdown].update(counts)
        self._cover(*part.time_range)
        self.first_unanswered_ns = min(self.first_unanswered_ns, part.first_unanswered_ns)
        self.slowest = nlargest(LISTED, self.slowest + part.slowest, _slowness)
        for ours, theirs in zip(self._named, part._named, strict=True):
            ours.merge(theirs)

    def close(self) -> None:
        for rows in self._named:
            rows.close()

    @cached_property
    def busiest(self) -> dict[str, Listing[str, Tally]]:
        """The agents, models, tools and actions with the most calls."""
        return {kind: self.rows[kind].top(lambda name, row: (-row.calls, name)) for kind in ROW_KINDS}

    @property
    def by_time(self) -> bool:
        return self.counting.by in ("hour", "day")

    @cached_property
    def groups(self) -> Listing[str, Tally]:
        """The latest hours or days, latest first; or the keys or jobs with the most runs."""
        if self.by_time:
            return self.rows["groups"].top(lambda name, _: -int("".join(filter(str.isdigit, name))))
        return self.rows["groups"].top(
            lambda name, row: (-row.calls, -row.picodollars, -row.total_tokens, -row.failures, name)
        )

    @cached_property
    def errors(self) -> Listing[ErrorKind, Errors]:
        """The errors by span and type, the commonest first."""
        return self.error_types.top(lambda kind, errors: (-errors.number, kind))

    @cached_property
    def models_without_price(self) -> list[str]:
        """The few with the most such calls."""
        ranked = ((-row.model_calls_without_price, name) for name, row in self.rows["models"])
        return [name for calls, name in nsmallest(LISTED, ranked) if calls]


def row_of(span: Span) -> tuple[str, str] | None:
    """The kind and name of the row in which a span counts as a call."""
    match facts.role_of(span):
        case "model":
            return "models", row_name(span.model)
        case "tool":
            return "tools", row_name(facts.text_of(span, attr.TOOL_NAME))
        case "agent":
            return "agents", row_name(facts.text_of(span, attr.AGENT_NAME))
    return ("actions", row_name(span.name[len("action ") :])) if span.name.startswith("action ") else None


@lru_cache(maxsize=1024)
def row_name(name: str | None) -> str:
    return _bounded(name or UNNAMED)


def _group_of(trace: Trace, by: Grouping) -> str:
    if by in ("hour", "day"):
        start = format_timestamp(trace.root.start_ns)
        return start[:10] if by == "day" else f"{start[:13]}:00Z"
    name = trace.key if by == "key" else facts.text_of(trace.root, attr.FLINK_JOB_ID)
    return _bounded(name or NO_GROUP)


def _bounded(name: str) -> str:
    """Long names that differ only past the cut still get a row each."""
    if len(name) <= _TEXT_LENGTH:
        return name
    return f"{shorten(name, _TEXT_LENGTH - 8)}{zlib.crc32(ascii(name).encode()):08x}"


def _bin(value: int) -> int:
    return math.floor(BINS_PER_DECADE * math.log10(value))
