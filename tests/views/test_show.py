import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from rich.cells import cell_len

from agenttrace_export import read_traces
from agenttrace_export.views.tree import tree_lines
from tests.commands import run_here
from tests.stats.runs import chat, span, trace
from tests.support import (
    COMMAND,
    FIXTURES,
    FLINK,
    REACT,
    event,
    execution,
    run,
    start,
    write_copies,
    write_log,
)
from tests.views.hostile import obeyed_by_a_terminal, write_hostile_log
from tests.views.pages import page_of_traces

SNAPSHOTS = Path(__file__).parent / "snapshots"
ENVELOPE = FIXTURES / "agenttrace" / "envelope"


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen([COMMAND, *map(str, arguments)], stdout=theirs, stderr=subprocess.DEVNULL, env=env):
        os.close(theirs)
        output = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while data := screen.read(1 << 16):
                output += data
    return output.decode()


def traces_shown(*arguments):
    done = run_here("show", *arguments)
    assert done.returncode == 0
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("trace ")]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("failures", [FLINK / "failures"]),
        ("killed", [FLINK / "killed"]),
        ("recovery", [FLINK / "checkpoint-recovery"]),
        ("reconstructed", [FLINK / "release-0.3.1-overlap", "--limit", 4, "--price", "fake-*=2.5,10"]),
        ("foreign", [FIXTURES / "otlp" / "langchain", FIXTURES / "otlp" / "pydantic-ai", "--price", "*=1,4"]),
        ("audit", [REACT, "--capture-content", "--limit", 2]),
        ("agenttrace", [FIXTURES / "agenttrace", "--capture-content"]),
        ("cognitive", [ENVELOPE, "--capture-content", "--surface", "cognitive"]),
    ],
)
def test_real_logs_look_as_they_should(name, arguments):
    """UPDATE_SNAPSHOTS=1 rewrites the expected text; read the diff before committing it."""
    done, snapshot = run_here("show", *arguments), SNAPSHOTS / f"{name}.txt"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(done.stdout, "utf-8")
    assert (done.returncode, done.stdout) == (0, snapshot.read_text("utf-8"))


def test_every_line_fits_80_columns():
    done = run_here("show", "--limit", 0, "--capture-content", FLINK, FIXTURES / "agenttrace")
    assert max(map(cell_len, done.stdout.splitlines())) == 80


def test_the_latest_runs_are_shown_and_the_rest_counted(tmp_path):
    log = write_log(tmp_path / "a.log", [r for n in range(25) for r in execution("a", n, n + 1, run=f"r{n}")])
    lines = run_here("show", log).stdout.splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("trace ")] == [
        f"r{n}" for n in range(15, 25)
    ]
    assert lines[-1] == "15 other runs left out; --limit 0 shows all"
    assert len(traces_shown(log, "--limit", 0)) == 25


def test_the_same_runs_are_shown_however_the_input_is_partitioned(tmp_path):
    log = write_copies(tmp_path / "a.log", 80)
    assert traces_shown(log, "--limit", 7) == traces_shown(log, "--limit", 0)[-7:]


def test_what_is_left_out_is_counted_by_outcome_and_fragments_are_no_runs():
    lines = run_here("show", FLINK / "release-0.3.1-workflow", "--limit", 3).stdout.splitlines()
    assert lines[-1] == "13 other runs (6 unfinished) and 2 fragments left out; --limit 0 shows all"


@pytest.mark.parametrize("command", [["show"], ["stats"], ["report", "--output", "-"]], ids=lambda c: c[0])
def test_each_caveat_of_reconstructed_logs_is_told_once(command):
    logs = [FLINK / "trace-off", FLINK / "release-0.3.1", FLINK / "release-0.3.1-one-key", REACT]
    caveats = {each.caveat for each in read_traces(logs)} - {None}
    done = run_here(*command, "--verbose", *logs)
    printed = " ".join(done.stdout.split())
    assert [printed.count(f"Reconstructed from events: {caveat}.") for caveat in caveats] == [1, 1]
    # The page is read elsewhere, so the terminal gets the caveats from the diagnostics.
    assert [done.stderr.count(caveat) for caveat in caveats] == [command[0] == "report"] * 2
    assert done.stderr.count("TRACING_DISABLED: runs are reconstructed from events") == 2


@pytest.mark.parametrize("command", [["show"], ["report", "--output", "-"]], ids=lambda c: c[0])
def test_a_value_that_flink_cut_is_shown_as_cut_with_the_setting(tmp_path, command):
    orders = {"truncatedList": ["order-1"], "omittedElements": 130}
    log = write_log(tmp_path / "a.log", [event("input", None, 0, {"input": orders}), *execution("a", 0, 1)])
    printed = " ".join(run_here(*command, "--capture-content", log).stdout.split())
    assert "Flink left out 130 elements" in printed and "event-log.level: VERBOSE" in printed


@pytest.mark.parametrize(
    "value",
    [
        '[{"role": "user", "parts": [{"content": "oolong',
        "oolong",
        ("oolong",),
        ({"content": "oolong"},),
        {"parts": "oolong"},
    ],
)
def test_foreign_content_of_any_shape_is_shown(tmp_path, value):
    odd = {
        "gen_ai.input.messages": value,
        "gen_ai.tool.call.result": b"\xff",
        "a": None,
        "b": (1.5, float("nan")),
    }
    early = span("early", odd, parent="elsewhere", start=-50, end=500)
    assert "oolong" in "".join(line.plain for line in tree_lines(trace(early), 80))
    assert "oolong" in page_of_traces(tmp_path, trace(early)).read_text("utf-8").partition("<body>")[2]


def test_a_run_is_found_by_either_id():
    trace_id, _, run_id = run_here("show", REACT).stdout.splitlines()[1].split()[1:]
    assert traces_shown(REACT, "--run", run_id) == traces_shown(REACT, "--run", trace_id) == [trace_id]


def test_content_is_shown_only_when_asked_for():
    assert "kettle" not in run_here("show", REACT).stdout
    assert "kettle" in run_here("show", "--capture-content", REACT).stdout


def test_a_deep_chain_keeps_its_width(tmp_path):
    chain = [
        r for n in range(3000) for r in execution(f"e{n}", n, 9000 - n, parent=(n and f"e{n - 1}") or None)
    ]
    lines = run_here("show", write_log(tmp_path / "a.log", chain)).stdout.splitlines()
    assert "3000› action e2999" in lines[-1]
    assert max(map(cell_len, lines)) <= 80


def test_colour_is_for_terminals_that_want_it():
    assert "\x1b[" in on_a_terminal("show", REACT)
    assert "\x1b" not in on_a_terminal("show", REACT, NO_COLOR="1")
    assert "\x1b" not in run("show", REACT, env={"FORCE_COLOR": "1"}).stdout


def test_it_ends_quietly_when_the_reader_leaves(tmp_path):
    with start("show", "--limit", 0, write_copies(tmp_path / "a.log", 40)) as process:
        assert process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_legacy_output_charset_is_no_failure():
    assert "━" in run("show", REACT, env={"PYTHONIOENCODING": "cp1252"}).stdout


@pytest.mark.parametrize("command", ["show", "stats"])
def test_log_text_is_shown_and_never_obeyed(tmp_path, command):
    log = write_hostile_log(tmp_path)
    done = run_here(command, "--capture-content", log)
    assert not obeyed_by_a_terminal(done.stdout + done.stderr)
    assert "<img src=x" in done.stdout
    assert "INCOMPLETE_EXECUTION" in done.stderr
    coloured = on_a_terminal(command, "--capture-content", log, COLUMNS="140")
    assert "[b]x[/]:smile:\\x1b[2J" in coloured
    assert "\x1b[2J" not in coloured


@pytest.mark.parametrize("command", [["show"], ["stats"], ["report", "--output", "-"]], ids=lambda c: c[0])
def test_exit_codes_are_those_of_export(tmp_path, command):
    (tmp_path / "events-1.log.gz").write_bytes(b"\x1f\x8b\x08\x00")
    assert run_here(*command, REACT, "--since", "noon").returncode == 2
    assert run_here(*command, tmp_path / "missing").returncode == 1
    partial = run_here(*command, REACT, tmp_path)
    assert (partial.returncode, "ReActAgent" in partial.stdout) == (1, True)
    empty = run_here(*command, FLINK / "killed" / "expected.json")
    assert (empty.returncode, empty.stdout, "no runs found" in empty.stderr) == (4, "", True)
    filtered = run_here(*command, REACT, "--agent", "nobody")
    assert (filtered.returncode, "No run matches the filters" in filtered.stderr) == (0, True)


def tree(*spans, **fields):
    return "\n".join(line.plain for line in tree_lines(trace(*spans, **fields), 100))


@pytest.mark.parametrize("message", ["x" * 219_000, "word " * 40_000, "line\n" * 50_000], ids=len)
def test_a_huge_error_is_cut_to_its_two_ends(message):
    printed = tree(span("s", status_code="ERROR", status_message=f"first {message} last"))
    assert len(printed) < 1500 and all(word in printed for word in ("first", "last", "left out"))


def test_an_exception_is_printed_once_and_the_spans_that_it_passed_are_marked():
    printed = run_here("show", FIXTURES / "otlp" / "langchain", "--outcome", "failed").stdout
    assert (printed.count("✗ LookupError"), printed.count("  1 error")) == (1, 1)
    assert "tracker ✗" in printed and "tools ✗" in printed


def test_a_traceback_is_told_once_and_only_its_last_frames():
    frames = "".join(f'  File "f{n}.py", line 1\n    step_{n}()\n    ^^^^^^^^\n' for n in range(40))
    traceback = f"Traceback (most recent call last):\n{frames}KeyError: 7"
    fields = {"status_code": "ERROR", "status_message": f"KeyError(7){traceback}"}
    printed = tree(span("s", {"exception.stacktrace": traceback}, **fields))
    assert [printed.count(text) for text in ("Traceback", "step_37", "step_38", "step_39", "^")] == [
        1,
        0,
        1,
        1,
        0,
    ]


def test_a_stopped_run_says_how_and_an_inferred_span_is_marked():
    root = span("root", {"agenttrace.run.ending": "no_tool_result"}, end=100)
    printed = tree(root, span("lookup", {"agenttrace.inferred": True}, end=30), outcome="unfinished")
    assert all(words in printed for words in ("no result from a tool", "≈ inferred", "≈ lookup", "≤30 ms"))


@pytest.mark.parametrize("cut", [None, 90])
def test_each_message_is_shown_once_though_every_step_is_given_them_all(cut):
    def said(role, part):
        return {"role": role, "parts": [part]}

    texts = ["Where is my kettle?", "shipped on Monday", "It is on its way."]
    question, answer = said("user", {"content": texts[0]}), said("assistant", {"content": texts[2]})
    wish = said("assistant", {"type": "tool_call", "id": "c1", "name": "find", "arguments": {}})
    result = said("tool", {"type": "tool_call_response", "id": "c1", "response": texts[1]})

    def node(name, start, known):
        state = {
            "history": [{"data": {"content": text, "id": "0" * 40}} for text in texts[:known]],
            "tries": 2,
        }
        values = {
            "agenttrace.arguments": json.dumps(state)[:cut],
            "agenttrace.result": json.dumps(texts[known - 1]),
        }
        return span(name, values, start=start, end=start + 9)

    def call(name, start, given, made):
        messages = {"gen_ai.input.messages": json.dumps(given), "gen_ai.output.messages": json.dumps([made])}
        return chat(f"chat {name}", "m", more=messages, parent=name, start=start, end=start + 5)

    wrapped = json.dumps(
        {"type": "text", "text": texts[1]} if cut else {"type": "tool", "data": {"content": texts[1]}}
    )
    tool = span(
        "find",
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "find",
            "gen_ai.tool.call.result": wrapped,
        },
        parent="b",
        start=10,
        end=11,
    )
    printed = tree(
        node("a", 0, 1),
        call("a", 0, [question], wish),
        node("b", 10, 2),
        tool,
        node("c", 20, 3),
        call("c", 20, [question, wish, result], answer),
    )
    assert [printed.count(text) for text in (*texts, "wants: find")] == [1, 1, 1, 1]
    assert cut or '{"history":"…","tries":2}' in printed


def test_a_step_does_not_repeat_a_message_as_a_python_repr():
    asked = json.dumps([{"role": "user", "parts": [{"content": "Where is my kettle?\nIt's late."}]}])
    state = json.dumps({"event": "Input(text='Where is my kettle?\\nIt\\'s late.')", "tries": 2})
    printed = tree(
        span("s", {"agenttrace.arguments": state}), chat("c", "m", more={"gen_ai.input.messages": asked})
    )
    assert printed.count("Where is my kettle?") == 1 and '{"event":"…","tries":2}' in printed


def test_a_system_prompt_is_told_whole_only_in_the_first_run_that_has_it():
    printed = " ".join(run_here("show", "--capture-content", REACT).stdout.split())
    assert (printed.count("match the schema"), printed.count("(as above)")) == (1, 5)


@pytest.mark.parametrize(
    ("text", "runs"), [("issue_refund", 1), ("A7813F3478", 1), ("503 lookup", 1), ("a78", 0)]
)
def test_find_takes_a_name_an_error_or_part_of_an_id(text, runs):
    assert len(traces_shown(FLINK / "failures", "--find", text)) == runs


@pytest.mark.parametrize("command", ["show", "stats"])
def test_the_answer_comes_before_the_diagnostics(command):
    both = subprocess.run(
        [COMMAND, command, FLINK / "killed"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True
    ).stdout
    assert both.index(b"5 runs") < both.index(b"INCOMPLETE_EXECUTION")
