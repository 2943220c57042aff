import html
import json
import re
from collections import Counter, defaultdict

import pytest
from rich.cells import cell_len

from agenttrace_export.stats.document import document
from agenttrace_export.stats.statistics import CountingRules
from agenttrace_export.views.notes import table_notes
from agenttrace_export.views.terminal import statistics_lines
from agenttrace_export.views.tree import tree_lines
from tests.commands import run_here
from tests.stats.runs import chat, span, stats, trace
from tests.stats.test_durations import nearest_rank
from tests.support import FIXTURES, FLINK, REACT, execution, step, write_copies, write_log

FAILURES = FLINK / "failures"
UNFINISHED = ("order-3001", "order-3002")


@pytest.mark.parametrize("folder", ["failures", "java-react", "killed", "checkpoint-recovery"])
def test_numbers_agree_with_the_expected_spans(folder):
    expected = json.loads((FLINK / folder / "expected.json").read_text())
    failed_runs = {span["trace_id"] for span in expected["spans"] if span["status_code"] == "ERROR"}
    groups = defaultdict(list)
    for each in expected["spans"]:
        operation, _, name = each["name"].partition(" ")
        if kind := {"invoke_agent": "agents", "chat": "models", "execute_tool": "tools"}.get(operation):
            groups[kind, name].append(each)
    found = stats(FLINK / folder)
    rows = {(kind, row["name"]): row for kind in ("agents", "models", "tools") for row in found[kind]}
    assert rows.keys() == groups.keys()
    for (kind, name), spans in groups.items():
        row = rows[kind, name]
        errors = sum(
            s["trace_id"] in failed_runs if kind == "agents" else s["status_code"] == "ERROR" for s in spans
        )
        whole = [span for span in spans if "flink_agents.execution.incomplete" not in span["attributes"]]
        whole = [
            s
            for s in whole
            if s["attributes"].get("flink_agents.business_key") not in UNFINISHED or kind != "agents"
        ]
        lengths = [(span["end"] - span["start"]) / 1e6 for span in whole]
        assert (row["calls"], row["errors"], row["error_rate"]) == (len(spans), errors, errors / len(spans))
        assert [row[f"p{p}_ms"] for p in (50, 95, 99)] == [nearest_rank(lengths, p) for p in (50, 95, 99)]
    for row in (found["runs"], found["agents"][0], found["models"][0]):
        assert [row["input_tokens"], row["output_tokens"]] == list(
            map(sum, zip(*expected["usage"].values(), strict=True))
        )
        assert row["model_calls_with_usage"] == len(expected["usage"])
        assert row["model_calls"] == len(groups["models", "fake-chat-1"])
    roots = sorted(groups["agents", "ReActAgent"], key=lambda span: span["start"] - span["end"])
    assert [slow["trace_id"] for slow in found["slowest_runs"]] == [root["trace_id"] for root in roots]
    failures = Counter(
        (s["name"], s["attributes"]["error.type"])
        for s in expected["spans"]
        if s["status_code"] == "ERROR" and s["parent_span_id"]
    )
    assert {(e["span"], e["type"]): e["count"] for e in found["commonest_errors"]} == failures


def test_partitions_add_up(tmp_path):
    one, many = stats(write_copies(tmp_path / "a.log", 1)), stats(write_copies(tmp_path / "b.log", 100))
    for kind in ("agents", "models", "tools"):
        for single, repeated in zip(one[kind], many[kind], strict=True):
            outcomes = single.pop("outcomes", {})
            assert repeated.pop("outcomes", {}) == {name: 100 * number for name, number in outcomes.items()}
            assert repeated == {
                name: 100 * value if type(value) is int else value for name, value in single.items()
            }
    assert [error["count"] for error in many["commonest_errors"]] == [
        100 * e["count"] for e in one["commonest_errors"]
    ]


def test_a_sub_agent_has_its_own_tokens(tmp_path):
    def chat(name, tokens, parent):
        usage = {"promptTokens": tokens, "completionTokens": 0}
        return [
            step("started", name, 1, kind="llm", parent=parent),
            step("finished", name, 2, kind="llm", payload=usage),
        ]

    records = [
        *execution("helper", 0, 5, kind="subagent", agentName="boss"),
        *chat("a", 7, "helper"),
        *chat("b", 30, None),
    ]
    found = stats(write_log(tmp_path / "a.log", records))
    assert {agent["name"]: agent["total_tokens"] for agent in found["agents"]} == {"boss": 30, "helper": 7}


def test_a_call_with_no_duration_has_no_latency():
    (model,) = stats(FIXTURES / "agenttrace")["models"]
    assert (model["calls"], model["p50_ms"], model["total_tokens"]) == (2, None, 235)


def test_runs_are_counted_by_outcome_and_that_comes_first():
    runs = stats(FAILURES)["runs"]
    assert runs["outcomes"] == {"completed": 1, "recovered": 6, "failed": 1, "unfinished": 0}
    assert (runs["failure_rate"], runs["error_rate"]) == (1 / 8, 7 / 8)
    assert run_here("stats", FAILURES).stdout.startswith("8 runs: 1 failed, 6 recovered, 1 completed\n")


def test_latency_leaves_out_what_never_ended_and_says_how_many():
    found = stats(FLINK / "killed")
    assert [
        (row["calls"], row["never_ended"], row["timed"]) for row in (found["runs"], *found["models"])
    ] == [
        (5, 2, 3),
        (9, 1, 8),
    ]
    assert "Latency leaves out 2 runs and 2 calls that never ended." in found["notes"]


def test_a_span_that_was_seen_to_wait_and_never_ended_has_no_latency(tmp_path):
    records = [step(role, "t", time, kind="tool") for role, time in (("created", 0), ("started", 50))]
    (tool,) = stats(write_log(tmp_path / "a.log", records))["tools"]
    assert (tool["never_ended"], tool["p50_ms"]) == (1, None)


@pytest.mark.parametrize("flag", ["--sample=0%", "--drop-attribute=*"])
@pytest.mark.parametrize(
    "log", [FLINK / "killed", FAILURES, FLINK / "release-0.3.1-overlap", FIXTURES / "agenttrace"]
)
def test_figures_come_from_the_runs_before_they_are_sampled_or_stripped(log, flag):
    whole, changed = (stats(log, "--price", "*=1,10", *flags) for flags in ([], [flag]))
    for key in ("runs", "agents", "models", "tools", "actions", "slowest_runs"):
        assert changed[key] == whole[key]


def test_a_sample_thins_only_the_runs_that_are_listed():
    shown = run_here("show", FAILURES, "--sample", "0%").stdout
    assert (shown.count("\ntrace "), "8 runs: 1 failed, 6 recovered, 1 completed" in shown) == (1, True)


def test_text_that_is_dropped_is_in_no_view():
    flags = [f"--drop-attribute={glob}" for glob in ("*business_key", "gen_ai.*", "*job_id", "*execution_id")]
    job = min(FAILURES.glob("events-*")).name.split("-")[1]
    for command in (
        ["stats", "--by", "key"],
        ["stats", "--by", "job"],
        ["show"],
        ["report", "--output", "-"],
    ):
        printed = run_here(*command, FAILURES, "--capture-content", *flags).stdout.replace(
            f"events-{job}", ""
        )
        assert "3,077" in printed
        assert [
            text for text in ("order-2007", "kettle", job, ">gen_ai.", "execution_id<") if text in printed
        ] == []


def numbers(*traces):
    statistics = CountingRules()(traces)
    return document(statistics), " ".join(
        line.plain for line in statistics_lines(statistics, None, table_notes(statistics, None), 200)
    )


def test_a_fragment_is_no_run_but_its_tools_and_tokens_count():
    tool = span("t", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "t"})
    found, _ = numbers(trace(chat("c", "m")), trace(chat("c", "m"), tool, outcome=None, fragment=True))
    assert (found["runs"]["calls"], found["fragments"], len(found["slowest_runs"])) == (1, 1, 1)
    assert (found["runs"]["input_tokens"], found["tools"][0]["calls"], found["agents"][0]["calls"]) == (
        2000,
        1,
        1,
    )


@pytest.mark.parametrize(
    "doubtful",
    [
        trace(span("root", {"agenttrace.model_calls.partial": True}), chat("c", "gpt-4o")),
        trace(chat("c", "gpt-4o", more={"flink_agents.may_hide_tool_round": True}), caveat="from events"),
    ],
    ids=["recorder", "reconstructed"],
)
def test_coverage_and_cost_never_claim_calls_that_the_log_cannot_show(doubtful):
    found, printed = numbers(doubtful)
    for row in (found["runs"], *found["agents"], *found["models"]):
        assert row["model_calls_may_be_missing"] and row["cost_is_partial"]
    assert "100%" not in printed and "unknown" in printed
    assert found["models"][0]["timed"] == (doubtful.caveat is None)
    assert "≥1,100 tokens" in printed


def test_foreign_spans_count_once_whatever_their_shape():
    summed = {"gen_ai.operation.name": "invoke_agent", "gen_ai.usage.input_tokens": 1000}
    wrapper = chat("outer", "m", more={"agenttrace.wraps_model_call": True})
    odd = chat("odd", "m", ("a", "b"), -5, parent="not-in-the-trace", status_code="OK")
    lone = chat("root", "m", status_code="ERROR", status_message="refused")
    helper = span("helper", {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"})
    nested = trace(span("root", summed), wrapper, chat("inner", "m", parent="outer"), odd, helper)
    found, _ = numbers(nested, trace(lone, outcome="failed"))
    (model,) = found["models"]
    assert (model["calls"], model["errors"], model["model_calls_with_usage"]) == (3, 1, 2)
    assert (found["runs"]["input_tokens"], found["commonest_errors"][0]["message"]) == (2000, "refused")


def test_an_error_with_no_message_takes_that_of_its_exception():
    (error,) = stats(FIXTURES / "otlp" / "pydantic-ai")["commonest_errors"]
    assert (error["type"], error["message"]) == ("LookupError", "no such parcel")


def test_the_table_fits_80_columns_and_its_ids_lead_to_runs():
    lines = run_here("stats", FLINK).stdout.splitlines()
    assert max(map(cell_len, lines)) == 80
    trace_id = lines[-1].split()[1]
    assert f"trace {trace_id}" in run_here("show", FLINK, "--run", trace_id).stdout


def test_actions_have_a_table_and_the_waiting_between_steps_is_named(tmp_path):
    records = execution("a", 0, 100) + execution("b", 50, 200) + execution("c", 900, 1000)
    log = write_log(tmp_path / "a.log", records + execution("t", 60, 70, kind="tool", parent="b"))
    found, printed = stats(log), " ".join(run_here("stats", log).stdout.split())
    assert {row["name"]: row["p50_ms"] for row in found["actions"]} == {"a": 100, "b": 150, "c": 100}
    assert (found["runs"]["mean_ms"], found["runs"]["mean_waiting_ms"]) == (1000, 700)
    assert "Waiting between steps Mean run Waiting Share (unnamed) 1 s 700 ms 70.0%" in printed


PARTIAL = {"agenttrace.usage.partial": "a reply was streamed"}


@pytest.mark.parametrize(
    ("spans", "why", "models"),
    [
        ([span("root", PARTIAL), chat("a", "m"), chat("b", "n")], "a reply was streamed", {"m", "n"}),
        ([chat("a", "m", more=PARTIAL), chat("b", "n")], "a reply was streamed", {"m"}),
        ([chat("a", "m", 1100, None), chat("b", "n")], "a call has only an input or an output count", {"m"}),
    ],
    ids=["root", "call", "one side"],
)
def test_every_total_that_holds_partial_tokens_says_so_and_why(spans, why, models):
    found, printed = numbers(trace(*spans))
    assert all(
        row["tokens_are_partial"] and row["cost_is_partial"] for row in (found["runs"], *found["agents"])
    )
    assert {row["name"] for row in found["models"] if row["tokens_are_partial"]} == models
    assert "≥2,200 tokens" in printed and f"partial in 1 trace: {why}." in printed
    assert "≥2,200 tokens" in next(tree_lines(trace(*spans), 80)).plain


def failed(name, kind, message, **fields):
    return span(name, {"error.type": kind}, status_code="ERROR", status_message=message, **fields)


@pytest.mark.parametrize(
    ("outer", "counted"),
    [
        (("LookupError", "no such parcel"), ["inner"]),
        (("shop.LookupError", "no such parcel"), ["inner"]),
        (("PythonException", "<class 'LookupError'>: no such parcel"), ["inner"]),
        (("_OTHER", ""), ["inner"]),
        (("LookupError", "no such customer"), ["outer", "inner"]),
        (("TimeoutError", ""), ["outer", "inner"]),
    ],
)
def test_an_exception_counts_once_however_many_spans_it_passes(outer, counted):
    spans = failed("root", *outer), failed("outer", *outer, end=9), span("between", parent="outer")
    run = trace(*spans, failed("inner", "LookupError", "no such parcel", parent="between"), outcome="failed")
    errors = {error["span"]: error["runs_failed"] for error in numbers(run)[0]["commonest_errors"]}
    assert errors == {name: int(name == counted[0]) for name in counted}


def test_a_root_with_an_error_of_its_own_is_the_cause():
    run = trace(failed("root", "KeyError", "'total'"), failed("t", "TimeoutError", "slow"), outcome="failed")
    assert {e["span"]: e["runs_failed"] for e in numbers(run)[0]["commonest_errors"]} == {"root": 1, "t": 0}


def test_a_run_that_failed_in_silence_has_no_latency_and_points_at_flinks_log():
    root = span("root", {"agenttrace.run.ending": "no_reply"}, end=5000, status_code="ERROR")
    call = chat("c", "m", None, None, {"flink_agents.execution.incomplete": True}, start=5000, end=5000)
    found, printed = numbers(trace(root, call, outcome="failed"))
    assert (found["runs"]["p50_ms"], found["runs"]["endings"]["no_reply"]) == (None, 1)
    assert "1 with no reply from the model" in printed
    assert "The cause is in Flink's own log, from 2026-03-01 09:00:05Z on" in printed


def test_reconstructed_times_are_not_called_the_models_own():
    calls = [chat(f"c{n}", "m", more={"flink_agents.calls_in_flight": n}) for n in (0, 2, 9)]
    _, printed = numbers(trace(*calls, caveat="from events"))
    assert "Model, with waiting" in printed and "3.7 others in flight on average, and 9 at most" in printed


@pytest.mark.parametrize("command", [["stats"], ["show"], ["report", "--output", "-"]], ids=lambda c: c[0])
def test_every_view_of_a_real_job_says_how_runs_stopped_and_where_the_cause_is(command):
    job = FIXTURES / "jobs" / "python-ignored"
    printed = " ".join(html.unescape(run_here(*command, job, "--key-from", "customer").stdout).split())
    assert "3 failed, 1 unfinished" in printed and "4 with no reply from the model" in printed
    assert "The cause is in Flink's own log, from 2026-12-29 14:16:29Z on" in printed
    assert "no token counts for" in printed and "Token counts are partial" not in printed


def test_grouping_by_key_in_a_log_with_no_keys_names_the_flag_that_gives_them():
    assert any("--key-from" in note for note in stats(FLINK / "release-0.3.1", "--by", "key")["notes"])
    assert not any("--key-from" in note for note in stats(FAILURES, "--by", "key")["notes"])


def test_a_filter_on_failures_says_how_many_unfinished_runs_it_left_out():
    for flags in (["--outcome", "failed"], ["--errors-only"]):
        assert "2 unfinished" in run_here("stats", FLINK / "killed", *flags).stderr
        assert "2 unfinished" in " ".join(run_here("show", FLINK / "killed", FAILURES, *flags).stdout.split())


def test_model_calls_are_a_lower_bound_only_where_a_fragment_may_hide_some():
    hiding, whole = (run_here("stats", log).stdout for log in (FIXTURES / "jobs/python-ignored", REACT))
    assert re.search(r"(?m)^scripted-support +≥40 ", hiding) and "Model calls may be missing" in hiding
    assert re.search(r"(?m)^fake-chat-1 +14 ", whole) and "may be missing" not in whole
