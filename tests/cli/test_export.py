"""The installed command: exit codes, the summary, and signals."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from agenttrace_export import ALogger, recorded
from agenttrace_export.testing import Fault, Receiver
from tests.support import (
    COMMAND,
    FIXTURES,
    FLINK,
    REACT,
    REACT_SPANS,
    run,
    send,
    start,
    step,
    timeless,
    to,
    wait_until,
    write_log,
)

KILLED = FLINK / "killed"


def test_exit_0_and_a_summary_for_people(receiver):
    done = run("export", *to(receiver), "--service-name", "shop", REACT)
    endpoint = receiver.endpoint + ("" if receiver.protocol == "grpc" else "/v1/traces")
    assert (done.returncode, done.stderr, receiver.requests[0].resource["service.name"]) == (0, "", "shop")
    assert done.stdout.splitlines() == [
        f"Exported 74 spans in 6 traces to {endpoint}",
        "  Read          189 records from 2 files",
        "  Token usage   14 of 14 model calls",
        "  Time range    2026-12-25T16:36:06Z to 2026-12-25T16:36:07Z",
        f"  Sample trace  {receiver.spans[0].trace_id}",
    ]


def test_the_json_summary_holds_the_promised_keys(receiver):
    done = run("export", *to(receiver), "--json", FIXTURES / "cases" / "lifecycle-started-only")
    summary = json.loads(done.stdout)
    (diagnostic,) = summary.pop("diagnostics")
    assert ["--time-shift" in notice for notice in summary.pop("notices")] == [True]
    assert summary.pop("destination").startswith(receiver.endpoint)
    assert summary == {
        "files_read": 1,
        "records_read": 1,
        "records_skipped": 0,
        "traces": 1,
        "traces_filtered": 0,
        "traces_sampled_out": 0,
        "traces_reconstructed": 0,
        "fragments": 0,
        "spans_assembled": 2,
        "spans_exported": 2,
        "spans_rejected": 0,
        "spans_skipped": 0,
        "spans_unsent": 0,
        "spans_sent_before": 0,
        "spans_held_back": 0,
        "totals_known": True,
        "caveats": [],
        "model_calls": 1,
        "model_calls_with_usage": 0,
        "traces_unwatched": 0,
        "sample_trace_id": receiver.spans[0].trace_id,
        **dict.fromkeys(["first_timestamp", "last_timestamp"], summary["first_timestamp"]),
        "error": None,
        "exit_code": 0,
        "diagnostic_counts": {"INCOMPLETE_EXECUTION": 1},
    }
    assert list(diagnostic) == ["code", "message", "file", "line", "execution_id"]
    assert diagnostic["execution_id"] == receiver.spans[1].attributes["flink_agents.execution_id"]
    assert done.stderr == f"{diagnostic['file']}:1: INCOMPLETE_EXECUTION: {diagnostic['message']}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            [FLINK / "release-0.3.1-overlap"],
            ["Reconstructed 29 traces", "trace-log.targets", "24, and 5 fragments"],
        ),
        ([FLINK / "failures", "--sample", "0%"], ["in 1 trace", "Sampled out   7 traces"]),
    ],
)
def test_the_summary_says_what_the_counts_leave_out(arguments, words):
    done = run("export", "--dry-run", *arguments)
    assert [each for each in words if each not in done.stdout] == []
    # The summary gives the caveat of a reconstructed log, so its diagnostic does not repeat it.
    assert "trace-log.targets" not in done.stderr
    assert ("TRACING_DISABLED" in done.stderr) == ("trace-log.targets" in words)


def test_the_summary_does_not_vouch_for_model_calls_that_nothing_watched(tmp_path):
    logger = ALogger(tmp_path / "agent.jsonl")
    usage = {"prompt_tokens": 3, "completion_tokens": 2}
    reply = {
        "object": "chat.completion",
        "id": "r",
        "model": "m",
        "choices": [{"message": {"content": "Hi"}}],
        "usage": usage,
    }
    recorded("ask", logger=logger)(lambda: reply)()
    logger.close()
    printed = run("export", "--dry-run", tmp_path).stdout
    assert "1 of 1 model call seen; 1 run without auto_instrument may have more" in printed


def test_a_missing_path_sends_nothing_and_exits_1(receiver):
    done = run("export", *to(receiver), "--json", REACT, "no/such/log")
    assert (done.returncode, receiver.requests) == (1, [])
    assert json.loads(done.stdout)["error"] == "no/such/log: no such file or directory"


def test_a_batch_that_fails_part_way_exits_1(protocol):
    with Receiver(protocol, faults=[Fault(), Fault.refused()]) as receiver:
        done = run("export", *to(receiver), "--batch-size", 30, "--strict", KILLED)
    assert done.returncode == 1
    assert f"Exported {len(receiver.spans)} of 44 spans" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [REACT, "--endpoint"],
        [REACT, "--batch-size", "0"],
        ["no/such/log", "--protocol", "smoke"],
        [REACT, "--fail-on", "TYPO"],
        [REACT, "--since", "yesterday"],
        [REACT, "--redact", "("],
        [REACT, "--encoding", "hex"],
        [REACT, "--workers", "0"],
    ],
    ids=str,
)
def test_wrong_usage_exits_2(arguments):
    done = run("export", "--dry-run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Error: " in done.stderr


@pytest.mark.parametrize(
    ("flags", "exit_code"),
    [
        ([], 0),
        (["--strict"], 3),
        (["--fail-on", "incomplete_execution"], 3),
        (["--fail-on", "MISSING_START"], 0),
    ],
)
def test_a_gate_exits_3_after_sending(flags, exit_code):
    with Receiver() as receiver:
        assert run("export", *to(receiver), *flags, KILLED).returncode == exit_code
    assert len(receiver.spans) == 44


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ([FLINK / "killed" / "expected.json", "--strict"], 4),
        ([FLINK / "killed" / "expected.json", "--allow-empty"], 0),
        ([REACT, "--agent", "nobody"], 0),
    ],
)
def test_no_runs_exits_4_unless_allowed_or_filtered(arguments, exit_code):
    with Receiver() as receiver:
        assert run("export", *to(receiver), *arguments).returncode == exit_code
    assert receiver.requests == []


def test_a_dry_run_sends_nothing_and_quiet_prints_nothing(receiver):
    done = run("export", *to(receiver), "--dry-run", "--quiet", KILLED)
    assert (done.returncode, done.stdout, done.stderr, receiver.requests) == (0, "", "", [])


def test_log_text_in_a_diagnostic_is_shown_and_not_obeyed(tmp_path):
    log = write_log(tmp_path / "\x1b[1m.log", [step("started", "\x1b[2J\nError: forged\u202e", 0)])
    stderr = run("export", "--dry-run", log).stderr
    assert stderr[:-1].isprintable()
    assert r"\x1b[2J\nError: forged\u202e" in stderr


@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_a_true_summary_a_sound_ledger_and_no_scratch(protocol, tmp_path, number, exit_code):
    with Receiver(protocol, faults=[Fault(), Fault.unavailable(retry_after=200)]) as receiver:
        flags = ["export", *to(receiver), "--json", "--batch-size", 20, "--state", tmp_path / "state"]
        with start(*flags, "--settle", 0, "--spill-dir", tmp_path / "spill", REACT) as process:
            assert any("waiting" in line for line in process.stderr)
            (scratch,) = (tmp_path / "spill").iterdir()
            assert {path.stat().st_mode & 0o077 for path in [scratch, *scratch.iterdir()]} == {0}
            process.send_signal(number)
            summary = json.loads(process.communicate()[0])
        assert (process.returncode, summary["spans_exported"]) == (exit_code, len(receiver.spans))
        assert summary["spans_exported"] + summary["spans_unsent"] == summary["spans_assembled"]
        assert list((tmp_path / "spill").iterdir()) == []
        assert send(receiver, state=tmp_path / "state", settle=0).exit_code == 0
    assert len(receiver.spans) == REACT_SPANS


def test_a_signal_does_not_wait_for_a_silent_receiver(protocol):
    with (
        Receiver(protocol, then=Fault(delay=600)) as receiver,
        start("export", *to(receiver), "--timeout", 600, REACT) as process,
    ):
        wait_until(lambda: receiver.requests)
        process.terminate()
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, timeless(stderr)) == (143, "Error: interrupted by SIGTERM\n")
    assert stdout.startswith("Exported 0 of 74 spans")


def test_long_work_shows_a_progress_bar_on_a_terminal():
    ours, theirs = pty.openpty()
    with Receiver(then=Fault(delay=2)) as receiver:
        command = [COMMAND, "export", *to(receiver), REACT]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}
        ):
            os.close(theirs)
            shown = b""
            with suppress(OSError):
                while chunk := os.read(ours, 4096):
                    shown += chunk
    os.close(ours)
    assert b"Building" in shown


def test_python_m_is_the_same_command():
    done = subprocess.run(
        [sys.executable, "-m", "agenttrace_export", "export", "--help"], capture_output=True, text=True
    )
    assert done.stdout == run("export", "--help").stdout
