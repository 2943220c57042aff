"""Real logs with no executions, against what their scripted model saw."""

import gzip
import json
import re
from collections import Counter
from functools import cache

import pytest

from agenttrace_export import assemble_traces, export, read_traces
from agenttrace_export.testing import Receiver
from tests.support import (
    FLINK,
    assert_is_tree,
    in_order,
    log_of,
    read_spans,
    records_of,
    run,
    send,
    spans_in,
    write_log,
)

SAMPLES = sorted(path.parent.name for path in FLINK.glob("*/truth.json"))
UNTRACED = [*SAMPLES, "release-0.3.1", "trace-off"]


def truth_of(folder):
    return json.loads((FLINK / folder / "truth.json").read_text())


@cache
def spans_of(folder, **options):
    return read_spans(FLINK / folder, **options)


def text(span, name):
    return json.loads(span.attributes[f"gen_ai.{name}.messages"])[0]["parts"][0]["content"]


def of_kind(trace, operation):
    return [span for span in trace.spans if span.attributes.get("gen_ai.operation.name") == operation]


def inputs_of(traces):
    return {trace.run_id: text(trace.root, "input") for trace in traces if not trace.fragment}


def placed_calls(traces, inputs):
    """Each tool call's id, with the input of its run, or None in a fragment."""
    return [
        (span.attributes["gen_ai.tool.call.id"], None if trace.fragment else inputs[trace.run_id])
        for trace in traces
        for span in of_kind(trace, "execute_tool")
    ]


def is_input(record):
    return "input" in record["event"]["eventType"].lower()


def callers(folder):
    return {call: each["input"] for each in truth_of(folder) for call in each.get("tool_calls", ())}


def assert_true_to(folder, traces):
    truth, runs = truth_of(folder), [trace for trace in traces if not trace.fragment]
    assert len(runs) == sum(map(is_input, records_of(folder)))
    replies = [
        (text(trace.root, "input"), span.attributes, text(span, "output"), text(trace.root, "output"))
        for trace in runs
        for span in of_kind(trace, "chat")
        if "gen_ai.usage.input_tokens" in span.attributes
    ]
    assert all(re.search(r"reference \w+", said)[0] in output for _, _, said, output in replies)
    assert sorted(
        (asked, [its["gen_ai.usage.input_tokens"], its["gen_ai.usage.output_tokens"]])
        for asked, its, _, _ in replies
    ) == sorted((each["input"], each["tokens"]) for each in truth if "reply" in each)

    placed, caller = placed_calls(traces, inputs_of(traces)), callers(folder)
    assert sorted(call for call, _ in placed) == sorted(caller)
    assert all(asked in (None, caller[call]) for call, asked in placed)
    return sum(asked is not None for _, asked in placed) / len(placed)


@pytest.mark.parametrize("folder", SAMPLES)
def test_every_reply_is_in_its_run_and_no_tool_call_in_another(folder):
    traces = list(read_traces(FLINK / folder, capture_content=True))
    assert assert_true_to(folder, traces) >= (1 if folder.endswith("one-key") else 0.7)
    for trace in traces:
        assert_is_tree(trace)
        assert all(span.attributes["flink_agents.reconstructed"] is True for span in trace.spans)
        assert "trace-log.targets" in trace.caveat
        assert (trace.outcome is None) == trace.fragment == ("flink_agents.fragment" in trace.root.attributes)


@pytest.mark.parametrize("folder", SAMPLES)
@pytest.mark.parametrize("letters", ["abcdefghij", "абвгдежзик", "一二三四五六七八九十"])
def test_linking_needs_no_digits_and_no_latin_letters(folder, letters):
    names = {}

    def renamed(match):
        name = match[1].translate(str.maketrans("0123456789", letters))
        names[name] = match[0]
        return name

    log = re.sub(r"P-(\d{4})", renamed, json.dumps(records_of(folder)))
    traces = assemble_traces(json.loads(log), capture_content=True)
    for span in spans_in(traces):
        if messages := span.attributes.get("gen_ai.input.messages"):
            span.attributes["gen_ai.input.messages"] = re.sub(
                "|".join(names), lambda m: names[m[0]], messages
            )
    # Each ideograph is a word, and digests keep no order, so these names often have the same words.
    assert assert_true_to(folder, traces) >= (0.45 if letters[0] == "一" else 0.7)


@pytest.mark.parametrize("folder", SAMPLES)
def test_a_log_that_begins_anywhere_puts_no_call_in_the_wrong_run(folder):
    records, caller = records_of(folder), callers(folder)
    inputs = inputs_of(assemble_traces(records, capture_content=True))
    call_ids = [re.findall(r"call_\w+", json.dumps(record)) for record in records]
    wrong = []
    for start in range(1, len(records)):
        traces = assemble_traces(records[start:])
        placed = placed_calls(traces, inputs)
        assert len(set(placed)) == len(placed) == len(set().union(*call_ids[start:]))
        if is_input(records[start]):
            # Such a log looks whole until a stranger shows, so only a call that names its parcel is certain.
            named = {s.attributes.get("gen_ai.tool.call.id") for s in spans_in(traces) if "parcel" in s.name}
            placed = [(call, asked) for call, asked in placed if call in named]
        wrong += [(start, call) for call, asked in placed if asked not in (None, caller[call])]
    assert wrong == []


def test_the_workflow_has_dropped_inputs_unanswered_requests_and_its_own_events():
    traces = list(read_traces(FLINK / "release-0.3.1-workflow", capture_content=True))
    runs = {text(trace.root, "input"): trace for trace in traces if not trace.fragment}
    assert Counter(trace.outcome for trace in runs.values()) == {"completed": 10, "unfinished": 6}
    garbled = runs["A garbled note about P-4900."]
    assert garbled.spans[1].attributes["flink_agents.execution.incomplete"] is True
    (triaged,) = garbled.root.events
    assert (triaged.name, json.loads(triaged.attributes["flink_agents.event.payload"])["queue"]) == (
        "Triaged",
        "parcels",
    )
    assert len(runs["Thanks for parcel P-4004."].spans) == 1
    plain = read_spans(FLINK / "release-0.3.1-workflow")
    assert not any(
        "flink_agents.event.payload" in event.attributes for span in plain for event in span.events
    )


def test_a_round_runs_from_event_to_event_and_only_a_shared_value_is_marked():
    traces = read_traces(FLINK / "release-0.3.1", capture_content=True)
    runs = {json.loads(text(trace.root, "input"))["id"]: trace for trace in traces}
    root, first, tool, last = runs["order-1002"].spans
    assert [span.name for span in (first, tool, last)] == [
        "chat fake-chat-1",
        "execute_tool lookup_order",
        "chat fake-chat-1",
    ]
    assert root.start_ns < first.start_ns < first.end_ns == tool.start_ns < tool.end_ns == last.start_ns
    assert last.end_ns < root.end_ns
    assert first.attributes["flink_agents.entity_name"] == "_default_chat_model"
    assert "gen_ai.usage.input_tokens" not in first.attributes
    assert tool.attributes["flink_agents.link"] == "inferred"
    roles = [message["role"] for message in json.loads(last.attributes["gen_ai.input.messages"])]
    assert roles == ["system", "system", "user", "assistant", "tool"]
    assert not any(
        "flink_agents.link" in span.attributes for span in read_spans(FLINK / "release-0.3.1-one-key")
    )


def test_each_chat_span_that_spans_an_unlinked_tool_call_says_that_it_may_hide_it():
    traces = list(read_traces(FLINK / "release-0.3.1-overlap"))
    unlinked = [trace.root.start_ns for trace in traces if trace.fragment]
    chats = [span for trace in traces for span in of_kind(trace, "chat")]
    hiding = [any(span.start_ns < time < span.end_ns for time in unlinked) for span in chats]
    assert hiding == ["flink_agents.may_hide_tool_round" in span.attributes for span in chats]
    assert 0 < sum(hiding) < len(hiding)


def test_tracing_disabled_is_said_once_for_each_kind_of_log_and_fragments_are_counted():
    paths = [FLINK / folder for folder in (*UNTRACED, "python-react")]
    summary = export(paths, dry_run=True)
    fragments = sum(trace.fragment for trace in read_traces(paths))
    assert summary.diagnostic_counts == {
        "TRACING_DISABLED": 2,
        "UNLINKED_EVENT": fragments,
        "INCOMPLETE_EXECUTION": 3,
    }
    assert summary.exit_code == 0
    assert (
        run("export", "--dry-run", "--fail-on", "TRACING_DISABLED", FLINK / "release-0.2.0").returncode == 3
    )


@pytest.mark.parametrize("folder", UNTRACED)
def test_rotation_compression_and_repetition_change_no_span(folder, tmp_path):
    log, clean = log_of(folder), spans_of(folder, capture_content=True)
    lines = log.read_bytes().splitlines(keepends=True)
    layouts = {
        "rotated": {".2.gz": lines[:7], ".1": lines[7:16], "": lines[16:]},
        "overlapping": {".1": lines[:12], "": lines[5:]},
        "newest first": {"": lines[::-1]},
        "newest first, in two dumps": {"": lines[:12][::-1] + lines[12:][::-1]},
        "twice": {"": lines * 2},
        "fetched again": {"": lines[:15] + lines[9:]},
    }
    for name, files in layouts.items():
        (tmp_path / name).mkdir()
        for suffix, its in files.items():
            pack = gzip.compress if suffix.endswith(".gz") else bytes
            (tmp_path / name / (log.name + suffix)).write_bytes(pack(b"".join(its)))
        assert read_spans(tmp_path / name, capture_content=True) == clean, name


@pytest.mark.parametrize("folder", UNTRACED)
@pytest.mark.parametrize("part", [slice(-9, None), slice(9), slice(5, 15), slice(None)], ids=str)
def test_a_copy_under_another_name_adds_nothing(folder, part, tmp_path):
    copy = tmp_path / "incident.log"
    copy.write_bytes(b"".join(log_of(folder).read_bytes().splitlines(keepends=True)[part]))
    assert read_spans([copy, FLINK / folder]) == spans_of(folder)


@pytest.mark.parametrize("folder", UNTRACED)
def test_neither_the_files_name_nor_content_options_change_the_links(folder, tmp_path):
    def tree(spans):
        return [
            (span.trace_id, span.span_id, span.parent_span_id, span.start_ns, span.end_ns) for span in spans
        ]

    renamed = write_log(tmp_path / "incident.log", records_of(folder))
    assert tree(read_spans(renamed, capture_content=True)) == tree(spans_of(folder))


def test_the_default_logger_keeps_subtasks_apart(tmp_path):
    records = [
        record
        | {
            "jobId": "j",
            "taskName": "agent",
            "subtaskId": index,
            "timestamp": record["timestamp"][:-2] + f"{index}Z",
        }
        for record in records_of("release-0.3.1-one-key")
        for index in (0, 1)
    ]
    traces = list(read_traces(write_log(tmp_path / "taskmanager.log.event-log.log", records)))
    assert Counter(
        (trace.root.attributes["flink_agents.subtask"], len(of_kind(trace, "chat"))) for trace in traces
    ) == {
        (0, 2): 8,
        (1, 2): 8,
    }


@pytest.mark.parametrize("folder", ["release-0.3.1-workflow", "trace-off"])
def test_a_log_that_is_exported_as_it_grows_gives_the_spans_of_one_pass(folder, tmp_path):
    log, state = tmp_path / log_of(folder).name, tmp_path / "state.db"
    lines = log_of(folder).read_bytes().splitlines(keepends=True)
    with Receiver("http/protobuf") as receiver, log.open("ab", buffering=0) as file:
        for start in range(0, len(lines), 4):
            file.write(b"".join(lines[start : start + 4]))
            assert "LATE_RECORD" not in send(receiver, log, state=state).diagnostic_counts
        send(receiver, log, state=state, settle="0s")
    assert in_order(receiver.spans) == read_spans(log)
