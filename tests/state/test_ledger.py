"""With `--state`, each span is sent once."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from agenttrace_export import ExportFailedError, export
from agenttrace_export.delivery.settings import MAX_IN_FLIGHT
from agenttrace_export.testing import Fault, Receiver
from tests.state.growing import finished_run, open_run
from tests.support import (
    FIXTURES,
    FLINK,
    REACT,
    REACT_SPANS,
    ids_of,
    read_spans,
    run,
    send,
    start,
    step,
    to,
    wait_until,
    write_copies,
    write_log,
)


@pytest.fixture
def state(tmp_path):
    return {"state": tmp_path / "state.db", "settle": 0}


def test_a_rerun_and_a_growing_directory_send_only_what_is_new(receiver, state):
    assert send(receiver, **state).spans_exported == REACT_SPANS
    again = send(receiver, **state)
    assert (again.spans_exported, again.spans_skipped, again.exit_code, len(receiver.requests)) == (
        0,
        74,
        0,
        1,
    )
    assert send(receiver, [REACT, FLINK / "killed"], **state).spans_exported == 44


def test_a_failed_batch_is_sent_again(protocol, state):
    with Receiver(protocol, faults=[Fault(), Fault.refused()]) as receiver:
        with pytest.raises(ExportFailedError):
            send(receiver, batch_size=20, **state)
        assert send(receiver, **state).spans_skipped == len(receiver.requests[0].spans)
    assert len(set(ids_of(receiver.spans))) == REACT_SPANS


def test_a_destination_is_its_endpoint_and_project_but_not_its_credentials(receiver, state):
    send(receiver, headers={"authorization": "old"}, **state)
    assert (
        send(
            receiver, headers={"authorization": "new"}, resource_attributes={"pod": "b"}, **state
        ).spans_exported
        == 0
    )
    assert send(receiver, headers={"x-scope-orgid": "b"}, **state).spans_exported == REACT_SPANS
    assert (
        send(receiver, resource_attributes={"openinference.project.name": "b"}, **state).spans_exported
        == REACT_SPANS
    )
    with Receiver(receiver.protocol) as other:
        assert send(other, **state).spans_exported == REACT_SPANS


def test_a_dry_run_reads_the_ledger_and_never_writes_it(receiver, state):
    assert send(receiver, dry_run=True, **state).spans_unsent == REACT_SPANS
    assert not state["state"].exists()
    send(receiver, **state)
    before = state["state"].read_bytes()
    summary = send(receiver, [REACT, FLINK / "killed"], dry_run=True, **state)
    assert (summary.spans_skipped, summary.spans_unsent, state["state"].read_bytes()) == (74, 44, before)


def test_two_exports_cannot_share_a_ledger(state):
    with Receiver(then=Fault(delay=60)) as receiver:
        flags = ["export", *to(receiver), "--state", state["state"], "--settle", 0, REACT]
        with start(*flags) as first:
            wait_until(lambda: receiver.requests)
            second = run(*flags)
            first.kill()
    assert (second.returncode, len(receiver.requests)) == (1, 1)
    assert "another export is using it" in second.stderr


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("PRAGMA user_version = 4", "format version 4"),
        ("PRAGMA application_id = 5", "other program"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_not_our_ledger_is_left_alone(receiver, state, change, said):
    shutil.copy(FIXTURES / "formats" / "ledger-v1.db", state["state"])
    if change:
        with closing(sqlite3.connect(state["state"])) as database:
            database.execute(change)
    else:
        state["state"].write_text("my notes\n" * 200)
    before = state["state"].read_bytes()
    with pytest.raises(ExportFailedError, match=said):
        send(receiver, **state)
    assert (state["state"].read_bytes(), receiver.requests) == (before, [])


@pytest.mark.parametrize("version", [1, 2])
def test_a_ledger_of_every_format_opens_whole(state, tmp_path, version):
    shutil.copy(fixture := FIXTURES / "formats" / f"ledger-v{version}.db", state["state"])
    paths, options = [REACT, FLINK / "killed"], state | {"output": tmp_path / "out"}
    assert export(paths, dry_run=True, **options).spans_skipped == REACT_SPANS
    assert state["state"].read_bytes() == fixture.read_bytes()
    summary = export(paths, **options)
    assert (summary.spans_skipped, summary.spans_exported, summary.exit_code) == (REACT_SPANS, 44, 0)
    assert "LATE_RECORD" not in summary.diagnostic_counts
    assert export(paths, capture_content=True, **options).spans_skipped == REACT_SPANS + 44


def test_no_write_grows_with_the_size_of_a_run(state, tmp_path):
    log = write_log(tmp_path / "log", [step("reused", f"e{number}", number) for number in range(299)])
    with Receiver() as receiver:
        send(receiver, log, batch_size=10, **state)
    with closing(sqlite3.connect(state["state"])) as database:
        assert database.execute("SELECT count(*), max(length(span_ids)) FROM sent").fetchone() == (30, 80)


def test_the_ledger_forgets_only_runs_that_left_the_input(receiver, state, monkeypatch):
    send(receiver, [REACT, FLINK / "killed"], **state)
    later = time.time() + 100 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert send(receiver, REACT, **state).spans_exported == 0
    assert send(receiver, [REACT, FLINK / "killed"], **state).spans_exported == 44


@pytest.mark.parametrize("requests", [1, 6, 40])
def test_after_sigkill_a_rerun_delivers_all_and_repeats_only_what_was_in_flight(protocol, tmp_path, requests):
    log = write_copies(tmp_path / "log", 12)
    with Receiver(protocol, then=Fault(delay=0.02)) as receiver:
        flags = ["export", *to(receiver), "--state", tmp_path / "state", "--settle", 0, "--batch-size", 5]
        with start(*flags, "--spill-dir", tmp_path, log) as process:
            wait_until(lambda: len(receiver.requests) >= requests)
            process.kill()
        assert send(receiver, log, state=tmp_path / "state", settle=0, batch_size=500).exit_code == 0
    every = ids_of(read_spans(log))
    assert set(ids_of(receiver.spans)) == set(every)
    assert len(receiver.spans) - len(every) <= 5 * MAX_IN_FLIGHT


def test_a_span_that_is_always_rejected_fails_one_pass_and_holds_up_nothing(state):
    with Receiver("http", then=Fault(reject=1)) as receiver:
        first, second = send(receiver, **state), send(receiver, **state)
    assert (first.exit_code, first.spans_rejected, len(receiver.requests)) == (1, 1, 1)
    assert (second.exit_code, second.records_read) == (0, 0)


def test_a_rejection_loses_no_run_that_a_pipe_left_open(tmp_path):
    piped = write_log(tmp_path / "log", [*finished_run("a", 0, 1), *open_run("b", 2)]).read_bytes()
    with Receiver("http", faults=[Fault(reject=1)]) as receiver:
        flags = ["export", *to(receiver), "--state", tmp_path / "state", "-"]
        assert run(*flags, input=piped).returncode == 1
        assert run(*flags, "--settle", 0, input=b"").returncode == 0
    assert len(receiver.spans) == 3


def test_a_request_that_is_refused_twice_is_halved_until_its_bad_span_is_found(state, tmp_path):
    log = write_log(tmp_path / "log", finished_run("a", 0, 1))
    with Receiver("http", faults=[Fault.refused()] * 3) as receiver:
        with pytest.raises(ExportFailedError):
            send(receiver, log, **state)
        second, third = send(receiver, log, **state), send(receiver, log, **state)
    assert (second.exit_code, second.spans_rejected, second.spans_exported) == (1, 1, 1)
    assert (third.exit_code, third.records_read) == (0, 0)


def test_spans_sent_under_other_credentials_are_skipped_with_a_notice(receiver, state):
    def notices(key):
        summary = send(receiver, headers={"authorization": f"Bearer {key}"}, **state)
        return sum("another --state file" in notice for notice in summary.notices)

    assert [notices(key) for key in ("first-secret", "first-secret", "second-secret")] == [0, 0, 1]
    assert b"-secret" not in state["state"].read_bytes()
