"""The receiver's script and store, which are the same for both protocols."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import msgspec

from agenttrace_export.model.trace import KNOWS_IF_REMOTE, Attributes, Origin, Span, plain_extras
from agenttrace_export.otlp.encode import to_json
from agenttrace_export.otlp.json_request import read_origin, read_span, split_request
from agenttrace_export.testing.servers import Fault, GrpcServer, HttpServer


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
        serve = GrpcServer if self.protocol == "grpc" else HttpServer
        self._server = serve(self._answer, self.certificate, self.client_ca)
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
