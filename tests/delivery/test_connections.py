"""HTTP peers that are slow, or hang up in mid-answer."""

import http.client
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from agenttrace_export import ExportFailedError
from agenttrace_export.delivery.answers import CONNECT_SECONDS
from tests.delivery.conftest import HTTP_ROUTES
from tests.support import REACT_SPANS, step, write_log

pytestmark = pytest.mark.usefixtures("quick_retries")

OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/x-protobuf\r\nContent-Length: 0\r\n\r\n"


@contextmanager
def peer(handle):
    """Serves each connection with `handle(stream, client)`."""

    def serve(client, *_):
        with suppress(OSError), client.makefile("rb") as stream:
            handle(stream, client)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def read_request(stream):
    stream.readline()
    stream.read(int(http.client.parse_headers(stream)["content-length"]))


def on_every_route(check):
    """All at once, since each mostly waits."""
    with ThreadPoolExecutor(len(HTTP_ROUTES)) as threads:
        list(threads.map(check, HTTP_ROUTES.values()))


def test_an_upload_may_take_longer_than_a_connection(tmp_path):
    # More than loopback's buffers hold, so that the upload has to wait for its reader.
    failures = [step("failed", f"e{n}", n, payload={"errorMessage": "gone " * 4000}) for n in range(300)]
    log = write_log(tmp_path / "log", failures)

    def read_late(stream, client):
        time.sleep(CONNECT_SECONDS + 0.5)
        read_request(stream)
        client.sendall(OK)

    def check(route):
        with peer(read_late) as endpoint:
            assert route.send(endpoint, log, max_request_bytes=50 << 20, workers=1).spans_exported == 301

    on_every_route(check)


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200",
        b"HTTP/1.1 200 OK\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Le",
        b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
    ],
)
def test_an_answer_that_is_cut_off_is_no_answer(http_route, start):
    script = [start, OK]

    def answer(stream, client):
        read_request(stream)
        client.sendall(script.pop(0))

    with peer(answer) as endpoint:
        assert http_route.send(endpoint).spans_exported == REACT_SPANS
    assert script == []


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"], ids=["headers", "body"]
)
def test_an_answer_that_trickles_ends_at_the_timeout(start):
    def trickle(stream, client):
        read_request(stream)
        client.sendall(start)
        for _ in range(1000):
            time.sleep(0.02)
            client.sendall(b" ")
        client.sendall(b"\r\n\r\n")

    def check(route):
        with peer(trickle) as endpoint, pytest.raises(ExportFailedError, match="no answer within 1 s"):
            route.send(endpoint, timeout=1)

    on_every_route(check)


def test_a_tls_handshake_that_stalls_is_an_endpoint_not_reached(http_route):
    with (
        peer(lambda stream, client: stream.read()) as endpoint,
        pytest.raises(ExportFailedError, match="cannot be reached"),
    ):
        http_route.send(endpoint.replace("http", "https"), retry_for=0, timeout=0.1)
