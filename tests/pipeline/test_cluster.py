import gzip
import json
import os
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

import pytest

from agenttrace_export import export
from agenttrace_export.delivery.sending import NEVER_REACHED_SECONDS
from agenttrace_export.testing import Fault, Receiver
from tests.support import (
    BIN,
    REACT,
    closed_port,
    free_port,
    in_order,
    log_of,
    read_spans,
    run,
    serving,
    start,
    to,
    wait_until,
    write_copies,
)


@pytest.fixture(scope="module")
def s3():
    """The environment in which a bucket named `logs` exists, and a client for it."""
    import fsspec

    port = free_port()
    options = {"endpoint_url": f"http://127.0.0.1:{port}", "key": "test", "secret": "test"}
    env = {f"FSSPEC_S3_{name.upper()}": value for name, value in options.items()}
    with serving([BIN / "moto_server", "--host", "127.0.0.1", "--port", port], port):
        store = fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False, **options)
        store.mkdir("logs")
        yield env | {"AWS_EC2_METADATA_DISABLED": "true"}, store


@pytest.fixture(scope="module")
def cluster(s3, tmp_path_factory):
    """Its address and its two workers. Starting one takes seconds, so the tests share it."""
    from distributed import Client

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [BIN / "dask", "worker", address, "--nthreads", 1, "--no-nanny", *local]
    with ExitStack() as stack:
        stack.enter_context(serving([BIN / "dask", "scheduler", "--port", port, *local], port))
        commands = ([*worker, "--local-directory", tmp_path_factory.mktemp("dask")] for _ in range(2))
        workers = [stack.enter_context(serving(command, env=os.environ | s3[0])) for command in commands]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, workers


@pytest.fixture(scope="module")
def big_spans(big_log):
    return read_spans(big_log)


@pytest.mark.parametrize("protocol", ["http"])
def test_input_and_spill_on_s3(s3, receiver):
    env, store = s3
    for number, log in enumerate(sorted(REACT.glob("*.log"))):
        data = log.read_bytes()
        store.pipe_file(
            f"logs/job/day/{log.name}" + ".txt.gz" * number,
            gzip.compress(data) if number else data,
        )
    store.pipe_file("logs/job/notes.txt", b"not a log")
    done = run(
        "export", *to(receiver), "--strict", "--spill-dir", "s3://logs/spill", "s3://logs/job", env=env
    )
    assert (done.returncode, in_order(receiver.spans)) == (0, read_spans(REACT))
    assert store.find("logs/spill") == []
    missing = run("export", *to(receiver), "s3://logs/nothing", env=env)
    assert (missing.returncode, "s3://logs/nothing" in missing.stderr) == (1, True)


@pytest.mark.parametrize("protocol", ["grpc"])
def test_a_cluster_gives_the_spans_and_views_of_a_local_run(cluster, s3, receiver, big_log, big_spans):
    env, store = s3
    store.put_file(str(big_log), "logs/big/events-1.log")
    remote = ["--scheduler", cluster[0], "--spill-dir", "s3://logs/spill", "s3://logs/big"]
    summary = json.loads(run("export", *to(receiver), "--json", *remote, env=env).stdout)
    assert in_order(receiver.spans) == big_spans
    assert (summary["exit_code"], summary["spans_exported"]) == (0, len(receiver.spans))
    assert run("stats", "--json", *remote, env=env).stdout == run("stats", "--json", big_log).stdout
    assert store.find("logs/spill") == []


@contextmanager
def with_an_outage(receiver, seconds):
    """An endpoint that passes one request on, then refuses connections for a while, then is back."""

    class Forward(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            urlopen(Request(receiver.endpoint + self.path, body, dict(self.headers))).close()
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    def serve():
        with first:
            first.handle_request()
        time.sleep(seconds)
        with HTTPServer(first.server_address, Forward) as second:
            second.timeout = 0.1
            while not ended.is_set():
                second.handle_request()

    first, ended = HTTPServer(("127.0.0.1", 0), Forward), threading.Event()
    threading.Thread(target=serve, daemon=True).start()
    yield f"http://127.0.0.1:{first.server_port}"
    ended.set()


def test_retry_for_holds_on_a_cluster_for_a_receiver_that_has_answered(cluster, tmp_path, big_log, big_spans):
    options = {"scheduler": cluster[0], "spill_dir": tmp_path / "spill", "batch_size": 10_000}
    with Receiver("http") as receiver, with_an_outage(receiver, 2 * NEVER_REACHED_SECONDS) as endpoint:
        summary = export(big_log, protocol="http", endpoint=endpoint, **options)
    assert (summary.exit_code, len(receiver.requests) > 2) == (0, True)
    assert in_order(receiver.spans) == big_spans


def test_a_refusal_on_a_cluster_is_counted(cluster, tmp_path):
    with Receiver(then=Fault.refused("no thanks")) as receiver:
        done = run(
            "export", *to(receiver), "--json", "--scheduler", cluster[0], "--spill-dir", tmp_path, REACT
        )
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["spans_unsent"], "no thanks" in summary["error"]) == (1, 74, True)


def test_a_worker_killed_in_mid_job_loses_no_span(cluster, tmp_path):
    """It comes last of those that use the cluster, which it leaves with one worker."""
    address, (victim, _) = cluster
    log = write_copies(tmp_path / "events-1.log", 250)
    with Receiver(faults=[Fault(delay=1)] * 2) as receiver:
        process = start(
            "export", *to(receiver), "--json", "--scheduler", address, "--spill-dir", tmp_path / "spill", log
        )
        wait_until(lambda: len(receiver.requests) >= 2)
        victim.kill()
        summary = json.loads(process.communicate(timeout=120)[0])
    expected = read_spans(log)
    assert (summary["exit_code"], summary["spans_exported"]) == (0, len(expected))
    assert in_order({(span.trace_id, span.span_id): span for span in receiver.spans}.values()) == expected


@pytest.mark.parametrize(
    ("flags", "exit_code", "words"),
    [
        (["--state", "sent.db"], 2, "cannot share one ledger"),
        (["--output", "spans.jsonl"], 2, "cannot write one file"),
        (["--workers", 2], 2, "the cluster decides"),
        (["-"], 2, "standard input"),
        ([], 1, "cannot reach the Dask scheduler"),
    ],
)
def test_what_cannot_work_on_a_cluster_is_refused_with_a_reason(tmp_path, flags, exit_code, words):
    with closed_port() as port:
        cluster = ["--dry-run", "--scheduler", f"tcp://127.0.0.1:{port}", "--spill-dir", tmp_path]
        done = run("export", *cluster, *flags, log_of("killed"), cwd=tmp_path)
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (exit_code, True, [])
