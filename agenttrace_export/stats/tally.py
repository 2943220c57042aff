"""One row of numbers: the calls of an agent, a model, a tool or an action, or the runs of a group."""

from array import array
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, NamedTuple

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.prices import DOLLAR, Prices
from agenttrace_export.model.trace import Outcome, Span, Trace
from agenttrace_export.model.usage import Usage
from agenttrace_export.stats import facts

if TYPE_CHECKING:
    from ddsketch import DDSketch

PERCENTS = (50, 95, 99)
EXACT_UP_TO = 10_000
RELATIVE_ERROR = 0.01


class Durations:
    """Exact while there are few, and then a DDSketch. The order of adding and merging changes no answer."""

    __slots__ = ("_sketch", "_values")

    def __init__(self) -> None:
        self._values = array("q")
        self._sketch: DDSketch | None = None

    def __len__(self) -> int:
        return len(self._values) + (int(self._sketch.count) if self._sketch else 0)

    @property
    def exact(self) -> bool:
        return len(self) <= EXACT_UP_TO

    def add(self, duration_ns: int) -> None:
        self._values.append(duration_ns)
        if len(self._values) > EXACT_UP_TO:
            self._sketched()

    def merge(self, part: "Durations") -> None:
        self._values += part._values
        if part._sketch:
            self._sketched().merge(part._sketch)
        elif len(self._values) > EXACT_UP_TO:
            self._sketched()

    def percentile(self, percent: int) -> float | None:
        """By nearest rank: the least duration that this share of all do not exceed."""
        if not (number := len(self)):
            return None
        rank = -(-number * percent // 100)
        if self.exact:
            return sorted(self._values)[rank - 1]
        return self._sketched().get_quantile_value(min((rank - 0.5) / (number - 1), 1))

    def _sketched(self) -> "DDSketch":
        """The sketch, with every waiting value moved into it."""
        from ddsketch import DDSketch

        self._sketch = self._sketch or DDSketch(RELATIVE_ERROR)
        for value in self._values:
            self._sketch.add(value)
        del self._values[:]
        return self._sketch


class Spend(NamedTuple):
    """What one model call used."""

    usage: Usage | None
    cost: int | None
    """In picodollars."""
    partial: bool


def spend_of(span: Span, prices: Prices) -> Spend:
    usage = span.usage
    return Spend(usage, prices.cost(span, usage) if usage else None, bool(why_partial(span)))


def why_partial(span: Span) -> str:
    """Empty if the span's token counts are whole, or if it has none."""
    has = span.attributes
    if attr.USAGE_PARTIAL in has:
        return str(has[attr.USAGE_PARTIAL])
    one_sided = (attr.INPUT_TOKENS in has) != (attr.OUTPUT_TOKENS in has) and attr.AT_TOTAL_TOKENS not in has
    lacks_one = one_sided and (usage := span.usage) and None in (usage.input, usage.output)
    return "a call has only an input or an output count" if lacks_one else ""


def spends_in(trace: Trace, prices: Prices) -> dict[str, Spend]:
    return {span.span_id: spend_of(span, prices) for span in trace.model_calls}


@dataclass(slots=True)
class Tally:
    calls: int = 0
    errors: int = 0
    incomplete: int = 0
    never_ended: int = 0
    upper_bounds: int = 0
    model_calls: int = 0
    model_calls_with_usage: int = 0
    model_calls_with_cost: int = 0
    model_calls_without_price: int = 0
    model_calls_may_be_missing: bool = False
    usage_marked_partial: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    picodollars: int = 0
    runs_with_steps: int = 0
    """The runs that ended and whose steps are all timed. The next two sums cover these."""
    run_ns: int = 0
    waiting_ns: int = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    durations: Durations = field(default_factory=Durations)
    overdue: Durations = field(default_factory=Durations)
    """How long each run that never ended has been open, if that is over the limit of --max-p95."""

    def add_call(self, span: Span) -> None:
        self.calls += 1
        self.errors += span.failed
        if span.incomplete:
            self.incomplete += 1
            self.never_ended += span.never_ended
        elif facts.is_upper_bound(span):
            self.upper_bounds += 1
        elif span.end_ns > span.start_ns or not facts.why_untimed(span):
            self.durations.add(span.end_ns - span.start_ns)

    def add_run(self, trace: Trace, failed: bool, incomplete: bool, waiting_ns: int | None) -> None:
        self.calls += 1
        self.errors += failed
        self.incomplete += incomplete
        if trace.outcome:
            self.outcomes[trace.outcome] += 1
        if facts.never_ended(trace):
            self.never_ended += 1
        elif facts.run_is_timed(trace):
            self.durations.add(trace.root.duration_ns)
            if waiting_ns is not None:
                self.runs_with_steps += 1
                self.run_ns += trace.root.duration_ns
                self.waiting_ns += waiting_ns

    def add_spend(self, spend: Spend) -> None:
        self.model_calls += 1
        self.usage_marked_partial |= spend.partial
        if usage := spend.usage:
            self.model_calls_with_usage += 1
            self.input_tokens += usage.input or 0
            self.output_tokens += usage.output or 0
            self.total_tokens += usage.total
        if spend.cost is not None:
            self.model_calls_with_cost += 1
            self.picodollars += spend.cost
        elif usage and usage.input is not None and usage.output is not None:
            self.model_calls_without_price += 1

    def merge(self, part: "Tally") -> None:
        for name in _SUMS:
            if number := getattr(part, name):
                setattr(self, name, getattr(self, name) + number)
        self.model_calls_may_be_missing |= part.model_calls_may_be_missing
        self.usage_marked_partial |= part.usage_marked_partial
        self.outcomes.update(part.outcomes)
        self.durations.merge(part.durations)
        self.overdue.merge(part.overdue)

    @property
    def runs(self) -> int:
        """Fewer than `calls` for an agent that other agents call."""
        return self.outcomes.total()

    @property
    def failures(self) -> int:
        return self.outcomes["failed"] + self.outcomes["unfinished"]

    @property
    def error_rate(self) -> float:
        return self.errors / self.calls if self.calls else 0

    @property
    def failure_rate(self) -> float | None:
        return self.failures / self.runs if self.runs else None

    @property
    def cost_usd(self) -> float | None:
        return self.picodollars / DOLLAR if self.model_calls_with_cost else None

    @property
    def model_calls_without_tokens(self) -> int:
        return self.model_calls - self.model_calls_with_cost - self.model_calls_without_price

    @property
    def tokens_are_partial(self) -> bool:
        uncounted = self.model_calls_with_usage < self.model_calls
        return uncounted or self.model_calls_may_be_missing or self.usage_marked_partial

    @property
    def cost_is_partial(self) -> bool:
        return self.model_calls_with_cost < self.model_calls or self.tokens_are_partial


_SUMS = [each.name for each in fields(Tally) if each.type is int]


def spending(trace: Trace, prices: Prices) -> Tally:
    """The tokens and cost of one trace."""
    tally = Tally(model_calls_may_be_missing=facts.may_lack_calls(trace))
    tally.usage_marked_partial = any(attr.USAGE_PARTIAL in span.attributes for span in trace.spans)
    for spend in spends_in(trace, prices).values():
        tally.add_spend(spend)
    return tally
