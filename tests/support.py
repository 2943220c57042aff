"""What the tests share: the fixtures, the installed command, and made-up records."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from random import Random

import pytest

from agenttrace_export import export, read_traces
from agenttrace_export.model.times import format_timestamp

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"
FLINK = FIXTURES / "flink"
REACT = FLINK / "python-react"
REACT_SPANS = 74
BIN = Path(sys.executable).parent
COMMAND = str(BIN / "agenttrace-export")
EPOCH_NS = 1_772_355_600 * 10**9

# Each process of the tests tries them in an order of its own.
_PORTS = cycle(Random(os.getpid()).sample(range(15_000, 32_000), 1000))
_UUID_START = re.compile(rb"[0-9a-f]{8}(?=-[0-9a-f]{4}-[0-9a-f]{4}-)")


# `preexec_fn` would be shorter, but beside a gRPC server it now and then aborts the child.
_LIMIT_FILES = (
    "import os, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, [int(sys.argv[1])] * 2); "
    "os.execv(sys.argv[2], sys.argv[2:])"
)


def run(*arguments, env=None, input=None, largest_file=None, **options):
    """Run the installed command, which must never end in a traceback. `largest_file` fills its disk."""
    command = [COMMAND, *map(str, arguments)]
    if largest_file is not None:
        command = [sys.executable, "-c", _LIMIT_FILES, str(largest_file), *command]
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, input=input, capture_output=True, timeout=120, **options
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    done.stderr = timeless(done.stderr)
    return done


def timeless(stderr):
    """Without the warning of old spans, which the fixtures earn or not by today's date."""
    return re.sub(r"Warning: some spans are over .* old.*\n", "", stderr)


def start(*arguments, **options):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def to(receiver):
    return ["--protocol", receiver.protocol, "--endpoint", receiver.endpoint]


def send(receiver, paths=REACT, **options):
    return export(paths, protocol=receiver.protocol, endpoint=receiver.endpoint, **options)


def log_of(folder):
    """The first log of a fixture folder."""
    return min((FLINK / folder).glob("*.log"))


def records_of(folder):
    logs = sorted((FLINK / folder).glob("*.log"))
    return [json.loads(line) for log in logs for line in log.read_bytes().split(b"\n") if line]


def write_log(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def repeated(log, copy):
    """A log again, under fresh ids."""
    return _UUID_START.sub(lambda match: b"%08x" % ((int(match[0], 16) + copy) % 2**32), log)


def write_copies(path, copies, folder="failures"):
    log = log_of(folder).read_bytes()
    path.write_bytes(b"".join(repeated(log, copy) for copy in range(copies)))
    return path


def in_order(spans):
    return sorted(spans, key=lambda span: (span.trace_id, span.span_id))


def spans_in(traces):
    return in_order(span for trace in traces for span in trace.spans)


def read_spans(paths, **options):
    return spans_in(read_traces(paths, **options))


def ids_of(spans):
    return [(span.trace_id, span.span_id) for span in spans]


def assert_is_tree(trace):
    """The root may have a parent in the trace of an application that it joined."""
    ids = {span.span_id for span in trace.spans}
    assert [span for span in trace.spans if span.parent_span_id not in ids] == [trace.root]
    assert len(ids) == len(trace.spans)
    assert sum(1 for _ in trace.walk()) == len(trace.spans)
    assert all(span.start_ns <= span.end_ns for span in trace.spans)


def at(milliseconds):
    return format_timestamp(EPOCH_NS + round(milliseconds * 10**6))


def step(role, execution, time, *, kind="action", parent=None, run="run-1", payload=None, **fields):
    """A made-up lifecycle record of the Event Log."""
    record = {"timestamp": at(time), "inputRunId": run, "executionId": execution, "parentExecutionId": parent}
    record |= {"entityType": kind, "entityName": execution, "eventType": f"_execution_{role}_event"}
    record |= {"eventAttributes": payload or {}, **fields}
    return {key: value for key, value in record.items() if value is not None}


def execution(name, start, end, **fields):
    return [step("started", name, start, **fields), step("finished", name, end, **fields)]


def event(kind, emitter, time, payload, *, id=None, upstream=None):
    """A made-up business event of the Event Log."""
    record = {
        "timestamp": at(time),
        "inputRunId": "run-1",
        "executionId": emitter,
        "eventType": f"_{kind}_event",
    }
    return record | {
        "eventId": id or f"{kind}-{time}",
        "upstreamEventId": upstream,
        "eventAttributes": payload,
    }


def free_port():
    """It lies below the ports that the system hands out, so no server or client gets it before it is used."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


@contextmanager
def closed_port():
    """A port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def wait_until(condition, seconds=60, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(pause)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, *ports, seconds=60, **options):
    """Run a server until the block ends."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        wait_until(lambda: process.poll() is not None or all(map(is_listening, ports)), seconds)
        assert process.poll() is None, f"{command[0]} exited"
        yield process
    finally:
        process.kill()
        process.wait()


def require(found, what):
    """Skip for want of a program, except in CI, which installs it."""
    if not found:
        (pytest.fail if os.environ.get("AGENTTRACE_REQUIRE_TOOLS") else pytest.skip)(
            f"{what} is not installed"
        )
    return found


def append_log(path, records):
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path
