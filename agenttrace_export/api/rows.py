"""Flat rows: one for each run, or for each model and tool call."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from agenttrace_export.api.options import ReadOptions, resolve_options
from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.prices import DOLLAR, Prices
from agenttrace_export.model.times import format_timestamp
from agenttrace_export.model.trace import Span, Trace
from agenttrace_export.model.usage import is_model_call, tokens
from agenttrace_export.pipeline.policy import drop_attributes, in_sample
from agenttrace_export.stats import errors, facts
from agenttrace_export.stats.tally import spend_of, spending

Row = dict[str, Any]

_RUN = {"trace_id": str, "run_id": str, "agent": str, "key": str, "outcome": str, "fragment": bool}
_TIMES = {"start": datetime, "duration_ms": float}
_TOKENS = {"input_tokens": int, "output_tokens": int, "total_tokens": int, "tokens_are_partial": bool}
_SHARED = _TIMES | _TOKENS | {"cost_usd": float, "cost_is_partial": bool, "error_type": str, "error": str}
_CALL = {"span_id": str, "position": int, "kind": str, "name": str, "provider": str, "failed": bool}
COLUMNS: dict[str, dict[str, type]] = {
    "runs": _RUN | _SHARED | {"ending": str, "model_calls": int, "tool_calls": int, "errors": int},
    "calls": _RUN | _CALL | _SHARED | {"cache_read_tokens": int, "reasoning_tokens": int},
}
"""The type of each column of each kind of row. Any value may be None."""

# Where a span has its input and its output, best first. The last of each are attributes of Strands' events.
_INPUTS = (
    *(attr.INPUT_MESSAGES, attr.TOOL_ARGUMENTS, attr.AT_ARGUMENTS, attr.OI_INPUT, "traceloop.entity.input"),
    *("ai.prompt", "ai.prompt.messages", "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.llm_request"),
    *("gen_ai.user.message.content", "gen_ai.tool.message.content"),
)
_OUTPUTS = (
    *(attr.OUTPUT_MESSAGES, attr.TOOL_RESULT, attr.AT_RESULT, attr.OI_OUTPUT, "traceloop.entity.output"),
    *("ai.response.text", "ai.response.object", "gcp.vertex.agent.tool_response"),
    *("gcp.vertex.agent.llm_response", "gen_ai.choice.message"),
)


@dataclass(frozen=True)
class RowMaker:
    """Called in a worker, it makes the rows of some traces."""

    of: str
    prices: Prices
    spans: SpanOptions
    sample: float

    @classmethod
    def take(cls, options: ReadOptions, of: str, prices: Prices) -> "RowMaker":
        """Takes `sample` and `drop_attribute` out of the options, since figures are read from whole runs."""
        if of not in COLUMNS:
            raise ValueError(f"rows are of runs or of calls, not of {of!r}")
        given = resolve_options(options)
        options.update({"sample": None, "drop_attribute": None})
        return cls(of, prices, given.spans, given.selection.sample)

    @property
    def columns(self) -> dict[str, type]:
        return COLUMNS[self.of] | ({"input": str, "output": str} if self.spans.capture_content else {})

    def __call__(self, traces: Iterable[Trace]) -> list[Row]:
        rows, empty = [], dict.fromkeys(self.columns)
        for trace in traces:
            if self.sample == 1 or in_sample(trace, self.sample):
                rows += [empty | row for row in (self._run if self.of == "runs" else self._calls)(trace)]
        return rows

    def _run(self, trace: Trace) -> Iterator[Row]:
        root, spent, failed = trace.root, spending(trace, self.prices), errors.errors_in(trace)
        row = _times(root, not facts.run_is_timed(trace)) | {
            "ending": facts.ending_of(trace),
            # A sum of 0 may mean that no call has the count.
            "input_tokens": spent.input_tokens or trace.input_tokens,
            "output_tokens": spent.output_tokens or trace.output_tokens,
            "total_tokens": spent.total_tokens if spent.model_calls_with_usage else None,
            "tokens_are_partial": spent.tokens_are_partial,
            "cost_usd": spent.cost_usd,
            "cost_is_partial": spent.cost_is_partial,
            "model_calls": spent.model_calls,
            "tool_calls": len(trace.tool_calls),
            "errors": len(failed),
        }
        error = (errors.cause_of(trace) or failed[0]) if failed else None
        row |= self._drop_and_name(trace) | _error(error)
        yield row | _content_of_run(trace) if self.spans.capture_content else row

    def _calls(self, trace: Trace) -> Iterator[Row]:
        rows: dict[str, Row] = {span.span_id: {"kind": "tool"} for span in trace.tool_calls}
        for span in trace.model_calls:
            rows.setdefault(span.span_id, {"kind": "model"}).update(self._spent_on(span))
        calls = [(span, rows[span.span_id]) for span in trace.spans if span.span_id in rows]
        for position, (span, row) in enumerate(calls, 1):
            row |= _times(span, bool(untimed := facts.why_untimed(span)) or facts.is_upper_bound(span))
            row.update(position=position, failed=None if untimed and span.never_ended else span.failed)
        run = self._drop_and_name(trace)
        for span, row in calls:
            name = span.model if row["kind"] == "model" else facts.text_of(span, attr.TOOL_NAME)
            row.update(span_id=span.span_id, name=name or None, **run, **_error(span))
            row["provider"] = facts.text_of(span, attr.PROVIDER) or None
            if self.spans.capture_content:
                row.update(input=_text(span, _INPUTS), output=_text(span, _OUTPUTS))
            yield row

    def _spent_on(self, call: Span) -> Row:
        usage, cost, partial = spend_of(call, self.prices)
        if not usage:
            return {"tokens_are_partial": True, "cost_is_partial": True}
        partial = partial or facts.may_hide_calls(call)
        return {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "total_tokens": usage.total,
            "tokens_are_partial": partial,
            "cost_usd": None if cost is None else cost / DOLLAR,
            "cost_is_partial": partial or cost is None,
            "cache_read_tokens": tokens(call.attributes, attr.CACHE_READ_TOKENS),
            "reasoning_tokens": tokens(call.attributes, attr.REASONING_TOKENS),
        }

    def _drop_and_name(self, trace: Trace) -> Row:
        """Drop the unwanted attributes, and give the columns that say which run this is."""
        if self.spans.drop_attributes:
            drop_attributes(trace, self.spans.drop_attributes)
        return {name: getattr(trace, name) for name in _RUN}


def _times(span: Span, untimed: bool) -> Row:
    to_the_microsecond = f"{format_timestamp(span.start_ns)[:-4]}Z"
    return {"start": to_the_microsecond, "duration_ms": None if untimed else span.duration_ns / 10**6}


def _error(span: Span | None) -> Row:
    if not (span and span.failed):
        return {}
    return {"error_type": errors.error_type(span) or None, "error": facts.error_message(span) or None}


def _content_of_run(trace: Trace) -> Row:
    """The first input and the last output of the outermost steps with an input, or of the model calls."""
    found = [(d, span) for d, span in trace.walk() if facts.role_of(span) != "tool" and _text(span, _INPUTS)]
    top, first = min(found, key=lambda pair: (pair[0], pair[1].start_ns), default=(0, trace.root))
    if is_model_call(first.attributes):
        peers = [span for _, span in found if is_model_call(span.attributes)]
    else:
        peers = [span for depth, span in found if depth == top]
    last = max(peers, key=lambda span: span.end_ns, default=first)
    # What a step said before the run broke off is not the run's output.
    answered = last is trace.root or trace.outcome in ("completed", "recovered")
    return {"input": _text(first, _INPUTS), "output": _text(last, _OUTPUTS) if answered else None}


def _text(span: Span, names: tuple[str, ...]) -> str | None:
    """The first of these attributes. A string or one message of text is that text, and the rest is JSON."""
    given = {f"{each.name}.{key}": value for each in span.events for key, value in each.attributes.items()}
    given |= span.attributes
    if not (name := next(filter(given.__contains__, names), None)):
        return None
    text = as_text(given[name])
    if name in attr.JSON_VALUED:
        with suppress(ValueError, RecursionError):
            match msgspec.json.decode(text):
                case str(said) | [{"parts": [{"type": "text", "content": str(said)}]}]:
                    return said
    return text
