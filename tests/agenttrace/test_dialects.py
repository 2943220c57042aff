import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import assemble_traces, read_traces
from agenttrace_export.model import ids
from agenttrace_export.testing import decode_request
from tests.support import (
    EPOCH_NS,
    FIXTURES,
    REACT,
    assert_is_tree,
    at,
    in_order,
    read_spans,
    send,
    spans_in,
    write_log,
)

LOGS = FIXTURES / "agenttrace"
RECORDER_V1 = FIXTURES / "formats" / "recorder-v1.jsonl"
RECORDER_V2 = FIXTURES / "formats" / "recorder-v2.jsonl"
RECORDER_V3 = FIXTURES / "formats" / "recorder-v3.jsonl"
MS = 10**6


def logged(path):
    files = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def outline(trace):
    return ["." * depth + span.name for depth, span in trace.walk()]


def record(time, surface="operational", span=None, parent=None, **body):
    envelope = {"id": f"e{time}", "surface": surface, "trace_id": "t", "span_id": span or f"s{time}"}
    return envelope | {"parent_span_id": parent, "timestamp": at(time), "body": body}


def built(*records, **options):
    found = []
    (trace,) = assemble_traces(records, on_diagnostic=found.append, **options)
    assert_is_tree(trace)
    return trace, [diagnostic.code for diagnostic in found]


def times(span):
    return (span.start_ns - EPOCH_NS) // MS, (span.end_ns - EPOCH_NS) // MS


def test_the_envelope():
    renewed, failed = assemble_traces(logged(LOGS / "envelope"))
    assert outline(renewed) == [
        "invoke_agent",
        ".action renew_loan",
        "..chat tiny-1",
        "..action count_holds",
        "...SELECT library",
        "..PATCH",
    ]
    _, call, chat, _, select, patch = renewed.spans
    assert (renewed.trace_id, call.span_id, call.duration_ns) == (
        ids.trace_id("loan-1"),
        ids.span_id("s1"),
        1400 * MS,
    )
    assert [event.name for event in call.events] == ["agenttrace.cognitive"]
    assert chat.attributes == {
        "agenttrace.surface": "cognitive",
        "agenttrace.parent.inferred": True,
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "tiny-1",
        "gen_ai.usage.input_tokens": 140,
        "gen_ai.usage.output_tokens": 22,
    }
    assert (select.kind, select.attributes["db.response.returned_rows"]) == ("CLIENT", 0)
    assert (patch.attributes["server.address"], patch.attributes["http.response.status_code"]) == (
        "catalogue.example",
        200,
    )
    assert [span.attributes.get("error.type") for span in failed.spans] == [
        "ConnectionError",
        "ConnectionError",
        "503",
    ]


def test_parent_ids_and_hex_ids_are_kept():
    (trace,) = read_traces(LOGS / "parent-ids")
    assert outline(trace) == [
        "invoke_agent Sorter",
        ".action route_parcel",
        "..chat tiny-1",
        "..action find_postcode",
        "...GET postcodes",
    ]
    assert trace.trace_id == "7d1e0c52a9b34f6c8e2d41b0a6c3f951"
    assert [span.span_id for span in trace.spans[1:]] == [
        "1a2b3c4d5e6f7081",
        ids.span_id("e13"),
        "90a1b2c3d4e5f607",
        "00c0ffee00c0ffee",
    ]
    assert not any("agenttrace.parent.inferred" in span.attributes for span in trace.spans)


def test_the_papers_logger_gives_a_tree_for_each_top_level_call():
    first, second, third = assemble_traces(logged(LOGS / "reference-logger"), capture_content=True)
    handle = [
        "invoke_agent Depot",
        ".action handle",
        "..action stock",
        "...retrieval inventory",
        "..action reserve",
        "..action decide",
    ]
    assert [outline(first), outline(second), outline(third)] == [
        handle,
        handle,
        ["invoke_agent Depot", ".action notify"],
    ]
    assert len({first.trace_id, second.trace_id, third.trace_id}) == 3
    assert first.spans[-2].attributes["error.type"] == "KeyError"
    assert first.spans[-1].events[0].attributes["agenttrace.thought"] == "three left,\u2028so ship"


def test_a_log_of_recorder_format_1_opens_whole():
    found = []
    react, audit = assemble_traces(logged(RECORDER_V1), on_diagnostic=found.append, capture_content=True)
    assert outline(react) == [
        "invoke_agent support_agent",
        ".action run",
        "..action think",
        "..execute_tool look_up_order",
        "..action think",
    ]
    assert outline(audit) == [
        "invoke_agent refund_agent",
        ".action refund",
        "..action decide",
        "..retrieval policies",
        "..INSERT",
    ]
    assert (react.spans[-1].events[0].attributes["agenttrace.reflection"], found) == ("No refund is due.", [])


def test_a_log_of_recorder_format_2_opens_whole():
    found = []
    (trace,) = assemble_traces(logged(RECORDER_V2), on_diagnostic=found.append, capture_content=True)
    assert outline(trace) == [
        "invoke_agent bakery",
        ".action turn",
        "..invoke_agent planner",
        "...chat crumb-1",
        "...chat crumb-1",
        "..execute_tool order_flour",
        "..action timer",
        "..agenttrace.cognitive",
    ]
    root, turn, _, refused, answered, tool, timer, late = trace.spans
    assert (trace.trace_id, root.parent_span_id, trace.key) == ("a1" * 16, "b2" * 8, "visit-1")
    assert (trace.outcome, root.end_ns, found) == ("recovered", turn.end_ns, [])
    assert (refused.attributes["error.type"], tool.status_message) == ("RateLimitError", "no flour")
    assert answered.attributes["gen_ai.usage.cache_read.input_tokens"] == 8
    assert (timer.attributes["agenttrace.cancelled"], late.attributes["agenttrace.thought"]) == (
        True,
        "Later.",
    )


def test_a_log_of_recorder_format_3_opens_whole():
    found = []
    traces = assemble_traces(logged(RECORDER_V3), on_diagnostic=found.append, capture_content=True)
    done, broken, dropped, stray = sorted(traces, key=lambda trace: trace.root.start_ns)
    assert [each.outcome for each in (done, broken, dropped)] == ["completed", "failed", "unfinished"]
    assert (stray.fragment, done.origin.service_name, found) == (True, "forecasts", [])
    assert dropped.root.attributes["agenttrace.run.ending"] == "no_tool_result"
    *_, tool, last = done.spans
    assert (tool.name, tool.attributes["agenttrace.inferred"]) == ("execute_tool weather", True)
    sent = [json.loads(last.attributes[f"gen_ai.{name}"]) for name in ("input.messages", "tool.definitions")]
    assert list(map(len, sent)) == [5, 1]
    assert ", in weather" in broken.spans[1].events[0].attributes["exception.stacktrace"]


def test_stray_events_of_an_old_log_are_fragments_too():
    (trace,) = assemble_traces([record(1, "contextual", operation="sql", target="db")])
    assert (trace.fragment, trace.outcome) == (True, None)


def test_a_newer_recorder_format_is_named():
    found = []
    assert assemble_traces([logged(RECORDER_V1)[0] | {"schema_version": 4}], on_diagnostic=found.append) == []
    assert (found[0].code, "upgrade" in found[0].message) == ("UNSUPPORTED_FORMAT", True)


def test_recursion_pairs_innermost_first_unless_the_duration_says_otherwise():
    starts = [record(0, method="m", status="start"), record(10, method="m", status="start")]
    nested, _ = built(
        *starts, record(20, method="m", status="complete"), record(30, method="m", status="complete")
    )
    assert list(map(times, nested.spans[1:])) == [(0, 30), (10, 20)]
    ends = [record(time, method="m", status="complete", duration_ms=20) for time in (20, 30)]
    overlapping, _ = built(*starts, *ends)
    assert list(map(times, overlapping.spans[1:])) == [(0, 20), (10, 30)]
    assert outline(overlapping) == ["invoke_agent", ".action m", ".action m"]


@pytest.mark.parametrize(
    ("body", "span_times", "codes"),
    [
        ({"status": "start"}, (50, 50), ["INCOMPLETE_EXECUTION"]),
        ({"status": "complete"}, (50, 50), ["MISSING_START"]),
        ({"status": "error", "duration_ms": 20}, (30, 50), []),
    ],
)
def test_half_a_call(body, span_times, codes):
    trace, found = built(record(50, method="m", **body))
    span = trace.spans[1]
    assert (times(span), found, "agenttrace.execution.incomplete" in span.attributes) == (
        span_times,
        codes,
        bool(codes),
    )


def test_numbers_written_as_text_are_numbers():
    trace, _ = built(record(50, "cognitive", prompt_tokens="12", completion_tokens=3.0, duration_ms="20.0"))
    usage = [trace.spans[1].attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")]
    assert (usage, times(trace.spans[1])) == ([12, 3], (30, 50))


@pytest.mark.parametrize(
    ("operation", "target", "kept"),
    [
        ("filesystem", "/src/C#/notes?a=b.txt", "/src/C#/notes?a=b.txt"),
        ("sql", "/src/C#/what?.db", "/src/C#/what?.db"),
        ("filesystem", "file:///src/C#/notes?.txt", "file:///src/C#/notes?.txt"),
        ("filesystem", "s3://bucket/C#/a?signature=x", "s3://bucket/C#/a"),
        ("filesystem", "file:///a#token=x", "file:///a"),
        ("filesystem", "https://host/a?token", "https://host/a"),
        ("sql", "sqlite:///src/C#/a.db?key=x", "sqlite:///src/C#/a.db"),
        ("queue", "#orders", "#orders"),
        ("filesystem", "s3://key:secret@bucket/a?signature=x", "s3://bucket/a"),
        ("sql", "host/shop?password=x", "host/shop"),
        ("http", "/search?kettle", "/search"),
    ],
)
def test_only_a_url_is_cut(operation, target, kept):
    trace, _ = built(record(5, "contextual", operation=operation, target=target))
    assert trace.spans[1].attributes["agenttrace.target"] == kept
    assert trace.spans[1].attributes.get("file.path") == (kept if operation == "filesystem" else None)


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}, [7, 2, 9]),
        ({"input": 7, "output": "2"}, [7, 2, None]),
        (9, [None, None, 9]),
    ],
)
def test_tokens_on_a_call_are_counted_once_in_a_model_call_inside_it(usage, expected):
    call = [
        record(0, method="ask", status="start"),
        record(50, method="ask", status="complete", token_usage=usage, latency_ms=20),
    ]
    _, ask, chat = built(*call)[0].spans
    names = ["gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "agenttrace.usage.total_tokens"]
    assert (list(map(chat.attributes.get, names)), chat.parent_span_id) == (expected, ask.span_id)
    assert (times(ask), times(chat), ask.attributes["agenttrace.latency_ms"]) == ((0, 50), (30, 50), 20)
    told_twice, _ = built(*call, record(51, "cognitive", goal="Execute ask", token_count=9))
    assert outline(told_twice) == ["invoke_agent", ".action ask", "..chat"]


def test_a_latency_times_a_call_that_has_no_start_and_no_duration():
    trace, codes = built(record(50, method="m", status="complete", latency_ms=20))
    assert (list(map(times, trace.spans)), codes) == ([(30, 50), (30, 50)], [])
    assert built(record(50, method="m", status="complete", latency_ms="slow"))[1] == ["MISSING_START"]


def test_a_finish_reason_is_an_attribute_only_if_it_is_logged():
    replies = [
        record(n, "cognitive", model="m", finish_reason=word) for n, word in enumerate(["end_turn", None])
    ]
    reasons = [span.attributes.get("gen_ai.response.finish_reasons") for span in built(*replies)[0].spans[1:]]
    assert reasons == [("stop",), None]


def test_missing_parents_and_cycles():
    done = {"method": "m", "status": "complete", "duration_ms": 1}
    assert built(record(5, parent="gone", **done))[1] == ["MISSING_PARENT"]
    assert built(record(5, span="a", parent="b", **done), record(9, span="b", parent="a", **done))[1] == [
        "PARENT_CYCLE"
    ]


@pytest.mark.parametrize(
    "change",
    [
        {"timestamp": "noon"},
        {"body": 3},
        {"trace_id": None},
        {"surface": "mood"},
        {"body": {"method": "m", "status": "paused"}},
    ],
)
def test_a_broken_event_costs_only_itself(change):
    whole = record(5, method="m", status="complete", duration_ms=1)
    trace, codes = built(whole, record(7, method="n", status="start") | change)
    assert (len(trace.spans), codes) == (2, ["MALFORMED_RECORD"])


def test_content_leaves_only_when_asked_for(receiver, tmp_path):
    marker = "MARKER"
    records = [
        record(
            0,
            span="a",
            method="m",
            status="start",
            tool_name="t",
            args_summary=marker,
            tool_parameters=marker,
        ),
        record(
            1,
            "cognitive",
            thought=marker,
            plan=marker,
            reflection=marker,
            text=marker,
            goal=marker,
            model="m",
        ),
        record(2, "cognitive", thought=marker, prompt_excerpt=marker),
        record(
            3,
            "contextual",
            operation="http",
            target=f"http://u:{marker}@h/p?q={marker}",
            response_summary=marker,
        ),
        record(4, "contextual", operation="sql", target="db", query_summary=f"{marker} 1"),
        record(4.5, status="warning", message=marker),
        record(
            4.6, "cognitive", model="m", tool_calls=[marker], input_messages=[marker], output_messages=marker
        ),
        record(4.7, "contextual", operation="process", target="/bin/ls", query_summary=marker),
        record(5, span="a", method="m", status="complete", result_summary=marker),
    ]
    log = write_log(tmp_path / "a.jsonl", records)
    send(receiver, log, openinference=True)
    send(receiver, log, capture_content=True)
    send(receiver, log, capture_content=True, redact="MARK..")
    assert [b"MARKER" in request.payload for request in receiver.requests] == [False, True, False]
    assert b"u:MARKER" not in receiver.requests[1].payload


def test_both_formats_in_one_export_keep_their_own_service(receiver, tmp_path):
    for folder in (LOGS, REACT):
        shutil.copytree(folder, tmp_path / folder.name)
    assert send(receiver, tmp_path).diagnostic_counts == {}
    assert in_order(receiver.spans) == read_spans([LOGS, REACT])
    resources = [resource for each in receiver.requests for resource, _, _ in decode_request(each.payload)]
    assert {resource["service.name"] for resource in resources} == {"agenttrace", "flink-agents"}


ALL = [*(event for folder in sorted(LOGS.iterdir()) for event in logged(folder)), *logged(RECORDER_V1)]
ALL += logged(RECORDER_V2) + logged(RECORDER_V3)


@pytest.fixture(scope="module")
def all_spans():
    return spans_in(assemble_traces(ALL))


@given(st.permutations(ALL), st.lists(st.sampled_from(ALL)))
def test_order_and_repetition_change_no_span(all_spans, shuffled, repeats):
    assert spans_in(assemble_traces(shuffled + repeats)) == all_spans


few = st.sampled_from([None, "a", "b", "c"])
statuses = st.sampled_from(["start", "complete", "error"])
calls = st.builds(
    record,
    st.integers(0, 6),
    span=few,
    parent=few,
    method=few,
    status=statuses,
    duration_ms=st.none() | st.integers(0, 6),
)
points = st.builds(
    record, st.integers(0, 6), st.sampled_from(["cognitive", "contextual"]), span=few, parent=few, model=few
)


@given(st.lists(calls | points, min_size=1, max_size=12), st.randoms())
def test_any_records_make_one_tree_whatever_their_order(records, random):
    assert built(*records)[0] == built(*random.sample(records, len(records)))[0]


@pytest.mark.parametrize("duration", ["n/a", "NaN", [1]])
def test_an_end_whose_duration_is_no_number_is_timed_by_its_start(duration):
    end = record(7, span="a", method="m", status="complete", duration_ms=duration)
    trace, codes = built(record(2, span="a", method="m", status="start"), end)
    assert (trace.spans[1].duration_ns, codes) == (5 * MS, [])


def test_a_version_that_a_shipper_turned_into_text_is_still_known():
    as_text = [event | {"schema_version": "3"} for event in logged(RECORDER_V3)]
    assert spans_in(assemble_traces(as_text)) == spans_in(assemble_traces(logged(RECORDER_V3)))


def test_a_start_that_claims_to_end_its_run_leaves_it_unfinished():
    marks = {"recorder": "agenttrace-export", "schema_version": 3, "ends_run": True}
    trace, _ = built(record(5, parent="gone", method="m", status="start") | marks)
    assert trace.outcome == "unfinished"
