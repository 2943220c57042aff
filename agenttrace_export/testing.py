"""A real OTLP receiver on loopback, with scriptable faults, for testing what sends to one."""

import gzip
import math
import socket
import socketserver
import ssl
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import grpc
import msgspec
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from agenttrace_export.model.trace import KNOWS_IF_REMOTE, Attributes, Origin, Span, plain_extras
from agenttrace_export.otlp.encode import to_json
from agenttrace_export.otlp.json_request import read_origin, read_span, split_request

__all__ = ["Fault", "Receiver", "Request"]

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One scripted answer. With no fields set, it accepts the request as usual."""

    http_status: int = 200
    grpc_status: str = "OK"
    """The name of a `grpc.StatusCode`."""
    message: str = ""
    """The error's text or, with a success, that of the partial success."""
    retry_after: float | None = None
    """Seconds, sent as `Retry-After` or as `RetryInfo`."""
    reject: int = 0
    """Store all but this many of the last spans, and report them as rejected."""
    delay: float = 0
    """Seconds between storing the spans and answering."""
    drop: bool = False
    """Close the connection without storing or answering."""
    body: bytes | None = None
    """For HTTP: answer with exactly this, and store nothing."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """For HTTP: headers of the answer."""

    @classmethod
    def unavailable(cls, retry_after: float | None = None) -> "Fault":
        return cls(http_status=503, grpc_status="UNAVAILABLE", message="try later", retry_after=retry_after)

    @classmethod
    def refused(cls, message: str = "bad request") -> "Fault":
        return cls(http_status=400, grpc_status="INVALID_ARGUMENT", message=message)

    @classmethod
    def too_large(cls) -> "Fault":
        return cls(http_status=413, grpc_status="RESOURCE_EXHAUSTED", message="request too large")


@dataclass(frozen=True)
class Request:
    """One request as it arrived, whatever became of it."""

    payload: bytes
    """The export request, uncompressed: protobuf, or JSON if its headers say so."""
    headers: dict[str, str]
    path: str
    fault: Fault
    stored: bool

    @cached_property
    def _decoded(self) -> list[tuple[Attributes, str, Span]]:
        return list(decode_request(self.payload))

    @property
    def spans(self) -> list[Span]:
        return [span for _, _, span in self._decoded]

    @property
    def resource(self) -> Attributes:
        """The resource attributes of the request's first span."""
        return self._decoded[0][0]

    @property
    def scope(self) -> str:
        return self._decoded[0][1]


@dataclass(eq=False)
class Receiver:
    """Listens on a free loopback port for the length of a `with` block.

    Each request takes the next of `faults`; when they run out, `then` answers. A request over
    `max_request_bytes` is refused as too large and takes none. `certificate` is a PEM file that holds the
    server's key too, and turns on TLS; with `client_ca`, clients must present a certificate.
    """

    protocol: str = "grpc"
    _: KW_ONLY
    faults: Iterable[Fault] = ()
    then: Fault | None = None
    max_request_bytes: int | None = None
    certificate: str | None = None
    client_ca: str | None = None

    def __post_init__(self) -> None:
        if self.protocol not in ("grpc", "http", "http/protobuf", "http/json"):
            raise ValueError(f"unknown protocol {self.protocol!r}")
        self.requests: list[Request] = []
        self._faults = deque(self.faults)
        self._lock = threading.Lock()
        self._closing = threading.Event()

    def __enter__(self) -> "Receiver":
        self._server = _GrpcServer(self) if self.protocol == "grpc" else _HttpServer(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._closing.set()
        self._server.stop()

    @property
    def endpoint(self) -> str:
        return f"{'https' if self.certificate else 'http'}://127.0.0.1:{self._server.port}"

    @property
    def spans(self) -> list[Span]:
        """Every span that was stored, in order of arrival and with its repeats."""
        stored = [request for request in self.requests if request.stored]
        return [span for request in stored for span in request.spans[: -request.fault.reject or None]]

    def _answer(self, payload: bytes, headers: dict[str, str], path: str) -> Fault:
        with self._lock:
            if self.max_request_bytes is not None and len(payload) > self.max_request_bytes:
                fault = Fault.too_large()
            else:
                fault = self._faults.popleft() if self._faults else self.then or Fault()
            if self.protocol == "grpc":
                succeeds = fault.grpc_status == "OK"
            else:
                succeeds = 200 <= fault.http_status < 300 and fault.body is None
            self.requests.append(Request(payload, headers, path, fault, stored=succeeds and not fault.drop))
        self._closing.wait(fault.delay)
        return fault


def decode_request(payload: bytes) -> Iterator[tuple[Attributes, str, Span]]:
    """Yield each span with its resource attributes and its scope name."""
    for origin, spans in decode_origins(payload):
        for span in spans:
            # The stock exporters leave out the sampled flag. Our spans are to read the same by either route.
            if span.extras and span.extras == plain_extras(span, KNOWS_IF_REMOTE):
                span.extras = None
            yield origin.resource_attributes, origin.scope, span


def decode_origins(payload: bytes) -> Iterator[tuple[Origin, list[Span]]]:
    """Read a request, in protobuf or JSON, as a file of OTLP/JSON is read."""
    text = payload if payload.startswith(b"{") else to_json(payload)
    request = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    for origin, spans in split_request(request.get("resourceSpans", b"[]")):
        yield read_origin(*origin), list(map(read_span, spans))


def _success(fault: Fault) -> ExportTraceServiceResponse:
    partial = {"rejected_spans": fault.reject, "error_message": fault.message}
    return ExportTraceServiceResponse(partial_success=partial if any(partial.values()) else None)  # type: ignore[arg-type]


class _LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves each connection on a thread, and can cut them all."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, receiver: Receiver, handler: Callable[..., Any]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.answer = receiver._answer
        self.port: int = self.server_address[1]
        self.connections: list[socket.socket] = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients hang up in mid-request when a test wants them to."""

    def cut(self) -> None:
        while self.connections:
            with suppress(OSError, IndexError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        self.shutdown()
        self.cut()
        self.server_close()


class _HttpServer(_LoopbackServer):
    def __init__(self, receiver: Receiver) -> None:
        self.context = None
        if receiver.certificate:
            self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=receiver.client_ca)
            self.context.load_cert_chain(receiver.certificate)
            self.context.verify_mode = ssl.CERT_REQUIRED if receiver.client_ca else ssl.CERT_NONE
        super().__init__(receiver, _HttpHandler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with self.context.wrap_socket(request, server_side=True) if self.context else request as connection:
            self.connections.append(connection)
            super().finish_request(connection, client_address)


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        size = int(headers.get("content-length", 0))
        payload = self.rfile.read(size)
        if len(payload) < size:
            raise ConnectionResetError
        if headers.get("content-encoding") == "gzip":
            payload = gzip.decompress(payload)
        fault = self.server.answer(payload, headers, self.path)
        if fault.drop:
            self.close_connection = True
            return
        message = _success(fault) if fault.http_status < 300 else status_pb2.Status(message=fault.message)
        if headers.get("content-type", "").startswith("application/json"):
            kind, body = "application/json", json_format.MessageToJson(message).encode()
        else:
            kind, body = "application/x-protobuf", message.SerializeToString()
        body = body if fault.body is None else fault.body
        answer = {"content-type": kind, "content-length": str(len(body))}
        if fault.retry_after is not None:
            answer["retry-after"] = str(math.ceil(fault.retry_after))
        self.send_response(fault.http_status)
        for name, value in (answer | {name.lower(): value for name, value in fault.headers.items()}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The receiver prints nothing."""


class _GrpcServer(_LoopbackServer):
    """A gRPC server behind a relay: gRPC gives a handler no way to drop its connection."""

    def __init__(self, receiver: Receiver) -> None:
        options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(32), options=options)
        methods: dict[str, Any] = {"Export": grpc.unary_unary_rpc_method_handler(self._export)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, methods)])
        if receiver.certificate:
            pem = Path(receiver.certificate).read_bytes()
            authority = Path(receiver.client_ca).read_bytes() if receiver.client_ca else None
            credentials = grpc.ssl_server_credentials([(pem, pem)], authority, bool(receiver.client_ca))
            self._inner_port = self._server.add_secure_port("127.0.0.1:0", credentials)
        else:
            self._inner_port = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()
        super().__init__(receiver, self._relay)

    def _relay(self, client: socket.socket, *_: Any) -> None:
        self.connections.append(client)
        with socket.create_connection(("127.0.0.1", self._inner_port)) as inner:
            back = threading.Thread(target=_pump, args=(inner, client), daemon=True)
            back.start()
            _pump(client, inner)
            back.join()

    def _export(self, payload: bytes, context: grpc.ServicerContext) -> bytes:
        headers = {name: str(value) for name, value in context.invocation_metadata()}
        fault = self.answer(payload, headers, f"/{_SERVICE}/Export")
        if fault.drop:
            self.cut()
        if fault.retry_after is not None:
            info, status = error_details_pb2.RetryInfo(), status_pb2.Status()
            info.retry_delay.FromNanoseconds(round(fault.retry_after * 1e9))
            status.details.add().Pack(info)
            context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
        if fault.grpc_status != "OK":
            context.abort(grpc.StatusCode[fault.grpc_status], fault.message)
        return _success(fault).SerializeToString()

    def stop(self) -> None:
        super().stop()
        self._server.stop(None).wait()


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
