"""A run as a tree with a waterfall, for a terminal."""

import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec import structs
from rich.cells import cell_len
from rich.text import Text

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.prices import LIST_PRICES, Prices
from agenttrace_export.model.text import count, printable, shorten
from agenttrace_export.model.trace import Span, SpanEvent, Trace, children_in
from agenttrace_export.stats import facts
from agenttrace_export.stats.errors import cause_of, errors_in
from agenttrace_export.stats.tally import spending, spends_in
from agenttrace_export.views import words
from agenttrace_export.views.terminal import OUTCOME_STYLES, wrapped
from agenttrace_export.views.transcript import Remark, Transcript

_COLOURS = {"agent": "blue", "model": "magenta", "tool": "green", "outside": "cyan", "step": "bright_black"}
_TROUBLE = {"error": "red", "traceback": "dim", "failed once": "yellow", "warning": "yellow", "cut": "yellow"}
_LENGTH_WIDTH = len("incomplete")
# Deeper levels are not indented further, so that names keep their room.
_DEEPEST = 6
_ERROR_LINES, _ERROR_CHARACTERS = 8, 700

_Node = Span | list[Remark]


def _on_surfaces(trace: Trace, surfaces: Collection[str]) -> Trace:
    """Hide AgentTrace spans and events of other surfaces. What they held moves up to the nearest span."""

    def wanted(item: Span | SpanEvent) -> bool:
        return item.attributes.get(attr.AT_SURFACE) in (None, *surfaces)

    kept: dict[str, Span] = {}
    above: list[Span] = []
    for depth, span in trace.walk():
        del above[depth:]
        if above and not wanted(span):
            stand_in = above[-1]
        else:
            parent_id = above[-1].span_id if above else None
            stand_in = kept[span.span_id] = structs.replace(span, parent_span_id=parent_id, events=())
        stand_in.events += tuple(filter(wanted, span.events))
        above.append(stand_in)
    return structs.replace(trace, spans=[kept[span.span_id] for span in trace.spans if span.span_id in kept])


def tree_lines(
    trace: Trace,
    width: int,
    prices: Prices = LIST_PRICES,
    surfaces: Collection[str] = (),
    instructions: set[int] | None = None,
) -> Iterator[Text]:
    """The heading tells of the whole run, whichever surfaces are shown. Runs share `instructions`."""
    yield from _heading(trace, prices, width)
    shown = _on_surfaces(trace, surfaces) if surfaces else trace
    transcript = Transcript(shown, set() if instructions is None else instructions)
    yield from _Tree(shown, transcript, prices, width).lines()


def _heading(trace: Trace, prices: Prices, width: int) -> Iterator[Text]:
    spent, errors = spending(trace, prices), len(errors_in(trace))
    cause = cause_of(trace) if errors > 1 else None
    parts = [
        (trace.outcome or "fragment" * trace.fragment, f"bold {OUTCOME_STYLES.get(trace.outcome or '', '')}"),
        (words.time(trace.root.start_ns), "bold"),
        (trace.key and f"key {printable(shorten(trace.key, 200))}", "bold"),
        (words.total_tokens(spent, " tokens"), ""),
        (words.cost(spent), ""),
        (errors and count(errors, "error"), "red"),
        (cause and f"failed in {printable(words.name(cause, 60))}", "red"),
        *((warning, "yellow") for warning in words.run_warnings(trace)),
        *((mark, "dim") for mark in words.run_marks(trace)),
    ]
    yield from _flowed([Text(str(text), style) for text, style in parts if text], "  ", width)
    names = [f"trace {trace.trace_id}"]
    if trace.run_id != trace.trace_id:
        names.append(f"run {printable(shorten(trace.run_id, 200))}")
    yield from _flowed([Text(name, "dim") for name in names], " ", width)


def _flowed(parts: list[Text], space: str, width: int) -> Iterator[Text]:
    """Lines break between parts, unless a part is too long by itself."""
    line, *rest = parts
    for part in rest:
        longer = Text.assemble(line, space, part)
        if longer.cell_len > width:
            yield from wrapped(line, width)
        line = part if longer.cell_len > width else longer
    yield from wrapped(line, width)


class _Item(NamedTuple):
    what: _Node
    depth: int
    branch: str
    """Drawn before its first line."""
    guide: str
    """Drawn before every line under that."""


def _branches(inside: list[_Node], depth: int, guide: str) -> Iterator[_Item]:
    """Last first, as a stack wants them."""
    for more, what in enumerate(reversed(inside)):
        if depth <= _DEEPEST:
            yield _Item(what, depth, guide + ("├─ " if more else "└─ "), guide + ("│  " if more else "   "))
        else:
            yield _Item(what, depth, f"{guide}{depth}› " if isinstance(what, Span) else guide, guide)


class _Tree:
    def __init__(self, trace: Trace, transcript: Transcript, prices: Prices, width: int) -> None:
        self._trace = trace
        self._window = facts.time_window(trace)
        self._width = width
        self._transcript = transcript
        self._spends = spends_in(trace, prices)
        self._tokens_width = max([12, *(len(words.tokens(spend)) for spend in self._spends.values())])
        costs = (len(cost) + 1 for cost in map(words.call_cost, self._spends.values()) if cost)
        self._cost_width = max(costs, default=0)
        # The bar pays for most of the cost's column, so that names keep their room.
        self._bar_width = max(max(width // 5, width * 2 // 3 - 37) - self._cost_width * 2 // 3, 6)
        numbers_width = _LENGTH_WIDTH + self._tokens_width + self._cost_width + 3
        self._name_width = max(width - self._bar_width - numbers_width, 10)

    def lines(self) -> Iterator[Text]:
        children = children_in(self._trace)
        stack = [_Item(self._trace.root, 0, "", "")]
        while stack:
            what, depth, branch, guide = stack.pop()
            if isinstance(what, list):
                yield from self._remarks(branch, guide, what)
                continue
            told = self._transcript.of(what)
            spans: list[tuple[int, _Node]] = [(s.start_ns, s) for s in children.get(what.span_id, ())]
            inside = [node for _, node in sorted([*spans, *told.events], key=lambda pair: pair[0])]
            margin = guide + ("│  " if inside else "   ")
            yield self._row(what, branch)
            yield from self._remarks(margin, margin, told.opening + ([] if inside else told.closing))
            if inside:
                stack += _branches([*inside, told.closing] if told.closing else inside, depth + 1, guide)

    def _row(self, span: Span, branch: str) -> Text:
        untimed, spend = facts.why_untimed(span), self._spends.get(span.span_id)
        colour = "red" if span.failed else "yellow" if untimed == "incomplete" else None
        name = Text.assemble((branch, "dim"), (printable(words.name(span, self._width)), colour or ""))
        passed_on = " ✗" * (span.failed and span.span_id not in self._transcript.errors)
        name.truncate(self._name_width - len(passed_on), overflow="ellipsis")
        name.append(passed_on, "red").truncate(self._name_width, pad=True)
        row = Text.assemble(
            name,
            " ",
            (self._bar(span), colour or _COLOURS[facts.role_of(span)]),
            (f" {words.length(span):>{_LENGTH_WIDTH}}", colour or ("dim" if untimed else "")),
            f" {words.tokens(spend):>{self._tokens_width}}",
            words.call_cost(spend).rjust(self._cost_width),
        )
        row.rstrip()
        return row

    def _bar(self, span: Span) -> str:
        """Drawn in half cells, and never shorter than one."""
        halves = 2 * self._bar_width
        start, end = facts.extent(span, self._window)
        first = min(math.floor(start * halves), halves - 1)
        lit = range(first, max(round(end * halves), first + 1))
        return "".join(" ╸╺━"[(half in lit) + 2 * (half + 1 in lit)] for half in range(0, halves, 2))

    def _remarks(self, branch: str, guide: str, remarks: list[Remark]) -> Iterator[Text]:
        for label, text in remarks:
            lead = "✗ " if label == "error" else printable(shorten(label, 12)) + ": "
            style = _TROUBLE.get(label)
            room = max(self._width - len(branch) - cell_len(lead), 10)
            text = text.strip().replace("\r\n", "\n").expandtabs(4)
            for paragraph in (_folded(text) if style else text).split("\n"):
                for line in wrapped(Text(printable(paragraph), style or ""), room):
                    yield Text.assemble((branch, "dim"), (lead, style or "cyan"), line)
                    branch, lead = guide, " " * cell_len(lead)


def _folded(message: str) -> str:
    """An error can hold a whole traceback or a whole response, which would bury the tree."""
    lines = [line for line in message.split("\n") if line.strip(" ^~")]
    if len(lines) > _ERROR_LINES:
        # Five lines hold the last two frames of a Python traceback, and its exception.
        lines = [lines[0], f"… {len(lines) - 6:,} lines left out; report shows more", *lines[-5:]]
    return words.both_ends("\n".join(lines), _ERROR_CHARACTERS)
