"""What holds for any records at all."""

from functools import cache
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import assemble_traces
from tests.flink.dialects import event_only
from tests.support import assert_is_tree, event, read_spans, records_of, spans_in, step, write_log

NAMES = st.sampled_from("abcde")
TIMES = st.integers(0, 3)
STEPS = st.builds(
    step,
    st.sampled_from(["created", "started", "finished", "failed", "reused"]),
    NAMES,
    TIMES,
    kind=st.sampled_from(["action", "llm", "tool", None]),
    parent=st.none() | NAMES,
    run=st.sampled_from(["run-1", "run-2"]),
    agentName=st.none() | NAMES,
    businessKey=st.none() | NAMES,
    payload=st.fixed_dictionaries({}, optional={"errorMessage": NAMES, "promptTokens": TIMES}),
)
EVENTS = st.builds(
    event,
    st.sampled_from(["chat_request", "chat_response", "tool_request", "tool_response", "input"]),
    NAMES,
    TIMES,
    st.builds(
        lambda name, tokens: {
            "input": name,
            "request_id": name,
            "messages": [{"role": "user", "content": name}],
            "response": {"content": name, "extra_args": {"promptTokens": tokens}},
        },
        NAMES,
        TIMES,
    ),
    id=NAMES,
    upstream=NAMES,
)
RECORDS = st.lists(STEPS | STEPS | EVENTS, min_size=8, max_size=40)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["truncatedList", "truncatedObject", "blocks", "message", "id", "type"]), inner
        )
    ),
    max_leaves=6,
)


@given(RECORDS, st.randoms())
def test_order_and_repetition_change_no_span(records, random):
    disturbed = records + random.choices(records, k=10)
    random.shuffle(disturbed)
    assert assemble_traces(disturbed, capture_content=True) == assemble_traces(records, capture_content=True)


@given(RECORDS)
def test_every_trace_has_one_root_and_every_parent_and_link_resolves(records):
    for trace in assemble_traces(records):
        assert_is_tree(trace)
        assert {link for span in trace.spans for link in span.links} <= {span.span_id for span in trace.spans}


@cache
def spans_of(folder):
    return spans_in(assemble_traces(records_of(folder), capture_content=True))


@given(st.sampled_from(["failures", "java-react", "reused", "checkpoint-recovery"]), st.integers())
def test_order_file_split_and_repetition_change_no_span_of_a_real_log(tmp_path_factory, folder, seed):
    random = Random(seed)
    records = records_of(folder)
    records += random.choices(records, k=30)
    random.shuffle(records)
    directory, files = tmp_path_factory.mktemp("split"), random.randint(1, 5)
    for number in range(files):
        write_log(directory / f"events-{number}.log", records[number::files])
    assert read_spans(directory, capture_content=True) == spans_of(folder)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@given(st.lists(JSON, min_size=5, max_size=20), st.randoms())
def test_no_payload_can_cost_a_span(values, random):
    records = records_of("checkpoint-recovery")
    spots = [spot for record in records for spot in places(record["eventAttributes"])]
    for value in values:
        container, key = random.choice(spots)
        container[key] = value
    (trace,) = assemble_traces(records, capture_content=True, max_content_bytes=200)
    assert len(trace.spans) == 11


UNTRACED = {
    "0.2": lambda: records_of("release-0.2.0")[:14],
    "0.3": lambda: records_of("release-0.3.1"),
    "tracing off": lambda: records_of("trace-off"),
    "0.4": lambda: event_only(records_of("checkpoint-recovery")),
}


@given(st.sampled_from(sorted(UNTRACED)), st.lists(JSON, min_size=5, max_size=40), st.randoms())
def test_no_payload_can_cost_an_untraced_log_a_record_or_break_a_tree(dialect, values, random):
    records = UNTRACED[dialect]()
    payloads = [r.get("event") or r.get("eventAttributes") or r["attributes"] for r in records]
    spots = [spot for payload in payloads for spot in places(payload) if spot[1] != "eventType"]
    for value in values:
        container, key = random.choice(spots)
        container[key] = value
    diagnostics = []
    for trace in assemble_traces(records, capture_content=True, on_diagnostic=diagnostics.append):
        assert_is_tree(trace)
    assert "MALFORMED_RECORD" not in {diagnostic.code for diagnostic in diagnostics}
