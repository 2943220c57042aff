import json
import stat
from contextlib import ExitStack, closing
from functools import cache
from types import SimpleNamespace

import psutil
import pytest

from agenttrace_export import export
from agenttrace_export.pipeline import passes, spill
from agenttrace_export.pipeline.workers import WorkerPool
from agenttrace_export.read import pieces
from agenttrace_export.testing import Fault, Receiver
from tests.benchmarks import untraced
from tests.support import (
    REACT,
    in_order,
    log_of,
    read_spans,
    repeated,
    run,
    send,
    start,
    to,
    wait_until,
    write_copies,
)


@pytest.fixture(scope="module")
def shared_pool():
    """Gives a pool of any size that outlives the pass which uses it, since starting one is the main cost."""
    with ExitStack() as stack:

        @cache
        def pool(size):
            started = stack.enter_context(closing(WorkerPool(size)))
            return SimpleNamespace(map=started.map, call=started.call, close=lambda: None)

        yield pool


@pytest.fixture
def small_pieces(monkeypatch, shared_pool):
    """Makes a megabyte take the paths of a gigabyte."""
    monkeypatch.setattr(passes, "WorkerPool", shared_pool)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 70_000)
    monkeypatch.setattr(passes, "POOL_SPILL_BYTES", 0)
    monkeypatch.setattr(spill, "PARTITION_BYTES", 30_000)


def exported(log, **options):
    with Receiver() as receiver:
        summary = send(receiver, log, **options).to_dict()
    del summary["destination"], summary["sample_trace_id"]
    return in_order(receiver.spans), summary


@pytest.mark.parametrize("folder", ["killed", "pretty", "main-log"])
@pytest.mark.parametrize("max_malformed", [0, 5])
def test_workers_and_pieces_change_no_span_diagnostic_or_line(tmp_path, request, folder, max_malformed):
    copies = [repeated(log_of(folder).read_bytes(), copy) for copy in range(9)]
    log = tmp_path / "events-1.log"
    log.write_bytes(b"".join(copy[:-200] + b"\n" for copy in copies))
    whole = exported(log, workers=1, max_malformed=max_malformed)
    assert whole[0]
    request.getfixturevalue("small_pieces")
    for workers in (1, 3):
        assert exported(log, workers=workers, max_malformed=max_malformed) == whole


@pytest.mark.parametrize("write", [untraced.old_release, untraced.tracing_off, untraced.many_open])
def test_dividing_a_log_without_run_ids_changes_nothing(tmp_path, request, write):
    log = tmp_path / "events-1.log"
    write(log, 600_000)
    whole = exported(log, workers=1)
    request.getfixturevalue("small_pieces")
    assert exported(log, workers=2) == whole
    assert exported(log, workers=1, state=tmp_path / "state", settle=0)[0] == whole[0]


def test_an_overgrown_bucket_is_split_and_loses_nothing(tmp_path, monkeypatch):
    log = write_copies(tmp_path / "a.log", 20)
    expected = read_spans(log)
    monkeypatch.setattr(passes, "SPLIT_BYTES", 0)
    assert read_spans(log) == expected


def test_small_input_starts_no_pool(monkeypatch):
    monkeypatch.setattr(passes, "WorkerPool", lambda workers: pytest.fail("a pool was started"))
    assert export(REACT, dry_run=True, workers=8).spans_assembled == 74


def test_one_big_file_is_shared_among_the_workers(big_log):
    one, two = (
        json.loads(run("export", "--dry-run", "--json", "--workers", n, big_log).stdout) for n in (1, 2)
    )
    assert one == two
    assert one["traces"] == 960


def test_a_killed_worker_is_an_error_and_leaves_no_spill(big_log, tmp_path):
    with start("export", "--dry-run", "--workers", 2, "--spill-dir", tmp_path, big_log) as process:
        workers = wait_until(lambda: len(found := workers_of(process)) == 2 and found)
        workers[0].kill()
        assert "a worker process was killed by signal 9" in process.communicate(timeout=60)[1]
    assert (process.returncode, list(tmp_path.iterdir()), workers[1].is_running()) == (1, [], False)


def test_the_spill_is_private_and_goes_with_the_workers_when_their_parent_is_killed(big_log, tmp_path):
    with (
        Receiver(then=Fault(delay=60)) as receiver,
        start("export", *to(receiver), "--workers", 2, "--spill-dir", tmp_path, big_log) as process,
    ):
        wait_until(lambda: receiver.requests)
        assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}
        workers = workers_of(process)
        process.kill()
    assert len(workers) == 2
    wait_until(lambda: not any(map(is_alive, workers)) and not any(tmp_path.iterdir()))


def workers_of(process):
    return [child for child in psutil.Process(process.pid).children() if "serve()" in str(child.cmdline())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("workers", [1, 2])
def test_a_full_disk_is_an_error_and_sends_nothing(big_log, tmp_path, receiver, workers):
    done = run(
        "export", *to(receiver), "--workers", workers, "--spill-dir", tmp_path, big_log, largest_file=500_000
    )
    assert (done.returncode, "cannot write the spill" in done.stderr) == (1, True)
    assert (receiver.requests, list(tmp_path.iterdir())) == ([], [])
