"""Made-up spans and origins that use all of OTLP."""

from hypothesis import strategies as st

from agenttrace_export.model.trace import KINDS, Origin, Span, SpanEvent, SpanExtras, SpanLink, Trace
from agenttrace_export.otlp.encode import Encoder, Envelope
from agenttrace_export.otlp.json_request import set_extras

TRACE_ID = "ab" * 16
ORIGIN = Origin("scope", "service")

# An export replaces NUL.
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
scalars = texts | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False)
values = st.recursive(
    scalars | st.binary(max_size=4) | st.none(),
    lambda inner: st.lists(inner, max_size=3).map(tuple) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
attributes = st.dictionaries(texts, values, max_size=3)
counts = st.integers(0, 3)
times = st.integers(1, 2**63 - 1)
span_ids = st.integers(1, 2**64 - 1).map("{:016x}".format)
flags = st.sampled_from([0, 1, 0x101, 0x300])
links = st.builds(
    SpanLink, st.sampled_from([TRACE_ID, "cd" * 16]), span_ids, attributes, flags, texts, counts
)
extras = st.builds(SpanExtras, flags, texts, st.lists(links, max_size=2).map(tuple), counts, counts, counts)
origins = st.builds(Origin, texts, texts, attributes, texts, texts, attributes, texts)


@st.composite
def spans(draw):
    start, end = sorted([draw(times), draw(times)])
    span = Span(
        TRACE_ID,
        draw(span_ids),
        None,
        draw(texts),
        draw(st.sampled_from(KINDS)),
        start,
        end,
        draw(attributes),
    )
    span.status_code, span.status_message = draw(
        st.sampled_from([("UNSET", ""), ("OK", ""), ("ERROR", ""), ("ERROR", "boom")])
    )
    span.events = tuple(draw(st.lists(st.builds(SpanEvent, texts, times, attributes, counts), max_size=2)))
    if draw(st.booleans()):
        set_extras(span, draw(extras))
    return span


def span_with(attributes, number=1, **fields):
    return Span(TRACE_ID, f"{number:016x}", None, "span", "INTERNAL", 1, 2, attributes, **fields)


def trace_of(*spans, origin=ORIGIN):
    return Trace(TRACE_ID, TRACE_ID, origin, None, None, list(spans))


def request_of(trace, findings=None, max_request_bytes=1 << 20, **limits):
    encoder = Encoder({}, max_request_bytes, **limits)
    parts = encoder.encode(trace, [] if findings is None else findings)
    return b"".join(Envelope(origin, {}).request(spans) for origin, spans in parts)
