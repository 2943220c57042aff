import json
import pickle
import subprocess
import sys
from datetime import datetime, timezone

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agenttrace_export import ExportFailedError, FatalError, assemble_traces, export, read_traces
from agenttrace_export.testing import Fault, Receiver
from tests.support import (
    FLINK,
    REACT,
    REACT_SPANS,
    execution,
    read_spans,
    records_of,
    send,
    spans_in,
    step,
    wait_until,
)


def run_script(tmp_path, text, *arguments):
    (tmp_path / "script.py").write_text(text)
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py", *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_script_needs_no_main_guard_and_gets_no_side_effects(tmp_path, receiver, big_log):
    script = """
import sys
from agenttrace_export import export
print("once")
summary = export(sys.argv[1], protocol=sys.argv[2], endpoint=sys.argv[3], workers=2)
unwanted = ("agenttrace_export.recorder", "rich", "jinja2")
print(summary.traces, [name for name in sys.modules if name.startswith(unwanted)])
from opentelemetry import trace
print(type(trace.get_tracer_provider()).__name__)
"""
    assert (
        run_script(tmp_path, script, big_log, receiver.protocol, receiver.endpoint)
        == "once\n960 []\nProxyTracerProvider\n"
    )


def test_the_recorder_changes_nothing_until_it_is_started(tmp_path):
    script = """
import atexit, logging, os, sys, threading
os.chdir(sys.argv[1])
def state(): return threading.active_count(), logging.root.handlers[:], atexit._ncallbacks(), os.listdir()
before = state()
from agenttrace_export import ALogger, init, instrument_agent
print(state() == before, [name for name in sys.modules if name.startswith(("opentelemetry.", "grpc"))])
"""
    assert run_script(tmp_path, script, tmp_path) == "True []\n"


def test_a_failed_batch_raises_with_the_count():
    with (
        Receiver(faults=[Fault()], then=Fault.refused()) as receiver,
        pytest.raises(ExportFailedError) as caught,
    ):
        send(receiver, batch_size=20)
    error = pickle.loads(pickle.dumps(caught.value))
    assert 0 < error.spans_exported == error.summary.spans_exported == len(receiver.spans) < REACT_SPANS


@pytest.mark.parametrize(
    ("paths", "options", "error"),
    [
        (REACT, {"protocol": "udp"}, ValueError),
        ([REACT, "missing"], {}, FileNotFoundError),
        ([], {}, ValueError),
        (REACT, {"batchsize": 1}, TypeError),
    ],
)
def test_bad_calls_raise_before_anything_is_sent(paths, options, error):
    exporter = InMemorySpanExporter()
    with pytest.raises(error):
        export(paths, span_exporter=exporter, **options)
    assert exporter.get_finished_spans() == ()


def test_records_in_memory_give_the_spans_of_their_file():
    assert spans_in(assemble_traces(records_of("slf4j"))) == read_spans(FLINK / "slf4j")


def test_a_summary_is_json():
    assert (
        json.loads(json.dumps(export(FLINK / "killed", dry_run=True).to_dict()))["diagnostics"][0]["line"]
        == 107
    )


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"since": "2026-03-01T09:00:01"}, ["b", "c"]),
        ({"until": datetime(2026, 3, 1, 9, 0, 1, tzinfo=timezone.utc)}, ["a"]),
        ({"since": "2026-03-01", "until": "1s"}, ["a", "b", "c"]),
        ({"since": "1s"}, []),
        ({"agent": "x"}, ["a", "c"]),
        ({"key": ["k1", "k2"]}, ["a", "b"]),
        ({"run": "b"}, ["b"]),
        ({"errors_only": True, "agent": "x"}, ["c"]),
    ],
)
def test_filters_choose_whole_runs_by_their_start(options, runs):
    records = [
        *execution("e", 0, 5000, run="a", agentName="x", businessKey="k1"),
        *execution("e", 1000, 1001, run="b", agentName="y", businessKey="k2"),
        *(step(role, "e", 2000, run="c", agentName="x") for role in ("started", "failed")),
    ]
    assert [(trace.run_id, len(trace.spans)) for trace in assemble_traces(records, **options)] == [
        (run, 2) for run in runs
    ]


def test_leaving_the_loop_early_removes_the_spill(tmp_path):
    for _ in read_traces(REACT, spill_dir=tmp_path):
        assert list(tmp_path.iterdir())
        break
    assert list(tmp_path.iterdir()) == []


def test_the_spill_does_not_outlive_a_sigterm_that_the_host_does_not_handle(tmp_path):
    script = """
import os, signal, sys
from agenttrace_export import read_traces
for trace in read_traces(sys.argv[1], spill_dir=sys.argv[2]):
    assert os.listdir(sys.argv[2])
    os.kill(os.getpid(), signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", script, REACT, tmp_path]).returncode == -15
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_work_that_cannot_go_on_raises_a_public_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FatalError, match="scratch directory"):
        list(read_traces(REACT, spill_dir=tmp_path / "file"))
