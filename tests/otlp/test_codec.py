"""The encoder, against protobuf's own decoder and the SDK's own encoder."""

import json
from base64 import b64encode

import msgspec
import pytest
from google.protobuf import json_format
from hypothesis import assume, given
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from agenttrace_export.delivery.sdk_transport import to_sdk_spans
from agenttrace_export.model.trace import Origin, SpanEvent, SpanExtras, SpanLink, Trace
from agenttrace_export.otlp.encode import Encoder, to_json
from agenttrace_export.otlp.json_request import set_extras
from agenttrace_export.testing import decode_origins
from tests.otlp.spans import ORIGIN, origins, request_of, span_with, spans, trace_of
from tests.support import FIXTURES, FLINK, run

MESSAGES = "gen_ai.input.messages"


def sent(span, findings=None, **limits):
    [(_, [decoded])] = decode_origins(request_of(trace_of(span), findings, **limits))
    return decoded


def conversation(*texts):
    return [{"role": "user", "parts": [{"type": "text", "content": text}]} for text in texts]


@given(spans(), origins)
def test_any_span_and_origin_are_read_back_the_same(span, origin):
    assume("\\x00" not in repr((span, origin)))
    # By repr, since True == 1 == 1.0.
    assert repr(list(decode_origins(request_of(trace_of(span, origin=origin))))) == repr([(origin, [span])])


def test_values_that_python_takes_for_equal_keep_their_types():
    values = [1, True, 1.0, 0, False, 0.0, -0.0, (1,), (True,), (1.0,), "1", b"1", 1, True]
    trace = trace_of(*(span_with({"n": value}) for value in values))
    [(_, decoded)] = decode_origins(request_of(trace))
    assert repr([span.attributes["n"] for span in decoded]) == repr(values)


@given(st.lists(spans(), max_size=3), spans())
def test_a_spans_bytes_do_not_depend_on_what_was_encoded_before(earlier, span):
    used = Encoder({}, 1 << 20)
    for each in earlier:
        used.encode(trace_of(each), [])
    assert used.encode(trace_of(span), []) == Encoder({}, 1 << 20).encode(trace_of(span), [])


def test_the_spans_of_one_trace_keep_their_own_origins():
    other = Origin("scope", "service", {"host.name": "b"})
    trace = trace_of(span_with({}, 1), span_with({}, 2, origin=other), span_with({}, 3))
    found = [(origin, [int(s.span_id) for s in spans]) for origin, spans in decode_origins(request_of(trace))]
    assert found == [(ORIGIN, [1, 3]), (other, [2])]


def test_the_sdk_route_carries_all_that_the_sdk_can_hold():
    origin = Origin("lib", "shop", {"pid": 7}, "https://r", "1.2", {"a": True}, "https://s")
    span = span_with(
        {"list": ("a", "b"), "n": 1.5}, status_code="OK", events=(SpanEvent("e", 2, {"k": 1}, 4),)
    )
    span.kind, span.parent_span_id = "SERVER", "0" * 15 + "9"
    link = SpanLink("cd" * 16, "ef" * 8, {"why": "batch"}, 0x300, dropped_attributes=5)
    set_extras(span, SpanExtras(0x300, "k=v", (link,), 1, 2, 3))
    through_sdk = encode_spans(to_sdk_spans(request_of(trace_of(span, origin=origin)))).SerializeToString()
    assert list(decode_origins(through_sdk)) == [(origin, [span])]


@given(spans(), origins)
def test_protobufs_own_parser_reads_our_json_once_its_ids_are_in_base64(span, origin):
    def with_base64_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    request = request_of(trace_of(span, origin=origin))
    parsed = json_format.ParseDict(json.loads(to_json(request), object_hook=with_base64_ids), TracesData())
    assert parsed == TracesData.FromString(request)


def test_json_spells_bytes_and_odd_numbers_as_otlp_does():
    request = json.loads(to_json(request_of(trace_of(span_with({"b": b"hi", "n": float("-inf")})))))
    [span] = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert [pair["value"] for pair in span["attributes"]] == [
        {"bytesValue": "aGk="},
        {"doubleValue": "-Infinity"},
    ]


def test_the_length_limit_reaches_every_value_and_is_reported_once_a_span():
    long, short, findings = "é" * 50, "é" * 8 + "…", []
    span = span_with({"a": long, "b": (long, 5), "c": {"d": long}}, events=(SpanEvent("e", 1, {"a": long}),))
    cut = sent(span, findings, max_value_length=20)
    assert cut.attributes == {"a": short, "b": (short, 5), "c": {"d": short}}
    assert cut.events[0].attributes == {"a": short}
    assert [finding.code for finding in findings] == ["VALUE_TRUNCATED"]
    assert sent(span, findings, max_value_length=100) == span
    assert len(findings) == 1


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=300), max_size=8), st.integers(0, 900))
def test_json_stays_json_within_any_length_limit(texts, limit):
    text = json.dumps(conversation(*texts))
    for value in sent(
        span_with({MESSAGES: text, "input.value": text}), max_value_length=limit
    ).attributes.values():
        assert len(value.encode()) <= limit
        assert limit < 2 or isinstance(json.loads(value), list)


def test_a_cut_conversation_keeps_its_latest_messages_whole_and_the_rest_in_brief():
    messages = conversation("rules " * 2000, "question " * 60, "answer " * 60)
    cut = json.loads(
        sent(span_with({MESSAGES: json.dumps(messages)}), max_value_length=2048).attributes[MESSAGES]
    )
    assert cut[1:] == messages[1:]
    assert cut[0]["parts"][0]["content"].count("rules ") >= 100


def test_a_last_message_that_is_too_long_leaves_room_for_the_one_before():
    messages = conversation("question", "result " * 2000)
    cut = json.loads(
        sent(span_with({MESSAGES: json.dumps(messages)}), max_value_length=2048).attributes[MESSAGES]
    )
    assert cut[0] == messages[0]
    assert cut[1]["parts"][0]["content"].count("result ") >= 150


@pytest.mark.parametrize("value", ["x" * 9000, (0.5,) * 9000, "{not json" * 900, {"k": ("ab",) * 9000}])
def test_a_span_of_any_shape_is_cut_to_fit_a_request(value):
    findings = []
    request = request_of(
        trace_of(span_with({MESSAGES: value, "server.port": 1})), findings, max_request_bytes=2000
    )
    assert len(request) <= 2000
    assert next(decode_origins(request))[1][0].attributes["server.port"] == 1
    assert [finding.code for finding in findings] == ["VALUE_TRUNCATED"]


@pytest.mark.parametrize("value", ["\x01" * 900, '"' * 2500, ("",) * 400, (None,) * 1500])
def test_a_span_is_cut_to_fit_a_json_line_however_much_it_grows_there(value):
    findings = []
    request = request_of(trace_of(span_with({"a": value})), findings, max_json_bytes=4000)
    assert (1900 if isinstance(value, str) else 0) < len(to_json(request)) <= 4000
    assert "4,000 bytes" in findings[0].message


def test_a_program_can_store_traces_with_msgspec():
    trace = trace_of(span_with({"text": "a", "bytes": b"a", "n": 1}))
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(trace), type=Trace) == trace


def test_a_span_of_very_many_attributes_keeps_those_that_say_what_it_is():
    many = {f"llm.input_messages.{n}.message.content": "hi" for n in range(3000)}
    facts = {"gen_ai.request.model": "m", "gen_ai.response.finish_reasons": ("stop",)}
    request = request_of(trace_of(span_with(many | facts)), max_request_bytes=4000)
    assert 2000 < len(request) <= 4000
    assert next(decode_origins(request))[1][0].attributes.items() >= facts.items()


def test_every_process_writes_the_same_bytes():
    words = [
        "export",
        "--output",
        "-",
        "--capture-content",
        "--hash-keys",
        "--redact",
        "parcel",
        "--workers",
        1,
    ]
    logs = FIXTURES / "otlp", FIXTURES / "agenttrace", FLINK / "failures"
    first, second = (
        run(*words, *logs, env={"PYTHONHASHSEED": seed, "AGENTTRACE_HASH_SECRET": "s"}).stdout
        for seed in "12"
    )
    assert first == second != ""
