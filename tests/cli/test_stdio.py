"""Standard streams that are full or closed, crashes, and files that must not be overwritten."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys

import pytest

from agenttrace_export import export
from agenttrace_export.testing import Fault, Receiver
from tests.commands import run_here
from tests.support import (
    COMMAND,
    FIXTURES,
    REACT,
    REACT_SPANS,
    log_of,
    run,
    start,
    step,
    to,
    wait_until,
    write_copies,
    write_log,
)

COMMANDS = [
    ["export", "--dry-run"],
    ["export", "--dry-run", "--json"],
    ["show"],
    ["stats"],
    ["stats", "--json"],
]
each_command = pytest.mark.parametrize("words", COMMANDS, ids=" ".join)


def in_shell(redirection, *arguments):
    script = f'exec "$0" "$@" {redirection}'
    return subprocess.run(["sh", "-c", script, COMMAND, *map(str, arguments)], capture_output=True, text=True)


@pytest.fixture
def reader_gone():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize("words", [*COMMANDS, ["report", "--output", "-"]], ids=" ".join)
def test_output_that_cannot_be_written_is_one_line_and_exit_1(words, redirection):
    done = in_shell(redirection, *words, REACT)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert done.stderr.startswith("Error: cannot write standard output")


def test_help_on_a_full_disk_is_one_line():
    done = in_shell(">/dev/full", "export", "--help")
    assert (done.returncode, done.stderr) == (
        1,
        "Error: cannot write standard output: No space left on device\n",
    )


@each_command
def test_a_reader_that_has_left_is_no_failure(words, reader_gone):
    done = subprocess.run([COMMAND, *words, REACT], stdout=reader_gone, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "2>&- <&-"])
def test_standard_error_that_cannot_be_written_changes_nothing(redirection, tmp_path):
    log = write_copies(tmp_path / "a.log", 120, "killed")
    with Receiver(faults=[Fault.unavailable()]) as receiver:
        done = in_shell(redirection, "export", *to(receiver), "--json", "--workers", 2, log)
    assert (done.returncode, json.loads(done.stdout)["spans_exported"]) == (0, len(receiver.spans))
    assert in_shell(redirection, "export", "--batch-size", 0, log).returncode == 2


def test_a_retry_goes_on_when_nobody_reads_standard_error(reader_gone):
    with Receiver(faults=[Fault.unavailable()]) as receiver:
        done = subprocess.run(
            [COMMAND, "export", *to(receiver), REACT], stdout=reader_gone, stderr=reader_gone
        )
    assert (done.returncode, len(receiver.spans)) == (0, REACT_SPANS)


def test_closed_standard_input_is_an_unreadable_file():
    done = in_shell("<&-", "export", "--dry-run", "-")
    assert (done.returncode, "Traceback" in done.stderr, "<stdin>" in done.stderr) == (1, False, True)


@pytest.mark.parametrize("words", [["export", "--dry-run"], ["stats"]], ids=" ".join)
def test_json_holds_nothing_that_a_terminal_obeys(words, tmp_path):
    name = "\x1b\x7f\x9b\u202e\u2028"
    printed = run(
        *words, "--json", write_log(tmp_path / f"{name}.log", [step("started", name, 0, kind="tool")])
    ).stdout
    assert printed[:-1].isprintable()
    assert json.dumps(name)[1:-1] in json.dumps(json.loads(printed))


def run_with_a_fault(tmp_path, statement, *arguments):
    """Run the command with a build phase that executes `statement`, in the workers too."""
    (tmp_path / "sitecustomize.py").write_text(
        "from agenttrace_export.pipeline import spill\n"
        f"def broken_load(*arguments):\n    {statement}\n"
        "spill.load = broken_load\n"
    )
    command = [sys.executable, "-m", "agenttrace_export", *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_a_crash_is_one_line_and_verbose_shows_where(tmp_path, workers):
    log = write_copies(tmp_path / "a.log", 120)
    arguments = [tmp_path, "1 / 0", "export", "--dry-run", "--json", "--workers", workers, log]
    plain, verbose = run_with_a_fault(*arguments), run_with_a_fault(*arguments, "--verbose")
    assert plain.stderr == (
        "Error: agenttrace-export crashed (ZeroDivisionError: division by zero); --verbose shows where\n"
    )
    assert (plain.returncode, json.loads(plain.stdout)["totals_known"]) == (1, False)
    assert ("in broken_load" in verbose.stderr, "a worker crashed" in verbose.stderr) == (True, workers == 2)


@pytest.mark.parametrize("words", [["export", "--dry-run"], ["stats"]], ids=" ".join)
def test_running_out_of_memory_is_one_line(tmp_path, words):
    done = run_with_a_fault(tmp_path, "bytearray(2**60)", *words, REACT)
    assert (done.returncode, done.stderr.startswith("Error: out of memory"), done.stderr.count("\n")) == (
        1,
        True,
        1,
    )
    assert ("at least 0 spans" in done.stdout) == (words[0] == "export")


def test_an_interrupt_says_that_the_total_is_unknown(tmp_path):
    log = write_copies(tmp_path / "a.log", 120)
    with Receiver(then=Fault(delay=60)) as receiver, start("export", *to(receiver), log) as process:
        wait_until(lambda: receiver.requests)
        process.send_signal(signal.SIGINT)
        stdout = process.communicate()[0]
    assert stdout.startswith("Exported 0 of at least ")
    assert "the total is unknown" in stdout


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("words", [["export"], ["report"]], ids=" ".join)
def test_a_signal_ends_a_command_whose_two_streams_share_a_stalled_pipe(tmp_path, words, number):
    reader, writer = os.pipe()
    command = [COMMAND, *words, "--output", "-", write_copies(tmp_path / "a.log", 20)]
    with subprocess.Popen(command, stdout=writer, stderr=writer) as process:
        try:
            wait_until(lambda: not select.select([], [writer], [], 0)[1])
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
            os.close(reader)
            os.close(writer)


@pytest.mark.parametrize(
    "arguments",
    [
        "export --output new --state new log",
        "export --output link --state ledger log",
        "export --output ledger-journal --state ledger log",
        "export --output ledger log",
        "report --output ledger log",
        "export --output hard-link log",
        "export --dry-run --state ./log log",
        "report --output log .  --include log",
        "report --output log local://$PWD/log",
        "export --output log file://log",
        "export --output logs.zip zip://log::logs.zip",
        "export --output logs.zip zip://log::local://logs.zip",
        "run --log link -- -m this",
        "export --output log - <log",
        "export --output - log >>log",
        "export --follow --state new --output log log",
    ],
)
def test_no_output_overwrites_an_input_the_ledger_or_another_output(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    shutil.copy(log_of("verbose"), "log")
    shutil.copy(FIXTURES / "formats" / "ledger-v1.db", "ledger")
    shutil.make_archive("logs", "zip", base_dir="log")
    os.symlink("ledger", "link")
    os.link("log", "hard-link")
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    needs_a_process = any(word in arguments for word in ("$", "<", ">", "--log", "--follow"))
    assert (in_shell(arguments) if needs_a_process else run_here(*arguments.split())).returncode == 2
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("migrated", [False, True])
def test_the_ledger_is_private_to_its_owner(tmp_path, migrated):
    if migrated:
        shutil.copy(FIXTURES / "formats" / "ledger-v1.db", tmp_path / "state")
    export(REACT, state=tmp_path / "state", output=tmp_path / "out")
    assert (tmp_path / "state").stat().st_mode & 0o777 == 0o600


def test_an_agents_name_that_is_not_utf_8_is_a_usage_error(tmp_path):
    done = run("run", "--log", tmp_path / "log", "--name", "a\udcff", "--", "-m", "this")
    assert (done.returncode, "not valid UTF-8" in done.stderr) == (2, True)
