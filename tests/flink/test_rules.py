"""The rules of the mapping that the fixtures do not reach."""

import json

import pytest

from agenttrace_export import assemble_traces
from agenttrace_export.model.times import parse_timestamp
from tests.flink.dialects import as_trace_log
from tests.support import (
    EPOCH_NS,
    FIXTURES,
    FLINK,
    assert_is_tree,
    execution,
    read_spans,
    records_of,
    spans_in,
    step,
)


def one_trace(records, **options):
    diagnostics = []
    (trace,) = assemble_traces(records, on_diagnostic=diagnostics.append, **options)
    assert_is_tree(trace)
    return trace, [diagnostic.code for diagnostic in diagnostics]


def test_ids_are_hashes_of_the_logs_ids():
    trace, _ = one_trace(execution("act-1", 0, 1, run="run-7"))
    assert trace.trace_id == "b4c05df04575822cec8550e9491c58e1"
    assert [span.span_id for span in trace.spans] == ["43da24107c762df0", "a0e5f5786f8a2289"]


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("2026-03-01T09:00:00Z", 0),
        ("2026-03-01T09:00:00.5Z", 500_000_000),
        ("2026-03-01T09:00:00.000000001Z", 1),
        ("2026-03-01 09:00:00.123456789Z", 123_456_789),
        ("2026-03-01T10:30:00,25+01:30", 250_000_000),
        ("2026-03-01T04:00:00-0500", 0),
        ("2026-03-01T09:01Z", 60 * 10**9),
    ],
)
def test_timestamps_keep_their_nanoseconds(text, nanoseconds):
    assert parse_timestamp(text) == EPOCH_NS + nanoseconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("noon", "not ISO 8601"),
        ("2026-03-01T09:00:00", "no time zone"),
        ("2026-02-30T09:00:00.000000000Z", "not a real time"),
        ("1969-12-31T23:59:59.999999999Z", "between 1970"),
        ("9999-01-01T00:00:00Z", "between 1970"),
        ("2026-03-01T09:00:00.1234_6789Z", "not ISO 8601"),
    ],
)
def test_a_bad_timestamp_names_its_fault(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_timestamp(text)


def test_an_end_before_its_start_is_moved_to_the_start():
    trace, _ = one_trace(execution("a", 5, 2))
    assert trace.spans[1].start_ns == trace.spans[1].end_ns == EPOCH_NS + 5_000_000


def test_recovery_keeps_the_earlier_failure_as_an_event():
    (span,) = [span for span in read_spans(FLINK / "checkpoint-recovery") if span.events]
    (failure,) = span.events
    assert (span.name, span.status_code, failure.name) == ("action crash_once_action", "UNSET", "exception")
    assert failure.attributes == {
        "exception.type": "pemja.core.PythonException",
        "exception.message": "<class 'RuntimeError'>: simulated task crash",
    }


@pytest.mark.parametrize(
    ("ends", "status"),
    [([("finished", 2), ("failed", 2)], "failed"), ([("finished", 2), ("reused", 9)], "success")],
)
def test_failed_wins_a_tie_and_reused_counts_last(ends, status):
    trace, _ = one_trace([step("started", "a", 0), *(step(role, "a", time) for role, time in ends)])
    assert trace.spans[1].attributes["flink_agents.execution.status"] == status
    assert trace.spans[1].duration_ns == 2_000_000


def test_a_number_serves_as_an_id_or_key():
    numbers = execution(
        7, 0, 1, run=12, businessKey=1001, entityName="a", entityMetadata={"toolCallId": 3}, kind="tool"
    )
    texts = execution(
        "7",
        0,
        1,
        run="12",
        businessKey="1001",
        entityName="a",
        entityMetadata={"toolCallId": "3"},
        kind="tool",
    )
    assert one_trace(numbers) == one_trace(texts)


@pytest.mark.parametrize(
    "field",
    [
        {"entityName": ["x"]},
        {"executionId": {}},
        {"timestamp": 5},
        {"eventAttributes": "x"},
        {"businessKey": True},
    ],
)
def test_a_field_of_the_wrong_type_costs_its_record(field):
    trace, codes = one_trace([*execution("a", 0, 1), step("started", "b", 0) | field])
    assert (len(trace.spans), codes) == (2, ["MALFORMED_RECORD"])


def test_a_parent_chain_100_000_deep_does_not_recurse():
    record = step("reused", "e", 0)
    chain = (record | {"executionId": f"e{n}", "parentExecutionId": f"e{n + 1}"} for n in range(100_000))
    trace, codes = one_trace(chain)
    assert (max(depth for depth, _ in trace.walk()), codes) == (100_000, ["MISSING_PARENT"])


def test_mcp_and_skill_metadata_are_kept():
    metadata = {"toolType": "mcp", "mcpServer": "docs", "skillName": "refunds", "skillResourcePath": "a.md"}
    trace, _ = one_trace(execution("t", 0, 1, kind="tool", entityMetadata=metadata))
    assert trace.spans[1].attributes.items() >= {
        ("flink_agents.mcp.server", "docs"),
        ("flink_agents.skill.name", "refunds"),
        ("flink_agents.skill.resource_path", "a.md"),
        ("gen_ai.tool.type", "extension"),
    }


@pytest.mark.parametrize("every", [1, 2], ids=["all", "mixed"])
def test_the_trace_log_gives_the_event_logs_spans(every):
    records = records_of("failures")
    converted = [record if index % every else as_trace_log(record) for index, record in enumerate(records)]
    spans, expected = (spans_in(assemble_traces(each, capture_content=True)) for each in (converted, records))
    for span in spans + expected:
        # It names each version's own settings.
        span.attributes.pop("flink_agents.truncated", None)
    assert spans == expected


def test_the_trace_log_has_sub_agents_usage_and_triggers():
    spans = {
        span.name: span for span in read_spans(FIXTURES / "synthetic" / "trace-log", capture_content=True)
    }
    chat, helper = spans["chat tiny-1"], spans["invoke_agent Stocktaker"]
    assert (chat.attributes["gen_ai.usage.input_tokens"], chat.attributes["gen_ai.usage.output_tokens"]) == (
        88,
        0,
    )
    assert helper.attributes.items() >= {("gen_ai.agent.name", "Stocktaker"), ("gen_ai.tool.call.id", "c1")}
    assert json.loads(helper.attributes["gen_ai.tool.call.arguments"]) == {"sku": "A1"}
    assert spans["action delegate"].links == (spans["action plan"].span_id,)
    assert helper.start_ns == EPOCH_NS + 1_310_000_000


def test_another_schema_version_is_unsupported_whatever_its_fields():
    newer = [
        as_trace_log(step("started", "b", 0)) | {"schemaVersion": 2, **odd} for odd in ({}, {"status": {}})
    ]
    assert one_trace([*execution("a", 0, 1), *newer])[1] == ["UNSUPPORTED_FORMAT"] * 2
