"""Flat rows: their figures, their content and their files."""

import csv
import json
import re
import shlex
import subprocess
import sys

import pyarrow.parquet
import pytest

from agenttrace_export import read_rows, read_traces
from agenttrace_export.api.rows import COLUMNS
from tests.commands import run_here
from tests.otlp.handmade import pairs, request, span
from tests.stats.runs import logged_run, stats
from tests.support import FIXTURES, FLINK, REACT, ROOT, run, write_log

FAILURES = FLINK / "failures"
PRICE = "*=2.5,10"
DOCS = (ROOT / "docs/reference/rows.md").read_text()


def total(rows, column):
    return sum(row[column] or 0 for row in rows)


def test_sums_equal_those_of_stats_fragments_included(tmp_path):
    old = min((FLINK / "release-0.3.1").glob("*.log")).read_text().splitlines(keepends=True)
    (tmp_path / "events-1.log").write_text("".join(line for line in old if "_input_event" not in line))
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.request.model": "m", "input_tokens": 7}
    write_log(tmp_path / "a.jsonl", [request(span(1, None, agent | {"output_tokens": 1}))])
    logs = [
        tmp_path,
        FAILURES,
        FLINK / "killed",
        FLINK / "reused",
        FIXTURES / "agenttrace",
        FIXTURES / "otlp",
    ]
    found = stats(*logs, "--price", PRICE)
    expected = found["runs"]
    runs, calls = (list(read_rows(logs, of=of, price=PRICE)) for of in ("runs", "calls"))
    assert total(runs, "fragment") > 0
    assert sum(not row["fragment"] for row in runs) == expected["runs"]
    for column in ("input_tokens", "output_tokens", "total_tokens", "cost_usd"):
        assert total(runs, column) == pytest.approx(expected[column]) == total(calls, column)
    tool_calls = sum(row["calls"] for row in found["tools"])
    assert (total(runs, "model_calls"), total(runs, "tool_calls")) == (expected["model_calls"], tool_calls)
    assert len(calls) == expected["model_calls"] + tool_calls
    for of, rows in (("runs", runs), ("calls", calls)):
        assert {tuple(row) for row in rows} == {tuple(COLUMNS[of])}


def test_a_trace_tells_the_figures_of_its_row_and_its_tools_in_order():
    rows = {row["run_id"]: row for row in read_rows(REACT, price=PRICE)}
    calls = list(read_rows(REACT, of="calls"))
    for trace in read_traces(REACT):
        told = trace.input_tokens, trace.output_tokens, trace.cost_usd(PRICE)
        assert told == tuple(
            rows[trace.run_id][name] for name in ("input_tokens", "output_tokens", "cost_usd")
        )
        tools = [row for row in calls if row["run_id"] == trace.run_id and row["kind"] == "tool"]
        assert [each.span_id for each in trace.tool_calls] == [row["span_id"] for row in tools]
        assert [row["start"] for row in tools] == sorted(row["start"] for row in tools)


def test_what_is_unknown_is_null_and_marked_partial(tmp_path):
    log = write_log(tmp_path / "a.log", logged_run("silent", tokens=None) + logged_run("unpriced"))
    names = "input_tokens", "tokens_are_partial", "cost_usd", "cost_is_partial"
    for of in ("runs", "calls"):
        rows = {row["run_id"]: row for row in read_rows(log, of=of) if row.get("kind") != "tool"}
        assert [rows["silent"][name] for name in names] == [None, True, None, True]
        assert [rows["unpriced"][name] for name in names] == [1000, False, None, True]
    assert {row["duration_ms"] for row in read_rows(FLINK / "killed", outcome="unfinished")} == {None}


def test_failed_runs_with_content_are_an_evaluation_set():
    rows = list(read_rows(FAILURES, outcome="failed", capture_content=True))
    assert rows
    for row in rows:
        assert (json.loads(row["input"])["id"], row["output"]) == (row["key"], None)
        assert row["error"]
    assert "input" not in next(read_rows(FAILURES))


def test_a_run_whose_root_has_no_content_takes_that_of_its_model_calls():
    rows = read_rows(FIXTURES / "otlp/pydantic-ai", capture_content=True)
    by_outcome = {row["outcome"]: (row["input"], row["output"]) for row in rows}
    assert by_outcome["completed"] == ("Where is P-101?", "Your parcel is in Lyon.")
    assert by_outcome["failed"][1] is None


def said(name, key, text):
    return {"name": name, "attributes": pairs({key: text})}


def adk_call(number, asked, answered):
    """Google's ADK has the content on a span around the one that counts."""
    content = {"gcp.vertex.agent.llm_request": asked, "gcp.vertex.agent.llm_response": answered}
    model = {"gen_ai.request.model": "m"}
    return span(number, 1, model | content), span(number + 1, number, model)


def step(number, asked, answered):
    return span(number, 1, {"input.value": asked, "output.value": answered})


@pytest.mark.parametrize(
    "spans",
    [
        [span(1, None, {"ai.prompt": "Q", "ai.response.text": "A"}), step(2, "no", "no")],
        [span(1, None, {"traceloop.entity.input": "Q", "traceloop.entity.output": "A"})],
        [span(1, None, {"agenttrace.arguments": '"Q"', "agenttrace.result": '"A"'})],
        [
            span(
                1, events=[said("gen_ai.user.message", "content", "Q"), said("gen_ai.choice", "message", "A")]
            )
        ],
        [span(1), *adk_call(2, "Q", "no"), *adk_call(4, "no", "A")],
        [span(1), step(2, "Q", "no"), step(3, "no", "A")],
    ],
    ids=["vercel", "openllmetry", "json", "strands", "adk", "steps"],
)
def test_a_run_has_its_first_input_and_its_last_output_whoever_made_it(spans, tmp_path):
    [row] = read_rows(write_log(tmp_path / "a.jsonl", [request(*spans)]), capture_content=True)
    assert (row["input"], row["output"]) == ("Q", "A")


@pytest.mark.parametrize("of", ["runs", "calls"])
def test_dropping_takes_text_and_leaves_figures(of):
    whole, dropped = (
        list(read_rows(REACT, of=of, capture_content=True, drop_attribute=globs)) for globs in ([], ["*"])
    )
    assert {(row["key"], row["input"], row["output"]) for row in dropped} == {(None, None, None)}
    assert total(dropped, "total_tokens") == total(whole, "total_tokens") > 0


def test_the_command_prints_the_rows_of_the_library():
    done = run("rows", FAILURES, "--of", "calls", "--sample", "50%", "--price", PRICE, "--capture-content")
    expected = list(read_rows(FAILURES, of="calls", sample=0.5, price=PRICE, capture_content=True))
    assert (done.returncode, list(map(json.loads, done.stdout.splitlines()))) == (0, expected)
    assert len(expected) < len(list(read_rows(FAILURES, of="calls")))


def test_printed_rows_hold_nothing_that_a_terminal_acts_on(tmp_path):
    key = "\x1b[2J\x7f\x9b\u202e é \U0001f600"
    printed = run("rows", write_log(tmp_path / "a.log", [request(span(1, None, {"session.id": key}))])).stdout
    assert re.fullmatch("[ -~]+\n", printed)
    assert json.loads(printed)["key"] == key


def test_no_csv_cell_is_a_formula(tmp_path):
    keys = ["=1+1", " @SUM(A1)", "-2", "\t=1", 'a";=1\n,=2']
    spans = [span(n, None, {"session.id": key}, traceId=f"{n:032x}") for n, key in enumerate(keys, 1)]
    run_here("rows", write_log(tmp_path / "a.log", [request(*spans)]), "--output", tmp_path / "runs.CSV")
    with (tmp_path / "runs.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["key"] for row in rows} == {"'" + key for key in keys[:-1]} | {keys[-1]}
    assert {(row["input_tokens"], row["fragment"], row["duration_ms"]) for row in rows} == {
        ("", "false", "100.0")
    }


@pytest.mark.parametrize("key", [[], ["--key", "none"]], ids=["some", "none"])
def test_parquet_is_typed_whatever_the_rows_hold(key, tmp_path):
    assert run_here("rows", REACT, *key, "--output", tmp_path / "runs.parquet").returncode == 0
    table = pyarrow.parquet.read_table(tmp_path / "runs.parquet")
    types = [str(table.schema.field(name).type) for name in ("start", "cost_usd", "input_tokens", "error")]
    assert types == ["timestamp[us, tz=UTC]", "double", "int64", "string"]
    rows = [row | {"start": f"{row['start']:%Y-%m-%dT%H:%M:%S.%f}Z"} for row in table.to_pylist()]
    assert rows == ([] if key else list(read_rows(REACT)))


def test_a_file_that_cannot_be_made_is_refused_and_not_left_behind(tmp_path):
    assert run_here("rows", REACT, "--output", tmp_path / "runs.xlsx").returncode == 2
    program = "import sys; sys.modules['pyarrow'] = None; from agenttrace_export.cli.main import main; main()"
    command = [sys.executable, "-c", program, "rows", REACT, "--output", tmp_path / "runs.parquet"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "[parquet]" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize("name", ["calls.csv", "calls.jsonl", "calls.parquet"])
def test_a_full_disk_is_no_crash(tmp_path, name):
    (output := tmp_path / name).symlink_to("/dev/full")
    done = run_here("rows", "-q", REACT, FAILURES, "--of", "calls", "--capture-content", "--output", output)
    assert (done.returncode, done.stderr) == (1, f"Error: cannot write {output}: No space left on device\n")


def test_the_docs_name_every_column():
    assert [name for columns in COLUMNS.values() for name in columns if f"`{name}`" not in DOCS] == []


def test_the_recipes_in_the_docs_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").symlink_to(FAILURES)
    recipes, names = DOCS[DOCS.index("## DuckDB") :], {}
    for line in re.findall(r"^agenttrace-export (.*)", recipes, re.MULTILINE):
        assert run(*shlex.split(line)).returncode == 0
    for program in re.findall(r"```python\n(.*?)```", recipes, re.DOTALL):
        exec(program, names)
    expected = stats(FAILURES)
    tools = {(row["name"], row["calls"], row["errors"]) for row in expected["tools"]}
    assert {row[:3] for row in names["tools"].fetchall()} == tools
    assert names["by_outcome"]["total_tokens"].sum() == expected["runs"]["total_tokens"]
