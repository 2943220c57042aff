"""Profiles of real backends: how each answers, and what it does to spans that it has accepted.

Each is written from the sources that it names, in 2026. `make acceptance` checks the Collector's.
"""

import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from agenttrace_export.testing import Fault, Receiver, Request

JSON = {"Content-Type": "application/json"}
HOUR_NS = 3600 * 10**9


@dataclass(frozen=True, kw_only=True)
class Profile:
    sources: tuple[str, ...]
    grpc: bool = True
    path: str = "/v1/traces"
    needs: dict[str, str] = field(default_factory=dict)
    """Headers, and how the value of each begins."""
    success: Fault = field(default_factory=Fault)
    slow_down: Fault | None = None
    """The answer to the first two requests."""
    max_request_bytes: int = 4 << 20
    too_large: Fault = field(default_factory=Fault.too_large)
    max_value_bytes: int | None = None
    """A longer value is cut, wherever that falls."""
    max_age_hours: int | None = None
    """An older span is dropped, after an answer of success."""
    over_grpc: dict[str, Fault] = field(default_factory=dict)
    """The answers that are worded differently there."""

    def answer(self, name, protocol):
        return (self.over_grpc if protocol == "grpc" else {}).get(name) or getattr(self, name)


def exhausted(message, http_status=429):
    return Fault(grpc_status="RESOURCE_EXHAUSTED", http_status=http_status, message=message)


def receipt(fields, headers=JSON):
    return Fault(body=json.dumps(fields).encode(), headers=headers)


PROFILES = {
    "Phoenix": Profile(
        # Older releases push back like this. `make acceptance` meets a current one.
        sources=(
            "github.com/Arize-ai/phoenix: the capacity checks of its gRPC server and of POST /v1/traces",
        ),
        slow_down=exhausted("Server is at capacity and cannot process more requests", 503),
    ),
    "MLflow": Profile(
        # Release 3.6 answers in JSON, and labels it protobuf.
        sources=("github.com/mlflow/mlflow/issues/18927",),
        grpc=False,
        needs={"x-mlflow-experiment-id": ""},
        success=receipt({"partialSuccess": None}, {"Content-Type": "application/x-protobuf"}),
    ),
    "OpenTelemetry Collector": Profile(
        sources=("Release 0.165.0, in tests/acceptance/test_collector.py",),
        slow_down=Fault(
            http_status=503, grpc_status="UNAVAILABLE", message="data refused due to high memory usage"
        ),
        # Far below the defaults, as an operator may set it, so that a small log meets it.
        max_request_bytes=300_000,
        too_large=exhausted("http: request body too large", 400),
        over_grpc={"too_large": exhausted("grpc: received message larger than max (400000 vs. 300000)")},
    ),
    "Jaeger": Profile(sources=("opentelemetry.io/docs/specs/otlp: nothing is known that departs from it",)),
    "Grafana Tempo": Profile(
        sources=(
            "github.com/grafana/tempo/issues/5163",
            "github.com/grafana/tempo/pull/4986",
            "github.com/grafana/tempo: docs/sources/tempo/configuration/_index.md, max_attribute_bytes",
        ),
        slow_down=exhausted(
            "RATE_LIMITED: ingestion rate limit (local: 15000000 bytes, global: 0 bytes) "
            "exceeded while adding 1127497 bytes for user single-tenant"
        ),
        max_request_bytes=50_000,
        too_large=exhausted(
            "RATE_LIMITED: batch size (90000 bytes) exceeds ingestion limit (local: 50000 bytes/s)"
        ),
        max_value_bytes=2048,
    ),
    "Langfuse": Profile(
        sources=(
            "github.com/langfuse/langfuse/issues/11550",
            "github.com/langfuse/langfuse: web/src/pages/api/public/otel/v1/traces/index.ts",
        ),
        grpc=False,
        path="/api/public/otel/v1/traces",
        needs={"authorization": "Basic ", "x-langfuse-ingestion-version": "4"},
        # The job that it queued.
        success=receipt(
            {
                "name": "otel-ingestion-job",
                "id": "212",
                "data": {"payload": {}},
                "attemptsMade": 0,
                "stacktrace": None,
            }
        ),
    ),
    "HoneyHive": Profile(
        # The page gives the path and the key. The answer is as it was reported to this project.
        sources=("docs.honeyhive.ai/v2/integrations/opentelemetry-collector",),
        grpc=False,
        path="/opentelemetry/v1/traces",
        needs={"authorization": "Bearer "},
        success=receipt({"success": True}),
    ),
    "Honeycomb": Profile(
        # As it answers a classic key. Other keys need no dataset.
        sources=("github.com/honeycombio/husky: otlp/common.go, fieldSizeMax and ValidateTracesHeaders",),
        needs={"x-honeycomb-team": "", "x-honeycomb-dataset": ""},
        max_value_bytes=65_535,
    ),
    "Datadog": Profile(
        sources=(
            "docs.datadoghq.com/opentelemetry/setup/otlp_ingest/traces",
            "docs.datadoghq.com/tracing/troubleshooting: data volume guidelines",
        ),
        grpc=False,
        needs={"dd-api-key": ""},
        success=Fault(http_status=202),
        max_request_bytes=3_200_000,
        max_value_bytes=25_000,
        max_age_hours=18,
    ),
    "Logfire": Profile(
        sources=("github.com/pydantic/logfire: docs/reference/limits.md",),
        grpc=False,
        needs={"authorization": ""},
        max_age_hours=24,
    ),
    "New Relic": Profile(
        # The page gives all but the age, which is as it was reported to this project.
        sources=("docs.newrelic.com/docs/opentelemetry/best-practices/opentelemetry-otlp",),
        needs={"api-key": ""},
        max_request_bytes=1_000_000,
        too_large=Fault(http_status=413, grpc_status="RESOURCE_EXHAUSTED"),
        max_value_bytes=4095,
        max_age_hours=24,
    ),
}


class Backend:
    """Plays a profile. `kept` is what its users would see."""

    def __init__(self, profile, protocol):
        self.profile = profile
        self.protocol = protocol
        self.requests = []
        self.kept = []
        self._lock = threading.Lock()

    def answer(self, payload, headers, path):
        with self._lock:
            refusal = self._refusal(payload, headers, path)
            request = Request(payload, headers, path, refusal or self.profile.success, stored=not refusal)
            self.requests.append(request)
            if request.stored:
                self.kept += [self._cut(span) for span in request.spans if self._is_recent(span)]
            return request.fault

    def _refusal(self, payload, headers, path):
        profile = self.profile
        if not (profile.grpc if self.protocol == "grpc" else path == profile.path):
            return Fault(http_status=404, grpc_status="UNIMPLEMENTED")
        if not all(
            name in headers and headers[name].startswith(start) for name, start in profile.needs.items()
        ):
            return Fault(http_status=401, grpc_status="UNAUTHENTICATED")
        if profile.slow_down and len(self.requests) < 2:
            return profile.answer("slow_down", self.protocol)
        return (
            profile.answer("too_large", self.protocol) if len(payload) > profile.max_request_bytes else None
        )

    def _is_recent(self, span):
        hours = self.profile.max_age_hours
        return hours is None or span.start_ns > time.time_ns() - hours * HOUR_NS

    def _cut(self, span):
        for name, value in span.attributes.items():
            if isinstance(value, str):
                span.attributes[name] = value.encode()[: self.profile.max_value_bytes].decode(errors="ignore")
        return span


def ids_in(payload):
    """The trace id and span id of each span in a protobuf request. Much quicker than `Request.spans`."""
    scopes = [scope for group in TracesData.FromString(payload).resource_spans for scope in group.scope_spans]
    return [(span.trace_id.hex(), span.span_id.hex()) for scope in scopes for span in scope.spans]


def answering(protocol, answer):
    """A receiver that gives each request the fault that `answer(payload, headers, path)` returns."""
    receiver = Receiver(protocol)
    receiver._answer = answer
    return receiver


@contextmanager
def playing(name, protocol):
    """Yields a backend on loopback, and its address."""
    backend = Backend(PROFILES[name], protocol)
    with answering(protocol, backend.answer) as receiver:
        yield backend, receiver.endpoint
