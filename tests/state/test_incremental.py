"""With `--state`, a pass reads only what is new, and says what was lost."""

import gc
import gzip
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from agenttrace_export import export
from agenttrace_export.read import pieces
from agenttrace_export.state import progress
from agenttrace_export.state.files import FileMatcher
from tests.state.growing import GrowingLog, age, finished_run, just_now, open_run, zero_first_page
from tests.support import (
    FLINK,
    REACT,
    REACT_SPANS,
    append_log,
    execution,
    ids_of,
    in_order,
    log_of,
    read_spans,
    repeated,
    run,
    step,
    to,
    write_copies,
    write_log,
)


@pytest.fixture
def protocol():
    return "http"


@pytest.mark.parametrize("folder", ["failures", "release-0.3.1-overlap", "trace-off", "pretty"])
def test_a_rerun_reads_nothing_and_counts_everything(tick, log, folder):
    shutil.copy(log_of(folder), log)
    first, again = tick(log, settle=0), tick(log, settle=0)
    assert (again.records_read, again.files_read, again.spans_exported, again.exit_code) == (0, 0, 0, 0)
    assert again.spans_skipped == again.spans_sent_before == first.spans_exported
    for key in ("traces", "fragments", "spans_assembled", "model_calls", "model_calls_with_usage"):
        assert getattr(again, key) == getattr(first, key)


@pytest.mark.parametrize("workers", [1, 2])
def test_only_appended_records_are_read(tick, receiver, log, monkeypatch, workers):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 70_000)
    tick(write_copies(log, 3), workers=workers)
    more = repeated(log_of("failures").read_bytes(), 7)
    with log.open("ab") as file:
        file.write(more + b"{broken\n")
    summary = tick(log, workers=workers)
    assert (summary.records_read, summary.traces) == (more.count(b"\n"), 32)
    assert [each.line for each in summary.diagnostics if each.code == "MALFORMED_RECORD"] == [4 * 208 + 1]
    assert in_order(receiver.spans) == read_spans(log)


def test_a_log_is_known_under_another_name_and_compression(tick, log):
    tick(write_log(log, finished_run("a", 0, 1)))
    append_log(log, finished_run("b", 2, 3))
    log.with_name("events-1.log.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    write_log(log, finished_run("c", 4, 5))
    summary = tick(log.parent, strict=True)
    assert (summary.records_read, summary.spans_exported, summary.exit_code) == (6, 4, 0)


def test_the_last_lines_of_a_named_file_are_found_after_its_rotation(tick, log):
    tick(write_log(log, finished_run("a", 0, 1)))
    append_log(log, finished_run("b", 2, 3)).rename(log.with_name("events-1.log.1"))
    summary = tick(write_log(log, finished_run("c", 4, 5)), strict=True)
    assert (summary.spans_exported, summary.exit_code) == (4, 0)


def test_a_log_that_is_emptied_with_no_copy_is_reported_even_when_quiet(receiver, log, tmp_path):
    flags = ["export", *to(receiver), "--quiet", "--state", tmp_path / "state", log]
    write_log(log, finished_run("a", 0, 1))
    assert run(*flags).stderr == ""
    write_log(log, finished_run("c", 4, 5))
    assert "LOG_REPLACED" in (said := run(*flags).stderr)
    assert "after line 3" in said
    assert run(*flags).stderr == ""


def test_a_window_that_overlaps_the_last_one_is_no_loss(tick, log):
    tick(write_log(log, [*finished_run("a", 0, 1), *finished_run("b", 2, 3)]))
    summary = tick(write_log(log, [*finished_run("b", 2, 3), *finished_run("c", 4, 5)]))
    assert (summary.spans_exported, summary.diagnostic_counts) == (2, {})


def test_a_broken_record_is_reported_even_when_quiet_since_no_later_pass_sees_it(receiver, log, tmp_path):
    log.write_bytes(b'{"timestamp": oops}\n' + log_of("verbose").read_bytes())
    assert "MALFORMED_RECORD" in run("export", *to(receiver), "-q", "--state", tmp_path / "s", log).stderr
    assert run("export", *to(receiver), "-q", log).stderr == ""


def test_a_half_written_record_waits_then_is_reported_once_and_can_still_be_finished(tick, receiver, log):
    growing = GrowingLog(log.parent, log_of("verbose").read_bytes())
    growing.append(3000, torn=True)
    hold = {"settle": "5200w"}
    waiting = tick(log, **hold)
    assert (waiting.diagnostic_counts, "half-written" in waiting.notices[-1]) == ({}, True)
    log.rename(rotated := log.with_name("events-1.log.1"))
    assert tick(rotated, **hold).diagnostic_counts == {}
    age(rotated, 60)
    assert [tick(rotated, **hold).diagnostic_counts for _ in range(2)] == [{"MALFORMED_RECORD": 1}, {}]
    rotated.rename(log)
    growing.append()
    tick(log, settle=0)
    assert in_order(receiver.spans) == read_spans(log)


def test_a_torn_record_in_a_file_long_unchanged_is_reported(tick, log):
    log.write_bytes(log_of("verbose").read_bytes()[:-50])
    age(log, 3600)
    assert tick(log).diagnostic_counts["MALFORMED_RECORD"] == 1


def test_a_cut_archive_fails_every_pass(tick, log):
    (cut := log.with_name("events-1.log.1.gz")).write_bytes(
        gzip.compress(log_of("failures").read_bytes())[:-900]
    )
    assert "half-written" in tick(cut).notices[-1]
    age(cut, 60)
    assert [tick(cut).exit_code for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "narrow",
    [{"errors_only": True}, {"since": "2200-01-01"}, {"until": "2001-01-01"}, {"sample": "30%"}],
    ids=str,
)
def test_a_wider_filter_finds_what_earlier_passes_left(tick, receiver, narrow):
    paths = [REACT, FLINK / "failures"]
    tick(paths, **narrow)
    sent = len(receiver.spans)
    summary = tick(paths)
    assert (summary.spans_sent_before, summary.traces_filtered) == (sent, 0)
    assert in_order(receiver.spans) == read_spans(paths)


def test_a_sliding_window_stays_incremental(tick):
    tick(REACT, since="5200w")
    assert tick(REACT, since="5200w").records_read == 0


def test_other_span_options_apply_to_a_run_that_was_held_back(tick, receiver, log):
    shutil.copy(log_of("verbose"), log)
    assert tick(log, settle="5200w").spans_exported == 0
    tick(log, capture_content=True)
    assert in_order(receiver.spans) == read_spans(log, capture_content=True)


@pytest.mark.parametrize("recent_bytes", [progress.RECENT_BYTES, 0])
def test_a_late_failure_is_reported_once_with_its_line(tick, log, monkeypatch, recent_bytes):
    monkeypatch.setattr(progress, "RECENT_BYTES", recent_bytes)
    tick(write_log(log, open_run("a", 0)), settle=0)
    summary = tick(append_log(log, [step("failed", "a", 5, run="a")]), settle=0, fail_on="LATE_RECORD")
    assert [(each.code, each.line) for each in summary.diagnostics] == [("LATE_RECORD", 2)]
    assert (summary.exit_code, summary.spans_exported, summary.spans_sent_before) == (3, 0, 2)
    assert tick(append_log(log, finished_run("b", 6, 7)), settle=0).diagnostic_counts == {}


def test_a_repeated_record_or_another_option_is_not_late(tick, log):
    records = finished_run("a", 0, 1)
    tick(write_log(log, records))
    assert tick(append_log(log, records)).diagnostic_counts == {}
    assert tick(log, openinference=True).diagnostic_counts == {}


def test_starting_over_after_old_logs_were_deleted_sends_no_remnant_of_a_sent_run(tick, receiver, log):
    growing = GrowingLog(log.parent, log_of("release-0.3.1-overlap").read_bytes())
    growing.append(30_000)
    growing.rename()
    growing.append()
    tick(log.parent, settle=0)
    sent = len(receiver.spans)
    growing.rotated_files()[0].unlink()
    stranger = write_log(log.with_name("events-2.log"), open_run("a", 0))
    tick(log.parent, settle=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(progress.Progress, "has_records", lambda *_: False)
        summary = tick(append_log(stranger, [step("started", "b", 1, run="a")]).parent, settle=0)
    assert summary.records_read > 2
    assert len(receiver.spans) == sent + 3


def test_standard_input_with_state_sends_each_span_once(receiver, tmp_path):
    data, flags = log_of("failures").read_bytes(), ["--state", tmp_path / "state", "-"]
    for part in (data[: data.index(b"\n", 50_000) + 1], data, data):
        assert run("export", *to(receiver), "--settle", "5200w", *flags, input=part).returncode == 0
    run("export", *to(receiver), *flags, input=data)
    assert ids_of(in_order(receiver.spans)) == ids_of(read_spans(log_of("failures")))


def test_the_same_output_file_keeps_what_earlier_passes_wrote(log, tmp_path):
    options = {"state": tmp_path / "state", "output": tmp_path / "spans.jsonl"}
    export(write_log(log, finished_run("a", 0, 1)), **options)
    export(log, **options)
    export(append_log(log, finished_run("b", 2, 3)), **options)
    assert ids_of(read_spans(options["output"])) == ids_of(read_spans(log))


def test_the_ledger_stays_bounded_as_logs_are_deleted(tick, log, tmp_path, monkeypatch):
    now, rows = time.time(), []
    for day in range(12):
        monkeypatch.setattr(time, "time", lambda day=day: now + day * 86400)
        log.with_name(f"events-{day - 2}.log").unlink(missing_ok=True)
        log.with_name(f"events-{day}.log").write_bytes(repeated(log_of("failures").read_bytes(), day))
        assert tick(log.parent, state_retention="3d").traces == 8 * min(day + 1, 2)
        with closing(sqlite3.connect(tmp_path / "state")) as database:
            tables = [
                name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            ]
            rows.append(
                {name: database.execute(f"SELECT count(*) FROM {name}").fetchone() for name in tables}
            )
    assert rows[6] == rows[11]


def test_a_log_that_is_kept_is_never_forgotten_though_it_is_not_read(tick, monkeypatch):
    now = time.time()
    tick(REACT)
    for days in (60, 120, 180):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        assert tick(REACT).records_read == 0
    assert tick(REACT, capture_content=True).spans_sent_before == REACT_SPANS


def test_runs_that_a_filter_leaves_out_are_not_forgotten(tick, monkeypatch):
    tick(REACT)
    later = time.time() + 100 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    tick([REACT, FLINK / "failures"], key="order-2099")
    assert tick(REACT).spans_exported == 0


def test_a_time_shift_that_the_ledger_defeats_is_explained(tick, receiver, tmp_path):
    tick(REACT)
    done = run("export", *to(receiver), "--state", tmp_path / "state", "--time-shift", "2d", REACT)
    assert (done.returncode, "use a new state file" in done.stderr) == (0, True)


@pytest.mark.parametrize("before_looking", [False, True])
def test_a_rotation_in_the_middle_of_a_pass_is_no_fault(tick, receiver, log, monkeypatch, before_looking):
    tick(write_log(log, [*finished_run("a", 0, 1), *open_run("b", 2)]))
    append_log(log, finished_run("b", 2, 3)[1:])
    examine = FileMatcher.examine

    def rotate_meanwhile(survey, files):
        monkeypatch.undo()
        if not before_looking:
            examine(survey, files)
        log.rename(log.with_name("events-1.log.1"))
        write_log(log, finished_run("c", 4, 5))
        if before_looking:
            examine(survey, files)

    monkeypatch.setattr(FileMatcher, "examine", rotate_meanwhile)
    summary = tick(log, strict=True)
    assert (summary.records_read, summary.exit_code) == (5, 0)
    assert in_order(receiver.spans) == read_spans(log.parent)


@pytest.mark.parametrize("damage", ["'text'", "CAST({} || 'A' AS BLOB)"])
@pytest.mark.parametrize(
    "place", ["progress.value", "logs.value", "streams.value", "runs.note", "kept.records"]
)
def test_damaged_progress_makes_a_pass_slow_and_not_wrong(tick, receiver, log, tmp_path, place, damage):
    growing = GrowingLog(log.parent, log_of("release-0.3.1-workflow").read_bytes())
    growing.append(9_000)
    tick(log)
    table, column = place.split(".")
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute(f"UPDATE {table} SET {column} = {damage.format(column)}")
    growing.append()
    assert tick(log, settle=0, dry_run=True).exit_code == 0
    assert "damaged" in tick(log, settle=0).notices[0]
    assert tick(log, settle=0).records_read == 0
    assert in_order(receiver.spans) == read_spans(log)


def test_damage_that_only_a_sweep_meets_forgets_no_span(tick, tmp_path, monkeypatch):
    tick(REACT)
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute("UPDATE runs SET note = x'c1'")
    later = time.time() + 100 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert [tick(REACT).spans_sent_before for _ in range(2)] == [REACT_SPANS] * 2


def test_an_open_run_that_other_options_leave_behind_is_reported(tick, log):
    gone = write_log(log.with_name("events-2.log"), open_run("a", 0))
    tick(write_log(log, open_run("b", 0)).parent)
    gone.unlink()
    (diagnostic,) = tick(log.parent, capture_content=True).diagnostics
    assert (diagnostic.code, "saved 1 unfinished run" in diagnostic.message) == ("LOG_REPLACED", True)
    assert tick(log.parent, settle=0).spans_exported == 4


def test_a_pass_is_freed_without_waiting_for_a_collection(tick):
    gc.collect()
    gc.disable()
    try:
        tick(REACT)
        assert [each for each in gc.get_objects() if type(each) is progress.Progress] == []
    finally:
        gc.enable()


def test_two_halves_of_an_untraced_log_piped_in_turn_give_whole_runs(receiver, tmp_path):
    lines = (whole := log_of("release-0.3.1-overlap")).read_bytes().splitlines(keepends=True)
    flags, half = ["export", *to(receiver), "--state", tmp_path / "state", "-"], len(lines) // 2
    assert run(*flags, input=b"".join(lines[:half])).returncode == 0
    assert run(*flags, "--settle", 0, input=b"".join(lines[half:])).returncode == 0
    assert ids_of(in_order(receiver.spans)) == ids_of(read_spans(whole))


@pytest.mark.parametrize("table", ["progress", "logs", "runs", "kept"])
def test_a_damaged_page_of_progress_leaves_the_ledger_in_use(tick, receiver, log, tmp_path, table):
    tick(write_log(log, [*finished_run("a", 0, 1), *open_run("b", 2)]))
    zero_first_page(tmp_path / "state", table)
    summary = tick(append_log(log, finished_run("b", 2, 3)[1:]))
    assert (summary.exit_code, any("damaged" in notice for notice in summary.notices)) == (0, True)
    assert in_order(receiver.spans) == read_spans(log)


def test_a_long_open_run_is_not_built_again_for_each_new_record(tick, receiver, log):
    def steps(numbers):
        return just_now([each for number in numbers for each in execution(f"e{number}", 0, 1, run="a")])

    built = tick(write_log(log, [*just_now(open_run("a", 0)), *steps(range(1300))])).spans_held_back
    assert tick(append_log(log, steps([1300]))).spans_held_back == built
    assert tick(append_log(log, steps(range(1301, 1700)))).spans_held_back == built + 400
    tick(append_log(log, steps([1700])))
    assert tick(log, settle=0).spans_exported == built + 401
    assert in_order(receiver.spans) == read_spans(log)


@pytest.mark.parametrize(
    "option", [{"key_from": "id"}, {"agent_name": ["clerk"]}, {"allow_no_output": True}], ids=str
)
def test_an_option_that_changes_verdicts_begins_a_new_progress(tick, log, option):
    shutil.copy(log_of("release-0.3.1-overlap"), log)
    read = tick(log, settle="5200w").records_read
    assert [tick(log, settle="5200w", **option).records_read for _ in range(2)] == [read, 0]


def test_strict_passes_on_a_healthy_default_flink_log(tick):
    summary = tick(FLINK / "release-0.3.1", settle=0, strict=True)
    assert (summary.exit_code, "TRACING_DISABLED" in summary.diagnostic_counts) == (0, True)


def test_damage_in_the_progress_of_other_options_does_not_stop_the_feed(tick, log, tmp_path):
    tick(write_log(log, open_run("a", 0)))
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute("UPDATE runs SET note = x'c1'")
    summary = tick(log, capture_content=True, settle=0)
    assert (summary.exit_code, summary.spans_exported) == (0, 2)


def test_a_half_written_record_is_reported_if_its_file_goes(tick, log):
    gone = write_log(log.with_name("events-2.log"), finished_run("a", 0, 1))
    gone.write_bytes(gone.read_bytes() + b'{"timestamp": "20')
    tick(write_log(log, finished_run("b", 0, 1)).parent)
    gone.unlink()
    assert [tick(log.parent).diagnostic_counts for _ in range(2)] == [{"MALFORMED_RECORD": 1}, {}]
