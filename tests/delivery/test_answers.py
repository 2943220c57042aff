"""Each answer that a receiver can give, on a real socket, by every route."""

import json
import re
import time
from email.utils import formatdate

import pytest

from agenttrace_export import ExportFailedError, export
from agenttrace_export.delivery.answers import speaks_of_size
from agenttrace_export.testing import Fault, Receiver
from tests.support import REACT, REACT_SPANS, closed_port, in_order, read_spans, run, to

pytestmark = pytest.mark.usefixtures("quick_retries")

SPANS = read_spans(REACT)
HTTP = "http/protobuf"
HTML = {"Content-Type": "text/html; charset=utf-8"}
JSON = {"Content-Type": "application/json; charset=utf-8"}


def fails(route, receiver, match, **options):
    with pytest.raises(ExportFailedError, match=match) as raised:
        route.send(receiver.endpoint, **options)
    summary = raised.value.summary
    assert (summary.exit_code, summary.spans_exported + summary.spans_unsent) == (1, REACT_SPANS)
    return raised.value


def assert_is_retried_whole(route, fault):
    with Receiver(route.protocol, faults=[fault, fault]) as receiver:
        assert route.send(receiver.endpoint).spans_exported == REACT_SPANS
    assert [request.payload for request in receiver.requests] == [receiver.requests[0].payload] * 3
    assert in_order(receiver.spans) == SPANS


def assert_is_halved(route, fault):
    with Receiver(route.protocol, faults=[fault]) as receiver:
        assert route.send(receiver.endpoint).spans_exported == REACT_SPANS
    assert len(receiver.requests[1].spans) <= REACT_SPANS // 2


@pytest.mark.parametrize(
    "fault",
    [
        Fault(http_status=202),
        Fault(http_status=204, body=b"", headers=HTML),
        Fault(body=b'{"message":"received","partialSuccess":{"rejectedSpans":0}}'),
        Fault(body=b"{}", headers=JSON),
        Fault(body=b"\n\x00", headers=JSON),
        Fault(body=b'{"partial_success":{}}', headers=JSON),
        Fault(body=b'{"success":true,"errors":[]}', headers=JSON),
        Fault(body=b'{"name":"otel-ingestion-job","id":"7","data":{}}', headers=JSON),
    ],
)
def test_a_success_with_an_empty_body_an_otlp_one_or_a_known_receipt_is_delivered(http_route, fault):
    with Receiver(HTTP, then=fault) as receiver:
        summary = http_route.send(receiver.endpoint)
    assert (summary.spans_exported, summary.diagnostics) == (REACT_SPANS, [])


@pytest.mark.parametrize(
    "answer",
    [
        {"error": "quota"},
        {"success": True, "errors": [{"id": 1}]},
        {"success": False},
        {"message": "Invalid API key"},
        {"detail": "Not authenticated"},
        {"status": "ok"},
        {"code": 0},
        {"rejectedSpans": 3},
        {"partialSuccess": {}, "error": "quota"},
        {"partialSuccess": {"rejectedSpans": "some"}},
        ["ok"],
        True,
    ],
    ids=str,
)
def test_any_other_json_fails_in_its_own_words(http_route, answer):
    with Receiver(HTTP, then=Fault(body=json.dumps(answer).encode(), headers=JSON)) as receiver:
        words = "Invalid API key" if "Invalid" in str(answer) else json.dumps(answer)
        assert fails(http_route, receiver, re.escape(words)).spans_exported == 0


def test_rejected_spans_are_counted_and_never_resent(route):
    with Receiver(route.protocol, faults=[Fault(reject=7, message="too old")]) as receiver:
        summary = route.send(receiver.endpoint, batch_size=30)
    assert (summary.spans_exported, summary.spans_rejected, summary.exit_code) == (67, 7, 1)
    assert summary.error == "the receiver rejected 7 spans: too old"
    assert sum(len(request.spans) for request in receiver.requests) == REACT_SPANS


def test_a_rejection_in_json_counts_and_cannot_exceed_the_batch(http_route):
    with Receiver(HTTP, then=Fault(body=b'{"partialSuccess":{"rejectedSpans":"900"}}')) as receiver:
        summary = http_route.send(receiver.endpoint)
    assert (summary.spans_exported, summary.spans_rejected, summary.spans_unsent) == (0, REACT_SPANS, 0)


def test_a_message_with_no_rejection_is_a_warning(protocol):
    with Receiver(protocol, then=Fault(message="quota is near")) as receiver:
        summary = export(REACT, protocol=protocol, endpoint=receiver.endpoint, batch_size=30)
    assert (summary.exit_code, summary.spans_exported) == (0, REACT_SPANS)
    assert list(map(str, summary.diagnostics)) == ["RECEIVER_WARNING: quota is near"]


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_passing_http_fault_is_retried(http_route, status):
    assert_is_retried_whole(http_route, Fault(http_status=status))


@pytest.mark.parametrize(
    "code",
    [
        "UNAVAILABLE",
        "ABORTED",
        "CANCELLED",
        "DATA_LOSS",
        "OUT_OF_RANGE",
        "DEADLINE_EXCEEDED",
        "RESOURCE_EXHAUSTED",
    ],
)
def test_a_passing_grpc_fault_is_retried(grpc_route, code):
    assert_is_retried_whole(grpc_route, Fault(grpc_status=code))


def test_a_dropped_connection_is_retried(route):
    assert_is_retried_whole(route, Fault(drop=True))


@pytest.mark.parametrize("cause", ["Connection refused", "certificate verify failed"])
def test_a_gateway_that_cannot_connect_is_itself_reached(grpc_route, cause):
    words = f"failed to connect to all addresses; last error: {cause}"
    with Receiver("grpc", then=Fault(grpc_status="UNAVAILABLE", message=words)) as receiver:
        fails(grpc_route, receiver, "we retry for at most 0 s", retry_for=0)


@pytest.mark.parametrize("protocol", ["grpc", HTTP])
def test_the_wait_that_the_receiver_asks_for_is_honoured_and_announced(protocol):
    with Receiver(protocol, faults=[Fault.unavailable(retry_after=1)]) as receiver:
        done = run("export", *to(receiver), REACT)
    assert (done.returncode, len(receiver.spans)) == (0, REACT_SPANS)
    assert "waiting 1.0 s" in done.stderr


def test_a_wait_beyond_the_budget_fails_at_once(route):
    with Receiver(route.protocol, then=Fault.unavailable(retry_after=3600)) as receiver:
        fails(route, receiver, "asks us to wait 3,600 s")


def test_a_wait_may_be_given_as_a_date(http_route):
    later = formatdate(time.time() + 3900, usegmt=True)
    with Receiver(HTTP, then=Fault(http_status=429, headers={"Retry-After": later})) as receiver:
        fails(http_route, receiver, r"asks us to wait 3,[89]\d\d s")


def test_retrying_ends_with_its_budget(route):
    with Receiver(route.protocol, then=Fault.unavailable()) as receiver:
        fails(route, receiver, "try later; we retry for at most 0.2 s", retry_for=0.2)
        receiver.requests.clear()
        fails(route, receiver, "try later", retry_for=0)
        assert len(receiver.requests) == 1


def test_a_batch_that_is_too_large_is_halved_and_the_limit_stays_lower(route):
    with Receiver(route.protocol, max_request_bytes=8000) as receiver:
        assert route.send(receiver.endpoint, batch_size=40).spans_exported == REACT_SPANS
    assert in_order(receiver.spans) == SPANS
    assert 0 < sum(not request.stored for request in receiver.requests) <= 4


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "OUT_OF_RANGE"])
def test_a_grpc_answer_that_speaks_of_size_is_halved_though_it_asks_for_a_wait(grpc_route, code):
    assert_is_halved(grpc_route, Fault(grpc_status=code, message="message too large", retry_after=3600))


@pytest.mark.parametrize("status", [400, 429])
def test_an_http_answer_that_speaks_of_size_is_halved(http_route, status):
    assert_is_halved(http_route, Fault(http_status=status, message="http: request body too large"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("grpc: received message larger than max (5000000 vs. 4194304)", True),
        ("gRPC message exceeds maximum size 4194304: 5000000", True),
        ("Received message exceeds the maximum configured message size.", True),
        ("Error, decoded message length too large: found 5000000 bytes", True),
        ("PAYLOAD_TOO_LARGE", True),
        ("RATE_LIMITED: batch size (100 bytes) exceeds ingestion limit (local: 50 bytes/s)", True),
        ("RATE_LIMITED: ingestion rate limit (15000000 bytes) exceeded while adding 10 bytes", False),
        ("rate limit exceeded, consider reducing batch size or increasing the limit", False),
        ("RATE_LIMITED: batch size exceeds ingestion limit", True),
        ("grpc: received message after decompression larger than max (9 vs. 4)", True),
        ("Request Entity Too Large", True),
        ("PayloadTooLargeError", True),
        ("the batch of 5,000,000 bytes is too big", True),
        ("payload exceeds maximum allowed of 100 bytes", True),
        ("exceeded the maximum request size", True),
        ("Request rate limit exceeded (burst size 100), slow down", False),
        ("request rejected: queue exceeded its max size", False),
        ("backlog too large, retry later", False),
        ("message queue is too large", False),
        ("request rate is larger than your quota", False),
        ("request exceeds the limit of 1000 bytes/s", False),
        ("queue size exceeded", False),
        ("too many requests", False),
        ("data refused due to high memory usage", False),
    ],
)
def test_only_words_about_the_request_speak_of_size(words, expected):
    assert speaks_of_size(words) == expected


def test_one_span_that_is_too_large_fails(route):
    with Receiver(route.protocol, max_request_bytes=10) as receiver:
        fails(route, receiver, "refused even one span")


def test_no_answer_in_time_fails_and_is_not_resent(route):
    with Receiver(route.protocol, then=Fault(delay=60)) as receiver:
        fails(route, receiver, "no answer within 1 s, so the batch may have been stored", timeout=1)
    assert len(receiver.requests) <= 1


def test_an_endpoint_never_reached_fails_with_a_hint(route):
    with (
        closed_port() as port,
        pytest.raises(ExportFailedError, match=r"cannot be reached.*refused.*--protocol"),
    ):
        route.send(f"http://127.0.0.1:{port}", retry_for=0)


def test_the_other_protocols_port_fails_with_a_hint(route):
    other = HTTP if route.protocol == "grpc" else "grpc"
    with Receiver(other) as receiver:
        fails(route, receiver, f"--protocol {other}", retry_for=0)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (Fault(http_status=307, headers={"Location": "/login?state=abc"}), "HTTP 307, a redirect to /login;"),
        (Fault(body=b"<html><h1>Sign in</h1>", headers=HTML), "Sign in; the answer is an HTML page"),
        (Fault(body=b"", headers=HTML), "HTTP 200; the answer is an HTML page"),
        (Fault(body=b"OK", headers={"Content-Type": "text/plain"}), "not an OTLP response"),
        (Fault(body=b"OK", headers={"Content-Encoding": "gzip"}), "not compressed as its headers say"),
        (Fault(body=b"\x08\x10\x12\x07bad key"), "bad key; the answer is not an OTLP response"),
        (Fault(http_status=400, message="bad span"), "HTTP 400: bad span"),
        (Fault(http_status=401, message="who?"), r"HTTP 401: who\?; pass credentials"),
        (Fault(http_status=404), "/v1/traces failed: HTTP 404"),
        (Fault(http_status=500, message="boom"), "HTTP 500: boom"),
    ],
)
def test_any_other_answer_fails_at_once(http_route, fault, said):
    with Receiver(HTTP, then=fault) as receiver:
        assert fails(http_route, receiver, said).spans_exported == 0
    assert len(receiver.requests) == 1


def test_the_servers_words_are_bounded_and_escaped(route):
    with Receiver(route.protocol, then=Fault.refused("\x1b[2Jno " + "x" * 50_000)) as receiver:
        error = fails(route, receiver, r"\\x1b\[2Jno x").summary.error
    assert len(error) < 700


def test_a_failed_batch_stops_the_export_and_reports_what_was_delivered(route):
    with Receiver(route.protocol, faults=[Fault(), Fault(), Fault.refused()]) as receiver:
        error = fails(route, receiver, "bad request", batch_size=10)
    assert (error.spans_exported, len(receiver.requests)) == (len(receiver.spans), 3)
