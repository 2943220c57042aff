"""`--follow`, and `follow` in the library."""

import json
import os
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pytest

from agenttrace_export import ExportFailedError, follow
from agenttrace_export.api import inputs
from agenttrace_export.api.following import follower as following
from agenttrace_export.delivery import sending
from agenttrace_export.testing import Fault, Receiver
from tests.state.growing import GrowingLog, finished_run, follower, just_now, open_run
from tests.support import (
    FIXTURES,
    REACT,
    append_log,
    closed_port,
    ids_of,
    in_order,
    log_of,
    read_spans,
    repeated,
    run,
    start,
    to,
    wait_until,
    write_log,
)


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs"


def test_new_files_rotation_and_half_written_lines(receiver, logs, tmp_path):
    data = log_of("failures").read_bytes()
    with follower(receiver, logs, state=tmp_path / "state", settle="5200w") as passes:
        log = GrowingLog(logs, data)
        for change in (log.rename, log.replace_in_place, log.copytruncate, log.append):
            made = len(passes)
            log.append(len(data) // 5, torn=True)
            wait_until(lambda made=made: len(passes) > made)
            change()
    assert (passes[-1].traces, passes[-1].spans_held_back) == (8, len(read_spans(logs)))
    with follower(receiver, logs, state=tmp_path / "state") as passes:
        pass
    assert (passes[-1].records_read, passes[-1].exit_code, passes[-1].spans_held_back) == (0, 0, 0)
    assert in_order(receiver.spans) == read_spans(logs)


def test_a_run_goes_when_it_falls_due_though_no_file_changes(logs, tmp_path):
    with Receiver() as receiver, follower(receiver, logs, state=tmp_path / "state", settle="1s") as passes:
        write_log(logs / "events-1.log", just_now(open_run("a", 0)))
        wait_until(lambda: receiver.spans)
    whole = passes[-1]
    assert (whole.spans_exported, whole.spans_assembled, whole.traces, whole.records_read) == (2, 2, 1, 1)


def test_no_pass_is_made_while_nothing_changes(tmp_path, monkeypatch):
    looks, discover = [], inputs.discover
    monkeypatch.setattr(inputs, "discover", lambda *given: looks.append(1) or discover(*given))
    with Receiver() as receiver, follower(receiver, REACT, state=tmp_path / "state") as passes:
        wait_until(lambda: len(looks) > 10)
        assert len(passes) == 1


def test_a_named_file_may_vanish_in_a_rotation(logs, tmp_path):
    log = write_log(logs / "events-1.log", finished_run("a", 0, 1))
    with Receiver() as receiver, follower(receiver, log, state=tmp_path / "state") as passes:
        append_log(log, finished_run("b", 2, 3)).rename(logs / "events-1.log.1")
        wait_until(lambda: len(receiver.spans) == 4)
        write_log(log, finished_run("c", 4, 5))
        wait_until(lambda: len(receiver.spans) == 6)
    assert (passes[-1].exit_code, passes[-1].diagnostic_counts) == (0, {})


@pytest.mark.parametrize("fault", [Fault.unavailable(), Fault(http_status=500, grpc_status="INTERNAL")])
def test_an_outage_that_outlasts_retry_for_loses_and_repeats_nothing(protocol, tmp_path, fault):
    with (
        Receiver(protocol, faults=[Fault(), *[fault] * 3]) as receiver,
        follower(receiver, REACT, state=tmp_path / "state", retry_for=0, batch_size=20) as passes,
    ):
        wait_until(lambda: not passes[-1].error)
    assert [each.exit_code for each in passes[:4]] == [1, 1, 1, 0]
    assert (passes[-1].exit_code, passes[-1].spans_exported, passes[-1].records_read) == (0, 74, 189)
    assert in_order(receiver.spans) == read_spans(REACT)


@pytest.mark.parametrize(
    "fault", [Fault.unavailable(retry_after=200), Fault(delay=200)], ids=["down", "silent"]
)
def test_a_stop_does_not_wait_for_the_receiver(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(following, "LAST_PASS_SECONDS", 0.1)
    stop = threading.Event()
    with Receiver(then=fault) as receiver, ThreadPoolExecutor(1) as thread:
        whole = thread.submit(
            follow, REACT, stop=stop, endpoint=receiver.endpoint, timeout=200, state=tmp_path / "state"
        )
        wait_until(lambda: receiver.requests)
        stop.set()
        summary = whole.result(timeout=100)
    assert (summary.spans_exported, summary.spans_unsent, summary.exit_code) == (0, 74, 0)


def test_a_stop_sends_the_runs_that_have_only_just_finished(logs, tmp_path):
    with Receiver() as receiver, follower(receiver, logs, state=tmp_path / "state") as passes:
        write_log(logs / "events-1.log", just_now([*finished_run("a", 0, 1), *open_run("b", 2)], -60))
    assert (len(receiver.spans), passes[-1].spans_held_back) == (2, 2)


def test_a_refusal_of_the_first_spans_ends_it(tmp_path):
    with (
        Receiver(then=Fault.refused("wrong key")) as receiver,
        pytest.raises(ExportFailedError, match="wrong"),
    ):
        follow(REACT, endpoint=receiver.endpoint, state=tmp_path / "state")


def test_rejected_spans_are_reported_and_not_offered_again(tmp_path):
    with (
        Receiver(then=Fault(reject=1)) as receiver,
        follower(receiver, REACT, state=tmp_path / "s") as passes,
    ):
        pass
    assert (len(receiver.requests), passes[-1].spans_rejected, passes[-1].exit_code) == (1, 1, 1)


def test_sigterm_and_a_restart_send_each_span_once(receiver, logs, tmp_path):
    flags, log = (
        ["export", *to(receiver), "--follow", "--state", tmp_path / "state", logs],
        logs / "events-1.log",
    )
    for number, name in enumerate("ab", 1):
        with start(*flags) as process:
            assert any("following: " in line for line in process.stderr)
            append_log(log, finished_run(name, number, number))
            with log.open("a") as file:
                file.write('{"timestamp": oops}\n')
            assert any(f"{log}:{4 * number}: MALFORMED_RECORD" in line for line in process.stderr)
            process.send_signal(signal.SIGTERM)
            stdout, stderr = process.communicate(timeout=60)
        assert (process.returncode, "Error" in stderr) == (0, False)
        assert stdout.startswith("Exported 2 ")
    assert in_order(receiver.spans) == read_spans(log)


def test_an_unreachable_receiver_is_reported_at_once_and_waited_for(tmp_path):
    with closed_port() as port:
        flags = ["--protocol", "http", "--endpoint", f"http://127.0.0.1:{port}", "--retry-for", 0]
        with start("export", *flags, "--follow", "-q", "--state", tmp_path / "state", REACT) as process:
            assert "cannot be reached" in process.stderr.readline()
            assert process.poll() is None
            process.kill()


def test_a_pipe_needs_no_state_and_its_runs_arrive_before_it_ends(receiver):
    lines = [json.dumps(record) + "\n" for record in (*finished_run("a", 0, 1), *open_run("b", 2))]
    with start("export", *to(receiver), "--follow", "--json", "-", stdin=subprocess.PIPE) as process:
        process.stdin.write("".join(lines) + '{"timestamp": "2026')
        process.stdin.flush()
        wait_until(lambda: receiver.spans)
        assert len(receiver.spans) == 2
        summary = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, summary["spans_exported"], summary["spans_assembled"]) == (0, 4, 4)
    assert summary["diagnostic_counts"] == {"INCOMPLETE_EXECUTION": 1, "MALFORMED_RECORD": 1}


@pytest.mark.parametrize(
    "log",
    [log_of("release-0.3.1-overlap"), log_of("pretty"), FIXTURES / "framed" / "support.tar.gz"],
    ids=str,
)
def test_a_followed_pipe_gives_the_spans_of_an_export(log):
    with Receiver() as followed, Receiver() as exported:
        assert run("export", *to(followed), "--follow", "-", input=log.read_bytes()).returncode == 0
        run("export", *to(exported), "-", input=log.read_bytes())
    assert in_order(followed.spans) == in_order(exported.spans) != []


def test_a_long_pipe_does_not_fill_the_disk_and_keeps_its_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SPOOL_BYTES", 1000)
    os.mkfifo(pipe := tmp_path / "pipe")
    copies = [repeated(log_of("failures").read_bytes(), copy) for copy in range(3)]
    spill, sent = tmp_path / "spill", len(read_spans(log_of("failures")))
    with Receiver() as receiver, follower(receiver, pipe, spill_dir=spill, settle="5200w") as passes:
        with pipe.open("wb", buffering=0) as file:
            for number, copy in enumerate(copies, 1):
                file.write(copy)
                wait_until(lambda number=number: passes[-1].spans_held_back == number * sent)
            wait_until(lambda: [each.stat().st_size for each in spill.glob("*/pipe0")] == [0])
            file.write(b'{"timestamp": oops}\n')
        wait_until(lambda: len(receiver.spans) == 3 * sent)
    assert [each.line for each in passes[-1].diagnostics if each.code == "MALFORMED_RECORD"] == [3 * 208 + 1]
    assert len(set(ids_of(receiver.spans))) == passes[-1].spans_assembled == 3 * sent


def test_a_pipe_that_always_pauses_in_mid_line_does_not_fill_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "SPOOL_BYTES", 1000)
    os.mkfifo(pipe := tmp_path / "pipe")
    data = log_of("verbose").read_bytes()
    with Receiver() as receiver, follower(receiver, pipe, spill_dir=tmp_path / "spill"):
        with pipe.open("wb", buffering=0) as file:
            file.write(data[:-50])
            wait_until(
                lambda: (
                    0 < sum(len(each.read_bytes()) for each in tmp_path.glob("spill/*/pipe0")) < len(data) / 2
                )
            )
            file.write(data[-50:])
        wait_until(lambda: len(receiver.spans) == len(read_spans(log_of("verbose"))))


def test_the_silence_of_a_pipe_sends_no_open_run(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with Receiver() as receiver, follower(receiver, pipe, settle="0.001s") as passes, pipe.open("w") as file:
        for text in (json.dumps(open_run("a", 0)[0]), "a line of the host's"):
            made = len(passes)
            print(text, file=file, flush=True)
            wait_until(lambda made=made: len(passes) > made and passes[-1].traces)
        assert (receiver.spans, passes[-1].spans_held_back) == ([], 2)


def test_a_full_disk_ends_it_and_the_restart_sends_nothing_that_it_cannot_note(logs, tmp_path):
    resource = pytest.importorskip("resource")
    log, no_room = write_log(logs / "events-1.log", finished_run("a", 0, 1)), (4000, 4000)
    with Receiver("http") as receiver:
        flags = ["export", *to(receiver), "--follow", "--state", tmp_path / "state", logs]
        with start(*flags) as process:
            assert any("following: " in line for line in process.stderr)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, no_room)
            append_log(log, finished_run("b", 2, 3))
            try:
                assert process.wait(30) == 1
            finally:
                process.kill()
        again = run(*flags, largest_file=no_room[0])
    assert (again.returncode, "cannot use the state file" in again.stderr) == (1, True)
    assert len(receiver.spans) == 2


def test_a_broken_file_that_grows_is_not_read_again_in_every_pass(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "FIRST_REREAD_NS", 10**12)
    (log := logs / "events-1.log").write_text('{"timestamp": oops}\n' * 3)
    with Receiver() as receiver, follower(receiver, logs, state=tmp_path / "s", max_malformed=2) as passes:
        append_log(log, finished_run("a", 0, 1))
        wait_until(lambda: len(passes) > 1)
        write_log(logs / "mended", finished_run("a", 0, 1) * 2).replace(log)
        wait_until(lambda: receiver.spans, 20)
    assert passes[-1].diagnostic_counts["UNREADABLE_FILE"] == 1


def test_a_file_that_failed_is_tried_again_though_it_has_not_changed(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "FIRST_REREAD_NS", 10**6)
    (logs / "events-1.log").write_text('{"timestamp": oops}\n' * 3)
    with Receiver() as receiver, follower(receiver, logs, state=tmp_path / "s", max_malformed=2) as passes:
        wait_until(lambda: len(passes) > 2)
    assert passes[2].diagnostic_counts["UNREADABLE_FILE"] == 1


def test_a_pipe_with_no_run_exits_4():
    with Receiver() as receiver:
        assert run("export", *to(receiver), "--follow", "-", input=b"starting up\n").returncode == 4


def test_following_into_a_file(tmp_path):
    (output := tmp_path / "spans.jsonl").write_text("stale\n")
    assert (
        run("export", "--follow", "--output", output, "-", input=log_of("verbose").read_bytes()).returncode
        == 0
    )
    assert "stale" not in output.read_text()
    assert ids_of(read_spans(output)) == ids_of(read_spans(log_of("verbose")))


@pytest.mark.parametrize(("flags", "words"), [([], "needs --state"), (["--dry-run"], "--dry-run")])
def test_what_cannot_be_followed_is_refused(flags, words):
    with Receiver() as receiver:
        done = run("export", *to(receiver), "--follow", *flags, REACT)
    assert (done.returncode, words in done.stderr) == (2, True)


def test_writes_to_the_renamed_file_are_noticed(logs, tmp_path):
    log = write_log(logs / "events-1.log", finished_run("a", 0, 1))
    with Receiver() as receiver, follower(receiver, log, state=tmp_path / "state") as passes:
        made, rotated = len(passes), log.rename(logs / "events-1.log.1")
        log.touch()
        wait_until(lambda: len(passes) > made)
        append_log(rotated, finished_run("b", 2, 3))
        wait_until(lambda: len(receiver.spans) == 4)


def test_the_writer_of_a_pipe_does_not_wait_for_an_outage(tmp_path):
    data = b"".join(repeated(log_of("failures").read_bytes(), copy) for copy in range(8))
    with Receiver("http", then=Fault.unavailable(retry_after=200)) as receiver:
        flags = ["--follow", "-q", "--retry-for", 1000, "--spill-dir", tmp_path, "-"]
        with start("export", *to(receiver), *flags, stdin=subprocess.PIPE) as process:
            try:
                process.stdin.buffer.write(data[:200_000])
                process.stdin.flush()
                wait_until(lambda: receiver.requests)
                process.stdin.buffer.write(data[200_000:])
                process.stdin.flush()
                wait_until(lambda: [each.stat().st_size for each in tmp_path.glob("*/pipe0")] == [len(data)])
            finally:
                process.kill()
    # The pipe held prompts, so a kill must not leave them behind.
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_flush_on_stop_sends_open_runs_as_unfinished(logs, tmp_path):
    write_log(logs / "events-1.log", just_now(open_run("a", 0)))
    with Receiver() as receiver, follower(receiver, logs, state=tmp_path / "s", flush_on_stop=True) as passes:
        assert receiver.spans == []
    assert [span.attributes.get("agenttrace.run.outcome") for span in receiver.spans].count("unfinished") == 1
    assert (passes[-1].exit_code, passes[-1].spans_held_back) == (0, 0)


def test_each_line_has_a_time_and_an_outage_has_a_beginning_and_an_end(logs, tmp_path):
    log = GrowingLog(logs, log_of("release-0.3.1-overlap").read_bytes())
    log.append(30_000)
    with Receiver("http", faults=[Fault.unavailable()]) as receiver:
        flags = ["export", *to(receiver), "--state", tmp_path / "state", "--settle", 0, logs]
        with start(*flags, "--follow", "--retry-for", 0) as process:
            try:
                lines = list(takewhile(lambda line: "outage has ended" not in line, process.stderr))
                sent = len(receiver.spans)
                beside = run(*flags, "--dry-run", "--json")
                log.append()
                wait_until(lambda: len(receiver.spans) > sent)
            finally:
                process.terminate()
            lines += process.stderr
    assert (beside.returncode, json.loads(beside.stdout)["spans_sent_before"]) == (0, sent)
    assert all(re.match(r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\dZ ", line) for line in lines)
    said = "".join(lines)
    assert (said.count("an outage begins"), said.count("Error"), process.returncode) == (1, 1, 0)
    assert f"0 held back, {sent} waiting" in said
    assert said.count("TRACING_DISABLED") == 1


def test_a_notice_is_said_once_though_its_count_changes(logs, tmp_path):
    log = write_log(logs / "events-1.log", open_run("a", 0))
    flags = ["--errors-only", "--settle", 0, "--state", tmp_path / "state", "--output", tmp_path / "out"]
    with start("export", "--follow", *flags, log) as process:
        lines = list(takewhile(lambda line: "following: " not in line, process.stderr))
        append_log(log, open_run("b", 1))
        process.terminate()
        lines += process.stderr
    assert "".join(lines).count("unfinished run") == 1


@pytest.mark.parametrize(("flags", "exit_code"), [([], 0), (["--flush-on-stop"], 1)])
def test_a_stop_in_an_outage_is_an_error_only_if_no_restart_will_make_up_for_it(tmp_path, flags, exit_code):
    with (
        Receiver("http", then=Fault.unavailable(retry_after=200)) as receiver,
        start("export", *to(receiver), "--follow", *flags, "--state", tmp_path / "s", REACT) as process,
    ):
        assert any("an outage begins" in line for line in process.stderr)
        process.terminate()
        said = process.stderr.read()
    assert (process.returncode, said.count("Error")) == (exit_code, exit_code)


def test_a_flush_waits_for_a_receiver_that_has_never_answered(logs, tmp_path, monkeypatch, quick_retries):
    monkeypatch.setattr(sending, "NEVER_REACHED_SECONDS", 0)
    write_log(logs / "events-1.log", just_now(open_run("a", 0)))
    with (
        Receiver("http", faults=[Fault(drop=True)] * 3) as receiver,
        follower(receiver, logs, state=tmp_path / "s", flush_on_stop=True) as passes,
    ):
        pass
    assert (len(receiver.spans), passes[-1].exit_code) == (2, 0)
