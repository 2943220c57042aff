"""Numbers and facts as the words that every view uses."""

import math

from agenttrace_export.model.prices import DOLLAR
from agenttrace_export.model.text import count, quote, shorten
from agenttrace_export.model.times import SECOND, format_timestamp
from agenttrace_export.model.trace import Outcome, Span, Trace
from agenttrace_export.stats import facts
from agenttrace_export.stats.baseline import Change
from agenttrace_export.stats.errors import error_type
from agenttrace_export.stats.tally import Spend, Tally

WORST_FIRST: tuple[Outcome, ...] = ("failed", "unfinished", "recovered", "completed")
ENDINGS = {
    "not_started": "no step after the input",
    "no_reply": "no reply from the model",
    "no_tool_result": "no result from a tool",
    "no_output": "no output",
}
UNKNOWN = "-"
_MILLISECOND = SECOND // 1000


def duration(duration_ns: float) -> str:
    for unit, size, below in (("µs", 1000, 999.5), ("ms", _MILLISECOND, 999.5), ("s", SECOND, 119.5)):
        if duration_ns < below * size:
            return f"{duration_ns / size:.3g} {unit}"
    minutes, seconds = divmod(round(duration_ns / SECOND), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def time(time_ns: int) -> str:
    return format_timestamp(time_ns)[:19].replace("T", " ") + "Z"


def share(rate: float | None) -> str:
    """Never rounds to none or to all."""
    if rate is None:
        return UNKNOWN
    return f"{rate:.0%}" if rate in (0, 1) else f"{min(max(rate, 0.001), 0.999):.1%}"


def dollars(amount: float) -> str:
    """To the cent, and to three digits where that is finer."""
    digits = max(2, 2 - math.floor(math.log10(amount))) if amount else 2
    whole, _, fraction = f"{amount:,.{digits}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def listed(items: list[str], total: int = 0) -> str:
    """As in "a, b and c". If there are more in `total` than in `items`, the last item says how many."""
    if total > len(items):
        items = [*items, f"{total - len(items):,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def outcomes(tally: Tally) -> str:
    parts = [f"{tally.outcomes[outcome]:,} {outcome}" for outcome in WORST_FIRST if tally.outcomes[outcome]]
    return ": ".join(filter(None, [count(tally.calls, "run"), ", ".join(parts)]))


def percentile(tally: Tally, percent: int) -> str:
    value = tally.durations.percentile(percent)
    return UNKNOWN if value is None else duration(value)


def total_tokens(tally: Tally, unit: str = "") -> str:
    """Empty if no call has counts."""
    told = "≥" * tally.tokens_are_partial + f"{tally.total_tokens:,}{unit}"
    return told if tally.model_calls_with_usage else ""


def cost(tally: Tally) -> str:
    """Empty if no price is known."""
    return "" if tally.cost_usd is None else "≥" * tally.cost_is_partial + dollars(tally.cost_usd)


def coverage(tally: Tally) -> str:
    """The share of model calls whose tokens are known, which takes knowing how many calls there were."""
    known = tally.model_calls_with_usage / tally.model_calls
    if not (tally.model_calls_may_be_missing and known):
        return share(known)
    return "unknown" if known == 1 else f"≤{share(known)}"


def name(span: Span, limit: int) -> str:
    return "≈ " * facts.is_inferred(span) + shorten(span.name, limit)


def run_warnings(trace: Trace) -> list[str]:
    incomplete = sum(span.incomplete for span in trace.spans)
    warnings = {
        ENDINGS.get(facts.ending_of(trace) or "", ""): facts.ending_of(trace),
        f"{incomplete:,} incomplete": incomplete,
        "after a crash": any(map(facts.was_restarted, trace.spans)),
    }
    return [text for text, applies in warnings.items() if applies]


def run_marks(trace: Trace) -> list[str]:
    """How far a run's spans and times can be trusted."""
    busiest = max(facts.calls_in_flight(trace), default=0)
    marks = {
        "reconstructed": trace.caveat,
        f"up to {count(busiest, 'other call')} in flight": busiest,
        "≈ inferred": any(map(facts.is_inferred, trace.spans)),
    }
    return [text for text, applies in marks.items() if applies]


def run_length(trace: Trace) -> str:
    return "≥" * facts.never_ended(trace) + duration(trace.root.duration_ns)


def length(span: Span) -> str:
    return facts.why_untimed(span) or "≤" * facts.is_upper_bound(span) + duration(span.duration_ns)


def tokens(spend: Spend | None) -> str:
    if not (spend and (usage := spend.usage)):
        return ""
    partial = "≥" * spend.partial
    if usage.input is None and usage.output is None:
        return f"{partial}{usage.total:,} tok"
    return partial + "→".join("?" if n is None else f"{n:,}" for n in (usage.input, usage.output)) + " tok"


def call_cost(spend: Spend | None) -> str:
    if spend is None or spend.cost is None:
        return ""
    return "≥" * spend.partial + dollars(spend.cost / DOLLAR)


def error(span: Span) -> str:
    kind, message = error_type(span), facts.error_message(span)
    if not message.startswith(kind):
        return f"{kind}: {message}" if message else kind
    return message or "failed"


def both_ends(text: str, limit: int) -> str:
    """A long prompt has its question at the start or at the end, and a long error its cause."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {count(len(text) - 2 * half, 'character')} left out …]\n{text[-half:]}"


def subject(kind: str, row: str | None) -> str:
    return "all runs" if row is None else f"{kind[:-1]} {quote(row)}"


def figure(change: Change) -> str:
    of_models = change.kind in ("runs", "agents") and change.measure == "calls_per_run"
    return "model " * of_models + change.measure.replace("_usd", "").removesuffix("_ms").replace("_", " ")


def change(change: Change) -> tuple[str, str, str]:
    """The value before, the value now, and the growth."""
    before = _amount(change.measure, change.before, change.gap_before)
    after = _amount(change.measure, change.after, change.gap_after)
    bound = {(False, True): "≥", (True, False): "≤"}.get(
        (bool(change.gap_before), bool(change.gap_after)), ""
    )
    named = {None: UNKNOWN, 0: "same", math.inf: "up from 0"}.get(change.growth)
    return "new" if change.is_new else before, after, named or f"{bound}{change.growth:+,.1%}"


def _amount(figure: str, value: float | None, gap: str) -> str:
    if value is None or figure.endswith("_rate"):
        return share(value)
    if figure.endswith("_ms"):
        return duration(value * _MILLISECOND)
    number = dollars(value) if "usd" in figure else f"{round(value, 1 if value >= 10 else 2):,.12g}"
    return f"≥{number}" if gap else number
