"""A run counts once when the input holds both its log and its exported spans."""

import pytest

from agenttrace_export import export, read_traces
from tests.otlp.handmade import request, span
from tests.support import FIXTURES, FLINK, REACT, execution, read_spans, write_log

LOGS = [REACT, FLINK / "release-0.3.1", *sorted((FIXTURES / "agenttrace").iterdir())]


@pytest.mark.parametrize("logs", LOGS, ids=lambda path: path.name)
def test_our_output_beside_its_log_adds_nothing(logs, tmp_path):
    export(logs, output=tmp_path / "spans.jsonl", drop_attribute=["flink_agents.*", "agenttrace.trace_id"])
    assert read_spans([logs, tmp_path]) == read_spans(logs)


def test_the_output_of_another_log_and_foreign_spans_still_count(tmp_path):
    export([REACT, FLINK / "failures"], output=tmp_path / "spans.jsonl")
    write_log(tmp_path / "other.jsonl", [request(span(1))])
    assert read_spans([REACT, tmp_path], workers=2) == read_spans(tmp_path)


def test_a_copy_that_has_more_than_its_log_is_reported(tmp_path):
    first, second = execution("plan", 0, 5), execution("act", 6, 9)
    export(write_log(tmp_path / "events-1.log", first + second), output=tmp_path / "spans.jsonl")
    write_log(tmp_path / "events-1.log", second)
    seen = []
    [trace] = read_traces(tmp_path, on_diagnostic=seen.append)
    assert len(trace.spans) == 2
    assert [each.code for each in seen if "lacks 1 span" in each.message] == ["CONFLICTING_SPAN"]


def test_a_log_and_its_copy_get_the_same_conversation_ids(tmp_path):
    records = execution("plan", 0, 5, businessKey="k") + execution("act", 6, 9)
    export(log := write_log(tmp_path / "events-1.log", records), output=tmp_path / "spans.jsonl")
    for path in (log, tmp_path / "spans.jsonl"):
        [trace] = read_traces(path, business_key_as_conversation_id=True)
        assert [each.attributes.get("gen_ai.conversation.id") for each in trace.spans] == ["k", "k", None]
