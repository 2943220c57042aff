"""A run's spans as the page lists them. A run that is too large is trimmed, and each gap is marked."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from agenttrace_export.model import attributes as attr
from agenttrace_export.model.content import as_text
from agenttrace_export.model.text import count, shorten
from agenttrace_export.model.trace import Attributes, Span, Trace, children_in
from agenttrace_export.otlp.allowed import is_dropped
from agenttrace_export.stats import facts
from agenttrace_export.stats.errors import error_type, errors_in, wording_of
from agenttrace_export.views import transcript, words
from agenttrace_export.views.transcript import Remark

# The lines of a run may take half of this, which is about 300 spans, and their details take the rest.
RUN_CHARACTERS = 200_000
NAME_CHARACTERS = 200
VALUE_CHARACTERS = 4000
_CONVERSATION_CHARACTERS = 3 * VALUE_CHARACTERS
_EVENTS = 20
# What the page spends on a line besides its name, and on a remark besides its text.
_LINE_OVERHEAD, _REMARK_OVERHEAD = 300, 30


class Line(NamedTuple):
    depth: int
    span: Span
    details: list[Remark]
    """Empty if there was no room for them."""


@dataclass
class Gap:
    depth: int
    spans: int = 1
    holds_parent: bool = False
    """The parent of the next line is among them."""


def waterfall(
    trace: Trace, room: int = RUN_CHARACTERS, first: Collection[str] = (), dropped: tuple[str, ...] = ()
) -> list[Line | Gap]:
    """The spans with the ids in `first` are the last to go. `dropped` holds globs of attribute names.

    Each gap stands at the depth of the siblings that it replaces.
    """
    ranked = sorted(_by_priority(trace), key=lambda span: span.span_id not in first)
    parents = {child.span_id: parent for parent, children in children_in(trace).items() for child in children}
    kept, start_ns = _fitting(trace, ranked, parents, room // 2), facts.time_window(trace)[0]
    room -= sum(_line_size(span) for span in ranked if span.span_id in kept)
    details = {}
    for span in ranked:
        if span.span_id in kept and _size_of(remarks := _details(span, start_ns, dropped)) <= room:
            details[span.span_id], room = remarks, room - _size_of(remarks)

    lines, shown_above = list[Line | Gap](), [0]
    for depth, span in trace.walk():
        gap = lines[-1] if lines and isinstance(lines[-1], Gap) else None
        shown_above[depth + 1 :] = [depth if span.span_id in kept else shown_above[depth]]
        if span.span_id in kept:
            if gap:
                gap.holds_parent = parents[span.span_id] not in kept
            lines.append(Line(depth, span, details.get(span.span_id, [])))
        elif gap and gap.depth == shown_above[depth] + 1:
            gap.spans += 1
        else:
            lines.append(Gap(shown_above[depth] + 1))
    return lines


def _fitting(trace: Trace, ranked: list[Span], parents: dict[str, Any], room: int) -> set[str]:
    """A span is kept with all its ancestors. Only a failure is kept without them, if they do not fit."""
    kept, sizes = {trace.root.span_id}, {span.span_id: _line_size(span) for span in ranked}
    for span in ranked:
        missing, size, span_id = [], 0, span.span_id
        while span_id not in kept and size <= room:
            missing.append(span_id)
            size, span_id = size + sizes[span_id], parents[span_id]
        if size > room and span.failed:
            missing, size = missing[:1], sizes[span.span_id]
        if size <= room:
            kept.update(missing)
            room -= size
    return kept


def _details(span: Span, start_ns: int, dropped: tuple[str, ...]) -> list[Remark]:
    """What went wrong, what was said, what happened meanwhile, and then the bare attributes."""
    details = [Remark("name", span.name)] if len(span.name) > NAME_CHARACTERS else []
    details += transcript.warnings(span)
    details += _latest_turns(transcript.messages(span, attr.INPUT_MESSAGES))
    details += [*transcript.request(span), *transcript.response(span)]
    for event in span.events[:_EVENTS]:
        details.append(Remark("event", f"{event.name}, after {words.duration(event.time_ns - start_ns)}"))
        details += [] if event is facts.fatal_exception(span) else transcript.of_event(event)
        details += _listed(event.attributes, dropped)
    if len(span.events) > _EVENTS:
        details.append(Remark("left out", count(len(span.events) - _EVENTS, "more event")))
    details.append(Remark("starts after", words.duration(span.start_ns - start_ns)))
    details += [Remark("span id", span.span_id), *(Remark("caused by", cause) for cause in span.links)]
    details += _listed(span.attributes, dropped)
    return [
        Remark(shorten(name, NAME_CHARACTERS), words.both_ends(v, VALUE_CHARACTERS)) for name, v in details
    ]


def _listed(attributes: Attributes, dropped: tuple[str, ...]) -> Iterator[Remark]:
    # The conventions' names say most, so they come before a format's own.
    for name in sorted(attributes, key=lambda name: not name.startswith("gen_ai.")):
        if name not in transcript.TOLD and not is_dropped(dropped, name):
            yield Remark(name, as_text(attributes[name]))


def _by_priority(trace: Trace) -> list[Span]:
    """The root, then a troubled span and a slow one by turns, so that neither kind crowds out the other."""
    errors = sorted(errors_in(trace), key=lambda span: (span.start_ns, span.span_id))
    kinds = [(span.name, error_type(span), wording_of(span)) for span in errors]
    first_of_kind = dict(zip(reversed(kinds), reversed(errors), strict=True))
    firsts = [first_of_kind[kind] for kind, _ in Counter(kinds).most_common()]
    odd = [span for span in trace.spans if span.incomplete or facts.was_restarted(span)]
    troubled = {span.span_id: span for span in (*firsts, *odd[:1], *errors, *odd)}
    turns = zip_longest(troubled.values(), sorted(trace.spans, key=lambda span: -span.duration_ns))
    return list({span.span_id: span for span in (trace.root, *chain.from_iterable(turns)) if span}.values())


def _latest_turns(messages: list[Remark]) -> Iterator[Remark]:
    """The first message, the first and last things that the user asked, and as much of the end as fits."""
    asked = [index for index, message in enumerate(messages) if message.label == "asked"]
    kept, room = {0, *asked[:1], *asked[-1:]}, _CONVERSATION_CHARACTERS
    for index in reversed(range(len(messages))):
        if (room := room - _size_of([messages[index]])) < 0:
            break
        kept.add(index)
    previous = -1
    for index in sorted(kept) if messages else ():
        if skipped := index - previous - 1:
            yield Remark("left out", count(skipped, "message"))
        yield messages[previous := index]


def _line_size(span: Span) -> int:
    return _LINE_OVERHEAD + min(len(span.name), NAME_CHARACTERS)


def _size_of(remarks: list[Remark]) -> int:
    return sum(_REMARK_OVERHEAD + len(label) + min(len(text), VALUE_CHARACTERS) for label, text in remarks)
