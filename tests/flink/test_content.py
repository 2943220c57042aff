"""Content: absent by default, and in the conventions' shape when asked for."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import assemble_traces, export, read_traces
from agenttrace_export.formats.flink.conversation import History
from agenttrace_export.formats.flink.values import WHOLE
from agenttrace_export.model.content import fit_json, fit_messages
from agenttrace_export.pipeline.scratch import Scratch
from tests.otlp.test_cutting import called, left_out, said
from tests.support import FLINK, REACT, event, execution, read_spans, records_of, send, write_log

MARKER = "s3cr3t-marker"
# These tie events together, or become attributes by design.
NOT_CONTENT = {"id", "original_id", "request_id", "model_name", "errorType", "errorMessage", "role", "name"}
NOT_CONTENT |= {"externalId", "external_id", "external_ids", "model", "error"}


def planted(value, key=None):
    if isinstance(value, dict):
        return value if key in NOT_CONTENT else {name: planted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [planted(item) for item in value]
    return f"{MARKER} {value}" if isinstance(value, str) and key not in NOT_CONTENT else value


@pytest.fixture
def marked_log(tmp_path):
    records = [record for folder in ("failures", "java-react", "verbose") for record in records_of(folder)]
    marked = [r | {"eventAttributes": planted(r["eventAttributes"]) | {"extra": MARKER}} for r in records]
    return write_log(tmp_path / "events-1.log", marked)


@pytest.mark.parametrize(
    ("options", "leaves"),
    [
        ({}, False),
        ({"capture_content": True}, True),
        ({"capture_content": True, "redact": r"s3\w+-\w+"}, False),
    ],
    ids=["default", "captured", "redacted"],
)
def test_a_marker_in_every_payload_leaves_only_when_asked(marked_log, receiver, monkeypatch, options, leaves):
    spilled, write = [], Scratch.write
    monkeypatch.setattr(Scratch, "write", lambda self, chunks: spilled.extend(chunks) or write(self, chunks))
    summary = send(receiver, marked_log, openinference=True, **options)
    assert summary.model_calls_with_usage == 31
    assert any(MARKER.encode() in request.payload for request in receiver.requests) == leaves
    assert (MARKER.encode() in b"".join(spilled)) == leaves


def content(span, name):
    return json.loads(span.attributes[f"gen_ai.{name}"])


@pytest.mark.parametrize("folder", ["python-react", "java-react"])
def test_a_run_reads_as_its_conversation(folder):
    traces = read_traces(FLINK / folder, key="order-1001", capture_content=True)
    trace = min(traces, key=lambda trace: trace.root.start_ns)
    chats = [span for span in trace.spans if span.name.startswith("chat")]
    tools = [span for span in trace.spans if span.name.startswith("execute_tool")]
    history = content(chats[-1], "input.messages")
    assert [message["role"] for message in history] == [
        *("system", "system", "user"),
        *("assistant", "tool"),
        *("assistant", "tool", "tool", "tool"),
    ]
    assert content(chats[0], "input.messages") == history[:3]
    assert content(chats[0], "output.messages") == [history[3] | {"finish_reason": "tool_call"}]
    call_id, order = tools[0].attributes["gen_ai.tool.call.id"], content(tools[0], "tool.call.result")
    assert history[3]["parts"] == [
        {
            "type": "tool_call",
            "id": call_id,
            "name": tools[0].name.split()[1],
            "arguments": {"order_id": "order-1001"},
        }
    ]
    assert history[4]["parts"] == [{"type": "tool_call_response", "id": call_id, "response": order}]
    assert (order["status"], content(tools[0], "tool.call.arguments")) == (
        "shipped",
        {"order_id": "order-1001"},
    )
    assert content(chats[-1], "output.messages")[0]["finish_reason"] == "stop"
    assert "kettle arrived dented" in content(trace.root, "input.messages")[0]["parts"][0]["content"]
    assert "decision" in content(trace.root, "output.messages")[0]["parts"][0]["content"]


def test_a_failed_model_call_has_its_input_and_no_output():
    spans = read_spans(FLINK / "failures", capture_content=True)
    (failed,) = [span for span in spans if span.failed and span.name.startswith("chat")]
    assert "gen_ai.input.messages" in failed.attributes
    assert "gen_ai.output.messages" not in failed.attributes
    assert not any("omitted" in str(span.attributes) for span in spans)


def test_newer_messages_take_the_same_shape():
    result = {"type": "tool_result", "call_id": "c1", "content": {"left": 3}}
    blocks = [{"type": "reasoning", "text": "hm"}, {"type": "text", "text": "ok"}]
    blocks.append({"type": "tool_call", "call_id": "c2", "name": "reserve", "input": {"sku": "A1"}})
    response = {"message": {"role": "ASSISTANT", "blocks": blocks}, "finish_reason": "tool_calls"}
    records = [
        event(
            "chat_request", None, 0, {"messages": [{"role": "tool", "blocks": [result, result]}]}, id="ask"
        ),
        *execution("act", 1, 4),
        *execution("llm", 2, 3, kind="llm", parent="act"),
        event("chat_response", "act", 5, {"response": response}, upstream="ask"),
    ]
    chat = assemble_traces(records, capture_content=True)[0].spans[2]
    answered = {
        "role": "tool",
        "parts": [{"type": "tool_call_response", "id": "c1", "response": {"left": 3}}],
    }
    assert content(chat, "input.messages") == [answered, answered]
    assert content(chat, "output.messages") == [
        {
            "role": "assistant",
            "finish_reason": "tool_call",
            "parts": [
                {"type": "reasoning", "content": "hm"},
                {"type": "text", "content": "ok"},
                {"type": "tool_call", "id": "c2", "name": "reserve", "arguments": {"sku": "A1"}},
            ],
        }
    ]


def test_a_cut_value_is_valid_json_of_the_same_shape_and_is_reported():
    options = {"capture_content": True, "max_content_bytes": 1000}
    cut = [s.attributes.get("gen_ai.input.messages") for s in read_spans(FLINK / "verbose", **options)]
    assert all(len(text.encode()) <= 1000 and json.loads(text)[0]["role"] for text in cut if text)
    assert export(FLINK / "verbose", dry_run=True, **options).diagnostic_counts["VALUE_TRUNCATED"] > 0


@given(
    st.recursive(
        st.text() | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
    ),
    st.integers(2, 300),
)
def test_any_value_fits_any_cap_as_json(value, limit):
    text, cut = fit_json(value, limit)
    assert len(text.encode()) <= limit
    assert (json.loads(text) == value) != cut


def test_redaction_reaches_error_messages_and_numbers():
    spans = read_spans(FLINK / "failures", redact=["order service", "503"])
    assert "[REDACTED] unavailable ([REDACTED])" in {span.status_message for span in spans}
    results = [
        s.attributes.get("gen_ai.tool.call.result", "")
        for s in read_spans(REACT, capture_content=True, redact=r"39\.9")
    ]
    assert '"total":"[REDACTED]"' in "".join(results)


def test_capturing_content_only_adds_attributes():
    for plain, rich in zip(read_spans(FLINK), read_spans(FLINK, capture_content=True), strict=True):
        assert plain.attributes.items() <= rich.attributes.items()
        rich.attributes = plain.attributes
        for its in rich.events:
            its.attributes.pop("flink_agents.event.payload", None)
        assert rich == plain


def test_phoenix_gets_a_tools_arguments_as_its_input():
    traces = read_traces(FLINK / "python-react", capture_content=True, openinference=True)
    tools = [
        span.attributes for trace in traces for span in trace.spans if "gen_ai.tool.name" in span.attributes
    ]
    assert tools and all(tool["input.value"] == tool["gen_ai.tool.call.arguments"] for tool in tools)


@pytest.mark.parametrize("limit", [500, 2000])
@pytest.mark.parametrize("turns", [0, 1, 20])
def test_a_long_tool_loop_keeps_the_question_that_began_it(turns, limit):
    question = said("user", "Where is parcel P-7001?")
    earlier = [said("user", "Hello there. " * 9), said("assistant", "Hello. " * 9)] * turns
    history = History().plus([said("system", "Rules."), *earlier, question], WHOLE, limit)
    for rounds in range(1, 30):
        history = history.plus([called("x"), said("tool", "In the depot.")], WHOLE, limit)
        kept = json.loads(fit_messages(history.value(limit), limit)[0])
        assert question in kept
        assert sum(left_out(message) or 1 for message in kept) == 2 * (1 + turns + rounds)
