"""Through Rotel, an independent collector, the same spans come out as went in."""

import os
import sysconfig
import urllib.request

import pytest

from agenttrace_export import export
from agenttrace_export.testing import Receiver
from tests.support import FLINK, ROOT, free_port, in_order, read_spans, serving, wait_until

LOGS = [FLINK / "failures", FLINK / "checkpoint-recovery", FLINK / "killed"]
AGENT = next((ROOT / ".venv-rotel").glob("**/rotel-agent"), None)
# Rotel is linked against Python's library, which a Python that is not the system's keeps to itself.
ENVIRONMENT = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR") or ""}

pytestmark = pytest.mark.skipif(not AGENT, reason="`make test` installs Rotel where it has a wheel")


@pytest.fixture
def rotel():
    ports = {"grpc": free_port(), "http": free_port()}
    with Receiver("http") as behind:
        command = [
            AGENT,
            "start",
            "--otlp-exporter-protocol",
            "http",
            "--otlp-exporter-endpoint",
            behind.endpoint,
        ]
        command += ["--otlp-grpc-endpoint", f"127.0.0.1:{ports['grpc']}"]
        command += ["--otlp-http-endpoint", f"127.0.0.1:{ports['http']}"]
        with serving(command, *ports.values(), env=ENVIRONMENT):
            yield {protocol: f"http://127.0.0.1:{port}" for protocol, port in ports.items()}, behind


def assert_forwarded(behind):
    expected = read_spans(LOGS, capture_content=True)
    wait_until(lambda: len(behind.spans) >= len(expected))
    assert in_order(behind.spans) == expected


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_spans_pass_through(rotel, route, compression):
    endpoints, behind = rotel
    route.send(
        endpoints[route.protocol.partition("/")[0]], LOGS, compression=compression, capture_content=True
    )
    assert_forwarded(behind)


def test_our_output_lines_are_otlp_json(rotel, tmp_path):
    endpoints, behind = rotel
    export(LOGS, output=tmp_path / "out", capture_content=True, batch_size=50)
    for line in (tmp_path / "out").read_bytes().split(b"\n")[:-1]:
        url, headers = endpoints["http"] + "/v1/traces", {"Content-Type": "application/json"}
        urllib.request.build_opener().open(urllib.request.Request(url, line, headers)).close()
    assert_forwarded(behind)
