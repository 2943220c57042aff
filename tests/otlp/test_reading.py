"""OTLP/JSON as people have it: in any spelling, any order and any number of files."""

import json
from base64 import b64encode
from random import Random

import pytest
from hypothesis import given

from agenttrace_export import export, read_traces
from agenttrace_export.otlp.encode import to_json
from agenttrace_export.testing import Receiver, decode_request
from tests.commands import run_here
from tests.otlp.handmade import TRACE_ID, assemble, pairs, request, span
from tests.otlp.spans import origins, request_of, spans, trace_of
from tests.pipeline.test_odd_values import ODD, slots
from tests.support import FIXTURES, FLINK, read_spans, send, write_log

OTLP = FIXTURES / "otlp"
RECORDED = FIXTURES / "formats/recorder-v2.jsonl"
LOGS = [FLINK, FIXTURES / "cases", FIXTURES / "agenttrace", RECORDED, OTLP]
METRICS = {"resourceMetrics": [{"scopeMetrics": []}]}


def written(path):
    """Every span of an OTLP/JSON file, with its resource and its scope."""
    return sorted(
        json.dumps([each, group["resource"], scoped["scope"]])
        for line in path.read_bytes().splitlines()
        for group in json.loads(line)["resourceSpans"]
        for scoped in group["scopeSpans"]
        for each in scoped["spans"]
    )


@pytest.mark.parametrize("options", [{}, {"capture_content": True, "openinference": True}], ids=str)
@pytest.mark.parametrize("logs", LOGS, ids=lambda path: path.name)
def test_our_output_read_back_is_written_the_same(logs, options, tmp_path):
    first, second = tmp_path / "first.jsonl", tmp_path / "second.jsonl"
    resource = {"host.name" if logs == OTLP else "team": "payments"}
    export(logs, output=first, resource_attributes=resource, **options)
    summary = export(first, output=second, capture_content=bool(options))
    assert written(second) == written(first) != []
    assert "ATTRIBUTES_LEFT_OUT" not in summary.diagnostic_counts


@pytest.mark.parametrize("logs", LOGS, ids=lambda path: path.name)
def test_our_output_read_back_gives_the_same_runs(logs, tmp_path):
    def runs(path):
        return sorted(
            (t.trace_id, t.root.span_id, t.agent, t.key, t.outcome, t.fragment, bool(t.caveat), len(t.spans))
            for t in read_traces(path)
        )

    export(logs, output=tmp_path / "spans.json")
    assert runs(tmp_path) == runs(logs)


def test_content_in_our_output_stays_behind_the_flag(tmp_path):
    export(LOGS[:-1], output=tmp_path / "spans.json", capture_content=True)
    # That Flink cut a value is no content, but only a reading of the content finds it out.
    options = {"drop_attribute": "flink_agents.truncated"}
    assert read_spans(tmp_path, **options) == read_spans(LOGS[:-1], **options)


@given(spans(), origins)
def test_any_span_and_origin_come_through_json_unchanged(any_span, origin):
    line = to_json(request_of(trace_of(any_span, origin=origin)))
    [trace], _ = assemble(json.loads(line), capture_content=True)
    for added in ("agenttrace.run.outcome", "error.type"):
        trace.root.attributes.pop(added, None)
    assert repr((trace.root, trace.origin)) == repr((any_span, origin))


def test_order_repeats_files_and_indentation_do_not_matter(tmp_path):
    lines = [json.loads(line) for log in OTLP.glob("*/*.jsonl") for line in log.read_bytes().splitlines()] * 2
    Random(0).shuffle(lines)
    write_log(tmp_path / "traces-2026-01-31T10-00-00.000.json", [METRICS, *lines[:9], {"resourceLogs": []}])
    write_log(tmp_path / "collector.otlp.json", lines[9:20])
    merged = {"resourceSpans": [group for line in lines[20:] for group in line["resourceSpans"]]}
    (tmp_path / "spans.json").write_text(json.dumps(merged, indent=2))
    (tmp_path / "package.json").write_text('{"name": "unrelated"}')
    assert read_spans(tmp_path, capture_content=True) == read_spans(OTLP, capture_content=True)
    summary = export(tmp_path, dry_run=True, capture_content=True)
    assert (summary.files_read, summary.diagnostic_counts) == (3, {})


@pytest.mark.parametrize(
    "spelling",
    [
        {"traceId": TRACE_ID.upper(), "spanId": "00000000000000AB"},
        {"traceId": b64encode(bytes.fromhex(TRACE_ID)).decode(), "spanId": "AAAAAAAAAKs="},
        {"kind": "SPAN_KIND_CLIENT", "status": {"code": "STATUS_CODE_OK"}},
        {"startTimeUnixNano": 1772355600000000001, "attributes": pairs({"server.port": {"intValue": "80"}})},
        {"endTimeUnixNano": 1.7723557e18},
        {"parentSpanId": "0" * 16},
        {"parentSpanId": None, "events": None, "links": [], "traceState": "", "aLaterField": {}},
    ],
    ids=str,
)
def test_each_spelling_gives_the_same_span(spelling):
    plain = span(0xAB, None, {"server.port": 80}, kind=3, status={"code": 1})
    plain |= {"startTimeUnixNano": "1772355600000000001", "endTimeUnixNano": "1772355700000000000"}
    [expected], _ = assemble(request(plain))
    assert (expected.root.kind, expected.root.status_code) == ("CLIENT", "OK")
    assert assemble(request(plain | spelling)) == ([expected], [])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"traceId": "abc"}, 'traceId "abc" is not 32 hex digits'),
        ({"spanId": "0" * 16}, "all zeros"),
        ({"kind": 9}, 'kind "9"'),
        ({"name": 5}, "name"),
        ({"startTimeUnixNano": "noon"}, "startTimeUnixNano"),
        ({"startTimeUnixNano": 0, "endTimeUnixNano": 0}, "no startTimeUnixNano"),
        ({"attributes": pairs({"n": {"intValue": str(2**63)}})}, "intValue"),
    ],
    ids=str,
)
def test_a_broken_span_costs_only_itself(fault, words, tmp_path):
    log = write_log(tmp_path / "a.jsonl", [METRICS, request(span(1), span(2, 1) | fault, span(3, 1))])
    summary = export(log, dry_run=True)
    [diagnostic] = summary.diagnostics
    assert (summary.spans_assembled, diagnostic.code, diagnostic.line) == (2, "MALFORMED_RECORD", 2)
    assert diagnostic.message.startswith("span 2 ")
    assert words in diagnostic.message


@pytest.mark.parametrize(
    ("line", "words"),
    [(METRICS, "metrics"), ({"resourceSpans": []}, "no spans"), ({"resource_spans": []}, "resourceSpans")],
    ids=str,
)
def test_a_file_with_no_spans_says_why(line, words, tmp_path):
    done = run_here("show", write_log(tmp_path / "a.jsonl", [line]))
    assert done.returncode == 4
    assert words in done.stderr and "init()" not in done.stderr


def test_any_value_in_any_field_crashes_nothing(rounds=40):
    random = Random(0)
    odd = [
        *ODD,
        {"kvlistValue": {}},
        {"arrayValue": {}},
        {"bytesValue": "/w=="},
        {"doubleValue": "NaN"},
        {"intValue": -1},
    ]
    lines = b",".join(
        line for log in sorted(OTLP.glob("*/*.jsonl")) for line in log.read_bytes().splitlines()
    )
    for number in range(rounds):
        records = json.loads(b"[%b]" % lines)
        places = [slot for record in records for slot in slots(record)]
        values = [slot for slot in places if slot[1] == "value"]
        for holder, key in random.sample(places, 8):
            holder[key] = random.choice(odd)
        for holder, key in random.sample(values, 100):
            holder[key] = random.choice(odd[len(ODD) :])
        options = {"capture_content": True, "redact": "a", "max_content_bytes": 40, "openinference": True}
        traces, _ = assemble(*records, **(options if number % 2 else {}))
        assert traces
        for trace in traces:
            assert len(list(decode_request(request_of(trace)))) == len(list(trace.walk())) == len(trace.spans)


def test_a_value_too_deep_for_protobuf_is_marked_and_the_span_is_sent(tmp_path):
    value = {"stringValue": "x"}
    for _ in range(60):
        value = {"kvlistValue": {"values": pairs({"k": value})}}
    deep = span(1, events=[{"name": "e", "attributes": pairs({"deep": value})}])
    export(write_log(tmp_path / "a.jsonl", [request(deep)]), output=tmp_path / "out", capture_content=True)
    assert "[nested too deeply]" in (tmp_path / "out").read_text()


@pytest.mark.parametrize("route", [{}, {"sdk_exporter": True}], ids=str)
def test_every_span_keeps_its_own_resource_however_many_there_are(route, tmp_path):
    resources = [{"service.name": f"shop-{n % 3}", "process.pid": n} for n in range(1, 71)] + [
        {"os.type": "linux"}
    ]
    lines = [request(span(n, n - 1), resource=each) for n, each in enumerate(resources, 1)]
    with Receiver("http") as receiver:
        send(receiver, write_log(tmp_path / "a.jsonl", lines), **route)
    sent = (each for one in receiver.requests for each in decode_request(one.payload))
    arrived = {int(each.span_id, 16): resource for resource, _, each in sent}
    assert arrived == dict(enumerate(resources, 1))
