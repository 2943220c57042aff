"""What foreign spans mean: their runs, their model calls and their content."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agenttrace_export import read_traces
from agenttrace_export.model import attributes
from agenttrace_export.otlp.allowed import ALLOWED
from tests.commands import run_here
from tests.otlp.handmade import assemble, pairs, request, span
from tests.support import FIXTURES, read_spans, run

OTLP = FIXTURES / "otlp"
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def numbers(trace):
    return [int(each.span_id, 16) for each in trace.spans]


@pytest.mark.parametrize("folder", ["langchain", "pydantic-ai"])
def test_stats_agree_with_what_the_model_counted(folder):
    stats = json.loads(run_here("stats", "--json", OTLP / folder).stdout)
    runs = stats["runs"]
    assert (runs["model_calls"], runs["input_tokens"], runs["output_tokens"]) == (3, 320, 36)
    assert runs["outcomes"] == {"completed": 1, "recovered": 0, "failed": 1, "unfinished": 0}
    assert [(row["name"], row["calls"], row["errors"]) for row in stats["tools"]] == [("find_parcel", 2, 1)]
    assert [row["name"] for row in stats["agents"]] == ["tracker"]
    assert stats["models"][0]["name"].startswith("gpt-4o-mini")
    assert stats["commonest_errors"][0]["type"] == "LookupError"


@pytest.mark.parametrize("command", [["show"], ["report", "--output", "-"]], ids=str)
def test_content_is_shown_only_on_request_and_the_user_is_told(command):
    without, captured = run(*command, OTLP), run_here(*command, OTLP, "--capture-content")
    assert without.returncode == captured.returncode == 0
    assert "P-101" not in without.stdout
    assert without.stderr.count("--capture-content keeps them") == 1
    assert "P-101" in captured.stdout
    assert "ATTRIBUTES_LEFT_OUT" not in captured.stderr


def test_openinference_messages_take_the_shape_of_the_conventions():
    spans = read_spans(OTLP / "langchain", capture_content=True)
    last = next(each for each in spans if each.attributes.get("gen_ai.usage.input_tokens") == 160)
    call = {"type": "tool_call", "id": "call_0", "name": "find_parcel", "arguments": {"parcel": "P-101"}}
    assert json.loads(last.attributes["gen_ai.input.messages"]) == [
        {"role": "system", "parts": [{"type": "text", "content": "You track parcels."}]},
        {"role": "user", "parts": [{"type": "text", "content": "Where is P-101?"}]},
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_0", "response": "Lyon depot"}]},
    ]
    assert last.attributes["gen_ai.usage.cache_read.input_tokens"] == 16


def test_a_dropped_attribute_leaves_no_copy_under_its_genai_name():
    spans = read_spans(
        OTLP / "langchain", capture_content=True, drop_attribute=["llm.*_messages.*", "*put.value"]
    )
    assert "P-101" not in repr(spans)


def test_sessions_and_users_are_hashed_as_keys(monkeypatch):
    monkeypatch.setenv("AGENTTRACE_HASH_SECRET", "s")
    [trace] = read_traces(OTLP, key="session-101", hash_keys=True, capture_content=True)
    assert trace.key == trace.root.attributes["session.id"] != trace.root.attributes["user.id"]
    assert "session-101" not in repr(trace)
    assert "customer-7" not in repr(trace)


def test_without_the_flag_only_known_attributes_pass_wherever_they_stand():
    mixed = {"note": "secret", "url.full": "https://me:secret@a.example/b?q=secret", "llm.cost.total": 0.5}
    event, link = {"name": "e", "attributes": pairs(mixed)}, span(9, None, mixed)
    line = request(
        span(1, None, mixed, events=[event], links=[link]),
        resource={"host.name": "h", "process.command_line": "ask secret"},
    )
    [trace], codes = assemble(line)
    assert "secret" not in repr(trace)
    assert trace.root.events[0].attributes == {"url.full": "https://a.example/b", "llm.cost.total": 0.5}
    assert (trace.origin.resource, codes) == ({"host.name": "h"}, ["ATTRIBUTES_LEFT_OUT"])


def test_each_attribute_of_ours_is_either_content_or_allowed():
    ours = {value for name, value in vars(attributes).items() if name.isupper() and type(value) is str}
    assert ours - ALLOWED == attributes.CONTENT


def test_content_is_masked_before_it_is_cut_and_json_stays_json():
    value = json.dumps({"note": "x" * 60 + "sk-" + "é" * 300, "pin": 1234})
    line = request(span(1, None, {"input.value": value}))
    [trace], codes = assemble(line, capture_content=True, redact=["sk-é{300}", "1234"], max_content_bytes=96)
    cut = json.loads(trace.root.attributes["input.value"])
    assert cut["note"].endswith("x[REDACTED]") and "…" in cut["note"]
    assert (cut["pin"], codes) == ("[REDACTED]", ["VALUE_TRUNCATED"])


def test_a_pattern_may_be_written_for_json_as_the_file_shows_it():
    line = request(span(1, None, {"input.value": '{"password": "hunter2"}'}))
    [trace], _ = assemble(line, capture_content=True, redact='(?<="password": ")[^"]+')
    assert trace.root.attributes["input.value"] == '{"password": "[REDACTED]"}'


@pytest.mark.parametrize(
    ("spans", "runs", "codes"),
    [
        ([span(1), span(2, 1)], [("completed", [1, 2])], []),
        ([span(1), span(2, 1, failed=True)], [("recovered", [1, 2])], []),
        ([span(1, failed=True), span(2, 1)], [("failed", [1, 2])], []),
        ([span(2, 1), span(3, 1, AGENT), span(4, 3)], [("unfinished", [2, 3, 4])], ["MISSING_PARENT"]),
        ([span(2, 1, AGENT), span(3, 2)], [("completed", [2, 3])], []),
        ([span(2, 1, {"traceloop.span.kind": "workflow"})], [("completed", [2])], []),
        ([span(2, 1, flags=0x300), span(4, 3, kind=2)], [("completed", [2]), ("completed", [4])], []),
        ([span(1), span(3, 2), span(4, 3)], [("completed", [1, 3, 4])], ["MISSING_PARENT"]),
        ([span(1), span(2, failed=True), span(3, 1)], [("completed", [1, 3]), ("failed", [2])], []),
        ([span(1), span(2, 3), span(3, 2)], [("completed", [1, 2, 3])], ["PARENT_CYCLE"]),
        ([span(1, endTimeUnixNano=0)], [("unfinished", [1])], ["INCOMPLETE_EXECUTION"]),
        ([span(1, startTimeUnixNano=0)], [("completed", [1])], ["MISSING_START"]),
        ([span(1, failed=True), span(1, start=5)], [("completed", [1])], ["CONFLICTING_SPAN"]),
    ],
)
def test_the_runs_of_a_trace_and_how_they_ended(spans, runs, codes):
    traces, found = assemble(request(*spans))
    assert ([(trace.outcome, numbers(trace)) for trace in traces], found) == (runs, codes)


@given(st.lists(st.integers(0, 8), min_size=1, max_size=6))
def test_whatever_the_parents_every_span_is_walked_once_and_keeps_a_parent_that_is_elsewhere(parents):
    traces, _ = assemble(request(*(span(number, parent) for number, parent in enumerate(parents, 1))))
    walked = sorted((each for trace in traces for _, each in trace.walk()), key=lambda each: each.span_id)
    assert len({trace.run_id for trace in traces}) == len(traces)
    for each, parent in zip(walked, parents, strict=True):
        assert parent <= len(parents) or each.parent_span_id == f"{parent:016x}"


def test_a_root_made_up_for_a_log_takes_the_outcome_of_its_last_child():
    line = request(span(1), span(2, 1), span(3, 1, failed=True), scope="org.apache.flink.agents.otel")
    [trace], _ = assemble(line)
    assert (trace.outcome, trace.root.status_message) == ("failed", "boom")


def test_flags_fill_in_only_what_the_span_does_not_say():
    spans = (
        span(1, None, {"openinference.span.kind": "RERANKER"}),
        span(2, 1, AGENT | {"gen_ai.system": "aws"}),
    )
    [trace], _ = assemble(request(*spans), openinference=True, provider_name="openai")
    assert [each.attributes["openinference.span.kind"] for each in trace.spans] == ["RERANKER", "AGENT"]
    assert trace.spans[1].attributes["gen_ai.provider.name"] == "aws"


def test_a_span_gets_its_runs_key_as_a_conversation_id_unless_it_has_one():
    spans = span(1, None, {"session.id": "s"}), span(2, 1), span(3, 1, {"gen_ai.conversation.id": "own"})
    [trace], _ = assemble(request(*spans), business_key_as_conversation_id=True)
    assert [each.attributes["gen_ai.conversation.id"] for each in trace.spans] == ["s", "s", "own"]
