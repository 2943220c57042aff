"""What a request holds, by every route."""

import json
import time

import pytest
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agenttrace_export import ExportFailedError, export
from agenttrace_export.testing import Fault, Receiver
from tests.delivery.backends import answering
from tests.support import (
    FIXTURES,
    FLINK,
    REACT,
    REACT_SPANS,
    ids_of,
    in_order,
    read_spans,
    run,
    send,
    step,
    write_log,
)

EVERYTHING = [FLINK, FIXTURES / "agenttrace"]


def test_requests_are_bounded_and_keep_a_trace_together_where_it_fits(receiver):
    send(receiver, batch_size=20)
    traces = [{span.trace_id for span in request.spans} for request in receiver.requests]
    assert max(len(request.spans) for request in receiver.requests) <= 20
    assert sum(map(len, traces)) == len(set().union(*traces))
    receiver.requests.clear()
    send(receiver, max_request_bytes=3000)
    assert max(len(request.payload) for request in receiver.requests) <= 3000
    assert in_order(receiver.spans) == read_spans(REACT)


def test_a_span_too_large_by_itself_is_cut_on_a_character_boundary(receiver, tmp_path):
    records = [step("started", "a", 0), step("failed", "a", 1, payload={"errorMessage": "é漢" * 900_000})]
    summary = send(receiver, write_log(tmp_path / "log", records), workers=1)
    (failed,) = [span for span in receiver.spans if span.parent_span_id]
    assert (summary.spans_exported, set(summary.diagnostic_counts)) == (2, {"VALUE_TRUNCATED"})
    assert set(failed.status_message) == set("é漢…")
    assert 4_000_000 < max(len(request.payload) for request in receiver.requests) < 4 << 20


def test_content_that_is_cut_to_fit_a_request_stays_json(receiver):
    summary = send(receiver, FLINK / "verbose", capture_content=True, max_request_bytes=2000)
    assert summary.diagnostic_counts["VALUE_TRUNCATED"] > 0
    assert max(len(request.payload) for request in receiver.requests) <= 2000
    for span in receiver.spans:
        assert isinstance(json.loads(span.attributes.get("gen_ai.input.messages", "[]")), list)


@pytest.fixture(scope="module")
def built():
    return read_spans(EVERYTHING, capture_content=True)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_route_delivers_the_spans_as_built(route, compression, built):
    with Receiver(route.protocol) as receiver:
        route.send(
            receiver.endpoint,
            EVERYTHING,
            capture_content=True,
            resource_attributes={"env": "ci"},
            headers=["A=b"],
            compression=compression,
            batch_size=10_000,
            max_request_bytes=50 << 20,
        )
    assert in_order(receiver.spans) == built
    (request,) = receiver.requests
    assert request.headers["a"] == "b"
    assert {(scope, *resource.items()) for resource, scope, _ in request._decoded} == {
        ("org.apache.flink.agents.otel", ("service.name", "flink-agents"), ("env", "ci")),
        ("agenttrace", ("service.name", "agenttrace"), ("env", "ci")),
    }


def test_http_json_is_json_and_keeps_to_the_limit_on_bytes():
    with Receiver("http/json") as receiver:
        send(receiver, FLINK / "verbose", capture_content=True, max_request_bytes=3000)
    assert {request.headers["content-type"] for request in receiver.requests} == {"application/json"}
    assert {key for request in receiver.requests for key in json.loads(request.payload)} == {"resourceSpans"}
    assert max(len(request.payload) for request in receiver.requests) <= 3000
    assert ids_of(in_order(receiver.spans)) == ids_of(read_spans(FLINK / "verbose"))


def test_any_span_exporter_can_be_the_destination_and_is_left_open():
    exporter = InMemorySpanExporter()
    for _ in range(2):
        assert export(REACT, span_exporter=exporter).spans_exported == REACT_SPANS
    assert len(exporter.get_finished_spans()) == 2 * REACT_SPANS
    assert all(span.context.trace_flags.sampled for span in exporter.get_finished_spans())


def test_a_span_exporter_that_fails_stops_the_export():
    class Flaky(SpanExporter):
        results = iter([SpanExportResult.SUCCESS, SpanExportResult.FAILURE])

        def export(self, spans):
            return next(self.results)

    with pytest.raises(ExportFailedError) as raised:
        export(REACT, span_exporter=Flaky(), batch_size=1)
    assert (raised.value.spans_exported, raised.value.summary.spans_unsent) == (1, REACT_SPANS - 1)


def test_requests_overlap_up_to_a_bound(protocol):
    under_way, seen = [], []

    def answer(*_):
        under_way.append(1)
        seen.append(len(under_way))
        time.sleep(0.03)
        under_way.pop()
        return Fault()

    with answering(protocol, answer) as receiver:
        send(receiver, batch_size=2, max_in_flight=3)
    assert (seen[:8], max(seen)) == ([1] * 8, 3)


def test_time_shift_moves_every_time(receiver):
    summary = send(receiver, FLINK / "checkpoint-recovery", time_shift="1d")
    day = 86400 * 10**9
    for moved, span in zip(in_order(receiver.spans), read_spans(FLINK / "checkpoint-recovery"), strict=True):
        assert (moved.start_ns, moved.end_ns) == (span.start_ns + day, span.end_ns + day)
        assert [event.time_ns - day for event in moved.events] == [event.time_ns for event in span.events]
    assert summary.first_timestamp == "2026-12-26T16:40:54.043722423Z"


def test_output_is_otlp_json(tmp_path):
    summary = export(FLINK / "failures", output=tmp_path / "out", batch_size=50)
    lines = [json.loads(line) for line in (tmp_path / "out").read_bytes().split(b"\n")[:-1]]
    spans = [span for line in lines for span in line["resourceSpans"][0]["scopeSpans"][0]["spans"]]
    assert (len(lines), len(spans), summary.spans_exported) == (2, 83, 83)
    span = next(span for span in spans if span["kind"] == 3 and "status" not in span)
    assert (len(span["traceId"]), len(span["spanId"]), span["startTimeUnixNano"].isdigit()) == (32, 16, True)
    assert {"key": "gen_ai.request.model", "value": {"stringValue": "fake-chat-1"}} in span["attributes"]
    assert any(pair["value"].get("intValue") == "21" for span in spans for pair in span["attributes"])
    assert {span["status"]["code"] for span in spans if "status" in span} == {2}
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("character", ["x", '"', "\x01"], ids=["plain", "twice as long", "six times as long"])
def test_no_line_of_output_reaches_a_mebibyte(character, tmp_path):
    """Many spans that together overflow a line, one that just fits by itself, and one that cannot."""
    fitting = 1_000_000 // len(json.dumps(character)[1:-1])
    lengths = [30_000] * 40 + [fitting, 1_100_000]
    records = [
        step("failed", f"e{n}", n, kind="tool", payload={"errorMessage": character * length})
        for n, length in enumerate(lengths)
    ]
    summary = export(write_log(tmp_path / "log", records), output=tmp_path / "out", workers=1)
    lines = (tmp_path / "out").read_bytes().splitlines(keepends=True)
    spans = [
        span for line in lines for span in json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]
    assert max(map(len, lines)) < 1 << 20
    assert (len(spans), "VALUE_TRUNCATED" in summary.diagnostic_counts) == (len(lengths) + 1, True)
    assert character * fitting in [span.get("status", {}).get("message") for span in spans]


def test_a_line_that_no_cut_can_shorten_fails_the_export(tmp_path):
    with pytest.raises(ExportFailedError, match="must be under 1 MiB"):
        export(FLINK / "killed", output=tmp_path / "out", resource_attributes={"huge": "x" * (1 << 20)})
    assert list(tmp_path.iterdir()) == []


def test_output_to_standard_output_holds_only_the_lines():
    done = run("export", "--output", "-", REACT)
    assert list(json.loads(done.stdout)) == ["resourceSpans"]
    assert "Exported 74 spans" in done.stderr


def test_output_is_never_an_input_and_is_whole_or_absent(tmp_path):
    log = write_log(tmp_path / "agent.jsonl", [])
    with pytest.raises(ValueError, match="one of the inputs"):
        export(tmp_path, output=log)
    (kept := tmp_path / "out").write_text("earlier")
    with pytest.raises(ExportFailedError, match="scratch"):
        export(REACT, output=kept, spill_dir=log)
    assert (kept.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)
    with pytest.raises(ExportFailedError, match="No space left") as raised:
        export(REACT, output="/dev/full")
    assert raised.value.spans_exported == 0
