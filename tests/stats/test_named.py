"""More names than the output lists, and groups."""

import json
import pickle
import tracemalloc
from contextlib import closing
from random import Random

import pytest

from agenttrace_export.stats.document import document
from agenttrace_export.stats.named import MAX_ROWS
from agenttrace_export.stats.statistics import CountingRules, Statistics
from tests.commands import run_here
from tests.stats.runs import chat, logged_run, span, stats, trace
from tests.support import FLINK, step, write_log

HOUR = 3_600_000


def merged(traces, size, by=None):
    counting = CountingRules(by=by)
    with closing(Statistics(counting)) as statistics:
        for start in range(0, len(traces), size):
            statistics.merge(counting(traces[start : start + size]))
        return document(statistics)


def test_named_rows_are_exact_in_any_order_and_nothing_is_lost():
    def one(name, number):
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        spans = chat("c", name, 7, 1), span(name, tool, end=number + 1, status_code="ERROR")
        return trace(*spans, name=f"{name}/{number}", agent=name, key=name, outcome="recovered")

    calls = {f"name-{n}": 1 + (n % 5 > 0) for n in range(1300)}
    traces = [one(name, number) for name, times in calls.items() for number in range(times)]
    found = merged(traces, len(traces), "key")
    for kind in ("agents", "models", "tools", "groups"):
        *named, other = found[kind]
        assert (len(named), other["name"], found["rows_left_out"][kind]) == (1000, "(other)", 300)
        assert all(row["calls"] == calls[row["name"]] == 2 for row in named)
        assert sum(row["calls"] for row in found[kind]) == len(traces)
    assert (found["error_kinds"], found["commonest_errors"][0]["count"]) == (1300, 2)
    Random(1).shuffle(traces)
    assert merged(traces, 400, "key") == found


def test_long_names_that_begin_alike_keep_a_row_each():
    rows = merged([trace(agent="x" * 500 + end) for end in "abb"], 1)["agents"]
    assert [(len(row["name"]), row["calls"]) for row in rows] == [(200, 2), (200, 1)]


def test_memory_does_not_grow_with_the_number_of_keys():
    counting = CountingRules(by="key")
    traces = [trace(key=f"k{n}", outcome="unfinished") for n in range(6000)]
    # As workers send them. Tracing is slow, so it covers only the main process's share.
    parts = [pickle.dumps(counting(traces[start : start + 50])) for start in range(0, 6000, 50)]

    def peak(keys):
        tracemalloc.start()
        with closing(Statistics(counting)) as statistics:
            for part in parts[: keys // 50]:
                statistics.merge(pickle.loads(part))
            assert statistics.groups.left_out == keys - MAX_ROWS
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(6000) < 1.3 * peak(3000)


def test_a_gate_sees_an_agent_that_has_no_row(tmp_path):
    def runs(agent, ending, number):
        fields = [{"run": f"{agent}-{n}", "agentName": agent} for n in range(number)]
        return [
            step(role, "e", time, **each) for each in fields for time, role in enumerate(["started", ending])
        ]

    records = [r for n in range(1200) for r in runs(f"agent-{n}", "finished", 2)] + runs("rare", "failed", 1)
    log = write_log(tmp_path / "a.log", records)
    done = run_here("stats", "--json", "--max-error-rate", "5%", "--max-failure-rate", "5%", log)
    assert "rare" not in [row["name"] for row in json.loads(done.stdout)["agents"]]
    assert (done.returncode, done.stderr.count('"rare"')) == (3, 2)
    printed = " ".join(run_here("stats", log).stdout.split())
    assert "Failure rate rare 1 0 1 0 100%" in printed
    assert "Only the top 50 of 1,201" in printed


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("key", [("ann", 2, 1, 2000, 0.004), ("(none)", 1, 0, 1000, 0.002)]),
        ("hour", [("2026-03-01T09:00Z", 2, 0, 2000, 0.004), ("2026-03-02T09:00Z", 1, 1, 1000, 0.002)]),
        ("DAY", [("2026-03-01", 2, 0, 2000, 0.004), ("2026-03-02", 1, 1, 1000, 0.002)]),
    ],
)
def test_groups(tmp_path, by, expected):
    records = logged_run("a", businessKey="ann") + logged_run("b", start=HOUR - 1)
    records += logged_run("c", start=24 * HOUR, businessKey="ann", ending="failed")
    groups = stats(write_log(tmp_path / "a.log", records), "--by", by, "--price", "m=1,10")["groups"]
    found = [
        (g["name"], g["runs"], g["outcomes"]["failed"], g["input_tokens"], g["cost_usd"]) for g in groups
    ]
    assert found == expected
    assert {group["p95_ms"] for group in groups} == {100}


def test_jobs_are_told_apart_and_printed_whole():
    logs = FLINK / "failures", FLINK / "killed"
    jobs = [min(folder.glob("events-*")).name.split("-")[1] for folder in logs]
    assert [(g["name"], g["runs"]) for g in stats(*logs, "--by", "job")["groups"]] == [
        (jobs[0], 8),
        (jobs[1], 5),
    ]
    assert jobs[0] in run_here("stats", *logs, "--by", "job", "--price", "*=1,1").stdout


def test_of_too_many_hours_the_latest_are_listed_in_order():
    traces = [trace(span("root", start=n * HOUR, end=n * HOUR + 1)) for n in range(1100)]
    *named, other = merged(traces, 300, "hour")["groups"]
    assert [row["name"] for row in named] == sorted(row["name"] for row in named)
    assert (named[-1]["name"], other["runs"]) == ("2026-04-16T04:00Z", 100)
