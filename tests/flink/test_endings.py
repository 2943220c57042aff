"""How runs of a log with no executions ended, and what else their spans say that no one event does."""

import json
import re
import zlib

import msgspec
import pytest

from agenttrace_export import assemble_traces, export, read_traces
from agenttrace_export.formats.flink import FORMAT
from agenttrace_export.model.options import SpanOptions
from agenttrace_export.model.positions import NOWHERE
from tests.flink.simulation import asks, calls, given, gives, replies, returns
from tests.support import write_log

MINUTE = 60_000


def healthy(time, number, customer="ann"):
    text = f"Where is crate K-{7000 + number}?"
    request, call = asks(time + 1, text), calls(time + 100, f"c{number}", "track", crate=f"K-{7000 + number}")
    return [
        given(time, {"customer": customer, "text": text}),
        request,
        call,
        returns(time + 110, call, "depot"),
        replies(time + 200, request, f"Crate K-{7000 + number} is at the depot", tokens=100),
        gives(time + 201, f"Crate K-{7000 + number} is at the depot"),
    ]


@pytest.fixture
def read(tmp_path):
    def traces(records, **options):
        found = read_traces(write_log(tmp_path / "events-1.log", records), **options)
        return sorted(found, key=lambda trace: trace.root.start_ns)

    return traces


def verdict(trace):
    return trace.outcome, trace.root.attributes.get("agenttrace.run.ending")


STOPS = [(1, "not_started"), (2, "no_reply"), (3, "no_tool_result"), (4, "no_reply"), (5, "no_output")]


@pytest.mark.parametrize(("events", "ending"), STOPS)
def test_a_run_that_the_end_of_the_log_cut_off_is_unfinished_and_says_where(read, events, ending):
    *_, trace = read(healthy(0, 0) + healthy(1000, 1)[:events])
    assert (verdict(trace), trace.root.failed) == (("unfinished", ending), False)


@pytest.mark.parametrize(("events", "ending"), STOPS[1:4])
@pytest.mark.parametrize(("minutes", "outcome"), [(9, "unfinished"), (11, "failed")])
def test_a_call_that_is_unanswered_after_ten_minutes_of_log_has_failed(
    read, events, ending, minutes, outcome
):
    trace, _ = read(healthy(0, 0)[:events] + healthy(minutes * MINUTE, 1))
    assert verdict(trace) == (outcome, ending)
    assert [span.failed for span in trace.spans] == [outcome == "failed"] + [False] * (len(trace.spans) - 1)
    assert any("flink_agents.execution.incomplete" in span.attributes for span in trace.spans)
    if outcome == "failed":
        assert "Flink's own log, at or after 2026-03-01T09:00:00Z" in trace.root.status_message


@pytest.mark.parametrize("events", [1, 5])
def test_a_run_that_emits_nothing_never_fails_and_can_be_called_normal(read, events):
    records = healthy(0, 0)[:events] + healthy(11 * MINUTE, 1)
    assert verdict(read(records)[0]) == ("unfinished", "no_output")
    assert verdict(read(records, allow_no_output=True)[0]) == ("completed", None)


def test_the_next_input_of_a_key_proves_that_its_last_run_is_over(read):
    records = healthy(0, 0)[:2] + healthy(500, 1, "bob")[:2] + healthy(1000, 2)
    traces = read(records, key_from="customer")
    assert [(trace.key, trace.outcome) for trace in traces] == [
        ("ann", "failed"),
        ("bob", "unfinished"),
        ("ann", "completed"),
    ]


@pytest.mark.parametrize(
    ("value", "path"),
    [({"values": [41, "x"]}, "values.0"), ('{"order": {"id": "41"}}', "order.id")],
    ids=["row", "JSON text"],
)
def test_a_key_can_lie_in_a_list_or_in_json_text(read, value, path):
    assert read([given(0, value)], key_from=path)[0].key == "41"


def test_an_unanswered_call_takes_the_model_that_its_resource_names_elsewhere(read):
    for records in healthy(0, 0)[:2] + healthy(1000, 1), healthy(0, 0) + healthy(1000, 1)[:2]:
        assert {trace.spans[1].name for trace in read(records)} == {"chat tiny-1"}


def test_a_root_says_when_its_tokens_are_partial_and_a_call_how_many_were_in_flight(read):
    first, second = healthy(0, 0), healthy(10, 1)
    records = sorted([*first, *second[:2], *second[4:]], key=lambda record: record["timestamp"])
    traces = read(records)
    assert ["agenttrace.usage.partial" in trace.root.attributes for trace in traces] == [True, False]
    assert [trace.spans[1].attributes["flink_agents.calls_in_flight"] for trace in traces] == [0, 1]


@pytest.mark.parametrize("kind", sorted({record["eventType"] for record in healthy(0, 0)}))
def test_a_type_that_is_not_logged_turns_no_run_red_and_its_setting_is_named(tmp_path, kind):
    records = [each for n in range(20) for each in healthy(n * MINUTE, n) if each["eventType"] != kind]
    log = write_log(tmp_path / "events-1.log", records)
    outcomes = [trace.outcome for trace in read_traces(log, key_from="customer") if not trace.fragment]
    said = " ".join(each.message for each in export(log, dry_run=True).diagnostics)
    assert "failed" not in outcomes and "recovered" not in outcomes
    assert outcomes == ["completed"] * 20 or f"event-log.type.{kind}.level" in said


def saved_state(text, **options):
    parse = FORMAT.parser("-", SpanOptions(**options))
    unlinked = [parse(json.dumps(each).encode(), NOWHERE) for each in (given(0, text), asks(1, text))]
    linker = FORMAT.linker(unlinked[0].stream, None)
    linked = linker.link([each.record for each in unlinked])
    state = msgspec.msgpack.decode(linker.save())
    return [(run["input_words"], run["words"], run.get("ids")) for run in state["runs"].values()], linked


def test_the_linker_keeps_no_order_of_words_and_nothing_that_redact_matches():
    assert saved_state("please charge my card today")[0] == saved_state("today card my charge please")[0]
    card, redact = "4111111111111111", (re.compile(r"\d{16}"),)
    ((_, words, ids),), linked = saved_state(f"charge card {card} for order 4711", redact=redact)
    assert zlib.crc32(card.encode()) not in {*memoryview(words).cast("I"), *ids}
    assert zlib.crc32(b"charge") in memoryview(words).cast("I")
    assert all(event.digests is None for _, event in linked)


def test_linking_leaves_its_input_as_it_was():
    parse = FORMAT.parser("-", SpanOptions())
    first, second = ([parse(json.dumps(each).encode(), NOWHERE) for each in healthy(0, 0)] for _ in range(2))
    FORMAT.linker(first[0].stream, None).link([each.record for each in first])
    assert first == second


@pytest.mark.parametrize(
    "event",
    [
        {"eventType": "org.apache.flink.agents.api.InputEvent", "id": "1", "attributes": {}, "input": 1},
        {"eventType": "org.apache.flink.agents.runtime.python.event.PythonEvent", "id": "1", "event": "gASV"},
        {
            "eventType": "flink_agents.api.events.event.InputEvent",
            "id": "1",
            "attributes": {},
            "event": "gASV",
        },
    ],
)
def test_a_log_of_0_1_is_said_to_be_one(event):
    record = {
        "context": {"eventType": event["eventType"], "timestamp": "2025-10-01T10:00:00Z"},
        "event": event,
    }
    diagnostics = []
    assert assemble_traces([record], on_diagnostic=diagnostics.append) == []
    assert [(each.code, "Flink Agents 0.1" in each.message) for each in diagnostics] == [
        ("UNSUPPORTED_FORMAT", True)
    ]
